"""The `mantrix` command. Each subcommand imports what it needs when it runs, so that `--help` answers at once."""

from mantrix_assets.cli import connections, pipelines, projects, runs  # noqa: F401
from mantrix_assets.cli.command import main

__all__ = ["main"]
