"""Reads back and writes one Airtable table. There is no transaction, so every write can be repeated."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from decimal import Decimal
from typing import Any

import pyarrow as pa
from pyairtable import formulas

from mantrix_assets.connectors.airtable.base import PAGE, READ_SCOPE, WRITE_SCOPE, Base
from mantrix_assets.connectors.airtable.cells import WRITABLE
from mantrix_assets.connectors.destination import Plan, Rows
from mantrix_assets.connectors.http.client import HttpError, chunks
from mantrix_assets.connectors.http.columns import MISFIT, Record
from mantrix_assets.errors import MantrixError, TransientError

Key = tuple[Any, ...]


class TableWriter:
    def __init__(self, base: Base, table: Record, plan: Plan) -> None:
        self._base, self._key = base, plan.key
        self._id, self._name = table["id"], table["name"]
        self._table = base.table(self._id)
        self._fields = {field["name"]: field for field in table["fields"]}
        self._compared = [a.column.name for a in plan.assignments if not a.is_stamp]
        self._records: dict[Key, str] = {}
        self._keys: dict[str, Key] = {}

    def fingerprint(self) -> None:
        return None

    def is_empty(self) -> bool:
        with self._naming(READ_SCOPE):
            return next(self._base.records(self._id, self._ids(self._key), limit=1), None) is None

    def read(self, keys: pa.Table | None = None) -> Iterator[pa.RecordBatch]:
        schema = pa.schema([(name, WRITABLE[self._fields[name]["type"]].arrow) for name in self._compared])
        with self._naming(READ_SCOPE):
            rows = self._rows(self._compared, None if keys is None else keys.to_pylist())
            for some in chunks(rows, 10 * PAGE):
                yield pa.RecordBatch.from_pylist(some, schema)

    def upsert(self, inserts: Rows, updates: Rows) -> tuple[int, int]:
        """A known record is written by its id. A new one is merged, so a repeated request adds nothing."""
        inserted = updated = 0
        with self._naming(WRITE_SCOPE):
            rows = itertools.chain(self._located(updates), ((None, row) for row in _each(inserts)))
            for some in chunks(rows, self._base.api.MAX_RECORDS_PER_REQUEST):
                records = [self._record(id, row) for id, row in some]
                with self._noticing_deletions([id for id, _ in some if id]):
                    result = self._table.batch_upsert(records, self._ids(self._key), typecast=False)
                if len(result["records"]) != len(some):
                    raise MantrixError("Airtable did not confirm every record that it was sent. Run again.")
                for (_, row), record in zip(some, result["records"], strict=True):
                    self._confirm(row, dict(record))
                inserted += len(result["createdRecords"])
                updated += len(some) - len(result["createdRecords"])
        return inserted, updated

    def delete(self, keys: Rows) -> int:
        deleted = 0
        with self._naming(WRITE_SCOPE):
            ids = (id for id, _ in self._located(keys, must_exist=False) if id)
            for some in chunks(ids, self._base.api.MAX_RECORDS_PER_REQUEST):
                with self._noticing_deletions(some):
                    deleted += len(self._table.batch_delete(some))
                for id in some:
                    del self._records[self._keys.pop(id)]
        return deleted

    def _naming(self, scope: str) -> AbstractContextManager[None]:
        return self._base.client.naming(f"Airtable table {self._name!r}", scope)

    def _ids(self, names: Iterable[str]) -> list[str]:
        return [self._fields[name]["id"] for name in names]

    def _key_of(self, row: Record) -> Key:
        return tuple(row[name] for name in self._key)

    def _rows(self, names: Sequence[str], keys: Sequence[Record] | None) -> Iterator[Record]:
        """Rows that have a whole key, each once. A record without one is not the model's to touch."""
        conditions = [self._condition(key) for key in keys or () if None not in self._key_of(key)]
        if keys is None or any(condition is None for condition in conditions):
            records = self._base.records(self._id, self._ids(names))
        else:
            records = self._base.matching(self._id, self._ids(names), [c for c in conditions if c])
        seen = set()
        for record in records:
            row = {name: self._held(name, record) for name in names}
            id, key = record["id"], self._key_of(row)
            if None in key or id in seen:
                continue
            seen.add(id)
            if self._records.setdefault(key, id) != id:
                raise MantrixError(
                    f"the records {self._records[key]} and {id} have the same {' and '.join(self._key)}, so "
                    "there is no telling which to write. Delete or change one of them in Airtable."
                )
            self._keys[id] = key
            yield row

    def _condition(self, key: Record) -> formulas.Formula | None:
        """A formula that the key's record meets, or None if no part of the key can be put in one."""
        parts = []
        for name in self._key:
            field, value = self._fields[name], key[name]
            cell = formulas.Field(field["id"])
            if field["type"] == "date":
                parts.append(formulas.EQ(formulas.DATESTR(cell), value.isoformat()))
            elif field["type"] == "number":
                # A formula takes no exponent.
                parts.append(formulas.EQ(cell, formulas.Formula(format(Decimal(repr(value)), "f"))))
            elif field["type"] != "multipleSelects" and value.isprintable():
                parts.append(formulas.EQ(cell, value))
        return formulas.AND(*parts) if parts else None

    def _located(self, rows: Rows, must_exist: bool = True) -> Iterator[tuple[str | None, Record]]:
        """Each row with the id of its record."""
        for some in chunks(_each(rows), 10 * PAGE):
            if unread := [row for row in some if self._key_of(row) not in self._records]:
                list(self._rows(self._key, unread))
            for row in some:
                id = self._records.get(self._key_of(row))
                if id is None and must_exist:
                    raise TransientError("a record was deleted in Airtable during the delivery.")
                yield id, row

    def _record(self, id: str | None, row: Record) -> Record:
        if None in self._key_of(row):
            raise MantrixError(f"a row has an empty {' or '.join(self._key)}. Filter it out in the model.")
        fields = {
            field["id"]: None if value is None else WRITABLE[field["type"]].sent(value)
            for field, value in ((self._fields[name], value) for name, value in row.items())
        }
        return {"id": id, "fields": fields} if id else {"fields": fields}

    def _held(self, name: str, record: Record) -> Any:
        field = self._fields[name]
        cell, value = WRITABLE[field["type"]], record["fields"].get(field["id"])
        try:
            return cell.empty if value is None else cell.held(value)
        except (*MISFIT, AttributeError, KeyError):
            raise MantrixError(
                f"{name!r} of the record {record['id']} does not hold a {field['type']}. Was the field's "
                "type changed just now? Run again."
            ) from None

    def _confirm(self, row: Record, record: Record) -> None:
        id, key = record["id"], self._key_of(row)
        if self._keys.setdefault(id, key) != key:
            raise MantrixError(
                f"Airtable merged two different keys into the record {id}. Make {' and '.join(self._key)} "
                "differ by more than case or spacing."
            )
        self._records[key] = id
        for name, value in row.items():
            if WRITABLE[self._fields[name]["type"]].is_exact and self._held(name, record) != value:
                raise MantrixError(
                    f"Airtable stored another value than it was sent in {name!r} of the record {id}. "
                    "Look at that cell, and have the model give the value in that form."
                )

    @contextmanager
    def _noticing_deletions(self, ids: Sequence[str]) -> Iterator[None]:
        """Airtable refuses a record that is gone as it refuses a missing permission. It may be gone because
        the reply to an earlier attempt was lost."""
        try:
            yield
        except HttpError as error:
            if error.status in (403, 404, 422) and ids:
                left = list(self._base.by_id(self._id, self._ids(self._key), ids))
                if len(left) < len(ids):
                    raise TransientError("a record was deleted in Airtable during the delivery.") from None
            raise
        except (*MISFIT, KeyError):
            raise MantrixError("Airtable's reply to a write lacks its records. Check base_url.") from None


def _each(rows: Rows) -> Iterator[Record]:
    return (row for batch in rows.batches for row in batch.to_pylist())
