"""PostgreSQL, as a source and as a destination."""

from mantrix_assets.project.connections import ConnectionSettings, ConnectionType
from mantrix_assets.project.secrets import Secret


class PostgresSettings(ConnectionSettings):
    url: Secret


TYPE = ConnectionType(PostgresSettings, f"{__name__}.connector:PostgresConnector", is_destination=True)
