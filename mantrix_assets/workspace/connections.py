"""Adds, lists and tests connections."""

import contextlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from mantrix_assets.connectors.connector import connect
from mantrix_assets.errors import MantrixError, ProjectError, explain, protect, suggest
from mantrix_assets.project.connections import Connection, connection_type
from mantrix_assets.project.editing import YamlEdit, written
from mantrix_assets.project.project import Project
from mantrix_assets.project.scalars import keyword
from mantrix_assets.project.secrets import Secret, encrypt
from mantrix_assets.workspace.outcome import Outcome

_TESTED_AT_ONCE = 8


def secret_field(type: str) -> str | None:
    """The setting that holds this type's secret, such as `url` or `token`."""
    fields = connection_type(keyword(type)).settings.model_fields
    return next((name for name, field in fields.items() if field.annotation is Secret), None)


def add_connection(
    project: Project,
    name: str,
    type: str,
    settings: Mapping[str, str] | None = None,
    env: str | None = None,
    secret: str | None = None,
    check: bool = True,
    replace: bool = False,
) -> Outcome:
    """The secret is either named by `env`, or given and then stored encrypted."""
    project.check_editable()
    if name in project.connection_names and not replace:
        raise ProjectError(f"connections.yaml already has {name!r}. Choose another name, or add --replace.")
    entry = _entry(keyword(type), settings or {}, env, secret)
    connection, outcome = project.connection_from(name, entry), Outcome(changed_project=True)
    if check:
        try:
            outcome.info(_test(connection))
        except Exception as error:
            raise MantrixError(f"{explain(error)}\nNothing was saved. --no-test saves it untested.") from None
    path = project.folder / "connections.yaml"
    edit = YamlEdit.of(path, path.name)
    edit.put(name, value=entry)
    with written({path: edit.text}):
        Project(project.folder).connection(name)
    kept = "" if secret is None else ", with its secret encrypted"
    return outcome.info(f"Saved {name} in connections.yaml{kept}.")


def _entry(type: str, settings: Mapping[str, str], env: str | None, secret: str | None) -> dict[str, Any]:
    field = secret_field(type)
    entry: dict[str, Any] = {"type": type}
    if field is None and (env or secret):
        raise ProjectError(f"A {type} connection has no secret. Give its settings with --set NAME=VALUE.")
    if field:
        if field in settings or bool(env) == bool(secret and secret.strip()):
            raise ProjectError(
                f"A {type} connection needs its {field}, once: type it at the prompt, pipe it in with --stdin, "
                "or name the variable that holds it with --env NAME."
            )
        entry[field] = {"env": env} if env else {"encrypted": encrypt(protect((secret or "").strip()))}
    return entry | {key: value for key, value in settings.items() if key != "type"}


def list_connections(project: Project) -> Outcome:
    """Opens no connection and reveals no secret."""
    outcome, rows = Outcome(), []
    pipelines, _ = project.pipelines()
    for name in project.connection_names:
        try:
            settings = project.connection(name).settings
        except ProjectError as error:
            outcome.fail(str(error))
            continue
        secrets = [f"env {each.env}" if each.env else "encrypted" for _, each in settings if isinstance(each, Secret)]
        shown = [
            f"{key}={value}"
            for key, value in settings
            if key in settings.model_fields_set - {"type"} and not isinstance(value, Secret)
        ]
        users = [
            pipeline.name
            for pipeline in pipelines
            if name in (pipeline.source.connection, *(each.connection for each in pipeline.destinations.values()))
        ]
        rows.append((name, settings.type, ", ".join(secrets), ", ".join(shown), ", ".join(users)))
    if not project.connection_names:
        outcome.info("There are no connections yet. Add one with `mantrix connection add NAME TYPE`.")
    return outcome.table("connections", ("connection", "type", "secret", "settings", "pipelines"), rows)


def check_connections(project: Project, names: Sequence[str] = ()) -> Outcome:
    for name in set(names) - set(project.connection_names):
        raise ProjectError(f"connections.yaml has no connection {name!r}. {suggest(name, project.connection_names)}")

    def check(name: str) -> tuple[str, bool, str]:
        try:
            return name, True, _test(project.connection(name))
        except Exception as error:
            return name, False, explain(error)

    with ThreadPoolExecutor(_TESTED_AT_ONCE) as pool:
        rows = list(pool.map(check, names or project.connection_names))
    outcome = Outcome().table("connections", ("connection", "works", "finding"), rows)
    if failed := [name for name, works, _ in rows if not works]:
        outcome.fail(f"Not working: {', '.join(failed)}.")
    return outcome


def _test(connection: Connection) -> str:
    with contextlib.closing(connect(connection)) as connector:
        return connector.test()
