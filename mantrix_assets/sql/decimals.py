"""Keeps DuckDB from rounding a decimal that the model never asked it to round."""

import json
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from mantrix_assets import quoting
from mantrix_assets.connectors.assignment import family
from mantrix_assets.connectors.destination import Field
from mantrix_assets.errors import ProjectError
from mantrix_assets.sql import macros
from mantrix_assets.sql.edits import Edits, shape
from mantrix_assets.sql.tree import Node, Tree, function_name, walk
from mantrix_assets.staging.session import Cursor

_FLOAT_SCALE, _TEXT_SCALE, _FACTOR_SCALE = 20, 18, 12


class _Narrowing(NamedTuple):
    """A cast in a plan that drops decimals."""

    place: tuple[int, int]
    given: int
    wanted: int


def widened(field: Field) -> Field:
    """Digits that were counted in today's rows are no limit, and must not be taken for one."""
    type = re.sub(r"^DECIMAL\(\d+", "DECIMAL(38", field.type)
    return field if type == field.type else replace(field, type=type, sql=f"CAST({field.sql} AS {type})")


def at_risk(trees: Iterable[Tree], used_types: Iterable[str]) -> bool:
    """Whether they may compute with a decimal: that of a column, a cast or a constant."""
    texts = (*used_types, *(tree.sql for tree in trees))
    return any(re.search(r"\bdec|numeric|\.\d", text, re.IGNORECASE) for text in texts)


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


def check_merges(cursor: Cursor, tree: Tree) -> None:
    """Where decimals must share a type, as in a CASE or a UNION, and 38 digits cannot hold both, DuckDB drops
    decimals. The tables must exist."""
    plan = _plan(cursor, tree.sql)
    if plan.startswith('{"error":true'):
        cursor.run(f"DESCRIBE {tree.sql}")
        raise ProjectError(f"{tree.label}: cannot be checked for rounding. Simplify it, or use `dialect: postgres`.")
    asked = {
        (_place(cast), "".join(size["literal"]["text"] for size in type.get("children", ())[1:]) or "0")
        for cast in tree.nodes
        for type in walk(cast.get("type_expr", {}))
        if type.get("type_name") == "DECIMAL"
    }
    unasked = {each for each in _narrowings(plan) if (each.place, str(each.wanted)) not in asked}
    for table in tree.tables if unasked else ():
        # The plan holds those of the streams and refs too, which answer for their own casts.
        unasked -= set(_narrowings(_plan(cursor, f"FROM {quoting.name(*table)}")))
    if unasked:
        _, given, wanted = min(unasked)
        raise ProjectError(
            f"{tree.label}: a CASE, COALESCE, UNION, list or the like would round a number with {given} decimals to "
            f"{wanted}. Cast the values that meet there to one type, such as numeric(38,{given})."
        )


def _place(node: Node) -> tuple[int, int]:
    return node.get("query_location", 0), node.get("query_location_length", 0)


def _narrowings(plan: str) -> Iterator[_Narrowing]:
    for node in walk(json.loads(plan)) if '"width":38' in plan else ():
        if node.get("type") == "OPERATOR_CAST":
            (child,) = node["children"]
            constant = child.get("value", {})
            for given, wanted in _scales(constant.get("type") or child.get("return_type", {}), node["return_type"]):
                if isinstance(units := constant.get("value"), int):
                    given = len(str(abs(units)).zfill(given + 1)[-given:].rstrip("0")) if given else 0
                if given > wanted:
                    yield _Narrowing(_place(node), given, wanted)


def _scales(given: Node, wanted: Node) -> Iterator[tuple[int, int]]:
    """The scale before and after a cast, for each decimal of 38 digits in its result."""
    before, after = given.get("type_info", {}), wanted.get("type_info", {})
    if after.get("width") == 38:
        yield before.get("scale", 0), after.get("scale", 0)
    elif "child_type" in after:
        yield from _scales(before.get("child_type", {}), after["child_type"])
    fields = {each.get("first", "").lower(): each["second"] for each in after.get("child_types", ())}
    for index, each in enumerate(before.get("child_types", ())):
        # Fields meet by name, and unnamed ones by position.
        name, others = each.get("first", "").lower(), after.get("child_types", [])[index:]
        other = fields[name] if name and name in fields else others[0]["second"] if others else {}
        yield from _scales(each["second"], other)


def _plan(cursor: Cursor, sql: str) -> str:
    options = "skip_null := true, skip_empty := true, optimize := false"
    return str(cursor.row(f"SELECT json_serialize_plan({quoting.text(sql)}, {options})")[0])
