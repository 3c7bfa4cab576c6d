"""A small shop with a Dagster instance, driven in this process."""

import re
from pathlib import Path

import dagster as dg
import duckdb

from mantrix_assets.orchestration.definitions import build_definitions
from mantrix_assets.orchestration.history import run_records
from mantrix_assets.orchestration.instance import open_instance
from mantrix_assets.orchestration.launch import run_target
from mantrix_assets.project.project import Project

MANUAL = (Path(__file__).parents[2] / "docs/dagster.md").read_text()
QUIET = {"loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
STREAMS = {"main.orders": {"sync": "incremental", "cursor": "updated_at"}, "main.customers": {}}
MODELS = {
    "orders": {"table": "main.orders", "sql": "select id, customer, amount from raw.main__orders"},
    "paid": {"sql": "select * from raw.main__orders where amount > 0"},
    "revenue": {
        "table": "main.revenue",
        "deletes": "delete",
        "checks": [{"not_null": "total"}],
        "sql": """
            select c.name, sum(amount)::int as total
            from {{ ref('paid') }} as p join raw.main__customers as c on c.id = p.customer group by 1
        """,
    },
}
NAMES = {"table": "main.names", "sql": "select id, name from raw.main__customers"}


class Site:
    def __init__(self, project):
        self.files, self.folder = project, project.folder
        for name in ("app", "warehouse"):
            project.connect(name, "duckdb", path=f"{name}.duckdb")
        self.instance = open_instance(self.project)

    def create(self):
        self.sql(
            "app",
            """
            create table customers (id int primary key, name text);
            create table orders (id int primary key, customer int, amount int, updated_at timestamp);
            insert into customers values (1, 'north'), (2, 'south');
            insert into orders values (1, 1, 10, '2024-03-01'), (2, 1, 20, '2024-03-02'), (3, 2, 5, '2024-03-03');
            """,
        )
        self.sql(
            "warehouse",
            """
            create table orders (id int primary key, customer int, amount int);
            create table revenue (name text primary key, total int);
            create table names (id int primary key, name text);
            """,
        )
        self.declare()
        self.files.publish()

    @property
    def project(self):
        return Project(self.folder)

    def sql(self, database, statement):
        with duckdb.connect(self.folder / f"{database}.duckdb") as connection:
            return connection.execute(statement).fetchall()

    def revenue(self):
        return dict(self.sql("warehouse", "from revenue"))

    def declare(self, name="shop", streams=STREAMS, models=MODELS, destinations=None, **settings):
        warehouse = {"warehouse": {"connection": "warehouse", "models": models}}
        source = {"connection": "app", "streams": streams}
        self.files.pipeline(name, {"source": source, "destinations": warehouse | (destinations or {}), **settings})

    def definitions(self):
        """Loaded as completely as the UI's code server loads them."""
        definitions = build_definitions(self.folder)
        dg.Definitions.validate_loadable(definitions)
        return definitions

    def materialize(self, selection="*", config=None, definitions=None, **options):
        definitions = definitions or self.definitions()
        job = dg.define_asset_job("selected", selection)
        merged = dg.Definitions.merge(definitions, dg.Definitions(jobs=[job]))
        return self.execute(merged.resolve_job_def(job.name), config, **options)

    def launch(self, job, config=None, **options):
        return self.execute(self.definitions().resolve_job_def(job), config, **options)

    def execute(self, job, config=None, **options):
        return job.execute_in_process(QUIET | (config or {}), self.instance, raise_on_error=False, **options)

    def run(self, target="shop", **options):
        project = self.project
        return run_target(project, project.target(target), **options)

    def records(self, pipeline=None):
        return run_records(self.instance, pipeline)

    def log(self, run_id):
        return [entry.user_message or entry.message for entry in self.instance.all_logs(run_id)]


class Sensor:
    def __init__(self, site, name):
        self.site, self.name, self.cursor = site, name, None

    def fires(self):
        definitions = self.site.definitions()
        context = dg.build_sensor_context(self.site.instance, self.cursor, definitions=definitions)
        result = definitions.resolve_sensor_def(self.name).evaluate_tick(context)
        self.cursor = result.cursor
        return bool(result.run_requests)


def materialized(done):
    """Each asset's metadata, in the order of the run."""
    found = (event.materialization for event in done.get_asset_materialization_events())
    return {each.asset_key.to_user_string(): {k: v.value for k, v in each.metadata.items()} for each in found}


def checked(done):
    return {f"{each.asset_key.path[-1]}.{each.check_name}": each.passed for each in done.get_asset_check_evaluations()}


def failure(done):
    assert not done.success
    return "\n".join(event.step_failure_data.error.message for event in done.get_step_failure_events())


def example(holding):
    (found,) = (block for block in re.findall(r"```\w+\n(.*?)```", MANUAL, re.S) if holding in block)
    return found
