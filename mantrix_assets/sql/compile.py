"""Compiles a draft into a revision.

In compiled SQL a stream is `raw.NAME`, or `raw_PIPELINE.NAME` if it is another pipeline's, and revision 3 of
a model is `rev3.NAME`.
"""

from collections.abc import Callable

from mantrix_assets import quoting
from mantrix_assets.errors import ProjectError
from mantrix_assets.project.declared import RAW
from mantrix_assets.project.pipeline import Model
from mantrix_assets.project.project import Project
from mantrix_assets.project.revisions import Revision
from mantrix_assets.sql.templates import pointing_at, render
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
    dialect = model.declared.dialect
    models = {model_table(name, number) for name, number in refs.items()} if revision_of else {THIS}
    pipelines = {stream_table(name, "")[0]: name for name in (RAW, *project.pipeline_names)}
    del pipelines[stream_table(model.pipeline.name, "")[0]]
    sources = set()
    with pointing_at(draft, sql, label):
        for (schema, table), line in _tables(sql, dialect, label).items():
            if (schema, table.lower()) in models:
                continue
            try:
                if schema not in pipelines:
                    raise ProjectError(f"{schema}.{table} is not a table here. Write raw.{schema}__{table}.")
                sources.add(find(pipelines[schema], table))
            except ProjectError as error:
                raise ProjectError(f"{label}:{line}: {error}") from None
    return Revision(0, sql, draft.rstrip(), dialect, tuple(sorted(sources)), dict(sorted(refs.items())))


def _tables(sql: str, dialect: str, label: str) -> dict[tuple[str, str], int]:
    if dialect == "postgres":
        # Importing sqlglot takes longer than a small run.
        from mantrix_assets.sql.postgres.parsing import tables

        return tables(sql, label)
    tree = Tree(sql, label)
    return {(schema, node["table_name"]): tree.line(node) for (schema, _), node in tree.tables.items()}
