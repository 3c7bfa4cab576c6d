"""Asana's listings, whose offsets expire and whose parents may go while they are read."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from mantrix_assets.connectors.asana import AsanaSettings
from mantrix_assets.connectors.asana.streams import PROJECTS, Listing
from mantrix_assets.connectors.http.client import Client, HttpError, segment
from mantrix_assets.connectors.http.columns import Record, at
from mantrix_assets.connectors.http.pacing import Rate
from mantrix_assets.errors import MantrixError, ProjectError

RESTARTS = 3
SMALLEST_PAGE = 25


class AsanaClient(Client):
    TITLE = "Asana"
    PENALTY = 60

    def __init__(self, settings: AsanaSettings) -> None:
        super().__init__(settings, Rate(settings.requests_per_minute, 60))
        self.settings = settings

    def workspaces(self, wanted: str = "name,is_organization") -> list[Record]:
        found, chosen = list(self.rows("/workspaces", wanted)), self.settings.workspace
        if chosen is None:
            return found
        if matching := [workspace for workspace in found if workspace["gid"] == chosen]:
            return matching
        known = ", ".join(f"{workspace['gid']} ({workspace.get('name', 'unnamed')})" for workspace in found)
        raise ProjectError(f"the token's user is not in workspace {chosen}. Choose from: {known or 'none'}.")

    def gids(self, listing: Listing, workspace: Record) -> list[str]:
        """Listed to the end before any child is read, or the offset would expire meanwhile."""
        return list(
            dict.fromkeys(row["gid"] for row in self.rows(listing.path.format(segment(workspace["gid"])), "gid"))
        )

    def projects(self, workspaces: Iterable[Record]) -> list[str]:
        return [gid for workspace in workspaces for gid in self.gids(PROJECTS, workspace)]

    def rows(self, path: str, wanted: str) -> Iterator[Record]:
        return chain.from_iterable(self._pages(path, wanted))

    def children(
        self, kind: str, path: str, gids: Iterable[str], wanted: str, skipped: list[str]
    ) -> Iterator[tuple[str, Record]]:
        """The rows under each parent, with its gid. Adds parents that have gone meanwhile to `skipped`."""

        def pages(gid: str) -> Iterator[list[Record]]:
            try:
                yield from self._pages(path.format(segment(gid)), wanted)
            except HttpError as error:
                # A missing scope is a 403 too, and must not read as a parent without children.
                if error.status not in (403, 404) or self.current(kind, gid, "gid") is not None:
                    raise
                skipped.append(gid)

        def begin(gid: str) -> tuple[str, Iterator[list[Record]]]:
            rest = pages(gid)
            return gid, chain([next(rest, [])], rest)

        # Most parents have one page. Later ones are fetched as they are needed, to keep memory flat.
        for gid, listing in self.each(begin, gids):
            yield from ((gid, row) for page in listing for row in page)

    def current(self, kind: str, gid: str, wanted: str) -> Record | None:
        """None if it is deleted, or no longer shared with the token's user."""
        try:
            found = at("data")(self.call(f"/{kind}/{segment(gid)}", {"opt_fields": wanted}))
        except HttpError as error:
            if error.status in (403, 404) and "errors" in error.body:
                return None
            raise
        if not isinstance(found, dict):
            raise MantrixError(f"Asana answered with something other than {gid}. Check base_url.")
        return found

    def _pages(self, path: str, wanted: str) -> Iterator[list[Record]]:
        """Starts again when an offset expires, and with smaller pages when Asana cannot build one in time."""
        params: dict[str, Any] = {"opt_fields": wanted, "limit": 100}

        def fetch(offset: str | None) -> Any:
            params["offset"] = offset
            return self.call(path, params)

        for restarts_left in reversed(range(RESTARTS + 1)):
            try:
                yield from (page["data"] for page in self.pages(fetch, self._following))
                return
            except HttpError as error:
                is_slow = (error.status in (503, 504) or error.timed_out) and params["limit"] > SMALLEST_PAGE
                has_expired = error.status == 400 and params["offset"] is not None
                if not (restarts_left and (is_slow or has_expired)):
                    raise
                if is_slow:
                    params["limit"] //= 2

    def _following(self, page: Any) -> Any:
        self.listed(page, "data")
        if "next_page" not in page or (page["next_page"] and not page["next_page"].get("offset")):
            raise MantrixError("Asana sent a page that neither ends the list nor continues it. Run again.")
        return at("next_page", "offset")(page)
