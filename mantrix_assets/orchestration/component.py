"""A Mantrix project as a Dagster Component."""

import dagster as dg

from mantrix_assets.orchestration.definitions import build_definitions


class MantrixComponent(dg.Component, dg.Model, dg.Resolvable):
    """The assets, checks, jobs, schedules, sensors and resources of a Mantrix project."""

    project: str = "."
    """The folder with connections.yaml, relative to this component's defs.yaml."""

    def build_defs(self, context: dg.ComponentLoadContext) -> dg.Definitions:
        return build_definitions((context.path / self.project).resolve())
