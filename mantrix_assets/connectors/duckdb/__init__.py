"""A DuckDB file, as a source and as a destination."""

from mantrix_assets.project.connections import ConnectionSettings, ConnectionType
from mantrix_assets.project.scalars import Text


class DuckdbSettings(ConnectionSettings):
    path: Text


TYPE = ConnectionType(DuckdbSettings, f"{__name__}.connector:DuckdbConnector", is_destination=True)
