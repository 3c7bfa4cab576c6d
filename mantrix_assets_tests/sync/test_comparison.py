import pytest

from mantrix_assets_tests.harness import written


@pytest.fixture
def log(shop, app, warehouse):
    app.run("create table t (id int primary key, n numeric); insert into t values (1, 7), (2, 8), (3, null)")
    warehouse.run("create table t (id int, n numeric)")

    def declare(sql):
        shop.simple({"public.t": None}, {"t": {"table": "t", "sql": sql}})
        return shop.run()

    return declare


def test_without_a_key_a_number_is_recognised_at_any_scale(shop, app, log):
    log("from raw.public__t where n > 0 or n is null")
    app.run("insert into t values (4, 2.5)")
    assert written(shop.run()) == {"t": (1, 0, 0)}


def test_without_a_key_a_new_column_does_not_double_the_table(shop, app, warehouse, log):
    log("from raw.public__t")
    app.run("alter table t add c int default 0")
    warehouse.run("alter table t add c int")
    assert "3 delivered rows are not recognised" in shop.attempt().errors[0]
    warehouse.run("truncate t")
    assert written(shop.run()) == {"t": (3, 0, 0)}


def test_without_a_key_a_volatile_model_is_warned_of(log):
    assert "append them again" in log("select id, random() as n from raw.public__t").models[0].warnings[1]


def test_a_row_that_is_filtered_out_need_not_fit_the_table(shop, app, warehouse):
    app.run("create table t (kind text primary key); insert into t values ('a')")
    warehouse.run("create type kind as enum ('a'); create table t (kind kind primary key)")
    model = {"table": "t", "deletes": "delete", "sql": "from raw.public__t where kind = 'a'"}
    shop.simple({"public.t": None}, {"t": model})
    shop.run()
    app.run("insert into t values ('z')")
    assert written(shop.run()) == {"t": (0, 0, 0)}


def test_a_child_waits_for_every_model_of_its_parent(shop, app, warehouse):
    app.run("create table t (id int primary key); insert into t values (1), (2)")
    warehouse.run("create table p (id int primary key); create table c (id int primary key references p)")
    halves = {f"p{n}": {"table": "p", "deletes": "keep", "sql": f"from raw.public__t where id = {n}"} for n in (1, 2)}
    shop.simple({"public.t": None}, {"c": {"table": "c", "sql": "from raw.public__t"}, **halves})
    assert written(shop.run())["c"] == (2, 0, 0)


def test_wide_rows_are_compared_exactly_in_little_memory(shop, app, warehouse, monkeypatch):
    monkeypatch.setenv("MANTRIX_MEMORY_LIMIT", "200MB")
    ddl = "create table t (id int primary key, body text, blob bytea)"
    app.run(f"{ddl}; insert into t select g, repeat(md5(g::text), 3200), '' from generate_series(1, 1200) g")
    warehouse.run(ddl)
    shop.simple({"public.t": None}, {}, copy={"schema": "public"})
    shop.run()
    app.run("update t set body = body || 'x' where id = 1; update t set blob = null where id = 2")
    assert written(shop.run()) == {"t": (0, 2, 0)}
    warehouse.run("update t set body = overlay(body placing '!' from 50000) where id = 3")
    assert written(shop.run()) == {"t": (0, 1, 0)}


def test_a_full_read_sees_a_row_go_back_to_what_it_first_was(orders, shop, app):
    orders.declare({"sync": "full_table", "cursor": None})
    shop.run()
    app.run("create table spare as select * from orders where id = 2")
    app.run("update orders set amount = -1 where id = 1; delete from orders where id = 2")
    assert written(shop.run())["orders"] == (0, 1, 0)
    app.run("update orders set amount = 1 where id = 1; insert into orders table spare")
    result = shop.run()
    assert (result.streams[0].changed, written(result)["orders"]) == (2, (0, 1, 0))
    orders.assert_delivered()


def test_full_reads_of_many_parts_deliver_just_the_changes_through_compactions(orders, shop, app, monkeypatch):
    for module in ("staging.parts", "staging.session", "connectors.postgres.reading"):
        monkeypatch.setattr(f"mantrix_assets.{module}.BATCH_BYTES", 2**13)
    orders.add(201, 3000)
    orders.declare({"sync": "full_table", "cursor": None}, orders={"deletes": "delete"})
    shop.run()
    for turn in range(1, 7):
        app.run(f"update orders set amount = amount + 1 where id % 30 = {turn}; delete from orders where id = {turn}0")
        orders.add(3000 + turn * 30, 3000 + turn * 30)
        result = shop.run()
        stream, changed = result.streams[0], app.rows(f"select count(*) from orders where id % 30 = {turn}")[0][0]
        assert (stream.changed, stream.deleted, stream.rows) == (changed + 1, 1, 3000)
        assert written(result)["orders"] == (1, changed, 1)
        assert not any(model.compared_in_full for model in result.models)
        orders.assert_delivered()
