from pathlib import Path

import dagster as dg
import duckdb
import pytest

from mantrix_assets.orchestration.actions import action_jobs
from mantrix_assets.project.project import Project
from mantrix_assets.workspace.git import Git
from mantrix_assets_tests.services.fake import TOKEN, FakeClock, FakeService, Reply, route

DRAFT = Path("pipelines/shop/db/t.sql")


class FakeGitHub(FakeService):
    @route("POST", "/repos/team/elt/pulls")
    def open(self, request):
        return Reply(201, {"html_url": f"{self.url}/team/elt/pull/1"})


@pytest.fixture
def github(monkeypatch):
    with FakeGitHub(FakeClock()) as service:
        monkeypatch.setenv("GITHUB_API_URL", service.url)
        monkeypatch.setenv("GITHUB_TOKEN", TOKEN)
        yield service


@pytest.fixture(params=[".", "elt"], ids=["at the root", "in a folder"])
def origin(request, mantrix, project, tmp_path, monkeypatch, github):
    (tmp_path / "gitconfig").write_text("[user]\nname = test\nemail = test@example.com\n[init]\ndefaultBranch = main\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))
    git = Git(project.folder)
    git("init")
    git("init", "--bare", str(tmp_path / "team/elt.git"))
    git("remote", "add", "origin", str(tmp_path / "team/elt.git"))
    project.write(".gitignore", "*.duckdb\n")
    mantrix(f"init {request.param}")
    monkeypatch.chdir(request.param)
    with duckdb.connect("db.duckdb") as connection:
        connection.execute("create table t (id int primary key)")
    for line in (
        "connection add db duckdb --set path=db.duckdb",
        "new shop --source db --destination db",
        "ddl --apply",
    ):
        mantrix(line)
    git("add", ".")
    git("commit", "-m", "Start")
    git("push", "origin", "main")
    return Git(tmp_path / "team/elt.git")


def test_a_change_goes_out_for_review_and_comes_back(mantrix, project, origin, github):
    git = Git(project.folder)
    DRAFT.write_text("select nope from raw.main__t\n")
    assert "Nothing was pushed" in mantrix("github push shop", exits=1)
    DRAFT.write_text("select id from raw.main__t -- all\n")
    mantrix("publish")
    before = git("status", "--short", "--branch")
    assert "/team/elt/pull/1" in mantrix("github push shop")
    assert git("status", "--short", "--branch") == before
    ((head, body),) = [(each.json["head"], each.json["body"]) for each in github.requests]
    assert "+select id from raw.main__t -- all" in body
    assert "revisions/t/0001.sql" in origin("diff", "--name-only", "main", head)
    origin("branch", "--force", "main", head)
    mantrix("github pull")
    assert (git("rev-parse", "HEAD"), git("status", "--short")) == (origin("rev-parse", "main"), "")


def test_an_invalid_commit_is_not_taken(mantrix, project, origin):
    git, good = Git(project.folder), DRAFT.read_text()
    for branch, sql in (("bad", "select nope from raw.main__t\n"), ("fine", "select id from raw.main__t\n")):
        git("switch", "--create", branch)
        DRAFT.write_text(sql)
        git("commit", "--all", "-m", branch)
        git("push", "origin", branch)
        git("switch", "main")
    assert "no file was changed" in mantrix("github pull bad", exits=1)
    assert DRAFT.read_text() == good
    mantrix("github pull fine")
    assert DRAFT.read_text() == sql


@pytest.mark.parametrize("origin", ["."], indirect=True)
def test_the_jobs_push_and_pull_too(project, origin, github):
    jobs = {job.name: job for job in action_jobs(Project())}
    DRAFT.write_text("select id from raw.main__t -- all\n")
    with dg.DagsterInstance.ephemeral() as instance:
        jobs["mantrix_publish"].execute_in_process({"target": "shop"}, instance)
        pushed = jobs["mantrix_github_push"].execute_in_process({"target": "shop", "title": "All"}, instance)
        (event,) = (each for each in pushed.all_events if each.is_successful_output)
        assert "/team/elt/pull/1" in str(event.step_output_data.metadata)
        (request,) = github.requests
        origin("branch", "--force", "main", request.json["head"])
        jobs["mantrix_github_pull"].execute_in_process({}, instance)
    assert Git(project.folder)("log", "-1", "--format=%s") == "All"
