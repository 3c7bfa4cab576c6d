import inspect
import pkgutil

import pytest

from mantrix_assets.orchestration.actions import ACTIONS
from mantrix_assets.orchestration.metadata import outcome_metadata
from mantrix_assets.workspace.outcome import Outcome
from mantrix_assets_tests.orchestration.site import failure

PAID = "shop/warehouse/paid"


def launch(site, action, **settings):
    job = site.definitions().resolve_job_def(f"mantrix_{action}")
    return job.execute_in_process(settings, site.instance, raise_on_error=False)


def shown(site, action, **settings):
    """The cells of the tables in the run's metadata, and its listings."""
    done = launch(site, action, **settings)
    assert done.success, failure(done)
    (event,) = (each for each in done.all_events if each.is_successful_output)
    found = []
    for value in event.step_output_data.metadata.values():
        found += (
            [cell for row in value.records for cell in row.data.values()]
            if hasattr(value, "records")
            else [value.value]
        )
    return found


@pytest.mark.parametrize("name", ACTIONS)
def test_a_jobs_settings_fit_its_action(name):
    action = ACTIONS[name]
    signature = inspect.signature(pkgutil.resolve_name(f"mantrix_assets.{action.function}"))
    signature.bind(None, **dict.fromkeys(action.settings))
    signature.bind(None, **dict.fromkeys(action.required))


def test_the_release_sequence_as_jobs(site):
    shown(site, "draft", target=PAID, sql="select * from raw.main__orders where amount > 10")
    assert any("+select * from raw.main__orders where amount > 10" in each for each in shown(site, "diff", target=PAID))
    assert "shop/warehouse/revenue" in shown(site, "validate", target="shop")
    rows = shown(site, "preview", target=PAID)
    assert "20" in rows and "10" not in rows and site.revenue() == {}
    shown(site, "publish", target=PAID, note="Large orders only")
    assert "Large orders only" in shown(site, "history", target=PAID)
    site.run()
    assert site.revenue() == {"north": 20}
    shown(site, "rollback", target=PAID)
    shown(site, "reset", target="shop")
    assert site.run().result.streams[0].mode == "full" and site.revenue() == {"north": 30, "south": 5}
    assert shown(site, "runs").count("success") == 2
    assert any(each.startswith("success, ") for each in shown(site, "status"))


def test_a_new_pipeline_as_jobs(site):
    shown(site, "connection_add", name="lake", type="duckdb", settings={"path": "warehouse.duckdb"})
    assert "lake" in shown(site, "connection_list") and "lake" in shown(site, "connection_test", names=["lake"])
    assert "main.orders" in shown(site, "discover", connection="app")
    shown(site, "new", name="copy", source="app", patterns=["main.cust*"], destination="lake", schema="main", copy=True)
    assert not launch(site, "ddl", target="copy", check=True).success
    shown(site, "ddl", target="copy", apply=True)
    assert site.launch("mantrix_sync_copy").success and len(site.sql("warehouse", "from customers")) == 2


def test_a_mistake_fails_the_job_and_says_what_to_do(site):
    assert "Set `target`" in failure(launch(site, "publish"))
    assert "Did you mean 'shop'" in failure(launch(site, "preview", target="shoq"))
    done = launch(site, "publish", target=PAID, sql="select nothing from raw.main__orders")
    assert "nothing" in failure(done)
    assert "messages" in done.get_step_failure_events()[0].step_failure_data.user_failure_data.metadata


def test_read_only_removes_the_jobs_that_edit_the_project(site, monkeypatch):
    every = {job.name for job in site.definitions().jobs}
    monkeypatch.setenv("MANTRIX_READ_ONLY", "1")
    removed = every - {job.name for job in site.definitions().jobs}
    editing = ["connection_add", "new", "draft", "publish", "rollback", "github_push", "github_pull"]
    assert removed == {f"mantrix_{name}" for name in editing}


def test_tables_keep_every_cell_exactly():
    outcome = Outcome().table("rows", ["a", "a", "b"], [(2**63 - 1, float("nan"), None), ("text", 1.5, True)])
    assert [list(row.data.values()) for row in outcome_metadata(outcome)["rows"].records] == [
        ["9223372036854775807", "nan", ""],
        ["text", "1.5", "True"],
    ]
