"""Binary result rows as Arrow arrays, decoded a column at a time for all rows of a chunk.

A row is a zero byte, a bitmap of NULLs that starts at its third bit, and then the other values with no gaps.
Numbers are little-endian and of fixed width; everything else begins with its length.
"""

import calendar
import functools
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc
from pymysql.constants import FIELD_TYPE, FLAG

from mantrix_assets.connectors.mysql.packets import Chunk, WireColumn

NO_DAY = -719_528
"""Stands for a date that does not exist, such as 2019-07-00. It is 0000-01-01, before any that does."""
DAY = 86_400_000_000

_NUMBERS = {
    FIELD_TYPE.TINY: (pa.int8(), pa.uint8()),
    FIELD_TYPE.SHORT: (pa.int16(), pa.uint16()),
    FIELD_TYPE.YEAR: (pa.int16(), pa.uint16()),
    FIELD_TYPE.INT24: (pa.int32(), pa.uint32()),
    FIELD_TYPE.LONG: (pa.int32(), pa.uint32()),
    FIELD_TYPE.LONGLONG: (pa.int64(), pa.uint64()),
    FIELD_TYPE.FLOAT: (pa.float32(), pa.float32()),
    FIELD_TYPE.DOUBLE: (pa.float64(), pa.float64()),
}
_BITMAP = 5
_LONG = 251
"""From here on, the first byte of a length says how many bytes hold it."""
_LEAP = 32 << 8


def decode(chunk: Chunk) -> list[pa.Array]:
    """Text and decimals come as binary, and a TIME as microseconds."""
    rows = _Rows(chunk)
    return [rows.column(number, column) for number, column in enumerate(chunk.columns)]


