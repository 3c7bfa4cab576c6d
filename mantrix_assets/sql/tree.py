"""A model's syntax tree, from the parser that will run it, and the rules that confine it."""

import functools
import json
import threading
from collections.abc import Iterator
from typing import Any

import duckdb

from mantrix_assets.errors import ProjectError
from mantrix_assets.sql.functions import FORBIDDEN, JSON_SETS, TABLE_FUNCTIONS

Node = dict[str, Any]
TableName = tuple[str, str]
"""A schema and a table, in lower case."""

TOO_DEEP = "is nested too deeply. Split it into models that use ref()."
NOT_A_TABLE = "is not a table here. Read a stream as raw.NAME or with source(), and a model with ref()."

_parsing = threading.Lock()


class Tree:
    """One SELECT that reads nothing but schema-qualified tables, which the caller must recognise."""

    def __init__(self, sql: str, label: str) -> None:
        self.sql, self.label = sql, label
        self.tables: dict[TableName, Node] = {}
        try:
            self.root = self.parse(sql, label)
            self._confine(self.root, frozenset())
        except RecursionError:
            raise ProjectError(f"{label}: {TOO_DEEP}") from None

    @functools.cached_property
    def nodes(self) -> list[Node]:
        """Each before its children."""
        return list(walk(self.root))

    @functools.cached_property
    def calls(self) -> set[str]:
        return {function_name(node) for node in self.nodes if "function_name" in node}

    def error(self, node: Node, message: str) -> ProjectError:
        return ProjectError(f"{self.label}:{self.line(node)}: {message}")

    def line(self, node: Node) -> int:
        return _line(self.sql, int(node.get("query_location", 0)))

    @staticmethod
    def parse(sql: str, label: str) -> Node:
        query = "SELECT json_serialize_sql(?, skip_null := true, skip_empty := true)"
        with _parsing:
            parsed = json.loads(_parser().execute(query, [sql]).fetchall()[0][0])
        if parsed.get("error_type") == "parser":
            line = _line(sql, int(parsed.get("position", 0)))
            raise ProjectError(f"{label}:{line}: {parsed['error_message']}. Correct the SQL there.")
        if len(parsed.get("statements", ())) != 1:
            pivot = " A PIVOT must list its values with IN (...)." if "pivot" in sql.lower() else ""
            raise ProjectError(f"{label}: a model is exactly one SELECT.{pivot}")
        root: Node = parsed["statements"][0]["node"]
        return root

    def _confine(self, node: Node, ctes: frozenset[str]) -> None:
        for cte in node.get("cte_map", {}).get("map", ()):
            self._confine(cte["value"], ctes)
            ctes |= {cte["key"].lower()}
        kind = node.get("type")
        if kind == "RECURSIVE_CTE_NODE":
            self._confine(node["left"], ctes)
            ctes |= {node["cte_name"].lower()}
        elif kind == "BASE_TABLE":
            path = table_path(node)
            if len(path) == 2:
                self.tables.setdefault((path[0], path[1]), node)
            elif len(path) > 2 or path[0] not in ctes:
                raise self.error(node, f"{node['table_name']!r} {NOT_A_TABLE}")
        elif kind == "TABLE_FUNCTION" and function_name(node["function"]) not in {*TABLE_FUNCTIONS, *JSON_SETS}:
            allowed = ", ".join(sorted(TABLE_FUNCTIONS))
            name = function_name(node["function"])
            raise self.error(node, f"a model cannot read from {name}(). It may use streams, models and {allowed}.")
        elif node.get("class") == "FUNCTION" and function_name(node) in FORBIDDEN:
            raise self.error(node, f"a model cannot call {function_name(node)}(). Remove it.")
        elif kind in ("SHOW_REF", "INSERT_QUERY_NODE", "UPDATE_QUERY_NODE", "DELETE_QUERY_NODE"):
            raise ProjectError(f"{self.label}: a model is exactly one SELECT.")
        for child in children({key: value for key, value in node.items() if key != "cte_map"}):
            self._confine(child, ctes)


def _line(sql: str, place: int) -> int:
    return sql.encode()[: min(place, len(sql) * 4)].count(b"\n") + 1


@functools.cache
def _parser() -> duckdb.DuckDBPyConnection:
    return duckdb.connect(config={"enable_external_access": False, "threads": 1})


def table_path(node: Node) -> list[str]:
    return [part.lower() for part in node["qualified_name"]["path"]]


def function_name(node: Node) -> str:
    return str(node.get("function_name", "")).lower()


def children(value: Any) -> Iterator[Node]:
    for child in value.values() if isinstance(value, dict) else value:
        if isinstance(child, dict):
            yield child
        elif isinstance(child, list):
            yield from children(child)


def walk(node: Node) -> Iterator[Node]:
    waiting = [node]
    while waiting:
        yield (current := waiting.pop())
        waiting.extend(children(current))
