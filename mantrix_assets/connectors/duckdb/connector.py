"""The DuckDB connector. The file is open only while it is in use, since DuckDB locks out other programs."""

import contextlib
import os
import tempfile
import threading
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import duckdb

from mantrix_assets import quoting
from mantrix_assets.connectors.destination import Conversion, Field, Plan, Table, TableColumn
from mantrix_assets.connectors.duckdb import DuckdbSettings, tables, values
from mantrix_assets.connectors.duckdb.references import Removals
from mantrix_assets.connectors.duckdb.source import DuckdbSnapshot
from mantrix_assets.connectors.duckdb.writer import DuckdbWriter
from mantrix_assets.connectors.layouts import find_column
from mantrix_assets.errors import MantrixError, MissingTableError
from mantrix_assets.project.connections import Connection

_IN_UTC = "SET TimeZone = 'UTC'"
# One process cannot have a file open for reading and for writing at once, so its threads take turns.
_turns: defaultdict[Path, threading.RLock] = defaultdict(threading.RLock)


class DuckdbConnector:
    transactional = True

    def __init__(self, connection: Connection) -> None:
        assert isinstance(connection.settings, DuckdbSettings)
        self._name = connection.name
        self._path = (connection.folder / Path(connection.settings.path).expanduser()).resolve()
        self._relations: dict[str, tables.Relation] = {}
        inside = self._path.is_relative_to(connection.folder)
        self.location = f"duckdb:{self._path.relative_to(connection.folder) if inside else self._path}"

    @contextlib.contextmanager
    def _open(self, writing: bool = False) -> Iterator[tables.Connection]:
        if not writing and not self._path.exists():
            raise MissingTableError(f"Connection {self._name}: there is no file {self._path}")
        config: dict[str, str | bool | int | float | list[str]] = {
            "autoinstall_known_extensions": False,
            "python_enable_replacements": False,
        }
        with (
            _turns[self._path],
            tables.explaining(f"Connection {self._name}"),
            duckdb.connect(self._path, read_only=not writing, config=config) as connection,
        ):
            connection.execute(_IN_UTC)
            yield connection

    def test(self) -> str:
        return f"DuckDB file {self._path}, with {len(self.discover())} tables."

    def close(self) -> None:
        self._relations.clear()

    def discover(self) -> list[str]:
        with self._open() as connection:
            return [".".join(parts) for parts in tables.relation_names(connection)]

    @contextlib.contextmanager
    def snapshot(self, scratch: Path) -> Iterator[DuckdbSnapshot]:
        with self._open() as connection:
            yield DuckdbSnapshot(connection)

    def table(self, name: str) -> Table:
        with self._open() as connection:
            if (relation := tables.find_relation(connection, name)) is None:
                raise MissingTableError(f"Connection {self._name} has no table {name}")
        self._relations[relation.name] = relation
        return Table(
            relation.name,
            tuple(relation.columns.values()),
            relation.keys,
            relation.primary_key,
            relation.parents,
        )

    def convert(self, field: Field, table: Table, column: TableColumn) -> Conversion:
        return values.convert(field, column.native)

    def check(self, plan: Plan) -> list[str]:
        if not os.access(self._path, os.W_OK):
            raise MantrixError(f"Connection {self._name}: {self._path} is read-only. Change its permissions.")
        return []

    @contextlib.contextmanager
    def transaction(self, plans: Sequence[Plan]) -> Iterator[list[DuckdbWriter]]:
        with self._open(writing=True) as connection, connection.cursor() as committed:
            committed.execute(_IN_UTC)
            connection.begin()
            removals = Removals(connection, committed)
            yield [DuckdbWriter(connection, self._relations[plan.table.name], plan, removals) for plan in plans]
            removals.check()
            connection.commit()
            removals.finish()

    def ddl(self, name: str, fields: Sequence[Field], key: Sequence[str]) -> list[str]:
        columns = {field.name: f"{quoting.name(field.name)} {values.declared(field.type)}" for field in fields}
        with contextlib.suppress(MissingTableError):
            relation = self._relations[self.table(name).name]
            missing = (column for name, column in columns.items() if not find_column(name, relation.columns))
            return [f"ALTER TABLE {relation.quoted} ADD COLUMN {column}" for column in missing]
        schema, _, table = name.partition(".") if "." in name else ("main", "", name)
        lines = ",\n  ".join([*columns.values(), *([f"PRIMARY KEY ({quoting.names(key)})"] if key else [])])
        catalog = self._catalog()
        create = f"CREATE TABLE {quoting.name(catalog, schema, table)} (\n  {lines}\n)"
        return (
            [create] if schema == "main" else [f"CREATE SCHEMA IF NOT EXISTS {quoting.name(catalog, schema)}", create]
        )

    def _catalog(self) -> str:
        """What DuckDB calls the file, which need not exist yet."""
        with tempfile.TemporaryDirectory() as folder, duckdb.connect(Path(folder, self._path.name)) as namesake:
            return tables.catalog(namesake)

    def apply(self, statements: Sequence[str]) -> None:
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._open(writing=True) as connection:
            connection.execute("; ".join(["BEGIN", *statements, "COMMIT"]))
