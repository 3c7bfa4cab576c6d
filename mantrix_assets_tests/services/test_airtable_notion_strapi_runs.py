"""Airtable, Notion and Strapi through the engine into PostgreSQL, and the requests that their runs spend."""

from datetime import date
from decimal import Decimal

import pytest

from mantrix_assets.connectors.http.pacing import Clock
from mantrix_assets_tests.harness import written
from mantrix_assets_tests.services.airtable import BASE, FakeAirtable
from mantrix_assets_tests.services.contract import failure
from mantrix_assets_tests.services.fake import TOKEN
from mantrix_assets_tests.services.notion import FakeNotion, text
from mantrix_assets_tests.services.strapi import FakeStrapi

ROWS = 1000
INCREMENTAL = {"sync": "incremental"}


@pytest.fixture
def pipeline(project, warehouse):
    """Publishes a pipeline named after a service, from one stream to the table of that name."""
    project.connect("warehouse", "postgres", url=warehouse.url)

    def add(service, stream, declared, columns, table):
        name = service.TYPE
        project.connect(name, **{**service.settings(), "token": TOKEN})
        warehouse.run(f"drop table if exists {name}; create table {name} ({table})")
        sql = f"select {columns} from {{{{ source('raw', '{stream.replace('.', '__')}') }}}}"
        models = {"out": {"table": f"public.{name}", "deletes": "delete", "sql": sql}}
        source = {"connection": name, "streams": {stream: declared}}
        project.pipeline(
            name, {"source": source, "destinations": {"db": {"connection": "warehouse", "models": models}}}
        )
        project.publish(name)

    return add


def into_airtable(project, app, airtable, rows):
    app.run(f"create table customers as select n as id, n * 1.5 as revenue from generate_series(1, {rows}) n")
    project.connect("app", "postgres", url=app.url)
    project.connect("crm", "airtable", token=TOKEN, base_url=airtable.url)
    table = airtable.table("Accounts", {"Customer ID": "number", "Lifetime revenue": "currency"})
    model = {
        "sql": "select * from {{ source('raw', 'public__customers') }}",
        "table": "Accounts",
        "fields": {"id": "Customer ID", "revenue": "Lifetime revenue"},
        "upsert_keys": ["id"],
    }
    project.simple({"public.customers": {}}, {"accounts": model}, connection="crm", base=BASE)
    return table


def spent(project, service, target=None):
    """The requests of one run, some hours after the last."""
    service.clock.advance(hours=3)
    service.requests.clear()
    project.run(target or service.TYPE)
    assert not service.throttled
    return len(service.requests)


def test_every_source_and_the_destination_through_dagster(project, app, warehouse, pipeline):
    # Another process cannot share an injected clock, so these run, and enforce their limits, in real time.
    now = Clock()
    with FakeAirtable(now) as airtable, FakeAirtable(now) as crm, FakeNotion(now) as notion, FakeStrapi(now) as strapi:
        items = airtable.table("Items", {"Price": "currency", "Done": "checkbox"})
        item = items.add({"Price": 19.99})
        columns, table = "_id as id, Price as price, Done as done", "id text primary key, price numeric, done boolean"
        pipeline(airtable, items.stream, INCREMENTAL, columns, table)

        tasks = notion.source("Tasks", {"Name": "title", "Due": "date", "Tags": "multi_select"})
        tasks.add({"Name": text("Ship"), "Due": {"start": "2026-03-01"}, "Tags": [{"name": "a"}]})
        columns, table = "Name as name, Due as due, Tags as tags", "name text primary key, due date, tags jsonb"
        pipeline(notion, tasks.stream, INCREMENTAL, columns, table)

        strapi.save("books", {"title": "Mer", "writer": strapi.save("people", {"name": "Writer"})}, locale="fr")
        columns, table = (
            "title, locale, writer ->> 'name' as writer",
            "title text primary key, locale text, writer text",
        )
        pipeline(strapi, "strapi.books", {"options": {"locales": "all"}}, columns, table)

        accounts = into_airtable(project, app, crm, 45)
        project.materialize()

    assert warehouse.rows("select * from airtable") == [(item, Decimal("19.99"), False)]
    assert warehouse.rows("select * from notion") == [("Ship", date(2026, 3, 1), ["a"])]
    assert warehouse.rows("select * from strapi") == [("Mer", "fr", "Writer")]
    assert accounts.rows() == [{"Customer ID": n, "Lifetime revenue": n * 1.5} for n in range(1, 46)]
    assert not crm.throttled


