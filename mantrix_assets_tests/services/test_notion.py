import json
import uuid
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantrix_assets.connectors.notion import NotionOptions
from mantrix_assets.errors import TransientError
from mantrix_assets_tests.services.contract import Case, Replica, SourceContract, failure
from mantrix_assets_tests.services.fake import Reply
from mantrix_assets_tests.services.live import smoke
from mantrix_assets_tests.services.notion import UNSUPPORTED, Computed, FakeNotion, is_query, text


@pytest.fixture
def notion(clock):
    with FakeNotion(clock) as service:
        yield service


@pytest.fixture
def tasks(notion):
    return notion.source("Tasks", {"Name": "title", "Qty": "number"})


def fill(source, *per_minute):
    ids = []
    for count in per_minute:
        ids += [source.add({"Name": text("a task")}) for _ in range(count)]
        source.service.clock.advance(minutes=1)
    source.service.clock.advance(hours=1)
    return ids


def read(source, **stream):
    return Replica(source.service, source.stream, **stream).sync()


def number(value):
    return {"type": "number", "number": value}


def references(count):
    return [{"id": str(uuid.UUID(int=number))} for number in range(count)]


class TestContract(SourceContract):
    @pytest.fixture
    def case(self, notion, tasks):
        return Case(
            notion,
            tasks.stream,
            key="_id",
            column="Name",
            add=lambda name: tasks.add({"Name": text(name)}),
            edit=lambda id, name: tasks.edit(id, {"Name": text(name)}),
            delete=tasks.trash,
            is_listing=is_query,
            scope="read content",
        )


def test_each_property_has_one_typed_column_and_its_raw_form(notion):
    option = {"id": "a", "name": "Open", "color": "red"}
    span = {"start": "2026-03-01", "end": "2026-03-04", "time_zone": None}
    cases = {
        "title": (text("Two ", "parts"), "VARCHAR", "Two parts"),
        "number": (0.1, "DOUBLE", 0.1),
        "checkbox": (True, "BOOLEAN", True),
        "email": ("a@example.com", "VARCHAR", "a@example.com"),
        "status": (option, "VARCHAR", "Open"),
        "multi_select": ([option], "JSON", '["Open"]'),
        "date": (span, "TIMESTAMPTZ", datetime(2026, 3, 1, tzinfo=UTC)),
        "created_time": ("2026-03-01T08:00:00.000Z", "TIMESTAMPTZ", datetime(2026, 3, 1, 8, tzinfo=UTC)),
        "created_by": ({"object": "user", "id": "u1"}, "VARCHAR", "u1"),
        "relation": ([{"id": "p1"}], "JSON", '["p1"]'),
        "people": ([{"id": "u1"}], "JSON", '[{"id":"u1"}]'),
        "unique_id": ({"prefix": "T", "number": 7}, "VARCHAR", "T-7"),
        "formula": ({"type": "string", "string": "7"}, "JSON", '"7"'),
        "rollup": ({"type": "array", "array": [{"type": "title", "title": text("a")}]}, "JSON", '["a"]'),
        "a_type_of_next_year": ({"x": 1}, "JSON", '{"x":1}'),
    }
    source = notion.source("All", {type: type for type in cases})
    full, empty = source.add({type: case[0] for type, case in cases.items()}), source.add({})
    replica = read(source)
    row = replica.rows[full]
    typed = {c.name: (c.type, row[c.name]) for c in replica.layout.columns if not c.name.startswith("_")}
    assert typed == {type: case[1:] for type, case in cases.items()}
    raw = json.loads(row["_properties"])
    assert {type: raw[type][type] for type in raw} == {type: case[0] for type, case in cases.items()}
    assert (row["_in_trash"], row["_is_archived"]) == (False, False)
    filled = {type: value for type in cases if (value := replica.rows[empty][type]) is not None}
    assert filled == {"checkbox": False, "multi_select": "[]", "relation": "[]", "people": "[]"}


@pytest.mark.parametrize(
    ("start", "zone", "hour"),
    [("2026-03-01T08:00:00.000+02:00", None, 6), ("2026-03-01T08:00:00", "Europe/Berlin", 7)],
)
def test_a_time_keeps_its_zone(notion, start, zone, hour):
    source = notion.source("Dates", {"Due": "date"})
    source.add({"Due": {"start": start, "end": None, "time_zone": zone}})
    assert read(source).read[0]["Due"] == datetime(2026, 3, 1, hour, tzinfo=UTC)


def test_rows_past_ten_thousand_arrive_and_stay(tasks):
    ids = fill(tasks, 4000, 5950, 100, 20)
    replica = read(tasks)
    assert set(replica.rows) == set(ids)
    tasks.trash(ids.pop())
    assert set(replica.sync().rows) == set(ids)
    assert not replica.read
    assert not tasks.service.throttled


