"""The server's replies, cut into pages of documents that become one batch each."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
from bson import json_util

from mantrix_assets.connectors.mongodb.columns import stored_type
from mantrix_assets.connectors.mongodb.decoding import as_json, decode
from mantrix_assets.connectors.mongodb.elements import Buffer, Elements, Kind, scatter
from mantrix_assets.connectors.octets import Numbers
from mantrix_assets.errors import MantrixError

# An empty cell takes room in a batch though it takes none in a document.
_MOST_CELLS = 2_000_000


class Page:
    def __init__(self, collection: str, buffer: Buffer, documents: Numbers) -> None:
        self.collection, self.buffer, self.size = collection, buffer, len(documents)
        elements = buffer.fields(documents)
        self._ids = elements.get(b"_id")
        self.fields: dict[str, dict[Kind, Elements]] = {}
        for name, found in elements.items():
            try:
                self.fields[name.decode()] = buffer.by_kind(found)
            except UnicodeDecodeError:
                raise self.fault(found.owner[0], "a field whose name is not UTF-8. Rename it") from None
            if not (found.owner[1:] > found.owner[:-1]).all() and (counts := np.bincount(found.owner)).max() > 1:
                raise self.fault(counts.argmax(), f"the field {name.decode()!r} twice. Remove one")

    def column(self, name: str, scalar: Kind | None) -> pa.Array:
        """The field in the stored form of `scalar`, which must hold all its values, or else as JSON."""
        parts = [
            (elements.owner, self.values(name, kind, scalar))
            for kind, elements in self.fields.get(name, {}).items()
            if kind != Kind.null or name == "_id"
        ]
        return scatter(parts, self.size, stored_type(scalar))

    def values(self, name: str, kind: Kind, scalar: Kind | None) -> pa.Array:
        """The same for just those values that are of this kind."""

        def convert(elements: Elements) -> pa.Array:
            if scalar is None:
                return as_json(self.buffer, kind, elements)
            return decode(self.buffer, kind, elements).cast(stored_type(scalar))

        suspects = self.fields[name][kind]
        try:
            return convert(suspects)
        except pa.ArrowInvalid as error:
            if "UTF8" not in str(error):
                raise
        while half := len(suspects) // 2:
            try:
                convert(suspects[:half])
                suspects = suspects[half:]
            except pa.ArrowInvalid:
                suspects = suspects[:half]
        raise self.fault(suspects.owner[0], f"text that is not UTF-8 in {name!r}. Correct it, or exclude it")

    def fault(self, row: int | np.integer, has: str) -> MantrixError:
        ids = self.buffer.values(self._ids[self._ids.owner == row]) if self._ids else []
        which = f"the document with _id {json_util.dumps(ids[0])}" if ids else "a document"
        return MantrixError(f"{self.collection}: {which} has {has}.")


def pages(collection: str, replies: Iterable[Buffer], columns: int) -> Iterator[Page]:
    most = max(1, _MOST_CELLS // max(1, columns))
    for reply in replies:
        for first in range(0, len(reply.documents), most):
            yield Page(collection, reply, reply.documents[first : first + most])
