import pytest

from mantrix_assets.errors import MantrixError
from mantrix_assets_tests.harness import written
from mantrix_assets_tests.sync.conftest import DDL, ORDERS, STREAM, TOTALS


@pytest.mark.parametrize("sync", ["incremental", "full_table"])
def test_exactly_the_changed_rows_are_written(shop, app, warehouse, orders, sync):
    orders.add(201, 8000)
    orders.declare({"sync": sync})
    assert written(shop.run())["orders"] == (8000, 0, 0)
    ((first,),) = warehouse.rows("select distinct xmin::text from orders")
    orders.add(8001, 10_000)
    app.run("update orders set amount = -1, changed = now() where id <= 25")
    assert written(shop.run())["orders"] == (2000, 25, 0)
    assert warehouse.rows("select count(*) from orders where xmin::text <> %s", [first]) == [(2025,)]
    versions = warehouse.rows("select distinct xmin::text from orders order by 1")
    assert written(shop.run()) == {"orders": (0, 0, 0), "totals": (0, 0, 0)}
    assert warehouse.rows("select distinct xmin::text from orders order by 1") == versions
    orders.assert_delivered()


def test_drafts_never_affect_runs_and_a_publish_corrects_delivered_rows(shop, warehouse, orders):
    orders.declare()
    shop.run()
    shop.draft("shop/warehouse/orders", "select * replace (amount * 2 as amount) from raw.public__orders")
    assert written(shop.run())["orders"] == (0, 0, 0)
    shop.publish()
    assert written(shop.run()) == {"orders": (0, 200, 0), "totals": (0, 0, 0)}
    assert warehouse.rows("select amount from orders where id = 7") == [(14,)]


def test_a_model_that_was_never_published_is_skipped(shop, orders):
    orders.declare(publish=False)
    shop.publish("shop/warehouse/totals")
    skipped, delivered = shop.run().models
    assert (skipped.revision, delivered.inserted) == (None, 10)
    assert "never published" in skipped.warnings[0]


def test_a_model_alone_reads_staging_and_any_stream_that_was_never_staged(shop, orders):
    orders.declare()
    assert len(shop.run("shop/warehouse/totals").streams) == 1
    orders.add(201, 201)
    result = shop.run("shop/warehouse/orders")
    assert (result.streams, written(result)) == ([], {"orders": (200, 0, 0)})
    assert shop.run("shop/raw").models == []
    assert written(shop.run("shop/warehouse")) == {"orders": (1, 0, 0), "totals": (0, 1, 0)}


def test_each_destination_keeps_its_own_place(shop, app, warehouse, postgres, orders):
    other = postgres.database()
    other.run(DDL)
    shop.connect("other", "postgres", url=other.url)
    destinations = {name: {"connection": name, "models": {"orders": ORDERS}} for name in ("other", "warehouse")}
    shop.pipeline(
        "shop", {"source": {"connection": "app", "streams": {"public.orders": STREAM}}, "destinations": destinations}
    )
    shop.publish()
    shop.run()
    other.run("alter table orders rename to away")
    for id in (201, 202):
        orders.add(id, id)
        failed, delivered = shop.attempt().models
        assert ("has no table" in failed.error, delivered.inserted) == (True, 1)
    other.run("alter table away rename to orders")
    late, current = shop.run().models
    assert (late.inserted, late.evaluated) == (2, "changed rows")
    assert (current.inserted, current.updated, current.deleted) == (0, 0, 0)
    shop.draft("shop/other/orders", "select id, 0 as customer from raw.public__orders")
    shop.publish("shop/other")
    assert [model.revision for model in shop.run().models] == [2, 1]


def test_a_failed_model_stops_only_what_depends_on_it(shop, warehouse, orders):
    large = {"sql": "from raw.public__orders where amount > 100", "checks": [{"unique": "customer"}]}
    totals = TOTALS | {"sql": "select customer, sum(amount) as amount from {{ ref('large') }} group by 1"}
    shop.simple({"public.orders": STREAM}, {"totals": totals, "large": large, "orders": ORDERS})
    results = {model.model: model for model in shop.attempt().models}
    assert "unique_customer (100 rows" in results["large"].error
    assert results["totals"].error == "Not run, because shop/warehouse/large failed."
    assert results["orders"].inserted == 200
    assert not warehouse.rows("table totals")


