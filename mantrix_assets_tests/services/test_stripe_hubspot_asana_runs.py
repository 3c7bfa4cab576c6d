"""Stripe, HubSpot and Asana through the engine into PostgreSQL, and the requests that their runs spend."""

from datetime import date
from decimal import Decimal

import pytest

from mantrix_assets.connectors.source import Stream
from mantrix_assets.connectors.stripe.objects import OBJECTS
from mantrix_assets_tests.harness import written
from mantrix_assets_tests.services.asana import FakeAsana, ref
from mantrix_assets_tests.services.contract import Replica
from mantrix_assets_tests.services.fake import TOKEN
from mantrix_assets_tests.services.hubspot import FakeHubSpot
from mantrix_assets_tests.services.openapi import Spec
from mantrix_assets_tests.services.stripe import FakeStripe, one_of_each


@pytest.fixture
def pipeline(project, warehouse):
    """Publishes a pipeline named after a service, with one incremental stream and one model."""
    project.connect("warehouse", "postgres", url=warehouse.url)

    def add(service, stream, table, select, **declared):
        name = service.TYPE
        project.connect(name, name, token=TOKEN, base_url=service.url)
        warehouse.run(f"create table {name} ({table})")
        sql = select.replace("$stream", f"{{{{ source('raw', '{name}__{stream}') }}}}")
        model = {"table": f"public.{name}", "deletes": "delete", "sql": sql}
        project.pipeline(
            name,
            {
                "source": {"connection": name, "streams": {f"{name}.{stream}": {"sync": "incremental", **declared}}},
                "destinations": {"warehouse": {"connection": "warehouse", "models": {"out": model}}},
            },
        )
        project.publish(name)

    return add


def run_later(project, service):
    service.clock.advance(hours=3)
    return project.run(service.TYPE)


def test_stripe_totals_follow_paid_and_deleted_invoices(project, warehouse, pipeline, clock):
    with FakeStripe(clock) as stripe:
        paid, deleted, _ = (stripe.add("invoice", status="draft", total=total) for total in (100, 20, 3))
        select = "select status, sum(total) as total from $stream group by 1"
        pipeline(stripe, "invoices", "status text primary key, total bigint", select)
        run_later(project, stripe)
        stripe.update(paid, "invoice.paid", status="paid")
        stripe.delete(deleted, "invoice.deleted")
        assert run_later(project, stripe).streams[0].mode == "incremental"
        assert warehouse.rows("select * from stripe order by 1") == [("draft", 3), ("paid", 100)]
        assert written(run_later(project, stripe)) == {"out": (0, 0, 0)}


def test_stripe_lines_are_replaced_with_their_invoice(project, warehouse, pipeline, clock):
    with FakeStripe(clock) as stripe:
        invoice = stripe.add("invoice")
        lines = [stripe.add_child(invoice, "lines")["id"] for _ in range(12)]
        pipeline(stripe, "invoice_line_items", "id text primary key", "select id from $stream")
        run_later(project, stripe)
        del stripe.children[invoice, "lines"][2:]
        stripe.update(invoice, "invoice.updated")
        run_later(project, stripe)
        assert warehouse.rows("select id from stripe order by 1") == [(id,) for id in lines[:2]]


def test_expired_stripe_events_outlast_a_full_read(project, warehouse, pipeline, clock):
    with FakeStripe(clock) as stripe:
        stripe.emit("charge.succeeded", {"amount": 5})
        select = "select id, (data ->> '$.object.amount')::int as amount from $stream"
        pipeline(stripe, "events", "id text primary key, amount int", select, sync="full_table")
        run_later(project, stripe)
        clock.advance(days=31)
        stripe.emit("charge.succeeded", {"amount": 6})
        run_later(project, stripe)
        assert warehouse.rows("select amount from stripe order by 1") == [(5,), (6,)]


def test_hubspot_keeps_digits_drops_merged_deals_and_deletes_nothing_on_failure(project, warehouse, pipeline, clock):
    with FakeHubSpot(clock) as hubspot:
        hubspot.defined["deals"] |= {"amount": "number", "code": "number"}
        ids = [hubspot.add("deals", name="Deal", amount="12345678901234567.89", code="3;4") for _ in range(150)]
        table, select = "id text primary key, amount numeric, code text", "select id, amount, code from $stream"
        pipeline(hubspot, "deals", table, select, options={"as_text": ["code"]})
        run_later(project, hubspot)
        hubspot.merge("deals", *ids[:2])
        hubspot.archive("deals", ids[2])
        assert written(run_later(project, hubspot)) == {"out": (1, 0, 3)}
        project.lose_staging()
        hubspot.fail(hubspot.error(500), lambda request: "after" in request.query)
        assert "500" in project.attempt("hubspot").errors[0]
        held = warehouse.rows("select count(*), max(amount), max(code) from hubspot")
        assert held == [(148, Decimal("12345678901234567.89"), "3;4")]


