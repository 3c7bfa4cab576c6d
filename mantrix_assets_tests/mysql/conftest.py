import contextlib

import pytest

from mantrix_assets.connectors.connector import connect
from mantrix_assets.connectors.mysql import MySQLSettings
from mantrix_assets.project.connections import Connection


@pytest.fixture
def source(mysql):
    database = mysql.database()
    yield database
    database.drop()


@pytest.fixture
def target(mysql):
    database = mysql.database()
    yield database
    database.drop()


@pytest.fixture(params=["local_infile=0", "local_infile=1"])
def either_way(request, mysql):
    """Runs a test with each of the two ways to write."""
    mysql.admin.run(f"set global {request.param}")
    yield
    mysql.admin.run("set global local_infile = 0")


@pytest.fixture
def opened(monkeypatch, tmp_path):
    """Opens a connector on a URL."""
    with contextlib.ExitStack() as stack:

        def open(url, **settings):
            monkeypatch.setenv(variable := f"MYSQL_URL_{abs(hash(url))}", url)
            settings = MySQLSettings(type="mysql", url={"env": variable}, **settings)
            return stack.enter_context(contextlib.closing(connect(Connection("app", settings, tmp_path))))

        yield open


class Route:
    """The pipeline `shop`, which takes the table `t` of one database to the table `t` of another."""

    def __init__(self, project, source, target):
        self.project, self.source, self.target = project, source, target
        project.connect("app", source.type, url=source.url)
        project.connect("warehouse", target.type, url=target.url)
        self.stream, self.table = f"{source.schema}.t", f"{target.schema}.t"

    def declare(self, select="*", stream=None, **model):
        sql = f"select {select} from {{{{ source('raw', '{self.source.schema}__t') }}}}"
        self.project.simple({self.stream: stream or {}}, {"t": {"table": self.table, "sql": sql, **model}})

    def run(self):
        [model] = self.project.run().models
        return model.inserted, model.updated, model.deleted

    def copy(self, *arguments, **options):
        self.declare(*arguments, **options)
        return self.run()


@pytest.fixture
def within(project, source, target):
    return Route(project, source, target)


@pytest.fixture
def to_postgres(project, source, warehouse):
    return Route(project, source, warehouse)


@pytest.fixture
def from_postgres(project, app, target):
    return Route(project, app, target)
