"""What one step did. It is kept as a single event of its run, so that listing runs reads little."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import dagster as dg
from dagster._core.events import EngineEventData

from mantrix_assets.orchestration.metadata import outcome_metadata
from mantrix_assets.sync.results import CheckResult, ModelResult, RunResult, StreamResult
from mantrix_assets.workspace.outcome import Cell, Outcome

FORMAT = 1
_RECORD = "mantrix record"
_COLUMNS = ("asset", "status", "revision", "read", "inserted", "updated", "deleted", "unchanged", "seconds")

Verdict = Literal["success", "partial", "failure", "cancelled"]


@dataclass
class Report:
    pipeline: str
    targets: list[str] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)
    """The targets that were only checked."""
    result: RunResult = field(default_factory=RunResult)
    error: str | None = None
    """Why the step as a whole failed."""
    interrupted: bool = False
    seconds: float = 0

    @property
    def errors(self) -> list[str]:
        return [*self.result.errors, *filter(None, [self.error])]

    @property
    def warnings(self) -> list[str]:
        return [f"{path}: {warning}" for path, each in results_of(self.result).items() for warning in each.warnings]

    @property
    def status(self) -> Verdict:
        if self.interrupted:
            return "cancelled"
        if not self.errors:
            return "success"
        # Where a run has models, reading their streams is no success by itself.
        models = [each for each in self.result.models if each.error or (each.table and each.revision is not None)]
        outcomes: list[StreamResult | ModelResult] = [*(models or self.result.streams)]
        return "partial" if any(not each.error for each in outcomes) else "failure"

    def include(self, later: "Report") -> None:
        """Dagster splits a pipeline into several steps where two pipelines read each other."""
        self.targets += later.targets
        self.withheld += later.withheld
        self.result = RunResult(self.result.streams + later.result.streams, self.result.models + later.result.models)
        self.error, self.interrupted = later.error or self.error, later.interrupted or self.interrupted
        self.seconds += later.seconds

    def outcome(self) -> Outcome:
        outcome = Outcome().table("assets", _COLUMNS, self._rows(), self.pipeline)
        for warning in self.warnings:
            outcome.warn(warning)
        for error in self.errors:
            outcome.fail(error)
        return outcome

    def tables(self) -> dict[str, Any]:
        return outcome_metadata(self.outcome())

    def store(self, context: dg.OpExecutionContext) -> None:
        stored = asdict(self)
        for each in (*stored["result"]["streams"], *stored["result"]["models"]):
            del each["columns"]
        metadata = self.tables() | {_RECORD: dg.MetadataValue.json({"format": FORMAT, **stored})}
        context.instance.report_engine_event(
            f"{self.pipeline}: {self.status}",
            context.run,
            EngineEventData(metadata),
            step_key=context.get_step_execution_context().step.key,
        )

    def _rows(self) -> Iterator[tuple[Cell, ...]]:
        for path, each in results_of(self.result).items():
            status = "failed" if each.error else "checked" if path in self.withheld else "done"
            if isinstance(each, StreamResult):
                yield path, status, None, each.rows_read, None, None, None, None, round(each.seconds, 2)
            elif each.revision is None and not each.error:
                yield path, "skipped", *[None] * 7
            else:
                counts = (each.inserted, each.updated, each.deleted, each.unchanged)
                shown = counts if each.table and status == "done" else (None,) * 4
                yield path, status, each.revision or None, None, *shown, round(each.seconds, 2)


def results_of(result: RunResult) -> dict[str, StreamResult | ModelResult]:
    streams = {f"{each.pipeline}/raw/{each.stream}": each for each in result.streams}
    return {**streams, **{each.path: each for each in result.models}}


def stored_report(event: dg.DagsterEvent) -> Report | None:
    entry = event.engine_event_data.metadata.get(_RECORD) if event.is_engine_event else None
    if not isinstance(entry, dg.JsonMetadataValue):
        return None
    stored = json.loads(json.dumps(entry.data))
    if stored.pop("format") > FORMAT:
        return Report(stored["pipeline"], error="This run was recorded by a newer Mantrix. Upgrade this one.")
    result = stored.pop("result")
    for model in result["models"]:
        model["checks"] = [CheckResult(**check) for check in model["checks"]]
    streams, models = (
        [StreamResult(**each) for each in result["streams"]],
        [ModelResult(**each) for each in result["models"]],
    )
    return Report(**stored, result=RunResult(streams, models))
