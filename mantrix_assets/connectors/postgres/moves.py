"""Updates that pass a unique value from one row to another.

PostgreSQL checks a unique key after each row, so a row must give its value up before another takes it.
"""

import contextlib
import graphlib
from collections.abc import Sequence

import pyarrow as pa

from mantrix_assets import quoting
from mantrix_assets.connectors.postgres import statements
from mantrix_assets.connectors.postgres.target import Target
from mantrix_assets.errors import MantrixError

_REFERENCED = """
    SELECT attname::text FROM pg_constraint JOIN pg_attribute ON attrelid = confrelid AND attnum = ANY(confkey)
    WHERE confrelid = $1
"""


class Moves:
    def __init__(self, target: Target) -> None:
        self._target, self._key = target, target.plan.key

    def unhindered(self, batch: pa.RecordBatch) -> list[str]:
        """Conditions under which an update takes no value that another row holds."""
        target = self._target
        # OFFSET keeps it a look-up in the index, made only for a value that changes.
        return [
            f"({target.same(batch, unique)} OR NOT EXISTS "
            f"(SELECT FROM {target.quoted} AS holder WHERE {target.same(batch, unique, 'holder')} OFFSET 0))"
            for unique in self._uniques(batch)
        ]

    def split(self, batch: pa.RecordBatch) -> tuple[pa.RecordBatch, pa.RecordBatch]:
        """After an update of the unhindered: the rows that have their unique values, and those that wait."""
        target, names = self._target, batch.schema.names
        lacking = (
            f"(({target.same(batch, unique)}) IS NOT TRUE AND "
            f"num_nulls({', '.join(f's.p{names.index(name)}' for name in unique)}) = 0)"
            for unique in self._uniques(batch)
        )
        rows = f"{self._numbered(batch)} AS s JOIN {target.quoted} AS t ON {target.same(batch, self._key)}"
        waiting = {n for (n,) in target.ask(f"SELECT s.n FROM {rows} WHERE {' OR '.join(lacking)}", batch)}
        return _without(batch, waiting), _only(batch, waiting)

    def clear_way(self, batch: pa.RecordBatch) -> tuple[int, pa.RecordBatch]:
        """Updates the rows that hold what others want. Gives their number, and the rest, which can go in any order."""
        target = self._target
        order: graphlib.TopologicalSorter[int] = graphlib.TopologicalSorter()
        holders: dict[tuple[str, ...], set[int]] = {}
        for unique in self._uniques(batch):
            pairs = target.ask(
                f"WITH s AS {self._numbered(batch)} SELECT s.n, held.n "
                f"FROM s JOIN {target.quoted} AS t ON {target.same(batch, unique)} "
                f"JOIN s AS held ON {target.same(batch, self._key, sent='held')} WHERE s.n <> held.n",
                batch,
            )
            holders[unique] = {holder for _, holder in pairs}
            for taker, holder in pairs:
                order.add(taker, holder)
        # All that no cycle holds up still comes out in order.
        with contextlib.suppress(graphlib.CycleError):
            order.prepare()
        wanted, done, updated = set[int]().union(*holders.values()), set[int](), 0
        while ready := wanted.intersection(order.get_ready()):
            updated += statements.write(target, None, _only(batch, ready))[1]
            order.done(*ready)
            done |= ready
        for unique, rows in holders.items():
            if rows - done:
                self._vacate(_only(batch, rows - done).select(self._key), unique)
        return updated, _without(batch, done) if done else batch

    def _vacate(self, keys: pa.RecordBatch, unique: Sequence[str]) -> None:
        """Breaks cycles by way of NULL, which a foreign key must not see: it might cascade."""
        target = self._target
        with target.explaining():
            referenced = {name for (name,) in target.session.rows(_REFERENCED, target.relation.oid)}
            attributes = (target.relation.attributes[name] for name in unique)
            spare = [
                each.name for each in attributes if not each.refuses_null and each.name not in {*referenced, *self._key}
            ]
            fix = f"rows trade their values of {', '.join(unique)}. Make that unique constraint DEFERRABLE"
            if not spare:
                raise MantrixError(f"{target.name}: {fix}.")
        with target.server.explaining(f"{target.name}: {fix}, since going through NULL failed"):
            target.session.run(
                f"UPDATE {target.quoted} AS t SET {quoting.name(spare[-1])} = NULL "
                f"FROM {target.unnest(keys)} AS s WHERE {target.same(keys, self._key)}",
                target.parameters(keys),
            )

    def _uniques(self, batch: pa.RecordBatch) -> list[tuple[str, ...]]:
        names, keys = set(batch.schema.names), self._target.relation.immediate_keys
        return [unique for unique in keys if names.issuperset(unique) and not set(unique).issuperset(self._key)]

    def _numbered(self, batch: pa.RecordBatch) -> str:
        return f"(SELECT *, row_number() OVER () - 1 AS n FROM {self._target.unnest(batch)} AS sent)"


def _only(batch: pa.RecordBatch, rows: set[int]) -> pa.RecordBatch:
    return batch.take(pa.array(sorted(rows), pa.int64()))


def _without(batch: pa.RecordBatch, rows: set[int]) -> pa.RecordBatch:
    return _only(batch, set(range(len(batch))) - rows)
