"""HubSpot's object types, and the requests that list, search and read their records."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import pairwise
from typing import Any

from mantrix_assets.connectors.http.client import Client, HttpError, chunks, segment
from mantrix_assets.connectors.http.columns import Record, at
from mantrix_assets.connectors.http.pacing import Pacer, Rate, shared_pacer
from mantrix_assets.errors import MantrixError

API_VERSION = "2026-03"
SEARCH_RATE = Rate(4, 1)
MERGED = "hs_merged_object_ids"

after = at("paging", "next", "after")


@dataclass(frozen=True)
class ObjectType:
    name: str
    id: str
    scope: str
    links: str = ""
    """The names or ids of the types whose associations are read from this side."""
    modified: str = "hs_lastmodifieddate"
    lists_archived: bool = True

    @property
    def path(self) -> str:
        return f"/crm/objects/{API_VERSION}/{segment(self.id)}"


_CONTACTS = "crm.objects.contacts.read"
_RECORDS = "contacts companies deals tickets"
STANDARD = (
    ObjectType("contacts", "0-1", _CONTACTS, "contacts companies", modified="lastmodifieddate"),
    ObjectType("companies", "0-2", "crm.objects.companies.read", "companies"),
    ObjectType("deals", "0-3", "crm.objects.deals.read", "contacts companies deals line_items"),
    ObjectType("tickets", "0-5", "crm.objects.tickets.read or tickets", _RECORDS),
    ObjectType("products", "0-7", "crm.objects.products.read or e-commerce"),
    ObjectType("line_items", "0-8", "crm.objects.line_items.read"),
    ObjectType("quotes", "0-14", "crm.objects.quotes.read", "contacts companies deals line_items"),
    ObjectType("calls", "0-48", _CONTACTS, _RECORDS),
    ObjectType("emails", "0-49", f"{_CONTACTS} and sales-email-read", _RECORDS),
    ObjectType("meetings", "0-47", _CONTACTS, _RECORDS, lists_archived=False),
    ObjectType("notes", "0-46", _CONTACTS, _RECORDS),
    ObjectType("tasks", "0-27", _CONTACTS, _RECORDS),
)


class HubSpotClient(Client):
    TITLE = "HubSpot"
    # The smallest plans allow 100, and 5 searches a second.
    RATE = Rate(95, 10)

    def pacers(self, url: str) -> list[Pacer]:
        search = [shared_pacer(self.base_url, SEARCH_RATE, self.clock)] if url.endswith("/search") else []
        return [*search, *super().pacers(url)]

    def is_transient(self, error: HttpError) -> bool:
        # 530 is the answer to a malformed token. A daily quota comes back only at midnight.
        if error.status == 530 or error.body.get("policyName") == "DAILY":
            return False
        return super().is_transient(error) or error.status in (423, 477)

    def detail(self, body: dict[str, Any]) -> str:
        if body.get("policyName") == "DAILY":
            return "the account has spent its daily quota of requests. Run again after its midnight"
        return str(body.get("message") or "")

    def custom_types(self) -> list[ObjectType]:
        types = []
        for schema in self.listed(self.call(f"/crm-object-schemas/{API_VERSION}/schemas"), "results"):
            id = schema["objectTypeId"]
            links = {
                link["toObjectTypeId"] for link in schema.get("associations", ()) if link["fromObjectTypeId"] == id
            }
            types.append(ObjectType(f"p_{schema['name']}", id, "crm.objects.custom.read", " ".join(sorted(links))))
        return types

    def rows(self, path: str, params: Mapping[str, Any]) -> Iterator[Record]:
        for page in self.pages(lambda cursor: self.call(path, {**params, "limit": 100, "after": cursor}), after):
            yield from self.listed(page, "results")

    def stubs(self, kind: ObjectType, archived: bool = False) -> Iterator[Record]:
        """Records without their properties, whose names would not fit in a URL."""
        return self.rows(kind.path, {"properties": "hs_object_id", "archived": str(archived).lower()})

    def modified(self, kind: ObjectType, start: datetime) -> Iterator[Record]:
        """Pages by id. A search ends at 10,000 results, and more records than that can share a timestamp."""

        def fetch(last: int | None) -> Any:
            filters = [
                {
                    "propertyName": kind.modified,
                    "operator": "GTE",
                    "value": str(int(start.timestamp() * 1000)),
                },
                {"propertyName": "hs_object_id", "operator": "GT", "value": str(last or 0)},
            ]
            return self.call(
                f"{kind.path}/search",
                body={
                    "filterGroups": [{"filters": filters}],
                    "sorts": [{"propertyName": "hs_object_id", "direction": "ASCENDING"}],
                    "properties": ["hs_object_id"],
                    "limit": 200,
                },
            )

        def following(page: Any) -> int | None:
            ids = [int(row["id"]) for row in self.listed(page, "results")]
            if after(page) is None:
                return None
            if not ids or any(one >= other for one, other in pairwise(ids)):
                raise MantrixError("HubSpot sent a search page that cannot be continued by id. Run again.")
            return ids[-1]

        for page in self.pages(fetch, following):
            yield from page["results"]

    def batch(self, path: str, body: Record, harmless: str) -> tuple[list[Record], list[Record]]:
        """The results of a batch read, and its errors of the `harmless` kind. A 207 can hide any other."""
        reply = self.call(f"{path}/batch/read", body=body)
        results, errors = self.listed(reply, "results"), reply.get("errors") or []
        for error in errors:
            if harmless not in (error.get("category"), error.get("subCategory")):
                raise MantrixError(f"HubSpot read only part of a batch: {self.detail(error)}")
        if reply.get("status") != "COMPLETE":
            raise MantrixError("HubSpot did not finish reading a batch. Run again.")
        return results, errors

    def read(self, kind: ObjectType, ids: Sequence[str], properties: Sequence[str]) -> tuple[list[Record], set[str]]:
        """The records, and the ids that have been deleted or merged into one of them."""
        body = {
            "inputs": [{"id": id} for id in ids],
            "properties": [*properties, MERGED],
            "propertiesWithHistory": [],
        }
        results, errors = self.batch(kind.path, body, "OBJECT_NOT_FOUND")
        rows = [row for row in results if not row.get("archived")]
        live = {row["id"] for row in rows}
        merged = {id.strip() for row in rows for id in (row["properties"].get(MERGED) or "").split(";")} - {""}
        if not errors and set(ids) - merged - {row["id"] for row in results}:
            raise MantrixError("HubSpot left records out of a batch without saying why. Run again.")
        return rows, {*ids, *merged} - live


def id_batches(rows: Iterable[Record], size: int) -> Iterator[list[str]]:
    return chunks((row["id"] for row in rows), size)
