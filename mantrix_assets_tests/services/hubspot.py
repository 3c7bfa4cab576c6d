"""A fake of HubSpot's CRM API, version 2026-03."""

import itertools
from collections import defaultdict
from datetime import timedelta

from mantrix_assets_tests.services.fake import FakeService, Reply, iso, route

TYPE_IDS = {
    "contacts": "0-1",
    "companies": "0-2",
    "deals": "0-3",
    "tickets": "0-5",
    "products": "0-7",
    "line_items": "0-8",
    "quotes": "0-14",
    "tasks": "0-27",
    "notes": "0-46",
    "meetings": "0-47",
    "calls": "0-48",
    "emails": "0-49",
}
INDEX_LAG = timedelta(minutes=20)
LINKS_PER_PAGE = 500


class FakeHubSpot(FakeService):
    TYPE = "hubspot"

    def __init__(self, clock):
        super().__init__(clock)
        self.ids, self.schemas = dict(TYPE_IDS), []
        self.records = defaultdict(dict)
        self.defined = defaultdict(lambda: {"name": "string", "hs_object_id": "number"})
        self.owners, self.pipelines = [], defaultdict(list)
        self.links, self.merged = defaultdict(list), {}
        self.forbidden, self.without_archive = set(), {"meetings"}
        # The ids gain a digit on the way, which a comparison as text gets wrong.
        self._next = itertools.count(901)

    def add_type(self, name, *linked):
        self.ids[name] = id = f"2-{len(self.schemas) + 100}"
        ends = [(id, self.ids[other]) for other in linked]
        links = [{"fromObjectTypeId": a, "toObjectTypeId": b} for pair in ends for a, b in (pair, pair[::-1])]
        self.schemas.append({"name": name, "objectTypeId": id, "archived": False, "associations": links})

    def add(self, kind, /, **properties):
        id, now = str(next(self._next)), self.clock.now()
        self.records[kind][id] = {
            "id": id,
            "created": now,
            "modified": now,
            "indexed": None,
            "archived": None,
        }
        self.records[kind][id]["properties"] = {"hs_object_id": id, **properties}
        return id

    def update(self, kind, id, /, **properties):
        record = self.records[kind][id]
        record.update(indexed=self._indexed(record), modified=self.clock.now())
        record["properties"].update(properties)

    def archive(self, kind, id):
        self.records[kind][id]["archived"] = self.clock.now()

    def merge(self, kind, *ids):
        """The survivor has a new id, and the others leave no trace."""
        old = [self.records[kind].pop(id) for id in ids]
        survivor = self.add(kind, name=old[0]["properties"]["name"], hs_merged_object_ids=";".join(ids))
        self.merged |= dict.fromkeys(ids, survivor)
        return survivor

    def link(self, kind, id, other_kind, other, type_id=1, label=None):
        spec = {"category": "USER_DEFINED" if label else "HUBSPOT_DEFINED", "typeId": type_id, "label": label}
        self.links[kind, id, other_kind].append((other, spec))
        self.links[other_kind, other, kind].append((id, spec | {"typeId": type_id + 1}))

    def error(self, status, message="Refused", **extra):
        return Reply(status, {"status": "error", "message": message, "correlationId": "c-1", **extra})

    def admit(self, request):
        if len(request.target) > 16_000:
            raise Reply(414, b"<html>URI too long</html>")
        if self.over_limit(5, 1, "search") if request.path.endswith("/search") else self.over_limit(100, 10):
            raise self.error(429, "You have reached your limit.", errorType="RATE_LIMIT", policyName="SECONDLY")

    @route("GET", "/crm-object-schemas/2026-03/schemas")
    def list_schemas(self, request):
        self._allow("schemas")
        return {"results": self.schemas}

    @route("GET", "/crm/properties/2026-03/([^/]+)")
    def properties(self, request, type):
        return {"results": [{"name": name, "type": t} for name, t in self.defined[self._kind(type)].items()]}

    @route("GET", "/crm/pipelines/2026-03/([^/]+)")
    def list_pipelines(self, request, type):
        return {"results": self.pipelines[self._kind(type)]}

    @route("GET", "/crm/owners/2026-03")
    def list_owners(self, request):
        self._allow("owners")
        archived = request.query.get("archived") == "true"
        return self._page(request, [owner for owner in self.owners if owner["archived"] == archived], dict)

    @route("GET", "/crm/objects/2026-03/([^/]+)")
    def listing(self, request, type):
        kind, archived = self._kind(type), request.query.get("archived") == "true"
        if archived and kind in self.without_archive:
            raise self.error(400, "Paging through deleted objects is not yet supported")
        oldest = self.clock.now() - timedelta(days=90)
        rows = [
            row
            for row in self.records[kind].values()
            if (row["archived"] and row["archived"] > oldest if archived else not row["archived"])
        ]
        names = request.query.get("properties", "").split(",")
        return self._page(request, rows, lambda row: self._shown(kind, row, names))

    @route("POST", "/crm/objects/2026-03/([^/]+)/search")
    def search(self, request, type):
        kind, body = self._kind(type), request.json
        start, limit = int(body.get("after", 0)), body.get("limit", 10)
        if limit > 200 or start + limit > 10_000:
            raise self.error(400, "There was a problem with the request.")
        [group], [sort] = body["filterGroups"], body["sorts"]
        assert sort == {"propertyName": "hs_object_id", "direction": "ASCENDING"}
        bounds = {(f["propertyName"], f["operator"]): int(f["value"]) for f in group["filters"]}
        last = bounds.pop(("hs_object_id", "GT"), 0)
        # The other types' name for the time matches no contact, and draws no error.
        since = bounds.get(("lastmodifieddate" if kind == "contacts" else "hs_lastmodifieddate", "GTE"))
        rows = [row for row in self.records[kind].values() if since and int(row["id"]) > last]
        rows = [r for r in rows if not r["archived"] and (at := self._indexed(r)) and at.timestamp() * 1000 >= since]
        page = {
            "total": len(rows),
            "results": [self._shown(kind, row, []) for row in rows[start : start + limit]],
        }
        return page | ({"paging": {"next": {"after": str(start + limit)}}} if len(rows) > start + limit else {})

    @route("POST", "/crm/objects/2026-03/([^/]+)/batch/read")
    def batch_read(self, request, type):
        kind, ids = self._kind(type), self._inputs(request, 100)
        found = {id: self.records[kind].get(self.merged.get(id, id)) for id in ids}
        missing = [id for id, row in found.items() if not row or row["archived"]]
        rows = [self._shown(kind, found[id], request.json["properties"]) for id in ids if id not in missing]
        errors = [{"category": "OBJECT_NOT_FOUND", "context": {"ids": missing}}] if missing else []
        return _batch(rows[::-1], errors)

    @route("POST", "/crm/associations/2026-03/([^/]+)/([^/]+)/batch/read")
    def associations(self, request, type, other_type):
        kind, other_kind, results, errors = self._kind(type), self._kind(other_type), [], []
        for id, asked in zip(self._inputs(request, 1000), request.json["inputs"], strict=True):
            grouped = defaultdict(list)
            for other, spec in self.links.get((kind, id, other_kind), ()):
                grouped[other].append(spec)
            links = [{"toObjectId": int(other), "associationTypes": specs} for other, specs in grouped.items()]
            start = int(asked.get("after", 0))
            end = start + LINKS_PER_PAGE
            if links:
                more = {"paging": {"next": {"after": str(end)}}} if len(links) > end else {}
                results.append({"from": {"id": id}, "to": links[start:end], **more})
            else:
                errors.append(
                    {
                        "category": "OBJECT_NOT_FOUND",
                        "subCategory": "crm.associations.NO_ASSOCIATIONS_FOUND",
                        "context": {"fromObjectId": [id]},
                    }
                )
        return _batch(results, errors)

    def _inputs(self, request, most):
        if not 1 <= len(request.json["inputs"]) <= most:
            raise self.error(400, "Wrong number of inputs")
        return [asked["id"] for asked in request.json["inputs"]]

    def _indexed(self, row):
        return row["modified"] if row["modified"] + INDEX_LAG <= self.clock.now() else row["indexed"]

    def _kind(self, type):
        for name, id in self.ids.items():
            if type in (name, id):
                return self._allow(name)
        raise self.error(400, "Unable to infer object type")

    def _allow(self, name):
        if name in self.forbidden:
            raise self.error(403, "This app hasn't been granted all required scopes", category="MISSING_SCOPES")
        return name

    def _page(self, request, rows, show):
        limit = int(request.query.get("limit", 10))
        if limit > 100:
            raise self.error(400, "You can only request at most 100 objects")
        rows = [row for row in rows if int(row["id"]) >= int(request.query.get("after", 0))]
        more = {"paging": {"next": {"after": rows[limit]["id"]}}} if len(rows) > limit else {}
        return {"results": list(map(show, rows[:limit])), **more}

    def _shown(self, kind, row, names):
        known = [name for name in names if name in self.defined[kind] or name == "hs_merged_object_ids"]
        return {
            "id": row["id"],
            "properties": {name: row["properties"].get(name) for name in ("hs_object_id", *known)},
            "createdAt": iso(row["created"]),
            "updatedAt": iso(row["modified"]),
            "archived": bool(row["archived"]),
        } | ({"archivedAt": iso(row["archived"])} if row["archived"] else {})


def _batch(results, errors):
    body = {"status": "COMPLETE", "results": results}
    return Reply(207, body | {"errors": errors, "numErrors": len(errors)}) if errors else body
