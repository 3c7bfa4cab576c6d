"""Filters and expressions in which a field's name is never a path, and a value is never an operator."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
from bson import json_util
from bson.errors import BSONError

from mantrix_assets.connectors.mongodb.client import Document
from mantrix_assets.connectors.mongodb.elements import Kind
from mantrix_assets.connectors.mongodb.encoding import JSON_OPTIONS, encode, objects
from mantrix_assets.errors import ProjectError

# A command may not exceed 16 MB, and the server plans a long `$or` slowly.
_LISTED_KEYS, _ALTERNATIVES, _KEY_BYTES = 20_000, 500, 4 * 2**20


def is_plain(name: str) -> bool:
    """The query language reads it as one top-level field."""
    return bool(name) and "." not in name and not name.startswith("$")


def value_of(name: str) -> Any:
    return f"${name}" if is_plain(name) else {"$getField": {"field": {"$literal": name}, "input": "$$ROOT"}}


def compare(name: str, operator: str, value: Any) -> Document:
    if is_plain(name):
        return {name: {operator: value}}
    return {"$expr": {operator: [value_of(name), {"$literal": value}]}}


def has_field(name: str) -> Document:
    return {"$expr": {"$ne": [{"$type": value_of(name)}, "missing"]}}


def has_field_like(name: str) -> Document:
    alike = {"$regexMatch": {"input": "$$this.k", "regex": f"^{re.escape(name)}$", "options": "i"}}
    return {"$expr": {"$anyElementTrue": {"$map": {"input": {"$objectToArray": "$$ROOT"}, "in": alike}}}}


def without(names: Iterable[str]) -> list[Document]:
    """Stages that drop these fields."""
    plain = sorted(filter(is_plain, names))
    return [{"$unset": plain}] * bool(plain) + [
        {"$replaceWith": {"$unsetField": {"field": {"$literal": name}, "input": "$$ROOT"}}}
        for name in sorted(set(names) - set(plain))
    ]


def only(names: Sequence[str]) -> Document:
    """A stage that keeps these fields and `_id`."""
    if all(map(is_plain, names)):
        return {"$project": dict.fromkeys(names, 1)}
    wanted = {"$in": ["$$this.k", {"$literal": ["_id", *names]}]}
    return {"$replaceWith": {"$arrayToObject": {"$filter": {"input": {"$objectToArray": "$$ROOT"}, "cond": wanted}}}}


def having(keys: pa.Table, scalars: Mapping[str, Kind | None]) -> Iterator[Document]:
    """Filters that between them find the documents with these keys."""
    (first, scalar), *others = scalars.items()
    # In a list, a regular expression is a pattern and a document may be taken for an operator.
    can_list = not others and scalar is not None and is_plain(first)
    fitting = _KEY_BYTES * len(keys) // max(1, keys.select(list(scalars)).nbytes)
    size = max(1, min(_LISTED_KEYS if can_list else _ALTERNATIVES, fitting))
    for batch in keys.combine_chunks().to_batches(size):
        if not len(batch):
            continue
        rows = objects([encode(name, batch[name], kind) for name, kind in scalars.items()])
        if can_list:
            yield {first: {"$in": [row[first] for row in rows]}}
        else:
            yield {"$or": [{"$and": [compare(name, "$eq", row[name]) for name in row]} for row in rows]}


def parse_filter(stream: str, text: str) -> Document:
    try:
        found = json_util.loads(text, json_options=JSON_OPTIONS)
    except (ValueError, TypeError, ArithmeticError, BSONError) as error:
        problem = str(error)
    else:
        if isinstance(found, dict):
            return found
        problem = "it is not an object"
    raise ProjectError(
        f"{stream}: `where` is not a MongoDB filter in Extended JSON ({problem}). "
        """Write it in quotes, like '{"status": {"$ne": "draft"}}'."""
    )
