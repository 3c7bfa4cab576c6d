"""Outcomes and progress on a terminal. Tables and listings go to standard output, messages to standard error."""

import contextlib
import io
import json
import re
import sys
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING

import click
from rich import box, progress
from rich.console import Console
from rich.measure import Measurement
from rich.table import Table as Grid
from rich.text import Text

from mantrix_assets.workspace.outcome import Cell, Outcome, Table

if TYPE_CHECKING:
    from mantrix_assets.sync.results import Progress, Reporter

_LABELS = {"info": "", "warning": click.style("Warning: ", fg="yellow"), "error": click.style("Error: ", fg="red")}
_UNLIMITED = 100_000
_GAP = 3
_FOLDED_WORD = 20
"""A longer word, such as a path or a JSON value, is still readable when a column folds it."""


def show(outcome: Outcome, as_json: bool) -> None:
    if as_json:
        click.echo(json.dumps(outcome.as_json(), indent=2))
        return
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED)
    for table in outcome.tables:
        if table.rows:
            _print_table(console, table)
    for listing in outcome.listings:
        click.echo(_inert(listing.text))
    for message in outcome.messages:
        click.echo(_LABELS[message.level] + _inert(message.text), err=True)


def _print_table(console: Console, table: Table) -> None:
    console.print(Text(_inert(table.title), "bold"))
    is_data = table.name.startswith("rows")
    names = [Text(_inert(name)) for name in table.columns]
    rows = [[_cell(value, is_data) for value in row] for row in table.rows]
    longest_words = (
        max(Measurement.get(console, console.options, cell).minimum for cell in column)
        for column in zip(names, *rows, strict=True)
    )
    if sum(min(each, _FOLDED_WORD) for each in longest_words) + _GAP * (len(names) - 1) > console.width:
        # Columns would break their words, so each row becomes a paragraph.
        for row in rows:
            pairs = zip(names, row, strict=True)
            cells = (Text.assemble((f"{name}=", "dim"), cell) for name, cell in pairs if cell or is_data)
            console.print(Text("\n" if is_data else " " * _GAP).join(cells), end="\n\n")
        return
    grid = Grid(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(names):
        numeric = any(type(row[index]) in (int, float) for row in table.rows)
        grid.add_column(name, justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        grid.add_row(*row)
    console.print(grid)
    console.print()


def _cell(value: Cell, is_data: bool) -> Text:
    if value is None:
        return Text("NULL" if is_data else "", "dim")
    if isinstance(value, bool):
        return Text(str(value).lower() if is_data else "yes" if value else "no")
    return Text(_inert(str(value)))


def _inert(text: str) -> str:
    """A source's values must not be able to drive the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: f"\\x{ord(found[0]):02x}", text)


@contextlib.contextmanager
def showing_progress() -> Iterator["Reporter"]:
    """A line for each stream or model on a terminal. Elsewhere it says only why a run is waiting."""
    console, lock = Console(stderr=True), threading.Lock()
    tasks: dict[str, progress.TaskID] = {}
    columns = progress.SpinnerColumn(), progress.TextColumn("{task.description}", markup=False)
    lines = progress.Progress(*columns, console=console, transient=True)

    def report(step: "Progress") -> None:
        rate = f" {step.rows:,} rows, {step.rows / max(step.seconds, 0.001):,.0f} a second" if step.rows else ""
        text = _inert(f"{step.subject}: {step.activity}{rate}")
        with lock:
            if not console.is_terminal:
                if not step.seconds:
                    click.echo(text, err=True)
            elif step.subject in tasks:
                lines.update(tasks[step.subject], description=text)
            else:
                tasks[step.subject] = lines.add_task(text)
                if len(tasks) > console.height // 2:
                    lines.remove_task(tasks.pop(next(iter(tasks))))

    with lines if console.is_terminal else contextlib.nullcontext():
        yield report
