"""What a destination provides.

The sync engine converts a model's output with `Destination.convert`, reads the table back through a
`Writer`, compares the two in DuckDB and hands over only the rows that differ. Threads and errors are as for
a source; each transaction stays on one thread.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Protocol, runtime_checkable

from mantrix_assets.connectors.source import Column

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Field:
    """A column of a model's output."""

    name: str
    type: str
    sql: str
    """DuckDB SQL for its value, as `type`."""
    origin: Column | None = None
    """The source column that it repeats unchanged, if any."""
    stored: str | None = None
    """DuckDB SQL for the origin's stored form, if it has a `decode` and the model only passes it through."""


@dataclass(frozen=True)
class TableColumn:
    name: str
    native: str = ""
    required: bool = False
    """An insert must give it a value: it takes no NULL and has no default."""
    nullable: bool = True
    writable: bool = True
    aliases: tuple[str, ...] = ()
    """Other names by which a project may refer to it."""


@dataclass(frozen=True)
class Table:
    name: str
    """Spelled the same however the project names it."""
    columns: tuple[TableColumn, ...] | None
    """None where the table takes any field."""
    keys: tuple[tuple[str, ...], ...] | None
    """The column sets that an upsert can match on; None leaves that to `Destination.check`."""
    primary_key: tuple[str, ...] = ()
    parents: tuple[str, ...] = ()
    """The `name` of each table that its foreign keys refer to."""
    shape: str = ""
    """Anything else that makes the last delivery doubtful when it changes."""


@dataclass(frozen=True)
class Conversion:
    """How a field becomes a column's value, in the form that `Writer` takes and returns."""

    sql: str
    """DuckDB SQL of type `form`. A NULL from a value that is not NULL stops the run as "does not fit"."""
    form: str
    """BOOLEAN, an integer up to 64 bits, FLOAT, DOUBLE, DECIMAL(p,s), VARCHAR, BLOB, DATE, TIME, TIMESTAMP or
    TIMESTAMPTZ. Two values are the same to the table exactly if they are equal in this form."""
    guards: tuple[tuple[str, str], ...] = ()
    """Pairs of a DuckDB condition that stops the run and what it means, such as "is too long"."""
    nulls: bool = False
    """`sql` may turn a value into NULL on purpose, because the table cannot tell them apart."""
    lossless: bool = False
    """Different values stay different, also under `match`. A key like that needs no check for duplicates."""
    match: str = "$value"
    """For a key that the table compares loosely: DuckDB SQL that is equal where the keys are."""
    canonical: bool = True
    """False where only the server knows how it will spell the value; see `RespellingWriter`."""

    def guarded(self, *guards: tuple[str, str]) -> "Conversion":
        return replace(self, guards=(*self.guards, *guards))


@dataclass(frozen=True)
class Assignment:
    field: Field
    column: TableColumn
    conversion: Conversion
    is_stamp: bool = False
    """A load stamp: written with its row, and never a reason to write the row."""


@dataclass(frozen=True)
class Plan:
    """What one model writes to one table."""

    table: Table
    assignments: tuple[Assignment, ...]
    key: tuple[str, ...]
    """Names of the table's columns; empty for a table that is only appended to."""
    deletes: Literal["keep", "delete", "mark"] = "keep"


@dataclass(frozen=True)
class Rows:
    """Batches whose columns are named as the table's and hold each conversion's `form`."""

    count: int | None
    """None for inserts that arrive while the source is still being read."""
    batches: "Iterable[pa.RecordBatch]"
    """Can be iterated once. Finish one `Rows` before starting the next."""


class Writer(Protocol):
    """One table in one transaction. It may collect `warnings`, a list of messages for the run's record."""

    def fingerprint(self) -> str | None:
        """Changes whenever anyone writes to the table; None if there is no such thing, or it is in doubt.

        It is always taken before this transaction's first write, and again after its last.
        """

    def is_empty(self) -> bool: ...

    def read(self, keys: "pa.Table | None" = None) -> "Iterator[pa.RecordBatch]":
        """The assigned columns, stamps left out, of every row or of those with these keys. More rows than
        were asked for do no harm. It is called before the first write."""

    def upsert(self, inserts: Rows, updates: Rows) -> tuple[int, int]:
        """Writes rows that `read` did not return, and rows that it did. Gives the numbers really inserted
        and updated. May be called more than once. An update may hold only some of the assigned columns; its
        key matches under `Conversion.match`."""

    def delete(self, keys: Rows) -> int: ...


@runtime_checkable
class RespellingWriter(Writer, Protocol):
    """Needed only by a destination with conversions that are not `canonical`."""

    def respell(self, column: str, values: "pa.Array") -> "pa.Array":
        """The values as `read` would return them once written."""


class Destination(Protocol):
    transactional: bool
    """A failed transaction leaves no trace, so writing may begin before the checks have passed."""

    def table(self, name: str) -> Table:
        """Raises `MissingTableError` if there is none."""

    def convert(self, field: Field, table: Table, column: TableColumn) -> Conversion:
        """Raises `MantrixError` if the types do not go together. The caller adds which column it was."""

    def check(self, plan: Plan) -> Sequence[str]:
        """The system's own part of pre-flight, such as privileges. Raises, or returns warnings."""

    def transaction(self, plans: Sequence[Plan]) -> AbstractContextManager[Sequence[Writer]]:
        """A writer for each plan, under a lock on each table that dies with the process. Commits on a clean
        exit."""


@runtime_checkable
class SqlDestination(Destination, Protocol):
    """A destination whose tables `mantrix ddl` can create."""

    def ddl(self, name: str, fields: Sequence[Field], key: Sequence[str]) -> Sequence[str]:
        """Statements that create the table, or that add these fields to it if it exists."""

    def apply(self, statements: Sequence[str]) -> None: ...
