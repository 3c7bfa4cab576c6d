"""Which BSON type each of a model's columns is written as."""

import json
from dataclasses import dataclass, replace

import duckdb
from duckdb.sqltypes import DuckDBPyType

from mantrix_assets import quoting
from mantrix_assets.connectors.assignment import assign, family
from mantrix_assets.connectors.destination import Conversion, Field
from mantrix_assets.connectors.mongodb.columns import SYSTEM, scalar_of
from mantrix_assets.connectors.mongodb.elements import Kind

_INT32 = {"TINYINT", "SMALLINT", "INTEGER", "UTINYINT", "USMALLINT"}
_INT64 = {"BIGINT", "UINTEGER"}
# As keys, 5, a long 5 and 5.0 are one value.
_SAME_NUMBER = r"regexp_replace(replace($value, chr(9), ''), '^(-?\d+)\.0$', '\1')"


@dataclass(frozen=True)
class Target:
    scalar: Kind | None
    """None for JSON, which becomes whatever it describes."""
    conversion: Conversion
    writes_nulls: bool = True
    """False to leave a NULL's field out, as the documents that it came from did."""
    scale: int | None = None
    """The digits after the point that every decimal is given, where they are not the source's own."""


def target(field: Field) -> Target:
    found = _by_origin(field)
    if found.scalar is None:
        return replace(found, conversion=replace(found.conversion, match=_SAME_NUMBER))
    return found


def _by_origin(field: Field) -> Target:
    origin = field.origin
    if origin is None or origin.system != SYSTEM:
        return _by_type(field)
    scalar, stored = scalar_of(origin), field.stored if origin.decode else field.sql
    if stored is None:
        found = _by_type(field)
    elif scalar in (None, Kind.objectId):
        found = Target(scalar, Conversion(stored, "VARCHAR", lossless=True))
    elif scalar == Kind.decimal:
        found = _decimal(stored, may_overflow=False)
    else:
        found = _by_type(field)
    return replace(found, writes_nulls="null" in origin.native.split("|"))


def _by_type(field: Field) -> Target:
    """Each form has room for a value that no model gives, which stands for a field of another type."""
    value, type = field.sql, field.type.upper()
    # The source's own text also holds what DuckDB cannot, such as NaN and numbers of any length.
    own_text = field.stored if field.origin and field.origin.stored_type == "VARCHAR" else None
    match family(field.type):
        case "boolean":
            return Target(Kind.bool, Conversion(f"CAST({value} AS TINYINT)", "TINYINT", lossless=True))
        case "integer" if type in _INT32 | _INT64:
            as_long = Conversion(f"CAST({value} AS BIGINT)", "BIGINT", lossless=True)
            return Target(Kind.int if type in _INT32 else Kind.long, as_long)
        case "integer":
            # Any sum of integers is a HUGEINT. Written as JSON, only those beyond 64 bits become decimals.
            digits = f"CAST({value} AS VARCHAR)"
            text = _as_long(value)
            return Target(None, Conversion(text, "VARCHAR", _too_long(digits), lossless=True, canonical=False))
        case "decimal":
            precision, scale = (int(str(digits)) for _, digits in duckdb.sqltype(field.type).children)
            found = _decimal(own_text or assign(field, "VARCHAR", "decimal").sql, may_overflow=precision > 34)
            return found if own_text else replace(found, scale=scale)
        case "float":
            return Target(Kind.double, assign(field, "DOUBLE", "double"))
        case "date" | "timestamp":
            moment = f"CAST(make_timestamp({_milliseconds(value)} * 1000) AS TIMESTAMPTZ)"
            beyond = f"NOT isfinite({value}) OR abs(year({value})) > 290000"
            guard = beyond, "is infinite, or too far off for a BSON date. Make it NULL or text in the model"
            return Target(Kind.date, Conversion(moment, "TIMESTAMPTZ", (guard,), lossless=type == "DATE"))
        case "blob":
            return Target(Kind.binData, Conversion(value, "BLOB", lossless=True))
        case "uuid":
            return Target(Kind.uuid, Conversion(f"CAST({value} AS VARCHAR)", "VARCHAR", lossless=True))
        case "nested" if _is_object_id(duckdb.sqltype(field.type)):
            digits = f"lower(struct_extract_at({value}, 1))"
            guard = f"NOT regexp_full_match({digits}, '[0-9a-f]{{24}}')", "is not the 24 hex digits of an ObjectId"
            return Target(Kind.objectId, Conversion(digits, "VARCHAR", (guard,), nulls=True))
        case "json" | "list" | "nested":
            text = _as_json(value, duckdb.sqltype(field.type))
            return Target(None, Conversion(f"nullif({text}, 'null')", "VARCHAR", nulls=True, canonical=False))
    # Fixed-width text is the exception: its padding is no part of its value.
    text = own_text if own_text and family(field.type) != "text" else f"CAST({value} AS VARCHAR)"
    return Target(Kind.string, Conversion(text, "VARCHAR", lossless=True))


