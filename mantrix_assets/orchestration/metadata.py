"""Results as Dagster metadata."""

from collections.abc import Iterable
from typing import Any

import dagster as dg

from mantrix_assets.sync.results import ModelResult, StreamResult
from mantrix_assets.workspace.markdown import fenced
from mantrix_assets.workspace.outcome import Outcome, Table


def stream_metadata(result: StreamResult) -> dict[str, Any]:
    return _common(result) | {
        "mode": result.mode,
        "rows_read": result.rows_read,
        "rows_changed": result.changed,
        "rows_deleted": result.deleted,
        "rows_repaired_by_audit": result.repaired,
    }


def model_metadata(result: ModelResult) -> dict[str, Any]:
    metadata = _common(result) | {"revision": result.revision}
    if result.table is None:
        del metadata["dagster/row_count"]
        return metadata
    return metadata | {
        "target": result.table,
        "rows_inserted": result.inserted,
        "rows_updated": result.updated,
        "rows_unchanged": result.unchanged,
        "rows_deleted": result.deleted,
        "rows_stale": result.stale,
        "evaluated": result.evaluated,
        "compared_in_full": result.compared_in_full,
    }


def outcome_metadata(outcome: Outcome) -> dict[str, Any]:
    entries: list[tuple[str, Any]] = [(table.title, _table(table)) for table in outcome.tables if table.rows]
    entries += [(each.language, dg.MetadataValue.md(fenced(each.text, each.language))) for each in outcome.listings]
    if outcome.messages:
        messages = Table("messages", ("level", "message"), [(each.level, each.text) for each in outcome.messages])
        entries.append((messages.title, _table(messages)))
    return dict(zip(_distinct(title for title, _ in entries), (value for _, value in entries), strict=True))


def _table(table: Table) -> dg.TableMetadataValue:
    # A browser would round a large integer and cannot parse NaN, so every cell goes as text.
    names = _distinct(table.columns)
    rows = (
        {name: "" if cell is None else str(cell) for name, cell in zip(names, row, strict=True)} for row in table.rows
    )
    return dg.MetadataValue.table(list(map(dg.TableRecord, rows)), dg.TableSchema(list(map(dg.TableColumn, names))))


def _distinct(names: Iterable[str]) -> list[str]:
    seen: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        seen[f"{name} ({position})" if name in seen else name] = None
    return list(seen)


def _common(result: StreamResult | ModelResult) -> dict[str, Any]:
    return {
        "dagster/row_count": result.rows,
        "dagster/column_schema": dg.TableSchema([dg.TableColumn(*column) for column in result.columns.items()]),
        "duration_seconds": round(float(result.seconds), 3),
        "warnings": dg.MetadataValue.json(result.warnings),
    }
