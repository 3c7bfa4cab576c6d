"""Run records, read from Dagster's storage, so that they cover runs started anywhere."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal

import dagster as dg

from mantrix_assets.errors import scrub
from mantrix_assets.orchestration.clock import next_run
from mantrix_assets.orchestration.liveness import LOST, TriggerKind, is_lost, stages_of, trigger_of
from mantrix_assets.orchestration.names import TRIGGER_TAG, pipeline_tag
from mantrix_assets.orchestration.records import Report, Verdict, stored_report
from mantrix_assets.orchestration.triggers import triggers_of
from mantrix_assets.project.pipeline import Pipeline

_STAGES = ["selected", "running", "success", "partial", "failure", "cancelled"]
_TRIGGERS = ["manual", "schedule", "sensor", "backfill"]
_Event, _Status = dg.DagsterEventType, dg.DagsterRunStatus


@dataclass(frozen=True)
class RunRecord:
    """One pipeline's part of a run."""

    run_id: str
    status: Literal["queued", "running"] | Verdict
    trigger: TriggerKind
    started_at: datetime
    report: Report


def run_records(instance: dg.DagsterInstance, pipeline: str | None = None, limit: int = 20) -> list[RunRecord]:
    """Newest first."""
    records: list[RunRecord] = []
    tags = {pipeline_tag(pipeline): _STAGES} if pipeline else {TRIGGER_TAG: _TRIGGERS}
    for run in instance.get_run_records(dg.RunsFilter(tags=tags), limit):
        records += [each for each in records_of(instance, run) if pipeline in (None, each.report.pipeline)]
        if len(records) >= limit:
            break
    return records[:limit]


def records_of(instance: dg.DagsterInstance, stored: dg.RunRecord) -> list[RunRecord]:
    run = stored.dagster_run
    if not (stages := stages_of(run)):
        return []
    reports: dict[str, Report] = {}
    failure = LOST
    for entry in instance.all_logs(run.run_id, of_type={_Event.ENGINE_EVENT, _Event.RUN_FAILURE}):
        event = entry.get_dagster_event()
        if event.is_job_failure:
            failure = scrub(event.message or "The run failed.")
        elif (report := stored_report(event)) and reports.setdefault(report.pipeline, report) is not report:
            reports[report.pipeline].include(report)
    started = datetime.fromtimestamp(stored.start_time, UTC) if stored.start_time else stored.create_timestamp
    records = []
    for pipeline, stage in stages.items():
        report = reports.get(pipeline) or Report(pipeline)
        status: Literal["queued", "running"] | Verdict
        if report.interrupted and run.is_failure and trigger_of(run) != "manual":
            # No one asked for it: its process was told to stop, as when a container is evicted.
            status, report.error = "failure", failure
        elif pipeline in reports and stage != "running":
            status = report.status
        elif not run.is_finished and not is_lost(instance, run):
            status = "running" if stage == "running" else "queued"
        elif run.status == _Status.SUCCESS or (run.parent_run_id and stage not in ("selected", "running")):
            # A re-execution inherits the tags of pipelines that it leaves out.
            continue
        elif run.status == _Status.CANCELED:
            status = "cancelled"
        else:
            status, report.error = "failure", failure if stage == "running" else f"Not run. {failure}"
        records.append(RunRecord(run.run_id, status, trigger_of(run), started, report))
    return records


def has_manual_success(instance: dg.DagsterInstance, pipeline: str) -> bool:
    return bool(
        instance.get_run_ids(dg.RunsFilter(tags={pipeline_tag(pipeline): "success", TRIGGER_TAG: "manual"}), limit=1)
    )


def next_scheduled_run(instance: dg.DagsterInstance, pipeline: Pipeline) -> datetime | None:
    # A schedule that was switched in the UI ignores `active` until it is reset there.
    switched = {state.instigator_name: state.status.value for state in instance.all_instigator_state()}
    times = [
        next_run(trigger.schedule, datetime.now(UTC))
        for trigger in triggers_of(pipeline)
        if not trigger.schedule.after
        and {"RUNNING": True, "STOPPED": False}.get(switched.get(trigger.name, ""), pipeline.declared.active)
    ]
    return min(times, default=None)
