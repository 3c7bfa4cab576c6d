"""What a model's form proves about it. Each trait is false unless it is certain."""

from collections.abc import Collection
from dataclasses import dataclass

from mantrix_assets.sql import functions
from mantrix_assets.sql.macros import MACROS
from mantrix_assets.sql.tree import Node, Tree, function_name

_CHAIN = {"SELECT_NODE", "BASE_TABLE", "SUBQUERY", "ORDER_MODIFIER"}
_STRUCTURE = ("from_table", "query_node", "node")
_ROW_CLASSES = {
    *("BETWEEN", "CASE", "CAST", "COLLATE", "COLUMN_REF", "COMPARISON", "CONJUNCTION", "CONSTANT"),
    *("FUNCTION", "LAMBDA", "OPERATOR", "STAR", "TYPE"),
}


@dataclass(frozen=True)
class Traits:
    stable: bool
    """The same streams give the same output, load stamps aside."""
    row_by_row: bool
    """Each output row depends on one source row alone."""
    one_per_row: bool
    """It returns one row for each source row."""
    order_sensitive: bool
    """The order in which rows arrive may change a value."""


def traits_of(trees: Collection[Tree], stamps: Collection[int], uses_floats: bool, streams: int) -> Traits:
    nodes = [node for tree in trees for node in [{"node": tree.root}, *tree.nodes] if id(node) not in stamps]
    calls = {_call(node) for node in nodes if node.get("class") in ("FUNCTION", "COLUMN_REF")} - {"", *MACROS}
    classes = {node["class"] for node in nodes if "class" in node}
    clauses = {key for node in nodes for key in node}
    parts = [node[key] for node in nodes for key in _STRUCTURE if key in node]
    parts += [modifier for node in nodes for modifier in node.get("modifiers", ())]
    chain = (
        streams == 1
        and all(part["type"] in _CHAIN for part in parts)
        and all(node.get("aggregate_handling", "STANDARD_HANDLING") == "STANDARD_HANDLING" for node in nodes)
        and not clauses & {"group_expressions", "group_sets", "having", "qualify", "sample"}
    )
    names = {name for tree in trees for name in tree.calls}
    casts_to_float = any(
        str(node.get("type_name")).upper() in ("DOUBLE", "FLOAT", "FLOAT4", "FLOAT8", "REAL") for node in nodes
    )
    known = functions.IMMUTABLE | functions.AGGREGATES | functions.TABLE_FUNCTIONS
    return Traits(
        stable=calls <= known and "sample" not in clauses,
        row_by_row=chain and classes <= _ROW_CLASSES and calls <= functions.IMMUTABLE,
        one_per_row=chain
        and "where_clause" not in clauses
        and classes <= _ROW_CLASSES | {"WINDOW"}
        and calls <= functions.IMMUTABLE | functions.VOLATILE,
        order_sensitive=bool(
            names & functions.ORDER_SENSITIVE
            or (names & functions.FLOAT_SUMS and (uses_floats or casts_to_float or names & functions.GIVE_FLOATS))
        ),
    )


def _call(node: Node) -> str:
    if node["class"] == "COLUMN_REF":
        # The parser takes `current_date` and its like for columns.
        name = node["column_names"][-1].lower()
        return name if name in functions.VOLATILE and name.startswith(("current_", "local")) else ""
    if function_name(node) == "age" and len(node.get("arguments", ())) < 2:
        return "now"
    return function_name(node)
