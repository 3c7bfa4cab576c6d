import contextlib
import itertools
import subprocess
from decimal import Decimal
from urllib.parse import quote

import pymongo
from bson import Decimal128

from mantrix_assets_tests.servers import data_folder, free_port, install, unprivileged, wait_until

PACKAGE = ("mongodb", "mongodb=8")
PASSWORD = "test-owner-4711"
# Test commands let a test make the server fail at a chosen moment.
FOR_TESTS = (
    "--wiredTigerCacheSizeGB=0.5",
    "--setParameter=enableTestCommands=1",
    "--setParameter=diagnosticDataCollectionEnabled=false",
)


class MongoServer:
    def __init__(self, folder, replica_set, settings):
        self.bin = install(*PACKAGE)
        self.folder, self.replica_set, self.settings, self.port = folder, replica_set, settings, free_port()
        self.client = pymongo.MongoClient(self.url_for("owner", PASSWORD), tz_aware=True)
        self._numbers = itertools.count()

    def url_for(self, user, password):
        options = "?replicaSet=tests" if self.replica_set else ""
        return f"mongodb://{user}:{quote(password, safe='')}@127.0.0.1:{self.port}/{options}"

    def start(self):
        options = [f"--port={self.port}", "--bind_ip=127.0.0.1", "--nounixsocket", "--dbpath=.", "--auth"]
        if self.replica_set:
            options += ["--replSet=tests", "--keyFile=key"]
        with open(self.folder / "log", "ab") as log:
            command = [self.bin / "mongod", *options, *self.settings]
            self.process = subprocess.Popen(command, stdout=log, cwd=self.folder, **unprivileged())
        wait_until(lambda: self._anonymous("hello"), "MongoDB")

    def set_up(self):
        if self.replica_set:
            member = {"_id": 0, "host": f"127.0.0.1:{self.port}"}
            self._anonymous("replSetInitiate", {"_id": "tests", "members": [member]})
            wait_until(lambda: self._anonymous("hello")["isWritablePrimary"], "a primary")
        self._anonymous("createUser", "owner", pwd=PASSWORD, roles=["root"])

    def _anonymous(self, *command, **options):
        with pymongo.MongoClient("127.0.0.1", self.port, directConnection=True, serverSelectionTimeoutMS=200) as client:
            return client.admin.command(*command, **options)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def database(self):
        return MongoDatabase(self, f"db{next(self._numbers)}")


class MongoDatabase:
    type = "mongodb"
    sees_every_edit = has_fingerprint = False

    def __init__(self, server, name):
        self.server, self.name = server, name
        self.url = server.url_for("owner", PASSWORD)
        self.settings = {"url": self.url}
        self.db = server.client[name]

    def __getitem__(self, collection):
        return self.db[collection]

    def documents(self, collection, hide_id=False):
        return list(self.db[collection].find({}, {"_id": 0} if hide_id else None).sort("_id"))

    def create(self, table, columns, key):
        collection = self.db.create_collection(table)
        if key:
            collection.create_index(list(key), unique=True)
        return f"{self.name}.{table}"

    def insert(self, table, rows):
        self.db[table].insert_many(map(_as_bson, rows))

    def update(self, table, where, values):
        self.db[table].update_many(_as_bson(where), {"$set": _as_bson(values)})

    def delete(self, table, where):
        self.db[table].delete_many(_as_bson(where))

    def select(self, table, columns):
        rows = ([document.get(name) for name in columns] for document in self.db[table].find())
        return [tuple(each.to_decimal() if isinstance(each, Decimal128) else each for each in row) for row in rows]

    def drop(self):
        self.server.client.drop_database(self.name)


def _as_bson(row):
    return {name: Decimal128(value) if isinstance(value, Decimal) else value for name, value in row.items()}


@contextlib.contextmanager
def mongodb_server(replica_set=False, settings=FOR_TESTS):
    with data_folder("mongodb") as folder:
        write_key = ["sh", "-c", "umask 077; echo keyOfTheTestSet > key"]
        subprocess.run(write_key, check=True, cwd=folder, **unprivileged())
        server = MongoServer(folder, replica_set, settings)
        try:
            server.start()
            server.set_up()
            yield server
        finally:
            server.client.close()
            server.stop()
