"""Connection types: the built-in ones, and those that other packages add through an entry point."""

import functools
import importlib
from dataclasses import dataclass
from importlib.metadata import entry_points
from pathlib import Path
from typing import cast

from mantrix_assets.errors import ProjectError, suggest
from mantrix_assets.project.scalars import Count, Declared, Text

BUILT_IN = (
    "postgres",
    "mysql",
    "mongodb",
    "duckdb",
    "airtable",
    "notion",
    "strapi",
    "stripe",
    "hubspot",
    "asana",
)
ENTRY_POINT_GROUP = "mantrix.connectors"


class ConnectionSettings(Declared):
    """One entry of connections.yaml. Each type adds its own fields; a secret one has the type `Secret`."""

    type: Text
    max_connections: Count = 4


class StreamOptions(Declared):
    """A stream's `options`. A type that has some declares them in a subclass."""


@dataclass(frozen=True)
class ConnectionType:
    settings: type[ConnectionSettings]
    connector: str
    """`module:Class`, imported on first use and called with a `Connection`."""
    stream_options: type[StreamOptions] = StreamOptions
    is_destination: bool = False
    has_own_cursor: bool = False
    """The service fixes each stream's cursor, so `sync: incremental` takes no `cursor`."""


@dataclass(frozen=True)
class Connection:
    name: str
    settings: ConnectionSettings
    folder: Path
    """The project's folder, which relative paths start from."""


@functools.cache
def connection_type(name: str) -> ConnectionType:
    if name in BUILT_IN:
        return cast(ConnectionType, importlib.import_module(f"mantrix_assets.connectors.{name}").TYPE)
    added = entry_points(group=ENTRY_POINT_GROUP)
    if name not in added.names:
        raise ProjectError(f"unknown connection type {name!r}. {suggest(name, [*BUILT_IN, *added.names])}")
    return cast(ConnectionType, added[name].load())
