"""Translates one expression. Whatever is not matched here is refused."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from sqlglot import exp

from mantrix_assets.sql.postgres import calendar, casts, documents, functions, numerics, operators
from mantrix_assets.sql.postgres.aggregates import AGGREGATES, Clauses, percentile
from mantrix_assets.sql.postgres.casts import cast, implied, settled, unify
from mantrix_assets.sql.postgres.parsing import JsonOperator, Refusal, line_of, name_of, only, unsupported
from mantrix_assets.sql.postgres.scope import Relation, Scope, find, missing
from mantrix_assets.sql.postgres.values import (
    BOOL,
    INT4,
    INT8,
    INTEGERS,
    JSONS,
    MOMENTS,
    NULL,
    NUMBERS,
    TEXTS,
    Type,
    Value,
    check_comparable,
    quoted,
    sort_key,
)

_ARITHMETIC: dict[type, str] = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%"}
_COMPARISONS: dict[type, str] = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_COMPARISONS |= {exp.NullSafeEQ: "IS NOT DISTINCT FROM", exp.NullSafeNEQ: "IS DISTINCT FROM"}
_SYMBOLS = (exp.RegexpLike, exp.RegexpILike, exp.ArrayContainsAll, exp.ArrayContainedBy, exp.ArrayOverlaps)
_CLOCKS: dict[type, Value] = {
    exp.CurrentDate: Value("current_date", Type("date")),
    exp.CurrentTimestamp: Value("now()", Type("timestamptz")),
    exp.Localtimestamp: Value("CAST(now() AS TIMESTAMP)", Type("timestamp")),
}
_INTERVAL_UNITS = ("years", "months", "weeks", "days", "hours", "mins", "secs")
_TRIMS = {"LEADING": "ltrim", "TRAILING": "rtrim"}


@contextlib.contextmanager
def at(node: exp.Expr) -> Iterator[None]:
    try:
        yield
    except Refusal as refusal:
        refusal.line = refusal.line or line_of(node)
        raise


def translate(node: exp.Expr, scope: Scope, bare: bool = False) -> Value:
    """`bare` allows an excluded column."""
    with at(node):
        value = _predicate(node, scope) or _value(node, scope)
        if value.kind == "excluded" and not bare:
            raise Refusal(
                f"computes with {node.name!r}, which is excluded. Take it out of the SQL, or out of `exclude`."
            )
        return value


def condition(node: exp.Expr, scope: Scope) -> str:
    with at(node):
        return implied(translate(node, scope), "bool").sql


def ordering(node: exp.Expr, key: str) -> str:
    only(node, "this", "desc", "nulls_first")
    return f"{key} {'DESC' if node.args.get('desc') else 'ASC'} NULLS {'FIRST' if node.args['nulls_first'] else 'LAST'}"


def function_name(node: exp.Expr) -> str:
    """Also the name that PostgreSQL gives its column. Empty if it is not a call."""
    match node:
        case exp.Anonymous():
            return name_of(node.this) if isinstance(node.this, exp.Identifier) else node.name.lower()
        case exp.Window() | exp.Filter() | exp.WithinGroup():
            return function_name(node.this)
        case exp.Dot() if node.this.name.lower() == "pg_catalog":
            return function_name(node.expression)
        case exp.Trim():
            return _TRIMS.get(node.args.get("position") or "", "btrim")
    names: dict[type, str] = {exp.Extract: "extract", exp.Substring: "substring", exp.StrPosition: "position"}
    return (names | {exp.AtTimeZone: "timezone", exp.Unnest: "unnest", exp.Explode: "unnest"}).get(type(node), "")


def _value(node: exp.Expr, scope: Scope) -> Value:
    def part(name: str) -> Value:
        return translate(node.args[name], scope)

    match node:
        case exp.Paren():
            return translate(node.this, scope, bare=True)
        case exp.Column() if isinstance(node.this, exp.Identifier):
            only(node, "this", "table")
            if not node.table:
                return scope.column(name_of(node.this))
            columns = scope.table(name_of(node.args["table"])).columns
            if found := find(name_of(node.this), columns):
                return found
            raise missing(name_of(node.this), columns)
        case exp.Null():
            return NULL
        case exp.Boolean():
            return Value(str(node.this).lower(), BOOL)
        case exp.Literal() | exp.RawString() | exp.ByteString():
            return _number(node.name) if node.is_number else quoted(node.name)
        case exp.Neg():
            value = part("this")
            if value.literal and node.this.unnest().is_number:
                return _number(f"-{value.literal}".removeprefix("--"))
            return operators.negative(value)
        case exp.Cast() if type(node) is exp.Cast:
            only(node, "this", "to")
            empty = isinstance(node.this, exp.Array) and not node.this.expressions
            return casts.written_cast(quoted("{}") if empty else part("this"), node.args["to"])
        case _ if type(node) in _ARITHMETIC:
            return operators.arithmetic(_ARITHMETIC[type(node)], part("this"), part("expression"))
        case exp.Pow():
            return functions.call("power", [part("this"), part("expression")])
        case exp.DPipe():
            return operators.concatenate(part("this"), part("expression"))
        case JsonOperator():
            return _json_operator(node, scope)
        case exp.Collate():
            value = settled(part("this"))
            if node.expression.name not in ("C", "POSIX", "ucs_basic", "pg_c_utf8") or value.type.name not in TEXTS:
                raise Refusal('only text can be collated, and only by code point. Use COLLATE "C".')
            collation = "C" if node.expression.name == "pg_c_utf8" else "ascii"
            return Value(value.sql, replace(value.type, collation=collation, collated=True))
        case exp.Case():
            return _case(node, scope)
        case exp.Array() if node.expressions:
            if isinstance(node.expressions[0], exp.Select):
                return _array_query(node.expressions[0], scope)
            return casts.array_of([translate(item, scope) for item in node.expressions])
        case exp.Bracket() if len(node.expressions) == 1:
            if isinstance(node.this, exp.Bracket) and isinstance(node.this.expressions[0], exp.Slice):
                raise Refusal("a second subscript is a second dimension. Put the slice in parentheses.")
            return _subscript(part("this"), node.expressions[0], scope)
        case exp.Subquery() | exp.Select():
            query, value = _one_column(node, scope)
            return Value(f"({query.sql})", value.type)
        case exp.Extract():
            return calendar.extract(quoted(node.name), part("expression"))
        case exp.AtTimeZone():
            return calendar.at_time_zone(part("zone"), part("this"))
        case exp.Substring() | exp.Trim() | exp.StrPosition():
            parts = [part(name) for name in ("this", "expression", "substr", "start", "length") if node.args.get(name)]
            only(node, "this", "expression", "substr", "start", "length", *["position"] * isinstance(node, exp.Trim))
            return functions.call(function_name(node).replace("position", "strpos"), parts)
        case _ if type(node) in _CLOCKS and not node.this:
            return _CLOCKS[type(node)]
        case _ if function_name(node):
            return _call(node, scope)
    raise unsupported(repr(node.sql("postgres")[:60]) if not node.find(JsonOperator) else "this expression")


def _number(text: str) -> Value:
    for type, bits in ((INT4, 31), (INT8, 63)):
        if re.fullmatch(r"-?\d+", text) and -(2**bits) <= int(text) < 2**bits:
            return Value(f"CAST({int(text)} AS {type.duckdb})", type, text)
    return numerics.constant(text)


def _predicate(node: exp.Expr, scope: Scope) -> Value | None:
    def part(name: str) -> Value:
        return translate(node.args[name], scope)

    if isinstance(node, _SYMBOLS) and isinstance(node.expression, exp.DPipe | JsonOperator):
        raise Refusal("these operators bind from left to right. Put one side in parentheses.")
    match node:
        case exp.And() | exp.Or():
            sql = f" {node.key.upper()} ".join(condition(each, scope) for each in node.flatten(unnest=False))
        case exp.Not():
            sql = f"NOT {condition(node.this, scope)}"
        case exp.Is() if isinstance(node.expression, exp.Null):
            sql = f"{part('this').sql} IS NULL"
        case exp.Is() if isinstance(node.expression, exp.Boolean):
            sql = f"{condition(node.this, scope)} IS NOT DISTINCT FROM {node.expression.this}"
        case exp.Between():
            only(node, "this", "low", "high")
            ends = ((">=", "low"), ("<=", "high"))
            sql = " AND ".join(operators.compare(symbol, part("this"), part(end)).sql for symbol, end in ends)
        case exp.Exists():
            sql = f"EXISTS ({scope.translate(node.this, scope).sql})"
        case exp.In() | exp.EQ() if isinstance(node.this, exp.Tuple):
            sql = _row_among(node, scope)
        case exp.In() if node.args.get("query"):
            sql = _quantified("=", "ANY", part("this"), node.args["query"], scope)
        case exp.In() if node.expressions:
            values = [translate(each, scope) for each in (node.this, *node.expressions)]
            if any(each.kind == "float4" for each in values) and len(values) > 2:
                raise Refusal("IN compares a real otherwise than = does. Cast it with ::float8.")
            first, *others = operators.comparands(values)
            sql = f"{first} IN ({', '.join(others)})"
        case exp.Escape() if isinstance(node.this, exp.Like | exp.ILike):
            return _like(node.this, scope, operators.constant(part("expression"), "the escape character"))
        case exp.Like() | exp.ILike():
            return _like(node, scope, "\\")
        case exp.RegexpLike() | exp.RegexpILike():
            sql = operators.matches(part("this"), part("expression"), isinstance(node, exp.RegexpILike)).sql
        case exp.ArrayContainsAll() | exp.ArrayContainedBy() | exp.ArrayOverlaps():
            sides = [part("this"), part("expression")][:: -1 if isinstance(node, exp.ArrayContainedBy) else 1]
            if sides[0].kind in JSONS and not isinstance(node, exp.ArrayOverlaps):
                return documents.contains(*sides)
            a, b = (check_comparable(functions.array(side)).sql for side in unify(sides))
            sql = f"{'list_has_any' if isinstance(node, exp.ArrayOverlaps) else 'mx_has_all'}({a}, {b})"
        case _ if type(node) in _COMPARISONS:
            symbol = _COMPARISONS[type(node)]
            if quantifier := _quantifier(node.expression):
                sql = _quantified(symbol, quantifier[0], part("this"), quantifier[1], scope)
            else:
                return operators.compare(symbol, part("this"), part("expression"))
        case _:
            return None
    return Value(f"(NOT ({sql}))" if node.args.get("negate") else f"({sql})", BOOL)


def _row_among(node: exp.Expr, scope: Scope) -> str:
    row = [translate(each, scope) for each in node.this.expressions]

    def equals(other: Sequence[Value]) -> str:
        if len(other) != len(row):
            raise Refusal("these rows have different numbers of columns. Give each the same.")
        return f"({' AND '.join(operators.compare('=', a, b).sql for a, b in zip(row, other, strict=True))})"

    if not node.args.get("query"):
        others = [
            each.expressions if isinstance(each, exp.Tuple) else [] for each in node.expressions or [node.expression]
        ]
        return " OR ".join(equals([translate(each, scope) for each in other]) for other in others)
    query = scope.translate(node.args["query"], scope)
    names = [f"c{number}" for number in range(len(query.columns))]
    test = equals([Value(f"mx_among.c{n}", settled(value).type) for n, (_, value) in enumerate(query.columns)])
    exists = f"EXISTS (SELECT 1 FROM ({query.sql}) AS mx_among({', '.join(names)}) WHERE {test}"
    return f"CASE WHEN {exists}) THEN true WHEN NOT {exists} IS NULL) THEN false END"


def _quantifier(node: exp.Expr) -> tuple[str, exp.Expr] | None:
    if isinstance(node, exp.Any | exp.All):
        return node.key.upper(), node.this
    if function_name(node) in ("all", "some") and len(node.expressions) == 1:
        return function_name(node).upper().replace("SOME", "ANY"), node.expressions[0]
    return None


def _quantified(symbol: str, quantifier: str, value: Value, among: exp.Expr, scope: Scope) -> str:
    ordered = symbol not in ("=", "<>")
    if isinstance(among, exp.Query):
        query, item = _one_column(among, scope)
        left, right = operators.comparands([value, Value("mx_among.item", item.type)], ordered)
        return f"{left} {symbol} {quantifier} (SELECT {right} FROM ({query.sql}) AS mx_among(item))"
    items = translate(among, scope)
    if items.kind == "unknown":
        items = unify([items, casts.array_of([value])])[0]
    left, right = operators.comparands([value, Value("mx_each", functions.array(items).type.element)], ordered)
    negation = "NOT " if quantifier == "ALL" else ""
    results = f"[{negation}(mx_left {symbol} {right}) FOR mx_each IN mx_all]"
    return f"{negation}mx_any(invoke(lambda mx_left, mx_all: {results}, {left}, {items.sql}))"


def _like(node: exp.Expr, scope: Scope, escape: str) -> Value:
    value, joiner, wanted = translate(node.this, scope), "", [node.expression]
    if quantifier := _quantifier(node.expression):
        joiner, listed = " OR " if quantifier[0] == "ANY" else " AND ", quantifier[1].unnest()
        if not isinstance(listed, exp.Array) or not (wanted := listed.expressions):
            raise Refusal("LIKE ANY needs its patterns listed. Write ARRAY['a%', 'b%'].")
    patterns = [settled(translate(each, scope)) if quantifier else translate(each, scope) for each in wanted]
    tests = (operators.like(value, pattern, isinstance(node, exp.ILike), escape).sql for pattern in patterns)
    return Value(f"({joiner.join('NOT ' * bool(node.args.get('negate')) + test for test in tests)})", BOOL)


def _case(node: exp.Case, scope: Scope) -> Value:
    branches, subject = node.args["ifs"], node.this and settled(translate(node.this, scope))
    tests = [
        operators.compare("=", subject, translate(each.this, scope)).sql if subject else condition(each.this, scope)
        for each in branches
    ]
    results = [node.args.get("default") or exp.Null(), *(each.args["true"] for each in branches)]
    default, *values = unify([translate(each, scope) for each in results])
    whens = " ".join(f"WHEN {test} THEN {value.sql}" for test, value in zip(tests, values, strict=True))
    return Value(f"CASE {whens} ELSE {default.sql} END", default.type)


def _json_operator(node: exp.Expr, scope: Scope) -> Value:
    symbol, value = node.args["symbol"], documents.document(translate(node.this, scope))
    if symbol == "?":
        return Value(f"mx_json_has({value.sql}, {implied(translate(node.expression, scope), 'text').sql})", BOOL)
    if symbol.startswith("-"):
        found = documents.member(value, translate(node.expression, scope))
    elif isinstance(node.expression, exp.Array):
        found = documents.at_path(value, [translate(key, scope) for key in node.expression.expressions])
    else:
        found = documents.at_path(
            value, casts.array_items(operators.constant(translate(node.expression, scope), "a path"))
        )
    return documents.as_text(found) if symbol.endswith(">>") else found


def _subscript(value: Value, index: exp.Expr, scope: Scope) -> Value:
    if value.kind == "jsonb" and not isinstance(index, exp.Slice):
        return documents.at_path(value, [cast(translate(index, scope), "text")])
    items = functions.array(value)
    if not isinstance(index, exp.Slice):
        return Value(f"mx_item({items.sql}, {implied(translate(index, scope), 'int8').sql})", items.type.element)
    only(index, "this", "expression")
    ends = ((index.this, "1"), (index.expression, str(2**31 - 1)))
    low, high = (implied(translate(end, scope), "int8").sql if end else default for end, default in ends)
    return Value(f"mx_slice({items.sql}, {low}, {high})", items.type)


def _one_column(node: exp.Expr, scope: Scope) -> tuple[Relation, Value]:
    query = scope.translate(node, scope)
    if len(query.columns) != 1 or query.columns[0][1].kind == "excluded":
        raise Refusal("this subquery must select one column that is not excluded. Correct it.")
    return query, settled(query.columns[0][1])


def _array_query(node: exp.Expr, scope: Scope) -> Value:
    query, item = _one_column(node, scope)
    return Value(f"ARRAY({query.sql})", casts.array_of([item]).type)


def _call(node: exp.Expr, scope: Scope) -> Value:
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
        return _array_query(given[0], scope)
    if name == "make_interval" and not after:
        return _make_interval(given, scope)
    if given and isinstance(given[-1], exp.Order):
        orders, given[-1] = given[-1].expressions, given[-1].this
    if distinct := len(given) == 1 and isinstance(given[0], exp.Distinct):
        given = given[0].expressions
    if name == "count" and distinct and isinstance(given[0], exp.Tuple):
        row = ", ".join(check_comparable(settled(translate(each, scope))).sql for each in given[0].expressions)
        return Value(Clauses(True, "", after).call("count", f"row({row})"), INT8)
    counts_rows = name == "count" and len(given) == 1 and isinstance(given[0], exp.Star)
    arguments = [] if counts_rows else [translate(each, scope) for each in given]
    if group and len(group) == 1:
        return percentile(
            name, Clauses(after=after), arguments, translate(group[0].this, scope), group[0].args.get("desc")
        )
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


def _make_interval(given: Sequence[exp.Expr], scope: Scope) -> Value:
    total = cast(quoted("0 days"), "interval")
    for default, argument in zip(_INTERVAL_UNITS, given, strict=False):
        named = isinstance(argument, exp.Kwarg)
        unit, node = (argument.name.lower(), argument.expression) if named else (default, argument)
        amount = implied(translate(node, scope), "float8" if unit == "secs" else "int4")
        total = operators.arithmetic(
            "+", total, operators.arithmetic("*", cast(quoted(f"1 {unit}"), "interval"), amount)
        )
    return total


def _order(orders: Sequence[exp.Expr], scope: Scope) -> str:
    keys = []
    for each in orders:
        with at(each):
            keys.append(ordering(each, sort_key(translate(each.this, scope))))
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
    keys = [operators.comparands([translate(each, scope)])[0] for each in partition]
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
    offset, key = translate(bound, scope), translate(ranged[0].this, scope).kind if ranged else "int8"
    if key in MOMENTS:
        return f"{implied(offset, 'interval').sql} {direction}"
    if key not in NUMBERS[:4] or offset.kind not in INTEGERS:
        raise Refusal("this frame has no exact translation. Use a whole number, or an interval over dates.")
    return f"{operators.whole_number(offset, 'the size of a frame')} {direction}"
