import json
from datetime import UTC, date, datetime

import pytest

from mantrix_assets.connectors.hubspot import HubSpotOptions
from mantrix_assets_tests.services.contract import Case, Replica, SourceContract, failure
from mantrix_assets_tests.services.fake import Reply
from mantrix_assets_tests.services.hubspot import TYPE_IDS, FakeHubSpot
from mantrix_assets_tests.services.live import smoke

TIMES = {"createdAt": "2026-01-01T00:00:00Z", "updatedAt": "2026-01-02T00:00:00.120Z"}


@pytest.fixture
def hubspot(clock):
    with FakeHubSpot(clock) as service:
        yield service


def synced(hubspot, name, **options):
    """Read once, with everything so far well outside the overlap."""
    hubspot.clock.advance(hours=3)
    replica = Replica(hubspot, f"hubspot.{name}", options=HubSpotOptions(**options)).sync()
    hubspot.clock.advance(hours=3)
    return replica


def later(replica):
    """Read again once the search index has caught up."""
    replica.service.clock.advance(minutes=30)
    return replica.sync()


def is_batch(request):
    return request.path.endswith("/batch/read")


class TestContract(SourceContract):
    @pytest.fixture
    def case(self, hubspot):
        return Case(
            hubspot,
            "hubspot.contacts",
            key="id",
            column="name",
            add=lambda text: hubspot.add("contacts", name=text),
            edit=lambda id, text: hubspot.update("contacts", id, name=text),
            delete=lambda id: hubspot.archive("contacts", id),
            is_listing=lambda request: request.path == "/crm/objects/2026-03/0-1",
            scope="crm.objects.contacts.read",
        )


@pytest.mark.parametrize("kind", [*TYPE_IDS, "cars"])
def test_every_object_sees_edits_and_deletions(hubspot, kind):
    hubspot.add_type("cars")
    edited, archived = hubspot.add(kind, name="old"), hubspot.add(kind, name="old")
    replica = synced(hubspot, kind.replace("cars", "p_cars"))
    assert replica.stream.name in hubspot.connect().discover()
    hubspot.update(kind, edited, name="new")
    hubspot.archive(kind, archived)
    assert later(replica).values("name") == {edited: "new"}
    assert replica.was_full == (kind == "meetings")


def test_more_properties_than_fit_in_a_url_all_arrive(hubspot):
    values = {f"a_custom_property_with_a_long_name_{number}": str(number) for number in range(900)}
    hubspot.defined["deals"] |= dict.fromkeys(values, "string")
    id = hubspot.add("deals", **values)
    assert values.items() <= synced(hubspot, "deals").rows[id].items()


def test_an_excluded_property_is_never_requested(hubspot):
    hubspot.add("contacts", name="private")
    Replica(hubspot, "hubspot.contacts", exclude={"name"}).sync()
    [batch] = filter(is_batch, hubspot.requests)
    assert "name" not in batch.json["properties"]


@pytest.mark.parametrize(
    ("declared", "sent", "stored"),
    [
        ("number", "12345678901234567.89", "12345678901234567.89"),
        ("number", "", None),
        ("bool", "false", False),
        ("bool", "True", True),
        ("date", "2026-03-01", date(2026, 3, 1)),
        ("date", "1772323200000", date(2026, 3, 1)),
        ("datetime", "2026-03-01T08:00:00Z", datetime(2026, 3, 1, 8, tzinfo=UTC)),
        ("datetime", "1772352000123", datetime(2026, 3, 1, 8, 0, 0, 123000, UTC)),
        ("enumeration", "a;b", "a;b"),
        ("phone_number", "0044", "0044"),
    ],
)
def test_properties_are_typed(hubspot, declared, sent, stored):
    hubspot.defined["deals"]["value"] = declared
    id = hubspot.add("deals", value=sent)
    assert synced(hubspot, "deals").values("value") == {id: stored}


@pytest.mark.parametrize(("declared", "sent"), [("number", "31;42"), ("bool", "yes"), ("date", "2026-03-01T23:00:00Z")])
def test_a_value_of_the_wrong_type_stops_the_read_until_it_is_taken_as_text(hubspot, declared, sent):
    hubspot.defined["deals"]["value"] = declared
    id = hubspot.add("deals", value=sent)
    message = failure(lambda: synced(hubspot, "deals"))
    assert f"id {id}" in message
    assert "as_text: [value]" in message
    assert synced(hubspot, "deals", as_text="value").values("value") == {id: sent}
    assert "Did you mean 'value'" in failure(lambda: synced(hubspot, "deals", as_text="valeu"))


