"""One Airtable base: its schema and its records, through pyairtable on the shared HTTP client."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyairtable
import requests
from pyairtable import formulas

from mantrix_assets.connectors.airtable import AirtableSettings
from mantrix_assets.connectors.http.client import Client, HttpError, chunks, segment
from mantrix_assets.connectors.http.columns import Record
from mantrix_assets.connectors.http.pacing import Rate, shared_pacer
from mantrix_assets.errors import MantrixError, ProjectError

PAGE = 100
RESTARTS = 3
READ_SCOPE = "the scope data.records:read, and access to this base"
WRITE_SCOPE = "the scope data.records:write, and an editor's access to this base, table and fields"
_SCHEMA_SCOPE = "the scope schema.bases:read, and access to this base"
_QUOTA_SPENT = "PUBLIC_API_BILLING_LIMIT_EXCEEDED"


class AirtableClient(Client):
    TITLE = "Airtable"
    PENALTY = 31

    def __init__(self, settings: AirtableSettings) -> None:
        super().__init__(settings)
        self._pacers = [shared_pacer((settings.base_url, settings.base), Rate(5, 1), self.clock)]

    def is_transient(self, error: HttpError) -> bool:
        return super().is_transient(error) and _QUOTA_SPENT not in str(error.body)

    def detail(self, body: dict[str, Any]) -> str:
        if _QUOTA_SPENT in str(body):
            return "the workspace has spent this month's API calls. Upgrade its plan, or wait for next month"
        return super().detail(body)

    def request(self, method: str, url: str, **options: Any) -> requests.Response:  # type: ignore[override]
        response = super().request(method, url, **options)
        # pyairtable would raise the JSON library's error, or take an empty reply for a result.
        self._json(response)
        return response


def error_type(error: HttpError) -> str:
    found = error.body.get("error")
    return str(found.get("type") if isinstance(found, dict) else found)


class Base:
    """The schema is kept as Airtable sends it: pyairtable would hide a field's odd options."""

    def __init__(self, settings: AirtableSettings) -> None:
        self.client = AirtableClient(settings)
        self.api = pyairtable.Api("", retry_strategy=None, endpoint_url=settings.base_url, use_field_ids=True)
        self.api.session = self.client
        self.chosen = settings.base
        self._lock = threading.RLock()
        self._tables: list[Record] | None = None
        self._bases: list[Record] | None = None

    @property
    def id(self) -> str:
        if self.chosen is None:
            raise ProjectError(
                "no Airtable base is chosen. Set `base` on the connection, the source or the destination. "
                f"The token reaches: {described(self.bases())}."
            )
        return self.chosen

    def bases(self) -> list[Record]:
        with self._lock, self.client.naming("Listing bases", _SCHEMA_SCOPE):
            if self._bases is None:
                pages = self.client.pages(
                    lambda offset: self.api.get(self.api.urls.bases, params={"offset": offset}), _offset
                )
                self._bases = [base for page in pages for base in self.client.listed(page, "bases")]
            return self._bases

    def tables(self) -> list[Record]:
        url = self.api.build_url("meta/bases", segment(self.id), "tables")
        with self._lock, self.client.naming(f"base {self.id}", _SCHEMA_SCOPE):
            if self._tables is None:
                self._tables = self.client.listed(self.api.get(url), "tables")
            return self._tables

    def forget_schema(self) -> None:
        with self._lock:
            self._tables = None

    def table(self, id: str) -> pyairtable.Table:
        return self.api.table(self.id, id)

    def records(
        self, table: str, fields: Sequence[str], formula: str | None = None, limit: int | None = None
    ) -> Iterator[Record]:
        """Each matching record once. An offset can die at any time, and then the listing starts again."""
        urls = self.table(table).urls
        options = {"fields": list(fields), "use_field_ids": True, "page_size": min(limit or PAGE, PAGE)}
        if formula:
            options["formula"] = formula

        def fetch(offset: str | None) -> Any:
            paged = {**options, "offset": offset} if offset else options
            return self.api.request("GET", urls.records, ("POST", urls.records_post), paged)

        seen: set[str] = set()
        for _ in range(1 + RESTARTS):
            try:
                for page in self.client.pages(fetch, _offset):
                    for record in self.client.listed(page, "records"):
                        if record["id"] not in seen:
                            seen.add(record["id"])
                            yield record
                return
            except HttpError as error:
                if error_type(error) != "LIST_RECORDS_ITERATOR_NOT_AVAILABLE":
                    raise
        raise MantrixError(f"Airtable dropped the listing {1 + RESTARTS} times before its end. Run again.")

    def matching(self, table: str, fields: Sequence[str], conditions: Sequence[formulas.Formula]) -> Iterator[Record]:
        """The records that meet any of the conditions, each of which should fit about one."""
        for some in chunks(conditions, PAGE):
            yield from self.records(table, fields, str(formulas.OR(*some)))

    def by_id(self, table: str, fields: Sequence[str], ids: Iterable[str]) -> Iterator[Record]:
        return self.matching(table, fields, [formulas.EQ(formulas.RECORD_ID(), id) for id in ids])


def described(things: Iterable[Record]) -> str:
    return ", ".join(f"{thing['name']} ({thing['id']})" for thing in things) or "none"


def _offset(page: Any) -> str | None:
    return page.get("offset") or None if isinstance(page, dict) else None
