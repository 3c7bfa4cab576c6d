import threading

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantrix_assets.connectors.destination import Assignment, Field, Plan, Rows
from mantrix_assets.errors import MantrixError, TransientError

NONE = Rows(0, ())


def plan_for(connector, table, **types):
    table = connector.table(table)
    pairs = [(Field(each.name, types[each.name], each.name), each) for each in table.columns]
    assignments = [Assignment(field, column, connector.convert(field, table, column)) for field, column in pairs]
    return Plan(table, tuple(assignments), table.primary_key, "delete")


def rows(**columns):
    batch = pa.record_batch(columns)
    return Rows(batch.num_rows, [batch])


def both(route, columns):
    for database in (route.source, route.target):
        database.run(f"create table t ({columns})")


@pytest.mark.parametrize("arriving", ["(9, 'kit', 'Lima')", "(2, 'KIT', 'Lima')"])
def test_a_clash_on_another_unique_key_stops(within, source, target, either_way, arriving):
    source.run("create table t (id int primary key, handle varchar(9), city text)")
    source.run(f"insert into t values (3, 'new', 'Rome'), {arriving}")
    target.run("create table t (id int primary key, handle varchar(9) unique, city text)")
    target.run("insert into t values (1, 'kit', 'Oslo'), (2, 'max', 'Bern')")
    with pytest.raises(MantrixError, match=r"collides with another on the unique key '(t\.)?handle'") as raised:
        within.copy()
    assert "kit" not in str(raised.value).lower()
    assert target.rows("select * from t order by id") == [(1, "kit", "Oslo"), (2, "max", "Bern")]


def test_the_upsert_matches_on_the_chosen_key(within, source, target):
    source.run("create table t (handle varchar(9), city text); insert into t values ('kit', 'Lima'), ('new', 'Rome')")
    target.run("create table t (id int auto_increment primary key, handle varchar(9) unique, city text)")
    target.run("insert into t values (5, 'kit', 'Oslo')")
    assert within.copy(upsert_keys=["handle"]) == (1, 1, 0)
    assert target.rows("select * from t order by id") == [(5, "kit", "Lima"), (6, "new", "Rome")]


@pytest.mark.parametrize("at_once", [True, False])
@pytest.mark.parametrize(
    ("collation", "second"), [("utf8mb4_general_ci", "AB"), ("utf8mb4_general_ci", "äb"), ("utf8mb4_bin", "ab ")]
)
def test_keys_that_collide_under_the_collation_stop(from_postgres, app, target, collation, second, at_once):
    app.run("create table t (k text primary key, v int); insert into t values ('ab', 1)")
    target.run(f"create table t (k varchar(9) collate {collation} primary key, v int)")
    from_postgres.declare(deletes="delete")
    if not at_once:
        from_postgres.run()
    app.run("insert into t values (%s, 2)", [second])
    with pytest.raises(MantrixError, match=r"same upsert key|collides with another"):
        from_postgres.run()
    assert target.rows("select * from t") == ([] if at_once else [("ab", 1)])


@pytest.mark.parametrize(("deletes", "new"), [("keep", "AB"), ("delete", "AB"), ("delete", "äb")])
def test_a_key_that_is_spelled_anew_replaces_the_old(from_postgres, app, target, deletes, new):
    app.run("create table t (k text primary key); insert into t values ('ab')")
    target.run("create table t (k varchar(9) primary key)")
    from_postgres.copy(deletes=deletes)
    app.run("update t set k = %s", [new])
    from_postgres.run()
    assert target.rows("select * from t") == [(new,)]


def test_defaults_apply_only_to_columns_left_out_and_only_on_insert(within, source, target, either_way):
    source.run("create table t (id int primary key, channel text); insert into t values (0, null), (1, 'app')")
    target.run("""
        create table t (id int auto_increment primary key, channel varchar(9) default 'web', owner int default 7,
            twice int as (owner * 2) stored)
    """)
    within.copy()
    target.run("update t set owner = 1 where id = 1")
    source.run("update t set channel = null")
    within.run()
    assert target.rows("select * from t order by id") == [(0, None, 7, 14), (1, None, 1, 2)]


def test_marking_leaves_a_column_that_updates_itself(within, source, target):
    both(within, "id int primary key, at datetime on update now()")
    target.run("alter table t add gone datetime")
    source.run("insert into t values (1, '2020-01-01'), (2, '2020-01-01')")
    within.copy(deletes={"mark": "gone"})
    source.run("delete from t where id = 2")
    assert within.run() == (0, 0, 1)
    assert target.rows("select year(at), gone is not null from t order by id") == [(2020, 0), (2020, 1)]


