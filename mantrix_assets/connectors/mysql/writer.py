"""One table's part of a delivery.

Inserts are plain inserts and updates are joins on the chosen key. `ON DUPLICATE KEY UPDATE` and `REPLACE` are
of no use, because they match on any unique key.
"""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from mantrix_assets.background import in_background
from mantrix_assets.connectors.destination import Plan, Rows
from mantrix_assets.connectors.mysql import literals, syntax
from mantrix_assets.connectors.mysql.batches import select
from mantrix_assets.connectors.mysql.catalog import ForeignKey, Relation
from mantrix_assets.connectors.mysql.columns import MySQLColumn
from mantrix_assets.connectors.mysql.failures import HAS_CHILDREN, NO_PARENT, ServerError, failure
from mantrix_assets.connectors.mysql.link import Link
from mantrix_assets.errors import MantrixError, TransientError

# The server is a quarter slower with statements, or packets of them, that run to megabytes.
_STATEMENT_BYTES = 2**16
_SCRIPT_BYTES = 2**18 + 2**16
_ROW = "_mantrix_row"


class MySQLWriter:
    def __init__(self, link: Link, relation: Relation, plan: Plan, may_load: bool) -> None:
        self._link, self._relation, self._may_load = link, relation, may_load
        self._where = relation.name
        self._assigned = [relation.column(each.column.name) for each in plan.assignments]
        self._compared = [relation.column(each.column.name) for each in plan.assignments if not each.is_stamp]
        self._key = [relation.column(name) for name in plan.key]
        self._own_keys = [key for key in relation.foreign_keys if ".".join(key.parent) == relation.name]
        self._orphans: dict[ForeignKey, int] = {}

    def fingerprint(self) -> None:
        """InnoDB shows no row versions, and `CHECKSUM TABLE` costs as much as reading the rows."""

    def is_empty(self) -> bool:
        return not self._link.rows(f"SELECT 1 FROM {self._relation.sql} LIMIT 1", self._where)

    def read(self, keys: pa.Table | None = None) -> Iterator[pa.RecordBatch]:
        conditions = ["TRUE"] if keys is None else list(self._matching(keys.combine_chunks().to_batches()))
        if len(conditions) > 1 and any(column.collation for column in self._key):
            # Two spellings of a key, in two queries, would return its row twice.
            conditions = ["TRUE"]
        for condition in conditions:
            yield from select(self._link, self._compared, f"{self._relation.sql} WHERE {condition}", self._where)

    def respell(self, column: str, values: pa.Array) -> pa.Array:
        columns = [self._relation.column(column)]
        with self._stage(columns, pa.table({column: values.drop_null()}).to_batches()) as stage:
            batches = list(select(self._link, columns, f"{stage} ORDER BY {_ROW}", self._where))
        spelled = pa.chunked_array([batch.column(0) for batch in batches], columns[0].arrow).combine_chunks()
        return pc.replace_with_mask(values, values.is_valid(), spelled.cast(values.type))

    def upsert(self, inserts: Rows, updates: Rows) -> tuple[int, int]:
        # The server checks keys row by row. Updates free unique values for the inserts to take, but in a
        # table that refers to itself they may point at the new rows.
        if self._own_keys:
            return self._insert(inserts), self._update(updates)
        updated = self._update(updates)
        return self._insert(inserts), updated

    def delete(self, keys: Rows) -> int:
        deleted, blocked = 0, []
        for condition in self._matching(keys.batches):
            rows = f"FROM {self._relation.sql} WHERE {condition}"
            try:
                deleted += self._run(f"DELETE {rows}")
            except ServerError as error:
                if error.code != HAS_CHILDREN or not self._own_keys:
                    raise
                blocked.append(rows)
        # In a table that refers to itself, each round takes the rows that no longer have children.
        while leaves := sum(self._run(f"DELETE IGNORE {rows}") for rows in blocked):
            deleted += leaves
        return deleted + sum(self._run(f"DELETE {rows}") for rows in blocked)

    def finish(self) -> None:
        """Makes the checks that `_insert_in_any_order` put off."""
        for key, before in self._orphans.items():
            if self._count_orphans(key) > before:
                raise failure(self._where, NO_PARENT, f"A row breaks the foreign key {syntax.name(key.name)}")

    def _run(self, sql: str) -> int:
        return self._link.run(sql, self._where)

    def _matching(self, keys: Iterable[pa.RecordBatch]) -> Iterator[str]:
        return literals.key_conditions(self._key, keys, self._link.server.packet_bytes)

    def _insert(self, rows: Rows) -> int:
        if self._own_keys:
            return self._insert_in_any_order(rows.batches)
        return self._copy(self._relation.sql, self._assigned, rows.batches)

    def _insert_in_any_order(self, batches: Iterable[pa.RecordBatch]) -> int:
        """A row may come before its parent, and MySQL cannot defer a foreign key."""
        inserted = 0
        for batch in batches:
            self._run("SAVEPOINT mantrix_insert")
            try:
                inserted += self._copy(self._relation.sql, self._assigned, [batch])
                continue
            except ServerError as error:
                if error.code != NO_PARENT:
                    raise
            self._run("ROLLBACK TO mantrix_insert; SET foreign_key_checks = 0")
            self._orphans = self._orphans or {key: self._count_orphans(key) for key in self._relation.foreign_keys}
            try:
                inserted += self._copy(self._relation.sql, self._assigned, [batch])
            finally:
                self._run("SET foreign_key_checks = 1")
        return inserted

    def _count_orphans(self, key: ForeignKey) -> int:
        pairs = [(syntax.name(a), syntax.name(b)) for a, b in zip(key.columns, key.parent_columns, strict=True)]
        sql = f"""
            SELECT COUNT(*) FROM {self._relation.sql} c LEFT JOIN {syntax.name(*key.parent)} p
            ON {" AND ".join(f"c.{child} = p.{parent}" for child, parent in pairs)}
            WHERE p.{pairs[0][1]} IS NULL AND {" AND ".join(f"c.{child} IS NOT NULL" for child, _ in pairs)}
            LOCK IN SHARE MODE
        """
        return int(self._link.rows(sql, self._where)[0][0])

    def _update(self, rows: Rows) -> int:
        updated = 0
        for names, batches in itertools.groupby(rows.batches, lambda b: b.schema.names):
            columns = [self._relation.column(name) for name in names]
            with self._stage(columns, batches) as stage:
                pairs = f"{stage} s STRAIGHT_JOIN {self._relation.sql} t ON "
                pairs += " AND ".join(_equal(column, "s") for column in self._key)
                updated += self._run(f"UPDATE {pairs} SET {self._assignments(columns)}")
        if updated < (rows.count or 0):
            raise TransientError(f"{self._where}: another session deleted rows that were being updated.")
        return updated

    def _assignments(self, columns: Sequence[MySQLColumn]) -> str:
        # Equal text keys may be spelled differently. Assigning a column to itself holds back its ON UPDATE.
        changed = [column for column in columns if column not in self._key or column.kind == "text"]
        held = [column for column in self._assigned if column not in columns and "on update" in column.extra]
        assignments = [_equal(column, "s") for column in changed or columns]
        return ", ".join(assignments + [_equal(column, "t") for column in held])

    @contextlib.contextmanager
    def _stage(self, columns: Sequence[MySQLColumn], batches: Iterable[pa.RecordBatch]) -> Iterator[str]:
        """The rows, numbered, in a table that only this connection sees and whose columns are the target's."""
        stage = stage_name(self._relation)
        self._run(stage_statement(self._relation, columns))
        try:
            self._copy(stage, columns, batches)
            yield stage
        finally:
            if self._link.is_open:
                self._run(f"DROP TEMPORARY TABLE {stage}")

    def _copy(self, table: str, columns: Sequence[MySQLColumn], batches: Iterable[pa.RecordBatch]) -> int:
        """The server takes one slice of rows while the next is being spelled out."""
        copied = 0
        with in_background() as start:
            for count, send in (self._loads if self._may_load else self._inserts)(table, columns, batches):
                start(functools.partial(self._send, count, send))
                copied += count
        return copied

    def _send(self, count: int, send: Callable[[], int]) -> None:
        if (taken := send()) != count:
            raise MantrixError(f"{self._where}: the server took {taken} of {count} rows, and gave no reason.")

    def _loads(
        self, table: str, columns: Sequence[MySQLColumn], batches: Iterable[pa.RecordBatch]
    ) -> Iterator[tuple[int, Callable[[], int]]]:
        statement = literals.load_statement(table, columns)
        for count, content in literals.lines(columns, batches):
            yield count, functools.partial(self._link.load, statement, content, self._where)

    def _inserts(
        self, table: str, columns: Sequence[MySQLColumn], batches: Iterable[pa.RecordBatch]
    ) -> Iterator[tuple[int, Callable[[], int]]]:
        start = f"INSERT INTO {table} ({syntax.names(column.name for column in columns)}) VALUES ".encode()
        for count, lists in literals.tuples(columns, batches, _STATEMENT_BYTES):
            yield count, functools.partial(self._run_together, [start + rows for rows in lists])

    def _run_together(self, statements: Sequence[bytes]) -> int:
        """Several to a round trip."""
        limit, longest = self._link.server.packet_bytes, max(map(len, statements)) + 2
        if longest > limit:
            raise MantrixError(
                f"{self._where}: a row needs {longest} bytes, and the server's max_allowed_packet is "
                f"{limit}. Raise that setting."
            )
        step = max(1, min(limit, _SCRIPT_BYTES) // longest)
        scripts = (b";".join(statements[at : at + step]) for at in range(0, len(statements), step))
        return sum(self._link.run(script, self._where) for script in scripts)


def _equal(column: MySQLColumn, table: str) -> str:
    return f"t.{syntax.name(column.name)} = {table}.{syntax.name(column.name)}"


def stage_name(relation: Relation) -> str:
    return syntax.name(relation.database, "_mantrix_stage")


def stage_statement(relation: Relation, columns: Sequence[MySQLColumn]) -> str:
    return (
        f"CREATE TEMPORARY TABLE {stage_name(relation)} ({_ROW} BIGINT AUTO_INCREMENT PRIMARY KEY) "
        f"ENGINE=InnoDB SELECT {syntax.names(column.name for column in columns)} FROM {relation.sql} LIMIT 0"
    )
