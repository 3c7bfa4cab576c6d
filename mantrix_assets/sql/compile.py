"""Compiles a draft into a revision.

In compiled SQL a stream is `raw.NAME`, or `raw_PIPELINE.NAME` if it is another pipeline's, and revision 3 of
a model is `rev3.NAME`.
"""

from collections.abc import Callable

from mantrix_assets import quoting
from mantrix_assets.errors import ProjectError
from mantrix_assets.project.pipeline import Model
from mantrix_assets.project.pipelines import RAW
from mantrix_assets.project.project import Project
from mantrix_assets.project.revisions import Revision
from mantrix_assets.sql.templates import render
from mantrix_assets.sql.tree import TableName, Tree

THIS: TableName = ("checked", "this")
"""What `{{ this }}` stands for in a check."""


def stream_table(pipeline: str, staged: str) -> TableName:
    return (RAW if pipeline == RAW else f"{RAW}_{pipeline}").lower(), staged.lower()


def model_table(name: str, number: int) -> TableName:
    return f"rev{number}", name.lower()


def compile_sql(
    project: Project, model: Model, draft: str, label: str, revision_of: Callable[[Model], int] | None
) -> Revision:
    """An unnumbered revision. `revision_of` settles each ref(); a check has none, and `this` instead."""
    refs: dict[str, int] = {}

    def source(pipeline: str, name: str) -> str:
        pipeline, staged = find(pipeline, name)
        return f"{stream_table(pipeline, staged)[0]}.{quoting.name(staged)}"

    def find(pipeline: str, name: str) -> tuple[str, str]:
        owner = model.pipeline if pipeline.lower() == RAW else project.pipeline(pipeline)
        return RAW if owner.name == model.pipeline.name else owner.name, owner.staged_names[owner.stream(name)]

    def ref(name: str) -> str:
        assert revision_of
        refs[name] = revision_of(model.pipeline.model(model.destination, name))
        return f"{model_table(name, refs[name])[0]}.{quoting.name(name)}"

    sql = render(draft, label, {"source": source} | ({"ref": ref} if revision_of else {"this": ".".join(THIS)}))
    tree = Tree(sql, label)
    models = {model_table(name, number) for name, number in refs.items()} if revision_of else {THIS}
    pipelines = {stream_table(name, "")[0]: name for name in (RAW, *project.pipeline_names)}
    del pipelines[stream_table(model.pipeline.name, "")[0]]
    sources = set()
    for (schema, table), node in tree.tables.items():
        if (schema, table) in models:
            continue
        try:
            if schema not in pipelines:
                raise ProjectError(f"{schema}.{table} is not a table here. Write raw.{schema}__{table}.")
            sources.add(find(pipelines[schema], node["table_name"]))
        except ProjectError as error:
            raise tree.error(node, str(error)) from None
    dialect = model.declared.dialect
    return Revision(0, sql, draft.rstrip(), dialect, tuple(sorted(sources)), dict(sorted(refs.items())))
