import pytest

from mantrix_assets.connectors.connector import connect
from mantrix_assets.connectors.mongodb import MongoSettings
from mantrix_assets.project.connections import Connection
from mantrix_assets_tests.servers.mongodb import mongodb_server


@pytest.fixture(scope="session")
def replica_set():
    with mongodb_server(replica_set=True) as server:
        yield server


@pytest.fixture
def source(mongodb):
    """An empty MongoDB database to read from."""
    database = mongodb.database()
    yield database
    database.drop()


@pytest.fixture
def target(mongodb):
    """An empty MongoDB database to write to."""
    database = mongodb.database()
    yield database
    database.drop()


@pytest.fixture
def from_mongo(project, source, warehouse):
    project.connect("app", "mongodb", url=source.url)
    project.connect("warehouse", "postgres", url=warehouse.url)
    return project


@pytest.fixture
def to_mongo(project, app, target):
    project.connect("app", "postgres", url=app.url)
    project.connect("warehouse", "mongodb", url=target.url)
    return project


@pytest.fixture
def within_mongo(project, source, target):
    project.connect("app", "mongodb", url=source.url)
    project.connect("warehouse", "mongodb", url=target.url)
    return project


@pytest.fixture
def connector(monkeypatch, tmp_path):
    """Opens a connector for a url."""
    opened = []

    def open_connector(url, **settings):
        monkeypatch.setenv(variable := f"MONGO_URL_{len(opened)}", url)
        settings = MongoSettings(type="mongodb", url={"env": variable}, **settings)
        opened.append(connect(Connection("docs", settings, tmp_path)))
        return opened[-1]

    yield open_connector
    for each in opened:
        each.close()
