"""What actions need to know about a target."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from mantrix_assets.errors import ProjectError
from mantrix_assets.project.pipeline import Model
from mantrix_assets.project.project import Project, Target
from mantrix_assets.sync.query import Query, assemble
from mantrix_assets.sync.release import Release
from mantrix_assets.workspace.outcome import Outcome


def each_target(project: Project, path: str, outcome: Outcome) -> list[Target]:
    """Without a path that is every pipeline, and one that does not load fails the outcome."""
    targets, broken = project.targets(path)
    for error in broken.values():
        outcome.fail(str(error))
    if not targets and not broken:
        outcome.info("There are no pipelines yet. Start one with `mantrix new`.")
    return targets


def one_model(project: Project, path: str) -> Model:
    """A model that has a draft. A wider target will do if it holds no other."""
    models = project.target(path).models
    if len(models) != 1:
        example = f", such as {models[0].path}" if models else ""
        raise ProjectError(f"{path} is not one model. Name it as PIPELINE/DESTINATION/MODEL{example}.")
    if models[0].copied:
        raise ProjectError(
            f"{path} is a copy of {models[0].copied}, so it has no SQL. Declare a model to give it some."
        )
    return models[0]


def draft_queries(
    project: Project, target: Target, outcome: Outcome, drafts: Mapping[str, str] | None = None
) -> Iterator[Query]:
    """The target's models as they would be once published. One that does not compile fails the outcome."""
    release = Release(project, target, drafts)
    for model in target.models:
        try:
            if model.path in release.errors:
                outcome.fail(release.errors[model.path])
            elif query := assemble(project, model, release.unpublished):
                yield query
        except ProjectError as error:
            outcome.fail(str(error))


def run_order(project: Project, path: str, outcome: Outcome) -> list[Target]:
    """What `run` runs. A pipeline comes after those that it reads or depends on, and no stream is read twice."""
    steps = {each.pipeline.name: _with_streams(project, each) for each in each_target(project, path, outcome)}
    if path:
        return [step for each in steps.values() for step in each]
    waiting, ordered = dict(steps), list[Target]()

    def place(name: str) -> None:
        if found := waiting.pop(name, None):
            *upstream, own = found
            deps = (key for stream in own.pipeline.source.streams.values() for key in stream.deps)
            for other in [*(each.pipeline.name for each in upstream), *(key.partition("/")[0] for key in deps)]:
                place(other)
            ordered.append(own)

    for name in steps:
        place(name)
    return ordered


def _with_streams(project: Project, target: Target) -> list[Target]:
    """The target with the streams that its models read, after those that belong to other pipelines."""
    needed = {(target.pipeline.name, stream) for stream in target.streams}
    for model in target.models:
        try:
            needed |= query.streams if (query := assemble(project, model)) else set()
        except ProjectError:
            # The run reports it.
            continue

    def streams_of(name: str) -> tuple[str, ...]:
        return tuple(stream for stream in project.pipeline(name).source.streams if (name, stream) in needed)

    others = sorted({name for name, _ in needed} - {target.pipeline.name})
    upstream = [Target(project.pipeline(name), streams_of(name), ()) for name in others]
    return [*upstream, replace(target, streams=streams_of(target.pipeline.name))]


def moment(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC" if seconds else ""


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
