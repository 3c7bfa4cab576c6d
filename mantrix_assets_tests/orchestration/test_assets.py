import dagster as dg
import pytest
import yaml

from mantrix_assets_tests.orchestration.site import MODELS, NAMES, STREAMS, checked, example, failure, materialized

ALL = [
    "shop/raw/main__orders",
    "shop/raw/main__customers",
    "shop/warehouse/orders",
    "shop/warehouse/paid",
    "shop/warehouse/revenue",
]


def key(path):
    return dg.AssetKey.from_user_string(path)


def lineage(definitions):
    return {
        spec.key.to_user_string(): sorted(dep.asset_key.to_user_string() for dep in spec.deps)
        for spec in definitions.resolve_all_asset_specs()
    }


def test_streams_and_published_models_are_assets_with_lineage(site):
    site.declare(models=MODELS | {"names": NAMES})
    definitions = site.definitions()
    assert lineage(definitions) == {
        "shop/raw/main__customers": [],
        "shop/raw/main__orders": [],
        "shop/warehouse/orders": ["shop/raw/main__orders"],
        "shop/warehouse/paid": ["shop/raw/main__orders"],
        "shop/warehouse/revenue": ["shop/raw/main__customers", "shop/warehouse/paid"],
    }
    revenue = definitions.resolve_asset_graph().get(key("shop/warehouse/revenue"))
    assert (revenue.group_name, revenue.kinds) == ("shop", {"sql", "duckdb"})
    assert "Revision 1" in revenue.description and "sum(amount)" in revenue.description
    assert {check.name for check in revenue.check_keys} == {"preflight", "keys", "not_null_total"}


def test_a_publish_changes_the_code_version_of_only_what_it_touches(site):
    def versions():
        return {spec.key.path[-1]: spec.code_version for spec in site.definitions().resolve_all_asset_specs()}

    before = versions()
    site.files.draft("shop/warehouse/paid", "select * from raw.main__orders where amount > 5")
    assert versions() == before
    site.files.publish()
    assert {name for name, version in versions().items() if version != before[name]} == {"paid", "revenue"}


def test_a_run_reports_every_asset_and_check(site):
    done = site.launch("mantrix_sync_shop")
    assets = materialized(done)
    assert done.success and list(assets) == ALL
    assert site.revenue() == {"north": 30, "south": 5}
    assert list(checked(done).values()) == [True] * 5
    assert assets["shop/raw/main__orders"]["rows_read"] == 3
    site.sql("app", "update orders set amount = 6, updated_at = '2024-04-01' where id = 3")
    revenue = materialized(site.launch("mantrix_sync_shop"))["shop/warehouse/revenue"]
    expected = {"rows_inserted": 0, "rows_updated": 1, "rows_unchanged": 1, "revision": 1, "target": "main.revenue"}
    assert expected.items() <= revenue.items()
    assert [column.name for column in revenue["dagster/column_schema"].columns] == ["name", "total"]


def test_selecting_one_asset_runs_only_it(site):
    assert list(materialized(site.materialize(["shop/warehouse/revenue"]))) == ["shop/warehouse/revenue"]
    assert site.sql("warehouse", "from orders") == []
    site.sql("app", "update orders set amount = 6, updated_at = '2024-04-01' where id = 3")
    site.materialize(["shop/warehouse/revenue"])
    assert site.revenue()["south"] == 5
    assert list(materialized(site.materialize(["shop/raw/main__orders"]))) == ["shop/raw/main__orders"]
    assert site.revenue()["south"] == 5
    site.materialize(["shop/warehouse/revenue"])
    assert site.revenue()["south"] == 6


def test_a_partial_failure_fails_the_run_and_keeps_what_succeeded(site):
    site.sql("warehouse", "drop table orders")
    done = site.materialize()
    assert "shop/warehouse/orders" in failure(done)
    assert set(ALL) - set(materialized(done)) == {"shop/warehouse/orders"}
    assert checked(done)["orders.preflight"] is False
    assert site.revenue() == {"north": 30, "south": 5}


def test_checks_alone_write_nothing(site):
    checks = dg.AssetSelection.checks_for_assets(key("shop/warehouse/revenue"))
    done = site.materialize(checks)
    assert done.success and not materialized(done) and site.revenue() == {}
    assert checked(done) == {"revenue.preflight": True, "revenue.not_null_total": True, "revenue.keys": True}
    site.declare(
        models=MODELS | {"revenue": MODELS["revenue"] | {"checks": [{"accepted_values": {"name": ["north"]}}]}}
    )
    done = site.materialize(checks | dg.AssetSelection.assets(key("shop/warehouse/orders")))
    assert checked(done)["revenue.accepted_values_name"] is False and not done.success
    assert list(materialized(done)) == ["shop/warehouse/orders"] and site.revenue() == {}


