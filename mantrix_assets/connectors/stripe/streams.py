"""Stripe's streams: where each is listed, and which events tell that one of its objects has changed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Listing:
    path: str
    object: str
    permission: str
    events: str = ""
    """Patterns of event types. An event counts if it carries the object, or one that refers to it."""
    filters: tuple[Mapping[str, str], ...] = ({},)
    """It takes one listing with each to get every object."""
    expand: str = ""
    new: Literal["filtered", "sorted", "unlisted"] = "filtered"
    """How new objects are found: by the `created` filter, by reading until they are old, or not at all."""
    expires: bool = False


@dataclass(frozen=True)
class Children:
    """Objects listed under a parent. They are replaced as a set whenever it changes."""

    parent: Listing
    path: str
    """With `{}` for the parent's id."""
    object: str
    column: str
    """Holds the parent's id."""
    embedded: str = ""
    """The parent's member that holds the first of them."""
    expanded: bool = False
    """That member comes only on request."""
    events: str = ""
    """Replaces the parent's."""
    has_own_id: bool = False
    permission: str = ""


_EITHER = ({"active": "true"}, {"active": "false"})

CUSTOMERS = Listing("customers", "customer", "Customers", "customer.*")
SUBSCRIPTIONS = Listing(
    "subscriptions",
    "subscription",
    "Subscriptions",
    "customer.subscription.* customer.discount.*",
    filters=({"status": "all"},),
)
INVOICES = Listing("invoices", "invoice", "Invoices", "invoice.* invoiceitem.* credit_note.*")
INVOICE_ITEMS = Listing("invoiceitems", "invoiceitem", "Invoices", "invoiceitem.*")
CREDIT_NOTES = Listing("credit_notes", "credit_note", "Credit notes", "credit_note.*", new="sorted")
QUOTES = Listing("quotes", "quote", "Quotes", "quote.*", new="sorted")
SESSIONS = Listing("checkout/sessions", "checkout.session", "Checkout Sessions", "checkout.session.*", new="sorted")
ACCOUNT = Listing("account", "account", "Accounts", new="unlisted")
BALANCE = Listing("balance_transactions", "balance_transaction", "Balance")
EVENTS = Listing("events", "event", "Events", expires=True)

STREAMS: dict[str, Listing | Children] = {
    "account": ACCOUNT,
    "customers": CUSTOMERS,
    "charges": Listing("charges", "charge", "Charges", "charge.* refund.*"),
    "payment_intents": Listing("payment_intents", "payment_intent", "PaymentIntents", "payment_intent.*"),
    "payment_methods": Children(
        CUSTOMERS,
        "customers/{}/payment_methods",
        "payment_method",
        "customer",
        events="payment_method.* customer.source.* customer.deleted",
        has_own_id=True,
        permission="PaymentMethods",
    ),
    "setup_intents": Listing("setup_intents", "setup_intent", "SetupIntents", "setup_intent.*"),
    "refunds": Listing("refunds", "refund", "Charges", "refund.* charge.refund.updated"),
    "disputes": Listing("disputes", "dispute", "Disputes", "charge.dispute.*"),
    "payouts": Listing("payouts", "payout", "Payouts", "payout.*"),
    "balance_transactions": BALANCE,
    "subscriptions": SUBSCRIPTIONS,
    "subscription_items": Children(
        SUBSCRIPTIONS,
        "subscription_items?subscription={}",
        "subscription_item",
        "subscription",
        "items",
        has_own_id=True,
    ),
    "invoices": INVOICES,
    "invoice_line_items": Children(INVOICES, "invoices/{}/lines", "line_item", "invoice", "lines"),
    "invoice_items": INVOICE_ITEMS,
    "credit_notes": CREDIT_NOTES,
    "credit_note_line_items": Children(
        CREDIT_NOTES, "credit_notes/{}/lines", "credit_note_line_item", "credit_note", "lines"
    ),
    "quotes": QUOTES,
    "quote_line_items": Children(QUOTES, "quotes/{}/line_items", "item", "quote", "line_items", True),
    "checkout_sessions": SESSIONS,
    "checkout_session_line_items": Children(
        SESSIONS, "checkout/sessions/{}/line_items", "item", "checkout_session", "line_items", True
    ),
    "products": Listing("products", "product", "Products", "product.*"),
    "prices": Listing("prices", "price", "Prices", "price.*", filters=_EITHER, expand="tiers currency_options"),
    "plans": Listing("plans", "plan", "Prices", "plan.*", filters=_EITHER, expand="tiers"),
    "coupons": Listing(
        "coupons", "coupon", "Coupons", "coupon.* customer.discount.*", expand="applies_to currency_options"
    ),
    "promotion_codes": Listing(
        "promotion_codes", "promotion_code", "Promotion Codes", "promotion_code.* customer.discount.*"
    ),
    "tax_rates": Listing("tax_rates", "tax_rate", "Tax Rates", "tax_rate.*"),
    "tax_ids": Children(
        CUSTOMERS,
        "customers/{}/tax_ids",
        "tax_id",
        "customer",
        "tax_ids",
        True,
        events="customer.tax_id.* customer.deleted",
        has_own_id=True,
    ),
    "payment_links": Listing("payment_links", "payment_link", "Payment Links", new="unlisted"),
    "reviews": Listing("reviews", "review", "Reviews", "review.*", expires=True),
    "early_fraud_warnings": Listing(
        "radar/early_fraud_warnings",
        "radar.early_fraud_warning",
        "Charges",
        "radar.early_fraud_warning.*",
        new="sorted",
    ),
    "files": Listing("files", "file", "Files"),
    "file_links": Listing("file_links", "file_link", "Files", new="unlisted"),
    "webhook_endpoints": Listing("webhook_endpoints", "webhook_endpoint", "Webhook Endpoints", new="unlisted"),
    "events": EVENTS,
}
