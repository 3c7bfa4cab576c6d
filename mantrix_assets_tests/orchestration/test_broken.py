import pytest

from mantrix_assets.orchestration.plans import pipeline_errors
from mantrix_assets_tests.orchestration.site import NAMES, failure, materialized

SOURCE = "source: {connection: app, streams: {main.customers: {}}}\n"
MISTAKES = {
    "syntax": ("source: [", "is not valid YAML"),
    "typo": (SOURCE + "schedul: {}", "pipeline.yaml:2: unknown key"),
    "unknown": (SOURCE.replace("app", "nowhere"), "unknown connection"),
    "cron": (SOURCE + "schedule: {cron: '61 * * * *'}", "pipeline.yaml:2: "),
    "february": (SOURCE + "schedule: {cron: '0 0 30 2 *'}", "pipeline.yaml:2: "),
    "april": (SOURCE + "schedule: {cron: '0 0 31 4 *'}", "pipeline.yaml:2: "),
    "own_dep": (SOURCE.replace("{}", "{deps: own_dep/raw/main__customers}"), "deps: form a circle"),
    "egg": (SOURCE.replace("{}", "{deps: hen/raw/main__customers}"), "deps: form a circle"),
    "hen": (SOURCE.replace("{}", "{deps: egg/raw/main__customers}"), "deps: form a circle"),
    "ping": (SOURCE + "schedule: {after: pong/raw/main__customers}", "for ever"),
    "pong": (SOURCE + "schedule: {after: ping/raw/main__customers}", "for ever"),
    "astray": (SOURCE + "schedule: {after: shop/warehouse/revenu}", "Did you mean 'shop/warehouse/revenue'?"),
    "sh op": (SOURCE, "Rename the folder"),
    "sh-op": (SOURCE, "Rename the folder"),
}


@pytest.fixture
def broken(site):
    for name, (text, _) in MISTAKES.items():
        site.files.write(f"pipelines/{name}/pipeline.yaml", text)
    return site


def test_each_mistake_is_reported_and_hides_no_other_pipeline(broken):
    errors = pipeline_errors(broken.project)
    assert errors.keys() == MISTAKES.keys()
    for name, (_, expected) in MISTAKES.items():
        assert expected in str(errors[name]), name
    assert broken.materialize("group:shop").success


def test_a_broken_pipeline_fails_the_runs_that_select_it(broken):
    done = broken.materialize("*")
    assert all(expected in failure(done) for _, expected in MISTAKES.values())
    assert "shop/warehouse/revenue" in materialized(done)
    assert "unknown key" in failure(broken.launch("mantrix_sync_typo"))
    assert [each.status for each in broken.records("typo")] == ["failure", "failure"]


def test_an_edited_revision_fails_only_its_model(site):
    revision = site.folder / "pipelines/shop/warehouse/revisions/orders/0001.sql"
    revision.write_text(revision.read_text().replace("amount", "0 as amount"))
    done = site.materialize()
    assert "was edited after it was published" in failure(done)
    assert "shop/warehouse/revenue" in materialized(done)


def test_a_circle_blames_the_pipeline_whose_deps_close_it(site):
    site.declare("people", {"main.customers": {}}, {})
    site.declare(
        "report", {"main.orders": {}}, {"names": NAMES | {"sql": "from {{ source('people', 'main__customers') }}"}}
    )
    site.files.publish("report")
    site.declare("people", {"main.customers": {"deps": "report/warehouse/names"}}, {})
    assert list(pipeline_errors(site.project)) == ["people"]
    assert site.materialize("group:shop").success


def test_two_schedules_cannot_share_a_name(site):
    hourly = {"schedule": {"every_hours": 1}}
    site.declare("a", models={}, destinations={"b": {"connection": "warehouse", **hourly}})
    site.declare("a__b", models={}, **hourly)
    assert "Rename a pipeline" in str(pipeline_errors(site.project)["a__b"])
    assert site.materialize("group:a").success
