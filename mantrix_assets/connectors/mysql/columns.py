"""MySQL's column types: what each is in Arrow and in a model, and how it is selected."""

import re
from dataclasses import dataclass
from functools import cached_property

import pyarrow as pa

from mantrix_assets.connectors.mysql import syntax
from mantrix_assets.connectors.source import Column

_KINDS = {
    "integer": "tinyint smallint mediumint int bigint",
    "text": "char varchar tinytext text mediumtext longtext",
    "binary": "binary varbinary tinyblob blob mediumblob longblob",
    "float": "float double",
    "opaque": "geometry point linestring polygon multipoint multilinestring multipolygon geomcollection "
    "geometrycollection vector",
    **{type: type for type in ("decimal", "bit", "year", "date", "datetime", "timestamp", "time")},
    **{type: type for type in ("enum", "set", "json", "uuid")},
}
_KIND_OF = {type: kind for kind, types in _KINDS.items() for type in types.split()}
_INTEGERS = {"tinyint": 8, "smallint": 16, "mediumint": 32, "int": 32, "bigint": 64}
_INTEGER_NAMES = {8: "TINYINT", 16: "SMALLINT", 32: "INTEGER", 64: "BIGINT"}
_FORMS = {
    "year": ("SMALLINT", pa.int16()),
    "date": ("DATE", pa.date32()),
    "datetime": ("TIMESTAMP", pa.timestamp("us")),
    "timestamp": ("TIMESTAMPTZ", pa.timestamp("us", "UTC")),
    "time": ("BIGINT", pa.int64()),
    "binary": ("BLOB", pa.binary()),
    "opaque": ("BLOB", pa.binary()),
}
_DECODED = {
    "time": ("INTERVAL", "to_microseconds($value)"),
    "json": ("JSON", "CAST($value AS JSON)"),
    "uuid": ("UUID", "CAST($value AS UUID)"),
}
_WHOLLY_MAPPED = ("", "utf8mb4", "utf8mb3", "utf8", "utf16", "utf16le", "utf32", "ucs2", "latin1")
_ESCAPES = {"''": "'", r"\0": "\0", r"\n": "\n", r"\r": "\r", "\\\\": "\\"}
DATES = ("date", "datetime", "timestamp")


@dataclass(frozen=True)
class MySQLColumn:
    name: str
    type: str
    """Without sizes or attributes, such as "decimal"."""
    native: str
    nullable: bool
    has_default: bool
    extra: str
    characters: int
    octets: int
    precision: int
    scale: int
    """Digits after the point, also of seconds."""
    charset: str
    collation: str

    @property
    def kind(self) -> str:
        return _KIND_OF.get(self.type, "other")

    @property
    def is_unsigned(self) -> bool:
        return "unsigned" in self.native.rpartition(")")[2]

    @property
    def is_wide(self) -> bool:
        """A decimal with more digits than Arrow and DuckDB hold, which travels as text."""
        return self.kind == "decimal" and self.precision > 38

    @property
    def is_generated(self) -> bool:
        return bool(re.search(r"(virtual|stored) generated", self.extra))

    @property
    def round_trips(self) -> bool:
        """Each value that is read identifies the one stored, so it can be used to find its row."""
        return self.kind not in DATES and self.charset in (*_WHOLLY_MAPPED, "ascii")

    @cached_property
    def labels(self) -> list[str]:
        quoted = re.findall(r"'((?:[^'\\]|''|\\.)*)'", self.native, re.S)
        return [re.sub(r"''|\\.", lambda found: _ESCAPES.get(found[0], found[0]), label) for label in quoted]

    @cached_property
    def _form(self) -> tuple[str, pa.DataType]:
        if self.kind == "integer":
            bits, sign = _INTEGERS[self.type], "u" * self.is_unsigned
            return sign.upper() + _INTEGER_NAMES[bits], pa.type_for_alias(f"{sign}int{bits}")
        if self.kind == "decimal" and not self.is_wide:
            return f"DECIMAL({self.precision},{self.scale})", pa.decimal128(self.precision, self.scale)
        if self.kind == "float":
            return self.type.upper(), pa.type_for_alias(self.type)
        if self.kind == "bit":
            return ("BOOLEAN", pa.bool_()) if self.precision == 1 else ("UBIGINT", pa.uint64())
        return _FORMS.get(self.kind, ("VARCHAR", pa.string()))

    @property
    def form(self) -> str:
        """The DuckDB type in which its values are read and written."""
        return self._form[0]

    @property
    def arrow(self) -> pa.DataType:
        return self._form[1]

    @property
    def declared(self) -> Column:
        type, decode = _DECODED.get(self.kind, (self.form, None))
        if self.is_wide:
            type, decode = "DECIMAL", "CAST($value AS $type)"
        return Column(self.name, type, self.native, "mysql", decode, self.form if decode else "VARCHAR")

    @property
    def selected(self) -> str:
        column = syntax.name(self.name)
        if self.kind == "bit":
            return f"CAST({column} AS UNSIGNED)"
        if self.is_wide:
            # This drops the padding of ZEROFILL.
            return f"CAST({column} AS DECIMAL({self.precision},{self.scale}))"
        if self.charset in _WHOLLY_MAPPED:
            return column
        # The server sends ? for a character that Unicode lacks. Invalid UTF-8 in its place stops the read.
        converted = f"CONVERT({column} USING utf8mb4)"
        kept = f"CHAR_LENGTH(REPLACE({converted}, '?', '')) = CHAR_LENGTH(REPLACE({column}, '?', ''))"
        return f"CASE WHEN {kept} THEN CAST({converted} AS BINARY) WHEN {column} IS NOT NULL THEN x'FF' END"
