"""The actions that need Dagster's history, for the command and for the UI's jobs alike."""

import contextlib
import functools
from datetime import datetime

import dagster as dg

from mantrix_assets.errors import MantrixError
from mantrix_assets.orchestration import history
from mantrix_assets.orchestration.instance import open_instance
from mantrix_assets.orchestration.plans import pipeline_errors
from mantrix_assets.orchestration.records import Report
from mantrix_assets.project.pipeline import Pipeline
from mantrix_assets.project.project import Project
from mantrix_assets.sync.results import RunResult
from mantrix_assets.workspace.activity import Activity, ActivityOf
from mantrix_assets.workspace.outcome import Cell, Outcome

_COLUMNS = (
    *("run", "pipeline", "status", "trigger", "started", "seconds", "targets", "revisions"),
    *("read", "inserted", "updated", "deleted", "warnings", "error"),
)
_MOST_NAMED = 3


def activity_of(project: Project, instance: dg.DagsterInstance | None = None) -> ActivityOf:
    # It holds no connection between questions, so there is nothing to close.
    opened = functools.cache(lambda: instance or open_instance(project))

    def activity(pipeline: Pipeline) -> Activity:
        last, upcoming = history.run_records(opened(), pipeline.name, 1), None
        # Validation reports a cron string that names no time.
        with contextlib.suppress(ValueError):
            upcoming = history.next_scheduled_run(opened(), pipeline)
        return Activity(
            f"{last[0].status}, {_time(last[0].started_at)}" if last else "",
            _time(upcoming) if upcoming else "",
            history.has_manual_success(opened(), pipeline.name),
        )

    return activity


def validate(
    project: Project,
    target: str = "",
    require_published: bool = False,
    sql: str | None = None,
    instance: dg.DagsterInstance | None = None,
) -> Outcome:
    """Also finds the mistakes that lie between pipelines."""
    from mantrix_assets.workspace import release

    outcome = release.validate(project, target, require_published, sql, activity_of(project, instance))
    for name, error in pipeline_errors(project).items():
        if _pipeline_of(target) in (None, name):
            outcome.fail(str(error))
    return outcome


def runs(
    project: Project,
    target: str = "",
    limit: int = 20,
    run_id: str | None = None,
    instance: dg.DagsterInstance | None = None,
) -> Outcome:
    """The latest runs of the target's pipeline, or all about the one run whose id starts with `run_id`."""
    pipeline = _pipeline_of(target)
    with contextlib.nullcontext(instance) if instance else open_instance(project) as opened:
        if not run_id:
            records = history.run_records(opened, pipeline, max(limit, 1))
        elif found := [each for each in opened.get_run_ids() if each.startswith(run_id)]:
            records = history.records_of(opened, opened.get_run_records(dg.RunsFilter(run_ids=found[:1]))[0])
        else:
            raise MantrixError(f"There is no run {run_id!r}. `mantrix runs` lists the latest.")
    if pipeline and not records:
        project.pipeline(pipeline)
    outcome = Outcome().table("runs", _COLUMNS, map(_row, records))
    for record in records if run_id else ():
        outcome.tables += record.report.outcome().tables
        # Showing a failed run is not a failure.
        for text in (*record.report.warnings, *record.report.errors):
            outcome.warn(text)
    return outcome if records else outcome.info("There are no runs yet.")


def run_outcome(result: RunResult) -> Outcome:
    return Report("", result=result).outcome()


def _pipeline_of(target: str) -> str | None:
    return target.strip("/").partition("/")[0] or None


def _row(record: history.RunRecord) -> tuple[Cell, ...]:
    report, models = record.report, record.report.result.models
    return (
        record.run_id[:8],
        report.pipeline,
        record.status,
        record.trigger,
        _time(record.started_at),
        round(report.seconds, 1) if report.seconds else None,
        _few([path.partition("/")[2] for path in report.targets]),
        _few([f"{each.model} {each.revision}" for each in models if each.revision]),
        sum(each.rows_read for each in report.result.streams),
        sum(each.inserted for each in models),
        sum(each.updated for each in models),
        sum(each.deleted for each in models),
        len(report.warnings),
        next(iter(report.errors), None),
    )


def _few(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M} UTC"
