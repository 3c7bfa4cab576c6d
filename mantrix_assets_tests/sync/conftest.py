import pytest

DDL = "create table orders (id int primary key, customer int, amount numeric(12,2), changed timestamptz)"
STREAM = {"sync": "incremental", "cursor": "changed"}
ORDERS = {"table": "orders", "sql": "select * from raw.public__orders"}
TOTALS = {
    "table": "totals",
    "deletes": "delete",
    "sql": "select customer, sum(amount) as amount from raw.public__orders group by 1",
}


class Orders:
    """200 orders in `app`, and the empty tables `orders` and `totals` in `warehouse`."""

    def __init__(self, shop, app, warehouse):
        self.shop, self.app, self.warehouse = shop, app, warehouse
        app.run(DDL)
        warehouse.run(f"{DDL}; create table totals (customer int primary key, amount numeric)")
        self.add(1, 200)

    def add(self, first, last):
        self.app.run(f"insert into orders select g, g % 10, g, now() from generate_series({first}, {last}) g")

    def declare(self, stream=None, orders=None, totals=None, **destination):
        models = {"orders": ORDERS | (orders or {}), "totals": TOTALS | (totals or {})}
        self.shop.simple({"public.orders": STREAM | (stream or {})}, models, **destination)

    def assert_delivered(self):
        query = "select id, customer, amount, changed from orders order by id"
        assert self.warehouse.rows(query) == self.app.rows(query)
        totals = self.app.rows("select customer, sum(amount) from orders group by 1 order by 1")
        assert self.warehouse.rows("table totals order by 1") == totals


@pytest.fixture
def orders(shop, app, warehouse):
    return Orders(shop, app, warehouse)
