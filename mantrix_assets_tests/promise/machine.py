"""A state machine for the promise: whatever happened before, a successful run leaves each table equal to what
PostgreSQL returns for the same SQL on a copy of the source."""

import contextlib
import itertools
import shutil
import tempfile
from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from pathlib import Path
from unittest import mock

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, precondition, rule, run_state_machine_as_test

from mantrix_assets.project.project import Project, Target
from mantrix_assets.staging import parts, store
from mantrix_assets.sync import compare, delivery
from mantrix_assets.sync.run import run
from mantrix_assets.testing.project import ScratchProject

SOURCES = {
    "customers": {"id": "integer", "name": "text", "changed": "timestamp"},
    "orders": {"id": "integer", "customer": "integer", "amount": "decimal", "changed": "timestamp"},
}
# Each gives id, label and amount. `{limit}` is what a publish changes.
MODELS = {
    "copied": "select id, 'v{limit}' as label, amount from {orders}",
    "filtered": "select id, 'large' as label, amount from {orders} where amount > {limit}",
    "joined": "select o.id, c.name as label, o.amount from {orders} o join {customers} c on c.id = o.customer",
    "outer_joined": (
        "select coalesce(o.id, -c.id) as id, c.name as label, o.amount "
        "from {orders} o full join {customers} c on c.id = o.customer"
    ),
    "totals": (
        "select coalesce(customer, 0) as id, cast(count(*) as text) as label, sum(amount) as amount "
        "from {orders} group by 1 having count(*) > {limit} / 10"
    ),
    "running": (
        "select id, 'sum' as label, sum(amount) over (partition by customer order by id) as amount from {orders}"
    ),
    "referring": "select id, label, amount * 2 as amount from {filtered} as f where id % 3 > 0",
}
OUTPUT = {"id": "integer", "label": "text", "amount": "decimal"}
DELETES = {"copied": "keep", "joined": {"mark": "removed"}}
# The second destination is run less often, so it lags behind the mirrors.
DESTINATIONS = {"main": list(MODELS), "lagging": ["filtered", "totals"]}
CRASH_POINTS = [
    (store.Slot, "save"),
    (store.Slot, "sweep"),
    (parts.PartWriter, "finish"),
    (delivery.Delivery, "upsert"),
    (delivery.Delivery, "remove"),
    (delivery.Delivery, "finish"),
]

ids = st.integers(1, 14)
orders = st.fixed_dictionaries(
    {
        "customer": st.none() | st.integers(1, 5),
        "amount": st.none() | st.integers(-200, 2000).map(lambda cents: Decimal(cents) / 100),
    }
)
stamps = st.sampled_from(["now", "now", "tied", "past", "future", "null", "untouched"])


class Crash(BaseException):
    """Not an Exception, so that nothing handles it."""


