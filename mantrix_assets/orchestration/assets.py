"""Runs a pipeline as one subsettable step, which reports each stream and model as its own asset."""

import re
import time
from collections.abc import Iterator
from pathlib import Path

import dagster as dg

from mantrix_assets.errors import ProjectError, explain
from mantrix_assets.orchestration.records import model_metadata, stream_metadata
from mantrix_assets.orchestration.resources import connections_of, resource_key
from mantrix_assets.orchestration.specs import check_specs, model_key, model_spec, stream_key, stream_spec
from mantrix_assets.project.pipeline import Pipeline
from mantrix_assets.project.project import Project, Target
from mantrix_assets.sync.results import Progress, Reporter, RunResult

Outcome = dg.MaterializeResult[None] | dg.AssetCheckResult
_PROGRESS_SECONDS = 5


class SyncConfig(dg.Config):
    force: bool = False
    """Lets `deletes` remove most of a table, or rows that were there before the model's first delivery."""


def pipeline_assets(project: Project, pipeline: Pipeline) -> dg.AssetsDefinition:
    models = {model: spec for model in pipeline.models if (spec := model_spec(project, model))}

    @dg.multi_asset(
        name=_step_name(pipeline.name),
        specs=[*(stream_spec(project, pipeline, stream) for stream in pipeline.source.streams), *models.values()],
        check_specs=[check for model in models for check in check_specs(model)],
        required_resource_keys=set(map(resource_key, connections_of(pipeline))),
        can_subset=True,
    )
    def sync(context: dg.AssetExecutionContext, config: SyncConfig) -> Iterator[Outcome]:
        yield from _sync(context, project.folder, pipeline.name, config.force)

    return sync


def broken_pipeline_asset(name: str, error: ProjectError) -> dg.AssetsDefinition:
    group = re.sub(r"\W", "_", name, flags=re.ASCII)

    @dg.multi_asset(
        name=_step_name(group), specs=[dg.AssetSpec([group, "broken"], group_name=group, description=str(error))]
    )
    def broken() -> None:
        raise dg.Failure(str(error), allow_retries=False)

    return broken


def _step_name(pipeline: str) -> str:
    return f"pipeline_{pipeline}"


def _sync(context: dg.AssetExecutionContext, folder: Path, name: str, force: bool) -> Iterator[Outcome]:
    # The engine is imported here, so that loading definitions stays quick.
    from mantrix_assets.sync.run import run

    selected = context.selected_asset_keys
    only_checked = {check.asset_key for check in context.selected_asset_check_keys} - set(selected)
    try:
        # The files are read again, so that a run uses what is published now.
        pipeline = (project := Project(folder)).pipeline(name)
        streams = tuple(each for each in pipeline.source.streams if stream_key(pipeline, each) in selected)
        models = [each for each in pipeline.models if model_key(each) in {*selected, *only_checked}]
        if set(selected) == set(context.assets_def.keys):
            models += [
                each
                for each in pipeline.models
                if model_key(each) not in context.assets_def.keys and not each.revisions.numbers()
            ]
        withheld = [each.path for each in models if model_key(each) in only_checked]
        target = Target(pipeline, streams, tuple(models))
        result = run(project, target, force=force, withheld=withheld, report=_logging_progress(context))
    except Exception as error:
        raise dg.Failure(explain(error), allow_retries=False) from None
    yield from _report(context, project, result)
    if result.errors:
        raise dg.Failure("\n".join(result.errors), allow_retries=False)


def _report(context: dg.AssetExecutionContext, project: Project, result: RunResult) -> Iterator[Outcome]:
    for stream in result.streams:
        key = stream_key(project.pipeline(stream.pipeline), stream.stream)
        for warning in stream.warnings:
            context.log.warning(f"{key.to_user_string()}: {warning}")
        if not stream.error and key in context.selected_asset_keys:
            yield dg.MaterializeResult(asset_key=key, metadata=stream_metadata(stream))
    for model in result.models:
        key = dg.AssetKey([model.pipeline, model.destination, model.model])
        for warning in model.warnings:
            context.log.warning(f"{model.path}: {warning}")
        if not model.error and key in context.selected_asset_keys:
            yield dg.MaterializeResult(asset_key=key, metadata=model_metadata(model))
        for check in model.checks:
            if dg.AssetCheckKey(key, check.name) in context.selected_asset_check_keys:
                facts = {"problem": check.problem, "failing_rows": check.failing_rows} if check.problem else {}
                yield dg.AssetCheckResult(
                    asset_key=key, check_name=check.name, passed=not check.problem, metadata=facts
                )


def _logging_progress(context: dg.AssetExecutionContext) -> Reporter:
    last = time.monotonic()

    def report(progress: Progress) -> None:
        nonlocal last
        if not progress.rows:
            context.log.info(f"{progress.subject}: {progress.activity}")
        elif time.monotonic() - last >= _PROGRESS_SECONDS:
            last, rate = time.monotonic(), progress.rows / max(progress.seconds, 1e-3)
            context.log.info(f"{progress.subject}: {progress.activity}, {progress.rows:,} rows at {rate:,.0f} a second")

    return report
