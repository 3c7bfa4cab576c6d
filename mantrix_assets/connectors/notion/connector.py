"""A Notion workspace as a source."""

import uuid
from collections.abc import Sequence
from typing import Any

from mantrix_assets.connectors.http.client import HttpError
from mantrix_assets.connectors.http.columns import JSON, TEXT, Attribute, Record, at, fields
from mantrix_assets.connectors.http.source import HttpReader, HttpSource, Items, paged_layout
from mantrix_assets.connectors.notion import NotionSettings
from mantrix_assets.connectors.notion.client import PAGE, NotionClient
from mantrix_assets.connectors.notion.pages import READ_SCOPE, PagesReader
from mantrix_assets.connectors.notion.properties import plain_text
from mantrix_assets.connectors.source import Stream
from mantrix_assets.errors import MantrixError, ProjectError
from mantrix_assets.project.connections import Connection

_PREFIX = "notion.data_source_"
_USERS = "notion.users"
_SHARE = "In Notion, open the database's menu and add this connection under Connections."


class UsersReader(HttpReader[NotionClient]):
    def __init__(self, client: NotionClient, stream: Stream) -> None:
        if stream.where:
            raise ProjectError("Notion cannot filter its users, so remove `where`. Filter in the model's SQL.")
        attributes = [
            *fields(TEXT, "id type name avatar_url"),
            Attribute("email", TEXT, at("person", "email")),
            Attribute("bot", JSON),
        ]
        scope = "the capability to read user information"
        super().__init__(client, stream, attributes, paged_layout("id"), scope)

    def records(self, since: str | None) -> Items:
        for page in self.client.get_whole("/v1/users"):
            yield from page["results"]


class NotionConnector(HttpSource[NotionClient]):
    TAKES_WHERE = True

    def __init__(self, connection: Connection) -> None:
        assert isinstance(connection.settings, NotionSettings)
        super().__init__(NotionClient(connection.settings))

    def test(self) -> str:
        workspace = at("bot", "workspace_name")(self.client.call("/v1/users/me")) or "without a name"
        with self.client.naming(f"workspace {workspace}", READ_SCOPE):
            sources = self._search()
            for source in sources[:1]:
                next(self.client.query(source["id"], [], ["title"], archived=False, size=1), None)
        if not sources:
            return f"Notion workspace {workspace}. Search finds no data source. {_SHARE}"
        found = ", ".join(f"{plain_text(s.get('title') or []) or 'Untitled'} ({_name(s)})" for s in sources)
        return f"Notion workspace {workspace}. Content can be read. Data sources: {found}."

    def discover(self) -> Sequence[str]:
        return [*map(_name, self._search()), _USERS]

    def open(self, stream: Stream) -> HttpReader[NotionClient]:
        """Never depends on search, whose index lags and has gaps."""
        if stream.name == _USERS:
            return UsersReader(self.client, stream)
        try:
            id = str(uuid.UUID(stream.name.removeprefix(_PREFIX)))
        except ValueError:
            raise self.unknown(stream) from None
        with self.client.naming(stream.name, READ_SCOPE):
            source = self._find(f"/v1/data_sources/{id}")
            if source is None:
                raise self._missing(id)
        if not isinstance(source.get("properties"), dict):
            raise MantrixError("Notion sent the data source without its properties. Check base_url.")
        if source.get("in_trash"):
            raise MantrixError("the data source is in Notion's trash. Restore it, or remove the stream.")
        return PagesReader(self.client, source, stream)

    def _search(self) -> list[Record]:
        def fetch(cursor: str | None) -> Any:
            body = {"filter": {"property": "object", "value": "data_source"}, "page_size": PAGE}
            return self.client.call("/v1/search", body={**body, "start_cursor": cursor} if cursor else body)

        found = {source["id"]: source for page in self.client.whole(fetch) for source in page["results"]}
        return [source for source in found.values() if not source.get("in_trash")]

    def _find(self, path: str) -> Record | None:
        try:
            found: Record = self.client.call(path)
        except HttpError as error:
            if error.status != 404:
                raise
            return None
        return found

    def _missing(self, id: str) -> MantrixError:
        # The id in a database's address is not that of its data source.
        if database := self._find(f"/v1/databases/{id}"):
            names = " or ".join(map(_name, database["data_sources"]))
            return ProjectError(f"this is the id of a database. Name one of its data sources: {names}.")
        return MantrixError(f"Notion has no such data source, or does not share it with the token. {_SHARE}")


def _name(source: Record) -> str:
    return _PREFIX + uuid.UUID(source["id"]).hex
