"""Notion's listings: their cursors expire, and a query stops at 10,000 results as if it had finished."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar
from urllib.parse import unquote

from mantrix_assets.connectors.http.client import Client, HttpError, segment
from mantrix_assets.connectors.http.columns import Record
from mantrix_assets.connectors.http.pacing import Rate
from mantrix_assets.errors import MantrixError

PAGE = 100
QUERY_CAP = 10_000
RESTARTS = 3
_SMALLEST_PAGE = 10
_OVERLOADED = (503, 504)


class NotionClient(Client):
    TITLE = "Notion"
    RATE = Rate(3, 1)
    # From 2026-12-01 on, a query returns only the title unless each property is asked for.
    HEADERS: ClassVar = {"Notion-Version": "2026-03-11"}

    def is_transient(self, error: HttpError) -> bool:
        return super().is_transient(error) or error.status == 409

    def listing(self, fetch: Callable[[str | None], Any]) -> Iterator[Record]:
        """The pages of a listing, each of which has its `results`."""
        return self.pages(fetch, self._following)

    def whole(self, fetch: Callable[[str | None], Any]) -> list[Record]:
        """The pages of a short listing, which starts again if its cursor expires."""
        for _ in range(RESTARTS):
            try:
                return list(self.listing(fetch))
            except HttpError as error:
                if not _has_expired(error):
                    raise
        return list(self.listing(fetch))

    def get_whole(self, path: str) -> list[Record]:
        pages = self.whole(lambda cursor: self.call(path, {"page_size": PAGE, "start_cursor": cursor}))
        if any(map(_is_capped, pages)):
            raise MantrixError(f"Notion cut {path} short.")
        return pages

    def query(
        self,
        source: str,
        filters: Sequence[Record],
        properties: Sequence[str] | None,
        archived: bool,
        size: int = PAGE,
    ) -> Iterator[Record]:
        """Every matching page, some twice. A query that ends early is asked again from where it got to."""
        path = f"/v1/data_sources/{segment(source)}/query"
        # Ids arrive already escaped for an address.
        params = {"filter_properties": [unquote(id) for id in properties or ()]}
        body: Record = {
            "result_type": "page",
            "sorts": [{"timestamp": "created_time", "direction": "ascending"}],
        }
        if archived:
            body["archive_status"] = "all"

        def fetch(cursor: str | None) -> Any:
            nonlocal size
            asked = {**body, "start_cursor": cursor} if cursor else body
            while True:
                try:
                    return self.call(path, params, body={**asked, "page_size": size})
                except HttpError as error:
                    if error.status not in _OVERLOADED or size <= _SMALLEST_PAGE:
                        raise
                    size = max(_SMALLEST_PAGE, size // 4)

        reached, stalls = None, 0
        while True:
            start, count, capped = reached, 0, False
            if conditions := [*filters, *([between("created_time", on_or_after=start)] if start else [])]:
                body["filter"] = {"and": conditions}
            try:
                for page in self.listing(fetch):
                    count += len(page["results"])
                    capped |= _is_capped(page) or count >= QUERY_CAP
                    for result in map(self._complete, page["results"]):
                        reached = result["created_time"]
                        yield result
            except HttpError as error:
                stalls = stalls + 1 if reached == start else 0
                if not _has_expired(error) or stalls > RESTARTS:
                    raise
                continue
            if not capped:
                return
            if reached == start:
                raise MantrixError(
                    f"Notion returns at most {QUERY_CAP:,} pages to a query, and that many were created in "
                    f"the minute {reached}. Split them between pipelines with the stream's `where`."
                )

    def page(self, id: str, properties: Sequence[str] | None = None) -> Record:
        params = {"filter_properties": [unquote(id) for id in properties or ()]}
        page: Record = self.call(f"/v1/pages/{segment(id)}", params)
        if "properties" not in page:
            raise MantrixError(
                f"Notion withholds the content of the page {id}. Give the connection the capability to read content."
            )
        return page

    def _complete(self, result: Record) -> Record:
        return result if "properties" in result else self.page(result["id"])

    def _following(self, page: Any) -> str | None:
        self.listed(page, "results")
        if page.get("has_more") is False:
            return None
        if not page.get("next_cursor"):
            raise MantrixError("Notion sent a page that is not the last, and no way to the next.")
        return str(page["next_cursor"])


def between(timestamp: str, **bound: str) -> Record:
    return {"timestamp": timestamp, timestamp: bound}


def _is_capped(page: Record) -> bool:
    return (page.get("request_status") or {}).get("type") == "incomplete"


def _has_expired(error: HttpError) -> bool:
    return error.status == 400 and "start_cursor" in str(error.body.get("message"))
