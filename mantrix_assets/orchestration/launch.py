"""Runs a target in this process, through the same assets as any other run."""

from dataclasses import dataclass

import dagster as dg

from mantrix_assets.errors import MantrixError
from mantrix_assets.orchestration.assets import pipeline_assets
from mantrix_assets.orchestration.instance import open_instance
from mantrix_assets.orchestration.jobs import sync_job
from mantrix_assets.orchestration.names import model_key, step_name, stream_key
from mantrix_assets.orchestration.plans import load_plans
from mantrix_assets.orchestration.resources import connection_resources
from mantrix_assets.orchestration.step import Observer
from mantrix_assets.project.project import Project, Target
from mantrix_assets.sync.results import Reporter, RunResult


@dataclass(frozen=True)
class Launched:
    run_id: str
    result: RunResult
    errors: list[str]
    """Those of the result, and any that stopped the run as a whole."""


def run_target(project: Project, target: Target, force: bool = False, report: Reporter | None = None) -> Launched:
    name, observer = target.pipeline.name, Observer(report)
    plans, errors = load_plans(project)
    if name in errors:
        raise errors[name]
    plan = plans[name]
    wanted = {*(stream_key(target.pipeline, stream) for stream in target.streams), *map(model_key, target.models)}
    if not (keys := wanted & plan.specs.keys()):
        raise MantrixError(f"Nothing there has been published yet. Run `mantrix publish {name}` first.")
    assets = pipeline_assets(project, plan, observer)
    job = sync_job(name, assets)
    definitions = dg.Definitions([assets], jobs=[job], resources=connection_resources(project, [plan.pipeline]))
    config = {
        "ops": {step_name(name): {"config": {"force": force}}},
        "loggers": {"console": {"config": {"log_level": "CRITICAL"}}},
    }
    with open_instance(project) as instance:
        done = definitions.resolve_job_def(job.name).execute_in_process(
            config, instance, raise_on_error=False, asset_selection=sorted(keys)
        )
    if not observer.reports:
        return Launched(
            done.run_id, RunResult(), [f"Dagster could not start run {done.run_id}. See its log in the UI."]
        )
    (step,) = observer.reports
    if step.interrupted:
        raise KeyboardInterrupt
    unexplained = [] if done.success else [f"Run {done.run_id} failed. See its log in the UI."]
    return Launched(done.run_id, step.result, step.errors or unexplained)
