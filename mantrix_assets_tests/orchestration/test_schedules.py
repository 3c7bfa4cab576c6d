import itertools
import time
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mantrix_assets.orchestration import liveness
from mantrix_assets.orchestration.clock import longest_gap, next_run
from mantrix_assets.orchestration.plans import pipeline_errors
from mantrix_assets.project.declared import Schedule
from mantrix_assets_tests.orchestration.site import MODELS, NAMES, STREAMS, Sensor, failure, materialized

NOON = datetime(2024, 5, 1, 12, tzinfo=UTC)
MOMENTS = st.datetimes(datetime(2024, 1, 1), datetime(2030, 1, 1), timezones=st.just(UTC))


def runs_after(schedule, moment, count):
    return list(itertools.accumulate(range(count), lambda last, _: next_run(schedule, last), initial=moment))[1:]


@given(st.integers(1, 24), MOMENTS)
def test_every_n_hours_is_exact(hours, moment):
    times = runs_after(Schedule(every_hours=hours), moment, 6)
    assert {later - earlier for earlier, later in itertools.pairwise(times)} == {timedelta(hours=hours)}
    assert timedelta() < times[0] - moment <= timedelta(hours=hours)


@pytest.mark.parametrize(
    ("cron", "gap"),
    [
        ("*/5 * * * *", timedelta(minutes=5)),
        ("0 9-17 * * 1-5", timedelta(hours=64)),
        ("30 2,22 * * *", timedelta(hours=20)),
        ("0 0 1 * *", timedelta(days=31)),
        ("0 0 29 2 *", timedelta(days=1461)),
    ],
)
def test_the_longest_gap_of_a_cron_schedule(cron, gap):
    assert longest_gap(Schedule(cron=cron)) == gap


def tick(site, name, moment=NOON):
    definitions = site.definitions()
    context = dg.build_schedule_context(site.instance, moment, repository_def=definitions.get_repository_def())
    return definitions.resolve_schedule_def(name).evaluate_tick(context).run_requests


def under_way(site, tags, status=dg.DagsterRunStatus.STARTED):
    job = site.definitions().resolve_job_def("mantrix_sync_shop")
    return site.instance.create_run_for_job(job, status=status, tags={**job.run_tags, **tags})


def test_hours_that_do_not_divide_a_day_skip_the_ticks_between(site):
    site.declare(schedule={"every_hours": 7})
    fired = [hour for hour in range(16) if tick(site, "mantrix_schedule_shop", NOON + timedelta(hours=hour))]
    assert fired == [5, 12] and next_run(Schedule(every_hours=7), NOON) == NOON + timedelta(hours=5)


def test_active_starts_schedules_and_sensors(site):
    for active, expected in [(False, "STOPPED"), (True, "RUNNING")]:
        site.declare(schedule={"cron": "30 2 * * *"}, on_new_rows={"every": "2m"}, active=active)
        (schedule,), (sensor,) = site.definitions().schedules, site.definitions().sensors
        assert (schedule.cron_schedule, schedule.execution_timezone) == ("30 2 * * *", "UTC")
        assert sensor.minimum_interval_seconds == 120
        assert schedule.default_status.value == sensor.default_status.value == expected


def test_a_destination_may_have_its_own_schedule_and_freshness(site):
    crm = {"connection": "warehouse", "models": {"names": NAMES}, "schedule": {"every_hours": 1}}
    site.declare(destinations={"crm": crm}, schedule={"every_hours": 6})
    assert tick(site, "mantrix_schedule_shop__crm") == []
    site.files.publish()
    (own,), (rest,) = tick(site, "mantrix_schedule_shop__crm"), tick(site, "mantrix_schedule_shop")
    assert {key.path[-1] for key in own.asset_selection} == {"main__customers", "names"}
    assert {key.path[-1] for key in rest.asset_selection} == {"main__customers", "main__orders", *MODELS}
    hours = {
        spec.key.path[-1]: spec.freshness_policy.warn_window.to_timedelta() / timedelta(hours=1)
        for spec in site.definitions().resolve_all_asset_specs()
    }
    assert hours == {"main__customers": 1.5, "names": 1.5, "main__orders": 6.5} | dict.fromkeys(MODELS, 6.5)


