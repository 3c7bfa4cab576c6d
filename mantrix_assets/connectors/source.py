"""What a source provides.

Methods may be called from several threads, one stream to a thread. They raise `TransientError` for a fault
that may pass and `MantrixError` otherwise, never with a secret or a driver's exception attached.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias, runtime_checkable

from mantrix_assets.project.connections import StreamOptions

if TYPE_CHECKING:
    import pyarrow as pa

VERSION = "_mantrix_version"
"""An extra int64 column in audited reads: the source's own hash of a row's key and version."""

BATCH_BYTES = 16 * 2**20
"""Roughly how large a batch may grow, however wide its rows are."""


@dataclass(frozen=True)
class Column:
    """A column has a stored form, which is its Arrow type in batches and staging, and a type in SQL.

    The stored form holds every value exactly. It is a boolean, integer, float, decimal128, string, binary,
    date32, time64[us] or timestamp[us] (naive or UTC); nested values are stored as text.
    """

    name: str
    type: str
    """The DuckDB type that models see. A bare DECIMAL is sized from the digits in the stored text."""
    native: str = ""
    """The source's own name for the type."""
    system: str = ""
    """The connection type, so that a destination of the same system can restore `native`."""
    decode: str | None = None
    """DuckDB SQL that turns the stored `$value` into `$type`; None where the stored form is that type.

    An error or a NULL from it stops the run and names the column, but only if a model computes with it.
    """
    stored: str = "VARCHAR"
    """The DuckDB type of the stored form, where there is a `decode`."""
    is_empty: bool = False
    """No row has a value, so the source cannot tell its type. Passed through, it suits any column."""
    base: str = ""
    """The source's type under any domains, or that of an array's elements."""
    collation: str = ""
    """One of "C" (ordered by code point), "ascii" (and only ASCII letters have a case) and "nondeterministic";
    empty for any other."""

    @property
    def stored_type(self) -> str:
        return self.stored if self.decode else self.type


@dataclass(frozen=True)
class Layout:
    columns: tuple[Column, ...]
    key: tuple[str, ...] = ()
    key_is_enforced: bool = False
    """The source guarantees a unique, non-null key. Otherwise it is checked after each read."""
    repeats: bool = False
    """A read may return a key twice, as paged listings do. The later row wins."""
    shape: str = ""
    """Anything else that makes earlier reads invalid when it changes, such as the table's identity."""
    cursors: tuple[str, ...] = ()
    """Columns that would make a good cursor, best first."""
    incremental: bool = True
    """False where changes cannot be listed, so that even `sync: incremental` reads in full."""
    title: str = ""
    """What people call a stream that is named by an id."""
    expires: bool = False
    """The service purges old rows, so `keep_deleted` is on unless the stream turns it off."""
    full_read_every: timedelta | None = timedelta(days=7)
    """How often an incremental stream is read in full by default; None if the audit sees every edit."""


@dataclass(frozen=True)
class Stream:
    """What to read."""

    name: str
    incremental: bool = False
    cursor: str | None = None
    key: tuple[str, ...] = ()
    """Replaces the source's own key."""
    exclude: frozenset[str] = frozenset()
    """Columns not to read, and to leave out of the layout. Key and cursor columns are read anyway."""
    where: str | None = None
    """A filter in the source's own language. A source that has none refuses it."""
    options: StreamOptions = field(default_factory=StreamOptions)
    known: tuple[Column, ...] = ()
    """The mirror's columns, for a source whose columns come from its rows."""
    sought: frozenset[str] = frozenset()
    """Names that the caller will look for in the layout, so a sample of the rows must not miss them."""
    limit: int | None = None
    """Set for a preview: the caller wants no more rows than this."""


@dataclass(frozen=True)
class Reshape:
    """The columns of this read differ from the layout's. Comes before the first batch."""

    columns: tuple[Column, ...]


@dataclass(frozen=True)
class Gone:
    """Rows of the mirror that match one of these have been deleted, unless this read returns them.

    The columns are the key, or any others: a parent's id drops the children that are not sent again.
    """

    rows: "pa.Table"


@dataclass(frozen=True)
class Position:
    """Where the next incremental read starts. It is stored only if the whole read succeeds."""

    value: str | None


@dataclass(frozen=True)
class Notice:
    """A warning for the run's record."""

    message: str


class PositionExpiredError(Exception):
    """The source cannot list changes from so long ago. The stream is read in full instead."""


Event: TypeAlias = "pa.RecordBatch | Reshape | Gone | Position | Notice"


class Reader(Protocol):
    """One stream in one snapshot. Batches hold the layout's columns, in order."""

    @property
    def layout(self) -> Layout: ...

    def read(self, since: str | None = None) -> Iterator[Event]:
        """Every row, or those changed since a `Position`. A listing that is cut short raises."""


@runtime_checkable
class AuditedReader(Reader, Protocol):
    """Lists every row's version. If its stream is incremental and keyed, batches end with `VERSION`."""

    def checksum(self) -> tuple[int, int]:
        """The number of rows and the exact sum of their `VERSION`."""

    def versions(self) -> "Iterator[pa.RecordBatch]":
        """The key columns and `VERSION` of every row."""

    def fetch(self, wanted: "pa.Table") -> Iterator[Event]:
        """The rows that some of `versions` describe."""

    def read_between(self, start: datetime, end: datetime) -> Iterator[Event]:
        """The rows whose time cursor is at or after `start` and before `end`, which are in UTC."""


class Snapshot(Protocol):
    def reader(self, stream: Stream) -> Reader:
        """Looks up the stream's layout, and reads no more rows than that takes."""


class Source(Protocol):
    def discover(self) -> Sequence[str]:
        """The names of all streams."""

    def snapshot(self, scratch: Path) -> AbstractContextManager[Snapshot]:
        """One view of all streams, consistent where the system allows. `scratch` is a private folder."""
