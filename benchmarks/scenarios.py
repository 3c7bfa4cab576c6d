"""What is timed. Every result is checked against the source before it counts."""

import contextlib
import functools
import itertools
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

from benchmarks.tables import CUSTOMERS, MYSQL_ORDERS, ORDERS, SHAPES, Table
from benchmarks.tools import Dlt, DltUnderDagster, EmptyDagster, Ingestr, Job, Mantrix, Sling, Timing, Tool, ToolError
from mantrix_assets_tests.orchestration.crowd import LOAD, declare_200_pipelines
from mantrix_assets_tests.servers.mongodb import mongodb_server
from mantrix_assets_tests.servers.mysql import mysql_server
from mantrix_assets_tests.servers.postgres import postgres_server

SERVERS = {
    "postgres": functools.partial(postgres_server, settings=()),
    "mysql": functools.partial(mysql_server, settings=()),
    "mongodb": functools.partial(mongodb_server, settings=()),
}
NAMES = {"postgres": "PostgreSQL", "mysql": "MySQL", "mongodb": "MongoDB"}
PATIENCE = 10
"""A peer is stopped once it has taken a minute, and this many times as long as Mantrix."""
REVENUE = """
    select c.country, o.status, sum(o.total_amount) as revenue, count(*) as orders
    from raw.public__orders o join raw.public__customers c on c.id = o.customer_id group by 1, 2
"""


def totals(database: Any, table: str) -> tuple[Any, ...]:
    """Figures that any tool's choice of column types should keep."""
    if database.type == "mongodb":
        sums = {
            "rows": 1,
            "quantity": {"$toLong": "$quantity"},
            "amount": {"$toDecimal": "$total_amount"},
            "notes": {"$strLenCP": {"$ifNull": ["$note", ""]}},
        }
        (found,) = database[table].aggregate([{"$group": {"_id": None} | {k: {"$sum": v} for k, v in sums.items()}}])
        row = [found[name] for name in sums]
    else:
        # A peer may store a MongoDB decimal as a JSON string.
        amount = """cast(replace(concat(total_amount), '"', '') as decimal(20,2))"""
        figures = f"count(*), sum(cast(quantity as decimal)), sum({amount}), sum(length(note))"
        (row,) = database.rows(f"select {figures} from {table}")
    return tuple(round(Decimal(str(value)), 2) for value in row)


def digest(database: Any, table: str) -> Any:
    return database.rows(f"select sum(hashtextextended(t::text, 0)) from {table} as t")


def same(job: Job, measure: Callable[[Any, str], Any]) -> bool:
    return all(measure(job.source, table) == measure(job.destination, table) for table in job.tables)