def test_ticks_do_not_pile_up_and_a_killed_run_does_not_stop_them_for_ever(site, monkeypatch):
    site.declare(schedule={"every_hours": 1})
    killed = under_way(site, {"dagster/schedule_name": "mantrix_schedule_shop", "mantrix/shop": "running"})
    assert not tick(site, "mantrix_schedule_shop")
    monkeypatch.setattr(liveness, "PRESUMED_DEAD", timedelta())
    assert tick(site, "mantrix_schedule_shop")
    assert site.instance.get_run_by_id(killed.run_id).is_failure
    under_way(site, {"dagster/schedule_name": "mantrix_schedule_shop"}, dg.DagsterRunStatus.STARTING)
    assert not tick(site, "mantrix_schedule_shop")


def test_a_slow_run_gives_signs_of_life(site, monkeypatch):
    def alive_at():
        return site.instance.get_runs()[0].tags["mantrix.run/alive_at"]

    def slow(progress):
        if not seen:
            seen.append(alive_at())
            deadline = time.monotonic() + 10
            while alive_at() == seen[0] and time.monotonic() < deadline:
                time.sleep(0.02)
            seen.append(alive_at())

    seen = []
    monkeypatch.setattr("mantrix_assets.orchestration.step.HEARTBEAT", timedelta(seconds=0.05))
    site.run("shop/raw/main.orders", report=slow)
    assert seen[1] > seen[0]


def test_a_pipeline_follows_an_asset(site):
    def feed():
        site.instance.report_runless_asset_event(dg.AssetMaterialization(["nightly", "import"]))

    site.declare(schedule={"after": "nightly/import"})
    sensor = Sensor(site, "mantrix_after_shop")
    assert not sensor.fires()
    feed()
    assert sensor.fires() and not sensor.fires()
    run = under_way(site, {"dagster/sensor_name": sensor.name})
    feed()
    feed()
    assert not sensor.fires()
    site.instance.report_run_failed(run)
    assert sensor.fires() and not sensor.fires()


@pytest.mark.parametrize("asked_by", [{}, {"audit_every": "1d"}], ids=["checksum", "cursor"])
def test_the_new_rows_sensor_fires_until_a_run_has_read_them(site, asked_by):
    site.declare(streams=STREAMS | {"main.orders": STREAMS["main.orders"] | asked_by}, on_new_rows={})
    sensor = Sensor(site, "mantrix_new_rows_shop")
    assert sensor.fires()
    site.files.run("shop/raw")
    assert not sensor.fires()
    site.sql("app", "insert into orders values (4, 2, 1, '2024-03-03')")
    assert sensor.fires() and sensor.fires()
    site.files.run("shop/raw")
    assert not sensor.fires()
    site.sql("app", "drop table orders")
    assert sensor.fires()
    under_way(site, {"mantrix/shop": "running"})
    assert not sensor.fires()


def test_the_new_rows_sensor_needs_an_incremental_stream(site):
    site.declare(streams={"main.orders": {}, "main.customers": {}}, on_new_rows={})
    assert "watches incremental streams" in str(pipeline_errors(site.project)["shop"])


def test_a_backfill_reads_one_day_again_and_aggregates_stay_whole(site):
    unaudited = {"sync": "incremental", "audit_every": "1w"}
    site.declare(
        streams={"main.orders": unaudited | {"cursor": "updated_at"}, "main.customers": unaudited | {"cursor": "name"}}
    )
    site.files.run()
    site.sql("app", "update orders set amount = amount + 100 where id < 3")
    site.files.run()
    assert site.revenue() == {"north": 30, "south": 5}
    done = site.launch("mantrix_backfill_shop", partition_key="2024-03-02")
    assert site.revenue() == {"north": 130, "south": 5}
    assert materialized(done)["shop/raw/main__orders"]["rows_read"] == 1
    assert "shop/raw/main__customers" not in materialized(done)
    assert [(each.trigger, each.status) for each in site.records()] == [("backfill", "success")]
    assert site.files.run().streams[0].mode == "incremental"


def test_only_a_time_cursor_can_be_backfilled(site):
    site.declare(streams={"main.orders": {"sync": "incremental", "cursor": "amount"}, "main.customers": {}})
    site.files.run("shop/raw")
    assert "No cursor of shop is a date" in failure(site.launch("mantrix_backfill_shop", partition_key="2024-03-02"))
    site.declare(streams={"main.orders": {}, "main.customers": {}})
    assert "mantrix_backfill_shop" not in {job.name for job in site.definitions().jobs}
