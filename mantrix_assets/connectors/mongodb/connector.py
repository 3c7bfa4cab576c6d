import contextlib
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from mantrix_assets.connectors.destination import Conversion, Field, Plan, Table, TableColumn
from mantrix_assets.connectors.mongodb import MongoSettings, preflight
from mantrix_assets.connectors.mongodb.client import GRANT, SYSTEM_DATABASES, Client, Document
from mantrix_assets.connectors.mongodb.conversion import target
from mantrix_assets.connectors.mongodb.reader import MongoReader
from mantrix_assets.connectors.mongodb.writer import MongoWriter
from mantrix_assets.connectors.source import Stream
from mantrix_assets.errors import MantrixError, MissingTableError, suggest
from mantrix_assets.project.connections import Connection


class MongoSnapshot:
    """On a replica set or a sharded cluster, every query reads at one cluster time."""

    def __init__(self, client: Client, scratch: Path) -> None:
        self._client, self._scratch = client, scratch
        self._concern: Document | None = None
        self._lock = threading.Lock()

    def reader(self, stream: Stream) -> MongoReader:
        described = self._client.describe(stream.name)
        if described is None:
            raise MantrixError(f"There is no collection {stream.name}. {suggest(stream.name, self._client.names())}")
        # The server keeps no history of these.
        is_current_only = described["options"].get("capped") or described["type"] == "timeseries"
        options = {} if is_current_only else self._options(stream.name)
        return MongoReader(self._client, stream, described, options, self._scratch)

    def _options(self, name: str) -> Document:
        client, collection = self._client, self._client.collection(name)
        with self._lock, client.explaining(name, "find"):
            if self._concern is None:
                concern = {}
                has_history = "setName" in client.hello or client.is_sharded
                is_wanted = collection.read_concern.level in (None, "snapshot") and not client.outlasts_snapshots
                if has_history and is_wanted:
                    nothing = {
                        "find": collection.name,
                        "filter": {"$expr": False},
                        "readConcern": {"level": "snapshot"},
                    }
                    reply = collection.database.command(nothing, read_preference=collection.read_preference)
                    concern = {"level": "snapshot", "atClusterTime": reply["cursor"]["atClusterTime"]}
                self._concern = concern
            return {"readConcern": self._concern} if self._concern else {}


class MongoConnector:
    transactional = False

    def __init__(self, connection: Connection) -> None:
        assert isinstance(connection.settings, MongoSettings)
        self._client = Client(connection.name, connection.settings)

    @property
    def location(self) -> str:
        return f"mongodb://{self._client.hosts}"

    def test(self) -> str:
        client = self._client
        user, privileges = client.privileges()
        with client.explaining("the server", "buildInfo"):
            build, hello = client.driver.server_info(), client.hello
        if build["versionArray"] < [5]:
            raise MantrixError(f"Connection {client.name}: MongoDB {build['version']} is too old. Use 5.0 or later.")
        names = client.names()
        shape = "sharded cluster" if client.is_sharded else "standalone"
        shape = f"replica set {hello['setName']}" if "setName" in hello else shape
        found = f"MongoDB {build['version']} ({shape}) with {len(names):,} collections"
        if user is None:
            return f"{found}; the server asks for no login."
        may = {
            verb: sorted(
                {
                    each["resource"].get("db") or "every database"
                    for each in privileges
                    if {action, "anyAction"} & set(each["actions"])
                    and not each["resource"].get("collection", "").startswith("system.")
                }
                - SYSTEM_DATABASES
            )
            for verb, action in (("read", "find"), ("write", "insert"))
        }
        if not may["read"]:
            raise MantrixError(
                f"Connection {client.name}: the user {user} lacks the privilege to read any database. {GRANT}"
            )
        reads, writes = (", ".join(databases) or "nothing" for databases in may.values())
        return f"{found}; {user} may read {reads} and write {writes}."

    def close(self) -> None:
        self._client.close()

    def discover(self) -> Sequence[str]:
        return self._client.names()

    @contextlib.contextmanager
    def snapshot(self, scratch: Path) -> Iterator[MongoSnapshot]:
        yield MongoSnapshot(self._client, scratch)

    def table(self, name: str) -> Table:
        described = self._client.describe(name)
        if described is None:
            raise MissingTableError(f"There is no collection {name}. Create it with `mantrix ddl --apply`.")
        kind = "capped collection" if described["options"].get("capped") else described["type"]
        if kind != "collection":
            raise MantrixError(f"{name} is a {kind}, which cannot hold a model's rows. Use an ordinary collection.")
        return Table(name, None, None, ("_id",), shape=bytes(described["info"].get("uuid", b"")).hex())

    def convert(self, field: Field, table: Table, column: TableColumn) -> Conversion:
        return target(field).conversion

    def check(self, plan: Plan) -> Sequence[str]:
        preflight.require_privileges(self._client, plan)
        if plan.key:
            preflight.require_key_index(self._client, plan)
        return []

    @contextlib.contextmanager
    def transaction(self, plans: Sequence[Plan]) -> Iterator[Sequence[MongoWriter]]:
        """Each write stands as soon as it is made. The next run's diff completes a delivery that was cut."""
        yield [MongoWriter(self._client, plan) for plan in plans]

    def ddl(self, name: str, fields: Sequence[Field], key: Sequence[str]) -> Sequence[str]:
        exists = self._client.describe(name) is not None
        commands: list[Document] = [] if exists else [{"create": name.partition(".")[2]}]
        if key and "_id" not in key and not (exists and preflight.key_index(self._client, name, key)):
            commands.append(preflight.create_index(name, key))
        return [preflight.statement(name, command) for command in commands]

    def apply(self, statements: Sequence[str]) -> None:
        for database, command in map(preflight.parse_statement, statements):
            with self._client.explaining(database, "createCollection or createIndex"):
                self._client.driver[database].command(command)
