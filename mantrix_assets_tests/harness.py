"""The `project` fixture's class: a scratch project that can also be driven through the real commands."""

import os
import subprocess
import sys
from pathlib import Path

from mantrix_assets.testing.project import ScratchProject


class Harness(ScratchProject):
    def start(self, program, *arguments, **environment):
        """Starts `mantrix` or `dagster` in the project's folder, with Dagster's storage inside it."""
        home = self.folder / ".dagster"
        home.mkdir(parents=True, exist_ok=True)
        if not (home / "dagster.yaml").exists():
            (home / "dagster.yaml").write_text("telemetry: {enabled: false}\n")
        return subprocess.Popen(
            [Path(sys.executable).parent / program, *arguments],
            cwd=self.folder,
            env=os.environ | {"MANTRIX_PROJECT": str(self.folder), "DAGSTER_HOME": str(home), **environment},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def command(self, program, *arguments, **environment):
        with self.start(program, *arguments, **environment) as process:
            stdout, stderr = process.communicate()
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def materialize(self, select="*", check=True, **environment):
        done = self.command(
            "dagster", "asset", "materialize", "-m", "mantrix_assets", "--select", select, **environment
        )
        assert not (check and done.returncode), done.stderr[-4000:]
        return done


def written(result):
    """What each model's delivery inserted, updated and deleted."""
    return {each.model: (each.inserted, each.updated, each.deleted) for each in result.models if each.table}
