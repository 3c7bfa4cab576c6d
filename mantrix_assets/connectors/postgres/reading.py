"""Reads rows from one snapshot: few through the transaction's own connection, many through ADBC."""

import contextlib
import functools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from mantrix_assets import quoting
from mantrix_assets.connectors.postgres import wire
from mantrix_assets.connectors.postgres.catalog import Attribute, Relation, distrust_empty_statistics
from mantrix_assets.connectors.postgres.server import READ_ONLY, Server, Session, fault
from mantrix_assets.connectors.source import BATCH_BYTES, VERSION

_SMALL_TABLE_BYTES = 2**20
_KEYS_AT_ONCE = 50_000


class Selection:
    """Some columns of a relation, which the SQL calls `t`, and perhaps each row's version."""

    def __init__(self, relation: Relation, columns: Sequence[str], version: str | None = None) -> None:
        self.relation = relation
        self.attributes = [relation.attributes[name] for name in columns]
        self._names = [*columns, VERSION] if version else list(columns)
        self.types = [*map(wire.selected_type, self.attributes), *([pa.int64()] if version else [])]
        self.sql = (
            f"SELECT {wire.select_list(self.attributes)}{f', {version}' if version else ''} FROM {relation.quoted} AS t"
        )

    def batch(self, columns: Sequence[pa.Array]) -> pa.RecordBatch:
        stored = [wire.received(*pair) for pair in zip(self.attributes, columns, strict=False)]
        return pa.RecordBatch.from_arrays([*stored, *columns[len(stored) :]], names=self._names)


class Reading:
    def __init__(self, server: Server, session: Session, bulk: "BulkReader | None") -> None:
        self._server, self._session, self._bulk = server, session, bulk
        # It cannot be exported from inside a savepoint, so it is not left until it is needed.
        self._snapshot = session.row("SELECT pg_export_snapshot()")[0] if bulk else ""
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def session(self, subject: str) -> Iterator[Session]:
        """In a savepoint, so that an error does not end the transaction for other streams."""
        with self._lock, self._server.explaining(subject), self._session.connection.transaction():
            yield self._session

    def rows(self, selection: Selection, where: str = "true") -> Iterator[pa.RecordBatch]:
        relation, query = selection.relation, f"{selection.sql} WHERE {where}"
        if not self._bulk or (relation.has_xmin and relation.bytes <= _SMALL_TABLE_BYTES):
            yield from self._fetch(selection, query)
        else:
            for batch in self._bulk.read(self._snapshot, self._session.settings, query, relation.name):
                yield selection.batch(batch.columns)

    def rows_with(self, selection: Selection, keys: pa.Table, where: str = "true") -> Iterator[pa.RecordBatch]:
        attributes = [selection.relation.attributes[name] for name in keys.column_names]
        listed = f"EXISTS (SELECT FROM {wire.unnest(attributes)} AS s WHERE {matching(attributes)})"
        query = f"{selection.sql} WHERE {where} AND {listed}"
        with self.session(selection.relation.name) as session:
            distrust_empty_statistics(session, selection.relation)
        for batch in keys.combine_chunks().to_batches(_KEYS_AT_ONCE):
            yield from self._fetch(selection, query, [*map(wire.array_parameter, attributes, batch.columns)])

    def _fetch(self, selection: Selection, query: str, params: Any = None) -> Iterator[pa.RecordBatch]:
        with self.session(selection.relation.name) as session:
            # Asking for binary results makes it one statement, whatever a stream's `where` holds.
            session.run(f"DECLARE mantrix_rows NO SCROLL CURSOR FOR {query}", params, binary=True)
            size = 200
            while rows := session.run(f"FETCH {size} FROM mantrix_rows", binary=True).fetchall():
                batch = selection.batch([*map(pa.array, zip(*rows, strict=True), selection.types)])
                yield batch
                if len(rows) < size:
                    break
                size = max(1, min(20_000, BATCH_BYTES * len(rows) // (batch.nbytes + 1)))
            session.run("CLOSE mantrix_rows")


def matching(
    key: Sequence[Attribute], positions: Sequence[int] | None = None, table: str = "t", sent: str = "s"
) -> str:
    """Joins the table to the parameters on a key."""
    pairs = zip(key, positions or range(len(key)), strict=True)
    return " AND ".join(wire.equal(each, f"{table}.{quoting.name(each.name)}", f"{sent}.p{at}") for each, at in pairs)


class BulkReader:
    """Further connections, which join a snapshot and decode binary COPY into Arrow."""

    def __init__(self, server: Server, connections: int) -> None:
        self._server = server
        self._slots = threading.Semaphore(connections)
        self._opening = threading.Lock()

    @functools.cached_property
    def _database(self) -> Any:
        import adbc_driver_postgresql

        return adbc_driver_postgresql.connect(self._server.conninfo)

    def read(self, snapshot: str, settings: str, query: str, subject: str) -> Iterator[pa.RecordBatch]:
        import adbc_driver_manager as adbc

        # Waiting behind someone's ALTER TABLE, which waits for the snapshot's own lock, would never end.
        setup = f"{READ_ONLY}; SET TRANSACTION SNAPSHOT '{snapshot}'; {settings}; SET LOCAL lock_timeout = '30s'"
        with self._slots, contextlib.ExitStack() as stack:
            try:
                with self._opening:
                    connection = stack.enter_context(adbc.AdbcConnection(self._database))
                stack.enter_context(self._server.cancellable(connection.cancel, adbc.Error))
                statement = stack.enter_context(adbc.AdbcStatement(connection))
                for command in setup.split(";"):
                    statement.set_sql_query(command)
                    statement.execute_update()
                statement.set_sql_query(query)
                statement.set_options(**{"adbc.postgresql.batch_size_hint_bytes": str(BATCH_BYTES)})
                yield from stack.enter_context(pa.RecordBatchReader.from_stream(statement.execute_query()[0]))
            except (adbc.Error, OSError, pa.ArrowException) as error:
                said = str(error).partition("\n")[0]
                from_server = "ERROR: " in said
                state = getattr(error, "sqlstate", None) or (None if from_server else "08006")
                raise fault(subject, said.rpartition("ERROR: ")[2].strip(), state) from None

    def close(self) -> None:
        if "_database" in self.__dict__:
            self._database.close()
