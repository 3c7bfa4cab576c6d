"""The functions that can be translated, apart from aggregates."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from mantrix_assets.errors import suggest
from mantrix_assets.sql.postgres import calendar, documents, numerics, operators, patterns
from mantrix_assets.sql.postgres.casts import array_of, cast, implied, is_implied, settled, unify
from mantrix_assets.sql.postgres.operators import constant, text_from, whole_number
from mantrix_assets.sql.postgres.parsing import Refusal, unsupported
from mantrix_assets.sql.postgres.values import (
    FLOAT8,
    FLOATS,
    INT4,
    INTEGERS,
    JSONS,
    MOMENTS,
    NULL,
    NUMBERS,
    TEXT,
    Type,
    Value,
    check_comparable,
    folded,
    quoted,
    sort_key,
)

# name|alias(parameters) result = DuckDB SQL. The first form that fits is taken.
_FORMS = r"""
length|char_length|character_length(text) int4 = length({0})
length|octet_length(bytea) int4 = octet_length({0})
btrim(text) text = trim({0}, ' ')
ltrim(text) text = ltrim({0}, ' ')
rtrim(text) text = rtrim({0}, ' ')
btrim(text text) text = trim({0}, {1})
ltrim(text text) text = ltrim({0}, {1})
rtrim(text text) text = rtrim({0}, {1})
substr|substring(text int4) text = mx_substring({0}, {1}, 4000000000)
substr|substring(text int4 int4) text = mx_substring({0}, {1}, {2})
left(text int4) text = left({0}, {1})
right(text int4) text = right({0}, {1})
strpos(text text) int4 = strpos({0}, {1})
replace(text text text) text = replace({0}, {1}, {2})
translate(text text text) text = translate({0}, {1}, {2})
split_part(text text int4) text = mx_split_part({0}, {1}, {2})
string_to_array(text text) text[] = mx_split({0}, {1})
lpad(text int4) text = mx_lpad({0}, {1}, ' ')
rpad(text int4) text = mx_rpad({0}, {1}, ' ')
lpad(text int4 text) text = mx_lpad({0}, {1}, {2})
rpad(text int4 text) text = mx_rpad({0}, {1}, {2})
repeat(text int4) text = repeat({0}, {1})
reverse(text) text = mx_join(list_reverse(regexp_extract_all({0}, '(?s).')), '')
starts_with(text text) bool = starts_with({0}, {1})
ascii(text) int4 = ascii({0})
md5(text) text = md5({0})
md5(bytea) text = md5({0})
sha256(bytea) bytea = unhex(sha256({0}))
encode(bytea text) text = mx_encode({0}, {1})
decode(text text) bytea = mx_decode({0}, {1})
pi() float8 = pi()
random() float8 = random()
gen_random_uuid() uuid = gen_random_uuid()
now|transaction_timestamp() timestamptz = now()
make_date(int4 int4 int4) date = mx_ordinary(make_date({0}, {1}, {2}))
to_timestamp(float8) timestamptz = mx_from_epoch({0})
isfinite(timestamptz) bool = isfinite({0})
"""
_SIMPLE: dict[str, list[tuple[list[str], Type, str]]] = {}
for _line in _FORMS.strip().splitlines():
    _names, _, _rest = _line.partition("(")
    _parameters, _, _rest = _rest.partition(") ")
    _result, _, _template = _rest.partition(" = ")
    for _name in _names.split("|"):
        _type = Type(_result.removesuffix("[]"), _result.endswith("[]"))
        _SIMPLE.setdefault(_name, []).append((_parameters.split(), _type, _template))
_SAME_FOR_CITEXT = {"length", "char_length", "lower", "upper", "btrim", "ltrim", "rtrim", "left", "right", "md5"}


def call(name: str, arguments: Sequence[Value]) -> Value:
    if name == "substring" and len(arguments) == 2 and arguments[1].kind in ("unknown", "text"):
        return _substring_matching(*arguments)
    if name in _SAME_FOR_CITEXT:
        arguments = [cast(each, "text") if each.kind == "citext" else each for each in arguments]
    for parameters, type, template in _SIMPLE.get(name, ()):
        kinds = [argument.kind for argument in arguments]
        if len(parameters) == len(kinds) and all(map(is_implied, kinds, parameters)):
            sql = template.format(*(each.sql for each in map(cast, arguments, parameters)))
            if type.name == "text":
                return Value(sql, replace(text_from(arguments, sql).type, array=type.array))
            return Value(f"CAST({sql} AS INTEGER)" if type == INT4 else sql, type)
    if name not in _FUNCTIONS and name not in _SIMPLE:
        close = suggest(name, [*_SIMPLE, *_FUNCTIONS])
        raise Refusal(f"{unsupported(f'{name}()')} {close if close.startswith('Did') else ''}".strip())
    return apply(name, _FUNCTIONS.get(name), arguments)


def apply(name: str, function: Callable[..., Value] | None, arguments: Sequence[Value], *first: object) -> Value:
    try:
        inspect.signature(function).bind(*first, *arguments)  # type: ignore[arg-type]
    except TypeError:
        types = ", ".join(str(argument.type) for argument in arguments)
        raise Refusal(f"there is no {name}({types}) here. Check its arguments, or cast them.") from None
    assert function
    return function(*first, *arguments)


def _coalesce(first: Value, *others: Value) -> Value:
    values = unify([first, *others])
    return Value(f"coalesce({', '.join(value.sql for value in values)})", values[0].type)


def _nullif(value: Value, other: Value) -> Value:
    same = operators.compare("=", value, other)
    kinds = {value.kind, other.kind}
    if value.kind == "unknown":
        value = cast(value, settled(other).kind)
    elif kinds <= set(NUMBERS) and not kinds <= set(INTEGERS) and value.kind not in FLOATS:
        value = cast(value, "float8" if other.kind in FLOATS else "numeric")
    sql, *spellings = (f"CASE WHEN {same.sql} THEN NULL ELSE {each} END" for each in (value.sql, *value.spellings))
    return Value(sql, value.type, None, tuple(spellings))


def _extreme(name: str, first: Value, *others: Value) -> Value:
    values = unify([first, *others])
    if values[0].kind == "interval":
        pairs = ", ".join(f"{{key: {sort_key(value)}, span: {value.sql}}}" for value in values)
        better = f"mx_b.key {'>' if name == 'greatest' else '<'} mx_a.key OR mx_a.key IS NULL"
        return Value(f"(list_reduce([{pairs}], lambda mx_a, mx_b: if({better}, mx_b, mx_a))).span", values[0].type)
    return Value(f"{name}({', '.join(map(sort_key, values))})", values[0].type)


def _round(name: str, value: Value, places: Value | None = None) -> Value:
    if places is None and value.kind != "numeric":
        sql = implied(value, "float8").sql
        return Value(f"round_even({sql}, 0)" if name == "round" else f"{name}({sql})", FLOAT8)
    value, count = implied(value, "numeric"), whole_number(places, "the number of decimals") if places else 0
    if name == "round":
        return numerics.rounded(value, count)
    cut = f"{name}({numerics.scaled(value, value.type.scale)}{f', {count}' if places else ''})"
    return numerics.rounded(Value(cut, value.type), count)


def _abs(value: Value) -> Value:
    value = value if value.kind in NUMBERS else implied(value, "float8")
    return Value(f"abs(CAST({value.sql} AS {value.type.duckdb}))", value.type)


def _sign(value: Value) -> Value:
    value = value if value.kind == "numeric" else implied(value, "float8")
    type = Type(value.kind)
    return Value(f"CAST(sign({value.sql}) AS {type.duckdb})", type)


def _floating(name: str, *arguments: Value) -> Value:
    kinds = {argument.kind for argument in arguments}
    if "numeric" in kinds and not kinds & set(FLOATS):
        raise Refusal(f"{name}() of a numeric has no exact translation. Cast the argument with ::float8.")
    return Value(f"mx_real({name}({', '.join(implied(each, 'float8').sql for each in arguments)}))", FLOAT8)


def _printed(value: Value) -> str:
    """As the type's own output function writes it, which for these differs from a cast."""
    if value.kind == "bpchar":
        raise Refusal("the padding of char(n) would be kept here. Cast it to text first.")
    return f"left(CAST({value.sql} AS VARCHAR), 1)" if value.kind == "bool" else cast(value, "text").sql


