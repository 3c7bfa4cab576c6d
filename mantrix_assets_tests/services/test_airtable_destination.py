"""PostgreSQL into the fake Airtable, through the whole engine."""

import os
import uuid

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantrix_assets.connectors.destination import Assignment, Field, Plan, Rows
from mantrix_assets_tests.harness import written
from mantrix_assets_tests.services.airtable import BASE, FakeAirtable, choices, is_write
from mantrix_assets_tests.services.contract import failure
from mantrix_assets_tests.services.fake import DROP, TOKEN, Reply
from mantrix_assets_tests.services.live import Account

FIELDS = {"id": "Customer ID", "name": "Name"}


@pytest.fixture
def airtable(clock):
    with FakeAirtable(clock) as service:
        yield service


@pytest.fixture
def accounts(airtable):
    return airtable.table("Accounts", {"Customer ID": "number", "Name": "singleLineText", "Notes": "multilineText"})


@pytest.fixture
def deliver(project, app, airtable):
    """Publishes a model over 25 customers, and gives a function that runs it and says what was written."""
    app.run("create table customers as select n as id, 'customer ' || n as name from generate_series(1, 25) n")
    app.run("alter table customers add primary key (id)")
    project.connect("app", "postgres", url=app.url)
    project.connect("warehouse", "airtable", token=TOKEN, base_url=airtable.url)

    def publish(columns="id, name", rest="", **model):
        sql = f"select {columns} from {{{{ source('raw', 'public__customers') }}}} {rest}"
        model = {"table": "Accounts", "fields": FIELDS, "upsert_keys": ["id"], "deletes": "delete", **model}
        project.simple({"public.customers": {}}, {"accounts": {"sql": sql, **model}}, base=BASE)

        def run():
            airtable.requests.clear()
            return written(project.run())["accounts"]

        return run

    return publish


def names(table):
    return {row["Customer ID"]: row.get("Name") for row in table.rows() if "Customer ID" in row}


def customers(app):
    return dict(app.rows("select id, name from customers"))


def record_of(table, customer):
    key = table.fields[0]["id"]
    return next(id for id, record in table.records.items() if record.cells.get(key) == customer)


def test_only_changed_rows_spend_write_requests(deliver, app, airtable, accounts):
    run = deliver()
    assert (run(), len(airtable.writes)) == ((25, 0, 0), 3)
    assert (run(), len(airtable.writes), len(airtable.requests)) == ((0, 0, 0), 0, 3)
    accounts.edit(record_of(accounts, 1), {"Notes": "typed in"})
    app.run("update customers set name = null where id = 1; insert into customers values (26, 'new')")
    app.run("delete from customers where id > 12 and id < 26")
    assert run() == (1, 1, 13)
    assert [request.method for request in airtable.writes] == ["PATCH", "DELETE", "DELETE"]
    assert names(accounts) == customers(app)
    assert accounts.rows()[0] == {"Customer ID": 1, "Notes": "typed in"}
    assert not airtable.throttled


def test_lost_staging_costs_no_write_and_an_outside_edit_is_repaired(deliver, project, app, airtable, accounts):
    blank = accounts.add({"Name": "has no key"})
    run = deliver(rest="where id <= 15")
    run()
    project.lose_staging()
    assert (run(), airtable.writes) == ((0, 0, 0), [])
    accounts.edit(record_of(accounts, 3), {"Name": "typed over"})
    del accounts.records[record_of(accounts, 4)]
    assert run() == (1, 1, 0)
    assert names(accounts) == {id: name for id, name in customers(app).items() if id <= 15}
    assert blank in accounts.records


