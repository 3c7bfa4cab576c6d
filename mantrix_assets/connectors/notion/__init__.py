"""Notion's data sources and users, as a source."""

from pydantic import Field

from mantrix_assets.connectors.http import BaseUrl, HttpSettings
from mantrix_assets.project.connections import ConnectionType, StreamOptions
from mantrix_assets.project.scalars import Flag, Text


class NotionSettings(HttpSettings):
    base_url: BaseUrl = "https://api.notion.com"


class NotionOptions(StreamOptions):
    columns: dict[str, Text] = Field(default_factory=dict)
    """Column names, each with the id of its property."""
    archived: Flag = False
    """Read archived pages too."""


TYPE = ConnectionType(
    NotionSettings,
    "mantrix_assets.connectors.notion.connector:NotionConnector",
    NotionOptions,
    has_own_cursor=True,
)
