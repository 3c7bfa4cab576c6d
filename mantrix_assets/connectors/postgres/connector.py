"""The PostgreSQL connector."""

import contextlib
import hashlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from mantrix_assets import quoting
from mantrix_assets.connectors.destination import Conversion, Field, Plan, Table, TableColumn
from mantrix_assets.connectors.layouts import find_column
from mantrix_assets.connectors.postgres import PostgresSettings, conversions, sequences
from mantrix_assets.connectors.postgres.catalog import RELATIONS, Relation, find_relation
from mantrix_assets.connectors.postgres.ddl import column_type
from mantrix_assets.connectors.postgres.reading import BulkReader, Reading
from mantrix_assets.connectors.postgres.server import Server
from mantrix_assets.connectors.postgres.source import PostgresSnapshot
from mantrix_assets.connectors.postgres.target import Target
from mantrix_assets.connectors.postgres.writer import PostgresWriter
from mantrix_assets.errors import MantrixError, MissingTableError
from mantrix_assets.project.connections import Connection

_NAME_BYTES = 63
_ACCESS = """
    SELECT current_user::text, current_database()::text, current_setting('server_version'), count(*),
           count(*) FILTER (WHERE usable AND has_any_column_privilege(c.oid, 'SELECT')),
           count(*) FILTER (WHERE usable AND has_any_column_privilege(c.oid, 'INSERT') AND relkind IN ('r', 'p')
                            AND NOT pg_is_in_recovery())
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace, has_schema_privilege(n.oid, 'USAGE') AS usable
    WHERE relkind IN ('r', 'p', 'v', 'm', 'f') AND NOT relispartition
      AND nspname <> 'information_schema' AND nspname !~ '^pg_'
"""
# Or a killed run would hold its locks until its last statement ends. Windows has no such check.
_NOTICE_A_DEAD_CLIENT = """
    SELECT set_config('client_connection_check_interval', '2s', true)
    WHERE version() !~* 'windows|visual c|mingw'
"""
_LACKING = """
    SELECT privilege FROM unnest($3::text[]) AS privilege
    WHERE CASE privilege WHEN 'DELETE' THEN NOT has_table_privilege($1::oid, privilege)
      ELSE EXISTS (SELECT FROM unnest($2::text[]) AS name WHERE NOT has_column_privilege($1::oid, name, privilege)) END
"""


