"""Property values: their columns, and fetching those that a query cuts short."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import unquote
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from mantrix_assets.connectors.http.client import segment
from mantrix_assets.connectors.http.columns import BOOLEAN, DOUBLE, JSON, TEXT, TIMESTAMP, Kind, Record, unchanged
from mantrix_assets.connectors.notion.client import NotionClient

COMPUTED = ("formula", "rollup")
_MOST_REFERENCES = 25
_LISTS = ("title", "rich_text", "people", "relation")
_NO_VALUE = ("unsupported", "incomplete")


def plain_text(segments: list[Record]) -> str | None:
    return "".join(segment["plain_text"] for segment in segments) or None


def _start(date: Record) -> str:
    """A day without a time is its midnight in UTC, so that casting it to a date gives the day back."""
    found = datetime.fromisoformat(date["start"])
    if found.tzinfo is None:
        try:
            zone = ZoneInfo(date["time_zone"]) if date.get("time_zone") and "T" in date["start"] else UTC
        except ZoneInfoNotFoundError:
            raise ValueError from None
        found = found.replace(tzinfo=zone)
    return found.isoformat()


def _unique_id(id: Record) -> str | None:
    if id.get("number") is None:
        return None
    return f"{id['prefix']}-{id['number']}" if id.get("prefix") else str(id["number"])


def _result(result: Record) -> Any:
    if result["type"] == "array":
        return [value(item, dates_whole=True) for item in result["array"]]
    return None if result["type"] in _NO_VALUE else result.get(result["type"])


_TYPES: dict[str, tuple[Kind, Callable[[Any], Any]]] = {
    **dict.fromkeys(("title", "rich_text"), (TEXT, plain_text)),
    **dict.fromkeys(("url", "email", "phone_number"), (TEXT, unchanged)),
    **dict.fromkeys(("select", "status"), (TEXT, lambda option: option["name"])),
    **dict.fromkeys(("created_time", "last_edited_time"), (TIMESTAMP, unchanged)),
    **dict.fromkeys(("created_by", "last_edited_by"), (TEXT, lambda user: user["id"])),
    **dict.fromkeys(COMPUTED, (JSON, _result)),
    "number": (DOUBLE, unchanged),
    "checkbox": (BOOLEAN, unchanged),
    "date": (TIMESTAMP, _start),
    "unique_id": (TEXT, _unique_id),
    "multi_select": (JSON, lambda options: [option["name"] for option in options]),
    "relation": (JSON, lambda pages: [page["id"] for page in pages]),
}


def kind(type: str) -> Kind:
    return _TYPES[type][0] if type in _TYPES else JSON


def value(property: Record, dates_whole: bool = False) -> Any:
    type = property["type"]
    held = property.get(type)
    if held is None or type not in _TYPES or (dates_whole and type == "date"):
        return held
    return _TYPES[type][1](held)


def is_withheld(property: Record) -> bool:
    """Notion did not compute it."""
    type = property["type"]
    return type in COMPUTED and (property.get(type) or {}).get("type") in _NO_VALUE


def doubtful(properties: Mapping[str, Record], schema: Mapping[str, Record]) -> list[str]:
    """Which of a page's properties, given by id, may be cut short or computed from too few references."""
    cut = {id for id, property in properties.items() if _is_cut(property)}
    long_relations = {unquote(id) for id in cut if properties[id]["type"] == "relation"}

    def is_miscomputed(id: str) -> bool:
        if properties[id]["type"] == "rollup":
            return unquote(schema[id]["rollup"].get("relation_property_id", "")) in long_relations
        return properties[id]["type"] == "formula" and bool(long_relations)

    return [
        id for id in schema if id in properties and (id in cut or is_withheld(properties[id]) or is_miscomputed(id))
    ]


def _is_cut(property: Record) -> bool:
    match property["type"]:
        case "relation":
            return bool(property.get("has_more"))
        case "people":
            return len(property["people"]) >= _MOST_REFERENCES
        case "title" | "rich_text" as type:
            return sum(segment.get("type") == "mention" for segment in property[type]) >= _MOST_REFERENCES
    return False


def fetch_whole(client: NotionClient, page: str, property: Record) -> Record:
    """The property in the form that a query gives it, with nothing left out."""
    id, type = property["id"], property["type"]
    path = f"/v1/pages/{segment(page)}/properties/{segment(unquote(id))}"
    if type == "formula":
        return {**property, type: client.call(path)[type]}
    pages = client.get_whole(path)
    items = [item for listed in pages for item in listed["results"]]
    if type != "rollup":
        whole = {**property, type: [item[type] for item in items]}
        return {**whole, "has_more": False} if type == "relation" else whole
    # Only the last page has the aggregate of them all.
    rollup = pages[-1]["property_item"]["rollup"]
    if rollup["type"] == "array":
        rollup = {**rollup, "array": [_as_in_a_query(item) for item in items]}
    return {**property, "rollup": rollup}


def _as_in_a_query(item: Record) -> Record:
    type = item["type"]
    return {"type": type, type: [item[type]] if type in _LISTS else item[type]}
