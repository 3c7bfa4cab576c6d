"""Commands that take a pipeline from its first draft to its published revisions."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from mantrix_assets.cli.command import action, complete_connections, main, target

if TYPE_CHECKING:
    from mantrix_assets.project.project import Project
    from mantrix_assets.workspace.outcome import Outcome


@main.command()
@click.argument("name")
@click.argument("patterns", nargs=-1)
@click.option("--source", metavar="CONNECTION", shell_complete=complete_connections, help="The connection to read.")
@click.option(
    "--destination", metavar="CONNECTION", shell_complete=complete_connections, help="The connection to write to."
)
@click.option("--schema", help="The schema of the tables; by default NAME.")
@click.option("--copy", is_flag=True, help="Copy the streams as they are, with no SQL files.")
@click.option("--deletes", type=click.Choice(["keep", "delete"]), help="What happens to rows that leave the source.")
@click.option("--skip", multiple=True, metavar="PATTERN", help="Leave out these streams.")
@click.option("--base", help="The Airtable base.")
@action
def new(project: Project, **options: Any) -> Outcome:
    """Write a pipeline for streams such as 'public.*', or add them to one."""
    from mantrix_assets.workspace.scaffold import new

    return new(project, **options)


@main.command()
@target()
@click.option("--require-published", is_flag=True, help="Fail on a draft that is not published.")
@action
def validate(project: Project, **options: Any) -> Outcome:
    """Check drafts against the live source and tables."""
    from mantrix_assets.orchestration.overview import validate

    return validate(project, **options)


@main.command()
@target(required=True)
@click.option("--rows", type=click.IntRange(1, 10_000), default=20, help="How many rows to show.")
@click.option("--full", is_flag=True, help="Read the whole source now, and compare the whole table.")
@action
def preview(project: Project, **options: Any) -> Outcome:
    """Show a stream's or a draft's rows, and what a run would write."""
    from mantrix_assets.cli.display import showing_progress
    from mantrix_assets.workspace.preview import preview

    with showing_progress() as report:
        return preview(project, report=report, **options)


@main.command()
@target()
@click.option("--note", default="", help="Kept with the revision.")
@action
def publish(project: Project, **options: Any) -> Outcome:
    """Validate changed drafts, and freeze them as revisions."""
    from mantrix_assets.workspace.release import publish

    return publish(project, **options)


@main.command()
@target()
@action
def history(project: Project, **options: Any) -> Outcome:
    """List the published revisions."""
    from mantrix_assets.workspace.revisions import history

    return history(project, **options)


@main.command()
@target()
@click.option("--from", "old", type=int, help="A revision; by default the live one.")
@click.option("--to", "new", type=int, help="A revision; by default the draft.")
@action
def diff(project: Project, **options: Any) -> Outcome:
    """Show how drafts, or two revisions, differ."""
    from mantrix_assets.workspace.revisions import diff

    return diff(project, **options)


@main.command()
@target(required=True)
@click.option("--to", type=int, help="The revision; by default the one before the live one.")
@click.option("--note", default="", help="Kept with the revision.")
@action
def rollback(project: Project, **options: Any) -> Outcome:
    """Publish a model's earlier SQL as a new revision."""
    from mantrix_assets.workspace.revisions import rollback

    return rollback(project, **options)


@main.command()
@target()
@click.option("--apply", is_flag=True, help="Run the statements.")
@click.option("--check", is_flag=True, help="Fail if any statement is needed.")
@action
def ddl(project: Project, **options: Any) -> Outcome:
    """Print the CREATE and ALTER statements that tables need."""
    from mantrix_assets.workspace.tables import ddl

    return ddl(project, **options)
