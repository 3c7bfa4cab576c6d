"""A pipeline's folder: its checked pipeline.yaml, with its streams, destinations and models."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mantrix_assets import quoting
from mantrix_assets.errors import ProjectError, suggest
from mantrix_assets.project.declared import RAW, DeclaredDestination, DeclaredModel, PipelineFile, plain_name
from mantrix_assets.project.revisions import Revision, Revisions
from mantrix_assets.project.yaml_files import Place, YamlFile, read_text


class Pipeline:
    def __init__(self, folder: Path) -> None:
        self.name, self.folder = folder.name, folder
        self.label = f"pipelines/{self.name}"
        try:
            if plain_name(self.name).lower() == RAW:
                raise ValueError(f"{RAW!r} stands for a pipeline's own streams")
        except ValueError as error:
            raise ProjectError(f"{self.label}: {error}. Rename the folder.") from None
        if not (folder / "pipeline.yaml").exists():
            raise ProjectError(f"{self.label}: has no pipeline.yaml. Create it, or give its YAML file that name.")
        self.file = YamlFile(folder / "pipeline.yaml", f"{self.label}/pipeline.yaml")
        self.declared = self.file.parse(PipelineFile, self.file.data)
        self.source = self.declared.source
        self.destinations = self.declared.destinations
        self.staged_names = {
            stream: declared.staged_as or stream.replace(".", "__") for stream, declared in self.source.streams.items()
        }
        self._check_names()
        self.models = [model for name in self.destinations for model in self._models_of(name)]

    def stream(self, name: str) -> str:
        """The stream with this name or staged name."""
        for stream, staged in self.staged_names.items():
            if name == stream or name.lower() == staged.lower():
                return stream
        hint = suggest(name, self.staged_names.values())
        raise ProjectError(f"Pipeline {self.name} has no stream {name!r}. {hint}")

    def model(self, destination: str, name: str) -> "Model":
        models = {model.name: model for model in self.models if model.destination == destination}
        if name not in models:
            hint = suggest(name, models)
            if name in (path.stem for path in (self.folder / destination).glob("*.sql")):
                hint = f"{name}.sql is there, so add {name} to the destination's `models` in pipeline.yaml."
            raise ProjectError(f"{self.name}/{destination} has no model {name!r}. {hint}")
        return models[name]

    def _check_names(self) -> None:
        staged: dict[str, str] = {}
        for stream, name in self.staged_names.items():
            if (other := staged.setdefault(name.lower(), stream)) != stream:
                raise self.file.error(
                    ("source", "streams", stream),
                    f"{other} and {stream} would both be raw.{name}. Give one of them `staged_as: NAME`.",
                )
        for name, destination in self.destinations.items():
            if name.lower() == RAW:
                raise self.file.error(("destinations", name), f"{RAW!r} names the streams. Choose another name.")
            for stream in destination.normalise.keys() - self.source.streams.keys():
                hint = suggest(stream, self.source.streams)
                place = ("destinations", name, "normalise", stream)
                raise self.file.error(place, f"{stream!r} is not one of the source's streams. {hint}")

    def _models_of(self, name: str) -> list["Model"]:
        destination = self.destinations[name]
        models = [Model(self, name, model, declared) for model, declared in destination.models.items()]
        if copy := destination.copies:
            tables = {stream: stream.partition(".")[2] or stream for stream in self.source.streams}
            uses = Counter(table.lower() for table in tables.values())
            written = {(model.declared.table or "").lower() for model in models}
            for stream, table in tables.items():
                # The schema stays in the name only where two streams would otherwise share a table.
                short = table if uses[table.lower()] == 1 else self.staged_names[stream]
                short = self.source.streams[stream].staged_as or short
                declared = DeclaredModel(table=f"{copy.into}.{short}", deletes=copy.deletes)
                if f"{copy.into}.{short}".lower() not in written:
                    models.append(Model(self, name, short, declared, copied=stream))
        # Drafts are files, and some file systems ignore letter case.
        for repeated, count in Counter(model.name.lower() for model in models).items():
            if count > 1:
                place = ("destinations", name, "models", repeated)
                raise self.file.error(place, f"two models or copies are called {repeated!r}. Rename one.")
        return models


@dataclass(frozen=True, eq=False)
class Model:
    pipeline: Pipeline
    destination: str
    name: str
    declared: DeclaredModel
    copied: str | None = None
    """The stream that it repeats, for a model made by `copy`. Such a model has no files."""

    @property
    def path(self) -> str:
        return f"{self.pipeline.name}/{self.destination}/{self.name}"

    @property
    def declared_destination(self) -> DeclaredDestination:
        return self.pipeline.destinations[self.destination]

    @property
    def folder(self) -> Path:
        return self.pipeline.folder / self.destination

    @property
    def draft_path(self) -> Path:
        return self.folder / f"{self.name}.sql"

    @property
    def draft_label(self) -> str:
        return f"pipelines/{self.path}.sql"

    @property
    def revisions(self) -> Revisions:
        label = f"{self.pipeline.label}/{self.destination}/revisions/{self.name}"
        return Revisions(self.folder / "revisions" / self.name, label)

    @cached_property
    def live(self) -> Revision | None:
        """The revision that runs, as it was when first asked for."""
        if self.copied is None:
            return self.revisions.live()
        staged = self.pipeline.staged_names[self.copied]
        sql = f"select * from raw.{quoting.name(staged)}"
        return Revision(0, sql, sql, "duckdb", ((RAW, staged),), {})

    def draft(self) -> str:
        if not self.draft_path.exists():
            raise ProjectError(f"{self.draft_label}: is missing. Write the model's SELECT there.")
        return read_text(self.draft_path, self.draft_label)

    def error(self, message: str, *keys: Any) -> ProjectError:
        """An error that points at this model, or one of its keys, in pipeline.yaml."""
        place: Place = ("copy",) if self.copied else ("models", self.name, *keys)
        return self.pipeline.file.error(("destinations", self.destination, *place), message)
