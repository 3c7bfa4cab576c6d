"""Takes many values out of a server's reply at once, given where each of them lies."""

from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Numbers: TypeAlias = NDArray[Any]


class Octets:
    def __init__(self, data: bytes | bytearray) -> None:
        """`data` ends in padding, so that a word can be read at any value's offset."""
        self.data = data

    @property
    def octets(self) -> Numbers:
        return np.frombuffer(self.data, np.uint8)

    def numbers(self, dtype: str, offsets: Numbers) -> Numbers:
        count = len(self.data) - np.dtype(dtype).itemsize + 1
        found: Numbers = np.ndarray(count, dtype, self.data, strides=(1,))[offsets]
        return found

    def slices(self, start: Numbers, end: Numbers) -> pa.Array:
        # The wanted ranges are every other value of an array that also holds the gaps between them.
        bounds = np.zeros(2 * len(start) + 2, np.int32)
        bounds[1:-1:2], bounds[2:-1:2], bounds[-1] = start, end, len(self.data)
        buffers = [None, pa.py_buffer(bounds), pa.py_buffer(self.data)]
        with_gaps = pa.Array.from_buffers(pa.binary(), len(bounds) - 1, buffers)
        return with_gaps.take(np.arange(1, len(bounds) - 1, 2))
