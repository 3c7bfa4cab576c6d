"""HubSpot's CRM, as a source."""

from mantrix_assets.connectors.http import BaseUrl, HttpSettings
from mantrix_assets.project.connections import ConnectionType, StreamOptions
from mantrix_assets.project.scalars import Names


class HubSpotSettings(HttpSettings):
    base_url: BaseUrl = "https://api.hubapi.com"


class HubSpotOptions(StreamOptions):
    as_text: Names = ()
    """Columns to read as text, because they hold values that are not of their declared type."""
    objects: Names = ()
    """For associations: read only the links among these objects."""


TYPE = ConnectionType(
    HubSpotSettings,
    "mantrix_assets.connectors.hubspot.connector:HubSpotConnector",
    stream_options=HubSpotOptions,
    has_own_cursor=True,
)
