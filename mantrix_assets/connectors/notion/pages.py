"""A data source as a stream of its pages."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import Any

from mantrix_assets.connectors.http.audit import ListedReader, computed_notices, listed_layout
from mantrix_assets.connectors.http.client import HttpError
from mantrix_assets.connectors.http.columns import BOOLEAN, JSON, TEXT, TIMESTAMP, Attribute, Record, at
from mantrix_assets.connectors.http.renames import name_columns, native
from mantrix_assets.connectors.http.source import Items, json_filter
from mantrix_assets.connectors.notion import NotionOptions, properties
from mantrix_assets.connectors.notion.client import PAGE, NotionClient, between
from mantrix_assets.connectors.source import Notice, Stream
from mantrix_assets.errors import TransientError

READ_SCOPE = "the capability to read content"
_OWN = (
    Attribute("_id", TEXT, at("id")),
    Attribute("_created_time", TIMESTAMP, at("created_time")),
    Attribute("_last_edited_time", TIMESTAMP, at("last_edited_time")),
    Attribute("_created_by", TEXT, at("created_by", "id")),
    Attribute("_last_edited_by", TEXT, at("last_edited_by", "id")),
    Attribute("_url", TEXT, at("url")),
    Attribute("_is_archived", BOOLEAN, at("is_archived")),
    Attribute("_in_trash", BOOLEAN, at("in_trash")),
    Attribute("_icon", JSON, at("icon")),
    Attribute("_cover", JSON, at("cover")),
)
_RAW = "_properties"


class PagesReader(ListedReader[NotionClient]):
    def __init__(self, client: NotionClient, source: Record, stream: Stream) -> None:
        options = stream.options if isinstance(stream.options, NotionOptions) else NotionOptions()
        self._source, self._archived = source["id"], options.archived
        where = json_filter(stream, '{"property": "Done", "checkbox": {"equals": true}}')
        # Notion allows two levels of `and` and `or`, so the window must not add one.
        self._filters: list[Record] = where.get("and", [where]) if where else []

        schema = {property["id"]: property for property in source["properties"].values()}
        names = {id: property["name"] for id, property in schema.items()}
        named = name_columns(names, stream, options.columns, [*(own.name for own in _OWN), _RAW])
        self._names, self._notices = named.columns, named.notices
        self._schema = {id: schema[id] for id in named.columns}
        computed = [name for id, name in self._names.items() if schema[id]["type"] in properties.COMPUTED]
        # A relation shows whether what is computed from it saw all of its references.
        needed = [id for id in schema if id in self._names or (computed and schema[id]["type"] == "relation")]
        self._requested = None if len(needed) == len(schema) else needed or ["title"]
        self._notices += computed_notices(stream, computed)

        attributes = [*_OWN, *(_column(name, schema[id]) for id, name in self._names.items())]
        attributes.append(Attribute(_RAW, JSON, self._raw))
        settings = [property.get(property["type"]) for property in self._schema.values()]
        layout = listed_layout(properties.plain_text(source.get("title") or []) or "", settings, computed)
        super().__init__(client, stream, attributes, layout, READ_SCOPE)

    def changed(self, start: datetime | None = None, end: datetime | None = None) -> Items:
        yield from self._notices
        window = []
        if start:
            # Notion rounds the time of an edit down to the minute.
            minute = start.replace(second=0, microsecond=0)
            window.append(between("last_edited_time", on_or_after=minute.isoformat()))
        if end:
            window.append(between("last_edited_time", before=end.isoformat()))
        yield from self._completed(self._query(window, self._requested))

    def listing(self) -> Iterator[Record]:
        return self._query([], ["title"])

    def stamp(self, record: Record) -> str:
        return str(record["last_edited_time"])

    def by_id(self, ids: Collection[str]) -> Items:
        if len(ids) * PAGE > self.checksum()[0] + PAGE:
            # A request for each would cost more than listing them all.
            wanted = set(ids)
            return self._completed(p for p in self._query([], self._requested) if p["id"] in wanted)
        found = self.client.each(self._page, ids)
        return self._completed(page for page in found if page and not page.get("in_trash"))

    def _query(self, window: list[Record], requested: list[str] | None) -> Iterator[Record]:
        size = min(self.stream.limit or PAGE, PAGE)
        return self.client.query(self._source, [*self._filters, *window], requested, self._archived, size)

    def _page(self, id: str) -> Record | None:
        try:
            return self.client.page(id, self._requested)
        except HttpError as error:
            if error.status != 404:
                raise
            return None

    def _completed(self, pages: Iterable[Record]) -> Items:
        withheld: Counter[str] = Counter()
        # A preview must not run ahead of its limit.
        for page in (map if self.stream.limit else self.client.each)(self._complete, pages):
            withheld.update(id for id, held in page["by_id"].items() if properties.is_withheld(held))
            yield page
        for id, count in withheld.items():
            yield Notice(f"Notion does not compute {self._names[id]!r} for {count} pages. It is NULL there.")

    def _complete(self, page: Record) -> Record:
        held = {property["id"]: property for property in page["properties"].values()}
        for id, property in self._schema.items():
            if id in held and held[id]["type"] != property["type"]:
                raise TransientError(f"the type of {property['name']!r} was changed during the read.")
        for id in properties.doubtful(held, self._schema):
            held[id] = properties.fetch_whole(self.client, page["id"], held[id])
        return {**page, "by_id": {id: held[id] for id in self._schema if id in held}}

    def _raw(self, page: Record) -> Record:
        return {self._names[id]: property for id, property in page["by_id"].items()}


def _column(name: str, declared: Record) -> Attribute:
    id, type = declared["id"], declared["type"]

    def get(page: Record) -> Any:
        return properties.value(page["by_id"][id]) if id in page["by_id"] else None

    return Attribute(name, properties.kind(type), get, native(type, id))
