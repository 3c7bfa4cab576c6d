"""Translates a query. Every column in the result is named with its table, so that DuckDB's own rules for names
(aliases seen early, case ignored) never apply. Stars and bare columns stay, and with them their lineage."""

import itertools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from sqlglot import exp

from mantrix_assets import quoting
from mantrix_assets.errors import ProjectError
from mantrix_assets.sql.postgres import functions, numerics, operators
from mantrix_assets.sql.postgres.calls import ordering
from mantrix_assets.sql.postgres.casts import implied, settled, type_name, unify
from mantrix_assets.sql.postgres.expressions import translate
from mantrix_assets.sql.postgres.parsing import Refusal, at, function_name, line_of, name_of, only, parse, unsupported
from mantrix_assets.sql.postgres.predicates import condition
from mantrix_assets.sql.postgres.scope import Named, Relation, Scope, find, missing
from mantrix_assets.sql.postgres.values import INT8, Type, Value, check_comparable, sort_key
from mantrix_assets.sql.tree import NOT_A_TABLE, TOO_DEEP, TableName

Columns = list[tuple[str, Type]]
Describe = Callable[[TableName], tuple[Columns, tuple[str, ...]]]
"""Gives a table's columns and its key."""
_TAIL = ("with_", "order", "limit", "offset")
_LINE = "\0{}\0"


def translate_model(sql: str, label: str, describe: Describe) -> tuple[str, Columns]:
    """DuckDB SQL, with each clause on the line that it came from, and its columns."""
    root = parse(sql, label)
    try:
        with at(root):
            query = (translator := _Translator(root, describe)).query(root, Scope(translator.query, translate))
    except Refusal as refusal:
        raise ProjectError(f"{label}:{refusal.line}: {refusal}") from None
    except RecursionError:
        raise ProjectError(f"{label}: {TOO_DEEP}") from None
    text, line = "", 1
    for index, piece in enumerate(re.split(_LINE.format(r"(\d+)"), query.sql)):
        if index % 2:
            text, line = text + "\n" * (int(piece) - line), max(line, int(piece))
        elif numerics.UNSETTLED in piece:
            raise ProjectError(
                f"{label}:{line}: the digits of this quotient depend on the trailing zeros of a computed numeric. "
                "Put round() around the division or average, or cast its operands to numeric(p,s)."
            )
        else:
            text += piece
    return text, [(name, settled(value).type) for name, value in query.columns]


@dataclass
class _From:
    sql: str
    columns: list[Named]
    star: list[tuple[str, tuple[str, ...]] | Named]
    """What `*` is made of: tables, each without some columns, and the columns that USING merged."""


