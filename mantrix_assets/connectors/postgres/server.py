"""Connections to one database. All work happens inside a transaction, with local settings and no prepared
statements, so that a transaction-mode pooler can stand in front."""

import contextlib
import functools
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import psycopg
from psycopg import conninfo

from mantrix_assets import quoting
from mantrix_assets.errors import MantrixError, ProjectError, TransientError, UniqueClashError

# How values are spelled as text must not depend on the server's defaults.
_LOCAL_SETTINGS = """
    SET LOCAL client_encoding = 'UTF8'; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD';
    SET LOCAL IntervalStyle = 'postgres'; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex';
    SET LOCAL standard_conforming_strings = on; SET LOCAL array_nulls = on; SET LOCAL jit = off;
    SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL cursor_tuple_fraction = 1
"""
READ_ONLY = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

_OLDEST_VERSION = 14
# Limits meant for an application's queries, by the version that has them. They would end every long read.
_TIMEOUTS = {"statement_timeout": _OLDEST_VERSION, "transaction_timeout": 17}
_PASSING = ("08", "40", "53300", "55P03", "57P01", "57P02", "57P03")
_CONNECT_FAULTS = {
    "password authentication failed|no password supplied|SASL": "The user or password is wrong. Correct the URL",
    r"database .* does not exist|no such database": "There is no such database. Correct its name in the URL",
    "pg_hba|permission denied|not permitted|role .* does not exist": "The server does not let this user in",
    "certificate|SSL.*(required|not support)|not support SSL": "TLS failed. Check the URL's ssl options",
}


class Session:
    """A connection inside its transaction."""

    def __init__(self, connection: psycopg.Connection[Any], settings: str, cancelled: threading.Event) -> None:
        self.connection, self.settings, self._cancelled = connection, settings, cancelled

    def run(self, sql: str, params: Sequence[Any] | None = None, binary: bool = False) -> psycopg.Cursor[Any]:
        if self._cancelled.is_set():
            raise MantrixError("The run was cancelled.")
        return self.connection.execute(sql.encode(), params, binary=binary)

    def rows(self, sql: str, *params: Any) -> list[Any]:
        return self.run(sql, params or None).fetchall()

    def row(self, sql: str, *params: Any) -> Any:
        return self.rows(sql, *params)[0]


