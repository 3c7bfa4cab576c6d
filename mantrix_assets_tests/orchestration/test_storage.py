import queue
import shutil
import subprocess
import sys
from pathlib import Path

import dagster as dg

from mantrix_assets.orchestration.overview import runs


def test_dagsters_own_storage_reads_the_same_files_and_follows_the_log_live(site):
    run = site.instance.create_run_for_job(site.definitions().resolve_job_def("mantrix_sync_shop"))
    seen = queue.SimpleQueue()
    with dg.DagsterInstance.from_config(str(site.folder / ".dagster")) as plain:
        assert type(plain.event_log_storage) is not type(site.instance.event_log_storage)
        plain.watch_event_logs(run.run_id, None, lambda entry, cursor: seen.put(entry.get_dagster_event().message))
        site.instance.report_engine_event("Still going", run)
        assert "Still going" in iter(lambda: seen.get(timeout=30), None)


def test_plain_dagster_commands_share_the_history_through_the_repositorys_dagster_yaml(site, tmp_path, monkeypatch):
    shutil.copy(Path(__file__).parents[2] / "dagster.yaml", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MANTRIX_PROJECT", str(site.folder))
    command = [
        Path(sys.executable).with_name("dagster"),
        "asset",
        "materialize",
        "-m",
        "mantrix_assets",
        "--select",
        "*",
    ]
    subprocess.run(command, check=True, capture_output=True)
    assert [each["status"] for each in runs(site.project).tables[0].records] == ["success"]
    assert (tmp_path / ".dagster/history/runs.db").exists() and not site.records()


def test_events_are_kept_after_a_wipe(site):
    job = site.definitions().resolve_job_def("mantrix_sync_shop")
    site.instance.report_engine_event("Before", site.instance.create_run_for_job(job))
    site.instance.wipe()
    run = site.instance.create_run_for_job(job)
    site.instance.report_engine_event("After", run)
    with dg.DagsterInstance.from_config(str(site.folder / ".dagster")) as plain:
        assert {record.asset_entry.last_run_id for record in plain.get_asset_records()} == {run.run_id}
        assert plain.all_logs(run.run_id)[-1].get_dagster_event().message == "After"
