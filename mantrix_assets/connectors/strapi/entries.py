"""A content type as a stream of its entries."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

from mantrix_assets.connectors.http.columns import INTEGER, TEXT, TIMESTAMP, Attribute, Record, at, fields
from mantrix_assets.connectors.http.source import HttpReader, Items, json_filter, paged_layout
from mantrix_assets.connectors.source import Notice, Stream
from mantrix_assets.connectors.strapi import StrapiOptions, schema
from mantrix_assets.connectors.strapi.client import PAGE, StrapiClient, can_be_spelled, entries
from mantrix_assets.errors import MantrixError, ProjectError, TransientError, suggest

STATUS = "_status"
_TIMES = fields(TIMESTAMP, "createdAt updatedAt publishedAt")
OWN_NAMES = frozenset(("documentId", "locale", STATUS, "id", *(time.name for time in _TIMES)))


def api_id(stream: Stream) -> str:
    return stream.name.removeprefix("strapi.")


def scope(name: str) -> str:
    return f"the `find` permission on {name}"


def chosen(stream: Stream) -> StrapiOptions:
    return stream.options if isinstance(stream.options, StrapiOptions) else StrapiOptions()


def variants(options: StrapiOptions) -> list[Record]:
    """The listings that hold the stream's entries between them."""
    locales = ["*"] if {"all", "*"} & set(options.locales) else list(dict.fromkeys(options.locales))
    return [
        {"status": status, **({"locale": locale} if locale else {})}
        for status in (("published", "draft") if options.drafts else ("published",))
        for locale in locales or [""]
    ]


class EntriesReader(HttpReader[StrapiClient]):
    """Always reads in full: Strapi keeps no trace of a deletion, or of a change to what is populated."""

    def __init__(
        self,
        client: StrapiClient,
        stream: Stream,
        attributes: Sequence[Attribute],
        is_single: bool,
        is_localised: bool,
    ) -> None:
        options = chosen(stream)
        self.name, self._is_single = api_id(stream), is_single
        self._where = json_filter(stream, '{"title": {"$startsWith": "A"}}')
        if self._where and not can_be_spelled(self._where):
            raise ProjectError("`where` cannot hold a null, or an empty list or object. For null, use $null.")
        self._order = ["documentId", "locale"] if is_localised else ["documentId"]
        self.variants = variants(options if is_localised else StrapiOptions(drafts=options.drafts))
        # The numeric id changes whenever an entry is published.
        key = [*self._order, *([STATUS] if options.drafts else [])]
        self.own = [*(Attribute(name, TEXT) for name in key), Attribute("id", INTEGER), *_TIMES]
        super().__init__(client, stream, [*self.own, *attributes], paged_layout(*key), scope(self.name))

    @abstractmethod
    def page(self, query: Record) -> Record:
        """`StrapiClient.find`, with what the stream needs populated."""

    def selection(self, scalars: Sequence[str], populate: Record) -> Record:
        """The part of a query that asks for no excluded attribute."""
        wanted = {attribute.name for attribute in self.attributes}
        query: Record = {"populate": {name: how for name, how in populate.items() if name in wanted}}
        if not wanted.issuperset(scalars):
            names = [*self._order, *(time.name for time in _TIMES), *(n for n in scalars if n in wanted)]
            # As an array, Strapi would take no more than 100.
            query["fields"] = ",".join(names)
        return query

    def records(self, since: str | None) -> Items:
        for variant in self.variants:
            count = 0
            for entry in self._single(variant) if self._is_single else self._collection(variant):
                count += 1
                if any(entry.get(name) is None for name in self._order):
                    raise MantrixError(f"the entry {entry['documentId']} has no locale. Save it again.")
                # A type without drafts answers a request for them with its published entries.
                if variant["status"] == "published" or entry.get("publishedAt") is None:
                    yield {**entry, STATUS: variant["status"]}
            if not count and variant.get("locale", "*") != "*":
                yield self.doubt_locale(variant)

    def _collection(self, variant: Record) -> Iterator[Record]:
        """Pages by key: with page numbers, a deletion would make the listing skip another entry."""

        def fetch(last: tuple[str, ...] | None) -> Record:
            page = self.page(
                {
                    **variant,
                    "sort": [f"{name}:asc" for name in self._order],
                    "filters": {"$and": [part for part in (self._where, last and _after(*last)) if part]},
                    "pagination": {"pageSize": min(self.stream.limit or PAGE, PAGE)},
                }
            )
            self.client.listed(page, "data")
            return page

        def following(page: Record) -> tuple[str, ...] | None:
            # A short page proves nothing: the site may cap the size, and some releases miscount.
            return tuple(page["data"][-1].get(name) or "" for name in self._order) if page["data"] else None

        count, promised = 0, None
        for page in self.client.pages(fetch, following):
            promised = _total(page) if promised is None else promised
            count += len(page["data"])
            yield from page["data"]
        if promised and count < promised and count < _total(fetch(None)):
            raise TransientError(
                f"Strapi counts {promised} entries but listed {count}. If this lasts, check that the type's "
                "controller keeps the `sort` and `filters` that it is sent."
            )

    def _single(self, variant: Record) -> Iterator[Record]:
        query = {**variant, "filters": {"$and": [self._where] if self._where else []}}
        if variant.get("locale") != "*":
            yield from entries(self.page(query))
            return

        def fetch(last: str | None) -> list[Record]:
            # A single type knows no `*`, but a filter on the locale takes the parameter's place.
            filters = {**query["filters"], "locale": {"$gt": last} if last else {"$notNull": True}}
            return entries(self.page({**query, "sort": ["locale:asc"], "filters": filters}))

        pages = self.client.pages(fetch, lambda found: found[0]["locale"] if found else None)
        found = [entry for page in pages for entry in page]
        query.pop("locale")
        if not found and entries(self.page(query)):
            raise ProjectError("this Strapi cannot list a single type's locales. Name them in options.locales.")
        yield from found

    def doubt_locale(self, variant: Record) -> Notice:
        """Strapi answers an unknown locale with an empty listing."""
        code, known = variant["locale"], self.client.if_allowed("/i18n/locales")
        if isinstance(known, list) and code not in (codes := [locale["code"] for locale in known]):
            raise ProjectError(f"the site has no locale {code!r}. {suggest(code, [*codes, 'all'])}")
        return Notice(f"there is no {variant['status']} entry in the locale {code!r}. Is its code right?")


