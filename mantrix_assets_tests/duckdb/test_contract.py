import pytest

from mantrix_assets.testing.contract import DestinationContract, SourceContract
from mantrix_assets.testing.sql_databases import DuckdbDatabase


@pytest.fixture
def database(tmp_path):
    return DuckdbDatabase(tmp_path / "own.duckdb")


class TestSource(SourceContract):
    pass


class TestDestination(DestinationContract):
    pass