class Bench:
    def __init__(self, folder: Path, rows: int, repeats: int, peers: bool) -> None:
        self.folder, self.rows, self.repeats, self.peers = folder, rows, repeats, peers
        self.results: dict[str, dict[str, list[Timing | str]]] = defaultdict(lambda: defaultdict(list))
        self._numbers = itertools.count()
        self._changes = itertools.count(1)

    @contextlib.contextmanager
    def servers(self) -> Iterator[None]:
        """New ones for each scenario, started when first needed."""
        self._servers: dict[str, Any] = {}
        with contextlib.ExitStack() as self._running:
            yield

    def database(self, type: str) -> Any:
        if type not in self._servers:
            self._servers[type] = self._running.enter_context(SERVERS[type]())
        return self._servers[type].database()

    def seeded(self, table: Table, rows: int, type: str = "postgres") -> Any:
        database = self.database("postgres")
        for statement in (table.create(), table.fill(rows), "create index on orders (updated_at)", "vacuum analyze"):
            database.run(statement)
        if type == "postgres":
            return database
        if type == "mongodb":
            database.run("alter table orders rename id to _id")
        with self.tools(database, type, table, [Mantrix], keep=True) as (copier,):
            copier.sync()
        database.drop()
        return copier.job.destination

    @contextlib.contextmanager
    def tools(
        self, source: Any, type: str, table: Table, kinds: Sequence[type[Tool]], keep: bool = False, **job: Any
    ) -> Iterator[list[Tool]]:
        """Each with an empty destination of its own. The peers create their tables, and ours must exist."""
        table = table.keyed_for_mongodb() if source.type == "mongodb" else table
        made = []
        for kind in kinds:
            if (self.peers or kind in (Mantrix, EmptyDagster)) and kind.runs(source.type, type):
                work = Job(source, self.database(type), self.folder / str(next(self._numbers)), key=table.key, **job)
                # Without an index on its key, a peer would scan the collection for each document.
                for name in work.tables if kind is Mantrix or type == "mongodb" else ():
                    if type == "mongodb":
                        work.destination.create(name, {}, [] if keep or table.key == ("_id",) else table.key)
                    else:
                        work.destination.run(MYSQL_ORDERS if type == "mysql" else table.create(name))
                made.append(kind(work))
        yield made
        for tool in made:
            shutil.rmtree(tool.job.folder)
            if not keep:
                tool.job.destination.drop()

    def change(self, source: Any, tables: Sequence[str] = ("orders",), number: str = "id") -> str:
        """Edits one row in a hundred, and gives a time just before their new cursor."""
        turn = next(self._changes)
        moment = f"2026-01-01 {turn // 60:02}:{turn % 60:02}"
        for table in tables:
            if source.type == "mongodb":
                source[table].update_many({"_id": {"$mod": [100, turn % 100]}}, {"$inc": {"quantity": 1}})
            else:
                edit = f"quantity = quantity + 1, updated_at = '{moment}:30'"
                source.run(f"update {table} set {edit} where {number} % 100 = {turn % 100}")
        if source.type == "postgres":
            source.run("vacuum analyze")
        return f"{moment}:00"

    def time(self, work: str | None, tools: Sequence[Tool], check: Callable[[Tool], bool] | None = None) -> None:
        """With no `work`, the run only prepares for a later one."""
        patience = None
        for tool in tools:
            self.settle()
            outcome: Timing | str
            try:
                outcome = tool.sync(patience)
                patience = patience or round(max(60, PATIENCE * outcome.seconds))
                outcome = outcome if (check or self.is_right)(tool) else "wrong result"
            except TimeoutError:
                outcome = f"stopped after {patience}"
            except ToolError as error:
                print(f"{tool.name} failed: {error}", file=sys.stderr)
                outcome = "failed"
            print(f"{work or 'preparing'}: {tool.name}: {outcome}", file=sys.stderr, flush=True)
            if isinstance(outcome, str) and isinstance(tool, Mantrix):
                raise ToolError(f"Mantrix: {outcome}")
            if work:
                self.results[work][tool.name].append(outcome)

    def settle(self) -> None:
        """So that no tool pays for what the last one left the server to do."""
        if server := self._servers.get("postgres"):
            server.admin.run("checkpoint")

    def is_right(self, tool: Tool) -> bool:
        job = tool.job
        if isinstance(tool, EmptyDagster):
            return True
        if job.destination.type == "postgres":
            job.destination.run("vacuum analyze")
        exact = isinstance(tool, Mantrix) and job.source.type == job.destination.type == "postgres"
        return same(job, digest if exact else totals)

    def load_and_resync(
        self, label: str, source: Any, type: str, table: Table, kinds: Sequence[type[Tool]], **job: Any
    ) -> None:
        for _ in range(self.repeats):
            with self.tools(source, type, table, kinds, **job) as tools:
                self.time(f"{label}, first load", tools)
                self.change(source, tools[0].job.tables)
                self.time(f"{label}, re-sync with 1% changed", tools)


STANDALONE: list[type[Tool]] = [Mantrix, Dlt, Sling, Ingestr]


def route(source_type: str, destination_type: str) -> Callable[[Bench], None]:
    def scenario(bench: Bench) -> None:
        source = bench.seeded(ORDERS, bench.rows, source_type)
        label = f"{NAMES[source_type]} to {NAMES[destination_type]}"
        bench.load_and_resync(label, source, destination_type, ORDERS, STANDALONE)

    return scenario


def incremental(bench: Bench) -> None:
    source = bench.seeded(ORDERS, bench.rows)
    source.run(f"{CUSTOMERS.create()}; {CUSTOMERS.fill(100_000)}")
    with (
        bench.tools(
            source, "postgres", ORDERS, [*STANDALONE, DltUnderDagster, EmptyDagster], cursor="updated_at"
        ) as tools,
        bench.tools(source, "postgres", ORDERS, [Mantrix], cursor="updated_at") as (modelled,),
    ):
        modelled.job.destination.run(
            "create table revenue (country text, status text, revenue numeric, orders int, "
            "primary key (country, status))"
        )
        streams = {"public.orders": {"sync": "incremental", "cursor": "updated_at"}, "public.customers": None}
        modelled.declare()
        modelled.project.simple(streams, {"revenue": {"table": "revenue", "deletes": "delete", "sql": REVENUE}})

        def has_revenue(tool: Tool) -> bool:
            wanted = source.rows(f"{REVENUE.replace('raw.public__', '')} order by 1, 2")
            return bool(tool.job.destination.rows("table revenue order by 1, 2") == wanted)

        bench.time(None, tools)
        bench.time(None, [modelled], has_revenue)
        for _ in range(bench.repeats):
            since = bench.change(source)
            for tool in tools:
                tool.job.since = since
            bench.time("Incremental, 1% changed", tools[:-1])
            bench.time("Join and aggregate model, incremental, 1% changed", [modelled], has_revenue)
            for tool in tools:
                tool.job.since = f"{since[:-2]}31"
            bench.time("Incremental, nothing changed", tools)


