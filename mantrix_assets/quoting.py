"""Names and text as DuckDB reads them. Double-quoted names suit PostgreSQL too."""

from collections.abc import Iterable


def name(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def names(columns: Iterable[str], table: str = "") -> str:
    return ", ".join(f"{table}.{name(column)}" if table else name(column) for column in columns)


def text(value: object) -> str:
    return "'" + str(value).replace("'", "''") + "'"
