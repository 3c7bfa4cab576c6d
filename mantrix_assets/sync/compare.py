"""Finds the rows that a table needs, evaluating and reading back no more than it must.

While the last delivery can be trusted, only the keys that may have changed since are compared with the
table. Otherwise the whole output is compared with the whole table, which repairs it.
"""

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import pyarrow as pa

from mantrix_assets import quoting
from mantrix_assets.connectors.destination import RespellingWriter, Writer
from mantrix_assets.errors import MantrixError, TransientError
from mantrix_assets.sql.model import OUTPUT, BoundModel
from mantrix_assets.staging.parts import read_parts, rows_in, verify, write_parts
from mantrix_assets.staging.sieve import Sifted
from mantrix_assets.staging.state import Checkpoint
from mantrix_assets.staging.store import DamagedError, Slot
from mantrix_assets.sync.diff import Diff, Parts
from mantrix_assets.sync.preflight import Fit
from mantrix_assets.sync.results import ModelResult
from mantrix_assets.sync.workbench import Workbench

PROBED_KEYS = 20
FULL_COMPARISON_SECONDS = 24 * 3600
_FEW_KEYS = 50_000


class KeysError(MantrixError):
    """The output has an empty or a repeated key."""


@dataclass
class Changes:
    rows: int
    """In the whole output."""
    table_rows: int
    inserts: Parts = ()
    updates: Parts = ()
    removals: Parts = ()
    """Only their keys."""
    inserts_all: bool = False
    """The table is empty, and the output can go straight into it."""
    output: Parts | None = None
    """A new output to keep for the next comparison."""
    others: int | None = None
    """The table's rows that are not in the output; known only from a full comparison."""