def test_a_property_does_not_hide_the_id(hubspot):
    hubspot.defined["deals"] |= {"id": "string", "property_id": "string"}
    id = hubspot.add("deals", id="first", property_id="second")
    row = synced(hubspot, "deals").rows[id]
    assert (row["property_property_id"], row["property_id"]) == ("first", "second")


def test_more_than_10000_changes_with_one_timestamp_arrive(hubspot):
    replica = synced(hubspot, "contacts")
    ids = {hubspot.add("contacts") for _ in range(10_250)}
    assert set(later(replica).rows) == ids
    assert not replica.was_full
    assert not hubspot.throttled


def test_a_first_read_does_not_rely_on_the_search_index(hubspot):
    id = hubspot.add("contacts")
    assert list(Replica(hubspot, "hubspot.contacts").sync().rows) == [id]


def test_an_edit_that_the_index_shows_late_arrives(hubspot):
    id = hubspot.add("deals", name="old")
    replica = synced(hubspot, "deals")
    hubspot.update("deals", id, name="new")
    hubspot.clock.advance(minutes=15)
    assert replica.sync().values("name") == {id: "old"}
    assert later(replica).values("name") == {id: "new"}


def test_records_that_leave_a_search_midway_hide_no_others(hubspot):
    replica = synced(hubspot, "deals")
    first, *rest = (hubspot.add("deals") for _ in range(250))
    hubspot.fail(lambda _: hubspot.archive("deals", first), lambda r: r.path.endswith("/search"), after=1)
    assert set(later(replica).rows) >= set(rest)


def test_merged_records_leave(hubspot):
    ids = [hubspot.add("contacts", name="Twin") for _ in range(3)]
    replica = synced(hubspot, "contacts")
    survivor = hubspot.merge("contacts", *ids[:2])
    assert set(later(replica).rows) == {ids[2], survivor}


def test_records_merged_or_archived_between_listing_and_reading_leave(hubspot):
    ids = [hubspot.add("contacts", name="Twin") for _ in range(2)]
    hubspot.fail(lambda _: hubspot.merge("contacts", *ids) and None, is_batch, times=1)
    replica = synced(hubspot, "contacts")
    [survivor] = replica.rows
    assert survivor not in ids
    hubspot.update("contacts", survivor)
    hubspot.fail(lambda _: hubspot.archive("contacts", survivor), is_batch, times=1)
    assert later(replica).rows == {}


@pytest.mark.parametrize("cause", ["refused", "emptied"])
def test_without_the_archive_a_stream_is_read_in_full(hubspot, cause):
    id = hubspot.add("notes")
    replica = synced(hubspot, "notes")
    hubspot.archive("notes", id)
    if cause == "refused":
        hubspot.without_archive.add("notes")
    else:
        hubspot.clock.advance(days=91)
    assert replica.sync().rows == {}


def test_changes_that_move_no_timestamp_arrive_with_a_full_read(hubspot):
    recalculated, erased = hubspot.add("deals", name="old"), hubspot.add("deals")
    replica = synced(hubspot, "deals")
    hubspot.records["deals"][recalculated]["properties"]["name"] = "new"
    del hubspot.records["deals"][erased]
    assert replica.sync(full=True).values("name") == {recalculated: "new"}


@pytest.mark.parametrize(
    "body",
    [
        {"status": "COMPLETE", "results": [], "errors": [{"category": "INTERNAL_ERROR", "message": "Oops"}]},
        {"status": "CANCELED", "results": []},
        {"status": "COMPLETE", "results": []},
    ],
)
def test_a_partial_batch_is_no_deletion(hubspot, body):
    hubspot.add("deals")
    hubspot.fail(Reply(207, body), is_batch)
    assert "batch" in failure(lambda: synced(hubspot, "deals"))


