import json
from datetime import date
from decimal import Decimal

import pytest

from mantrix_assets_tests.services.asana import FakeAsana, ref
from mantrix_assets_tests.services.contract import Case, Replica, SourceContract, failure
from mantrix_assets_tests.services.fake import Reply
from mantrix_assets_tests.services.live import smoke
from mantrix_assets_tests.services.openapi import Spec


@pytest.fixture
def asana(clock):
    with FakeAsana(clock) as service:
        yield service


@pytest.fixture
def project(asana):
    return asana.add("project", name="Launch")


def synced(asana, name, **settings):
    """Read once, with everything so far well outside the overlap."""
    asana.clock.advance(hours=1)
    replica = Replica(asana, f"asana.{name}", settings).sync()
    asana.clock.advance(hours=1)
    return replica


def lists_project(request):
    return "project" in request.query


def lists_stories(request):
    return request.path.endswith("/stories")


def one_of_each(asana, project):
    section = asana.add("section", name="Doing", project=ref(project))
    option = {"gid": "71", "name": "High", "color": "red", "enabled": True}
    field = asana.add("custom_field", name="Cost", type="enum", precision=2, enum_options=[option])
    task = asana.add_task(
        project,
        name="Plan",
        completed=True,
        due_on="2026-03-01",
        assignee=ref(asana.me),
        memberships=[{"project": ref(project), "section": ref(section)}],
        custom_fields=[{"gid": field, "name": "Cost", "type": "number", "number_value": Decimal("0.10")}],
    )
    return {
        "workspaces": asana.workspace,
        "users": asana.me,
        "teams": asana.add("team", name="Core", organization=ref(asana.workspace)),
        "projects": project,
        "sections": section,
        "tags": asana.add("tag", name="urgent", color="dark-red"),
        "custom_fields": field,
        "tasks": task,
        "stories": asana.comment(task, "Done"),
    }


class TestContract(SourceContract):
    @pytest.fixture
    def case(self, asana, project):
        return Case(
            asana,
            "asana.tasks",
            key="gid",
            column="name",
            add=lambda text: asana.add_task(project, name=text),
            edit=lambda gid, text: asana.update_task(gid, name=text),
            delete=asana.resources["task"].pop,
            is_listing=lists_project,
            scope="tasks:read",
            sends_only_changes=False,
        )


def test_every_stream_reads_its_resources(asana, project):
    made = one_of_each(asana, project)
    assert set(asana.connect().discover()) == {f"asana.{name}" for name in made}
    assert {name: list(synced(asana, name).rows) for name in made} == {name: [gid] for name, gid in made.items()}


def test_a_task_has_typed_columns_and_its_custom_fields(asana, project):
    made = one_of_each(asana, project)
    [row] = synced(asana, "tasks").read
    assert (row["due_on"], row["completed"], row["assignee_gid"]) == (date(2026, 3, 1), True, asana.me)
    assert json.loads(row["memberships"]) == [{"project": ref(project), "section": ref(made["sections"])}]
    assert '"number_value":0.10' in row["custom_fields"]


def test_an_excluded_field_is_never_requested(asana, project):
    Replica(asana, "asana.tasks", exclude={"notes", "custom_fields"}).sync()
    wanted = next(filter(lists_project, asana.requests)).query["opt_fields"]
    assert "notes" not in wanted
    assert "custom_fields" not in wanted


def test_subtasks_arrive_at_any_depth_with_edits_that_leave_the_parent_untouched(asana, project):
    chain = [asana.add_task(project)]
    for _ in range(5):
        chain.append(asana.add_task(parent=ref(chain[-1])))
    replica = synced(asana, "tasks")
    assert replica.values("parent_gid") == dict(zip(chain, [None, *chain], strict=False))
    asana.update_task(chain[-1], name="edited")
    assert replica.sync().rows[chain[-1]]["name"] == "edited"


def test_a_task_in_several_places_comes_once(asana, project):
    parent = asana.add_task(project)
    task = asana.add_task(project, asana.add("project"), parent=ref(parent), assignee=ref(asana.me))
    asana.comment(task, "Once")
    assert sorted(row["gid"] for row in synced(asana, "tasks").read) == [parent, task]
    assert len(synced(asana, "stories").read) == 1


def test_the_newer_copy_of_a_task_wins(asana, project):
    task = asana.add_task(project, name="old", assignee=ref(asana.me))
    asana.fail(lambda _: asana.update_task(task, name="new"), lambda request: "assignee" in request.query)
    assert synced(asana, "tasks").values("name") == {task: "new"}


def test_tasks_outside_projects_are_found_by_assignee(asana):
    task = asana.add_task(assignee=ref(asana.me))
    assert list(synced(asana, "tasks").rows) == [task]
    assert synced(asana, "tasks", tasks_outside_projects=False).rows == {}


def test_a_task_that_moves_during_the_walk_stays_and_one_out_of_reach_leaves(asana, project):
    other = asana.add("project")
    moved, unfiled = asana.add_task(other), asana.add_task(other)
    replica = synced(asana, "tasks", max_connections=1)
    asana.update_task(unfiled, projects=[])
    asana.fail(lambda _: asana.update_task(moved, projects=[ref(project)]), lists_project, after=1)
    assert replica.sync().values("projects") == {moved: f'[{{"gid":"{project}"}}]'}


def test_an_expired_offset_restarts_the_listing(asana, project):
    tasks = {asana.add_task(project) for _ in range(250)}
    asana.fail(lambda _: asana.clock.advance(minutes=20), lists_project, after=2, times=1)
    assert set(synced(asana, "tasks").rows) == tasks
    assert [request.status for request in asana.requests].count(400) == 1