class _Translator:
    def __init__(self, root: exp.Expr, describe: Describe) -> None:
        self._root, self._describe = root, describe
        self._numbers = itertools.count(1)

    def query(self, node: exp.Expr, outer: Scope) -> Relation:
        with at(node):
            scope = outer.inner()
            prefix = self._ctes(node.args["with_"], scope) if node.args.get("with_") else ""
            if isinstance(node, exp.Select):
                body = self._select(node, scope)
            else:
                body = self._compound(node, scope)
                if any(node.args.get(clause) for clause in _TAIL):
                    alias, columns = self._aliased(body.columns)
                    tail = self._tail(node, scope, columns, [])
                    body = Relation(f"SELECT * FROM ({body.sql}) AS {alias}{tail}", body.columns)
            return Relation(prefix + body.sql, body.columns)

    def _compound(self, node: exp.Expr, scope: Scope) -> Relation:
        if isinstance(node, exp.Subquery | exp.Paren):
            only(node, "this", "alias", *_TAIL)
            return self.query(node.this, scope)
        if isinstance(node, exp.Values):
            rows = [[translate(each, scope) for each in row.expressions] for row in node.expressions]
            columns = [unify(column) for column in _transposed(rows)]
            listed = ", ".join(f"({', '.join(value.sql for value in row)})" for row in zip(*columns, strict=True))
            named = [(f"column{number}", column[0]) for number, column in enumerate(columns, 1)]
            return Relation(f"SELECT * FROM (VALUES {listed}) AS mx_rows({quoting.names(n for n, _ in named)})", named)
        if not isinstance(node, exp.SetOperation):
            raise unsupported(f"{node.key.upper()} in this place")
        return self._set_operation(node, self.query(node.this, scope), self.query(node.expression, scope))

    def _set_operation(self, node: exp.Expr, *sides: Relation) -> Relation:
        only(node, "this", "expression", "distinct", *_TAIL)
        shown = [_shown(side.columns) for side in sides]
        rows = [
            [Value(f"mx_side.c{n}", v.type, v.literal) if v.kind != "unknown" else v for n, (_, v) in enumerate(each)]
            for each in shown
        ]
        columns = [unify(pair) for pair in _transposed(rows)]
        for first, _ in columns if node.args["distinct"] or not isinstance(node, exp.Union) else ():
            check_comparable(first)
        names, inner = [name for name, _ in shown[0]], ", ".join(f"c{n}" for n in range(len(columns)))
        left, right = (
            f"(SELECT {_listed(list(zip(names, values, strict=True)))} FROM ({side.sql}) AS mx_side({inner}))"
            for side, values in zip(sides, zip(*columns, strict=True), strict=True)
        )
        sql = f"{left} {node.key.upper()}{'' if node.args['distinct'] else ' ALL'} {right}"
        return Relation(sql, [(name, pair[0]) for name, pair in zip(names, columns, strict=True)])

    def _ctes(self, clause: exp.Expr, scope: Scope) -> str:
        only(clause, "expressions", "recursive")
        definitions = []
        for cte in clause.expressions:
            only(cte, "this", "alias", "materialized")
            name, alias, body = name_of(cte.args["alias"].this), f"mx_cte{next(self._numbers)}", cte.this
            recurs = any(not table.db and name_of(table.this) == name for table in body.find_all(exp.Table))
            if clause.args.get("recursive") and recurs and isinstance(body, exp.Union):
                query = self._recursive(cte, name, alias, scope)
            else:
                query = self.query(body, scope)
            names, columns = _renamed(query.columns, cte.args["alias"])
            definitions.append(f"{alias}{names} AS ({query.sql})")
            scope.ctes = {**scope.ctes, name: Relation(alias, columns)}
        return f"WITH {'RECURSIVE ' * bool(clause.args.get('recursive'))}{', '.join(definitions)} "

    def _recursive(self, cte: exp.Expr, name: str, alias: str, scope: Scope) -> Relation:
        only(cte.this, "this", "expression", "distinct")
        start = self.query(cte.this.this, scope)
        start.columns = [(column, settled(value)) for column, value in start.columns]
        # Later rows may have other trailing zeros or another collation than the first.
        seen = [(n, Value("", replace(v.type, loose=True, collation=""))) for n, v in start.columns]
        scope.ctes = {**scope.ctes, name: Relation(alias, _renamed(seen, cte.args["alias"])[1])}
        whole = self._set_operation(cte.this, start, self.query(cte.this.expression, scope))
        if [v.type.duckdb for _, v in whole.columns] != [v.type.duckdb for _, v in _shown(start.columns)]:
            raise Refusal("the recursive part has wider types than the first part. Cast both alike, with their digits.")
        return whole

    def _select(self, node: exp.Select, scope: Scope) -> Relation:
        only(node, "expressions", "distinct", "from_", "joins", "where", "group", "having", "windows", *_TAIL)
        source = _From("", [], [])
        if node.args.get("from_"):
            source = self._joined(node.args["from_"].this, node.args.get("joins") or [], scope)
        scope.windows = {name_of(window.this): window for window in node.args.get("windows") or ()}
        outputs: list[Named] = []
        items = []
        for item in node.expressions:
            with at(item):
                sql, columns = self._item(item, source, scope)
            outputs += columns
            items.append(_LINE.format(line_of(item)) + sql)
        sql = ", ".join(items) + (f" FROM {source.sql}" if source.sql else "")
        for keyword in ("where", "group", "having"):
            if clause := node.args.get(keyword):
                with at(clause):
                    text = self._group(clause, scope, outputs) if keyword == "group" else condition(clause.this, scope)
                sql += f" {_LINE.format(line_of(clause))}{keyword.upper().replace('GROUP', 'GROUP BY')} {text}"
        distinct, keys = "", []
        if clause := node.args.get("distinct"):
            on = clause.args.get("on")
            targets = (on.expressions if isinstance(on, exp.Tuple) else [on]) if on else []
            keys = [check_comparable(_target(each, scope, outputs)).sql for each in targets]
            for _, value in () if on else outputs:
                check_comparable(value)
            distinct = f"DISTINCT ON ({', '.join(keys)}) " if on else "DISTINCT "
        return Relation(f"SELECT {distinct}{sql}{self._tail(node, scope, outputs, keys)}", outputs)

    def _item(self, item: exp.Expr, source: _From, scope: Scope) -> tuple[str, list[Named]]:
        if isinstance(item, exp.Star):
            only(item)
            pieces = (
                _listed([(first, rest)])
                if isinstance(rest, Value)
                else f"{first}.*" + f" EXCLUDE ({quoting.names(rest)})" * bool(rest)
                for first, rest in source.star
            )
            return ", ".join(pieces), source.columns
        if isinstance(item, exp.Column) and isinstance(item.this, exp.Star):
            only(item, "this", "table")
            only(item.this)
            table = scope.table(name_of(item.args["table"]))
            return f"{table.sql}.*", table.columns
        named = isinstance(item, exp.Alias)
        value = translate(item.this if named else item, scope, bare=True)
        name = name_of(item.args["alias"]) if named else _default_name(item)[0]
        return _listed([(name, settled(value))]), [(name, value)]

    def _group(self, clause: exp.Expr, scope: Scope, outputs: list[Named]) -> str:
        def key(node: exp.Expr) -> str:
            words: dict[type, str] = {exp.Rollup: "ROLLUP", exp.Cube: "CUBE", exp.GroupingSets: "GROUPING SETS"}
            if isinstance(node, (*words, exp.Tuple)):
                return f"{words.get(type(node), '')} ({', '.join(map(key, node.expressions))})"
            is_input = isinstance(node, exp.Column) and (node.table or find(name_of(node.this), scope.columns))
            return check_comparable(settled(translate(node, scope)) if is_input else _target(node, scope, outputs)).sql

        only(clause, "expressions")
        keys = [key(each) for each in clause.expressions]
        # A table's other columns may be selected once its key is grouped.
        selected = {value.sql for _, value in outputs}
        named = {name_of(each.this) for each in (clause.parent or clause).find_all(exp.Column)}
        for table in scope.tables.values():
            if table.key and {name for name, value in table.columns if value.sql in keys} >= set(table.key):
                keys += [v.sql for name, v in _shown(table.columns) if name in named or v.sql in selected]
        return ", ".join(dict.fromkeys(keys))

    def _tail(self, node: exp.Expr, scope: Scope, outputs: list[Named], distinct_on: list[str]) -> str:
        limit, offset, keys = node.args.get("limit"), node.args.get("offset"), []
        for each in node.args["order"].expressions if node.args.get("order") else ():
            with at(each):
                value = _target(each.this, scope, outputs)
                # A table has no order, so only an order that picks rows has to be PostgreSQL's.
                if limit or offset or node is not self._root or distinct_on:
                    groups = value.sql in distinct_on and not limit and not offset
                    keys.append(ordering(each, value.sql if groups else sort_key(value)))
        sql = f" ORDER BY {', '.join(keys)}" if keys else ""
        if isinstance(limit, exp.Fetch):
            only(limit, "direction", "count", "limit_options")
            if options := limit.args.get("limit_options"):
                only(options, "rows")
            sql += f" LIMIT {implied(translate(limit.args.get('count') or exp.Literal.number(1), scope), 'int8').sql}"
        elif limit and limit.expression.name.upper() != "ALL":
            only(limit, "expression")
            sql += f" LIMIT {implied(translate(limit.expression, scope), 'int8').sql}"
        return sql + (f" OFFSET {implied(translate(offset.expression, scope), 'int8').sql}" if offset else "")

    def _joined(self, first: exp.Expr, joins: Sequence[exp.Expr], scope: Scope) -> _From:
        """A comma binds less tightly than JOIN."""
        before = list(scope.columns)
        groups = [self._source(first, scope)]
        for join in joins:
            scope.columns = before + [column for group in groups for column in group.columns]
            with at(join):
                right = self._source(join.this, scope)
                if any(join.args.get(part) for part in ("on", "using", "side", "kind", "method")):
                    scope.columns = groups[-1].columns + right.columns
                    groups[-1] = self._join(join, groups[-1], right, scope)
                else:
                    groups.append(right)
        scope.columns = [column for group in groups for column in group.columns]
        return _From(", ".join(g.sql for g in groups), scope.columns, [part for g in groups for part in g.star])

    def _join(self, join: exp.Expr, left: _From, right: _From, scope: Scope) -> _From:
        only(join, "this", "on", "using", "side", "kind", "method")
        side, kind, method = (join.text(part).upper() for part in ("side", "kind", "method"))
        if kind not in ("", "INNER", "OUTER", "CROSS") or method not in ("", "NATURAL"):
            raise unsupported(f"{method or kind} JOIN")
        names = [name_of(each.this if isinstance(each, exp.Column) else each) for each in join.args.get("using") or ()]
        if method:
            names = [name for name, _ in _shown(left.columns) if name in dict(_shown(right.columns))]
        tests, merged = [condition(join.args["on"], scope)] if join.args.get("on") else [], []
        for name in names:
            a, b = find(name, _shown(left.columns)), find(name, _shown(right.columns))
            if not a or not b:
                raise missing(name, right.columns if a else left.columns)
            tests.append(operators.compare("=", a, b).sql)
            a, b = (a, b) if a.type == b.type else unify([a, b])
            merged.append((name, functions.call("coalesce", [a, b]) if side == "FULL" else b if side == "RIGHT" else a))
        star: list[tuple[str, tuple[str, ...]] | Named] = [*merged]
        for first, rest in (*left.star, *right.star):
            if not isinstance(rest, Value):
                own = next(table for table in scope.tables.values() if table.sql == first)
                star.append((first, (*rest, *(n for n in names if n in dict(own.columns) and n not in rest))))
            elif first not in names:
                star.append((first, rest))
        columns = merged + [column for column in left.columns + right.columns if column[0] not in names]
        on = f"{_LINE.format(line_of(join))}{' AND '.join(tests) or 'true'}"
        return _From(f"{left.sql} {side} JOIN {right.sql} ON {on}", columns, star)

    def _source(self, node: exp.Expr, scope: Scope) -> _From:
        named, lateral = node.args.get("alias"), isinstance(node, exp.Lateral)
        inner = node.this if lateral or isinstance(node, exp.Table) else node
        with at(node):
            if isinstance(node, exp.Subquery) and isinstance(node.this, exp.Table) and not named:
                group = self._joined(node.this, node.this.args.get("joins") or [], scope)
                return replace(group, sql=f"({group.sql})")
            if lateral or isinstance(node, exp.Table):
                only(node, "this", "db", "alias", "joins", "ordinality")
            named = named or inner.args.get("alias")
            name = name_of(named.this) if named and named.this else ""
            if function_name(inner):
                name = name or function_name(inner)
                relation = self._function(inner, name, bool(node.args.get("ordinality")), scope)
            elif isinstance(node, exp.Table):
                name, relation = name or name_of(node.this), self._table(node, scope)
            else:
                unseen = Scope(scope.translate, scope.express, scope.outer, scope.ctes)
                query = self.query(inner, scope if lateral else unseen)
                relation = Relation(f"({query.sql})", query.columns)
            extra = (
                [inner.args["offset"]]
                if isinstance(inner, exp.Unnest) and isinstance(inner.args.get("offset"), exp.Identifier)
                else []
            )
            names, columns = _renamed(relation.columns, named, extra)
            alias, columns = self._aliased(columns)
            if name in scope.tables:
                raise Refusal(f"two tables are called {name!r}. Give one an alias.")
            scope.tables[name or alias] = Relation(alias, columns, () if names else relation.key)
            if function_name(inner) and len(columns) == 1:
                scope.scalars[name] = columns[0][1]
            return _From(f"{_LINE.format(line_of(node))}{relation.sql} AS {alias}{names}", columns, [(alias, ())])

    def _table(self, node: exp.Table, scope: Scope) -> Relation:
        if node.db:
            columns, key = self._describe((node.db.lower(), node.name.lower()))
            return Relation(quoting.name(node.db, node.name), [(name, Value("", type)) for name, type in columns], key)
        if name_of(node.this) not in scope.ctes:
            raise Refusal(f"{node.name!r} {NOT_A_TABLE}")
        return scope.ctes[name_of(node.this)]

    def _function(self, node: exp.Expr, alias: str, numbered: bool, scope: Scope) -> Relation:
        name = function_name(node)
        if name not in functions.SETS:
            raise Refusal(f"a model cannot read from {name}(). It may use {', '.join(sorted(functions.SETS))}.")
        arguments = [translate(each, scope) for each in node.expressions]
        if name == "unnest" and len(arguments) > 1:
            arrays = [(name, functions.array(argument)) for argument in arguments]
        else:
            arrays = [(n or alias, functions.apply(name, give, arguments)) for n, give in functions.SETS[name].items()]
        if numbered or node.args.get("offset"):
            lengths = ", ".join(f"len({array.sql})" for _, array in arrays)
            arrays.append(("ordinality", Value(f"generate_series(1, greatest({lengths}))", INT8)))
        columns = [(column, Value(f"unnest({array.sql})", array.type.element)) for column, array in arrays]
        return Relation(f"(SELECT {_listed(columns)})", columns)

    def _aliased(self, columns: list[Named]) -> tuple[str, list[Named]]:
        alias, names = f"mx_t{next(self._numbers)}", [name for name, _ in _shown(columns)]
        if len({name.lower() for name in names}) < len(set(names)):
            raise Refusal("two columns have names that differ only in case. Give one another alias.")
        # The comment tells repeated names apart, so that naming one is ambiguous.
        return alias, [
            (name, Value(f"{alias}.{quoting.name(name)}" + f"/*{n}*/" * (names.count(name) > 1), settled(value).type))
            for n, (name, value) in enumerate(columns)
        ]


