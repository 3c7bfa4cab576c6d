"""A DuckDB file as a source."""

import contextlib
import threading
from collections.abc import Iterator
from datetime import datetime
from typing import Any

import duckdb
import pyarrow as pa

from mantrix_assets import quoting
from mantrix_assets.connectors.assignment import family
from mantrix_assets.connectors.duckdb import tables, values
from mantrix_assets.connectors.layouts import plan_columns, rank_cursors
from mantrix_assets.connectors.source import VERSION, Event, Layout, Position, Stream
from mantrix_assets.errors import MantrixError, suggest


class DuckdbSnapshot:
    def __init__(self, connection: tables.Connection) -> None:
        self._connection = connection
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def connection(self, subject: str) -> Iterator[tables.Connection]:
        with self._lock, tables.explaining(subject):
            yield self._connection

    def reader(self, stream: Stream) -> "DuckdbReader":
        with self.connection(stream.name) as connection:
            if (relation := tables.find_relation(connection, stream.name)) is None:
                hint = suggest(stream.name, map(".".join, tables.relation_names(connection)))
                raise MantrixError(f"The source has no table or view {stream.name}. {hint}")
        return DuckdbReader(self, relation, stream)


class DuckdbReader:
    def __init__(self, snapshot: DuckdbSnapshot, relation: tables.Relation, stream: Stream) -> None:
        self._snapshot, self._relation, self._stream = snapshot, relation, stream
        own_key = next((key for key in relation.keys if not any(relation.columns[name].nullable for name in key)), ())
        names, key, cursor = plan_columns(stream, relation.columns, own_key)
        columns = tuple(values.column_of(relation.columns[name]) for name in names)
        enforced = bool(key) and set(key) == set(own_key)
        self.layout = Layout(columns, key, enforced, cursors=rank_cursors(columns, key), full_read_every=None)
        self._cursor = f"t.{quoting.name(cursor or '')}"
        self._is_time = bool(cursor) and family(relation.columns[cursor or ""].native) in (
            "date",
            "timestamp",
        )
        self._version = relation.row_hash(names) if stream.incremental and key else None
        self._columns = relation.select_list(names) + (f", {self._version} AS {VERSION}" if self._version else "")
        if stream.where:
            self._check_filter(stream.where)
        self._from = f"FROM {relation.quoted} AS t WHERE ({stream.where or 'true'}\n)"
        self._ask(f"SELECT count(*) {self._from} AND false")

    def read(self, since: str | None = None) -> Iterator[Event]:
        rows = self._from if since is None else f"{self._from} AND {self._cursor} >= {quoting.text(since)}"
        limit = "" if self._stream.limit is None else f" LIMIT {self._stream.limit}"
        yield from self._batches(f"SELECT {self._columns} {rows}{limit}")
        if self._version:
            past = f" AND {self._cursor} <= now()" if self._is_time else ""
            yield Position(self._ask(f"SELECT CAST(max({self._cursor}) AS VARCHAR) {rows}{past}")[0])

    def read_between(self, start: datetime, end: datetime) -> Iterator[Event]:
        if not self._is_time:
            raise MantrixError(f"The cursor of {self._relation.name} is not a date or a timestamp.")
        bounds = (
            f"{self._cursor} >= TIMESTAMPTZ '{start.isoformat()}' AND {self._cursor} < TIMESTAMPTZ '{end.isoformat()}'"
        )
        return self._batches(f"SELECT {self._columns} {self._from} AND {bounds}")

    def checksum(self) -> tuple[int, int]:
        rows, total = self._ask(f"SELECT count(*), coalesce(sum({self._version}), 0) {self._from}")
        return rows, total

    def versions(self) -> Iterator[pa.RecordBatch]:
        return self._batches(
            f"SELECT {self._relation.select_list(self.layout.key)}, {self._version} AS {VERSION} {self._from}"
        )

    def fetch(self, wanted: pa.Table) -> Iterator[Event]:
        with (
            self._snapshot.connection(self._relation.name) as connection,
            tables.given(connection, wanted) as keys,
        ):
            found = f"EXISTS (FROM {keys} WHERE {tables.matching(self._relation, self.layout.key)})"
            yield from self._batches(f"SELECT {self._columns} {self._from} AND {found}")

    def _check_filter(self, where: str) -> None:
        """Text that is an expression by itself cannot close the brackets that it is put in."""
        subject = f"{self._relation.name}: `where` must be one condition, such as `status <> 'draft'`"
        with tables.explaining(subject):
            duckdb.SQLExpression(where)
        # Some table functions are statements in all but name: they run SQL, change settings or write files.
        (tree,) = self._ask(f"SELECT json_serialize_sql({quoting.text(f'SELECT {where}')})")
        if '"type":"TABLE_FUNCTION"' in tree or tree.startswith('{"error":true'):
            raise MantrixError(f"{subject}, and call no table function. Put that part in a view.")

    def _batches(self, query: str) -> Iterator[pa.RecordBatch]:
        # Not when the reader is made: the engine looks at all columns before it excludes some.
        if inexact := [column.name for column in self.layout.columns if values.has_variant(column.native)]:
            raise MantrixError(
                f"{self._relation.name}, column {inexact[0]}: a VARIANT cannot be read exactly. Add the column to "
                "`exclude`, or read a view that casts it to JSON or to a plain type."
            )
        with self._snapshot.connection(self._relation.name) as connection:
            yield from tables.batches(connection, query)

    def _ask(self, query: str) -> Any:
        with self._snapshot.connection(self._relation.name) as connection:
            return connection.sql(query).fetchall()[0]
