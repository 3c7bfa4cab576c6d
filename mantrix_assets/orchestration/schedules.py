"""The schedules and sensors that start a pipeline's runs. None starts a run while its last one is unfinished."""

from typing import TYPE_CHECKING, Any

import dagster as dg

from mantrix_assets.errors import explain
from mantrix_assets.orchestration.clock import cron_of, is_due
from mantrix_assets.orchestration.liveness import is_busy, is_running
from mantrix_assets.orchestration.plans import Plan
from mantrix_assets.orchestration.triggers import Trigger
from mantrix_assets.project.project import Project

if TYPE_CHECKING:
    from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition as AssetJob

Tick = dg.RunRequest | dg.SkipReason
_BUSY = dg.SkipReason("The previous run has not finished.")


def starters(project: Project, plan: Plan, job: "AssetJob") -> dg.Definitions:
    schedules = [_on_the_clock(plan, each, job) for each in plan.triggers if not each.schedule.after]
    sensors = [_after(plan, each, job) for each in plan.triggers if each.schedule.after]
    if plan.pipeline.declared.on_new_rows:
        sensors.append(_on_new_rows(project, plan, job))
    return dg.Definitions(schedules=schedules, sensors=sensors)


def _on_the_clock(plan: Plan, trigger: Trigger, job: "AssetJob") -> dg.ScheduleDefinition:
    hours, statuses = trigger.schedule.every_hours, dg.DefaultScheduleStatus

    def tick(context: dg.ScheduleEvaluationContext) -> Tick:
        if not is_due(trigger.schedule, context.scheduled_execution_time):
            return dg.SkipReason(f"It runs every {hours} hours, and this is an hour in between.")
        if is_busy(context.instance, {"dagster/schedule_name": trigger.name}):
            return _BUSY
        return _request(plan, trigger.destination)

    return dg.ScheduleDefinition(
        trigger.name,
        job=job,
        cron_schedule=cron_of(trigger.schedule),
        execution_timezone="UTC",
        execution_fn=tick,
        description=f"Runs {trigger.subject}" + (f" every {hours} hours." if hours and hours > 1 else "."),
        default_status=statuses.RUNNING if plan.pipeline.declared.active else statuses.STOPPED,
    )


def _after(plan: Plan, trigger: Trigger, job: "AssetJob") -> dg.SensorDefinition:
    followed = dg.AssetKey.from_user_string(trigger.schedule.after or "")

    def tick(context: dg.SensorEvaluationContext) -> Tick:
        latest = context.instance.fetch_materializations(followed, limit=1).records
        if not latest or str(latest[0].storage_id) == context.cursor:
            return dg.SkipReason(f"{trigger.schedule.after} has not been materialized since the last run.")
        # The cursor stays, so whatever arrives meanwhile leads to exactly one more run.
        if is_busy(context.instance, {"dagster/sensor_name": trigger.name}):
            return _BUSY
        context.update_cursor(str(latest[0].storage_id))
        return _request(plan, trigger.destination)

    description = f"Runs {trigger.subject} after each materialization of {trigger.schedule.after}."
    return _sensor(plan, job, name=trigger.name, evaluation_fn=tick, description=description)


def _on_new_rows(project: Project, plan: Plan, job: "AssetJob") -> dg.SensorDefinition:
    pipeline, setting = plan.pipeline.name, plan.pipeline.declared.on_new_rows
    name = f"mantrix_new_rows_{pipeline}"
    assert setting

    def tick(context: dg.SensorEvaluationContext) -> Tick:
        from mantrix_assets.sync.news import stream_with_news

        if is_busy(context.instance, {"dagster/sensor_name": name}) or is_running(context.instance, pipeline):
            return _BUSY
        try:
            current = Project(project.folder)
            stream = stream_with_news(current, current.pipeline(pipeline))
        except Exception as error:
            # A run puts the fault on record and raises the alert, which a failed tick would not.
            context.log.warning(f"Could not ask the source for new rows: {explain(error)}")
            return _request(plan, None)
        return _request(plan, None) if stream else dg.SkipReason("No incremental stream has changed.")

    return _sensor(
        plan,
        job,
        name=name,
        evaluation_fn=tick,
        description=f"Runs {pipeline} when an incremental stream has changed at its source.",
        minimum_interval_seconds=max(int(setting.every.total_seconds()), 30),
    )


def _sensor(plan: Plan, job: "AssetJob", **details: Any) -> dg.SensorDefinition:
    status = dg.DefaultSensorStatus.RUNNING if plan.pipeline.declared.active else dg.DefaultSensorStatus.STOPPED
    return dg.SensorDefinition(job=job, default_status=status, **details)


def _request(plan: Plan, destination: str | None) -> Tick:
    if not (keys := plan.selection(destination)):
        return dg.SkipReason(f"No model of {destination} has been published.")
    return dg.RunRequest(asset_selection=None if len(keys) == len(plan.specs) else sorted(keys))
