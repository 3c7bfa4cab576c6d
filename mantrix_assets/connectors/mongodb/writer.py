"""Reads a collection back, and writes the rows that differ."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from bson.raw_bson import RawBSONDocument
from pymongo import ReadPreference, UpdateMany, UpdateOne
from pymongo.errors import BulkWriteError
from pymongo.read_concern import ReadConcern

from mantrix_assets.background import consume
from mantrix_assets.connectors.destination import Plan, Rows
from mantrix_assets.connectors.mongodb import queries
from mantrix_assets.connectors.mongodb.client import Client, Document
from mantrix_assets.connectors.mongodb.conversion import target
from mantrix_assets.connectors.mongodb.elements import Buffer, Kind
from mantrix_assets.connectors.mongodb.encoding import documents, encode, objects, raw_documents
from mantrix_assets.connectors.mongodb.pages import Page, pages
from mantrix_assets.connectors.mongodb.preflight import BINARY_ORDER, KeyIndex, require_key_index
from mantrix_assets.connectors.mongodb.readback import read_back
from mantrix_assets.connectors.mongodb.replies import aggregate
from mantrix_assets.errors import MantrixError, TransientError, UniqueClashError

_DUPLICATE_KEY, _IMMUTABLE_FIELD, _FAILED_VALIDATION = 11000, 66, 121
_LARGEST_DOCUMENT = 16 * 2**20
# A document's length, its terminator and the `_id` that the server may add.
_ENVELOPE = 22
_ROWS_AT_ONCE = 20_000


class MongoWriter:
    def __init__(self, client: Client, plan: Plan) -> None:
        self._client, self._plan, self._name = client, plan, plan.table.name
        # Whatever the url prefers for reading, a diff against a lagging member would skip rows.
        self._collection = client.collection(self._name).with_options(
            read_preference=ReadPreference.PRIMARY, read_concern=ReadConcern("local")
        )
        self._targets = {each.column.name: target(each.field) for each in plan.assignments}
        self._key = {name: self._targets[name].scalar for name in plan.key}
        self._index = require_key_index(client, plan) if plan.key else KeyIndex(True, BINARY_ORDER)

    def fingerprint(self) -> None:
        return None

    def is_empty(self) -> bool:
        with self._client.explaining(self._name, "find"):
            return self._collection.find_one({}, {"_id": 1}) is None

    def read(self, keys: pa.Table | None = None) -> Iterator[pa.RecordBatch]:
        names = [each.column.name for each in self._plan.assignments if not each.is_stamp]
        for found in [{}] if keys is None else queries.having(keys, self._key):
            pipeline = [{"$match": found}, queries.only(names)]
            replies = aggregate(self._client, self._collection, pipeline, {"collation": self._index.collation})
            for page in pages(self._name, replies, len(names)):
                yield pa.record_batch(
                    {name: read_back(page, name, self._targets[name], name in self._key) for name in names}
                )

    def respell(self, column: str, values: pa.Array) -> pa.Array:
        wanted = self._targets[column]
        spelled = [pa.nulls(0, pa.string())]
        for batch in pa.table({column: values}).to_batches(_ROWS_AT_ONCE):
            if len(batch):
                buffer = Buffer(b"".join(documents([encode(column, batch[column], wanted.scalar)]).to_pylist()))
                spelled.append(read_back(Page(self._name, buffer, buffer.documents), column, wanted, False))
        return pa.concat_arrays(spelled)

    def upsert(self, inserts: Rows, updates: Rows) -> tuple[int, int]:
        counts = [(0, 0)]
        # Updates go first, since one may free a unique value that an insert takes.
        for batch in _cut(updates):
            result = self._bulk(self._updates(batch, self._index.collation), batch, "update")
            counts.append((result["nUpserted"], result["nModified"]))
        encoded = ((self._documents(batch), batch) for batch in _cut(inserts))
        consume(lambda each: counts.append(self._insert(*each)), encoded)
        inserted, updated = map(sum, zip(*counts, strict=True))
        return inserted, updated

    def delete(self, keys: Rows) -> int:
        deleted = 0
        for batch in _cut(keys):
            for found in queries.having(pa.Table.from_batches([batch]), self._key):
                with self._client.explaining(self._name, "remove"):
                    deleted += self._collection.delete_many(found, collation=self._index.collation).deleted_count
        return deleted

    def _elements(self, batch: pa.RecordBatch, names: Iterable[str]) -> list[pa.Array]:
        try:
            return [
                encode(name, batch[name], self._targets[name].scalar, self._targets[name].writes_nulls)
                for name in names
            ]
        except MantrixError as error:
            raise MantrixError(f"{self._name}: {error}") from None

    def _documents(self, batch: pa.RecordBatch) -> list[RawBSONDocument]:
        names = batch.schema.names
        elements = self._elements(batch, names)
        for name, encoded in zip(names, elements, strict=True):
            if name in self._key and self._key[name] is None:
                arrays = pc.starts_with(encoded, bytes([Kind.array]))
                if (row := pc.index(arrays, True).as_py()) >= 0:
                    raise MantrixError(
                        f"{self._name}: the key {name!r} of {self._row(batch, row)} is an array, which "
                        "MongoDB matches by any of its items. Cast it to text in the model."
                    )
        if not self._index.is_unique and "_id" not in names:
            # Two runs that insert the same key then collide on `_id`, and the second updates instead.
            keys = documents(self._elements(batch, sorted(self._key))).to_pylist()
            ids = [hashlib.blake2b(key, digest_size=12).hexdigest() for key in keys]
            elements.insert(0, encode("_id", pa.array(ids), Kind.objectId))
        sizes = np.sum([pc.binary_length(encoded).to_numpy() for encoded in elements], axis=0) + _ENVELOPE
        if sizes.max() > _LARGEST_DOCUMENT:
            raise MantrixError(
                f"{self._name}: {self._row(batch, int(sizes.argmax()))} is larger than the 16 MB that a "
                "document may be. Shorten or leave out its largest column."
            )
        return raw_documents(elements)

    def _insert(self, encoded: list[RawBSONDocument], batch: pa.RecordBatch) -> tuple[int, int]:
        with self._client.explaining(self._name, "insert"):
            try:
                self._collection.insert_many(encoded, ordered=False)
                return len(batch), 0
            except BulkWriteError as error:
                result = error.details
        taken = [failure["index"] for failure in result["writeErrors"] if failure["code"] == _DUPLICATE_KEY]
        if not self._key or len(taken) < len(result["writeErrors"]) or result["writeConcernErrors"]:
            raise self._failure(result, batch, "insert", skip_clashes=bool(self._key))
        # Another run may have inserted these since the collection was read. If instead they clash with a
        # different key, or with one that only a collation holds equal, this fails too.
        again = batch.take(taken)
        second = self._bulk(self._updates(again, BINARY_ORDER, upsert=True), again, "update")
        return result["nInserted"] + second["nUpserted"], second["nModified"]

    def _updates(
        self, batch: pa.RecordBatch, collation: Document, upsert: bool = False
    ) -> list[UpdateOne | UpdateMany]:
        names = [name for name in batch.schema.names if name not in self._key]
        values = raw_documents(self._elements(batch, names) or [pa.repeat(b"", len(batch))])
        absent = {name: batch[name].is_null().to_pylist() for name in names if not self._targets[name].writes_nulls}
        absent = {name: rows for name, rows in absent.items() if any(rows)}
        update = UpdateOne if self._index.is_unique else UpdateMany
        return [
            update(
                {name: {"$eq": value} for name, value in key.items()},
                # `$set` would read a dotted name as a path, and would merge a document into the old one.
                [
                    {"$replaceWith": {"$mergeObjects": ["$$ROOT", {"$literal": values[row]}]}},
                    *queries.without([name for name, rows in absent.items() if rows[row]]),
                ],
                upsert=upsert,
                collation=collation,
            )
            for row, key in enumerate(objects(self._elements(batch, self._key)))
        ]

    def _bulk(
        self, requests: Sequence[UpdateOne | UpdateMany], batch: pa.RecordBatch, action: str
    ) -> Mapping[str, Any]:
        with self._client.explaining(self._name, action):
            try:
                return self._collection.bulk_write(requests, ordered=False).bulk_api_result
            except BulkWriteError as error:
                raise self._failure(error.details, batch, action) from None

    def _failure(
        self, result: Mapping[str, Any], batch: pa.RecordBatch, action: str, skip_clashes: bool = False
    ) -> MantrixError:
        failures = [each for each in result["writeErrors"] if not (skip_clashes and each["code"] == _DUPLICATE_KEY)]
        if not failures:
            reason = result["writeConcernErrors"][0]["errmsg"]
            return TransientError(f"{self._name}: MongoDB could not confirm the write: {reason}")
        failure = failures[0]
        where = f"{self._name}: {self._row(batch, failure['index'])}"
        if failure["code"] == _DUPLICATE_KEY:
            fields = ", ".join(failure.get("keyPattern", ()))
            return UniqueClashError(
                f"{where} clashes with another document on the unique index over ({fields}). "
                "Make the values distinct under that index's collation, or remove the other document."
            )
        if failure["code"] == _IMMUTABLE_FIELD:
            return MantrixError(
                f"{where} would get another _id, which MongoDB forbids. Make _id the upsert key, "
                "or leave it out of the model."
            )
        if failure["code"] == _FAILED_VALIDATION:
            fields = ", ".join(dict.fromkeys(_faulted_fields(failure.get("errInfo"))))
            return MantrixError(
                f"{where} fails the collection's validator{fields and f' in {fields}'}. "
                "Correct the model, or change the validator."
            )
        return self._client.refusal(where, action, failure["code"], failure["errmsg"])

    def _row(self, batch: pa.RecordBatch, row: int) -> str:
        key = ", ".join(f"{name} = {batch[name][row]}".strip() for name in self._key)
        return f"the row with {key}" if key else "a row"


def _cut(rows: Rows) -> Iterator[pa.RecordBatch]:
    for batch in rows.batches:
        for first in range(0, len(batch), _ROWS_AT_ONCE):
            yield batch.slice(first, _ROWS_AT_ONCE)


def _faulted_fields(report: Any) -> Iterator[str]:
    """The names in a validator's report, which also holds values that must not be shown."""
    if isinstance(report, list):
        for part in report:
            yield from _faulted_fields(part)
    elif isinstance(report, dict):
        if "propertyName" in report:
            yield report["propertyName"]
        yield from report.get("missingProperties", ())
        yield from report.get("additionalProperties", ())
        for part in ("details", "schemaRulesNotSatisfied", "propertiesNotSatisfied"):
            yield from _faulted_fields(report.get(part))