def test_a_replay_fires_no_trigger(from_postgres, app, target, either_way):
    app.run("""create table t (id int primary key, doc json); insert into t values (1, '{"b":1,"a":"x"}')""")
    target.run("""
        create table t (id int primary key, doc json);
        create table log (event text);
        create trigger added after insert on t for each row insert into log values ('insert');
        create trigger changed after update on t for each row insert into log values ('update')
    """)
    from_postgres.copy()
    from_postgres.project.lose_staging()
    assert from_postgres.run() == (0, 0, 0)
    app.run("""update t set doc = '{"b":1,"a":"X"}'""")
    assert from_postgres.run() == (0, 1, 0)
    assert target.rows("select * from log") == [("insert",), ("update",)]


def test_awkward_names_stay_names(project, source, target, either_way):
    table = "`" + "refund.``x`` %s {t} é".ljust(66, "_") + "`"
    for database in (source, target):
        database.run(
            f"create table {table} (`order` int primary key, `cost#` int, `cost?` int, `a``b'{{s}}` int, t int)"
        )
    source.run(f"insert into {table} values (1, 1, 2, 3, 4), (2, 0, 0, 0, 0)")
    project.connect("app", "mysql", url=source.url)
    project.connect("warehouse", "mysql", url=target.url)
    name = table[1:-1].replace("``", "`")
    stream = {"sync": "incremental", "cursor": "cost?", "staged_as": "refund"}
    model = {"table": name, "deletes": "delete", "sql": "from {{ source('raw', 'refund') }}"}
    project.simple({f"{source.name}.{name}": stream}, {"refund": model})
    project.run()
    source.run(f"update {table} set `cost?` = 1, t = 5 where `order` = 1; delete from {table} where `order` = 2")
    project.run()
    assert target.rows(f"select * from {table}") == [(1, 1, 1, 3, 5)]


def test_rows_of_a_table_that_refers_to_itself_go_in_any_order(within, source, target, either_way):
    source.run("create table t (id int primary key, boss int)")
    target.run("create table t (id int primary key, boss int, foreign key (boss) references t (id))")
    source.run("insert into t values (1, 2), (2, 3), (3, null), (4, 3), (5, 4), (6, 5)")
    assert within.copy(deletes="delete") == (6, 0, 0)
    source.run("delete from t where id > 3; insert into t values (7, 8), (8, 7); update t set boss = 7 where id = 1")
    assert within.run() == (2, 1, 3)
    delivered = source.rows("select * from t")
    source.run("insert into t values (9, 99)")
    with pytest.raises(MantrixError, match="foreign key"):
        within.run()
    assert target.rows("select * from t order by id") == delivered


def test_a_row_without_its_parent_stops(within, source, target, either_way):
    source.run("create table t (id int primary key, shop int); insert into t values (1, 1), (2, 2)")
    target.run("""
        create table shop (id int primary key); insert into shop values (1);
        create table t (id int primary key, shop int, foreign key (shop) references shop (id))
    """)
    with pytest.raises(MantrixError, match="Deliver the parent rows too"):
        within.copy()
    assert target.rows("select * from t") == []


@pytest.mark.parametrize(
    ("definition", "message"),
    [
        ("table t (id int primary key) engine = myisam", "uses MyISAM, which cannot undo"),
        ("view t as select 1 id", "is a view"),
        ("table t (id int primary key, owner int not null)", "requires owner"),
        ("table t (id date primary key)", "cannot be assigned to date"),
    ],
)
def test_preflight_refuses_a_table_that_does_not_suit(within, source, target, definition, message):
    source.run("create table t (id int primary key)")
    target.run(f"create {definition}")
    with pytest.raises(MantrixError, match=message):
        within.declare()


def test_preflight_names_each_missing_privilege(within, source, target):
    both(within, "id int primary key, v int")
    target.run(f"create user {target.name} identified by 'pw-5813'; grant select on {target.name}.* to {target.name}")
    within.project.connect("warehouse", "mysql", url=target.url_for(target.name, "pw-5813"))
    for privilege in ("INSERT", "CREATE TEMPORARY TABLES", "UPDATE", "DELETE"):
        with pytest.raises(MantrixError, match=f"{privilege}.*Grant the account"):
            within.declare(deletes="delete")
        target.run(f"grant {privilege} on {target.name}.* to {target.name}")
    source.run("insert into t values (1, 1), (2, 2)")
    within.copy(deletes="delete")
    source.run("update t set id = 3 where id = 2; update t set v = 0")
    assert within.run() == (1, 1, 1)


