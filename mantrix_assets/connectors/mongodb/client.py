"""The driver's client, its errors in the product's words, and what the server knows about a collection."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any, TypeAlias
from urllib.parse import parse_qsl

from bson.errors import BSONError
from pymongo import MongoClient, errors
from pymongo.collection import Collection
from pymongo.uri_parser import split_options

from mantrix_assets.connectors.mongodb import MongoSettings
from mantrix_assets.connectors.mongodb.elements import CODEC
from mantrix_assets.errors import MantrixError, TransientError

Document: TypeAlias = dict[str, Any]

SYSTEM_DATABASES = {"admin", "config", "local"}
GRANT = "Grant the role read for a source, or readWrite for a destination."
_UNAUTHORIZED, _AUTHENTICATION_FAILED, _SNAPSHOT_TOO_OLD, _ATLAS_REFUSAL = 13, 18, 239, 8000
# Shutdowns, elections, killed cursors and snapshots that a change to the collection overtook.
_PASSING = {6, 7, 43, 89, 91, 112, 136, 175, 189, 237, 246, 262, 9001, 10107, 11600, 11601, 11602, 13435, 13436}


class Client:
    def __init__(self, name: str, settings: MongoSettings) -> None:
        self.name, self._settings = name, settings
        self._driver: MongoClient[Document] | None = None
        self._lock = threading.Lock()
        self.outlasts_snapshots = False
        """A read took longer than the server keeps its history, so the next attempt does without."""

    @property
    def hosts(self) -> str:
        _, _, rest = self._settings.url.reveal().partition("://")
        listed = rest.rpartition("@")[2].partition("/")[0].partition("?")[0].lower().split(",")
        return ",".join(sorted(host.removesuffix(":27017") for host in listed))

    @property
    def driver(self) -> MongoClient[Document]:
        with self._lock:
            if self._driver is None:
                self._driver = self._open()
            return self._driver

    @functools.cached_property
    def hello(self) -> Document:
        with self.explaining("the server", "hello"):
            return self.driver.admin.command("hello", read_preference=self.driver.read_preference)

    @property
    def is_sharded(self) -> bool:
        return self.hello.get("msg") == "isdbgrid"

    def _open(self) -> MongoClient[Document]:
        url = self._settings.url.reveal()
        given = {option.lower(): value for option, value in parse_qsl(url.partition("?")[2])}
        if given.get("w") == "0":
            raise MantrixError(f"Connection {self.name}: w=0 would hide failed writes. Remove it from the url.")
        # A checkpoint follows each write, so the write must outlast a crash or an election.
        defaults = {"w": "majority", "serverselectiontimeoutms": 10_000, "appname": "mantrix"}
        options: dict[str, Any] = {option: value for option, value in defaults.items() if option not in given}
        try:
            if url.startswith(("mongodb://", "mongodb+srv://")):
                if given:
                    # The client itself only warns of a mistyped option, and would then go without TLS, say.
                    split_options(url.partition("?")[2], warn=False)
                return MongoClient(url, maxPoolSize=self._settings.max_connections, **options)
        except (errors.PyMongoError, ValueError, OSError) as error:
            raise MantrixError(f"Connection {self.name}: the url cannot be used: {error}") from None
        raise MantrixError(f"Connection {self.name}: the url must start with mongodb:// or mongodb+srv://.")

    def close(self) -> None:
        with self._lock:
            if self._driver is not None:
                self._driver.close()
                self._driver = None

    def collection(self, name: str) -> Collection[Document]:
        database, _, collection = name.partition(".")
        try:
            return self.driver[database].get_collection(collection, CODEC)
        except errors.InvalidName:
            raise MantrixError(f"{name!r} is not a collection's name. Write database.collection.") from None

    def describe(self, name: str) -> Document | None:
        """The collection's `type`, `options` and `info`; None if there is no such collection."""
        collection = self.collection(name)
        with self.explaining(name, "listCollections"):
            found = collection.database.list_collections(filter={"name": collection.name})
            return next(map(dict, found), None)

    def names(self) -> list[str]:
        with self.explaining("the server", "listDatabases"):
            databases = self.driver.list_databases(nameOnly=True, authorizedDatabases=True)
            return sorted(
                f"{database}.{collection}"
                for database in {found["name"] for found in databases} - SYSTEM_DATABASES
                for collection in self.driver[database].list_collection_names(authorizedCollections=True)
                if not collection.startswith("system.")
            )

    def privileges(self) -> tuple[str | None, list[Document]]:
        """The user's name, which is None without a login, and what the user may do."""
        with self.explaining("the server", "connectionStatus"):
            status = self.driver.admin.command("connectionStatus", showPrivileges=True)["authInfo"]
        users = status["authenticatedUsers"]
        return users[0]["user"] if users else None, status.get("authenticatedUserPrivileges", [])

    @contextlib.contextmanager
    def explaining(self, subject: str, action: str) -> Iterator[None]:
        """Turns the driver's errors into ours. `action` is the privilege that the work needs."""
        where = f"Connection {self.name}"
        try:
            yield
        except errors.ServerSelectionTimeoutError as error:
            reason = str(error).partition(" (configured timeouts")[0].partition(", Timeout:")[0]
            raise TransientError(
                f"{where}: cannot reach MongoDB: {reason}. Check the url's host, port and options, "
                "and that the server is running."
            ) from None
        except errors.ConnectionFailure as error:
            reason = str(error).partition(", full error")[0]
            raise TransientError(f"{where} was cut while using {subject}: {reason}") from None
        except errors.OperationFailure as error:
            # The error's own text repeats the command, and with it the documents.
            raise self.refusal(subject, action, error.code, (error.details or {}).get("errmsg", "")) from None
        except (errors.PyMongoError, BSONError, OverflowError) as error:
            raise MantrixError(f"{where}, {subject}: {error}") from None

    def refusal(self, subject: str, action: str, code: int | None, message: str) -> MantrixError:
        where = f"Connection {self.name}"
        if code == _AUTHENTICATION_FAILED or (code == _ATLAS_REFUSAL and "auth" in message.lower()):
            return MantrixError(f"{where}: MongoDB refused the user or password. Check them, and the url's authSource.")
        if code == _UNAUTHORIZED and "requires authentication" in message:
            return MantrixError(f"{where}: MongoDB wants a login. Put a user and password in the url.")
        if code == _UNAUTHORIZED:
            return MantrixError(f"{where}: the user lacks the privilege {action} on {subject}. {GRANT}")
        if code == _SNAPSHOT_TOO_OLD:
            self.outlasts_snapshots = True
            return TransientError(f"{where}: the read of {subject} outlasted the server's snapshot.")
        kind = TransientError if code in _PASSING else MantrixError
        return kind(f"{where}, {subject}: {message} (MongoDB error {code})")