class _Rows:
    def __init__(self, chunk: Chunk) -> None:
        self._count, self._data = len(chunk.starts), pa.py_buffer(chunk.data)
        self._bytes = pa.Array.from_buffers(pa.uint8(), len(chunk.data), [None, self._data])
        self._starts = pa.Array.from_buffers(pa.int64(), self._count, [None, pa.py_buffer(chunk.starts)])
        self._evens = pa.arange(0, 2 * self._count, 2)
        self._at = pc.add(self._starts, _n(_BITMAP + (len(chunk.columns) + 9) // 8))

    def column(self, number: int, column: WireColumn) -> pa.Array:
        byte, bit = divmod(number + 2, 8)
        if number == 0 or bit == 0:
            self._nulls = self._byte(pc.add(self._starts, _n(_BITMAP + byte)))
        present = pc.equal(pc.bit_wise_and(self._nulls, _n(1 << bit)), _n(0))
        has_nulls = present.false_count > 0
        if column.type in _NUMBERS:
            type = _NUMBERS[column.type][bool(column.flags & FLAG.UNSIGNED)]
            values, size = self._fixed(self._at, type), _n(type.byte_width)
        else:
            length = self._byte(self._at)
            values, size = self._variable(column, pc.if_else(present, length, _n(0)) if has_nulls else length)
        self._at = pc.add(self._at, pc.if_else(present, size, _n(0)) if has_nulls else size)
        if not has_nulls:
            return values
        return pa.Array.from_buffers(values.type, self._count, [present.buffers()[1], *values.buffers()[1:]])

    def _variable(self, column: WireColumn, length: pa.Array) -> tuple[pa.Array, pa.Array]:
        start, size = pc.add(self._at, _n(1)), pc.add(length, _n(1))
        if column.type == FIELD_TYPE.DATE:
            return _days(self._word(start, length, 4)).cast(pa.int32()).view(pa.date32()), size
        if column.type in (FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP):
            day = pc.multiply(_days(self._word(start, length, 4)), _n(DAY))
            return pc.add(day, self._time_of_day(start, length, 4)).view(pa.timestamp("us")), size
        if column.type == FIELD_TYPE.TIME:
            word = self._word(start, length, 4)
            span = pc.add(pc.multiply(_bits(word, 8, 24), _n(DAY)), self._time_of_day(start, length, 5))
            return pc.if_else(pc.equal(_bits(word, 0, 8), _n(0)), span, pc.negate(span)), size
        if pc.max(length).as_py() >= _LONG:
            width = pc.take(pa.array([0] * (_LONG + 1) + [2, 3, 8]), length)
            mask = pc.take(pa.array([0] * (_LONG + 1) + [0xFFFF, 0xFFFFFF, -1]), length)
            long = pc.bit_wise_and(self._fixed(start, pa.int64()), mask)
            start, length = pc.add(start, width), pc.if_else(pc.less(length, _n(_LONG)), length, long)
        end = pc.add(start, length)
        return self._slices(start, end), pc.subtract(end, self._at)

    def _time_of_day(self, start: pa.Array, length: pa.Array, offset: int) -> pa.Array:
        clock = self._word(pc.add(start, _n(offset)), length, offset + 3)
        minutes = pc.add(pc.multiply(_bits(clock, 0, 8), _n(60)), _bits(clock, 8, 8))
        seconds = pc.add(pc.multiply(minutes, _n(60)), _bits(clock, 16, 8))
        fraction = self._word(pc.add(start, _n(offset + 3)), length, offset + 7)
        return pc.add(pc.multiply(seconds, _n(1_000_000)), fraction)

    def _word(self, at: pa.Array, length: pa.Array, needed: int) -> pa.Array:
        """Four bytes of a date or time. The server leaves out trailing parts that are zero."""
        is_sent = pc.greater_equal(length, _n(needed))
        if not is_sent.true_count:
            return pa.repeat(_n(0), self._count)
        return pc.if_else(is_sent, self._fixed(at, pa.uint32()).cast(pa.int64()), _n(0))

    def _byte(self, at: pa.Array) -> pa.Array:
        return pc.take(self._bytes, at).cast(pa.int64())

    def _fixed(self, at: pa.Array, type: pa.DataType) -> pa.Array:
        packed = self._slices(at, pc.add(at, _n(type.byte_width)))
        return pa.Array.from_buffers(type, self._count, [None, packed.buffers()[2]])

    def _slices(self, start: pa.Array, end: pa.Array) -> pa.Array:
        # Read as 32-bit offsets, the pairs describe each value and then the gap up to the next one.
        pairs = pc.bit_wise_or(start, pc.shift_left(end, _n(32)))
        spaced = pa.Array.from_buffers(pa.binary(), 2 * self._count - 1, [None, pairs.buffers()[1], self._data])
        return pc.take(spaced, self._evens)


@functools.cache
def _n(number: int) -> pa.Scalar:
    return pa.scalar(number, pa.int64())


def _bits(word: pa.Array, first: int, count: int) -> pa.Array:
    return pc.bit_wise_and(pc.shift_right(word, _n(first)) if first else word, _n((1 << count) - 1))


def _days(word: pa.Array) -> pa.Array:
    """From two bytes of year, one of month and one of day."""
    new_year, leap, day_of_year = _calendar()
    year = _bits(word, 0, 16)
    within = pc.take(day_of_year, pc.add(_bits(word, 16, 16), pc.take(leap, year)))
    return pc.add(pc.take(new_year, year), within).fill_null(_n(NO_DAY))


@functools.cache
def _calendar() -> tuple[pa.Array, pa.Array, pa.Array]:
    epoch = date(1970, 1, 1).toordinal()
    new_year = [None, *(date(year, 1, 1).toordinal() - epoch for year in range(1, 10_000))]
    leap = [_LEAP * calendar.isleap(year) for year in range(10_000)]
    day_of_year: list[int | None] = [None] * (2 * _LEAP)
    for year in (2001, 2004):
        for number in range(365 + calendar.isleap(year)):
            day = date.fromordinal(date(year, 1, 1).toordinal() + number)
            day_of_year[leap[year] + (day.day << 8) + day.month] = number
    return pa.array(new_year, pa.int64()), pa.array(leap, pa.int64()), pa.array(day_of_year, pa.int64())