def test_each_writable_type_arrives_and_is_then_left_alone(deliver, project, airtable):
    link, options = "recAbc123Def456Gh", choices("it's", 'a "b"', "é")
    cases = {
        "number": ("id", 1),
        "singleLineText": ("12.50::decimal(4, 2)", "12.50"),
        "multilineText": ("{'a': [1]}", '{"a":[1]}'),
        "richText": ("'**bold**' || chr(10)", "**bold**\n"),
        "email": ("''", None),
        "currency": ("1234567.89::decimal(18, 4)", 1234567.89),
        "percent": ("1 / 8", 0.125),
        "duration": ("interval '1 day 90 seconds'", 86490),
        "rating": ("0", None),
        "checkbox": ("null::boolean", None),
        "date": ("date '0099-03-01'", "0099-03-01"),
        "dateTime": ("timestamptz '2026-03-01 10:00:00.123987+02'", "2026-03-01T08:00:00.124Z"),
        "singleSelect": ("'it''s'", "it's"),
        "multipleSelects": ("""['é', 'a "b"']""", ["é", 'a "b"']),
        "multipleRecordLinks": (f"""'["{link}"]'::json""", [link]),
        "barcode": ("'0123'", {"text": "0123"}),
        "singleCollaborator": ("'A@example.com'", {"id": "usr00000000000001", "email": "A@Example.Com"}),
        "multipleCollaborators": ("'A@example.com'", [{"id": "usr00000000000001", "email": "a@example.com"}]),
    }
    table = airtable.table("Accounts", {type: (type, {**options, "max": 5, "precision": 2}) for type in cases})
    columns = ", ".join(f'{sql} as "{type}"' for type, (sql, _) in cases.items())
    run = deliver(columns, "where id = 1", fields={}, upsert_keys=["number"])
    assert run() == (1, 0, 0)
    assert table.rows() == [{type: cell for type, (_, cell) in cases.items() if cell is not None}]
    project.lose_staging()
    assert run() == (0, 0, 0)

    cleared = ", ".join(f'null as "{type}"' for type in cases if type != "number")
    assert deliver(f"id as number, {cleared}", "where id = 1", fields={}, upsert_keys=["number"])() == (0, 1, 0)
    assert table.rows() == [{"number": 1}]


@pytest.mark.parametrize(
    ("type", "good", "bad", "problem"),
    [
        ("singleSelect", "'Open'", "'open'", "not among the field's options (Open)"),
        ("multipleSelects", "['Open']", "['Open', 'Won']", "not among the field's options"),
        ("multipleSelects", "[]", "['Open', 'Open']", "twice"),
        ("multipleSelects", "'null'::json", "'{}'::json", "not a list"),
        ("multipleRecordLinks", "''", "'Acme'", "not a record's id"),
        ("number", "9007199254740992", "9007199254740993", "more digits"),
        ("currency", "0.333333333333333333", "1234567890123456.78", "more digits"),
        ("number", "1e300", "'nan'::double", "not a finite number"),
        ("rating", "5", "6", "from 0 to 5"),
        ("duration", "interval 30 day", "interval 1 month", "has months"),
        ("dateTime", "timestamp '2026-03-01'", "timestamp 'infinity'", "years 1 to 9999"),
        ("multilineText", "repeat('é', 100000)", "repeat('é', 100001)", "longer than"),
    ],
)
def test_a_value_that_does_not_fit_stops_the_run_before_any_write(deliver, app, airtable, type, good, bad, problem):
    options = {**choices("Open"), "max": 5, "precision": 2}
    table = airtable.table("Accounts", {"Customer ID": "number", "Name": (type, options)})
    run = deliver(f"id, case when id = 26 then {bad} else {good} end as name", "where id > 12")
    app.run("insert into customers values (26, 'last')")
    message = failure(run)
    assert problem in message
    assert "Accounts, column Name, in the row with id = 26" in message
    assert not airtable.writes
    app.run("delete from customers where id = 26")
    assert run() == (13, 0, 0)
    assert table.field("Name")["options"]["choices"] == choices("Open")["choices"]


