"""The workspace's actions as jobs, which show their results as tables in the run's log."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import dagster as dg

from mantrix_assets.errors import explain
from mantrix_assets.orchestration.metadata import outcome_metadata
from mantrix_assets.orchestration.overview import activity_of
from mantrix_assets.project.project import Project
from mantrix_assets.workspace.outcome import Outcome

_BLANKS: dict[Any, Any] = {str: "", int: 0, bool: False}


@dataclass(frozen=True)
class _Action:
    function: str
    """Imported when the job runs, since it brings in the engine."""
    description: str
    settings: dict[str, dg.Field]
    required: tuple[str, ...] = ()
    edits: bool = False
    extra: Callable[[Project, dg.DagsterInstance], dict[str, Any]] = lambda project, instance: {}


def _setting(kind: Any, description: str) -> dg.Field:
    """Every setting has a blank default, so that the launchpad lists them all. A blank is not passed on."""
    blank = [] if isinstance(kind, list) else {} if isinstance(kind, dict) else _BLANKS[kind]
    return dg.Field(kind, default_value=blank, description=description)


_TARGET = _setting(str, "PIPELINE, PIPELINE/DESTINATION or PIPELINE/DESTINATION/MODEL.")
_ONE = _setting(str, "PIPELINE/DESTINATION/MODEL, or PIPELINE/raw/STREAM.")
_MODEL = _setting(str, "PIPELINE/DESTINATION/MODEL.")
_SQL = _setting(str, "SQL to use in place of the model's draft.")
_NOTE = _setting(str, "Kept with the revision.")
_BASE = _setting(str, "The Airtable base.")
_PATTERNS = _setting([str], "Streams, where * stands for any text.")

ACTIONS = {
    "connection_list": _Action("workspace.connections:list_connections", "Lists the connections.", {}),
    "connection_test": _Action(
        "workspace.connections:check_connections",
        "Connects, and says what each account may do.",
        {"names": _setting([str], "Empty for all connections.")},
    ),
    "connection_add": _Action(
        "workspace.connections:add_connection",
        "Adds a connection whose secret is in the environment. Never enter a secret here: run config is stored.",
        {
            "name": _setting(str, "What pipelines call it."),
            "type": _setting(str, "Such as postgres, mysql or stripe."),
            "env": _setting(str, "The name of the variable that holds its URL or token."),
            "settings": _setting({str: str}, "Other settings, such as a DuckDB file's path."),
            "replace": _setting(bool, "Replace a connection of that name."),
        },
        required=("name", "type"),
        edits=True,
    ),
    "discover": _Action(
        "workspace.catalog:discover",
        "Lists a connection's streams with their keys and cursor candidates; with patterns, their fields too.",
        {"connection": _setting(str, "Its name."), "patterns": _PATTERNS, "base": _BASE},
        required=("connection",),
    ),
    "new": _Action(
        "workspace.scaffold:new",
        "Writes a pipeline from the source's catalog, or adds new streams to one.",
        {
            "name": _setting(str, "The pipeline."),
            "source": _setting(str, "The connection to read."),
            "patterns": _PATTERNS,
            "destination": _setting(str, "The connection to write."),
            "schema": _setting(str, "The destination's schema."),
            "copy": _setting(bool, "Copy the streams as they are, with no SQL files."),
            "deletes": _setting(str, "For rows that leave a stream: keep or delete."),
            "skip": _setting([str], "Streams to leave out."),
            "base": _BASE,
        },
        required=("name",),
        edits=True,
    ),
    "draft": _Action(
        "workspace.release:save_draft",
        "Saves a model's draft. Runs do not use it until it is published.",
        {"target": _MODEL, "sql": _setting(str, "The model's SELECT.")},
        required=("target", "sql"),
        edits=True,
    ),
    "validate": _Action(
        "orchestration.overview:validate",
        "Lists everything that is not ready.",
        {"target": _TARGET, "sql": _SQL, "require_published": _setting(bool, "Fail on an unpublished draft.")},
        extra=lambda project, instance: {"instance": instance},
    ),
    "preview": _Action(
        "workspace.preview:preview",
        "Shows a draft's rows and what a run would change, or a stream's rows. It writes nothing.",
        {
            "target": _ONE,
            "sql": _SQL,
            "rows": dg.Field(int, default_value=20, description="How many rows to show."),
            "full": _setting(bool, "Take as long as it must to be fresh and complete."),
        },
        required=("target",),
    ),
    "publish": _Action(
        "workspace.release:publish",
        "Validates, then freezes every changed draft as a new revision.",
        {"target": _TARGET, "sql": _SQL, "note": _NOTE},
        required=("target",),
        edits=True,
    ),
    "history": _Action("workspace.revisions:history", "Lists the published revisions.", {"target": _TARGET}),
    "diff": _Action(
        "workspace.revisions:diff",
        "Compares the live revision with the draft, or two revisions.",
        {
            "target": _TARGET,
            "old": _setting(int, "A revision; 0 for the live one."),
            "new": _setting(int, "A revision; 0 for the draft."),
        },
    ),
    "rollback": _Action(
        "workspace.revisions:rollback",
        "Publishes an earlier revision's SQL as a new revision.",
        {"target": _MODEL, "to": _setting(int, "A revision; 0 for the one before the live one."), "note": _NOTE},
        required=("target",),
        edits=True,
    ),
    "ddl": _Action(
        "workspace.tables:ddl",
        "Shows the CREATE or ALTER statements that the models' tables need.",
        {
            "target": _TARGET,
            "apply": _setting(bool, "Run them."),
            "check": _setting(bool, "Fail if any is needed."),
        },
    ),
    "status": _Action(
        "workspace.status:status",
        "Shows streams, revisions, drafts, checkpoints, and the last and next run.",
        {"target": _TARGET},
        extra=lambda project, instance: {"activity": activity_of(project, instance)},
    ),
    "runs": _Action(
        "orchestration.overview:runs",
        "Lists run records.",
        {
            "target": _setting(str, "A pipeline."),
            "limit": dg.Field(int, default_value=20, description="How many runs to list."),
            "run_id": _setting(str, "The start of one run's id, to see its assets."),
        },
        extra=lambda project, instance: {"instance": instance},
    ),
    "reset": _Action(
        "workspace.reset:reset",
        "Forgets checkpoints, so that the next run reads and compares in full.",
        {"target": _TARGET, "force": _setting(bool, "Also give up rows that only `keep_deleted` has kept.")},
        required=("target",),
    ),
    "github_push": _Action(
        "workspace.github:push",
        "Validates, then opens a pull request with the pipeline's files.",
        {
            "target": _TARGET,
            "title": _setting(str, "Of the pull request."),
            "base": _setting(str, "The branch to merge into."),
        },
        edits=True,
    ),
    "github_pull": _Action(
        "workspace.github:pull",
        "Validates a branch, then takes its changes.",
        {"branch": _setting(str, "Empty for the default one.")},
        edits=True,
    ),
}


def action_jobs(project: Project) -> list[dg.JobDefinition]:
    return [_job(project, name, each) for name, each in ACTIONS.items() if not (each.edits and project.read_only)]


def _job(project: Project, name: str, action: _Action) -> dg.JobDefinition:
    @dg.op(name=f"mantrix_action_{name}", config_schema=action.settings, out=dg.Out(dg.Nothing))
    def act(context: dg.OpExecutionContext) -> None:
        outcome = _perform(Project(project.folder), action, context)
        if outcome.changed_project:
            _reload(context, outcome)
        if not outcome.ok:
            raise dg.Failure("\n".join(outcome.errors), outcome_metadata(outcome), allow_retries=False)
        context.add_output_metadata(outcome_metadata(outcome))

    @dg.job(
        name=f"mantrix_{name}",
        description=action.description,
        # The settings then stand alone in the launchpad, with no nesting around them.
        config=dg.ConfigMapping(lambda settings: {"ops": {act.name: {"config": settings}}}, action.settings),
        executor_def=dg.in_process_executor,
    )
    def job() -> None:
        act()

    return job


def _perform(project: Project, action: _Action, context: dg.OpExecutionContext) -> Outcome:
    given = {name: value for name, value in context.op_config.items() if value}
    if missing := [name for name in action.required if name not in given]:
        return Outcome().fail(f"Set `{missing[0]}` in the launchpad. {action.settings[missing[0]].description}")
    try:
        function: Callable[..., Outcome] = pkgutil.resolve_name(f"mantrix_assets.{action.function}")
        return function(project, **given, **action.extra(project, context.instance))
    except Exception as error:
        return Outcome().fail(explain(error))


def _reload(context: dg.OpExecutionContext, outcome: Outcome) -> None:
    """Asks the code server that launched this run, so no address of the UI has to be configured."""
    if (origin := context.run.remote_job_origin) is None:
        return
    try:
        origin.repository_origin.code_location_origin.reload_location(context.instance).cleanup()
    except Exception as error:
        outcome.warn(f"The code location was not reloaded. Press Reload definitions. {explain(error)}")
