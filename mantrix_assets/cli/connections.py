"""Commands for connections and their catalogs."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

from mantrix_assets.cli.command import action, complete_connections, main

if TYPE_CHECKING:
    from mantrix_assets.project.project import Project
    from mantrix_assets.workspace.outcome import Outcome


@main.group()
def connection() -> None:
    """Add, list and test connections."""


@connection.command()
@click.argument("name")
@click.argument("type")
@click.option("--set", "pairs", multiple=True, metavar="NAME=VALUE", help="A setting, such as path or base_url.")
@click.option("--env", metavar="VARIABLE", help="Take the secret from this variable at each use; store nothing.")
@click.option("--stdin", is_flag=True, help="Read the secret from standard input.")
@click.option("--test/--no-test", "check", default=True, help="Connect before saving.")
@click.option("--replace", is_flag=True, help="Replace a connection of this name.")
@action
def add(project: Project, type: str, pairs: tuple[str, ...], stdin: bool, **options: Any) -> Outcome:
    """Test a connection and save it, with its URL or token encrypted.

    TYPE is postgres, mysql, mongodb, duckdb, airtable, notion, strapi, stripe, hubspot or asana.
    """
    from mantrix_assets.workspace.connections import add_connection, secret_field

    if not all("=" in pair for pair in pairs):
        raise click.UsageError("--set takes NAME=VALUE.")
    settings, secret = dict(pair.split("=", 1) for pair in pairs), None
    if stdin:
        secret = sys.stdin.read()
    elif (field := secret_field(type)) and not options["env"] and sys.stdin.isatty():
        secret = click.prompt(f"The {field} (not shown)", hide_input=True, err=True)
    return add_connection(project, type=type, settings=settings, secret=secret, **options)


@connection.command("list")
@action
def list_all(project: Project, **options: Any) -> Outcome:
    """List the connections, without connecting."""
    from mantrix_assets.workspace.connections import list_connections

    return list_connections(project, **options)


@connection.command()
@click.argument("names", nargs=-1, shell_complete=complete_connections)
@action
def test(project: Project, **options: Any) -> Outcome:
    """Connect, and show what each account may do."""
    from mantrix_assets.workspace.connections import check_connections

    return check_connections(project, **options)


@main.command()
@click.argument("connection", shell_complete=complete_connections)
@click.argument("patterns", nargs=-1)
@click.option("--base", help="The Airtable base.")
@action
def discover(project: Project, **options: Any) -> Outcome:
    """List a source's streams, keys and cursors; with PATTERNS, fields too."""
    from mantrix_assets.workspace.catalog import discover

    return discover(project, **options)
