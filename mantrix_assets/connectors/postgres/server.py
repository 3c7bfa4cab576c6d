"""Connections to one database. All work happens inside a transaction, with local settings and no prepared
statements, so that a transaction-mode pooler can stand in front."""

import contextlib
import re
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import psycopg
from psycopg import conninfo

from mantrix_assets.errors import MantrixError, ProjectError, TransientError, UniqueClashError

# How values are spelled as text must not depend on the server's defaults.
LOCAL_SETTINGS = """
    SET LOCAL client_encoding = 'UTF8'; SET LOCAL TimeZone = 'UTC'; SET LOCAL DateStyle = 'ISO, YMD';
    SET LOCAL IntervalStyle = 'postgres'; SET LOCAL extra_float_digits = 3; SET LOCAL bytea_output = 'hex';
    SET LOCAL standard_conforming_strings = on; SET LOCAL array_nulls = on; SET LOCAL jit = off;
    SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL cursor_tuple_fraction = 1
"""
READ_ONLY = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

_PASSING = ("08", "40", "53300", "55P03", "57P01", "57P02", "57P03")
_CONNECT_FAULTS = {
    "password authentication failed|no password supplied|SASL": "The user or password is wrong. Correct the URL",
    r"database .* does not exist|no such database": "There is no such database. Correct its name in the URL",
    "pg_hba|permission denied|not permitted|role .* does not exist": "The server does not let this user in",
    "certificate|SSL.*(required|not support)|not support SSL": "TLS failed. Check the URL's ssl options",
}


class Session:
    """A connection inside its transaction."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self.connection = connection

    def run(self, sql: str, params: Sequence[Any] | None = None, binary: bool = False) -> psycopg.Cursor[Any]:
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
        host = str(given.get("host", "localhost")).replace("127.0.0.1", "localhost")
        self.location = f"postgres://{host}:{given.get('port', 5432)}/{given.get('dbname', given.get('user', ''))}"
        self._idle: list[psycopg.Connection[Any]] = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def transaction(self, begin: str = READ_ONLY) -> Iterator[Session]:
        with self._lock:
            connection = self._idle.pop() if self._idle else None
        connection = connection or self._connect()
        try:
            with self.explaining():
                session = Session(connection)
                session.run(f"{begin}; {LOCAL_SETTINGS}")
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
            cut = error.sqlstate is None and isinstance(error, psycopg.OperationalError)
            raise fault(place, message, "08006" if cut else error.sqlstate) from None

    def close(self) -> None:
        with self._lock:
            while self._idle:
                self._idle.pop().close()

    def _connect(self) -> psycopg.Connection[Any]:
        try:
            return psycopg.connect(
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


def fault(place: str, message: str, sqlstate: str | None) -> MantrixError:
    state, text = sqlstate or "", f"{place}: {message.rstrip('.')}."
    if "conflict with recovery" in message:
        return TransientError(f"{text} Turn on hot_standby_feedback on the standby, or read from the primary.")
    if state.startswith(_PASSING):
        return TransientError(text)
    if state in ("23505", "23P01"):
        return UniqueClashError(f"{text} Correct the model, or the row of the table that is in the way.")
    if state == "42501":
        return MantrixError(f"{text} Grant the connection's user that privilege.")
    if state == "23503":
        return MantrixError(f"{text} Deliver the related table in the same destination, or filter these rows out.")
    return MantrixError(text)
