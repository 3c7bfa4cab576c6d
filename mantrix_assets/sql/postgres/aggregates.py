"""Aggregates and window functions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from mantrix_assets.sql.postgres import documents, numerics
from mantrix_assets.sql.postgres.casts import cast, implied, settled, unify
from mantrix_assets.sql.postgres.operators import constant, text_from
from mantrix_assets.sql.postgres.parsing import Refusal, unsupported
from mantrix_assets.sql.postgres.values import BOOL, FLOAT8, FLOATS, INT4, INT8, JSONS, NULL, Type, Value, sort_key


@dataclass(frozen=True)
class Clauses:
    """What surrounds the arguments of a call."""

    distinct: bool = False
    order: str = ""
    after: str = ""
    """FILTER and OVER."""

    def call(self, name: str, *arguments: str) -> str:
        return f"{name}({'DISTINCT ' * self.distinct}{', '.join(arguments)}{self.order}){self.after}"

    def collect(self, value: Value, convert: Callable[[Value], str]) -> str:
        """The values, converted after any DISTINCT and ORDER BY, and joined with commas."""
        item = convert(Value("mx_each", value.type))
        return f"mx_join(list_transform({self.call('list', value.sql)}, lambda mx_each: {item}), ',')"


def _count(clauses: Clauses, value: Value | None = None) -> Value:
    return Value(clauses.call("count", value.sql if value else "*"), INT8)


def _sum(clauses: Clauses, value: Value) -> Value:
    if value.kind == "interval":
        parts = {"to_months": "mx_months", "to_days": "day", "to_microseconds": "mx_clock"}
        sums = (f"{to}(CAST({clauses.call('sum', f'{part}({value.sql})')} AS BIGINT))" for to, part in parts.items())
        return Value(f"({' + '.join(sums)})", value.type)
    if value.kind == "float4":
        raise Refusal("PostgreSQL adds reals with a real's precision, in any order. Cast them with ::float8.")
    if value.kind == "float8":
        return Value(clauses.call("sum", value.sql), FLOAT8)
    type = INT8 if value.kind in ("int2", "int4") else implied(value, "numeric").type
    return Value(f"CAST({clauses.call('sum', value.sql)} AS {type.duckdb})", type)


def _avg(clauses: Clauses, value: Value) -> Value:
    if value.kind in FLOATS:
        return Value(clauses.call("avg", cast(value, "float8").sql), FLOAT8)
    total, count = _sum(clauses, value), _count(clauses, value)
    if value.kind == "interval":
        return Value(f"mx_span_divide({total.sql}, CAST({count.sql} AS DOUBLE))", value.type)
    return numerics.arithmetic("/", cast(total, "numeric"), cast(count, "numeric"))


def _extreme(name: str, clauses: Clauses, value: Value) -> Value:
    value = settled(value)
    if value.kind == "interval":
        return Value(clauses.call(f"arg_{name}", value.sql, sort_key(value)), value.type)
    return Value(clauses.call(name, sort_key(value)), value.type)


def _statistic(name: str, clauses: Clauses, value: Value) -> Value:
    if value.kind not in FLOATS:
        raise Refusal(f"{name}() of exact numbers has no exact translation. Cast the argument with ::float8.")
    return Value(clauses.call(name, cast(value, "float8").sql), FLOAT8)


def _string_agg(clauses: Clauses, value: Value, glue: Value) -> Value:
    constant(glue, "the separator")
    text = cast(value, "text") if value.kind == "citext" else implied(value, "text")
    return text_from([value], clauses.call("string_agg", text.sql, implied(glue, "text").sql))


def _array_agg(clauses: Clauses, value: Value) -> Value:
    if value.type.array or value.kind == "other":
        raise unsupported(f"an array of {value.type}")
    value = settled(value)
    return Value(clauses.call("list", value.sql), replace(value.type, array=True))


def _json_agg(name: str, clauses: Clauses, value: Value) -> Value:
    items = clauses.collect(settled(value), lambda item: documents.or_null(documents.to_json(item, name)))
    return documents.enclosed("[]", items, name, [value])


def _json_object_agg(name: str, clauses: Clauses, key: Value, value: Value) -> Value:
    return documents.enclosed("{}", clauses.call("string_agg", documents.pair(key, value), "','"), name, [value])


def _neighbour(name: str, clauses: Clauses, value: Value, offset: Value | None = None, default: Value = NULL) -> Value:
    value, default = (settled(value), NULL) if default == NULL else unify([value, default])
    steps = constant(implied(offset, "int4"), "the offset") if offset else "1"
    return Value(clauses.call(name, value.sql, steps, default.sql), _held(value))


def _in_frame(name: str, clauses: Clauses, value: Value, *place: Value) -> Value:
    value = settled(value)
    return Value(clauses.call(name, value.sql, *map(_positive, place)), _held(value))


def _held(value: Value) -> Type:
    if value.type.name == "other":
        raise Refusal("this column's type can only be selected as it is. Cast it to text under `normalise`.")
    return value.type


def _positive(value: Value) -> str:
    if int(number := constant(implied(value, "int4"), "this number")) < 1:
        raise Refusal("this number must be 1 or more. Correct it.")
    return number


def percentile(name: str, clauses: Clauses, arguments: list[Value], value: Value, descending: bool) -> Value:
    if name == "percentile_cont":
        value = implied(value, "float8")
    elif name != "percentile_disc" or value.kind == "interval":
        raise unsupported(f"{name}() WITHIN GROUP over {value.type}")
    if len(arguments) != 1 or not 0 <= float(constant(implied(arguments[0], "numeric"), "the fraction")) <= 1:
        raise Refusal("a percentile takes one fraction from 0 to 1. Correct it.")
    present = f"list_filter({clauses.call('list', sort_key(value))}, lambda mx_each: mx_each IS NOT NULL)"
    items = f"list_sort({present}, '{'DESC' if descending else 'ASC'}')"
    return Value(f"mx_{name}({items}, {cast(arguments[0], 'float8').sql})", value.type)


def _plain(name: str, type: Type, clauses: Clauses) -> Value:
    return Value(clauses.call(name), type)


def _logical(name: str, clauses: Clauses, value: Value) -> Value:
    return Value(clauses.call(name, implied(value, "bool").sql), BOOL)


AGGREGATES: dict[str, Callable[..., Value]] = {
    "count": _count,
    "sum": _sum,
    "avg": _avg,
    **{name: partial(_extreme, name) for name in ("min", "max")},
    **{name: partial(_logical, name) for name in ("bool_and", "bool_or")},
    "every": partial(_logical, "bool_and"),
    **{n: partial(_statistic, n) for n in ("stddev", "stddev_pop", "stddev_samp", "variance", "var_pop", "var_samp")},
    "string_agg": _string_agg,
    "array_agg": _array_agg,
    **{f"{name}_agg": partial(_json_agg, name) for name in JSONS},
    **{f"{name}_object_agg": partial(_json_object_agg, name) for name in JSONS},
    "grouping": lambda clauses, *keys: Value(f"CAST(grouping({', '.join(key.sql for key in keys)}) AS INTEGER)", INT4),
    **{name: partial(_plain, name, INT8) for name in ("row_number", "rank", "dense_rank")},
    **{name: partial(_plain, name, FLOAT8) for name in ("percent_rank", "cume_dist")},
    "ntile": lambda clauses, count: Value(f"CAST({clauses.call('ntile', _positive(count))} AS INTEGER)", INT4),
    **{name: partial(_neighbour, name) for name in ("lag", "lead")},
    **{name: partial(_in_frame, name) for name in ("first_value", "last_value", "nth_value")},
}
