"""The confined DuckDB session that does a run's work: in UTC, within a memory limit, and with no access to
the network, to extensions or to any file outside staging."""

import os
import threading
import uuid
import weakref
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from mantrix_assets import quoting
from mantrix_assets.connectors.source import BATCH_BYTES

_MEMORY_LIMIT = "640MB"
_BYTES_FOR_A_THREAD = 125 * 10**6


class Cursor:
    """A connection for one thread."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self.connection = connection

    def run(self, sql: str) -> None:
        self.connection.execute(sql)

    def rows(self, sql: str) -> list[Any]:
        return self.connection.execute(sql).fetchall()

    def row(self, sql: str) -> Any:
        return self.rows(sql)[0]

    def count(self, relation: str) -> int:
        return int(self.row(f"SELECT count(*) FROM {relation}")[0])

    def columns(self, sql: str) -> list[tuple[str, str]]:
        relation = self.connection.sql(sql)
        return list(zip(relation.columns, map(str, relation.types), strict=True))

    def table(self, sql: str) -> pa.Table:
        return self.connection.sql(sql).to_arrow_table()

    def batches(self, sql: str, row_bytes: int) -> Iterator[pa.RecordBatch]:
        rows = max(1, min(65_536, BATCH_BYTES // max(row_bytes, 1)))
        with self.connection.sql(sql).to_arrow_reader(rows) as reader:
            yield from reader

    def register(self, table: pa.Table) -> str:
        name = f"arrow_{uuid.uuid4().hex}"
        self.connection.register(name, table)
        return name

    def close(self) -> None:
        self.connection.close()


class Session:
    def __init__(self, staging: Path, scratch: Path) -> None:
        self._staging, self._scratch = staging, scratch
        self._databases: dict[bool, duckdb.DuckDBPyConnection] = {}
        self._cursors: weakref.WeakSet[Cursor] = weakref.WeakSet()
        self._lock = threading.Lock()

    def cursor(self, ordered: bool = False) -> Cursor:
        """`ordered` runs on one thread, so that a result that depends on row order comes out the same."""
        with self._lock:
            if ordered not in self._databases:
                self._databases[ordered] = self._open(ordered)
            cursor = Cursor(self._databases[ordered].cursor())
            self._cursors.add(cursor)
            return cursor

    def interrupt(self) -> None:
        with self._lock:
            for cursor in self._cursors:
                try:
                    cursor.connection.interrupt()
                except duckdb.ConnectionException:
                    continue

    def close(self) -> None:
        for database in self._databases.values():
            database.close()

    def _open(self, ordered: bool) -> duckdb.DuckDBPyConnection:
        database = duckdb.connect(
            config={
                "autoinstall_known_extensions": False,
                "autoload_known_extensions": False,
                "python_enable_replacements": False,
                "memory_limit": os.environ.get("MANTRIX_MEMORY_LIMIT") or _MEMORY_LIMIT,
                "temp_directory": str(self._scratch / f"spill-{int(ordered)}"),
                "preserve_insertion_order": ordered,
                "enable_external_file_cache": False,
            }
        )
        # With less memory for each thread, DuckDB fails where it should spill.
        affordable = f"parse_formatted_bytes(current_setting('memory_limit')) // {_BYTES_FOR_A_THREAD}"
        (threads,) = Cursor(database).row(f"SELECT least(current_setting('threads'), greatest({affordable}, 1))")
        database.execute(f"""
            SET GLOBAL threads = {1 if ordered else threads};
            SET GLOBAL TimeZone = 'UTC';
            SET GLOBAL Calendar = 'gregorian';
            SET GLOBAL allowed_directories = [{quoting.text(self._staging)}, {quoting.text(self._scratch)}];
            SET GLOBAL enable_external_access = false;
            SET GLOBAL lock_configuration = true;
        """)
        return database
