import json
import os
import shlex

import pytest
from click.testing import CliRunner

from mantrix_assets.cli import main


@pytest.fixture
def mantrix(project, monkeypatch):
    """Runs a command line in the project's folder, and checks its exit code."""
    project.folder.mkdir(exist_ok=True)
    monkeypatch.chdir(project.folder)
    before = dict(os.environ)

    def run(line, exits=0, input=None):
        done = CliRunner().invoke(main, shlex.split(line), input=input, catch_exceptions=False)
        assert done.exit_code == exits, done.output
        assert "A fault in Mantrix" not in done.output, done.output
        return done.output

    def rows(line, name):
        tables = json.loads(run(f"{line} --json"))["tables"]
        return [row for table in tables if table["name"] == name for row in table["rows"]]

    run.rows = rows
    yield run
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
