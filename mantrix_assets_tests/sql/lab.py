"""Binds SQL to streams that were read once from PostgreSQL, without a pipeline around it."""

import contextlib
import datetime
import json
import math
import re
import struct
from decimal import Decimal

from psycopg.adapt import Loader
from psycopg.types.json import set_json_loads

from mantrix_assets.project.declared import Rules
from mantrix_assets.project.project import Project
from mantrix_assets.sql.model import OUTPUT, BoundModel, Statement
from mantrix_assets.sql.normalise import Input
from mantrix_assets.sync import streams
from mantrix_assets.sync.workbench import open_workbench
from mantrix_assets.testing.project import ScratchProject


class Lab:
    def __init__(self, bench, mirrors, postgres):
        self.bench, self.mirrors, self.postgres = bench, mirrors, postgres

    def bind(self, sql, dialect="duckdb", refs=(), draft="", **rules):
        statements = {("rev1", name): Statement(text, own, f"{name}.sql") for name, text, own in refs}
        statements["rev1", "model"] = Statement(sql, dialect, "model.sql", draft)
        text = " ".join(statement.sql for statement in statements.values())
        inputs = {
            ("raw", name): Input(name, mirror, Rules(**rules))
            for name, mirror in self.mirrors.items()
            if f"raw.{name}" in text
        }
        return contextlib.closing(BoundModel(self.bench.session, statements, inputs))

    def result(self, sql, dialect="duckdb", **options):
        """Column names and rows."""
        with self.bind(sql, dialect, **options) as bound, bound.explaining():
            return [field.name for field in bound.fields], rows_of(bound.cursor, bound.fields, OUTPUT)

    def rows(self, sql, dialect="duckdb", **options):
        return self.result(sql, dialect, **options)[1]

    def value(self, expression, dialect="duckdb"):
        return self.rows(f"select {expression} as value", dialect)[0][0]

    def expected(self, sql):
        cursor = self.postgres.execute(sql)
        return [column.name for column in cursor.description], [tuple(map(plain, row)) for row in cursor]


def rows_of(cursor, fields, relation):
    def shown(field):
        value = field.sql
        clock = f"hour({value}) * 3600000000 + minute({value}) * 60000000 + microsecond({value})"
        parts = f"[year({value}) * 12 + month({value}), day({value}), {clock}]"
        return f"CASE WHEN {value} IS NOT NULL THEN {parts} END" if field.type == "INTERVAL" else value

    def read(field, value):
        if field.type == "JSON" and value is not None:
            return load_json(value)
        return plain(value)

    rows = cursor.rows(f"SELECT {', '.join(map(shown, fields))} FROM {relation}")
    return [tuple(map(read, fields, row)) for row in rows]


def load_json(text):
    def number(digits):
        return str(plain(Decimal(digits)))

    return "json " + json.dumps(
        json.loads(text, parse_float=lambda n: [number(n)], parse_int=lambda n: [number(n)]), sort_keys=True
    )


def plain(value):
    """Equal where SQL holds two values of one type equal."""
    if isinstance(value, Decimal):
        digits = f"{value:f}"
        return Decimal(digits.rstrip("0").rstrip(".") if "." in digits else digits) if value else Decimal(0)
    if isinstance(value, float):
        return "NaN" if math.isnan(value) else value + 0.0
    if isinstance(value, datetime.datetime) and value.tzinfo:
        return value.astimezone(datetime.UTC)
    return tuple(map(plain, value)) if isinstance(value, list) else value


def unordered(rows):
    return sorted(map(repr, rows))


@contextlib.contextmanager
def open_lab(folder, database, tables):
    project = ScratchProject(folder)
    project.connect("app", "postgres", url=database.url)
    project.pipeline("shop", {"source": {"connection": "app", "streams": {f"raw.{name}": {} for name in tables}}})
    project.run()
    loaded = Project(folder)
    with open_workbench(loaded) as bench, database.connect() as connection:
        set_json_loads(load_json, connection)
        connection.adapters.register_loader("interval", _IntervalParts)
        connection.adapters.register_loader("float4", _Real)
        connection.execute("set intervalstyle = iso_8601")
        yield Lab(
            bench, {n: streams.load_mirror(bench, loaded.pipeline("shop"), f"raw.{n}") for n in tables}, connection
        )
    project.close()


class _IntervalParts(Loader):
    def load(self, data):
        date, _, time = bytes(data).decode().partition("T")
        y, m, d, h, n, s = (
            Decimal(found[1]) if (found := re.search(rf"(-?[\d.]+){unit}", text)) else 0
            for text, units in ((date, "YMD"), (time, "HMS"))
            for unit in units
        )
        return int(y * 12 + m), int(d), int((h * 3600 + n * 60 + s) * 10**6)


class _Real(Loader):
    def load(self, data):
        return struct.unpack("f", struct.pack("f", float(bytes(data))))[0]
