import json
import subprocess
import sys

import dagster as dg

import mantrix_assets
from mantrix_assets.orchestration.resources import ConnectionResource
from mantrix_assets_tests.orchestration.crowd import LOAD, declare_200_pipelines
from mantrix_assets_tests.orchestration.site import failure


def test_definitions_merge_with_a_users_own(site):
    @dg.asset
    def imported():
        site.sql("app", "insert into orders values (4, 2, 100, '2024-04-01')")

    @dg.asset(deps=[dg.AssetKey(["shop", "warehouse", "revenue"])], group_name="shop")
    def report(mantrix_warehouse: ConnectionResource):
        return dg.MaterializeResult(metadata={"type": mantrix_warehouse.type, **site.revenue()})

    site.declare(streams={"main.orders": {"deps": "imported"}, "main.customers": {}})
    own = dg.Definitions(
        assets=[imported, report],
        jobs=[dg.define_asset_job(name, [report]) for name in ("shop", "sync_shop", "publish", "preview")],
        resources={"app": "mine", "warehouse": "mine"},
        executor=dg.multiprocess_executor,
    )
    merged = dg.Definitions.merge(own, mantrix_assets.build_definitions(site.folder))
    dg.Definitions.validate_loadable(merged)
    (reported,) = site.materialize(definitions=merged).asset_materializations_for_node("report")
    assert {name: each.value for name, each in reported.metadata.items()} == {
        "type": "duckdb",
        "north": 30,
        "south": 105,
    }
    assert report.key not in merged.resolve_job_def("mantrix_sync_shop").asset_layer.executable_asset_keys


def test_the_component_finds_its_project_beside_its_yaml(site):
    from dagster.components.testing import create_defs_folder_sandbox

    with create_defs_folder_sandbox() as sandbox:
        folder = sandbox.defs_folder_path / "elt"
        folder.mkdir()
        (folder / "shop").symlink_to(site.folder)
        (folder / "defs.yaml").write_text("type: mantrix_assets.MantrixComponent\nattributes: {project: shop}\n")
        with sandbox.load_component_and_build_defs(folder) as (_, definitions):
            assert site.execute(definitions.resolve_job_def("mantrix_sync_shop")).success
    assert site.revenue() == {"north": 30, "south": 5}


def test_outside_a_project_materializing_everything_fails(site, tmp_path):
    assert "mantrix init" in failure(site.materialize(definitions=mantrix_assets.build_definitions(tmp_path)))


def test_no_secret_reaches_dagsters_storage(site, app, capfd):
    site.files.connect("app", "postgres", url=app.url_for("owner", "p@ss/w%rd-4711"))
    site.declare(streams={"public.orders": {"staged_as": "main__orders"}, "public.c": {"staged_as": "main__customers"}})
    assert "password" in failure(site.materialize())
    site.instance.dispose()
    stored = b"".join(path.read_bytes() for path in (site.folder / ".dagster").rglob("*") if path.is_file())
    assert b"shop/raw/public.orders" in stored
    assert b"rd-4711" not in stored and "rd-4711" not in "".join(capfd.readouterr())


def test_200_pipelines_load_with_no_driver_and_no_secret(project):
    declare_200_pipelines(project)
    loaded = subprocess.run([sys.executable, "-c", LOAD], cwd=project.folder, capture_output=True, check=True)
    assets, modules = json.loads(loaded.stdout)
    assert assets == 2000
    assert not {"duckdb", "pyarrow", "psycopg", "pymongo", "pymysql", "pyairtable", "sqlglot"} & set(modules)
