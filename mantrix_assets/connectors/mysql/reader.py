"""Streams, read from one consistent snapshot.

MySQL cannot share a snapshot between connections without locking out writers, so the streams take turns.
"""

import contextlib
import threading
from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from mantrix_assets.connectors.layouts import plan_columns, rank_cursors
from mantrix_assets.connectors.mysql import catalog, literals, syntax
from mantrix_assets.connectors.mysql.batches import select
from mantrix_assets.connectors.mysql.columns import DATES, MySQLColumn
from mantrix_assets.connectors.mysql.decoding import DAY, NO_DAY, decode
from mantrix_assets.connectors.mysql.link import Link
from mantrix_assets.connectors.source import VERSION, Event, Layout, Notice, Position, Stream
from mantrix_assets.errors import MantrixError

_CURSOR_KINDS = (*DATES, "integer", "decimal", "float", "year", "time", "text", "binary", "uuid")
_VERSIONS_PER_SCAN = 100_000


class MySQLSnapshot:
    def __init__(self, link: Link, database: str | None) -> None:
        self._link, self._database, self._turn = link, database, threading.Lock()
        link.run("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY", "Starting the read")

    def reader(self, stream: Stream) -> "MySQLReader":
        with self._turn:
            relation = catalog.describe(self._link, stream.name, self._database)
        if relation.name != stream.name:
            raise MantrixError(f"A stream is named by its database and table. Write {relation.name}.")
        return MySQLReader(self._link, self._turn, relation, stream)


