"""A fake of Airtable's Web API, with one base."""

import itertools
import json
import re
from dataclasses import dataclass
from datetime import datetime

from mantrix_assets_tests.services.airtable_formulas import FormulaError, parse
from mantrix_assets_tests.services.fake import FakeService, Reply, iso, route

BASE = "appShop0000000001"
_TEXTS = ("singleLineText", "multilineText", "richText", "email", "url", "phoneNumber", "singleSelect")
_ACCEPTS = {
    **dict.fromkeys((*_TEXTS, "date", "dateTime"), (str,)),
    **dict.fromkeys(("number", "currency", "percent", "duration"), (int, float)),
    **dict.fromkeys(("multipleSelects", "multipleRecordLinks", "multipleCollaborators"), (list,)),
    **dict.fromkeys(("barcode", "singleCollaborator"), (dict,)),
    "rating": (int,),
    "checkbox": (bool,),
}
_MERGEABLE = ("number", "singleLineText", "multilineText", "singleSelect", "multipleSelects", "date")
_TYPES = {
    401: "AUTHENTICATION_REQUIRED",
    403: "INVALID_PERMISSIONS_OR_MODEL_NOT_FOUND",
    503: "RETRIABLE_ERROR",
}


def choices(*names):
    return {"choices": [{"id": f"sel{number:014}", "name": name} for number, name in enumerate(names)]}


def refusal(type, message="Refused"):
    return Reply(422, {"error": {"type": type, "message": message}})


def is_listing(request):
    return request.path.startswith(f"/v0/{BASE}/") and request.method in ("GET", "POST")


def is_write(request):
    return request.method in ("PATCH", "DELETE")


@dataclass
class Record:
    id: str
    cells: dict
    created: datetime
    modified: datetime | None = None
    """Blank until the first edit, the worst that the real one may do."""


class Table:
    """What people do in Airtable. Cells are given by their field's name."""

    def __init__(self, service, name, fields):
        self.service, self.id, self.name = service, service.new_id("tbl"), name
        self.stream = f"airtable.{self.id}"
        self.fields, self.records = [], {}
        for field, declared in fields.items():
            self.add_field(field, *([declared] if isinstance(declared, str) else declared))

    def add_field(self, name, type, options=None):
        field = {"id": self.service.new_id("fld"), "name": name, "type": type}
        self.fields.append(field | ({"options": options} if options else {}))

    def field(self, name):
        for field in self.fields:
            if name in (field["id"], field["name"]):
                return field
        raise refusal("UNKNOWN_FIELD_NAME", f'Unknown field name: "{name}"')

    def add(self, cells):
        record = Record(self.service.new_id("rec"), {}, self.service.clock.now())
        self.records[record.id] = record
        self.compute(record.id, cells)
        return record.id

    def edit(self, id, cells):
        self.records[id].modified = self.service.clock.now()
        self.compute(id, cells)

    def compute(self, id, cells):
        """Changes cells without touching the record's modified time."""
        record = self.records[id]
        merged = record.cells | {self.field(name)["id"]: value for name, value in cells.items()}
        record.cells = {id: v for id, v in merged.items() if v is not False and v not in (None, "", [])}

    def rows(self):
        return [self.shown(record, by_id=False)["fields"] for record in self.records.values()]

    def shown(self, record, by_id, only=()):
        fields = [f for f in self.fields if f["id"] in record.cells and (not only or f["id"] in only)]
        cells = {f["id" if by_id else "name"]: record.cells[f["id"]] for f in fields}
        return {"id": record.id, "createdTime": iso(record.created), "fields": cells}