class DeclaredReader(EntriesReader):
    """For a token that may read the schemas."""

    def __init__(self, client: StrapiClient, stream: Stream, schemas: schema.Schemas) -> None:
        type = schemas.types[api_id(stream)]
        self._schemas = schemas
        declared = {name: a for name, a in schema.readable(type).items() if name not in OWN_NAMES}
        super().__init__(
            client,
            stream,
            [schema.column(name, attribute) for name, attribute in declared.items()],
            is_single=type["kind"] == "singleType",
            is_localised=bool(at("pluginOptions", "i18n", "localized")(type)),
        )
        self._declared = {a.name: declared[a.name] for a in self.attributes if a.name in declared}
        self._selection = self.selection(
            [name for name, a in declared.items() if a["type"] not in schema.POPULATED],
            {name: schemas.populate(a) for name, a in declared.items() if a["type"] in schema.POPULATED},
        )

    def page(self, query: Record) -> Record:
        page = self.client.find(self.name, {**query, **self._selection})
        for entry in entries(page):
            for path, target in self._schemas.withheld(entry, self._declared):
                raise MantrixError(
                    f"Strapi leaves out the relation {path!r}. The token needs {scope(target)}; or add "
                    f"{path.partition('.')[0]!r} to the stream's `exclude`."
                )
        return page


def _after(document: str, locale: str | None = None) -> Record:
    later: Record = {"documentId": {"$gt": document}}
    if locale is None:
        return later
    return {"$or": [later, {"documentId": {"$eq": document}, "locale": {"$gt": locale}}]}


def _total(page: Any) -> int:
    return at("meta", "pagination", "total")(page) or 0
