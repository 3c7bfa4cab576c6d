"""Staging stays within twice what a fresh read of the same rows takes."""

import pytest

from mantrix_assets_tests.harness import written

DDL = "create table t (id int primary key, body text, changed timestamptz default now())"
NOISE = "(select string_agg(md5(random()::text || id || n), '') from generate_series(1, 2000) n)"


def staged_bytes(shop):
    return sum(path.stat().st_size for path in shop.folder.glob(".mantrix/**/*.parquet"))


def fresh_bytes(shop):
    shop.lose_staging()
    shop.run()
    return staged_bytes(shop)


@pytest.fixture(params=[{"sync": "incremental", "cursor": "changed"}, None], ids=["incremental", "full_table"])
def loaded(request, shop, app, warehouse):
    app.run(f"{DDL}; insert into t select g, '' from generate_series(1, 1000) g")
    app.run(f"update t set body = {NOISE} where id <= 20")
    warehouse.run(DDL)
    shop.simple({"public.t": request.param}, {"t": {"table": "t", "deletes": "delete", "sql": "from raw.public__t"}})
    shop.run()


def test_when_the_few_rows_that_keep_changing_are_the_large_ones(loaded, shop, app):
    sizes = []
    for turn in range(12):
        app.run(f"update t set body = {NOISE}, changed = now() where id <= 20 and id % 5 = {turn % 5}")
        assert written(shop.run()) == {"t": (0, 4, 0)}
        sizes.append(staged_bytes(shop))
    assert max(sizes) < 2 * fresh_bytes(shop)


def test_a_quiet_run_gives_back_the_room_of_a_purge(loaded, shop, app, warehouse):
    app.run("delete from t where id between 3 and 400")
    assert written(shop.run("shop", force=True)) == {"t": (0, 0, 398)}
    assert written(shop.run()) == {"t": (0, 0, 0)}
    assert staged_bytes(shop) < 2 * fresh_bytes(shop)
    assert warehouse.rows("table t order by id") == app.rows("table t order by id")
