"""An Airtable table as a stream."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import Any

import pyarrow as pa
from pyairtable import formulas
from pyairtable.api.types import is_airtable_error

from mantrix_assets.connectors.airtable import AirtableOptions
from mantrix_assets.connectors.airtable.base import READ_SCOPE, AirtableClient, Base, error_type
from mantrix_assets.connectors.http.audit import ListedReader, computed_notices, listed_layout
from mantrix_assets.connectors.http.client import HttpError
from mantrix_assets.connectors.http.columns import (
    BOOLEAN,
    DATE,
    DECIMAL,
    DOUBLE,
    FROM_TEXT,
    INTEGER,
    JSON,
    TEXT,
    TIMESTAMP,
    Attribute,
    Kind,
    Record,
    at,
)
from mantrix_assets.connectors.http.renames import name_columns, native
from mantrix_assets.connectors.http.source import Items
from mantrix_assets.connectors.source import Notice, Stream
from mantrix_assets.errors import ProjectError, suggest

_OWN = (Attribute("_id", TEXT, at("id")), Attribute("_created_time", TIMESTAMP, at("createdTime")))
_TEXTS = ("singleLineText", "multilineText", "richText", "email", "url", "phoneNumber", "singleSelect")
_NESTED = (
    "multipleSelects",
    "multipleRecordLinks",
    "multipleAttachments",
    "singleCollaborator",
    "multipleCollaborators",
    "createdBy",
    "lastModifiedBy",
    "barcode",
)
# A cell of these types changes only along with its record's modified time. Any other type is computed.
_TRACKED: dict[str, Kind] = {
    **dict.fromkeys(_TEXTS, TEXT),
    **dict.fromkeys(_NESTED, JSON),
    **dict.fromkeys(("number", "percent", "duration"), DOUBLE),
    **dict.fromkeys(("rating", "autoNumber"), INTEGER),
    **dict.fromkeys(("dateTime", "createdTime", "lastModifiedTime"), TIMESTAMP),
    "currency": DECIMAL,
    "checkbox": BOOLEAN,
    "date": DATE,
}
_KINDS = {**_TRACKED, "count": INTEGER, "externalSyncSource": TEXT, "manualSort": TEXT}
_HAVE_RESULTS = ("formula", "rollup", "createdTime", "lastModifiedTime")
_CHANGED = formulas.IF(formulas.LAST_MODIFIED_TIME(), formulas.LAST_MODIFIED_TIME(), formulas.CREATED_TIME())


def _kind(field: Record) -> Kind:
    if field["type"] not in _HAVE_RESULTS:
        return _KINDS.get(field["type"], JSON)
    kind = _KINDS.get(at("options", "result", "type")(field) or field["type"], JSON)
    if kind is JSON:
        return kind
    # Airtable does not hold a result to its declared type. Kept as text, a stray list stops only a model
    # that uses the column. An average of ratings or a share of an amount has no fixed scale.
    type = "DOUBLE" if kind in (INTEGER, DECIMAL) else kind.type
    return Kind(type, pa.string(), _spelled, None if kind is TEXT else FROM_TEXT)


def _spelled(value: Any) -> bytes:
    return value.encode() if isinstance(value, str) else JSON.parse(value)


class TableReader(ListedReader[AirtableClient]):
    def __init__(self, base: Base, table: Record, stream: Stream) -> None:
        options = stream.options if isinstance(stream.options, AirtableOptions) else AirtableOptions()
        fields = {field["id"]: field for field in table["fields"]}
        names = {id: field["name"] for id, field in fields.items()}
        named = name_columns(names, stream, options.columns, [own.name for own in _OWN])
        for name in set(options.as_json) - {*named.columns, *named.columns.values()}:
            raise ProjectError(
                f"options.as_json names {name!r}, which is not a column. {suggest(name, named.columns.values())}"
            )
        self._base, self._table, self._notices = base, table["id"], named.notices
        self._errors: Counter[str] = Counter()
        self._lists: Counter[str] = Counter()
        # Airtable takes an empty list of fields to mean all of them.
        self._fields = list(named.columns) or [table["primaryFieldId"]]
        self._smallest = min(self._fields, key=lambda id: _kind(fields[id]) in (JSON, TEXT))
        attributes = [
            self._attribute(name, fields[id], as_json=not {id, name}.isdisjoint(options.as_json))
            for id, name in named.columns.items()
        ]
        computed = [name for id, name in named.columns.items() if fields[id]["type"] not in _TRACKED]
        self._notices += computed_notices(stream, computed)
        layout = listed_layout(table["name"], [fields[id].get("options") for id in named.columns], computed)
        super().__init__(base.client, stream, [*_OWN, *attributes], layout, READ_SCOPE)

    def changed(self, start: datetime | None = None, end: datetime | None = None) -> Items:
        yield from self._notices
        window: list[formulas.Formula] = []
        if start:
            window.append(formulas.NOT(formulas.IS_BEFORE(_CHANGED, start)))
        if end:
            window.append(formulas.IS_BEFORE(_CHANGED, end))
        yield from self._noting(self._filtered(self._fields, window))

    def listing(self) -> Iterator[Record]:
        return self._filtered([self._smallest], [])

    def by_id(self, ids: Collection[str]) -> Items:
        return self._noting(self._base.by_id(self._table, self._fields, ids))

    def _filtered(self, fields: list[str], window: list[formulas.Formula]) -> Iterator[Record]:
        where = [formulas.Formula(self.stream.where)] if self.stream.where else []
        formula = str(formulas.AND(*where, *window)) if where or window else None
        try:
            yield from self._base.records(self._table, fields, formula, self.stream.limit)
        except HttpError as error:
            if where and error_type(error) == "INVALID_FILTER_BY_FORMULA":
                raise ProjectError(f"{error} Correct the stream's `where`, an Airtable formula.") from None
            raise

    def _noting(self, records: Iterable[Record]) -> Items:
        yield from records
        for name, count in self._errors.items():
            yield Notice(f"Airtable shows an error in {count} cells of {name!r}. They are read as NULL.")
        for name, count in self._lists.items():
            yield Notice(
                f"{count} cells of {name!r} hold several values, so a model that uses the column will fail. "
                "Name it in the stream's `options.as_json`."
            )
        self._errors.clear()
        self._lists.clear()

    def _attribute(self, name: str, field: Record, as_json: bool) -> Attribute:
        id, kind = field["id"], JSON if as_json else _kind(field)
        # Airtable leaves out an empty cell, and an unticked box is one.
        empty = False if kind.type == "BOOLEAN" else None

        def cell(record: Record) -> Any:
            value = record["fields"].get(id, empty)
            if kind is JSON:
                return value
            if isinstance(value, list) and kind.type != "VARCHAR":
                if len(value) > 1:
                    self._lists[name] += 1
                    return value
                value = value[0] if value else empty
            if not is_airtable_error(value):
                return value
            if "specialValue" in value and kind.type in ("DOUBLE", "VARCHAR"):
                return value["specialValue"]
            self._errors[name] += 1
            return None

        return Attribute(name, kind, cell, native(field["type"], id))
