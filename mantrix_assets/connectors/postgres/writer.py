"""One table's `Writer`: puts its writes in an order that the table accepts, and accounts for every row."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from mantrix_assets.connectors.destination import Rows
from mantrix_assets.connectors.postgres import sequences, statements, wire
from mantrix_assets.connectors.postgres.catalog import distrust_empty_statistics
from mantrix_assets.connectors.postgres.moves import Moves
from mantrix_assets.connectors.postgres.readback import Readback
from mantrix_assets.connectors.postgres.reading import Reading, Selection
from mantrix_assets.connectors.postgres.removal import remove
from mantrix_assets.connectors.postgres.target import Target
from mantrix_assets.errors import MantrixError

Batches = Iterator[pa.RecordBatch]
# Few enough that the pages which the fingerprint looks at are still in the server's cache for the update.
_UPDATES_AT_ONCE = 4096


class PostgresWriter:
    def __init__(self, target: Target, reading: Reading, group: Sequence[Target]) -> None:
        self._target, self._reading, self._group = target, reading, group
        self._moves, self._readback = Moves(target), Readback(target)
        self._sent = 0
        self.warnings = target.warnings

    def fingerprint(self) -> str | None:
        with self._target.explaining():
            return self._target.fingerprint.take()

    def is_empty(self) -> bool:
        return not self._target.ask(f"SELECT FROM {self._target.quoted} LIMIT 1")

    def read(self, keys: pa.Table | None = None) -> Batches:
        selection = Selection(self._target.relation, self._target.compared)
        if keys is not None:
            return self._reading.rows_with(selection, keys)
        return self._reading.rows(selection)

    def respell(self, column: str, values: pa.Array) -> pa.Array:
        target = self._target
        attribute = target.relation.attributes[column]
        spelled = wire.selected(attribute, wire.parsed(attribute, "s.p0", as_declared=True))
        with target.server.explaining(f"{target.name}, column {column}"):
            query = f"SELECT ARRAY(SELECT {spelled} FROM {wire.unnest([attribute])} AS s)"
            result = target.session.run(query, [wire.array_parameter(attribute, values)], binary=True)
            return pa.array(result.fetchall()[0][0], pa.string())

    def upsert(self, inserts: Rows, updates: Rows) -> tuple[int, int]:
        target, self._sent = self._target, 0
        with target.explaining(), self._readback.appending():
            scans = not target.relation.is_table
            if updates.count or target.relation.may_alter_writes:
                scans |= distrust_empty_statistics(target.session, target.relation)
            new, changed = self._counted(inserts), self._counted(updates)
            if target.name in target.relation.parents:
                inserted, updated = self._write_at_once(_whole(new), _whole(changed))
            else:
                # Updates go first, since they may free a unique value that an insert takes.
                updated = self._update(changed if scans else _sliced(changed))
                inserted = self._insert(new)
            self._account(inserted + updated, self._sent)
            if inserted:
                sequences.advance(target.session, target.relation, target.written)
        target.fingerprint.wrote(inserted + updated)
        return inserted, updated

    def delete(self, keys: Rows) -> int:
        return remove(self._target, keys, self._group)

    def _counted(self, rows: Rows) -> Batches:
        for batch in filter(len, rows.batches):
            self._sent += len(batch)
            yield batch

    def _account(self, taken: int, sent: int) -> None:
        if taken != sent:
            raise MantrixError(
                f"{self._target.name} took {taken:,} of {sent:,} rows. "
                "A trigger, rule or row security policy skips the others. Change it, or filter them out."
            )

    def _confirm(self, taken: int, *batches: pa.RecordBatch | None) -> int:
        self._account(taken, sum(len(batch) for batch in batches if batch))
        for batch in batches:
            self._readback.check(batch)
        return taken

    def _insert(self, batches: Batches) -> int:
        if not self._target.relation.may_alter_writes:
            return statements.insert(self._target, batches)
        return sum(self._confirm(statements.insert(self._target, [batch]), batch) for batch in batches)

    def _update(self, batches: Batches) -> int:
        target, updated, waiting = self._target, 0, []
        for batch in batches:
            target.fingerprint.replacing(batch.select(target.plan.key))
            conditions, done = self._moves.unhindered(batch), batch
            taken = statements.write(target, None, batch, conditions)[1]
            if conditions and taken < len(batch):
                done, hindered = self._moves.split(batch)
                waiting.append(hindered)
            updated += self._confirm(taken, done)
        return updated + self._write_in_order(None, _whole(waiting))[1]

    def _write_at_once(self, inserts: pa.RecordBatch | None, updates: pa.RecordBatch | None) -> tuple[int, int]:
        """Rows may refer to each other in any order, and a foreign key is checked after each statement."""
        if updates:
            self._target.fingerprint.replacing(updates.select(self._target.plan.key))
        return self._write_in_order(inserts, updates)

    def _write_in_order(self, inserts: pa.RecordBatch | None, updates: pa.RecordBatch | None) -> tuple[int, int]:
        early, rest = self._moves.clear_way(updates) if updates else (0, None)
        inserted, updated = statements.write(self._target, inserts, rest)
        self._confirm(inserted + early + updated, inserts, updates)
        return inserted, early + updated


def _sliced(batches: Batches) -> Batches:
    for batch in batches:
        yield from (batch.slice(first, _UPDATES_AT_ONCE) for first in range(0, len(batch), _UPDATES_AT_ONCE))


def _whole(batches: Iterable[pa.RecordBatch]) -> pa.RecordBatch | None:
    kept = list(batches)
    return pa.concat_batches(kept) if kept else None
