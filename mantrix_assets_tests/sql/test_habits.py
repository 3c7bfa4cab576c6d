import subprocess
import sys
from decimal import Decimal

import pytest

from mantrix_assets.errors import MantrixError, ProjectError
from mantrix_assets_tests.sql.lab import unordered

LONG = "12345678901234567890123.123456789012345678"


@pytest.mark.parametrize(
    "sql",
    [
        """select ('{"a": [1, 2]}'::jsonb -> 'a' ->> 1)::int as a, jsonb_array_length('[1, 2]'::jsonb) as b""",
        "select j ->> 'a' as a, j -> 'b' -> 'c' as b, j -> 2 ->> 'a' as c, j -> 2 as d, j ->> 1 as e from raw.things",
        "select id from raw.things where id < 9 and j -> 'b' -> 'c' ->> 1 = 'x' or j -> 'a' is null",
        "select 'é' as e, (j) -- é\n -> ('a') as a, coalesce(j -> 'zz', j) ->> 'a' as b from raw.things",
        "select jsonb_typeof(j) as a, jsonb_extract_path_text(j, 'b', 'c', '1') as b from raw.things",
        "select to_jsonb(t) as a, to_jsonb(n) as b, to_jsonb(ai) as c, jsonb_build_object('i', i) as d from raw.things",
        "select jsonb_agg(id order by id desc) filter (where id > 1) as a from raw.things",
        "select jsonb_array_elements_text(j -> 'b' -> 'c') as a from raw.things where id = 1",
        "select id, item from raw.orders, json_array_elements_text(doc -> 'tags') as tags(item)",
        "select age(ts, d) as a, age(d, timestamp '2020-01-30 10:00') as b from raw.things",
        "select extract(year from d)::int as a, extract(dow from ts)::int as b from raw.things",
        "select ts at time zone 'Europe/Oslo' as a, tz at time zone 'Asia/Tokyo' as b from raw.things",
        """select array_to_string(ai, '-') as a, array_to_string("at", '-', '?') as b from raw.things""",
        """select encode("by", 'hex') as a, encode(repeat('ab', 40)::bytea, 'base64') as b from raw.things""",
        "select decode('00ff', 'hex') as a, initcap(t) as b, btrim(t) as c from raw.things",
        "select round(avg(total)::numeric, 2) as a, sum(total)::numeric as b, sum(id)::decimal as c from raw.orders",
        "select u::numeric as a, cast(u as decimal) as b, f::numeric as c, (1e-6 + 0)::numeric as d from raw.things",
        "select '0.1234567'::numeric as a, '1000.5'::numeric * '2000.25'::numeric as b, null::numeric as c",
        "select (doc ->> 'n')::numeric as n, count(*) from raw.orders where id < 5 group by (doc ->> 'n')::numeric",
        "select coalesce(t.u, o.total) as a, coalesce(o.id::numeric, 0.5) as b "
        "from raw.things t left join raw.orders o using (id)",
    ],
)
def test_a_postgres_habit_gives_what_postgres_gives(lab, sql):
    assert unordered(lab.rows(sql)) == unordered(lab.expected(sql)[1])


@pytest.mark.parametrize("call", ["doc ->> 'n'", "json_extract_string(doc, '$.n')", "(doc -> 'n')::text"])
@pytest.mark.parametrize("number", [LONG, "0.10", "-1.0e-400"])
def test_a_json_number_keeps_its_digits(lab, call, number):
    document = f'{{"s": "1.5 \\" 2.50", "n": {number}}}'
    assert lab.rows(f"select {call} as n from (select '{document}'::jsonb as doc)") == [(number,)]


@pytest.mark.parametrize(
    "expression",
    ["j[2]", "j.a", "json_object('j', j)", "j::json[]", "j ->> '$[*].a'", "(select max(value) from json_each(j))"],
)
def test_json_functions_that_would_drop_digits_stop_the_run(lab, expression):
    with pytest.raises(MantrixError, match="things, column j: holds a JSON number with more digits"):
        lab.rows(f"select {expression} as value from raw.things where id = 2")


def test_those_functions_work_on_other_numbers(lab):
    assert lab.rows("select doc.n::double as n from raw.orders where id = 1") == [(1.1,)]


def test_a_bare_numeric_keeps_every_digit_or_stops(lab):
    assert lab.value("0.123456789012345678901234567890::numeric") == Decimal("0.12345678901234567890123456789")
    assert lab.value("[try_cast(t as numeric) for t in ['x', 'null', '1.00005']]") == (None, None, Decimal("1.00005"))
    with pytest.raises(MantrixError, match="more than 18 decimals"):
        lab.value("'0.1234567890123456789'::numeric")
    with pytest.raises(ProjectError, match=r"model\.sql:2: this numeric would have three decimals"):
        lab.rows("select\n[0.1234]::numeric[] as a")


