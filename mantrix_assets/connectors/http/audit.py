"""The audit for a service that tells of a deletion only by leaving the record out of a complete listing."""

import hashlib
import json
from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta

import pyarrow as pa

from mantrix_assets.connectors.http.columns import INTEGER, Attribute, Record
from mantrix_assets.connectors.http.source import C, HttpReader, Items, paged_layout
from mantrix_assets.connectors.source import VERSION, Event, Layout, Notice, Stream

OVERLAP = timedelta(minutes=5)


def listed_layout(title: str, settings: object, computed: Sequence[str]) -> Layout:
    """`settings` are those of the fields: renaming an option changes values without touching their records.
    `computed` fields change so too. A full read costs about as many requests as the listing, so it is daily."""
    shape = hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode()).hexdigest()
    return replace(
        paged_layout("_id", shape=shape), title=title, incremental=not computed, full_read_every=timedelta(days=1)
    )


def computed_notices(stream: Stream, computed: Sequence[str]) -> list[Notice]:
    advice = f"{', '.join(computed)} can change without an edit. Exclude those columns, or set `sync: full_table`."
    return [Notice(advice)] if computed and stream.incremental else []


class ListedReader(HttpReader[C]):
    """An `AuditedReader` whose checksum comes from listing every `id`. The layout's key is that id."""

    def __init__(
        self, client: C, stream: Stream, attributes: Sequence[Attribute], layout: Layout, scope: str = ""
    ) -> None:
        super().__init__(client, stream, attributes, layout, scope)
        self._audited = stream.incremental and self.layout.incremental
        self._versions: dict[str, int] | None = None

    @abstractmethod
    def changed(self, start: datetime | None = None, end: datetime | None = None) -> Items:
        """The records last changed at or after `start` and before `end`."""

    @abstractmethod
    def listing(self) -> Iterator[Record]:
        """Every record, with no more in it than `stamp` needs."""

    @abstractmethod
    def by_id(self, ids: Collection[str]) -> Items: ...

    def stamp(self, record: Record) -> str:
        """Whatever a listing shows of a record's version."""
        return ""

    def records(self, since: str | None) -> Items:
        started = self.client.clock.now()
        seen: dict[str, int] = {}
        for item in self.changed(datetime.fromisoformat(since) - OVERLAP if since else None):
            if self._audited and isinstance(item, dict):
                seen[item["id"]] = self._version(item)
            yield item
        if self._audited and since is None:
            self._versions = seen
        yield self.position(started)

    def batched(self, items: Items, extra: Sequence[Attribute] = ()) -> Iterator[Event]:
        version = [Attribute(VERSION, INTEGER, self._version)] if self._audited else []
        return super().batched(items, [*extra, *version])

    def fetch(self, wanted: pa.Table) -> Iterator[Event]:
        return self.batched(self.by_id(wanted[self.layout.key[0]].to_pylist()))

    def read_between(self, start: datetime, end: datetime) -> Iterator[Event]:
        return self.batched(self.changed(start, end))

    def checksum(self) -> tuple[int, int]:
        versions = self._listed()
        return len(versions), sum(versions.values())

    def versions(self) -> Iterator[pa.RecordBatch]:
        versions = self._listed()
        columns = [pa.array(versions, pa.string()), pa.array(versions.values(), pa.int64())]
        yield pa.record_batch(columns, names=[self.layout.key[0], VERSION])

    def _listed(self) -> dict[str, int]:
        if self._versions is None:
            with self.client.naming(self.stream.name, self.scope):
                self._versions = {record["id"]: self._version(record) for record in self.listing()}
        return self._versions

    def _version(self, record: Record) -> int:
        digest = hashlib.blake2b(f"{record['id']} {self.stamp(record)}".encode(), digest_size=8).digest()
        return int.from_bytes(digest, signed=True)
