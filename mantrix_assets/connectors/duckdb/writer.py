"""Writes to one table of a DuckDB file."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import duckdb
import pyarrow as pa

from mantrix_assets import quoting
from mantrix_assets.connectors.destination import Plan, Rows
from mantrix_assets.connectors.duckdb import tables, values
from mantrix_assets.connectors.duckdb.references import Removals
from mantrix_assets.errors import MantrixError, UniqueClashError


@dataclass
class _Staged:
    table: str = ""
    columns: Sequence[str] = ()
    count: int = 0


class DuckdbWriter:
    def __init__(
        self, connection: tables.Connection, relation: tables.Relation, plan: Plan, removals: Removals
    ) -> None:
        self._connection, self._relation, self._plan, self._removals = connection, relation, plan, removals
        self._table = f"{relation.quoted} AS t"
        self._matching = tables.matching(relation, plan.key)
        self._compared = [each.column.name for each in plan.assignments if not each.is_stamp]
        self._own_keys = [key for key in relation.children if key.child == relation.quoted]

    @property
    def _remaining(self) -> str:
        return f"{self._removals.remaining(self._relation.quoted)} AS t"

    def fingerprint(self) -> str:
        query = f"SELECT count(*), sum({self._relation.row_hash(self._compared)}) FROM {self._remaining}"
        return str(self._connection.execute(query).fetchall()[0])

    def is_empty(self) -> bool:
        return not self._connection.execute(f"SELECT 1 FROM {self._remaining} LIMIT 1").fetchall()

    def read(self, keys: pa.Table | None = None) -> Iterator[pa.RecordBatch]:
        query = f"SELECT {self._relation.select_list(self._compared)} FROM {self._remaining}"
        if keys is None:
            yield from tables.batches(self._connection, query)
            return
        with tables.given(self._connection, keys) as given:
            yield from tables.batches(self._connection, f"{query} SEMI JOIN {given} ON {self._matching}")

    def upsert(self, inserts: Rows, updates: Rows) -> tuple[int, int]:
        # In one statement, rows can exchange their unique values.
        changed = self._stage(updates)
        if self._own_keys:
            return self._level_by_level(self._stage(inserts), changed)
        updated = self._update(changed.columns, f"{changed.table} AS s") if changed.count else 0
        self._expect(updated, changed.count)
        inserted = 0
        for batch in inserts.batches:
            with tables.given(self._connection, batch) as given:
                inserted += self._insert(batch.schema.names, given)
        return inserted, updated

    def delete(self, keys: Rows) -> int:
        deleted = 0
        for batch in keys.batches:
            count = self._removals.put_off(self._relation, self._plan.key, batch) if self._relation.children else 0
            now = f"{self._matching} AND NOT {self._removals.waits(self._relation.quoted)}"
            with tables.given(self._connection, batch) as given, self._explaining():
                count += tables.count(self._connection, f"DELETE FROM {self._table} USING {given} WHERE {now}")
            self._expect(count, batch.num_rows)
            deleted += count
        return deleted

    def _stage(self, rows: Rows) -> _Staged:
        staged = _Staged()
        for batch in rows.batches:
            table = tables.stage(self._connection, batch, staged.table)
            staged = _Staged(table, batch.schema.names, staged.count + batch.num_rows)
        return staged

    def _insert(self, columns: Sequence[str], rows: str) -> int:
        selected = f"SELECT {', '.join(map(self._relation.restored, columns))} FROM {rows}"
        with self._explaining():
            return tables.count(
                self._connection, f"INSERT INTO {self._relation.quoted} ({quoting.names(columns)}) {selected}"
            )

    def _update(self, columns: Sequence[str], rows: str) -> int:
        relation = self._relation
        changed = [name for name in columns if name not in self._plan.key]

        def update(names: Sequence[str], condition: str) -> int:
            settings = ", ".join(f"{quoting.name(name)} = {relation.restored(name)}" for name in names)
            start = f"UPDATE {self._table} SET {settings} FROM" if names else f"SELECT count(*) FROM {self._table},"
            return tables.count(self._connection, f"{start} {rows} WHERE {self._matching} AND {condition}")

        # To set one of these, even to the value it has, DuckDB deletes the row and inserts it again.
        moving = [
            name for name in changed if name in relation.indexed or values.has_list(relation.columns[name].native)
        ]
        with self._explaining(moving):
            if not (moving and relation.children):
                return update(changed, "true")
            held = tables.row_text([relation.stored(name) for name in moving])
            wanted = tables.row_text([f"s.{quoting.name(name)}" for name in moving])
            in_place = update([name for name in changed if name not in moving], f"{held} = {wanted}")
            return in_place + update(changed, f"{held} <> {wanted}")

    def _level_by_level(self, new: _Staged, changed: _Staged) -> tuple[int, int]:
        """DuckDB wants a row's parent in the table before the statement that writes the row."""
        inserted = updated = 0
        while (before := inserted + updated) < new.count + changed.count:
            if updated < changed.count:
                with self._ready(changed) as (rows, count):
                    self._expect(self._update(changed.columns, rows), count)
                updated += count
            if inserted < new.count:
                with self._ready(new) as (rows, _):
                    inserted += self._insert(new.columns, rows)
            if inserted + updated == before:
                columns = ", ".join(name for key in self._own_keys for name in key.columns)
                raise MantrixError(
                    f"{self._relation.name}, column {columns}: {new.count + changed.count - before:,} rows refer to "
                    "a row that is missing, to themselves, or to each other in a circle. Deliver any missing row. "
                    f"DuckDB cannot load the other two: {tables.WITHOUT_FOREIGN_KEY.lower()}"
                )
        return inserted, updated

    @contextlib.contextmanager
    def _ready(self, staged: _Staged) -> Iterator[tuple[str, int]]:
        """Takes out the rows whose parents are in the table."""
        conditions, given = ["true"], {name.lower(): name for name in staged.columns}
        for key in self._own_keys:
            if all(name.lower() in given for name in key.columns):
                columns = [given[name.lower()] for name in key.columns]
                lacking = " OR ".join(f"s.{quoting.name(name)} IS NULL" for name in columns)
                own = ", ".join(f"{self._relation.restored(name)} AS {quoting.name(name)}" for name in columns)
                parent = f"EXISTS (FROM (SELECT {own}) AS c JOIN {self._table} ON {key.joining('c', 't')})"
                conditions.append(f"({lacking} OR {parent})")
        ready, level = f"{staged.table} AS s WHERE {' AND '.join(conditions)}", "temp.main.mantrix_level"
        self._connection.execute(f"CREATE OR REPLACE TEMP TABLE {level} AS FROM {ready}")
        yield f"{level} AS s", tables.count(self._connection, f"DELETE FROM {ready}")

    def _expect(self, found: int, sent: int) -> None:
        if found != sent:
            raise MantrixError(
                f"{self._relation.name}: {sent:,} keys matched {found:,} rows, so nothing was written. "
                f"Check that no two rows have the same {', '.join(self._plan.key)}."
            )

    @contextlib.contextmanager
    def _explaining(self, moving: Sequence[str] = ()) -> Iterator[None]:
        name = self._relation.name
        with tables.explaining(name):
            try:
                yield
            except duckdb.ConstraintException as error:
                message = str(error).partition("\n")[0].partition(" If this is an unexpected")[0].rstrip(".")
                if "duplicate key" in message.lower() and self._relation.quoted in self._removals:
                    raise UniqueClashError(
                        f"{name}: {message}. If a row that is being deleted holds the value, DuckDB cannot free it "
                        f"in the transaction that changes the row's children. {tables.WITHOUT_FOREIGN_KEY}"
                    ) from None
                if "still referenced" in message and moving:
                    children = ", ".join(sorted({key.child_name for key in self._relation.children}))
                    raise MantrixError(
                        f"{name}, column {' or '.join(moving)}: DuckDB cannot change an indexed column, a list or a "
                        f"map in a row that {children} refers to. {tables.WITHOUT_FOREIGN_KEY}"
                    ) from None
                if "does not exist in the referenced table" in message:
                    raise MantrixError(f"{name}: {message}. Deliver that row too, or filter this one out.") from None
                raise
