"""Time, and keeping requests within a service's limit."""

import functools
import queue
import time
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import NamedTuple


class Clock:
    def now(self) -> datetime:
        return datetime.now(UTC)

    def monotonic(self) -> float:
        return time.monotonic()

    def sleep_until(self, moment: float) -> None:
        time.sleep(max(0.0, moment - self.monotonic()))


clock = Clock()
"""Each client takes this when it is built, so a test can put its own here first."""


class Rate(NamedTuple):
    requests: int
    seconds: float


class Pacer:
    """A turn comes free one window after its reply, not after its request, so that no delay on the way can
    bunch requests up at the service."""

    def __init__(self, rate: Rate, clock: Clock) -> None:
        self._window, self._clock = rate.seconds, clock
        self._turns: queue.SimpleQueue[float] = queue.SimpleQueue()
        for _ in range(rate.requests):
            self._turns.put(clock.monotonic())

    @contextmanager
    def turn(self) -> Iterator[None]:
        free_at = self._turns.get()
        try:
            self._clock.sleep_until(free_at)
            yield
        finally:
            self._turns.put(self._clock.monotonic() + self._window)


@functools.cache
def shared_pacer(limited: Hashable, rate: Rate, clock: Clock) -> Pacer:
    """One pacer in the process for whatever the service limits, however many connectors are open on it."""
    return Pacer(rate, clock)
