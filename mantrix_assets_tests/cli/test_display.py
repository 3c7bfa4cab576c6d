import sys

import click
import pytest

from mantrix_assets.cli.display import show
from mantrix_assets.workspace.outcome import Outcome


@pytest.mark.parametrize(("width", "expected"), [(80, "867e6928 cancelled"), (28, "status=cancelled")])
def test_a_narrow_terminal_breaks_no_word(capsys, monkeypatch, width, expected):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    show(Outcome().table("runs", ["run", "status", "trigger"], [("867e6928", "cancelled", "schedule")]), False)
    output = " ".join(click.unstyle(capsys.readouterr().out).split())
    assert expected in output and "867e6928" in output and "schedule" in output
