"""A fake of Strapi 5's Content API. The tests that the real one also passes keep it honest."""

import hashlib
import itertools
import operator
import re

from mantrix_assets_tests.services.fake import TOKEN, TOKEN_VARIABLE, FakeService, Reply, iso, route
from mantrix_assets_tests.services.strapi_content import COMPONENTS, LOCALES, TYPES

_NAMES = {400: "ValidationError", 401: "UnauthorizedError", 403: "ForbiddenError", 404: "NotFoundError"}
_POPULATED = ("relation", "media", "component", "dynamiczone")
_OWN = ("id", "documentId", "createdAt", "updatedAt", "publishedAt")
_OPERATORS = {
    "$eq": operator.eq,
    "$gt": operator.gt,
    "$startsWith": str.startswith,
    "$notNull": lambda value, _: True,
}


def is_listing(request):
    return "sort[0]" in request.query


def _nested(query):
    """Brackets as objects. Arrays become objects keyed by their indexes."""
    tree = {}
    for name, value in query.items():
        *path, last = re.findall(r"[^\[\]]+", name)
        branch = tree
        for part in path:
            branch = branch.setdefault(part, {})
        branch[last] = value
    return tree


def _listed(value):
    return list(value.values()) if isinstance(value, dict) else value.split(",") if value else []


def _public(attributes):
    return {name: a for name, a in attributes.items() if not a.get("private") and a["type"] != "password"}


