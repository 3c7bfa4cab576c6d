import json
import math
import os
from datetime import UTC, date, datetime, timedelta

import duckdb
import pytest

from mantrix_assets.connectors.airtable import AirtableOptions
from mantrix_assets.connectors.source import Stream
from mantrix_assets_tests.services.airtable import BASE, FakeAirtable, choices, is_listing
from mantrix_assets_tests.services.contract import Case, Replica, SourceContract, failure
from mantrix_assets_tests.services.live import smoke

NUMBER_RESULT = {"isValid": True, "result": {"type": "number", "options": {"precision": 0}}}


@pytest.fixture
def airtable(clock):
    with FakeAirtable(clock) as service:
        yield service


@pytest.fixture
def items(airtable):
    return airtable.table("Items", {"Name": "singleLineText", "Qty": "number", "Done": "checkbox"})


def fill(table, count):
    ids = [table.add({"Name": f"item {number}", "Qty": number}) for number in range(count)]
    table.service.clock.advance(hours=1)
    return ids


def read(table, **stream):
    return Replica(table.service, table.stream, **stream).sync()


def in_sql(replica, name):
    """The column's values as a model sees them."""
    [column] = [column for column in replica.layout.columns if column.name == name]
    sql = (column.decode or "$value").replace("$type", column.type)
    return [duckdb.execute(f"select {sql}", {"value": row[name]}).fetchall()[0][0] for row in replica.read]


class TestContract(SourceContract):
    @pytest.fixture
    def case(self, airtable, items):
        return Case(
            airtable,
            items.stream,
            key="_id",
            column="Name",
            add=lambda text: items.add({"Name": text}),
            edit=lambda id, text: items.edit(id, {"Name": text}),
            delete=items.records.pop,
            is_listing=is_listing,
            scope="data.records:read",
        )


def test_each_type_of_field_has_its_column_type(airtable):
    moment = datetime(2026, 3, 1, 8, 0, 0, 123000, UTC)
    cases = {
        "singleLineText": ("007", "VARCHAR", "007"),
        "singleSelect": ("Open", "VARCHAR", "Open"),
        "number": (0, "DOUBLE", 0.0),
        "percent": (0.125, "DOUBLE", 0.125),
        "duration": (90, "DOUBLE", 90.0),
        "currency": (1e-7, "DECIMAL", "0.0000001"),
        "rating": (4, "BIGINT", 4),
        "autoNumber": (7, "BIGINT", 7),
        "count": (2, "BIGINT", 2),
        "checkbox": (True, "BOOLEAN", True),
        "date": ("2026-03-01", "DATE", date(2026, 3, 1)),
        "dateTime": ("2026-03-01T08:00:00.123Z", "TIMESTAMPTZ", moment),
        "multipleSelects": (["b", "a"], "JSON", '["b","a"]'),
        "barcode": ({"type": "upce", "text": "12"}, "JSON", '{"text":"12","type":"upce"}'),
        "aTypeOfNextYear": ("x", "JSON", '"x"'),
    }
    table = airtable.table("All", {type: type for type in cases})
    table.add({type: cell for type, (cell, _, _) in cases.items()})
    replica = read(table)
    found = {column.name: (column.type, replica.read[0][column.name]) for column in replica.layout.columns}
    assert found.pop("_created_time") == ("TIMESTAMPTZ", airtable.clock.START)
    assert found == {"_id": ("VARCHAR", *table.records), **{type: case[1:] for type, case in cases.items()}}


def test_cleared_cells_and_unticked_boxes_arrive(items):
    id = items.add({"Name": "a", "Qty": 3, "Done": True})
    fill(items, 3)
    replica = read(items)
    items.edit(id, {"Name": "", "Qty": None, "Done": False})
    replica.sync()
    assert not replica.was_full
    assert [(row["Name"], row["Qty"], row["Done"]) for row in replica.read] == [(None, None, False)]


def test_blank_and_equal_primary_fields_are_separate_rows(items):
    ids = {items.add({"Name": name}) for name in ("same", "same", "", "")}
    assert set(read(items).rows) == ids


def test_a_field_that_is_empty_everywhere_is_a_column(items):
    items.add({"Name": "a"})
    assert read(items).values("Qty", by="Name") == {"a": None}


