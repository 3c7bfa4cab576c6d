"""A small shop in DuckDB files, which shows that a second sync writes only what changed."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import duckdb

from mantrix_assets.errors import MantrixError
from mantrix_assets.orchestration.launch import run_target
from mantrix_assets.project.project import Project
from mantrix_assets.workspace.init import STARTER
from mantrix_assets.workspace.outcome import Outcome
from mantrix_assets.workspace.release import publish
from mantrix_assets.workspace.tables import ddl

_MARKER = ".mantrix-demo"
_FILES = Path(__file__).with_name("shop")
_SHOP = """
    CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, email TEXT, phone TEXT, zip INTEGER);
    CREATE TABLE orders (
        id INTEGER PRIMARY KEY, customer_id INTEGER, status TEXT, total DECIMAL(10, 2), updated_at TIMESTAMP);
    INSERT INTO customers
    SELECT n, 'Customer ' || n, 'customer' || n || '@example.com', '555-' || 1000 + n, 10000 + n
    FROM range(1, 201) t(n);
    INSERT INTO orders
    SELECT n, n % 200 + 1, if(n % 7 = 0, 'open', 'paid'), 5 + n * 37 % 9500 / 100, current_date - to_hours(5001 - n)
    FROM range(1, 5001) t(n);
"""
_CHANGES = """
    INSERT INTO orders VALUES (5001, 1, 'paid', 49.90, current_date);
    UPDATE orders SET total = total + 10, updated_at = current_date WHERE id = 1;
    UPDATE orders SET status = 'refunded', updated_at = current_date WHERE id = 2;
    UPDATE customers SET email = 'new@example.com' WHERE id = 4;
"""


def run_demo(here: Project) -> Outcome:
    """Builds the demo afresh: in the project's folder if that is meant for it, else in ./mantrix-demo."""
    in_place = here.folder.name == ".demo" or (here.folder / _MARKER).exists()
    folder, outcome = here.folder if in_place else Path("mantrix-demo").absolute(), Outcome()
    _lay_out(folder)
    with _apart_from_real_projects(), contextlib.chdir(Path.cwd() if in_place else folder):
        _edit_source(folder, _SHOP)
        if errors := ddl(Project(folder), apply=True).errors or publish(Project(folder), note="The demo").errors:
            raise MantrixError("\n".join(errors))
        _sync(folder, "First sync, of 200 customers and 5,000 orders", outcome)
        _edit_source(folder, _CHANGES)
        _sync(folder, "Second sync, after a new order, a new total, a refund and a new address", outcome)
    start = "" if in_place else "`cd mantrix-demo`, then "
    outcome.info(f"The second sync wrote only the rows that changed. The project is in {folder}.")
    return outcome.info(f"Next: {start}`mantrix ui`, `mantrix status` or `mantrix preview shop/warehouse/revenue`.")


def _lay_out(folder: Path) -> None:
    if (folder / _MARKER).exists():
        project = Project(folder)
        connections = project.connection_names if (folder / "connections.yaml").exists() else []
        foreign = set(project.pipeline_names) - {"shop"} or set(connections) - {"app", "warehouse"}
        foreign = foreign or {name for name in connections if project.connection(name).settings.type != "duckdb"}
    else:
        foreign = {path.name for path in folder.glob("*")} - {".dagster", ".mantrix"}
    if foreign:
        raise MantrixError(f"{folder} holds {min(foreign)}, which is not the demo's. Run the demo in another folder.")
    for name in ("pipelines/shop", ".mantrix/shop"):
        shutil.rmtree(folder / name, ignore_errors=True)
    for name in ("app.duckdb", "app.duckdb.wal", "warehouse.duckdb", "warehouse.duckdb.wal"):
        (folder / "data" / name).unlink(missing_ok=True)
    (folder / "data").mkdir(parents=True, exist_ok=True)
    (folder / _MARKER).write_text("`mantrix demo` rebuilds this folder.\n")
    # Contents only, since an installed package may be read-only.
    copies = {path.relative_to(_FILES): path for path in _FILES.rglob("*") if path.is_file()}
    for relative, path in (
        copies | {Path(name): STARTER / name for name in ("dagster.yaml", "workspace.yaml")}
    ).items():
        (folder / relative).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, folder / relative)


@contextlib.contextmanager
def _apart_from_real_projects() -> Iterator[None]:
    names = ("MANTRIX_STAGING", "MANTRIX_READ_ONLY", "DAGSTER_HOME")
    hidden = {name: os.environ.pop(name) for name in names if name in os.environ}
    try:
        yield
    finally:
        os.environ.update(hidden)


def _edit_source(folder: Path, sql: str) -> None:
    with duckdb.connect(folder / "data" / "app.duckdb") as connection:
        connection.execute(sql)


def _sync(folder: Path, subject: str, outcome: Outcome) -> None:
    project = Project(folder)
    launched = run_target(project, project.target("shop"))
    if launched.errors:
        raise MantrixError("\n".join(launched.errors))
    rows = [(each.table, each.inserted, each.updated, each.deleted, each.unchanged) for each in launched.result.models]
    outcome.table("rows written", ("table", "inserted", "updated", "deleted", "unchanged"), rows, subject)