@settings(max_examples=25)
@given(st.lists(st.integers(0, 7), max_size=8), st.integers(1, 5), st.integers(0, 9))
def test_no_cap_short_page_or_expired_cursor_loses_a_row(notion, per_minute, longest_page, expiry):
    notion.cap, notion.longest_page, notion.faults = 7, longest_page, []
    source = notion.source("Tasks", {"Name": "title"})
    ids = fill(source, *(min(count, 6) for count in per_minute))
    notion.fail(lambda _: notion.cursors.clear(), is_query, after=expiry, times=1)
    assert set(read(source).rows) == set(ids)


def test_a_minute_that_fills_a_whole_query_fails_the_read(notion, tasks):
    notion.cap = 150
    fill(tasks, 10, 151, 10)
    assert "created in the minute 2026-06-01T12:01" in failure(lambda: read(tasks))


def test_cursors_that_always_expire_fail_the_read(notion, tasks):
    fill(tasks, 150)
    notion.fail(lambda _: notion.cursors.clear(), is_query)
    assert "start_cursor" in failure(lambda: read(tasks))


def test_a_page_with_more_and_no_cursor_is_not_the_end(notion, tasks):
    notion.fail(Reply(200, {"results": [], "has_more": True, "next_cursor": None}), is_query)
    assert "not the last" in failure(lambda: read(tasks))


def test_a_second_edit_in_the_same_minute_arrives_once(notion, tasks):
    [id] = fill(tasks, 1)
    notion.clock.advance(seconds=10)
    tasks.edit(id, {"Qty": 1})
    replica = read(tasks)
    stamp = tasks.pages[id].last_edited_time
    notion.clock.advance(seconds=10)
    tasks.edit(id, {"Qty": 2})
    assert tasks.pages[id].last_edited_time == stamp
    notion.clock.advance(hours=6)
    assert replica.sync().values("Qty") == {id: 2}
    assert not replica.was_full
    assert not replica.sync().read


@pytest.mark.parametrize("late", [1, 5])
def test_pages_that_queries_showed_late_are_fetched(tasks, late):
    ids = fill(tasks, 120)
    for id in ids[:late]:
        tasks.pages[id].is_indexed = False
    replica = read(tasks)
    for id in ids[:late]:
        tasks.pages[id].is_indexed = True
    assert {row["_id"] for row in replica.sync().read} == set(ids[:late])
    assert replica.spent == (5 if late == 1 else 6)


def test_references_past_twenty_five_arrive(notion):
    source = notion.source("Teams", {"Name": "title", "Tasks": "relation", "Members": "people"})
    names = [f"@{number} " for number in range(30)]
    values = {"Name": text(*names, type="mention"), "Tasks": references(230), "Members": references(26)}
    long, short = source.add(values), source.add({"Tasks": references(25)})
    notion.fail(lambda _: notion.cursors.clear(), lambda request: "start_cursor" in request.query, times=1)
    rows = read(source).rows
    assert rows[long]["Name"] == "".join(names)
    assert json.loads(rows[long]["Tasks"]) == [page["id"] for page in references(230)]
    assert json.loads(rows[long]["Members"]) == references(26)
    assert json.loads(rows[long]["_properties"])["Tasks"]["relation"] == references(230)
    assert len(json.loads(rows[short]["Tasks"])) == 25
    assert not [request for request in notion.requests if short in request.path]


@pytest.mark.parametrize("exclude", [(), ("Tasks",)])
def test_what_is_computed_from_a_long_relation_sees_all_of_it(notion, exclude):
    source = notion.source("Teams", {"Name": "title", "Tasks": "relation", "Double": "formula"})
    for name in ("Sum", "Titles", "Median"):
        source.add_property(name, "rollup", relation_property_id=source.property("Tasks")["id"])
    ones = [number(1)] * 130
    titles = [{"type": "title", "title": text("a")[0]}] * 130
    source.add(
        {
            "Tasks": references(130),
            "Double": Computed(number(50), number(260)),
            "Sum": Computed(number(25), number(130), ones),
            "Titles": Computed({"type": "array", "array": []}, {"type": "array", "array": []}, titles),
            "Median": Computed(number(1), UNSUPPORTED, ones),
        }
    )
    replica = read(source, incremental=False, exclude=frozenset(exclude))
    [row] = replica.read
    assert (row["Double"], row["Sum"], json.loads(row["Titles"])) == ("260", "130", ["a"] * 130)
    assert row["Median"] is None
    assert replica.notices == ["Notion does not compute 'Median' for 1 pages. It is NULL there."]
    assert ("Tasks" in json.loads(row["_properties"])) == (not exclude)


def test_a_formula_makes_reads_full_until_it_is_excluded(tasks):
    tasks.add_property("Age", "formula")
    [id] = fill(tasks, 1)
    replica = read(tasks)
    tasks.edit(id, {"Age": number(3)}, touch=False)
    assert replica.sync().values("Age") == {id: "3"}
    assert "Age" in replica.notices[0]
    assert not read(tasks, exclude=frozenset({"Age"})).sync().was_full


