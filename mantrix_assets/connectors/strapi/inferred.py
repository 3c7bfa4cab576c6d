"""Reading with a token that may not see the schemas, as a read-only one may not: columns come from entries."""

import itertools
import json
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any

from mantrix_assets.connectors.http.columns import (
    BOOLEAN,
    DATE,
    DOUBLE,
    JSON,
    MISFIT,
    TEXT,
    TIMESTAMP,
    Attribute,
    Kind,
    Record,
)
from mantrix_assets.connectors.http.source import Items
from mantrix_assets.connectors.source import Notice, Stream
from mantrix_assets.connectors.strapi.client import PAGE, StrapiClient, entries
from mantrix_assets.connectors.strapi.entries import OWN_NAMES, EntriesReader, api_id, chosen, variants

_SPELLINGS = (
    (TIMESTAMP, re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z")),
    (DATE, re.compile(r"\d{4}-\d\d-\d\d")),
)
_BY_TYPE = {kind.type: kind for kind in (BOOLEAN, DATE, DOUBLE, JSON, TEXT, TIMESTAMP)}


class InferredReader(EntriesReader):
    def __init__(self, client: StrapiClient, stream: Stream, scratch: Path | None) -> None:
        name, self._scratch = api_id(stream), scratch
        is_single, sample, populated = False, list[Record](), list[Record]()
        for variant in variants(chosen(stream)):
            page = client.find(name, {**variant, "pagination": {"pageSize": PAGE}})
            is_single = not isinstance(page["data"], list)
            if is_single and variant.get("locale") == "*" and _takes_locales(client, name):
                variant["filters"] = {"locale": {"$notNull": True}}
                page = client.find(name, variant)
            if sample := entries(page):
                populated = entries(client.find(name, {**variant, "populate": "*", "pagination": {"pageSize": 1}}))
                break

        scalars = [name for name in _names(sample) if name not in OWN_NAMES]
        nested = [name for name in _names(populated) if name not in {*scalars, *OWN_NAMES, "localizations"}]
        self._known = {column.name: _BY_TYPE.get(column.type, TEXT) for column in stream.known}
        self._is_empty = not sample
        if self._is_empty:
            scalars = [name for name in self._known if name not in OWN_NAMES]
        self._populate: Record = dict.fromkeys(nested, True)
        self._scalars = scalars
        self._seen: dict[str, set[str]] = {name: set() for name in scalars}
        self._shallow: set[str] = set()
        for entry in sample:
            self._observe(entry)
        is_localised = sample[0].get("locale") is not None if sample else _takes_locales(client, name)
        super().__init__(client, stream, self._columns(), is_single, is_localised)

    def page(self, query: Record) -> Record:
        """Only a value shows that an attribute holds components, which have attributes to populate too."""
        while True:
            page = self.client.find(self.name, {**query, **self.selection(self._scalars, self._populate)})
            holding = {name for entry in entries(page) for name in self._populate if _components(entry.get(name))}
            if not (new := [name for name in holding if self._populate[name] is True]):
                break
            self._populate |= {name: {"populate": "*"} for name in new}
        for name, entry in itertools.product(holding, entries(page)):
            if any(_components(inner) for part in _components(entry.get(name)) for inner in part.values()):
                self._shallow.add(name)
        return page

    def records(self, since: str | None) -> Items:
        if self._is_empty:
            for variant in self.variants:
                if variant.get("locale", "*") != "*":
                    yield self.doubt_locale(variant)
            return
        # A column's type is known only after its last value.
        with tempfile.TemporaryFile(dir=self._scratch) as spool:
            count = 0
            for item in super().records(since):
                if not isinstance(item, dict):
                    yield item
                    continue
                self._observe(item)
                spool.write(JSON.parse(item) + b"\n")
                if (count := count + 1) == self.stream.limit:
                    break
            before = self.layout.columns
            if (reshape := self.reshape([*self.own, *self._columns()])).columns != before:
                yield reshape
            for name in sorted(self._shallow):
                yield Notice(
                    f"{name!r} has components inside components. Their own relations, media and components "
                    "are read only with a token that may read the content types and components."
                )
            spool.seek(0)
            yield from (json.loads(line, parse_float=Decimal) for line in spool)

    def _observe(self, entry: Record) -> None:
        for name, types in self._seen.items():
            if entry.get(name) is not None:
                types.add(_kind(entry[name]).type)

    def _columns(self) -> list[Attribute]:
        scalars = [Attribute(name, self._common(name, types)) for name, types in self._seen.items()]
        return [*scalars, *(Attribute(name, JSON) for name in self._populate)]

    def _common(self, name: str, types: set[str]) -> Kind:
        if not types:
            return self._known.get(name, TEXT)
        if len(types) == 1:
            return _BY_TYPE[min(types)]
        return TEXT if types <= {TEXT.type, DATE.type, TIMESTAMP.type} else JSON


def _takes_locales(client: StrapiClient, name: str) -> bool:
    return client.accepts(name, {"sort": ["locale:asc"], "pagination": {"pageSize": 1}}, "locale")


def _names(found: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(name for entry in found for name in entry))


def _kind(value: Any) -> Kind:
    if isinstance(value, bool):
        return BOOLEAN
    # Never an integer, or a table made for today's whole prices would round tomorrow's.
    if isinstance(value, Decimal) or (isinstance(value, int) and abs(value) <= 2**53):
        return DOUBLE
    if not isinstance(value, str):
        return JSON
    for kind, spelling in _SPELLINGS:
        with suppress(*MISFIT):
            if spelling.fullmatch(value) and kind.parse(value):
                return kind
    return TEXT


def _components(value: Any) -> list[Record]:
    """Entries and media have a documentId as well as an id."""
    parts = value if isinstance(value, list) else [value]
    return [part for part in parts if isinstance(part, dict) and "id" in part and "documentId" not in part]