class Server:
    def __init__(self, name: str, url: str) -> None:
        self.name = name
        try:
            given = conninfo.conninfo_to_dict(re.sub(r"^postgres(ql)?\+\w+://", "postgresql://", url))
        except psycopg.Error:
            given = {}
        if not given or "@" in str(given.get("host", "")) or not re.fullmatch(r"[\d,]*", str(given.get("port", ""))):
            raise ProjectError(
                f"Connection {name}: the URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/DATABASE. "
                "Percent-encode characters such as @, / and % in the password."
            )
        defaults: dict[str, Any] = {"connect_timeout": 15, "application_name": "mantrix", "keepalives_idle": 30}
        self.conninfo = conninfo.make_conninfo("", **(defaults | given | {"client_encoding": "UTF8"}))
        self.location = _location(given)
        self._timeouts = {name: since for name, since in _TIMEOUTS.items() if name not in str(given.get("options"))}
        self._idle: list[psycopg.Connection[Any]] = []
        self._busy: dict[Callable[[], None], type[Exception]] = {}
        self._cancelled = threading.Event()
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def transaction(self, begin: str = READ_ONLY, then: Sequence[str] = ()) -> Iterator[Session]:
        """`then` are statements that may wait, and may chain another transaction to the first."""
        with self._lock:
            connection = self._idle.pop() if self._idle else None
        connection = connection or self._connect()
        try:
            with (
                self.explaining(),
                self.cancellable(functools.partial(connection.cancel_safe, timeout=5), psycopg.Error),
            ):
                version = connection.info.server_version // 10_000
                patience = [f"SET LOCAL {name} = 0" for name, since in self._timeouts.items() if version >= since]
                session = Session(connection, "; ".join([*patience, _LOCAL_SETTINGS]), self._cancelled)
                session.run("; ".join([begin, *(patience if then else ()), *then, session.settings]))
                yield session
                if session.run("COMMIT").statusmessage != "COMMIT" and begin != READ_ONLY:
                    raise TransientError(f"Connection {self.name}: the transaction was rolled back.")
        except BaseException as error:
            # Closing rolls back and frees the locks, in whatever state the connection was left.
            connection.close()
            if isinstance(error, TransientError):
                self.close()
            raise
        with self._lock:
            self._idle.append(connection)

    @contextlib.contextmanager
    def cancellable(self, cancel: Callable[[], None], failure: type[Exception]) -> Iterator[None]:
        """Leave it before closing the connection, so that `cancel` never meets a closed one."""
        with self._lock:
            self._busy[cancel] = failure
        try:
            yield
        finally:
            with self._lock:
                del self._busy[cancel]

    def abandon(self, session: Session) -> None:
        """Frees the connection of a failed transaction early."""
        with self._lock:
            session.connection.close()

    def cancel(self) -> None:
        self._cancelled.set()
        with self._lock:
            for cancel, failure in self._busy.items():
                with contextlib.suppress(failure):
                    cancel()

    @contextlib.contextmanager
    def explaining(self, subject: str = "") -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            diag = error.diag
            message = diag.message_primary or str(error).splitlines()[0]
            # The context and detail can quote whole rows, so only the names in them are passed on.
            copied = re.search(r"line \d+, column (.*?)(:|$)", diag.context or "")
            named = copied or re.match(r"Key \((.*?)\)=", diag.message_detail or "")
            column = diag.column_name or (named and named[1])
            place = (subject or f"Connection {self.name}") + (f", column {column}" if column else "")
            if error.sqlstate == "23503":
                raise _foreign_key_fault(f"{place}: {message}.", diag) from None
            cut = error.sqlstate is None and isinstance(error, psycopg.OperationalError)
            raise fault(place, message, "08006" if cut else error.sqlstate) from None

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def _connect(self) -> psycopg.Connection[Any]:
        try:
            connection = psycopg.connect(
                self.conninfo, autocommit=True, prepare_threshold=None, cursor_factory=psycopg.RawCursor
            )
        except psycopg.Error as error:
            said = " ".join(str(error).split("\n")[0].split()).rpartition("failed: ")[2]
            for pattern, meaning in _CONNECT_FAULTS.items():
                if re.search(pattern, str(error)):
                    raise MantrixError(f"Connection {self.name}: {meaning}. ({said})") from None
            raise TransientError(
                f"Connection {self.name}: cannot reach {self.location}. Check the host and port, and that the "
                f"server is running. ({said})"
            ) from None
        if (version := connection.info.server_version // 10_000) < _OLDEST_VERSION:
            connection.close()
            raise MantrixError(
                f"Connection {self.name}: the server is PostgreSQL {version}. Upgrade it to {_OLDEST_VERSION} or later."
            )
        return connection


def _location(given: dict[str, Any]) -> str:
    """A proxy for many tenants picks the server by the end of the user's name, or by an option that is no setting."""
    host = str(given.get("host", "localhost")).replace("127.0.0.1", "localhost")
    routing = {
        "tenant": given.get("user", "").partition(".")[2],
        "options": re.sub(r"-c\s*(\\.|\S)+", "", given.get("options", "")).strip(),
        "service": given.get("service"),
        "hostaddr": given.get("hostaddr"),
    }
    query = "&".join(f"{name}={value}" for name, value in routing.items() if value)
    database = given.get("dbname", given.get("user", ""))
    return f"postgres://{host}:{given.get('port', 5432)}/{database}{'?' if query else ''}{query}"


def _foreign_key_fault(text: str, diag: psycopg.errors.Diagnostic) -> MantrixError:
    table, constraint = quoting.name(diag.schema_name or "", diag.table_name or ""), diag.constraint_name or ""
    return MantrixError(
        f"{text} Deliver both tables in the same destination, and leave no row without its parent. If that is so, "
        "as in a cycle or when a parent is replaced, no order of writes suits the key. "
        f"Run: ALTER TABLE {table} ALTER CONSTRAINT {quoting.name(constraint)} DEFERRABLE"
    )


def fault(place: str, message: str, sqlstate: str | None) -> MantrixError:
    state, text = sqlstate or "", f"{place}: {message.rstrip('.')}."
    if "conflict with recovery" in message:
        return TransientError(f"{text} Turn on hot_standby_feedback on the standby, or read from the primary.")
    if state.startswith(_PASSING):
        return TransientError(text)
    if state in ("23505", "23P01"):
        return UniqueClashError(
            f"{text} Correct the model, or the row of the table that is in the way. "
            "If rows only trade values, make the constraint DEFERRABLE."
        )
    if state == "42501":
        return MantrixError(f"{text} Grant the connection's user that privilege.")
    if state == "57014" and "timeout" in message:
        return MantrixError(f"{text} Raise statement_timeout in the URL's options, or take it out.")
    return MantrixError(text)
