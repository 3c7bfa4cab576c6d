"""A run: reads the streams that it needs, then delivers its models."""

import contextlib
import itertools
import time
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from mantrix_assets.connectors.source import Snapshot
from mantrix_assets.errors import MantrixError, TransientError, explain
from mantrix_assets.project.declared import KEYS
from mantrix_assets.project.pipeline import Model, Pipeline
from mantrix_assets.project.project import Project, Target
from mantrix_assets.staging.mirror import Mirror
from mantrix_assets.sync import streams
from mantrix_assets.sync.delivery import Delivery
from mantrix_assets.sync.head_start import head_start
from mantrix_assets.sync.intake import Feed
from mantrix_assets.sync.prepare import new_result, prepared
from mantrix_assets.sync.query import Query, StreamKey, assemble
from mantrix_assets.sync.read import StreamRead, Window
from mantrix_assets.sync.results import CheckResult, ModelResult, Reporter, RunResult, StreamResult
from mantrix_assets.sync.transactions import Transaction, in_turns, record_failure, tied
from mantrix_assets.sync.workbench import Workbench, open_workbench

_MOST_THREADS = 4


def run(
    project: Project,
    target: Target,
    force: bool = False,
    window: Window | None = None,
    report: Reporter | None = None,
    withheld: Collection[str] = (),
) -> RunResult:
    """Reads the target's streams, and any that its models need and staging lacks. A failure is part of the
    result. With a `window`, incremental streams read that span of their cursor again and keep their place.
    The models whose paths are `withheld` are only checked."""
    with open_workbench(project, report) as bench:
        return _Run(bench, target, force, window, withheld).run()


def _depth(query: Query) -> int:
    """A model has more statements than any that it refs."""
    return len(query.statements)


