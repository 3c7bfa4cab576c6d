"""A project's folder. Files are read on first use and then kept, so make a new `Project` to see edits."""

import os
import tomllib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mantrix_assets.errors import ProjectError, suggest
from mantrix_assets.project.connections import Connection, StreamOptions, connection_type
from mantrix_assets.project.declared import RAW, plain_name
from mantrix_assets.project.pipeline import Model, Pipeline
from mantrix_assets.project.scalars import Declared, keyword
from mantrix_assets.project.secrets import Secret
from mantrix_assets.project.yaml_files import Place, YamlFile, read_text


@dataclass(frozen=True)
class Target:
    """Some of a pipeline's streams and models."""

    pipeline: Pipeline
    streams: tuple[str, ...]
    models: tuple[Model, ...]


class Alerts(Declared):
    """The form of alerts.yaml."""

    webhook: Secret


def project_folder() -> Path:
    if named := os.environ.get("MANTRIX_PROJECT"):
        return Path(named).absolute()
    pyproject = Path("pyproject.toml")
    if not pyproject.is_file():
        return Path.cwd()
    try:
        tools = tomllib.loads(read_text(pyproject, pyproject.name)).get("tool", {})
    except tomllib.TOMLDecodeError as error:
        raise ProjectError(f"pyproject.toml: is not valid TOML: {error}.") from None
    return Path(tools.get("mantrix", {}).get("project", ".")).absolute()


