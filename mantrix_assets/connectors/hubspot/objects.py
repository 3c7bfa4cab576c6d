"""The records of one object type, with a column for each of its properties."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import Any

from mantrix_assets.connectors.http.client import HttpError, segment
from mantrix_assets.connectors.http.columns import (
    BOOLEAN,
    DATE,
    DECIMAL,
    TEXT,
    TIMESTAMP,
    UNIX_MILLISECONDS,
    Attribute,
    Record,
    at,
)
from mantrix_assets.connectors.http.source import HttpReader, Items, gone, paged_layout
from mantrix_assets.connectors.hubspot.client import API_VERSION, HubSpotClient, ObjectType, id_batches
from mantrix_assets.connectors.source import PositionExpiredError, Stream
from mantrix_assets.errors import ProjectError, suggest

OVERLAP = timedelta(hours=1)
"""How far the search index may lag."""
ARCHIVE_LASTS = timedelta(days=89)

OWN = (
    Attribute("id", TEXT),
    Attribute("created_at", TIMESTAMP, at("createdAt")),
    Attribute("updated_at", TIMESTAMP, at("updatedAt")),
)


def _instant(value: str) -> datetime:
    """HubSpot writes a time in ISO 8601, as milliseconds, or as a bare day in UTC."""
    if str(value).removeprefix("-").isdigit():
        moment: datetime = UNIX_MILLISECONDS.parse(value)
    else:
        moment = TIMESTAMP.parse(f"{value}T00:00Z" if len(value) == len("2026-03-01") else value)
    return moment


def _day(value: str) -> date:
    moment = _instant(value)
    if moment.time() != time():
        raise ValueError
    return moment.date()


def _flag(value: str) -> bool:
    return bool(("false", "true").index(str(value).lower()))


KINDS = {
    "number": DECIMAL,
    "bool": replace(BOOLEAN, parse=_flag),
    "date": replace(DATE, parse=_day),
    "datetime": replace(TIMESTAMP, parse=_instant),
}


class ObjectReader(HttpReader[HubSpotClient]):
    def __init__(self, client: HubSpotClient, stream: Stream, kind: ObjectType, as_text: tuple[str, ...]) -> None:
        with client.naming(stream.name, kind.scope):
            defined = client.listed(client.call(f"/crm/properties/{API_VERSION}/{segment(kind.id)}"), "results")
        types = {definition["name"]: definition["type"] for definition in defined}
        self._kind, self._properties = kind, _columns(sorted(types))
        for name in as_text:
            if name not in self._properties:
                raise ProjectError(f"as_text names {name!r}, which is no property. {suggest(name, self._properties)}")
        attributes = [
            Attribute(
                column,
                TEXT if column in as_text else KINDS.get(types[name], TEXT),
                _property(name),
                types[name],
                f"Correct it in HubSpot, or give the stream `options: {{as_text: [{column}]}}`.",
            )
            for column, name in self._properties.items()
        ]
        # Where archived records cannot be listed, only a full read shows what has left.
        layout = paged_layout("id", cursor="updated_at" if kind.lists_archived else None, shape=kind.id)
        super().__init__(client, stream, [*OWN, *attributes], layout, kind.scope)

    def records(self, since: str | None) -> Items:
        started, client, kind = self.client.clock.now(), self.client, self._kind
        left: set[str] = set()
        if since is None:
            # Not a search, whose index lags and loses records.
            stubs: Iterator[Record] = islice(client.stubs(kind), self.stream.limit)
        else:
            start = datetime.fromisoformat(since) - OVERLAP
            left = self._archived(start)
            stubs = client.modified(kind, start)
        wanted = [self._properties[a.name] for a in self.attributes if a.name in self._properties]
        for rows, missing in client.each(lambda ids: client.read(kind, ids, wanted), id_batches(stubs, 100)):
            yield from rows
            if since is not None:
                left |= missing
        if left:
            yield gone("id", sorted(left))
        yield self.position(started)

    def _archived(self, start: datetime) -> set[str]:
        if start < self.client.clock.now() - ARCHIVE_LASTS:
            raise PositionExpiredError
        try:
            return {
                row["id"]
                for row in self.client.stubs(self._kind, archived=True)
                if not row.get("archivedAt") or _instant(row["archivedAt"]) >= start
            }
        except HttpError as error:
            if error.status == 400:
                raise PositionExpiredError from None
            raise


def _columns(names: list[str]) -> dict[str, str]:
    """Each property by its column's name, which is its own unless the record's id or times have that."""
    own, columns = {attribute.name for attribute in OWN}, {}
    for name in names:
        column = name
        while column in own or (column != name and column in names):
            column = f"property_{column}"
        columns[column] = name
    return columns


def _property(name: str) -> Callable[[Record], Any]:
    def get(record: Record) -> Any:
        # A cleared property is empty, where one that was never set is null.
        value = record["properties"].get(name)
        return None if value == "" else value

    return get
