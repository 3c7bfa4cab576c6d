"""Shows rows, and what a run would write. It works in a throwaway copy of staging, so no checkpoint moves."""

import contextlib
import math
from dataclasses import replace
from typing import Any

import pyarrow as pa

from mantrix_assets.connectors.assignment import family
from mantrix_assets.connectors.destination import Field
from mantrix_assets.errors import MantrixError, ProjectError
from mantrix_assets.project.connections import connection_type
from mantrix_assets.project.pipeline import Pipeline
from mantrix_assets.project.project import Project
from mantrix_assets.sql.model import OUTPUT
from mantrix_assets.staging.mirror import Mirror
from mantrix_assets.staging.parts import rows_in
from mantrix_assets.staging.session import Cursor
from mantrix_assets.staging.state import Checkpoint
from mantrix_assets.staging.store import DamagedError, Store
from mantrix_assets.sync import streams
from mantrix_assets.sync.compare import Comparison
from mantrix_assets.sync.delivery import Delivery
from mantrix_assets.sync.diff import Parts
from mantrix_assets.sync.intake import Intake
from mantrix_assets.sync.prepare import new_result, prepared
from mantrix_assets.sync.query import Mirrors, Query
from mantrix_assets.sync.read import StreamRead
from mantrix_assets.sync.results import Reporter, StreamResult
from mantrix_assets.sync.workbench import Workbench, open_workbench
from mantrix_assets.workspace.outcome import Cell, Outcome
from mantrix_assets.workspace.release import stand_in
from mantrix_assets.workspace.targets import counted, draft_queries, moment

SAMPLED_ROWS = 10_000
SAMPLED_RECORDS = 500
"""From a service, where each hundred costs a request."""


def preview(
    project: Project,
    target: str,
    rows: int = 20,
    sql: str | None = None,
    full: bool = False,
    report: Reporter | None = None,
) -> Outcome:
    """`sql` stands in for the draft. `full` takes as long as it must to be both fresh and complete."""
    chosen, outcome = project.target(target), Outcome()
    if len(chosen.models or chosen.streams) != 1:
        raise ProjectError("Preview one thing: PIPELINE/DESTINATION/MODEL or PIPELINE/raw/STREAM.")
    with open_workbench(project, report) as real:
        copy = Workbench(project, Store(real.scratch / "staging"), real.scratch, real.report)
        with contextlib.closing(copy):
            viewer = _Preview(real, copy, outcome, max(rows, 1), full)
            if not chosen.models:
                viewer.show_stream(chosen.pipeline, chosen.streams[0])
            for query in draft_queries(project, chosen, outcome, stand_in(project, target, sql)):
                viewer.show_model(query)
    return outcome


