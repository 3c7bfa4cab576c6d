"""Deletes from tables that foreign keys refer to.

DuckDB checks such a delete against the last commit, so a row cannot go in the transaction that deletes or
repoints its children. It is put off until that transaction has been committed. A crash in between leaves rows
too many, and the delivery still in doubt, so the next run removes them.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from mantrix_assets.connectors.duckdb import tables
from mantrix_assets.errors import MantrixError


@dataclass(frozen=True)
class _Waiting:
    relation: tables.Relation
    keys: str
    """A temporary table."""
    matching: str

    @property
    def includes(self) -> str:
        return f"EXISTS (FROM {self.keys} AS s WHERE {self.matching})"


class Removals:
    """The rows of one transaction that wait for its commit."""

    def __init__(self, connection: tables.Connection, committed: tables.Connection) -> None:
        self._connection, self._committed = connection, committed
        self._waiting: dict[str, _Waiting] = {}

    def __contains__(self, table: str) -> bool:
        return table in self._waiting

    def waits(self, table: str) -> str:
        """SQL that is true if the row `t` of the quoted table is one of them."""
        return self._waiting[table].includes if table in self else "false"

    def remaining(self, table: str) -> str:
        """The quoted table as it will be in the end."""
        return f"(FROM {table} AS t WHERE NOT {self.waits(table)})" if table in self else table

    def put_off(self, relation: tables.Relation, key: Sequence[str], keys: pa.RecordBatch) -> int:
        """Takes over those of the rows that had children at the last commit, and counts them."""
        matching = tables.matching(relation, key)
        with tables.given(self._committed, keys) as given:
            rows = f"FROM {given} JOIN {relation.quoted} AS t ON {matching} WHERE {_has_children(relation)}"
            held = self._committed.sql(f"SELECT s.* {rows}").to_arrow_table()
        if held.num_rows:
            known = self._waiting.get(relation.quoted)
            staged = tables.stage(self._connection, held, known.keys if known else None)
            self._waiting[relation.quoted] = _Waiting(relation, staged, matching)
        return int(held.num_rows)

    def check(self) -> None:
        """Raises, while nothing is committed yet, if a row that stays refers to one that waits."""
        for table, waiting in self._waiting.items():
            for key in waiting.relation.children:
                child = f"EXISTS (FROM {self.remaining(key.child)} AS c WHERE {key.joining('c', 't')})"
                query = f"SELECT count(*) FROM {table} AS t WHERE {waiting.includes} AND {child}"
                if count := tables.count(self._connection, query):
                    raise MantrixError(
                        f"{waiting.relation.name}: {count:,} of the rows to delete are still referred to by "
                        f"{key.child_name} ({', '.join(key.columns)}). Delete the rows that refer to them, "
                        "or deliver that table with `deletes: delete`, or use `deletes: keep` for this one."
                    )

    def finish(self) -> None:
        """Deletes them after the commit, children first. Each statement is a transaction of its own."""
        statements = [
            f"DELETE FROM {table} AS t WHERE {waiting.includes} AND NOT ({_has_children(waiting.relation)})"
            for table, waiting in self._waiting.items()
        ]
        while sum(tables.count(self._connection, statement) for statement in statements):
            pass
        for table, waiting in self._waiting.items():
            if tables.count(self._connection, f"SELECT count(*) FROM {table} AS t WHERE {waiting.includes}"):
                raise MantrixError(
                    f"{waiting.relation.name}: the rows to delete refer to each other in a circle, and stay. "
                    f"All else was written. {tables.WITHOUT_FOREIGN_KEY}"
                )


def _has_children(relation: tables.Relation) -> str:
    return " OR ".join(f"EXISTS (FROM {key.child} AS c WHERE {key.joining('c', 't')})" for key in relation.children)
