"""Forgets mirrors and checkpoints, so that the next run reads and compares in full."""

from mantrix_assets.project.pipeline import Pipeline
from mantrix_assets.project.project import Project
from mantrix_assets.staging.state import Checkpoint
from mantrix_assets.staging.store import DamagedError
from mantrix_assets.sync.results import Reporter
from mantrix_assets.sync.streams import load_mirror
from mantrix_assets.sync.workbench import Workbench, open_workbench
from mantrix_assets.workspace.outcome import Outcome
from mantrix_assets.workspace.targets import counted


def reset(project: Project, target: str, force: bool = False, report: Reporter | None = None) -> Outcome:
    chosen, outcome = project.target(target), Outcome()
    pipeline = chosen.pipeline
    with open_workbench(project, report) as bench, bench.locked([pipeline.name]):
        for stream in () if force else chosen.streams:
            if loss := _possible_loss(bench, pipeline, stream):
                outcome.fail(f"{pipeline.name}/raw/{stream}: {loss}.")
        if not outcome.ok:
            return outcome.fail("Nothing was reset. Name a narrower target, or give those rows up with --force.")
        for stream in chosen.streams:
            bench.stream_slot(pipeline, stream).clear()
        for model in chosen.models:
            slot = bench.model_slot(model)
            Checkpoint.load(slot).forgotten().save(slot)
    return outcome.info(
        f"Reset {counted(len(chosen.streams), 'stream')} and {counted(len(chosen.models), 'model')}. "
        "No table was changed; the next run reads those streams, and compares those models, in full."
    )


def _possible_loss(bench: Workbench, pipeline: Pipeline, stream: str) -> str | None:
    try:
        mirror = load_mirror(bench, pipeline, stream)
    except DamagedError as error:
        return f"{error}, and the mirror may hold rows that the source has purged"
    if mirror and mirror.manifest.keeps_deleted:
        return "its mirror keeps rows that the source has purged, and they cannot be read again"
    return None