class FakeStrapi(FakeService):
    TYPE = "strapi"

    def __init__(self, clock):
        super().__init__(clock)
        self.entries = {name: {} for name in TYPES}
        self.access, self.version, self.max_limit = "full-access", 5, 40
        self.miscounts = False
        self.controller = lambda query: query
        self._numbers = itertools.count(1)

    def grant(self, access, monkeypatch):
        self.access = access
        monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)

    def save(self, name, data, id=None, locale="en", publish=True):
        type, now = TYPES[name], iso(self.clock.now())
        seed = name if type["kind"] == "singleType" else str(next(self._numbers))
        id = id or hashlib.sha256(seed.encode()).hexdigest()[:24]
        own = {"documentId": id, "createdAt": now, "updatedAt": now}
        if "pluginOptions" in type:
            own["locale"] = locale
        for status in ["draft"] * type["draftAndPublish"] + ["published"] * publish:
            key = (id, own.get("locale"), status)
            published = {"id": next(self._numbers), "publishedAt": now if status == "published" else None}
            self.entries[name][key] = {**self.entries[name].get(key, {}), **own, **published, **data}
        return id

    def delete(self, name, id):
        self.entries[name] = {key: entry for key, entry in self.entries[name].items() if key[0] != id}

    def error(self, status, message="Refused"):
        error = {"status": status, "name": _NAMES.get(status, "Error"), "message": message, "details": {}}
        return Reply(status, {"data": None, "error": error})

    @route("GET", "/api/content-type-builder/content-types")
    def content_types(self, request):
        self._allow(self.access != "read-only")
        types = [{"uid": f"api::{t['singularName']}.{t['singularName']}", "schema": t} for t in TYPES.values()]
        return {"data": [{"uid": "admin::user", "schema": {"kind": "collectionType"}}, *types]}

    @route("GET", "/api/content-type-builder/components")
    def components(self, request):
        self._allow(self.access != "read-only")
        return {"data": [{"uid": uid, "schema": {"attributes": a}} for uid, a in COMPONENTS.items()]}

    @route("GET", "/api/i18n/locales")
    def locales(self, request):
        self._allow(self.access == "full-access")
        return [{"code": code} for code in LOCALES]

    @route("GET", f"/api/({'|'.join(TYPES)})")
    def find(self, request, name):
        self._allow(self._may_find(name))
        type, query = TYPES[name], self.controller(_nested(request.query))
        scalars = [n for n, a in _public(type["attributes"]).items() if a["type"] not in _POPULATED]
        valid = {*_OWN, *scalars, *(["locale"] if "pluginOptions" in type else [])}
        order = [part.split(":")[0] for part in _listed(query.get("sort"))]
        fields, filters = _listed(query.get("fields")), query.get("filters", {})
        for key in (*order, *fields, *self._filtered(filters)):
            if key not in valid or (key == "documentId" and self.version == 4):
                raise self.error(400, f"Invalid key {key}")

        is_draft = type["draftAndPublish"] and query.get("status", "published") != "published"
        locale = query.get("locale", "en")
        any_locale = "locale" in filters or (locale == "*" and type["kind"] == "collectionType")
        found = [
            entry
            for (_, its_locale, status), entry in self.entries[name].items()
            if (status == "draft") == is_draft
            and (any_locale or its_locale in (None, locale))
            and self._meets(entry, filters)
        ]
        # Ties come in another order each time, as they did before Strapi added a tie-breaker.
        found = sorted(found[:: (-1) ** len(self.requests)], key=lambda entry: [entry[key] for key in order])

        def shown(entry):
            row = self._shown(entry, type["attributes"], query.get("populate"))
            hidden = valid - {"id", "documentId", *fields} if fields else ()
            row = {key: value for key, value in row.items() if key not in hidden}
            if self.version == 4:
                return {"id": row.pop("id"), "attributes": {k: v for k, v in row.items() if k != "documentId"}}
            return row | ({"localizations": []} if query.get("populate") == "*" and "locale" in row else {})

        if type["kind"] == "singleType":
            return {"data": shown(found[0]), "meta": {}} if found else self.error(404, "Not Found")
        size = min(int(query.get("pagination", {}).get("pageSize", 25)), self.max_limit)
        total = 0 if self.miscounts and locale == "*" else len(found)
        return {"data": [*map(shown, found[:size])], "meta": {"pagination": {"pageSize": size, "total": total}}}

    def _allow(self, is_allowed):
        if not is_allowed:
            raise self.error(403, "Forbidden")

    def _may_find(self, name):
        return self.access != "books-only" or name == "books"

    def _filtered(self, filters):
        for key, inner in filters.items():
            if key in ("$and", "$or"):
                yield from (name for part in inner.values() for name in self._filtered(part))
            else:
                yield key

    def _meets(self, entry, filters):
        def holds(key, test):
            if key in ("$and", "$or"):
                return (all if key == "$and" else any)(self._meets(entry, part) for part in test.values())
            value = entry.get(key)
            return value is not None and all(_OPERATORS[name](value, bound) for name, bound in test.items())

        return all(holds(key, test) for key, test in filters.items())

    def _shown(self, entry, attributes, populate):
        row = {key: entry[key] for key in (*_OWN, "locale", "__component") if key in entry}
        public = _public(attributes)
        if isinstance(populate, dict) and (unknown := set(populate) - set(public)):
            raise self.error(400, f"Invalid key {min(unknown)}")
        for name, attribute in public.items():
            how = "true" if populate == "*" else (populate or {}).get(name)
            if attribute["type"] not in _POPULATED:
                row[name] = entry.get(name)
            elif how and (attribute["type"] != "relation" or self._may_find("people")):
                row[name] = self._populated(entry.get(name), attribute, how)
        return row

    def _populated(self, value, attribute, how):
        if how == "*" and attribute["type"] == "media":
            raise self.error(400, "Invalid key related")
        how, parts = how if isinstance(how, dict) else {}, []
        for part in value if isinstance(value, list) else [value] if value else []:
            if attribute["type"] == "relation":
                if person := self.entries["people"].get((part, None, "published")):
                    parts.append(self._shown(person, TYPES["people"]["attributes"], None))
                continue
            uid = attribute.get("component") or part["__component"]
            if inner := how["on"].get(uid) if "on" in how else how or "true":
                populate = inner.get("populate") if isinstance(inner, dict) else None
                parts.append(self._shown({"id": 1, **part}, COMPONENTS[uid], populate))
        is_list = attribute.get("repeatable") or "components" in attribute
        return parts if is_list or attribute.get("relation") == "oneToMany" else next(iter(parts), None)
