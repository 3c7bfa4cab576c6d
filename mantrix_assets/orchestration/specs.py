"""The asset and check specs of a pipeline."""

import dagster as dg

from mantrix_assets.errors import ProjectError
from mantrix_assets.orchestration.names import model_key, stream_key
from mantrix_assets.project.declared import KEYS, PREFLIGHT, RAW
from mantrix_assets.project.pipeline import Model, Pipeline
from mantrix_assets.project.project import Project
from mantrix_assets.workspace.markdown import code, fenced


def stream_spec(pipeline: Pipeline, stream: str, kind: str) -> dg.AssetSpec:
    declared = pipeline.source.streams[stream]
    cursor = code(declared.cursor) if declared.cursor else "its own cursor"
    mode = "Full Table" if declared.sync == "full_table" else f"Incremental on {cursor}"
    return dg.AssetSpec(
        stream_key(pipeline, stream),
        deps=[dg.AssetKey.from_user_string(key) for key in dict.fromkeys(declared.deps)],
        description=f"{mode}. The mirror of {code(stream)}, from connection {code(pipeline.source.connection)}.",
        group_name=pipeline.name,
        kinds={kind},
    )


def model_spec(project: Project, model: Model, kind: str) -> dg.AssetSpec | None:
    """None for a model that was never published."""
    table = model.declared.table
    deps: list[dg.AssetKey] = []
    try:
        if (revision := model.live) is None:
            return None
        for name, staged in revision.sources:
            owner = model.pipeline if name == RAW else project.pipeline(name)
            deps.append(stream_key(owner, owner.stream(staged)))
        deps += [model_key(model.pipeline.model(model.destination, name)) for name in revision.refs]
        destination = code(model.declared_destination.display_name or model.destination)
        place = f"delivered to {code(table)} of {destination}" if table else "only for other models to ref"
        label = "A copy" if model.copied else f"Revision {revision.number}"
        description, version = f"{label}, {place}.\n\n{fenced(revision.sql, 'sql')}", revision.checksum
    except ProjectError as error:
        # It stays an asset, so that a run which selects it fails with this error.
        description, version = f"This model cannot run.\n\n{fenced(str(error))}", None
    return dg.AssetSpec(
        model_key(model),
        deps=list(dict.fromkeys(deps)),
        description=description,
        code_version=version,
        group_name=model.pipeline.name,
        kinds={"sql", kind} if table else {"sql"},
    )


def check_specs(model: Model) -> list[dg.AssetCheckSpec]:
    checks = {}
    # Two checks would double what Dagster stores for a copy. It is checked all the same, and fails as an asset.
    if model.declared.table and not model.copied:
        checks[PREFLIGHT] = "The table exists, and the model's columns and keys fit it."
        checks[KEYS] = "No upsert key is empty or repeated."
    checks |= dict.fromkeys(model.declared.named_checks, "A failure withholds the write.")
    return [dg.AssetCheckSpec(name, asset=model_key(model), description=text) for name, text in checks.items()]
