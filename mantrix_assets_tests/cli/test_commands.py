import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import duckdb
import pytest

DRAFT = Path("pipelines/shop/warehouse/orders.sql")
SUMS = {
    "table": "sums",
    "deletes": "delete",
    "sql": "select kind, sum(total) as total from raw.public__orders group by 1",
}


@pytest.fixture
def orders(mantrix, shop, app):
    app.run("create table orders (id int primary key, kind text, total numeric, updated_at timestamptz)")
    app.run("insert into orders select n, 'k' || n % 2, n * 1.125, now() from generate_series(1, 5) n")


@pytest.fixture
def delivered(mantrix, shop, orders):
    mantrix("new shop --source app --destination warehouse --deletes delete")
    mantrix("ddl --apply")
    shop.publish()
    shop.run()


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name != ".lock"}


def test_help_imports_nothing_heavy():
    code = "import sys, mantrix_assets.cli; print({'dagster', 'duckdb', 'pydantic', 'rich'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize("command", ["status", "validate", "run", "publish", "ddl", "connection list", "history"])
def test_outside_a_project_a_command_says_how_to_start(mantrix, command):
    assert "mantrix init" in mantrix(command, exits=1)


def test_the_demo_repeats_and_leaves_a_real_project_alone(mantrix, project, monkeypatch):
    project.write("connections.yaml", "# real\n")
    monkeypatch.setenv("MANTRIX_STAGING", str(project.folder / "real"))
    for _ in range(2):
        second = mantrix.rows("demo", "rows written")[3:]
        assert [(row["inserted"], row["updated"], row["deleted"]) for row in second] == [
            (0, 1, 0),
            (1, 1, 1),
            (0, 3, 0),
        ]
    assert sorted(path.name for path in project.folder.iterdir()) == ["connections.yaml", "mantrix-demo"]
    project.write("mantrix-demo/pipelines/mine/pipeline.yaml", "")
    assert "holds mine" in mantrix("demo", exits=1)


@pytest.mark.parametrize("full", ["", "--full"])
def test_a_preview_counts_changes_and_writes_nothing(mantrix, project, delivered, app, warehouse, full):
    app.run("insert into orders values (6); update orders set kind = 'x' where id < 3; delete from orders where id = 5")
    before = files(project.folder), warehouse.rows("select xmin::text, * from shop.orders")
    line = f"preview shop/warehouse/orders {full}"
    assert mantrix.rows(line, "changes") == [{"insert": 1, "update": 2, "delete": 1, "unchanged": 2}]
    assert mantrix.rows(line, "rows to delete") == [{"id": 5}]
    assert (files(project.folder), warehouse.rows("select xmin::text, * from shop.orders")) == before


def test_a_partial_preview_says_so(mantrix, shop, delivered, monkeypatch):
    monkeypatch.setattr("mantrix_assets.workspace.preview.SAMPLED_ROWS", 2)
    assert "all 5 rows, as staged at" in mantrix("preview shop/warehouse/orders")
    changes = mantrix.rows("preview shop/warehouse/orders", "changes")
    assert changes == [{"insert": 0, "update": 0, "delete": None, "unchanged": 2}]
    shop.simple({"public.orders": None}, {"sums": SUMS}, publish=False)
    assert "totals and joins are incomplete" in mantrix("preview shop/warehouse/sums")


def test_a_stream_preview_hides_exclusions_and_control_characters(mantrix, shop, orders, app):
    app.run("update orders set kind = E'\\x1b[2J[bold]'")
    shop.simple({"public.orders": {"exclude": ["id", "updated_at"]}}, {}, publish=False)
    assert list(mantrix.rows("preview shop/raw/public.orders", "rows")[0]) == ["kind", "total"]
    assert "\\x1b[2J[bold]" in mantrix("preview shop/raw/public.orders")


def test_publish_diff_and_roll_back(mantrix, delivered, warehouse):
    first = DRAFT.read_text()
    DRAFT.write_text(first + "where nope\n")
    assert "orders.sql:7:" in mantrix("publish", exits=1)
    DRAFT.write_text(first + "where id < 5\n")
    assert "+where id < 5" in mantrix("diff")
    assert "differs from revision 1" in mantrix("validate --require-published", exits=1)
    assert mantrix.rows("status", "models")[0]["draft"] == "unpublished"
    mantrix("publish --note fewer")
    mantrix("run shop/warehouse/orders")
    assert warehouse.rows("select count(*) from shop.orders") == [(4,)]
    mantrix("rollback shop/warehouse/orders")
    assert DRAFT.read_text() == first
    assert [row["note"] for row in mantrix.rows("history", "revisions")] == ["Rollback to revision 1", "fewer", ""]
    assert "-where id < 5" in mantrix("diff shop --from 2 --to 3")
    assert "success" in mantrix("runs")


