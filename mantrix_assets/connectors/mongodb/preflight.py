"""Whether a collection can take what a model writes."""

import json
from collections.abc import Sequence
from dataclasses import dataclass

from mantrix_assets.connectors.destination import Plan
from mantrix_assets.connectors.mongodb.client import Client, Document
from mantrix_assets.connectors.mongodb.queries import is_plain
from mantrix_assets.errors import MantrixError

BINARY_ORDER = {"locale": "simple"}


@dataclass(frozen=True)
class KeyIndex:
    is_unique: bool
    collation: Document
    """A query uses the index only if it compares strings in the same way."""


def key_index(client: Client, name: str, key: Sequence[str]) -> KeyIndex | None:
    """The best of the indexes that find a document by its key."""
    if not all(map(is_plain, key)):
        return None
    with client.explaining(name, "listIndexes"):
        indexes = list(client.collection(name).list_indexes())
    found = []
    for index in indexes:
        fields, collation = list(index["key"]), dict(index.get("collation", BINARY_ORDER))
        is_ordered = all(not isinstance(kind, str) or kind == "hashed" for kind in index["key"].values())
        if not is_ordered or index.get("hidden") or "partialFilterExpression" in index:
            continue
        if (index.get("unique") or index["key"] == {"_id": 1}) and set(fields) <= set(key):
            found.append(KeyIndex(True, collation))
        # Under a looser collation, and with nothing to forbid it, a key could match another's document.
        elif set(fields[: len(key)]) == set(key) and collation == BINARY_ORDER:
            found.append(KeyIndex(False, collation))
    return max(found, key=lambda index: index.is_unique, default=None)


def require_key_index(client: Client, plan: Plan) -> KeyIndex:
    name = plan.table.name
    if odd := [field for field in plan.key if not is_plain(field)]:
        raise MantrixError(
            f"{name}: MongoDB cannot index the upsert key {odd[0]!r}, whose name has a dot or starts with $. "
            "Rename it in the model."
        )
    if found := key_index(client, name, plan.key):
        return found
    raise MantrixError(
        f"{name} has no index on the upsert key ({', '.join(plan.key)}), so each write would scan it. "
        f"Run `mantrix ddl --apply`, or in mongosh: {statement(name, create_index(name, plan.key))}"
    )


def require_privileges(client: Client, plan: Plan) -> None:
    user, privileges = client.privileges()
    if user is None:
        return
    database, _, collection = plan.table.name.partition(".")
    granted = {
        action
        for privilege in privileges
        if (resource := privilege["resource"]).get("anyResource")
        or (resource.get("db") in ("", database) and resource.get("collection") in ("", collection))
        for action in privilege["actions"]
    }
    needed = ["find", "insert", *["update"] * bool(plan.key), *["remove"] * (plan.deletes == "delete")]
    if "anyAction" not in granted and (lacking := [action for action in needed if action not in granted]):
        raise MantrixError(
            f"The user {user} lacks the privilege {', '.join(lacking)} on {plan.table.name}. "
            f"Grant the role readWrite on {database}."
        )


def create_index(name: str, key: Sequence[str]) -> Document:
    index = {"key": dict.fromkeys(key, 1), "name": "_".join([*key, "unique"]), "unique": True}
    return {"createIndexes": name.partition(".")[2], "indexes": [index]}


def statement(name: str, command: Document) -> str:
    """The command as mongosh takes it."""
    return f"db.getSiblingDB({json.dumps(name.partition('.')[0])}).runCommand({json.dumps(command)})"


def parse_statement(text: str) -> tuple[str, Document]:
    database, command = json.loads(f"[{text.removeprefix('db.getSiblingDB(')[:-1].replace(').runCommand(', ',', 1)}]")
    return database, command
