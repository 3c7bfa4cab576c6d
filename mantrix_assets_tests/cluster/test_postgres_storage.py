from datetime import UTC, datetime, timedelta

import dagster as dg


def test_the_example_keeps_runs_in_postgresql(shop, app, warehouse, dagster_home):
    app.run("create table orders (id int primary key); insert into orders values (1), (2)")
    warehouse.run("create table orders (id int primary key)")
    model = {"table": "orders", "sql": "select id from {{ source('raw', 'public__orders') }}"}
    shop.simple({"public.orders": {}}, {"orders": model})

    shop.materialize(DAGSTER_HOME=str(dagster_home("postgres", "one")))

    assert sorted(warehouse.rows("table orders")) == [(1,), (2,)]
    with dg.DagsterInstance.from_config(str(dagster_home("postgres", "two"))) as instance:
        (record,) = instance.get_run_records()
        assert record.dagster_run.is_success
        assert instance.get_latest_materialization_event(dg.AssetKey(["shop", "warehouse", "orders"]))
    # The server is not in UTC.
    assert timedelta() <= datetime.now(UTC) - record.update_timestamp < timedelta(minutes=5)
