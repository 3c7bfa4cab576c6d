import pytest

from mantrix_assets.errors import MantrixError, ProjectError
from mantrix_assets.sql.templates import render
from mantrix_assets.sql.tree import Tree


@pytest.mark.parametrize(
    "sql",
    [
        "select * from read_csv('rows.csv')",
        "select * from 'rows.csv'",
        "select (select count(*) from glob('*'))",
        "select * from query('select 1')",
        "select * from duckdb_settings()",
        "with duckdb_tables as (from duckdb_tables) from duckdb_tables",
        "select * from (with c as (select 1) from c), c",
        "select * from memory.main.t",
        "select getenv('HOME')",
        "select 'threads'.current_setting()",
        "select 1; select 2",
        "create table t as select 1",
        "copy (select 1) to 'rows.csv'",
        "select * from (describe select 1)",
    ],
)
def test_a_model_is_one_select_over_declared_data(sql):
    with pytest.raises(ProjectError, match=r"model\.sql.*(cannot|not a table|exactly one SELECT)"):
        Tree(sql, "model.sql")


@pytest.mark.parametrize(
    ("draft", "problem"),
    [
        ("select\n{{ nope }}", ":2: 'nope' is undefined"),
        ("\n\n{% if %}", ":3: "),
        ("{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{% include 'other.sql' %}", "no loader"),
        ("{{ 'x' * 10 ** 9 }}", "expands past"),
        ("{{ 9 ** 9999 }}", "too large"),
        ("{% set s = 'x' * 999 %}{% for a in s %}{% for b in s %}{% endfor %}{% endfor %}", "steps"),
        ("{% set n = namespace(s='x') %}{% for i in range(24) %}{% set n.s = n.s ~ n.s %}{% endfor %}", "expands past"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "recursion"),
    ],
)
def test_jinja_is_sandboxed_and_bounded(draft, problem):
    with pytest.raises(ProjectError, match=problem):
        render(draft, "model.sql", {})


def test_loops_keep_their_helpers():
    assert render("{% for c in 'abc' %}{{ c }}{{ ',' if not loop.last }}{% endfor %}", "", {}) == "a,b,c"


@pytest.fixture(params=["duckdb", "postgres"])
def dialect(request):
    return request.param


def test_rules_apply_before_the_sql(lab, dialect):
    rules = {"rename": {"total": "amount"}, "cast": {"id": "text", "amount": "numeric(8,1)"}}
    rows = lab.rows("select id || '!' as id, amount::text as amount from raw.orders where person = 2", dialect, **rules)
    assert rows == [("3!", "100.1")]


@pytest.mark.parametrize(
    ("rules", "problem"),
    [
        ({"cast": {"status": "int"}}, "column status: holds a value that cannot be cast to INTEGER"),
        ({"cast": {"total": "numeric"}}, "would round to three decimals"),
        ({"cast": {"total": "money!"}}, "Use a type such as"),
        ({"rename": {"totl": "x"}}, "Did you mean 'total'"),
        ({"rename": {"total": "Tax"}}, "are one name to SQL"),
    ],
)
def test_a_bad_rule_stops_the_model(lab, rules, problem):
    with pytest.raises(MantrixError, match=problem):
        lab.rows("select * from raw.orders", **rules)


def test_an_excluded_column_is_left_out(lab, dialect):
    for sql, warned in (("*", []), ("id, secret", ["secret"]), ("id, secret as s", ["s"])):
        with lab.bind(f"select {sql} from (select * from raw.odd) o", dialect, exclude=["secret"]) as bound:
            assert not {"secret", "s"} & {field.name for field in bound.fields}
            assert bound.left_out == warned


@pytest.mark.parametrize(
    "sql",
    [
        "select upper(secret) as s from raw.odd",
        "select id from raw.odd where secret is null",
        "select id from (select id, secret as s from raw.odd) o order by s limit 1",
        "select a.id from raw.odd a join raw.odd b using (secret)",
        "select distinct id, secret from raw.odd",
        "select secret from raw.odd union select 'x'",
        "select count(*) from raw.odd group by secret",
    ],
)
def test_any_other_use_of_an_excluded_column_is_refused(lab, dialect, sql):
    with pytest.raises(ProjectError, match="exclude"):
        lab.rows(sql, dialect, exclude=["secret"])


def test_a_whole_row_does_not_hold_an_excluded_column(lab):
    assert '"name"' not in lab.rows("select to_json(o) as o from raw.people o", exclude=["name"])[0][0]


def test_output_names_must_differ_in_more_than_case(lab, dialect):
    with pytest.raises(ProjectError, match="two output columns"):
        lab.rows('select id, 1 as "ID" from raw.orders', dialect)


def test_a_binding_error_points_at_the_draft(lab, dialect):
    draft = "select\n{% for name in ['id', 'tax'] %}\n  {{ name }},\n{% endfor %}\n  nope\nfrom raw.orders"
    with pytest.raises(ProjectError, match=r"model\.sql:5: .*nope"):
        lab.rows(render(draft, "model.sql", {}), dialect, draft=draft)


def test_a_numeric_without_declared_digits_is_reported_with_all_38(lab, dialect):
    with lab.bind("select total, coalesce(total, 0) as filled, tax from raw.orders", dialect) as bound:
        assert [field.type for field in bound.fields] == ["DECIMAL(38,3)", "DECIMAL(38,3)", "DECIMAL(6,2)"]


def test_dialects_can_ref_each_other(lab):
    refs = [("a", "select id, total, id / 2 as half from raw.orders", "duckdb")]
    refs += [("b", "select id / 2 as whole, half, total from rev1.a", "postgres")]
    assert lab.rows("select whole, half from rev1.b where total > 100", refs=refs) == [(1, 1.5)]


@pytest.fixture
def source(shop, app):
    app.run("create table t (id int primary key, n numeric); insert into t values (1, 0.10), (2, 7)")
    return shop


def test_streams_and_models_are_found_in_both_dialects(source, warehouse, dialect):
    warehouse.run("create table out (id int primary key, n numeric)")
    base = {"sql": "select a.id, b.n from {{ source('raw', 'public__t') }} a join RAW.public__t b using (id)"}
    top = {"sql": "select id, n * 2 as n from {{ ref('base') }};", "table": "public.out", "deletes": "keep"}
    source.simple({"public.t": {}}, {"base": base | {"dialect": dialect}, "top": top | {"dialect": dialect}})
    source.run()
    assert warehouse.rows("select id, n::float8 from out order by id") == [(1, 0.2), (2, 14)]


@pytest.mark.parametrize(
    ("sql", "problem"),
    [
        ("select *\nfrom raw.public__x", "m.sql:5: .*public__t"),
        ("select *\nfrom public.t", "m.sql:5: public.t is not a table here. Write raw.public__t"),
        ("select * from\n{{ ref('m') }}", "m.sql:5: models ref each other in a circle"),
        ("select id\n) from raw.public__t", "m.sql:5: "),
    ],
)
def test_errors_point_at_the_draft(source, dialect, sql, problem):
    with pytest.raises(MantrixError, match=problem):
        source.simple({"public.t": {}}, {"m": {"sql": "{# three\nshort\nlines #}\n" + sql, "dialect": dialect}})
