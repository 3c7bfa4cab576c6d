"""Brings one stream's mirror up to date with its source."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta

import pyarrow as pa

from mantrix_assets.connectors.source import VERSION, AuditedReader, Event, PositionExpiredError, Snapshot
from mantrix_assets.errors import MantrixError
from mantrix_assets.project.pipeline import Pipeline
from mantrix_assets.staging.mirror import Mirror
from mantrix_assets.staging.parts import read_parts, rows_in, scan, widest, write_parts
from mantrix_assets.staging.sieve import Sieve
from mantrix_assets.staging.state import Manifest
from mantrix_assets.staging.store import DamagedError
from mantrix_assets.sync import streams
from mantrix_assets.sync.intake import Intake, check_key
from mantrix_assets.sync.kept_rows import check_same_source, with_history
from mantrix_assets.sync.results import StreamResult
from mantrix_assets.sync.workbench import Workbench

Window = tuple[datetime, datetime]
_MOST_FETCHED = 250_000


class StreamRead:
    """Nothing changes for other readers of staging until the manifest is saved, at the very end."""

    def __init__(
        self, bench: Workbench, pipeline: Pipeline, snapshot: Snapshot, result: StreamResult, force: bool
    ) -> None:
        self._bench, self._result = bench, result
        self._subject = f"{pipeline.name}/raw/{result.stream}"
        self._declared = pipeline.source.streams[result.stream]
        self._slot = bench.stream_slot(pipeline, result.stream)
        self._started, self._force = time.time(), force
        self._location = bench.source(pipeline).location
        damage = None
        try:
            self._previous = streams.load_mirror(bench, pipeline, result.stream)
        except DamagedError as error:
            self._previous, damage = None, error
        known = self._previous.manifest.columns if self._previous else ()
        request = replace(streams.request(bench.project, pipeline, result.stream), known=known)
        self._settings = streams.settings(bench, pipeline, request)
        self._stream = streams.open_stream(snapshot, pipeline, request, result.warnings)
        self._reader = self._stream.reader
        self._layout = self._reader.layout
        self._keeps_deleted = self._stream.keeps_deleted
        if damage and self._keeps_deleted:
            raise MantrixError(
                f"{damage}, and it held rows that the source may have purged. Restore it from a backup, "
                f"or give them up with `mantrix reset --force {self._subject}`."
            )
        if damage:
            result.warnings.append(f"{damage}, so the stream was read in full.")

    def run(self, window: Window | None, on_part: Callable[[Mirror | None], None] | None) -> Mirror:
        with contextlib.closing(self._bench.session.cursor()) as self._cursor:
            try:
                self._slot.create()
                mirror = None
                with contextlib.suppress(PositionExpiredError):
                    mirror = self._continue(window)
                mirror = mirror or self._read_in_full(on_part)
                if self._previous and mirror.manifest.parts == self._previous.manifest.parts:
                    mirror = mirror.tidied(self._cursor)
                manifest = replace(
                    mirror.manifest,
                    unread=self._stream.unread,
                    settings=self._settings,
                    location=self._location,
                    shape=self._layout.shape,
                )
                replace(manifest, read_at=self._started).save(self._slot)
            except BaseException:
                # A full disk is the likeliest cause, so give back what was written.
                with contextlib.suppress(DamagedError, OSError):
                    saved = Manifest.load(self._slot)
                    self._slot.sweep({part.name for part in saved.parts} if saved else ())
                raise
        self._result.rows = manifest.rows
        self._result.columns = {column.name: column.type for column in manifest.columns}
        return Mirror(mirror.folder, manifest)

    def _take(
        self,
        mirror: Mirror,
        events: Iterator[Event],
        on_part: Callable[[Mirror | None], None] | None = None,
        sieve: Sieve | None = None,
    ) -> Intake:
        repeats = self._layout.repeats and bool(self._layout.key)
        intake = Intake(mirror, self._result.warnings, on_part, sieve)
        intake.take(events, self._bench.meter(self._subject, "reading"), numbered=repeats)
        self._result.rows_read += intake.rows_read
        if repeats:
            intake.keep_latest(self._cursor)
        elif self._layout.key and not self._layout.key_is_enforced:
            check_key(self._cursor, intake.mirror, intake.rows)
        return intake

    def _is_due(self, last: float, every: timedelta | None) -> bool:
        return every is not None and not 0 <= self._started - last < every.total_seconds()

    def _continue(self, window: Window | None) -> Mirror | None:
        """Reads only what has changed, or gives None if the stream must be read in full."""
        mirror, layout = self._previous, self._layout
        if mirror is None or self._declared.sync != "incremental" or not (layout.key and layout.incremental):
            return None
        manifest = mirror.manifest
        before = (manifest.settings, manifest.shape, manifest.columns, manifest.key)
        if before != (self._settings, layout.shape, layout.columns, layout.key):
            return None
        audited = self._reader if isinstance(self._reader, AuditedReader) else None
        if window and audited:
            self._result.mode = "window"
            return self._merge(mirror, self._take(mirror, audited.read_between(*window)))
        every = layout.full_read_every if self._declared.full_read_every is None else self._declared.full_read_every
        if self._is_due(manifest.read_in_full_at, every):
            return None
        self._result.mode = "incremental"
        due = self._is_due(manifest.audited_at, self._declared.audit_every or timedelta())
        checksum = audited.checksum() if audited and due else None
        updated: Mirror | None = mirror
        if checksum != manifest.checksum or layout.full_read_every is not None:
            updated = self._read_changes(mirror)
        if updated and audited and checksum:
            updated = updated if checksum == updated.manifest.checksum else self._repair(updated, audited)
            return updated and updated.noting(audited_at=self._started)
        return updated

    def _read_changes(self, mirror: Mirror) -> Mirror | None:
        position = mirror.manifest.position
        if position is None:
            return None
        intake = self._take(mirror, self._reader.read(position))
        merged = self._merge(mirror, intake)
        return merged and merged.noting(position=intake.position or position)

    def _merge(self, mirror: Mirror, intake: Intake, dropped: str | None = None) -> Mirror | None:
        if intake.mirror.manifest.columns != mirror.manifest.columns:
            return None
        if intake.gone:
            dropped = self._matching(mirror, intake.gone)
        by_version = isinstance(self._reader, AuditedReader) and self._layout.full_read_every is None
        rows = mirror.differing(intake.rows, widest(intake.parts), by_version) if intake.parts else None
        gone = dropped and f"(FROM {dropped} ANTI JOIN {intake.rows} USING ({mirror.keys}))"
        mirror, changed, deleted = mirror.changed(self._cursor, rows, gone, widest(intake.parts))
        self._result.changed += changed
        self._result.deleted += deleted
        return mirror

    def _matching(self, mirror: Mirror, tables: list[pa.Table]) -> str:
        alike: dict[tuple[str, ...], list[pa.Table]] = {}
        for table in tables:
            alike.setdefault(tuple(map(mirror.stored_name, table.column_names)), []).append(table)
        conditions = []
        for columns, group in alike.items():
            gone = self._cursor.register(pa.concat_tables(group).rename_columns(columns))
            equal = " AND ".join(f"CAST(gone.{name} AS {mirror.types[name]}) = kept.{name}" for name in columns)
            conditions.append(f"EXISTS (FROM {gone} AS gone WHERE {equal})")
        return f"(FROM {mirror.rows} AS kept WHERE {' OR '.join(conditions)})"

    def _repair(self, mirror: Mirror, reader: AuditedReader) -> Mirror | None:
        """Compares each row's key and version with the source's, and fetches or drops those that differ."""
        key, meter = mirror.manifest.key, self._bench.meter(self._subject, "auditing")
        types = {name: mirror.types[name] for name in (*map(mirror.stored_name, key), "version")}
        batches = (meter(batch).rename_columns(list(types)) for batch in reader.versions())
        parts = write_parts(self._bench.scratch, batches)
        theirs = scan(self._bench.scratch, parts, types)
        if not self._layout.key_is_enforced:
            check_key(self._cursor, mirror, theirs)
        missed = f"FROM {theirs} ANTI JOIN {mirror.rows} USING ({mirror.keys}, version) LIMIT {_MOST_FETCHED + 1}"
        wanted = self._cursor.table(missed).rename_columns([*key, VERSION])
        if wanted.num_rows > _MOST_FETCHED:
            self._result.warnings.append("The cursor missed very many rows, so the stream was read in full.")
            return None
        intake = self._take(mirror, reader.fetch(wanted) if wanted.num_rows else iter(()))
        before = self._result.changed + self._result.deleted
        repaired = self._merge(mirror, intake, f"(FROM {mirror.rows} ANTI JOIN {theirs} USING ({mirror.keys}))")
        self._result.repaired = self._result.changed + self._result.deleted - before
        return repaired

    def _read_in_full(self, on_part: Callable[[Mirror | None], None] | None) -> Mirror:
        """Stores only the changes, if they are few."""
        empty = self._stream.empty_mirror(self._slot.folder)
        result, old, scratch = self._result, self._previous, self._bench.scratch
        sieve = old.sieve(scratch) if old and old.manifest.key and _form(old) == _form(empty) else None
        intake = self._take(empty, self._reader.read(), None if old else on_part, sieve)
        result.mode, result.changed, result.deleted, result.repaired = "full", rows_in(intake.parts), 0, 0
        new = mirror = intake.mirror.noting(keeps_deleted=self._keeps_deleted).holding(
            self._cursor, intake.parts, intake.versioned
        )
        if old and self._keeps_deleted and old.manifest.location != self._location and not self._force:
            check_same_source(self._cursor, new, old)
        if old and _form(old) != _form(new):
            result.warnings.append(_drift(old.manifest, new.manifest))
            mirror = with_history(self._cursor, new, old, self._force) if self._keeps_deleted else new
        elif old and _contents(old.manifest) == _contents(new.manifest):
            mirror, result.changed = old.noting(keeps_deleted=self._keeps_deleted), 0
        elif old and old.manifest.key:
            old = old.noting(keeps_deleted=self._keeps_deleted)
            if intake.sieve:
                sifted = intake.sieve.finish()
            else:
                sifted = old.sieve(scratch).finish(read_parts(new.folder, intake.parts, list(new.types)))
            changed, result.changed, result.deleted = old.changed_to(self._cursor, new, sifted)
            if self._keeps_deleted or result.changed + result.deleted <= max(new.manifest.rows / 4, 1000):
                mirror = changed
        times = {"read_in_full_at": self._started, "audited_at": self._started}
        history = (old and old.manifest.history) or new.manifest.epoch
        return mirror.noting(position=intake.position, history=history if self._keeps_deleted else "", **times)


def _form(mirror: Mirror) -> tuple[object, ...]:
    return mirror.manifest.columns, mirror.manifest.key


def _contents(manifest: Manifest) -> list[str]:
    return [part.checksum for part in manifest.parts]


def _drift(old: Manifest, new: Manifest) -> str:
    before, after = ({column.name: column for column in each.columns} for each in (old, new))
    changes = [f"{name} was added" for name in after if name not in before]
    changes += [f"{name} is no longer read" for name in before if name not in after]
    changes += [
        f"{name} changed from {before[name].native or before[name].type} to {column.native or column.type}"
        for name, column in after.items()
        if before.get(name, column) != column
    ]
    return f"The mirror was rebuilt: {', '.join(changes) or 'its key or the order of its columns changed'}."
