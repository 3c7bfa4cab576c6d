import contextlib

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantrix_assets.connectors.connector import connect
from mantrix_assets.connectors.destination import Field
from mantrix_assets.connectors.duckdb import DuckdbSettings, values
from mantrix_assets.errors import MantrixError
from mantrix_assets.project.connections import Connection

UNION = "union(i int, s varchar, j json)"
# DuckDB's own table of extremes covers the rest.
AWKWARD = [
    (UNION, "union_value(i := 1)"),
    (UNION, "union_value(s := '1')"),
    (UNION, "union_value(s := null::varchar)"),
    (f"{UNION}[]", f"[union_value(i := 1)::{UNION}, null, union_value(j := 'null'::json)::{UNION}]"),
    ("json", """'{"a":  1.50}'"""),
    ("json[]", """['"a"', '{"a": [1,  2]}', 'null', null]"""),
    ("json[2]", "['null', null]"),
    ("map(varchar, json)", "map {'a=b': 'null', '': null}"),
    ('struct("a b" json, l json[][])', """{'a b': '"x"', 'l': [['1'], null, []]}"""),
    ('struct("$type" json)', "row('null')"),
    ("tuple(int, json)", "row(1, 'null')"),
    ("varchar[]", r"['NULL', null, ' a,', '', '''', '\']"),
    ("blob[]", r"['\x00\x5C,'::blob]"),
    ("double[]", "['-0.0', 'nan', 5e-324]"),
    ("interval", "'1 month -3 days 100000:00:00.000001'"),
    ("date", "'infinity'"),
    ("timestamp", "'-infinity'"),
    ("timestamptz_ns", "'2020-01-01 00:00:00.123456789+00'"),
    ("geometry", "'POINT(0.1234567890123456789 1e-300)'"),
]


def differing(database, path):
    """The columns whose values differ in the other file. Their types must agree."""
    with duckdb.connect(database.path, read_only=True) as connection:
        connection.execute(f"attach '{path}' as other (read_only)")
        columns = connection.execute("select column_name, column_type from (describe t)").fetchall()
        assert columns == connection.execute("select column_name, column_type from (describe other.t)").fetchall()
        differs = 'a."{0}" is distinct from b."{0}" or a."{0}"::varchar is distinct from b."{0}"::varchar'
        query = "select count(*) from t a full join other.t b using (id) where "
        return [name for name, _ in columns if connection.execute(query + differs.format(name)).fetchall() != [(0,)]]


def apply_ddl(target, table, fields, key=("id",)):
    connection = Connection("warehouse", DuckdbSettings(type="duckdb", **target.settings), target.path.parent)
    with contextlib.closing(connect(connection)) as connector:
        connector.apply(connector.ddl(table, [Field(name, type, name) for name, type in fields], key))


@pytest.mark.parametrize("computed", [False, True])
def test_every_type_arrives_as_itself_in_a_table_from_ddl(project, source, target, copy, computed):
    awkward = ", ".join(f"cast({value} as {type}) as x{index}" for index, (type, value) in enumerate(AWKWARD))
    source.execute(f"""
        create table t as select row_number() over () as id, columns(lambda c: c not similar to '(medium|large)_enum'),
            {awkward} from test_all_types()
    """)
    fields = source.execute("select column_name, column_type from (describe t)")
    apply_ddl(target, "t", fields[:5])
    apply_ddl(target, "t", fields)
    through_a_list = ", ".join(f'list_value("{name}")[1] as "{name}"' for name, _ in fields)
    copy(through_a_list if computed else "*", deletes="delete")
    assert differing(source, target.path) == []
    project.lose_staging()
    assert [(model.inserted, model.updated) for model in project.run().models] == [(0, 0)]


def test_a_change_of_tag_alone_is_seen(project, source, target, copy):
    for database in (source, target):
        database.execute(f"create table t (id int primary key, u {UNION})")
    source.execute("insert into t values (2, null), (1, union_value(i := 1))")
    copy(stream={"sync": "incremental", "cursor": "id"})
    source.execute("update t set u = union_value(s := '1') where id = 1")
    project.run()
    assert target.execute("select union_tag(u) from t where id = 1") == [("s",)]
    target.execute("update t set u = union_value(i := 1) where id = 1")
    project.run()
    assert target.execute("select union_tag(u) from t where id = 1") == [("s",)]


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.none() | st.text("\\'\"[]{}(),:= \n\0aNUL") | st.sampled_from(["NULL", "null"]), max_size=6))
def test_any_text_survives_inside_a_nested_value(texts):
    type = "STRUCT(u UNION(s VARCHAR, i INTEGER), j JSON, m MAP(INTEGER, VARCHAR))[]"
    value = "list_transform($1::varchar[], lambda x: {'u': union_value(s := x), 'j': to_json(x), 'm': map {1: x}})"
    back = values.restored(values.stored("v", type), type)
    [(before, after)] = duckdb.execute(f"select v, {back} from (select {value}::{type} as v)", [texts]).fetchall()
    assert after == before


