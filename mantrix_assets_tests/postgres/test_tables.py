"""Any existing table can be a destination, and any table or view a source."""

import psycopg
import pytest

from mantrix_assets.errors import MantrixError
from mantrix_assets_tests.harness import written
from mantrix_assets_tests.postgres.support import INCREMENTAL, same


def test_identity_and_generated_columns(shop, app, warehouse, copy):
    total = "total int generated always as (n * 2) stored"
    ddl = f"create table t (id int generated always as identity primary key, n int, {total})"
    copy(ddl, "insert into t (n) values (1), (2), (3); delete from t where id = 1")
    assert "computes it itself" in shop.run().models[0].warnings[0]
    app.run("update t set n = 5 where id = 2")
    assert written(shop.run()) == {"t": (0, 1, 0)}
    assert same(app, warehouse, "t")
    assert warehouse.rows("insert into t (n) values (9) returning id") == [(4,)]


def test_an_identity_that_is_not_the_key_is_never_silently_left(shop, app, warehouse):
    app.run("create table t (id int primary key, code text); insert into t values (1, 'a')")
    warehouse.run("create table t (id int generated always as identity, code text primary key)")
    shop.simple({"public.t": None}, {"t": {"table": "t", "sql": "from raw.public__t"}})
    shop.run()
    app.run("update t set id = 2")
    assert "column id: an identity" in shop.attempt().errors[0]


def test_defaults_apply_only_to_omitted_columns_and_only_on_insert(shop, app, warehouse, copy):
    theirs = "create table t (id int primary key, channel text default 'web', extra text not null default 'new')"
    copy("create table t (id int primary key, channel text)", "insert into t values (1, null)", theirs)
    shop.run()
    assert warehouse.rows("table t") == [(1, None, "new")]
    warehouse.run("update t set extra = 'theirs'")
    app.run("update t set channel = 'app'")
    shop.run()
    assert warehouse.rows("table t") == [(1, "app", "theirs")]


@pytest.mark.parametrize(
    "ddl",
    [
        "create table t (a int, b int, c text, primary key (b, a))",
        "create table t (a int primary key deferrable initially deferred, b int, c text)",
        "create table t (a int not null, b int, c text, unique (a) include (b))",
        "create table t (a int, b int, c text, primary key (a, b, c))",
        "create table t (a int, b int, c text, primary key (a, b)) partition by range (b); "
        "create table t1 partition of t for values from (0) to (3); create table t2 partition of t default",
    ],
    ids=["composite", "deferrable", "unique", "only keys", "partitioned"],
)
def test_kinds_of_key(shop, app, warehouse, copy, ddl):
    copy(ddl, "insert into t select g, g, 'x' from generate_series(1, 5) g", deletes="delete")
    shop.run()
    app.run("update t set c = 'y', b = 4 where a = 1; update t set c = 'z' where a = 3; delete from t where a = 2")
    (stream,) = shop.run().streams
    assert stream.mode == "incremental"
    assert same(app, warehouse, "t")


@pytest.mark.parametrize(
    ("theirs", "said"),
    [
        ("create table t (id int, n int, primary key (id, n)) partition by list (n)", "partition columns"),
        ("create table t (id int, n int); create unique index on t (id) where n > 0", "partial"),
        ("create table t (id int primary key, n int, more text not null)", "requires more"),
        ("create table t (id int primary key, m int)", "no column 'n'"),
        ("create table t (id int primary key, n date)", "Column n: the model gives INTEGER"),
        ("create table t (id int primary key, n int generated always as (1) stored)", "Column n cannot be written"),
        ("create table other ()", "has no table t. Add it with `mantrix ddl shop/warehouse/m --apply`"),
    ],
)
def test_preflight_explains_a_table_that_does_not_fit(shop, app, warehouse, theirs, said):
    app.run("create table t (id int primary key, n int)")
    warehouse.run(theirs)
    with pytest.raises(MantrixError) as error:
        shop.simple(
            {"public.t": None}, {"m": {"table": "t", "upsert_keys": "id", "sql": "select id, n from raw.public__t"}}
        )
    assert said in str(error.value)


