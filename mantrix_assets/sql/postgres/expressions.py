"""Translates one expression. Whatever is not matched here is refused."""

import re
from dataclasses import replace

from sqlglot import exp

from mantrix_assets.sql.postgres import calendar, calls, casts, documents, functions, numerics, operators
from mantrix_assets.sql.postgres.casts import cast, implied, settled, unify
from mantrix_assets.sql.postgres.parsing import JsonOperator, Refusal, at, function_name, name_of, only, unsupported
from mantrix_assets.sql.postgres.predicates import condition, predicate
from mantrix_assets.sql.postgres.scope import Scope, find, missing
from mantrix_assets.sql.postgres.values import (
    BOOL,
    INT4,
    INT8,
    NULL,
    TEXTS,
    Type,
    Value,
    quoted,
)

_ARITHMETIC: dict[type, str] = {exp.Add: "+", exp.Sub: "-", exp.Mul: "*", exp.Div: "/", exp.Mod: "%"}
_CLOCKS: dict[type, Value] = {
    exp.CurrentDate: Value("current_date", Type("date")),
    exp.CurrentTimestamp: Value("now()", Type("timestamptz")),
    exp.Localtimestamp: Value("CAST(now() AS TIMESTAMP)", Type("timestamp")),
}


def translate(node: exp.Expr, scope: Scope, bare: bool = False) -> Value:
    """`bare` allows an excluded column."""
    with at(node):
        value = predicate(node, scope) or _value(node, scope)
        if value.kind == "excluded" and not bare:
            raise Refusal(
                f"computes with {node.name!r}, which is excluded. Take it out of the SQL, or out of `exclude`."
            )
        return value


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
                return calls.array_query(node.expressions[0], scope)
            return casts.array_of([translate(item, scope) for item in node.expressions])
        case exp.Bracket() if len(node.expressions) == 1:
            if isinstance(node.this, exp.Bracket) and isinstance(node.this.expressions[0], exp.Slice):
                raise Refusal("a second subscript is a second dimension. Put the slice in parentheses.")
            return _subscript(part("this"), node.expressions[0], scope)
        case exp.Subquery() | exp.Select():
            query, value = scope.one_column(node)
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
            return calls.call(node, scope)
    raise unsupported(repr(node.sql("postgres")[:60]) if not node.find(JsonOperator) else "this expression")


def _number(text: str) -> Value:
    for type, bits in ((INT4, 31), (INT8, 63)):
        if re.fullmatch(r"-?\d+", text) and -(2**bits) <= int(text) < 2**bits:
            return Value(f"CAST({int(text)} AS {type.duckdb})", type, text)
    return numerics.constant(text)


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
