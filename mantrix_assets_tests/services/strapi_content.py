"""The content types that the fake Strapi and the real one both have."""

LOCALES = ("en", "fr")
_LOCALISED = {"pluginOptions": {"i18n": {"localized": True}}}
_PERSON = {"type": "relation", "relation": "oneToOne", "target": "api::person.person"}
SCALARS = (
    *("string", "text", "richtext", "email", "uid", "integer", "biginteger", "float", "decimal", "boolean"),
    *("date", "time", "datetime", "timestamp", "json", "blocks"),
)

COMPONENTS = {
    "shared.link": {"url": {"type": "string"}, "owner": _PERSON},
    "shared.seo": {
        "headline": {"type": "string"},
        "editor": _PERSON,
        "links": {"type": "component", "component": "shared.link", "repeatable": True},
    },
    "shared.quote": {"words": {"type": "text"}},
}


def _type(singular, plural, attributes, kind="collectionType", drafts=False, **extra):
    return {
        "kind": kind,
        "singularName": singular,
        "pluralName": plural,
        "displayName": singular.title(),
        "draftAndPublish": drafts,
        "attributes": attributes,
        **extra,
    }


TYPES = {
    "books": _type(
        "book",
        "books",
        {
            "title": {"type": "string", **_LOCALISED},
            "cost": {"type": "integer", "private": True},
            "pin": {"type": "password"},
            "writer": {**_PERSON, "relation": "manyToOne"},
            "readers": {**_PERSON, "relation": "oneToMany"},
            "cover": {"type": "media", "multiple": False},
            "seo": {"type": "component", "component": "shared.seo", **_LOCALISED},
            "zone": {"type": "dynamiczone", "components": ["shared.seo", "shared.quote"], **_LOCALISED},
        },
        drafts=True,
        **_LOCALISED,
    ),
    "people": _type("person", "people", {"name": {"type": "text"}}),
    "samples": _type("sample", "samples", {f"a_{type}": {"type": type} for type in SCALARS}),
    "home": _type(
        "home", "homes", {"title": {"type": "string", **_LOCALISED}}, "singleType", drafts=True, **_LOCALISED
    ),
}