class FakeAirtable(FakeService):
    TYPE = "airtable"

    def __init__(self, clock):
        super().__init__(clock)
        self.tables, self.listings = {}, {}
        self.name, self.permission = "Shop", "create"
        self.scopes = {"schema.bases:read", "data.records:read", "data.records:write"}
        self.quota = float("inf")
        self.banned_until = 0
        self.merge_form = lambda value: value
        self.stored_form = lambda value: value
        self._numbers = itertools.count(1)

    def new_id(self, prefix):
        return f"{prefix}{next(self._numbers):014}"

    def settings(self, **extra):
        return super().settings(**{"base": BASE, **extra})

    def table(self, name, fields):
        table = Table(self, name, fields)
        self.tables[table.id] = table
        return table

    @property
    def writes(self):
        return [request for request in self.requests if is_write(request)]

    def error(self, status, message="Refused"):
        if status == 429:
            return Reply(429, {"errors": [{"error": "RATE_LIMIT_REACHED", "message": message}]})
        if status == 404:
            return Reply(404, {"error": "NOT_FOUND"})
        return Reply(status, {"error": {"type": _TYPES.get(status, "INVALID_REQUEST"), "message": message}})

    def admit(self, request):
        if len(request.target) >= 16_000:
            raise self.error(413, "The URL is too long")
        if self.over_limit(5, 1) or request.at < self.banned_until:
            self.banned_until = request.at + 30
            raise self.error(429, "Rate limit exceeded")
        if "/meta/" not in request.path:
            self.quota -= 1
            if self.quota < 0:
                raise Reply(429, {"errors": [{"error": "PUBLIC_API_BILLING_LIMIT_EXCEEDED", "message": ""}]})

    @route("GET", "/v0/meta/bases")
    def bases(self, request):
        self._need("schema.bases:read")
        return {"bases": [{"id": BASE, "name": self.name, "permissionLevel": self.permission}]}

    @route("GET", r"/v0/meta/bases/(\w+)/tables")
    def schema(self, request, base):
        self._need("schema.bases:read", base)
        return {
            "tables": [
                {"id": t.id, "name": t.name, "primaryFieldId": t.fields[0]["id"], "fields": t.fields}
                for t in self.tables.values()
            ]
        }

    @route("GET", r"/v0/(app\w+)/([^/]+)")
    @route("POST", r"/v0/(app\w+)/([^/]+)/listRecords")
    def list_records(self, request, base, name):
        table = self._table("data.records:read", base, name)
        asked = request.json or {**request.query, "fields": request.lists.get("fields[]", [])}
        size = int(asked.get("pageSize", 100))
        if not 1 <= size <= 100:
            raise refusal("INVALID_PAGE_SIZE_ARGUMENT")
        only = [table.field(field)["id"] for field in asked.get("fields", [])]
        if "offset" in asked:
            if asked["offset"] not in self.listings:
                raise refusal("LIST_RECORDS_ITERATOR_NOT_AVAILABLE")
            ids = self.listings[asked["offset"]]
        else:
            ids = self._matching(table, asked.get("filterByFormula"))
        by_id = asked.get("returnFieldsByFieldId") in ("1", True)
        page = {"records": [table.shown(table.records[i], by_id, only) for i in ids[:size] if i in table.records]}
        if rest := ids[size:]:
            page["offset"] = f"{self.new_id('itr')}/{rest[0]}"
            self.listings[page["offset"]] = rest
        return page

    @route("PATCH", r"/v0/(app\w+)/([^/]+)")
    def upsert(self, request, base, name):
        table = self._table("data.records:write", base, name)
        body = json.loads(json.dumps(request.json, default=float))
        merge = [table.field(field) for field in body["performUpsert"]["fieldsToMergeOn"]]
        if not 1 <= len(body["records"]) <= 10:
            raise refusal("INVALID_RECORDS", "You must provide an array of up to 10 record objects")
        if not 1 <= len(merge) <= 3 or any(field["type"] not in _MERGEABLE for field in merge):
            raise refusal("INVALID_REQUEST_UNKNOWN")
        planned = []
        for sent in body["records"]:
            fields = [(table.field(field), value) for field, value in sent["fields"].items()]
            cells = {field["id"]: self._stored(field, value, body["typecast"]) for field, value in fields}
            planned.append((sent.get("id") or self._merged(table, merge, cells), cells))
        updated = [id for id, _ in planned if id]
        if not table.records.keys() >= set(updated):
            raise refusal("ROW_DOES_NOT_EXIST")
        if len(set(updated)) < len(updated):
            raise refusal("INVALID_RECORDS", "You cannot update the same record multiple times")
        ids = [id or table.add({}) for id, _ in planned]
        for id, (_, cells) in zip(ids, planned, strict=True):
            table.edit(id, cells)
        return {
            "records": [table.shown(table.records[id], body["returnFieldsByFieldId"]) for id in ids],
            "createdRecords": [id for id in ids if id not in updated],
            "updatedRecords": updated,
        }

    @route("DELETE", r"/v0/(app\w+)/([^/]+)")
    def delete(self, request, base, name):
        table, ids = self._table("data.records:write", base, name), request.lists["records[]"]
        if len(ids) > 10:
            raise refusal("INVALID_RECORDS")
        if not table.records.keys() >= set(ids):
            raise self.error(403)
        return {"records": [{"id": table.records.pop(id).id, "deleted": True} for id in ids]}

    def _need(self, scope, base=BASE):
        is_reader = scope.endswith("write") and self.permission not in ("edit", "create")
        if scope not in self.scopes or base != BASE or is_reader:
            raise self.error(403, "Invalid permissions, or the requested model was not found")

    def _table(self, scope, base, name):
        self._need(scope, base)
        for table in self.tables.values():
            if name in (table.id, table.name):
                return table
        raise self.error(403, "Invalid permissions, or the requested model was not found")

    def _matching(self, table, formula):
        if formula is None:
            return list(table.records)
        try:
            matches = parse(formula, {f[name]: f["id"] for f in table.fields for name in ("id", "name")})
        except FormulaError:
            raise refusal("INVALID_FILTER_BY_FORMULA", "The formula for filtering is invalid") from None
        return [id for id, record in table.records.items() if matches(record)]

    def _merged(self, table, merge, cells):
        def key(cells):
            return [self.merge_form(cells.get(field["id"])) for field in merge]

        wanted = key(cells)
        found = [id for id, record in table.records.items() if key(record.cells) == wanted]
        if len(found) > 1:
            raise refusal("INVALID_VALUE_FOR_COLUMN", "Cannot update more than one record for fields to merge on")
        return found[0] if found else None

    def _stored(self, field, value, typecast):
        type = field["type"]
        misfit = refusal("INVALID_VALUE_FOR_COLUMN", f'Field "{field["name"]}" cannot accept the value')
        if type not in _ACCEPTS or not (value is None or value.__class__ in _ACCEPTS[type]):
            raise misfit
        if value is None:
            return None
        match type:
            case "singleSelect" | "multipleSelects":
                known = field["options"]["choices"]
                for name in {*([value] if type == "singleSelect" else value)} - {c["name"] for c in known}:
                    if not typecast:
                        raise refusal("INVALID_MULTIPLE_CHOICE_OPTIONS")
                    known.append({"id": self.new_id("sel"), "name": name})
            case "rating" if not 1 <= value <= field["options"]["max"]:
                raise misfit
            case "date" if not re.fullmatch(r"\d{4}-\d\d-\d\d", value):
                raise misfit
            case "dateTime":
                return iso(datetime.fromisoformat(value))
            case "richText":
                return value + "\n"
            case "singleCollaborator":
                return {"id": "usr00000000000001", "email": value["email"].title()}
            case "multipleCollaborators":
                return [{"id": "usr00000000000001", **person} for person in value]
        return self.stored_form(value)