class Comparison:
    def __init__(self, bench: Workbench, bound: BoundModel, fit: Fit, slot: Slot, result: ModelResult) -> None:
        self._bench, self._bound, self._fit, self._slot, self._result = bench, bound, fit, slot, result
        self._cursor = bound.cursor
        self.diff = Diff(bound.cursor, fit.plan, bench.scratch, bound.row_bytes)
        key = [self.diff.all[name] for name in self.diff.key]
        self._key_fields = [each.field for each in key]
        self.row_by_row = (
            bound.traits.row_by_row
            and bound.keyed_as_source(self._key_fields)
            and all(each.conversion.lossless and each.conversion.canonical for each in key)
        )
        self._output: Parts | None = None

    @property
    def positions(self) -> dict[str, list[object]]:
        manifests = {".".join(table): source.mirror.manifest for table, source in self._bound.inputs.items()}
        return {table: [manifest.epoch, manifest.sequence] for table, manifest in manifests.items()}

    def run(self, writer: Writer, last: Checkpoint | None, streams: bool) -> Changes:
        """`last` is None unless it was delivered with the same settings. `streams` allows `inserts_all`."""
        self._writer = writer
        fingerprint = writer.fingerprint()
        changes = None
        if last and not last.in_doubt and fingerprint == last.fingerprint:
            recent = 0 <= time.time() - last.compared_at < FULL_COMPARISON_SECONDS
            if fingerprint is not None or (recent and self.diff.key):
                changes = self._since(last, probe=fingerprint is None)
        elif last and not last.in_doubt and last.fingerprint:
            self._result.warnings.append("The table was changed by someone else, so it was compared in full.")
        changes = changes or self._in_full(streams)
        changes.output = self._output if self.diff.key and not self.row_by_row else None
        return changes

    def check_keys(self) -> None:
        """Without a writer, keys that differ only in a spelling that the server evens out are not caught."""
        if self.diff.key and not self.row_by_row:
            self._check_keys(self.diff.scan(self.diff.save(self.diff.converted(OUTPUT))))

    def evaluate(self) -> Parts:
        if self._output is None:
            self._result.evaluated = "all rows"
            meter = self._bench.meter(self._result.path, "evaluating")
            batches = map(meter, self.diff.batches(self.diff.converted(OUTPUT)))
            # A row is found by its key, or without one by all its values.
            output = write_parts(self._bench.scratch, self._respelled(batches, self.diff.key or self.diff.compared))
            if self.diff.key and not self.row_by_row:
                self._check_keys(self.diff.scan(output))
            self._output = output
        return self._output

    def _respelled(self, batches: Iterator[pa.RecordBatch], columns: Collection[str]) -> Iterator[pa.RecordBatch]:
        """With these columns as the table will spell them."""
        for batch in batches:
            for index, (name, each) in enumerate(self.diff.all.items()):
                if not each.conversion.canonical and name in columns:
                    assert isinstance(self._writer, RespellingWriter)
                    batch = batch.set_column(index, name, self._writer.respell(each.column.name, batch[name]))
            yield batch

    def _check_keys(self, output: str) -> None:
        names = [field.name for field in self._key_fields]
        for column, name in zip(self.diff.key, names, strict=True):
            if empty := self._cursor.count(f"{output} WHERE {column} IS NULL"):
                raise KeysError(
                    f"The upsert key {name} is NULL in {empty:,} of the rows. Filter them out, or use coalesce()."
                )
        if repeated := self.diff.repeated_key(output):
            keys = self.diff.converted_keys(OUTPUT).replace("SELECT ", f"SELECT {self.diff.shown_key} AS shown, ", 1)
            example = self._cursor.rows(f"SELECT shown FROM {self.diff.among(keys, repeated)} LIMIT 1")
            raise KeysError(
                f"Several rows have the same upsert key ({example[0][0] if example else ', '.join(names)}). "
                "Aggregate them, or pick one with `qualify row_number() over "
                f"(partition by {quoting.names(names)} order by ...) = 1`."
            )

    def _count(self) -> int:
        if self._bound.traits.one_per_row:
            return sum(source.mirror.manifest.rows for source in self._bound.inputs.values())
        return self._cursor.count(OUTPUT)

    def _in_full(self, streams: bool) -> Changes:
        self._result.compared_in_full, self._result.evaluated = True, "all rows"
        if self._writer.is_empty():
            if self.row_by_row and streams:
                return Changes(self._count(), 0, inserts_all=True, others=0)
            return Changes(rows_in(self.evaluate()), 0, self.evaluate(), others=0)
        diff = self.diff
        rows = self._count() if self.row_by_row else rows_in(self.evaluate())
        table = self.read_back(None)
        self._refuse_repeats(table)
        sifted = diff.sifted(diff.batches(diff.converted(OUTPUT)) if self.row_by_row else self.evaluate(), table)
        changes = Changes(rows, rows_in(table), *self._changes(sifted, table))
        changes.others = changes.table_rows + rows_in(changes.inserts) - rows
        if self._fit.plan.deletes != "keep" and changes.others:
            changes.removals = self.removals(diff.scan(sifted.old, diff.compared), diff.scan(sifted.new))
            changes.others = rows_in(changes.removals)
        return changes

    def _since(self, last: Checkpoint, probe: bool) -> Changes | None:
        diff = self.diff
        unchanged = self._bound.traits.stable and self.positions == last.mirrors
        if unchanged and not probe:
            return Changes(last.output_rows, last.table_rows)
        candidates = self._changed_rows(last) if self.row_by_row else self._changed_output(last, unchanged)
        if candidates is None:
            return None
        rows, changed, left = candidates
        wanted, gone = diff.scan(changed), diff.scan(left, diff.key)
        if rows_in(changed + left) > max(_FEW_KEYS, last.table_rows // 10):
            return None
        sample = diff.save(diff.without(self._sample(last), wanted)) if probe else ()
        if not (changed or left or sample):
            return Changes(rows, last.table_rows)
        keys = pa.Table.from_batches(read_parts(self._bench.scratch, changed + left + sample, diff.key))
        try:
            table = self.read_back(keys.rename_columns(diff.table_names(diff.key)))
        except TransientError:
            raise
        except MantrixError:
            # The key of a row that the model filters out may be no value of the table's type at all.
            return None
        held = diff.scan(table, diff.compared)
        comparable = [name for name in diff.compared if diff.all[name].conversion.canonical]
        if probe and self._cursor.count(diff.differing(diff.scan(sample), held, comparable)):
            self._result.warnings.append("The table was changed by someone else, so it was compared in full.")
            return None
        self._refuse_repeats(table)
        changes = Changes(rows, last.table_rows, *self._changes(diff.sifted(changed, table), table))
        if left and self._fit.plan.deletes != "keep":
            changes.removals = self.removals(diff.among(held, gone), wanted)
        return changes

    def _changed_rows(self, last: Checkpoint) -> tuple[int, Parts, Parts] | None:
        """The size of the output, its rows that may have changed, and the keys that may have left it."""
        ((table, source),) = self._bound.inputs.items()
        (epoch, sequence), mirror = last.mirrors[".".join(table)], source.mirror
        if epoch != mirror.manifest.epoch or not mirror.manifest.base_sequence <= sequence <= mirror.manifest.sequence:
            return None
        if sequence == mirror.manifest.sequence:
            return last.output_rows, (), ()
        self._result.evaluated = "changed rows"
        changed = self._output_for(mirror.changed_since(sequence))
        if self._bound.traits.one_per_row and mirror.manifest.removal_sequence <= sequence:
            return self._count(), changed, ()
        touched = self._bound.keys_of(mirror.changed_since(sequence, gone=True), self._key_fields)
        left = self.diff.without(self.diff.keys(self.diff.converted_keys(touched)), self.diff.scan(changed))
        return self._count(), changed, self.diff.save(left)

    def _changed_output(self, last: Checkpoint, unchanged: bool) -> tuple[int, Parts, Parts] | None:
        try:
            verify(self._slot, last.output)
        except DamagedError:
            return None
        if not self.diff.key:
            return None
        if unchanged:
            return last.output_rows, (), ()
        diff, rows = self.diff, rows_in(self.evaluate())
        sifted = diff.sifted(self.evaluate(), last.output, self._slot.folder)
        added, changed = diff.changes(sifted)
        left = diff.keys(diff.without(diff.scan(sifted.old, diff.key), diff.scan(sifted.new)))
        return rows, added + changed, diff.save(left) if last.output_rows + rows_in(added) > rows else ()

    def _output_for(self, rows: str) -> Parts:
        self._bound.read_from(rows)
        try:
            return self.diff.save(self.diff.converted(OUTPUT))
        finally:
            self._bound.read_from(None)

    def _sample(self, last: Checkpoint) -> str:
        if self.row_by_row:
            (mirror,) = (source.mirror for source in self._bound.inputs.values())
            keys = self._cursor.table(f"SELECT {mirror.keys} FROM {mirror.rows} USING SAMPLE {PROBED_KEYS}")
            chosen = f"(FROM {mirror.rows} SEMI JOIN {self._cursor.register(keys)} USING ({mirror.keys}))"
            return self.diff.scan(self._output_for(chosen))
        kept = self.diff.scan(last.output, folder=self._slot.folder)
        return f"(FROM {kept if self._output is None else self.diff.scan(self._output)} USING SAMPLE {PROBED_KEYS})"

    def read_back(self, keys: pa.Table | None) -> Parts:
        return self.diff.save_table(map(self._bench.meter(self._result.path, "comparing"), self._writer.read(keys)))

    def _refuse_repeats(self, table: Parts) -> None:
        plan, held = self._fit.plan, self.diff.scan(table, self.diff.key)
        # A unique key rules repeats out, unless they are looked for more loosely than it compares.
        loosely = any(self.diff.all[name].conversion.match != "$value" for name in self.diff.key)
        if plan.key and (plan.table.keys is None or loosely) and (repeated := self.diff.repeated_key(held)):
            raise MantrixError(
                f"{plan.table.name} holds several rows with the same {', '.join(plan.key)} "
                f"({', '.join(map(str, self._cursor.row(f'FROM {repeated}')))}). Remove all but one of them."
            )

    def _changes(self, sifted: Sifted, table: Parts) -> tuple[Parts, Parts]:
        inserts, updates = self.diff.changes(sifted)
        loose = [name for name in self.diff.compared if not self.diff.all[name].conversion.canonical]
        if updates and loose:
            # Some may differ only in spelling, as a JSON document does once the server has put it in order.
            scratch = self._bench.scratch
            respelled = write_parts(scratch, self._respelled(read_parts(scratch, updates), loose))
            updates = self.diff.changes(self.diff.sifted(respelled, table))[1]
        return inserts, updates

    def removals(self, held: str, wanted: str) -> Parts:
        if marking := self._fit.marking:
            mark = list(self.diff.all)[-1]
            is_flag = marking.field.type == "BOOLEAN"
            unmarked = f"{mark} IS DISTINCT FROM {marking.conversion.sql}" if is_flag else f"{mark} IS NULL"
            held = f"(FROM {held} WHERE {unmarked})"
        return self.diff.save(self.diff.keys(self.diff.without(held, wanted)))