def _recased(case: str, value: Value) -> Value:
    value = implied(value, "text")
    if case != "initcap":
        return Value(folded(value, value.type.collation, case), value.type)
    return Value(f"mx_initcap{'_ascii' * (value.type.collation == 'ascii')}({value.sql})", value.type)


def _concat(first: Value, *others: Value) -> Value:
    return text_from([first, *others], f"concat({', '.join(map(_printed, [first, *others]))})")


def _concat_ws(glue: Value, first: Value, *others: Value) -> Value:
    parts = ", ".join([implied(glue, "text").sql, *map(_printed, [first, *others])])
    return text_from([glue, first, *others], f"concat_ws({parts})")


def _flags(flags: Value | None, allowed: str) -> str:
    text = constant(flags, "the flags") if flags else ""
    if set(text) - set(allowed):
        raise Refusal(f"the flags {text!r} are not translated. Use only {' or '.join(allowed)}.")
    return text


def _regexp_replace(value: Value, pattern: Value, replacement: Value, flags: Value | None = None) -> Value:
    options, written = _flags(flags, "gi"), constant(pattern, "a pattern")
    regex = patterns.regex(written, value.type.collation, "i" in options, located=True, repeated="g" in options)
    new = patterns.replacement(constant(replacement, "the replacement"), patterns.groups_in(written))
    return text_from([value], f"regexp_replace({implied(value, 'text').sql}, {regex}, {quoted(new).sql}, '{options}')")


