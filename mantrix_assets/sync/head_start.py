"""Fills an empty table while its stream is still being read for the first time.

It is only a short cut. If anything is amiss the transaction is rolled back, and the ordinary delivery runs
and reports what was wrong.
"""

import contextlib
import itertools
import time
from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa

from mantrix_assets.connectors.destination import Rows
from mantrix_assets.errors import MantrixError
from mantrix_assets.project.declared import KEYS
from mantrix_assets.sql.model import OUTPUT
from mantrix_assets.staging.mirror import Mirror
from mantrix_assets.sync.compare import Changes
from mantrix_assets.sync.delivery import Delivery
from mantrix_assets.sync.intake import Feed
from mantrix_assets.sync.prepare import new_result, prepared
from mantrix_assets.sync.query import Query
from mantrix_assets.sync.results import CheckResult, ModelResult
from mantrix_assets.sync.workbench import Workbench


def head_start(bench: Workbench, query: Query, feed: Feed) -> ModelResult | None:
    try:
        return _follow(bench, query, feed)
    except Exception:
        return None


def _follow(bench: Workbench, query: Query, feed: Feed) -> ModelResult | None:
    started, result, parts = time.monotonic(), new_result(query), iter(feed)
    first, (stream,) = next(parts), query.streams
    with prepared(bench, query, {stream: first}, new_result(query), judge=False) as early:
        assert early
        if not early.destination.transactional or not early.comparison.row_by_row or early.plan.table.parents:
            return None
        with early.destination.transaction([early.plan]) as (writer,):
            if not writer.is_empty():
                return None
            writer.fingerprint()
            early.changes = Changes(0, 0, inserts_all=True, others=0)
            early.begin(force=False)
            with contextlib.closing(_converted(early, itertools.chain([first], parts))) as batches:
                rows = early.rows(None, batches, list(early.comparison.diff.all))
                result.inserted, _ = writer.upsert(rows, Rows(0, ()))
            if feed.whole is None:
                raise MantrixError("The read was abandoned.")
            with prepared(bench, query, {stream: feed.whole}, result) as delivery:
                if not delivery or delivery.settings != early.settings:
                    raise MantrixError("The whole stream has other types than its first part.")
            fingerprint = writer.fingerprint()
            bench.stop_if_cancelled()
    delivery.changes = Changes(result.inserted, 0, others=0)
    delivery.finish(writer, fingerprint)
    result.checks.append(CheckResult(KEYS))
    result.evaluated, result.compared_in_full, result.seconds = "all rows", True, time.monotonic() - started
    return result


def _converted(delivery: Delivery, parts: Iterator[Mirror]) -> Generator[pa.RecordBatch, None, None]:
    """Works one part ahead, so that the destination never waits for DuckDB."""
    diff = delivery.comparison.diff

    def convert_next() -> list[pa.RecordBatch] | None:
        if (part := next(parts, None)) is None:
            return None
        delivery.bound.read_from(part.rows)
        return list(diff.batches(diff.converted(OUTPUT)))

    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(convert_next)
        while (batches := ahead.result()) is not None:
            ahead = pool.submit(convert_next)
            yield from batches
