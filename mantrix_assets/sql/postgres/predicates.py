"""Conditions: comparisons, IN, ANY, LIKE and what joins them."""

from collections.abc import Sequence

from sqlglot import exp

from mantrix_assets.sql.postgres import casts, documents, functions, operators
from mantrix_assets.sql.postgres.casts import implied, settled, unify
from mantrix_assets.sql.postgres.parsing import JsonOperator, Refusal, at, function_name, only
from mantrix_assets.sql.postgres.scope import Scope
from mantrix_assets.sql.postgres.values import (
    BOOL,
    JSONS,
    Value,
    check_comparable,
)

_COMPARISONS: dict[type, str] = {exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">="}
_COMPARISONS |= {exp.NullSafeEQ: "IS NOT DISTINCT FROM", exp.NullSafeNEQ: "IS DISTINCT FROM"}
_SYMBOLS = (exp.RegexpLike, exp.RegexpILike, exp.ArrayContainsAll, exp.ArrayContainedBy, exp.ArrayOverlaps)


def condition(node: exp.Expr, scope: Scope) -> str:
    with at(node):
        return implied(scope.value(node), "bool").sql


def predicate(node: exp.Expr, scope: Scope) -> Value | None:
    """None if the node is not a condition."""

    def part(name: str) -> Value:
        return scope.value(node.args[name])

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
            values = [scope.value(each) for each in (node.this, *node.expressions)]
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
    row = [scope.value(each) for each in node.this.expressions]

    def equals(other: Sequence[Value]) -> str:
        if len(other) != len(row):
            raise Refusal("these rows have different numbers of columns. Give each the same.")
        return f"({' AND '.join(operators.compare('=', a, b).sql for a, b in zip(row, other, strict=True))})"

    if not node.args.get("query"):
        others = [
            each.expressions if isinstance(each, exp.Tuple) else [] for each in node.expressions or [node.expression]
        ]
        return " OR ".join(equals([scope.value(each) for each in other]) for other in others)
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
        query, item = scope.one_column(among)
        left, right = operators.comparands([value, Value("mx_among.item", item.type)], ordered)
        return f"{left} {symbol} {quantifier} (SELECT {right} FROM ({query.sql}) AS mx_among(item))"
    items = scope.value(among)
    if items.kind == "unknown":
        items = unify([items, casts.array_of([value])])[0]
    left, right = operators.comparands([value, Value("mx_each", functions.array(items).type.element)], ordered)
    negation = "NOT " if quantifier == "ALL" else ""
    results = f"[{negation}(mx_left {symbol} {right}) FOR mx_each IN mx_all]"
    return f"{negation}mx_any(invoke(lambda mx_left, mx_all: {results}, {left}, {items.sql}))"


def _like(node: exp.Expr, scope: Scope, escape: str) -> Value:
    value, joiner, wanted = scope.value(node.this), "", [node.expression]
    if quantifier := _quantifier(node.expression):
        joiner, listed = " OR " if quantifier[0] == "ANY" else " AND ", quantifier[1].unnest()
        if not isinstance(listed, exp.Array) or not (wanted := listed.expressions):
            raise Refusal("LIKE ANY needs its patterns listed. Write ARRAY['a%', 'b%'].")
    patterns = [settled(scope.value(each)) if quantifier else scope.value(each) for each in wanted]
    tests = (operators.like(value, pattern, isinstance(node, exp.ILike), escape).sql for pattern in patterns)
    return Value(f"({joiner.join('NOT ' * bool(node.args.get('negate')) + test for test in tests)})", BOOL)
