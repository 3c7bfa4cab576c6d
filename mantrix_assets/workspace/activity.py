"""What the orchestrator knows about a pipeline, handed to the actions that report it."""

from collections.abc import Callable
from dataclasses import dataclass

from mantrix_assets.project.pipeline import Pipeline


@dataclass(frozen=True)
class Activity:
    last_run: str = ""
    next_run: str = ""
    has_succeeded: bool = False


ActivityOf = Callable[[Pipeline], Activity]
