"""Keeps DuckDB from rounding a decimal that the model never asked it to round."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

from mantrix_assets import quoting
from mantrix_assets.connectors.assignment import family
from mantrix_assets.connectors.destination import Field
from mantrix_assets.errors import ProjectError
from mantrix_assets.sql import macros
from mantrix_assets.sql.edits import Edits, shape
from mantrix_assets.sql.tree import Node, Tree, function_name, walk
from mantrix_assets.staging.session import Cursor

_FLOAT_SCALE, _TEXT_SCALE, _FACTOR_SCALE = 20, 18, 12
_MERGES = ("CASE_EXPR", "OPERATOR_COALESCE", "SET_OPERATION_NODE", "EXPRESSION_LIST", "ARRAY_CONSTRUCTOR")
_MERGING_FUNCTIONS = ("greatest", "least", "if", "ifnull", "list_value")


def widened(field: Field) -> Field:
    """Digits that were counted in today's rows are no limit, and must not be taken for one."""
    type = re.sub(r"^DECIMAL\(\d+", "DECIMAL(38", field.type)
    return field if type == field.type else replace(field, type=type, sql=f"CAST({field.sql} AS {type})")


def at_risk(trees: list[Tree], uses_unsized: bool) -> bool:
    """`uses_unsized` says that they compute with a source's numeric that declares no digits."""
    return any(_bare_decimals(tree) or (uses_unsized and _merges(tree)) for tree in trees)


def _merges(tree: Tree) -> bool:
    return any(node.get("type") in _MERGES or function_name(node) in _MERGING_FUNCTIONS for node in tree.nodes)


def _bare_decimals(tree: Tree) -> list[Node]:
    """To DuckDB, a DECIMAL without digits has three decimals."""
    return [node for node in tree.nodes if node.get("type_name") == "DECIMAL" and "children" not in node]


def unrounded(cursor: Cursor, tree: Tree) -> str:
    """The SQL, with each bare cast to numeric sized for what it casts. The tables must exist."""
    bare = {id(node) for node in _bare_decimals(tree)}
    casts = [node for node in tree.nodes if id(node.get("type_expr")) in bare]
    if len(casts) < len(bare):
        raise tree.error(
            _bare_decimals(tree)[0], "this numeric would have three decimals. Give its digits, as in numeric(18,6)."
        )
    if not casts:
        return tree.sql
    cursor.run(f"DESCRIBE {tree.sql}")
    # Equal casts must stay equal, or GROUP BY would not match them.
    shapes = [shape(cast["child"]) for cast in casts]
    probes = [f"mx_probe_{shapes.index(each)}" for each in shapes]
    probing = Edits(tree)
    for cast, probe in zip(casts, probes, strict=True):
        probing.wrap(cast["child"], f"struct_extract(struct_pack({probe} := ", f"), '{probe}')")
    types = dict(re.findall(r'"(mx_probe_\d+)","second":\{"id":"(\w+)"', _plan(cursor, probing.applied())))
    calls = [
        (function_name(node), [each.get("expression") for each in node.get("arguments", ())]) for node in tree.nodes
    ]
    edits = Edits(tree)
    for cast, probe in zip(casts, probes, strict=True):
        given, place = types.get(probe, "VARCHAR"), cast["type_expr"]
        start, end = place["query_location"], place["query_location"] + place["query_location_length"]
        if given == "DECIMAL":
            wanted = None
        elif family(given) == "integer":
            # With 38 digits, DuckDB would round whatever meets it in a CASE to a whole number.
            wanted = "DECIMAL(28,0)"
        else:
            is_factor = any(
                name == "*" and cast in given_to and all(each in casts for each in given_to) for name, given_to in calls
            )
            is_rounded = any(name == "round" and _rounds(given_to, cast) for name, given_to in calls)
            scale = _FACTOR_SCALE if is_factor else _FLOAT_SCALE if given in ("DOUBLE", "FLOAT") else _TEXT_SCALE
            wanted = f"DECIMAL(38,{scale})"
            edits.wrap(cast["child"], "mx_unrounded(", f", {'NULL' if is_rounded else scale})")
        if wanted:
            edits.replace(start, end, wanted)
        else:
            _remove(edits, cast, tree.sql.encode(), end)
    cursor.run(macros.creation(["mx_unrounded"]))
    return edits.applied()


def _rounds(arguments: list[Node], cast: Node) -> bool:
    """Whether round() keeps fewer decimals of the cast than the cast does."""
    places = [each.get("literal", {}).get("text", "") for each in arguments[1:]]
    return arguments[:1] == [cast] and all(each.isdigit() and int(each) < _FACTOR_SCALE for each in places)


def _remove(edits: Edits, cast: Node, text: bytes, end: int) -> None:
    start = cast["query_location"]
    is_suffix = text[start : start + 2] == b"::"
    if not is_suffix:
        edits.replace(start, edits.find_token(start, "("), "")
        start = max(at for at in edits.starts if at < cast["type_expr"]["query_location"])
    edits.replace(start, end, " " + "\n" * text[start:end].count(b"\n"))


def check_merges(cursor: Cursor, tree: Tree, sql: str, trees: list[Tree]) -> None:
    """Where decimals meet in a CASE, COALESCE or UNION and 38 digits cannot hold both, DuckDB drops decimals."""
    nodes = [node for each in trees for node in each.nodes]
    if not any(map(_merges, trees)):
        return
    asked = {
        tuple(int(size["literal"]["text"]) for size in node["children"])
        for node in nodes
        if node.get("type_name") == "DECIMAL" and "children" in node
    }
    for given, wanted in _narrowings(json.loads(_plan(cursor, sql))):
        if (38, wanted) not in asked and (wanted or (38,) not in asked):
            raise ProjectError(
                f"{tree.label}: a CASE, COALESCE or UNION would round a number with {given} decimals to {wanted}. "
                f"Cast its branches to one type, such as numeric(38,{given})."
            )


def _narrowings(plan: Node) -> Iterator[tuple[int, int]]:
    for node in walk(plan):
        if (
            node.get("type") == "OPERATOR_CAST"
            and (wanted := node["return_type"].get("type_info", {})).get("width") == 38
        ):
            (child,) = node["children"]
            given = child["return_type"].get("type_info", {}).get("scale", 0)
            if isinstance(units := child.get("value", {}).get("value"), int):
                given = -int(Decimal(units).scaleb(-given).normalize().as_tuple().exponent)
            if given > wanted.get("scale", 0):
                yield given, wanted.get("scale", 0)


def _plan(cursor: Cursor, sql: str) -> str:
    options = "skip_null := true, skip_empty := true, optimize := false"
    return str(cursor.row(f"SELECT json_serialize_plan({quoting.text(sql)}, {options})")[0])
