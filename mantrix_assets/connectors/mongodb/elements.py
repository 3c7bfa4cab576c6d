"""Finds the elements of many BSON documents at once.

The walk takes the first element of every document in one numpy step, then the second, and so on. Nothing is
copied or decoded: the result says where each value lies. The format is at bsonspec.org/spec.html.
"""

import functools
import struct
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import bson
import numpy as np
import pyarrow as pa

from mantrix_assets.connectors.octets import Numbers, Octets

CODEC: "bson.CodecOptions[dict[str, Any]]" = bson.CodecOptions(datetime_conversion=bson.DatetimeConversion.DATETIME_MS)


class Kind(IntEnum):
    """BSON's type codes under the names that `$type` gives them."""

    double = 1
    string = 2
    object = 3
    array = 4
    binData = 5
    undefined = 6
    objectId = 7
    bool = 8
    date = 9
    null = 10
    regex = 11
    dbPointer = 12
    javascript = 13
    symbol = 14
    javascriptWithScope = 15
    int = 16
    timestamp = 17
    long = 18
    decimal = 19
    maxKey = 127
    minKey = 255
    # Not BSON's own: values that need another column type than the rest of their kind.
    uuid = 32
    otherBinData = 33
    wideLong = 34
    """Beyond the whole numbers that a double holds."""
    farDate = 35
    """Beyond the range of a timestamp in microseconds."""


BSON_KIND = {
    Kind.uuid: Kind.binData,
    Kind.otherBinData: Kind.binData,
    Kind.wideLong: Kind.long,
    Kind.farDate: Kind.date,
}
LAST_MILLISECOND = 9_223_372_036_854_774

# A value takes a fixed number of bytes, plus the int32 that it starts with if it is counted.
_FIXED = np.zeros(256, np.int64)
_FIXED[[Kind.double, Kind.date, Kind.timestamp, Kind.long]] = 8
_FIXED[[Kind.string, Kind.javascript, Kind.symbol, Kind.int]] = 4
_FIXED[[Kind.bool, Kind.binData, Kind.objectId, Kind.decimal, Kind.dbPointer]] = 1, 5, 12, 16, 16
_COUNTED = np.zeros(256, np.int64)
_COUNTED[[Kind.string, Kind.object, Kind.array, Kind.binData, Kind.dbPointer]] = 1
_COUNTED[[Kind.javascript, Kind.symbol, Kind.javascriptWithScope]] = 1

_INT32 = struct.Struct("<i").unpack_from
_ONES, _HIGH_BITS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
# With fewer documents left than this, a numpy step costs more than a loop over them.
_FEW = 24


