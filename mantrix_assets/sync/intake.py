"""Takes in the events of one read, writing its rows as parts."""

import contextlib
import functools
import queue
import uuid
from collections.abc import Callable, Iterator

import pyarrow as pa

from mantrix_assets.background import in_background
from mantrix_assets.connectors.source import VERSION, Event, Gone, Notice, Position, Reshape
from mantrix_assets.errors import MantrixError
from mantrix_assets.staging.mirror import Mirror
from mantrix_assets.staging.parts import PartWriter, scan, widest, write_parts
from mantrix_assets.staging.session import Cursor
from mantrix_assets.staging.sieve import Sieve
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
    def __init__(
        self,
        mirror: Mirror,
        warnings: list[str],
        on_part: Callable[[Mirror | None], None] | None = None,
        sieve: Sieve | None = None,
    ) -> None:
        """`on_part` is told of each part of a read that fills one, and gets None if those so far are withdrawn."""
        self.sieve = sieve
        """Has been given the rows of `parts`, unless it has become None."""
        self.mirror = mirror
        """Gives the columns and the folder."""
        self.parts: tuple[Part, ...] = ()
        self.gone: list[pa.Table] = []
        self.position: str | None = None
        self.rows_read = 0
        self.versioned = False
        self._warnings, self._on_part = warnings, on_part
        self._is_long = self._announced = False

    @property
    def rows(self) -> str:
        return self.mirror.scan(self.parts)

    def take(self, events: Iterator[Event], meter: Callable[[pa.RecordBatch], object], numbered: bool) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(getattr(events, "close", lambda: None))
            remaining = iter(events)
            while reshape := self._take_until_reshaped(remaining, meter, numbered):
                self._withdraw()
                self.mirror, self.rows_read = self.mirror.noting(columns=reshape.columns), 0

    def _take_until_reshaped(
        self, events: Iterator[Event], meter: Callable[[pa.RecordBatch], object], numbered: bool
    ) -> Reshape | None:
        writer, self._is_long = PartWriter(self.mirror.folder, self._announce), True
        with in_background(waiting=1) as start:
            for event in events:
                if isinstance(event, Reshape):
                    return event
                if isinstance(event, Gone):
                    self.gone.append(event.rows)
                elif isinstance(event, Position):
                    self.position = event.value
                elif isinstance(event, Notice):
                    self._warnings += [] if event.message in self._warnings else [event.message]
                else:
                    meter(event)
                    start(functools.partial(writer.add, self._stored(event, numbered)))
                    self.rows_read += event.num_rows
        self._is_long = bool(writer.parts)
        self.parts = writer.finish()
        return None

    def keep_latest(self, cursor: Cursor) -> None:
        """Of rows that were taken `numbered`, drops those whose key came again later. Then checks the key."""
        rows = scan(self.mirror.folder, self.parts, self.mirror.types | {"arrival": "BIGINT"})
        if _key_fault(cursor, self.mirror, rows):
            self._withdraw()
            latest = f"SELECT max(arrival) FROM {rows} GROUP BY {self.mirror.keys}"
            query = f"SELECT * EXCLUDE (arrival) FROM {rows} WHERE arrival IN ({latest})"
            self.parts = write_parts(self.mirror.folder, cursor.batches(query, widest(self.parts)))
            check_key(cursor, self.mirror, self.rows)

    def _announce(self, part: Part, rows: pa.RecordBatch) -> None:
        if self._on_part and self._is_long:
            self._announced = True
            self._on_part(self.mirror.noting(base=(part,), changes=(), epoch=uuid.uuid4().hex))
        if self.sieve:
            self.sieve.add(rows.select(list(self.mirror.types)))

    def _withdraw(self) -> None:
        self.sieve = None
        if self._on_part and self._announced:
            self._on_part(None)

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
    if fault := _key_fault(cursor, mirror, rows):
        raise MantrixError(
            f"its key ({', '.join(mirror.manifest.key)}) is {fault}. "
            "Set `key` to columns that identify a row, or remove it."
        )


def _key_fault(cursor: Cursor, mirror: Mirror, rows: str) -> str | None:
    empty = " OR ".join(f"{key} IS NULL" for key in mirror.keys.split(", "))
    found = cursor.rows(f"SELECT {empty} FROM {rows} GROUP BY {mirror.keys} HAVING count(*) > 1 OR {empty} LIMIT 1")
    if not found:
        return None
    return "NULL in some rows" if found[0][0] else "the same in several rows"