def _regexp_match(value: Value, pattern: Value, flags: Value | None = None) -> Value:
    written, options = constant(pattern, "a pattern"), _flags(flags, "i")
    regex, groups = (
        patterns.regex(written, value.type.collation, bool(options), located=True),
        range(1, patterns.groups_in(written) + 1) or [0],
    )
    found = ", ".join(f"regexp_extract(mx_text, {regex}, {group}, '{options}')" for group in groups)
    body = f"CASE WHEN regexp_matches(mx_text, {regex}, '{options}') THEN [{found}] END"
    return _texts_from(value, f"invoke(lambda mx_text: {body}, {implied(value, 'text').sql})")


def _texts_from(value: Value, sql: str) -> Value:
    return Value(sql, replace(text_from([value], sql).type, array=True))


def _substring_matching(value: Value, pattern: Value) -> Value:
    return text_from([value], f"({_regexp_match(value, pattern).sql})[1]")


def _regexp_split(value: Value, pattern: Value) -> Value:
    written = constant(pattern, "a pattern")
    if written.startswith("^"):
        raise Refusal("a separator cannot be anchored with ^. Remove the prefix with regexp_replace().")
    regex = patterns.regex(written, value.type.collation, located=True, repeated=True)
    return _texts_from(value, f"regexp_split_to_array({implied(value, 'text').sql}, {regex})")


def _to_char(value: Value, format: Value) -> Value:
    if value.kind not in MOMENTS:
        raise Refusal(f"to_char() of {value.type} is not translated. Use round(), lpad() and a cast to text.")
    text = constant(format, "the format")
    return Value(patterns.formatted(value.sql, text), TEXT) if text else cast(NULL, "text")


def _parse(name: str, text: Value, format: Value) -> Value:
    moment = patterns.parsed(implied(text, "text").sql, constant(format, "the format"))
    return cast(Value(moment, Type("timestamp")), name)


def array(value: Value) -> Value:
    if not value.type.array or value.type.name == "other":
        raise Refusal(f"an array is needed here, not {value.type}. Cast it, as in ::text[].")
    return value


def _with_item(template: str, items: Value, item: Value, result: Type | None = None) -> Value:
    given = array_of([cast(item, items.type.name) if item.kind == "unknown" else item])
    items, given = unify([array(items), given])
    if "{1}[1]" in template:
        check_comparable(items)
    return Value(template.format(items.sql, f"({given.sql})"), result or items.type)


def _array_length(items: Value, dimension: Value) -> Value:
    if whole_number(dimension, "the dimension") != 1:
        raise unsupported("an array's second dimension")
    return Value(f"CAST(nullif(len({array(items).sql}), 0) AS INTEGER)", INT4)


def _array_to_string(items: Value, glue: Value, null: Value = NULL) -> Value:
    item = _printed(Value("mx_item", array(items).type.element))
    texts = f"invoke(lambda mx_all, mx_null: [coalesce({item}, mx_null) FOR mx_item IN mx_all], {items.sql}, "
    return text_from([items], f"mx_join({texts}{implied(null, 'text').sql}), {implied(glue, 'text').sql})")


def _series(start: Value, stop: Value, step: Value | None = None) -> Value:
    if step and start.kind not in INTEGERS and step.kind in ("interval", "unknown"):
        name = (
            "timestamp"
            if "timestamp" in (kinds := {start.kind, stop.kind}) and "timestamptz" not in kinds
            else "timestamptz"
        )
        ends = ", ".join(f"CAST({implied(end, name).sql} AS TIMESTAMP)" for end in (start, stop))
        type = Type(name, array=True)
        return Value(f"CAST(generate_series({ends}, mx_step({cast(step, 'interval').sql})) AS {type.duckdb})", type)
    values = unify([start, stop, step or Value("1", INT4)])
    implied(values[0], "int8")
    type = replace(values[0].type, array=True)
    return Value(
        f"CAST(generate_series({values[0].sql}, {values[1].sql}, mx_step({values[2].sql})) AS {type.duckdb})", type
    )