def shapes(bench: Bench) -> None:
    for label, (table, share) in SHAPES.items():
        rows = int(bench.rows * share)
        source = bench.seeded(table, rows)
        bench.load_and_resync(f"{label} ({rows:,} rows)", source, "postgres", table, STANDALONE)
        source.drop()


def occupied(bench: Bench) -> None:
    source = bench.seeded(ORDERS, bench.rows)
    for _ in range(bench.repeats):
        with bench.tools(source, "postgres", ORDERS, STANDALONE) as tools:
            bench.time(None, tools)
            for tool in tools:
                tool.job.destination.run("delete from orders where id % 2 = 0")
                tool.job.destination.run("vacuum analyze")
            tools[0].project.lose_staging()
            bench.time("First load into a table that holds half the rows", tools)


def small_tables(bench: Bench) -> None:
    source, names = bench.database("postgres"), [f"orders_{n}" for n in range(100)]
    for table in (replace(ORDERS, name=name) for name in names):
        source.run(f"{table.create()}; {table.fill(1000)}")
    bench.load_and_resync("100 tables of 1,000 rows", source, "postgres", ORDERS, STANDALONE, tables=names)


def many_runs(bench: Bench) -> None:
    """The runs in between are made in one worker, which is the same work without Dagster's start. Made here,
    they would count toward the peak of each process that this one starts."""
    source = bench.seeded(ORDERS, bench.rows // 10)
    with (
        bench.tools(source, "postgres", ORDERS, [Mantrix], cursor="updated_at") as (tool,),
        ProcessPoolExecutor(1) as worker,
    ):
        tool.sync()
        sizes = []
        for run in range(1, 502):
            bench.change(source)
            if run in (4, 5, 6, 499, 500, 501):
                bench.time(f"Incremental run {5 if run < 10 else 500} ({bench.rows // 10:,} rows, 1% changed)", [tool])
            else:
                worker.submit(tool.project.run).result()
            sizes.append(sum(path.stat().st_size for path in tool.job.folder.glob(".mantrix/**/*.parquet")))
        print(f"Over 500 runs, staging held between {min(sizes) / 2**20:.1f} and {max(sizes) / 2**20:.1f} MB.\n")


def commands(bench: Bench) -> None:
    """Each command meets a draft that has changed."""
    source, model = bench.seeded(ORDERS, bench.rows), "shop/warehouse/orders"
    with bench.tools(source, "postgres", ORDERS, [Mantrix]) as (tool,):
        tool.declare(
            {"orders": {"table": "orders", "deletes": "delete", "sql": "from raw.public__orders"}}, publish=True
        )
        tool.sync()
        for turn in range(bench.repeats):
            tool.project.draft(model, f"from raw.public__orders where id > -{turn}")
            for name, *arguments in (["validate"], ["preview", model], ["status"], ["runs"], ["publish"]):
                tool.command = [Path(sys.prefix, "bin", "mantrix"), name, *arguments]
                bench.time(f"`mantrix {name}`", [tool], lambda tool: True)
        shutil.rmtree(tool.job.folder / "pipelines")
        declare_200_pipelines(tool.project)
        tool.command = [sys.executable, "-c", LOAD]
        for _ in range(bench.repeats):
            bench.time("Loading 200 pipelines of 10 assets", [tool], lambda tool: True)


def tenfold(bench: Bench) -> None:
    """Every route at two sizes, without peers. What one route has written is the source of the way back."""

    def there(source: Any, type: str, table: Table, rows: int) -> Any:
        label = f"{NAMES[source.type]} to {NAMES[type]} ({rows:,} rows)"
        with bench.tools(source, type, table, [Mantrix], keep=True) as tools:
            # The re-sync writes only what has changed, so its check covers the load too.
            bench.time(f"{label}, first load", tools, lambda tool: True)
            bench.change(source, number=table.key[0])
            bench.time(f"{label}, re-sync with 1% changed", tools, lambda tool: same(tool.job, totals))
        return tools[0].job.destination

    for rows in (bench.rows, 10 * bench.rows):
        source = bench.seeded(ORDERS, rows)
        there(source, "postgres", ORDERS, rows).drop()
        for type, table in (("mysql", ORDERS), ("mongodb", ORDERS.keyed_for_mongodb())):
            if type == "mongodb":
                source.run("alter table orders rename id to _id")
            copy = there(source, type, table, rows)
            there(copy, "postgres", table, rows).drop()
            copy.drop()
        source.drop()


SCENARIOS = {
    "postgres": route("postgres", "postgres"),
    "incremental": incremental,
    "from-mysql": route("mysql", "postgres"),
    "to-mysql": route("postgres", "mysql"),
    "from-mongodb": route("mongodb", "postgres"),
    "to-mongodb": route("postgres", "mongodb"),
    "shapes": shapes,
    "occupied": occupied,
    "small-tables": small_tables,
    "many-runs": many_runs,
    "commands": commands,
    "tenfold": tenfold,
}
