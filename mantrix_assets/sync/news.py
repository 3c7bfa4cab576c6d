"""Asks a source whether a run would find anything new, without changing staging."""

import contextlib
from dataclasses import replace

import pyarrow as pa

from mantrix_assets.connectors.source import AuditedReader, PositionExpiredError, Reader, Reshape, Snapshot
from mantrix_assets.project.pipeline import Pipeline
from mantrix_assets.project.project import Project
from mantrix_assets.staging.mirror import Mirror
from mantrix_assets.staging.parts import widest
from mantrix_assets.staging.state import Manifest
from mantrix_assets.staging.store import DamagedError
from mantrix_assets.sync import streams
from mantrix_assets.sync.intake import Intake
from mantrix_assets.sync.workbench import Workbench, open_workbench


def stream_with_news(project: Project, pipeline: Pipeline) -> str | None:
    """The first incremental stream whose mirror is behind. Others could be asked only by reading them in full."""
    watched = (name for name, declared in pipeline.source.streams.items() if declared.sync == "incremental")
    with open_workbench(project) as bench, bench.source(pipeline).snapshot(bench.scratch) as snapshot:
        return next((name for name in watched if _has_news(bench, pipeline, snapshot, name)), None)


def _has_news(bench: Workbench, pipeline: Pipeline, snapshot: Snapshot, stream: str) -> bool:
    try:
        if (manifest := Manifest.load(bench.stream_slot(pipeline, stream))) is None:
            return True
        request = replace(streams.request(bench.project, pipeline, stream), known=manifest.columns)
        reader = streams.open_stream(snapshot, pipeline, request, []).reader
        if not (reader.layout.key and reader.layout.incremental):
            return False
        now = (streams.settings(bench, pipeline, request), reader.layout.shape, reader.layout.columns)
        if now != (manifest.settings, manifest.shape, manifest.columns):
            return True
        # A stream that spaces its audits out finds the checksum too dear, and a run would not settle it.
        if isinstance(reader, AuditedReader) and not pipeline.source.streams[stream].audit_every:
            return reader.checksum() != manifest.checksum
        mirror = streams.load_mirror(bench, pipeline, stream)
        return mirror is None or _reads_other_rows(bench, reader, mirror)
    except (DamagedError, PositionExpiredError):
        return True


def _reads_other_rows(bench: Workbench, reader: Reader, mirror: Mirror) -> bool:
    """A read starts a little before its position, so it returns rows even when none is new."""
    events = reader.read(mirror.manifest.position)
    with contextlib.closing(bench.session.cursor()) as cursor, contextlib.ExitStack() as stack:
        stack.callback(getattr(events, "close", lambda: None))
        for event in events:
            if isinstance(event, Reshape) and event.columns != mirror.manifest.columns:
                return True
            if isinstance(event, pa.RecordBatch) and event.num_rows:
                intake = Intake(Mirror(bench.scratch, mirror.manifest), [])
                intake.take(iter([event]), lambda batch: None, numbered=False)
                if cursor.count(mirror.differing(intake.rows, widest(intake.parts))):
                    return True
    return False
