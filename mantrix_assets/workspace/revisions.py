"""A model's published revisions: their history, their differences, and the way back to one."""

import difflib

from mantrix_assets.errors import ProjectError
from mantrix_assets.project.editing import write
from mantrix_assets.project.pipeline import Model
from mantrix_assets.project.project import Project, Target
from mantrix_assets.project.revisions import Revision
from mantrix_assets.workspace.outcome import Outcome
from mantrix_assets.workspace.release import publish_target
from mantrix_assets.workspace.targets import each_target, one_model


def history(project: Project, target: str = "") -> Outcome:
    outcome, rows = Outcome(), []
    for model in _drafted(project, target, outcome):
        numbers = model.revisions.numbers()
        for number in reversed(numbers):
            try:
                revision = model.revisions.get(number)
            except ProjectError as error:
                outcome.fail(str(error))
                continue
            refs = ", ".join(f"{name} {frozen}" for name, frozen in revision.refs.items())
            rows.append((model.path, number, number == numbers[-1], revision.published_at, refs, revision.note))
    if outcome.ok and not rows:
        outcome.info("Nothing has been published yet.")
    return outcome.table("revisions", ("model", "revision", "live", "published", "refs", "note"), rows)


def diff(project: Project, target: str = "", old: int | None = None, new: int | None = None) -> Outcome:
    """From the live revision, or `old`, to the draft, or `new`."""
    outcome = Outcome()
    numbered = old is not None or new is not None
    for model in [one_model(project, target)] if numbered else _drafted(project, target, outcome):
        try:
            before = model.live if old is None else _revision(model, old)
            after = None if new is None else _revision(model, new)
            lines = difflib.unified_diff(
                _lines(before.draft if before else ""),
                _lines(after.draft if after else model.draft()),
                model.revisions.label(before.number) if before else "nothing published",
                model.revisions.label(after.number) if after else model.draft_label,
                lineterm="",
            )
        except ProjectError as error:
            outcome.fail(str(error))
            continue
        if text := "\n".join(lines):
            outcome.listing("diff", text)
        if before and after and (before.refs, before.dialect) != (after.refs, after.dialect):
            outcome.info(f"Revision {before.number} is {_basis(before)}; revision {after.number} is {_basis(after)}.")
    return outcome if outcome.listings or outcome.messages else outcome.info("There are no differences.")


def rollback(project: Project, target: str, to: int | None = None, note: str = "") -> Outcome:
    """Publishes an earlier revision's SQL, by default that of the one before the live one."""
    project.check_editable()
    model = one_model(project, target)
    numbers, live = model.revisions.numbers(), model.live
    if live is None or (to is None and len(numbers) < 2):
        raise ProjectError(f"{model.path} has no earlier revision to go back to.")
    old = _revision(model, numbers[-2] if to is None else to)
    if old.dialect != model.declared.dialect:
        raise model.error(f"revision {old.number} is {old.dialect} SQL. Set `dialect: {old.dialect}` first.", "dialect")
    if _lines(old.draft) == _lines(live.draft):
        return Outcome().fail(
            f"Revision {old.number} has the same SQL as the live revision {live.number}. "
            "Choose another with --to, or roll back the model that it refs."
        )
    has_edits = model.draft_path.exists() and _lines(model.draft()) != _lines(live.draft)
    note = note or f"Rollback to revision {old.number}"
    outcome = publish_target(project, Target(model.pipeline, (), (model,)), note, {model.path: old.draft})
    if not outcome.ok:
        return outcome
    if has_edits:
        outcome.warn(f"{model.draft_label} has unpublished edits, so it was left as it is.")
    else:
        # Otherwise the next publish of the pipeline would bring back what was just withdrawn.
        write(model.draft_path, f"{old.draft}\n".encode())
    if (new := model.revisions.live()) and new.refs != old.refs:
        outcome.warn(f"Revision {old.number} was {_basis(old)}; the new revision is {_basis(new)}.")
    return outcome


def _drafted(project: Project, target: str, outcome: Outcome) -> list[Model]:
    return [model for each in each_target(project, target, outcome) for model in each.models if not model.copied]


def _revision(model: Model, number: int) -> Revision:
    if number not in (numbers := model.revisions.numbers()):
        known = f"It has {numbers[0]} to {numbers[-1]}." if numbers else "It was never published."
        raise ProjectError(f"{model.path} has no revision {number}. {known}")
    return model.revisions.get(number)


def _lines(draft: str) -> list[str]:
    return [line.rstrip() for line in draft.rstrip().split("\n")] if draft.strip() else []


def _basis(revision: Revision) -> str:
    refs = ", ".join(f"revision {number} of {name}" for name, number in revision.refs.items())
    return f"{revision.dialect} SQL{f' on {refs}' if refs else ''}"
