"""What a run did, as plain values."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal


@dataclass
class StreamResult:
    pipeline: str
    stream: str
    mode: Literal["full", "incremental", "window"] = "full"
    rows_read: int = 0
    changed: int = 0
    deleted: int = 0
    repaired: int = 0
    """Rows that the cursor missed and the audit fetched or dropped."""
    rows: int = 0
    columns: dict[str, str] = field(default_factory=dict)
    seconds: float = 0
    warnings: list[str] = field(default_factory=list)
    error: str | None = None


@dataclass(frozen=True)
class CheckResult:
    name: str
    problem: str | None = None
    failing_rows: int = 0


@dataclass
class ModelResult:
    pipeline: str
    destination: str
    model: str
    revision: int | None = None
    """None if it was never published, and so was skipped; 0 for a copy."""
    table: str | None = None
    evaluated: Literal["nothing", "changed rows", "all rows"] = "nothing"
    compared_in_full: bool = False
    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    """Deleted, or marked as deleted."""
    stale: int = 0
    """Rows of the table that are not in the output."""
    rows: int = 0
    columns: dict[str, str] = field(default_factory=dict)
    checks: list[CheckResult] = field(default_factory=list)
    seconds: float = 0
    warnings: list[str] = field(default_factory=list)
    error: str | None = None

    @property
    def path(self) -> str:
        return f"{self.pipeline}/{self.destination}/{self.model}"

    @property
    def unchanged(self) -> int:
        return max(self.rows - self.inserted - self.updated, 0)


@dataclass
class RunResult:
    streams: list[StreamResult] = field(default_factory=list)
    models: list[ModelResult] = field(default_factory=list)
    """Each after the models that it refs."""

    @property
    def errors(self) -> list[str]:
        failed = [f"{each.pipeline}/raw/{each.stream}: {each.error}" for each in self.streams if each.error]
        return failed + [f"{each.path}: {each.error}" for each in self.models if each.error]


@dataclass(frozen=True)
class Progress:
    subject: str
    activity: str
    """Such as "reading", "writing", or why the run is waiting."""
    rows: int = 0
    seconds: float = 0


Reporter = Callable[[Progress], None]
"""Called from any thread."""
