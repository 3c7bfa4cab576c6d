"""Binary result rows as Arrow arrays, decoded a column at a time for all rows of a chunk.

A row is a zero byte, a bitmap of NULLs that starts at its third bit, and then the other values with no gaps.
Numbers are little-endian and of fixed width; everything else begins with its length.
"""

import calendar
import functools
from datetime import date

import numpy as np
import pyarrow as pa
from pymysql.constants import FIELD_TYPE, FLAG

from mantrix_assets.connectors.mysql.packets import Chunk, WireColumn
from mantrix_assets.connectors.octets import Numbers, Octets

NO_DAY = -719_528
"""Stands for a date that does not exist, such as 2019-07-00. It is 0000-01-01, before any that does."""
DAY = 86_400_000_000

_NUMBERS = {
    FIELD_TYPE.TINY: ("i1", "u1"),
    FIELD_TYPE.SHORT: ("<i2", "<u2"),
    FIELD_TYPE.YEAR: ("<i2", "<u2"),
    FIELD_TYPE.INT24: ("<i4", "<u4"),
    FIELD_TYPE.LONG: ("<i4", "<u4"),
    FIELD_TYPE.LONGLONG: ("<i8", "<u8"),
    FIELD_TYPE.FLOAT: ("<f4", "<f4"),
    FIELD_TYPE.DOUBLE: ("<f8", "<f8"),
}
_BITMAP = 5
_LONG = 251
"""From here on, the first byte of a length says how many bytes hold it."""
_LENGTH_BYTES = np.array([0] * (_LONG + 1) + [2, 3, 8])
_LENGTH_MASKS = np.array([0] * (_LONG + 1) + [0xFFFF, 0xFFFFFF, -1])
_LEAP = 32 << 8
_NEVER = -(2**40)


def decode(chunk: Chunk) -> list[pa.Array]:
    """Text and decimals come as binary, and a TIME as microseconds."""
    rows = _Rows(chunk)
    return [rows.column(number, column) for number, column in enumerate(chunk.columns)]


class _Rows(Octets):
    def __init__(self, chunk: Chunk) -> None:
        super().__init__(chunk.data)
        self._starts = np.frombuffer(chunk.starts, np.int64)
        self._at = self._starts + (_BITMAP + (len(chunk.columns) + 9) // 8)

    def column(self, number: int, column: WireColumn) -> pa.Array:
        byte, bit = divmod(number + 2, 8)
        if number == 0 or bit == 0:
            self._nulls = self.octets.take(self._starts + (_BITMAP + byte))
        present = self._nulls & (1 << bit) == 0
        if column.type in _NUMBERS:
            values = pa.array(self.numbers(_NUMBERS[column.type][bool(column.flags & FLAG.UNSIGNED)], self._at))
            size = values.type.byte_width
        else:
            values, size = self._variable(column, self.octets.take(self._at).astype(np.int64) * present)
        self._at = self._at + size * present
        if present.all():
            return values
        validity = pa.py_buffer(np.packbits(present, bitorder="little"))
        return pa.Array.from_buffers(values.type, len(values), [validity, *values.buffers()[1:]])

    def _variable(self, column: WireColumn, length: Numbers) -> tuple[pa.Array, Numbers]:
        start = self._at + 1
        if column.type == FIELD_TYPE.DATE:
            return pa.array(_days(self._word(start, length, 4)).astype(np.int32)).view(pa.date32()), length + 1
        if column.type in (FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP):
            moment = _days(self._word(start, length, 4)) * DAY + self._time_of_day(start, length, 4)
            return pa.array(moment).view(pa.timestamp("us")), length + 1
        if column.type == FIELD_TYPE.TIME:
            word = self._word(start, length, 4)
            span = (word >> 8) * DAY + self._time_of_day(start, length, 5)
            return pa.array(np.where(word & 0xFF, -span, span)), length + 1
        if length.max() >= _LONG:
            long = self.numbers("<i8", start) & _LENGTH_MASKS[length]
            start, length = start + _LENGTH_BYTES[length], np.where(length < _LONG, length, long)
        end = start + length
        return self.slices(start, end), end - self._at

    def _time_of_day(self, start: Numbers, length: Numbers, offset: int) -> Numbers:
        clock = self._word(start + offset, length, offset + 3)
        seconds = (clock & 0xFF) * 3600 + (clock >> 8 & 0xFF) * 60 + (clock >> 16 & 0xFF)
        microseconds: Numbers = seconds * 1_000_000 + self._word(start + (offset + 3), length, offset + 7)
        return microseconds

    def _word(self, at: Numbers, length: Numbers, needed: int) -> Numbers:
        """Four bytes of a date or time. The server leaves out trailing parts that are zero."""
        is_sent = length >= needed
        return self.numbers("<u4", at).astype(np.int64) * is_sent if is_sent.any() else np.zeros_like(at)


def _days(word: Numbers) -> Numbers:
    """From two bytes of year, one of month and one of day."""
    new_year, leap, day_of_year = _calendar()
    year = word & 0xFFFF
    days: Numbers = np.maximum(new_year.take(year) + day_of_year.take((word >> 16) + leap.take(year)), NO_DAY)
    return days


@functools.cache
def _calendar() -> tuple[Numbers, Numbers, Numbers]:
    new_year = (np.arange(10_001) - 1970).astype("datetime64[Y]").astype("datetime64[D]").astype(np.int64)
    leap = (np.diff(new_year) == 366) * _LEAP
    new_year[0], day_of_year = _NEVER, np.full(2 * _LEAP, _NEVER)
    for year in (2001, 2004):
        for number in range(365 + calendar.isleap(year)):
            day = date.fromordinal(date(year, 1, 1).toordinal() + number)
            day_of_year[leap[year] + (day.day << 8) + day.month] = number
    return new_year, leap, day_of_year
