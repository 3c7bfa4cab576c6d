"""Arithmetic, comparison and concatenation."""

from collections.abc import Sequence
from dataclasses import replace

from mantrix_assets.sql.postgres import numerics, patterns
from mantrix_assets.sql.postgres.casts import array_of, cast, implied, settled, unify
from mantrix_assets.sql.postgres.parsing import Refusal, unsupported
from mantrix_assets.sql.postgres.values import (
    BOOL,
    FLOAT8,
    FLOATS,
    INT4,
    INTEGERS,
    JSONS,
    MOMENTS,
    NUMBERS,
    TEXT,
    TEXTS,
    Type,
    Value,
    check_comparable,
    common_collation,
    folded,
    quoted,
    sort_key,
)

_WORDS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}
_INTERVAL = Type("interval")


def arithmetic(symbol: str, left: Value, right: Value) -> Value:
    if left.kind == "unknown":
        left = cast(left, _guess(symbol, right.kind))
    if right.kind == "unknown":
        right = cast(right, _guess(symbol, left.kind))
    kinds = {left.kind, right.kind}
    if kinds <= set(INTEGERS):
        type = Type(max(kinds))
        a, b = (f"CAST({side.sql} AS {type.duckdb})" for side in (left, right))
        return Value(f"({a} {symbol.replace('/', '//')} {b})", type)
    if kinds <= {*INTEGERS, "numeric"}:
        return numerics.arithmetic(symbol, cast(left, "numeric"), cast(right, "numeric"))
    if kinds <= set(NUMBERS) and symbol in _WORDS:
        name = "float4" if kinds == {"float4"} else "float8"
        return Value(f"mx_float_{_WORDS[symbol]}({cast(left, name).sql}, {cast(right, name).sql})", Type(name))
    result = _temporal(symbol, left, right) or (symbol in "+*" and _temporal(symbol, right, left))
    if not result:
        raise Refusal(f"there is no {left.type} {symbol} {right.type} here. Cast one side.")
    return result


def _guess(symbol: str, other: str) -> str:
    if other == "interval" and symbol in "*/":
        return "float8"
    return "interval" if symbol == "+" and other in ("timestamp", "timestamptz", "time") else other


def _temporal(symbol: str, left: Value, right: Value) -> Value | None:
    a, b = left.kind, right.kind
    if a == "interval" and b in NUMBERS and symbol in "*/":
        return Value(f"mx_span_{_WORDS[symbol]}({left.sql}, {cast(right, 'float8').sql})", _INTERVAL)
    if symbol not in "+-":
        return None
    if a == "date" and b in ("int2", "int4"):
        return Value(f"({left.sql} {symbol} CAST({right.sql} AS INTEGER))", left.type)
    if (a in MOMENTS and b == "interval") or (a, b, symbol) == ("date", "time", "+"):
        type = Type("timestamptz" if a == "timestamptz" else "timestamp")
        span = right.sql if b == "interval" else f"to_microseconds(mx_clock({right.sql}))"
        return Value(f"CAST(CAST({left.sql} AS TIMESTAMP) {symbol} {span} AS {type.duckdb})", type)
    if a == b == "interval":
        return Value(f"({left.sql} {symbol} {right.sql})", _INTERVAL)
    if symbol == "-" and a == b == "date":
        return Value(f"CAST(mx_ordinary({left.sql}) - mx_ordinary({right.sql}) AS INTEGER)", INT4)
    if symbol == "-" and a in MOMENTS and b in MOMENTS:
        return Value(
            "({} - {})".format(*(f"mx_ordinary(CAST({v.sql} AS TIMESTAMP))" for v in (left, right))), _INTERVAL
        )
    if symbol == "-" and a == b == "time":
        return Value(f"to_microseconds(mx_clock({left.sql}) - mx_clock({right.sql}))", _INTERVAL)
    return None


