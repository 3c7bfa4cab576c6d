"""json and jsonb. Documents are taken apart and put together as text, which keeps every digit."""

import json
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

from mantrix_assets.sql.postgres import numerics
from mantrix_assets.sql.postgres.casts import cast, implied
from mantrix_assets.sql.postgres.operators import constant
from mantrix_assets.sql.postgres.parsing import Refusal, unsupported
from mantrix_assets.sql.postgres.values import BOOL, INTEGERS, JSONS, MOMENTS, NULL, TEXT, TEXTS, Type, Value, quoted


def document(value: Value) -> Value:
    if value.kind not in JSONS:
        raise Refusal(f"JSON is needed here, not {value.type}. Cast it with ::jsonb.")
    return value


def unique(value: Value) -> str:
    """Of a repeated key, PostgreSQL takes the last value and DuckDB the first."""
    return f"mx_json_unique({value.sql})" if document(value).type.loose else value.sql


def member(value: Value, key: Value) -> Value:
    if key.kind in ("int2", "int4"):
        return Value(f"mx_{value.kind}_item({document(value).sql}, {key.sql})", value.type)
    return Value(f"mx_json_field({unique(value)}, {implied(key, 'text').sql})", value.type)


def at_path(value: Value, keys: Sequence[Value]) -> Value:
    for key in keys:
        value = Value(f"mx_json_step({unique(value)}, {implied(key, 'text').sql})", value.type)
    return document(value)


def as_text(value: Value) -> Value:
    if value.type.respelled:
        raise Refusal("the numbers in this JSON have no exact text. Round them before they go into it.")
    return Value(f"mx_json{'' if value.type.loose else 'b'}_as_text({value.sql})", TEXT)


def to_json(value: Value, name: str) -> Value:
    kind, sql = value.kind, value.sql
    if value == NULL or kind in (*JSONS, *INTEGERS, "bool"):
        text = f"CAST({sql} AS VARCHAR)"
    elif kind == "numeric":
        text = numerics.spellings_of(value)[0] if len(value.spellings) == 1 else _shortest(value)
    elif kind == "float8":
        text = f"mx_json_float({sql})"
    elif kind == "array":
        item = to_json(Value("mx_item", value.type.element), name)
        text = f"'[' || mx_join(list_transform({sql}, lambda mx_item: {or_null(item)}), ',') || ']'"
    elif kind in MOMENTS:
        offset = ":00" if kind == "timestamptz" else ""
        text = f"to_json(replace({cast(value, 'text').sql}, ' ', 'T') || '{offset}')"
    elif kind in (*TEXTS, "unknown", "enum", "uuid", "time") and kind != "bpchar":
        text = f"to_json({cast(value, 'text').sql})"
    else:
        raise Refusal(f"{value.type} has no exact JSON here. Cast it to text or numeric first.")
    return Value(f"CAST({text} AS JSON)", _built_from([value], name))


def _built_from(values: Sequence[Value], name: str) -> Type:
    types = [value.type for value in values]
    respelled = any(t.respelled or t.name == "float8" or (t.name == "numeric" and t.loose) for t in types)
    return Type(name, loose=True, respelled=respelled)


def _shortest(value: Value) -> str:
    return numerics.spellings_of(Value(value.sql, value.type))[0]


def or_null(value: Value) -> str:
    return f"coalesce(CAST({value.sql} AS VARCHAR), 'null')"


def pair(key: Value, value: Value) -> str:
    name = f"coalesce({cast(key, 'text').sql}, error('A JSON key is NULL.'))"
    return f"CAST(to_json({name}) AS VARCHAR) || ':' || {or_null(to_json(value, 'json'))}"


def enclosed(brackets: str, inside: str, name: str, values: Sequence[Value]) -> Value:
    return Value(f"CAST('{brackets[0]}' || {inside} || '{brackets[1]}' AS JSON)", _built_from(values, name))


def build_object(arguments: Sequence[Value], name: str) -> Value:
    if len(arguments) % 2:
        raise Refusal("an object needs a value for each key. Add one.")
    pairs = map(pair, arguments[::2], arguments[1::2])
    return enclosed("{}", " || ',' || ".join(pairs) or "''", name, arguments)


def build_array(arguments: Sequence[Value], name: str) -> Value:
    return enclosed(
        "[]", " || ',' || ".join(or_null(to_json(each, name)) for each in arguments) or "''", name, arguments
    )


def contains(value: Value, wanted: Value) -> Value:
    try:
        parsed = json.loads(constant(wanted, "the contained document"), parse_float=Decimal, parse_int=Decimal)
    except ValueError:
        raise Refusal("the contained document is not valid JSON. Correct it.") from None
    if not isinstance(parsed, dict | list):
        raise unsupported("containment of a JSON scalar")
    test = _holds(Value("mx_doc", document(value).type), parsed, 0)
    return Value(f"invoke(lambda mx_doc: CASE WHEN mx_doc IS NOT NULL THEN {test} END, {value.sql})", BOOL)


def _holds(value: Value, wanted: Any, depth: int) -> str:
    if isinstance(wanted, dict):
        kind, tests = "object", [_holds(member(value, quoted(key)), item, depth) for key, item in wanted.items()]
    elif isinstance(wanted, list):
        item = Value(f"mx_item{depth}", value.type)
        found = f"list_transform(mx_json_elements({value.sql}), lambda {item.sql}: "
        kind, tests = "array", [f"list_contains({found}{_holds(item, each, depth + 1)}), true)" for each in wanted]
    elif isinstance(wanted, Decimal):
        spelled = f"mx_trim_scale('{wanted or Decimal(0):f}')"
        kind, tests = "number", [f"mx_trim_scale(mx_parse_numeric(CAST({value.sql} AS VARCHAR))) = {spelled}"]
    elif wanted is None:
        kind, tests = "null", []
    else:
        kind, text = ("string", wanted) if isinstance(wanted, str) else ("boolean", json.dumps(wanted))
        tests = [f"json_extract_string({value.sql}, '$') = {quoted(text).sql}"]
    return f"CASE WHEN mx_json_typeof({value.sql}) = '{kind}' THEN {' AND '.join(tests) or 'true'} ELSE false END"
