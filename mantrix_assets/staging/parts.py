"""Parquet parts. Arrow writes them all, since DuckDB's writer changes the values of some types."""

import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from mantrix_assets import quoting
from mantrix_assets.background import consume
from mantrix_assets.connectors.source import BATCH_BYTES
from mantrix_assets.memory import give_back
from mantrix_assets.staging.state import Part
from mantrix_assets.staging.store import DamagedError, Slot

# Memory is given back after a long stream, and now and then during it, since touching it again takes time.
_LONG_STREAM_PARTS, _PARTS_BETWEEN_GIVING_BACK = 8, 64


class PartWriter:
    """Turns batches into parts of about `BATCH_BYTES`, so that no reader ever needs much memory."""

    def __init__(self, folder: Path, on_part: Callable[[Part, pa.RecordBatch], None] | None = None) -> None:
        self.folder, self._on_part = folder, on_part
        self.parts: list[Part] = []
        self._waiting: list[pa.RecordBatch] = []
        self._bytes = 0

    def add(self, batch: pa.RecordBatch) -> None:
        size = batch.nbytes
        if size > 2 * BATCH_BYTES and batch.num_rows > 1:
            half = batch.num_rows // 2
            self.add(batch.slice(0, half))
            self.add(batch.slice(half))
        elif batch.num_rows:
            self._waiting.append(batch)
            self._bytes += size
            if self._bytes >= 0.75 * BATCH_BYTES:
                self._flush()

    def finish(self) -> tuple[Part, ...]:
        if self._waiting:
            self._flush()
        if len(self.parts) >= _LONG_STREAM_PARTS:
            give_back()
        return tuple(self.parts)

    def _flush(self) -> None:
        rows = _joined(self._waiting)
        sink = pa.BufferOutputStream()
        # Dictionaries and text statistics cost more time than they save on data that is read once or twice.
        numbers = [field.name for field in rows.schema if pa.types.is_integer(field.type)]
        table = pa.Table.from_batches([rows])
        pq.write_table(
            table, sink, compression="lz4", use_dictionary=False, write_statistics=numbers, store_schema=False
        )
        content = sink.getvalue()
        path = self.folder / f"{uuid.uuid4().hex}.parquet"
        path.write_bytes(content)
        self.parts.append(Part(path.name, table.num_rows, self._bytes, xxhash.xxh3_64_hexdigest(content)))
        self._waiting, self._bytes = [], 0
        if self._on_part:
            self._on_part(self.parts[-1], rows)
        if len(self.parts) % _PARTS_BETWEEN_GIVING_BACK == 0:
            give_back()


def _joined(batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)


def write_parts(folder: Path, batches: Iterable[pa.RecordBatch]) -> tuple[Part, ...]:
    writer = PartWriter(folder)
    consume(writer.add, batches)
    return writer.finish()


def read_part(folder: Path, part: Part, columns: list[str] | None = None) -> pa.RecordBatch:
    with pq.ParquetFile(folder / part.name, memory_map=True, pre_buffer=False) as file:
        return _joined(file.read(columns, use_threads=False).to_batches())


def read_parts(folder: Path, parts: Sequence[Part], columns: list[str] | None = None) -> Iterator[pa.RecordBatch]:
    return (read_part(folder, part, columns) for part in parts)


def scan(folder: Path, parts: Sequence[Part], types: dict[str, str]) -> str:
    """A DuckDB relation over the parts, with these columns and types."""
    columns = ", ".join(f"CAST({name if parts else 'NULL'} AS {type}) AS {name}" for name, type in types.items())
    if not parts:
        return f"(SELECT {columns} WHERE false)"
    paths = ", ".join(quoting.text(folder / part.name) for part in parts)
    return f"(SELECT {columns} FROM read_parquet([{paths}], hive_partitioning = false))"


def rows_in(parts: Sequence[Part]) -> int:
    return sum(part.rows for part in parts)


def widest(parts: Sequence[Part]) -> int:
    """The bytes in a row, in the part whose rows are widest."""
    return max((part.bytes // part.rows for part in parts), default=0)


def verify(slot: Slot, parts: Sequence[Part]) -> None:
    """Parts are not flushed to disk as they are written, and DuckDB reads a spoiled one without complaint."""
    if wanted := [part for part in parts if not _is_intact(slot.folder, part)]:
        slot.fetch([part.name for part in wanted])
    for part in wanted:
        if not _is_intact(slot.folder, part):
            raise DamagedError(f"{slot.location}/{part.name} is damaged or missing")


def _is_intact(folder: Path, part: Part) -> bool:
    try:
        with pa.memory_map(str(folder / part.name)) as file:
            return xxhash.xxh3_64_hexdigest(file.read_buffer()) == part.checksum
    except OSError:
        return False
