"""PostgreSQL's names for the types of a model's columns."""

import re

import psycopg

from mantrix_assets.connectors.assignment import family
from mantrix_assets.connectors.destination import Field
from mantrix_assets.connectors.postgres.types import SYSTEM

_BY_TYPE = {
    "TINYINT": "smallint",
    "UTINYINT": "smallint",
    "SMALLINT": "smallint",
    "USMALLINT": "integer",
    "INTEGER": "integer",
    "UINTEGER": "bigint",
    "BIGINT": "bigint",
    "UBIGINT": "numeric(20,0)",
    "FLOAT": "real",
    "TIMESTAMP WITH TIME ZONE": "timestamp with time zone",
}
_BY_FAMILY = {
    "integer": "numeric",
    "float": "double precision",
    "boolean": "boolean",
    "json": "jsonb",
    "nested": "jsonb",
    "blob": "bytea",
    "uuid": "uuid",
    "date": "date",
    "timestamp": "timestamp",
    "time": "time",
    "timetz": "time with time zone",
    "interval": "interval",
}


def column_type(field: Field) -> str:
    origin = field.origin
    if origin and origin.system == SYSTEM and _is_built_in(origin.native):
        return origin.native
    return _named(field.type)


def _is_built_in(native: str) -> bool:
    """An enum, a domain or an extension's type may not exist in the destination."""
    bare = re.sub(r"\([-\d,]+\)|\[\]|(?<=^interval) [a-z ]+", "", native)
    return psycopg.postgres.types.get(bare) is not None


def _named(type: str) -> str:
    kind = family(type)
    if kind == "list":
        item = type.rpartition("[")[0]
        return "jsonb" if family(item) in ("list", "nested") else f"{_named(item)}[]"
    if kind == "decimal":
        # The widest decimals come from sums and from numbers without a declared scale.
        return "numeric" if type.startswith("DECIMAL(38") else type.replace("DECIMAL", "numeric")
    return _BY_TYPE.get(type) or _BY_FAMILY.get(kind, "text")
