"""Mantrix and its peers, each as a command that upserts some tables."""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mantrix_assets.testing.project import ScratchProject

ROOT = Path(__file__).parents[1]
PEERS = ROOT / ".venv" / "peers"
SETTINGS = {
    "DISABLE_TELEMETRY": "true",
    "SLING_DISABLE_TELEMETRY": "true",
    "RUNTIME__DLTHUB_TELEMETRY": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "PYTHONDONTWRITEBYTECODE": "",
}


@dataclass
class Job:
    source: Any
    destination: Any
    folder: Path
    tables: list[str] = field(default_factory=lambda: ["orders"])
    key: tuple[str, ...] = ("id",)
    cursor: str | None = None
    since: str | None = None
    """For a tool that keeps no state: the cursor's value before the source changed."""


@dataclass(frozen=True)
class Timing:
    seconds: float
    megabytes: float


class ToolError(Exception):
    pass


def schema(database: Any) -> str:
    return "public" if database.type == "postgres" else database.name


class Tool:
    name: str
    dagster_settings: str | None = None

    def __init__(self, job: Job) -> None:
        self.job = job
        (job.folder / "home").mkdir(parents=True)
        (job.folder / "home" / "dagster.yaml").write_text(self.dagster_settings or "")
        if self.dagster_settings:
            # Dagster creates its own tables on first use, once in a project's life.
            home = {"DAGSTER_HOME": str(job.folder / "home")}
            command = [Path(sys.prefix, "bin", "dagster"), "run", "list"]
            subprocess.run(command, cwd=job.folder, env=os.environ | home, check=True, capture_output=True)

    @classmethod
    def runs(cls, source: str, destination: str) -> bool:
        return True

    def commands(self) -> list[list[Any]]:
        raise NotImplementedError

    def environment(self) -> dict[str, str]:
        return {}

    def sync(self, patience: float | None = None) -> Timing:
        """Raises `TimeoutError` after `patience` seconds."""
        home = str(self.job.folder / "home")
        environment = os.environ | SETTINGS | {"HOME": home, "DAGSTER_HOME": home} | self.environment()
        log, started, peak = self.job.folder / "log", time.monotonic(), 0
        for command in self.commands():
            limit = ["timeout", "--signal=KILL", str(patience)] if patience else []
            with log.open("w") as output:
                process = subprocess.Popen(
                    [*limit, *command],
                    cwd=self.job.folder,
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                )
            _, process.returncode, usage = os.wait4(process.pid, 0)
            if patience and time.monotonic() - started > patience:
                raise TimeoutError
            if process.returncode:
                raise ToolError(" ".join(log.read_text().split())[-1500:])
            peak = max(peak, usage.ru_maxrss)
        return Timing(time.monotonic() - started, peak / 1024)


def materialize(environment: Path, module: str) -> list[Any]:
    return [environment / "bin" / "dagster", "asset", "materialize", "-m", module, "--select", "*"]


class Mantrix(Tool):
    name = "Mantrix"
    dagster_settings = (ROOT / "dagster.yaml").read_text()

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.project = ScratchProject(job.folder)
        self.command = materialize(Path(sys.prefix), "mantrix_assets")
        self.declare()

    def declare(self, models: dict[str, Any] | None = None, publish: bool = False) -> None:
        job = self.job
        self.project.connect("app", job.source.type, url=job.source.url)
        self.project.connect("warehouse", job.destination.type, url=job.destination.url)
        stream = {"sync": "incremental", "cursor": job.cursor} if job.cursor else None
        streams = {f"{schema(job.source)}.{table}": stream for table in job.tables}
        copy = {} if models else {"copy": {"schema": schema(job.destination)}}
        self.project.simple(streams, models or {}, publish=publish, **copy)

    def commands(self) -> list[list[Any]]:
        return [self.command]

    def environment(self) -> dict[str, str]:
        return {"MANTRIX_TEST_APP_URL": self.job.source.url, "MANTRIX_TEST_WAREHOUSE_URL": self.job.destination.url}


class EmptyDagster(Tool):
    name = "empty Dagster asset"
    dagster_settings = Mantrix.dagster_settings

    def commands(self) -> list[list[Any]]:
        definitions = "defs = dg.Definitions([dg.asset(name='empty')(lambda: None)], executor=dg.in_process_executor)"
        (self.job.folder / "empty.py").write_text(f"import dagster as dg\n{definitions}\n")
        return [materialize(Path(sys.prefix), "empty")]


class Dlt(Tool):
    name = "dlt"

    @classmethod
    def runs(cls, source: str, destination: str) -> bool:
        return source != "mongodb" and destination == "postgres"

    def commands(self) -> list[list[Any]]:
        shutil.copy(Path(__file__).with_name("dlt_pipeline.py"), self.job.folder)
        return [[PEERS / "bin" / "python", "dlt_pipeline.py"]]

    def environment(self) -> dict[str, str]:
        job = self.job
        settings = {"tables": job.tables, "key": job.key, "cursor": job.cursor}
        return {
            "BENCH_JOB": json.dumps({"source": job.source.url, "destination": job.destination.url, **settings}),
            "DATA_WRITER__DISABLE_COMPRESSION": "true",
            "DATA_WRITER__FILE_MAX_ITEMS": "250000",
        }


class DltUnderDagster(Dlt):
    name = "dlt under Dagster"
    dagster_settings = "telemetry: {enabled: false}"

    def commands(self) -> list[list[Any]]:
        super().commands()
        return [materialize(PEERS, "dlt_pipeline")]


def _address(database: Any) -> str:
    return f"{database.url}?sslmode=disable" if database.type == "postgres" else database.url


class Sling(Tool):
    name = "Sling"

    @classmethod
    def runs(cls, source: str, destination: str) -> bool:
        return destination != "mongodb"

    def commands(self) -> list[list[Any]]:
        job = self.job
        defaults = {
            "mode": "incremental",
            "primary_key": job.key,
            "object": f"{schema(job.destination)}.{{stream_table}}",
            **({"update_key": job.cursor} if job.cursor else {}),
            **({"source_options": {"flatten": 1}} if job.source.type == "mongodb" else {}),
        }
        streams = {f"{schema(job.source)}.{table}": {} for table in job.tables}
        replication = {"source": "APP", "target": "WAREHOUSE", "defaults": defaults, "streams": streams}
        (job.folder / "replication.yaml").write_text(json.dumps(replication))
        (program,) = PEERS.glob("lib/*/site-packages/sling_linux_amd64/bin/sling-linux-amd64")
        return [[program, "run", "-r", "replication.yaml"]]

    def environment(self) -> dict[str, str]:
        return {"APP": _address(self.job.source), "WAREHOUSE": _address(self.job.destination)}


class Ingestr(Tool):
    name = "ingestr"

    def commands(self) -> list[list[Any]]:
        job = self.job
        command = [PEERS / "bin" / "ingestr", "ingest", "--yes", "--no-load-timestamp", "--incremental-strategy=merge"]
        command += [f"--source-uri={_address(job.source)}", f"--dest-uri={_address(job.destination)}"]
        command += [f"--primary-key={column}" for column in job.key]
        command += [f"--incremental-key={job.cursor}", f"--interval-start={job.since}"] if job.since else []
        return [
            [
                *command,
                f"--source-table={schema(job.source)}.{table}",
                f"--dest-table={schema(job.destination)}.{table}",
            ]
            for table in job.tables
        ]
