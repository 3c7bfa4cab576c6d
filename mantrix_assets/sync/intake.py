"""Takes in the events of one read, writing its rows as parts."""

import contextlib
import queue
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace

import pyarrow as pa

from mantrix_assets.connectors.source import VERSION, Event, Gone, Notice, Position, Reshape
from mantrix_assets.errors import MantrixError
from mantrix_assets.staging.mirror import Mirror
from mantrix_assets.staging.parts import PartWriter, rows_in, scan, widest, write_parts
from mantrix_assets.staging.session import Cursor
from mantrix_assets.staging.state import Part


class Feed:
    """Lets one follower see a long first read as it goes: a mirror of each part, and then the whole."""

    def __init__(self) -> None:
        self._items: queue.SimpleQueue[tuple[Mirror | None, bool]] = queue.SimpleQueue()
        self.whole: Mirror | None = None

    def add(self, part: Mirror) -> None:
        self._items.put((part, False))

    def end(self, whole: Mirror | None) -> None:
        """None abandons it."""
        self._items.put((whole, True))

    def __iter__(self) -> Iterator[Mirror]:
        while not (item := self._items.get())[1]:
            assert item[0]
            yield item[0]
        self.whole = item[0]


class Intake:
    def __init__(self, mirror: Mirror, warnings: list[str], on_part: Callable[[Mirror | None], None] | None) -> None:
        """`on_part` is told of each full part, and gets None if those so far are withdrawn."""
        self.mirror = mirror
        """Gives the columns and the folder."""
        self.parts: tuple[Part, ...] = ()
        self.gone: list[pa.Table] = []
        self.position: str | None = None
        self.rows_read = 0
        self.versioned = False
        self._warnings, self._on_part = warnings, on_part

    @property
    def rows(self) -> str:
        return self.mirror.scan(self.parts)

    def take(self, events: Iterator[Event], meter: Callable[[pa.RecordBatch], object], numbered: bool) -> None:
        writer = PartWriter(self.mirror.folder, self._announce)
        with contextlib.ExitStack() as stack:
            stack.callback(getattr(events, "close", lambda: None))
            for event in events:
                if isinstance(event, Reshape):
                    if self._on_part and writer.parts:
                        self._on_part(None)
                    self.mirror = Mirror(self.mirror.folder, replace(self.mirror.manifest, columns=event.columns))
                    writer, self.rows_read = PartWriter(self.mirror.folder, self._announce), 0
                elif isinstance(event, Gone):
                    self.gone.append(event.rows)
                elif isinstance(event, Position):
                    self.position = event.value
                elif isinstance(event, Notice):
                    self._warnings += [] if event.message in self._warnings else [event.message]
                else:
                    meter(event)
                    writer.add(self._stored(event, numbered))
                    self.rows_read += event.num_rows
        announced = len(writer.parts)
        self.parts = writer.finish()
        for part in self.parts[announced:] if announced else ():
            self._announce(part)

    def keep_latest(self, cursor: Cursor) -> None:
        """Of rows that were taken `numbered`, drops those whose key came again later."""
        rows = scan(self.mirror.folder, self.parts, self.mirror.types | {"arrival": "BIGINT"})
        if cursor.count(f"(SELECT DISTINCT {self.mirror.keys} FROM {rows})") < rows_in(self.parts):
            if self._on_part:
                self._on_part(None)
            latest = f"SELECT max(arrival) FROM {rows} GROUP BY {self.mirror.keys}"
            query = f"SELECT * EXCLUDE (arrival) FROM {rows} WHERE arrival IN ({latest})"
            self.parts = write_parts(self.mirror.folder, cursor.batches(query, widest(self.parts)))

    def _announce(self, part: Part) -> None:
        if self._on_part:
            manifest = replace(self.mirror.manifest, base=(part,), changes=(), epoch=uuid.uuid4().hex)
            self._on_part(Mirror(self.mirror.folder, manifest))

    def _stored(self, batch: pa.RecordBatch, numbered: bool) -> pa.RecordBatch:
        columns = self.mirror.manifest.columns
        expected = [column.name for column in columns]
        if batch.schema.names not in (expected, [*expected, VERSION]):
            raise MantrixError("the connector returned other columns than it announced.")
        for column, type in zip(columns, batch.schema.types, strict=False):
            is_text = pa.types.is_string(type) or pa.types.is_large_string(type) or pa.types.is_string_view(type)
            if column.decode and is_text != (column.stored == "VARCHAR"):
                raise MantrixError(f"the connector stores column {column.name} as {type}, not {column.stored}.")
        arrays, names = list(batch.columns), list(self.mirror.types)
        self.versioned |= len(arrays) == len(names)
        if len(arrays) < len(names):
            arrays.append(pa.nulls(batch.num_rows, pa.int64()))
        if numbered:
            arrays.append(pa.arange(self.rows_read, self.rows_read + batch.num_rows))
            names.append("arrival")
        return pa.RecordBatch.from_arrays(arrays, names=names)


def check_key(cursor: Cursor, mirror: Mirror, rows: str) -> None:
    """For a key that the source does not enforce."""
    empty = " OR ".join(f"{key} IS NULL" for key in mirror.keys.split(", "))
    if found := cursor.rows(
        f"SELECT {empty} FROM {rows} GROUP BY {mirror.keys} HAVING count(*) > 1 OR {empty} LIMIT 1"
    ):
        fault = "NULL in some rows" if found[0][0] else "the same in several rows"
        raise MantrixError(
            f"its key ({', '.join(mirror.manifest.key)}) is {fault}. "
            "Set `key` to columns that identify a row, or remove it."
        )