FAMILY = """
    create table b_parent (id int primary key, code text unique, boss int references b_parent);
    create table a_child (id int primary key, parent int not null references b_parent)
"""


def test_foreign_keys_put_parents_first_and_delete_children_first(shop, app, warehouse, copy):
    rows = "insert into b_parent values (1, 'a', 3), (2, 'b', null), (3, 'c', 2)"
    copy(FAMILY, f"{rows}; insert into a_child values (1, 1), (2, 2)", deletes="delete")
    shop.run()
    app.run("""
        insert into b_parent values (4, 'd', null); update a_child set parent = 4 where id = 2;
        update b_parent set boss = 4 where id = 3; delete from a_child where id = 1; delete from b_parent where id < 3
    """)
    assert written(shop.run()) == {"b_parent": (1, 1, 2), "a_child": (0, 1, 1)}
    app.run("delete from a_child; delete from b_parent; insert into b_parent values (5, 'd', null)")
    shop.run()
    assert same(app, warehouse, "b_parent", "a_child")


def test_a_failing_child_does_not_hold_back_its_parent(shop, app, warehouse, copy):
    copy(
        FAMILY,
        "insert into b_parent values (1); insert into a_child values (7, 1)",
        f"{FAMILY}; alter table a_child add check (id < 5)",
    )
    (error,) = shop.attempt().errors
    assert "a_child" in error
    assert same(app, warehouse, "b_parent")


def test_rows_that_a_cascade_removes_come_back(shop, app, warehouse):
    ddl = "create table p (id int primary key); create table c (id int primary key, p int {})"
    app.run(ddl.format("") + "; insert into p values (1), (2); insert into c values (1, 1), (2, 2)")
    warehouse.run(ddl.format("references p on delete set null"))
    shop.simple({"public.p": None, "public.c": None}, {}, copy={"schema": "public", "deletes": "delete"})
    shop.run()
    app.run("delete from p where id = 1")
    shop.run()
    app.run("insert into p values (1)")
    shop.run()
    assert same(app, warehouse, "p", "c")


def test_a_unique_value_can_pass_from_one_row_to_another(shop, app, warehouse, copy):
    copy(
        "create table t (id int primary key, u text unique)",
        "insert into t values (1, 'a'), (2, 'b')",
        deletes="delete",
    )
    shop.run()
    app.run("delete from t where id = 1; update t set u = 'a' where id = 2; insert into t values (3, 'b')")
    assert written(shop.run()) == {"t": (1, 1, 1)}


def test_a_clash_on_another_unique_key_writes_nothing(shop, app, warehouse, copy):
    ddl = "create table t (id int primary key, u text {})"
    copy(
        ddl.format(""),
        "insert into t values (8, 'new'), (9, 'kit')",
        ddl.format("unique") + "; insert into t values (1, 'kit')",
    )
    assert "column u" in shop.attempt().errors[0]
    assert warehouse.rows("table t") == [(1, "kit")]


def test_triggers_fire_but_not_for_a_replay(shop, app, warehouse, copy):
    ddl = "create table t (id int primary key, doc jsonb)"
    audit = """
        create table fired (what text);
        create function note() returns trigger language plpgsql
            as $$ begin insert into fired values (tg_op); return new; end $$;
        create trigger audit after insert or update on t for each row execute function note()
    """
    copy(ddl.replace("jsonb", "text"), """insert into t values (1, '{"a":1}')""", f"{ddl}; {audit}")
    shop.run()
    shop.lose_staging()
    assert written(shop.run()) == {"t": (0, 0, 0)}
    assert warehouse.rows("table fired") == [("INSERT",)]


