"""What every database connector must do. Subclass a contract in a test file, as a class whose name starts with
`Test`, and give it a `database` fixture that returns an empty `Database`. The other end is a DuckDB file."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from typing import Any

import pytest

from mantrix_assets.connectors.connector import connect
from mantrix_assets.project.project import Project
from mantrix_assets.sync import compare
from mantrix_assets.testing.database import Database, Kind
from mantrix_assets.testing.project import ScratchProject
from mantrix_assets.testing.sql_databases import DuckdbDatabase

COLUMNS: dict[str, Kind] = {"id": "integer", "Label": "text", "amount": "decimal", "changed": "timestamp"}
START = datetime(2026, 1, 1, 9, tzinfo=UTC)
LABELS = ["", "NULL", "\\N", 'it\'s "so"; --', "tab\tline\nend\r", "żółć 🙂", "$set", "%s ? $1", None, " padded "]


def row(id: int, minute: float | None = 0, **values: Any) -> dict[str, Any]:
    changed = None if minute is None else START + timedelta(minutes=minute)
    return {"id": id, "Label": LABELS[id % len(LABELS)], "amount": Decimal(id) / 4, "changed": changed} | values


class Route:
    """One table, `items`, from a source to a destination."""

    def __init__(self, project: ScratchProject, source: Database, destination: Database) -> None:
        self.project, self.source, self.destination = project, source, destination
        project.connect("app", source.type, **source.settings)
        project.connect("warehouse", destination.type, **destination.settings)
        self.stream = source.create("items", COLUMNS, ["id"])
        self.table = destination.create("copied", COLUMNS | {"removed": "timestamp", "own": "text"}, ["id"])
        source.insert("items", [row(id, id) for id in range(1, 21)])

    def declare(self, stream: dict[str, Any] | None = None, sql: str = "", **model: Any) -> None:
        """`sql` reads the stream as `items`."""
        items = f'raw."{self.stream.replace(".", "__")}"'
        sql = (sql or 'select id, "Label", amount, changed from items').replace("from items", f"from {items}")
        settings = {"sync": "incremental", "cursor": "changed", "key": ["id"], **(stream or {})}
        details = {"table": self.table, "upsert_keys": ["id"], "deletes": "delete", "sql": sql, **model}
        self.project.simple({self.stream: settings}, {"items": details})

    def sync(self, **options: Any) -> tuple[int, int, int]:
        """The rows inserted, updated and deleted."""
        (model,) = self.project.run(**options).models
        return model.inserted, model.updated, model.deleted

    def held(self, *columns: str) -> Counter[tuple[Any, ...]]:
        return Counter(self.destination.select("copied", columns or list(COLUMNS)))

    def assert_equal(self) -> None:
        assert self.held() == Counter(self.source.select("items", list(COLUMNS)))


class _Contract:
    @pytest.fixture
    def scratch(self, tmp_path: Path) -> Iterator[ScratchProject]:
        with contextlib.closing(ScratchProject(tmp_path / "contract")) as project:
            yield project


class SourceContract(_Contract):
    @pytest.fixture
    def route(self, scratch: ScratchProject, database: Database, tmp_path: Path) -> Route:
        return Route(scratch, database, DuckdbDatabase(tmp_path / "other.duckdb"))

    def test_it_connects_and_lists_its_streams(self, route: Route) -> None:
        with contextlib.closing(connect(Project(route.project.folder).connection("app"))) as connector:
            assert connector.test()
            assert route.stream in connector.discover()

    @pytest.mark.parametrize("sync", ["full_table", "incremental"])
    def test_only_changes_are_written(self, route: Route, sync: str) -> None:
        route.declare({"sync": sync})
        assert route.sync() == (20, 0, 0)
        route.source.insert("items", [row(21, 30)])
        route.source.update("items", {"id": 3}, row(3, 31, Label="edited", amount=None))
        route.source.delete("items", {"id": 4})
        assert route.sync() == (1, 1, 1)
        route.assert_equal()
        assert route.sync() == (0, 0, 0)

    def test_an_incremental_run_reads_little(self, route: Route) -> None:
        route.declare()
        route.sync()
        route.source.insert("items", [row(21, 30)])
        (stream,) = route.project.run().streams
        assert (stream.mode, stream.changed, stream.repaired) == ("incremental", 1, 0)
        assert stream.rows_read <= 2

    @pytest.mark.parametrize("minute", [20, -500, None], ids=["tied", "back-dated", "null"])
    def test_a_row_that_the_cursor_may_miss_arrives(self, route: Route, minute: int | None) -> None:
        route.declare()
        route.sync()
        route.source.insert("items", [row(21, minute)])
        assert route.sync() == (1, 0, 0)
        route.assert_equal()

    def test_a_row_from_the_future_hides_no_other(self, route: Route) -> None:
        route.source.insert("items", [row(21, 60 * 24 * 365 * 11)])
        route.declare()
        route.sync()
        route.source.insert("items", [row(22, 40)])
        assert route.sync() == (1, 0, 0)

    def test_an_edit_that_leaves_the_cursor_alone_arrives(self, route: Route) -> None:
        route.declare({} if route.source.sees_every_edit else {"full_read_every": "0m"})
        route.sync()
        route.source.update("items", {"id": 2}, {"Label": "quietly"})
        assert route.sync() == (0, 1, 0)
        route.assert_equal()

    def test_an_aggregate_stays_whole(self, route: Route) -> None:
        route.declare(sql="select id % 2 as id, sum(amount) as amount from items group by 1")
        route.sync()
        route.source.insert("items", [row(22, 30)])
        route.source.delete("items", {"id": 1})
        route.sync()
        assert route.held("id", "amount") == Counter([(0, Decimal("33.00")), (1, Decimal("24.75"))])

    def test_a_window_is_read_again(self, route: Route) -> None:
        route.declare()
        route.sync()
        route.source.insert("items", [row(21, -30), row(22, -90)])
        assert route.sync(window=(START - timedelta(hours=1), START)) == (1, 0, 0)
        assert route.sync() == (1, 0, 0)

    def test_purged_rows_can_be_kept(self, route: Route) -> None:
        route.declare({"keep_deleted": True})
        route.sync()
        route.source.delete("items", {"id": 5})
        assert [route.sync(), route.sync()] == [(0, 0, 0)] * 2
        assert route.held().total() == 20

    def test_an_excluded_column_is_never_staged(self, route: Route) -> None:
        route.declare({"exclude": ["Label"]}, "select id, amount from items")
        (stream,) = route.project.run().streams
        assert "Label" not in stream.columns
        assert "amount" in stream.columns


class DestinationContract(_Contract):
    @pytest.fixture
    def route(self, scratch: ScratchProject, database: Database, tmp_path: Path) -> Route:
        return Route(scratch, DuckdbDatabase(tmp_path / "other.duckdb"), database)

    def test_only_changes_and_only_the_models_columns_are_written(self, route: Route) -> None:
        route.declare()
        assert route.sync() == (20, 0, 0)
        route.destination.update("copied", {"id": 3}, {"own": "theirs"})
        route.source.insert("items", [row(21, 30)])
        route.source.update("items", {"id": 3}, row(3, 31, Label=None))
        route.source.delete("items", {"id": 4})
        assert route.sync() == (1, 1, 1)
        route.assert_equal()
        assert route.held("id", "own")[3, "theirs"] == 1
        assert route.sync() == (0, 0, 0)

    def test_lost_staging_writes_nothing_twice(self, route: Route) -> None:
        route.declare()
        route.sync()
        route.project.lose_staging()
        route.source.delete("items", {"id": 4})
        assert route.sync() == (0, 0, 1)
        route.assert_equal()

    def test_outside_writes_are_repaired(self, route: Route, monkeypatch: pytest.MonkeyPatch) -> None:
        route.declare()
        route.sync()
        route.destination.update("copied", {"id": 3}, {"Label": "by hand"})
        route.destination.delete("copied", {"id": 4})
        route.destination.insert("copied", [row(99)])
        if not route.destination.has_fingerprint:
            monkeypatch.setattr(compare, "FULL_COMPARISON_SECONDS", 0)
        assert route.sync() == (1, 1, 1)
        route.assert_equal()

    def test_an_emptied_table_is_filled_by_the_next_run(self, route: Route) -> None:
        route.declare()
        route.sync()
        route.destination.delete("copied", {})
        assert route.sync() == (20, 0, 0)

    def test_kept_rows_are_counted(self, route: Route) -> None:
        route.declare(deletes="keep")
        route.sync()
        route.source.delete("items", {"id": 4})
        (model,) = route.project.run().models
        assert (model.stale, route.held().total()) == (1, 20)

    def test_a_row_is_marked_once_and_unmarked_when_it_returns(self, route: Route) -> None:
        route.declare(deletes={"mark": "removed"})
        route.sync()
        route.source.delete("items", {"id": 4})
        assert route.sync() == (0, 0, 1)
        assert [id for id, removed in route.held("id", "removed") if removed] == [4]
        route.project.lose_staging()
        assert route.sync() == (0, 0, 0)
        route.source.insert("items", [row(4, 4)])
        assert route.sync() == (0, 1, 0)
        assert route.held("removed") == Counter({(None,): 20})

    def test_rows_from_before_the_first_delivery_need_force(self, route: Route) -> None:
        route.destination.insert("copied", [row(99)])
        route.declare()
        assert "--force" in route.project.attempt().errors[0]
        assert route.held().total() == 1
        assert route.sync(force=True) == (20, 0, 1)

    @pytest.mark.parametrize(("key", "fault"), [("id % 7", "same upsert key"), ("nullif(id, 9)", "is NULL")])
    def test_a_bad_key_writes_nothing(self, route: Route, key: str, fault: str) -> None:
        route.declare(sql=f"select {key} as id, amount from items")
        assert fault in route.project.attempt().errors[0]
        assert not route.held()

    def test_a_failed_check_writes_nothing(self, route: Route) -> None:
        route.declare(checks=[{"not_null": "Label"}])
        assert "not_null_Label (2 rows" in route.project.attempt().errors[0]
        assert not route.held()

    def test_without_a_key_equal_rows_keep_their_count(self, route: Route) -> None:
        log = route.destination.create("log", {"parity": "integer"}, [])
        route.declare(sql="select id % 2 as parity from items", table=log, upsert_keys=[], deletes="keep")
        assert route.sync() == (20, 0, 0)
        route.project.lose_staging()
        route.source.insert("items", [row(21, 30)])
        assert [route.sync(), route.sync()] == [(1, 0, 0), (0, 0, 0)]
        assert Counter(route.destination.select("log", ["parity"])) == {(0,): 10, (1,): 11}
