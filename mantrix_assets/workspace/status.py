"""An overview of pipelines, from the project's files and staging. It opens no connection."""

from mantrix_assets.errors import ProjectError
from mantrix_assets.project.declared import Schedule
from mantrix_assets.project.pipeline import Model, Pipeline
from mantrix_assets.project.project import Project
from mantrix_assets.staging.state import Checkpoint, Manifest
from mantrix_assets.staging.store import DamagedError
from mantrix_assets.sync.release import Release
from mantrix_assets.sync.workbench import Workbench, open_workbench
from mantrix_assets.workspace.activity import Activity, ActivityOf
from mantrix_assets.workspace.outcome import Cell, Outcome
from mantrix_assets.workspace.targets import counted, each_target, moment

_POSITION_CHARACTERS = 48


def status(project: Project, target: str = "", activity: ActivityOf | None = None) -> Outcome:
    outcome = Outcome()
    targets = each_target(project, target, outcome)
    pipelines = [_pipeline(project, each.pipeline, activity) for each in targets]
    outcome.table("pipelines", ("pipeline", "source", "schedule", "active", "last run", "next run"), pipelines)
    with open_workbench(project) as bench:
        for each in targets:
            pipeline, release = each.pipeline, Release(project, each)
            streams = [_stream(bench, pipeline, stream, outcome) for stream in each.streams]
            outcome.table("streams", ("stream", "sync", "cursor", "rows", "position", "read"), streams, pipeline.name)
            destinations = [
                (name, declared.display_name, declared.connection, _schedule(declared.schedule))
                for name, declared in pipeline.destinations.items()
                if name in {model.destination for model in each.models}
            ]
            outcome.table(
                "destinations", ("destination", "name", "connection", "schedule"), destinations, pipeline.name
            )
            models = [_model(bench, model, release, outcome) for model in each.models]
            columns = ("model", "table", "revision", "draft", "rows", "checkpoint")
            outcome.table("models", columns, models, pipeline.name)
            if release.unpublished:
                drafts = counted(len(release.unpublished), "unpublished draft")
                outcome.info(f"{pipeline.name} has {drafts}. See `mantrix diff {pipeline.name}`.")
    return outcome


def _pipeline(project: Project, pipeline: Pipeline, activity: ActivityOf | None) -> tuple[Cell, ...]:
    source, runs = pipeline.source.connection, activity(pipeline) if activity else Activity()
    return (
        pipeline.name,
        f"{source} ({project.connection(source).settings.type})",
        _schedule(pipeline.declared.schedule),
        pipeline.declared.active,
        runs.last_run or "never",
        runs.next_run or "none",
    )


def _schedule(schedule: Schedule | None) -> str:
    if schedule is None:
        return ""
    if schedule.every_hours:
        return f"every {counted(schedule.every_hours, 'hour')}"
    return f"cron {schedule.cron} UTC" if schedule.cron else f"after {schedule.after}"


def _stream(bench: Workbench, pipeline: Pipeline, stream: str, outcome: Outcome) -> tuple[Cell, ...]:
    declared = pipeline.source.streams[stream]
    try:
        manifest = Manifest.load(bench.stream_slot(pipeline, stream))
    except DamagedError as error:
        outcome.warn(f"{pipeline.name}/raw/{stream}: {error}.")
        return stream, declared.sync, declared.cursor, None, None, "damaged"
    if manifest is None:
        return stream, declared.sync, declared.cursor, None, None, "never"
    position = manifest.position
    if position and len(position) > _POSITION_CHARACTERS:
        position = f"{position[:_POSITION_CHARACTERS]}..."
    return stream, declared.sync, declared.cursor, manifest.rows, position, moment(manifest.read_at)


def _model(bench: Workbench, model: Model, release: Release, outcome: Outcome) -> tuple[Cell, ...]:
    try:
        number = model.live.number if model.live else None
    except ProjectError as error:
        outcome.fail(str(error))
        number = None
    if model.path in release.errors:
        draft = "invalid"
        outcome.warn(release.errors[model.path])
    else:
        draft = "unpublished" if model.path in release.unpublished else "copy" if model.copied else "published"
    last = Checkpoint.load(bench.model_slot(model))
    if last.in_doubt:
        checkpoint = "interrupted or running"
    elif last.delivered_at:
        checkpoint = f"{f'revision {last.revision}, ' if last.revision else ''}{moment(last.delivered_at)}"
    else:
        checkpoint = "none" if model.declared.table else ""
    rows = last.output_rows if last.delivered_at else None
    return f"{model.destination}/{model.name}", model.declared.table, number or None, draft, rows, checkpoint
