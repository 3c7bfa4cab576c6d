import contextlib
import itertools
import subprocess
from datetime import UTC, datetime
from urllib.parse import quote

import pymysql
from pymysql.constants import CLIENT

from mantrix_assets.testing.sql_databases import SqlDatabase
from mantrix_assets_tests.servers import data_folder, free_port, install, unprivileged, wait_until

PACKAGE = ("mysql", "mysql-server=9")
PASSWORD = "test-owner-4711"
# The zone, mode and isolation are unusual on purpose: no result may depend on the server's defaults.
FOR_TESTS = (
    "default-time-zone=+09:00",
    "sql-mode=ANSI_QUOTES,NO_BACKSLASH_ESCAPES,PAD_CHAR_TO_FULL_LENGTH",
    "transaction-isolation=READ-COMMITTED",
    "skip-log-bin",
    "innodb-flush-log-at-trx-commit=0",
    "innodb-flush-method=nosync",
    "innodb-doublewrite=0",
    "innodb-file-per-table=0",
    "performance-schema=0",
)


class MySQLServer:
    def __init__(self, folder, settings):
        self.folder, self.port = folder, free_port()
        self.command = [
            install(*PACKAGE) / "mysqld",
            "--no-defaults",
            f"--datadir={folder / 'data'}",
            f"--tmpdir={folder}",
            *(f"--{setting}" for setting in settings),
        ]
        self._numbers = itertools.count()

    def initialize(self):
        command = [*self.command, "--initialize-insecure"]
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder, **unprivileged())

    def start(self):
        accounts = self.folder / "accounts.sql"
        accounts.write_text(
            f"create user if not exists owner identified by '{PASSWORD}';\n"
            "grant all on *.* to owner with grant option;\n"
        )
        accounts.chmod(0o644)
        options = [
            f"--port={self.port}",
            "--bind-address=127.0.0.1",
            f"--socket={self.folder / 'socket'}",
            "--loose-mysqlx=0",
            "--skip-name-resolve",
            f"--init-file={accounts}",
        ]
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen([*self.command, *options], stderr=log, cwd=self.folder, **unprivileged())
        wait_until(lambda: self.admin.rows("select 1"), "MySQL")

    def stop(self):
        self.process.kill()
        self.process.wait()

    @property
    def admin(self):
        return MySQLDatabase(self, "mysql")

    def database(self, options=""):
        name = f"db{next(self._numbers)}"
        self.admin.run(f"create database {name} {options}")
        return MySQLDatabase(self, name)


class MySQLDatabase(SqlDatabase):
    """Its sessions are in UTC, with no `sql_mode`, so that tests can store what a lax application would."""

    type = "mysql"
    sees_every_edit = has_fingerprint = False
    types = SqlDatabase.types | {"text": "varchar(100) collate utf8mb4_bin", "timestamp": "timestamp(6) null"}

    def __init__(self, server, name):
        self.server, self.name = server, name
        self.url = self.url_for("owner", PASSWORD)
        self.schema, self.settings = name, {"url": self.url}

    def url_for(self, user, password):
        return f"mysql://{user}:{quote(password, safe='')}@127.0.0.1:{self.server.port}/{self.name}"

    def connect(self, autocommit=True):
        return pymysql.connect(
            host="127.0.0.1",
            port=self.server.port,
            user="owner",
            password=PASSWORD,
            database=self.name,
            autocommit=autocommit,
            ssl_disabled=True,
            client_flag=CLIENT.MULTI_STATEMENTS,
            init_command="set time_zone = '+00:00', sql_mode = ''",
        )

    def run(self, sql, params=None):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(sql, params)
            while cursor.nextset():
                pass

    def rows(self, sql, params=None):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(sql, params)
            return list(cursor.fetchall())

    def execute(self, sql, params=()):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute("set sql_mode = 'traditional,ansi_quotes'")
            cursor.execute(sql, params or None)
            return [tuple(map(_in_utc, row)) for row in cursor.fetchall()]

    def drop(self):
        self.server.admin.run(f"set foreign_key_checks = 0; drop database {self.name}")


def _in_utc(value):
    return value.replace(tzinfo=UTC) if isinstance(value, datetime) else value


@contextlib.contextmanager
def mysql_server(settings=FOR_TESTS):
    with data_folder("mysql") as folder:
        server = MySQLServer(folder, settings)
        server.initialize()
        server.start()
        try:
            yield server
        finally:
            server.stop()
