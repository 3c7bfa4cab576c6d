"""A fake of Notion's API at version 2026-03-11."""

import itertools
import uuid
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import quote, unquote

from mantrix_assets_tests.services.fake import FakeService, Reply, iso, route

CUT = 25
UNSUPPORTED = {"type": "unsupported", "unsupported": {}}
_LISTS = ("title", "rich_text", "people", "relation")
_EMPTY = {**{type: [] for type in (*_LISTS, "multi_select", "files")}, "checkbox": False}
_CODES = {
    400: "validation_error",
    401: "unauthorized",
    403: "restricted_resource",
    404: "object_not_found",
    409: "conflict_error",
    429: "rate_limited",
    503: "service_unavailable",
    504: "gateway_timeout",
    529: "service_overload",
}
_QUERY_MEMBERS = {"filter", "sorts", "start_cursor", "page_size", "result_type", "archive_status"}


def text(*parts, type="text"):
    return [{"type": type, "plain_text": part, "href": None} for part in parts]


def is_query(request):
    return request.path.endswith("/query")


@dataclass
class Computed:
    """A formula or rollup: what a query says it is, and what the property's own endpoint does."""

    queried: dict
    whole: dict
    items: tuple = ()


@dataclass
class Page:
    id: str
    source: "DataSource"
    values: dict
    created_time: datetime
    last_edited_time: datetime
    in_trash: bool = False
    is_archived: bool = False
    is_partial: bool = False
    is_indexed: bool = True


class DataSource:
    """What people do in Notion. Values are given by their property's name, as the API spells them."""

    def __init__(self, service, title, properties):
        self.service, self.title = service, title
        self.id, self.database = service.new_id(), service.new_id()
        self.stream = f"notion.data_source_{uuid.UUID(self.id).hex}"
        self.properties, self.pages = [], {}
        self.in_trash, self.is_searchable, self.is_wiki = False, True, False
        for name, type in properties.items():
            self.add_property(name, type)

    def add_property(self, name, type, **settings):
        id = "title" if type == "title" else quote(f"{len(self.properties)};/%?", safe="")
        self.properties.append({"id": id, "name": name, "type": type, type: settings})

    def property(self, name):
        for property in self.properties:
            if name in (property["name"], unquote(property["id"])):
                return property
        raise self.service.error(400, f"Could not find property with name or id: {name}")

    def add(self, values):
        id = self.service.new_id()
        self.pages[id] = self.service.pages[id] = Page(id, self, {}, self._minute(), self._minute())
        self.edit(id, values)
        return id

    def edit(self, id, values, touch=True):
        self.pages[id].values |= {self.property(name)["id"]: value for name, value in values.items()}
        if touch:
            self.pages[id].last_edited_time = self._minute()

    def trash(self, id):
        self.pages[id].in_trash = True

    def shown(self):
        return {
            "object": "data_source",
            "id": self.id,
            "title": text(self.title),
            "in_trash": self.in_trash,
            "properties": {property["name"]: property for property in self.properties},
        }

    def _minute(self):
        return self.service.clock.now().replace(second=0, microsecond=0)


