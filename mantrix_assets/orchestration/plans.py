"""Works out each pipeline's assets, and sets aside any pipeline that would stop the code location from loading."""

import contextlib
import graphlib
import itertools
from collections.abc import Iterator, Mapping
from datetime import timedelta

import dagster as dg

from mantrix_assets.errors import ProjectError, explain, suggest
from mantrix_assets.orchestration.clock import longest_gap
from mantrix_assets.orchestration.names import model_key, stream_key
from mantrix_assets.orchestration.resources import connections_of
from mantrix_assets.orchestration.specs import check_specs, model_spec, stream_spec
from mantrix_assets.orchestration.triggers import Trigger, triggers_of
from mantrix_assets.project.declared import RAW
from mantrix_assets.project.pipeline import Pipeline
from mantrix_assets.project.project import Project

_TIME_TO_RUN = timedelta(minutes=30)


class Plan:
    def __init__(self, project: Project, pipeline: Pipeline) -> None:
        self.pipeline, self.triggers = pipeline, triggers_of(pipeline)
        kinds = {name: project.connection(name).settings.type for name in connections_of(pipeline)}
        self.streams = {stream_key(pipeline, stream): stream for stream in pipeline.source.streams}
        self.specs = {
            key: stream_spec(pipeline, stream, kinds[pipeline.source.connection])
            for key, stream in self.streams.items()
        }
        self.models = {}
        for model in pipeline.models:
            if spec := model_spec(project, model, kinds[model.declared_destination.connection]):
                self.models[spec.key], self.specs[spec.key] = model, spec
        self.checks = [check for model in self.models.values() for check in check_specs(model)]
        self._set_freshness()
        if pipeline.declared.on_new_rows and all(
            each.sync != "incremental" for each in pipeline.source.streams.values()
        ):
            raise pipeline.file.error(("on_new_rows",), "on_new_rows: watches incremental streams. Make one so.")
        for trigger in self.triggers:
            _check_followed(project, trigger)

    def selection(self, destination: str | None = None) -> set[dg.AssetKey]:
        """A destination's models with the streams that they read, or what the pipeline's own schedule runs."""
        if destination is None:
            on_it = {key for key, model in self.models.items() if not model.declared_destination.schedule}
            return on_it | self.streams.keys()
        models = {key: model for key, model in self.models.items() if model.destination == destination}
        # A check in SQL may read any stream.
        if any(check.sql for model in models.values() for check in model.declared.checks):
            return {*models, *self.streams}
        read = {dep.asset_key for key in models for dep in self.specs[key].deps}
        return {*models, *(read & self.streams.keys())}

    def _set_freshness(self) -> None:
        gaps: dict[dg.AssetKey, timedelta] = {}
        for trigger in (each for each in self.triggers if not each.schedule.after):
            try:
                gap = longest_gap(trigger.schedule)
            except ValueError:
                message = f'cron: {trigger.schedule.cron!r} names no time. Write five fields, such as "30 2 * * *".'
                raise self.pipeline.file.error((*trigger.place, "cron"), message) from None
            gaps |= {key: min(gap, gaps.get(key, gap)) for key in self.selection(trigger.destination)}
        for key, gap in gaps.items():
            policy = dg.FreshnessPolicy.time_window(fail_window=2 * gap + _TIME_TO_RUN, warn_window=gap + _TIME_TO_RUN)
            self.specs[key] = dg.apply_freshness_policy(self.specs[key], policy)


def load_plans(project: Project) -> tuple[dict[str, Plan], dict[str, ProjectError]]:
    plans: dict[str, Plan] = {}
    errors: dict[str, ProjectError] = {}
    for name in project.pipeline_names:
        with setting_aside(name, errors):
            plans[name] = Plan(project, project.pipeline(name))
    while found := _circle_of_assets(plans) or _circle_of_triggers(plans) or _shared_names(plans):
        errors |= found
        plans = {name: plan for name, plan in plans.items() if name not in found}
    return plans, errors


def pipeline_errors(project: Project) -> dict[str, ProjectError]:
    return load_plans(project)[1]


@contextlib.contextmanager
def setting_aside(pipeline: str, errors: dict[str, ProjectError]) -> Iterator[None]:
    try:
        yield
    except ProjectError as error:
        errors[pipeline] = error
    except Exception as error:
        errors[pipeline] = ProjectError(f"pipelines/{pipeline}: cannot be loaded. {explain(error)}")


def _check_followed(project: Project, trigger: Trigger) -> None:
    """A mistyped key would simply never fire. Only those that point into a pipeline can be checked."""
    path = (trigger.schedule.after or "").split("/")
    try:
        other = project.pipeline(path[0])
    except ProjectError:
        return
    if len(path) == 3 and path[1] in (RAW, *other.destinations):
        keys = [*(stream_key(other, stream) for stream in other.source.streams), *map(model_key, other.models)]
        if dg.AssetKey(path) not in keys:
            hint = suggest("/".join(path), (key.to_user_string() for key in keys))
            raise trigger.pipeline.file.error((*trigger.place, "after"), f"after: there is no such asset. {hint}")


def _circle(upstream: Mapping[dg.AssetKey, set[dg.AssetKey]]) -> tuple[list[dg.AssetKey], str]:
    try:
        graphlib.TopologicalSorter(upstream).prepare()
    except graphlib.CycleError as error:
        return error.args[1], " -> ".join(key.to_user_string() for key in error.args[1])
    return [], ""


def _circle_of_assets(plans: Mapping[str, Plan]) -> dict[str, ProjectError]:
    specs = (spec for plan in plans.values() for spec in plan.specs.values())
    circle, shown = _circle({spec.key: {dep.asset_key for dep in spec.deps} for spec in specs})
    errors = {}
    for key in circle:
        plan = plans[key.path[0]]
        if key in plan.streams:
            place = ("source", "streams", plan.streams[key], "deps")
            errors[key.path[0]] = plan.pipeline.file.error(place, f"deps: form a circle: {shown}. Remove one.")
    if circle and not errors:
        model = plans[circle[0].path[0]].models[circle[0]]
        errors[model.pipeline.name] = model.error(f"models ref each other in a circle: {shown}. Remove one ref().")
    return errors


def _circle_of_triggers(plans: Mapping[str, Plan]) -> dict[str, ProjectError]:
    upstream: dict[dg.AssetKey, set[dg.AssetKey]] = {}
    followers: dict[tuple[dg.AssetKey, dg.AssetKey], Trigger] = {}
    for plan in plans.values():
        for trigger in plan.triggers:
            if after := trigger.schedule.after:
                for key in plan.selection(trigger.destination):
                    upstream.setdefault(key, set()).add(followed := dg.AssetKey.from_user_string(after))
                    followers[followed, key] = trigger
    circle, shown = _circle(upstream)
    message = f"after: each run would start the next, for ever: {shown}. Follow another asset."
    triggers = (followers[pair] for pair in itertools.pairwise(circle))
    return {each.pipeline.name: each.pipeline.file.error((*each.place, "after"), message) for each in triggers}


def _shared_names(plans: Mapping[str, Plan]) -> dict[str, ProjectError]:
    named: dict[str, Trigger] = {}
    for trigger in (trigger for plan in plans.values() for trigger in plan.triggers):
        if (first := named.setdefault(trigger.name, trigger)) is not trigger:
            message = (
                f"schedule: would be called {trigger.name}, like one of {first.pipeline.label}. Rename a pipeline."
            )
            return {trigger.pipeline.name: trigger.pipeline.file.error(trigger.place, message)}
    return {}