class _Run:
    def __init__(
        self, bench: Workbench, target: Target, force: bool, window: Window | None, withheld: Collection[str]
    ) -> None:
        self._withheld = withheld
        self._bench, self._target, self._force, self._window = bench, target, force, window
        self._queries: list[Query] = []
        self._mirrors: dict[StreamKey, Mirror] = {}
        self._streams: dict[StreamKey, StreamResult] = {}
        self._models: dict[str, ModelResult] = {}
        self._head_starts: dict[str, tuple[Feed, Future[ModelResult | None]]] = {}

    def run(self) -> RunResult:
        bench = self._bench
        for model in self._target.models:
            self._assemble(model)
        self._queries.sort(key=_depth)
        selected = [(self._target.pipeline.name, stream) for stream in self._target.streams]
        needed = sorted({stream for query in self._queries for stream in query.streams} - set(selected))
        pipelines = {self._target.pipeline.name, *(pipeline for pipeline, _ in needed)}
        with bench.locked(pipelines), ThreadPoolExecutor(_MOST_THREADS) as self._followers:
            unread = [*selected, *(stream for stream in needed if not self._load(stream))]
            destinations = [
                [query for query in self._queries if query.model.destination == name]
                for name in self._target.pipeline.destinations
            ]
            sources = [(name, [stream for owner, stream in unread if owner == name]) for name in sorted(pipelines)]
            bench.each(lambda source: self._read_source(*source), sources, _MOST_THREADS)
            bench.each(self._deliver, filter(None, destinations), _MOST_THREADS)
        ordered = {query.model.path: self._models[query.model.path] for query in self._queries}
        unassembled = [result for path, result in self._models.items() if path not in ordered]
        return RunResult([self._streams[stream] for stream in unread], [*unassembled, *ordered.values()])

    def _assemble(self, model: Model) -> None:
        result = ModelResult(model.pipeline.name, model.destination, model.name, table=model.declared.table)
        try:
            if query := assemble(self._bench.project, model):
                self._queries.append(query)
                result = new_result(query)
            else:
                result.warnings.append(f"Skipped: it was never published. Run `mantrix publish {model.path}`.")
        except MantrixError as error:
            result.error = str(error)
        self._models[model.path] = result

    def _load(self, key: StreamKey) -> bool:
        """Takes a stream from staging, unless it is missing there or was staged under other settings."""
        bench, pipeline = self._bench, self._bench.project.pipeline(key[0])
        with contextlib.suppress(MantrixError):
            settings = streams.settings(bench, pipeline, streams.request(bench.project, pipeline, key[1]))
            if mirror := streams.load_mirror(bench, pipeline, key[1], settings):
                self._mirrors[key] = mirror
        return key in self._mirrors

    def _read_source(self, name: str, names: Sequence[str]) -> None:
        bench, pipeline = self._bench, self._bench.project.pipeline(name)
        workers = min(bench.max_connections(pipeline.source.connection), _MOST_THREADS)

        def attempt() -> None:
            # All streams start again after a fault, so that they still come from one snapshot.
            for stream in names:
                self._streams[name, stream] = StreamResult(name, stream)
                self._mirrors.pop((name, stream), None)
            with bench.source(pipeline).snapshot(bench.scratch) as snapshot:
                faults = bench.each(lambda stream: self._read(pipeline, snapshot, stream), names, workers)
            if fault := next(filter(None, faults), None):
                raise fault

        try:
            if names:
                bench.retrying(name, attempt)
        except Exception as error:
            for stream in names:
                if (name, stream) not in self._mirrors:
                    self._streams[name, stream].error = self._streams[name, stream].error or explain(error)

    def _read(self, pipeline: Pipeline, snapshot: Snapshot, stream: str) -> TransientError | None:
        key, started = (pipeline.name, stream), time.monotonic()
        result, feeds = self._streams[key], list[Feed]()
        mirror = None
        try:
            self._bench.stop_if_cancelled()
            read = StreamRead(self._bench, pipeline, snapshot, result, self._force)
            mirror = self._mirrors[key] = read.run(self._window, self._feeding(key, feeds))
        except Exception as error:
            result.error = explain(error)
            return error if isinstance(error, TransientError) else None
        finally:
            result.seconds = time.monotonic() - started
            for feed in feeds:
                feed.end(mirror)
        return None

    def _feeding(self, key: StreamKey, feeds: list[Feed]) -> Callable[[Mirror | None], None]:
        followers = [
            query
            for query in self._queries
            if query.streams == {key}
            and query.model.declared.table
            and not query.revision.refs
            and query.model.path not in self._withheld
        ]

        def on_part(part: Mirror | None) -> None:
            while followers:
                query = followers.pop()
                running = sum(not future.done() for _, future in list(self._head_starts.values()))
                if query.model.path not in self._head_starts and running < self._writers(query.model):
                    feeds.append(feed := Feed())
                    self._head_starts[query.model.path] = (
                        feed,
                        self._followers.submit(head_start, self._bench, query, feed),
                    )
            for feed in feeds:
                feed.add(part) if part else feed.end(None)

        return on_part

    def _writers(self, model: Model) -> int:
        """A delivery may take one connection to write and one to read back."""
        connection = model.declared_destination.connection
        sharing = sum(each.connection == connection for each in model.pipeline.destinations.values())
        return max(1, min(self._bench.max_connections(connection) // (2 * sharing), _MOST_THREADS))

    def _deliver(self, queries: list[Query]) -> None:
        """One destination's models."""
        with contextlib.ExitStack() as stack:
            deliveries, workers = list[Delivery](), self._writers(queries[0].model)
            for _, unrelated in itertools.groupby(queries, _depth):
                deliveries += filter(
                    None, self._bench.each(lambda each: self._prepare(each, stack), unrelated, workers)
                )
            for ready in in_turns(tied(deliveries), lambda delivery: self._refs(delivery.query)):
                self._bench.each(self._transact, ready, workers)
        for query in queries:
            if not query.model.declared.table:
                self._is_blocked(query)

    def _prepare(self, query: Query, stack: contextlib.ExitStack) -> Delivery | None:
        result, started = self._models[query.model.path], time.monotonic()
        if self._is_blocked(query):
            return None
        if query.model.path in self._head_starts:
            feed, future = self._head_starts[query.model.path]
            if (done := future.result()) and feed.whole is self._mirrors[next(iter(query.streams))]:
                self._models[query.model.path] = done
                return None
        try:
            self._bench.stop_if_cancelled()
            delivery = stack.enter_context(prepared(self._bench, query, self._mirrors, result))
            if delivery and query.model.path in self._withheld:
                with delivery.bound.explaining():
                    delivery.comparison.check_keys()
                result.checks.append(CheckResult(KEYS))
                return None
            return delivery
        except Exception as error:
            record_failure(result, error)
            return None
        finally:
            result.seconds = time.monotonic() - started

    def _transact(self, group: list[Delivery]) -> None:
        started = time.monotonic()
        Transaction(self._bench, [each for each in group if not self._is_blocked(each.query)], self._force).deliver()
        for each in group:
            each.result.seconds += time.monotonic() - started

    def _refs(self, query: Query) -> list[str]:
        """The models that it refs, directly or not."""
        names = {name for _, name in list(query.statements)[:-1]}
        models = query.model.pipeline.models
        return (
            [each.name for each in models if each.destination == query.model.destination and each.name.lower() in names]
            if names
            else []
        )

    def _is_blocked(self, query: Query) -> bool:
        """Fails a model if something that it reads has failed."""
        model, result = query.model, self._models[query.model.path]
        failed = [f"{pipeline}/raw/{stream}" for pipeline, stream in sorted(query.streams - self._mirrors.keys())]
        paths = (f"{model.pipeline.name}/{model.destination}/{name}" for name in self._refs(query))
        failed += [path for path in paths if path in self._models and self._models[path].error]
        if failed and not result.error:
            result.error = f"Not run, because {failed[0]} failed."
        return bool(result.error)
