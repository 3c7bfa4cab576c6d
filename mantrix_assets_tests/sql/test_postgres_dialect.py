import os
from collections import Counter
from pathlib import Path

import psycopg
import pytest
from hypothesis import given, settings

from mantrix_assets.errors import MantrixError, ProjectError
from mantrix_assets_tests.sql.expressions import expressions
from mantrix_assets_tests.sql.lab import unordered

CORPUS = (Path(__file__).parent / "postgres_corpus.sql").read_text(encoding="utf-8").splitlines()
EXAMPLES = int(os.environ.get("MANTRIX_TEST_EXAMPLES", 250))


@pytest.mark.parametrize("sql", CORPUS, ids=range(1, len(CORPUS) + 1))
def test_a_query_gives_what_postgres_gives(lab, sql):
    (names, rows), (expected_names, expected) = lab.result(sql, "postgres"), lab.expected(sql)
    assert names == expected_names
    assert unordered(rows) == unordered(expected)


def outcome(lab, expression):
    """Fails if a value differs, in the rows for which PostgreSQL has one."""
    query = f"select id, {expression} as value from raw.things where id in (IDS)"
    expected = []
    for id in range(1, 7):
        try:
            expected += lab.expected(query.replace("IDS", str(id)))[1]
        except (psycopg.ProgrammingError, OverflowError):
            return "invalid"
        except psycopg.DataError:
            continue
    try:
        rows = lab.rows(query.replace("IDS", ", ".join(str(row[0]) for row in expected) or "0"), "postgres")
    except ProjectError as error:
        assert "Binder" not in str(error) and "syntax" not in str(error), expression
        return "refused"
    except MantrixError as error:
        assert "Binder" not in str(error) and "INTERNAL" not in str(error), expression
        return "stopped"
    assert unordered(rows) == unordered(expected), expression
    return "equal"


def test_random_expressions_give_what_postgres_gives(lab):
    outcomes = Counter()

    @settings(max_examples=EXAMPLES)
    @given(expressions)
    def check(expression):
        outcomes[outcome(lab, expression)] += 1

    check()
    assert outcomes["equal"] > 0.8 * outcomes.total(), outcomes


@pytest.mark.parametrize(
    "expression",
    [
        *("i / s", "n / u", "f / f", "i % s", "iv / i", "i + 1", "s * s", "b * 2", "n::numeric(6,2)", "f::int"),
        *("t::int", "v::int", "t::numeric", "t::date", "t::bool", "t::jsonb", "j::int", "jsonb_array_length(j)"),
        *("substr(t, 1, s)", "split_part(t, ',', i)", "sqrt(f)", "ln(f)", "f * 1e30::float8 * power(10, 290)"),
        "(select id from raw.orders)",
    ],
)
def test_an_error_in_postgres_is_an_error_here(lab, expression):
    sql = f"select {expression} as value from raw.things"
    with pytest.raises(psycopg.DatabaseError):
        lab.expected(sql)
    with pytest.raises(MantrixError) as stopped:
        lab.rows(sql, "postgres")
    assert not isinstance(stopped.value, ProjectError) and "Binder" not in str(stopped.value)


@pytest.mark.parametrize(
    ("expression", "way"),
    [
        ("(select max(name) from raw.people)", 'COLLATE "C"'),
        ("m < 'ok'", "Rank its labels"),
        ("count(distinct ci)", r"lower\("),
        ("c like 'a'", "Cast it to text"),
        ("u::text", "Round it"),
        ("to_jsonb(u) #>> '{}'", "Round them"),
        ("ai[1:2][1]", "parentheses"),
        ("f::text", "Cast it to numeric"),
        ("sqrt(n)", "::float8"),
        ("regexp_replace(t, 'a|ab', '')", "one call for each"),
        (r"t ~ '\bword'", "List the characters"),
        ("t ~ v", "must be a constant"),
        ("ts at time zone 'EST'", "Europe/Oslo"),
        ("'01/02/2024'::date", "2024-12-31"),
        ("'now'::timestamp", "2024-12-31"),
        ("(n / 3 + 1) / 7", r"round\(\)"),
        ("(select nick from raw.people)", 'write "Nick"'),
        ("(select count(*) from raw.odd where ip > '10.0.0.0')", "normalise"),
        ("soundex(t)", "DuckDB's dialect"),
        ("t similar to 'a'", "DuckDB's dialect"),
        ("(select 1 from pg_ls_dir('.'))", "cannot read from"),
    ],
)
def test_a_refusal_gives_the_line_and_a_way_to_write_it(lab, expression, way):
    with pytest.raises(ProjectError, match=rf"model\.sql:3: .*{way}"):
        lab.rows(f"select\n  1 as one,\n  {expression} as value\nfrom raw.things", "postgres")
