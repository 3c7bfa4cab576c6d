"""A query's rows as Arrow batches, in each column's form."""

import contextlib
from collections.abc import Generator, Sequence

import pyarrow as pa

from mantrix_assets.connectors.mysql.columns import MySQLColumn
from mantrix_assets.connectors.mysql.decoding import decode
from mantrix_assets.connectors.mysql.link import Link
from mantrix_assets.errors import MantrixError


def select(
    link: Link, columns: Sequence[MySQLColumn], rest: str, where: str, **numbers: str
) -> Generator[pa.RecordBatch, None, None]:
    """`rest` is the query from FROM on. `numbers` are expressions for further int64 columns."""
    selected = ", ".join([*(column.selected for column in columns), *numbers.values()])
    fields = [(column.name, column.arrow) for column in columns] + [(name, pa.int64()) for name in numbers]
    schema = pa.schema(fields)
    with contextlib.closing(link.chunks(f"SELECT {selected} FROM {rest}", where)) as chunks:
        for chunk in chunks:
            arrays = [_typed(*pair, where) for pair in zip(decode(chunk), schema, strict=True)]
            yield pa.RecordBatch.from_arrays(arrays, schema=schema)


def _typed(values: pa.Array, field: pa.Field, where: str) -> pa.Array:
    try:
        return values.cast(field.type)
    except pa.ArrowInvalid:
        if field.type != pa.string():
            raise MantrixError(f"{where}: column {field.name} holds a value outside its declared type.") from None
        raise MantrixError(
            f"{where}: column {field.name} holds bytes that stand for no Unicode character in its "
            "character set. Repair those values, make the column binary, or exclude it."
        ) from None
