"""Pairs up the rows of two versions of a table as they stream by, so that only the rest need be joined.

A table comes back in about the same order each time, so a batch of new rows has its counterparts in one or two
of the old parts. That makes the work linear and the memory flat, where a join of whole tables would spill.
Order only decides how many rows find their pair. Keys and values are compared exactly.
"""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from mantrix_assets.background import consume
from mantrix_assets.staging.parts import PartWriter, read_part
from mantrix_assets.staging.state import Part

_OPEN_PARTS = 4
_LANDMARKS = 64
"""The keys by which a part is recognised."""
_ENOUGH_LANDMARKS = 4
"""Fewer may be rows that have moved."""


@dataclass(frozen=True)
class Sifted:
    """All but the pairs of equal rows. The parts are named by their whole paths, so any folder scans them."""

    new: tuple[Part, ...]
    """Rows that found no pair, though `old` may yet hold their key."""
    old: tuple[Part, ...]
    changed: tuple[Part, ...] = ()
    """The new row of each pair that differs."""


@dataclass
class _OpenPart:
    rows: pa.RecordBatch
    keys: pa.Array
    is_left: NDArray[np.bool_]


class Sieve:
    """No key may come twice among the new rows. Of the old rows, only the `compared` columns are kept."""

    def __init__(
        self, folder: Path, old: Sequence[Part], key: Sequence[str], compared: Sequence[str], scratch: Path
    ) -> None:
        self._folder, self._old, self._key, self._compared = folder, old, list(key), list(compared)
        self._new_rest, self._old_rest, self._changed = (PartWriter(scratch) for _ in range(3))
        self._open: dict[int, _OpenPart] = {}
        self._spent: set[int] = set()

    def add(self, batch: pa.RecordBatch) -> None:
        keys, is_left = self._keys(batch), np.ones(len(batch), bool)
        for number in self._near(keys):
            self._pair(batch, keys, is_left, self._opened(number))
        self._new_rest.add(batch if is_left.all() else batch.filter(is_left))

    def finish(self, batches: Iterable[pa.RecordBatch] = ()) -> Sifted:
        consume(self.add, batches)
        for number in list(self._open):
            self._close(number)
        whole = [part for number, part in enumerate(self._old) if number not in self._spent]
        writers = self._new_rest, self._old_rest, self._changed
        new, old, changed = (_located(each.folder, each.finish()) for each in writers)
        return Sifted(new, old + _located(self._folder, whole), changed)

    def _near(self, keys: pa.Array) -> list[int]:
        """The parts that are likely to hold these keys, the ones that are open first."""
        if len(self._old) <= _OPEN_PARTS:
            return list(range(len(self._old)))
        seen = Counter((pc.index_in(keys, self._landmarks).drop_null().to_numpy() // _LANDMARKS).tolist())
        near = [
            number
            for number, _ in seen.most_common()
            if number not in self._spent
            and (number in self._open or max(seen[number + step] for step in (-1, 0, 1)) >= _ENOUGH_LANDMARKS)
        ]
        return sorted(near[:_OPEN_PARTS], key=lambda number: number not in self._open)

    @functools.cached_property
    def _landmarks(self) -> pa.Array:
        def landmarks(part: Part) -> pa.Array:
            places = np.linspace(0, part.rows - 1, _LANDMARKS).round().astype(np.int64)
            return self._keys(read_part(self._folder, part, self._key).take(places))

        return pa.concat_arrays(map(landmarks, self._old))

    def _opened(self, number: int) -> _OpenPart:
        if (part := self._open.pop(number, None)) is None:
            if len(self._open) == _OPEN_PARTS:
                self._close(next(iter(self._open)))
            rows = read_part(self._folder, self._old[number], self._compared)
            part = _OpenPart(rows, self._keys(rows), np.ones(len(rows), bool))
        self._open[number] = part
        return part

    def _close(self, number: int) -> None:
        part = self._open.pop(number)
        if not part.is_left.all():
            self._spent.add(number)
            self._old_rest.add(part.rows.filter(part.is_left))

    def _pair(self, batch: pa.RecordBatch, keys: pa.Array, is_left: NDArray[np.bool_], part: _OpenPart) -> None:
        # Arrow would compare unlike types in a common one, which may hold neither exactly.
        if any(batch[name].type != part.rows[name].type for name in self._compared):
            return
        places = pc.index_in(keys, part.keys)
        if not len(found := pc.indices_nonzero(places.is_valid())):
            return
        span = slice(found[0].as_py(), found[-1].as_py() + 1)
        places, new = places[span], batch[span]
        old = part.rows.take(places)
        identical = {name: _identical(new[name], old[name]) for name in self._compared}
        # Different keys of several columns can join to the same bytes.
        paired = functools.reduce(pc.and_, map(identical.pop, self._key), places.is_valid())
        self._changed.add(new.filter(pc.and_not(paired, functools.reduce(pc.and_, identical.values(), paired))))
        is_left[span] &= ~paired.to_numpy(zero_copy_only=False)
        part.is_left[places.filter(paired).to_numpy()] = False

    def _keys(self, batch: pa.RecordBatch) -> pa.Array:
        keys = [_bytes(batch[name]) for name in self._key]
        return keys[0] if len(keys) == 1 else pc.binary_join_element_wise(*keys, b"\0")


def _bytes(values: pa.Array) -> pa.Array:
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.int8())
    if values.type.num_buffers == 2 and not values.type.has_variadic_buffers:
        values = values.view(pa.binary(values.type.byte_width))
    return values.cast(pa.binary())


def _identical(new: pa.Array, old: pa.Array) -> pa.Array:
    if pa.types.is_floating(new.type):
        # As numbers, zero equals minus zero, and NaN nothing.
        bits = (each.view(pa.type_for_alias(f"int{each.type.bit_width}")) for each in (new, old))
        equal = pc.or_(pc.equal(*bits), pc.and_(pc.is_nan(new), pc.is_nan(old)))
    else:
        equal = pc.equal(new, old)
    return pc.coalesce(equal, pc.and_(new.is_null(), old.is_null())) if equal.null_count else equal


def _located(folder: Path, parts: Sequence[Part]) -> tuple[Part, ...]:
    return tuple(replace(part, name=str(folder / part.name)) for part in parts)
