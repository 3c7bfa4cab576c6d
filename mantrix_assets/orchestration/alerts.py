"""Posts to the project's webhook when a pipeline starts to fail, and when it has recovered."""

import html
import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field

import dagster as dg

from mantrix_assets.errors import ProjectError, explain
from mantrix_assets.orchestration.history import RunRecord, records_of
from mantrix_assets.orchestration.records import results_of
from mantrix_assets.project.project import Project

_FIRST_LOOK_SECONDS = 600
_RUNS_PER_TICK = 50
_MOST_CHARACTERS = 1500
_FILES, _STEP = "its files", "the run"


@dataclass
class _Watch:
    """The sensor's cursor."""

    format: int = 1
    since: float = field(default_factory=lambda: time.time() - _FIRST_LOOK_SECONDS)
    seen: int | None = None
    failing: dict[str, list[str]] = field(default_factory=dict)
    """What has failed in each pipeline, and has not succeeded since."""

    def note(self, pipeline: str, failed: Mapping[str, str], succeeded: set[str], run: str = "") -> Iterator[str]:
        """Yields what is news. A failure that merely goes on is none."""
        before = set(self.failing.pop(pipeline, ()))
        if now := before - succeeded | failed.keys():
            self.failing[pipeline] = sorted(now)
        if new := [error for path, error in failed.items() if path not in before]:
            errors = "\n".join(new)[:_MOST_CHARACTERS].replace("```", "'''")
            yield f"Pipeline {pipeline} failed{run}.\n```{errors}```"
        elif before and not now:
            yield f"Pipeline {pipeline} has recovered{run}."


def alert_sensor(project: Project, broken: Mapping[str, ProjectError]) -> dg.SensorDefinition:
    def tick(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        current, watch = Project(project.folder), _Watch(**json.loads(context.cursor or "{}"))
        news: list[str] = []
        # A pipeline that does not load has no schedule left, so no run would ever fail.
        for name in sorted({*broken, *watch.failing}):
            news += watch.note(name, {_FILES: str(broken[name])} if name in broken else {}, {_FILES})
        for record in _finished(context.instance, watch):
            if record.status != "cancelled" and record.report.pipeline not in broken:
                news += _note_run(current, watch, record)
        if news:
            _post(current, "\n\n".join(news))
        context.update_cursor(json.dumps(asdict(watch)))
        return dg.SkipReason(f"Posted {len(news)} alerts." if news else "Nothing to report.")

    return dg.SensorDefinition(
        name="mantrix_alerts",
        evaluation_fn=tick,
        description="Posts failures and recoveries to the webhook of alerts.yaml.",
        default_status=dg.DefaultSensorStatus.RUNNING,
    )


def _finished(instance: dg.DagsterInstance, watch: _Watch) -> Iterator[RunRecord]:
    """Dagster's own failure sensors miss runs from the command line, and take a pipeline's part for the whole."""
    events = [
        event
        for kind in (dg.DagsterEventType.RUN_SUCCESS, dg.DagsterEventType.RUN_FAILURE)
        for event in instance.fetch_run_status_changes(
            dg.RunStatusChangeRecordsFilter(kind, after_storage_id=watch.seen, after_timestamp=watch.since),
            limit=_RUNS_PER_TICK,
            ascending=True,
        ).records
    ]
    for event in sorted(events, key=lambda event: event.storage_id)[:_RUNS_PER_TICK]:
        watch.seen = event.storage_id
        for run in instance.get_run_records(dg.RunsFilter(run_ids=[event.run_id])):
            yield from records_of(instance, run)


def _note_run(project: Project, watch: _Watch, record: RunRecord) -> Iterator[str]:
    report, results = record.report, results_of(record.report.result)
    # Another pipeline's stream would never be seen to recover here, and the model that reads it has failed too.
    own = {path: each for path, each in results.items() if each.pipeline == report.pipeline}
    failed = {path: f"{path}: {each.error}" for path, each in own.items() if each.error}
    failed |= {_STEP: report.error} if report.error else {}
    removed = {path for path in watch.failing.get(report.pipeline, ()) if not _exists(project, path)}
    succeeded = {*results, *removed, _STEP} - set(report.withheld) if not report.error else set()
    return watch.note(report.pipeline, failed, succeeded, f" in {record.trigger} run {record.run_id[:8]}")


def _exists(project: Project, path: str) -> bool:
    try:
        return bool(project.target(path))
    except ProjectError:
        return False


def _post(project: Project, text: str) -> None:
    """Raising leaves the cursor where it was, so the next tick tries again."""
    import requests

    try:
        # Slack reads <...> as a link or a mention, unless these three characters are escaped.
        message = {"text": html.escape(text, quote=False)}
        answer = requests.post(project.alerts.webhook.reveal(), json=message, timeout=20, allow_redirects=False)
        problem = "" if 200 <= answer.status_code < 300 else f"It answered {answer.status_code}."
    except ProjectError as error:
        problem = explain(error)
    except Exception as error:
        # The error's text quotes the URL in pieces, and its path is the secret.
        problem = f"It could not be reached ({type(error).__name__})."
    if problem:
        raise dg.Failure(f"The alert was not posted to the webhook of alerts.yaml. {problem}") from None
