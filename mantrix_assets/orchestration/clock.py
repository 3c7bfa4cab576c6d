"""When a schedule fires. All times are in UTC."""

import functools
import itertools
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from dagster._utils.schedules import cron_string_iterator, is_valid_cron_string

from mantrix_assets.project.declared import Schedule

_LEAP_YEAR = datetime(2024, 1, 1, tzinfo=UTC)


def cron_of(schedule: Schedule) -> str:
    """A step in cron starts again at midnight, so hours that do not divide a day tick hourly, and see `is_due`."""
    hours = schedule.every_hours
    if hours is None:
        return schedule.cron or ""
    return "0 0 * * *" if hours == 24 else "0 * * * *" if 24 % hours or hours == 1 else f"0 */{hours} * * *"


def is_due(schedule: Schedule, tick: datetime) -> bool:
    return int(tick.timestamp()) // 3600 % (schedule.every_hours or 1) == 0


def next_run(schedule: Schedule, now: datetime) -> datetime:
    return next(tick for tick in _ticks(cron_of(schedule), now) if tick > now and is_due(schedule, tick))


def longest_gap(schedule: Schedule) -> timedelta:
    """Raises `ValueError` for a cron string that is not valid, or that never fires."""
    return timedelta(hours=schedule.every_hours) if schedule.every_hours else _longest_cron_gap(cron_of(schedule))


@functools.cache
def _longest_cron_gap(cron: str) -> timedelta:
    fields = cron.split()
    if len(fields) != 5 or not is_valid_cron_string(cron):
        raise ValueError(cron)
    # Times of day and days are listed apart, since a year of minutes would take seconds.
    midnight = _LEAP_YEAR + timedelta(days=1)
    daily = _ticks(" ".join([*fields[:2], "* * *"]), _LEAP_YEAR)
    times = list(itertools.takewhile(lambda tick: tick < midnight, daily))
    overnight = _longest_day_gap(" ".join(fields[2:])) - (times[-1] - times[0])
    return max([overnight, *(later - earlier for earlier, later in itertools.pairwise(times))])


@functools.cache
def _longest_day_gap(days: str) -> timedelta:
    end, found = _LEAP_YEAR.replace(year=_LEAP_YEAR.year + 2), list[datetime]()
    for tick in _ticks(f"0 0 {days}", _LEAP_YEAR):
        found.append(tick)
        if tick > end and len(found) > 1:
            break
    return max(later - earlier for earlier, later in itertools.pairwise(found))


def _ticks(cron: str, start: datetime) -> Iterator[datetime]:
    return cron_string_iterator(start.timestamp(), cron, "UTC")