def test_a_rollback_keeps_unpublished_edits(mantrix, delivered):
    first = DRAFT.read_text()
    DRAFT.write_text(first + "where id < 5\n")
    mantrix("publish")
    DRAFT.write_text("select 'work in progress'")
    assert "left as it is" in mantrix("rollback shop")
    assert DRAFT.read_text() == "select 'work in progress'"


def test_running_a_model_reads_its_streams_first(mantrix, delivered, app, warehouse):
    app.run("insert into orders values (6)")
    mantrix("run shop/warehouse/orders")
    assert warehouse.rows("select count(*) from shop.orders") == [(6,)]


def test_reset_keeps_claims_and_guards_kept_rows(mantrix, shop, delivered, app, warehouse):
    for claim in shop.folder.glob("pipelines/shop/warehouse/claims/*"):
        claim.unlink()
    mantrix("reset shop")
    app.run("delete from orders where id = 1")
    assert shop.run().streams[0].mode == "full"
    assert warehouse.rows("select count(*) from shop.orders") == [(4,)]
    shop.simple({"public.orders": {"keep_deleted": True}}, {}, publish=False)
    shop.run()
    assert "cannot be read again" in mantrix("reset shop", exits=1)
    assert mantrix.rows("status", "streams")[0]["rows"] == 4
    mantrix("reset shop --force")
    assert mantrix.rows("status", "streams")[0]["read"] == "never"


@pytest.mark.parametrize(
    ("sql", "key"),
    [
        ("select id as n, kind from raw.public__orders where total > 1", '"n"'),
        ("select kind, count(*) as n from raw.public__orders group by all", '"kind"'),
        ("select upper(kind) as k, id % 2 as odd, count(*) n from raw.public__orders group by k, 2", '"k", "odd"'),
        ("select count(*) as n from raw.public__orders group by kind", None),
        ("select upper(kind) as kind, count(*) n from raw.public__orders group by kind", None),
        ("select kind, count(*) as n from raw.public__orders group by rollup (kind)", None),
        ("select a.id from raw.public__orders a join raw.public__orders b using (kind)", None),
    ],
)
def test_ddl_chooses_a_key_only_where_it_is_certain(mantrix, shop, orders, sql, key):
    shop.simple({"public.orders": None}, {"m": {"table": "m", "deletes": {"mark": "gone"}, "sql": sql}}, publish=False)
    expected = f'"gone" timestamp with time zone,\n  PRIMARY KEY ({key})' if key else "Set `upsert_keys"
    assert expected in mantrix("ddl", exits=0 if key else 1)


def test_ddl_leaves_room_for_numbers_without_a_scale(mantrix, shop, orders):
    shop.connect("warehouse", "duckdb", path="warehouse.duckdb")
    shop.simple({"public.orders": None}, {"sums": SUMS}, publish=False)
    mantrix("ddl --apply")
    shop.publish()
    shop.run()
    with duckdb.connect("warehouse.duckdb") as connection:
        assert connection.sql("select total from sums where kind = 'k1'").fetchall() == [(Decimal("10.125"),)]


def test_new_handles_awkward_names_and_adds_later_tables(mantrix, shop, app, warehouse):
    app.run(
        'create table "Order Items" ("no" int primary key, "select" text, "a""b" int); create table log (line text)'
    )
    app.run("""insert into "Order Items" values (1, 'x', 2)""")
    assert "Did you mean" in mantrix("new shop public.logs --source app", exits=1)
    mantrix("new shop 'public.O*' --source app --destination warehouse --schema s")
    assert [row["stream"] for row in mantrix.rows("new shop 'public.*'", "streams")] == ["public.log"]
    assert "s.log gets no key" in mantrix("ddl --apply")
    shop.publish()
    shop.run()
    assert warehouse.rows("select * from s.order_items") == [(1, "x", 2)]
    assert [row["key"] for row in mantrix.rows("discover app 'public.O*'", "fields")] == [True, False, False]


def test_validation_covers_streams_and_schedules(mantrix, shop, app):
    app.run("create table log (line text)")
    source = {"connection": "app", "streams": {"public.log": {"keep_deleted": True}}}
    shop.pipeline("shop", {"source": source, "schedule": {"every_hours": 5}, "active": True})
    output = mantrix("validate", exits=1)
    assert "`keep_deleted` needs a key" in output and "no run has succeeded" in output
    shop.pipeline("shop", {"source": source, "schedule": {"cron": "61 * * * *"}})
    assert "cron" in mantrix("validate", exits=1)


def test_a_read_only_project_refuses_edits(mantrix, shop):
    shop.write(".env", "MANTRIX_READ_ONLY=1\n")
    for line in ("publish", "new x", "init", "rollback x", "connection add x duckdb", "github pull"):
        assert "MANTRIX_READ_ONLY" in mantrix(line, exits=1)
