"""How the contract suite reaches into a database behind the connector's back."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Protocol

Kind = Literal["integer", "text", "decimal", "timestamp"]
"""In Python: int, str, Decimal with two places, and datetime in UTC with whole milliseconds."""
Row = Mapping[str, Any]


class Database(Protocol):
    """An empty database. Tables are called by their short names, except in what `create` returns."""

    type: str
    settings: Mapping[str, Any]
    """For `ScratchProject.connect`."""
    sees_every_edit: bool
    """As a source, its audit finds an edit that leaves the cursor alone."""
    has_fingerprint: bool
    """As a destination, any outside write is repaired by the very next run."""

    def create(self, table: str, columns: Mapping[str, Kind], key: Sequence[str]) -> str:
        """Gives the table's name as a stream and as a model's `table`. The key may be empty."""

    def insert(self, table: str, rows: Sequence[Row]) -> None: ...

    def update(self, table: str, where: Row, values: Row) -> None: ...

    def delete(self, table: str, where: Row) -> None:
        """An empty `where` deletes every row."""

    def select(self, table: str, columns: Sequence[str]) -> list[tuple[Any, ...]]:
        """In any order."""
