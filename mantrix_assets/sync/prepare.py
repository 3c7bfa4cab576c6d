"""Takes a model as far as it can go without writing."""

import contextlib
from collections.abc import Iterator

from mantrix_assets.errors import MantrixError, TransientError
from mantrix_assets.project.declared import PREFLIGHT
from mantrix_assets.sql.model import BoundModel
from mantrix_assets.sync.checks import run_checks
from mantrix_assets.sync.delivery import Delivery
from mantrix_assets.sync.preflight import preflight
from mantrix_assets.sync.query import Mirrors, Query
from mantrix_assets.sync.results import CheckResult, ModelResult
from mantrix_assets.sync.workbench import Workbench


def new_result(query: Query) -> ModelResult:
    model = query.model
    return ModelResult(model.pipeline.name, model.destination, model.name, query.revision.number, model.declared.table)


@contextlib.contextmanager
def prepared(
    bench: Workbench,
    query: Query,
    mirrors: Mirrors,
    result: ModelResult,
    strict: bool = False,
    judge: bool = True,
) -> Iterator[Delivery | None]:
    """Gives None for a model without a table. With `strict`, no column counts as new. Without `judge`, the
    checks are only tried out, since the mirrors do not hold all their rows."""
    with contextlib.closing(query.bind(bench, mirrors)) as bound:
        result.columns = {field.name: field.type for field in bound.fields}
        result.warnings += [f"Column {name} is excluded, so it is left out of the write." for name in bound.left_out]
        delivery = _fit(bench, query, bound, result, strict) if query.model.declared.table else None
        checks = run_checks(bench, query, bound, mirrors)
        result.checks += checks if judge else []
        if failed := [f"{check.name} ({check.problem})" for check in result.checks if check.problem]:
            raise MantrixError(f"Nothing was written, because checks failed: {'; '.join(failed)}.")
        yield delivery


def _fit(bench: Workbench, query: Query, bound: BoundModel, result: ModelResult, strict: bool) -> Delivery:
    published = None if strict else query.revision.columns
    try:
        fit = bench.retrying(result.path, lambda: preflight(bench, query.model, bound, published))
    except MantrixError as error:
        if not isinstance(error, TransientError):
            result.checks.append(CheckResult(PREFLIGHT, str(error)))
        raise
    result.checks.append(CheckResult(PREFLIGHT))
    result.warnings += fit.warnings
    return Delivery(bench, query, bound, fit, result)
