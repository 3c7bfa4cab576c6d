import signal
import traceback

import dagster as dg
import pytest

from mantrix_assets_tests.orchestration.site import MODELS, Sensor
from mantrix_assets_tests.orchestration.webhook import webhook


@pytest.fixture
def slack(site, monkeypatch):
    with webhook() as server:
        monkeypatch.setenv("ALERT_URL", server.url)
        site.files.write("alerts.yaml", "webhook: {env: ALERT_URL}")
        sensor = Sensor(site, "mantrix_alerts")

        def news():
            server.texts.clear()
            sensor.fires()
            return "".join(server.texts)

        server.news = news
        yield server


def test_a_failure_is_posted_once_and_so_is_its_recovery(site, slack):
    site.run()
    assert slack.news() == ""
    site.sql("warehouse", "alter table orders rename to away")
    failed = site.run()
    posted = slack.news()
    assert posted.startswith(f"Pipeline shop failed in manual run {failed.run_id[:8]}.")
    assert "shop/warehouse/orders: " in posted
    site.run("shop/warehouse/orders")
    site.run("shop/warehouse/revenue")
    assert slack.news() == ""
    site.sql("warehouse", "alter table away rename to orders")
    site.run("shop/warehouse/orders")
    assert slack.news().startswith("Pipeline shop has recovered")
    assert slack.news() == ""


def test_a_pipeline_that_no_longer_loads_is_posted_with_its_text_escaped(site, slack):
    site.declare(**{"<!channel>": 1})
    posted = slack.news()
    assert "unknown key '&lt;!channel&gt;'" in posted and "<" not in posted
    site.declare()
    assert slack.news() == "Pipeline shop has recovered."


def test_removing_the_failed_model_is_a_recovery(site, slack):
    site.sql("warehouse", "drop table orders")
    site.run("shop/warehouse/orders")
    site.declare(models={"paid": MODELS["paid"]})
    site.run("shop/warehouse/paid")
    assert "failed" in (posted := slack.news()) and "has recovered" in posted


def test_an_alert_that_cannot_be_posted_is_kept_and_its_error_hides_the_url(site, slack, monkeypatch):
    site.declare(typo=1)
    slack.status = 500
    with pytest.raises(dg.Failure, match="answered 500"):
        slack.news()
    monkeypatch.setenv("ALERT_URL", slack.url.replace("http:", "https:"))
    with pytest.raises(dg.Failure, match="could not be reached") as caught:
        slack.news()
    assert "hush4711" not in "".join(traceback.format_exception(caught.value))
    monkeypatch.setenv("ALERT_URL", slack.url)
    slack.status = 200
    assert "unknown key 'typo'" in slack.news()


def test_an_interruption_is_a_failure_unless_someone_started_the_run(site, slack, monkeypatch):
    monkeypatch.setattr("mantrix_assets.sync.run.run", lambda *target, **options: signal.raise_signal(signal.SIGINT))
    site.launch("mantrix_sync_shop")
    assert slack.news() == ""
    site.launch("mantrix_sync_shop", tags={"dagster/schedule_name": "nightly"})
    assert slack.news().startswith("Pipeline shop failed in schedule run")
