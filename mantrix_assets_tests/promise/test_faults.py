"""After any fault, the next run gives the same tables as a clean one."""

import os
import random
import resource
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from mantrix_assets.connectors.postgres import wire
from mantrix_assets.connectors.postgres.writer import PostgresWriter
from mantrix_assets.sync.intake import Intake
from mantrix_assets_tests.harness import written
from mantrix_assets_tests.servers import wait_until
from mantrix_assets_tests.servers.postgres import postgres_server

RUN = "from mantrix_assets.testing.project import *; print(flush=True); ScratchProject(Path.cwd()).run()"
TABLES = """
    create table copied (id int primary key, n int, pad text);
    create table totals (n int primary key, rows int);
    create table log (n int)
"""
MODELS = {
    "copied": {"table": "copied", "deletes": "delete", "sql": "select * from raw.public__t"},
    "totals": {
        "table": "totals",
        "deletes": "delete",
        "sql": "select n, count(*) as rows from raw.public__t group by 1",
    },
    # Nothing ever leaves this output, so even without a key the table can equal it.
    "log": {"table": "log", "sql": "select id % 3 as n from raw.public__t where id % 2 = 0"},
}


class Load:
    def __init__(self, project, app, warehouse, rows=2000):
        self.project, self.app, self.warehouse, self.rows = project, app, warehouse, 0
        project.connect("app", "postgres", url=app.url)
        project.connect("warehouse", "postgres", url=warehouse.url)
        app.run("create table t (id int primary key, n int, pad text)")
        warehouse.run(TABLES)
        self.change(rows)
        project.simple({"public.t": {"sync": "incremental", "cursor": "id"}}, MODELS)

    def change(self, added=100):
        self.app.run(f"""
            update t set n = n + 1 where id % 17 = {self.rows % 17};
            delete from t where id % 2 = 1 and id % 101 = {self.rows % 101};
            insert into t select g, g % 7, repeat(md5(g::text), 20)
                from generate_series({self.rows + 1}, {self.rows + added}) g
        """)
        self.rows += added

    def start(self, **options):
        return subprocess.Popen(
            [sys.executable, "-c", RUN],
            cwd=self.project.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            **options,
        )

    def assert_clean(self):
        for table, model in MODELS.items():
            digest = "select count(*), md5(string_agg(q::text, ',' order by q::text)) from ({}) as q"
            wanted = self.app.rows(digest.format(model["sql"].replace("raw.public__t", "t")))
            assert self.warehouse.rows(digest.format(f"table {table}")) == wanted, table

    def recovers(self):
        self.project.run()
        self.assert_clean()
        assert not any(map(any, written(self.project.run()).values()))


@pytest.fixture
def load(project, app, warehouse):
    return Load(project, app, warehouse)


def kill_runs(load, kills, seed):
    """Each kill falls at a random moment of a first load or of an incremental run."""
    chance, outcomes, seconds = random.Random(seed), Counter(), {}
    while outcomes["killed"] < kills:
        first = chance.random() < 0.4
        if first:
            load.project.lose_staging()
            load.warehouse.run("truncate copied, totals, log")
        load.change(chance.randrange(1, 300))
        with load.start() as process:
            process.stdout.readline()
            started = time.monotonic()
            try:
                process.wait(chance.uniform(0, seconds[first]) if first in seconds else None)
                assert process.returncode == 0, process.stderr.read()
                seconds[first] = time.monotonic() - started
                outcomes["finished first"] += 1
            except subprocess.TimeoutExpired:
                process.kill()
                outcomes.update(["killed", "in a first load" if first else "in an incremental run"])
        if chance.random() < 0.5:
            load.change(1)
        load.recovers()
    assert not list(load.project.folder.glob(".mantrix/.scratch/run-*"))
    return outcomes


def test_runs_are_killed_at_random_moments(load):
    kill_runs(load, kills=3, seed=1)


