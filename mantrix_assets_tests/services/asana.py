"""A fake of Asana's API."""

import itertools
from collections import defaultdict

from mantrix_assets_tests.services.fake import FakeService, Reply, iso, route

OFFSET_LASTS = 15 * 60


class FakeAsana(FakeService):
    """A reference to another resource is `{"gid": ...}`, which `ref` makes."""

    TYPE = "asana"
    PREFIX = "/api/1.0"

    def __init__(self, clock):
        super().__init__(clock)
        self.resources = defaultdict(dict)
        self.per_minute, self.free_workspaces = 150, set()
        self._offsets, self._gids = {}, itertools.count(1_200_000_000_000_001)
        self.workspace = self.add("workspace", name="Acme", is_organization=True)
        self.me = self.add("user", name="Robot")

    def add(self, kind, /, **members):
        gid, now = str(next(self._gids)), iso(self.clock.now())
        home = {} if kind == "workspace" else {"workspace": ref(self.workspace)}
        own = {"gid": gid, "resource_type": kind, "created_at": now, "modified_at": now}
        self.resources[kind][gid] = own | home | members
        return gid

    def add_task(self, *projects, **members):
        return self.add("task", projects=[ref(gid) for gid in projects], **members)

    def update_task(self, gid, **members):
        self.resources["task"][gid].update(members, modified_at=iso(self.clock.now()))

    def comment(self, task, text):
        self.update_task(task)
        return self.add("story", target=ref(task), text=text, type="comment")

    def error(self, status, message="Refused"):
        return Reply(status, {"errors": [{"message": message, "help": "Read the docs on errors."}]})

    def admit(self, request):
        if self.over_limit(self.per_minute, 60):
            raise Reply(429, self.error(429, "Too many requests").body, {"Retry-After": 60})

    @route("GET", "/workspaces")
    def workspaces(self, request):
        return self._page(request, self.resources["workspace"].values())

    @route("GET", "/(user|project|tag)s")
    def in_workspace(self, request, kind):
        if "workspace" not in request.query:
            raise self.error(400, "workspace: Missing input")
        return self._page(request, self._under(kind, "workspace", "workspace", request.query["workspace"]))

    @route("GET", r"/workspaces/(\d+)/(team|custom_field)s")
    def under_workspace(self, request, gid, kind):
        if kind == "team" and not self._found("workspace", gid)["is_organization"]:
            raise self.error(400, "organization: Not an organization")
        if kind == "custom_field" and gid in self.free_workspaces:
            raise self.error(402, "Custom fields are not available for free users")
        return self._page(request, self._under(kind, "workspace", "workspace", gid))

    @route("GET", r"/projects/(\d+)/sections")
    def sections(self, request, gid):
        return self._page(request, self._under("section", "project", "project", gid))

    @route("GET", "/tasks")
    def tasks(self, request):
        query = request.query
        if "project" in query:
            project = ref(self._found("project", query["project"])["gid"])
            return self._page(request, [t for t in self.resources["task"].values() if project in t["projects"]])
        if not {"assignee", "workspace"} <= query.keys():
            raise self.error(400, "Must specify exactly one of project, tag, section, or assignee + workspace")
        assigned = self._under("task", "assignee", "user", query["assignee"])
        return self._page(request, [task for task in assigned if task["workspace"] == ref(query["workspace"])])

    @route("GET", r"/tasks/(\d+)/subtasks")
    def subtasks(self, request, gid):
        return self._page(request, self._under("task", "parent", "task", gid))

    @route("GET", r"/tasks/(\d+)/stories")
    def stories(self, request, gid):
        return self._page(request, self._under("story", "target", "task", gid))

    @route("GET", r"/(user|project|task)s/(\d+|me)")
    def one(self, request, kind, gid):
        return {"data": self._shown(request, [self._found(kind, self.me if gid == "me" else gid)])[0]}

    def _found(self, kind, gid):
        if gid not in self.resources[kind]:
            raise self.error(404, f"{kind}: Unknown object: {gid}")
        return self.resources[kind][gid]

    def _under(self, kind, member, parent_kind, gid):
        parent = ref(self._found(parent_kind, gid)["gid"])
        return [row for row in self.resources[kind].values() if row.get(member) == parent]

    def _page(self, request, rows):
        query = request.query
        offset, limit, rows = query.pop("offset", None), int(query["limit"]), list(rows)
        if not 1 <= limit <= 100:
            raise self.error(400, "limit: Must be between 1 and 100")
        if offset is not None:
            asked, first, issued = self._offsets.get(offset, (None, None, None))
            if asked != (request.path, query):
                raise self.error(400, "offset: Your pagination token is invalid.")
            if self.clock.monotonic() - issued > OFFSET_LASTS:
                raise self.error(400, "offset: Your pagination token has expired.")
            rows = [row for row in rows if row["gid"] >= first]
        following = None
        if len(rows) > limit:
            token = f"token{len(self._offsets)}"
            self._offsets[token] = ((request.path, query), rows[limit]["gid"], self.clock.monotonic())
            following = {"offset": token, "path": request.path, "uri": f"{self.url}/not-to-be-followed"}
        return {"data": self._shown(request, rows[:limit]), "next_page": following}

    def _shown(self, request, rows):
        paths = [name.split(".") for name in request.query.get("opt_fields", "name,resource_type").split(",")]
        parents = [task["parent"]["gid"] for task in self.resources["task"].values() if task.get("parent")]
        return [_only(row | {"num_subtasks": parents.count(row["gid"])}, paths) for row in rows]


def ref(gid):
    return {"gid": gid}


def _only(value, paths):
    if isinstance(value, list):
        return [_only(member, paths) for member in value]
    if not isinstance(value, dict) or not (paths or "gid" in value):
        return value
    names = ["gid", *(path[0] for path in paths)]
    return {n: _only(value[n], [p[1:] for p in paths if p[0] == n and p[1:]]) for n in names if n in value}
