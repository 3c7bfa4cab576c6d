"""The part of a Dagster step that runs the engine: tags, signs of life, progress, the run record and the verdict."""

import contextlib
import threading
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from types import TracebackType
from typing import Any, Self

import dagster as dg

from mantrix_assets.errors import explain
from mantrix_assets.orchestration.liveness import HEARTBEAT, sign_of_life, trigger_of
from mantrix_assets.orchestration.metadata import model_metadata, stream_metadata
from mantrix_assets.orchestration.names import STEP_PREFIX, TRIGGER_TAG, asset_key, pipeline_tag, stream_key
from mantrix_assets.orchestration.records import Report
from mantrix_assets.project.project import Project, Target
from mantrix_assets.sync.results import Progress, Reporter, RunResult

PROGRESS_SECONDS = 5


class SyncConfig(dg.Config):
    force: bool = False
    """Lets `deletes` remove most of a table, or rows that were there before the model's first delivery."""


@dataclass
class Observer:
    """For a caller in the same process."""

    progress: Reporter | None = None
    reports: list[Report] = field(default_factory=list)


class Step:
    """Leaving the block raises `Failure` if anything failed. Dagster would call missing assets a success."""

    def __init__(self, context: dg.OpExecutionContext, pipeline: str, observer: Observer | None = None) -> None:
        self._context, self._observer = context, observer or Observer()
        self._report = Report(pipeline)
        self._ended = threading.Event()
        self._heart = threading.Thread(target=self._beat, daemon=True)
        self._started = self._logged = time.monotonic()

    def __enter__(self) -> Self:
        tags = {pipeline_tag(self._report.pipeline): "running", TRIGGER_TAG: trigger_of(self._context.run)}
        # The first step names the others too, or one that a failure blocks would be missing from the history.
        run = self._context.instance.get_run_by_id(self._context.run.run_id)
        steps = {node.definition.name for node in self._context.job_def.nodes}
        others = {pipeline_tag(name.removeprefix(STEP_PREFIX)) for name in steps if name.startswith(STEP_PREFIX)}
        self._tag(dict.fromkeys(others.difference(run.tags if run else ()), "selected") | tags | sign_of_life())
        self._heart.start()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._ended.set()
        self._heart.join()
        report = self._report
        report.seconds = time.monotonic() - self._started
        if isinstance(error, Exception):
            report.error = explain(error)
        report.interrupted = error is not None and not isinstance(error, Exception)
        report.store(self._context)
        self._tag({pipeline_tag(report.pipeline): report.status})
        self._observer.reports.append(report)
        if report.errors and not report.interrupted:
            failure = dg.Failure("\n".join(report.errors), metadata=report.tables(), allow_retries=False)
            # Dagster stores the chain of causes, and only the text above has been scrubbed.
            raise failure from None

    def run(
        self,
        project: Project,
        target: Target,
        force: bool,
        window: tuple[datetime, datetime] | None = None,
        withheld: Collection[str] = (),
    ) -> RunResult:
        # The engine is imported here, so that loading definitions stays quick.
        from mantrix_assets.sync.run import run

        report = self._report
        report.targets = [f"{report.pipeline}/raw/{stream}" for stream in target.streams]
        report.targets += [model.path for model in target.models]
        report.withheld = list(withheld)
        report.result = run(project, target, force=force, window=window, withheld=withheld, report=self._progress)
        if report.warnings:
            self._context.log.warning("\n".join(report.warnings))
        return report.result

    @staticmethod
    def materialized(project: Project, result: RunResult) -> dict[dg.AssetKey, dict[str, Any]]:
        """The metadata of what succeeded, each after what it depends on."""
        streams = {
            stream_key(project.pipeline(each.pipeline), each.stream): stream_metadata(each)
            for each in result.streams
            if not each.error
        }
        return streams | {
            asset_key(each.pipeline, each.destination, each.model): model_metadata(each)
            for each in result.models
            if not each.error and each.revision is not None
        }

    def _tag(self, tags: dict[str, str]) -> None:
        self._context.instance.add_run_tags(self._context.run.run_id, tags)

    def _beat(self) -> None:
        while not self._ended.wait(HEARTBEAT.total_seconds()):
            # Storage that is away for a moment must not silence the later beats.
            with contextlib.suppress(Exception):
                self._tag(sign_of_life())

    def _progress(self, progress: Progress) -> None:
        if self._observer.progress:
            self._observer.progress(progress)
        if not progress.seconds:
            self._context.log.info(f"{progress.subject}: {progress.activity}")
        elif time.monotonic() - self._logged >= PROGRESS_SECONDS:
            self._logged = time.monotonic()
            pace = f"{progress.rows:,} rows at {progress.rows / progress.seconds:,.0f} a second"
            self._context.log.info(f"{progress.subject}: {progress.activity}, {pace}")
