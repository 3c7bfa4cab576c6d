"""One collection as a stream."""

import contextlib
import functools
import itertools
import pickle
import tempfile
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import pyarrow as pa
from bson import DatetimeMS, ObjectId

from mantrix_assets.connectors.layouts import find_column, rank_cursors
from mantrix_assets.connectors.mongodb import queries
from mantrix_assets.connectors.mongodb.client import Client, Document
from mantrix_assets.connectors.mongodb.columns import Census, column_for, kinds_of, scalar_of
from mantrix_assets.connectors.mongodb.cursors import HighWater, bound
from mantrix_assets.connectors.mongodb.elements import BSON_KIND, Buffer, Kind
from mantrix_assets.connectors.mongodb.pages import Page, pages
from mantrix_assets.connectors.mongodb.replies import aggregate
from mantrix_assets.connectors.source import (
    VERSION,
    Column,
    Event,
    Layout,
    PositionExpiredError,
    Reshape,
    Stream,
)
from mantrix_assets.errors import MantrixError

MOST_COLUMNS = 4000
# How much of each end of a collection is sampled: less where a mirror has seen it all already.
_FEW_DOCUMENTS, _MANY_DOCUMENTS, _SAMPLE_BYTES = 200, 10_000, 8 * 2**20
# The server's sum turns into a double when it leaves 64 bits. Small versions of either sign stay within.
_VERSIONS = 2**44


