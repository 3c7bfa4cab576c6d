"""Where the next incremental read starts."""

import time
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from bson import json_util

from mantrix_assets.connectors.mongodb.decoding import decode
from mantrix_assets.connectors.mongodb.elements import BSON_KIND, Elements, Kind
from mantrix_assets.connectors.mongodb.encoding import JSON_OPTIONS
from mantrix_assets.connectors.mongodb.pages import Page
from mantrix_assets.connectors.source import Notice, Position

# MongoDB compares a value only with others of its bracket.
_BRACKETS = {
    **dict.fromkeys((Kind.int, Kind.long, Kind.wideLong, Kind.double, Kind.decimal), "number"),
    **{kind: kind.name for kind in (Kind.date, Kind.objectId, Kind.string, Kind.timestamp, Kind.uuid)},
}


def bound(position: str) -> Any:
    return json_util.loads(position, json_options=JSON_OPTIONS)


class HighWater:
    """The greatest value of the cursor among the documents read."""

    def __init__(self, stream: str, cursor: str, since: str | None) -> None:
        self._stream, self._cursor, self._since = stream, cursor, since
        self._began = time.time()
        self._counts: Counter[str] = Counter()
        self._greatest: dict[str, tuple[Any, Any]] = {}
        self._documents = 0

    def add(self, page: Page) -> None:
        self._documents += page.size
        for kind, elements in page.fields.get(self._cursor, {}).items():
            if kind == Kind.null:
                continue
            bracket = _BRACKETS.get(kind) or BSON_KIND.get(kind, kind).name
            self._counts[bracket] += len(elements)
            if kind in _BRACKETS and (found := self._greatest_in(page, kind, elements)):
                self._greatest[bracket] = max(self._greatest.get(bracket, found), found, key=lambda pair: pair[0])

    def _greatest_in(self, page: Page, kind: Kind, elements: Elements) -> tuple[Any, Any] | None:
        """Its rank and its value. One that lies in the future, or is not finite, would hide later changes."""
        if kind == Kind.timestamp:
            ranks = pa.array(page.buffer.numbers("<u8", elements.start))
        else:
            ranks = (
                decode(page.buffer, kind, elements) if kind != Kind.string else page.values(self._cursor, kind, kind)
            )
        if kind == Kind.date:
            ranks = ranks.cast(pa.int64())
            counts = pc.less_equal(ranks, int(self._began * 1e6))
        elif kind == Kind.objectId:
            counts = pc.less(ranks, f"{int(self._began) + 1:08x}")
        elif kind in (Kind.double, Kind.decimal):
            ranks = ranks.cast(pa.float64())
            counts = pc.is_finite(ranks)
        else:
            counts = ranks.is_valid()
        if not (top := pc.max(ranks.filter(counts))).is_valid:
            return None
        row = pc.index(ranks, top).as_py()
        return top.as_py(), page.buffer.values(elements[row : row + 1])[0]

    def events(self) -> Iterator[Notice | Position]:
        where = f"{self._stream}: the cursor {self._cursor!r}"
        usual = next((bracket for bracket, _ in self._counts.most_common() if bracket in self._greatest), None)
        if len(self._counts) > 1:
            listed = ", ".join(f"{bracket} in {count:,}" for bracket, count in self._counts.most_common())
            yield Notice(
                f"{where} has mixed types ({listed}). It follows only the most common; "
                "the audit finds changes to the other documents."
            )
        elif self._documents and usual is None and self._since is None:
            yield Notice(
                f"{where} has no value to continue from, so every run reads the whole collection. "
                "Choose a top-level field that holds a date, an ObjectId, a number or a string."
            )
        if usual is None:
            yield Position(self._since)
        else:
            yield Position(json_util.dumps(self._greatest[usual][1], json_options=json_util.CANONICAL_JSON_OPTIONS))
