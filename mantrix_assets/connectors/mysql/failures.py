"""The server's errors and warnings, as errors that say what to do and quote no row."""

import contextlib
import re
import ssl
from collections.abc import Iterator

import pymysql

from mantrix_assets.errors import MantrixError, TransientError, UniqueClashError

DUPLICATE = 1062
NO_PARENT = 1452
HAS_CHILDREN = 1451
DENIED = (1044, 1142, 1143, 1227, 1370)
_LOCKED, _DEADLOCK, _TABLE_CHANGED, _UNREACHABLE = 1205, 1213, 1412, 2003
_TOO_MANY_CONNECTIONS = (1040, 1203, 1226)
_CUT = (0, 1053, 1158, 1159, 1160, 1161, 1317, 1927, 2006, 2013, 4031)
_DOES_NOT_FIT = (1264, 1265, 1292, 1366, 1406, 1416, 3140, 3157, 3643, 3988, 6138)
_ADVICE = {
    1045: "Check the user and password in the url, and whether the account requires TLS.",
    1049: "Create it, or correct the url.",
    1153: "Raise the server's max_allowed_packet.",
    2026: "Turn TLS on at the server, or change ssl-mode in the url.",
    3024: "Raise the server's max_execution_time.",
    _UNREACHABLE: "Check the host and port in the url, and that the server is running.",
    _LOCKED: "Another session holds a lock on the table.",
    NO_PARENT: "Deliver the parent rows too, or leave these rows out of the model.",
    HAS_CHILDREN: "Remove the child rows too, or set `deletes` to `keep` or `mark`.",
    **dict.fromkeys((1290, 1792, 1836), "Connect to a server that takes writes."),
    **dict.fromkeys(DENIED, "Grant the account that privilege."),
    **dict.fromkeys(_TOO_MANY_CONNECTIONS, "Lower the connection's max_connections."),
    **dict.fromkeys(_DOES_NOT_FIT, "Change the value in the model, or the table's column."),
}


class ServerError(MantrixError):
    def __init__(self, message: str, code: int) -> None:
        super().__init__(message)
        self.code = code


def failure(where: str, code: int, message: str) -> MantrixError:
    if code == DUPLICATE:
        key = message.rpartition(" for key ")[2]
        return UniqueClashError(
            f"{where}: a row collides with another on the unique key {key}. Text is compared under the "
            "column's collation, which may ignore case, accents and trailing spaces. Make the values "
            "distinct in the model, remove the other row, or give the column a binary collation."
        )
    message = re.sub(r"(?s)(value): '.*'( for column)", r"\1\2", message)
    message = re.sub(r" at row \d+", "", message).rstrip(".")
    text = f"{where}: {message} (MySQL error {code}). {_ADVICE.get(code, '')}".rstrip()
    if code in (_LOCKED, _DEADLOCK, _TABLE_CHANGED, _UNREACHABLE, *_TOO_MANY_CONNECTIONS, *_CUT):
        return TransientError(text)
    return ServerError(text, code)


@contextlib.contextmanager
def explained(where: str) -> Iterator[None]:
    try:
        yield
    except pymysql.MySQLError as error:
        cause = getattr(error, "original_exception", None)
        if isinstance(cause, ssl.SSLCertVerificationError):
            raise MantrixError(
                f"{where}: the server's certificate is not trusted: {cause.verify_message.rstrip('.')}. "
                "Check the host and ssl-ca in the url."
            ) from None
        code, message = error.args[:2] if len(error.args) > 1 else (0, str(error))
        raise failure(where, code, message or "The connection was lost") from None
