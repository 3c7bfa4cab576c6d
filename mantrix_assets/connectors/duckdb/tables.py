"""Tables in a DuckDB file, and the stored forms of their columns."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from mantrix_assets import quoting
from mantrix_assets.connectors.assignment import family
from mantrix_assets.connectors.destination import TableColumn
from mantrix_assets.connectors.source import Column
from mantrix_assets.errors import MantrixError, TransientError, UniqueClashError

Connection = duckdb.DuckDBPyConnection
_ROWS_AT_ONCE = 8192
_PLAIN = {"BOOLEAN", "VARCHAR", "BLOB", "DATE", "TIME", "TIMESTAMP", "TIMESTAMP WITH TIME ZONE"}


@dataclass(frozen=True)
class Relation:
    schema: str
    table: str
    columns: dict[str, TableColumn]
    keys: tuple[tuple[str, ...], ...]
    primary_key: tuple[str, ...]
    parents: tuple[str, ...]

    @property
    def name(self) -> str:
        return f"{self.schema}.{self.table}"

    @property
    def quoted(self) -> str:
        return quoting.name(self.schema, self.table)

    def select_list(self, columns: Sequence[str]) -> str:
        forms = (
            f"CAST(t.{quoting.name(name)} AS {form(self.columns[name].native)}) AS {quoting.name(name)}"
            for name in columns
        )
        return ", ".join(forms)


def form(type: str) -> str:
    """The type itself if Arrow and Parquet hold it exactly, and otherwise text."""
    is_number = family(type) in ("integer", "decimal", "float") and "HUGEINT" not in type and type != "BIGNUM"
    return type if is_number or type in _PLAIN else "VARCHAR"


def column_of(column: TableColumn) -> Column:
    exact = form(column.native) == column.native
    return Column(column.name, column.native, column.native, "duckdb", None if exact else "CAST($value AS $type)")


def row_hash(columns: Sequence[str]) -> str:
    """Of the text, since DuckDB's hash of a nested value cannot tell an empty list from NULL."""
    return f"CAST(hash(CAST(row({quoting.names(columns, 't')}) AS VARCHAR)) >> 1 AS BIGINT)"


def relation_names(connection: Connection) -> list[tuple[str, str]]:
    here = "information_schema.tables WHERE table_catalog = current_database()"
    return connection.execute(f"SELECT table_schema, table_name FROM {here} ORDER BY ALL").fetchall()


def find_relation(connection: Connection, name: str) -> Relation | None:
    names = {f"{schema}.{table}".lower(): (schema, table) for schema, table in relation_names(connection)}
    if (found := names.get(name.lower()) or names.get(f"main.{name.lower()}")) is None:
        return None
    place = "WHERE database_name = current_database() AND schema_name = ? AND table_name = ?"
    described = connection.execute(
        f"SELECT column_name, data_type, is_nullable, column_default IS NOT NULL, is_generated "
        f"FROM duckdb_columns() {place} ORDER BY column_index",
        found,
    ).fetchall()
    columns = {
        name: TableColumn(name, type, required=not (nullable or has_default), nullable=nullable, writable=not generated)
        for name, type, nullable, has_default, generated in described
    }
    query = f"SELECT constraint_type, constraint_column_names, referenced_table FROM duckdb_constraints() {place}"
    constraints = connection.execute(f"{query} ORDER BY 1", found).fetchall()
    keys = tuple(tuple(key) for kind, key, _ in constraints if kind in ("PRIMARY KEY", "UNIQUE"))
    primary = next((tuple(key) for kind, key, _ in constraints if kind == "PRIMARY KEY"), ())
    parents = tuple(f"{found[0]}.{parent}" for kind, _, parent in constraints if kind == "FOREIGN KEY")
    return Relation(*found, columns, keys, primary, parents)


def batches(connection: Connection, query: str) -> Iterator[pa.RecordBatch]:
    with connection.sql(query).to_arrow_reader(_ROWS_AT_ONCE) as reader:
        yield from reader


@contextlib.contextmanager
def given(connection: Connection, rows: pa.Table | pa.RecordBatch) -> Iterator[str]:
    connection.register("mantrix_rows", pa.table(rows))
    try:
        yield "mantrix_rows AS s"
    finally:
        with contextlib.suppress(duckdb.Error):
            connection.unregister("mantrix_rows")


def matching(relation: Relation, key: Sequence[str]) -> str:
    return " AND ".join(
        f"t.{quoting.name(name)} = CAST(s.{quoting.name(name)} AS {relation.columns[name].native})" for name in key
    )


@contextlib.contextmanager
def explaining(subject: str) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        message = f"{subject}: {str(error).partition(chr(10))[0]}"
        if "lock" in message.lower() or isinstance(error, duckdb.TransactionException | duckdb.ConnectionException):
            raise TransientError(f"{message} Close any other program that has the file open.") from None
        raise (UniqueClashError if "duplicate key" in message.lower() else MantrixError)(message) from None
