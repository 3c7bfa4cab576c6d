"""Requests to Strapi, whose queries are nested objects spelled out in brackets."""

from collections.abc import Iterator
from typing import Any

from mantrix_assets.connectors.http.client import Client, HttpError, segment
from mantrix_assets.connectors.http.columns import Record
from mantrix_assets.connectors.strapi import StrapiSettings
from mantrix_assets.errors import MantrixError, ProjectError

PAGE = 100
_VERSION_4 = "this is Strapi 4 or older, whose entries have no documentId. Mantrix reads only Strapi 5."


class StrapiClient(Client):
    TITLE = "Strapi"

    def __init__(self, settings: StrapiSettings) -> None:
        super().__init__(settings)
        self.prefix = settings.api_prefix

    def if_allowed(self, path: str) -> Any:
        """None where the token may not ask, as a read-only one may not for schemas and locales."""
        try:
            return self.call(f"{self.prefix}{path}")
        except HttpError as error:
            if error.status not in (403, 404):
                raise
            return None

    def find(self, name: str, query: Record) -> Record:
        """A page of entries. A single type's `data` is one entry, or None."""
        try:
            page: Record = self._ask(name, query)
        except HttpError as error:
            if _refuses(error, "documentId"):
                raise MantrixError(_VERSION_4) from None
            if error.status != 404:
                raise
            self._require(name)
            # A 404 from something between here and Strapi is no empty single type.
            if error.problem.get("name") != "NotFoundError":
                raise
            return {"data": None}
        if not (isinstance(page, dict) and isinstance(page.get("data"), dict)):
            self.listed(page, "data")
        for entry in entries(page):
            if "documentId" not in entry:
                raise MantrixError(_VERSION_4 if "attributes" in entry else "an entry has no documentId.")
        return page

    def accepts(self, name: str, query: Record, key: str) -> bool:
        """Whether the content type has the attribute `key`, which the query names."""
        try:
            self._ask(name, query)
        except HttpError as error:
            if error.status != 404 and not _refuses(error, key):
                raise
            return error.status == 404
        return True

    def _require(self, name: str) -> None:
        """An empty single type and a wrong API id both give 404, but only the first checks its query."""
        if self.accepts(name, {"fields": ["no_such_attribute"]}, "no_such_attribute"):
            raise ProjectError(
                f"Strapi has nothing at {self.prefix}/{name}. Use a collection's plural API id or a single "
                "type's singular one, and check base_url and api_prefix."
            )

    def _ask(self, name: str, query: Record) -> Any:
        params = dict(pair for key, value in query.items() for pair in _spelled(key, value))
        return self.call(f"{self.prefix}/{segment(name)}", params)


def entries(page: Record) -> list[Record]:
    data = page["data"]
    return [data] if isinstance(data, dict) else data or []


def can_be_spelled(value: Any) -> bool:
    """A query has no way to say null or empty, and a condition that went missing would match every entry."""
    if isinstance(value, dict | list):
        return bool(value) and all(map(can_be_spelled, value.values() if isinstance(value, dict) else value))
    return value is not None


def _refuses(error: HttpError, key: str) -> bool:
    return error.status == 400 and str(error.problem.get("message")).endswith(f" {key}")


def _spelled(key: str, value: Any) -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list):
        for part, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _spelled(f"{key}[{part}]", inner)
    else:
        yield key, str(value).lower() if isinstance(value, bool) else str(value)
