import os
import signal
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from mantrix_assets.errors import MantrixError
from mantrix_assets.orchestration import liveness
from mantrix_assets.orchestration.instance import open_instance
from mantrix_assets.orchestration.overview import activity_of, runs, validate
from mantrix_assets_tests.harness import written
from mantrix_assets_tests.orchestration.site import MODELS, NAMES


def test_a_target_runs_quietly_through_the_assets_and_gives_the_result(site, capfd):
    seen = []
    launched = site.run(report=seen.append)
    assert not launched.errors and written(launched.result) == {"orders": (3, 0, 0), "revenue": (2, 0, 0)}
    assert ("shop/raw/main.orders", "reading", 3) in [(each.subject, each.activity, each.rows) for each in seen]
    event = site.instance.get_latest_materialization_event(dg.AssetKey(["shop", "warehouse", "revenue"]))
    assert event.run_id == launched.run_id
    assert capfd.readouterr() == ("", "")


def test_a_target_takes_force_and_must_have_something_published(site):
    site.sql("warehouse", "insert into revenue values ('older', 1)")
    assert "--force" in site.run("shop/warehouse/revenue").errors[0]
    assert written(site.run("shop/warehouse/revenue", force=True).result) == {"revenue": (2, 0, 1)}
    site.declare(models=MODELS | {"names": NAMES})
    with pytest.raises(MantrixError, match="mantrix publish shop"):
        site.run("shop/warehouse/names")


def test_records_cover_runs_started_anywhere(site):
    site.files.materialize("group:shop")
    site.sql("warehouse", "drop table orders")
    site.launch("mantrix_sync_shop", tags={"dagster/schedule_name": "nightly"})
    site.sql("warehouse", "drop table revenue")
    site.run()
    listed = runs(site.project).tables[0].records
    assert [(each["status"], each["trigger"]) for each in listed] == [
        ("failure", "manual"),
        ("partial", "schedule"),
        ("success", "manual"),
    ]
    first = listed[-1]
    assert (first["read"], first["inserted"], first["revisions"]) == (5, 5, "orders 1, paid 1, revenue 1")
    assert first["seconds"] is not None and first["error"] is None
    assert listed[1]["error"].startswith("shop/warehouse/orders: ")
    assets = runs(site.project, run_id=listed[1]["run"]).tables[1].records
    assert [each["status"] for each in assets] == ["done", "done", "failed", "done", "done"]
    assert len(runs(site.project, "shop", limit=2).tables[0].rows) == 2
    with pytest.raises(MantrixError, match="Did you mean 'shop'"):
        runs(site.project, "shoq")


def test_activity_knows_the_last_and_the_next_run(site):
    def activity():
        return activity_of(site.project)(site.project.pipeline("shop"))

    site.declare(schedule={"cron": "30 2 * * *"})
    assert (activity().last_run, activity().next_run) == ("", "")
    site.declare(schedule={"cron": "30 2 * * *"}, active=True)
    upcoming = datetime.strptime(activity().next_run, "%Y-%m-%d %H:%M UTC").replace(tzinfo=UTC)
    assert (upcoming.hour, upcoming.minute) == (2, 30) and timedelta() < upcoming - datetime.now(UTC) <= timedelta(1)
    site.launch("mantrix_sync_shop", tags={"dagster/schedule_name": "nightly"})
    assert activity().last_run.startswith("success, ") and not activity().has_succeeded
    site.run()
    assert activity().has_succeeded


def test_validation_sees_mistakes_between_pipelines(site):
    site.declare(schedule={"after": "shop/warehouse/orders"})
    assert "for ever" in validate(site.project, "shop").errors[0]


def test_an_interrupted_run_is_recorded_as_cancelled_and_the_next_one_is_right(site):
    def interrupt(progress):
        if progress.subject == "shop/warehouse/revenue" and not sent:
            sent.append(os.kill(os.getpid(), signal.SIGINT))

    sent = []
    with pytest.raises(KeyboardInterrupt):
        site.run(report=interrupt)
    assert [each.status for each in site.records()] == ["cancelled"]
    assert not site.run().errors
    assert site.revenue() == {"north": 30, "south": 5} and len(site.sql("warehouse", "from orders")) == 3


def test_a_run_without_signs_of_life_is_listed_as_failed(site, monkeypatch):
    job = site.definitions().resolve_job_def("mantrix_sync_shop")
    site.instance.create_run_for_job(
        job, status=dg.DagsterRunStatus.STARTED, tags={**job.run_tags, "mantrix/shop": "running"}
    )
    assert [each.status for each in site.records()] == ["running"]
    monkeypatch.setattr(liveness, "PRESUMED_DEAD", timedelta())
    assert [(each.status, each.report.errors) for each in site.records()] == [("failure", [liveness.LOST])]


def test_progress_reaches_the_log(site, monkeypatch):
    monkeypatch.setattr("mantrix_assets.orchestration.step.PROGRESS_SECONDS", 0)
    log = site.log(site.run().run_id)
    assert any(line.startswith("shop/warehouse/orders: writing, 3 rows at ") for line in log)


def test_the_instance_is_the_one_that_plain_dagster_commands_use(site, tmp_path, monkeypatch):
    def history_files():
        open_instance(site.project).dispose()
        return {path.parent.parent.name for path in tmp_path.rglob("runs.db")}

    assert history_files() == {".dagster"}
    site.files.write("dagster.yaml", "storage: {sqlite: {base_dir: beside}}")
    assert history_files() == {".dagster", "beside"}
    monkeypatch.setenv("DAGSTER_HOME", str(tmp_path / "home"))
    with pytest.raises(MantrixError, match="not a folder"):
        history_files()
    (tmp_path / "home").mkdir()
    assert history_files() == {".dagster", "beside", "home"}