def _decimal(text: str, may_overflow: bool) -> Target:
    # 1.50 and 1.5 are different values of one key.
    match = r"CASE WHEN contains($value, '.') THEN rtrim(rtrim($value, '0'), '.') ELSE $value END"
    guards = _too_long(text) if may_overflow else ()
    return Target(Kind.decimal, Conversion(text, "VARCHAR", guards, match=match, canonical=not may_overflow))


def _as_long(value: str) -> str:
    """An integer's JSON, marked as a long if it fits one."""
    return f"(CAST({value} AS VARCHAR) || CASE WHEN TRY_CAST({value} AS BIGINT) IS NULL THEN '' ELSE chr(9) END)"


def _too_long(text: str) -> tuple[tuple[str, str], ...]:
    condition = f"length({text}) > 34 AND length(trim(replace({text}, '.', ''), '-0')) > 34"
    return ((condition, "has more than the 34 digits of a Decimal128. Round it, or cast it to text"),)


def _is_object_id(type: DuckDBPyType) -> bool:
    """`{'$oid': digits}` in a model. It is the type that says so, and never the data."""
    return type.id == "struct" and [(name, str(of)) for name, of in type.children] == [("$oid", "VARCHAR")]


def _milliseconds(moment: str) -> str:
    """Rounded as a timestamp(3) column would. `//` rounds towards zero, so the remainder goes first."""
    shifted = f"(epoch_us({moment}) + 500)"
    return f"(({shifted} - ({shifted} % 1000 + 1000) % 1000) // 1000)"


def _as_json(value: str, type: DuckDBPyType, depth: int = 0) -> str:
    """SQL for the JSON of `decoding`, in which a list's or a struct's members keep their types."""

    def member(sql: str, of: object) -> str:
        assert isinstance(of, DuckDBPyType)
        return f"CASE WHEN {sql} IS NULL THEN 'null' ELSE {_as_json(sql, of, depth + 1)} END"

    def wrapped(before: str, sql: str, after: str) -> str:
        return f"('{{' || chr(9) || {quoting.text(before)} || {sql} || {quoting.text(after + '}')})"

    def joined(items: str, each: str, brackets: str) -> str:
        texts = f"list_transform({items}, lambda {item}: {each})"
        return f"('{brackets[0]}' || array_to_string({texts}, ',') || '{brackets[1]}')"

    item, text = f"_item{depth}", f"CAST({value} AS VARCHAR)"
    if type.id in ("list", "array"):
        return joined(value, member(item, type.children[0][1]), "[]")
    if type.id == "map":
        name = f"CAST(to_json(CAST({item}.key AS VARCHAR)) AS VARCHAR)"
        return joined(f"map_entries({value})", f"{name} || ':' || {member(f'{item}.value', type.children[1][1])}", "{}")
    if _is_object_id(type):
        digits = f"CAST(to_json(struct_extract_at({value}, 1)) AS VARCHAR)"
        return f"""coalesce({wrapped('"$oid":', digits, "")}, 'null')"""
    if type.id == "struct":
        members = " || ',' || ".join(
            f"{quoting.text(json.dumps(name))} || ':' || {member(f'struct_extract_at({value}, {place})', of)}"
            for place, (name, of) in enumerate(type.children, 1)
        )
        return f"CASE WHEN {value} IS NOT NULL THEN '{{' || {members} || '}}' END"
    match family(str(type)):
        case "json":
            return f"trim(replace({text}, chr(9), ' '), ' ' || chr(10) || chr(13))"
        case "integer" if str(type) not in _INT32:
            return _as_long(value)
        case "decimal":
            return wrapped('"$numberDecimal":"', text, '"')
        case "float":
            return wrapped('"$numberDouble":"', f"CAST(CAST({value} AS DOUBLE) AS VARCHAR)", '"')
        case "date" | "timestamp":
            infinite = "error('an infinite date or timestamp cannot be written to MongoDB')"
            moment = f"CASE WHEN isfinite({value}) THEN {_milliseconds(value)} ELSE {infinite} END"
            return wrapped('"$date":{"$numberLong":"', moment, '"}')
        case "blob":
            return wrapped('"$binary":{"subType":"00","base64":"', f"to_base64({value})", '"}')
        case "uuid":
            return wrapped('"$uuid":"', text, '"')
    return f"CAST(to_json({value}) AS VARCHAR)"