class MongoReader:
    def __init__(
        self, client: Client, stream: Stream, described: Document, options: Mapping[str, Any], scratch: Path
    ) -> None:
        """`options` go with every query, and name the snapshot if there is one."""
        self._client, self._stream, self._described = client, stream, described
        self._options, self._scratch = options, scratch
        self._collection = client.collection(stream.name)
        self._filters = [queries.parse_filter(stream.name, stream.where)] if stream.where else []
        # Nothing makes `_id` unique in a view or a time series.
        self._has_id = described["type"] == "collection"
        self._key = stream.key or ("_id",) * self._has_id
        self._needed = (*self._key, *filter(None, [stream.cursor]))
        self._excluded = stream.exclude - set(self._needed)
        self._is_audited = stream.incremental and bool(self._key)
        self._widened: tuple[Column, ...] | None = None

    @functools.cached_property
    def layout(self) -> Layout:
        known = [column for column in self._stream.known if column.name not in self._excluded]
        census = self._sample(_FEW_DOCUMENTS if known else _MANY_DOCUMENTS)
        census.add(dict.fromkeys(self._needed, ()))
        for name in sorted(self._stream.sought - {column.name for column in known}):
            self._seek(name, census)
        columns = census.widen(map(self._without_departed_kinds, known))
        by_id = self._has_id and self._key == ("_id",)
        return Layout(
            columns,
            self._key,
            # Shards do not compare their `_id`s with each other.
            key_is_enforced=by_id and bool(self._options) and not self._client.is_sharded,
            # Outside a snapshot, a document that is rewritten during the read may come by again.
            repeats=by_id and not self._options and not self._client.is_sharded,
            shape=bytes(self._described.get("info", {}).get("uuid", b"")).hex() or repr(self._described["options"]),
            cursors=tuple(dict.fromkeys([*rank_cursors(columns, self._key), *["_id"] * self._has_id])),
        )

    def read(self, since: str | None = None) -> Iterator[Event]:
        cursor = self._stream.cursor
        if since is not None and cursor is not None:
            changed = queries.compare(cursor, "$gte", bound(since))
            return self._spooled(self._documents(changed), HighWater(self._stream.name, cursor, since))
        if self._stream.limit is not None:
            return self._spooled(self._documents(), None)
        return self._everything()

    def read_between(self, start: datetime, end: datetime) -> Iterator[Event]:
        cursor = self._stream.cursor or ""
        is_id = any(column.name == cursor and scalar_of(column) == Kind.objectId for column in self.layout.columns)
        first, last = (_not_before(moment, is_id) for moment in (start, end))
        between = queries.compare(cursor, "$gte", first), queries.compare(cursor, "$lt", last)
        return self._spooled(self._documents(*between), None)

    def checksum(self) -> tuple[int, int]:
        totals = {"$group": {"_id": None, "rows": {"$sum": 1}, "sum": {"$sum": self._version}}}
        found = self._found([], totals)
        return (found[0]["rows"], int(found[0]["sum"])) if found else (0, 0)

    def versions(self) -> Iterator[pa.RecordBatch]:
        key = [column for name in self._key for column in self.layout.columns if column.name == name]
        replies = self._query([], {"$set": {VERSION: self._version}}, queries.only([*self._key, VERSION]))
        for page in pages(self._stream.name, replies, len(key)):
            census = Census()
            census.add({name: page.fields.get(name, ()) for name in self._key})
            if list(census.widen(key)) != key:
                raise PositionExpiredError(f"the key of {self._stream.name} has values of a new type")
            yield self._batch(page, key)

    def fetch(self, wanted: pa.Table) -> Iterator[Event]:
        scalars = {column.name: scalar_of(column) for column in self.layout.columns if column.name in self._key}
        replies = itertools.chain.from_iterable(map(self._documents, queries.having(wanted, scalars)))
        return self._spooled(replies, None)

    def _everything(self) -> Iterator[Event]:
        """Streams under the columns expected, and starts over if the documents call for others."""
        columns, census, high_water = self._widened or self.layout.columns, Census(), self._high_water()
        if columns != self.layout.columns:
            yield Reshape(columns)
        with contextlib.closing(self._documents()) as replies:
            for page in pages(self._stream.name, replies, len(columns)):
                self._count(page, census)
                if census.widen(columns) != columns:
                    break
                if high_water:
                    high_water.add(page)
                yield self._batch(page, columns)
        if census.settle(columns) != columns:
            yield from self._spooled(self._documents(), self._high_water(), replacing=columns)
        elif high_water:
            yield from high_water.events()

    def _spooled(
        self, replies: Iterable[Buffer], high_water: HighWater | None, replacing: Sequence[Column] = ()
    ) -> Iterator[Event]:
        """Sees all the documents before it chooses their columns."""
        census, count = Census(), 0
        with tempfile.TemporaryFile(dir=self._scratch) as spool:
            for reply in replies:
                pickle.dump(reply, spool)
                count += 1
                for page in pages(self._stream.name, [reply], 1):
                    self._count(page, census)
            columns = census.settle(replacing) if replacing else census.widen(self.layout.columns)
            if replacing or columns != self.layout.columns:
                self._widened = columns
                yield Reshape(columns)
            spool.seek(0)
            for page in pages(self._stream.name, (pickle.load(spool) for _ in range(count)), len(columns)):
                if high_water:
                    high_water.add(page)
                yield self._batch(page, columns)
        if high_water:
            yield from high_water.events()

    def _batch(self, page: Page, columns: Iterable[Column]) -> pa.RecordBatch:
        arrays = {column.name: page.column(column.name, scalar_of(column)) for column in columns}
        if self._is_audited:
            arrays[VERSION] = page.column(VERSION, Kind.long)
        return pa.record_batch(arrays)

    def _count(self, page: Page, census: Census) -> None:
        census.add({name: kinds for name, kinds in page.fields.items() if name != VERSION})
        if len(census.kinds) > MOST_COLUMNS:
            raise MantrixError(
                f"{self._stream.name} has more than {MOST_COLUMNS:,} different top-level fields, and "
                "each would be a column. Read a view that nests them under one field."
            )

    def _high_water(self) -> HighWater | None:
        stream = self._stream
        return HighWater(stream.name, stream.cursor, None) if stream.incremental and stream.cursor else None

    def _sample(self, most: int) -> Census:
        """The oldest and the newest documents: a first guess, which a read corrects."""
        census = Census()
        # Reading backwards would keep a filter from using its index.
        for order in [{}, {"hint": {"$natural": -1}}] if self._has_id and not self._filters else [{}]:
            documents = size = 0
            with contextlib.closing(self._query([], {"$limit": most}, **order)) as replies:
                for reply in replies:
                    for page in pages(self._stream.name, [reply], 1):
                        self._count(page, census)
                        documents += page.size
                    if (size := size + len(reply.data)) >= _SAMPLE_BYTES:
                        break
            if documents < most and size < _SAMPLE_BYTES:
                break
        return census

    def _seek(self, name: str, census: Census) -> None:
        """Looks beyond the sample for a field of this name, or failing that for one in another letter case."""
        searches = [] if name in census.kinds else [queries.has_field(name), queries.has_field_like(name)]
        for search in searches:
            for page in pages(self._stream.name, self._query([search], {"$limit": 1}), 1):
                self._count(page, census)
            if find_column(name, census.kinds):
                return

    def _without_departed_kinds(self, column: Column) -> Column:
        """Once a stray value has been corrected, its column need not wait for a full read to leave JSON."""
        kinds = kinds_of(column) - {Kind.null}
        if column.type != "JSON" or len(kinds) < 2 or kinds == {Kind.object, Kind.array}:
            return column
        if not self._stream.incremental:
            return column
        type = {"$type": queries.value_of(column.name)}
        remaining = {
            kind
            for kind in kinds
            if self._found([{"$expr": {"$eq": [type, BSON_KIND.get(kind, kind).name]}}], {"$limit": 1}, {"$count": "n"})
        }
        return column_for(column.name, kinds_of(column) - (kinds - remaining)) if remaining else column

    @functools.cached_property
    def _version(self) -> Document:
        """Covers the whole document, but for the fractions of numbers, which the server's hash drops."""
        cursor = queries.value_of(self._stream.cursor or "_id")
        fraction = {"$cond": [{"$isNumber": cursor}, {"$toString": cursor}, None]}
        return {"$mod": [{"$toHashedIndexKey": ["$$ROOT", fraction]}, _VERSIONS]}

    def _documents(self, *filters: Document) -> Generator[Buffer, None, None]:
        stages: list[Document] = [{"$limit": max(1, self._stream.limit)}] if self._stream.limit is not None else []
        if self._is_audited:
            stages.append({"$set": {VERSION: self._version}})
        return self._query(filters, *stages)

    def _found(self, filters: Sequence[Document], *stages: Document) -> list[Document]:
        return [document for reply in self._query(filters, *stages) for document in reply.decoded()]

    def _query(self, filters: Sequence[Document], *stages: Document, **options: Any) -> Generator[Buffer, None, None]:
        conditions = [*self._filters, *filters]
        match = [{"$match": {"$and": conditions}}] if conditions else []
        pipeline = [*match, *queries.without(self._excluded), *stages]
        return aggregate(self._client, self._collection, pipeline, {**self._options, **options})


def _not_before(moment: datetime, as_id: bool) -> DatetimeMS | ObjectId:
    """The least date, or the least ObjectId, that is at or after the moment."""
    elapsed = moment.replace(tzinfo=moment.tzinfo or UTC) - datetime(1970, 1, 1, tzinfo=UTC)
    if as_id:
        seconds = min(max(0, -(-elapsed // timedelta(seconds=1))), 2**32 - 1)
        return ObjectId(seconds.to_bytes(4) + bytes(8))
    return DatetimeMS(-(-elapsed // timedelta(milliseconds=1)))
