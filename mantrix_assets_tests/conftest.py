import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from mantrix_assets_tests.servers.postgres import postgres_server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture
def app(postgres):
    """An empty PostgreSQL database to read from."""
    database = postgres.database()
    yield database
    database.drop()


@pytest.fixture
def warehouse(postgres):
    """An empty PostgreSQL database to write to."""
    database = postgres.database()
    yield database
    database.drop()


@pytest.fixture(scope="session")
def test_data():
    if not os.environ.get("MANTRIX_TEST_DATA"):
        pytest.skip("MANTRIX_TEST_DATA does not name the folder of sample data")
    return Path(os.environ["MANTRIX_TEST_DATA"])
