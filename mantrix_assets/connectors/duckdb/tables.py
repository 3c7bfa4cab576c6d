"""Tables in a DuckDB file."""

import contextlib
import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from mantrix_assets import quoting
from mantrix_assets.connectors.destination import TableColumn
from mantrix_assets.connectors.duckdb import values
from mantrix_assets.connectors.layouts import find_column
from mantrix_assets.errors import MantrixError, TransientError, UniqueClashError

Connection = duckdb.DuckDBPyConnection
WITHOUT_FOREIGN_KEY = "Create the table that has the foreign key again, without it."
_ROWS_AT_ONCE = 8192


@dataclass(frozen=True)
class ForeignKey:
    child: str
    """Quoted."""
    child_name: str
    columns: tuple[str, ...]
    referenced: tuple[str, ...]
    types: tuple[str, ...]

    def joining(self, child: str, parent: str) -> str:
        return " AND ".join(
            _equal(f"{child}.{quoting.name(column)}", f"{parent}.{quoting.name(referenced)}", type)
            for column, referenced, type in zip(self.columns, self.referenced, self.types, strict=True)
        )


@dataclass(frozen=True)
class Relation:
    name: str
    quoted: str
    """With the catalog, since a schema may have the file's name."""
    columns: dict[str, TableColumn]
    keys: tuple[tuple[str, ...], ...]
    primary_key: tuple[str, ...]
    parents: tuple[str, ...]
    children: tuple[ForeignKey, ...]
    """The foreign keys that refer to this table, its own included."""
    indexed: frozenset[str]

    def stored(self, column: str) -> str:
        return values.stored(f"t.{quoting.name(column)}", self.columns[column].native)

    def restored(self, column: str) -> str:
        return values.restored(f"s.{quoting.name(column)}", self.columns[column].native)

    def select_list(self, columns: Sequence[str]) -> str:
        return ", ".join(f"{self.stored(name)} AS {quoting.name(name)}" for name in columns)

    def row_hash(self, columns: Sequence[str]) -> str:
        return f"CAST(hash({row_text([self.stored(name) for name in columns])}) >> 1 AS BIGINT)"


def row_text(forms: Sequence[str]) -> str:
    """Differs whenever a stored form does, whatever its collation, and for a zero's sign too."""
    return f"CAST(row({', '.join(forms)}) AS VARCHAR)"


def catalog(connection: Connection) -> str:
    return str(connection.execute("SELECT current_database()").fetchall()[0][0])


def relation_names(connection: Connection) -> list[tuple[str, str]]:
    here = "system.information_schema.tables WHERE table_catalog = current_database()"
    return connection.execute(f"SELECT table_schema, table_name FROM {here} ORDER BY ALL").fetchall()


def find_relation(connection: Connection, name: str) -> Relation | None:
    names = {f"{schema}.{table}": (schema, table) for schema, table in relation_names(connection)}
    if (spelled := find_column(name, names) or find_column(f"main.{name}", names)) is None:
        return None
    schema, table = found = names[spelled]
    in_schema = "WHERE database_name = current_database() AND schema_name = ?"
    place, database = f"{in_schema} AND table_name = ?", catalog(connection)
    described = connection.execute(
        f"SELECT column_name, data_type, is_nullable, column_default IS NOT NULL, is_generated "
        f"FROM duckdb_columns() {place} ORDER BY column_index",
        found,
    ).fetchall()
    columns = {
        name: TableColumn(name, type, required=not (nullable or has_default), nullable=nullable, writable=not generated)
        for name, type, nullable, has_default, generated in described
    }

    def own(listed: Sequence[str]) -> tuple[str, ...]:
        return tuple(find_column(each, columns) or each for each in listed)

    # A foreign key cannot leave its schema, and gives the names that it refers to as they were typed.
    constraints = connection.execute(
        "SELECT constraint_type, table_name, constraint_column_names, referenced_table, referenced_column_names "
        f"FROM duckdb_constraints() {in_schema} AND constraint_type IN ('PRIMARY KEY', 'UNIQUE', 'FOREIGN KEY') "
        "ORDER BY 1, constraint_index",
        [schema],
    ).fetchall()
    keys, parents, children = list[tuple[str, ...]](), list[str](), list[ForeignKey]()
    primary, indexed = tuple[str, ...](), set[str]()
    for kind, owner, listed, referenced_table, referenced in constraints:
        parent = find_column(f"{schema}.{referenced_table}", names) if kind == "FOREIGN KEY" else None
        if parent == spelled:
            child, types = quoting.name(database, schema, owner), [columns[each].native for each in own(referenced)]
            children.append(ForeignKey(child, f"{schema}.{owner}", tuple(listed), own(referenced), tuple(types)))
        if owner == table:
            indexed.update(own(listed))
            parents += [parent] if parent else []
            keys += [] if parent else [own(listed)]
            primary = own(listed) if kind == "PRIMARY KEY" else primary
    query = f"SELECT is_unique, CAST(expressions AS VARCHAR[]) FROM duckdb_indexes() {place} ORDER BY index_name"
    for is_unique, expressions in connection.execute(query, found).fetchall():
        parts = [_names_in(expression) for expression in expressions]
        indexed.update(each for part in parts for each in own(part) if each in columns)
        # DuckDB puts any expression but a bare column in brackets.
        if is_unique and not any(each.startswith("(") for each in expressions):
            keys.append(own([part[-1] for part in parts]))
    quoted, distinct = quoting.name(database, *found), tuple(dict.fromkeys(keys))
    return Relation(spelled, quoted, columns, distinct, primary, tuple(parents), tuple(children), frozenset(indexed))


