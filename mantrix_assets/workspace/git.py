"""The git command, run in a project's folder."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from mantrix_assets.errors import MantrixError

REMOTE = "origin"


@dataclass(frozen=True)
class Git:
    folder: Path
    index: Path | None = None
    """Stands in for the user's own, which then stays as it is."""

    def __call__(self, *arguments: str, given: str = "") -> str:
        environment = {"GIT_TERMINAL_PROMPT": "0"} | ({"GIT_INDEX_FILE": str(self.index)} if self.index else {})
        try:
            done = subprocess.run(
                ["git", *arguments],
                cwd=self.folder,
                env=os.environ | environment,
                input=given,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
            )
        except FileNotFoundError:
            raise MantrixError("This needs git, and a project that is in a repository. Install git.") from None
        if done.returncode:
            raise MantrixError(f"git {arguments[0]} failed: {done.stderr.strip()}")
        return done.stdout.removesuffix("\n")

    def paths(self, command: str, *arguments: str) -> list[str]:
        return [path for path in self(command, "-z", *arguments).split("\0") if path]

    def stage(self, paths: list[str]) -> None:
        self("update-index", "--add", "--remove", "-z", "--stdin", given="".join(f"{path}\0" for path in paths))

    def fetch(self, branch: str | None) -> tuple[str, str]:
        """The branch, by default the remote's main one, and its latest commit."""
        if not branch:
            head = self("ls-remote", "--symref", REMOTE, "HEAD")
            if not head.startswith("ref: "):
                raise MantrixError(f"{REMOTE} has no main branch yet. Commit the project and `git push` it first.")
            branch = head.split()[1].removeprefix("refs/heads/")
        self("check-ref-format", f"refs/heads/{branch}")
        self("fetch", REMOTE, f"refs/heads/{branch}")
        return branch, self("rev-parse", "FETCH_HEAD")
