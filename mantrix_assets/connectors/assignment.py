"""SQL assignment between DuckDB types: round to a declared scale, and never overflow or truncate."""

import re
from dataclasses import replace

from mantrix_assets import quoting
from mantrix_assets.connectors.destination import Conversion, Field
from mantrix_assets.errors import MantrixError

_FAMILIES = {
    "integer": r"U?(TINYINT|SMALLINT|INTEGER|BIGINT|HUGEINT)|BIGNUM",
    "decimal": r"DECIMAL(\(\d+,\s*\d+\))?",
    "float": r"FLOAT|DOUBLE",
    "boolean": r"BOOLEAN",
    "list": r".*\[\d*\]",
    "text": r"VARCHAR( COLLATE .*)?|ENUM\(.*\)",
    "json": r"JSONB?",
    "blob": r"BLOB",
    "uuid": r"UUID",
    "date": r"DATE",
    "timestamp": r"TIMESTAMP(TZ)?(_S|_MS|_NS)?|TIMESTAMP WITH TIME ZONE",
    "time": r"TIME(_NS)?",
    "timetz": r"TIMETZ|TIME WITH TIME ZONE",
    "interval": r"INTERVAL",
    "nested": r"(STRUCT|MAP|UNION|TUPLE)\(.*\)|VARIANT",
    "null": r'"?NULL"?',
}
_NUMBERS = {"integer", "decimal", "float"}
_ACCEPTS = {
    "integer": _NUMBERS | {"boolean"},
    "decimal": _NUMBERS,
    "float": _NUMBERS,
    "boolean": {"integer"},
    "uuid": {"text"},
    "date": {"timestamp"},
    "timestamp": {"date"},
    "time": {"interval"},
    "timetz": {"time"},
    "interval": {"time"},
}


def family(type: str) -> str:
    """The kind of a DuckDB type, such as "integer" or "timestamp"."""
    found = (kind for kind, pattern in _FAMILIES.items() if re.fullmatch(pattern, type, re.I | re.S))
    return next(found, "other")


def incompatible(field: Field, native: str) -> MantrixError:
    return MantrixError(
        f"the model gives {field.type}, which cannot be assigned to {native}. "
        "Cast it in the model, or change the table's column"
    )


def assign(field: Field, type: str, native: str) -> Conversion:
    """The field as the DuckDB `type`, which stands for the column type that the table calls `native`."""
    value, given, wanted = field.sql, family(field.type), family(type)
    cast = Conversion(f"TRY_CAST({value} AS {type})", type)
    if field.type == type:
        return Conversion(value, type, lossless=True)
    if given == "null":
        return cast
    if wanted == "text":
        return _as_text(field, native)
    if wanted == "json":
        return replace(cast, sql=_to_json(value, field.type)) if given not in ("text", "json") else cast
    if given != wanted and given not in _ACCEPTS.get(wanted, ()):
        raise incompatible(field, native)
    match given, wanted:
        case "integer", "boolean":
            return cast.guarded((f"{value} NOT IN (0, 1)", "is neither 0 nor 1"))
        case "timestamp", "date":
            truncated = f"CAST({cast.sql} AS {field.type}) <> {value}"
            return cast.guarded((truncated, "has a time of day. Cast it to date in the model"))
        case "interval", "time":
            outside = f"{value} < INTERVAL 0 HOUR OR {value} >= INTERVAL 24 HOUR"
            return Conversion(f"TIME '00:00:00' + {value}", type, ((outside, "is not a time of day"),))
        case "time", "interval":
            return Conversion(f"to_microseconds(epoch_us({value}))", type)
        case "float", "decimal":
            # Through the shortest text, 1.005 rounds as it reads and not as its binary neighbour.
            return replace(cast, sql=f"TRY_CAST({_float_text(value, type)} AS {type})")
        case (("decimal" | "integer"), "float"):
            # DuckDB's direct cast divides, which can miss the nearest float.
            return replace(cast, sql=f"TRY_CAST(CAST({value} AS VARCHAR) AS {type})")
        case "float", "float":
            return cast.guarded((f"{value} <> 0 AND {cast.sql} = 0", f"is too small for {native}"))
    return replace(cast, lossless=given == "integer")


def _lacks_whole_digits(decimal: str) -> bool:
    return bool(re.search(r"\((\d+),\s*\1\)", decimal))


def _float_text(value: str, decimal: str) -> str:
    text = f"CAST({value} AS VARCHAR)"
    if not _lacks_whole_digits(decimal):
        return text
    # A decimal without whole digits refuses the 9 of 9.5e-17 before it has seen the exponent.
    zeros = f"repeat('0', CAST(split_part({text}, 'e-', 2) AS INTEGER) - 1)"
    digits = f"regexp_replace({text}, 'e.*|[-.]', '', 'g')"
    return f"CASE WHEN contains({text}, 'e-') THEN if({value} < 0, '-0.', '0.') || {zeros} || {digits} ELSE {text} END"


def _to_json(value: str, type: str, depth: int = 0) -> str:
    """What holds documents is joined as text, since to_json would take their numbers through a double."""
    if type == "JSON":
        return value
    if not re.search(r"\bJSON\b", type):
        return f"to_json({value})"
    import duckdb

    def text(part: str, part_type: object) -> str:
        return f"coalesce(CAST({_to_json(part, str(part_type), depth + 1)} AS VARCHAR), 'null')"

    parsed, item = duckdb.sqltype(type), f"member{depth}"
    if parsed.id in ("list", "array"):
        brackets, parts = "[]", f"[{text(item, parsed.children[0][1])} FOR {item} IN {value}]"
    elif parsed.id == "map":
        key, held = text(f"CAST({item}.key AS VARCHAR)", "VARCHAR"), text(f"{item}.value", parsed.children[1][1])
        brackets, parts = "{}", f"[{key} || ':' || {held} FOR {item} IN map_entries({value})]"
    elif parsed.id == "struct":
        fields = ((quoting.text(name), each) for name, each in parsed.children)
        entries = (f"{text(name, 'VARCHAR')} || ':' || {text(f'({value})[{name}]', each)}" for name, each in fields)
        brackets, parts = "{}", f"[{', '.join(entries)}]"
    else:
        return f"to_json({value})"
    joined = f"'{brackets[0]}' || coalesce(list_string_agg({parts}), '') || '{brackets[1]}'"
    return f"CAST(CASE WHEN {value} IS NOT NULL THEN {joined} END AS JSON)"


def _as_text(field: Field, native: str) -> Conversion:
    given = family(field.type)
    if given == "blob":
        raise incompatible(field, native)
    value = _to_json(field.sql, field.type) if given in ("list", "nested") else field.sql
    text = f"CAST({value} AS VARCHAR)"
    if given == "decimal" and _lacks_whole_digits(field.type):
        # DuckDB leaves out the zero before the point when the type has no whole digits.
        text = rf"regexp_replace({text}, '^(-?)\.', '\10.')"
    return Conversion(text, "VARCHAR", lossless=given in ("text", "integer", "uuid"))
