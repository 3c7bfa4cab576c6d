"""A fake of Stripe's API, version 2023-08-16."""

import itertools
from copy import deepcopy
from fnmatch import fnmatchcase

from mantrix_assets_tests.services.fake import FakeService, Reply, route

# Each list's object, and the filters that it takes.
LISTS = {
    "customers": ("customer", "created"),
    "charges": ("charge", "created"),
    "payment_intents": ("payment_intent", "created"),
    "setup_intents": ("setup_intent", "created"),
    "refunds": ("refund", "created"),
    "disputes": ("dispute", "created"),
    "payouts": ("payout", "created"),
    "balance_transactions": ("balance_transaction", "created"),
    "subscriptions": ("subscription", "created status"),
    "invoices": ("invoice", "created"),
    "invoiceitems": ("invoiceitem", "created invoice pending"),
    "credit_notes": ("credit_note", ""),
    "quotes": ("quote", ""),
    "checkout/sessions": ("checkout.session", ""),
    "products": ("product", "created active"),
    "prices": ("price", "created active"),
    "plans": ("plan", "created active"),
    "coupons": ("coupon", "created"),
    "promotion_codes": ("promotion_code", "created active"),
    "tax_rates": ("tax_rate", "created active"),
    "payment_links": ("payment_link", "active"),
    "reviews": ("review", "created"),
    "radar/early_fraud_warnings": ("radar.early_fraud_warning", ""),
    "files": ("file", "created"),
    "file_links": ("file_link", "created"),
    "webhook_endpoints": ("webhook_endpoint", ""),
    "events": ("event", "created type"),
}
# A parent's lists: the object in each, and whether the parent embeds it always, on request or never.
NESTED = {
    "invoice": {"lines": ("line_item", "always")},
    "credit_note": {"lines": ("credit_note_line_item", "always")},
    "subscription": {"items": ("subscription_item", "always")},
    "quote": {"line_items": ("item", "expanded")},
    "checkout.session": {"line_items": ("item", "expanded")},
    "customer": {"tax_ids": ("tax_id", "expanded"), "payment_methods": ("payment_method", "never")},
}
ON_REQUEST = {
    "price": {"tiers", "currency_options"},
    "plan": {"tiers"},
    "coupon": {"applies_to", "currency_options"},
}
UNDATED = {"payment_link", "item", "line_item", "credit_note_line_item"}
_PATHS = "|".join(LISTS)


