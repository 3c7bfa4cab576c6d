"""Connections as Dagster resources."""

from collections.abc import Iterable
from pathlib import Path

import dagster as dg

from mantrix_assets.connectors.connector import Connector, connect
from mantrix_assets.orchestration.names import resource_key
from mantrix_assets.project.pipeline import Pipeline
from mantrix_assets.project.project import Project


class ConnectionResource(dg.ConfigurableResource["ConnectionResource"]):
    """A connection of connections.yaml. Its secret is read when it connects, and is never part of its config."""

    project: str
    name: str
    type: str

    def connect(self) -> Connector:
        """The caller closes it."""
        return connect(Project(Path(self.project)).connection(self.name))


def connections_of(pipeline: Pipeline) -> set[str]:
    return {pipeline.source.connection, *(each.connection for each in pipeline.destinations.values())}


def connection_resources(project: Project, pipelines: Iterable[Pipeline]) -> dict[str, ConnectionResource]:
    return {
        resource_key(name): ConnectionResource(
            project=str(project.folder), name=name, type=project.connection(name).settings.type
        )
        for name in sorted(set().union(*map(connections_of, pipelines)))
    }
