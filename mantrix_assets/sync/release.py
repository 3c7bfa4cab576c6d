"""The release sequence: validate drafts against the live source and destination, then publish them."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from mantrix_assets.errors import MantrixError, ProjectError
from mantrix_assets.project.pipeline import Model
from mantrix_assets.project.project import Project, Target
from mantrix_assets.project.revisions import Revision
from mantrix_assets.sql.compile import compile_sql
from mantrix_assets.staging.mirror import Mirror
from mantrix_assets.sync import streams
from mantrix_assets.sync.prepare import new_result, prepared
from mantrix_assets.sync.query import Query, StreamKey, assemble
from mantrix_assets.sync.workbench import Workbench, open_workbench


@dataclass
class Verdict:
    """On one stream or model."""

    path: str
    error: str | None = None
    warnings: list[str] = field(default_factory=list)
    live: int | None = None
    unpublished: Revision | None = None
    """What `publish` adds."""
    columns: list[tuple[str, str, str, str]] = field(default_factory=list)
    """Each output column and its type, beside the table's column and its type."""


class Release:
    """What publishing some models would add: their changed drafts, and new revisions of all that ref those."""

    def __init__(self, project: Project, target: Target, drafts: Mapping[str, str] | None = None) -> None:
        """`drafts` replaces the text of some draft files, by `Model.path`."""
        self._project, self._drafts = project, drafts or {}
        self._selected = {model.path for model in target.models}
        self._settled: dict[str, int] = {}
        self._open: list[str] = []
        self.unpublished: dict[str, Revision] = {}
        self.errors: dict[str, str] = {}
        destinations = {model.destination for model in target.models}
        self.models = []
        for model in target.pipeline.models:
            if model.destination in destinations and self._is_affected(model):
                self.models.append(model)
                try:
                    self._settle(model)
                except ProjectError as error:
                    self.errors[model.path] = str(error)
        self.models = [m for m in self.models if m.path in {*self._selected, *self.unpublished, *self.errors}]

    def _is_affected(self, model: Model) -> bool:
        if model.path in self._selected:
            return True
        try:
            refs = model.live.refs if model.live else {}
            return any(self._is_affected(model.pipeline.model(model.destination, name)) for name in refs)
        except (ProjectError, RecursionError):
            return False

    def _settle(self, model: Model) -> int:
        """The number of the revision that will be live."""
        if model.path in self._open:
            cycle = " -> ".join(path.rpartition("/")[2] for path in [*self._open, model.path])
            raise ProjectError(f"models ref each other in a circle: {cycle}. Remove one ref().")
        if model.path not in self._settled:
            self._open.append(model.path)
            try:
                self._settled[model.path] = self._compile(model)
            finally:
                self._open.pop()
        return self._settled[model.path]

    def _compile(self, model: Model) -> int:
        live, selected = model.live, model.path in self._selected
        if live and (model.copied or not self._is_affected(model)):
            return live.number
        if selected:
            draft = self._drafts.get(model.path) or model.draft()
            compiled = compile_sql(self._project, model, draft, model.draft_label, self._settle)
        elif live:
            # Its own draft was not asked for, so it follows its refs with the SQL that is already live.
            compiled = compile_sql(self._project, model, live.draft, model.revisions.label(live.number), self._settle)
            compiled = replace(compiled, dialect=live.dialect, columns=live.columns)
        else:
            raise ProjectError(f"{model.name} was never published. Run `mantrix publish {model.path}` first.")
        if live and compiled.does_the_same_as(live):
            return live.number
        self.unpublished[model.path] = replace(compiled, number=live.number + 1 if live else 1)
        return self.unpublished[model.path].number

    def is_edited(self, model: Model) -> bool:
        return model.path in self.unpublished and model.path in self._selected