class Project:
    def __init__(self, folder: Path | None = None, home: Path | None = None) -> None:
        """`home` is where relative paths and staging are, if the files were copied away from there."""
        self.folder = (folder or project_folder()).absolute()
        self._home = home or self.folder
        self._pipelines: dict[str, Pipeline] = {}

    @property
    def staging(self) -> str:
        return os.environ.get("MANTRIX_STAGING") or str(self._home / ".mantrix")

    @property
    def read_only(self) -> bool:
        """The project is deployed from git, so nothing here may edit it."""
        return os.environ.get("MANTRIX_READ_ONLY", "").strip().lower() not in ("", "0", "false", "no", "off")

    def check_editable(self) -> None:
        if self.read_only:
            raise ProjectError("MANTRIX_READ_ONLY is set, so the project cannot be edited here. Change it in git.")

    @cached_property
    def pipeline_names(self) -> list[str]:
        files = self.folder.glob("pipelines/*/*.[yY]*[mM][lL]")
        return sorted({file.parent.name for file in files if not file.parent.name.startswith(".")})

    def pipeline(self, name: str) -> Pipeline:
        if name not in self._pipelines:
            if name not in self.pipeline_names:
                hint = suggest(name, self.pipeline_names)
                raise ProjectError(f"There is no pipeline {name!r} in {self.folder / 'pipelines'}. {hint}")
            pipeline = Pipeline(self.folder / "pipelines" / name)
            self._check_connections(pipeline)
            self._pipelines[name] = pipeline
        return self._pipelines[name]

    def pipelines(self) -> tuple[list[Pipeline], dict[str, ProjectError]]:
        """Those that load, and why each of the others does not."""
        loaded, broken = [], {}
        for name in self.pipeline_names:
            try:
                loaded.append(self.pipeline(name))
            except ProjectError as error:
                broken[name] = error
        return loaded, broken

    def targets(self, path: str) -> tuple[list[Target], dict[str, ProjectError]]:
        """The target or, without a path, every pipeline that loads, and why each of the others does not."""
        if path:
            return [self.target(path)], {}
        # Outside a project, "no pipelines" would pass for success.
        self.connection_names  # noqa: B018
        loaded, broken = self.pipelines()
        return [self.target(pipeline.name) for pipeline in loaded], broken

    def target(self, path: str) -> Target:
        """PIPELINE, PIPELINE/DESTINATION, PIPELINE/DESTINATION/MODEL, PIPELINE/raw or PIPELINE/raw/STREAM."""
        name, destination, leaf = [*path.strip("/").split("/", 2), "", ""][:3]
        pipeline = self.pipeline(name)
        streams = tuple(pipeline.source.streams)
        if not destination:
            return Target(pipeline, streams, tuple(pipeline.models))
        if destination == RAW:
            return Target(pipeline, (pipeline.stream(leaf),) if leaf else streams, ())
        if destination not in pipeline.destinations:
            hint = suggest(destination, pipeline.destinations)
            raise ProjectError(f"Pipeline {name} has no destination {destination!r}. {hint}")
        if leaf:
            return Target(pipeline, (), (pipeline.model(destination, leaf),))
        return Target(pipeline, (), tuple(each for each in pipeline.models if each.destination == destination))

    @property
    def has_alerts(self) -> bool:
        return (self.folder / "alerts.yaml").exists()

    @cached_property
    def alerts(self) -> Alerts:
        file = YamlFile(self.folder / "alerts.yaml", "alerts.yaml")
        return file.parse(Alerts, file.data)

    @property
    def connection_names(self) -> list[str]:
        return list(self._connections.data or {})

    def connection(self, name: str, base: str | None = None) -> Connection:
        if name not in self.connection_names:
            hint = suggest(name, self.connection_names)
            raise ProjectError(f"connections.yaml has no connection {name!r}. {hint}")
        entry = self._connections.data[name]
        return self.connection_from(name, entry | {"base": base} if base and isinstance(entry, dict) else entry)

    def connection_from(self, name: str, entry: Any) -> Connection:
        """Checks an entry of connections.yaml, or one that is about to be added."""
        file = self._connections
        try:
            plain_name(name.replace("-", "_"))
            if not isinstance(entry, dict) or not entry.get("type"):
                raise ValueError("it needs a type, as in {type: postgres, url: {env: APP_URL}}.")
            entry = entry | {"type": keyword(entry["type"])}
            model = connection_type(str(entry["type"])).settings
        except (ValueError, ProjectError) as error:
            raise file.error((name, "type"), f"{name}: {error}") from None
        return Connection(name, file.parse(model, entry, (name,)), self._home)

    def stream_options(self, pipeline: Pipeline, stream: str) -> StreamOptions:
        kind = connection_type(self.connection(pipeline.source.connection, pipeline.source.base).settings.type)
        place = ("source", "streams", stream, "options")
        return pipeline.file.parse(kind.stream_options, pipeline.source.streams[stream].options, place)

    @cached_property
    def _connections(self) -> YamlFile:
        path = self.folder / "connections.yaml"
        if not path.exists():
            raise ProjectError(
                f"There is no connections.yaml in {self.folder}. Run `mantrix init` to start a project, "
                "or set MANTRIX_PROJECT to the folder of one."
            )
        file = YamlFile(path, path.name)
        if not isinstance(file.data or {}, dict):
            raise file.error((), "expected a mapping of connection names to their settings.")
        return file

    def _check_connections(self, pipeline: Pipeline) -> None:
        def type_of(place: Place, name: str, base: str | None) -> str:
            if name not in self.connection_names:
                hint = suggest(name, self.connection_names)
                raise pipeline.file.error((*place, "connection"), f"unknown connection {name!r}. {hint}")
            if base and "base" not in connection_type(self.connection(name).settings.type).settings.model_fields:
                raise pipeline.file.error((*place, "base"), f"connection {name} has no bases. Remove `base`.")
            return self.connection(name, base).settings.type

        source = type_of(("source",), pipeline.source.connection, pipeline.source.base)
        for stream, declared in pipeline.source.streams.items():
            place = ("source", "streams", stream)
            if declared.options:
                self.stream_options(pipeline, stream)
            if declared.sync == "incremental" and not (declared.cursor or connection_type(source).has_own_cursor):
                raise pipeline.file.error(place, f"{stream} is incremental. Add `cursor: COLUMN`.")
        for name, destination in pipeline.destinations.items():
            kind = type_of(("destinations", name), destination.connection, destination.base)
            if not connection_type(kind).is_destination:
                message = f"{kind} can only be a source. Choose another connection."
                raise pipeline.file.error(("destinations", name, "connection"), message)
