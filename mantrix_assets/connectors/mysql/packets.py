"""Cuts the byte stream of a binary result into chunks of whole rows."""

import struct
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pymysql.err import raise_mysql_exception

_HEADER = 4
_FULL = 0xFFFFFF
"""A packet of this size is continued by the next."""
_ERROR = 0xFF
# A chunk is gone through once for each column, which is quickest while it fits the processor's cache.
_CHUNK_BYTES = 2**22
_PADDING = bytes(16)
_peek = struct.Struct("<IB").unpack_from


@dataclass(frozen=True)
class WireColumn:
    type: int
    flags: int


@dataclass(frozen=True)
class Chunk:
    columns: Sequence[WireColumn]
    data: bytearray
    """Padded, so that a word can be read at any value's position."""
    starts: "array[int]"
    """Where the packet of each row begins."""


class Splitter:
    def __init__(self, columns: Sequence[WireColumn], receive: Callable[[int], bytes]) -> None:
        self._columns, self._receive = columns, receive
        self._data = bytearray()
        self.is_done = False

    def next(self) -> Chunk | None:
        if self.is_done:
            return None
        data, starts, at = self._data, array("q"), 0
        while at < _CHUNK_BYTES:
            self._fill(at + _HEADER + 1)
            last = len(data) - _HEADER - 1
            # Each header locates the next, so this one step cannot be done a column at a time.
            while at <= last:
                header, kind = _peek(data, at)
                size = header & _FULL
                if kind or size == _FULL:
                    break
                starts.append(at)
                at += size + _HEADER
            else:
                continue
            if kind:
                self._finish(at, size)
                break
            starts.append(at)
            at = self._join(at)
        self._fill(at)
        self._data = data[at:]
        data[at:] = _PADDING
        return Chunk(self._columns, data, starts) if starts else None

    def _fill(self, length: int) -> None:
        while len(self._data) < length:
            self._data += self._receive(2**20)

    def _join(self, at: int) -> int:
        """Removes the headers inside a row of several packets, and gives the row's end."""
        at, size = at + _HEADER + _FULL, _FULL
        while size == _FULL:
            self._fill(at + _HEADER)
            size = int.from_bytes(self._data[at : at + 3], "little")
            del self._data[at : at + _HEADER]
            at += size
        return at

    def _finish(self, at: int, size: int) -> None:
        self._fill(at + _HEADER + size)
        self.is_done = True
        if self._data[at + _HEADER] == _ERROR:
            raise_mysql_exception(bytes(self._data[at + _HEADER : at + _HEADER + size]))