def validate(project: Project, target: Target, drafts: Mapping[str, str] | None = None) -> list[Verdict]:
    """Reads no rows and writes nothing."""
    release = Release(project, target, drafts)
    verdicts = {model.path: Verdict(model.path, release.errors.get(model.path)) for model in release.models}
    queries = []
    for model in release.models:
        verdict = verdicts[model.path]
        try:
            verdict.live = model.live.number if model.live else None
            if not verdict.error and (query := assemble(project, model, release.unpublished)):
                queries.append(query)
        except ProjectError as error:
            verdict.error = str(error)
    needed = {(target.pipeline.name, stream) for stream in target.streams}.union(*(each.streams for each in queries))
    with open_workbench(project) as bench:
        mirrors, stream_verdicts = empty_mirrors(bench, needed)
        for query in queries:
            verdict = verdicts[query.model.path]
            verdict.unpublished = release.unpublished.get(query.model.path)
            if unready := sorted(query.streams - mirrors.keys()):
                verdict.error = f"Not checked, because {'/raw/'.join(unready[0])} is not ready."
            else:
                _check(bench, query, mirrors, verdict, strict=release.is_edited(query.model))
    return [*stream_verdicts, *verdicts.values()]


def publish(project: Project, target: Target, note: str = "", drafts: Mapping[str, str] | None = None) -> list[Verdict]:
    """Publishes nothing unless every verdict is free of errors."""
    verdicts = validate(project, replace(target, streams=()), drafts)
    if any(verdict.error for verdict in verdicts):
        return verdicts
    now = datetime.now(UTC).isoformat(timespec="seconds")
    models = {model.path: model for model in target.pipeline.models}
    waiting = {verdict.path: verdict for verdict in verdicts if verdict.unpublished}

    def add(path: str) -> None:
        # Refs go first, so that an interrupted publish leaves no revision pointing at nothing.
        if (verdict := waiting.pop(path, None)) and (revision := verdict.unpublished):
            for name in revision.refs:
                add(f"{path.rpartition('/')[0]}/{name}")
            verdict.unpublished = models[path].revisions.add(replace(revision, published_at=now, note=note))
            verdict.live = revision.number

    for path in list(waiting):
        add(path)
    return verdicts


def empty_mirrors(bench: Workbench, needed: Collection[StreamKey]) -> tuple[dict[StreamKey, Mirror], list[Verdict]]:
    """Mirrors with today's columns and no rows, and a verdict on each stream."""
    mirrors, verdicts = {}, {key: Verdict("/raw/".join(key)) for key in sorted(needed)}
    for name in {pipeline for pipeline, _ in needed}:
        pipeline, own = bench.project.pipeline(name), [key for key in verdicts if key[0] == name]
        try:
            with bench.source(pipeline).snapshot(bench.scratch) as snapshot:
                for key in own:
                    try:
                        request = streams.request(bench.project, pipeline, key[1])
                        request = replace(request, known=streams.known_columns(bench, pipeline, key[1]))
                        opened = streams.open_stream(snapshot, pipeline, request, verdicts[key].warnings)
                        mirrors[key] = opened.empty_mirror(bench.scratch)
                    except MantrixError as error:
                        verdicts[key].error = str(error)
        except MantrixError as error:
            for key in set(own) - mirrors.keys():
                verdicts[key].error = str(error)
    return mirrors, list(verdicts.values())


def _check(bench: Workbench, query: Query, mirrors: Mapping[StreamKey, Mirror], verdict: Verdict, strict: bool) -> None:
    result = new_result(query)
    placed: dict[str, tuple[str, str]] = {}
    try:
        with prepared(bench, query, mirrors, result, strict, judge=False) as delivery:
            for each in delivery.plan.assignments if delivery else ():
                placed[each.field.name] = each.column.name, each.column.native
    except MantrixError as error:
        verdict.error = str(error)
    verdict.warnings = result.warnings
    verdict.columns = [(name, type, *placed.get(name, ("", ""))) for name, type in result.columns.items()]
    if verdict.unpublished and strict:
        verdict.unpublished = replace(
            verdict.unpublished, columns=tuple(name for name in result.columns if name in placed)
        )
