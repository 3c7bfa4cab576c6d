"""One model's delivery: pre-flight and checks, the comparison, the writes, and its checkpoint."""

import contextlib
import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, replace

import pyarrow as pa

from mantrix_assets.connectors.destination import Rows, Writer
from mantrix_assets.errors import MantrixError
from mantrix_assets.project.claims import claim_path
from mantrix_assets.sql.model import OUTPUT, BoundModel
from mantrix_assets.staging.parts import read_parts, rows_in
from mantrix_assets.staging.state import Checkpoint
from mantrix_assets.staging.store import digest
from mantrix_assets.sync.compare import Changes, Comparison
from mantrix_assets.sync.preflight import Fit
from mantrix_assets.sync.query import Query
from mantrix_assets.sync.results import ModelResult
from mantrix_assets.sync.workbench import Workbench

GUARDED_ROWS = 100
"""From this size on, removing more than half of a table needs force."""


class Delivery:
    def __init__(self, bench: Workbench, query: Query, bound: BoundModel, fit: Fit, result: ModelResult) -> None:
        self._bench, self.query, self.bound, self.fit, self.result = bench, query, bound, fit, result
        self.plan, self.destination = fit.plan, bench.destination(query.model)
        self._slot = bench.model_slot(query.model)
        self._last = Checkpoint.load(self._slot)
        self.comparison = Comparison(bench, bound, fit, self._slot, result)
        self._diff = self.comparison.diff
        location = bench.destination_connector(query.model).location
        self._claim = claim_path(query.model, location, self.plan.table.name)
        written = [
            (each.column.name, each.column.native, asdict(each.conversion), each.is_stamp)
            for each in self.plan.assignments
        ]
        table = [location, self.plan.table.name, self.plan.table.shape, self.plan.key, self.plan.deletes]
        self.settings = digest([bound.definition, table, written, self.comparison.row_by_row])
        self.changes = Changes(0, 0)
        self._histories = tuple(filter(None, (each.mirror.manifest.history for each in bound.inputs.values())))
        self._recognised_by = () if self.plan.key else tuple(sorted(self._diff.table_names(self._diff.compared)))

    def compare(self, writer: Writer) -> None:
        last = self._last if self._last.settings == self.settings else None
        self.changes = self.comparison.run(writer, last, streams=self.destination.transactional)
        self.result.inserted = self.result.updated = self.result.deleted = 0

    def refusal(self) -> str | None:
        """Why these changes need force, if they do."""
        changes, table = self.changes, self.plan.table.name
        removals = rows_in(changes.removals)
        held = changes.rows - rows_in(changes.inserts) + removals
        fix = (
            "Nothing was written. If that is right, run once with `mantrix run --force`, "
            "or with `force: true` in the run's config."
        )
        if removals and not (self._last.claimed == self._claim.name or self._claim.exists()):
            return (
                f"{table} has {removals:,} rows that are not in the model's output, and that may have been "
                f"there before its first delivery. `deletes` would remove them. {fix}"
            )
        shrinks = removals or (changes.updates and not self.comparison.row_by_row)
        if shrinks and not set(self._histories) <= set(self._last.histories):
            return (
                f"{table} may hold the only trace of rows that the source has purged, since the staging in which "
                f"`keep_deleted` kept them is not here. Restore it, or share it through MANTRIX_STAGING. {fix}"
            )
        repeated = rows_in(changes.inserts) - max(changes.rows - self._last.output_rows, 0)
        if (
            changes.table_rows
            and repeated > 0
            and self._last.columns
            and self._recognised_by not in ((), self._last.columns)
        ):
            return (
                f"{table} has no key, and now that its columns have changed, {repeated:,} delivered rows are not "
                f"recognised and would be appended again. Give it a key, or empty it. {fix}"
            )
        if held >= GUARDED_ROWS and removals > held / 2:
            return f"`deletes` would remove {removals:,} of the {held:,} rows of {table}. {fix}"
        return None

    def begin(self, force: bool) -> None:
        """From here until `finish`, a crash makes the next run compare the whole table."""
        if (refusal := self.refusal()) and not force:
            raise MantrixError(refusal)
        changes = self.changes
        if changes.others == 0 or changes.removals:
            self._last = replace(self._last, claimed=self._claim.name)
        if self.plan.deletes != "keep" and self._last.claimed == self._claim.name and not self._claim.exists():
            # A project that is deployed read-only has the checkpoint's word for it.
            with contextlib.suppress(OSError):
                self._claim.parent.mkdir(parents=True, exist_ok=True)
                self._claim.touch()
        if changes.inserts_all or changes.inserts or changes.updates or changes.removals:
            replace(self._last, in_doubt=True).save(self._slot)

    def upsert(self, writer: Writer) -> None:
        changes, scratch = self.changes, self._bench.scratch
        inserts = rows_in(changes.inserts), read_parts(scratch, changes.inserts)
        if changes.inserts_all:
            inserts = changes.rows, self._diff.batches(self._diff.converted(OUTPUT))
        updates = rows_in(changes.updates), read_parts(scratch, changes.updates)
        if inserts[0] or updates[0]:
            columns = list(self._diff.all)
            written = writer.upsert(self.rows(*inserts, columns), self.rows(*updates, columns))
            self.result.inserted, self.result.updated = written

    def remove(self, writer: Writer) -> None:
        if not (count := rows_in(self.changes.removals)):
            return
        keys, columns = self._diff.scan(self.changes.removals, self._diff.key), self._diff.key
        if marking := self.fit.marking:
            keys = f"(SELECT *, CAST({marking.conversion.sql} AS {marking.conversion.form}) FROM {keys})"
            rows = self.rows(count, self._diff.batches(keys), [*columns, list(self._diff.all)[-1]])
            self.result.deleted = writer.upsert(Rows(0, ()), rows)[1]
        else:
            self.result.deleted = writer.delete(self.rows(count, self._diff.batches(keys), columns))

    def rows(self, count: int | None, batches: Iterable[pa.RecordBatch], columns: Sequence[str]) -> Rows:
        names, meter = self._diff.table_names(columns), self._bench.meter(self.result.path, "writing")
        return Rows(count, (meter(batch).rename_columns(names) for batch in batches))

    def finish(self, writer: Writer, fingerprint: str | None) -> None:
        """Call it once the transaction has been committed."""
        changes, result, now = self.changes, self.result, time.time()
        table_rows = changes.table_rows + result.inserted - (result.deleted if self.plan.deletes == "delete" else 0)
        result.rows = changes.rows
        result.warnings += getattr(writer, "warnings", [])
        result.stale = max(table_rows - changes.rows, 0) if self.plan.deletes != "mark" else 0
        if result.stale and self.plan.deletes == "delete":
            result.warnings.append(f"{result.stale:,} rows of the table have a NULL key, so they were not deleted.")
        kept = self._last.output if self._last.settings == self.settings else ()
        for part in changes.output or ():
            (self._bench.scratch / part.name).replace(self._slot.create() / part.name)
        Checkpoint(
            settings=self.settings,
            mirrors=self.comparison.positions,
            histories=self._histories,
            columns=self._recognised_by,
            fingerprint=fingerprint,
            output=kept if changes.output is None else changes.output,
            output_rows=changes.rows,
            table_rows=table_rows,
            claimed=self._last.claimed,
            revision=self.query.revision.number,
            delivered_at=now,
            compared_at=self._last.compared_at if changes.others is None else now,
        ).save(self._slot)
