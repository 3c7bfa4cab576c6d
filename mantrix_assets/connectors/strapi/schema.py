"""What Strapi's schemas say of a content type's columns, and of what must be populated."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from mantrix_assets.connectors.http import columns
from mantrix_assets.connectors.http.columns import Attribute, Record
from mantrix_assets.connectors.strapi.client import StrapiClient

_KINDS = {
    **dict.fromkeys(("string", "text", "richtext", "enumeration", "email", "uid"), columns.TEXT),
    **dict.fromkeys(("integer", "biginteger"), columns.INTEGER),
    "float": columns.DOUBLE,
    "decimal": columns.DECIMAL,
    "boolean": columns.BOOLEAN,
    "date": columns.DATE,
    "time": columns.TIME,
    "datetime": columns.TIMESTAMP,
    "timestamp": columns.UNIX_MILLISECONDS,
}
_HOLD_COMPONENTS = ("component", "dynamiczone")
POPULATED = ("relation", "media", *_HOLD_COMPONENTS)


@dataclass(frozen=True)
class Schemas:
    types: Mapping[str, Record]
    """By the API id in their address."""
    components: Mapping[str, Record]

    def populate(self, attribute: Record) -> Any:
        """The query that fills an attribute: its components to any depth, and the entries they refer to."""
        if attribute["type"] == "component":
            return self._populate_component(attribute["component"], ())
        if attribute["type"] != "dynamiczone":
            return True
        each = {uid: self._populate_component(uid, ()) for uid in attribute["components"]}
        # The short form keeps a zone of many components within the length of an address.
        return {"populate": "*"} if all(query == {"populate": "*"} for query in each.values()) else {"on": each}

    def withheld(self, entry: Record, attributes: Mapping[str, Record]) -> Iterator[tuple[str, str]]:
        """The path and target of each relation that Strapi left out, as it does if the token cannot read it."""
        for name, attribute in attributes.items():
            if attribute["type"] == "relation" and name not in entry:
                yield name, attribute.get("target", "its target")
            if attribute["type"] in _HOLD_COMPONENTS and (held := entry.get(name)):
                for part in held if isinstance(held, list) else [held]:
                    component = self.components.get(attribute.get("component") or part["__component"], {})
                    for path, target in self.withheld(part, readable(component)):
                        yield f"{name}.{path}", target

    def _populate_component(self, uid: str, within: tuple[str, ...]) -> Record:
        nested = {name: a for name, a in readable(self.components[uid]).items() if a["type"] in POPULATED}
        if uid in within or all(attribute["type"] != "component" for attribute in nested.values()):
            return {"populate": "*"}
        return {
            "populate": {
                name: a["type"] != "component" or self._populate_component(a["component"], (*within, uid))
                for name, a in nested.items()
            }
        }


def fetch_schemas(client: StrapiClient) -> Schemas | None:
    """None if the token may not read them."""
    types = client.if_allowed("/content-type-builder/content-types")
    components = None if types is None else client.if_allowed("/content-type-builder/components")
    if components is None:
        return None
    own = [type["schema"] for type in client.listed(types, "data") if type["uid"].startswith("api::")]
    return Schemas(
        {type["singularName" if type["kind"] == "singleType" else "pluralName"]: type for type in own},
        {component["uid"]: component["schema"] for component in client.listed(components, "data")},
    )


def readable(schema: Record) -> dict[str, Record]:
    """The attributes that the Content API ever returns."""
    return {
        name: attribute
        for name, attribute in schema.get("attributes", {}).items()
        if not attribute.get("private")
        and attribute["type"] != "password"
        and not str(attribute.get("target")).startswith("admin::")
        and name != "localizations"
    }


def column(name: str, attribute: Record) -> Attribute:
    return Attribute(name, _KINDS.get(attribute["type"], columns.JSON), native=attribute["type"])
