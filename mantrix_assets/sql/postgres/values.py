"""Translated expressions, with the types that PostgreSQL gives them."""

import re
import string
from collections.abc import Sequence
from dataclasses import dataclass, replace

from mantrix_assets import quoting
from mantrix_assets.connectors.source import Column
from mantrix_assets.sql.postgres.parsing import Refusal

INTEGERS = ("int2", "int4", "int8")
FLOATS = ("float4", "float8")
NUMBERS = (*INTEGERS, "numeric", *FLOATS)
MOMENTS = ("date", "timestamp", "timestamptz")
TEXTS = ("text", "varchar", "bpchar", "citext")
JSONS = ("json", "jsonb")
_DUCKDB = {
    "int2": "SMALLINT",
    "int4": "INTEGER",
    "int8": "BIGINT",
    "float4": "FLOAT",
    "float8": "DOUBLE",
    "bool": "BOOLEAN",
    "date": "DATE",
    "time": "TIME",
    "timestamp": "TIMESTAMP",
    "timestamptz": "TIMESTAMP WITH TIME ZONE",
    "interval": "INTERVAL",
    "uuid": "UUID",
    "bytea": "BLOB",
    "json": "JSON",
    "text": "VARCHAR",
}
_FROM_DUCKDB = {duckdb: name for name, duckdb in _DUCKDB.items()} | {
    "TIMESTAMPTZ": "timestamptz",
    "TINYINT": "int2",
    "UTINYINT": "int2",
    "USMALLINT": "int4",
    "UINTEGER": "int8",
}


@dataclass(frozen=True)
class Type:
    name: str
    """PostgreSQL's internal name; or enum, unknown (a quoted literal or NULL), excluded or other."""
    array: bool = False
    scale: int = 0
    """The most decimals that a numeric has."""
    loose: bool = False
    """A numeric's decimals vary by value, or a JSON document is not spelled as jsonb spells it."""
    respelled: bool = False
    """JSON that was built from numbers whose spelling in PostgreSQL is not known."""
    collation: str = ""
    """Empty unless text is known to sort by code point: "C", or "ascii" if only ASCII letters have a case."""
    collated: bool = False
    """A COLLATE clause set it, which overrides that of any other text."""

    @property
    def kind(self) -> str:
        return "array" if self.array else self.name

    @property
    def element(self) -> "Type":
        return replace(self, array=False)

    @property
    def duckdb(self) -> str:
        name = f"DECIMAL(38,{self.scale})" if self.name == "numeric" else _DUCKDB.get(self.name, "VARCHAR")
        return ("JSON" if self.name == "jsonb" else name) + "[]" * self.array

    def __str__(self) -> str:
        return {"other": "this column's type", "bpchar": "char(n)"}.get(self.name, self.name) + "[]" * self.array


@dataclass(frozen=True)
class Value:
    sql: str
    type: Type
    literal: str | None = None
    """The text of a quoted or numeric constant."""
    spellings: tuple[str, ...] = ()
    """SQL for PostgreSQL's text of a loose numeric: one, or its shortest and longest where that is in doubt."""

    @property
    def kind(self) -> str:
        return self.type.kind


BOOL, INT4, INT8, FLOAT8, TEXT, UNKNOWN = map(Type, ("bool", "int4", "int8", "float8", "text", "unknown"))
NULL = Value("NULL", UNKNOWN)


def quoted(text: str) -> Value:
    # A line break would move the lines that errors point at.
    sql = quoting.text(text).replace("\n", "' || chr(10) || '")
    return Value(f"({sql})" if "\n" in text else sql, UNKNOWN, text)


def type_of(duckdb: str, column: Column | None, loose: bool) -> Type:
    """The type of a stream's or a model's column. `column` is the source column that it repeats."""
    element, array = duckdb.removesuffix("[]"), duckdb.endswith("[]")
    base, collation = (column.base, column.collation) if column else ("", "C")
    if column and not base:
        # Other systems' text has no PostgreSQL collation to honour.
        collation = "C"
    if base in ("money", "oid", "other") or collation == "nondeterministic":
        return Type("other", array)
    if digits := re.fullmatch(r"DECIMAL\(\d+, ?(\d+)\)", element):
        return Type("numeric", array, int(digits[1]), loose=loose)
    if element in ("HUGEINT", "UBIGINT"):
        return Type("numeric", array)
    name = _FROM_DUCKDB.get(element, "other")
    if name == "json":
        return Type(base or "jsonb", array, loose=base != "jsonb")
    if name == "text":
        return Type((base or name) if base in (*TEXTS, "enum", "") else "other", array, collation=collation)
    return Type(name, array)


def common_collation(types: Sequence[Type], result: Type) -> Type:
    """The result, with the collation that it takes from the text that it is made of."""
    texts = [type for type in types if type.collated] or [type for type in types if type.name in TEXTS]
    collations = {type.collation for type in texts}
    collation = collations.pop() if len(collations) == 1 else ""
    return replace(result, collation=collation, collated=any(type.collated for type in texts))


def folded(value: Value, collation: str, case: str = "lower") -> str:
    if collation != "ascii":
        return f"{'mx_upper' if case == 'upper' else case}({value.sql})"
    old, new = (string.ascii_uppercase, string.ascii_lowercase)[:: 1 if case == "lower" else -1]
    return f"translate({value.sql}, '{old}', '{new}')"


def check_comparable(value: Value) -> Value:
    """For what groups or removes duplicates, where DuckDB's equality must be PostgreSQL's."""
    if value.type.name == "citext":
        raise Refusal("citext ignores case here. Use lower(... ::text).")
    if value.type.name == "interval":
        raise Refusal("intervals that are equal may be written differently. Use extract(epoch from ...).")
    if value.type.name in (*JSONS, "other"):
        raise Refusal(f"{value.type} cannot be compared. Cast it to text, or take a field with ->>.")
    return value


def sort_key(value: Value) -> str:
    """SQL that DuckDB orders as PostgreSQL orders the value."""
    if value.kind == "interval":
        return f"mx_span({value.sql})"
    check_comparable(value)
    if value.type.name == "enum":
        raise Refusal("an enum sorts as it was declared. Rank its labels with CASE or array_position().")
    if value.type.name in (*TEXTS, "unknown") and not value.type.collation:
        raise Refusal('the order of text depends on the database\'s collation. Add COLLATE "C" to sort by code point.')
    if value.type.array:
        raise Refusal("arrays cannot be ordered. Order by their elements.")
    return value.sql