def test_an_excluded_property_is_neither_asked_for_nor_in_the_raw_column(notion, tasks):
    tasks.add_property("Salary", "number")
    tasks.add({"Qty": 1, "Salary": 4711})
    [row] = read(tasks, exclude=frozenset({"Salary"})).read
    assert list(json.loads(row["_properties"])) == ["Name", "Qty"]
    assert notion.requests[-1].lists["filter_properties"] == ["title", "1;/%?"]


def test_renamed_properties_keep_their_columns_and_renamed_options_arrive(tasks):
    tasks.add_property("Stage", "select", options=[{"id": "a", "name": "Open"}])
    id = tasks.add({"Qty": 2, "Stage": {"id": "a", "name": "Open"}})
    fill(tasks)
    replica = read(tasks)
    tasks.property("Qty")["name"] = "Amount"
    tasks.property("Stage")["select"] = {"options": [{"id": "a", "name": "Live"}]}
    tasks.edit(id, {"Stage": {"id": "a", "name": "Live"}}, touch=False)
    assert replica.sync().values("Stage", by="Qty") == {2: "Live"}
    assert "'Amount' is read as the column 'Qty'" in replica.notices[0]


def test_a_type_that_changes_during_a_read_has_it_tried_again(notion, tasks):
    tasks.add({})
    notion.fail(lambda _: tasks.property("Qty").update(type="url"), is_query)
    with pytest.raises(TransientError, match="Qty"):
        read(tasks)


def test_archived_pages_leave_unless_asked_for(tasks):
    active, archived = fill(tasks, 2)
    replica = read(tasks)
    tasks.pages[archived].is_archived = True
    assert set(replica.sync().rows) == {active}
    both = read(tasks, options=NotionOptions(archived=True))
    assert both.values("_is_archived") == {active: False, archived: True}


def test_where_is_a_filter_that_rows_enter_and_leave(tasks):
    one, two, three = (tasks.add({"Qty": quantity}) for quantity in (1, 2, 3))
    either = [{"property": "Qty", "number": {"equals": quantity}} for quantity in (1, 2)]
    replica = read(tasks, where=json.dumps({"and": [{"or": either}]}))
    assert set(replica.rows) == {one, two}
    tasks.edit(one, {"Qty": 3})
    tasks.edit(three, {"Qty": 1})
    assert set(replica.sync().rows) == {two, three}


def test_a_wiki_gives_only_pages_and_a_partial_page_is_completed(tasks):
    tasks.is_wiki = True
    ids = fill(tasks, 2)
    tasks.pages[ids[0]].is_partial = True
    assert read(tasks).values("Name") == dict.fromkeys(ids, "a task")


def test_pages_shrink_when_large_ones_time_out(notion, tasks):
    ids = fill(tasks, 60)
    notion.fail(notion.error(504), lambda request: is_query(request) and request.json["page_size"] > 30)
    assert set(read(tasks).rows) == set(ids)


def test_conflicts_overload_and_the_workspaces_long_wait_are_outlasted(notion, tasks):
    ids = fill(tasks, 1)
    for reply in (notion.error(409), notion.error(529), notion.error(429, wait=200)):
        notion.fail(reply, is_query, times=1)
    assert list(read(tasks).rows) == ids
    refused, served = notion.requests[-2:]
    assert served.at - refused.at >= 200


def test_a_data_source_that_search_misses_is_read_by_either_form_of_its_id(notion, tasks):
    tasks.is_searchable = False
    ids = fill(tasks, 1)
    assert notion.connect().discover() == ["notion.users"]
    assert "Connections" in notion.connect().test()
    assert list(read(tasks).rows) == list(Replica(notion, f"notion.data_source_{tasks.id}").sync().rows) == ids


def test_a_data_source_out_of_reach_is_not_read_as_empty(notion, tasks):
    assert tasks.stream in failure(Replica(notion, f"notion.data_source_{tasks.database}").sync)
    assert "Connections" in failure(Replica(notion, f"notion.data_source_{notion.new_id()}").sync)
    tasks.in_trash = True
    assert "trash" in failure(lambda: read(tasks))


def test_the_connection_test_reads_content(notion, tasks):
    assert f"Tasks ({tasks.stream})" in notion.connect().test()
    notion.capabilities.remove("content")
    assert "read content" in failure(notion.connect().test)


def test_users(notion):
    people = [{"id": f"u{n}", "type": "person", "person": {"email": f"{n}@example.com"}} for n in range(120)]
    notion.users = [*people, {"id": "b", "type": "bot", "name": "Sync", "bot": {}}]
    replica = Replica(notion, "notion.users").sync()
    assert replica.values("email") == {**{user["id"]: user["person"]["email"] for user in people}, "b": None}
    assert "where" in failure(Replica(notion, "notion.users", where="{}").sync)
    notion.capabilities.remove("users")
    assert "notion.users" in (message := failure(replica.sync))
    assert "read user information" in message


def test_live():
    smoke("notion")
