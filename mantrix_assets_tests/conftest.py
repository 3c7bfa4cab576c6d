import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from mantrix_assets_tests.harness import Harness
from mantrix_assets_tests.servers.mongodb import mongodb_server
from mantrix_assets_tests.servers.mysql import mysql_server
from mantrix_assets_tests.servers.postgres import postgres_server

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def postgres():
    with postgres_server() as server:
        yield server


@pytest.fixture(scope="session")
def mysql():
    with mysql_server() as server:
        yield server


@pytest.fixture(scope="session")
def mongodb():
    with mongodb_server() as server:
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


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    """No test sees the developer's own project or key, and none waits long to try again."""
    for name in ("MANTRIX_PROJECT", "MANTRIX_STAGING", "MANTRIX_SECRET_KEY", "MANTRIX_READ_ONLY", "DAGSTER_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path_factory.mktemp("config")))
    monkeypatch.setattr("mantrix_assets.sync.workbench.RETRY_SECONDS", (0.01, 0.05, 0.1))


@pytest.fixture
def project(tmp_path):
    harness = Harness(tmp_path / "project")
    yield harness
    harness.close()


@pytest.fixture
def shop(project, app, warehouse):
    """A project with the PostgreSQL connections `app` and `warehouse`."""
    project.connect("app", "postgres", url=app.url)
    project.connect("warehouse", "postgres", url=warehouse.url)
    return project


@pytest.fixture(scope="session")
def test_data():
    if not os.environ.get("MANTRIX_TEST_DATA"):
        pytest.skip("MANTRIX_TEST_DATA does not name the folder of sample data")
    return Path(os.environ["MANTRIX_TEST_DATA"])
