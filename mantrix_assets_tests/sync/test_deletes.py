import shutil

import pytest

from mantrix_assets.errors import MantrixError
from mantrix_assets.project.project import Project
from mantrix_assets.workspace.reset import reset
from mantrix_assets_tests.harness import written
from mantrix_assets_tests.sync.conftest import ORDERS, STREAM


@pytest.mark.parametrize(
    "rest", ["where amount > 5", "join raw.public__orders using (id) limit 3", "qualify rank() over (order by id) < 9"]
)
def test_a_model_that_rows_can_leave_must_say_what_happens(orders, rest):
    with pytest.raises(
        MantrixError, match=r"pipeline.yaml:\d+: rows can leave the output of orders[^\n]*deletes: keep[^\n]*$"
    ):
        orders.declare(orders={"sql": f"select id from raw.public__orders as o {rest}"})


def test_removing_most_of_a_table_needs_force(shop, app, warehouse, orders):
    orders.declare(orders={"deletes": "delete"})
    shop.run()
    app.run("delete from orders where id > 99; update orders set amount = 0 where id = 1")
    (error,) = shop.attempt().errors
    assert "would remove 101 of the 200 rows" in error
    assert warehouse.rows("select count(*), min(amount) from orders") == [(200, 1)]
    assert written(shop.run(force=True))["orders"] == (0, 1, 101)


def test_keep_does_not_make_earlier_rows_the_models_own(shop, warehouse, orders):
    warehouse.run("insert into orders values (999)")
    orders.declare()
    assert shop.run().models[0].stale == 1
    orders.declare(orders={"deletes": "delete"})
    assert "before its first delivery" in shop.attempt().errors[0]


def test_a_fresh_clone_without_the_claim_does_not_guess(shop, app, orders):
    orders.declare(orders={"deletes": "delete"})
    shop.run()
    shop.lose_staging()
    shutil.rmtree(shop.folder / "pipelines/shop/warehouse/claims")
    app.run("delete from orders where id = 1")
    assert "before its first delivery" in shop.attempt().errors[0]


def test_a_boolean_can_be_the_mark(shop, app, warehouse, orders):
    warehouse.run("alter table orders add gone boolean not null default false")
    orders.declare(orders={"deletes": {"mark": "gone"}})
    shop.run()
    app.run("delete from orders where id = 3")
    assert written(shop.run())["orders"] == (0, 0, 1)
    assert warehouse.rows("select id, amount from orders where gone") == [(3, 3)]


def test_deleting_needs_a_key(warehouse, orders):
    warehouse.run("alter table orders drop constraint orders_pkey")
    with pytest.raises(MantrixError, match="deletes: needs a key"):
        orders.declare(orders={"deletes": "delete"})


def test_a_model_that_deletes_owns_its_table_across_the_project(shop, warehouse, orders):
    orders.declare(orders={"deletes": "delete"})
    shop.connect("alias", "postgres", url=warehouse.url)
    destination = {"connection": "alias", "models": {"more": ORDERS | {"table": "PUBLIC.Orders"}}}
    shop.pipeline(
        "other",
        {"source": {"connection": "app", "streams": {"public.orders": STREAM}}, "destinations": {"d": destination}},
    )
    with pytest.raises(MantrixError, match=r"shop/warehouse/orders also writes to public\.orders"):
        shop.publish("other")


def test_models_that_keep_may_share_a_table(shop, warehouse, orders):
    halves = {
        f"half{n}": ORDERS | {"deletes": "keep", "sql": f"from raw.public__orders where id % 2 = {n}"} for n in (0, 1)
    }
    shop.simple({"public.orders": STREAM}, halves)
    shop.run()
    orders.add(201, 202)
    assert written(shop.run()) == {"half0": (1, 0, 0), "half1": (1, 0, 0)}


def test_kept_history_outlives_new_columns_and_types(shop, app, warehouse, orders):
    orders.declare({"keep_deleted": True})
    shop.run()
    app.run("delete from orders where id <= 150")
    shop.run()
    app.run("alter table orders add note text, alter customer type bigint, alter amount type numeric(14,3)")
    result = shop.run()
    assert (result.streams[0].rows, written(result)["orders"]) == (200, (0, 0, 0))
    app.run("alter table orders alter customer type boolean using customer > 0")
    assert "do not fit the new type of column customer" in shop.attempt().errors[0]


def test_kept_history_is_never_lost_or_mixed_in_silence(shop, app, postgres, orders):
    orders.declare({"keep_deleted": True})
    shop.run()
    app.run("delete from orders where id = 1")
    shop.connect("app", "postgres", url=postgres.database(f"template {app.name}").url)
    assert shop.run().streams[0].rows == 200
    other = postgres.database(f"template {app.name}")
    other.run("update orders set amount = -amount")
    shop.connect("app", "postgres", url=other.url)
    assert "now leads to other data" in shop.attempt().errors[0]
    next(shop.folder.glob(".mantrix/shop/raw/*/*.parquet")).write_bytes(b"")
    assert "Restore it from a backup" in shop.attempt().errors[0]


def test_fresh_staging_does_not_take_kept_history_out_of_the_tables(shop, app, warehouse, orders):
    orders.declare({"keep_deleted": True}, {"deletes": "delete"})
    shop.run()
    app.run("delete from orders where id <= 80")
    shop.run()
    shop.lose_staging()
    for _ in range(2):
        assert ["only trace" in error for error in shop.attempt().errors] == [True, True]
    assert warehouse.rows("select (select count(*) from orders), sum(amount) from totals") == [(200, 20100)]
    assert written(shop.run(force=True)) == {"orders": (0, 0, 80), "totals": (0, 10, 0)}


def test_a_change_that_would_lose_kept_history_needs_force(shop, app, orders):
    orders.declare({"keep_deleted": True})
    shop.run()
    app.run("delete from orders where id = 1; alter table orders rename amount to total")
    assert "column amount is gone" in shop.attempt("shop/raw").errors[0]
    app.run("alter table orders rename total to amount")
    assert written(shop.run())["orders"] == (0, 0, 0)
    orders.declare({"keep_deleted": True, "key": "amount"})
    assert "under its new key" in shop.attempt().errors[0]
    assert shop.run(force=True).streams[0].rows == 200


def test_a_row_without_a_key_is_counted_although_it_cannot_be_deleted(shop, warehouse, orders):
    warehouse.run("alter table orders drop constraint orders_pkey, alter id drop not null, add unique (id)")
    warehouse.run("insert into orders values (null)")
    orders.declare(orders={"deletes": "delete"})
    model = shop.run().models[0]
    assert (model.stale, "NULL key" in model.warnings[0]) == (1, True)


def test_a_copy_that_deletes_appends_to_a_table_without_a_key(shop, app, warehouse, orders):
    app.run("create table log (n int); insert into log values (1)")
    warehouse.run("create table log (n int)")
    shop.simple({"public.orders": None, "public.log": None}, {}, copy={"schema": "public", "deletes": "delete"})
    result = shop.run()
    assert written(result) == {"orders": (200, 0, 0), "log": (1, 0, 0)}
    assert "only appended" in result.models[1].warnings[0]


def test_resetting_a_model_does_not_cast_doubt_on_kept_history(shop, app, orders):
    orders.declare({"keep_deleted": True})
    shop.run()
    assert reset(Project(shop.folder), "shop/warehouse/totals").ok
    app.run("update orders set amount = 0 where id = 1")
    model = shop.run().models[1]
    assert (model.compared_in_full, model.updated) == (True, 1)
