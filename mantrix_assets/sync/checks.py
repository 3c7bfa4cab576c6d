"""A model's declared checks, which judge its whole output."""

import contextlib

from mantrix_assets import quoting
from mantrix_assets.connectors.layouts import find_column
from mantrix_assets.errors import MantrixError, suggest
from mantrix_assets.project.declared import Check
from mantrix_assets.sql.model import OUTPUT, BoundModel
from mantrix_assets.sync.query import Mirrors, Query
from mantrix_assets.sync.results import CheckResult
from mantrix_assets.sync.workbench import Workbench


def run_checks(bench: Workbench, query: Query, bound: BoundModel, mirrors: Mirrors) -> list[CheckResult]:
    results = []
    for name, check in query.model.declared.named_checks.items():
        if check.sql:
            with contextlib.closing(query.checks[name].bind(bench, mirrors)) as failing, failing.explaining():
                count, fault = failing.cursor.count(OUTPUT), "returned by the check's SQL"
        else:
            rows, fault = _failing(name, check, bound)
            with bound.explaining():
                count = bound.cursor.count(rows)
        results.append(
            CheckResult(name, f"{count:,} {'row' if count == 1 else 'rows'} {fault}" if count else None, count)
        )
    return results


def _failing(name: str, check: Check, bound: BoundModel) -> tuple[str, str]:
    fields = {field.name: field for field in bound.fields}
    accepted = check.accepted_values
    columns = [accepted.column] if accepted else check.not_null or check.unique
    for column in columns:
        if not find_column(column, fields):
            raise MantrixError(f"Check {name}: the model has no column {column!r}. {suggest(column, fields)}")
    chosen = [fields[find_column(column, fields) or ""] for column in columns]
    empty = " OR ".join(f"{field.stored or field.sql} IS NULL" for field in chosen)
    values = ", ".join(field.sql for field in chosen)
    if accepted:
        allowed = ", ".join(map(quoting.text, accepted.values))
        return f"{OUTPUT} WHERE {values} NOT IN ({allowed})", f"with another value in {columns[0]}"
    if check.not_null:
        return f"{OUTPUT} WHERE {empty}", f"with NULL in {' or '.join(columns)}"
    complete = f"(SELECT row({values}) AS value FROM {OUTPUT} WHERE NOT ({empty}))"
    shared = f"(FROM {complete} QUALIFY count(*) OVER (PARTITION BY value) > 1)"
    return shared, f"sharing the same {', '.join(columns)}"