class MySQLReader:
    def __init__(self, link: Link, turn: threading.Lock, relation: catalog.Relation, stream: Stream) -> None:
        self._link, self._turn, self._relation, self._stream = link, turn, relation, stream
        enforced = [key for key in relation.unique_keys if not any(relation.column(name).nullable for name in key)]
        own_key = relation.primary_key or min(enforced, key=len, default=())
        read, key, cursor = plan_columns(stream, [column.name for column in relation.columns], own_key)
        self._key = [relation.column(name) for name in key]
        self._cursor = relation.column(cursor) if cursor else None
        if stream.incremental and self._cursor and self._cursor.kind not in _CURSOR_KINDS:
            raise MantrixError(
                f"{stream.name}: {self._cursor.name} is of type {self._cursor.type}, which cannot be a "
                "cursor. Choose a time or a number that grows when the row changes."
            )
        self._columns = [relation.column(name) for name in read]
        if not self._columns:
            raise MantrixError(f"{stream.name}: every column is excluded. Keep one, or remove the stream.")
        self._numbers = {VERSION: self._version()} if stream.incremental and key else {}
        declared = tuple(column.declared for column in self._columns)
        stamped = [column.name for column in self._columns if "on update" in column.extra]
        self.layout = Layout(
            columns=declared,
            key=key,
            key_is_enforced=set(key) in map(set, enforced) and all(column.round_trips for column in self._key),
            # A new character set can rewrite values, and need not show in the time of creation.
            shape=" ".join([relation.name, relation.created, *(column.charset for column in self._columns)]),
            cursors=tuple(dict.fromkeys([*stamped, *rank_cursors(declared, key)])),
        )
        if stream.where:
            self._row("1", "FALSE", f"{stream.name}, in its `where`")

    def read(self, since: str | None = None) -> Iterator[Event]:
        if self._relation.engine and not self._relation.has_transactions:
            yield Notice(
                f"{self._stream.name} uses {self._relation.engine}, which has no snapshots. "
                "Its rows may be newer than those of the other streams."
            )
        cursor = self._cursor if self._stream.incremental else None
        changed = "TRUE"
        if cursor and since is not None:
            changed = f"{syntax.name(cursor.name)} >= {_bound(cursor, since)}"
        yield from self._events([changed])
        if cursor and self._stream.limit is None:
            yield Position(self._position(cursor, changed) or since)

    def checksum(self) -> tuple[int, int]:
        count, total = self._row(f"COUNT(*), SUM({self._version()})", "TRUE")
        return int(count), int(total or 0)

    def versions(self) -> Iterator[pa.RecordBatch]:
        with contextlib.closing(self._batches(self._key, ["TRUE"])) as batches:
            for batch in batches:
                yield _with_real_dates(batch, Counter())

    def fetch(self, wanted: pa.Table) -> Iterator[Event]:
        if self.layout.key_is_enforced:
            keys = wanted.combine_chunks().to_batches()
            return self._events(literals.key_conditions(self._key, keys, self._link.server.packet_bytes))
        # Any other key may have no index, so each query is a scan and takes as many rows as it can.
        step = min(_VERSIONS_PER_SCAN, self._link.server.packet_bytes // 32)
        versions = wanted[VERSION].unique().cast(pa.string())
        lists = (",".join(versions[at : at + step].to_pylist()) for at in range(0, len(versions), step))
        return self._events(f"{self._version()} IN ({listed})" for listed in lists)

    def read_between(self, start: datetime, end: datetime) -> Iterator[Event]:
        if not self._cursor or self._cursor.kind not in DATES:
            raise MantrixError(f"{self._stream.name}: a backfill needs a cursor that is a date or a time.")
        cursor = syntax.name(self._cursor.name)
        first, last = (syntax.text(str(moment.replace(tzinfo=None))) for moment in (start, end))
        return self._events([f"{cursor} >= TIMESTAMP {first} AND {cursor} < TIMESTAMP {last}"])

    def _events(self, conditions: Iterable[str]) -> Iterator[Event]:
        unreal: Counter[str] = Counter()
        with contextlib.closing(self._batches(self._columns, conditions)) as batches:
            for batch in batches:
                yield _with_real_dates(batch, unreal)
        for column, count in unreal.items():
            yield Notice(
                f"{self._stream.name}: {count} zero or impossible {'date' if count == 1 else 'dates'} "
                f"in {column} became NULL."
            )

    def _batches(self, columns: list[MySQLColumn], conditions: Iterable[str]) -> Generator[pa.RecordBatch, None, None]:
        limit = "" if self._stream.limit is None else f" LIMIT {self._stream.limit}"
        for condition in conditions:
            with self._turn:
                rest = self._rows(condition) + limit
                yield from select(self._link, columns, rest, self._stream.name, **self._numbers)

    def _row(self, selected: str, condition: str, where: str = "") -> list[Any]:
        with self._turn:
            sql = f"SELECT {selected} FROM {self._rows(condition)}"
            chunks = list(self._link.chunks(sql, where or self._stream.name))
        return [values[0].as_py() for chunk in chunks for values in decode(chunk)]

    def _rows(self, condition: str) -> str:
        # The line break ends a comment in the filter.
        wanted = f" AND ({self._stream.where}\n)" if self._stream.where else ""
        return f"{self._relation.sql} WHERE {condition}{wanted}"

    def _version(self) -> str:
        """Hashing whole rows would cost the server more than sending them. CRC32 is cheaper than SHA-2,
        but so regular that equal edits to two rows can cancel out in the sum."""
        parts = ", ".join(map(_hashed, [*self._key, *([self._cursor] if self._cursor else self._columns)]))
        return f"CAST(CONV(LEFT(SHA2(CONCAT_WS(',', {parts}), 256), 15), 16, 10) AS SIGNED)"

    def _position(self, cursor: MySQLColumn, changed: str) -> str | None:
        column = syntax.name(cursor.name)
        if cursor.kind in DATES:
            # A row dated in the future must not hide the changes before it, and the bound must be a real date.
            changed += f" AND {column} <= NOW(6) AND YEAR({column}) > 0 AND DAY({column}) > 0"
            changed += f" AND DAY({column}) <= DAY(LAST_DAY({column}))"
        highest = {"binary": "HEX({})", "float": "CAST({} + 0e0 AS CHAR)"}.get(cursor.kind, "CAST({} AS CHAR)")
        [found] = self._row(highest.format(f"MAX({column})"), changed)
        return found.decode() if isinstance(found, bytes) else None


def _hashed(column: MySQLColumn) -> str:
    value = syntax.name(column.name)
    if column.kind == "float":
        value = f"{value} + 0e0"
    elif column.kind not in ("integer", "decimal", *DATES):
        value = f"HEX({value})"
    return f"IFNULL(CONCAT({value}), '-')" if column.nullable else value


def _bound(cursor: MySQLColumn, position: str) -> str:
    text = syntax.text(position)
    if cursor.kind in ("integer", "decimal", "year"):
        return f"CAST({text} AS DECIMAL(65,{cursor.scale}))"
    return f"UNHEX({text})" if cursor.kind == "binary" else text


def _with_real_dates(batch: pa.RecordBatch, unreal: Counter[str]) -> pa.RecordBatch:
    for number, field in enumerate(batch.schema):
        if pa.types.is_temporal(field.type):
            values, unit = batch.column(number), 1 if field.type == pa.date32() else DAY
            is_unreal = pc.less(values, pa.scalar((NO_DAY + 1) * unit, field.type))
            if count := is_unreal.true_count:
                unreal[field.name] += count
                batch = batch.set_column(number, field, pc.if_else(is_unreal, None, values))
    return batch
