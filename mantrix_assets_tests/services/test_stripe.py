import json
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantrix_assets.connectors.source import Stream
from mantrix_assets.connectors.stripe.objects import OBJECTS
from mantrix_assets.connectors.stripe.streams import STREAMS
from mantrix_assets_tests.services.contract import Case, Replica, SourceContract, failure
from mantrix_assets_tests.services.fake import TOKEN_VARIABLE, Reply
from mantrix_assets_tests.services.live import smoke
from mantrix_assets_tests.services.openapi import Spec
from mantrix_assets_tests.services.stripe import FakeStripe, one_of_each


@pytest.fixture
def stripe(clock):
    with FakeStripe(clock) as service:
        yield service


@pytest.fixture(scope="module")
def spec(test_data):
    return Spec(test_data / "apis/openapi/stripe.json")


def synced(stripe, name, **stream):
    """Read once, with everything so far well outside the overlap."""
    stripe.clock.advance(hours=1)
    replica = Replica(stripe, f"stripe.{name}", **stream).sync()
    stripe.clock.advance(hours=1)
    return replica


class TestContract(SourceContract):
    @pytest.fixture
    def case(self, stripe):
        return Case(
            stripe,
            "stripe.customers",
            key="id",
            column="name",
            add=lambda text: stripe.add("customer", "customer.created", name=text),
            edit=lambda id, text: stripe.update(id, "customer.updated", name=text),
            delete=lambda id: stripe.delete(id, "customer.deleted"),
            is_listing=lambda request: request.path == "/v1/customers",
            scope="read permission for Customers",
        )


def test_every_stream_reads_its_objects_and_then_new_ones(stripe):
    one_of_each(stripe)
    replicas = [synced(stripe, name) for name in STREAMS]
    assert [len(replica.rows) for replica in replicas] == [1] * 35
    one_of_each(stripe)
    counts = {replica.stream.name: len(replica.sync().rows) for replica in replicas}
    assert counts == dict.fromkeys(counts, 2) | {"stripe.account": 1}
    in_full = {replica.stream.name for replica in replicas if replica.was_full}
    assert in_full == {"stripe.account", "stripe.file_links", "stripe.payment_links", "stripe.webhook_endpoints"}


@pytest.mark.parametrize(
    ("name", "event"),
    [
        ("invoices", "invoice.paid"),
        ("invoices", "invoice.marked_uncollectible"),
        ("invoices", "invoice.some_future_event"),
        ("subscriptions", "customer.subscription.deleted"),
        ("charges", "charge.captured"),
        ("payment_intents", "payment_intent.succeeded"),
        ("setup_intents", "setup_intent.succeeded"),
        ("refunds", "charge.refund.updated"),
        ("disputes", "charge.dispute.closed"),
        ("payouts", "payout.paid"),
        ("credit_notes", "credit_note.voided"),
        ("quotes", "quote.accepted"),
        ("checkout_sessions", "checkout.session.completed"),
        ("products", "product.updated"),
        ("prices", "price.updated"),
        ("plans", "plan.updated"),
        ("coupons", "coupon.updated"),
        ("promotion_codes", "promotion_code.updated"),
        ("tax_rates", "tax_rate.updated"),
        ("early_fraud_warnings", "radar.early_fraud_warning.updated"),
    ],
)
def test_an_edit_to_an_old_object_arrives(stripe, name, event):
    id = stripe.add(STREAMS[name].object)
    replica = synced(stripe, name)
    stripe.update(id, event, created=0)
    assert replica.sync().values("created") == {id: datetime(1970, 1, 1, tzinfo=UTC)}
    assert not replica.was_full


def test_an_object_is_fetched_again_and_never_taken_from_its_events(stripe):
    """An event has an older version's shape, and the events of one second come in any order."""
    invoice = stripe.add("invoice", status="draft")
    replica = synced(stripe, "invoices")
    stripe.update(invoice, "invoice.paid", status="paid", amount_paid=900)
    stripe.emit("invoice.created", {"id": invoice, "object": "invoice", "closed": False})
    row = replica.sync().rows[invoice]
    assert (row["status"], row["amount_paid"]) == ("paid", 900)
    assert sum(request.path.endswith(invoice) for request in stripe.requests) == 1


