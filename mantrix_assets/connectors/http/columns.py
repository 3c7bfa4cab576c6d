"""Declared columns, and the strict conversion of JSON records to Arrow batches."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeAlias

import msgspec
import pyarrow as pa

from mantrix_assets.connectors.source import BATCH_BYTES, Column
from mantrix_assets.errors import MantrixError

Record: TypeAlias = dict[str, Any]

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MISFIT = (ValueError, TypeError, ArithmeticError)
"""What `Kind.parse` raises for a value that is not of its kind."""
_BATCH_CELLS = 200_000
FROM_TEXT = "CAST($value AS $type)"
# Sorted, because a service may order an object's members differently each time, which would read as an edit.
_encoder = msgspec.json.Encoder(decimal_format="number", order="sorted")


@dataclass(frozen=True)
class Kind:
    type: str
    stored: pa.DataType
    parse: Callable[[Any], Any]
    """From a JSON value that is not null to the stored one."""
    decode: str | None = None


def _only(value: Any, *types: type) -> Any:
    if type(value) not in types:
        raise TypeError
    return value


def _text(value: Any) -> bytes:
    return str(_only(value, str, int)).encode()


def _number(value: Any) -> Decimal:
    number = Decimal(str(_only(value, int, Decimal, float, str)))
    # The bound keeps 1e999999999 from being spelled out.
    if not number.is_finite() or abs(number.adjusted()) > 400 or "_" in str(value):
        raise ValueError
    return number


def _integer(value: Any) -> int:
    whole = value if type(value) is int else int(_number(value))
    if not -(2**63) <= whole < 2**63 or (whole is not value and whole != _number(value)):
        raise ValueError
    return whole


def _double(value: Any) -> float:
    number = float(_number(value))
    if not math.isfinite(number):
        raise ValueError
    return number


def _timestamp(value: Any) -> datetime:
    moment = datetime.fromisoformat(value)
    if moment.tzinfo is None:
        raise ValueError
    return moment.astimezone(UTC)


def _time(value: Any) -> time:
    moment = time.fromisoformat(value)
    if moment.tzinfo is not None:
        raise ValueError
    return moment


_INSTANT = pa.timestamp("us", "UTC")
TEXT = Kind("VARCHAR", pa.string(), _text)
BOOLEAN = Kind("BOOLEAN", pa.bool_(), lambda value: _only(value, bool))
INTEGER = Kind("BIGINT", pa.int64(), _integer)
DOUBLE = Kind("DOUBLE", pa.float64(), _double)
DECIMAL = Kind("DECIMAL", pa.string(), lambda value: format(_number(value), "f"), FROM_TEXT)
DATE = Kind("DATE", pa.date32(), date.fromisoformat)
TIME = Kind("TIME", pa.time64("us"), _time)
TIMESTAMP = Kind("TIMESTAMPTZ", _INSTANT, _timestamp)
UNIX_SECONDS = Kind("TIMESTAMPTZ", _INSTANT, lambda value: EPOCH + timedelta(seconds=_integer(value)))
UNIX_MILLISECONDS = Kind("TIMESTAMPTZ", _INSTANT, lambda value: EPOCH + timedelta(milliseconds=_integer(value)))
JSON = Kind("JSON", pa.string(), _encoder.encode, FROM_TEXT)


@dataclass(frozen=True)
class Attribute:
    """A column, and where a record holds its value."""

    name: str
    kind: Kind
    get: Callable[[Record], Any] | None = None
    """By default the record's member of the same name. One that is absent is NULL."""
    native: str = ""
    advice: str = "Correct it at the source, or add the column to the stream's `exclude`."
    """What to do about a value that does not fit."""

    def column(self, system: str) -> Column:
        return Column(self.name, self.kind.type, self.native, system, self.kind.decode)


def fields(kind: Kind, names: str) -> tuple[Attribute, ...]:
    """Columns of one kind, from their names with spaces between."""
    return tuple(Attribute(name, kind) for name in names.split())


def unchanged(value: Any) -> Any:
    return value


def at(*path: str) -> Callable[[Record], Any]:
    """Gets a nested member, which is NULL if anything on the way to it is."""

    def get(value: Any) -> Any:
        for name in path:
            if value is None:
                break
            value = _only(value, dict).get(name)
        return value

    return get


class Batch:
    """Collects records until it `is_full`. `key` names the columns that identify a record in errors."""

    def __init__(self, attributes: Sequence[Attribute], key: Sequence[str] = ()) -> None:
        self._attributes, self._key = attributes, key
        self._columns: list[list[Any]] = [[] for _ in attributes]
        self._bytes = self.rows = 0

    @property
    def is_full(self) -> bool:
        return self._bytes >= BATCH_BYTES or self.rows * len(self._columns) >= _BATCH_CELLS

    def add(self, record: Record) -> None:
        for attribute, column in zip(self._attributes, self._columns, strict=True):
            try:
                value = _value(attribute, record)
                if value is not None:
                    value = attribute.kind.parse(value)
            except MISFIT:
                raise self._misfit(attribute, record) from None
            if type(value) is bytes:
                self._bytes += len(value)
            column.append(value)
        self.rows += 1

    def take(self) -> pa.RecordBatch:
        arrays = [pa.array(c, a.kind.stored) for a, c in zip(self._attributes, self._columns, strict=True)]
        self._columns, self._bytes, self.rows = [[] for _ in arrays], 0, 0
        return pa.record_batch(arrays, names=[attribute.name for attribute in self._attributes])

    def _misfit(self, attribute: Attribute, record: Record) -> MantrixError:
        keys = [a for a in self._attributes if a.name in self._key and a is not attribute]
        which = ", ".join(f"{key.name} {_value(key, record)}" for key in keys)
        return MantrixError(
            f"column {attribute.name!r} {f'of the record with {which}' if which else 'of a record'} holds a "
            f"value that is not a {attribute.kind.type}. {attribute.advice}"
        )


def _value(attribute: Attribute, record: Record) -> Any:
    return attribute.get(record) if attribute.get else record.get(attribute.name)