class Promise(RuleBasedStateMachine):
    def __init__(self, source, destination, oracle, counts):
        super().__init__()
        self.source, self.destination, self.oracle, self.counts = source, destination, oracle, counts
        self.project = ScratchProject(Path(tempfile.mkdtemp(prefix="mantrix-promise-")))
        self.clock = itertools.count()
        self.last_stamp = datetime(2026, 1, 1, tzinfo=UTC)
        self.ids = {name: set() for name in SOURCES}
        self.limits = dict.fromkeys(DESTINATIONS, 5)
        self.uncommitted = None
        self.tampered = set()

    def start(self, streams, tables):
        self.streams = streams
        for name in SOURCES:
            self.source.delete(name, {})
            self.oracle.delete(name, {})
        for table in tables:
            self.destination.delete(table, {})
        self.project.connect("app", self.source.type, **self.source.settings)
        self.project.connect("warehouse", self.destination.type, **self.destination.settings)
        for id in range(1, 5):
            self.write_customer(id, f"c{id}", "now")
        for id in range(1, 9):
            self.write_order(id, {"customer": id % 5 + 1, "amount": Decimal(id * 2)}, "now")
        models = {
            name: {
                model: {
                    "table": tables[f"{name}_{model}"],
                    "upsert_keys": ["id"],
                    "deletes": DELETES.get(model, "delete"),
                }
                for model in names
            }
            for name, names in DESTINATIONS.items()
        }
        incremental = {"sync": "incremental", "cursor": "changed", "key": ["id"]}
        source = {"connection": "app", "streams": dict.fromkeys(streams.values(), incremental)}
        destinations = {name: {"connection": "warehouse", "models": models[name]} for name in DESTINATIONS}
        self.project.pipeline("shop", {"source": source, "destinations": destinations})
        for name in DESTINATIONS:
            self.publish(name, 5)
        self.sync(True)

    def teardown(self):
        if self.uncommitted:
            self.uncommitted[0].close()
        self.project.close()
        shutil.rmtree(self.project.folder)

    def write(self, table, id, values, stamp):
        if self.uncommitted and (table, id) == ("orders", self.uncommitted[1]["id"]):
            return
        exists = id in self.ids[table]
        now = datetime(2026, 1, 1, tzinfo=UTC) + timedelta(seconds=next(self.clock))
        if exists and not self.source.sees_every_edit and stamp in ("tied", "null", "untouched"):
            stamp = "now"
        changed = {"now": now, "tied": self.last_stamp, "past": now - timedelta(400), "future": now + timedelta(3000)}
        self.last_stamp = now if stamp == "now" else self.last_stamp
        if not (exists and stamp == "untouched"):
            values = values | {"changed": changed.get(stamp)}
        for database in (self.source, self.oracle):
            database.update(table, {"id": id}, values) if exists else database.insert(table, [{"id": id, **values}])
        self.ids[table].add(id)

    @rule(id=ids, values=orders, stamp=stamps)
    def write_order(self, id, values, stamp):
        self.write("orders", id, values, stamp)

    @rule(id=st.integers(1, 5), name=st.sampled_from(["Ann", "ann", "", None]), stamp=stamps)
    def write_customer(self, id, name, stamp):
        self.write("customers", id, {"name": name}, stamp)

    @rule(table=st.sampled_from(list(SOURCES)), id=ids)
    def delete(self, table, id):
        # The first row of each stays, since a collection without documents has no columns.
        if id in self.ids[table] and id != 1:
            self.source.delete(table, {"id": id})
            self.oracle.delete(table, {"id": id})
            self.ids[table].remove(id)

    @precondition(lambda self: self.source.type == "postgres")
    @rule(values=orders)
    def begin_or_commit_late(self, values):
        if self.uncommitted:
            connection, row = self.uncommitted
            connection.commit()
            connection.close()
            self.oracle.insert("orders", [row])
            self.ids["orders"].add(row["id"])
            self.uncommitted = None
        else:
            row = {"id": 100 + next(self.clock), **values, "changed": self.last_stamp}
            self.uncommitted = self.source.connect(autocommit=False), row
            self.uncommitted[0].execute(
                "insert into orders values (%(id)s, %(customer)s, %(amount)s, %(changed)s)", row
            )

    @rule(destination=st.sampled_from(list(DESTINATIONS)), limit=st.sampled_from([0, 5, 10]))
    def publish(self, destination, limit):
        self.limits[destination] = limit
        names = {name: f'raw."{stream.replace(".", "__")}"' for name, stream in self.streams.items()}
        for model in DESTINATIONS[destination]:
            sql = MODELS[model].format(limit=limit, filtered="{{ ref('filtered') }}", **names)
            self.project.draft(f"shop/{destination}/{model}", sql)
        self.project.publish(f"shop/{destination}")

    @rule(what=st.sampled_from(["raw", "main", "lagging", ""]))
    def reset_or_lose_staging(self, what):
        shutil.rmtree(self.project.folder / ".mantrix" / "shop" / what, ignore_errors=True)

    @rule(model=st.sampled_from(list(MODELS)), id=ids, how=st.sampled_from(["edit", "delete", "empty", "add"]))
    def write_from_outside(self, model, id, how):
        table = f"main_{model}"
        self.tampered.add("main")
        if how == "edit":
            self.destination.update(table, {"id": id}, {"label": "by hand"})
        elif how == "add":
            self.destination.insert(table, [{"id": 10_000 + next(self.clock), "label": "stray", "amount": None}])
        else:
            self.destination.delete(table, {"id": id} if how == "delete" else {})

    @rule(point=st.sampled_from(CRASH_POINTS), calls=st.integers(0, 6), after=st.booleans())
    def crash(self, point, calls, after):
        real, count = getattr(*point), itertools.count()

        def crashing(*arguments, **keywords):
            due = next(count) >= calls
            result = real(*arguments, **keywords) if after or not due else None
            if due:
                raise Crash
            return result

        with mock.patch.object(*point, crashing):
            try:
                self.run(["main", "lagging"])
            except Crash:
                self.counts["crashed runs"] += 1

    def run(self, destinations):
        project = Project(self.project.folder)
        pipeline = project.pipeline("shop")
        models = tuple(model for model in pipeline.models if model.destination in destinations)
        return run(project, Target(pipeline, tuple(pipeline.source.streams), models))

    @rule(everything=st.sampled_from([False, False, True]))
    def sync(self, everything):
        destinations = list(DESTINATIONS) if everything else ["main"]
        # Without a fingerprint, the promise for an outside write is "within a day".
        a_day_later = self.tampered and not self.destination.has_fingerprint
        with mock.patch.object(compare, "FULL_COMPARISON_SECONDS", 0) if a_day_later else contextlib.nullcontext():
            before = {(name, model): self.held(name, model) for name in destinations for model in DESTINATIONS[name]}
            result = self.run(destinations)
        self.tampered.clear()
        assert not result.errors
        self.counts["checked runs"] += 1
        for model in result.models:
            held, wanted = self.held(model.destination, model.model), self.wanted(model.destination, model.model)
            was = before[model.destination, model.model]
            if DELETES.get(model.model) == "keep":
                wanted = was | wanted
            assert held == wanted, f"{model.path} differs from PostgreSQL's answer"
            differing = [id for id in was | held if was.get(id) != held.get(id)]
            written = model.inserted + model.updated + model.deleted
            assert written == len(differing), f"{model.path} wrote other rows than those that changed"

    @rule(id=ids, values=orders, stamp=stamps)
    def write_and_sync(self, id, values, stamp):
        self.write_order(id, values, stamp)
        self.sync(False)

    def held(self, destination, model):
        rows = self.destination.select(f"{destination}_{model}", [*OUTPUT, "removed"])
        assert len({row[0] for row in rows}) == len(rows)
        return {id: (label, amount) for id, label, amount, removed in rows if removed is None}

    def wanted(self, destination, model):
        names = {"limit": self.limits[destination], "orders": "orders", "customers": "customers"}
        sql = MODELS[model].format(filtered=f"({MODELS['filtered'].format(**names)})", **names)
        return {id: (label, amount) for id, label, amount in self.oracle.execute(sql)}

    def check_invariants(self, *arguments, **keywords):
        self.counts["steps"] += 1
        return super().check_invariants(*arguments, **keywords)


def keep_the_promise(source, destination, oracle, examples, steps, seeded=True):
    """Takes three empty databases, the oracle a PostgreSQL one. Gives counts of what was done."""
    streams = {name: source.create(name, columns, ["id"]) for name, columns in SOURCES.items()}
    for name, columns in SOURCES.items():
        oracle.create(name, columns, ["id"])
    names = [f"{destination}_{model}" for destination, models in DESTINATIONS.items() for model in models]
    tables = {name: destination.create(name, OUTPUT | {"removed": "timestamp"}, ["id"]) for name in names}
    counts = Counter()

    def machine():
        promise = Promise(source, destination, oracle, counts)
        promise.start(streams, tables)
        return promise

    # Shrinking against real servers would take minutes, and a failing history is short enough to read.
    chosen = settings(
        max_examples=examples,
        stateful_step_count=steps,
        derandomize=seeded,
        phases=[Phase.generate],
        report_multiple_bugs=False,
    )
    run_state_machine_as_test(machine, settings=chosen)
    return counts