def test_a_failed_stream_stops_only_its_models(shop, app, orders):
    app.run("create table extra (customer int primary key, amount int)")
    shop.simple(
        {"public.orders": STREAM, "public.extra": None},
        {"orders": ORDERS, "totals": TOTALS | {"sql": "from raw.public__extra"}},
    )
    app.run("drop table extra")
    result = shop.attempt()
    assert [error.partition(":")[0] for error in result.errors] == ["shop/raw/public.extra", "shop/warehouse/totals"]
    assert written(result)["orders"] == (200, 0, 0)


@pytest.mark.parametrize(
    "check",
    [
        {"not_null": ["id", "customer"]},
        {"unique": ["amount"]},
        {"accepted_values": {"column": "amount", "values": list(range(1, 201))}},
        {"sql": "select * from {{ this }} anti join (select id from raw.public__orders where amount > 0) using (id)"},
    ],
    ids=lambda check: next(iter(check)),
)
def test_a_check_judges_the_whole_output_and_withholds_the_write(shop, app, warehouse, orders, check):
    orders.declare(orders={"checks": [check]})
    assert [each.problem for each in shop.run().models[0].checks] == [None] * 3
    app.run("insert into orders values (201, null, -1, now()), (202, 1, 1, now())")
    for _ in range(2):
        model = shop.attempt().models[0]
        assert model.checks[-1].failing_rows == (2 if "unique" in check else 1)
        assert "Nothing was written" in model.error
    assert warehouse.rows("select count(*) from orders") == [(200,)]


def test_repeated_keys_are_named_with_the_way_to_pick_one(shop, orders):
    orders.declare(totals={"sql": "select 3 as customer, amount from raw.public__orders"})
    model = shop.attempt().models[1]
    assert "(customer = 3)" in model.error
    assert 'qualify row_number() over (partition by "customer"' in model.error
    assert [(check.name, bool(check.problem)) for check in model.checks] == [("preflight", False), ("keys", True)]


def test_a_load_stamp_is_written_with_its_row_and_is_no_change_by_itself(shop, app, warehouse, orders):
    warehouse.run("alter table orders add loaded timestamptz; alter table totals add loaded timestamptz")
    orders.declare(
        orders={"sql": "select *, now() as loaded from raw.public__orders"},
        totals={"sql": "select customer, sum(amount) as amount, now() as loaded from raw.public__orders group by 1"},
    )
    shop.run()
    app.run("update orders set amount = 0 where id = 1")
    assert written(shop.run()) == {"orders": (0, 1, 0), "totals": (0, 1, 0)}
    assert warehouse.rows("select id from orders where loaded > (select min(loaded) from orders)") == [(1,)]
    shop.lose_staging()
    assert written(shop.run()) == {"orders": (0, 0, 0), "totals": (0, 0, 0)}


def test_a_model_that_depends_on_the_time_is_evaluated_although_nothing_changed(shop, orders):
    orders.declare(orders={"sql": "select id, current_localtimestamp() as changed from raw.public__orders"})
    shop.run()
    assert written(shop.run())["orders"] == (0, 200, 0)


def test_a_pipeline_reads_the_stream_of_another(shop, app, warehouse, orders):
    app.run("create table bonus (customer int primary key, amount int); insert into bonus values (1, 1000000)")
    shop.pipeline("billing", {"source": {"connection": "app", "streams": {"public.bonus": None}}})
    bonus = "{{ source('billing', 'public__bonus') }}"
    sql = f"select distinct customer, b.amount from raw.public__orders join {bonus} b using (customer)"
    orders.declare(totals={"sql": sql})
    assert [stream.pipeline for stream in shop.run().streams] == ["shop", "billing"]
    app.run("update bonus set amount = 5")
    shop.run("billing")
    assert written(shop.run())["totals"] == (0, 1, 0)
    assert warehouse.rows("table totals") == [(1, 5)]


def test_a_pipeline_may_not_write_to_its_own_stream(shop, app, orders):
    shop.connect("warehouse", "postgres", url=app.url.replace("127.0.0.1", "localhost"))
    with pytest.raises(MantrixError, match="one of this pipeline's own streams"):
        shop.simple({"public.orders": None}, {"orders": ORDERS})


def test_staging_stays_small_and_models_stay_incremental_over_many_runs(shop, app, orders):
    orders.declare()
    shop.run()
    for run in range(24):
        app.run(f"update orders set amount = amount + 1 where id % 40 = {run}")
        assert shop.run("shop/raw").streams[0].changed == 5
        if run % 12 != 5:
            assert shop.run("shop/warehouse/orders").models[0].updated in (5, 10)
        assert len(list(shop.folder.glob(".mantrix/shop/raw/*/*.parquet"))) <= 10
    assert shop.run("shop/warehouse/totals").models[0].updated == 10
    orders.assert_delivered()
