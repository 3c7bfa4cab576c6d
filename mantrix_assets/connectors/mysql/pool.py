"""Reused links, never more than `max_connections` at once."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from mantrix_assets.connectors.mysql.link import Link
from mantrix_assets.errors import MantrixError


class Pool:
    def __init__(self, connect: Callable[[], Link], size: int) -> None:
        self._connect, self._places = connect, threading.Semaphore(size)
        self._idle: list[Link] = []

    @contextlib.contextmanager
    def link(self) -> Iterator[Link]:
        """What is not committed is rolled back."""
        with self._places:
            link = self._reused() or self._connect()
            try:
                yield link
            except BaseException:
                # Closing also ends its locks and settings, and a result that is only half read.
                link.close()
                raise
            if _rolls_back(link):
                self._idle.append(link)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _reused(self) -> Link | None:
        with contextlib.suppress(IndexError):
            while True:
                if _rolls_back(link := self._idle.pop()):
                    return link
        return None


def _rolls_back(link: Link) -> bool:
    if not link.is_reading:
        with contextlib.suppress(MantrixError):
            link.run("ROLLBACK", "")
            return True
    link.close()
    return False
