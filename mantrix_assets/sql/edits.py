"""Changes to a model's text that leave every line where it was."""

import itertools
from collections.abc import Iterator
from typing import Any

import duckdb

from mantrix_assets.errors import ProjectError
from mantrix_assets.sql.tree import Node, Tree, walk

_PLACES = ("query_location", "query_location_length", "alias")
_REACH = 12


class Edits:
    """Places are counted in bytes, as the tree counts them."""

    def __init__(self, tree: Tree) -> None:
        self._tree, self._text = tree, tree.sql.encode()
        self._changes: list[tuple[int, int, int, str]] = []
        self._starts: list[int] = []

    def replace(self, start: int, end: int, text: str) -> None:
        self._changes.append((start, 2**32, end, text))

    def wrap(self, node: Node, before: str, after: str) -> None:
        """Of two wrappings of one node, the earlier is the outer."""
        start, end = self.span(node)
        order = len(self._changes) + 1
        self._changes += [(start, order, start, f" {before}"), (end, -order, end, f"{after} ")]

    def find_token(self, start: int, token: str) -> int:
        """The first token from a place on that begins so."""
        wanted = token.encode()
        return next(at for at in self.starts if at >= start and self._text[at : at + len(wanted)].lower() == wanted)

    @property
    def starts(self) -> list[int]:
        if not self._starts:
            # With letters for all that is not ASCII, places are the same in bytes and in characters.
            plain = bytes(byte if byte < 128 else ord("x") for byte in self._text).decode()
            self._starts = [*(at for at, _ in duckdb.tokenize(plain)), len(self._text)]
        return self._starts

    def span(self, node: Node) -> tuple[int, int]:
        """The tree locates only some tokens of an expression. Its text is the nearest that parses to the same."""
        placed = [each for each in walk(node) if each.get("query_location", 2**63) < len(self._text)]
        low = min((each["query_location"] for each in placed), default=0)
        high = max((each["query_location"] + max(each["query_location_length"], 1) for each in placed), default=0)
        for start, end in self._spans_around(low, high):
            try:
                found = Tree.parse(f"SELECT {self._text[start:end].decode()}", "").get("select_list", [])
            except ProjectError:
                continue
            if len(found) == 1 and not found[0].get("alias") and shape(found[0]) == shape(node):
                return start, end
        raise self._tree.error(node, "this expression is too intricate to compute exactly. Name it in a CTE first.")

    def _spans_around(self, low: int, high: int) -> Iterator[tuple[int, int]]:
        starts = [at for at in self.starts if at <= low][::-1]
        ends = [at for at in self.starts if at >= high]
        for left, right in sorted(itertools.product(range(_REACH), repeat=2), key=sum):
            if left < len(starts) and right < len(ends):
                inside = bytes(self._text[at] for at in self.starts if starts[left] <= at < ends[right])
                if inside.count(b"(") == inside.count(b")"):
                    yield starts[left], ends[right]

    def applied(self) -> str:
        pieces, done = [], 0
        for start, _, end, text in sorted(self._changes):
            pieces += [self._text[done:start], text.encode()]
            done = end
        return b"".join([*pieces, self._text[done:]]).decode()


def shape(value: Any) -> Any:
    """A node without its place in the text."""
    if isinstance(value, dict):
        return {key: shape(child) for key, child in value.items() if key not in _PLACES}
    return [shape(child) for child in value] if isinstance(value, list) else value