def test_a_late_event_is_caught_by_the_overlap(stripe):
    id = stripe.add("product", name="old")
    replica = synced(stripe, "products").sync()
    stripe.update(id, name="new")
    stripe.objects[stripe.emit("product.updated", stripe.objects[id])]["created"] -= 120
    assert replica.sync().values("name") == {id: "new"}


def test_events_about_other_objects_refresh_the_one_they_refer_to(stripe):
    charge, coupon = (
        stripe.add("charge", disputed=False),
        stripe.add("coupon", id="50% off/a", times_redeemed=0),
    )
    charges, coupons = synced(stripe, "charges"), synced(stripe, "coupons")
    stripe.update(charge, disputed=True)
    stripe.add("dispute", "charge.dispute.created", charge=charge)
    stripe.update(coupon, times_redeemed=1)
    stripe.emit("customer.discount.created", {"id": "di_1", "object": "discount", "coupon": {"id": coupon}})
    assert charges.sync().values("disputed") == {charge: True}
    assert coupons.sync().values("times_redeemed") == {coupon: 1}


def test_forecasts_and_test_clocks_bring_nothing_in(stripe):
    replica = synced(stripe, "invoices")
    stripe.emit("invoice.upcoming", {"object": "invoice", "id": "upcoming_in_1"})
    stripe.add("invoice", "invoice.created", test_clock="clock_1")
    assert replica.sync().rows == {}
    assert not any("upcoming" in request.path for request in stripe.requests)


def test_cancelled_subscriptions_and_inactive_prices_are_included(stripe):
    cancelled = stripe.add("subscription", status="canceled")
    prices = {stripe.add("price", active=active, tiers=[{"up_to": 5}]): active for active in (True, False)}
    assert synced(stripe, "subscriptions").values("status") == {cancelled: "canceled"}
    replica = synced(stripe, "prices")
    assert replica.values("active") == prices
    assert set(replica.values("tiers").values()) == {'[{"up_to":5}]'}


@pytest.mark.parametrize("name", [name for name, declared in STREAMS.items() if hasattr(declared, "parent")])
def test_children_are_not_cut_at_the_embedded_ten(stripe, name):
    declared = STREAMS[name]
    parent, member = stripe.add(declared.parent.object), declared.embedded or name
    ids = {stripe.add_child(parent, member)["id"] for _ in range(105)}
    assert synced(stripe, name).values(declared.column, by="id") == dict.fromkeys(ids, parent)


def test_lines_are_replaced_as_a_set_with_the_ids_of_the_pinned_version(stripe):
    edited, deleted, untouched = (stripe.add("invoice") for _ in range(3))
    _, _, kept = (stripe.add_child(invoice, "lines")["id"] for invoice in (edited, deleted, untouched))
    replica = synced(stripe, "invoice_line_items")
    stripe.children[edited, "lines"].clear()
    new = stripe.add_child(edited, "lines")["id"]
    stripe.emit("invoice.updated", stripe.objects[edited] | {"lines": {"data": [{"id": "sli_old_style"}]}})
    stripe.delete(deleted, "invoice.deleted")
    assert set(replica.sync().rows) == {(edited, new), (untouched, kept)}


def test_a_detached_payment_method_leaves(stripe):
    customer = stripe.add("customer")
    stripe.add_child(customer, "payment_methods")
    replica, without_parent = (
        synced(stripe, "payment_methods"),
        synced(stripe, "payment_methods", exclude={"customer"}),
    )
    method = stripe.children[customer, "payment_methods"].pop()
    stripe.emit("payment_method.detached", method | {"customer": None}, before={"customer": customer})
    assert replica.sync().rows == without_parent.sync().rows == {}
    assert not replica.was_full


