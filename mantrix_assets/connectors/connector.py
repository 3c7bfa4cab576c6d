"""What every connector provides, and how one is opened."""

import pkgutil
from typing import Protocol

from mantrix_assets.connectors.source import Source
from mantrix_assets.project.connections import Connection, connection_type


class Connector(Source, Protocol):
    """Built from a `Connection`, without connecting. A type that `is_destination` is a `Destination` too.

    It may have a `cancel()`, which another thread calls to end the statements that are running.
    """

    @property
    def location(self) -> str:
        """Says which database or account this is, with no secret in it. State is dropped when it changes."""

    def test(self) -> str:
        """Connects, and says what it found and what the account may do. A wrong host, a wrong password and a
        missing privilege give different messages."""

    def close(self) -> None: ...


def connect(connection: Connection) -> Connector:
    connector: Connector = pkgutil.resolve_name(connection_type(connection.settings.type).connector)(connection)
    return connector
