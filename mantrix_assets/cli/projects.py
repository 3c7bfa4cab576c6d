"""Commands for a project as a whole."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mantrix_assets.cli.command import action, main, target

if TYPE_CHECKING:
    from mantrix_assets.project.project import Project
    from mantrix_assets.workspace.outcome import Outcome


@main.command()
@action
def demo(project: Project) -> Outcome:
    """Build a small shop in DuckDB files, sync it, change it and sync again."""
    from mantrix_assets.demo import run_demo

    return run_demo(project)


@main.command()
@click.argument("folder", required=False, type=click.Path(file_okay=False, path_type=Path))
@action
def init(project: Project, folder: Path | None) -> Outcome:
    """Start a project. Files that exist are kept."""
    from mantrix_assets.project.project import Project
    from mantrix_assets.workspace.init import init

    return init(Project(folder) if folder else project)


@main.command()
@click.argument("file", type=click.Choice(["pipeline", "connections"]), default="pipeline")
@action
def schema(project: Project, file: str) -> Outcome:
    """Print the JSON Schema of a project file, for editors."""
    from mantrix_assets.workspace.outcome import Outcome
    from mantrix_assets.workspace.schema import json_schema

    return Outcome().listing("json", json_schema(file))


@main.group()
def github() -> None:
    """Review changes as pull requests."""


@github.command()
@target()
@click.option("--title", default="", help="The title of the commit and the pull request.")
@click.option("--base", help="The branch to merge into; by default the repository's own.")
@action
def push(project: Project, **options: Any) -> Outcome:
    """Validate, commit to a new branch and open a pull request."""
    from mantrix_assets.workspace.github import push

    return push(project, **options)


@github.command()
@click.argument("branch", required=False)
@action
def pull(project: Project, **options: Any) -> Outcome:
    """Validate a branch's latest commit, then take its changes."""
    from mantrix_assets.workspace.github import pull

    return pull(project, **options)
