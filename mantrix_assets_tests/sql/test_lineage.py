"""A column is decoded only where a model computes with it, and a model is evaluated row by row only where its form
allows. Both are compared here with the same SQL over plainly typed tables."""

import os
import re
from collections import Counter

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantrix_assets.connectors.destination import Field
from mantrix_assets.errors import MantrixError
from mantrix_assets.sql.model import OUTPUT
from mantrix_assets_tests.sql.lab import rows_of, unordered

# Each reads <q> and <r>, which have the columns id, seen and total, and has those columns itself.
SHAPES = """
select * from <q>
select total, seen, id from <q> x
select x.id, x.SEEN, x.total from <q> x where total > 9.5
with c as (from <q>), d as (select id, seen, total from c) select * from d
with c(a, b, c) as (select id, seen, total from <q>) select a as id, b as seen, c as total from c
select a as id, b as seen, c as total from (select id, seen, total from <q>) x(a, b, c)
select id, seen, later as total from (select id, seen, total as t, t + 1 as later from <q>)
select id, seen, total as total from <q> order by 3, 1, 2 limit 3
select id, seen, total from <q> order by all limit 3
select * from <q> order by #3, #2, #1 limit 3
select min(id) as id, max(seen) as seen, total from <q> group by 3
select min(id) as id, seen, total from <q> group by all
select id, seen, total from (select id, seen, total as t, t as total from <q> where t < 10)
select distinct 1 as id, seen, total from <q>
select distinct on (total) id, seen, total from <q> order by total, id, seen
select distinct on (3) id, seen, total from <q> order by 3, 1, 2
select a.id, seen, b.total from <q> a join <r> b using (seen)
select id, a.seen, total from <q> a full join <r> b using (id, total)
select * from <q> a natural join <r> b
select * from <q> a semi join <r> b on a.total < b.total
select * from <q> a anti join <r> b using (total)
select a.* from <q> a asof join <r> b on a.seen >= b.seen
select j.* from (<q> a join (select id, 1 as one from <r>) b using (id)) j where j.total > 9
select id, seen_1 as seen, total_1 + 1 as total from (select * from <q> a, <r> b)
select id, seen, total_1 as total from (select a.id, a.seen, a.total, b.total from <q> a, <r> b)
select id, seen, total + 1 as total from (select * exclude (a.total, b.id, b.seen) from <q> a, <r> b)
select * exclude (total), total * 2 as total from <q>
select * replace (seen + interval 1 day as seen) from <q>
select id, s as seen, t + 1 as total from (select * rename (seen as s, total as t) from <q>)
select id, t as seen, s as total from (select * rename (seen as t, total as s) from <q>)
select columns('id|seen'), total from <q>
select columns('id|seen'), total from <q> order by 3, 1, 2 limit 3
select * from <q> where columns('total') > 9
select max(columns(*)) from <q>
select * like '%e%', id, total from <q>
select s.* from (select {id: id, seen: seen, total: total} as s from <q>)
select s.id, s.seen, s.total from (select x as s from <q> x)
select unnest(x) from <q> x
select id, seen, x['total'] as total from <q> x
select id, seen, unnamed_subquery.total + 1 as total from (from <q>)
select id, seen.date_add(interval 1 hour) as seen, x.total.abs() as total from <q> x
select id, seen, list_transform([1], lambda n: n + total)[1] as total from <q>
select id, seen, [total for total in [id]][1] as total from <q>
select id, seen, (select max(b.total) from <r> b where b.seen < a.seen) as total from <q> a
select id, (select seen) as seen, total from <q> a where exists (select * from <r> b where b.total > a.total)
select * from <q> where total in (select total from <r> where id > 1)
select id, seen, l.t as total from <q> a, lateral (select a.total as t) l
select id, seen, t as total from <q> a, (values (a.total)) v(t)
select id, seen, t as total from <q> a, unnest([total, 1]) u(t)
select id, seen, unnest([total, total]) as total from <q>
select id, seen, total from <q> union all select id, seen, total from <r>
from <q> union by name from <r>
select id, seen, total from <q> except select id, seen, total from <r> where id = 1
select id, seen, sum(total) over (order by seen) as total from <q>
select id, lag(seen) over w as seen, total from <q> window w as (order by total, id, seen)
select * from <q> qualify rank() over (order by total) < 3
select id, seen, "1" as total from (pivot (select *, id as k from <q>) on k in (1, 2) using max(total))
select id, seen, total from (unpivot (select id, seen, total as a, total as b from <q>) on a, b into name k value total)
with recursive c as (select id, seen, total from <q> union all select id + 5, seen, total from c where id < 5) from c
select 1 as id, null::timestamp as seen, 1 as total from <q> group by ()
select id, seen, u as total from (select id, seen, total as t, alias.t + 1 as u from <q>)
select id, seen, s.x.total from <q> x, (select {x: {total: 5}} as s)
select id, seen, (select a.total from ((select 1) a cross join (select 1 as total) b) j limit 1) as total from <q> a
with unused as (from raw.people) select * from <q>
""".strip().splitlines()
BASES = ["(select id, seen, total from raw.orders)", "(select id, seen, tax as total from raw.orders)"]
EXAMPLES = int(os.environ.get("MANTRIX_TEST_EXAMPLES", 100))


