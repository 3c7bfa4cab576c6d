"""Every value arrives exact, or the run stops and names the column."""

from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantrix_assets_tests.harness import written

USER_TYPES = """
    create extension citext; create extension hstore; create extension ltree;
    create type stage as enum ('new', 'won', 'NULL', 'a,b');
    create type pair as (n numeric, t text);
    create domain price as numeric(6,2) check (value >= 0);
    create domain moment as timestamptz;
    create domain tags as text[];
"""
# Values that DuckDB can compute with.
TYPED = {
    "boolean": ["t", "f"],
    "smallint": ["-32768", "32767"],
    "integer": ["-2147483648", "2147483647"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "oid": ["0", "4294967295"],
    "real": ["NaN", "Infinity", "-Infinity", "-0", "0", "0.1", "1e-45", "3.4028235e38"],
    "float8": ["NaN", "Infinity", "-Infinity", "-0", "0", "0.1", "5e-324", "1.7976931348623157e308"],
    "numeric(18,6)": ["73.654321", "3000000000.000007", "-0.000001", "0"],
    "numeric(38,0)": ["9" * 38, "-1", "10000"],
    "numeric(3,3)": ["0.5", "-0.001"],
    "money": ["12.50", "4321.09", "-7000.00"],
    "text": ["", "NULL", "\\N", "a\tb\nc\r", "żółć 🙂", "'\"", " x "],
    "varchar(3)": ["", "ab ", "ééé"],
    "char(4)": ["", "a", "abcd", " a"],
    "bytea": ["\\x00ff5c80", "\\x"],
    "uuid": ["00000000-0000-0000-0000-000000000000", "ffffffff-0000-4000-8000-0123456789ab"],
    "json": ['{"b": 1,  "a":2, "a":3}', "null", '"s"', "1e400"],
    "jsonb": ['{"k":1}', "[2]", '"s"', "null", "0.10000000000000000000000000001", '"\\\\u0000"'],
    "date": ["0001-01-01", "4713-01-01 BC", "5874897-12-31", "infinity", "-infinity", "2024-02-29"],
    "time": ["00:00", "24:00", "23:59:59.999999"],
    "timetz": ["08:15+05:45", "23:59:59.999999-12", "00:00+00"],
    "timestamp": ["0001-01-01", "0044-03-15 10:00 BC", "infinity", "-infinity", "1969-12-31 23:59:59.999999"],
    "timestamptz": ["2024-03-31 01:30:00.482917+05:45", "0044-03-15 10:00+00 BC", "infinity", "-infinity"],
    "timestamp(0)": ["1999-12-31 23:59:59", "2024-01-01"],
    "interval": ["2 years 1 mon -3 days 04:00", "-1 mon", "30 days", "-00:00:00.000001", "0", "1000:00:01.5"],
    "citext": ["Ab@x.test"],
    "stage": ["won", "NULL", "a,b"],
    "price": ["12.30"],
    "moment": ["2024-01-01 00:00+02", "infinity"],
    "tags": ["{a,b}", "{}"],
    "int[]": ["{}", "{1,NULL,-3}", "{NULL}"],
    "text[]": ["{}", '{""}', '{NULL,"NULL",null}', r'{"a,b","c\"d","e\\f"," ","{x}"}', '{"line\nbreak"}'],
    "stage[]": ['{won,"NULL","a,b"}'],
    "price[]": ["{1.50,NULL}"],
    "bool[]": ["{t,f,NULL}"],
    "float8[]": ["{NaN,-Infinity,0.1,1e300}"],
    "uuid[]": ["{ffffffff-0000-4000-8000-0123456789ab}"],
    "bytea[]": [r'{"\\x00ff","\\x"}'],
    "jsonb[]": [r'{"{\"a\": [1, \"x\"]}","null",NULL}'],
    "date[]": ['{2024-01-01,infinity,"0044-03-15 BC"}'],
    "timestamptz[]": ['{"2024-01-01 00:00:00.5+02","0044-03-15 10:00+00 BC"}'],
    "interval[]": ['{"1 mon -2 days",00:00:01}'],
    "tsrange": ["[2024-01-01,2024-02-01)", "empty", "(,)"],
    "int4multirange": ["{[1,3),[5,9)}"],
    "inet": ["10.1.2.3", "10.1.2.3/8", "::1"],
    "cidr": ["10.0.0.0/8"],
    "macaddr": ["08:00:2b:01:02:03"],
    "bit(3)": ["101"],
    "varbit": ["", "0001"],
    "point": ["(0.1,-2)"],
    "box[]": ["{(1,1),(0,0);(3,3),(2,2)}"],
    "tsvector": ["a:1 fat:2B"],
    "xml": ["<a b='1'>x</a>", "text"],
    "hstore": ['a=>1,"b c"=>NULL'],
    "ltree": ["a.b.c"],
    "pair": ['(1.50,"a b")', "(,)"],
    "pair[]": ['{"(1,x)"}'],
    "pg_lsn": ["16/B374D848"],
    "name": ["x"],
    '"char"': ["x"],
}
# Values that it has no type for, or would spell otherwise.
BEYOND = {
    "numeric": ["7", "2.625", "0.31415926535897932384626433", "1.50", "NaN", "Infinity", "-Infinity", "1e100", "1e-90"],
    "numeric(12,2)": ["NaN", "1.5"],
    "numeric(60,30)": ["123456789012345678901234567890.123456789012345678901234567891"],
    "numeric(5,-2)": ["12300"],
    "numeric[]": ["{1.0,1.00,NaN}"],
    "timestamp(6)": ["294276-12-31 23:59:59.999999", "4713-01-01 BC", "294247-01-10 04:00:54.775807"],
    "interval(6)": ["178000000 years", "infinity", "-2562047788:00:54.775807"],
    "bigint[]": ["{{1,2},{3,4}}", "[0:1]={5,6}", "{{1},{2}}"],
}


def load(app, warehouse, cases, rows, key="primary key"):
    columns = ", ".join(f"c{index} {type}" for index, type in enumerate(cases))
    for database in (app, warehouse):
        database.run(f"{USER_TYPES}; create table probe (id int {key}, {columns})")
    values = [[*each, None] for each in cases.values()]
    with app.connect() as connection, connection.cursor().copy("copy probe from stdin") as copy:
        for id in range(rows):
            copy.write_row([id, *(each[id % len(each)] for each in values)])
    return [f"c{index}" for index in range(len(cases))]


def assert_same_text(app, warehouse, cases):
    query = f"select {', '.join(f'c{index}::text' for index in range(len(cases)))} from probe order by id"
    expected, actual = (dict(zip(cases, zip(*each.rows(query), strict=True), strict=True)) for each in (app, warehouse))
    assert {type: set(values) for type, values in actual.items() if values != expected[type]} == {}


def shuffle(app, columns):
    """Gives each row the values of the next."""
    moved = ", ".join(f"{name} = next.{name}" for name in columns)
    app.run(f"update probe set {moved} from probe as next where next.id = probe.id + 1")


@pytest.mark.parametrize("rows", [30, 3000], ids=["through the connection", "through ADBC"])
def test_every_type_round_trips(shop, app, warehouse, rows, monkeypatch):
    monkeypatch.setattr("mantrix_assets.connectors.postgres.reading.BATCH_BYTES", 2**17)
    monkeypatch.setattr("mantrix_assets.staging.parts.BATCH_BYTES", 2**19)
    cases = TYPED | BEYOND
    columns = load(app, warehouse, cases, rows)
    shop.simple({"public.probe": {"sync": "incremental", "cursor": "id"}}, {}, copy={"schema": "public"})
    assert written(shop.run()) == {"probe": (rows, 0, 0)}
    assert_same_text(app, warehouse, cases)
    shuffle(app, columns)
    assert written(shop.run()) == {"probe": (0, rows - 1, 0)}
    assert_same_text(app, warehouse, cases)
    shop.lose_staging()
    assert written(shop.run()) == {"probe": (0, 0, 0)}


@pytest.mark.parametrize("key", ["primary key", ""], ids=["keyed", "keyless"])
def test_values_are_exact_after_sql_has_had_them(shop, app, warehouse, key):
    columns = load(app, warehouse, TYPED, 30, key)
    computed = ", ".join(f"case when id >= 0 then {name} end as {name}" for name in columns)
    shop.simple(
        {"public.probe": None}, {"m": {"table": "probe", "sql": f"select id, {computed} from raw.public__probe"}}
    )
    shop.run()
    assert_same_text(app, warehouse, TYPED)
    shop.lose_staging()
    assert written(shop.run()) == {"m": (0, 0, 0)}


def test_types_that_binary_copy_takes_are_exact(shop, app, warehouse):
    direct = [
        "boolean",
        "smallint",
        "real",
        "float8",
        "numeric(18,6)",
        "numeric(38,0)",
        "numeric(3,3)",
        "text",
        "char(4)",
    ]
    direct += ["bytea", "uuid", "json", "jsonb", "date", "time", "timestamp", "moment", "citext", "stage", "price"]
    cases = {type: TYPED[type] for type in direct}
    load(app, warehouse, cases, 40)
    shop.simple({"public.probe": None}, {}, copy={"schema": "public"})
    shop.run()
    assert_same_text(app, warehouse, cases)


@pytest.mark.parametrize("scale", [0, 1, 3, 6, 9, 18, 37])
def test_decimals_of_any_scale_are_exact(shop, app, warehouse, scale):
    numbers = []

    @settings(max_examples=300)
    @given(
        st.integers(-(10**38) + 1, 10**38 - 1)
        | st.builds(lambda a, b, c: a * 10**b + c, st.integers(-9, 9), st.integers(0, 36), st.integers(0, 9))
    )
    def collect(digits):
        numbers.append(f"{digits}e-{scale}")

    collect()
    cases = {f"numeric(38,{scale})": numbers}
    load(app, warehouse, cases, len(numbers))
    shop.simple({"public.probe": None}, {}, copy={"schema": "public"})
    shop.run()
    assert_same_text(app, warehouse, cases)


LONG = "0.12345678901234567890123"


def deliver(shop, app, warehouse, source, value, sql, target):
    app.run(f"{USER_TYPES}; create table t (id int primary key, x {source})")
    app.run("insert into t select 7, x from json_populate_record(null::t, json_build_object('x', %s::text))", [value])
    warehouse.run(f"{USER_TYPES}; create table t (id int primary key, y {target})")
    model = {"table": "t", "deletes": "keep", "sql": f"select id, {sql} as y from raw.public__t"}
    shop.simple({"public.t": None}, {"m": model})
    return shop.attempt()


@pytest.mark.parametrize(
    ("source", "value", "sql", "target", "expected"),
    [
        ("float8", "45", "x", "numeric(12,2)", "45.00"),
        ("bigint", "8", "x", "numeric(12,2)", "8.00"),
        ("float8", "1.005", "x", "numeric(12,2)", "1.01"),
        ("float8", "NaN", "x", "numeric(12,2)", "NaN"),
        ("float8", "1e-30", "x", "numeric", "0.000000000000000000000000000001"),
        ("numeric", "2.5", "x", "integer", "3"),
        ("numeric", "1.005", "x", "numeric(5,2)", "1.01"),
        ("numeric(5,2)", "NaN", "x", "numeric", "NaN"),
        ("numeric", "0.1", "x", "float8", "0.1"),
        ("numeric", "1.50", "x", "text", "1.50"),
        ("numeric", "0.31415926535897932384626433", "x + 7", "numeric", "7.31415926535897932384626433"),
        ("bigint", "9223372036854775807", "sum(x) over () * 2", "numeric", "18446744073709551614"),
        ("timestamp", "2024-01-01 10:00:00.5", "x", "timestamp(0)", "2024-01-01 10:00:01"),
        ("timestamp", "2024-01-01 10:00", "x", "timestamptz", "2024-01-01 10:00:00+00"),
        ("timestamptz", "2024-05-20 10:00+02", "date_trunc('month', x)", "date", "2024-05-01"),
        ("interval", "1 mon 2 days", "x * 2", "interval", "2 mons 4 days"),
        ("text", "FFFFFFFF-0000-4000-8000-0123456789AB", "x", "uuid", "ffffffff-0000-4000-8000-0123456789ab"),
        ("text", '{"a":1}', "x", "jsonb", '{"a": 1}'),
        ("text", "won", "x", "stage", "won"),
        ("char(4)", "ab", "x || '!'", "text", "ab!"),
        ("int[]", "{1,2}", "list_append(x, 3)", "bigint[]", "{1,2,3}"),
        ("int[]", "{1,2}", "[x, x]", "int[]", "{{1,2},{1,2}}"),
        ("numeric[]", "{1.25,2}", "list_sum(x)", "numeric", "3.25"),
        ("text[]", "{a,b}", "{'tags': x}", "jsonb", '{"tags": ["a", "b"]}'),
        ("text", '["a", null]', "x::json", "text[]", "{a,NULL}"),
        ("smallint", "1", "x", "boolean", "true"),
        ("float8", "-9.95e-17", "x", "numeric(18,18)", "-0.000000000000000100"),
        ("text", f"[{LONG}, -1.50, null]", "x::json", "numeric[]", f"{{{LONG},-1.50,NULL}}"),
        ("text", f'[[{LONG}], "-1", null]', "x::json", "jsonb[]", rf'{{[{LONG}],"\"-1\"","null"}}'),
        ("text", f'[[{LONG}], "a-1", true]', "x::json", "text[]", f"{{[{LONG}],a-1,true}}"),
        ("jsonb[]", f"{{{LONG},NULL}}", "x", "jsonb", f"[{LONG}, null]"),
    ],
)
def test_a_value_is_assigned_as_sql_would(shop, app, warehouse, source, value, sql, target, expected):
    assert not deliver(shop, app, warehouse, source, value, sql, target).errors
    assert warehouse.rows("select y::text from t") == [(expected,)]
    shop.lose_staging()
    assert written(shop.run()) == {"m": (0, 0, 0)}


@pytest.mark.parametrize(
    ("source", "value", "sql", "target", "said"),
    [
        ("text", "é" * 32, "x", "name", "too long for name"),
        ("text", "abc", "x", '"char"', "too long"),
        ("bigint", "3000000000", "x", "integer", "column y, in the row with id = 7: the value does not fit"),
        ("numeric", "1000", "x", "numeric(5,2)", "column y"),
        ("float8", "Infinity", "x", "numeric(5,2)", "column y"),
        ("float8", "1e300", "x", "real", "column y"),
        ("float8", "1e-300", "x", "real", "column y"),
        ("text", "abcd", "x", "varchar(3)", "column y, in the row with id = 7: the value is too long"),
        ("text[]", "{abcd}", "x", "varchar(3)[]", "column y"),
        ("text", "1010", "x", "bit(3)", "column y"),
        ("text", "lost", "x", "stage", "column y"),
        ("text", "{lost}", "x", "stage[]", "column y"),
        ("text", "nonsense", "x", "inet", "column y"),
        ("text", "{", "x", "jsonb", "column y"),
        ("numeric", "-1", "x", "price", "column y"),
        ("bigint[]", "{3000000000}", "x", "int[]", "column y"),
        ("smallint", "4", "x", "boolean", "column y"),
        ("timestamp", "2024-01-01 10:00", "x", "date", "column y"),
        ("text", None, "x", "text not null", "column y, in the row with id = 7: the value is NULL"),
        ("text", "ab", "x || chr(0)", "text", "replace(y, chr(0), '')"),
        ("text", r'"\u0000"', "x", "jsonb", "zero byte"),
        ("numeric", "NaN", "x + 1", "numeric", "column x: holds a value that SQL cannot compute with"),
        ("numeric", "1e-50", "x + 1", "numeric", "column x"),
        ("int[]", "{{1},{2}}", "len(x)", "int", "column x"),
        ("timestamp", "294276-01-01", "year(x)", "int", "column x"),
    ],
)
def test_a_value_that_cannot_arrive_stops_the_run(shop, app, warehouse, source, value, sql, target, said):
    (error,) = deliver(shop, app, warehouse, source, value, sql, target).errors
    assert said in error
    assert not warehouse.rows("select from t")


def test_money_is_a_decimal_and_never_formatted_text(shop, app, warehouse):
    app.run("create table till (id int primary key, m money); insert into till values (1, 4321.09), (2, -7000)")
    warehouse.run("create table till (id int primary key, m numeric); create table total (m money)")
    total = {"table": "total", "sql": "select sum(m) as m from raw.public__till"}
    shop.simple({"public.till": None}, {"total": total}, copy={"schema": "public"})
    shop.run()
    assert warehouse.rows("select m from till order by id") == [(Decimal("4321.09"),), (Decimal("-7000.00"),)]
    assert warehouse.rows("select m::numeric from total") == [(Decimal("-2678.91"),)]


@pytest.mark.parametrize(
    "type", ["date", "timestamptz", "uuid", "numeric", "inet", "text[]", "bytea", "stage", "char(4)", "jsonb", "float8"]
)
def test_any_type_can_be_a_key(shop, app, warehouse, type):
    values = {
        "numeric": ["1.50", "NaN", "2"],
        "uuid": [*TYPED["uuid"], "1" * 32],
        "bytea": ["\\x", "\\x00", "\\xff"],
        "float8": ["NaN", "0.1", "-1"],
    }.get(type) or TYPED[type]
    for database in (app, warehouse):
        database.run(f"{USER_TYPES}; create table t (k {type} primary key, n int)")
    with app.connect() as connection, connection.cursor().copy("copy t from stdin") as copy:
        for number, value in enumerate(values):
            copy.write_row([value, number])
    shop.simple(
        {"public.t": {"sync": "incremental", "cursor": "n"}}, {}, copy={"schema": "public", "deletes": "delete"}
    )
    shop.run()
    app.run("delete from t where n = 0; update t set n = -n")
    assert written(shop.run()) == {"t": (0, len(values) - 1, 1)}
    query = "select k::text, n from t order by n"
    assert warehouse.rows(query) == app.rows(query)