def test_a_variant_is_refused_by_name(source, target, copy):
    source.execute("create table t as select 1 as id, {'a': 42::variant} as v")
    target.execute("create table t (id int primary key, v variant)")
    with pytest.raises(MantrixError, match=r"column v: a VARIANT.*`exclude`"):
        copy("id")
    with pytest.raises(MantrixError, match="Column v: VARIANT cannot be written exactly"):
        copy("id, 42 as v")
    copy("id", stream={"exclude": ["v"]})
    assert target.execute("select id from t") == [(1,)]


def converted(value, native):
    [(type,)] = duckdb.execute(f"select typeof({value})").fetchall()
    conversion = values.convert(Field("v", type, "v"), native)
    guards = "".join(f"when {condition} then 'stops' " for condition, _ in conversion.guards)
    query = f"select case {guards} when true then coalesce({conversion.sql}, 'stops') end from (select {value} as v)"
    return duckdb.execute(query).fetchall()[0][0]


@pytest.mark.parametrize(
    ("value", "native", "expected"),
    [
        ("[timestamp '2020-01-01', null]", "DATE[]", "[2020-01-01, NULL]"),
        ("[timestamp '2020-01-01 10:00']", "DATE[]", "stops"),
        ("[[1], [300]]", "TINYINT[][]", "stops"),
        ("[2]", "BOOLEAN[]", "stops"),
        ("[1.005::double]", "DECIMAL(4,2)[]", "[1.01]"),
        ("[1, 2]", "BIGINT[2]", "[1, 2]"),
        ("[1, 2]", "BIGINT[3]", "stops"),
        ("[null]", "DATE[]", "[NULL]"),
        ("['a', 'c']", "ENUM('a', 'b')[]", "stops"),
        ("['null', null]", "JSON[]", "['null', NULL]"),
        ("{'B': 1, 'a': 2}", "STRUCT(a BIGINT, b BIGINT, c DATE)", "{'a': 2, 'b': 1, 'c': NULL}"),
        ("{'a': [{'b': 300}]}", "STRUCT(a STRUCT(b TINYINT)[])", "stops"),
        ("map {1: 2}", "MAP(VARCHAR, BIGINT)", "{1=2}"),
        ("map {1.1: 1, 1.2: 2}", "MAP(INTEGER, INTEGER)", "stops"),
        ("map {300: 1}", "MAP(TINYINT, INTEGER)", "stops"),
        ("7", "ENUM('a', 'b')", "stops"),
    ],
)
def test_elements_are_assigned_as_columns_are(value, native, expected):
    assert converted(value, native) == expected


@pytest.mark.parametrize(
    ("value", "native", "message"),
    [
        ("[{'a': 1, 'b': 2}]", "STRUCT(a INTEGER, c INTEGER)[]", "no field 'b'"),
        ("{'a': 1}", "MAP(VARCHAR, INTEGER)", "cannot be assigned"),
        ("union_value(i := 1)", "UNION(s VARCHAR)", "cannot be assigned"),
    ],
)
def test_a_nested_type_of_another_shape_is_refused(value, native, message):
    with pytest.raises(MantrixError, match=message):
        converted(value, native)


def test_an_element_that_does_not_fit_names_its_column(source, target, copy):
    source.execute("create table t as select 1 as id, [timestamp '2020-01-01 10:00'] as days")
    target.execute("create table t (id int primary key, days date[])")
    with pytest.raises(MantrixError, match=r"column days, in the row with id = 1.*time of day"):
        copy()


def test_ddl_and_delivery_reach_a_schema_named_as_the_file(source, target, copy):
    source.execute("create table t as select 1 as id, 42 as v, null::int as n")
    apply_ddl(target, "analytics.t", [("id", "INTEGER")])
    apply_ddl(target, "analytics.t", [("v", "VARIANT"), ("n", '"NULL"')])
    copy("id, v::variant as v, null as n", table="analytics.t")
    assert target.execute("from analytics.analytics.t") == [(1, "42", None)]