@pytest.mark.timeout(0)
@pytest.mark.skipif(not os.environ.get("MANTRIX_SOAK"), reason="`make soak` runs it")
def test_a_hundred_runs_are_killed(project, app, warehouse):
    print(dict(kill_runs(Load(project, app, warehouse, rows=60_000), kills=100, seed=None)))


def once(monkeypatch, owner, name, action):
    """Does something just after the first call of a method."""
    real, waiting = getattr(owner, name), [action]

    def followed(*arguments, **keywords):
        result = real(*arguments, **keywords)
        for each in [waiting.pop()] if waiting else []:
            each()
        return result

    monkeypatch.setattr(owner, name, followed)


@pytest.mark.parametrize("side", ["source", "destination"])
def test_a_cut_connection_is_retried(load, monkeypatch, side):
    database = load.app if side == "source" else load.warehouse
    ours = "application_name = 'mantrix' and datname = current_database()"
    cut = f"select pg_terminate_backend(pid, 5000) from pg_stat_activity where {ours}"
    once(
        monkeypatch,
        *((Intake, "_stored") if side == "source" else (PostgresWriter, "upsert")),
        lambda: database.run(cut),
    )
    reports = []
    load.project.run(report=reports.append)
    assert any("trying again" in report.activity for report in reports)
    load.assert_clean()


def test_a_stopped_server_fails_the_run_without_its_password_and_deletes_nothing(project, warehouse):
    with postgres_server() as server:
        app = server.database()
        load = Load(project, app, warehouse)
        app.run("create role plum superuser login password 'plum/42@x'")
        project.connect("app", "postgres", url=app.url_for("plum", "plum/42@x"))
        project.run()
        server.stop()
        errors = project.attempt().errors
        assert len(errors) == 4 and "cannot reach" in errors[0]
        assert "42" not in "".join(errors).replace(str(server.port), "")
        assert warehouse.rows("select count(*) from copied") == [(2000,)]
        server.start()
        load.change()
        load.recovers()


def test_a_destination_that_restarts_in_mid_delivery(project, app, monkeypatch):
    with postgres_server() as server:
        load = Load(project, app, server.database())
        project.run()
        load.change()
        once(monkeypatch, PostgresWriter, "upsert", lambda: (server.stop(), server.start()))
        project.attempt()
        load.recovers()


def test_a_full_disk_fails_the_run(load):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    load.project.run()
    load.change(1000)
    with load.start(preexec_fn=small_disk) as process:
        assert "File too large" in process.communicate()[1]
    assert process.returncode == 1
    load.recovers()


