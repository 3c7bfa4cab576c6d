import contextlib
import functools
import itertools
import signal
import subprocess
from urllib.parse import quote

import psycopg

from mantrix_assets.testing.sql_databases import SqlDatabase
from mantrix_assets_tests.servers import data_folder, free_port, install, unprivileged, wait_until

PACKAGE = ("postgres", "postgresql=18")
PASSWORD = "test-owner-4711"
# The zone and styles are unusual on purpose: no result may depend on the server's defaults.
FOR_TESTS = ("fsync=off", "TimeZone=Asia/Kathmandu", "DateStyle=ISO,DMY", "max_connections=200")


class PostgresServer:
    def __init__(self, folder, settings):
        self.bin = install(*PACKAGE)
        self.folder, self.settings, self.port = folder, settings, free_port()
        self._numbers = itertools.count()
        self.admin = PostgresDatabase(self, "postgres")

    def start(self):
        options = [
            f"port={self.port}",
            "listen_addresses=127.0.0.1",
            "unix_socket_directories=",
            *self.settings,
        ]
        command = [self.bin / "postgres", "-D", self.folder / "data", *(f"-c{option}" for option in options)]
        with open(self.folder / "log", "ab") as log:
            self.process = subprocess.Popen(command, stderr=log, cwd=self.folder, **unprivileged())
        wait_until(lambda: self.admin.rows("select 1"), "PostgreSQL")

    def stop(self):
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    @contextlib.contextmanager
    def standby(self, *settings):
        with data_folder("standby") as folder:
            address = self.admin.url
            command = [self.bin / "pg_basebackup", "-d", address, "-D", "data", "-R", "-c", "fast", "--no-sync"]
            subprocess.run(command, check=True, capture_output=True, cwd=folder, **unprivileged())
            with PostgresServer(folder, [*self.settings, *settings]).running() as server:
                yield server

    @contextlib.contextmanager
    def running(self):
        self.start()
        try:
            yield self
        finally:
            self.stop()

    def database(self, options=""):
        name = f"db{next(self._numbers)}"
        self.admin.run(f"create database {name} strategy file_copy {options}")
        return PostgresDatabase(self, name)


class PostgresDatabase(SqlDatabase):
    type, schema = "postgres", "public"
    sees_every_edit = has_fingerprint = True

    def __init__(self, server, name):
        self.server, self.name = server, name
        self.url = self.url_for("owner", PASSWORD)
        self.settings = {"url": self.url}

    def url_for(self, user, password):
        return f"postgresql://{user}:{quote(password, safe='')}@127.0.0.1:{self.server.port}/{self.name}"

    def connect(self, autocommit=True):
        return psycopg.connect(self.url, autocommit=autocommit, options="-c TimeZone=UTC")

    def run(self, sql, params=None):
        with self.connect() as connection:
            connection.execute(sql, params)

    def rows(self, sql, params=None):
        with self.connect() as connection:
            return connection.execute(sql, params).fetchall()

    def execute(self, sql, params=()):
        result = self._session.execute(sql, params or None)
        return result.fetchall() if result.description else []

    @functools.cached_property
    def _session(self):
        return self.connect()

    def drop(self):
        if "_session" in self.__dict__:
            self._session.close()
        self.server.admin.run(f"drop database {self.name} with (force)")


@contextlib.contextmanager
def postgres_server(settings=FOR_TESTS):
    with data_folder("postgres") as folder:
        server = PostgresServer(folder, settings)
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        options = [
            "-U",
            "owner",
            "-A",
            "password",
            "--pwfile=password",
            "-E",
            "UTF8",
            "--locale=C",
            "--no-sync",
        ]
        command = [server.bin / "initdb", "-D", "data", *options]
        subprocess.run(command, check=True, capture_output=True, cwd=folder, **unprivileged())
        with server.running():
            yield server
