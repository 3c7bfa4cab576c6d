"""The jobs that run a pipeline: all of it, or one day of its cursors."""

from typing import TYPE_CHECKING

import dagster as dg

from mantrix_assets.errors import MantrixError
from mantrix_assets.orchestration.names import TRIGGER_TAG, job_name, pipeline_tag
from mantrix_assets.orchestration.step import Step, SyncConfig
from mantrix_assets.project.pipeline import Pipeline
from mantrix_assets.project.project import Project, Target

if TYPE_CHECKING:
    from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition

_DAYS = dg.DailyPartitionsDefinition(start_date="2020-01-01", end_offset=1)


def sync_job(pipeline: str, assets: dg.AssetsDefinition) -> "UnresolvedAssetJobDefinition":
    return dg.define_asset_job(
        job_name(pipeline),
        [assets],
        description="Reads the pipeline's streams and delivers its published models.",
        run_tags=_run_tags(pipeline),
        executor_def=dg.in_process_executor,
    )


def backfill_job(project: Project, pipeline: Pipeline) -> dg.JobDefinition | None:
    """None where no cursor can be a time. Its type is known only once the source has been asked."""
    name = pipeline.name
    if not _with_cursor(pipeline):
        return None

    @dg.op(name=f"mantrix_window_{name}")
    def read_window(context: dg.OpExecutionContext, config: SyncConfig) -> None:
        with Step(context, name) as step:
            current, (start, end) = Project(project.folder), context.partition_time_window
            result = step.run(current, _backfill_target(current, name), config.force, (start, end))
            for key, metadata in step.materialized(current, result).items():
                context.log_event(dg.AssetMaterialization(key, metadata=metadata))

    @dg.job(
        name=f"mantrix_backfill_{name}",
        description="Reads a span of each time cursor again, and delivers what that changed. No checkpoint moves back.",
        partitions_def=_DAYS,
        run_tags=_run_tags(name),
        executor_def=dg.in_process_executor,
    )
    def backfill() -> None:
        read_window()

    return backfill


def _run_tags(pipeline: str) -> dict[str, str]:
    """So that the history lists a run that is still queued, or never starts."""
    return {pipeline_tag(pipeline): "selected", TRIGGER_TAG: "manual"}


def _with_cursor(pipeline: Pipeline) -> list[str]:
    return [
        stream
        for stream, declared in pipeline.source.streams.items()
        if declared.sync == "incremental" and declared.cursor and declared.cursor.lower() not in ("xmin", "id", "_id")
    ]


def _backfill_target(project: Project, name: str) -> Target:
    from mantrix_assets.connectors.assignment import family
    from mantrix_assets.connectors.layouts import find_column
    from mantrix_assets.sync.streams import known_columns
    from mantrix_assets.sync.workbench import open_workbench

    pipeline, streams = project.pipeline(name), []
    with open_workbench(project) as bench:
        for stream in _with_cursor(pipeline):
            types = {column.name: column.type for column in known_columns(bench, pipeline, stream)}
            cursor = find_column(pipeline.source.streams[stream].cursor or "", types)
            # A stream that was never staged is read in full, whatever its cursor.
            if cursor is None or family(types[cursor]) in ("date", "timestamp"):
                streams.append(stream)
    if not streams:
        raise MantrixError(f"No cursor of {name} is a date or a timestamp. To read it all again, use `mantrix reset`.")
    return Target(pipeline, tuple(streams), tuple(pipeline.models))