def test_parents_are_listed_before_slow_children_can_expire_their_offset(asana, project):
    stories = {asana.comment(asana.add_task(project), "Hello") for _ in range(120)}
    asana.fail(lambda _: asana.clock.advance(seconds=30), lists_stories)
    assert set(synced(asana, "stories").rows) == stories
    assert {request.status for request in asana.requests} == {200}


def test_pages_shrink_when_asana_cannot_build_them(asana):
    projects = {asana.add("project") for _ in range(60)}
    asana.fail(asana.error(504), lambda request: request.path == "/projects" and int(request.query["limit"]) > 25)
    assert set(synced(asana, "projects").rows) == projects


def test_a_truncated_listing_is_not_the_end(asana):
    asana.fail(Reply(200, {"data": [{"gid": "1"}]}), lambda request: request.path == "/tags")
    assert "neither ends" in failure(lambda: synced(asana, "tags"))


def test_stories_are_read_for_changed_and_newly_shared_tasks_only(asana, project):
    quiet, busy, doomed, hidden = *(asana.add_task(project) for _ in range(3)), asana.add_task()
    kept, removed, _, old = (asana.comment(task, "First") for task in (quiet, busy, doomed, hidden))
    replica = synced(asana, "stories")
    del asana.resources["story"][removed], asana.resources["task"][doomed]
    new = asana.comment(busy, "Second")
    asana.resources["task"][hidden]["projects"] = [ref(project)]
    asana.requests.clear()
    assert replica.sync().values("task_gid") == {kept: quiet, new: busy, old: hidden}
    assert {request.path.split("/")[2] for request in filter(lists_stories, asana.requests)} == {busy, hidden}


def test_an_edited_comment_arrives_with_a_full_read(asana, project):
    story = asana.comment(asana.add_task(project), "old")
    replica = synced(asana, "stories")
    asana.resources["story"][story]["text"] = "new"
    assert replica.sync(full=True).values("text") == {story: "new"}


def test_a_parent_deleted_midway_is_skipped_but_a_missing_scope_is_not(asana, project):
    task = asana.add_task(project)
    asana.comment(task, "Hello")
    asana.fail(asana.error(403), lists_stories, times=1)
    assert "stories:read" in failure(lambda: synced(asana, "stories"))
    asana.fail(lambda _: asana.resources["task"].clear(), lists_stories)
    replica = synced(asana, "stories")
    assert replica.rows == {}
    assert task in replica.notices[0]


def test_a_token_that_expires_midway_fails_the_read_and_says_so(asana, project):
    asana.add_task(project)
    asana.fail(asana.error(401, "The bearer token has expired."), lists_project)
    assert "expired or revoked. Replace it" in failure(lambda: synced(asana, "tasks"))


def test_each_workspace_is_read_unless_one_is_chosen(asana, project):
    personal = asana.add("workspace", name="Personal", is_organization=False)
    other = asana.add("project", workspace=ref(personal), archived=True)
    assert set(synced(asana, "projects").rows) == {project, other}
    assert set(synced(asana, "projects", workspace=int(personal)).rows) == {other}
    assert synced(asana, "teams").rows == {}
    assert f"{personal} (Personal)" in failure(asana.connect(workspace="1").test)
    assert asana.connect(workspace=personal).location != asana.connect().location


def test_a_plan_without_custom_fields_is_named(asana):
    asana.free_workspaces.add(asana.workspace)
    assert "(Acme) does not include this" in failure(lambda: synced(asana, "custom_fields"))


@pytest.mark.parametrize(("per_minute", "throttled"), [(150, False), (1500, True)])
def test_the_default_pace_fits_the_free_plan_and_a_faster_one_recovers(asana, per_minute, throttled):
    sections = {asana.add("section", project=ref(asana.add("project"))) for _ in range(160)}
    assert set(synced(asana, "sections", requests_per_minute=per_minute).rows) == sections
    assert bool(asana.throttled) == throttled


def test_the_requests_and_the_fake_follow_the_openapi_description(asana, project, test_data):
    spec = Spec(test_data / "apis/openapi/asana.json")
    made = one_of_each(asana, project)
    subtask = asana.add_task(parent=ref(made["tasks"]))
    for _ in range(100):
        asana.add("tag")
    asana.connect().test()
    replicas = {name: synced(asana, name) for name in made}
    del asana.resources["task"][subtask]
    replicas["tasks"].sync()
    assert {request.status for request in asana.requests} == {200, 404}
    for request in asana.requests:
        # Strict validators refuse the description's nullable references.
        body = json.loads(request.answer, object_hook=lambda found: {k: v for k, v in found.items() if v is not None})
        allowed = spec.check(request, body)["opt_fields"]["items"]["enum"]
        assert set(request.query["opt_fields"].split(",")) <= {"gid", *allowed}, request.target
        for row in body["data"] if isinstance(body.get("data"), list) else ():
            [kind] = (
                kind
                for kind, rows in asana.resources.items()
                if row["gid"] in rows or (kind, row["gid"]) == ("task", subtask)
            )
            spec.validate(row, spec.schemas[f"{kind.title().replace('_', '')}Response"])
    types = {
        "date-time": "TIMESTAMPTZ",
        "date": "DATE",
        "string": "VARCHAR",
        "email": "VARCHAR",
        "boolean": "BOOLEAN",
    }
    types |= {"integer": "BIGINT", "number": "DECIMAL"}
    for name, replica in replicas.items():
        kind = "Story" if name == "stories" else name[:-1].title().replace("_", "")
        described = spec.properties(spec.schemas[f"{kind}Response"])
        for column in replica.layout.columns:
            if not column.name.endswith("_gid"):
                schema = described[column.name]
                assert column.type == types.get(schema.get("format") or schema.get("type"), "JSON"), column


def test_live():
    smoke("asana", twice="asana.tasks")
