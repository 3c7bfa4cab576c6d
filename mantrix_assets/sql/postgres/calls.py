"""Calls, with the clauses that aggregates and window functions take."""

from collections.abc import Sequence

from sqlglot import exp

from mantrix_assets.sql.postgres import casts, functions, operators
from mantrix_assets.sql.postgres.aggregates import AGGREGATES, Clauses, percentile
from mantrix_assets.sql.postgres.casts import cast, implied, settled
from mantrix_assets.sql.postgres.parsing import Refusal, at, function_name, name_of, only, unsupported
from mantrix_assets.sql.postgres.predicates import condition
from mantrix_assets.sql.postgres.scope import Scope
from mantrix_assets.sql.postgres.values import (
    INT8,
    INTEGERS,
    MOMENTS,
    NUMBERS,
    Value,
    check_comparable,
    quoted,
    sort_key,
)

_INTERVAL_UNITS = ("years", "months", "weeks", "days", "hours", "mins", "secs")


def call(node: exp.Expr, scope: Scope) -> Value:
    name, after, group = function_name(node), "", None
    if isinstance(node, exp.Window):
        after, node = f" OVER ({_window(node, scope)})", node.this
    if isinstance(node, exp.Filter):
        after, node = f" FILTER (WHERE {condition(node.expression.this, scope)}){after}", node.this
    if isinstance(node, exp.WithinGroup):
        group, node = node.expression.expressions, node.this
    node = node.expression if isinstance(node, exp.Dot) else node
    if not isinstance(node, exp.Anonymous | exp.Unnest):
        raise unsupported(f"this form of {name}()")
    given, orders = list(node.expressions), []
    if name == "array" and len(given) == 1 and isinstance(given[0], exp.Query):
        return array_query(given[0], scope)
    if name == "make_interval" and not after:
        return _make_interval(given, scope)
    if given and isinstance(given[-1], exp.Order):
        orders, given[-1] = given[-1].expressions, given[-1].this
    if distinct := len(given) == 1 and isinstance(given[0], exp.Distinct):
        given = given[0].expressions
    if name == "count" and distinct and isinstance(given[0], exp.Tuple):
        row = ", ".join(check_comparable(settled(scope.value(each))).sql for each in given[0].expressions)
        return Value(Clauses(True, "", after).call("count", f"row({row})"), INT8)
    counts_rows = name == "count" and len(given) == 1 and isinstance(given[0], exp.Star)
    arguments = [] if counts_rows else [scope.value(each) for each in given]
    if group and len(group) == 1:
        return percentile(name, Clauses(after=after), arguments, scope.value(group[0].this), group[0].args.get("desc"))
    if name in AGGREGATES and not group:
        for argument in arguments if distinct else ():
            check_comparable(argument)
        clauses = Clauses(distinct, f" {_order(orders, scope)}" if orders else "", after)
        return functions.apply(name, AGGREGATES[name], arguments, clauses)
    if after or orders or distinct or group:
        raise unsupported(f"the aggregate {name}()")
    if len(columns := functions.SETS.get(name, {})) == 1:
        items = functions.apply(name, next(iter(columns.values())), arguments)
        return Value(f"unnest({items.sql})", items.type.element)
    return functions.call(name, arguments)


def array_query(node: exp.Expr, scope: Scope) -> Value:
    query, item = scope.one_column(node)
    return Value(f"ARRAY({query.sql})", casts.array_of([item]).type)


def ordering(node: exp.Expr, key: str) -> str:
    only(node, "this", "desc", "nulls_first")
    return f"{key} {'DESC' if node.args.get('desc') else 'ASC'} NULLS {'FIRST' if node.args['nulls_first'] else 'LAST'}"


def _make_interval(given: Sequence[exp.Expr], scope: Scope) -> Value:
    total = cast(quoted("0 days"), "interval")
    for default, argument in zip(_INTERVAL_UNITS, given, strict=False):
        named = isinstance(argument, exp.Kwarg)
        unit, node = (argument.name.lower(), argument.expression) if named else (default, argument)
        amount = implied(scope.value(node), "float8" if unit == "secs" else "int4")
        total = operators.arithmetic(
            "+", total, operators.arithmetic("*", cast(quoted(f"1 {unit}"), "interval"), amount)
        )
    return total


def _order(orders: Sequence[exp.Expr], scope: Scope) -> str:
    keys = []
    for each in orders:
        with at(each):
            keys.append(ordering(each, sort_key(scope.value(each.this))))
    return f"ORDER BY {', '.join(keys)}"


def _window(node: exp.Expr, scope: Scope) -> str:
    parts: dict[str, exp.Expr] = {}
    partition: list[exp.Expr] = []
    for _ in range(len(scope.windows) + 1):
        only(node, "this", "alias", "over", "partition_by", "order", "spec")
        parts = {name: node.args[name] for name in ("order", "spec") if node.args.get(name)} | parts
        partition = partition or node.args.get("partition_by") or []
        if not node.args.get("alias"):
            break
        if (name := name_of(node.args["alias"])) not in scope.windows:
            raise Refusal(f"there is no window {name!r}. Define it in a WINDOW clause.")
        node = scope.windows[name]
    keys = [operators.comparands([scope.value(each)])[0] for each in partition]
    orders = parts["order"].expressions if "order" in parts else []
    clauses = [f"PARTITION BY {', '.join(keys)}" if keys else "", _order(orders, scope) if orders else ""]
    if spec := parts.get("spec"):
        kind = spec.text("kind").upper()
        start, end = (_frame_bound(spec, side, orders if kind == "RANGE" else None, scope) for side in ("start", "end"))
        clauses.append(f"{kind} BETWEEN {start} AND {end}")
        clauses.append(f"EXCLUDE {spec.text('exclude')}" if spec.args.get("exclude") else "")
    return " ".join(filter(None, clauses))


def _frame_bound(spec: exp.Expr, side: str, ranged: Sequence[exp.Expr] | None, scope: Scope) -> str:
    bound, direction = spec.args.get(side) or "CURRENT ROW", spec.args.get(f"{side}_side") or ""
    if isinstance(bound, str):
        return f"{bound} {direction}"
    offset, key = scope.value(bound), scope.value(ranged[0].this).kind if ranged else "int8"
    if key in MOMENTS:
        return f"{implied(offset, 'interval').sql} {direction}"
    if key not in NUMBERS[:4] or offset.kind not in INTEGERS:
        raise Refusal("this frame has no exact translation. Use a whole number, or an interval over dates.")
    return f"{operators.whole_number(offset, 'the size of a frame')} {direction}"
