"""Sends a project's changes for review as a pull request, and takes reviewed changes back."""

import os
import re
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import requests

from mantrix_assets.errors import MantrixError, protect
from mantrix_assets.project.project import Project
from mantrix_assets.workspace.git import REMOTE, Git
from mantrix_assets.workspace.markdown import fenced
from mantrix_assets.workspace.outcome import Outcome
from mantrix_assets.workspace.release import validate

_SHARED = ("connections.yaml", "alerts.yaml")
_DIFF_CHARACTERS = 60_000
"""GitHub refuses a description of more than 65,536."""


def push(project: Project, target: str = "", title: str = "", base: str | None = None) -> Outcome:
    """Commits to a new branch, and leaves the working tree, the index and the current branch as they are."""
    project.check_editable()
    git, name = Git(project.folder), project.target(target).pipeline.name if target else ""
    address, token = _pulls_address(git), _token()
    if not (outcome := validate(project, name)).ok:
        return outcome.fail("Nothing was pushed.")
    base, latest = git.fetch(base)
    # Starting where this checkout left the branch neither undoes others' work nor carries local commits along.
    parent = git("merge-base", "HEAD", latest)
    with tempfile.TemporaryDirectory() as scratch:
        staged = Git(project.folder, Path(scratch, "index"))
        staged("read-tree", parent)
        found = staged.paths("ls-files", "--cached", "--others", "--exclude-standard", *_SHARED, f"pipelines/{name}")
        staged.stage([path for path in found if path.endswith((".yaml", ".sql")) or "/claims/" in path])
        tree = staged("write-tree")
    if tree in (git("rev-parse", f"{parent}^{{tree}}"), git("rev-parse", f"{latest}^{{tree}}")):
        return outcome.info(f"Nothing to push: {base} already has these files.")
    title = title or f"Update {f'pipeline {name}' if name else 'the pipelines'}"
    commit = git("commit-tree", tree, "-p", parent, given=title)
    branch = f"mantrix/{name or 'project'}-{datetime.now(UTC):%Y%m%d}-{commit[:8]}"
    git("push", REMOTE, f"{commit}:refs/heads/{branch}")
    diff = git(
        "diff", "--no-color", "--no-ext-diff", parent, commit, "--", "pipelines", ":!*/revisions/*", ":!*/claims/*"
    )
    rest = "\nThe rest is under Files changed." if len(diff) > _DIFF_CHARACTERS else ""
    request = {"title": title, "head": branch, "base": base}
    request["body"] = fenced(diff[:_DIFF_CHARACTERS], "diff") + rest
    try:
        return outcome.listing("diff", diff).info(f"Opened {_open(address, token, request)} from the branch {branch}.")
    except MantrixError as error:
        return outcome.fail(f"The branch {branch} was pushed, but its pull request was not opened: {error}")


def pull(project: Project, branch: str | None = None) -> Outcome:
    """Moves the checkout forward to the branch, if the project is valid there."""
    project.check_editable()
    git = Git(project.folder)
    _remote_url(git)
    branch, incoming = git.fetch(branch)
    shared = git("merge-base", "HEAD", incoming)
    if shared == incoming:
        return Outcome().info(f"Already up to date with {branch}.")
    if shared != git("rev-parse", "HEAD"):
        raise MantrixError(f"This checkout has commits that {branch} lacks. Merge or rebase with git first.")
    with tempfile.TemporaryDirectory() as scratch:
        staged = Git(project.folder, Path(scratch, "index"))
        staged("read-tree", incoming)
        files = "\0".join(staged.paths("ls-files", *_SHARED, "pipelines"))
        staged("checkout-index", "-z", "--stdin", f"--prefix={scratch}/files/", given=files)
        outcome = validate(Project(Path(scratch, "files", git("rev-parse", "--show-prefix")), home=project.folder))
        if not outcome.ok:
            return outcome.fail(f"Commit {incoming[:8]} of {branch} is not valid here, so no file was changed.")
        # Files that `push` sent come back as they already are, and git would take them for a conflict.
        differing = staged.paths("diff", "--name-only", "--relative", "--no-renames")
    arriving = git.paths("diff", "--name-only", "--relative", "--no-renames", "HEAD", incoming)
    removed = git.paths("diff", "--name-only", "--relative", "--no-renames", "--diff-filter=D", "HEAD", incoming)
    kept = {*differing, *(path for path in removed if (project.folder / path).exists())}
    git.stage([path for path in arriving if path not in kept])
    git("merge", "--ff-only", incoming)
    outcome.changed_project = True
    outcome.table("files", ("file",), [(path,) for path in arriving])
    return outcome.info(f"Took commit {incoming[:8]} of {branch}.")


def _remote_url(git: Git) -> str:
    """The remote's URL. Any credential in it is kept out of messages from now on."""
    url = git("config", "--default", "", "--get", f"remote.{REMOTE}.url")
    if not url:
        raise MantrixError(f"The project is not in a git repository with a remote called {REMOTE}. Add one.")
    for credential in re.findall(r"^https?://(?:[^:/@]*:)?([^/]+)@", url):
        protect(credential)
    return url


def _pulls_address(git: Git) -> str:
    url, api = _remote_url(git), os.environ.get("GITHUB_API_URL", "").rstrip("/")
    if not api and not re.search(r"(?:@|://)github\.com[:/]", url):
        raise MantrixError(f"{REMOTE} is not on github.com. Set GITHUB_API_URL to the address of its server's API.")
    if not (found := re.search(r"[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$", url)):
        raise MantrixError(f"The URL of {REMOTE} does not end in OWNER/REPOSITORY. Correct it with `git remote`.")
    return f"{api or 'https://api.github.com'}/repos/{found[1]}/pulls"


def _token() -> str:
    if not (token := (os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN", "")).strip()):
        raise MantrixError("Set GITHUB_TOKEN to a token that may write the repository's pull requests.")
    return protect(token)


def _open(address: str, token: str, request: dict[str, str]) -> str:
    def authorise(prepared: requests.PreparedRequest) -> requests.PreparedRequest:
        prepared.headers.update({"Authorization": f"Bearer {token}", "Accept": "application/vnd.github+json"})
        return prepared

    try:
        answer = requests.post(address, json=request, auth=authorise, timeout=30, allow_redirects=False)
        body = answer.json()
    except (requests.RequestException, ValueError) as error:
        raise MantrixError(f"GitHub gave no answer ({type(error).__name__}). Open it there yourself.") from None
    if answer.status_code != 201:
        raise MantrixError(f"GitHub answered {answer.status_code}, {body.get('message')}. Check GITHUB_TOKEN's access.")
    return str(body["html_url"])