def test_a_trigger_that_swallows_rows_stops_the_run(shop, app, warehouse, copy):
    ddl = "create table t (id int primary key)"
    swallow = """
        create function swallow() returns trigger language plpgsql as $$ begin return null; end $$;
        create trigger swallow before insert on t for each row when (new.id = 2) execute function swallow()
    """
    copy(ddl, "insert into t values (1), (2)", f"{ddl}; {swallow}")
    assert "took 1 of 2 rows" in shop.attempt().errors[0]


def test_names_are_exact_and_quoted(shop, app, warehouse):
    long = "n" * 63
    ddl = f"""
        create schema "My.Schema";
        create table "My.Schema"."Tickets" ("Ref" int primary key, "group" int, "end" timestamp,
                                            "cost#" int, "cost?" int,
                                            "Tickets" int, "a""b'%s $1 $value" text, version int, found int, c0 int);
        create table "My.Schema".{long} (id int primary key)
    """
    app.run(f"""{ddl}; insert into "My.Schema"."Tickets" values (1, 2, '2024-01-01', 3, 4, 5, 'x', 6, 7, 8)""")
    warehouse.run(ddl)
    streams = {"My.Schema.Tickets": {"sync": "incremental", "cursor": "end"}, f"My.Schema.{long}": None}
    tickets = {"table": "My.Schema.Tickets", "sql": "select * from {{ source('raw', 'My__Schema__Tickets') }}"}
    other = {"table": f'"My.Schema".{long}', "sql": f"from raw.my__schema__{long}"}
    shop.simple(streams, {"tickets": tickets, "other": other})
    shop.run()
    app.run("""update "My.Schema"."Tickets" set "group" = 9, "end" = '2024-02-01' """)
    assert written(shop.run())["tickets"] == (0, 1, 0)
    assert same(app, warehouse, '"My.Schema"."Tickets"')


def test_a_name_that_postgresql_would_cut_short_is_refused(shop, app, warehouse):
    app.run("create table t (id int primary key)")
    warehouse.run(f"create table t (id int primary key, {'é' * 31} int)")
    sql = f"select id, 1 as {'é' * 35}a, 2 as {'é' * 35}b from raw.public__t"
    with pytest.raises(MantrixError, match="has no column"):
        shop.simple({"public.t": None}, {"m": {"table": "t", "sql": sql}})


def test_keys_that_differ_only_in_case_follow_a_case_insensitive_table(shop, app, warehouse, copy):
    ddl = "create extension citext; create table t (k {} primary key, n int)"
    copy(ddl.format("text"), "insert into t values ('ab', 1)", ddl.format("citext"), deletes="delete")
    shop.run()
    app.run("update t set k = 'AB'")
    assert written(shop.run()) == {"t": (0, 1, 0)}
    app.run("insert into t values ('ab', 2)")
    assert "same upsert key" in shop.attempt().errors[0]
    assert warehouse.rows("select k::text, n from t") == [("AB", 1)]


def test_the_least_privileges_suffice_and_nothing_is_left_behind(project, app, warehouse):
    ddl = "create table t (id int primary key, n numeric, pad text)"
    app.run(f"{ddl}; insert into t select g, g, repeat('x', 500) from generate_series(1, 4000) g")
    reader, writer = f"reader_{app.name}", f"writer_{app.name}"
    app.run(
        f"create role {reader} login password 'reads-4711'; grant select on t to {reader}; "
        f"alter role {reader} set default_transaction_read_only = on"
    )
    warehouse.run(
        f"{ddl}; create role {writer} login password 'writes-4711' connection limit 1; "
        f"revoke temporary on database {warehouse.name} from public; grant select, insert on t to {writer}"
    )
    project.connect("app", "postgres", url=app.url_for(reader, "reads-4711"))
    project.connect("warehouse", "postgres", url=warehouse.url_for(writer, "writes-4711"), max_connections=1)
    with pytest.raises(MantrixError, match=r"lacks UPDATE on public\.t"):
        project.simple({"public.t": INCREMENTAL}, {}, copy={"schema": "public"})
    warehouse.run(f"grant update on t to {writer}")
    objects = warehouse.rows("select count(*) from pg_class")
    project.run()
    app.run("update t set n = 0.5 where id = 1")
    project.lose_staging()
    assert written(project.run()) == {"t": (0, 1, 0)}
    assert warehouse.rows("select count(*) from pg_class") == objects


