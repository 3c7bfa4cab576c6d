"""Writes go in an order that the table's constraints accept, or the error gives a fix that works."""

import random

import pytest

from mantrix_assets_tests.harness import written
from mantrix_assets_tests.postgres.support import same


@pytest.mark.parametrize("boss", ["", "references t"], ids=["plain", "self-referencing"])
def test_unique_values_move_along_chains_and_cycles(shop, app, warehouse, copy, monkeypatch, boss):
    monkeypatch.setattr("mantrix_assets.staging.session.BATCH_BYTES", 1000)
    ddl = f"create table t (id int primary key, place int not null {{0}}, code text {{0}}, boss int {boss})"
    copy(ddl.format(""), "insert into t select g, g, g from generate_series(1, 60) g", ddl.format("unique"))
    shop.run()
    app.run("update t set place = place + 1; insert into t values (0, 1, null)")
    assert written(shop.run()) == {"t": (1, 60, 0)}
    app.run("update t set code = (%s::text[])[id + 1]", [random.Random(1).sample(range(61), 61)])
    assert not shop.run().models[0].compared_in_full
    assert same(app, warehouse, "t")
    assert not shop.run().models[0].compared_in_full
    app.run("update t set place = 5 - place where place in (2, 3)")
    assert "trade their values of place. Make that unique constraint DEFERRABLE" in shop.attempt().errors[0]
    warehouse.run("alter table t drop constraint t_place_key, add unique (place) deferrable")
    shop.run()
    assert same(app, warehouse, "t")


def test_a_value_that_others_refer_to_never_goes_through_null(shop, app, warehouse, copy):
    ddl = "create table t (id int primary key, code text {})"
    theirs = f"{ddl.format('unique')}; create table theirs (code text references t (code) on update cascade)"
    copy(ddl.format(""), "insert into t values (1, 'a'), (2, 'b')", theirs)
    shop.run()
    warehouse.run("insert into theirs values ('a')")
    app.run("update t set code = translate(code, 'ab', 'ba')")
    assert "DEFERRABLE" in shop.attempt().errors[0]
    assert warehouse.rows("table theirs") == [("a",)]


def run_the_fix(shop, warehouse):
    fixes = {error.partition("Run: ")[2] for error in shop.attempt().errors} - {""}
    assert fixes
    warehouse.run("; ".join(fixes))
    shop.run()


def test_a_replaced_parent_gets_a_fix_that_works(shop, app, warehouse, copy):
    ddl = "create table p (id int primary key, code text unique); "
    ddl += "create table c (id int primary key, p int references p)"
    copy(ddl, "insert into p values (1, 'a'); insert into c values (1, 1)", deletes="delete")
    shop.run()
    app.run("insert into p values (2); update c set p = 2; delete from p where id = 1; update p set code = 'a'")
    run_the_fix(shop, warehouse)
    assert same(app, warehouse, "p", "c")


def test_a_cycle_of_tables_gets_a_fix_that_works(shop, app, warehouse, copy):
    ddl = """
        create table a (id int primary key, b int); create table b (id int primary key, a int not null references a);
        alter table a add foreign key (b) references b
    """
    copy(ddl, "insert into a values (1); insert into b values (1, 1); update a set b = 1")
    run_the_fix(shop, warehouse)
    assert same(app, warehouse, "a", "b")


def test_a_foreign_key_on_a_partition_puts_the_parent_first(shop, app, warehouse, copy):
    ddl = """
        create table p (id int primary key); create table c (id int primary key, p int) partition by range (id);
        create table c1 partition of c default; alter table c1 add foreign key (p) references p
    """
    shop.connect("warehouse", "postgres", url=warehouse.url, max_connections=1)
    copy(ddl, "insert into p values (1); insert into c values (1, 1)")
    shop.run()
    assert same(app, warehouse, "p", "c")


def test_keys_are_compared_as_their_index_compares_them(shop, app, warehouse, copy):
    ddl = """
        create schema ext; create extension citext schema ext; create type e as enum ('a'); create domain d as e;
        create table t (name ext.citext, kind d, amounts numeric[], primary key (name, kind, amounts))
    """
    rows = "insert into t values ('ab', 'a', '{10,1.5}'), ('É', 'a', '{}'), ('é', 'a', '{}')"
    copy(ddl, rows, deletes="delete")
    shop.run()
    app.run("update t set name = 'AB', amounts = '{10.0,1.50}' where name::text = 'ab'")
    assert written(shop.run()) == {"t": (0, 1, 0)}
    assert same(app, warehouse, "t")


def test_a_label_renamed_inside_a_composite_is_read_again(shop, app, warehouse, copy):
    ddl = "create type e as enum ('a'); create type c as (x e[]); create table t (id int primary key, c c)"
    copy(ddl, "insert into t values (1, '({a})')", "create table t (id int primary key, c text)")
    shop.run()
    app.run("alter type e rename value 'a' to 'b'")
    shop.run()
    assert warehouse.rows("select c from t") == [("({b})",)]
