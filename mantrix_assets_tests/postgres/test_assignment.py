import duckdb
import pytest

from mantrix_assets.connectors.assignment import assign
from mantrix_assets.connectors.destination import Field


@pytest.mark.parametrize(
    "value",
    [
        "[[doc, NULL], [], NULL]",
        """{'it''s "a"': doc, 'b': NULL::int, 'c': [{'d': doc, 'e': DATE '2024-01-01'}, NULL]}""",
        "[map {1: doc, 2: NULL}, map {}, NULL]",
        "array_value(doc, doc)",
        "if(false, [doc], NULL)",
    ],
)
def test_documents_inside_other_values_keep_their_digits(value):
    digits = "0.12345678901234567890123"
    rows = duckdb.connect().sql(f"SELECT {value} AS v FROM (SELECT '[{digits}]'::JSON AS doc)")
    conversion = assign(Field("v", str(rows.types[0]), "v"), "JSON", "jsonb")
    ((exact, rounded),) = rows.select(f"{conversion.sql}, to_json(v)").fetchall()
    assert exact == (rounded and rounded.replace(repr(float(digits)), digits))