class _Preview:
    def __init__(self, real: Workbench, bench: Workbench, outcome: Outcome, rows: int, full: bool) -> None:
        self._real, self._bench, self._outcome, self._rows, self._full = real, bench, outcome, rows, full
        self._complete = True

    def show_stream(self, pipeline: Pipeline, stream: str) -> None:
        mirror = self._sample(pipeline, stream, self._rows)
        hidden = {name.lower() for name in (*pipeline.source.streams[stream].exclude, *mirror.manifest.unread)}
        shown = [each for each in mirror.manifest.columns if each.name.lower() not in hidden]
        fields = [Field(each.name, each.stored_type, mirror.stored_name(each.name)) for each in shown]
        with contextlib.closing(self._bench.session.cursor()) as cursor:
            self._show(cursor, "rows", fields, mirror.rows, stream)

    def show_model(self, query: Query) -> None:
        mirrors = {key: self._mirror(self._bench.project.pipeline(key[0]), key[1]) for key in sorted(query.streams)}
        with contextlib.closing(query.bind(self._bench, mirrors)) as bound, bound.explaining():
            self._show(bound.cursor, "rows", bound.fields, OUTPUT, query.model.path)
            has_true_rows = self._complete or bound.traits.row_by_row
        if not has_true_rows:
            self._outcome.warn("These rows come from a sample, so totals and joins are incomplete. Add --full.")
            return
        try:
            self._show_changes(query, mirrors)
        except MantrixError as error:
            self._outcome.warn(f"A run would stop here: {error}")

    def _mirror(self, pipeline: Pipeline, stream: str) -> Mirror:
        bench, staged = self._bench, self._borrow(pipeline, stream)
        is_service = connection_type(bench.project.connection(pipeline.source.connection).settings.type).has_own_cursor
        if self._full:
            result = StreamResult(pipeline.name, stream)
            with bench.source(pipeline).snapshot(bench.scratch) as snapshot:
                mirror = StreamRead(bench, pipeline, snapshot, result, force=False).run(None, None)
            self._outcome.info(f"{stream}: all {counted(mirror.manifest.rows, 'row')}, read just now.")
            return mirror
        settings = streams.settings(bench, pipeline, streams.request(bench.project, pipeline, stream))
        if staged and (manifest := staged.manifest).settings == settings:  # noqa: SIM102
            if is_service or manifest.keeps_deleted or manifest.rows > SAMPLED_ROWS:
                rows = counted(manifest.rows, "row")
                self._outcome.info(f"{stream}: all {rows}, as staged at {moment(manifest.read_at)}.")
                return staged
        return self._sample(pipeline, stream, SAMPLED_RECORDS if is_service else SAMPLED_ROWS)

    def _borrow(self, pipeline: Pipeline, stream: str) -> Mirror | None:
        """Links the staged parts into the copy, where a run that starts meanwhile cannot remove them."""
        slot = self._bench.stream_slot(pipeline, stream)
        with contextlib.suppress(DamagedError, OSError):
            if staged := streams.load_mirror(self._real, pipeline, stream):
                for part in staged.manifest.parts:
                    (slot.create() / part.name).hardlink_to(staged.folder / part.name)
                staged.manifest.save(slot)
                return Mirror(slot.folder, staged.manifest)
        return None

    def _sample(self, pipeline: Pipeline, stream: str, size: int) -> Mirror:
        bench, warnings = self._bench, list[str]()
        known = streams.known_columns(self._real, pipeline, stream)
        request = replace(streams.request(bench.project, pipeline, stream), known=known, limit=size + 1)
        with (
            bench.source(pipeline).snapshot(bench.scratch) as snapshot,
            contextlib.closing(bench.session.cursor()) as cursor,
        ):
            opened = streams.open_stream(snapshot, pipeline, request, warnings)
            repeats = opened.reader.layout.repeats and bool(opened.reader.layout.key)
            intake = Intake(opened.empty_mirror(bench.scratch), warnings)
            intake.take(opened.reader.read(), bench.meter(stream, "reading"), numbered=repeats)
            if repeats:
                intake.keep_latest(cursor)
            mirror = intake.mirror.holding(cursor, intake.parts)
        whole = intake.rows_read <= size
        self._complete &= whole
        extent = f"all {counted(mirror.manifest.rows, 'row')}" if whole else "only its first rows"
        self._outcome.info(f"{stream}: {extent}, read just now.")
        for warning in warnings:
            self._outcome.warn(f"{stream}: {warning}")
        return mirror

    def _show_changes(self, query: Query, mirrors: Mirrors) -> None:
        model, result = query.model, new_result(query)
        last = Checkpoint.load(self._real.model_slot(model))
        last.forgotten().save(self._bench.model_slot(model))
        with prepared(self._bench, query, mirrors, result, judge=self._complete) as delivery:
            for warning in result.warnings:
                self._outcome.warn(warning)
            if delivery:
                with delivery.bound.explaining():
                    self._compare(delivery, last.table_rows)

    def _compare(self, delivery: Delivery, table_rows: int) -> None:
        cursor, plan = delivery.bound.cursor, delivery.plan
        size = max(table_rows, 0 if self._full else cursor.count(f"(FROM {OUTPUT} LIMIT {SAMPLED_ROWS + 1})"))
        whole = self._full or (self._complete and size <= SAMPLED_ROWS)
        if not whole and not plan.key:
            self._outcome.info("A table without a key can only be compared as a whole. Add --full.")
            return
        if not whole:
            cursor.run(f"CREATE TABLE main.first_rows AS FROM {OUTPUT} LIMIT {SAMPLED_ROWS}")
            cursor.run(f"CREATE OR REPLACE VIEW {OUTPUT} AS FROM main.first_rows")
            slot = self._bench.model_slot(delivery.query.model)
            delivery.comparison = _ByKey(self._bench, delivery.bound, delivery.fit, slot, delivery.result)
            delivery.comparison.row_by_row = False
        with delivery.destination.transaction([plan]) as (writer,):
            delivery.compare(writer)
        changes, diff = delivery.changes, delivery.comparison.diff
        inserts, updates = changes.rows if changes.inserts_all else rows_in(changes.inserts), rows_in(changes.updates)
        counts = (inserts, updates, rows_in(changes.removals) if whole else None, changes.rows - inserts - updates)
        self._outcome.table("changes", ("insert", "update", "delete", "unchanged"), [counts], plan.table.name)
        for name, parts, columns in (
            ("rows to insert", changes.inserts if changes.table_rows else (), list(diff.all)),
            ("rows to update", changes.updates, list(diff.all)),
            ("rows to delete", changes.removals, diff.key),
        ):
            if parts:
                fields = [Field(diff.all[each].column.name, diff.all[each].conversion.form, each) for each in columns]
                self._show(cursor, name, fields, diff.scan(parts, columns), plan.table.name)
        if not whole:
            self._outcome.info(f"Only {counted(changes.rows, 'row')} compared, and no deletes sought. Add --full.")
        elif refusal := delivery.refusal():
            self._outcome.warn(f"A run would stop here: {refusal}")

    def _show(self, cursor: Cursor, name: str, fields: list[Field], relation: str, subject: str) -> None:
        rows = cursor.rows(f"SELECT {', '.join(map(_shown, fields))} FROM {relation} LIMIT {self._rows}")
        self._outcome.table(name, [field.name for field in fields], [list(map(_cell, row)) for row in rows], subject)


class _ByKey(Comparison):
    """Reads back only the rows that have the output's keys."""

    def read_back(self, keys: pa.Table | None) -> Parts:
        wanted = self._cursor.table(f"FROM {self.diff.keys(self.diff.scan(self.evaluate()))}")
        return super().read_back(wanted.rename_columns(self.diff.table_names(self.diff.key))) if wanted.num_rows else ()

    def removals(self, held: str, wanted: str) -> Parts:
        return ()


def _shown(field: Field) -> str:
    if field.stored and field.origin and field.origin.stored == "VARCHAR":
        return field.stored
    plain = family(field.type) in ("integer", "boolean") or field.type == "DOUBLE"
    return field.sql if plain else f"CAST({field.sql} AS VARCHAR)"


def _cell(value: Any) -> Cell:
    """JSON has no NaN or infinity."""
    cell: Cell = str(value) if isinstance(value, float) and not math.isfinite(value) else value
    return cell
