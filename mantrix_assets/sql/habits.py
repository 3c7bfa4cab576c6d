"""PostgreSQL's JSON and text habits in DuckDB's dialect. A model that has none of them is left as it is."""

from mantrix_assets.sql.edits import Edits
from mantrix_assets.sql.functions import JSON_SETS, REWRITE_JSON
from mantrix_assets.sql.tree import Node, Tree, function_name

_CALLS = {
    "btrim": "mx_btrim",
    "initcap": "mx_initcap",
    "to_jsonb": "mx_to_jsonb",
    "jsonb_array_length": "mx_json_length",
}
_CALLS |= {"jsonb_extract_path": "mx_json_path", "jsonb_extract_path_text": "mx_json_path_text"}
_CALLS |= {name: f"unnest {macro}" for name, macro in JSON_SETS.items()}
for _json in ("json", "jsonb"):
    _CALLS |= {
        f"{_json}_typeof": "mx_json_typeof",
        f"{_json}_build_object": "json_object",
        f"{_json}_build_array": "json_array",
        f"{_json}_agg": "to_json list",
        f"{_json}_object_agg": "json_group_object",
    }
_EXTRACTIONS = {
    **dict.fromkeys(("json_extract", "json_extract_path"), "mx_json"),
    **dict.fromkeys(("->>", "json_extract_string", "json_extract_path_text"), "mx_json_text"),
}
_TAKE_LAMBDAS = {f"{kind}_{verb}" for kind in ("list", "array") for verb in ("apply", "filter", "reduce", "transform")}
_TRUTHS = ("COMPARISON", "CONJUNCTION", "BETWEEN")


def with_habits(tree: Tree) -> Tree:
    nodes = [node for node in tree.nodes if _is_arrow(node) or ("function_name" in node and _replacement(node))]
    if not nodes:
        return tree
    if any(_is_arrow(node) and any(map(_is_truth, (node["lhs"], node["expr"]))) for node in nodes):
        return _rewritten(*_with_tight_arrows(tree))
    return _rewritten(tree, set())


def _with_tight_arrows(tree: Tree) -> tuple[Tree, set[int]]:
    """DuckDB reads `doc -> 'a' = 1` as `doc -> ('a' = 1)`. Read as `->>`, the arrow binds as in PostgreSQL.
    Also gives the places of those arrows."""
    edits, text = Edits(tree), tree.sql.encode()
    places = [at for at in edits.starts if text[at : at + 2] == b"->" and text[at : at + 3] != b"->>"]
    for at in places:
        edits.replace(at, at + 2, "->>")
    return Tree(edits.applied(), tree.label), {at + earlier for earlier, at in enumerate(places)}


def _rewritten(tree: Tree, single_arrows: set[int]) -> Tree:
    edits = Edits(tree)
    for node in tree.nodes:
        if node.get("type") == "TABLE_FUNCTION" and _replacement(node["function"]):
            if "column_name_alias" not in node:
                raise tree.error(node, "name this function's column, as in AS items(item).")
            node["function"] |= {"query_location": node["query_location"], "query_location_length": 1}
        if function_name(node) in _TAKE_LAMBDAS and any(map(_is_arrow, _operands(node)[1:2])):
            raise tree.error(node, "-> reads JSON. Write a lambda as `lambda x: x + 1`.")
        name = function_name(node)
        if _is_arrow(node) or name == "->>":
            left, right = _operands(node)
            arrow = edits.find_token(edits.span(left)[1], "->")
            gives_json = _is_arrow(node) or arrow in single_arrows
            if _gives_list(right):
                if arrow in single_arrows:
                    raise tree.error(node, "-> binds loosely here. Put it in parentheses with its two sides.")
                continue
            edits.wrap(node, "mx_json(" if gives_json else "mx_json_text(", ")")
            edits.replace(arrow, arrow + (2 if _is_arrow(node) else 3), ",")
        elif found := _replacement(node):
            outer, _, inner = found.rpartition(" ")
            if outer:
                edits.wrap(node, f"{outer}(", ")")
            at = edits.find_token(node["query_location"], name)
            edits.replace(at, at + len(name), inner)
    return Tree(edits.applied(), tree.label)


def _replacement(node: Node) -> str | None:
    """The function that stands in for a call, after any that goes around it."""
    if not (name := function_name(node)):
        return None
    operands = _operands(node)
    if name in ("encode", "decode"):
        format = operands[-1].get("literal", {}).get("text", "") if len(operands) == 2 else ""
        return f"mx_{name}" if format.lower() in ("hex", "base64", "escape") else None
    if name == "array_to_string" and len(operands) == 3:
        return "mx_join_with_nulls"
    if name in _EXTRACTIONS and operands and (name == "->>" or not _gives_list(operands[-1])):
        return _EXTRACTIONS[name]
    return _CALLS.get(name)


def _operands(node: Node) -> list[Node]:
    if _is_arrow(node):
        return [node["lhs"], node["expr"]]
    return [argument["expression"] for argument in node.get("arguments", ()) if "expression" in argument]


def _is_arrow(node: Node) -> bool:
    return node.get("syntax_type") == "SINGLE_ARROW"


def _is_truth(node: Node) -> bool:
    return node["class"] in _TRUTHS or node["type"].startswith(("OPERATOR_IS", "OPERATOR_NOT", "COMPARE_"))


def _gives_list(path: Node) -> bool:
    text = path.get("literal", {}).get("text", "")
    return (
        function_name(path) == "list_value" or path["type"] == "ARRAY_CONSTRUCTOR" or (text[:1] == "$" and "*" in text)
    )


def inexact_json(trees: list[Tree], reads_fields: bool) -> set[str]:
    """The types of the columns whose JSON DuckDB might parse itself, reading fractions into doubles."""
    nodes = [node for tree in trees for node in tree.nodes]
    if any(tree.calls & REWRITE_JSON for tree in trees) or any(map(_is_arrow, nodes)):
        return {"JSON", "JSON[]", "VARCHAR"}
    types = {str(node["type_name"]).upper() for node in nodes if "type_name" in node}
    indexes = any(node.get("type") in ("ARRAY_EXTRACT", "STRUCT_EXTRACT") for node in nodes)
    if reads_fields or indexes or types & {"LIST", "ARRAY", "STRUCT", "MAP", "VARIANT"}:
        return {"JSON", "JSON[]", *["VARCHAR"] * bool(types & {"JSON", "JSONB"})}
    return set()
