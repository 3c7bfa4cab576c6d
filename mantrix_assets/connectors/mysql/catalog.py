"""What `information_schema` says about a table."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property

from mantrix_assets.connectors.mysql import syntax
from mantrix_assets.connectors.mysql.columns import MySQLColumn
from mantrix_assets.connectors.mysql.link import Link
from mantrix_assets.errors import MissingTableError, suggest

_SYSTEM = "'mysql', 'information_schema', 'performance_schema', 'sys'"


@dataclass(frozen=True)
class ForeignKey:
    name: str
    columns: tuple[str, ...]
    parent: tuple[str, str]
    parent_columns: tuple[str, ...]


@dataclass(frozen=True)
class Relation:
    database: str
    table: str
    engine: str | None
    """None for a view."""
    has_transactions: bool
    created: str
    columns: tuple[MySQLColumn, ...]
    primary_key: tuple[str, ...]
    unique_keys: tuple[tuple[str, ...], ...]
    foreign_keys: tuple[ForeignKey, ...]

    @property
    def name(self) -> str:
        return f"{self.database}.{self.table}"

    @property
    def sql(self) -> str:
        return syntax.name(self.database, self.table)

    @cached_property
    def _by_name(self) -> dict[str, MySQLColumn]:
        return {column.name: column for column in self.columns}

    def column(self, name: str) -> MySQLColumn:
        return self._by_name[name]


def tables(link: Link, database: str | None) -> list[str]:
    wanted = f"= {syntax.text(database)}" if database else f"NOT IN ({_SYSTEM})"
    sql = f"SELECT table_schema, table_name FROM information_schema.tables WHERE table_schema {wanted}"
    return sorted(".".join(row) for row in link.rows(sql, "Listing tables"))


def readings(name: str, database: str | None) -> list[tuple[str, str]]:
    """The databases and tables that a name may stand for, since either may hold a dot."""
    found = [(name[:at], name[at + 1 :]) for at, character in enumerate(name) if character == "."]
    return [*found, (database, name)] if database else found


def describe(link: Link, name: str, default_database: str | None) -> Relation:
    for reading in readings(name, default_database):
        sql = f"""
            SELECT table_schema, table_name, t.engine, e.transactions = 'YES', create_time
            FROM information_schema.tables t LEFT JOIN information_schema.engines e ON e.engine = t.engine
            WHERE {_about(*reading)}
        """
        for database, table, engine, has_transactions, created in link.rows(sql, name):
            about = _about(database, table)
            keys = _unique_keys(link, about, name)
            return Relation(
                database,
                table,
                engine,
                bool(has_transactions),
                str(created),
                _columns(link, database, table, name),
                keys.get("PRIMARY", ()),
                tuple(dict.fromkeys(keys.values())),
                _foreign_keys(link, about, name),
            )
    raise MissingTableError(
        f"There is no table {name}, or the account may not see it. {suggest(name, tables(link, None))}"
    )


def _about(database: str, table: str, schema: str = "table_schema") -> str:
    return f"{schema} = {syntax.text(database)} AND table_name = {syntax.text(table)}"


def _columns(link: Link, database: str, table: str, where: str) -> tuple[MySQLColumn, ...]:
    sql = f"""
        SELECT column_name, data_type, column_type, is_nullable = 'YES', column_default IS NOT NULL,
            LOWER(extra), COALESCE(character_maximum_length, 0), COALESCE(character_octet_length, 0),
            COALESCE(numeric_precision, 0), COALESCE(numeric_scale, datetime_precision, 0),
            COALESCE(character_set_name, ''), COALESCE(collation_name, '')
        FROM information_schema.columns WHERE {_about(database, table)} ORDER BY ordinal_position
    """
    columns = [MySQLColumn(*row) for row in link.rows(sql, where)]
    if not link.server.is_mariadb:
        return tuple(columns)
    # MariaDB's JSON is LONGTEXT with this constraint.
    about = _about(database, table, "constraint_schema")
    checks = link.rows(f"SELECT check_clause FROM information_schema.check_constraints WHERE {about}", where)
    return tuple(
        replace(column, type="json", native="json")
        if (f"json_valid({syntax.name(column.name)})",) in checks
        else column
        for column in columns
    )


def _unique_keys(link: Link, about: str, where: str) -> dict[str, tuple[str, ...]]:
    sql = f"""
        SELECT index_name, column_name FROM information_schema.statistics WHERE {about} AND non_unique = 0
        ORDER BY index_name, seq_in_index
    """
    indexes = itertools.groupby(link.rows(sql, where), lambda row: row[0])
    keys = {index: tuple(column for _, column in parts) for index, parts in indexes}
    # A part that is an expression has no column.
    return {index: key for index, key in keys.items() if all(key)}


def _foreign_keys(link: Link, about: str, where: str) -> tuple[ForeignKey, ...]:
    sql = f"""
        SELECT constraint_name, referenced_table_schema, referenced_table_name,
            column_name, referenced_column_name
        FROM information_schema.key_column_usage WHERE {about} AND referenced_table_name IS NOT NULL
        ORDER BY constraint_name, ordinal_position
    """
    found = []
    for (name, database, table), parts in itertools.groupby(link.rows(sql, where), lambda row: row[:3]):
        columns, parent_columns = zip(*(part[3:] for part in parts), strict=True)
        found.append(ForeignKey(name, columns, (database, table), parent_columns))
    return tuple(found)
