"""Changes to the source's schema, and to the project's settings."""

import pyarrow.parquet as pq
import pytest

from mantrix_assets_tests.harness import written
from mantrix_assets_tests.sync.conftest import DDL


@pytest.fixture
def delivered(shop, orders):
    orders.declare()
    shop.run()


def test_a_new_column_is_left_out_until_the_table_has_it(shop, app, warehouse, delivered):
    app.run("alter table orders add note text default 'n'; update orders set amount = 0 where id = 1")
    result = shop.run()
    assert result.streams[0].warnings == ["The mirror was rebuilt: note was added."]
    assert "Column note is left out" in result.models[0].warnings[0]
    assert written(result)["orders"] == (0, 1, 0)
    shop.lose_staging()
    assert "Column note is left out" in shop.run().models[0].warnings[0]
    warehouse.run("alter table orders add note text")
    assert written(shop.run())["orders"] == (0, 200, 0)


def test_a_column_that_the_table_loses_stops_the_model(shop, warehouse, delivered):
    warehouse.run("alter table orders drop customer")
    assert "no column 'customer'" in shop.attempt().errors[0]


def test_a_dropped_column_stops_only_a_model_that_names_it(shop, app, delivered):
    app.run("alter table orders drop customer")
    (error,) = shop.attempt().errors
    assert error.startswith("shop/warehouse/totals") and "customer" in error


def test_a_retyped_column_is_reported_and_works_again_once_fixed(shop, app, warehouse, delivered):
    app.run(
        "alter table orders alter customer type text; "
        "insert into orders values (201, 'B7', 1, now()), (202, null, 1, now())"
    )
    result = shop.attempt()
    assert "customer changed from integer to text" in result.streams[0].warnings[0]
    assert "Column customer: the model gives VARCHAR" in result.models[0].error
    assert warehouse.rows("select count(*) from orders") == [(200,)]
    warehouse.run("alter table orders alter customer type text")
    assert written(shop.attempt())["orders"] == (2, 0, 0)


def test_changes_that_leave_xmin_alone_are_noticed(shop, app, warehouse):
    app.run(
        "create type s as enum ('a'); create table t (id int primary key, s s, n int); insert into t values (1, 'a', 1)"
    )
    warehouse.run("create table t (id int primary key, s text, n int)")
    shop.simple({"public.t": {"sync": "incremental", "cursor": "xmin"}}, {}, copy={"schema": "public"})
    shop.run()
    for database, change, row in [
        (app, "alter type s rename value 'a' to 'b'", (1, "b", 1)),
        (app, "alter table t drop n, add n int default 7", (1, "b", 7)),
        (warehouse, "alter table t drop n, add n int", (1, "b", 7)),
    ]:
        database.run(change)
        shop.run()
        assert warehouse.rows("table t") == [row]


def test_a_new_cursor_reads_again_and_costs_the_models_nothing(shop, orders, delivered):
    orders.declare({"cursor": "id"})
    result = shop.run()
    assert result.streams[0].mode == "full"
    assert [model.evaluated for model in result.models] == ["nothing", "nothing"]


def test_a_new_key_rebuilds_the_mirror(shop, app, orders, delivered):
    orders.declare({"key": ["id", "customer"]})
    app.run("update orders set customer = 77 where id = 1")
    shop.run()
    app.run("update orders set customer = 78 where id = 1")
    shop.run()
    orders.assert_delivered()


def test_a_new_rule_leaves_the_mirror_alone(shop, warehouse, orders, delivered):
    orders.declare(normalise={"public.orders": {"cast": {"amount": "decimal(12,0)"}}})
    result = shop.run()
    assert (result.streams[0].rows_read, result.models[0].compared_in_full) == (0, True)


def test_a_new_assignment_concerns_only_its_model(shop, warehouse, orders, delivered):
    warehouse.run(DDL.replace("orders", "moved"))
    orders.declare(orders={"table": "moved"})
    result = shop.run()
    assert (result.streams[0].rows_read, result.models[0].inserted, result.models[1].evaluated) == (0, 200, "nothing")


def test_a_new_destination_server_is_filled_without_reading_again(shop, warehouse, postgres, delivered):
    other = postgres.database(f"template {warehouse.name}")
    other.run("delete from orders where id > 150")
    shop.connect("warehouse", "postgres", url=other.url)
    result = shop.run()
    assert (result.streams[0].rows_read, written(result)["orders"]) == (0, (50, 0, 0))


def test_a_renamed_connection_keeps_all_state(shop, app, delivered):
    shop.connect("renamed", "postgres", url=app.url)
    path = shop.folder / "pipelines/shop/pipeline.yaml"
    path.write_text(path.read_text().replace("connection: app", "connection: renamed"))
    assert shop.run().streams[0].rows_read == 0


def test_a_new_exclusion_purges_the_column_from_staging(shop, app, warehouse):
    app.run("create table t (id int primary key, phone text); insert into t values (1, '555-0100')")
    warehouse.run("create table t (id int primary key, phone text)")
    model = {"m": {"table": "t", "deletes": "keep", "sql": "select distinct * from raw.public__t"}}

    def staged():
        return str([pq.read_table(path).to_pylist() for path in shop.folder.rglob("*.parquet")])

    shop.simple({"public.t": None}, model)
    shop.run()
    assert "555-0100" in staged()
    shop.simple({"public.t": None}, model, normalise={"public.t": {"exclude": "PHONE"}})
    shop.run()
    assert "555-0100" not in staged()
    shop.simple({"public.t": None}, model, normalise={"public.t": {"exclude": "phnoe"}}, publish=False)
    assert "Did you mean 'phone'?" in shop.attempt().errors[0]
