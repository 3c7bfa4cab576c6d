"""Dagster's SQLite storage, with the same files, but quick at a burst of events.

For each event Dagster's own builds an engine, compiles its SQL afresh, and on closing folds the write-ahead log
into the database with several disk flushes. A pipeline of many small tables spends seconds on that.
"""

import contextlib
import sqlite3
import threading
from collections.abc import Iterator
from pathlib import Path

import sqlalchemy
from dagster._core.storage.event_log.sqlite.sqlite_event_log import SqliteEventLogStorage
from dagster._core.storage.sqlite import SQLITE_BUSY_TIMEOUT_SECONDS
from dagster._core.storage.sqlite_storage import DagsterSqliteStorage
from dagster._serdes import ConfigurableClassData

_BURST_SECONDS = 0.25


class SqliteStorage(DagsterSqliteStorage):
    def __init__(self, base_dir: str, inst_data: ConfigurableClassData | None = None) -> None:
        super().__init__(base_dir, inst_data)
        self._event_log_storage = _EventLog(str(Path(base_dir, "history", "runs")))

    @classmethod
    def from_config_value(cls, inst_data: ConfigurableClassData, config_value: "dict[str, str]") -> "SqliteStorage":  # type: ignore[override]
        # Previews and failed checks can leave rows of the source in the log.
        Path(config_value["base_dir"]).mkdir(mode=0o700, parents=True, exist_ok=True)
        return cls(config_value["base_dir"], inst_data)


class _EventLog(SqliteEventLogStorage):
    def __init__(self, base_dir: str) -> None:
        self._shard = ""
        self._engine = sqlalchemy.create_engine("sqlite://", creator=self._open, poolclass=sqlalchemy.NullPool)
        self._held: dict[str, sqlalchemy.Connection] = {}
        self._tables: set[str] = set()
        self._columns: set[str] = set()
        super().__init__(base_dir)

    def dispose(self) -> None:
        self._release()
        super().dispose()

    def has_table(self, table_name: str) -> bool:
        # Dagster asks for each asset, and tables are only ever added.
        if table_name not in self._tables and super().has_table(table_name):
            self._tables.add(table_name)
        return table_name in self._tables

    def _has_asset_key_col_on_connection(self, conn: sqlalchemy.Connection, column_name: str) -> bool:
        if column_name not in self._columns and super()._has_asset_key_col_on_connection(conn, column_name):
            self._columns.add(column_name)
        return column_name in self._columns

    @contextlib.contextmanager
    def _connect(self, shard: str) -> Iterator[sqlalchemy.Connection]:
        with self._db_lock:
            self._shard = shard
            if shard not in self._initialized_dbs:
                # After a wipe, the file is another.
                self._close_held()
                self._initdb(self._engine)
                self._initialized_dbs.add(shard)
            connection = self._hold()
            with connection.begin():
                yield connection

    def _open(self) -> sqlite3.Connection:
        path = self.path_for_shard(self._shard)
        connection = sqlite3.connect(path, timeout=SQLITE_BUSY_TIMEOUT_SECONDS, check_same_thread=False)
        # With a write-ahead log, a power cut may then lose the last events but cannot damage the file.
        connection.execute("PRAGMA synchronous = NORMAL")
        return connection

    def _hold(self) -> sqlalchemy.Connection:
        """An open connection puts the folding off. Not for long, since that is what wakes the UI's live log."""
        if not self._held:
            timer = threading.Timer(_BURST_SECONDS, self._release)
            timer.daemon = True
            timer.start()
        if self._shard not in self._held:
            self._held[self._shard] = self._engine.connect()
        return self._held[self._shard]

    def _release(self) -> None:
        with self._db_lock:
            self._close_held()

    def _close_held(self) -> None:
        while self._held:
            self._held.popitem()[1].close()