def test_a_computed_field_makes_reads_full_until_it_is_excluded(items):
    items.add_field("Total", "rollup", NUMBER_RESULT)
    [id] = fill(items, 1)
    replica = read(items)
    items.compute(id, {"Total": 12})
    assert in_sql(replica.sync(), "Total") == [12]
    assert replica.was_full
    assert "Total" in replica.notices[0]
    without = read(items, exclude=frozenset({"Total"})).sync()
    assert not without.was_full
    assert not without.notices
    asked = " ".join(request.target for request in items.service.requests[-without.spent :])
    assert items.field("Total")["id"] not in asked


def test_a_numeric_formula_may_return_lists_and_errors(items):
    items.add_field("Share", "formula", NUMBER_RESULT)
    for cell in (0.1, [2], {"error": "#ERROR!"}, {"specialValue": "-Infinity"}, {"specialValue": "NaN"}):
        items.add({"Share": cell})
    replica = read(items, incremental=False)
    *values, nan = in_sql(replica, "Share")
    assert values == [0.1, 2, None, -math.inf]
    assert math.isnan(nan)
    assert replica.notices == ["Airtable shows an error in 1 cells of 'Share'. They are read as NULL."]

    several = items.add({"Share": [1, 2]})
    assert "as_json" in replica.sync().notices[1]
    with pytest.raises(duckdb.ConversionException):
        in_sql(replica, "Share")
    as_json = read(items, options=AirtableOptions(as_json="Share"))
    assert json.loads(as_json.values("Share")[several]) == [1, 2]
    assert "Did you mean 'Share'" in failure(lambda: read(items, options=AirtableOptions(as_json="Shar")))


def test_computed_fields_take_the_type_of_their_result(airtable):
    def result(type):
        return {"result": type and {"type": type}}

    fields = {
        "Broken": ("formula", result(None)),
        "Lookup": ("multipleLookupValues", result(None)),
        "Odd lookup": ("multipleLookupValues", result("aTypeOfNextYear")),
        "Tags": ("rollup", result("singleLineText")),
        "Stars": ("rollup", result("rating")),
        "Day": ("lastModifiedTime", result("date")),
        "Due": ("formula", result("dateTime")),
    }
    table = airtable.table("Computed", fields)
    due = "2026-03-01T08:00:00.000Z"
    table.add({"Lookup": [1], "Tags": ["a", "b"], "Stars": 3.5, "Day": "2026-03-01", "Due": due})
    replica = read(table)
    assert {c.name: (c.type, *in_sql(replica, c.name)) for c in replica.layout.columns[2:]} == {
        "Broken": ("JSON", None),
        "Lookup": ("JSON", "[1]"),
        "Odd lookup": ("JSON", None),
        "Tags": ("VARCHAR", '["a","b"]'),
        "Stars": ("DOUBLE", 3.5),
        "Day": ("DATE", date(2026, 3, 1)),
        "Due": ("TIMESTAMPTZ", datetime.fromisoformat(due)),
    }


def test_renaming_the_base_the_table_and_fields_changes_nothing(airtable, items):
    fill(items, 2)
    replica = read(items)
    before, location = replica.rows, airtable.connect().location
    name, quantity = items.field("Name"), items.field("Qty")
    airtable.name, items.name, name["name"], quantity["name"] = "Store", "Goods", "Qty", "Amount"
    assert replica.sync().rows == before
    assert not replica.was_full
    assert airtable.connect().location == location
    assert f"{{columns: {{'Qty': '{quantity['id']}'}}}}" in replica.notices[1]

    pinned = read(items, options=AirtableOptions(columns={"Name": name["id"], "Qty": quantity["id"]}))
    assert (pinned.rows, pinned.notices) == (before, [])
    assert "fldGone" in failure(lambda: read(items, options=AirtableOptions(columns={"a": "fldGone"})))


def test_an_excluded_field_does_not_slip_in_by_being_renamed(items):
    fill(items, 1)
    by_name = read(items, exclude=frozenset({"Qty"}))
    pinned = read(items, exclude=frozenset({"Qty"}), options=AirtableOptions(columns={"Qty": items.field("Qty")["id"]}))
    items.field("Qty")["name"] = "Amount"
    assert "options.columns" in failure(by_name.sync)
    assert list(pinned.sync(full=True).read[0]) == ["_id", "_created_time", "Name", "Done"]


