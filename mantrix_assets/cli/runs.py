"""Commands that run pipelines and report on them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from mantrix_assets.cli.command import action, main, target
from mantrix_assets.errors import MantrixError

if TYPE_CHECKING:
    from mantrix_assets.project.project import Project
    from mantrix_assets.workspace.outcome import Outcome


@main.command()
@target()
@click.option("--force", is_flag=True, help="Allow removals that a run would refuse.")
@action
def run(project: Project, target: str, force: bool) -> Outcome:
    """Read the streams that a target needs, and deliver its models."""
    from mantrix_assets.cli.display import showing_progress
    from mantrix_assets.orchestration.launch import run_target
    from mantrix_assets.orchestration.overview import run_outcome
    from mantrix_assets.workspace.outcome import Outcome
    from mantrix_assets.workspace.targets import run_order

    outcome = Outcome()
    with showing_progress() as report:
        for each in run_order(project, target, outcome):
            try:
                launched = run_target(project, each, force, report)
            except MantrixError as error:
                outcome.fail(str(error))
                continue
            own = run_outcome(launched.result)
            for problem in launched.errors if own.ok else ():
                own.fail(problem)
            outcome.include(own).info(f"Run {launched.run_id[:8]} of {each.pipeline.name} has ended.")
    return outcome


@main.command()
@target()
@click.option("--limit", type=click.IntRange(1), default=20, help="How many runs to list.")
@click.option("--id", "run_id", help="Show one run, by the start of its id.")
@action
def runs(project: Project, **options: Any) -> Outcome:
    """List the runs, wherever they were started."""
    from mantrix_assets.orchestration.overview import runs

    return runs(project, **options)


@main.command()
@target()
@action
def status(project: Project, target: str) -> Outcome:
    """Show streams, revisions, drafts, checkpoints, and the last and next run."""
    from mantrix_assets.orchestration.overview import activity_of
    from mantrix_assets.workspace.status import status

    # Opening the run history would leave files in a folder that is no project.
    project.targets(target)
    return status(project, target, activity_of(project))


@main.command()
@target(required=True)
@click.option("--force", is_flag=True, help="Also drop mirrors that hold rows which the source has purged.")
@action
def reset(project: Project, **options: Any) -> Outcome:
    """Forget mirrors and checkpoints. No table is changed."""
    from mantrix_assets.cli.display import showing_progress
    from mantrix_assets.workspace.reset import reset

    with showing_progress() as report:
        return reset(project, report=report, **options)


@main.command()
@click.option("--port", type=click.IntRange(1, 65535), default=3000, show_default=True)
@action
def ui(project: Project, port: int) -> Outcome:
    """Serve Dagster's UI, and run schedules, on this machine."""
    from mantrix_assets.orchestration.instance import serve_ui

    project.targets("")
    click.echo(f"Starting Dagster at http://127.0.0.1:{port}. Ctrl-C stops it.", err=True)
    serve_ui(project, port)