def test_a_failed_child_listing_is_empty_only_if_the_parent_is_gone(stripe):
    customer = stripe.add("customer")
    stripe.add_child(customer, "payment_methods")
    replica = Replica(stripe, "stripe.payment_methods")
    stripe.fail(stripe.error(400), lambda request: "payment_methods" in request.path, times=1)
    assert "400" in failure(replica.sync)
    stripe.fail(lambda _: stripe.delete(customer, "customer.deleted"), lambda r: "payment_methods" in r.path)
    assert replica.sync().rows == {}


def test_a_400_on_a_changed_object_is_no_deletion(stripe):
    id = stripe.add("invoice")
    replica = synced(stripe, "invoices")
    stripe.update(id, "invoice.updated")
    for status in (400, 404):
        stripe.fail(stripe.error(status), lambda request: request.path.endswith(id), times=1)
        assert "stripe.invoices" in failure(replica.sync)


def test_an_invoice_item_follows_its_invoice(stripe):
    item = stripe.add("invoiceitem", invoice=None)
    replica = synced(stripe, "invoice_items")
    invoice = stripe.add("invoice", "invoice.created")
    stripe.update(item, invoice=invoice)
    assert replica.sync().values("invoice") == {item: invoice}
    stripe.delete(invoice, "invoice.deleted")
    stripe.update(item, invoice=None)
    assert replica.sync().values("invoice") == {item: None}


def test_a_pending_balance_transaction_is_read_until_it_is_available(stripe):
    id = stripe.add("balance_transaction", status="pending")
    replica = synced(stripe, "balance_transactions").sync()
    stripe.clock.advance(days=40)
    stripe.update(id, status="available")
    assert replica.sync().values("status") == {id: "available"}
    assert replica.sync().read == []


def test_a_position_older_than_the_events_reads_in_full(stripe):
    id = stripe.add("customer", name="old")
    replica = synced(stripe, "customers")
    stripe.update(id, "customer.updated", name="new")
    stripe.clock.advance(days=31)
    assert replica.sync().values("name") == {id: "new"}


def test_empty_runs_keep_the_position_young(stripe):
    replica = synced(stripe, "customers")
    for _ in range(3):
        stripe.clock.advance(days=20)
        assert not replica.sync().was_full


def test_events_outlive_stripe_and_a_gap_is_reported(stripe):
    event = stripe.emit("payment_intent.created", {"id": "pi_1", "client_secret": "pi_1_secret_x"})
    replica = synced(stripe, "events")
    assert json.loads(replica.rows[event]["data"]) == {"object": {"id": "pi_1"}}
    stripe.clock.advance(days=35)
    assert "may be lost" in replica.sync().notices[0]
    assert list(replica.sync(full=True).rows) == [event]


@pytest.mark.parametrize("full", [False, True])
def test_a_closed_review_is_kept_as_closed(stripe, full):
    id = stripe.add("review", open=True)
    replica = synced(stripe, "reviews")
    stripe.update(id, "review.closed", open=False)
    assert replica.sync(full).values("open") == {id: False}


def test_a_key_without_events_is_told_so(stripe):
    replica = synced(stripe, "invoices")
    stripe.fail(stripe.error(403), lambda request: request.path in ("/v1/events", "/v1/account"))
    assert failure(replica.sync).endswith("The token needs read permission for Events.")
    assert "but account, events. Incremental streams need events." in stripe.connect().test()
    stripe.fail(stripe.error(403))
    assert "may read nothing" in failure(stripe.connect().test)


def test_stripe_decides_what_is_retried(stripe):
    replica = Replica(stripe, "stripe.customers")
    for reply in (
        Reply(400, {}, {"Stripe-Should-Retry": "true"}),
        stripe.error(400, code="rate_limit"),
        stripe.error(409),
    ):
        stripe.fail(reply, times=1)
    assert replica.sync().spent == 4
    stripe.fail(Reply(500, {}, {"Stripe-Should-Retry": "false"}), times=1)
    assert "500" in failure(replica.sync)


def test_an_empty_page_that_promises_more_is_not_the_end(stripe):
    stripe.fail(Reply(200, {"data": [], "has_more": True}))
    assert "neither ends" in failure(Replica(stripe, "stripe.customers").sync)


