"""What one run, validation or preview works with: open connectors, staging, and a DuckDB session."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar, cast

import pyarrow as pa
import tenacity

from mantrix_assets.connectors.connector import Connector, connect
from mantrix_assets.connectors.destination import Destination
from mantrix_assets.errors import MantrixError, TransientError, explain
from mantrix_assets.memory import tune_for_batches
from mantrix_assets.project.declared import RAW
from mantrix_assets.project.pipeline import Model, Pipeline
from mantrix_assets.project.project import Project
from mantrix_assets.staging.session import Session
from mantrix_assets.staging.store import Slot, Store, open_store
from mantrix_assets.sync.results import Progress, Reporter

Item = TypeVar("Item")
Result = TypeVar("Result")

RETRY_SECONDS = (0.5, 1, 2, 4)


class CancelledError(MantrixError):
    pass


class Workbench:
    def __init__(self, project: Project, store: Store, scratch: Path, report: Reporter) -> None:
        self.project, self.store, self.scratch, self.report = project, store, scratch, report
        self.session = Session(store.root, scratch)
        self._cancelled = threading.Event()
        self._connectors: dict[tuple[str, str | None], Connector] = {}
        self._lock = threading.Lock()

    def connector(self, name: str, base: str | None = None) -> Connector:
        with self._lock:
            if (name, base) not in self._connectors:
                self._connectors[name, base] = connect(self.project.connection(name, base))
            return self._connectors[name, base]

    def source(self, pipeline: Pipeline) -> Connector:
        return self.connector(pipeline.source.connection, pipeline.source.base)

    def destination(self, model: Model) -> Destination:
        return cast(Destination, self.destination_connector(model))

    def destination_connector(self, model: Model) -> Connector:
        return self.connector(model.declared_destination.connection, model.declared_destination.base)

    def max_connections(self, name: str) -> int:
        return self.project.connection(name).settings.max_connections

    def stream_slot(self, pipeline: Pipeline, stream: str) -> Slot:
        return self.store.slot(pipeline.name, RAW, stream)

    def model_slot(self, model: Model) -> Slot:
        return self.store.slot(model.pipeline.name, model.destination, model.name)

    def retrying(self, subject: str, action: Callable[[], Result]) -> Result:
        def announce(state: tenacity.RetryCallState) -> None:
            error = state.outcome.exception() if state.outcome else None
            self.report(Progress(subject, f"trying again after: {explain(error) if error else ''}"))

        retry = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(TransientError),
            stop=tenacity.stop_after_attempt(len(RETRY_SECONDS) + 1) | tenacity.stop_when_event_set(self._cancelled),
            wait=tenacity.wait_chain(*map(tenacity.wait_fixed, RETRY_SECONDS)),
            sleep=tenacity.sleep_using_event(self._cancelled),
            before_sleep=announce,
            reraise=True,
        )
        return retry(action)

    def each(self, action: Callable[[Item], Result], items: Iterable[Item], workers: int) -> list[Result]:
        """Runs the actions on other threads, so that this one can always be interrupted."""
        with ThreadPoolExecutor(max(workers, 1)) as pool:
            try:
                return list(pool.map(action, items))
            except BaseException as error:
                if not isinstance(error, Exception):
                    self.cancel()
                pool.shutdown(cancel_futures=True)
                raise

    def cancel(self) -> None:
        self._cancelled.set()
        self.session.interrupt()
        for connector in list(self._connectors.values()):
            getattr(connector, "cancel", lambda: None)()

    def stop_if_cancelled(self) -> None:
        self.store.confirm_locks()
        if self._cancelled.is_set():
            raise CancelledError("The run was cancelled.")

    def meter(self, subject: str, activity: str) -> Callable[[pa.RecordBatch], pa.RecordBatch]:
        """A function to pass each batch through, which reports progress and notices a cancellation."""
        started, rows = time.monotonic(), 0

        def count(batch: pa.RecordBatch) -> pa.RecordBatch:
            nonlocal rows
            self.stop_if_cancelled()
            rows += batch.num_rows
            self.report(Progress(subject, activity, rows, time.monotonic() - started))
            return batch

        return count

    @contextlib.contextmanager
    def locked(self, pipelines: Iterable[str]) -> Iterator[None]:
        with contextlib.ExitStack() as locks:
            # One order for all runs, so that two which need the same pipelines cannot deadlock.
            for name in sorted(set(pipelines)):
                waiting = Progress(name, "waiting for another run of this pipeline to finish")
                locks.enter_context(self.store.lock(name, functools.partial(self.report, waiting)))
            yield

    def close(self) -> None:
        for connector in self._connectors.values():
            connector.close()
        self.session.close()


@contextlib.contextmanager
def open_workbench(project: Project, report: Reporter | None = None) -> Iterator[Workbench]:
    tune_for_batches()
    store = open_store(project.staging)
    with store.scratch() as scratch:
        bench = Workbench(project, store, scratch, report or (lambda progress: None))
        with contextlib.closing(bench):
            yield bench