@dataclass(frozen=True)
class Elements:
    """Parallel arrays with an entry for each element."""

    owner: Numbers
    """The index of its document."""
    code: Numbers
    at: Numbers
    """The offset of its type code, which its name follows."""
    start: Numbers
    end: Numbers

    def __len__(self) -> int:
        return len(self.owner)

    def __getitem__(self, chosen: Numbers | slice) -> "Elements":
        return Elements(*(part[chosen] for part in vars(self).values()))

    @staticmethod
    def join(parts: Sequence["Elements"]) -> "Elements":
        if len(parts) == 1:
            return parts[0]
        return Elements(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


class Buffer(Octets):
    """BSON documents, laid end to end unless `use_array` says otherwise."""

    def __init__(self, raw: bytes) -> None:
        super().__init__(b"".join((raw, bytes(8))))
        self._size = len(raw)

    @functools.cached_property
    def documents(self) -> Numbers:
        """Where each document starts."""
        data, size, at, starts = self.data, self._size, 0, []
        while at < size:
            starts.append(at)
            at += _INT32(data, at)[0]
        return np.array(starts, np.int64)

    def use_array(self, array: Elements) -> None:
        """The documents are the items of this one element."""
        data, at, end, starts = self.data, int(array.start[0]) + 4, int(array.end[0]) - 1, []
        while at < end:
            at = data.index(0, at) + 1
            starts.append(at)
            at += _INT32(data, at)[0]
        self.documents = np.array(starts, np.int64)

    def decoded(self) -> list[dict[str, Any]]:
        return [bson.decode(self.data[at : at + _INT32(self.data, at)[0]], CODEC) for at in self.documents]

    def names(self, elements: Elements) -> pa.Array:
        return self.slices(elements.at + 1, elements.start - 1)

    def values(self, elements: Elements) -> list[Any]:
        """The values as the driver's objects. This is the slow way, for rare types and single values."""
        bodies = (
            bytes((self.data[at], 0)) + self.data[start:end]
            for at, start, end in zip(elements.at, elements.start, elements.end, strict=True)
        )
        return [bson.decode(struct.pack("<i", len(body) + 5) + body + b"\0", CODEC)[""] for body in bodies]

    def walk(self, documents: Numbers) -> Iterator[tuple[bytes | None, Elements]]:
        """Runs of elements, with the name that they share, if they do. A document's come in order."""
        owner, at = np.arange(len(documents)), documents + 4
        while len(at) >= _FEW:
            code = self.octets[at]
            if not code.all():
                unfinished = code.nonzero()[0]
                owner, at = owner[unfinished], at[unfinished]
                continue
            name = self._shared_name(at + 1)
            start = self._past_zero(at + 1) if name is None else at + (len(name) + 2)
            end = self._ends(code, start)
            yield name, Elements(owner, code, at, start, end)
            at = end
        if rest := list(self._walk_singly(owner, at)):
            yield None, Elements(*np.array(rest, np.int64).T)

    def fields(self, documents: Numbers) -> dict[bytes, Elements]:
        """The top-level elements by name, in order of first appearance."""
        found: defaultdict[bytes, list[Elements]] = defaultdict(list)
        unsorted: list[Elements] = []
        for name, run in self.walk(documents):
            (unsorted if name is None else found[name]).append(run)
        if unsorted:
            mixed = Elements.join(unsorted)
            names = self.names(mixed).dictionary_encode()
            for number, chosen in groups(names.indices.to_numpy()):
                found[names.dictionary[number].as_py()].append(mixed[chosen])
        joined = {name: Elements.join(runs) for name, runs in found.items()}
        return dict(sorted(joined.items(), key=lambda item: item[1].at.min()))

    def by_kind(self, elements: Elements) -> dict[Kind, Elements]:
        found = {}
        for code, chosen in groups(elements.code):
            part = elements[chosen]
            for kind, within in groups(self._refine(code, part)):
                found[Kind(kind)] = part[within]
        return found

    def _refine(self, code: int, part: Elements) -> Numbers:
        if code == Kind.binData:
            subtype = self.octets[part.start + 4]
            is_uuid = (subtype == 4) & (part.end - part.start == 21)
            return np.where(subtype == 0, Kind.binData, np.where(is_uuid, Kind.uuid, Kind.otherBinData))
        if code in (Kind.long, Kind.date):
            limit, beyond = (2**53, Kind.wideLong) if code == Kind.long else (LAST_MILLISECOND, Kind.farDate)
            values = self.numbers("<i8", part.start)
            return np.where((values > limit) | (values < -limit), beyond, code)
        return part.code

    def _shared_name(self, starts: Numbers) -> bytes | None:
        name = self.data[starts[0] : self.data.index(0, starts[0]) + 1]
        for offset in range(0, len(name), 8):
            piece = name[offset : offset + 8]
            words = self.numbers("<u8", starts + offset) & np.uint64(256 ** len(piece) - 1)
            if not (words == int.from_bytes(piece, "little")).all():
                return None
        return bytes(name[:-1])

    def _past_zero(self, starts: Numbers) -> Numbers:
        """The offset that follows the next zero byte."""
        ends, pending = starts.copy(), np.arange(len(starts))
        while len(pending):
            words = self.numbers("<u8", ends[pending])
            # The lowest set bit marks the first zero byte, and counting the bits up to it gives its place.
            zeros = (words - _ONES) & ~words & _HIGH_BITS
            ends[pending] += np.bitwise_count(zeros ^ (zeros - np.uint64(1))) >> 3
            pending = pending[zeros == 0]
        return ends

    def _ends(self, code: Numbers, start: Numbers) -> Numbers:
        first = code[0]
        if first != Kind.regex and (code == first).all():
            ends: Numbers = start + _FIXED[first]
            return ends + self.numbers("<i4", start) if _COUNTED[first] else ends
        ends = start + _FIXED.take(code) + self.numbers("<i4", start) * _COUNTED.take(code)
        if (is_regex := code == Kind.regex).any():
            ends[is_regex] = self._past_zero(self._past_zero(start[is_regex]))
        return ends

    def _walk_singly(self, owners: Numbers, offsets: Numbers) -> Iterator[tuple[int, int, int, int, int]]:
        data, fixed, counted, regex = self.data, _FIXED.tolist(), _COUNTED.tolist(), Kind.regex.value
        for owner, at in zip(owners.tolist(), offsets.tolist(), strict=True):
            while code := data[at]:
                start = data.index(0, at + 1) + 1
                if code == regex:
                    end = data.index(0, data.index(0, start) + 1) + 1
                else:
                    end = start + fixed[code] + (_INT32(data, start)[0] if counted[code] else 0)
                yield owner, code, at, start, end
                at = end


def groups(labels: Numbers) -> Iterator[tuple[int, Numbers | slice]]:
    """Each label, and the places where it stands."""
    if not len(labels):
        return
    low, high = int(labels.min()), int(labels.max())
    if low == high:
        yield low, slice(None)
        return
    # numpy sorts 16-bit integers in linear time.
    order = np.argsort((labels - low).astype(np.uint16) if high - low < 2**16 else labels, kind="stable")
    for chosen in np.split(order, np.flatnonzero(np.diff(labels[order])) + 1):
        yield int(labels[chosen[0]]), chosen


def scatter(parts: Sequence[tuple[Numbers | slice, pa.Array]], size: int, type: pa.DataType) -> pa.Array:
    """An array that has each part's values at that part's places, and NULL elsewhere."""
    if not parts:
        return pa.nulls(size, type)
    places, values = parts[0]
    if len(values) == size and (isinstance(places, slice) or (places[1:] > places[:-1]).all()):
        return values
    source, taken = np.full(size, -1, np.int32), 0
    for places, values in parts:
        source[places] = np.arange(taken, taken + len(values))
        taken += len(values)
    joined = pa.concat_arrays([values for _, values in parts]) if len(parts) > 1 else values
    return joined.take(pa.array(source, mask=source < 0))
