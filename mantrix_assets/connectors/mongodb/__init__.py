"""MongoDB, as a source and as a destination."""

from mantrix_assets.project.connections import ConnectionSettings, ConnectionType
from mantrix_assets.project.secrets import Secret


class MongoSettings(ConnectionSettings):
    url: Secret


TYPE = ConnectionType(MongoSettings, f"{__name__}.connector:MongoConnector", is_destination=True)