def test_mappings_and_merge_fields_are_checked_before_writing(deliver, airtable, accounts):
    for name, type in (("Total", "formula"), ("Files", "multipleAttachments"), ("Email", "email"), ("Day", "date")):
        accounts.add_field(name, type)

    def refusal(columns="id, name", **model):
        return failure(lambda: deliver(columns, **model))

    assert "Total cannot be written" in refusal(fields={**FIELDS, "name": "Total"})
    assert "Files cannot be written" in refusal(fields={**FIELDS, "name": "Files"})
    assert "Did you mean 'Name'" in refusal(fields={**FIELDS, "name": "Nme"})
    assert "cannot be assigned to date" in refusal(fields={**FIELDS, "name": "Day"})
    assert "Did you mean 'Accounts'" in refusal(table="Acounts")
    assert "a field of type email" in refusal(fields={**FIELDS, "name": "Email"}, upsert_keys=["name"])
    assert "names 0" in refusal(upsert_keys=[], deletes="keep")
    four = {**FIELDS, "a": "Notes", "b": "Day"}
    assert "names 4" in refusal("id, name, name as a, date '2026-03-01' as b", fields=four, upsert_keys=[*four])
    airtable.permission = "comment"
    assert "Make them an editor" in refusal()
    assert not airtable.writes


def test_empty_and_repeated_keys_are_refused_before_writing(deliver, app, airtable, accounts):
    run = deliver(upsert_keys=["name"])
    app.run("update customers set name = '' where id = 25")
    assert "upsert key name" in failure(run)
    app.run("update customers set name = 'customer 1' where id = 25")
    assert "same upsert key" in failure(run)
    app.run("delete from customers where id = 25")
    twins = [accounts.add({"Name": "customer 24"}) for _ in range(2)]
    assert " and ".join(twins) in failure(run)
    assert not airtable.writes


def test_three_merge_fields_find_their_records(deliver, app, airtable):
    fields = {"Day": "date", "Share": "number", "Tags": ("multipleSelects", choices("a")), "Name": "singleLineText"}
    table = airtable.table("Accounts", fields)
    columns = "date '2026-03-01' + id % 2 as day, -id * 1e-9 as share, ['a'] as tags, name"
    run = deliver(columns, fields={}, upsert_keys=["day", "share", "tags"])
    run()
    app.run("update customers set name = 'edited' where id = 7; delete from customers where id = 8")
    assert run() == (0, 1, 1)
    assert all("filterByFormula" in request.query for request in airtable.requests if "fields[]" in request.query)
    assert sorted(row["Name"] for row in table.rows()) == sorted(customers(app).values())


def test_ids_keep_a_delivery_going_through_renames(deliver, app, accounts):
    key, name, _ = accounts.fields
    run = deliver(table=accounts.id, fields={"id": key["id"], "name": name["id"]})
    run()
    accounts.name, name["name"] = "Clients", "Title"
    app.run("update customers set name = 'edited' where id = 1")
    assert run() == (0, 1, 0)
    assert accounts.rows()[0] == {"Customer ID": 1, "Title": "edited"}


@pytest.mark.parametrize("type", ["checkbox", "dateTime"])
def test_rows_that_leave_can_be_marked(deliver, app, accounts, type):
    accounts.add_field("Gone", type)
    run = deliver(deletes={"mark": "Gone"})
    run()
    app.run("delete from customers where id = 2")
    assert (run(), run()) == ((0, 0, 1), (0, 0, 0))
    assert [row["Name"] for row in accounts.rows() if "Gone" in row] == ["customer 2"]
    app.run("insert into customers values (2, 'back')")
    assert run() == (0, 1, 0)
    assert not [row for row in accounts.rows() if "Gone" in row]


def test_the_thirty_second_penalty_is_outlasted(deliver, app, airtable, accounts):
    run = deliver()
    airtable.fail(lambda request: setattr(airtable, "banned_until", request.at + 30), is_write, after=1, times=1)
    assert run() == (25, 0, 0)
    assert airtable.throttled == 1
    assert names(accounts) == customers(app)


