"""Writes to one table of a DuckDB file."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from mantrix_assets import quoting
from mantrix_assets.connectors.destination import Plan, Rows
from mantrix_assets.connectors.duckdb import tables


class DuckdbWriter:
    def __init__(self, connection: tables.Connection, relation: tables.Relation, plan: Plan) -> None:
        self._connection, self._relation, self._plan = connection, relation, plan
        self._table = f"{relation.quoted} AS t"
        self._matching = tables.matching(relation, plan.key)
        self._compared = [each.column.name for each in plan.assignments if not each.is_stamp]

    def fingerprint(self) -> str:
        query = f"SELECT count(*), sum({tables.row_hash(self._compared)}) FROM {self._table}"
        return str(self._connection.execute(query).fetchall()[0])

    def is_empty(self) -> bool:
        return not self._connection.execute(f"SELECT 1 FROM {self._table} LIMIT 1").fetchall()

    def read(self, keys: pa.Table | None = None) -> Iterator[pa.RecordBatch]:
        query = f"SELECT {self._relation.select_list(self._compared)} FROM {self._table}"
        if keys is None:
            yield from tables.batches(self._connection, query)
            return
        with tables.given(self._connection, keys) as given:
            yield from tables.batches(self._connection, f"{query} SEMI JOIN {given} ON {self._matching}")

    def upsert(self, inserts: Rows, updates: Rows) -> tuple[int, int]:
        def update(columns: Sequence[str], given: str) -> str:
            changed = (quoting.name(name) for name in columns if name not in self._plan.key)
            settings = ", ".join(f"{name} = s.{name}" for name in changed)
            return f"UPDATE {self._table} SET {settings} FROM {given} WHERE {self._matching}"

        updated = self._each(updates, update)
        return self._each(
            inserts, lambda _, given: f"INSERT INTO {self._relation.quoted} BY NAME FROM {given}"
        ), updated

    def delete(self, keys: Rows) -> int:
        return self._each(keys, lambda _, given: f"DELETE FROM {self._table} USING {given} WHERE {self._matching}")

    def _each(self, rows: Rows, statement: Callable[[Sequence[str], str], str]) -> int:
        count = 0
        for batch in rows.batches:
            with tables.explaining(self._relation.name), tables.given(self._connection, batch) as given:
                count += self._connection.execute(statement(batch.schema.names, given)).fetchall()[0][0]
        return count
