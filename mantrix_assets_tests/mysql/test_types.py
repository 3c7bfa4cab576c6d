"""Every type, into and out of MySQL."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import pytest

from mantrix_assets.errors import MantrixError

AWKWARD = r"'tab\t line\n return\r zero\0 \\ \\N '' \" ; -- ? %s 😀'"
VALUES = {
    "tinyint": ["-128", "127", "0"],
    "tinyint(1)": ["4", "-2", "1"],
    "tinyint unsigned": ["255", "0"],
    "smallint": ["-32768", "32767"],
    "smallint unsigned": ["65535"],
    "mediumint": ["-8388608", "8388607"],
    "mediumint unsigned": ["16777215"],
    "int": ["-2147483648", "2147483647"],
    "int(6) unsigned zerofill": ["42", "4294967295"],
    "bigint": ["-9223372036854775808", "9223372036854775807"],
    "bigint unsigned": ["18446744073709551615", "9007199254740995"],
    "decimal(12,2)": ["-9999999999.99", "0.01", "0"],
    "decimal(30,30)": ["0." + "9" * 30, "-0." + "0" * 29 + "1"],
    "decimal(38,2) zerofill": ["1.5"],
    "decimal(65,30)": ["9" * 35 + "." + "9" * 30, "-0." + "0" * 29 + "1", "0", "10"],
    "decimal(50,0) zerofill": ["9" * 50, "100"],
    "float": ["3.4028234e38", "1.17549435e-38", "16777215", "0.1", "7.038531e-26", "1e-45"],
    "double": ["1.7976931348623157e308", "5e-324", "0.30000000000000004e0", "-0e0", "1e15"],
    "double(10,3)": ["1.2345", "-0.1"],
    "bit(1)": ["0", "1"],
    "bit(10)": ["1023", "49"],
    "bit(64)": ["18446744073709551615", "0"],
    "year": ["0", "1901", "2155"],
    "date": ["'0001-01-01'", "'9999-12-31'", "'2024-02-29'", "'1900-03-01'"],
    "datetime": ["'0001-01-01 00:00:00'", "'9999-12-31 23:59:59'", "'2024-05-06'"],
    "datetime(6)": ["'9999-12-31 23:59:59.999999'", "'1969-12-31 23:59:59.000001'", "'2024-05-06 07:00'"],
    "timestamp(3) null": ["'1970-01-01 00:00:01'", "'2038-01-19 03:14:07.499'"],
    "time": ["'838:59:59'", "'-838:59:59'", "'00:00:00'", "'24:00:00'"],
    "time(6)": ["'-00:00:00.000001'", "'100:02:03.456789'"],
    "char(5)": ["''", "'ab'", "' é😀'"],
    "varchar(60)": ["''", "'NULL'", r"'\\N'", "'trailing  '", AWKWARD],
    "mediumtext": [f"repeat('x', {size})" for size in (250, 251, 65535, 65536)],
    "varchar(9) character set latin1": ["'€ÿß'", "x'818D'"],
    "varchar(9) character set utf8mb3": ["'日本'"],
    "varchar(9) character set utf16": ["'😀a'"],
    "varchar(9) character set sjis": ["'表ソ?'", "''"],
    "text character set koi8r": ["'привет'"],
    "varchar(9) character set gb18030": ["'中😀'"],
    "binary(4)": ["x'00FF'", "''"],
    "varbinary(9)": ["x'00FF5C80090A27'", "''"],
    "blob": ["x'E25C'", "repeat(x'FF', 300)"],
    r"enum('a','it''s','b,\\c','2','😀','')": ["'it''s'", r"'b,\\c'", "'2'", "'😀'", "''"],
    "set('x','y','z')": ["''", "'z,x'"],
    "json": ["'null'", """'"s"'""", r"""'{"k": [1, 2.5, "é\\n\\u0000"], "b": 18446744073709551615}'"""],
    "geometry": ["st_geomfromtext('linestring(0 0, 1 2)')", "st_geomfromtext('point(1 2)', 4326)"],
}
COLUMNS = ", ".join(f"c{number} {type}" for number, type in enumerate(VALUES))
EXACT = ", ".join(
    f"concat(c{number} * 1e0)" if type == "float" else f"hex(cast(c{number} as binary))"
    for number, type in enumerate(VALUES)
)


def fill(database, shift):
    """Each column cycles through NULL and its values, so that NULLs fall in many patterns."""
    rows = (
        [str(row), *(["null", *values][(row + shift) % (len(values) + 1)] for values in VALUES.values())]
        for row in range(8)
    )
    database.run(f"replace into t values {', '.join('(' + ', '.join(row) + ')' for row in rows)}")


def contents(database):
    return [dict(zip(VALUES, row, strict=True)) for row in database.rows(f"select {EXACT} from t order by id")]


def test_every_type_survives_inserts_and_updates(within, source, target, either_way):
    for database in (source, target):
        database.run(f"create table t (id int primary key, {COLUMNS})")
    fill(source, 0)
    assert within.copy() == (8, 0, 0)
    assert contents(target) == contents(source)
    fill(source, 1)
    assert within.run() == (0, 8, 0)
    assert contents(target) == contents(source)
    within.project.lose_staging()
    assert within.run() == (0, 0, 0)


def test_every_type_is_recognised_in_a_table_with_no_key(within, source, target):
    for database in (source, target):
        database.run(f"create table t (id int, {COLUMNS})")
    fill(source, 0)
    assert within.copy() == (8, 0, 0)
    assert within.run() == (0, 0, 0)
    assert contents(target) == contents(source)


def test_a_vector_survives_inserts_and_updates(within, source, target, either_way):
    if not source.rows("select /*!90000 true or */ false")[0][0]:
        pytest.skip("VECTOR came with MySQL 9")
    for database in (source, target):
        database.run("create table t (id int primary key, v vector(2))")
    source.run("insert into t values (1, string_to_vector('[1.5, -0.1]')), (2, null)")
    assert within.copy() == (2, 0, 0)
    source.run("update t set v = string_to_vector('[0, 3]') where id = 2")
    assert within.run() == (0, 1, 0)
    assert target.rows("select id, hex(v) from t") == source.rows("select id, hex(v) from t")


def test_every_type_can_be_a_key(project, source, target):
    types = [type for type in VALUES if not any(word in type for word in ("text", "blob", "json", "geom"))]
    groups = [types[start : start + 16] for start in range(0, len(types), 16)]
    streams = {}
    for number, group in enumerate(groups):
        columns = ", ".join(f"c{n} {type.removesuffix(' null')}" for n, type in enumerate(group))
        key = ", ".join(f"c{n}" for n in range(len(group)))
        for database in (source, target):
            database.run(f"create table t{number} ({columns}, v int, primary key ({key}))")
        for row in range(6):
            values = ", ".join(VALUES[type][row % len(VALUES[type])] for type in group)
            source.run(f"insert into t{number} values ({values}, {100 + row})")
        streams[f"{source.name}.t{number}"] = {"sync": "incremental", "cursor": "v"}
    project.connect("app", "mysql", url=source.url)
    project.connect("warehouse", "mysql", url=target.url)
    project.simple(streams, {}, copy={"schema": target.name, "deletes": "delete"})
    project.run()
    for number in range(len(groups)):
        source.run(f"update t{number} set v = v - 100; delete from t{number} where v in (0, 3)")
    result = project.run()
    assert {(each.mode, each.repaired) for each in result.streams} == {("incremental", 6)}
    assert {(each.inserted, each.updated, each.deleted) for each in result.models} == {(0, 4, 2)}
    for number in range(len(groups)):
        assert target.rows(f"select * from t{number}") == source.rows(f"select * from t{number}")


def test_values_reach_postgres_exactly(to_postgres, source, warehouse):
    source.run(r"""
        create table t (id bigint unsigned primary key, tier tinyint(1), spent time, wide decimal(65,30),
            doc json, bytes blob, flag bit(1), ratio float);
        insert into t values
            (9007199254740995, 4, '31:20:00', 12345678901234567890123456789012345.000000000000000000000000000001,
                '{"k": 1}', x'00FF5C80', 1, 16777215),
            (9007199254740996, -2, '-02:10:00', 0, '"s"', '', 0, null),
            (18446744073709551610, 0, '838:59:59', null, 'null', null, null, null),
            (1, 1, null, null, null, null, null, null)
    """)
    warehouse.run("""
        create table t (id numeric(20) primary key, tier smallint, spent interval, wide numeric, doc jsonb,
            bytes bytea, flag boolean, ratio real)
    """)
    to_postgres.copy()
    wide = Decimal("12345678901234567890123456789012345.000000000000000000000000000001")
    assert warehouse.rows(
        "select id, tier, spent, wide, jsonb_typeof(doc), bytes, flag, ratio::float8 from t order by id"
    ) == [
        (1, 1, None, None, None, None, None, None),
        (9007199254740995, 4, timedelta(hours=31, minutes=20), wide, "object", b"\0\xff\\\x80", True, 16777215),
        (9007199254740996, -2, -timedelta(hours=2, minutes=10), 0, "string", b"", False, None),
        (18446744073709551610, 0, timedelta(hours=838, seconds=3599), None, "null", None, None, None),
    ]


@pytest.mark.parametrize(
    ("given", "value", "wanted", "message"),
    [
        ("bigint unsigned", "18446744073709551610", "bigint", "does not fit"),
        ("tinyint(1)", "4", "boolean", "neither 0 nor 1"),
        ("time", "'31:20:00'", "time", "not a time of day"),
        ("time", "'-02:10:00'", "time", "not a time of day"),
        ("varchar(20)", r"'ab\0cd'", "text", r"replace\("),
        ("json", r"""'["ab\\u0000cd"]'""", "jsonb", r"replace\("),
    ],
)
def test_a_value_that_postgres_cannot_hold_stops(to_postgres, source, warehouse, given, value, wanted, message):
    source.run(f"create table t (id int primary key, v {given}); insert into t values (1, null), (7, {value})")
    warehouse.run(f"create table t (id int primary key, v {wanted})")
    with pytest.raises(MantrixError, match=f"column v, in the row with id = 7.*{message}"):
        to_postgres.copy()
    assert warehouse.rows("select * from t") == []


def test_dates_that_do_not_exist_become_null_with_a_count(to_postgres, source, warehouse):
    source.run("""
        set sql_mode = 'allow_invalid_dates';
        create table t (id int primary key, d date, at datetime, stamp timestamp null);
        insert into t values (1, '0000-00-00', '2019-07-00 10:00:00', 0), (2, '2019-07-00', null, null),
            (3, '0000-03-09', null, null), (4, '2019-02-29', null, null), (5, '2019-07-01', null, null)
    """)
    warehouse.run("create table t (id int primary key, d date, at timestamp, stamp timestamptz)")
    to_postgres.declare(stream={"sync": "incremental", "cursor": "id"})
    warnings = to_postgres.project.run().streams[0].warnings
    assert [warning.partition(": ")[2] for warning in warnings] == [
        "4 zero or impossible dates in d became NULL.",
        "1 zero or impossible date in at became NULL.",
        "1 zero or impossible date in stamp became NULL.",
    ]
    source.run("insert into t (id, d) values (6, '2019-00-07')")
    assert "1 zero or impossible date in d" in to_postgres.project.run().streams[0].warnings[0]
    assert warehouse.rows("select count(*), array_agg(d) filter (where d is not null), count(at) from t") == [
        (6, [date(2019, 7, 1)], 0)
    ]


def test_a_zero_date_in_the_destination_is_repaired(within, source, target):
    source.run("create table t (id int primary key, d date); insert into t values (1, null)")
    target.run("create table t (id int primary key, d date); insert into t values (1, '0000-00-00')")
    assert within.copy() == (0, 1, 0)
    assert target.rows("select d from t") == [(None,)]


def test_instants_and_wall_clocks_ignore_every_zone(to_postgres, source, warehouse):
    source.run("""
        set time_zone = '+09:00';
        create table t (id int primary key, a timestamp(6), b datetime);
        insert into t values (1, '2024-03-10 09:00:00.482917', '2024-03-10 02:30'), (2, '2024-01-01', null)
    """)
    warehouse.run("create table t (id int primary key, a timestamptz, b timestamp)")
    to_postgres.copy(stream={"sync": "incremental", "cursor": "a"})
    source.run("set time_zone = '+09:00'; update t set a = '2024-03-10 10:00', b = a where id = 2")
    [stream] = to_postgres.project.run().streams
    assert (stream.mode, stream.changed, stream.repaired) == ("incremental", 1, 0)
    assert warehouse.rows("select a, b from t order by id") == [
        (datetime(2024, 3, 10, 0, 0, 0, 482917, UTC), datetime(2024, 3, 10, 2, 30)),
        (datetime(2024, 3, 10, 1, tzinfo=UTC), datetime(2024, 3, 10, 10)),
    ]


def test_bytes_with_no_unicode_character_stop_the_read(within, source, target):
    source.run("create table t (id int primary key, v text character set cp1250); insert into t values (1, x'81')")
    target.run("create table t (id int primary key, v text)")
    with pytest.raises(MantrixError, match="column v holds bytes that stand for no Unicode character"):
        within.copy()


def test_values_from_postgres_are_assigned_and_then_left_alone(from_postgres, app, target, either_way):
    cases = [
        ("1.005::float8", "decimal(5,2)", "1.01"),
        ("8", "decimal(12,2)", "8.00"),
        ("2.5", "int", "3"),
        ("0.31415926535897932384626433", "decimal(65,30)", "0.314159265358979323846264330000"),
        (
            "123456789012345678901234567890123456789012.345",
            "decimal(50,2)",
            "123456789012345678901234567890123456789012.35",
        ),
        ("1e40::float8", "decimal(50,0)", "1" + "0" * 40),
        ("true", "boolean", "1"),
        ("timestamptz '2024-01-01 12:00:00.5+02'", "datetime", "2024-01-01 10:00:01"),
        ("timestamp '1960-01-01 00:00:00.1234'", "datetime(3)", "1960-01-01 00:00:00.123"),
        ("timestamptz '2024-01-01 12:00+02'", "timestamp", "2024-01-01 10:00:00"),
        ("interval '2 days -00:00:00.6'", "time", "47:59:59"),
        ("time '08:15:00.25'", "time(1)", "08:15:00.3"),
        ("'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'::uuid", "char(36)", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
        ("'41414141-4242-4343-4444-454545454545'::uuid", "binary(16)", "AAAABBCCDDEEEEEE"),
        ("'ab  '::text", "char(3)", "ab"),
        ("''::text", "text not null", ""),
        ("array['z', 'x']", "set('x','y','z')", "x,z"),
        ("array[1, 2]", "json", "[1, 2]"),
        ("""'{"b":1.50,  "a":"123456789012345678901"}'::json""", "json", '{"a": "123456789012345678901", "b": 1.5}'),
    ]
    app.run(f"create table t as select 1 id, {', '.join(f'{c[0]} c{n}' for n, c in enumerate(cases))}")
    target.run(f"create table t (id int primary key, {', '.join(f'c{n} {c[1]}' for n, c in enumerate(cases))})")
    from_postgres.copy()
    [row] = target.rows(f"select {', '.join(f'cast(c{n} as char)' for n in range(len(cases)))} from t")
    assert list(row) == [case[2] for case in cases]
    from_postgres.project.lose_staging()
    assert from_postgres.run() == (0, 0, 0)


UNFIT = [
    ("'NaN'::float8", "double", "NaN or infinite"),
    ("'-Infinity'::float8", "float", "NaN or infinite"),
    ("'NaN'::numeric", "decimal(10,2)", "does not fit"),
    ("'Infinity'::numeric", "decimal(60,2)", "does not fit"),
    ("1e300::float8", "float", "does not fit"),
    ("128", "tinyint", "does not fit"),
    ("-1", "int unsigned", "does not fit"),
    ("8388608", "mediumint", "out of range"),
    ("999.995", "decimal(5,2)", "does not fit"),
    ("1e45", "decimal(45,0)", "out of range"),
    ("-1.5", "decimal(5,2) unsigned", "out of range"),
    ("8", "bit(3)", "out of range"),
    ("24", "year", "out of range"),
    ("'abcd'::text", "varchar(3)", "too long"),
    ("'abc '::text", "varchar(3)", "too long"),
    ("repeat('é', 128)", "tinytext", "too long"),
    (r"'\x000102'::bytea", "binary(2)", "too long"),
    ("'😀'::text", "text character set utf8mb3", "utf8mb3 lacks"),
    ("'ł'::text", "text character set latin1", "latin1 lacks"),
    ("chr(26209)", "text character set cp932", "cp932 lacks"),
    ("'1'::text", "enum('a','b')", "not among the labels"),
    ("'A'::text", "enum('a','b')", "not among the labels"),
    ("'a,3'::text", "set('a','b')", "not among the labels"),
    ("date '10000-01-01'", "date", "out of range"),
    ("date '0001-01-01 BC'", "date", "out of range"),
    ("timestamp 'infinity'", "datetime", "does not fit"),
    ("timestamp '9999-12-31 23:59:59.5'", "datetime", "out of range"),
    ("timestamp '2024-01-01 10:00'", "date", "time of day"),
    ("timestamptz '1969-01-01'", "timestamp", "out of range"),
    ("interval '839 hours'", "time", "out of range"),
    ("interval '1 month'", "time", "counts months"),
    ("'[19.990000000000000001]'::jsonb", "json", "more digits"),
    ("'[18446744073709551617]'::jsonb", "json", "more digits"),
    ("null::int", "int not null default 5", "is NULL"),
]


def test_a_value_that_does_not_fit_stops_and_names_its_row(project, app, target):
    app.run(f"create table t as select 7 id, {', '.join(f'{case[0]} c{n}' for n, case in enumerate(UNFIT))}")
    target.run(";".join(f"create table t{n} (id int primary key, v {case[1]})" for n, case in enumerate(UNFIT)))
    project.connect("app", "postgres", url=app.url)
    project.connect("warehouse", "mysql", url=target.url)
    select = "select id, c{} as v from {{{{ source('raw', 'public__t') }}}}"
    models = {f"t{n}": {"table": f"t{n}", "sql": select.format(n)} for n in range(len(UNFIT))}
    project.simple({"public.t": {}}, models)
    errors = {each.model: each.error for each in project.attempt().models}
    for number, (value, type, message) in enumerate(UNFIT):
        error = errors[f"t{number}"] or ""
        assert f"t{number}, column v, in the row with id = 7" in error and message in error, (value, type, error)


@pytest.mark.parametrize(
    ("value", "type"),
    [
        ("'日本'::text", "text character set koi8r"),
        ("timestamptz '2200-01-01'", "timestamp"),
        ("1e9::float8", "double(5,2)"),
    ],
)
def test_a_value_that_only_the_server_can_judge_stops(from_postgres, app, target, either_way, value, type):
    app.run(f"create table t as select 1 id, null v union select 2, {value}")
    target.run(f"create table t (id int primary key, v {type})")
    with pytest.raises(MantrixError, match=r"\.t: .* for column .*v") as raised:
        from_postgres.copy()
    assert "2200" not in str(raised.value)
    assert target.rows("select * from t") == []
