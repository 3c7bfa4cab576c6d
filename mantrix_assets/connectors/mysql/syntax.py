"""Names and text as MySQL reads them, under the `sql_mode` that every link sets."""

from collections.abc import Iterable

from pymysql.converters import escape_string


def name(*parts: str) -> str:
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def names(columns: Iterable[str]) -> str:
    return ", ".join(map(name, columns))


def text(value: str) -> str:
    return f"'{escape_string(value)}'"
