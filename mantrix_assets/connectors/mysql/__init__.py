"""MySQL and MariaDB, as source and destination."""

from mantrix_assets.project.connections import ConnectionSettings, ConnectionType
from mantrix_assets.project.secrets import Secret


class MySQLSettings(ConnectionSettings):
    url: Secret


TYPE = ConnectionType(MySQLSettings, f"{__name__}.connector:MySQL", is_destination=True)
