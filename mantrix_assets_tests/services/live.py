"""A smoke test against a real account, for whoever has a token. It only reads."""

import os
from pathlib import Path

import pytest

from mantrix_assets.connectors.connector import connect
from mantrix_assets.connectors.source import Stream
from mantrix_assets.errors import MantrixError
from mantrix_assets.project.connections import Connection, connection_type
from mantrix_assets_tests.services.contract import Replica


class Account:
    """Stands where a fake does for `Replica`."""

    requests = ()

    def __init__(self, kind, settings):
        declared = connection_type(kind).settings.model_validate({"type": kind, **settings})
        self._connection = Connection(kind, declared, Path())

    def connect(self):
        return connect(self._connection)


def smoke(kind, twice=None, **settings):
    """Tests the connection, previews every stream, and reads the stream `twice` in full and incrementally."""
    variable = f"MANTRIX_LIVE_{kind.upper()}_TOKEN"
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    account = Account(kind, {"token": {"env": variable}, **settings})
    connector, problems = account.connect(), []
    print(connector.test())
    streams = connector.discover()
    assert streams
    for name in streams:
        try:
            list(connector.reader(Stream(name, limit=5)).read())
        except MantrixError as error:
            problems.append(str(error))
    connector.close()
    assert not problems, "\n".join(problems)
    replica = Replica(account, twice or streams[0])
    first = set(replica.sync().rows)
    assert set(replica.sync().rows) == first, "the keys changed between two reads; was the account in use?"
