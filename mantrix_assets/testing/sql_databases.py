"""A `Database` for any system that speaks SQL, and the one for DuckDB."""

import abc
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import duckdb

from mantrix_assets import quoting
from mantrix_assets.testing.database import Kind, Row


class SqlDatabase(abc.ABC):
    schema: str
    placeholder = "%s"
    types: ClassVar[Mapping[Kind, str]] = {
        "integer": "bigint",
        "text": "varchar(100)",
        "decimal": "numeric(12,2)",
        "timestamp": "timestamptz",
    }

    @abc.abstractmethod
    def execute(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        """Runs and commits one statement, whose names are in double quotes."""

    def create(self, table: str, columns: Mapping[str, Kind], key: Sequence[str]) -> str:
        lines = [f"{quoting.name(name)} {self.types[kind]}" for name, kind in columns.items()]
        lines += [f"PRIMARY KEY ({quoting.names(key)})"] if key else []
        self.execute(f"CREATE TABLE {quoting.name(table)} ({', '.join(lines)})")
        return f"{self.schema}.{table}"

    def insert(self, table: str, rows: Sequence[Row]) -> None:
        values = ", ".join([f"({', '.join([self.placeholder] * len(rows[0]))})"] * len(rows))
        params = [row[name] for row in rows for name in rows[0]]
        self.execute(f"INSERT INTO {quoting.name(table)} ({quoting.names(rows[0])}) VALUES {values}", params)

    def update(self, table: str, where: Row, values: Row) -> None:
        statement = f"UPDATE {quoting.name(table)} SET {self._equal(values, ', ')} WHERE {self._equal(where, ' AND ')}"
        self.execute(statement, [*values.values(), *where.values()])

    def delete(self, table: str, where: Row) -> None:
        self.execute(
            f"DELETE FROM {quoting.name(table)} WHERE {self._equal(where, ' AND ') or 'true'}", [*where.values()]
        )

    def select(self, table: str, columns: Sequence[str]) -> list[tuple[Any, ...]]:
        return self.execute(f"SELECT {quoting.names(columns)} FROM {quoting.name(table)}")

    def _equal(self, values: Row, separator: str) -> str:
        return separator.join(f"{quoting.name(name)} = {self.placeholder}" for name in values)


class DuckdbDatabase(SqlDatabase):
    type, schema, placeholder = "duckdb", "main", "?"
    sees_every_edit = has_fingerprint = True

    def __init__(self, path: Path) -> None:
        self.path = path
        self.settings: Mapping[str, Any] = {"path": str(path)}

    def execute(self, sql: str, params: Sequence[Any] = ()) -> list[tuple[Any, ...]]:
        with duckdb.connect(self.path) as connection:
            return connection.execute(sql, params).fetchall()
