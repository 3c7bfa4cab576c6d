"""A pipeline as one subsettable step, which reports each stream and model as its own asset."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from mantrix_assets.errors import ProjectError
from mantrix_assets.orchestration.names import identifier, resource_key, step_name
from mantrix_assets.orchestration.plans import Plan
from mantrix_assets.orchestration.resources import connections_of
from mantrix_assets.orchestration.step import Observer, Step, SyncConfig
from mantrix_assets.project.project import Project, Target
from mantrix_assets.sync.results import RunResult
from mantrix_assets.workspace.markdown import fenced


def pipeline_assets(project: Project, plan: Plan, observer: Observer | None = None) -> dg.AssetsDefinition:
    # `multi_asset` would name outputs after their keys, and a model `api_keys` clashes with the check `keys` of `api`.
    upstream = sorted({dep.asset_key for spec in plan.specs.values() for dep in spec.deps})
    inputs = {f"in_{_port(key)}": key for key in upstream}
    outputs = {_port(key): key for key in plan.specs}
    checks = {_port(check.key): check for check in plan.checks}

    @dg.op(
        name=step_name(plan.pipeline.name),
        description="Reads the selected streams into staging, then delivers the selected models.",
        ins={name: dg.In(dg.Nothing) for name in inputs},
        out={name: dg.Out(dg.Nothing, is_required=False) for name in (*outputs, *checks)},
        required_resource_keys=set(map(resource_key, connections_of(plan.pipeline))),
    )
    def sync(context: dg.OpExecutionContext, config: SyncConfig):  # type: ignore[no-untyped-def]
        with Step(context, plan.pipeline.name, observer) as step:
            yield from _sync(context, step, Project(project.folder), plan, config.force)

    return dg.AssetsDefinition(
        node_def=sync,
        specs=list(plan.specs.values()),
        keys_by_input_name=inputs,
        keys_by_output_name=outputs,
        check_specs_by_output_name=checks,
        can_subset=True,
    )


def broken_pipeline_asset(name: str, error: ProjectError) -> dg.AssetsDefinition:
    group, description = identifier(name), f"This pipeline cannot run.\n\n{fenced(str(error))}"

    @dg.multi_asset(
        name=step_name(name), specs=[dg.AssetSpec([group, "broken"], group_name=group, description=description)]
    )
    def broken(context: dg.AssetExecutionContext) -> None:
        with Step(context.op_execution_context, group):
            raise error

    return broken


def _port(key: dg.AssetKey | dg.AssetCheckKey) -> str:
    return identifier(key.to_user_string())


def _sync(
    context: dg.OpExecutionContext, step: Step, project: Project, plan: Plan, force: bool
) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
    """`project` is read afresh, so that a run uses what is published now."""
    selected, checks = context.selected_asset_keys, context.selected_asset_check_keys
    pipeline = project.pipeline(plan.pipeline.name)
    only_checked = {check.asset_key for check in checks} - set(selected)
    streams = tuple(pipeline.stream(stream) for key, stream in plan.streams.items() if key in selected)
    chosen = {key: model for key, model in plan.models.items() if key in selected or key in only_checked}
    models = [pipeline.model(model.destination, model.name) for model in chosen.values()]
    if len(selected) == len(plan.specs):
        # The engine says of each that it was skipped.
        models += [each for each in pipeline.models if not each.copied and not each.revisions.numbers()]
    models = list({model.path: model for model in models}.values())
    withheld = [chosen[key].path for key in only_checked]
    result = step.run(project, Target(pipeline, streams, tuple(models)), force, withheld=withheld)
    done = step.materialized(project, result)
    for key, metadata in done.items():
        if key in selected:
            yield dg.MaterializeResult(asset_key=key, metadata=metadata)
    yield from _check_results(result, {model.path: key for key, model in chosen.items()}, set(checks))
    if not result.errors and (missing := sorted(set(selected) - done.keys())):
        raise ProjectError(f"{missing[0].to_user_string()} is no longer published. Reload the definitions.")


def _check_results(
    result: RunResult, keys: dict[str, dg.AssetKey], selected: set[dg.AssetCheckKey]
) -> Iterator[dg.AssetCheckResult]:
    for model in (each for each in result.models if each.path in keys):
        for check in {each.name: each for each in model.checks}.values():
            if dg.AssetCheckKey(keys[model.path], check.name) in selected:
                facts: dict[str, Any] = {"problem": check.problem, "failing_rows": check.failing_rows}
                yield dg.AssetCheckResult(
                    asset_key=keys[model.path],
                    check_name=check.name,
                    passed=not check.problem,
                    metadata=facts if check.problem else {},
                )
