"""The Asana source."""

from collections.abc import Callable, Sequence

from mantrix_assets.connectors.asana import AsanaSettings
from mantrix_assets.connectors.asana.client import AsanaClient
from mantrix_assets.connectors.asana.streams import LISTINGS, WORKSPACES, Listing, opt_fields
from mantrix_assets.connectors.asana.tasks import StoryReader, TaskReader, skipping
from mantrix_assets.connectors.http.client import HttpError, segment
from mantrix_assets.connectors.http.columns import at
from mantrix_assets.connectors.http.source import HttpReader, HttpSource, Items, paged_layout
from mantrix_assets.connectors.source import Stream
from mantrix_assets.errors import MantrixError
from mantrix_assets.project.connections import Connection


class WorkspaceReader(HttpReader[AsanaClient]):
    def __init__(self, client: AsanaClient, stream: Stream) -> None:
        super().__init__(client, stream, WORKSPACES, paged_layout("gid"), "workspaces:read")

    def records(self, since: str | None) -> Items:
        yield from self.client.workspaces(opt_fields(self.attributes))


class ListingReader(HttpReader[AsanaClient]):
    def __init__(self, client: AsanaClient, stream: Stream, listing: Listing) -> None:
        self._listing = listing
        super().__init__(client, stream, listing.attributes, paged_layout("gid"), listing.scope)

    def records(self, since: str | None) -> Items:
        client, listing, wanted = self.client, self._listing, opt_fields(self.attributes)
        with client.naming(self.stream.name, "workspaces:read"):
            workspaces = client.workspaces()
        if listing.per_project:
            skipped: list[str] = []
            projects = client.projects(workspaces)
            yield from (row for _, row in client.children("projects", listing.path, projects, wanted, skipped))
            yield from skipping(skipped)
            return
        for workspace in workspaces:
            if listing.organizations_only and not workspace["is_organization"]:
                continue
            try:
                yield from client.rows(listing.path.format(segment(workspace["gid"])), wanted)
            except HttpError as error:
                if error.status != 402:
                    raise
                raise MantrixError(
                    f"the plan of workspace {workspace['gid']} ({workspace['name']}) does not include this. "
                    "Remove the stream, or set the connection's `workspace` to a paid one."
                ) from None


_READERS: dict[str, Callable[[AsanaClient, Stream], HttpReader[AsanaClient]]] = {
    "asana.workspaces": WorkspaceReader,
    "asana.tasks": TaskReader,
    "asana.stories": StoryReader,
}
_LISTINGS = {f"asana.{name}": listing for name, listing in LISTINGS.items()}


class AsanaConnector(HttpSource[AsanaClient]):
    def __init__(self, connection: Connection) -> None:
        assert isinstance(connection.settings, AsanaSettings)
        super().__init__(AsanaClient(connection.settings))

    @property
    def location(self) -> str:
        settings = self.client.settings
        reach = "" if settings.tasks_outside_projects else ", projects only"
        return f"{settings.base_url} workspace {settings.workspace or 'all'}{reach}"

    def test(self) -> str:
        with self.client.naming("connection test", "users:read and workspaces:read"):
            user = at("data", "name")(self.client.call("/users/me", {"opt_fields": "name"}))
            workspaces = ", ".join(f"{found['name']} ({found['gid']})" for found in self.client.workspaces())
        return f"Asana as {user}. It reads what that user sees in: {workspaces or 'no workspace'}."

    def discover(self) -> Sequence[str]:
        return sorted([*_READERS, *_LISTINGS])

    def open(self, stream: Stream) -> HttpReader[AsanaClient]:
        if stream.name in _LISTINGS:
            return ListingReader(self.client, stream, _LISTINGS[stream.name])
        if stream.name in _READERS:
            return _READERS[stream.name](self.client, stream)
        raise self.unknown(stream)
