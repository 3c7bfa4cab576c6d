"""The audit finds what a cursor misses. The contract suite covers ties, NULLs and back-dated rows."""

import pytest

from mantrix_assets.connectors.postgres.reading import Reading
from mantrix_assets.connectors.postgres.source import PostgresSnapshot
from mantrix_assets_tests.harness import written

DDL = "create table t (id serial primary key, n int, at timestamp, zoned timestamptz)"


@pytest.fixture
def follow(shop, app, warehouse):
    def declare(cursor, **settings):
        app.run(
            f"{DDL}; insert into t values (default, 0, '2024-01-01 09:00:07.482917', '2024-01-01 09:00:07.482917Z')"
        )
        warehouse.run(DDL)
        stream = {"sync": "incremental", "cursor": cursor, **settings}
        shop.simple({"public.t": stream}, {}, copy={"schema": "public", "deletes": "delete"})
        shop.run()

    return declare


@pytest.mark.parametrize(("cursor", "repaired"), [("at", 1), ("id", 1), ("xmin", 0)])
def test_a_late_commit_arrives_on_the_next_run(shop, app, follow, cursor, repaired):
    follow(cursor)
    with app.connect(autocommit=False) as slow:
        slow.execute("insert into t (at) values ('2024-01-01 10:00')")
        app.run("insert into t (at) values ('2024-01-01 10:01')")
        assert written(shop.run()) == {"t": (1, 0, 0)}
    result = shop.run()
    assert (written(result), result.streams[0].repaired) == ({"t": (1, 0, 0)}, repaired)


@pytest.mark.parametrize("cursor", ["at", "zoned"])
def test_the_cursor_alone_is_exact_in_any_zone(shop, app, follow, cursor, monkeypatch):
    follow(cursor, audit_every="1d")
    monkeypatch.setenv("PGTZ", "America/Los_Angeles")
    app.run("insert into t (at, zoned) values ('2024-01-01 09:00:07.482918', '2024-01-01 09:00:07.482918Z')")
    assert written(shop.run()) == {"t": (1, 0, 0)}
    (stream,) = shop.run().streams
    assert (stream.rows_read, stream.changed) == (1, 0)


def test_a_future_row_does_not_move_the_position(shop, app, follow):
    follow("at", audit_every="1d")
    app.run("insert into t (at) values ('2091-01-01')")
    shop.run()
    app.run("insert into t (at) values ('2024-06-01')")
    assert written(shop.run()) == {"t": (1, 0, 0)}


def test_the_record_says_what_the_audit_repaired(shop, app, follow):
    follow("at")
    app.run("insert into t (at) values ('2024-02-01'), ('2024-03-01')")
    shop.run()
    app.run("update t set n = 1 where id = 1; delete from t where id = 2")
    (stream,) = shop.run().streams
    assert (stream.mode, stream.changed, stream.deleted, stream.repaired) == ("incremental", 1, 1, 2)


def test_many_ties_keep_the_state_small_and_are_not_read_again(shop, app, follow):
    follow("at")
    app.run("insert into t (at) select '2024-02-01' from generate_series(1, 20000)")
    shop.run()
    assert shop.run().streams[0].rows_read == 0
    assert sum(path.stat().st_size for path in shop.folder.rglob("state.json")) < 5000


def test_a_stream_without_a_key_is_read_in_full(shop, app, warehouse):
    app.run("create table t (n int, at date); insert into t values (1, '2024-01-01'), (1, '2024-01-01')")
    warehouse.run("create table counts (n int primary key, rows int)")
    model = {"table": "counts", "deletes": "delete", "sql": "select n, count(*) as rows from raw.public__t group by 1"}
    shop.simple({"public.t": {"sync": "incremental", "cursor": "at"}}, {"m": model})
    shop.run()
    app.run("delete from t where ctid = '(0,1)'")
    assert "has no key" in shop.run().streams[0].warnings[0]
    assert warehouse.rows("table counts") == [(1, 1)]


def test_all_streams_and_connections_share_one_snapshot(shop, app, warehouse, monkeypatch):
    ddl = "create table a (id int primary key, n int); create table b (id int primary key, n int)"
    app.run(f"{ddl}; insert into a select g, 0 from generate_series(1, 50000) g; insert into b values (1, 0)")
    warehouse.run(ddl)
    shop.simple({"public.a": None, "public.b": None}, {}, copy={"schema": "public"})
    rows = Reading.rows

    def after_a_write(self, *arguments):
        app.run("update a set n = n + 1 where id = 1; update b set n = n + 1")
        return rows(self, *arguments)

    monkeypatch.setattr(Reading, "rows", after_a_write)
    shop.run()
    assert warehouse.rows("select count(*), sum(n) from (table a union all table b) as t") == [(50001, 0)]


def test_a_table_that_is_reloaded_as_the_read_begins_is_not_taken_for_empty(shop, app, follow, monkeypatch):
    follow("at")
    reader, reloads = PostgresSnapshot.reader, ["truncate t; insert into t (id, n) values (1, 5)"]

    def after_a_reload(self, stream):
        if reloads:
            app.run(reloads.pop())
        return reader(self, stream)

    monkeypatch.setattr(PostgresSnapshot, "reader", after_a_reload)
    assert written(shop.run()) == {"t": (0, 1, 0)}