def _names_in(expression: str) -> list[str]:
    found = re.findall(r'"((?:[^"]|"")+)"|([\w$]+)', expression)
    return [quoted.replace('""', '"') or bare for quoted, bare in found]


def count(connection: Connection, statement: str) -> int:
    return int(connection.execute(statement).fetchall()[0][0])


def batches(connection: Connection, query: str) -> Iterator[pa.RecordBatch]:
    with connection.sql(query).to_arrow_reader(_ROWS_AT_ONCE) as reader:
        try:
            yield from reader
        except OSError as error:
            # An error in a streamed result arrives as Arrow's.
            raise duckdb.Error(str(error)) from None


@contextlib.contextmanager
def given(connection: Connection, rows: pa.Table | pa.RecordBatch) -> Iterator[str]:
    connection.register("mantrix_rows", pa.table(rows))
    try:
        yield "mantrix_rows AS s"
    finally:
        with contextlib.suppress(duckdb.Error):
            connection.unregister("mantrix_rows")


def stage(connection: Connection, rows: pa.Table | pa.RecordBatch, into: str | None) -> str:
    """Adds the rows to a temporary table, a new one unless it is given, and returns its name."""
    table = into or f"temp.main.mantrix_{uuid.uuid4().hex}"
    with given(connection, rows) as source:
        connection.execute(
            f"INSERT INTO {table} FROM {source}" if into else f"CREATE TEMP TABLE {table} AS FROM {source}"
        )
    return table


def matching(relation: Relation, key: Sequence[str]) -> str:
    """The row `t` has exactly the key that `s` holds in its stored form."""
    return " AND ".join(
        f"t.{quoting.name(name)} = {relation.restored(name)}"
        if (native := relation.columns[name].native) == "UUID"
        else _equal(relation.stored(name), f"s.{quoting.name(name)}", values.form(native))
        for name in key
    )


def _equal(left: str, right: str, type: str) -> str:
    """A collation loosens `=`, but not a key: under NOCASE, 'ab' and 'AB' are two rows."""
    return f"encode({left}) = encode({right})" if type == "VARCHAR" else f"{left} = {right}"


@contextlib.contextmanager
def explaining(subject: str) -> Iterator[None]:
    try:
        yield
    except duckdb.Error as error:
        message = f"{subject}: {str(error).partition(chr(10))[0]}"
        is_locked = isinstance(error, duckdb.IOException) and re.search(
            r"set lock|already open|another process", message
        )
        if "duplicate key" in message.lower():
            raise UniqueClashError(message) from None
        if is_locked or isinstance(error, duckdb.TransactionException | duckdb.ConnectionException):
            raise TransientError(f"{message} Close any other program that has the file open.") from None
        raise MantrixError(message) from None