class FakeStripe(FakeService):
    TYPE = "stripe"

    def __init__(self, clock, blank=lambda kind: {}):
        """`blank` gives the members that an object of a kind has unless a test sets them."""
        super().__init__(clock)
        self.blank = blank
        self.objects, self.children, self.deleted = {}, {}, {}
        self._ids = itertools.count(1)

    def add(self, kind, event=None, /, **members):
        made = self._make(kind, members)
        self.objects[made["id"]] = made
        if event:
            self.emit(event, made)
        return made["id"]

    def add_child(self, parent, name, **members):
        made = self._make(NESTED[self.objects[parent]["object"]][name][0], members)
        self.children.setdefault((parent, name), []).append(made)
        return made

    def update(self, id, event=None, /, **members):
        self.objects[id].update(members)
        if event:
            self.emit(event, self.objects[id])

    def delete(self, id, event):
        self.deleted[id] = self.objects.pop(id)
        self.emit(event, self.deleted[id])

    def emit(self, type, subject, before=None):
        data = {"object": deepcopy(subject)} | ({"previous_attributes": before} if before else {})
        return self.add("event", type=type, data=data, api_version="2017-08-15", pending_webhooks=0)

    def error(self, status, message="Refused", code=None):
        kind = "api_error" if status >= 500 else "invalid_request_error"
        return Reply(status, {"error": {"type": kind, "message": message} | ({"code": code} if code else {})})

    def admit(self, request):
        if self.over_limit(25, 1):
            raise self.error(429, "Too many requests", "rate_limit")
        assert request.headers["Stripe-Version"] == "2023-08-16"

    @route("GET", "/v1/account")
    def account(self, request):
        return self.blank("account") | {
            "id": request.headers.get("Stripe-Account", "acct_own"),
            "object": "account",
        }

    @route("GET", f"/v1/({_PATHS})")
    def listing(self, request, path):
        kind, filters = LISTS[path]
        rows = [row for row in reversed(self.objects.values()) if row["object"] == kind]
        rows.sort(key=_created, reverse=True)
        return self._page(request, rows, filters, lambda row: self._matches(row, request.query))

    @route("GET", "/v1/subscription_items")
    def subscription_items(self, request):
        parent = self._found(request.query["subscription"])
        return self._page(request, self.children.get((parent["id"], "items"), []), "subscription")

    @route("GET", f"/v1/({_PATHS})/([^/]+)")
    def one(self, request, path, id):
        if path == "customers" and id in self.deleted:
            return {"id": id, "object": "customer", "deleted": True}
        return self._shown(self._found(id, LISTS[path][0]), request.lists.get("expand[]", []))

    @route("GET", f"/v1/({_PATHS})/([^/]+)/([a-z_]+)")
    def nested(self, request, path, id, name):
        assert name in NESTED[self._found(id, LISTS[path][0])["object"]]
        return self._page(request, self.children.get((id, name), []))

    def _make(self, kind, members):
        stamp = {"date" if kind == "invoiceitem" else "created": int(self.clock.now().timestamp())}
        own = {"id": f"{kind[:3]}_{next(self._ids)}", "object": kind, "livemode": False}
        return self.blank(kind) | own | stamp | members

    def _found(self, id, kind=None):
        if id not in self.objects or kind not in (None, self.objects[id]["object"]):
            raise self.error(404, f"No such object: {id}", "resource_missing")
        return self.objects[id]

    def _matches(self, row, query):
        kind = row["object"]
        active = query.get("active", "true" if kind == "price" else None)
        return not (
            row.get("test_clock")
            or _created(row) < int(query.get("created[gte]", 0))
            or (active and str(row.get("active", True)).lower() != active)
            or (kind == "subscription" and row.get("status") == "canceled" and query.get("status") != "all")
            or (kind == "review" and not row.get("open", True))
            or (kind == "event" and row["created"] < self.clock.now().timestamp() - 30 * 86400)
            or ("type" in query and not fnmatchcase(row["type"], query["type"]))
            or ("invoice" in query and row.get("invoice") != query["invoice"])
            or ("pending" in query and row.get("invoice"))
        )

    def _page(self, request, rows, filters="", matches=lambda row: True):
        query = request.query
        known = {"limit", "starting_after", "expand", *filters.split()}
        if unknown := {name.split("[")[0] for name in query} - known:
            raise self.error(400, f"Received unknown parameter: {min(unknown)}", "parameter_unknown")
        limit, expand = int(query.get("limit", 10)), request.lists.get("expand[]", [])
        if not 1 <= limit <= 100 or not all(name.startswith("data.") for name in expand):
            raise self.error(400, "Invalid limit or expansion")
        if "starting_after" in query:
            ids = [row["id"] for row in rows]
            if query["starting_after"] not in ids:
                raise self.error(400, "No such object", "resource_missing")
            rows = rows[ids.index(query["starting_after"]) + 1 :]
        expand = [name.removeprefix("data.") for name in expand]
        return self._list(request.path, list(filter(matches, rows)), limit, expand)

    def _list(self, url, rows, limit, expand=()):
        data = [self._shown(row, expand) for row in rows[:limit]]
        return {"object": "list", "url": url, "has_more": len(rows) > limit, "data": data}

    def _shown(self, row, expand):
        nested, hidden = NESTED.get(row["object"], {}), ON_REQUEST.get(row["object"], set())
        if set(expand) - hidden - {name for name, (_, when) in nested.items() if when == "expanded"}:
            raise self.error(400, "This property cannot be expanded")
        hidden = hidden | ({"created"} if row["object"] in UNDATED else set())
        shown = {name: value for name, value in row.items() if name in expand or name not in {*hidden, *nested}}
        for name, (_, when) in nested.items():
            if when == "always" or name in expand:
                shown[name] = self._list("/v1/nested", self.children.get((row["id"], name), []), 10)
        return shown


def one_of_each(stripe):
    made = {kind: stripe.add(kind) for kind, _ in LISTS.values() if kind != "event"}
    for kind, lists in NESTED.items():
        for name in lists:
            stripe.add_child(made[kind], name)
    stripe.emit("customer.updated", stripe.objects[made["customer"]])
    return made


def _created(row):
    return row["date"] if row["object"] == "invoiceitem" else row["created"]
