"""A run's results as Dagster metadata."""

from typing import Any

import dagster as dg

from mantrix_assets.sync.results import ModelResult, StreamResult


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


def _common(result: StreamResult | ModelResult) -> dict[str, Any]:
    return {
        "dagster/row_count": result.rows,
        "dagster/column_schema": dg.TableSchema([dg.TableColumn(*column) for column in result.columns.items()]),
        "duration_seconds": round(float(result.seconds), 3),
        "warnings": dg.MetadataValue.json(result.warnings),
    }