class FakeNotion(FakeService):
    TYPE = "notion"

    def __init__(self, clock):
        super().__init__(clock)
        self.sources, self.pages, self.cursors, self.users = {}, {}, {}, []
        self.capabilities = {"content", "users"}
        self.cap, self.longest_page = 10_000, 100
        self._numbers = itertools.count(1)

    def new_id(self):
        # Scattered, so that no order of ids matches the order of creation.
        return str(uuid.UUID(int=next(self._numbers) * 0x9E3779B97F4A7C15F39CC0605CEDC835 % 2**128))

    def source(self, title, properties):
        source = DataSource(self, title, properties)
        self.sources[source.id] = source
        return source

    def error(self, status, message="Refused", wait=7):
        body = {"object": "error", "status": status, "code": _CODES.get(status, "error"), "message": message}
        return Reply(status, body, {"Retry-After": wait} if status in (429, 529) else {})

    def admit(self, request):
        if request.headers.get("Notion-Version") != "2026-03-11":
            raise self.error(400, "Notion-Version header failed validation")
        if self.over_limit(180, 60):
            raise self.error(429, "Slow down.", wait=60)

    @route("GET", "/v1/users/me")
    def me(self, request):
        return {"object": "user", "id": self.new_id(), "type": "bot", "bot": {"workspace_name": "Acme"}}

    @route("GET", "/v1/users")
    def list_users(self, request):
        self._need("users")
        return self._paged(request, request.query, lambda: self.users)

    @route("POST", "/v1/search")
    def search(self, request):
        assert request.json["filter"] == {"property": "object", "value": "data_source"}
        found = [source.shown() for source in self.sources.values() if source.is_searchable]
        return self._paged(request, request.json, lambda: found)

    @route("GET", "/v1/databases/([^/]+)")
    def database(self, request, id):
        sources = [{"id": s.id, "name": s.title} for s in self.sources.values() if s.database == id]
        return {"object": "database", "id": id, "data_sources": sources} if sources else self.error(404)

    @route("GET", "/v1/data_sources/([^/]+)")
    def retrieve(self, request, id):
        return self._found(self.sources, id).shown()

    @route("POST", "/v1/data_sources/([^/]+)/query")
    def query(self, request, id):
        source, body = self._found(self.sources, id), request.json
        if unknown := set(body) - _QUERY_MEMBERS:
            raise self.error(400, f"body.{min(unknown)} should be not present")
        only = self._only(request, source)

        def matching():
            archived = {"active": [False], "archived": [True], "all": [False, True]}
            pages = sorted(
                (
                    page
                    for page in source.pages.values()
                    if page.is_indexed
                    and not page.in_trash
                    and page.is_archived in archived[body.get("archive_status", "active")]
                    and self._meets(page, body.get("filter", {"and": []}))
                ),
                key=lambda page: page.id,
            )
            for order in body.get("sorts", [])[::-1]:
                pages.sort(key=lambda p: getattr(p, order["timestamp"]), reverse=order["direction"] != "ascending")
            return [source] * (source.is_wiki and body.get("result_type") != "page") + pages

        def shown(page):
            if page is source:
                return source.shown()
            return {"object": "page", "id": page.id} if page.is_partial else self._shown(page, only)

        return self._paged(request, body, matching, shown, self.cap)

    @route("GET", "/v1/pages/([^/]+)")
    def page(self, request, id):
        page = self._found(self.pages, id)
        return self._shown(page, self._only(request, page.source))

    @route("GET", "/v1/pages/([^/]+)/properties/([^/]+)")
    def property_items(self, request, id, name):
        page = self._found(self.pages, id)
        property = page.source.property(name)
        type, value = property["type"], page.values[property["id"]]
        item = {"object": "property_item", "id": property["id"], "type": type}
        if type == "formula":
            return {**item, type: value.whole}
        if type != "rollup":
            return self._paged(request, request.query, lambda: [{**item, type: one} for one in value])
        listed = self._paged(request, request.query, lambda: list(value.items))
        so_far = {"type": "incomplete", "incomplete": {}} if listed["has_more"] else value.whole
        return {**listed, "property_item": {**item, type: so_far}}

    def _need(self, capability):
        if capability not in self.capabilities:
            raise self.error(403, "Insufficient permissions for this endpoint.")

    def _found(self, things, id):
        self._need("content")
        if id not in things:
            raise self.error(404, f"Could not find object with ID: {id}.")
        return things[id]

    def _only(self, request, source):
        return [source.property(name)["id"] for name in request.lists.get("filter_properties", [])]

    def _paged(self, request, asked, listing, shown=lambda thing: thing, cap=None):
        size = int(asked.get("page_size", 100))
        if not 1 <= size <= 100:
            raise self.error(400, "page_size should be from 1 to 100")
        question = (request.path, asked.get("filter"), asked.get("sorts"))
        if "start_cursor" not in asked:
            things = listing()
            rest, is_capped = things[:cap], cap is not None and len(things) > cap
        elif self.cursors.get(asked["start_cursor"], [None])[0] == question:
            _, rest, is_capped = self.cursors[asked["start_cursor"]]
        else:
            raise self.error(400, f"The start_cursor provided is invalid: {asked['start_cursor']}")
        size = min(size, self.longest_page)
        page = {
            "object": "list",
            "results": [*map(shown, rest[:size])],
            "has_more": False,
            "next_cursor": None,
        }
        if rest[size:]:
            page |= {"has_more": True, "next_cursor": self.new_id()}
            self.cursors[page["next_cursor"]] = (question, rest[size:], is_capped)
        elif is_capped:
            page["request_status"] = {"type": "incomplete", "incomplete_reason": "query_result_limit_reached"}
        return page

    def _meets(self, page, filter, depth=0):
        for name, combine in (("and", all), ("or", any)):
            if name in filter:
                if depth == 2:
                    raise self.error(400, "body.filter is nested too deeply")
                return combine([self._meets(page, part, depth + 1) for part in filter[name]])
        if "property" in filter:
            property = page.source.property(filter["property"])
            return page.values.get(property["id"]) == filter[property["type"]]["equals"]
        [(test, bound)] = filter[filter["timestamp"]].items()
        moment, bound = getattr(page, filter["timestamp"]), datetime.fromisoformat(bound)
        return {"on_or_after": moment >= bound, "after": moment > bound, "before": moment < bound}[test]

    def _shown(self, page, only):
        user = {"object": "user", "id": "00000000-0000-0000-0000-00000000000a"}
        return {
            "object": "page",
            "id": page.id,
            "created_time": iso(page.created_time),
            "last_edited_time": iso(page.last_edited_time),
            "created_by": user,
            "last_edited_by": user,
            "url": f"https://www.notion.so/{page.id}",
            "icon": None,
            "cover": None,
            "in_trash": page.in_trash,
            "is_archived": page.is_archived,
            "properties": {
                property["name"]: _cut(property, page.values.get(property["id"]))
                for property in page.source.properties
                if not only or property["id"] in only
            },
        }


def _cut(property, value):
    type = property["type"]
    shown = {"id": property["id"], "type": type, type: _EMPTY.get(type) if value is None else value}
    if isinstance(value, Computed):
        shown[type] = value.queried
    elif type == "relation":
        shown |= {type: shown[type][:CUT], "has_more": len(shown[type]) > CUT}
    elif type == "people":
        shown[type] = shown[type][:CUT]
    elif type in _LISTS:
        mentions = itertools.count(1)
        shown[type] = [
            {**part, "plain_text": "Untitled"} if part["type"] == "mention" and next(mentions) > CUT else part
            for part in shown[type]
        ]
    return shown
