"""The MySQL connector."""

import contextlib
import hashlib
import re
import threading
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from mantrix_assets.connectors.destination import Conversion, Field, Plan, Table, TableColumn
from mantrix_assets.connectors.mysql import MySQLSettings, address, catalog, conversions, ddl, syntax
from mantrix_assets.connectors.mysql.link import Link
from mantrix_assets.connectors.mysql.pool import Pool
from mantrix_assets.connectors.mysql.reader import MySQLSnapshot
from mantrix_assets.connectors.mysql.writer import MySQLWriter, stage_name, stage_statement
from mantrix_assets.errors import MantrixError, MissingTableError, TransientError
from mantrix_assets.project.connections import Connection

_LOCK_SECONDS = 600
_PRIVILEGES = ("SELECT", "INSERT", "UPDATE", "DELETE", "CREATE TEMPORARY TABLES")


class MySQL:
    transactional = True

    def __init__(self, connection: Connection) -> None:
        assert isinstance(connection.settings, MySQLSettings)
        self._url, self._folder = connection.settings.url, connection.folder
        self._where = f"Connection {connection.name}"
        self._pool = Pool(self._connect, connection.settings.max_connections)
        self._relations: dict[str, catalog.Relation] = {}
        self._is_mariadb = False
        self._writing = threading.local()

    @cached_property
    def _address(self) -> address.Address:
        return address.parse(self._url.reveal(), self._folder, self._where)

    def _connect(self) -> Link:
        link = Link(self._address, self._where)
        self._is_mariadb = link.server.is_mariadb
        return link

    def _any_link(self) -> contextlib.AbstractContextManager[Link]:
        """Inside a transaction its own link, since waiting for a second could take for ever."""
        link: Link | None = getattr(self._writing, "link", None)
        return contextlib.nullcontext(link) if link else self._pool.link()

    @property
    def location(self) -> str:
        """Table names include their database, so two URLs that differ only in that reach the same tables."""
        return f"mysql://{self._address.server.replace('127.0.0.1', 'localhost')}"

    def test(self) -> str:
        with self._pool.link() as link:
            [(account, read_only)] = link.rows("SELECT CURRENT_USER(), @@read_only", self._where)
            [(_, cipher)] = link.rows("SHOW SESSION STATUS LIKE 'Ssl_cipher'", self._where)
            grants = " ".join(grant.partition(" ON ")[0] for (grant,) in link.rows("SHOW GRANTS", self._where))
            count = len(catalog.tables(link, self._address.database))
        held = [name for name in _PRIVILEGES if re.search(rf"\b({name}|ALL PRIVILEGES)\b", grants)]
        if "SELECT" not in held:
            raise MantrixError(f"{self._where}: {account} may not read any table. Grant it SELECT.")
        missing = ", ".join(name for name in _PRIVILEGES if name not in held)
        writing = f"To write, it needs {missing}." if missing else "It may write."
        product = "MariaDB" if link.server.is_mariadb else "MySQL"
        return (
            f"{product} {link.server.version.partition('-')[0]} at {self._address.server}, "
            f"{'with' if cipher else 'without'} TLS. {account} sees {count} table{'s' * (count != 1)}. "
            + ("The server is read-only." if read_only not in (0, "OFF") else writing)
        )

    def close(self) -> None:
        self._pool.close()

    def discover(self) -> Sequence[str]:
        with self._pool.link() as link:
            return catalog.tables(link, self._address.database)

    @contextlib.contextmanager
    def snapshot(self, scratch: Path) -> Iterator[MySQLSnapshot]:
        with self._pool.link() as link:
            yield MySQLSnapshot(link, self._address.database)

    def table(self, name: str) -> Table:
        with self._any_link() as link:
            relation = catalog.describe(link, name, self._address.database)
        self._relations[relation.name] = relation
        columns = tuple(
            TableColumn(
                column.name,
                column.native,
                required=not (
                    column.nullable or column.has_default or column.is_generated or "auto_increment" in column.extra
                ),
                nullable=bool(column.nullable),
                writable=not column.is_generated,
            )
            for column in relation.columns
        )
        parents = tuple(dict.fromkeys(".".join(key.parent) for key in relation.foreign_keys))
        shape = " ".join([relation.created, *(column.collation for column in relation.columns)])
        return Table(relation.name, columns, relation.unique_keys, relation.primary_key, parents, shape)

    def convert(self, field: Field, table: Table, column: TableColumn) -> Conversion:
        return conversions.convert(field, self._relations[table.name].column(column.name), self._is_mariadb)

    def check(self, plan: Plan) -> Sequence[str]:
        relation = self._relations[plan.table.name]
        if not relation.has_transactions:
            problem = f"uses {relation.engine}, which cannot undo a failed delivery" if relation.engine else "is a view"
            raise MantrixError(f"{relation.name} {problem}. Write to an InnoDB table.")
        columns = [relation.column(each.column.name) for each in plan.assignments]
        names = [syntax.name(column.name) for column in columns]
        listed = ", ".join(names)
        # EXPLAIN needs the statement's privileges, and changes nothing.
        trials = [
            f"EXPLAIN INSERT INTO {relation.sql} ({listed}) SELECT {listed} FROM {relation.sql}",
            stage_statement(relation, columns),
            f"DROP TEMPORARY TABLE {stage_name(relation)}",
        ]
        if plan.key:
            trials.append(f"EXPLAIN UPDATE {relation.sql} SET {', '.join(f'{name} = {name}' for name in names)}")
        if plan.deletes == "delete":
            trials.append(f"EXPLAIN DELETE FROM {relation.sql}")
        with self._any_link() as link:
            for trial in trials:
                needs = ", which needs CREATE TEMPORARY TABLES" * trial.startswith("CREATE")
                link.run(trial, f"Writing to {relation.name}{needs}")
        return []

    @contextlib.contextmanager
    def transaction(self, plans: Sequence[Plan]) -> Iterator[Sequence[MySQLWriter]]:
        with self._pool.link() as link:
            for name in sorted({plan.table.name for plan in plans}):
                lock = "mantrix " + hashlib.sha256(name.encode()).hexdigest()[:40]
                if link.rows(f"SELECT GET_LOCK('{lock}', {_LOCK_SECONDS})", name) != [(1,)]:
                    raise TransientError(f"{name}: another run has been writing to it for {_LOCK_SECONDS} seconds.")
            [(may_load,)] = link.rows("SELECT @@local_infile", self._where)
            link.run("START TRANSACTION READ WRITE", self._where)
            writers = [MySQLWriter(link, self._relations[plan.table.name], plan, bool(may_load)) for plan in plans]
            self._writing.link = link
            try:
                yield writers
            finally:
                self._writing.link = None
            for writer in writers:
                writer.finish()
            link.run("COMMIT; DO RELEASE_ALL_LOCKS()", self._where)

    def ddl(self, name: str, fields: Sequence[Field], key: Sequence[str]) -> Sequence[str]:
        with self._pool.link() as link:
            with contextlib.suppress(MissingTableError):
                relation = catalog.describe(link, name, self._address.database)
                return ddl.extend(relation, fields, self._is_mariadb)
            if not (readings := catalog.readings(name, self._address.database)):
                raise MantrixError(f"{name} names no database, and nor does the url. Write DATABASE.{name}.")
            database, table = readings[0]
            sql = f"SELECT 1 FROM information_schema.schemata WHERE schema_name = {syntax.text(database)}"
            first = [] if link.rows(sql, name) else [f"CREATE DATABASE IF NOT EXISTS {syntax.name(database)}"]
        return [*first, ddl.create(database, table, fields, key, self._is_mariadb)]

    def apply(self, statements: Sequence[str]) -> None:
        with self._pool.link() as link:
            for statement in statements:
                link.run(statement, self._where)
