"""Which source column each output column repeats, and which source columns a model computes with.

Where the tree leaves doubt, a column counts as computed with and has no origin.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from mantrix_assets.sql.functions import LOAD_STAMPS
from mantrix_assets.sql.tree import Node, TableName, Tree, children, function_name, table_path, walk

Origin = tuple[TableName, str]
STAMP: Origin = (("", ""), "now")


@dataclass(frozen=True)
class Output:
    name: str | None
    """None where only DuckDB knows it; it may then stand for several columns."""
    origin: Origin | None = None
    from_star: bool = False
    hidden: bool = False
    """Excluded: it can be named, but `*` does not bring it in."""

    def is_called(self, name: str) -> bool:
        return self.name is not None and self.name.lower() == name.lower()


@dataclass
class _Scope:
    outer: "_Scope | None"
    tables: list[tuple[str, list[Output]]] = field(default_factory=list)
    columns: list[Output] = field(default_factory=list)
    """What `*` gives."""
    aliases: list[Output] = field(default_factory=list)


_Ctes = Mapping[str, list[Output]]


class Lineage:
    def __init__(self, streams: Mapping[TableName, list[Output]], views: Mapping[TableName, Tree]) -> None:
        """`views` come after those that they read."""
        self.used: set[Origin] = set()
        self.named_hidden: set[Origin] = set()
        self.reads_fields = False
        """A dotted name may take a field out of a column."""
        self.stamps: set[int] = set()
        """The `id` of each node that is a bare now() in a select list."""
        self.tables = dict(streams)
        for name, tree in views.items():
            self.tables[name] = self._query(tree.root, {}, None)

    def _use(self, outputs: Iterable[Output]) -> None:
        self.used.update(each.origin for each in outputs if each.origin and not each.hidden)

    def _computed(self, outputs: Sequence[Output], names: Sequence[str] = ()) -> list[Output]:
        self._use(outputs)
        visible = [Output(each.name, from_star=each.from_star) for each in outputs if not each.hidden]
        return [*map(Output, names), *visible[len(names) :]]

    def _query(self, node: Node, ctes: _Ctes, outer: _Scope | None) -> list[Output]:
        for cte in node.get("cte_map", {}).get("map", ()):
            outputs = self._query(cte["value"]["query_node"], ctes, outer)
            names = cte["value"].get("aliases")
            ctes = {**ctes, cte["key"].lower(): self._computed(outputs, names) if names else outputs}
        if node["type"] == "SELECT_NODE":
            return self._select(node, ctes, outer)
        first, *others = node.get("children") or [node["left"], node["right"]]
        outputs = self._computed(self._query(first, ctes, outer))
        if "cte_name" in node:
            ctes = {**ctes, node["cte_name"].lower(): outputs}
        for other in others:
            self._use(self._query(other, ctes, outer))
        self._expression({"clauses": node.get("modifiers", [])}, ctes, _Scope(outer))
        return outputs

    def _select(self, node: Node, ctes: _Ctes, outer: _Scope | None) -> list[Output]:
        scope = _Scope(outer)
        scope.columns = self._from(node["from_table"], ctes, scope)
        outputs: list[Output] = []
        for item in node["select_list"]:
            outputs += self._item(item, ctes, scope)
            scope.aliases = [each for each in outputs if not each.hidden]
        visible = scope.aliases
        modifiers = node.get("modifiers", [])
        ordinals = [*node.get("group_expressions", ())]
        ordinals += [order["expression"] for each in modifiers for order in each.get("orders", ())]
        ordinals += [target for each in modifiers for target in each.get("distinct_on_targets", ())]
        distinct = any(m["type"] == "DISTINCT_MODIFIER" and "distinct_on_targets" not in m for m in modifiers)
        if distinct or node["aggregate_handling"] != "STANDARD_HANDLING":
            self._use(visible)
        for ordinal in ordinals:
            for number in (part["literal"] for part in walk(ordinal) if part.get("class") == "CONSTANT"):
                if number["kind"] == "INTEGER":
                    position = int(number["text"])
                    certain = all(each.name for each in visible[:position])
                    self._use(visible[position - 1 : position] if certain else visible)
        rest = {key: value for key, value in node.items() if key not in ("cte_map", "select_list", "from_table")}
        self._expression({"clauses": [*children(rest)]}, ctes, scope)
        return outputs

    def _item(self, item: Node, ctes: _Ctes, scope: _Scope) -> list[Output]:
        alias, names = item.get("alias"), item.get("column_names", [])
        if item["class"] == "STAR" and not item["columns"] and not alias:
            return self._star(item, ctes, scope)
        is_field = len(names) > 2 and (self._table(names[0], scope) or self._lookup(names[:1], scope))
        if item["class"] == "COLUMN_REF" and not is_field and len(found := self._lookup(names, scope)) == 1:
            return [Output(alias or names[-1], found[0].origin)]
        if [name.lower() for name in names] == ["current_timestamp"] or function_name(item) in LOAD_STAMPS:
            self.stamps.add(id(item))
            return [Output(alias, STAMP)]
        self._expression(item, ctes, scope)
        widens = any(part.get("class") == "STAR" or function_name(part) == "unnest" for part in walk(item))
        return [Output(None if widens else alias or (names[-1] if names else None))]

    def _star(self, star: Node, ctes: _Ctes, scope: _Scope) -> list[Output]:
        columns = scope.columns
        if relation := star.get("relation_name"):
            columns = self._table(relation, scope) or self._fields(relation, ctes, scope)
        excluded = [found for name in star.get("exclude_list", ()) for found in self._named(name, columns)]
        for entry in star.get("qualified_exclude_list", ()):
            excluded += self._named(entry["column"], self._table(entry["table"], scope))
        gone = {(each.name, each.origin) for each in excluded}
        kept = [each for each in columns if (each.name, each.origin) not in gone]
        if len(kept) + len(excluded) != len(columns):
            kept = [*self._computed(columns), Output(None)]
        columns = kept
        for entry in star.get("replace_list", ()):
            self._expression(entry["value"], ctes, scope)
            if len(self._named(entry["key"], columns)) > 1:
                columns = [*self._computed(columns), Output(None)]
            columns = [Output(each.name) if each.is_called(entry["key"]) else each for each in columns]
        for entry in star.get("rename_list", ()):
            old = entry["key"]["column"]
            if len(self._named(old, columns)) > 1:
                return [*self._computed(columns), Output(None)]
            columns = [Output(entry["value"], each.origin) if each.is_called(old) else each for each in columns]
        return columns

    def _fields(self, name: str, ctes: _Ctes, scope: _Scope) -> list[Output]:
        self._expression({"column_names": [name]}, ctes, scope)
        return [Output(None)]

    def _from(self, node: Node, ctes: _Ctes, scope: _Scope) -> list[Output]:
        alias, earlier = node.get("alias", ""), len(scope.tables)
        if node["type"] == "JOIN":
            columns = self._join(node, ctes, scope)
            if alias:
                del scope.tables[earlier:]
        elif node["type"] == "BASE_TABLE":
            path = table_path(node)
            columns = ctes.get(path[0], []) if len(path) == 1 else self.tables[path[0], path[1]]
            alias = alias or path[-1]
        elif node["type"] == "SUBQUERY":
            columns = self._query(node["subquery"]["node"], ctes, scope)
            unnamed = sum(name.startswith("unnamed_subquery") for name, _ in scope.tables)
            alias = alias or f"unnamed_subquery{unnamed + 1 if unnamed else ''}"
        elif node["type"] == "EMPTY":
            columns = []
        else:
            inner = _Scope(scope)
            if "source" in node:
                self._use(self._from(node["source"], ctes, inner))
            self._expression({key: value for key, value in node.items() if key != "source"}, ctes, inner)
            columns = [Output(None)]
        if names := node.get("column_name_alias"):
            columns = self._computed(columns, names)
        if alias or node["type"] != "JOIN":
            columns = self._distinct(columns)
            scope.tables.append((alias.lower(), columns))
        return columns

    def _distinct(self, columns: list[Output]) -> list[Output]:
        """DuckDB gives repeated names a suffix, which may displace another name."""
        names = [each.name.lower() for each in columns if each.name and not each.hidden]
        repeated = tuple(name for name, count in Counter(names).items() if count > 1)
        if not repeated and all(each.name for each in columns):
            return columns
        # A column whose name is not known may repeat any other.
        doubtful = repeated if len(names) == sum(not each.hidden for each in columns) else ("",)
        return [
            self._computed([each])[0] if not each.hidden and (each.name or "").lower().startswith(doubtful) else each
            for each in columns
        ]

    def _join(self, node: Node, ctes: _Ctes, scope: _Scope) -> list[Output]:
        left = self._from(node["left"], ctes, scope)
        visible_tables = len(scope.tables)
        right = self._from(node["right"], ctes, scope)
        self._expression({key: value for key, value in node.items() if key not in ("left", "right")}, ctes, scope)
        shared = node.get("using_columns", [])
        if node["ref_type"] not in ("REGULAR", "CROSS", "POSITIONAL", "ASOF"):
            self._use(left + right)
        if node["ref_type"] == "NATURAL":
            shared = [a.name for a in left if a.name and not a.hidden and any(b.is_called(a.name) for b in right)]
        for name in shared:
            self._use(self._named(name, left) + self._named(name, right))
            right = [each for each in right if not each.is_called(name)]
            if node["join_type"] not in ("INNER", "LEFT", "SEMI", "ANTI"):
                left = [Output(each.name) if each.is_called(name) else each for each in left]
        if node["join_type"] in ("SEMI", "ANTI"):
            del scope.tables[visible_tables:]
            return left
        return left + right

    def _expression(self, node: Node, ctes: _Ctes, scope: _Scope) -> None:
        """Marks all that an expression reads as used."""
        kind = node.get("class")
        if kind == "SUBQUERY":
            outputs = self._query(node["subquery"]["node"], ctes, scope)
            if node["subquery_type"] not in ("EXISTS", "NOT_EXISTS"):
                self._use(outputs)
            self._expression(node.get("child", {}), ctes, scope)
            return
        if kind in ("STAR", "POSITIONAL_REFERENCE"):
            self._use(each for _, columns in scope.tables for each in columns)
        # `name.upper()` is a call on a column, and `a.b` may be a field of a struct.
        names = node.get("column_names") or node.get("qualified_name", {}).get("path", [])[:-1]
        current: _Scope | None = scope
        while names and current:
            found = [each for size in range(len(names)) for each in self._lookup(names[: size + 1], current)]
            whole_row = [] if found else self._table(names[-1], current)
            self.reads_fields |= any(
                self._lookup(names[:size], current) or any(each.is_called(names[0]) for each in current.aliases)
                for size in range(1, len(names))
            )
            # An earlier output may also be called `alias.name`.
            spelled = names[:2] if names[0].lower() == "alias" else names[:1]
            self._use([*found, *whole_row, *(each for each in current.aliases if any(map(each.is_called, spelled)))])
            current = None if found and len(names) == 1 else current.outer
        for child in children(node):
            self._expression(child, ctes, scope)

    def _lookup(self, names: Sequence[str], scope: _Scope) -> list[Output]:
        if len(names) == 1:
            return self._named(names[0], [each for _, columns in scope.tables for each in columns])
        return self._named(names[-1], self._table(names[-2], scope))

    def _named(self, name: str, columns: Sequence[Output]) -> list[Output]:
        found = [each for each in columns if each.is_called(name)]
        found = [each for each in found if not each.hidden] or found
        self.named_hidden.update(each.origin for each in found if each.hidden and each.origin)
        return [replace(each, hidden=False) for each in found]

    @staticmethod
    def _table(alias: str, scope: _Scope) -> list[Output]:
        return [each for name, columns in scope.tables if name == alias.lower() for each in columns]
