"""PostgreSQL as a source."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

import pyarrow as pa

from mantrix_assets import quoting
from mantrix_assets.connectors.layouts import plan_columns, rank_cursors
from mantrix_assets.connectors.postgres import types
from mantrix_assets.connectors.postgres.catalog import RELATIONS, Relation, find_relation
from mantrix_assets.connectors.postgres.reading import Reading, Selection
from mantrix_assets.connectors.source import Event, Layout, Position, Stream
from mantrix_assets.errors import MantrixError, TransientError, suggest

XMIN = "xmin"
_HASHABLE = {*types.PLAIN, *types.COUNTED, "uuid", "text", "varchar", "numeric"}

# TRUNCATE and rewrites take no notice of snapshots: one that predates them finds the table empty.
_REWRITTEN = """
    SELECT EXISTS (
        SELECT FROM pg_locks l JOIN pg_class c ON c.oid = l.relation
        WHERE l.pid = pg_backend_pid() AND c.relfilenode NOT IN (0, pg_relation_filenode(c.oid))
    ) OR to_regclass($1)::oid IS DISTINCT FROM $2
"""


class PostgresSnapshot:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading

    def reader(self, stream: Stream) -> "PostgresReader":
        with self._reading.session(stream.name) as session:
            if (relation := find_relation(session, stream.name)) is None:
                hint = suggest(stream.name, (name for (name,) in session.rows(RELATIONS)))
                raise MantrixError(f"The source has no table or view {stream.name}. {hint}")
            session.run(f"SELECT FROM {relation.quoted} LIMIT 0")
            if session.row(_REWRITTEN, relation.quoted, relation.oid)[0]:
                raise TransientError(f"{stream.name} was truncated or replaced just as the read began.")
            reader = PostgresReader(self._reading, relation, stream)
            if stream.where:
                session.run(f"SELECT FROM {relation.quoted} AS t WHERE {reader.where} LIMIT 0", binary=True)
        return reader


class PostgresReader:
    def __init__(self, reading: Reading, relation: Relation, stream: Stream) -> None:
        self._reading, self._relation, self._stream = reading, relation, stream
        attributes = relation.attributes
        self._by_xmin = (stream.cursor or "").lower() == XMIN and XMIN not in attributes
        if self._by_xmin and not relation.has_xmin:
            raise MantrixError(
                f"{relation.name} is not a plain table, so it has no xmin. Choose a column as the cursor."
            )
        complete = (key for key in relation.keys if all(attributes[name].refuses_null for name in key))
        own_key = () if relation.is_inherited else next(complete, ())
        self._columns, key, self._cursor = plan_columns(stream, attributes, own_key, has_cursor=not self._by_xmin)
        self.where = f"({stream.where}\n)" if stream.where else "true"
        self._version = self._version_of(key) if stream.incremental and key else None
        self._selection = Selection(relation, self._columns, self._version)
        columns = tuple(types.column_of(attributes[name]) for name in self._columns)
        self.layout = Layout(
            columns,
            key,
            key_is_enforced=bool(key) and set(key) == set(own_key),
            shape=" ".join([str(relation.oid), *(attributes[name].shape for name in self._columns)]),
            cursors=rank_cursors(columns, key, [XMIN] if relation.has_xmin else []),
            full_read_every=None,
        )

    def read(self, since: str | None = None) -> Iterator[Event]:
        condition = self.where
        if since is not None and self._by_xmin:
            condition += f" AND age(t.xmin) <= age({quoting.text(since)}::xid)"
        elif since is not None:
            condition += f" AND {self._cursor_sql} >= {quoting.text(since)}"
        if self._stream.limit is not None:
            yield from self._reading.rows(self._selection, f"{condition} LIMIT {self._stream.limit}")
            return
        yield from self._reading.rows(self._selection, condition)
        if self._version:
            yield Position(self._position(condition))

    def read_between(self, start: datetime, end: datetime) -> Iterator[Event]:
        if not self._is_time:
            raise MantrixError(f"The cursor of {self._relation.name} is not a date or a timestamp.")
        bounds = f"{self._cursor_sql} >= TIMESTAMPTZ '{start}' AND {self._cursor_sql} < TIMESTAMPTZ '{end}'"
        return self._reading.rows(self._selection, f"{self.where} AND {bounds}")

    def checksum(self) -> tuple[int, int]:
        rows, total = self._ask(
            f"count(*), coalesce(sum({self._version}), 0) FROM {self._relation.quoted} AS t WHERE {self.where}"
        )
        return rows, int(total)

    def versions(self) -> Iterator[pa.RecordBatch]:
        return self._reading.rows(Selection(self._relation, self.layout.key, self._version), self.where)

    def fetch(self, wanted: pa.Table) -> Iterator[Event]:
        return self._reading.rows_with(self._selection, wanted.select(self.layout.key), self.where)

    @property
    def _cursor_sql(self) -> str:
        return f"t.{quoting.name(self._cursor or '')}"

    @property
    def _is_time(self) -> bool:
        return bool(self._cursor) and self._relation.attributes[self._cursor or ""].scalar in (
            "date",
            "timestamp",
            "timestamptz",
        )

    def _version_of(self, key: tuple[str, ...]) -> str:
        if not self._relation.has_xmin:
            # A view has no row version, so its whole row stands in for one.
            return f"hashtextextended(ROW({quoting.names(self._columns, 't')})::text, 0)"
        attributes = (self._relation.attributes[name] for name in key)
        values = (f"t.{quoting.name(each.name)}{'' if each.scalar in _HASHABLE else '::text'}" for each in attributes)
        return f"hash_record_extended(ROW(t.xmin, {', '.join(values)}), 0)"

    def _position(self, condition: str) -> str | None:
        if self._by_xmin:
            return str(self._ask("txid_snapshot_xmin(txid_current_snapshot()) % 4294967296")[0])
        # A row stamped in the future would carry the position past all that is still to come.
        past = f"{self._cursor_sql} <= now()" if self._is_time else f"{self._cursor_sql} IS NOT NULL"
        values = f"SELECT {self._cursor_sql} FROM {self._relation.quoted} AS t WHERE {condition} AND {past}"
        found: str | None = self._ask(f"({values} ORDER BY 1 DESC LIMIT 1)::text")[0]
        return found

    def _ask(self, selection: str) -> Any:
        with self._reading.session(self._relation.name) as session:
            return session.run(f"SELECT {selection}", binary=True).fetchall()[0]
