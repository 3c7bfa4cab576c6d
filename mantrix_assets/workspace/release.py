"""Saves, validates and publishes drafts."""

from collections.abc import Sequence

from mantrix_assets.errors import ProjectError
from mantrix_assets.project.editing import write
from mantrix_assets.project.pipeline import Pipeline
from mantrix_assets.project.project import Project, Target
from mantrix_assets.project.yaml_files import MAX_BYTES
from mantrix_assets.sync import release
from mantrix_assets.sync.release import Verdict
from mantrix_assets.workspace.activity import ActivityOf
from mantrix_assets.workspace.outcome import Outcome
from mantrix_assets.workspace.targets import counted, each_target, one_model

_MOST_DETAILED = 3
"""Columns are shown for a target of up to this many models."""


def save_draft(project: Project, target: str, sql: str) -> Outcome:
    project.check_editable()
    model = one_model(project, target)
    write(model.draft_path, f"{_tidied(sql)}\n".encode())
    return Outcome(changed_project=True).info(f"Saved {model.draft_label}. Runs ignore it until it is published.")


def validate(
    project: Project,
    target: str = "",
    require_published: bool = False,
    sql: str | None = None,
    activity: ActivityOf | None = None,
) -> Outcome:
    """Lists all that is not ready. `sql` stands in for the draft of a single model."""
    outcome, verdicts = Outcome(), list[Verdict]()
    drafts = stand_in(project, target, sql)
    targets = each_target(project, target, outcome)
    for name in () if target else project.connection_names:
        try:
            project.connection(name)
        except ProjectError as error:
            outcome.fail(str(error))
    try:
        _ = project.has_alerts and project.alerts
    except ProjectError as error:
        outcome.fail(str(error))
    for each in targets:
        verdicts += release.validate(project, each, drafts)
        if each.streams and len(each.models) == len(each.pipeline.models):
            _check_pipeline(each.pipeline, activity, outcome)
    # A stream that several pipelines read was judged once for each.
    verdicts = list({verdict.path: verdict for verdict in verdicts}.values())
    _describe(verdicts, outcome)
    for verdict in verdicts:
        if verdict.unpublished:
            state = f"differs from revision {verdict.live}" if verdict.live else "was never published, so runs skip it"
            text = f"{verdict.path}: {state}. Run `mantrix publish {verdict.path}`."
            (outcome.fail if require_published else outcome.warn)(text)
    if outcome.ok and verdicts:
        outcome.info(f"{target or 'The project'} is valid.")
    return outcome


def publish(project: Project, target: str = "", note: str = "", sql: str | None = None) -> Outcome:
    """Each pipeline is published whole or not at all. `sql` also becomes the draft, if it is valid."""
    project.check_editable()
    outcome, drafts = Outcome(), stand_in(project, target, sql)
    for each in each_target(project, target, outcome):
        outcome.include(publish_target(project, each, note, drafts))
    if sql is not None and outcome.ok:
        outcome.changed_project |= save_draft(project, target, sql).changed_project
    return outcome


def publish_target(project: Project, target: Target, note: str, drafts: dict[str, str]) -> Outcome:
    outcome, name = Outcome(), target.pipeline.name
    verdicts = release.publish(project, target, note, drafts)
    _report(verdicts, outcome)
    if not outcome.ok:
        return outcome.fail(f"Nothing of {name} was published.")
    if not (added := [(each.path, each.live) for each in verdicts if each.unpublished]):
        return outcome.info(f"Nothing to publish in {name}: no draft has changed.")
    outcome.changed_project = True
    outcome.table("published", ("model", "revision"), added, name)
    return outcome.info(f"Published {counted(len(added), 'revision')}. Deliver with `mantrix run {name}`.")


def stand_in(project: Project, target: str, sql: str | None) -> dict[str, str]:
    return {} if sql is None else {one_model(project, target).path: _tidied(sql)}


def _tidied(sql: str) -> str:
    """As it would be read from a file."""
    if not sql.strip() or "\0" in sql or len(sql.encode(errors="replace")) >= MAX_BYTES:
        raise ProjectError(f"The SQL must be one SELECT, as text of less than {MAX_BYTES // 2**20} MB.")
    return sql.replace("\r\n", "\n").replace("\r", "\n").rstrip()


def _report(verdicts: Sequence[Verdict], outcome: Outcome) -> None:
    """One cause, such as a source that is down, is told once."""
    for say, findings in (
        (outcome.warn, [(each.path, text) for each in verdicts for text in each.warnings]),
        (outcome.fail, [(each.path, each.error) for each in verdicts if each.error]),
    ):
        paths: dict[str, list[str]] = {}
        for path, text in findings:
            paths.setdefault(text, []).append(path)
        for text, (first, *others) in paths.items():
            subject = f"{first} and {len(others)} more" if others else first
            say(text if text.startswith("pipelines/") and not others else f"{subject}: {text}")


def _describe(verdicts: Sequence[Verdict], outcome: Outcome) -> None:
    def draft(verdict: Verdict) -> str:
        return "unpublished" if verdict.unpublished else ""

    rows = [(each.path, not each.error, each.live or None, draft(each)) for each in verdicts]
    outcome.table("readiness", ("target", "valid", "revision", "draft"), rows)
    if len(detailed := [each for each in verdicts if each.columns]) <= _MOST_DETAILED:
        for each in detailed:
            outcome.table("columns", ("column", "type", "table column", "table type"), each.columns, each.path)
    _report(verdicts, outcome)


def _check_pipeline(pipeline: Pipeline, activity: ActivityOf | None, outcome: Outcome) -> None:
    declared = pipeline.declared
    scheduled = (
        declared.schedule or declared.on_new_rows or any(each.schedule for each in pipeline.destinations.values())
    )
    if declared.active and not scheduled:
        outcome.warn(str(pipeline.file.error(("active",), "is active, but has no schedule. Add `schedule`.")))
    elif declared.active and activity and not activity(pipeline).has_succeeded:
        outcome.warn(
            f"{pipeline.name}: its schedule is active, but no run has succeeded here yet. "
            f"Try `mantrix run {pipeline.name}` first."
        )
    drafts = {model.draft_path for model in pipeline.models if not model.copied}
    for path in sorted(set(pipeline.folder.glob("*/*.sql")) - drafts):
        outcome.warn(
            f"{pipeline.label}/{path.parent.name}/{path.name}: belongs to no model. "
            f"Add {path.stem} to the destination's `models` in pipeline.yaml, or remove the file."
        )
