"""The real `dagster dev`: its daemon, and its pages in a headless browser."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
import requests
from dagster_graphql import DagsterGraphQLClient

from mantrix_assets.staging.store import open_store
from mantrix_assets_tests.harness import Harness
from mantrix_assets_tests.orchestration.site import NAMES, STREAMS, Site
from mantrix_assets_tests.orchestration.webhook import webhook
from mantrix_assets_tests.servers import free_port

SERVE = """
import signal, sys
from mantrix_assets.orchestration.instance import serve_ui
from mantrix_assets.project.project import Project
signal.signal(signal.SIGINT, signal.default_int_handler)
serve_ui(Project(), int(sys.argv[1]))
"""
PATIENCE = 240


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "It did not happen in time."
        time.sleep(0.5)
    return found


def answers(url):
    with contextlib.suppress(requests.ConnectionError):
        return requests.get(f"{url}/server_info", timeout=PATIENCE).ok
    return False


@pytest.fixture(scope="module")
def served(site_template, tmp_path_factory):
    """`shop` is left to the browser. The other pipelines have files of their own, since DuckDB's are not shared."""
    folder = shutil.copytree(site_template, tmp_path_factory.mktemp("served") / "project")
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch, webhook() as slack:
        for name in ("MANTRIX_PROJECT", "MANTRIX_STAGING", "MANTRIX_READ_ONLY", "DAGSTER_HOME"):
            patch.delenv(name, raising=False)
        site = Site(Harness(folder))

        def declare(name, streams, models, **starts):
            for kind in ("app", "warehouse"):
                shutil.copy(f"{kind}.duckdb", f"{name}_{kind}.duckdb")
                site.files.connect(f"{name}_{kind}", "duckdb", path=f"{name}_{kind}.duckdb")
            source = {"connection": f"{name}_app", "streams": streams}
            destinations = {"warehouse": {"connection": f"{name}_warehouse", "models": models}}
            site.files.pipeline(name, {"source": source, "destinations": destinations, "active": True, **starts})

        declare("clocked", STREAMS, {"names": NAMES}, schedule={"cron": "* * * * *"})
        declare("watching", STREAMS, {"names": NAMES}, on_new_rows={"every": "1h"})
        declare("following", {"main.missing": {}}, {}, schedule={"after": "watching/warehouse/names"})
        site.files.publish("clocked")
        site.files.publish("watching")
        site.files.write("alerts.yaml", "webhook: {env: ALERT_URL}")
        port = free_port()
        site.url, site.slack = f"http://127.0.0.1:{port}", slack
        with open(folder / "ui.log", "w") as log:
            command, environment = [sys.executable, "-c", SERVE, str(port)], os.environ | {"ALERT_URL": slack.url}
            server = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
        try:
            eventually(lambda: server.poll() is not None or answers(site.url))
            assert server.poll() is None, (folder / "ui.log").read_text()
            yield site
        finally:
            site.instance.dispose()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()


@pytest.fixture
def page(served):
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        # No name resolves, so nothing that the browser does can leave this machine.
        offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=chromium, args=[offline])
        page = browser.new_page(base_url=served.url, viewport={"width": 1440, "height": 900})
        page.set_default_timeout(PATIENCE * 1000)
        yield page
        browser.close()


def wait_for_success(page):
    page.wait_for_url("**/runs/*")
    status = page.get_by_text("Success", exact=True).or_(page.get_by_text("Failure", exact=True)).first
    assert status.inner_text() == "Success"


def launch(page, job, settings):
    page.goto(f"/locations/mantrix_assets/jobs/{job}/playground")
    editor = page.locator(".CodeMirror").first
    editor.get_by_text("target").first.click()
    page.keyboard.press("Control+A")
    page.keyboard.insert_text(settings)
    page.wait_for_timeout(500)
    page.get_by_role("button", name="Launch Run").click()
    wait_for_success(page)


def test_preview_publish_and_materialize_in_the_browser(served, page):
    served.files.write(
        "pipelines/shop/pipeline.yaml",
        (served.folder / "pipelines/shop/pipeline.yaml").read_text() + "      names: {table: main.names}\n",
    )
    settings = "{target: shop/warehouse/names, sql: 'select id, upper(name) as name from raw.main__customers'}"
    launch(page, "mantrix_preview", settings)
    page.get_by_role("cell", name="NORTH", exact=True).first.wait_for()
    assert served.sql("warehouse", "from names") == []

    launch(page, "mantrix_publish", settings)
    # The new model is an asset without anyone pressing Reload.
    eventually(lambda: "names" in asset_names(served, "shop"))
    page.goto("/locations/mantrix_assets/asset-groups/shop/lineage")
    page.get_by_text("names", exact=True).first.wait_for()
    page.get_by_role("button", name="Materialize all").click()
    (record,) = eventually(lambda: served.records("shop"))
    page.goto(f"/runs/{record.run_id}")
    wait_for_success(page)
    assert served.sql("warehouse", "from names order by id") == [(1, "NORTH"), (2, "SOUTH")]
    assert served.revenue() == {"north": 30, "south": 5}


def asset_names(site, pipeline):
    answer = requests.post(f"{site.url}/graphql", json={"query": "{assetNodes {assetKey {path}}}"}, timeout=PATIENCE)
    paths = (node["assetKey"]["path"] for node in answer.json()["data"]["assetNodes"])
    return [path[-1] for path in paths if path[0] == pipeline]


def finished(site, pipeline):
    def first():
        return [each for each in site.records(pipeline) if each.status not in ("queued", "running")][-1:]

    (record,) = eventually(first)
    return record.trigger, record.status


def test_a_run_that_waits_for_another_says_so_and_can_be_cancelled(served):
    client = DagsterGraphQLClient(served.url.removeprefix("http://"), timeout=PATIENCE)
    with open_store(served.project.staging).lock("shop", lambda: None):
        run_id = client.submit_job_execution("mantrix_sync_shop")
        eventually(lambda: any("waiting for another run" in line for line in served.log(run_id)))
        assert served.records("shop")[0].status == "running"
        client.terminate_run(run_id)
        eventually(lambda: served.instance.get_run_by_id(run_id).is_finished)
    assert served.records("shop")[0].status == "cancelled"
    assert not served.files.attempt("shop/warehouse/orders").errors


def test_the_daemon_fires_a_schedule_and_the_sensors(served):
    assert finished(served, "watching") == ("sensor", "success")
    assert len(served.sql("watching_warehouse", "from names")) == 2
    assert finished(served, "clocked") == ("schedule", "success")
    assert finished(served, "following") == ("sensor", "failure")
    (alert,) = eventually(lambda: served.slack.texts)
    assert alert.startswith("Pipeline following failed in sensor run") and "main.missing" in alert
