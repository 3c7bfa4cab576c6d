"""Triggers, policies, grants and foreign key actions never leave a table wrong without a word."""

import pytest

from mantrix_assets_tests.harness import written
from mantrix_assets_tests.postgres.support import same, trigger

KEYED = "create table t (id int primary key, n numeric(5,2), at timestamptz, doc jsonb, code char(3))"
KEYLESS = KEYED.replace(" primary key", "")
ROWS = """insert into t values (1, 1, '2020-01-01', '{"a": 1}', 'x'), (2, null, null, null, null)"""


def test_a_keyless_row_must_read_back_as_it_was_sent(shop, app, warehouse, copy, granted):
    copy(KEYED, ROWS, f"{KEYLESS}; {trigger('before insert on t', 'new.at = now(); return new')}")
    assert "policy changes at. Without a key" in shop.attempt().errors[0]
    warehouse.run("drop trigger meddle on t; alter table t enable row level security")
    granted("grant all on t to ROLE; create policy adds on t for insert with check (true)")
    assert "hides or redirects" in shop.attempt().errors[0]
    assert warehouse.rows("table t") == []
    warehouse.run("create policy sees on t for select using (true)")
    shop.run()
    app.run("insert into t (id) values (3)")
    shop.run()
    assert same(app, warehouse, "t")


def test_a_trigger_that_rewrites_a_column_is_named(shop, app, warehouse, copy):
    copy(KEYED, ROWS, f"{KEYED}; {trigger('before update on t', 'new.at = now(); return new')}")
    assert shop.run().models[0].warnings == []
    app.run("update t set n = 2")
    (warning,) = shop.run().models[0].warnings
    assert warning.startswith("Column at of public.t does not hold")


def test_a_trigger_that_rewrites_the_key_stops_the_run(shop, copy):
    partitioned = f"{KEYED} partition by range (id); create table t1 partition of t default"
    copy(KEYED, ROWS, f"{partitioned}; {trigger('before insert on t1', 'new.id = -new.id; return new')}")
    assert "not found by their id" in shop.attempt().errors[0]


def test_a_delete_that_is_skipped_stops_the_run(shop, app, copy):
    copy(KEYED, ROWS, f"{KEYED}; {trigger('before delete on t', 'return null')}", deletes="delete")
    shop.run()
    app.run("delete from t where id = 1")
    assert "keeps rows that were to be deleted" in shop.attempt().errors[0]


def test_an_outside_edit_is_seen_with_grants_on_columns_only(shop, app, warehouse, copy, granted):
    ddl = "create table t (id int primary key, n int)"
    copy(ddl, "insert into t select g, 0 from generate_series(1, 2000) g", f"{ddl}; alter table t add private text")
    granted("grant select (id, n), insert (id, n), update (id, n) on t to ROLE")
    shop.run()
    warehouse.run("update t set n = 1 where id = 77; delete from t where id = 78")
    assert written(shop.run()) == {"t": (1, 1, 0)}
    app.run("update t set n = 2 where id = 1")
    assert not shop.run().models[0].compared_in_full


def test_a_cascade_may_take_only_rows_that_have_left_the_output(shop, app, warehouse, copy):
    ddl = "create table p (id int primary key, boss int {0}); create table c (id int primary key, p int {0})"
    rows = "insert into p values (1, null), (2, null), (3, 2); insert into c values (1, 1)"
    copy(ddl.format(""), rows, ddl.format("references p on delete cascade"), deletes="delete")
    shop.run()
    app.run("delete from p where id = 1")
    assert "cascade to 1 rows of public.c" in shop.attempt().errors[0]
    app.run("delete from c; delete from p where id = 2")
    assert "cascade to 1 rows of public.p" in shop.attempt().errors[0]
    app.run("delete from p")
    assert written(shop.run())["p"] == (0, 0, 3)


def test_a_written_row_that_a_foreign_key_resets_is_repaired(shop, app, warehouse, copy):
    ddl = "create table p (id int primary key); create table c (id int primary key, p int {}, n int)"
    rows = "insert into p values (1), (2); insert into c values (1, 1, 0)"
    copy(ddl.format(""), rows, ddl.format("references p on delete set null"), deletes="delete")
    shop.run()
    app.run("delete from p where id = 1; update c set n = 1")
    assert any("reset a foreign key" in warning for model in shop.run().models for warning in model.warnings)
    app.run("insert into p values (1)")
    shop.run()
    assert same(app, warehouse, "p", "c")


@pytest.mark.parametrize("default", ["nextval('s')", "nextval('s')::int"])
def test_a_sequence_that_the_column_does_not_own_is_advanced(shop, warehouse, copy, default):
    columns = f"id int primary key default {default}, code text default 'n' || nextval('other')"
    copy(f"create sequence s; create sequence other; create table t ({columns})", "insert into t values (5, 'x')")
    shop.run()
    assert warehouse.rows("select nextval('s'), nextval('other')") == [(6, 1)]


def test_an_updatable_view_takes_upserts(shop, app, warehouse):
    app.run(f"{KEYED}; {ROWS}")
    warehouse.run(f"{KEYED}; alter table t rename to base; create view t as table base")
    model = {"table": "t", "upsert_keys": "id", "deletes": "delete", "sql": "from raw.public__t"}
    shop.simple({"public.t": None}, {"m": model})
    shop.run()
    app.run("update t set n = 3 where id = 1; update t set id = 4 where id = 2")
    assert written(shop.run()) == {"m": (1, 1, 1)}
    assert same(app, warehouse, "t")
