"""Delivers models whose tables are tied by foreign keys together, in one transaction."""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Sequence

from mantrix_assets.errors import MantrixError, TransientError, UniqueClashError, explain
from mantrix_assets.project.declared import KEYS
from mantrix_assets.sync.compare import KeysError
from mantrix_assets.sync.delivery import Delivery
from mantrix_assets.sync.results import CheckResult, ModelResult
from mantrix_assets.sync.workbench import Workbench


def record_failure(result: ModelResult, error: Exception) -> None:
    result.error, result.inserted, result.updated, result.deleted = explain(error), 0, 0, 0
    if isinstance(error, KeysError):
        result.checks.append(CheckResult(KEYS, str(error)))


def tied(deliveries: Sequence[Delivery]) -> list[list[Delivery]]:
    """Groups one destination's deliveries, each group with its parents first."""
    groups: list[list[Delivery]] = []
    for delivery in deliveries:
        table = delivery.plan.table
        related = [
            group
            for group in groups
            if any(each.plan.table.name in table.parents or table.name in each.plan.table.parents for each in group)
        ]
        merged = [*(each for group in related for each in group), delivery]
        if len({each.plan.table.name for each in merged}) < len(merged):
            # Two models of one table must see each other's rows, so they take turns.
            related, merged = [], [delivery]
        groups = [*(group for group in groups if group not in related), merged]
    return [_parents_first(group) for group in groups]


def in_turns(groups: list[list[Delivery]], refs: Callable[[Delivery], Iterable[str]]) -> Iterator[list[list[Delivery]]]:
    """The groups that can go at once, each after those with a model that it refs or a parent of its tables."""

    def awaited(group: list[Delivery]) -> set[int]:
        models = {name for each in group for name in refs(each)}
        parents = {name for each in group for name in each.plan.table.parents if name != each.plan.table.name}
        return {
            number
            for number, other in enumerate(groups if models or parents else ())
            if other is not group
            and any(each.query.model.name in models or each.plan.table.name in parents for each in other)
        }

    waiting = dict(enumerate(map(awaited, groups)))
    while waiting:
        # Groups that wait for each other go one at a time.
        ready = [number for number, others in waiting.items() if others.isdisjoint(waiting)] or [min(waiting)]
        yield [groups[number] for number in ready]
        for number in ready:
            del waiting[number]


def _parents_first(group: list[Delivery]) -> list[Delivery]:
    waiting, ordered = {each.plan.table.name: each for each in group}, list[Delivery]()

    def place(name: str) -> None:
        # Taking it out first ends a cycle, which only deferrable keys can satisfy.
        if delivery := waiting.pop(name, None):
            for parent in delivery.plan.table.parents:
                place(parent)
            ordered.append(delivery)

    for name in list(waiting):
        place(name)
    return ordered


class Transaction:
    def __init__(self, bench: Workbench, group: Sequence[Delivery], force: bool) -> None:
        self._bench, self._group, self._force = bench, list(group), force
        self._at_fault: Delivery | None = None
        self._removals_first = False

    def deliver(self) -> None:
        """Records each outcome in its delivery's result. A model that fails leaves the group, with those that
        ref it, and the rest go again."""
        while self._group:
            try:
                self._bench.retrying(self._group[0].result.path, self._attempt)
                return
            except Exception as error:
                has_removals = any(each.changes.removals for each in self._group)
                if isinstance(error, UniqueClashError) and has_removals and not self._removals_first:
                    # The new row may be taking the place of a parent that is about to go.
                    self._removals_first = True
                    continue
                everyone = self._at_fault is None or isinstance(error, TransientError)
                for each in [each for each in self._group if everyone or each is self._at_fault]:
                    self._fail(each, error)

    def _fail(self, delivery: Delivery, error: Exception) -> None:
        if delivery in self._group:
            self._group.remove(delivery)
            result = delivery.result
            record_failure(result, error)
            for each in [each for each in self._group if result.model in each.query.revision.refs]:
                self._fail(each, MantrixError(f"Not run, because {result.path} failed."))

    @contextlib.contextmanager
    def _for(self, delivery: Delivery) -> Iterator[None]:
        self._at_fault = delivery
        self._bench.stop_if_cancelled()
        with delivery.bound.explaining():
            yield
        self._at_fault = None

    def _attempt(self) -> None:
        self._at_fault = None
        parents = {parent for each in self._group for parent in each.plan.table.parents}
        with self._group[0].destination.transaction([each.plan for each in self._group]) as writers:
            pairs = list(zip(self._group, writers, strict=True))
            for delivery, writer in pairs:
                with self._for(delivery):
                    delivery.compare(writer)
                    delivery.begin(self._force)
            # Removing first frees unique values, but a parent must wait for its children to be repointed.
            # Without a transaction, a crash should leave too many rows and not too few.
            atomic = self._group[0].destination.transactional
            early = [
                pair for pair in pairs if self._removals_first or (atomic and pair[0].plan.table.name not in parents)
            ]
            steps = [(delivery, delivery.remove, writer) for delivery, writer in reversed(early)]
            steps += [(delivery, delivery.upsert, writer) for delivery, writer in pairs]
            steps += [(each, each.remove, writer) for each, writer in reversed(pairs) if (each, writer) not in early]
            for delivery, step, writer in steps:
                with self._for(delivery):
                    step(writer)
            fingerprints = [writer.fingerprint() for writer in writers]
            self._bench.stop_if_cancelled()
        for (delivery, writer), fingerprint in zip(pairs, fingerprints, strict=True):
            delivery.finish(writer, fingerprint)
            delivery.result.checks.append(CheckResult(KEYS))
