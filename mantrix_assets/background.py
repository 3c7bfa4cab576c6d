"""Overlaps two stages of a transfer."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

Task = Callable[[], object]


@contextlib.contextmanager
def in_background(workers: int = 1, waiting: int = 0) -> Iterator[Callable[[Task], None]]:
    """Gives a function that starts a task, once no more than `waiting` others would wait for a worker.

    One worker does the tasks in order. A task's error is raised by a later start, or on leaving the block,
    after which none is running.
    """
    started: deque[Future[object]] = deque()

    def start(task: Task) -> None:
        if len(started) >= workers + waiting:
            started.popleft().result()
        started.append(pool.submit(task))

    pool = ThreadPoolExecutor(workers)
    try:
        yield start
        for future in started:
            future.result()
    finally:
        pool.shutdown(cancel_futures=True)