@pytest.mark.parametrize("pattern", ["raw/*/*.parquet", "raw/*/*.json", "warehouse/*/*.parquet", "warehouse/*/*.json"])
@pytest.mark.parametrize("damage", ["flipped", "cut", "deleted"])
def test_damaged_staging_is_only_a_cost(load, pattern, damage):
    load.project.run()
    paths = list(load.project.folder.glob(f".mantrix/shop/{pattern}"))
    assert paths
    for path in paths:
        content = bytearray(path.read_bytes())
        content[len(content) // 3] ^= 1
        path.unlink() if damage == "deleted" else path.write_bytes(content if damage == "flipped" else content[:50])
    load.change()
    load.recovers()


def test_a_restored_destination_is_repaired(load):
    load.project.run()
    load.warehouse.run("create table backup as table copied")
    load.change()
    load.project.run()
    load.warehouse.run("truncate copied; insert into copied table backup")
    assert "changed by someone else" in load.project.run().models[0].warnings[0]
    load.assert_clean()


def test_an_outside_write_during_a_delivery_is_repaired_by_the_next_run(load, monkeypatch):
    load.project.run()
    load.change()
    load.project.run("shop/raw")
    once(monkeypatch, PostgresWriter, "upsert", lambda: load.warehouse.run("update copied set pad = '' where id = 2"))
    load.project.run("shop/warehouse/copied")
    assert written(load.project.run())["copied"] == (0, 1, 0)


@pytest.mark.parametrize("staging", ["shared", "separate"])
def test_two_runs_at_once(load, staging, tmp_path):
    with load.warehouse.connect(autocommit=False) as blocker:
        # Holds the first run inside its delivery until the second has caught up with it.
        blocker.execute("lock table log in exclusive mode")
        runs = [
            load.start(env=os.environ | ({"MANTRIX_STAGING": str(tmp_path / str(n))} if staging == "separate" else {}))
            for n in range(2)
        ]
        waiting = (
            "select count(*) from pg_stat_activity where wait_event_type = 'Lock' and datname = current_database()"
        )
        wait_until(lambda: load.warehouse.rows(waiting)[0][0] >= (2 if staging == "separate" else 1), "the runs")
    for process in runs:
        with process:
            assert process.wait() == 0, process.stderr.read()
    load.assert_clean()
    load.change()
    load.recovers()


def test_a_first_load_writes_while_it_reads_and_still_obeys_its_checks(load, monkeypatch):
    for module in ("connectors.postgres.reading", "staging.parts"):
        monkeypatch.setattr(f"mantrix_assets.{module}.BATCH_BYTES", 2**17)
    wrote, overlapped = threading.Event(), []
    take = Intake.take
    once(monkeypatch, wire, "copy_rows", wrote.set)
    monkeypatch.setattr(Intake, "take", lambda *a, **k: (take(*a, **k), overlapped.append(wrote.wait(20))))
    stream = {"public.t": {"sync": "incremental", "cursor": "id"}}
    failing = MODELS["copied"] | {"checks": [{"sql": "from {{ this }} where id = 2000"}]}
    load.project.simple(stream, {"copied": failing})
    assert "checks failed" in load.project.attempt().errors[0]
    assert overlapped == [True]
    assert not load.warehouse.rows("table copied")
    load.project.lose_staging()
    load.project.simple(stream, MODELS)
    assert written(load.project.run())["copied"] == (2000, 0, 0)
    load.change()
    assert load.project.run().models[0].evaluated == "changed rows"
    load.assert_clean()


def test_two_pipelines_at_once_through_a_transaction_pooler(project, app, warehouse, pooler):
    load = Load(project, app, warehouse)
    warehouse.run("create schema second; create table second.t (like copied including all)")
    project.connect("app", "postgres", url=pooler(app))
    project.connect("warehouse", "postgres", url=pooler(warehouse))
    second = {"warehouse": {"connection": "warehouse", "copy": {"schema": "second"}}}
    project.pipeline("second", {"source": {"connection": "app", "streams": {"public.t": None}}, "destinations": second})
    for _ in range(3):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(project.run, ["shop", "second"]))
        load.assert_clean()
        assert not warehouse.rows("table copied except table second.t")
        load.change()
        project.lose_staging()
    assert not warehouse.rows(
        "select from pg_locks where locktype = 'advisory' "
        "and database = (select oid from pg_database where datname = current_database())"
    )


def test_a_standby_that_cancels_the_read(project, warehouse, monkeypatch):
    with postgres_server() as primary:
        app = primary.database()
        load = Load(project, app, warehouse)
        with primary.standby("max_standby_streaming_delay=0") as standby:
            project.connect("app", "postgres", url=app.url.replace(f":{primary.port}/", f":{standby.port}/"))
            stored = Intake._stored

            def conflicting(*arguments):
                app.run("update t set n = n where id < 50")
                app.run("vacuum t")
                app.run("update t set n = n where id = 1")
                replayed = "select bool_and(replay_lsn >= pg_current_wal_flush_lsn()) from pg_stat_replication"
                wait_until(lambda: app.rows(replayed)[0][0], "the standby")
                return stored(*arguments)

            with monkeypatch.context() as patch:
                patch.setattr(Intake, "_stored", conflicting)
                assert "hot_standby_feedback" in project.attempt().errors[0]
            assert not list(project.folder.glob(".mantrix/shop/raw/*/*"))
            load.recovers()