@pytest.mark.parametrize("stream", ["t", "{}.t"])
def test_a_pipeline_cannot_write_to_its_own_stream(project, source, stream):
    source.run("create table t (id int primary key)")
    project.connect("app", "mysql", url=source.url)
    project.connect("warehouse", "mysql", url=source.url.rpartition("/")[0].replace("127.0.0.1", "localhost"))
    model = {"table": f"{source.name}.t", "sql": "from {{ source('raw', 't') }}"}
    with pytest.raises(MantrixError, match=r"own streams|named by its database and table"):
        project.simple({stream.format(source.name): {"staged_as": "t"}}, {"t": model})


def test_one_connection_serves_a_large_copy_within_the_server(project, source, target, either_way):
    for database in (source, target):
        database.run("create table t (id int primary key, v longtext)")
    source.run(
        "insert into t with recursive n(n) as (select 1 union select n + 1 from n where n < 60) "
        "select n, repeat(concat(n % 10, '''\\\\'), 100000) from n"
    )
    project.connect("app", "mysql", url=source.url, max_connections=1)
    destinations = {"same": {"connection": "app", "copy": {"schema": target.name}}}
    project.pipeline(
        "shop", {"source": {"connection": "app", "streams": {f"{source.name}.t": {}}}, "destinations": destinations}
    )
    assert not any(verdict.error for verdict in project.validate())
    project.run()
    assert target.rows("select id, crc32(v) from t") == source.rows("select id, crc32(v) from t")


def test_a_small_packet_limit_splits_statements_and_is_named_for_a_larger_row(opened, target):
    target.run("create table t (id int primary key, v longtext); set global max_allowed_packet = 131072")
    try:
        connector = opened(target.url)
        plan = plan_for(connector, "t", id="INTEGER", v="VARCHAR")
        with connector.transaction([plan]) as [writer]:
            assert writer.upsert(rows(id=range(5000), v=["x" * 200] * 5000), NONE) == (5000, 0)
        with (
            pytest.raises(MantrixError, match="max_allowed_packet is 131072"),
            connector.transaction([plan]) as [writer],
        ):
            writer.upsert(rows(id=[-1], v=["x" * 131072]), NONE)
    finally:
        target.run("set global max_allowed_packet = default")


def test_a_second_writer_waits_and_a_failed_one_leaves_nothing(opened, target):
    target.run("create table t (id int primary key)")
    connector = opened(target.url)
    plan, found = plan_for(connector, "t", id="INTEGER"), []

    def follow():
        with connector.transaction([plan]) as [writer]:
            found.append(writer.is_empty())

    follower = threading.Thread(target=follow)
    with pytest.raises(ZeroDivisionError), connector.transaction([plan]) as [writer]:
        writer.upsert(rows(id=[1]), NONE)
        follower.start()
        follower.join(0.3)
        assert not found
        raise ZeroDivisionError
    follower.join()
    assert found == [True]


@pytest.mark.parametrize("charset", ["utf8mb4", "utf8mb3", "latin1"])
def test_many_composite_keys_are_found_through_the_index(opened, target, charset):
    target.run(f"create table t (code varchar(9) character set {charset}, n int, v int, primary key (code, n))")
    connector = opened(target.url)
    plan = plan_for(connector, "t", code="VARCHAR", n="INTEGER", v="INTEGER")
    codes, numbers = [f"é{n % 50}" for n in range(20_000)], list(range(20_000))

    def scanned():
        return sum(int(count) for _, count in target.rows("show global status like 'Handler_read%next'"))

    with connector.transaction([plan]) as [writer]:
        writer.upsert(rows(code=codes, n=numbers, v=numbers), NONE)
        keys, before = pa.table({"code": codes[::10], "n": numbers[::10]}), scanned()
        assert sum(map(len, writer.read(keys))) == writer.delete(Rows(2000, keys.to_batches())) == 2000
        assert scanned() - before < 10_000


