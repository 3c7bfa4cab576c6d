"""What all subcommands share: the environment, errors, exit codes, `--json` and completion."""

import contextlib
import functools
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from mantrix_assets.errors import MantrixError, explain

if TYPE_CHECKING:
    from mantrix_assets.project.project import Project
    from mantrix_assets.workspace.outcome import Outcome

INTERRUPTED = 130


class _Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        # An error about a misplaced argument would quote it, password and all.
        if not ctx.resilient_parsing and any(re.search(r"://[^/\s:]*:\S+@", each) for each in args):
            raise click.UsageError(
                "An argument holds a URL with a password. Leave it out: `mantrix connection add NAME TYPE` asks for "
                "the URL, or takes the name of its variable, without a $, as --env NAME."
            )
        return super().parse_args(ctx, args)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="mantrix")
def main() -> None:
    """ELT pipelines in YAML and plain SQL, run by Dagster.

    A TARGET is PIPELINE, PIPELINE/DESTINATION, PIPELINE/DESTINATION/MODEL or PIPELINE/raw/STREAM.
    """


def open_project() -> "Project":
    from dotenv import load_dotenv

    from mantrix_assets.memory import spare_the_collector
    from mantrix_assets.project.project import Project

    spare_the_collector()
    try:
        load_dotenv(Path(".env"), encoding="utf-8-sig")
    except ValueError:
        raise MantrixError(".env: is not UTF-8 text. Save it as UTF-8.") from None
    return Project()


def action(body: Callable[..., "Outcome"]) -> Callable[..., None]:
    """Gives `body` the project, and shows its outcome."""

    @click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
    @functools.wraps(body)
    def command(as_json: bool, **arguments: Any) -> None:
        from mantrix_assets.cli.display import show
        from mantrix_assets.workspace.outcome import Outcome

        try:
            outcome = body(open_project(), **arguments)
        except (MantrixError, OSError) as error:
            outcome = Outcome().fail(explain(error))
        except KeyboardInterrupt:
            click.echo("Cancelled.", err=True)
            sys.exit(INTERRUPTED)
        except (click.ClickException, click.Abort):
            raise
        except Exception as error:
            # The usual traceback would print the error's text, and any secret in it.
            import traceback

            frames = "".join(traceback.format_tb(error.__traceback__))
            outcome = Outcome().fail(
                f"A fault in Mantrix. Please report it with these lines.\n{frames}{explain(error)}"
            )
        show(outcome, as_json)
        sys.exit(0 if outcome.ok else 1)

    return command


def target(required: bool = False) -> Callable[[Any], Any]:
    default: dict[str, Any] = {} if required else {"default": ""}
    return click.argument("target", shell_complete=_targets, **default)


def complete_connections(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    with contextlib.suppress(MantrixError):
        return [name for name in open_project().connection_names if name.startswith(typed)]
    return []


def _targets(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    paths = []
    with contextlib.suppress(MantrixError):
        for pipeline in open_project().pipelines()[0]:
            paths += [pipeline.name, *(f"{pipeline.name}/{name}" for name in ("raw", *pipeline.destinations))]
            paths += [f"{pipeline.name}/raw/{name}" for name in pipeline.staged_names.values()]
            paths += [model.path for model in pipeline.models]
    return [path for path in paths if path.startswith(typed) and path.count("/") == typed.count("/")]
