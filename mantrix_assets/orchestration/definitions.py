"""A project as Dagster definitions. Building them opens no connection and needs no secret."""

import logging
from pathlib import Path

import dagster as dg

from mantrix_assets.errors import ProjectError
from mantrix_assets.orchestration.actions import action_jobs
from mantrix_assets.orchestration.alerts import alert_sensor
from mantrix_assets.orchestration.assets import broken_pipeline_asset, pipeline_assets
from mantrix_assets.orchestration.jobs import backfill_job, sync_job
from mantrix_assets.orchestration.plans import Plan, load_plans, setting_aside
from mantrix_assets.orchestration.resources import connection_resources
from mantrix_assets.orchestration.schedules import starters
from mantrix_assets.project.project import Project


def build_definitions(folder: Path | str | None = None) -> dg.Definitions:
    """The assets, checks, jobs, schedules, sensors and resources of the Mantrix project in `folder`.

    Without one, the project is found as the `mantrix` command finds it. The result sets no executor, and its
    jobs, schedules, sensors and resources all start with `mantrix_`, so it merges with other definitions:

        defs = dg.Definitions.merge(my_definitions, build_definitions("elt"))
    """
    project = Project(Path(folder) if folder else None)
    plans, errors = load_plans(project)
    if not project.pipeline_names:
        # Outside a project, materializing everything would pass for a success.
        with setting_aside("project", errors):
            project.targets("")
    parts = []
    for name, plan in plans.items():
        with setting_aside(name, errors):
            parts.append(_pipeline(project, plan))
    parts += [_broken(name, error) for name, error in errors.items()]
    resources = connection_resources(project, (plan.pipeline for plan in plans.values()))
    sensors = [alert_sensor(project, errors)] if project.has_alerts else []
    return dg.Definitions.merge(*parts, dg.Definitions(jobs=action_jobs(project), sensors=sensors, resources=resources))


def code_location() -> dg.Definitions:
    # A process for each step would cost a second or more, and a pipeline is one step.
    return dg.Definitions.merge(build_definitions(), dg.Definitions(executor=dg.in_process_executor))


def _pipeline(project: Project, plan: Plan) -> dg.Definitions:
    assets = pipeline_assets(project, plan)
    job, backfill = sync_job(plan.pipeline.name, assets), backfill_job(project, plan.pipeline)
    own = dg.Definitions([assets], jobs=[job, backfill] if backfill else [job])
    return dg.Definitions.merge(own, starters(project, plan, job))


def _broken(name: str, error: ProjectError) -> dg.Definitions:
    logging.getLogger("mantrix").warning("Pipeline %s cannot run. %s", name, error)
    asset = broken_pipeline_asset(name, error)
    return dg.Definitions([asset], jobs=[sync_job(name, asset)])