def test_a_write_whose_reply_is_lost_happens_once(deliver, app, airtable, accounts):
    def lose_reply(request):
        (airtable.upsert if request.method == "PATCH" else airtable.delete)(request, BASE, accounts.id)
        return DROP

    run = deliver()
    airtable.fail(lose_reply, is_write, times=1)
    run()
    assert len(accounts.records) == 25
    app.run("delete from customers where id > 10")
    airtable.fail(lose_reply, is_write, times=1)
    run()
    assert names(accounts) == customers(app)


def test_a_delivery_that_fails_midway_is_finished_by_the_next(deliver, app, airtable, accounts):
    run = deliver()
    airtable.fail(Reply(200, {}), is_write, after=1, times=1)
    assert "Accounts" in failure(run)
    airtable.scopes.remove("data.records:write")
    assert "data.records:write" in failure(run)
    airtable.scopes.add("data.records:write")
    assert run() == (15, 0, 0)
    assert names(accounts) == customers(app)


def test_a_value_that_airtable_alters_does_not_pass_silently(deliver, airtable, accounts):
    airtable.stored_form = lambda value: value.strip() if isinstance(value, str) else value
    assert "another value than it was sent in 'Name'" in failure(deliver("id, name || ' ' as name"))


def test_keys_that_airtable_takes_for_one_do_not_pass_silently(deliver, app, airtable, accounts):
    airtable.merge_form = str.lower
    run = deliver(rest="where id in (1, 26)", upsert_keys=["name"])
    run()
    app.run("insert into customers values (26, 'CUSTOMER 1')")
    assert "merged two different keys" in failure(run)


def write(connector, table, values, key):
    """Sends text straight to a writer. Gives the writer."""
    found = connector.table(table)
    [column] = [column for column in found.columns if key in (column.name, *column.aliases)]
    field = Field("key", "VARCHAR", "key")
    plan = Plan(found, (Assignment(field, column, connector.convert(field, found, column)),), (column.name,))
    connector.check(plan)
    with connector.transaction([plan]) as (writer,):
        keys = pa.table({column.name: pa.array(values, pa.string())})
        assert writer.upsert(Rows(len(values), keys.to_batches()), Rows(0, [])) == (len(values), 0)
    with connector.transaction([plan]) as (writer,):
        return writer, keys


def assert_found_and_deleted(writer, keys):
    held = [value for batch in writer.read(keys) for value in batch.column(0).to_pylist()]
    deleted = writer.delete(Rows(keys.num_rows, keys.to_batches()))
    assert set(held) >= set(keys.column(0).to_pylist())
    assert deleted == keys.num_rows


@settings(max_examples=30)
@given(st.lists(st.text("a'\"\\{}(),=\n é", min_size=1, max_size=6), min_size=1, max_size=4, unique=True))
def test_any_text_key_stays_text_in_a_formula(airtable, values):
    table = airtable.table(airtable.new_id("Keys"), {"Key": "multilineText"})
    table.add({"Key": "someone else's"})
    assert_found_and_deleted(*write(airtable.connect(), table.id, values, "Key"))
    assert table.rows() == [{"Key": "someone else's"}]


def test_live():
    """Adds two records to a table that is named for the purpose, and deletes them again."""
    if not (table := os.environ.get("MANTRIX_LIVE_AIRTABLE_SCRATCH_TABLE")):
        pytest.skip("MANTRIX_LIVE_AIRTABLE_SCRATCH_TABLE is not set")
    settings = {"token": {"env": "MANTRIX_LIVE_AIRTABLE_TOKEN"}, "base": os.environ["MANTRIX_LIVE_AIRTABLE_BASE"]}
    connector = Account("airtable", settings).connect()
    key = f"mantrix it's \\ {uuid.uuid4()}"
    assert_found_and_deleted(*write(connector, table, [key, f"{key} 2"], connector.table(table).columns[0].name))