@pytest.mark.parametrize("reference", ["", ", foreign key (boss) references t (id)"])
def test_inserts_of_unknown_number_are_written_and_counted(opened, target, either_way, reference):
    target.run(f"create table t (id int primary key, boss int{reference})")
    connector = opened(target.url)
    arriving = (pa.record_batch({"id": [id], "boss": [3]}) for id in (1, 2, 3))
    with connector.transaction([plan_for(connector, "t", id="INTEGER", boss="INTEGER")]) as [writer]:
        assert writer.upsert(Rows(None, iter(())), NONE) == (0, 0)
        assert writer.upsert(Rows(None, arriving), NONE) == (3, 0)
    assert target.rows("select * from t order by id") == [(1, 3), (2, 3), (3, 3)]


def test_an_update_of_a_row_that_has_gone_is_tried_again(opened, target):
    target.run("create table t (id int primary key, v int)")
    connector = opened(target.url)
    plan = plan_for(connector, "t", id="INTEGER", v="INTEGER")
    with pytest.raises(TransientError), connector.transaction([plan]) as [writer]:
        writer.upsert(NONE, rows(id=[1], v=[2]))


TEXT = st.text(max_size=8) | st.text("\\N'\"\t\n\r\0,;()\ufeff\x1a", max_size=4)


@settings(max_examples=25)
@given(
    st.dictionaries(
        st.binary(max_size=4),
        st.tuples(
            st.none() | TEXT,
            st.floats(width=32, allow_nan=False, allow_infinity=False),
            st.floats(allow_nan=False, allow_infinity=False),
        ),
        min_size=1,
    )
)
def test_any_value_is_stored_and_found_as_it_is(opened, target, either_way, values):
    target.run("create table if not exists t (v text, k varbinary(4) primary key, f float, d double) charset utf8mb4")
    connector = opened(target.url)
    plan = plan_for(connector, "t", k="BLOB", v="VARCHAR", f="FLOAT", d="DOUBLE")
    v, f, d = zip(*values.values(), strict=True)
    table = pa.table({"v": pa.array(v, pa.string()), "k": list(values), "f": pa.array(f, pa.float32()), "d": d})
    with connector.transaction([plan]) as [writer]:
        writer.upsert(Rows(len(values), table.to_batches()), NONE)
        found = pa.Table.from_batches(list(writer.read(table.select(["k"]))))
        assert found.sort_by("k").to_pylist() == table.sort_by("k").to_pylist()
        assert writer.delete(rows(k=list(values))) == len(values)
    connector.close()


def test_ddl_makes_and_extends_a_table_that_keeps_keys_apart(opened, target):
    connector, name = opened(target.url), f"{target.name}_new.t"
    types = ["VARCHAR", "UBIGINT", "HUGEINT", "DECIMAL(12,2)", "DECIMAL(38,35)", "DOUBLE", "BOOLEAN", "UUID", "BLOB"]
    types += ["DATE", "TIME", "TIMESTAMP WITH TIME ZONE", "INTERVAL", "JSON", "INTEGER[]", "STRUCT(a INTEGER)"]
    fields = [Field(f"c{number}", type, "x") for number, type in enumerate(types)]
    connector.apply(connector.ddl(name, fields[:2], ["c0"]))
    connector.apply(connector.ddl(name, fields, ["c0"]))
    assert connector.ddl(name, fields, ["c0"]) == []
    table = connector.table(name)
    for field, column in zip(fields, table.columns, strict=True):
        connector.convert(field, table, column)
    assert [column.native for column in table.columns][2:5] == ["decimal(39,0)", "decimal(12,2)", "longtext"]
    target.run(f"insert into {name} (c0) values ('ab'), ('AB'), ('ab ')")
    with pytest.raises(MantrixError, match="allows 64 characters"):
        connector.ddl(name, [Field("x" * 65, "INTEGER", "x")], [])


def test_chinook_is_copied_with_its_foreign_keys(project, source, target, test_data):
    script = (
        (test_data / "data" / "chinook" / "mysql.sql").read_text("utf-8-sig").partition("USE `Chinook`;")[2].strip()
    )
    source.run(script)
    target.run(script.partition("INSERT INTO")[0] + "DO 0")
    tables = [name for (name,) in source.rows("show tables")]
    project.connect("app", "mysql", url=source.url)
    project.connect("warehouse", "mysql", url=target.url)
    project.simple({f"{source.name}.{table}": {} for table in tables}, {}, copy={"schema": target.name})
    assert sum(model.inserted for model in project.run().models) > 15_000
    for table in tables:
        query = f"select * from {table} order by 1, 2"
        assert target.rows(query) == source.rows(query)
