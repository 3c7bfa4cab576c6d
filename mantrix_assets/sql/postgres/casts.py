"""PostgreSQL's casts, written and implied."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from decimal import Decimal

from sqlglot import exp

from mantrix_assets import quoting
from mantrix_assets.sql.postgres import numerics
from mantrix_assets.sql.postgres.parsing import Refusal, unsupported
from mantrix_assets.sql.postgres.values import (
    FLOATS,
    INT4,
    INTEGERS,
    JSONS,
    MOMENTS,
    NULL,
    NUMBERS,
    TEXT,
    TEXTS,
    Type,
    Value,
    common_collation,
    quoted,
)

_NAMES = {"SMALLINT": "int2", "INT": "int4", "BIGINT": "int8", "DECIMAL": "numeric", "FLOAT": "float4"}
_NAMES |= {"DOUBLE": "float8", "BOOLEAN": "bool", "VARBINARY": "bytea"}
_NAMES |= {name.upper(): name for name in (*MOMENTS, *JSONS, "text", "varchar", "time", "interval", "uuid")}
_DATE, _TIME = r"\d{4}-\d\d?-\d\d?", r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,6})?)?"
_MOMENT = rf"{_DATE}([ T]{_TIME})?|{_DATE}[ T]{_TIME}(Z|[-+](0\d|1[0-5])(:?[0-5]\d)?)|-?infinity"
_DECIMAL = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?"
# Text that both systems read alike, and an example of it.
_SHAPES = {
    **dict.fromkeys(INTEGERS, (r"[-+]?\d+", "42")),
    **dict.fromkeys(FLOATS, (rf"{_DECIMAL}|NaN|-?Infinity", "1.5")),
    **dict.fromkeys(MOMENTS, (_MOMENT, "2024-12-31 23:59:00")),
    "numeric": (_DECIMAL, "1.5"),
    "time": (_TIME, "23:59:00"),
    "bool": ("(?i)t|true|y|yes|on|1|f|false|n|no|off|0", "true"),
    "uuid": ("(?i)[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
}
_UNITS = {
    "y|yrs?|years?": (0, 12),
    "mons?|months?": (0, 1),
    "w|weeks?": (1, 7),
    "d|days?": (1, 1),
    "h|hrs?|hours?": (2, 3600 * 10**6),
    "m|mins?|minutes?": (2, 60 * 10**6),
    "s|secs?|seconds?": (2, 10**6),
    "ms|milliseconds?": (2, 1000),
    "us|microseconds?": (2, 1),
}
_ITEM = r'\s*(?:"((?:[^"\\]|\\.)*)"|([^"{},\\\s](?:[^"{},\\]*[^"{},\\\s])?))\s*'


def type_name(written: exp.DataType) -> str:
    if written.this == exp.DType.ARRAY:
        return type_name(written.expressions[0])
    if not isinstance(written.this, exp.DType) or written.this.name not in _NAMES:
        raise Refusal(f"there is no cast to {written.sql('postgres')} here. Cast to text, or to a built-in type.")
    return _NAMES[written.this.name]


def written_cast(value: Value, written: exp.DataType) -> Value:
    if written.this == exp.DType.ARRAY:
        return _each(value, lambda item: written_cast(item, written.expressions[0]))
    name, sizes = type_name(written), [int(size.name) for size in written.expressions if size.name.isdigit()]
    result = cast(value, name)
    if not written.expressions:
        return result
    if name == "varchar" and sizes:
        return Value(f"left({result.sql}, {sizes[0]})", result.type)
    if name == "numeric" and len(sizes) == len(written.expressions) and (digits := [*sizes, 0])[1] <= digits[0] <= 38:
        result = numerics.rounded(result, digits[1])
        return Value(f"CAST({result.sql} AS DECIMAL({digits[0]},{digits[1]}))", result.type)
    raise Refusal(f"{written.sql('postgres')} has no exact translation. Leave out its size.")


def cast(value: Value, name: str) -> Value:
    given, type, sql = value.kind, Type(name), value.sql
    if given == name:
        return value
    if value == NULL:
        return Value(f"CAST(NULL AS {type.duckdb})", type)
    if name in ("text", "varchar"):
        return Value(_as_text(value), common_collation([value.type], type))
    if given == "unknown" or given in TEXTS:
        return _from_text(value, type)
    if given in NUMBERS and name in NUMBERS:
        return _number(value, type)
    if given == "jsonb" and name in (*NUMBERS, "bool"):
        scalar = Value(f"mx_json_scalar({sql}, '{'boolean' if name == 'bool' else 'number'}')", TEXT)
        return cast(cast(scalar, "numeric") if name in INTEGERS else scalar, name)
    if given in JSONS and name in JSONS:
        return Value(sql, replace(value.type, name=name, loose=True))
    if given in MOMENTS and (name in MOMENTS or (name == "time" and given != "date")):
        return Value(f"CAST(CAST({sql} AS TIMESTAMP) AS {type.duckdb})", type)
    if {given, name} == {"bool", "int4"}:
        return Value(f"CAST({sql} AS {type.duckdb})", type)
    raise unsupported(f"a cast from {value.type} to {name}")


def is_implied(given: str, wanted: str) -> bool:
    """Whether PostgreSQL converts without being asked."""
    if given in (wanted, "unknown") or (wanted == "text" and given in ("varchar", "bpchar")):
        return True
    return any(given in chain and wanted in chain[chain.index(given) :] for chain in (NUMBERS, MOMENTS))


def implied(value: Value, name: str) -> Value:
    if not is_implied(value.kind, name):
        raise Refusal(f"{name} is needed here, not {value.type}. Add a cast.")
    return cast(value, name)


def settled(value: Value) -> Value:
    """A literal that nothing gave a type is text."""
    return cast(value, "text") if value.kind == "unknown" else value


def unify(values: Sequence[Value]) -> list[Value]:
    """Gives them one type, as CASE, COALESCE and UNION do."""
    known = [value.type for value in values if value.kind != "unknown"] or [TEXT]
    names = {type.name for type in known}
    name = next((name for name in sorted(names) if all(is_implied(other, name) for other in names)), None)
    if name is None or len({type.array for type in known}) > 1 or ("bpchar" in names and len(names) > 1):
        raise Refusal(f"{' and '.join(sorted(set(map(str, known))))} cannot be mixed. Cast them to one type.")
    if name == "other" and len(values) > 1:
        raise Refusal("this column's type can only be selected as it is. Cast it to text under `normalise`.")
    array = known[0].array
    values = [_each(each, lambda item: cast(item, name)) if array else cast(each, name) for each in values]
    types = [value.type for value in values if not value.sql.startswith("CAST(NULL AS")] or [values[0].type]
    scales = {type.scale for type in types}
    loose = len(scales) > 1 or any(type.loose for type in types)
    type = common_collation(known, Type(name, array, max(scales), loose, any(type.respelled for type in types)))
    return [Value(f"CAST({each.sql} AS {type.duckdb})" if name == "numeric" else each.sql, type) for each in values]


def array_of(items: Sequence[Value]) -> Value:
    items = unify(items)
    if items[0].type.array:
        raise unsupported("an array of arrays")
    return Value(f"[{', '.join(item.sql for item in items)}]", replace(items[0].type, array=True))


def array_items(text: str) -> list[Value]:
    if not re.fullmatch(rf"\{{(\s*|{_ITEM}(,{_ITEM})*)\}}", text, re.S):
        raise Refusal(f"{text!r} is not an array of one dimension. Write it as ARRAY[...].")
    return [
        NULL if bare.upper() == "NULL" else quoted(bare or re.sub(r"\\(.)", r"\1", inside, flags=re.S))
        for inside, bare in re.findall(_ITEM, text, re.S)
    ]


def _each(array: Value, convert: Callable[[Value], Value]) -> Value:
    if array.kind == "unknown":
        if items := array_items(array.literal or "{}"):
            return array_of([convert(item) for item in items])
        type = replace(convert(NULL).type, array=True)
        return Value(f"CAST({'[]' if array.literal else 'NULL'} AS {type.duckdb})", type)
    if not array.type.array:
        raise unsupported(f"a cast from {array.type} to an array")
    item = convert(Value("mx_item", array.type.element))
    sql = array.sql if item.sql == "mx_item" else f"list_transform({array.sql}, lambda mx_item: {item.sql})"
    return Value(sql, replace(item.type, array=True))


def _number(value: Value, type: Type) -> Value:
    sql = value.sql
    if type.name == "numeric":
        if value.kind in INTEGERS:
            return Value(numerics.scaled(value, 0), type, value.literal)
        digits = 6 if value.kind == "float4" else 15
        return numerics.spelled(20, f"mx_parse_numeric(printf('%.{digits}g', CAST({sql} AS DOUBLE)))")
    if value.kind == "numeric" and type.name in INTEGERS:
        sql = numerics.rounded(value, 0).sql
    elif value.kind == "numeric":
        # DuckDB's own cast is not correctly rounded.
        sql = f"CAST({sql} AS VARCHAR)"
    elif (value.kind, type.name) == ("float8", "float4"):
        sql = f"mx_narrow({sql})"
    return Value(f"CAST({sql} AS {type.duckdb})", type, value.literal if value.kind in INTEGERS else None)


def _as_text(value: Value) -> str:
    given, sql = value.kind, value.sql
    if given in (*TEXTS, "enum"):
        return sql
    if given in (*INTEGERS, "bool", "uuid", "time", "unknown"):
        return f"CAST({sql} AS VARCHAR)"
    if given == "numeric":
        shortest, *others = numerics.spellings_of(value)
        if others:
            raise Refusal("this numeric's trailing zeros are not known. Round it, or cast it to numeric(p,s), first.")
        return shortest
    if given == "date":
        return f"CAST(mx_ordinary({sql}) AS VARCHAR)"
    if given in MOMENTS:
        return f"(mx_moment_text(CAST({sql} AS TIMESTAMP)) || '{'+00' if given == 'timestamptz' else ''}')"
    if given == "jsonb" and not value.type.loose:
        return f"mx_jsonb_spelling({sql})"
    if given == "bytea":
        return rf"('\x' || lower(hex({sql})))"
    ways = dict.fromkeys(FLOATS, "Cast it to numeric first") | dict.fromkeys(JSONS, "Take a field with ->>")
    ways |= {"interval": "Use extract()", "array": "Use array_to_string()"}
    raise Refusal(f"{value.type} has no exact text here. {ways.get(given, 'Cast it to text under `normalise`')}.")


def _from_text(value: Value, type: Type) -> Value:
    name, literal, sql = type.name, value.literal, value.sql
    if name in ("citext", "enum", "bpchar") and literal is not None:
        return Value(quoted(literal.rstrip(" ")).sql if name == "bpchar" else sql, type)
    if name in JSONS:
        return Value(f"mx_parse_json({sql})", Type(name, loose=True), literal)
    if name == "interval" and literal is not None:
        return _interval(literal)
    if name == "bytea":
        if literal and re.fullmatch(r"\\x([0-9a-fA-F]{2})*", literal):
            return Value(f"unhex('{literal[2:]}')", type)
        return Value(rf"encode(mx_shaped({sql}, '[^\\]*', 'Text with a backslash cannot be cast to bytea.'))", type)
    if name not in _SHAPES:
        way = "Multiply instead, as in n * interval '1 day'" if name == "interval" else "Cast it under `normalise`"
        raise Refusal(f"text cannot be read as {type} here. {way}.")
    shape, example = _SHAPES[name]
    if literal is not None:
        if not re.fullmatch(shape, literal.strip(), re.ASCII):
            raise Refusal(f"{literal!r} cannot be read as {name}. Write it like '{example}'.")
        if name == "numeric":
            return numerics.constant(literal.strip())
        sql = quoting.text(literal.strip())
    elif name == "numeric":
        return numerics.spelled(numerics.PARSED_SCALE, f"mx_parse_numeric({sql})")
    else:
        problem = quoting.text(f"Some text cannot be cast to {name}. It must be written like {example}.")
        sql = rf"mx_shaped(regexp_replace({sql}, '^\s+|\s+$', '', 'g'), '{shape}', {problem})"
    if name == "bool":
        return Value(f"(lower({sql}) IN ('t', 'true', 'y', 'yes', 'on', '1'))", type)
    if name == "timestamptz":
        sql = rf"regexp_replace({sql}, '([ T]\d\d?:\d\d)([-+Z])', '\1:00\2')"
    if name in ("date", "timestamp"):
        # PostgreSQL ignores an offset that the type has no place for.
        sql = rf"regexp_replace({sql}, '(:\d\d(\.\d+)?)(Z|[-+][\d:]+)$', '\1')"
    return Value(f"CAST({sql} AS {type.duckdb})", type, literal.strip() if literal and type == INT4 else None)


def _interval(text: str) -> Value:
    refusal = Refusal(f"{text!r} cannot be read as an interval. Write it like '1 month 2 days 03:04:05'.")
    parts, rest = [Decimal(0)] * 3, text.lower().strip()
    while rest:
        if found := re.match(r"([-+]?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d{1,6})?))?$", rest):
            seconds = int(found[2]) * 3600 + int(found[3]) * 60 + Decimal(found[4] or 0)
            if parts[2]:
                raise refusal
            parts[2] = seconds * (-(10**6) if found[1] == "-" else 10**6)
        elif found := re.match(r"([-+]?\d+(?:\.\d+)?) *([a-z]+)(?: +|$)", rest):
            unit = next((unit for pattern, unit in _UNITS.items() if re.fullmatch(pattern, found[2])), None)
            if unit is None or (amount := Decimal(found[1]) * unit[1]) % 1:
                raise refusal
            parts[unit[0]] += amount
        else:
            raise refusal
        rest = rest[found.end() :]
    months, days, clock = map(int, parts)
    return Value(f"(to_months({months}) + to_days({days}) + to_microseconds({clock}))", Type("interval"))
