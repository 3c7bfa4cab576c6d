"""Which Dagster instance the `mantrix` command uses, and the UI on top of it."""

import os
import socket
import sys
from pathlib import Path
from typing import NoReturn

import dagster as dg
from dagster._core.instance import InstanceRef

from mantrix_assets.errors import MantrixError
from mantrix_assets.project.project import Project
from mantrix_assets.project.yaml_files import YamlFile

_HOST = "127.0.0.1"
_SETTINGS = "telemetry: {enabled: false}\nnux: {enabled: false}\n"
_OVERRIDES = {
    "telemetry": {"enabled": False},
    # Capturing a step's output would take the terminal away from the command's progress bars.
    "compute_logs": {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"},
}


def open_instance(project: Project) -> dg.DagsterInstance:
    home = _home(project)
    try:
        base = home or project.folder / ".dagster"
        ref = InstanceRef.from_dir(str(base), config_dir=str(home or Path.cwd()), overrides=_OVERRIDES)
    except dg.DagsterInvalidConfigError as error:
        problems = " ".join(each.message for each in error.errors)
        raise MantrixError(f"{(home or Path.cwd()) / 'dagster.yaml'}: {problems}") from None
    if ref.storage_data and ref.storage_data.class_name == "DagsterSqliteStorage":
        quicker = ref.storage_data._replace(module_name=f"{__package__}.storage", class_name="SqliteStorage")
        ref = ref._replace(storage_data=quicker)
    return dg.DagsterInstance.from_ref(ref)


def serve_ui(project: Project, port: int = 3000) -> NoReturn:
    """Turns this process into `dagster dev`."""
    try:
        socket.create_server((_HOST, port)).close()
    except (OSError, OverflowError) as error:
        raise MantrixError(f"Cannot serve on port {port} ({error}). Choose another with --port.") from None
    environment = os.environ | {"MANTRIX_PROJECT": str(project.folder), "DAGSTER_DISABLE_TELEMETRY": "1"}
    if home := _home(project):
        environment["DAGSTER_HOME"] = str(home)
    # Its successor, `dg dev`, needs a project laid out for `dg`.
    quiet = ["-W", "ignore:Function `dev_command` is superseded"]
    arguments = [*quiet, "-m", "dagster", "dev", "-m", "mantrix_assets", "--host", _HOST, "--port", str(port)]
    # Below this level it announces that the history is temporary, even where ./dagster.yaml keeps it.
    arguments += ["--log-level", "warning"]
    sys.stdout.flush()
    os.execve(sys.executable, [sys.executable, *arguments], environment)


def _home(project: Project) -> Path | None:
    """None where plain `dagster` commands keep a history of their own, through ./dagster.yaml."""
    if named := os.environ.get("DAGSTER_HOME"):
        if not (home := Path(named).expanduser().absolute()).is_dir():
            raise MantrixError(f"DAGSTER_HOME names {home}, which is not a folder. Create it, or unset the variable.")
        return home
    local = Path("dagster.yaml")
    if local.is_file() and "storage" in (YamlFile(local, local.name).data or ()):
        return None
    home = project.folder / ".dagster"
    if not (home / "dagster.yaml").exists():
        # Previews launched in the UI leave rows of the source here.
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        (home / ".gitignore").write_text("*\n")
        (home / "dagster.yaml").write_text(_SETTINGS)
    return home
