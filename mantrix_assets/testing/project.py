"""A project in a scratch folder, driven as a user would drive it."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import yaml

from mantrix_assets.errors import MantrixError
from mantrix_assets.project.project import Project
from mantrix_assets.sync.release import Verdict, publish, validate
from mantrix_assets.sync.results import RunResult
from mantrix_assets.sync.run import run


class ScratchProject:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._connections: dict[str, dict[str, Any]] = {}
        self._variables: list[str] = []

    def close(self) -> None:
        for variable in self._variables:
            os.environ.pop(variable, None)

    def write(self, path: str, text: str) -> None:
        (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / path).write_text(text, encoding="utf-8")

    def connect(self, name: str, type: str, **settings: Any) -> None:
        """Adds a connection. A `url` or a `token` goes into the environment, as a secret must."""
        for secret in settings.keys() & {"url", "token"}:
            self._variables.append(variable := f"MANTRIX_TEST_{name}_{secret}".upper())
            os.environ[variable], settings[secret] = settings[secret], {"env": variable}
        self._connections[name] = {"type": type, **settings}
        self.write("connections.yaml", yaml.safe_dump(self._connections, sort_keys=False))

    def pipeline(self, name: str, declared: dict[str, Any]) -> None:
        """Writes pipeline.yaml. A model's `sql` is taken out and written as its draft."""
        copy = json.loads(json.dumps(declared))
        for destination, settings in copy.get("destinations", {}).items():
            for model, details in settings.get("models", {}).items():
                if details and "sql" in details:
                    self.draft(f"{name}/{destination}/{model}", details.pop("sql"))
        self.write(f"pipelines/{name}/pipeline.yaml", yaml.safe_dump(copy, sort_keys=False, allow_unicode=True))

    def simple(self, streams: dict[str, Any], models: dict[str, Any], publish: bool = True, **destination: Any) -> None:
        """The pipeline `shop`, from the connection `app` to the connection and destination `warehouse`."""
        warehouse = {"connection": "warehouse", "models": models, **destination}
        self.pipeline(
            "shop", {"source": {"connection": "app", "streams": streams}, "destinations": {"warehouse": warehouse}}
        )
        if publish:
            self.publish()

    def draft(self, model: str, sql: str) -> None:
        self.write(f"pipelines/{model}.sql", sql)

    def lose_staging(self) -> None:
        shutil.rmtree(self.folder / ".mantrix", ignore_errors=True)

    def validate(self, target: str = "shop") -> list[Verdict]:
        project = Project(self.folder)
        return validate(project, project.target(target))

    def publish(self, target: str = "shop") -> list[Verdict]:
        """Raises what validation found."""
        project = Project(self.folder)
        verdicts = publish(project, project.target(target))
        if errors := [f"{each.path}: {each.error}" for each in verdicts if each.error]:
            raise MantrixError("\n".join(errors))
        return verdicts

    def attempt(self, target: str = "shop", **options: Any) -> RunResult:
        """A run that may fail."""
        project = Project(self.folder)
        return run(project, project.target(target), **options)

    def run(self, target: str = "shop", **options: Any) -> RunResult:
        """Raises if anything failed."""
        if (result := self.attempt(target, **options)).errors:
            raise MantrixError("\n".join(result.errors))
        return result
