"""The documented Celery deployment, whole. It takes minutes, so only `make test-cluster` runs it."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import dagster as dg
import pytest

from mantrix_assets.orchestration.names import job_name
from mantrix_assets.staging.state import Checkpoint
from mantrix_assets.staging.store import open_store
from mantrix_assets_tests.servers import wait_until
from mantrix_assets_tests.servers.seaweedfs import seaweedfs_server
from mantrix_assets_tests.servers.valkey import valkey_server

pytestmark = [
    pytest.mark.skipif(not os.environ.get("MANTRIX_TEST_CLUSTER"), reason="run it with `make test-cluster`"),
    pytest.mark.timeout(2400),
]

PIPELINES = [f"shop{number:02}" for number in range(20)]
VICTIM = PIPELINES[7]
MODELS = {
    "orders": "select id, customer, total from {}",
    "revenue": "select customer, sum(total) as total from {} group by 1",
}
GATE = 4711


class Cluster:
    """Each machine has its own home, Dagster home and clone of the project."""

    def __init__(self, project, dagster_home):
        self._project, self._dagster_home = project, dagster_home
        self.instance = dg.DagsterInstance.from_config(str(dagster_home("celery", "observer")))
        self.machines = {}

    def start(self, name, *command):
        home = self._dagster_home("celery", name).parent
        clone = shutil.copytree(self._project.folder, home / "project")
        environment = {key: value for key, value in os.environ.items() if not key.startswith("XDG_")} | {
            "HOME": str(home),
            "DAGSTER_HOME": str(home / "dagster"),
            "MANTRIX_PROJECT": str(clone),
            "MANTRIX_READ_ONLY": "1",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        with open(home / "log", "wb") as log:
            self.machines[name] = subprocess.Popen(
                command, cwd=home, env=environment, stdout=log, stderr=log, start_new_session=True
            )

    def kill(self, name):
        process = self.machines.pop(name)
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def close(self):
        for name in list(self.machines):
            self.kill(name)
        self.instance.dispose()

    def runs(self, pipeline=None):
        """The latest first."""
        return self.instance.get_run_records(dg.RunsFilter(job_name=pipeline and job_name(pipeline)))

    def task(self, record):
        return self.instance.run_launcher.celery.AsyncResult(record.dagster_run.tags["dagster-celery/task_id"])

    def wait(self, ready, what):
        def check():
            time.sleep(2)
            return ready()

        return wait_until(check, what, seconds=900)

    def wait_for_every_pipeline(self, since):
        """Gives each pipeline's first successful run of those that started after a time."""

        def first_successes():
            good = [each for each in self.runs() if each.dagster_run.is_success and each.start_time > since]
            first = {each.dagster_run.job_name: each for each in good}
            return len(first) == len(PIPELINES) and {name: first[job_name(name)] for name in PIPELINES}

        return self.wait(first_successes, "a successful run of every pipeline")

    def metadata(self, record, *key):
        events = self.instance.all_logs(record.dagster_run.run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
        (found,) = (
            each.asset_materialization for each in events if each.asset_materialization.asset_key.path == list(key)
        )
        return {name: entry.value for name, entry in found.metadata.items()}


@pytest.fixture
def cluster(shop, dagster_home, monkeypatch, tmp_path):
    with seaweedfs_server() as seaweedfs, valkey_server() as broker:
        for name in [name for name in os.environ if name.startswith(("AWS_", "CELERY_"))]:
            monkeypatch.delenv(name)
        shared = {
            "MANTRIX_STAGING": seaweedfs.location(),
            "CELERY_BROKER_URL": broker,
            "CELERY_RESULT_BACKEND": broker,
            "XDG_CACHE_HOME": str(tmp_path / "cache"),
        }
        for name, value in (seaweedfs.environment | shared).items():
            monkeypatch.setenv(name, value)
        with contextlib.closing(Cluster(shop, dagster_home)) as started:
            yield started


def declare(project, app, warehouse, name):
    app.run(f"""
        create table {name} (id int primary key, customer int, total numeric(12, 2), at timestamptz default now());
        insert into {name} select n, n % 97, n / 7.0, '2020-01-01'::timestamptz + n * interval '1 hour'
        from generate_series(1, 5000) n""")
    warehouse.run(f"""
        create table {name}_orders (id int primary key, customer int, total numeric(12, 2));
        create table {name}_revenue (customer int primary key, total numeric(18, 2))""")
    source = f"{{{{ source('raw', 'public__{name}') }}}}"
    models = {
        model: {"table": f"{name}_{model}", "deletes": "delete", "sql": sql.format(source)}
        for model, sql in MODELS.items()
    }
    declared = {
        "source": {"connection": "app", "streams": {f"public.{name}": {"sync": "incremental", "cursor": "at"}}},
        "destinations": {"warehouse": {"connection": "warehouse", "models": models}},
        "schedule": {"cron": "* * * * *"},
        "active": True,
    }
    project.pipeline(name, declared)
    project.publish(name)


def change_sources(app, round):
    """Gives a time by which all is committed."""
    for name in PIPELINES:
        app.run(f"""
            update {name} set total = total + 1, at = now() where id % 25 = {round};
            delete from {name} where id % 250 = 10 + {round};
            insert into {name} select n + 10000 * {round}, n, n from generate_series(1, 100) n""")
    return time.time()


def differing(app, warehouse):
    return [
        f"{name}_{model}"
        for name in PIPELINES
        for model, sql in MODELS.items()
        if sorted(warehouse.rows(f"table {name}_{model}")) != sorted(app.rows(sql.format(name)))
    ]


def test_a_worker_killed_in_mid_delivery_costs_no_row_and_blocks_no_pipeline(cluster, shop, app, warehouse):
    for name in PIPELINES:
        declare(shop, app, warehouse, name)
    # Holds the victim's delivery still once half of its updates are written.
    warehouse.run(f"""
        create sequence updates;
        create function gate() returns trigger language plpgsql as $$ begin
            if nextval('updates') = 100 then perform pg_advisory_xact_lock({GATE}); end if;
            return new;
        end $$;
        create trigger gate before update on {VICTIM}_orders for each row execute function gate()""")
    workers = ["worker@one", "worker@two"]
    for name in workers:
        cluster.start(name, "dagster/worker.sh", "--hostname", name)
    cluster.start("daemon", "dagster-daemon", "run", "-m", "mantrix_assets")

    first = cluster.wait_for_every_pipeline(since=0)
    assert differing(app, warehouse) == []
    homes = Path(cluster.instance.root_directory).parents[1]
    assert all(list((homes / name / ".cache").rglob("*.parquet")) for name in workers)

    with warehouse.connect() as gate:
        gate.execute(f"select pg_advisory_lock({GATE})")
        change_sources(app, round=1)
        held = f"select from pg_locks where locktype = 'advisory' and objid = {GATE} and not granted"
        cluster.wait(lambda: warehouse.rows(held), "the delivery to reach the gate")
        (interrupted,) = (each for each in cluster.runs(VICTIM) if not each.dagster_run.is_finished)
        cluster.kill(cluster.task(interrupted).info["hostname"])
        killed_at = time.time()
    assert Checkpoint.load(open_store(os.environ["MANTRIX_STAGING"]).slot(VICTIM, "warehouse", "orders")).in_doubt
    assert f"{VICTIM}_orders" in differing(app, warehouse)

    last = cluster.wait_for_every_pipeline(since=change_sources(app, round=2))
    assert differing(app, warehouse) == []
    assert cluster.metadata(last[VICTIM], VICTIM, "warehouse", "orders")["compared_in_full"]
    # The survivor carried on from the dead worker's mirrors as well as its own.
    for runs, mode in ((first, "full"), (last, "incremental")):
        modes = {cluster.metadata(runs[name], name, "raw", f"public__{name}")["mode"] for name in PIPELINES}
        assert modes == {mode}
    runs = cluster.runs()
    assert all(each.dagster_run.is_finished for each in runs if each.create_timestamp.timestamp() < killed_at)
    failed = [each.dagster_run.run_id for each in runs if each.dagster_run.is_failure]
    assert interrupted.dagster_run.run_id in failed
    assert len(failed) <= 2, "only the runs on the dead worker may fail"
    print(
        f"\n{len(runs)} runs, of which {len(failed)} failed. After the kill, its pipeline was in step in "
        f"{last[VICTIM].end_time - killed_at:.0f} s, and all in "
        f"{max(each.end_time for each in last.values()) - killed_at:.0f} s."
    )