def _elements(value: Value, macro: str = "mx_json_elements") -> Value:
    items = f"{macro}({documents.unique(value)})"
    if macro != "mx_json_elements" and value.kind == "jsonb" and value.type.loose:
        items = f"mx_in_jsonb_order({items}, json_keys({value.sql}))"
    return Value(items, replace(value.type, array=True))


def _texts(items: Value) -> Value:
    text = documents.as_text(Value("mx_item", items.type.element))
    return Value(f"list_transform({items.sql}, lambda mx_item: {text.sql})", Type("text", array=True))


def _keys(value: Value) -> Value:
    return Value(_elements(value, "mx_json_keys").sql, Type("text", array=True))


_FUNCTIONS: dict[str, Callable[..., Value]] = {
    "coalesce": _coalesce,
    "nullif": _nullif,
    **{name: partial(_extreme, name) for name in ("greatest", "least")},
    **{name: partial(_round, name) for name in ("round", "trunc")},
    **{name: partial(lambda name, value: _round(name, value), name) for name in ("ceil", "ceiling", "floor")},
    **{
        name: partial(lambda name, value: _floating(name, value), name)
        for name in ("sqrt", "ln", "exp", "log", "log10")
    },
    **dict.fromkeys(("power", "pow"), lambda base, exponent: _floating("power", base, exponent)),
    **{case: partial(_recased, case) for case in ("lower", "upper", "initcap")},
    "abs": _abs,
    "sign": _sign,
    "mod": lambda a, b: operators.arithmetic("%", a, b),
    "concat": _concat,
    "concat_ws": _concat_ws,
    "regexp_like": lambda value, pattern, flags=None: operators.matches(value, pattern, bool(_flags(flags, "i"))),
    "regexp_replace": _regexp_replace,
    "regexp_match": _regexp_match,
    "regexp_split_to_array": _regexp_split,
    "extract": calendar.extract,
    "date_part": calendar.date_part,
    "date_trunc": calendar.date_trunc,
    "age": lambda first, second=None: calendar.age(first, *([second] if second else [])),
    "timezone": calendar.at_time_zone,
    "date": lambda value: cast(value, "date"),
    "to_char": _to_char,
    "to_date": partial(_parse, "date"),
    "to_timestamp": partial(_parse, "timestamptz"),
    "cardinality": lambda items: Value(f"CAST(len({array(items).sql}) AS INTEGER)", INT4),
    "array_length": _array_length,
    "array_to_string": _array_to_string,
    "array_cat": lambda a, b: operators.concatenate(array(a), b),
    "array_append": lambda items, item: _with_item("list_concat({0}, {1})", items, item),
    "array_prepend": lambda item, items: _with_item("list_concat({1}, {0})", items, item),
    "array_remove": lambda items, item: _with_item("mx_remove({0}, {1}[1])", items, item),
    "array_position": lambda items, item: _with_item("list_position({0}, {1}[1])", items, item, INT4),
}
SETS: dict[str, dict[str, Callable[..., Value]]] = {
    "unnest": {"": array},
    "generate_series": {"": _series},
    "regexp_split_to_table": {"": _regexp_split},
    "string_to_table": {"": lambda text, glue: call("string_to_array", [text, glue])},
}
"""Functions that return rows: for each column, its name, and a function that gives its values as an array."""
for _name in JSONS:
    _FUNCTIONS |= {
        f"to_{_name}": partial(lambda name, value: documents.to_json(value, name), _name),
        f"{_name}_build_object": partial(lambda name, *values: documents.build_object(values, name), _name),
        f"{_name}_build_array": partial(lambda name, *values: documents.build_array(values, name), _name),
        f"{_name}_typeof": lambda value: Value(f"mx_json_typeof({documents.document(value).sql})", TEXT),
        f"{_name}_array_length": lambda value: Value(f"mx_json_length({documents.document(value).sql})", INT4),
        f"{_name}_extract_path": lambda value, *keys: documents.at_path(value, keys),
        f"{_name}_extract_path_text": lambda value, *keys: documents.as_text(documents.at_path(value, keys)),
    }
    SETS |= {
        f"{_name}_array_elements": {"value": lambda value: _elements(value)},
        f"{_name}_array_elements_text": {"value": lambda value: _texts(_elements(value))},
        f"{_name}_object_keys": {"": _keys},
        f"{_name}_each": {"key": _keys, "value": lambda value: _elements(value, "mx_json_values")},
        f"{_name}_each_text": {"key": _keys, "value": lambda value: _texts(_elements(value, "mx_json_values"))},
    }
