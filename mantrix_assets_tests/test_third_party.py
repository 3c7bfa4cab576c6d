"""The connector of docs/architecture.md, installed as a package of its own."""

import re
import tomllib
from pathlib import Path

from mantrix_assets.testing.sql_databases import DuckdbDatabase

PAGE = Path(__file__).parents[1] / "docs" / "architecture.md"


def install(folder):
    files = dict(re.findall(r"```\w+\n# (\S+)\n(.*?)```", PAGE.read_text(), re.DOTALL))
    package = tomllib.loads(files["pyproject.toml"])["project"]
    metadata = folder / "mantrix_lines-1.0.dist-info"
    metadata.mkdir(parents=True)
    (metadata / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package['name']}\nVersion: 1.0\n")
    ((group, entries),) = package["entry-points"].items()
    ((name, target),) = entries.items()
    (metadata / "entry_points.txt").write_text(f"[{group}]\n{name} = {target}\n")
    (folder / "mantrix_lines.py").write_text(files["mantrix_lines.py"])


def test_a_connector_from_another_package_runs_in_dagster(project, tmp_path):
    install(tmp_path / "site")
    warehouse = DuckdbDatabase(tmp_path / "warehouse.duckdb")
    warehouse.create("todo", {"number": "integer", "line": "text"}, ["number"])
    project.write("notes/todo.txt", "milk\neggs\n")
    project.connect("app", "lines", folder="notes")
    project.connect("warehouse", "duckdb", **warehouse.settings)
    project.simple({"lines.todo": None}, {}, publish=False, copy={"schema": "main"})
    assert "unknown connection type 'lines'" in project.materialize(check=False).stderr
    project.materialize(PYTHONPATH=str(tmp_path / "site"))
    assert sorted(warehouse.select("todo", ["number", "line"])) == [(1, "milk"), (2, "eggs")]
