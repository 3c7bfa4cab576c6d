"""The column that holds every kind of value that a field has."""

from collections.abc import Iterable, Mapping, Set

import pyarrow as pa

from mantrix_assets.connectors.mongodb.decoding import UTC_TIMESTAMP
from mantrix_assets.connectors.mongodb.elements import Kind
from mantrix_assets.connectors.source import Column

SYSTEM = "mongodb"

# By the kind that a column is named after: its SQL type, its stored form, and the other kinds that it holds.
_SCALARS: dict[Kind, tuple[str, pa.DataType, set[Kind]]] = {
    Kind.string: ("VARCHAR", pa.string(), set()),
    Kind.objectId: ("VARCHAR", pa.string(), set()),
    Kind.bool: ("BOOLEAN", pa.bool_(), set()),
    Kind.date: ("TIMESTAMPTZ", UTC_TIMESTAMP, set()),
    Kind.binData: ("BLOB", pa.binary(), set()),
    Kind.uuid: ("UUID", pa.string(), set()),
    Kind.int: ("INTEGER", pa.int32(), set()),
    Kind.long: ("BIGINT", pa.int64(), {Kind.int, Kind.wideLong}),
    Kind.double: ("DOUBLE", pa.float64(), {Kind.int, Kind.long}),
    Kind.decimal: ("DECIMAL", pa.string(), {Kind.int, Kind.long, Kind.wideLong}),
}
_DECODE = {
    "UUID": "CAST($value AS UUID)",
    "DECIMAL": "CAST($value AS $type)",
    "JSON": "CAST(replace($value, chr(9), '') AS JSON)",
}


def column_for(name: str, kinds: Set[Kind]) -> Column:
    """`native` lists the kinds, such as "long|null". It has "null" only if some document spells one out."""
    values, nulls = kinds - {Kind.null}, kinds & {Kind.null}
    if name == "_id" and nulls:
        # Null is an _id like any other, so it cannot be SQL's NULL.
        type = "JSON"
    elif not values:
        type = "VARCHAR"
    elif scalar := next((kind for kind, (*_, also) in _SCALARS.items() if values <= {kind, *also}), None):
        type, values = _SCALARS[scalar][0], {scalar}
    else:
        type = "JSON"
    native = "|".join(kind.name for kind in (*sorted(values), *nulls)) or "missing"
    return Column(name, type, native, SYSTEM, _DECODE.get(type), is_empty=type == "VARCHAR" and not values)


def kinds_of(column: Column) -> set[Kind]:
    return set() if column.native == "missing" else {Kind[name] for name in column.native.split("|")}


def scalar_of(column: Column) -> Kind | None:
    """The kind that the column's values are written back as; None for JSON."""
    return None if column.type == "JSON" else min(kinds_of(column) - {Kind.null}, default=Kind.string)


def stored_type(scalar: Kind | None) -> pa.DataType:
    return pa.string() if scalar is None else _SCALARS[scalar][1]


class Census:
    """The kinds of value that each field has had so far."""

    def __init__(self) -> None:
        self.kinds: dict[str, set[Kind]] = {}

    def add(self, fields: Mapping[str, Iterable[Kind]]) -> None:
        for name, kinds in fields.items():
            self.kinds.setdefault(name, set()).update(kinds)

    def widen(self, columns: Iterable[Column]) -> tuple[Column, ...]:
        """Columns for these documents and for all that `columns` were made for."""
        earlier = {column.name: kinds_of(column) for column in columns}
        return tuple(
            column_for(name, {*earlier.get(name, ()), *self.kinds.get(name, ())}) for name in earlier | self.kinds
        )

    def settle(self, columns: Iterable[Column]) -> tuple[Column, ...]:
        """Columns for these documents alone. A field with no value left keeps its earlier column."""
        return tuple(
            column_for(column.name, self.kinds[column.name])
            if self.kinds.get(column.name, set()) - {Kind.null}
            else column
            for column in self.widen(columns)
        )