def query(random, depth):
    if not depth:
        return random.choice(BASES)
    return "(" + re.sub("<[qr]>", lambda _: query(random, random.randrange(depth)), random.choice(SHAPES)) + ")"


@pytest.fixture(scope="module")
def plain(lab):
    """The streams as tables of ordinary types."""
    cursor = lab.bench.session.cursor()
    cursor.run("attach ':memory:' as plain; use plain; create schema raw; create table raw.people (id int)")
    cursor.run("create table raw.orders (id int, seen timestamp, total decimal(22,3), tax decimal(6,2))")
    rows = lab.postgres.execute("select id, seen, total, tax from raw.orders").fetchall()
    cursor.connection.executemany("insert into raw.orders values (?, ?, ?, ?)", rows)
    yield cursor
    cursor.run("use memory; detach plain")


def compare(lab, plain, sql):
    try:
        columns = plain.columns(sql)
        fields = [Field(name, type, f"#{number}") for number, (name, type) in enumerate(columns, 1)]
        expected = rows_of(plain, fields, f"({sql})")
    except duckdb.Error:
        return "invalid"
    try:
        with lab.bind(sql) as bound:
            assert [field.name for field in bound.fields] == [name for name, _ in columns], sql
            assert unordered(rows_of(bound.cursor, bound.fields, OUTPUT)) == unordered(expected), sql
            if bound.traits.one_per_row:
                assert len(expected) == sum(each.mirror.manifest.rows for each in bound.inputs.values()), sql
            if bound.traits.row_by_row:
                pieces = []
                for half in ("c0 < 3", "c0 >= 3"):
                    bound.read_from(f"(from {lab.mirrors['orders'].rows} where {half})")
                    pieces += rows_of(bound.cursor, bound.fields, OUTPUT)
                assert unordered(pieces) == unordered(expected), sql
    except MantrixError as error:
        assert re.search("two output columns|would round", str(error)), f"{error}: {sql}"
        return "refused"
    return "equal"


@pytest.mark.parametrize("shape", SHAPES, ids=range(1, len(SHAPES) + 1))
def test_a_shape_gives_what_plain_tables_give(lab, plain, shape):
    assert compare(lab, plain, re.sub("<[qr]>", BASES[0], shape)) == "equal"


def test_nested_shapes_give_what_plain_tables_give(lab, plain):
    outcomes = Counter()

    @settings(max_examples=EXAMPLES)
    @given(st.builds(query, st.randoms(use_true_random=True), st.integers(2, 3)))
    def check(sql):
        outcomes[compare(lab, plain, sql[1:-1])] += 1

    check()
    assert outcomes["equal"] > 0.8 * outcomes.total(), outcomes


@pytest.mark.parametrize("dialect", ["duckdb", "postgres"])
@pytest.mark.parametrize(
    "sql",
    [
        "select * from raw.odd",
        "with c as (select id, n as amount, ts from raw.odd where id > 0) select * from c",
        "select o.n, o.ts, p.id from raw.odd o left join raw.people p using (id)",
    ],
)
def test_a_value_that_duckdb_cannot_hold_passes_through(lab, sql, dialect):
    with lab.bind(sql, dialect) as bound:
        stored = ", ".join(field.stored for field in bound.fields if field.stored)
        assert "NaN" in {row[0] for row in bound.cursor.rows(f"select {stored} from {OUTPUT}")}


def test_computing_with_such_a_value_stops_the_run(lab):
    with pytest.raises(MantrixError, match="odd, column n: holds a value that SQL cannot compute with"):
        lab.rows("select n + 1 as n from raw.odd")


@pytest.mark.parametrize(
    "expression",
    ["current_date", "random()", "now() - seen", "age(seen)", "seen.age()", "today()", "uuid()", "localtimestamp"],
)
def test_a_model_that_reads_the_clock_or_dice_is_not_stable(lab, expression):
    with lab.bind(f"select id, {expression} as value from raw.orders") as bound:
        assert not bound.traits.stable and not bound.traits.row_by_row


@pytest.mark.parametrize("dialect", ["duckdb", "postgres"])
def test_only_a_bare_now_is_a_load_stamp(lab, dialect):
    with lab.bind("select id, now() as a, current_timestamp as b from raw.orders", dialect) as bound:
        assert bound.stamps == {"a", "b"} and bound.traits.row_by_row
    with lab.bind("select * from (select id, now() as a from raw.orders) o where a > '2020-01-01'", dialect) as bound:
        assert not bound.stamps and not bound.traits.stable


@pytest.mark.parametrize(
    ("call", "sensitive"),
    [
        ("string_agg(t, ',')", True),
        ("sum(f)", True),
        ("sum(i::real)", True),
        ("sum(sqrt(id))", True),
        ("sum(n)", False),
    ],
)
def test_an_aggregate_that_depends_on_row_order_runs_on_one_thread(lab, call, sensitive):
    with lab.bind(f"select {call} as value from raw.things") as bound:
        assert bound.traits.order_sensitive == sensitive
        assert bound.cursor.row("select current_setting('preserve_insertion_order')") == (sensitive,)
