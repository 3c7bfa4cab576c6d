"""Starts a project."""

import json
from importlib.metadata import distribution
from pathlib import Path

from mantrix_assets.project.editing import write
from mantrix_assets.project.project import Project
from mantrix_assets.workspace.outcome import Outcome
from mantrix_assets.workspace.schema import json_schema

STARTER = Path(__file__).with_name("starter")
_IGNORED = (".env", ".mantrix/", ".dagster/", ".tmp_dagster_home*/")


def init(project: Project) -> Outcome:
    """Keeps the files that exist, apart from the schemas, which follow the installed version."""
    project.check_editable()
    folder, outcome, rows = project.folder, Outcome(changed_project=True), []
    files = {name: (STARTER / name).read_text() for name in ("connections.yaml", "dagster.yaml", "workspace.yaml")}
    files[".github/workflows/mantrix.yml"] = (STARTER / "workflow.yml").read_text()
    files["requirements.txt"] = _requirement()
    for name, text in files.items():
        if not (exists := (folder / name).exists()):
            write(folder / name, text.encode())
        rows.append((name, "kept" if exists else "written"))
    for name in ("pipeline", "connections"):
        write(folder / ".schemas" / f"{name}.json", f"{json_schema(name)}\n".encode())
        rows.append((f".schemas/{name}.json", "written"))
    ignore = folder / ".gitignore"
    lines = ignore.read_bytes().splitlines() if ignore.exists() else []
    if missing := [line.encode() for line in _IGNORED if line.encode() not in lines]:
        write(ignore, b"\n".join([*lines, *missing, b""]))
    rows.append((".gitignore", "kept" if not missing else "extended" if lines else "written"))
    outcome.table("files", ("file", "state"), rows)
    return outcome.info(f"The project is in {folder}. Next, from there: `mantrix connection add NAME TYPE`.")


def _requirement() -> str:
    """The workflow must install this very program, and not whatever an index has under its name."""
    origin = json.loads(distribution("mantrix").read_text("direct_url.json") or "{}")
    if source := origin.get("vcs_info"):
        return f"mantrix @ {source['vcs']}+{origin['url']}@{source['commit_id']}\n"
    return "# Say where the workflow gets Mantrix, as in:\n# mantrix @ git+https://HOST/OWNER/mantrix.git@COMMIT\n"
