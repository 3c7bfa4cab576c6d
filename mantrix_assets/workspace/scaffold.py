"""Writes a working pipeline from a live catalog, or adds streams to one."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from mantrix_assets import quoting
from mantrix_assets.connectors.layouts import moves_on_edit
from mantrix_assets.connectors.source import Layout
from mantrix_assets.errors import ProjectError
from mantrix_assets.project.connections import connection_type
from mantrix_assets.project.declared import plain_name
from mantrix_assets.project.editing import YamlEdit, written
from mantrix_assets.project.pipeline import Pipeline
from mantrix_assets.project.project import Project
from mantrix_assets.sync.workbench import open_workbench
from mantrix_assets.workspace.catalog import read_catalog
from mantrix_assets.workspace.outcome import Outcome
from mantrix_assets.workspace.targets import counted

_SKELETON = """\
# yaml-language-server: $schema=../../.schemas/pipeline.json
schedule: {every_hours: 6}
active: false  # true starts the schedule
source:
"""


def new(
    project: Project,
    name: str,
    source: str | None = None,
    patterns: Sequence[str] = (),
    destination: str | None = None,
    schema: str | None = None,
    copy: bool = False,
    base: str | None = None,
    deletes: str | None = None,
    skip: Sequence[str] = (),
) -> Outcome:
    """Only adds: what the pipeline already declares, and drafts that exist, stay as they are."""
    project.check_editable()
    try:
        folder = project.folder / "pipelines" / plain_name(name)
    except ValueError as error:
        raise ProjectError(f"A pipeline: {error}.") from None
    old = project.pipeline(name) if name in project.pipeline_names else None
    if old:
        if source not in (None, old.source.connection) or not patterns:
            raise ProjectError(f"{name} exists. Name the streams of {old.source.connection} to add, as in 'public.*'.")
        source, base = old.source.connection, old.source.base
        edit = YamlEdit.of(folder / "pipeline.yaml", old.file.label)
    elif source:
        edit = YamlEdit(_SKELETON, name)
        for setting, value in (("connection", source), ("base", base)):
            if value:
                edit.put("source", setting, value=value)
    else:
        raise ProjectError("A new pipeline needs --source CONNECTION. `mantrix connection list` shows them.")
    with open_workbench(project) as bench:
        catalog = read_catalog(bench, source, base, patterns or ["*"], skip)
        with bench.session.cursor().connection as connection:
            found = connection.sql("SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'")
            keywords = {word for (word,) in found.fetchall()}
    outcome, staged = Outcome(), dict(old.staged_names) if old else {}
    added = {stream: layout for stream, layout in catalog.layouts.items() if stream not in staged}
    for stream in sorted(catalog.unreadable.keys() - staged.keys()):
        outcome.warn(f"{stream} is left out: {catalog.unreadable[stream]}")
    if not added:
        return outcome.info(f"{name} already has every such stream.") if old else outcome.fail("No stream is left.")
    own_cursor, rows = connection_type(project.connection(source).settings.type).has_own_cursor, []
    for stream, layout in added.items():
        settings, usual = _sync(layout, own_cursor), stream.replace(".", "__")
        staged[stream] = usual
        others = [each for other, each in staged.items() if other != stream]
        if layout.title or usual.lower() in map(str.lower, others):
            staged[stream] = settings["staged_as"] = _unused(layout.title or usual, others)
        edit.put("source", "streams", stream, value=settings)
        rows.append((stream, settings["sync"], settings.get("cursor"), ", ".join(layout.key)))
    files: dict[Path, str] = {}
    if place := _destination(old, destination):
        group, writes_to = place
        declared = old.destinations.get(group) if old else None
        models = [model for model in old.models if model.destination == group] if old else []
        schemas = (table.rpartition(".")[0] for model in models if (table := model.declared.table))
        schema = schema or next(schemas, name)
        removal = {"deletes": deletes} if deletes else {}
        if not declared:
            edit.put("destinations", group, "connection", value=writes_to)
        if copy and not (declared and declared.copies):
            edit.put("destinations", group, "copy", value={"schema": schema, **removal})
        has_schemas = "base" not in type(project.connection(writes_to).settings).model_fields
        taken = [model.name for model in models]
        for stream, layout in () if copy or (declared and declared.copies) else added.items():
            taken.append(model := _unused(layout.title or stream.rpartition(".")[2], taken))
            keyed = {"upsert_keys": list(layout.key), **removal} if layout.key else {}
            table = f"{schema}.{model}" if has_schemas and schema else model
            edit.put("destinations", group, "models", model, value={"table": table, **keyed})
            if not (draft := folder / group / f"{model}.sql").exists():
                files[draft] = _draft(staged[stream], layout, keywords)
    with written({folder / "pipeline.yaml": edit.text, **files}):
        Project(project.folder).pipeline(name)
    outcome.changed_project = True
    outcome.table("streams", ("stream", "sync", "cursor", "key"), rows, name)
    steps = [*([f"ddl {name} --apply"] if place else []), *([f"publish {name}"] if files else []), f"run {name}"]
    outcome.info(f"Added {counted(len(added), 'stream')} to pipelines/{name}/pipeline.yaml.")
    return outcome.info(f"Next: {', then '.join(f'`mantrix {step}`' for step in steps)}.")


def _destination(old: Pipeline | None, connection: str | None) -> tuple[str, str] | None:
    """The name of the destination that gets the new streams, and its connection."""
    known = [(name, each.connection) for name, each in (old.destinations if old else {}).items()]
    fitting = [each for each in known if connection is None or connection in each]
    if len(fitting) > 1:
        raise ProjectError(f"Say which gets the new streams: --destination {' or '.join(n for n, _ in fitting)}.")
    if fitting or connection is None:
        return next(iter(fitting), None)
    return _unused(connection, ["raw", *(name for name, _ in known)]), connection


def _sync(layout: Layout, own_cursor: bool) -> dict[str, Any]:
    """Incremental only where an edit cannot go unseen: a creation time or a serial number would miss it."""
    if layout.key and layout.incremental:
        if own_cursor:
            return {"sync": "incremental"}
        for cursor in layout.cursors[:1]:
            if layout.full_read_every is None or moves_on_edit(cursor):
                return {"sync": "incremental", "cursor": cursor}
    return {"sync": "full_table"}


def _unused(wish: str, taken: Collection[str]) -> str:
    stem = re.sub(r"[^a-z0-9_]+", "_", wish.lower()).strip("_")[:60] or "stream"
    used = {name.lower() for name in taken}
    return next(name for name in (stem, *(f"{stem}_{n}" for n in range(2, len(used) + 3))) if name not in used)


def _draft(staged: str, layout: Layout, keywords: Collection[str]) -> str:
    names = [column.name for column in layout.columns]
    spelled = [n if re.fullmatch(r"[a-z_][a-z0-9_]*", n) and n not in keywords else quoting.name(n) for n in names]
    # Jinja would take a brace in a name for its own.
    columns = "*" if any("{" in name or not name.isprintable() for name in names) else ",\n    ".join(spelled)
    return f"select\n    {columns}\nfrom {{{{ source('raw', {staged!r}) }}}}\n"
