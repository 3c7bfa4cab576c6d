"""Tells a slow run from one whose machine has died, which Dagster shows as started for ever."""

from datetime import UTC, datetime, timedelta
from typing import Literal

import dagster as dg

HEARTBEAT = timedelta(minutes=1)
"""How often a step touches its run."""
PRESUMED_DEAD = timedelta(minutes=10)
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


def is_lost(record: dg.RunRecord) -> bool:
    run = record.dagster_run
    silence = datetime.now(UTC) - record.update_timestamp
    return not run.is_finished and run.status != _Status.QUEUED and silence > PRESUMED_DEAD


def is_busy(instance: dg.DagsterInstance, tags: dict[str, str]) -> bool:
    """Whether a run with these tags is under way. Lost ones are failed, which frees their place in the queue."""
    busy = False
    for record in instance.get_run_records(dg.RunsFilter(tags=tags, statuses=_UNFINISHED)):
        if is_lost(record):
            instance.report_run_failed(record.dagster_run, LOST)
        else:
            busy = True
    return busy
