"""Tasks and their stories.

Asana has no list of all tasks, and its `modified_since` misses subtasks, moves and newly shared projects. So
every read walks every task, and the position remembers which were found.
"""

import base64
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime, timedelta

from mantrix_assets.connectors.asana.client import AsanaClient
from mantrix_assets.connectors.asana.streams import STORIES, TASKS, USERS, opt_fields
from mantrix_assets.connectors.http.client import segment
from mantrix_assets.connectors.http.columns import Record
from mantrix_assets.connectors.http.source import HttpReader, Items, gone, paged_layout
from mantrix_assets.connectors.source import Notice, Position, PositionExpiredError, Stream

OVERLAP = timedelta(minutes=5)
FORMAT = "1"
_SCOPES = "tasks:read, projects:read, users:read and workspaces:read"
_NEEDED = ("modified_at", "num_subtasks", "projects", "parent", "assignee")


class Walk:
    """Every task that the token can reach. One in several projects comes again only if it has changed."""

    def __init__(self, client: AsanaClient, wanted: str, since: str | None) -> None:
        self._client, self._wanted = client, wanted
        self._started = client.clock.now()
        self.found: dict[str, str] = {}
        self.skipped: list[str] = []
        self.start, self.known = _decode(since)

    def __iter__(self) -> Iterator[Record]:
        client = self._client
        workspaces = client.workspaces()
        yield from self._visit(self._under("projects", "/tasks?project={}", client.projects(workspaces)))
        for workspace in workspaces if client.settings.tasks_outside_projects else ():
            path = f"/tasks?workspace={segment(workspace['gid'])}&assignee={{}}"
            yield from self._visit(self._under("users", path, client.gids(USERS, workspace)))
        # A task that moved during the walk is in no listing, and yet not deleted.
        missed = client.each(lambda gid: client.current("tasks", gid, self._wanted), sorted(self.lost()))
        yield from self._visit(task for task in missed if task and self._is_listed(task))

    def lost(self) -> set[str]:
        return self.known - self.found.keys()

    def position(self) -> Position:
        gids = base64.b64encode(zlib.compress(" ".join(sorted(self.found)).encode())).decode()
        return Position(f"{self._client.service_time(self._started).isoformat()} {FORMAT} {gids}")

    def _under(self, kind: str, path: str, gids: Iterable[str]) -> Iterator[Record]:
        return (task for _, task in self._client.children(kind, path, gids, self._wanted, self.skipped))

    def _visit(self, tasks: Iterable[Record]) -> Iterator[Record]:
        """These tasks, then their subtasks level by level."""
        while True:
            parents = []
            for task in tasks:
                if task["modified_at"] > self.found.get(task["gid"], ""):
                    self.found[task["gid"]] = task["modified_at"]
                    if task["num_subtasks"]:
                        parents.append(task["gid"])
                    yield task
            if not parents:
                return
            tasks = self._under("tasks", "/tasks/{}/subtasks", parents)

    def _is_listed(self, task: Record) -> bool:
        by_assignee = self._client.settings.tasks_outside_projects and task.get("assignee")
        return bool(task.get("projects") or task.get("parent") or by_assignee)


class TaskReader(HttpReader[AsanaClient]):
    def __init__(self, client: AsanaClient, stream: Stream) -> None:
        layout = paged_layout("gid", cursor="modified_at")
        super().__init__(client, stream, TASKS, layout, _SCOPES)

    def records(self, since: str | None) -> Items:
        walk = Walk(self.client, opt_fields(self.attributes, *_NEEDED), since)
        yield from walk
        yield from _ending(walk, "gid", ())


class StoryReader(HttpReader[AsanaClient]):
    def __init__(self, client: AsanaClient, stream: Stream) -> None:
        # Without the task's gid in the mirror, nothing says which stories a task has lost.
        layout = replace(paged_layout("gid"), incremental="task_gid" not in stream.exclude)
        super().__init__(client, stream, STORIES, layout, f"stories:read, {_SCOPES}")

    def records(self, since: str | None) -> Items:
        walk = Walk(self.client, opt_fields((), *_NEEDED), since)
        replaced: list[str] = []

        def changed() -> Iterator[str]:
            for task in walk:
                if walk.start is None or task["gid"] not in walk.known:
                    yield task["gid"]
                elif datetime.fromisoformat(task["modified_at"]) >= walk.start:
                    replaced.append(task["gid"])
                    yield task["gid"]

        # The walk ends first, or its offsets would expire while stories are read. A preview cannot wait.
        tasks = list(changed()) if self.stream.limit is None else changed()
        wanted = opt_fields(attribute for attribute in self.attributes if attribute.name != "task_gid")
        for task, story in self.client.children("tasks", "/tasks/{}/stories", tasks, wanted, walk.skipped):
            yield {**story, "task_gid": task}
        yield from _ending(walk, "task_gid", replaced)


def skipping(skipped: list[str]) -> Items:
    if skipped:
        shown = ", ".join(sorted(skipped)[:10])
        yield Notice(f"Deleted or unshared during the read, so nothing under them was read: {shown}.")


def _ending(walk: Walk, column: str, replaced: Iterable[str]) -> Items:
    if left := walk.lost().union(replaced):
        yield gone(column, sorted(left))
    yield from skipping(walk.skipped)
    yield walk.position()


def _decode(position: str | None) -> tuple[datetime | None, set[str]]:
    if position is None:
        return None, set()
    moment, version, gids = position.split(" ", 2)
    if version != FORMAT:
        raise PositionExpiredError
    return datetime.fromisoformat(moment) - OVERLAP, set(zlib.decompress(base64.b64decode(gids)).decode().split())
