"""The asset and check specs of a pipeline."""

import dagster as dg

from mantrix_assets.errors import ProjectError
from mantrix_assets.project.pipeline import Model, Pipeline
from mantrix_assets.project.pipelines import KEYS, PREFLIGHT, RAW
from mantrix_assets.project.project import Project


def stream_key(pipeline: Pipeline, stream: str) -> dg.AssetKey:
    return dg.AssetKey([pipeline.name, RAW, pipeline.staged_names[stream]])


def model_key(model: Model) -> dg.AssetKey:
    return dg.AssetKey([model.pipeline.name, model.destination, model.name])


def stream_spec(project: Project, pipeline: Pipeline, stream: str) -> dg.AssetSpec:
    declared = pipeline.source.streams[stream]
    mode = "Full Table" if declared.sync == "full_table" else f"Incremental on {declared.cursor or 'its own cursor'}"
    return dg.AssetSpec(
        stream_key(pipeline, stream),
        deps=[dg.AssetKey.from_user_string(key) for key in declared.deps],
        description=f"The staged mirror of {stream}, from connection {pipeline.source.connection}. {mode}.",
        group_name=pipeline.name,
        kinds={project.connection(pipeline.source.connection).settings.type},
        skippable=True,
    )


def model_spec(project: Project, model: Model) -> dg.AssetSpec | None:
    """None for a model that was never published."""
    destination, table = model.declared_destination, model.declared.table
    kinds = {"sql", project.connection(destination.connection).settings.type} if table else {"sql"}
    spec = dg.AssetSpec(model_key(model), group_name=model.pipeline.name, kinds=kinds, skippable=True)
    try:
        if (revision := model.live) is None:
            return None
        owners = [
            (model.pipeline if name == RAW else project.pipeline(name), staged) for name, staged in revision.sources
        ]
        deps = [stream_key(owner, owner.stream(staged)) for owner, staged in owners]
        deps += [model_key(model.pipeline.model(model.destination, name)) for name in revision.refs]
    except ProjectError as error:
        # It stays an asset, so that a run which selects it fails with this error.
        return spec.replace_attributes(description=f"This model cannot run.\n\n{_fenced(str(error))}")
    place = f"{table} of {destination.display_name or model.destination}" if table else "no table; other models ref it"
    version = "A copy" if model.copied else f"Revision {revision.number}"
    description = f"{version}, delivered to {place}.\n\n{_fenced(revision.sql, 'sql')}"
    return spec.replace_attributes(deps=deps, description=description, code_version=revision.checksum)


def check_specs(model: Model) -> list[dg.AssetCheckSpec]:
    checks = {}
    if model.declared.table:
        checks[PREFLIGHT] = "The table exists, and the model's columns and keys fit it."
        checks[KEYS] = "No upsert key is empty or repeated."
    checks |= dict.fromkeys(model.declared.named_checks, "A failure withholds the write.")
    return [dg.AssetCheckSpec(name, asset=model_key(model), description=text) for name, text in checks.items()]


def _fenced(text: str, language: str = "") -> str:
    fence = "```"
    while fence in text:
        fence += "`"
    return f"{fence}{language}\n{text}\n{fence}"