def test_airtable_edits_deletions_restores_and_renames_reach_the_table(project, warehouse, pipeline, clock):
    with FakeAirtable(clock) as airtable:
        items = airtable.table("Items", {"Name": "singleLineText", "Done": "checkbox", "Salary": "number"})
        one, two, three = (items.add({"Name": name, "Done": True}) for name in "abc")
        declared = {**INCREMENTAL, "exclude": ["salary"]}
        columns, table = "_id as id, Name as name, Done as done", "id text primary key, name text, done boolean"
        pipeline(airtable, items.stream, declared, columns, table)
        spent(project, airtable)

        items.edit(one, {"Name": None, "Done": False})
        deleted = items.records.pop(two)
        items.name, items.field("Name")["name"] = "Goods", "Title"
        result = project.run("airtable")
        assert (result.streams[0].mode, written(result)) == ("incremental", {"out": (0, 1, 1)})
        assert warehouse.rows("select * from airtable order by id") == [(one, None, False), (three, "c", True)]

        items.records[two] = deleted
        assert written(project.run("airtable")) == {"out": (1, 0, 0)}
        items.field("Salary")["name"] = "Pay"
        assert "`exclude` names 'salary'" in failure(lambda: project.run("airtable"))


def test_notion_deletes_nothing_when_capped_and_follows_same_minute_edits(project, warehouse, pipeline, clock):
    with FakeNotion(clock) as notion:
        tasks = notion.source("Tasks", {"Name": "title", "Qty": "number"})
        ids = [tasks.add({"Qty": 1}) for _ in range(5)]
        pipeline(notion, tasks.stream, INCREMENTAL, "1 as id, sum(Qty) as qty", "id int primary key, qty int")
        project.run("notion")
        tasks.edit(ids[0], {"Qty": 10})
        tasks.trash(ids[1])
        assert project.run("notion").streams[0].mode == "incremental"
        assert tasks.pages[ids[0]].last_edited_time == tasks.pages[ids[0]].created_time
        notion.cap = 3
        assert "at most" in failure(lambda: project.run("notion"))
        assert warehouse.rows("select qty from notion") == [(13,)]


def test_strapi_columns_follow_the_values_with_a_read_only_token(project, warehouse, pipeline, clock):
    with FakeStrapi(clock) as strapi:
        strapi.access, strapi.max_limit = "read-only", 2
        for number in range(5):
            strapi.save("samples", {"a_decimal": 1.25 if number == 4 else None}, id=f"doc{number}")
        table = "id text primary key, price text"
        pipeline(strapi, "strapi.samples", {}, "documentId as id, a_decimal as price", table)
        assert project.run("strapi").streams[0].columns["a_decimal"] == "DOUBLE"
        strapi.delete("samples", "doc0")
        assert written(project.run("strapi")) == {"out": (0, 0, 1)}
        assert warehouse.rows("select * from strapi where price is not null") == [("doc4", "1.25")]


STREAMS = {"full": {}, "incremental": INCREMENTAL, "audited daily": {**INCREMENTAL, "audit_every": "1d"}}
REQUESTS = {"full": (11, 11), "incremental": (11, 12), "audited daily": (11, 2)}


@pytest.mark.parametrize(("mode", "expected"), REQUESTS.items())
def test_requests_spent_on_airtable(project, pipeline, clock, mode, expected):
    with FakeAirtable(clock) as airtable:
        items = airtable.table("Items", {"Qty": "number"})
        for number in range(ROWS):
            items.add({"Qty": number})
        pipeline(airtable, items.stream, STREAMS[mode], "_id as id", "id text primary key")
        assert (spent(project, airtable), spent(project, airtable)) == expected


def test_requests_spent_on_airtable_as_a_destination(project, app, clock):
    with FakeAirtable(clock) as airtable:
        into_airtable(project, app, airtable, ROWS)
        first, unchanged = spent(project, airtable, "shop"), spent(project, airtable, "shop")
        app.run("update customers set revenue = 0 where id <= 10")
        ten_changed = spent(project, airtable, "shop")
        project.lose_staging()
        assert (first, unchanged, ten_changed, spent(project, airtable, "shop")) == (103, 3, 4, 13)


@pytest.mark.parametrize(("mode", "expected"), REQUESTS.items())
def test_requests_spent_on_notion(project, pipeline, clock, mode, expected):
    with FakeNotion(clock) as notion:
        tasks = notion.source("Tasks", {"Name": "title"})
        for _ in range(ROWS):
            tasks.add({})
        pipeline(notion, tasks.stream, STREAMS[mode], "_id as id", "id text primary key")
        assert (spent(project, notion), spent(project, notion)) == expected


@pytest.mark.parametrize("access", ["full-access", "read-only"])
def test_requests_spent_on_strapi(project, pipeline, clock, access):
    with FakeStrapi(clock) as strapi:
        strapi.access, strapi.max_limit = access, 100
        for _ in range(ROWS):
            strapi.save("people", {"name": "A"})
        pipeline(strapi, "strapi.people", {}, "documentId as id", "id text primary key")
        assert (spent(project, strapi), spent(project, strapi)) == (14, 14)