def _shown(columns: Sequence[Named]) -> list[Named]:
    return [(name, value) for name, value in columns if value.kind != "excluded"]


def _listed(columns: Sequence[Named]) -> str:
    return ", ".join(f"{value.sql} AS {quoting.name(name)}" for name, value in columns)


def _transposed(rows: Sequence[Sequence[Value]]) -> list[tuple[Value, ...]]:
    if len(set(map(len, rows))) > 1:
        raise Refusal("these rows have different numbers of columns, not counting excluded ones. Give each the same.")
    return list(zip(*rows, strict=True))


def _renamed(columns: list[Named], alias: exp.Expr | None, more: Sequence[exp.Expr] = ()) -> tuple[str, list[Named]]:
    names = [name_of(each) for each in (*(alias.args.get("columns") or () if alias else ()), *more)]
    if not names:
        return "", columns
    if len(names) > len(shown := _shown(columns)):
        raise Refusal(f"there are {len(names)} names for {len(shown)} columns. Remove some.")
    return f"({quoting.names(names)})", [*zip(names, (value for _, value in shown), strict=False), *shown[len(names) :]]


def _target(node: exp.Expr, scope: Scope, outputs: list[Named]) -> Value:
    """A position, an output column's name, or else an expression."""
    plain = node.unnest() if isinstance(node, exp.Paren) else node
    if isinstance(plain, exp.Literal):
        if len(shown := _shown(outputs)) < len(outputs) and not any(node.parent_select.find_all(exp.Star)):  # type: ignore[union-attr]
            raise Refusal("a position cannot be counted past an excluded column. Use the column's name.")
        if not plain.is_int or not 0 < int(plain.name) <= len(shown):
            raise Refusal(f"{plain.name} is not the position of an output column. Correct it.")
        return settled(shown[int(plain.name) - 1][1])
    found = isinstance(plain, exp.Column) and not plain.table and find(name_of(plain.this), outputs)
    return settled(found or translate(node, scope))


def _default_name(node: exp.Expr) -> tuple[str, bool]:
    """The name of a column without an alias, and whether a cast around it leaves that name alone."""
    match node:
        case exp.Alias():
            return name_of(node.args["alias"]), True
        case exp.Column():
            return name_of(node.this), True
        case exp.Paren() | exp.Bracket() | exp.Collate():
            return _default_name(node.this)
        case exp.Subquery() if node.selects:
            return _default_name(node.selects[0])[0], True
        case exp.Cast():
            inner = _default_name(node.this)
            return inner if inner[1] else (type_name(node.args["to"]), False)
        case exp.Case():
            inner = _default_name(node.args.get("default") or exp.Null())
            return inner if inner[1] else ("case", False)
        case exp.Array() | exp.Exists() | exp.CurrentDate() | exp.CurrentTimestamp() | exp.Localtimestamp():
            return node.key.replace("current", "current_"), True
    return function_name(node) or "?column?", bool(function_name(node))