@pytest.mark.parametrize("kind", ["view", "materialized view"])
def test_a_view_is_incremental_with_a_key(shop, app, warehouse, kind):
    app.run("create table t (id int, n int, at date); insert into t values (1, 1, '2024-01-01'), (2, 2, '2024-01-02')")
    app.run(f"create {kind} v as table t")
    warehouse.run("create table v (id int primary key, n int, at date)")
    shop.simple({"public.v": {"sync": "incremental", "cursor": "at", "key": "id"}}, {}, copy={"schema": "public"})
    shop.run()
    refresh = "; refresh materialized view v" if kind != "view" else ""
    app.run(f"update t set n = 5 where id = 1{refresh}")
    result = shop.run()
    assert (result.streams[0].mode, written(result)) == ("incremental", {"v": (0, 1, 0)})
    app.run(f"insert into t values (1, 6, '2023-01-01'){refresh}")
    assert "its key (id) is the same in several rows" in shop.attempt().errors[0]


def test_an_empty_stream_stages_with_its_types(shop, app, warehouse):
    app.run("create table t (id int primary key, n numeric, at timestamptz)")
    warehouse.run("create table total (rows int primary key, n numeric, year int)")
    sql = "select count(*) as rows, sum(n) as n, year(max(t.at)) as year from raw.public__t as t"
    shop.simple(
        {"public.t": {"sync": "incremental", "cursor": "at"}},
        {"m": {"table": "total", "deletes": "delete", "sql": sql}},
    )
    assert shop.run().streams[0].columns == {"id": "INTEGER", "n": "DECIMAL", "at": "TIMESTAMP WITH TIME ZONE"}
    assert warehouse.rows("table total") == [(0, None, None)]
    app.run("insert into t values (1, 2, '2024-06-01')")
    shop.run()
    assert warehouse.rows("table total") == [(1, 2, 2024)]


def test_where_filters_at_the_source_and_is_one_expression(shop, app, warehouse, copy):
    copy("create table t (id int primary key, n text)", "insert into t values (1, '5%'), (2, 'x')")
    shop.simple(
        {"public.t": INCREMENTAL | {"where": "n like '%\\%' -- percentages"}},
        {},
        copy={"schema": "public", "deletes": "delete"},
    )
    shop.run()
    app.run("update t set n = case id when 1 then 'x' else '7%' end")
    assert written(shop.run()) == {"t": (1, 0, 1)}
    shop.simple({"public.t": {"where": "true); commit; drop table t; select (1"}}, {}, publish=False)
    assert shop.attempt().errors
    with pytest.raises(psycopg.errors.DuplicateTable):
        app.run("create table t ()")


def test_statistics_that_call_a_full_table_empty_do_not_make_an_update_quadratic(shop, app, warehouse, copy):
    ddl = "create table t (id int primary key, n int) with (autovacuum_enabled = off)"
    copy(ddl, "insert into t select g, 0 from generate_series(1, 20000) g")
    shop.run()
    warehouse.run("""
        update pg_class set reltuples = 0, relpages = 89 where relname = 't';
        create table seen (nested_loops text);
        create function note() returns trigger language plpgsql
            as $$ begin insert into seen values (current_setting('enable_nestloop')); return null; end $$;
        create trigger note after update on t execute function note()
    """)
    app.run("update t set n = 1 where id < 100")
    assert written(shop.run()) == {"t": (0, 99, 0)}
    assert warehouse.rows("table seen") == [("off",)]
