"""Turns a declared stream into a request to its source, and opens its mirror."""

import contextlib
import difflib
import uuid
from collections.abc import Collection
from dataclasses import dataclass, replace
from pathlib import Path

from mantrix_assets.connectors.layouts import find_column
from mantrix_assets.connectors.source import Column, Reader, Snapshot, Stream
from mantrix_assets.errors import MantrixError, ProjectError
from mantrix_assets.project.pipeline import Pipeline
from mantrix_assets.project.project import Project
from mantrix_assets.staging.mirror import Mirror
from mantrix_assets.staging.parts import verify
from mantrix_assets.staging.state import Manifest
from mantrix_assets.staging.store import DamagedError, digest
from mantrix_assets.sync.workbench import Workbench


def request(project: Project, pipeline: Pipeline, name: str) -> Stream:
    declared = pipeline.source.streams[name]
    incremental = declared.sync == "incremental"
    return Stream(
        name,
        incremental=incremental,
        cursor=declared.cursor if incremental else None,
        key=declared.key,
        exclude=frozenset(declared.exclude) | _excluded_by_all(project, pipeline, name),
        where=declared.where,
        options=project.stream_options(pipeline, name),
    )


def settings(bench: Workbench, pipeline: Pipeline, stream: Stream) -> str:
    """Differs when a mirror that was read for one request cannot be continued for the other."""
    asked = [stream.name, stream.cursor, stream.incremental, stream.key, sorted(stream.exclude), stream.where]
    keeps = pipeline.source.streams[stream.name].keep_deleted
    return digest([bench.source(pipeline).location, asked, stream.options.model_dump(), keeps])


@dataclass(frozen=True)
class OpenStream:
    reader: Reader
    unread: tuple[str, ...]
    keeps_deleted: bool

    def empty_mirror(self, folder: Path) -> Mirror:
        layout = self.reader.layout
        return Mirror(folder, Manifest(layout.columns, layout.key, uuid.uuid4().hex, unread=self.unread))


def open_stream(snapshot: Snapshot, pipeline: Pipeline, stream: Stream, warnings: list[str]) -> OpenStream:
    rules = (each.normalise[stream.name] for each in pipeline.destinations.values() if stream.name in each.normalise)
    sought = stream.exclude.union(*(each.exclude for each in rules))
    reader = snapshot.reader(replace(stream, exclude=frozenset(), sought=sought))
    columns = [column.name for column in reader.layout.columns]
    for name in sorted(sought):
        _check_exclusion(name, columns, stream.exclude, warnings)
    if stream.exclude:
        reader = snapshot.reader(replace(stream, exclude=stream.exclude | _spelled(stream.exclude, columns)))
    layout, declared = reader.layout, pipeline.source.streams[stream.name]
    if not layout.columns:
        raise MantrixError("has no columns to read. Check `exclude`, and the account's privileges.")
    keeps_deleted = layout.expires if declared.keep_deleted is None else declared.keep_deleted
    if keeps_deleted and not layout.key:
        raise MantrixError("`keep_deleted` needs a key. Add `key` to the stream.")
    if stream.incremental and not (layout.key and layout.incremental):
        cause = "has no key (add `key` if some columns identify a row)" if layout.incremental else "lists no changes"
        warnings.append(f"The stream {cause}, so it is read in full.")
    return OpenStream(reader, tuple(sorted(_spelled(stream.exclude, columns))), keeps_deleted)


def load_mirror(bench: Workbench, pipeline: Pipeline, stream: str, wanted: str | None = None) -> Mirror | None:
    """None too if it has other `settings` than those wanted. Raises `DamagedError` if it is not as it was written."""
    slot = bench.stream_slot(pipeline, stream)
    if (manifest := Manifest.load(slot)) is None or wanted not in (None, manifest.settings):
        return None
    verify(slot, manifest.parts)
    return Mirror(slot.folder, manifest)


def known_columns(bench: Workbench, pipeline: Pipeline, stream: str) -> tuple[Column, ...]:
    with contextlib.suppress(DamagedError):
        if manifest := Manifest.load(bench.stream_slot(pipeline, stream)):
            return manifest.columns
    return ()


def _spelled(names: Collection[str], columns: Collection[str]) -> set[str]:
    return {found for name in names if (found := find_column(name, columns))}


def _check_exclusion(name: str, columns: list[str], others: Collection[str], warnings: list[str]) -> None:
    if find_column(name, columns):
        return
    # A slip of the pen must not let a column through, but a column that the source has dropped is harmless.
    candidates = set(columns) - _spelled(others, columns)
    if close := difflib.get_close_matches(name, candidates, n=1, cutoff=0.8):
        raise ProjectError(f"has no column {name!r} to exclude. Did you mean {close[0]!r}? If not, remove it.")
    warnings.append(f"No column {name!r} was found to exclude.")


def _excluded_by_all(project: Project, pipeline: Pipeline, stream: str) -> set[str]:
    lists = [
        set(each.normalise[stream].exclude) if stream in each.normalise else set()
        for each in pipeline.destinations.values()
    ]
    excluded = set.intersection(*lists) if lists else set()
    return set() if excluded and _read_elsewhere(project, pipeline, stream) else excluded


def _read_elsewhere(project: Project, pipeline: Pipeline, stream: str) -> bool:
    for model in (model for other in project.pipelines()[0] for model in other.models):
        try:
            if model.live and (pipeline.name, pipeline.staged_names[stream]) in model.live.sources:
                return True
        except ProjectError:
            continue
    return False
