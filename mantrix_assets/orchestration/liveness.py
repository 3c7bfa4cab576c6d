"""Tells a slow run from one whose machine has died, which Dagster shows as started for ever."""

from datetime import UTC, datetime, timedelta
from typing import Literal

import dagster as dg

from mantrix_assets.orchestration.names import ALIVE_TAG, PIPELINE_TAG_PREFIX, pipeline_tag

HEARTBEAT = timedelta(seconds=15)
"""How often a step touches its run."""
PRESUMED_DEAD = timedelta(minutes=2)
_TIME_TO_START = timedelta(minutes=10)
"""A launched run may wait for a worker or a container."""
LOST = "The run stopped giving signs of life, so its process is taken to have died. The next run carries on."

TriggerKind = Literal["manual", "schedule", "sensor", "backfill"]
_TRIGGERS: dict[str, TriggerKind] = {
    "dagster/backfill": "backfill",
    "dagster/partition": "backfill",
    "dagster/asset_partition_range_start": "backfill",
    "dagster/schedule_name": "schedule",
    "dagster/sensor_name": "sensor",
}
_Status = dg.DagsterRunStatus
_UNFINISHED = [_Status.NOT_STARTED, _Status.QUEUED, _Status.STARTING, _Status.STARTED, _Status.CANCELING]


def trigger_of(run: dg.DagsterRun) -> TriggerKind:
    return next((kind for tag, kind in _TRIGGERS.items() if tag in run.tags), "manual")


def stages_of(run: dg.DagsterRun) -> dict[str, str]:
    """How far each pipeline in the run has got."""
    tags = ((tag, stage) for tag, stage in sorted(run.tags.items()) if tag.startswith(PIPELINE_TAG_PREFIX))
    return {tag.removeprefix(PIPELINE_TAG_PREFIX): stage for tag, stage in tags}


def sign_of_life() -> dict[str, str]:
    return {ALIVE_TAG: datetime.now(UTC).isoformat(timespec="milliseconds")}


def is_lost(instance: dg.DagsterInstance, run: dg.DagsterRun) -> bool:
    if run.is_finished or run.status == _Status.QUEUED:
        return False
    # A run's own update time will not do: PostgreSQL storage shifts it by the session's time zone.
    last = instance.get_records_for_run(run.run_id, limit=1, ascending=False).records
    signs = [datetime.fromtimestamp(event.timestamp, UTC) for event in last]
    signs += [datetime.fromisoformat(run.tags[ALIVE_TAG])] if ALIVE_TAG in run.tags else []
    silence = datetime.now(UTC) - max(signs, default=datetime.now(UTC))
    if "running" in stages_of(run).values():
        return silence > PRESUMED_DEAD
    # Only Mantrix's own steps give signs of life, and a run of a user's job may be in another.
    return run.job_name.startswith("mantrix_") and silence > _TIME_TO_START


def is_running(instance: dg.DagsterInstance, pipeline: str) -> bool:
    """In any run, whoever started it."""
    found = instance.get_runs(dg.RunsFilter(tags={pipeline_tag(pipeline): "running"}, statuses=_UNFINISHED))
    return not all(is_lost(instance, run) for run in found)


def is_busy(instance: dg.DagsterInstance, tags: dict[str, str]) -> bool:
    """Whether a run with these tags is under way. Lost ones are failed, which frees their place in the queue."""
    busy = False
    for run in instance.get_runs(dg.RunsFilter(tags=tags, statuses=_UNFINISHED)):
        if is_lost(instance, run):
            instance.report_run_failed(run, LOST)
        else:
            busy = True
    return busy