def test_asana_stories_leave_with_their_task(project, warehouse, pipeline, clock):
    with FakeAsana(clock) as asana:
        parent = asana.add_task(asana.add("project"))
        subtask = asana.add_task(parent=ref(parent))
        asana.comment(subtask, "Goes")
        pipeline(asana, "stories", "gid text primary key, text text", "select gid, text from $stream")
        run_later(project, asana)
        del asana.resources["task"][subtask]
        asana.comment(parent, "Comes")
        assert written(run_later(project, asana)) == {"out": (1, 0, 1)}
        assert warehouse.rows("select text from asana") == [("Comes",)]


def test_dagster_materializes_all_three(project, warehouse, pipeline, clock):
    with FakeStripe(clock) as stripe, FakeHubSpot(clock) as hubspot, FakeAsana(clock) as asana:
        stripe.add("customer", id="cus_1", metadata={"tier": "gold"})
        pipeline(stripe, "customers", "id text primary key, metadata jsonb", "select id, metadata from $stream")
        contact = hubspot.add("contacts", name="Zoë")
        pipeline(hubspot, "contacts", "id text primary key, name text", "select id, name from $stream")
        task = asana.add_task(asana.add("project"), due_on="2026-03-01")
        pipeline(asana, "tasks", "gid text primary key, due_on date", "select gid, due_on from $stream")
        done = project.materialize()
    assert warehouse.rows("select * from stripe") == [("cus_1", {"tier": "gold"})]
    assert warehouse.rows("select * from hubspot") == [(contact, "Zoë")]
    assert warehouse.rows("select * from asana") == [(task, date(2026, 3, 1))]
    assert TOKEN not in done.stdout + done.stderr
    assert not [path for path in project.folder.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]


def spent(service, *streams):
    """The requests of a first run and of one with nothing changed. The docs quote these."""
    service.clock.advance(days=1)
    replicas = {name: Replica(service, f"{service.TYPE}.{name}") for name in streams}
    return {name: (replica.sync().spent, replica.sync().spent) for name, replica in replicas.items()}


def test_requests_spent_on_stripe(clock):
    with FakeStripe(clock) as stripe:
        for _ in range(250):
            stripe.add("customer")
            stripe.add_child(stripe.add("invoice"), "lines")
            stripe.add("balance_transaction")
        assert spent(
            stripe, "customers", "invoices", "invoice_line_items", "balance_transactions", "payment_methods"
        ) == {
            "customers": (3, 2),
            "invoices": (3, 4),
            "invoice_line_items": (3, 4),
            "balance_transactions": (3, 1),
            "payment_methods": (253, 4),
        }


def test_requests_spent_on_hubspot(clock):
    with FakeHubSpot(clock) as hubspot:
        for _ in range(1000):
            hubspot.link("meetings", hubspot.add("meetings"), "contacts", hubspot.add("contacts"))
        assert spent(hubspot, "contacts", "meetings", "associations", "owners") == {
            "contacts": (21, 3),
            "meetings": (21, 21),
            "associations": (34, 34),
            "owners": (2, 2),
        }


def test_requests_spent_on_asana(clock):
    with FakeAsana(clock) as asana:
        for _ in range(5):
            project = asana.add("project")
            tasks = [asana.add_task(project) for _ in range(40)]
            asana.add_task(parent=ref(tasks[0]))
        assert spent(asana, "projects", "sections", "tasks", "stories") == {
            "projects": (2, 2),
            "sections": (7, 7),
            "tasks": (14, 14),
            "stories": (219, 14),
        }


def test_every_column_of_every_stripe_stream_reaches_a_copy(project, warehouse, clock, test_data):
    spec = Spec(test_data / "apis/openapi/stripe.json")
    samples = {kind: spec.sample(spec.schemas[kind], everything=True) for kind in OBJECTS.keys() & spec.schemas}
    with FakeStripe(clock, lambda kind: samples.get(kind, {}) | {"test_clock": None}) as stripe:
        one_of_each(stripe)
        source = stripe.connect()
        warehouse.run("create schema stripe")
        for name in source.discover():
            layout = source.reader(Stream(name)).layout
            columns = ", ".join(f'"{column.name}" {column.type.replace("JSON", "jsonb")}' for column in layout.columns)
            warehouse.run(f"create table {name} ({columns}, primary key ({', '.join(layout.key)}))")
        project.connect("app", "stripe", token=TOKEN, base_url=stripe.url)
        project.connect("warehouse", "postgres", url=warehouse.url)
        streams = {name: {"sync": "incremental"} for name in source.discover()}
        project.simple(streams, {}, publish=False, copy={"schema": "stripe"})
        assert list(written(project.run()).values()) == [(1, 0, 0)] * 35
        assert list(written(project.run()).values()) == [(0, 0, 0)] * 35
    assert warehouse.rows("select unit_amount_decimal, tiers from stripe.prices") == [(Decimal("12.345"), [])]