def test_a_field_cannot_take_the_name_of_the_record_id(airtable):
    table = airtable.table("Clash", {"ID": "number", "_ID": "number"})
    id = table.add({"ID": 1, "_ID": 2})
    [row] = read(table).read
    assert (row["_id"], row["ID"], row[f"_ID_{table.fields[1]['id']}"]) == (id, 1, 2)


def test_a_renamed_select_option_arrives(airtable):
    table = airtable.table("Deals", {"Stage": ("singleSelect", choices("Open"))})
    id = table.add({"Stage": "Open"})
    airtable.clock.advance(hours=1)
    replica = read(table)
    table.fields[0]["options"] = choices("Live")
    table.compute(id, {"Stage": "Live"})
    assert replica.sync().values("Stage") == {id: "Live"}


def test_a_restored_record_returns_although_it_is_old(items):
    first, _ = fill(items, 2)
    replica = read(items)
    record = items.records.pop(first)
    assert first not in replica.sync().rows
    items.records[first] = record
    assert replica.sync().values("Name")[first] == "item 0"
    assert not replica.was_full


def test_where_is_a_formula_that_rows_enter_and_leave(items):
    low, high, _ = ids = fill(items, 3)
    replica = read(items, where="{Qty} > 0")
    assert set(replica.rows) == set(ids[1:])
    items.edit(low, {"Qty": 5})
    items.edit(high, {"Qty": 0})
    assert set(replica.sync().rows) == {low, ids[2]}


def test_a_window_of_changes_can_be_read(airtable, items):
    start = airtable.clock.now() + timedelta(minutes=30)
    _, inside, _ = fill(items, 1), fill(items, 2), fill(items, 1)
    reader = airtable.connect().reader(Stream(items.stream))
    [batch] = reader.read_between(start, start + timedelta(hours=1))
    assert batch["_id"].to_pylist() == inside


def test_a_dead_offset_restarts_the_listing(airtable, items):
    ids = fill(items, 250)
    airtable.fail(lambda _: airtable.listings.clear(), is_listing, after=2, times=1)
    assert [row["_id"] for row in read(items).read] == ids
    airtable.fail(lambda _: airtable.listings.clear(), is_listing)
    assert "dropped the listing" in failure(lambda: read(items))


def test_a_failed_listing_of_ids_deletes_nothing(airtable, items):
    ids = fill(items, 150)
    replica = read(items)
    airtable.fail(airtable.error(500), lambda request: "offset" in request.query)
    assert items.stream in failure(replica.sync)
    assert list(replica.rows) == ids


def test_a_table_too_wide_for_an_address_is_read_by_post(airtable):
    table = airtable.table("Wide", {f"f{number}": "number" for number in range(540)})
    table.add({"f539": 1})
    assert read(table).read[0]["f539"] == 1
    assert airtable.requests[-1].method == "POST"


def test_a_spent_quota_is_not_retried_and_fails_the_connection_test(airtable, items):
    airtable.quota = 0
    assert "this month's API calls" in failure(airtable.connect().test)
    assert airtable.throttled == 1


def test_each_missing_scope_is_named(airtable, items):
    assert f"Items ({items.id})" in airtable.connect().test()
    for scope in ("data.records:read", "schema.bases:read"):
        airtable.scopes.remove(scope)
        assert scope in failure(airtable.connect().test)


def test_the_base_must_be_chosen_by_its_id(airtable, items):
    assert f"Shop ({BASE})" in airtable.connect(base=None).test()
    assert f"Shop ({BASE})" in failure(airtable.connect(base=None).discover)
    assert "access to this base" in failure(airtable.connect(base="appOther").discover)
    assert f"Items ({items.id})" in failure(Replica(airtable, "airtable.Items").sync)
    with pytest.raises(ValueError, match="starts with `app`"):
        airtable.connect(base="Shop")


def test_live():
    smoke("airtable", base=os.environ.get("MANTRIX_LIVE_AIRTABLE_BASE"))
