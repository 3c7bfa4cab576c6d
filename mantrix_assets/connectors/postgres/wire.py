"""Stored forms on the wire: selected into Arrow, and encoded for binary COPY or as array parameters.

The server trusts binary input, so a value is sent in binary only where its stored form is, bit for bit, what
the column's own type receives. All else is sent as text, for the server to cast.
"""

import struct
from collections.abc import Sequence

import pgpq
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
from psycopg.adapt import Dumper

from mantrix_assets import quoting
from mantrix_assets.connectors.postgres import types
from mantrix_assets.connectors.postgres.catalog import Attribute

ARROW_TYPES = {
    "BOOLEAN": pa.bool_(),
    "SMALLINT": pa.int16(),
    "INTEGER": pa.int32(),
    "BIGINT": pa.int64(),
    "FLOAT": pa.float32(),
    "DOUBLE": pa.float64(),
    "BLOB": pa.binary(),
    "VARCHAR": pa.string(),
}
LENGTH_LIMITED = {"varchar", "bpchar", "bit", "varbit"}
COPY_HEADER, COPY_TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_ROW_HEADER_BYTES = 6


def selected(attribute: Attribute, value: str) -> str:
    """SQL for a value, in a type that every driver passes on untouched. `received` completes it."""
    scalar = attribute.scalar
    if scalar in types.COUNTED or scalar == "uuid":
        return f"pg_catalog.{scalar}_send({value})"
    if scalar in types.PLAIN or scalar == "bpchar":
        return f"{value}::pg_catalog.{scalar}" if attribute.is_domain else value
    if attribute.element == "money":
        # As text it would carry the locale's symbol and separators.
        value = f"{value}::numeric[]" if attribute.is_array else f"{value}::numeric"
    return f"{value}::text"


def select_list(attributes: Sequence[Attribute], table: str = "t") -> str:
    return ", ".join(selected(each, f"{table}.{quoting.name(each.name)}") for each in attributes)


def selected_type(attribute: Attribute) -> pa.DataType:
    return pa.binary() if attribute.scalar in types.COUNTED else ARROW_TYPES[types.stored_type(attribute)]


def received(attribute: Attribute, values: pa.Array) -> pa.Array:
    if attribute.scalar not in types.COUNTED:
        return values
    type = ARROW_TYPES[types.COUNTED[attribute.scalar]]
    little_endian = pc.binary_reverse(values).cast(pa.binary(type.byte_width))
    return little_endian.view(type)


class ArrayParameter(bytes):
    """An array in PostgreSQL's binary form. The statement's cast gives its type."""


class _ArrayDumper(Dumper):
    format = psycopg.pq.Format.BINARY

    def dump(self, obj: ArrayParameter) -> bytes:
        return obj


psycopg.adapters.register_dumper(ArrayParameter, _ArrayDumper)


def _parameter_type(attribute: Attribute) -> str:
    scalar = attribute.scalar
    return scalar if scalar in types.PLAIN or scalar in types.COUNTED or scalar == "uuid" else "text"


def array_parameter(attribute: Attribute, values: pa.Array) -> ArrayParameter:
    values = values.cast(ARROW_TYPES[types.stored_type(attribute)])
    array = _encoded([pa.ListArray.from_arrays([0, len(values)], values)])[_ROW_HEADER_BYTES:]
    # An array starts with its dimensions, a flag for NULLs, and the type of its elements.
    oid = psycopg.postgres.types[_parameter_type(attribute)].oid
    return ArrayParameter(b"".join([array[:4], struct.pack(">iI", values.null_count > 0, oid), array[12:]]))


def unnest(attributes: Sequence[Attribute], first: int = 1) -> str:
    """A subquery over array parameters, with a column p0, p1, ... for each."""
    columns = (
        f"pg_catalog.unnest(${first + index}::pg_catalog.{_parameter_type(each)}[]) AS p{index}"
        for index, each in enumerate(attributes)
    )
    return f"(SELECT {', '.join(columns)})"


def parsed(attribute: Attribute, value: str, as_declared: bool = False) -> str:
    """SQL for a parameter's element as the column's type.

    An explicit cast to a type with a length cuts text short where assignment refuses it, so the declared type
    is used only on request, and only if it merely rounds.
    """
    if _parameter_type(attribute) != "text":
        return value
    if attribute.element == "money":
        value = f"{value}::numeric[]" if attribute.is_array else f"{value}::numeric"
    if attribute.element in LENGTH_LIMITED:
        unlimited = "varbit" if "bit" in attribute.element else attribute.element
        return f"{value}::{unlimited}{'[]' if attribute.is_array else ''}"
    return f"{value}::{attribute.declared if as_declared else attribute.unconstrained}"


def equal(attribute: Attribute, column: str, parameter: str) -> str:
    """SQL that compares a column with a parameter's element, as the column's index does."""
    value = parsed(attribute, parameter)
    if attribute.scalar == "enum" and attribute.is_domain:
        # The operator that all enums share does not see through a domain.
        base = f"{attribute.base_schema}.{quoting.name(attribute.base)}"
        return f"{column}::{base} = {parameter}::{base}"
    if attribute.kind == "b" and not attribute.is_built_in and not attribute.is_array:
        # An extension's operator may be off the search path, where citext would be compared as text.
        return f"{column} OPERATOR({attribute.base_schema}.=) {value}"
    return f"{column} = {value}"


def copy_rows(attributes: Sequence[Attribute], batch: pa.RecordBatch) -> memoryview | None:
    """The rows for binary COPY, or None if some value has no exact binary form here."""
    columns = []
    for attribute, values in zip(attributes, batch.columns, strict=True):
        values = values.cast(ARROW_TYPES[types.stored_type(attribute)])
        if attribute.scalar == "jsonb":
            values = pc.binary_join_element_wise("\x01", values, "")
        elif attribute.scalar == "numeric" and types.sql_type(attribute) != "DECIMAL":
            try:
                values = values.cast(pa.decimal128(*attribute.digits or ()))
            except pa.ArrowInvalid:
                return None
        elif _parameter_type(attribute) == "text" and attribute.scalar not in (*types.TEXTS, "json"):
            return None
        columns.append(values)
    return _encoded(columns)


def _encoded(columns: Sequence[pa.Array]) -> memoryview:
    batch = pa.RecordBatch.from_arrays(columns, names=[f"c{index}" for index in range(len(columns))])
    encoder = pgpq.ArrowToPostgresBinaryEncoder(batch.schema)
    header = encoder.write_header()
    assert header == COPY_HEADER
    # The encoder holds back what is short until the end.
    return memoryview(encoder.write_batch(batch) + encoder.finish().removesuffix(COPY_TRAILER))