def test_force_is_run_config(site):
    site.sql("warehouse", "insert into revenue values ('older', 1)")
    assert "force: true" in failure(site.materialize())
    assert site.materialize(config=yaml.safe_load(example("force"))).success
    assert site.revenue() == {"north": 30, "south": 5}


def test_an_unpublished_model_is_reported_by_a_whole_run_and_stops_nothing(site):
    site.declare(models=MODELS | {"names": NAMES})
    whole, one = site.materialize(), site.materialize(["shop/warehouse/orders"])
    assert whole.success and any("never published" in line for line in site.log(whole.run_id))
    assert not any("never published" in line for line in site.log(one.run_id))


def test_an_asset_that_is_gone_from_the_files_fails_the_run(site):
    definitions = site.definitions()
    (site.folder / "pipelines/shop/warehouse/revisions/orders/0001.sql").unlink()
    assert "no longer published" in failure(site.materialize(definitions=definitions))
    site.declare(models={"paid": MODELS["paid"]})
    assert "has no model 'orders'" in failure(site.materialize(definitions=definitions))


def test_odd_names_are_assets_that_run(site):
    tables = ["Order Items", "Order_Items", "a/b", "订单", "客户", "x-y", "x_y", "```"]
    site.sql("warehouse", "create schema copies")
    for number, table in enumerate(tables):
        site.sql("app", f'create table "{table}" (id int primary key); insert into "{table}" values ({number})')
        site.sql("warehouse", f'create table copies."{table}" (id int primary key)')
    streams = {f"main.{table}": {"deps": ["some one's/asset"]} for table in tables}
    site.declare("odd", streams, {}, {"replica": {"connection": "warehouse", "copy": {"schema": "copies"}}})
    done = site.materialize("group:odd")
    assert done.success and len(materialized(done)) == 2 * len(tables)
    assert [site.sql("warehouse", f'from copies."{table}"') for table in tables] == [[(n,)] for n in range(len(tables))]
    for path in materialized(done):
        assert dg.AssetSelection.from_string(path).resolve(site.definitions().resolve_asset_graph()) == {key(path)}


def test_a_model_may_be_named_like_the_check_of_another(site):
    site.declare(models=MODELS | {"orders_keys": NAMES})
    site.files.publish()
    done = site.materialize()
    assert done.success and "shop/warehouse/orders_keys" in materialized(done) and checked(done)["orders.keys"]


def two_pipelines(site, both_ways):
    orders = "select id, customer, amount from {{ source('sales', 'main__orders') }}"
    names = "select id, name from {{ source('people', 'main__customers') }}"
    site.declare("people", {"main.customers": {}}, {"orders": {"table": "main.orders", "sql": orders}})
    site.declare(
        "sales", {"main.orders": STREAMS["main.orders"]}, {"names": NAMES | {"sql": names}} if both_ways else {}
    )
    (site.folder / "pipelines/shop").rename(site.folder / "shop")
    site.files.publish("people")
    site.files.publish("sales")


@pytest.mark.parametrize("both_ways", [False, True])
def test_a_model_waits_for_the_stream_of_another_pipeline(site, both_ways):
    two_pipelines(site, both_ways)
    assert lineage(site.definitions())["people/warehouse/orders"] == ["sales/raw/main__orders"]
    assert site.materialize().success
    site.sql("app", "insert into orders values (4, 2, 1, '2024-04-01'); insert into customers values (3, 'east')")
    assert site.materialize().success
    assert len(site.sql("warehouse", "from orders")) == 4
    assert len(site.sql("warehouse", "from names")) == (3 if both_ways else 0)
    latest = site.records()[:2]
    assert [(each.report.pipeline, each.status) for each in latest] == [("people", "success"), ("sales", "success")]
    assert latest[0].report.targets == ["people/raw/main.customers", "people/warehouse/orders"]
    assert site.launch("mantrix_sync_people").success


def test_a_pipeline_that_a_failure_blocks_is_recorded_as_not_run(site):
    two_pipelines(site, both_ways=False)
    site.sql("app", "drop table orders")
    assert not site.materialize().success
    (people,) = site.records("people")
    assert people.status == "failure" and people.report.errors[0].startswith("Not run.")