def test_a_search_page_out_of_order_is_not_continued(hubspot):
    replica = synced(hubspot, "deals")
    page = {"results": [{"id": "9"}, {"id": "3"}], "paging": {"next": {"after": "2"}}}
    hubspot.fail(Reply(200, page), lambda request: request.path.endswith("/search"))
    assert "cannot be continued" in failure(replica.sync)


def test_associations_keep_labels_and_follow_changes_that_move_no_timestamp(hubspot):
    deal, contact, _ = hubspot.add("deals"), hubspot.add("contacts"), hubspot.add("deals")
    hubspot.link("deals", deal, "contacts", contact, 3)
    hubspot.link("deals", deal, "contacts", contact, 40, "Buyer")
    replica = synced(hubspot, "associations")
    pair = ("deals", deal, "contacts", contact)
    labels = {key: row["label"] for key, row in replica.rows.items()}
    assert labels == {(*pair, "HUBSPOT_DEFINED", 3): None, (*pair, "USER_DEFINED", 40): "Buyer"}
    hubspot.links["deals", deal, "contacts"].pop()
    assert list(replica.sync().rows) == [(*pair, "HUBSPOT_DEFINED", 3)]


def test_associations_are_paged_for_each_record_and_in_batches(hubspot):
    deal = hubspot.add("deals")
    contacts = {hubspot.add("contacts") for _ in range(1100)}
    for contact in contacts:
        hubspot.link("deals", deal, "contacts", contact)
    assert {row["to_id"] for row in synced(hubspot, "associations").read} == contacts


def test_associations_can_be_limited_to_the_scopes_held_and_reach_custom_objects(hubspot):
    hubspot.add_type("cars", "contacts")
    car, contact = hubspot.add("cars"), hubspot.add("contacts")
    hubspot.link("cars", car, "contacts", contact)
    hubspot.forbidden.add("companies")
    message = failure(lambda: synced(hubspot, "associations"))
    assert "crm.objects.companies.read" in message
    assert "crm.objects.contacts.read" not in message
    [row] = synced(hubspot, "associations", objects=["contacts", "p_cars"]).read
    assert (row["from_type"], row["from_id"], row["to_id"]) == ("p_cars", car, contact)
    assert "Did you mean 'deals'" in failure(lambda: synced(hubspot, "associations", objects="deal"))
    assert "associations only" in failure(lambda: synced(hubspot, "deals", objects="deals"))


def test_owners_include_those_who_have_left(hubspot):
    hubspot.owners = [{"id": str(id), "archived": id % 2 == 0, "userId": id, **TIMES} for id in range(1, 251)]
    assert synced(hubspot, "owners").values("user_id") == {str(id): id for id in range(1, 251)}


@pytest.mark.parametrize("kind", ["deal", "ticket"])
def test_pipelines_hold_their_stages(hubspot, kind):
    stages = [{"id": "007", "label": "Won", "metadata": {"probability": "1.0"}}]
    hubspot.pipelines[f"{kind}s"] = [{"id": "default", "displayOrder": 2, "stages": stages, **TIMES}]
    row = synced(hubspot, f"{kind}_pipelines").rows["default"]
    assert (row["display_order"], json.loads(row["stages"])) == (2, stages)


def test_the_daily_quota_and_a_malformed_token_are_not_retried_but_a_lock_is(hubspot):
    replica = Replica(hubspot, "hubspot.owners")
    hubspot.fail(hubspot.error(429, policyName="DAILY"), times=1)
    assert "daily quota" in failure(replica.sync)
    hubspot.fail(hubspot.error(530), times=1)
    assert "530" in failure(replica.sync)
    hubspot.fail(hubspot.error(423), times=1)
    assert replica.sync().spent == 3


def test_missing_scopes_show_in_the_connection_test_and_do_not_break_discovery(hubspot):
    hubspot.forbidden |= {"tickets", "schemas"}
    assert "lacks the scopes for tickets." in hubspot.connect().test()
    assert len(hubspot.connect().discover()) == 16
    assert "crm.objects.tickets.read" in failure(lambda: synced(hubspot, "tickets"))
    assert "crm.schemas.custom.read" in failure(lambda: synced(hubspot, "p_cars"))
    hubspot.fail(hubspot.error(403))
    assert "may read nothing" in failure(hubspot.connect().test)


def test_live():
    smoke("hubspot", twice="hubspot.deals")
