import pytest

from mantrix_assets.testing.sql_databases import DuckdbDatabase


@pytest.fixture
def source(project, tmp_path):
    database = DuckdbDatabase(tmp_path / "app.duckdb")
    project.connect("app", "duckdb", **database.settings)
    return database


@pytest.fixture
def target(project, tmp_path):
    database = DuckdbDatabase(tmp_path / "analytics.duckdb")
    project.connect("warehouse", "duckdb", **database.settings)
    return database


@pytest.fixture
def copy(project):
    """Delivers a query over `main.t` to the table `t`."""

    def run(select="*", stream=None, **model):
        project.simple({"main.t": stream}, {"m": {"table": "t", "sql": f"select {select} from raw.main__t", **model}})
        return project.run()

    return run
