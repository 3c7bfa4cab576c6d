"""The parts of a source that are the same for every HTTP service."""

import json
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Generic, TypeAlias, TypeVar

import pyarrow as pa

from mantrix_assets.connectors.http.client import Client
from mantrix_assets.connectors.http.columns import Attribute, Batch, Record
from mantrix_assets.connectors.source import (
    Event,
    Gone,
    Layout,
    Notice,
    Position,
    PositionExpiredError,
    Reshape,
    Snapshot,
    Stream,
)
from mantrix_assets.errors import MantrixError, ProjectError, suggest

C = TypeVar("C", bound=Client)

Item: TypeAlias = Record | Gone | Position | Notice | Reshape
Items: TypeAlias = Generator[Item, None, None]


class HttpReader(ABC, Generic[C]):
    """Turns the `records` of a subclass into batches, and applies the stream's `exclude`, `key` and `limit`.

    `layout` is given without columns: they come from `attributes`. `scope` finishes the sentence "The token
    needs ...".
    """

    def __init__(
        self, client: C, stream: Stream, attributes: Sequence[Attribute], layout: Layout, scope: str = ""
    ) -> None:
        self.client, self.stream, self.scope = client, stream, scope
        self._own = layout
        names = [attribute.name for attribute in attributes]
        for name in stream.key:
            if name not in names:
                raise ProjectError(f"the key names {name!r}, which is not a column. {suggest(name, names)}")
        self._select(attributes)

    @property
    def layout(self) -> Layout:
        return self._layout

    @abstractmethod
    def records(self, since: str | None) -> Items:
        """Records as the service sends them, and any other events. Only `self.attributes` are needed."""

    def reshape(self, attributes: Sequence[Attribute]) -> Reshape:
        """For `records` to yield before its first record, if it has found other columns."""
        self._select(attributes)
        return Reshape(self.layout.columns)

    def position(self, started: datetime) -> Position:
        """The start of this read on the service's clock, which is the one that stamps its records."""
        return Position(self.client.service_time(started).isoformat())

    def read(self, since: str | None = None) -> Iterator[Event]:
        # Another token may see other records, or another account, so a position holds only for its own.
        suffix = f" {self.client.token_digest}"
        if since is not None and not since.endswith(suffix):
            raise PositionExpiredError
        for event in self.batched(self.records(since and since.removesuffix(suffix))):
            yield Position(event.value + suffix) if isinstance(event, Position) and event.value else event

    def batched(self, items: Items, extra: Sequence[Attribute] = ()) -> Iterator[Event]:
        """`extra` columns follow the layout's."""
        if self.stream.limit == 0:
            return
        batch, count = Batch([*self.attributes, *extra], self._own.key), 0
        with self.client.naming(self.stream.name, self.scope), closing(items):
            for item in items:
                if isinstance(item, Reshape):
                    batch = Batch([*self.attributes, *extra], self._own.key)
                if not isinstance(item, dict):
                    yield item
                    continue
                batch.add(item)
                count += 1
                if count == self.stream.limit:
                    break
                if batch.is_full:
                    yield batch.take()
            if batch.rows:
                yield batch.take()

    def _select(self, attributes: Sequence[Attribute]) -> None:
        own, key = self._own, self.stream.key or self._own.key
        hidden = self.stream.exclude - {*key, *own.key, *own.cursors[:1]}
        self.attributes = tuple(attribute for attribute in attributes if attribute.name not in hidden)
        is_own = set(key) == set(own.key)
        self._layout = replace(
            own,
            columns=tuple(attribute.column(self.client.TITLE.lower()) for attribute in self.attributes),
            key=key,
            key_is_enforced=own.key_is_enforced and is_own,
            # Under another key, "the later row wins" would drop a different record that shares it, and an
            # edit to the key would leave the old row behind.
            repeats=own.repeats and is_own,
            incremental=own.incremental and is_own,
        )


class HttpSource(ABC, Generic[C]):
    """A subclass adds `__init__(connection)`, `test`, `discover` and `open`."""

    TAKES_WHERE = False

    def __init__(self, client: C) -> None:
        self.client = client

    @property
    def location(self) -> str:
        return self.client.base_url

    @abstractmethod
    def discover(self) -> Sequence[str]: ...

    @abstractmethod
    def open(self, stream: Stream) -> HttpReader[C]: ...

    def snapshot(self, scratch: Path) -> AbstractContextManager[Snapshot]:
        return nullcontext(self)

    def reader(self, stream: Stream) -> HttpReader[C]:
        with self.client.naming(stream.name):
            if stream.where and not self.TAKES_WHERE:
                raise ProjectError(f"{self.client.TITLE} streams take no `where`. Filter in the model's SQL.")
            return self.open(stream)

    def unknown(self, stream: Stream) -> MantrixError:
        return ProjectError(f"{self.client.TITLE} has no such stream. {suggest(stream.name, self.discover())}")

    def close(self) -> None:
        self.client.close()


def paged_layout(*key: str, cursor: str | None = None, shape: str = "") -> Layout:
    """The layout of a listing. Without a `cursor` it is always read in full."""
    return Layout(
        columns=(),
        key=key,
        key_is_enforced=True,
        repeats=True,
        shape=shape,
        cursors=(cursor,) if cursor else (),
        incremental=cursor is not None,
    )


def gone(column: str, ids: Iterable[str]) -> Gone:
    return Gone(pa.table({column: pa.array(list(ids), pa.string())}))


def json_filter(stream: Stream, example: str) -> Record:
    """The stream's `where`, for a service whose filters are JSON objects. Empty if there is none."""
    with suppress(ValueError):
        if isinstance(found := json.loads(stream.where or "{}"), dict):
            return found
    raise ProjectError(f"`where` takes the service's filter as JSON in quotes, such as '{example}'.")
