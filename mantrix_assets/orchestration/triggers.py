"""What starts a pipeline's runs: its `schedule`, and those of destinations that have their own."""

from dataclasses import dataclass

from mantrix_assets.project.declared import Schedule
from mantrix_assets.project.pipeline import Pipeline
from mantrix_assets.project.yaml_files import Place


@dataclass(frozen=True)
class Trigger:
    pipeline: Pipeline
    schedule: Schedule
    destination: str | None = None

    @property
    def name(self) -> str:
        kind = "after" if self.schedule.after else "schedule"
        return f"mantrix_{kind}_{self.pipeline.name}" + (f"__{self.destination}" if self.destination else "")

    @property
    def subject(self) -> str:
        return f"{self.pipeline.name}/{self.destination}" if self.destination else self.pipeline.name

    @property
    def place(self) -> Place:
        return ("destinations", self.destination, "schedule") if self.destination else ("schedule",)


def triggers_of(pipeline: Pipeline) -> list[Trigger]:
    schedules = {None: pipeline.declared.schedule} | {
        name: each.schedule for name, each in pipeline.destinations.items()
    }
    return [Trigger(pipeline, schedule, destination) for destination, schedule in schedules.items() if schedule]
