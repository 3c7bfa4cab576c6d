"""The HubSpot source."""

from collections.abc import Sequence

from mantrix_assets.connectors.http.client import HttpError
from mantrix_assets.connectors.http.columns import BOOLEAN, INTEGER, JSON, TEXT, Attribute, at, fields
from mantrix_assets.connectors.http.source import HttpReader, HttpSource, Items, paged_layout
from mantrix_assets.connectors.hubspot import HubSpotOptions, HubSpotSettings
from mantrix_assets.connectors.hubspot.associations import AssociationReader
from mantrix_assets.connectors.hubspot.client import API_VERSION, STANDARD, HubSpotClient, ObjectType
from mantrix_assets.connectors.hubspot.objects import OWN, ObjectReader
from mantrix_assets.connectors.source import Stream
from mantrix_assets.errors import MantrixError, ProjectError, suggest
from mantrix_assets.project.connections import Connection

_TYPES = {kind.name: kind for kind in STANDARD}
_PIPELINES = {"deal_pipelines": _TYPES["deals"], "ticket_pipelines": _TYPES["tickets"]}
_OWNERS_PATH = f"/crm/owners/{API_VERSION}"


class OwnerReader(HttpReader[HubSpotClient]):
    def __init__(self, client: HubSpotClient, stream: Stream) -> None:
        attributes = (
            *OWN,
            *fields(TEXT, "email type"),
            Attribute("first_name", TEXT, at("firstName")),
            Attribute("last_name", TEXT, at("lastName")),
            Attribute("user_id", INTEGER, at("userId")),
            Attribute("user_id_including_inactive", INTEGER, at("userIdIncludingInactive")),
            Attribute("archived", BOOLEAN),
            Attribute("teams", JSON),
        )
        super().__init__(client, stream, attributes, paged_layout("id"), "crm.objects.owners.read")

    def records(self, since: str | None) -> Items:
        # Records keep pointing at an owner who has left.
        for archived in ("false", "true"):
            yield from self.client.rows(_OWNERS_PATH, {"archived": archived})


class PipelineReader(HttpReader[HubSpotClient]):
    def __init__(self, client: HubSpotClient, stream: Stream, kind: ObjectType) -> None:
        self._kind = kind
        attributes = (
            *OWN,
            Attribute("label", TEXT),
            Attribute("display_order", INTEGER, at("displayOrder")),
            Attribute("archived", BOOLEAN),
            Attribute("stages", JSON),
        )
        super().__init__(client, stream, attributes, paged_layout("id"), kind.scope)

    def records(self, since: str | None) -> Items:
        yield from self.client.listed(self.client.call(f"/crm/pipelines/{API_VERSION}/{self._kind.id}"), "results")


class HubSpotConnector(HttpSource[HubSpotClient]):
    def __init__(self, connection: Connection) -> None:
        assert isinstance(connection.settings, HubSpotSettings)
        super().__init__(HubSpotClient(connection.settings))

    def test(self) -> str:
        paths = {kind.name: kind.path for kind in self._types()} | {"owners": _OWNERS_PATH}
        allowed = self.client.each(lambda path: self.client.allows(path, {"limit": 1}), paths.values())
        refused = [name for name, is_allowed in zip(paths, allowed, strict=True) if not is_allowed]
        if len(refused) == len(paths):
            raise MantrixError(
                f"HubSpot knows this token, but it may read nothing. Add a scope such as {STANDARD[0].scope}."
            )
        readable = ", ".join(name for name in paths if name not in refused)
        lacking = f" It lacks the scopes for {', '.join(refused)}." if refused else ""
        return f"HubSpot. The token may read {readable}.{lacking}"

    def discover(self) -> Sequence[str]:
        names = [*(kind.name for kind in self._types()), "owners", *_PIPELINES, "associations"]
        return [f"hubspot.{name}" for name in names]

    def open(self, stream: Stream) -> HttpReader[HubSpotClient]:
        system, _, name = stream.name.partition(".")
        options = stream.options if isinstance(stream.options, HubSpotOptions) else HubSpotOptions()
        if system != "hubspot":
            raise self.unknown(stream)
        if options.objects and name != "associations":
            raise ProjectError("the option `objects` is for hubspot.associations only. Remove it.")
        if name == "associations":
            return AssociationReader(self.client, stream, self._chosen(stream, options.objects))
        if name == "owners":
            return OwnerReader(self.client, stream)
        if name in _PIPELINES:
            return PipelineReader(self.client, stream, _PIPELINES[name])
        if kind := self._named(stream, [name]).get(name):
            return ObjectReader(self.client, stream, kind, options.as_text)
        raise self.unknown(stream)

    def _types(self) -> list[ObjectType]:
        """Custom objects come with the largest plans only, so a refusal means that there are none to read."""
        try:
            return [*STANDARD, *self.client.custom_types()]
        except HttpError as error:
            if error.status != 403:
                raise
            return list(STANDARD)

    def _named(self, stream: Stream, names: Sequence[str]) -> dict[str, ObjectType]:
        """The standard types, and the custom ones too if a name calls for them."""
        if not any(name.startswith("p_") for name in names):
            return _TYPES
        with self.client.naming(stream.name, "crm.schemas.custom.read"):
            return _TYPES | {kind.name: kind for kind in self.client.custom_types()}

    def _chosen(self, stream: Stream, names: Sequence[str]) -> list[ObjectType]:
        # Custom objects are linked only by name. Otherwise losing a scope would silently drop their links.
        known = self._named(stream, names)
        for name in names:
            if name not in known:
                raise ProjectError(f"`objects` names {name!r}, which is no object. {suggest(name, known)}")
        return [kind for name, kind in known.items() if not names or name in names]