def negative(value: Value) -> Value:
    if value.kind not in (*NUMBERS, "interval"):
        raise Refusal(f"{value.type} has no negative. Cast it to a number.")
    return Value(f"(- CAST({value.sql} AS {value.type.duckdb}))", value.type)


def comparands(values: Sequence[Value], ordered: bool = False) -> list[str]:
    """SQL for each that DuckDB compares as PostgreSQL compares the values."""
    kinds = {value.kind for value in values} - {"unknown"}
    collation = common_collation([value.type for value in values], TEXT).collation
    if kinds & set(FLOATS) and kinds <= set(NUMBERS) and len(kinds) > 1:
        values = [cast(value, FLOAT8.name) for value in values]
    elif kinds == {"citext"}:
        values = [Value(folded(cast(value, "text"), collation), TEXT) for value in values]
    elif kinds == {"bpchar", "varchar"}:
        values = [Value(f"rtrim({value.sql}, ' ')", Type("text")) for value in values]
    elif len(kinds) > 1 and kinds <= set(TEXTS):
        values = [cast(value, "text") for value in values]
    values = [replace(value, type=replace(value.type, collation=collation)) for value in unify(values)]
    return [sort_key(each) if ordered or each.kind == "interval" else check_comparable(each).sql for each in values]


def compare(symbol: str, left: Value, right: Value) -> Value:
    a, b = comparands([left, right], ordered=symbol in ("<", "<=", ">", ">="))
    return Value(f"({a} {symbol} {b})", BOOL)


def concatenate(left: Value, right: Value) -> Value:
    kinds = {left.kind, right.kind}
    if "array" in kinds:
        a, b = unify([each if each.kind in ("array", "unknown") else array_of([each]) for each in (left, right)])
        return Value(f"mx_concat({a.sql}, {b.sql})", a.type)
    if kinds - {"unknown"} == {"bytea"}:
        return Value(f"({cast(left, 'bytea').sql} || {cast(right, 'bytea').sql})", Type("bytea"))
    if not kinds & {*TEXTS, "unknown"} or kinds & set(JSONS):
        raise unsupported(f"{left.type} || {right.type}")
    return text_from([left, right], f"({cast(left, 'text').sql} || {cast(right, 'text').sql})")


def text_from(arguments: Sequence[Value], sql: str) -> Value:
    """Text takes its collation from the text that it is made of."""
    return Value(sql, common_collation([each.type for each in arguments], TEXT))


def like(value: Value, pattern: Value, ignores_case: bool, escape: str = "\\") -> Value:
    ignores_case |= value.kind == "citext" and pattern.kind in ("citext", "unknown")
    a, b = (_searched(side) for side in (value, pattern))
    if ignores_case:
        collation = common_collation([value.type, pattern.type], TEXT).collation
        a, b = (folded(Value(side, TEXT), collation) for side in (a, b))
    if len(escape.encode()) > 1 or (ignores_case and escape.isalpha()):
        raise Refusal(f"{escape!r} cannot be the escape character. Use a backslash.")
    plain = not escape or (pattern.literal is not None and escape not in pattern.literal)
    return Value(f"({a} LIKE {b}{'' if plain else f' ESCAPE {quoted(escape).sql}'})", BOOL)


def matches(value: Value, pattern: Value, ignores_case: bool) -> Value:
    options = ", 'i'" if ignores_case or value.kind == "citext" else ""
    regex = patterns.regex(constant(pattern, "a pattern"), value.type.collation, bool(options))
    return Value(f"regexp_matches({_searched(value)}, {regex}{options})", BOOL)


def _searched(value: Value) -> str:
    if value.kind == "bpchar":
        raise Refusal("a pattern would see the padding of char(n). Cast it to text first.")
    return value.sql if value.kind == "citext" else implied(settled(value), "text").sql


def constant(value: Value, what: str) -> str:
    if value.literal is None:
        raise Refusal(f"{what} must be a constant here. Write it out, choosing between several with CASE.")
    return value.literal


def whole_number(value: Value, what: str) -> int:
    return int(constant(implied(value, "int4"), what))
