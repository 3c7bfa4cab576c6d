"""The examples of docs/dagster.md."""

import shlex

import dagster as dg

from mantrix_assets.orchestration.actions import ACTIONS
from mantrix_assets_tests.orchestration.site import MANUAL, example


def test_the_schedules_sensors_and_jobs_have_the_names_given(site):
    site.files.write("pipelines/shop/pipeline.yaml", example("on_new_rows"))
    site.files.write("alerts.yaml", example("webhook"))
    definitions = site.definitions()
    names = [each.name for each in (*definitions.schedules, *definitions.sensors)]
    assert len(names) == 4 and all(f"`{name}`" in MANUAL for name in names)
    assert all(f"`{name}`" in MANUAL for name in ACTIONS)


def test_the_backfill_command(site):
    done = site.files.command(*shlex.split(example("mantrix_backfill_shop")))
    assert done.returncode == 0, done.stderr
    assert [(each.trigger, each.status) for each in site.records()] == [("backfill", "success")]


def test_merging(site):
    (site.folder / "elt").symlink_to(site.folder)
    scope = {}
    exec(example("import dagster"), scope)
    dg.Definitions.validate_loadable(scope["defs"])
    assert scope["defs"].resolve_asset_graph().get(dg.AssetKey(["shop", "warehouse", "revenue"])).is_materializable