def test_another_account_or_mode_is_another_location(stripe, monkeypatch):
    assert list(Replica(stripe, "stripe.account", {"account": "acct_2"}).sync().rows) == ["acct_2"]
    locations = {stripe.connect().location, stripe.connect(account="acct_2").location}
    monkeypatch.setenv(TOKEN_VARIABLE, "rk_live_notreal")
    assert len(locations | {stripe.connect().location}) == 3


def test_a_key_of_the_users_own_is_checked_and_read_in_full(stripe):
    layout = stripe.connect().reader(Stream("stripe.customers", key=("email",))).layout
    assert (layout.key_is_enforced, layout.repeats, layout.incremental) == (False, False, False)
    assert "Did you mean 'email'" in failure(Replica(stripe, "stripe.customers", key=("emial",)).sync)


@settings(max_examples=20)
@given(steps=st.lists(st.sampled_from(["add", "line", "drop", "delete", "sync", "wait"]), min_size=4, max_size=14))
def test_incremental_lines_equal_a_full_read_after_any_history(stripe, steps):
    stripe.objects.clear()
    invoices, replica = [stripe.add("invoice")], synced(stripe, "invoice_line_items")
    for step in steps:
        if step == "sync":
            replica.sync()
        elif step == "wait":
            stripe.clock.advance(days=9)
        elif step == "add" or not invoices:
            invoices.append(stripe.add("invoice"))
            stripe.add_child(invoices[-1], "lines")
        elif step == "delete":
            stripe.delete(invoices.pop(), "invoice.deleted")
        else:
            stripe.add_child(invoices[0], "lines")
            del stripe.children[invoices[0], "lines"][: 2 if step == "drop" else 0]
            stripe.update(invoices[0], "invoice.updated")
    assert replica.sync().rows == Replica(stripe, "stripe.invoice_line_items").sync().rows


def test_every_described_member_has_a_column_that_holds_it(stripe, spec):
    samples = {kind: spec.sample(spec.schemas[kind], everything=True) for kind in OBJECTS.keys() & spec.schemas}
    stripe.blank = lambda kind: samples.get(kind, {}) | {"test_clock": None}
    one_of_each(stripe)
    left_out = {
        "object",
        "client_secret",
        "cash_balance",
        "invoice_credit_balance",
        "tax",
        "discounts",
        "taxes",
    }
    for name, declared in STREAMS.items():
        if declared.object not in spec.schemas:
            continue
        described = spec.schemas[declared.object]["properties"]
        [row] = synced(stripe, name).read
        assert {column.name for column in OBJECTS[declared.object]} <= described.keys()
        for member, schema in described.items():
            if member in row:
                assert row[member] is not None or member == "test_clock", (name, member)
            else:
                assert member in left_out or "has_more" in schema["properties"], (name, member)
            if schema.get("format") == "unix-time" and member not in ("created", "date"):
                assert row[member] == datetime.fromtimestamp(1_700_000_000, UTC)


def test_the_requests_and_the_fake_follow_the_openapi_description(stripe, spec):
    stripe.blank = lambda kind: spec.sample(spec.schemas[kind]) if kind in spec.schemas else {}
    made, doomed = one_of_each(stripe), [stripe.add("customer"), stripe.add("invoice")]
    for _ in range(11):
        stripe.add_child(made["invoice"], "lines")
        stripe.add_child(made["subscription"], "items")
    replicas = [synced(stripe, name) for name in STREAMS]
    for kind, id in made.items():
        prefix = {"subscription": "customer.", "dispute": "charge."}.get(kind, "")
        stripe.update(id, f"{prefix}{kind}.updated")
    for id in doomed:
        stripe.delete(id, f"{stripe.objects[id]['object']}.deleted")
    for replica in replicas:
        replica.sync()
    checked = [request for request in stripe.requests if spec.check(request, json.loads(request.answer))]
    assert {request.status for request in checked} == {200, 404}
    assert len({request.path for request in checked}) >= 30


def test_live():
    smoke("stripe", twice="stripe.products")
