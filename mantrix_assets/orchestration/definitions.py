"""A project as Dagster definitions. Building them opens no connection and needs no secret."""

from pathlib import Path

import dagster as dg

from mantrix_assets.orchestration.assets import broken_pipeline_asset, pipeline_assets
from mantrix_assets.orchestration.resources import connection_resources
from mantrix_assets.project.project import Project


def build_definitions(folder: Path | str | None = None) -> dg.Definitions:
    project = Project(Path(folder) if folder else None)
    pipelines, broken = project.pipelines()
    assets = {pipeline.name: pipeline_assets(project, pipeline) for pipeline in pipelines}
    assets |= {name: broken_pipeline_asset(name, error) for name, error in broken.items()}
    return dg.Definitions(
        assets=list(assets.values()),
        jobs=[dg.define_asset_job(f"sync_{each.node_def.name}", [each]) for each in assets.values()],
        resources=connection_resources(project, pipelines),
        # A process for each step would cost a second or more, and a pipeline is one step.
        executor=dg.in_process_executor,
    )
