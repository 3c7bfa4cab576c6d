"""Stripe has no filter on the time of an edit, so events say which objects to fetch again."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from mantrix_assets.connectors.http.client import segment
from mantrix_assets.connectors.http.columns import TEXT, Attribute, Record
from mantrix_assets.connectors.http.source import HttpReader, Items, gone, paged_layout
from mantrix_assets.connectors.source import Notice, Position, PositionExpiredError, Stream
from mantrix_assets.connectors.stripe.client import API_VERSION, StripeClient
from mantrix_assets.connectors.stripe.objects import OBJECTS
from mantrix_assets.connectors.stripe.streams import INVOICES, Children, Listing

OVERLAP = timedelta(minutes=5)
EVENTS_LAST = timedelta(days=29)
"""A day short of the 30 that Stripe keeps them, so that none expires during a read."""


class ListingReader(HttpReader[StripeClient]):
    def __init__(self, client: StripeClient, stream: Stream, listing: Listing) -> None:
        self.listing = listing
        self.expand = [name for name in listing.expand.split() if name not in stream.exclude]
        layout = replace(
            paged_layout("id", shape=API_VERSION),
            incremental=listing.new != "unlisted",
            expires=listing.expires,
        )
        super().__init__(client, stream, OBJECTS[listing.object], layout, _scope(listing.permission))

    def records(self, since: str | None) -> Items:
        started, listing = self.client.clock.now(), self.listing
        start = _start(since)
        if listing.expires and listing.events and start is None:
            # Such an object leaves the list when it closes, and the kept row must not stay open.
            yield from self.client.objects(listing, self.expand, None)
            with self.client.naming(self.stream.name, _scope("Events")):
                closed = self.client.changed(listing.object, listing.events, 0)
            yield from filter(None, self.client.each(lambda id: self.client.current(listing, id), closed))
        else:
            deleted: list[str] = []
            yield from _objects(self, listing, listing.events, self.expand, start, deleted)
            if deleted:
                yield gone("id", deleted)
        yield self.position(started)


class InvoiceItemReader(ListingReader):
    """A pending item joins an invoice without an event of its own."""

    def records(self, since: str | None) -> Items:
        yield from super().records(since)
        if (start := _start(since)) is not None:
            invoices = sorted(self.client.changed("invoice", "invoice.*", start))
            for items in self.client.each(self._items, invoices):
                yield from items
            if invoices and "invoice" not in self.stream.exclude:
                # An item that has left its invoice is pending again, or deleted.
                yield gone("invoice", invoices)
                yield from self._listed(pending="true")

    def _items(self, invoice: str) -> list[Record]:
        return self.client.under(INVOICES, invoice, self._listed(invoice=invoice))

    def _listed(self, **chosen: str) -> Iterator[Record]:
        return self.client.objects(replace(self.listing, filters=(chosen,)), (), None)


class BalanceReader(ListingReader):
    """No event tells when a transaction becomes available, so a read goes back to the oldest pending one."""

    def records(self, since: str | None) -> Items:
        started, pending = self.client.clock.now(), float("inf")
        for row in self.client.objects(self.listing, (), _start(since)):
            if row.get("status") == "pending":
                pending = min(pending, row["created"])
            yield row
        resume = min(pending, self.client.service_time(started).timestamp())
        yield Position(datetime.fromtimestamp(resume, UTC).isoformat())


class EventReader(ListingReader):
    def records(self, since: str | None) -> Items:
        if _is_expired(self.client, _start(since)):
            yield Notice(f"The last read was on {since!s:.10}. Stripe keeps 30 days of events, so some may be lost.")
        for item in super().records(since):
            yield _without_secrets(item) if isinstance(item, dict) else item


class AccountReader(ListingReader):
    def records(self, since: str | None) -> Items:
        yield self.client.call("/v1/account")


class ChildReader(HttpReader[StripeClient]):
    def __init__(self, client: StripeClient, stream: Stream, children: Children) -> None:
        self.children, column = children, children.column
        attributes = OBJECTS[children.object]
        if not children.has_own_id:
            attributes = (Attribute(column, TEXT), *attributes)
        key = ("id",) if children.has_own_id else (column, "id")
        # Without the parent's id in the mirror, nothing says which rows a parent has lost.
        layout = replace(
            paged_layout(*key, shape=API_VERSION), incremental=column in key or column not in stream.exclude
        )
        scope = _scope(" and ".join(filter(None, (children.parent.permission, children.permission))))
        super().__init__(client, stream, attributes, layout, scope)

    def records(self, since: str | None) -> Items:
        started, children = self.client.clock.now(), self.children
        start = _start(since)
        replaced: list[str] = []
        expand = [children.embedded] if children.expanded else []
        events = children.events or children.parent.events
        parents = _objects(self, children.parent, events, expand, start, replaced)
        for parent, rows in self.client.each(lambda row: (row["id"], self._children(row)), parents):
            if start is not None:
                replaced.append(parent)
            yield from ({**row, children.column: parent} for row in rows)
        if replaced:
            yield gone(children.column, replaced)
        yield self.position(started)

    def _children(self, parent: Record) -> Iterable[Record]:
        embedded = parent.get(self.children.embedded)
        if embedded and embedded.get("has_more") is False:
            return self.client.listed(embedded, "data")
        rows = self.client.rows(self.children.path.format(segment(parent["id"])))
        return self.client.under(self.children.parent, parent["id"], rows)


def _objects(
    reader: HttpReader[StripeClient],
    listing: Listing,
    events: str,
    expand: Sequence[str],
    start: int | None,
    deleted: list[str],
) -> Iterator[Record]:
    """Every object, or those new or changed since `start`. Adds the ids of deleted ones to `deleted`."""
    client, changed = reader.client, set[str]()
    if start is not None and events:
        if _is_expired(client, start):
            raise PositionExpiredError
        with client.naming(reader.stream.name, _scope("Events")):
            changed = client.changed(listing.object, events, start)
    for row in client.objects(listing, expand, start):
        # This copy is younger than the events.
        changed.discard(row["id"])
        yield row
    for id, found in client.each(lambda id: (id, client.current(listing, id, expand)), sorted(changed)):
        if found is None:
            deleted.append(id)
        else:
            yield found


def _start(since: str | None) -> int | None:
    return None if since is None else int((datetime.fromisoformat(since) - OVERLAP).timestamp())


def _is_expired(client: StripeClient, start: int | None) -> bool:
    return start is not None and start < (client.clock.now() - EVENTS_LAST).timestamp()


def _scope(permission: str) -> str:
    return f"read permission for {permission}"


def _without_secrets(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_secrets(member) for name, member in value.items() if name != "client_secret"}
    return [_without_secrets(member) for member in value] if isinstance(value, list) else value