def test_decimals_that_duckdb_would_round_to_merge_are_refused(lab):
    with pytest.raises(ProjectError, match="would round a number with 18 decimals to 2"):
        lab.rows("select coalesce(max(doc ->> 'n')::numeric, sum(tax)) as a from raw.orders")


SUMS = "(select sum(n) as fine, sum(s::numeric(6,1)) as coarse from raw.things where id = 2)"


@pytest.mark.parametrize(
    "sql",
    [
        "select coalesce(fine, coarse) as a from <sums>",
        "select case when fine < 0 then fine else coarse end as a from <sums>",
        "select coalesce(case when fine < 0 then fine end, coarse) as a from <sums>",
        "select fine as a from <sums> union all select coarse from <sums>",
        "select greatest(fine, coarse) as a from <sums>",
        "select lag(coarse, 1, fine) over () as a from <sums>",
        "select fine in (select coarse from <sums>) as a from <sums>",
        "select list_append([coarse], fine) as a from <sums>",
        "select coalesce({x: fine}, {x: coarse}) as a from <sums>",
        "select coalesce(row(1, fine), row(1, coarse)) as a from <sums>",
        "select a from (select fine as a from <sums>) full join (select coarse as a from <sums>) using (a)",
        "select coalesce(coarse, -0.125) as a from <sums>",
        "select coalesce(fine::numeric(38,3), coarse::numeric(38,1)) as a from <sums>",
        "select coalesce(fine, coarse)::numeric(38,1) as a from <sums>",
    ],
)
def test_declared_decimals_are_not_rounded_to_merge_either(lab, sql):
    with pytest.raises(ProjectError, match=r"3 decimals to 1\. .* numeric\(38,3\)"):
        lab.rows(sql.replace("<sums>", SUMS))


@pytest.mark.parametrize(
    "sql",
    [
        "select coalesce(fine, coarse::numeric(38,3)) as a, coalesce(coarse, 0.500) as b from <sums>",
        "select fine::numeric(38,1) as a, cast(fine as numeric(38)) as b, [fine]::numeric(38,1)[] as c from <sums>",
        "select fine + coarse as a, fine > coarse as b, fine in (coarse, 1.5) as c from <sums>",
        "select coalesce(sum(total), 0) as a, coalesce(sum(tax), 0) as b from raw.orders",
        "select n::numeric(38,1) as a, count(*) as b from raw.things group by n::numeric(38,1)",
    ],
)
def test_decimals_that_meet_exactly_or_are_rounded_on_request_pass(lab, sql):
    sql = sql.replace("<sums>", SUMS)
    expected = lab.expected(sql.replace("[fine]", "array[fine]"))[1]
    assert unordered(lab.rows(sql)) == unordered(expected)


@pytest.mark.parametrize("dialect", ["duckdb", "postgres"])
def test_a_ref_or_a_rule_may_round(lab, dialect):
    refs = [("rough", "select id, n::numeric(38,1) as n from raw.things", dialect)]
    sql = "select coalesce(n, 0) as n from rev1.rough where id = 2"
    assert lab.rows(sql, refs=refs, cast={"n": "numeric(38,2)"}) == [(Decimal("-0.1"),)]


@pytest.mark.parametrize("source", ["raw.things", "raw.things, unnest([1]), range(1)", "raw.things, json_each('[1]')"])
def test_a_bare_cast_leaves_a_decimal_as_it_is(lab, source):
    assert lab.rows(f"select n::numeric::text as n from {source} where things.id = 1") == [("2.500",)]


def test_a_function_in_from_names_its_column(lab):
    with pytest.raises(ProjectError, match=r"model\.sql:1: name this function's column"):
        lab.rows("select e ->> 'a' as a from raw.things, jsonb_array_elements(j) e")


def test_errors_keep_their_line(lab):
    with pytest.raises(ProjectError, match=r"model\.sql:4: .*nope"):
        lab.rows("select j\n-> 'a' as a, cast(u\nas numeric) as b,\nnope from raw.things")


def test_habits_are_immutable_and_made_only_when_used(lab):
    made = "select function_name from duckdb_functions() where database_name = current_database()"
    with lab.bind("select id, jsonb_array_length(j -> 'a') as a, u::numeric as u from raw.things") as bound:
        assert bound.traits.row_by_row and bound.traits.stable
    with lab.bind("select id, upper(t) as t from raw.things") as bound:
        assert bound.cursor.rows(made) == []
    with lab.bind("select id, jsonb_array_elements(j) as item from raw.things") as bound:
        assert not bound.traits.row_by_row


def test_the_engine_does_not_import_sqlglot():
    code = "import sys, mantrix_assets.sync.run, mantrix_assets.sync.release; sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
