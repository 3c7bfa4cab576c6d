"""A revision together with the revisions that it refs and the streams that they all read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from mantrix_assets.errors import ProjectError
from mantrix_assets.project.declared import RAW, Rules
from mantrix_assets.project.pipeline import Model
from mantrix_assets.project.project import Project
from mantrix_assets.project.revisions import Revision
from mantrix_assets.sql.compile import THIS, compile_sql, model_table, stream_table
from mantrix_assets.sql.model import BoundModel, Statement
from mantrix_assets.sql.normalise import Input
from mantrix_assets.sql.tree import TableName
from mantrix_assets.staging.mirror import Mirror
from mantrix_assets.sync.workbench import Workbench

StreamKey = tuple[str, str]
"""A pipeline and one of its streams."""
Mirrors = Mapping[StreamKey, Mirror]


@dataclass
class Query:
    model: Model
    revision: Revision
    statements: dict[TableName, Statement] = field(default_factory=dict)
    tables: dict[TableName, StreamKey] = field(default_factory=dict)
    checks: dict[str, "Query"] = field(default_factory=dict)
    """Its checks that are written in SQL."""

    @property
    def streams(self) -> set[StreamKey]:
        return {stream for query in (self, *self.checks.values()) for stream in query.tables.values()}

    def bind(self, bench: Workbench, mirrors: Mirrors) -> BoundModel:
        inputs = {}
        for table, (pipeline, stream) in self.tables.items():
            own = self.model.declared_destination.normalise if pipeline == self.model.pipeline.name else {}
            excluded = bench.project.pipeline(pipeline).source.streams[stream].exclude
            inputs[table] = Input(stream, mirrors[pipeline, stream], own.get(stream, Rules()), excluded)
        return BoundModel(bench.session, self.statements, inputs)


def assemble(project: Project, model: Model, unpublished: Mapping[str, Revision] | None = None) -> Query | None:
    """The live revision, or None if there is none. `unpublished` stands in for it, by `Model.path`."""
    drafts = unpublished or {}
    revision = drafts.get(model.path) or model.live
    if revision is None:
        return None
    query = Query(model, revision)

    def add_streams(query: Query, revision: Revision, label: str) -> None:
        for name, staged in revision.sources:
            try:
                pipeline = model.pipeline if name == RAW else project.pipeline(name)
                query.tables[stream_table(name, staged)] = pipeline.name, pipeline.stream(staged)
            except ProjectError as error:
                raise ProjectError(f"{label}: {error}") from None

    def add(current: Model, number: int) -> None:
        if model_table(current.name, number) in query.statements:
            return
        draft = drafts.get(current.path)
        if draft and draft.number == number:
            found, label = draft, current.draft_label
        elif current.copied and current.live:
            found, label = current.live, f"The copy of {current.copied}"
        else:
            found, label = current.revisions.get(number), current.revisions.label(number)
        for name, frozen in found.refs.items():
            add(model.pipeline.model(model.destination, name), frozen)
        add_streams(query, found, label)
        text = found.draft if found is draft else ""
        query.statements[model_table(current.name, number)] = Statement(found.sql, found.dialect, label, text)

    add(model, revision.number)
    *refs, (_, checked) = query.statements.items()
    for name, check in model.declared.named_checks.items():
        if check.sql:
            label = f"{model.path}, check {name}"
            compiled = compile_sql(project, model, check.sql, label, None)
            statement = Statement(compiled.sql, compiled.dialect, label, check.sql)
            statements = {**dict(refs), THIS: checked, (THIS[0], "failing"): statement}
            query.checks[name] = Query(model, compiled, statements, dict(query.tables))
            add_streams(query.checks[name], compiled, label)
    return query
