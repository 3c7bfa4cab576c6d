"""Overlaps two stages of a transfer."""

import contextlib
import functools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Task = Callable[[], object]


@contextlib.contextmanager
def in_background(waiting: int = 0) -> Iterator[Callable[[Task], None]]:
    """Gives a function that hands a task to another thread, once no more than `waiting` would wait there.

    The tasks are done in order. A task's error is raised by a later call, or on leaving the block, after which
    none is running.
    """
    started: deque[Future[object]] = deque()

    def start(task: Task) -> None:
        if len(started) > waiting:
            started.popleft().result()
        started.append(pool.submit(task))

    pool = ThreadPoolExecutor(1)
    try:
        yield start
        for future in started:
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def consume(action: Callable[[Item], object], items: Iterable[Item]) -> None:
    """Acts on each item in another thread, while this one makes the next."""
    with in_background() as start:
        for item in items:
            start(functools.partial(action, item))
