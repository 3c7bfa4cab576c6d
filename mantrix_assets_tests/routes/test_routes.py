"""Pipelines between PostgreSQL, MySQL and MongoDB."""

from collections import Counter
from datetime import datetime
from decimal import Decimal

import pytest

from mantrix_assets.project.project import Project
from mantrix_assets.testing.contract import COLUMNS, row
from mantrix_assets.workspace.tables import ddl
from mantrix_assets_tests.harness import written

SYSTEMS = ("postgres", "mysql", "mongodb")


@pytest.fixture
def database(request):
    """Gives an empty database of the system asked for."""

    def create(system):
        made = request.getfixturevalue(system).database()
        request.addfinalizer(made.drop)
        return made

    return create


@pytest.mark.parametrize("system", SYSTEMS)
def test_each_system_feeds_all_three(project, database, system):
    source, targets = database(system), {name: database(name) for name in SYSTEMS}
    stream = source.create("items", COLUMNS, ["id"])
    source.insert("items", [row(id, id) for id in range(1, 21)])
    project.connect("app", system, **source.settings)
    items = f'raw."{stream.replace(".", "__")}"'
    queries = {
        "copied": (COLUMNS, f'select id, "Label", amount, changed from {items}'),
        "totals": (
            {"id": "integer", "amount": "decimal"},
            f"select id % 3 as id, sum(amount) as amount from {items} group by 1",
        ),
    }
    destinations = {}
    for name, target in targets.items():
        project.connect(name, name, **target.settings)
        models = {
            model: {
                "table": target.create(model, columns, ["id"]),
                "upsert_keys": ["id"],
                "deletes": "delete",
                "sql": sql,
            }
            for model, (columns, sql) in queries.items()
        }
        destinations[name] = {"connection": name, "models": models}
    streams = {stream: {"sync": "incremental", "cursor": "changed", "key": ["id"]}}
    project.pipeline("shop", {"source": {"connection": "app", "streams": streams}, "destinations": destinations})
    project.publish()

    def sync(copied, totals):
        written = {
            (each.destination, each.model): (each.inserted, each.updated, each.deleted) for each in project.run().models
        }
        rows, sums = source.select("items", list(COLUMNS)), Counter()
        for id, _, amount, _ in rows:
            sums[id % 3] += amount
        for name, target in targets.items():
            assert (written[name, "copied"], written[name, "totals"]) == (copied, totals), name
            assert Counter(target.select("copied", list(COLUMNS))) == Counter(rows), name
            assert dict(target.select("totals", ["id", "amount"])) == sums, name

    sync((20, 0, 0), (3, 0, 0))
    source.insert("items", [row(21, 30), row(24, -500)])
    source.update("items", {"id": 3}, row(3, 31, Label=None, amount=Decimal("-0.01")))
    source.delete("items", {"id": 4})
    sync((2, 1, 1), (0, 2, 0))
    sync((0, 0, 0), (0, 0, 0))
    project.lose_staging()
    sync((0, 0, 0), (0, 0, 0))


def test_chinook_goes_from_mysql_through_mongodb_to_postgres_unchanged(project, database, test_data):
    mysql, mongodb, postgres = map(database, ("mysql", "mongodb", "postgres"))
    mysql.run(
        (test_data / "data" / "chinook" / "mysql.sql").read_text("utf-8-sig").partition("USE `Chinook`;")[2].strip()
    )
    columns, keys = {}, {}
    for table, name, type, key in mysql.rows(
        "select table_name, column_name, column_type, column_key from information_schema.columns "
        "where table_schema = database() order by ordinal_position"
    ):
        columns.setdefault(table, {})[name] = type.replace("datetime", "timestamp")
        keys.setdefault(table, []).extend([name] * (key == "PRI"))
    for table, types in columns.items():
        declared = ", ".join(f'"{name}" {type}' for name, type in types.items())
        key = ", ".join(f'"{name}"' for name in keys[table])
        postgres.run(f'create table "{table}" ({declared}, primary key ({key}))')
    for each in (mysql, mongodb, postgres):
        project.connect(each.type, each.type, **each.settings)

    def copy(name, source, target, schema, stream):
        streams = {f"{source.name}.{table}": stream for table in columns}
        destinations = {target.type: {"connection": target.type, "copy": {"schema": schema}}}
        project.pipeline(
            name, {"source": {"connection": source.type, "streams": streams}, "destinations": destinations}
        )

    copy("first", mysql, mongodb, mongodb.name, {})
    ddl(Project(project.folder), "first", apply=True)
    project.run("first")
    copy("second", mongodb, postgres, "public", {"exclude": ["_id"]})
    assert sum(model.inserted for model in project.run("second").models) == 15_607

    assert len(columns) == 11
    for table in columns:
        assert postgres.rows(f'select * from "{table}" order by 1, 2') == mysql.rows(
            f"select * from {table} order by 1, 2"
        )
    invoice = mongodb["Invoice"].find_one({"InvoiceId": 1})
    assert isinstance(invoice["InvoiceDate"], datetime) and invoice["Total"].to_decimal() == Decimal("1.98")
    assert not any(any(counts) for name in ("first", "second") for counts in written(project.run(name)).values())
