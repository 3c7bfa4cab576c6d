"""Stripe's lists, objects and events."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile
from typing import Any, ClassVar

from mantrix_assets.connectors.http.client import Client, HttpError, segment
from mantrix_assets.connectors.http.columns import Record
from mantrix_assets.connectors.http.pacing import Rate
from mantrix_assets.connectors.stripe.streams import Listing
from mantrix_assets.errors import MantrixError

API_VERSION = "2023-08-16"


class StripeClient(Client):
    TITLE = "Stripe"
    # The limit is 25 a second for an endpoint, and the account's own application needs some of it.
    RATE = Rate(20, 1)
    HEADERS: ClassVar[Mapping[str, str]] = {"Stripe-Version": API_VERSION}

    def is_transient(self, error: HttpError) -> bool:
        if advice := error.headers.get("Stripe-Should-Retry"):
            return advice == "true"
        return super().is_transient(error) or error.status == 409 or error.problem.get("code") == "rate_limit"

    def rows(self, path: str, params: Mapping[str, Any] | None = None) -> Iterator[Record]:
        def fetch(after: str | None) -> Any:
            return self.call(f"/v1/{path}", {**(params or {}), "limit": 100, "starting_after": after})

        for page in self.pages(fetch, self._following):
            yield from page["data"]

    def objects(self, listing: Listing, expand: Sequence[str], since: int | None) -> Iterator[Record]:
        """All of them, or those created since a Unix time."""
        params: dict[str, Any] = {"expand[]": [f"data.{name}" for name in expand]}
        if listing.new == "filtered":
            params["created[gte]"] = since
        for chosen in listing.filters:
            rows = self.rows(listing.path, {**params, **chosen})
            if since is not None and listing.new == "sorted":
                rows = takewhile(lambda row: row["created"] >= since, rows)
            yield from filter(_is_real, rows)

    def current(self, listing: Listing, id: str, expand: Sequence[str] = ()) -> Record | None:
        """None if it has been deleted."""
        try:
            found: Record = self.call(f"/v1/{listing.path}/{segment(id)}", {"expand[]": expand})
        except HttpError as error:
            if error.status == 404 and error.problem.get("code") == "resource_missing":
                return None
            raise
        if not isinstance(found, dict) or found.get("id") != id:
            raise MantrixError(f"Stripe answered with something other than {id}. Check base_url.")
        return found if not found.get("deleted") and _is_real(found) else None

    def under(self, parent: Listing, id: str, rows: Iterator[Record]) -> list[Record]:
        """A parent's rows. A failed listing counts as empty only if the parent proves to be deleted."""
        try:
            return list(rows)
        except HttpError as error:
            if error.status in (400, 404) and self.current(parent, id) is None:
                return []
            raise

    def changed(self, kind: str, patterns: str, since: int) -> set[str]:
        """The ids of the objects of a kind that events mention.

        Only ids are taken. An event's copy of an object is frozen in another API version, and the events of
        one second have no order.
        """
        ids = set()
        for pattern in patterns.split():
            for event in self.rows("events", {"type": pattern, "created[gte]": since}):
                subject, before = event["data"]["object"], event["data"].get("previous_attributes") or {}
                # An upcoming invoice is a forecast. It has no id, or one that cannot be retrieved.
                if event["type"] == "invoice.upcoming":
                    continue
                is_own = subject.get("object") == kind
                for mention in [subject] if is_own else [subject.get(kind), before.get(kind)]:
                    ids.add(mention.get("id") if isinstance(mention, dict) else mention)
        return {id for id in ids if id}

    def _following(self, page: Any) -> str | None:
        rows = self.listed(page, "data")
        if page.get("has_more") is False:
            return None
        if not rows or page.get("has_more") is not True:
            raise MantrixError("Stripe sent a page that neither ends the list nor continues it. Run again.")
        return str(rows[-1]["id"])


def _is_real(row: Record) -> bool:
    """Lists hide what runs on a test clock, so events must not bring it in."""
    return not row.get("test_clock")