class PostgresConnector:
    transactional = True

    def __init__(self, connection: Connection) -> None:
        settings = connection.settings
        assert isinstance(settings, PostgresSettings)
        self._server = Server(connection.name, settings.url.reveal())
        self._bulk = BulkReader(self._server, settings.max_connections - 1) if settings.max_connections > 1 else None
        self._relations: dict[str, Relation] = {}
        self.location = self._server.location

    def test(self) -> str:
        with self._server.transaction() as session:
            user, database, version, tables, readable, writable = session.row(_ACCESS)
        if tables and not readable:
            raise MantrixError(
                f"Connection {self._server.name}: {user} can log in, but may read none of the {tables} tables of "
                f"{database}. Grant it USAGE on the schema and SELECT on the tables."
            )
        access = f"may read {readable} of its {tables} tables and write to {writable}"
        lacking = " As a destination it needs INSERT and UPDATE." if tables and not writable else ""
        return f"PostgreSQL {version}, database {database}: {user} {access}.{lacking}"

    def cancel(self) -> None:
        """Ends the statements under way and refuses further ones. Any thread may call it."""
        self._server.cancel()

    def close(self) -> None:
        self._server.close()
        if self._bulk:
            self._bulk.close()

    def discover(self) -> list[str]:
        with self._server.transaction() as session:
            return [name for (name,) in session.rows(RELATIONS)]

    @contextlib.contextmanager
    def snapshot(self, scratch: Path) -> Iterator[PostgresSnapshot]:
        with self._server.transaction() as session:
            yield PostgresSnapshot(Reading(self._server, session, self._bulk))

    def table(self, name: str) -> Table:
        with self._server.transaction() as session:
            relation = find_relation(session, name)
        if relation is None:
            raise MissingTableError(f"Connection {self._server.name} has no table {name}")
        if relation.kind == "m":
            raise MantrixError(f"{relation.name} is a materialized view. Write to a table.")
        self._relations[relation.name] = relation
        # A trigger may fill in what the model leaves empty.
        strict = not relation.has_insert_trigger
        columns = tuple(
            TableColumn(
                each.name,
                each.declared,
                required=strict and each.refuses_null and not each.has_default,
                nullable=not (strict and each.refuses_null),
                writable=not each.is_generated,
            )
            for each in relation.attributes.values()
        )
        shape = " ".join([str(relation.oid), *(each.shape for each in relation.attributes.values())])
        # A view or a foreign table declares no keys, so the model's own are taken at their word.
        keys = relation.keys if relation.is_table else None
        return Table(relation.name, columns, keys, relation.primary_key, relation.parents, shape)

    def convert(self, field: Field, table: Table, column: TableColumn) -> Conversion:
        return conversions.convert(field, self._relations[table.name].attributes[column.name])

    def check(self, plan: Plan) -> list[str]:
        relation, written = self._relations[plan.table.name], [each.column.name for each in plan.assignments]
        needed = [
            "SELECT",
            "INSERT",
            *(["UPDATE"] if plan.key else []),
            *(["DELETE"] if plan.deletes == "delete" else []),
        ]
        with self._server.transaction() as session:
            if lacking := ", ".join(name for (name,) in session.rows(_LACKING, relation.oid, written, needed)):
                raise MantrixError(
                    f"Connection {self._server.name} lacks {lacking} on {relation.name}. "
                    f"Run: GRANT {lacking} ON {relation.quoted} TO its user."
                )
            found = sequences.behind(session, relation, written)
        return [
            f"The sequence {sequence} of column {column} cannot be advanced, so other inserts may collide with "
            "delivered rows. Grant SELECT and UPDATE on it."
            for column, sequence, allowed in found
            if not allowed
        ]

    @contextlib.contextmanager
    def transaction(self, plans: Sequence[Plan]) -> Iterator[list[PostgresWriter]]:
        relations = [self._relations[plan.table.name] for plan in plans]
        locks = sorted(
            int.from_bytes(hashlib.sha256(f"mantrix {each.oid}".encode()).digest()[:7]) for each in relations
        )
        # The snapshot must be taken after the wait for the lock. A session lock bridges two transactions,
        # and chaining them keeps a pooler from handing the connection to someone else in between.
        locking = [
            *(f"SELECT pg_advisory_lock({lock})" for lock in locks),
            "COMMIT AND CHAIN",
            *(f"SELECT pg_advisory_xact_lock({lock}), pg_advisory_unlock({lock})" for lock in locks),
            "SET CONSTRAINTS ALL DEFERRED",
            _NOTICE_A_DEAD_CLIENT,
        ]
        with self._server.transaction("BEGIN ISOLATION LEVEL REPEATABLE READ", locking) as session:
            reading = Reading(self._server, session, self._bulk)
            group = [Target(self._server, session, *pair) for pair in zip(relations, plans, strict=True)]
            yield [PostgresWriter(target, reading, group) for target in group]

    def ddl(self, name: str, fields: Sequence[Field], key: Sequence[str]) -> list[str]:
        with self._server.transaction() as session:
            relation = find_relation(session, name)
            schema, _, table = (part.strip('"') for part in name.partition(".")) if "." in name else ("", "", name)
            has_schema = not schema or session.rows("SELECT FROM pg_namespace WHERE nspname = $1", schema)
        for each in (schema, table, *(field.name for field in fields)):
            if len(each.encode()) > _NAME_BYTES:
                raise MantrixError(f"{each!r} is longer than PostgreSQL's {_NAME_BYTES} bytes. Give it a shorter name.")
        columns = {field.name: f"{quoting.name(field.name)} {column_type(field)}" for field in fields}
        if relation:
            missing = (column for name, column in columns.items() if not find_column(name, relation.attributes))
            return [f"ALTER TABLE {relation.quoted} ADD COLUMN {column}" for column in missing]
        lines = ",\n  ".join([*columns.values(), *([f"PRIMARY KEY ({quoting.names(key)})"] if key else [])])
        create = f"CREATE TABLE {quoting.name(*filter(None, (schema, table)))} (\n  {lines}\n)"
        return [create] if has_schema else [f"CREATE SCHEMA IF NOT EXISTS {quoting.name(schema)}", create]

    def apply(self, statements: Sequence[str]) -> None:
        with self._server.transaction("BEGIN") as session:
            for statement in statements:
                session.run(statement)
