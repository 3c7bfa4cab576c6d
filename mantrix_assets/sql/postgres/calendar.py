"""Functions of dates, times and intervals, for a session in UTC."""

import re
import zoneinfo

from mantrix_assets import quoting
from mantrix_assets.sql.postgres.casts import cast, implied
from mantrix_assets.sql.postgres.operators import constant
from mantrix_assets.sql.postgres.parsing import Refusal
from mantrix_assets.sql.postgres.values import FLOAT8, MOMENTS, Type, Value

_DATE_FIELDS = {"year", "month", "day", "quarter", "week", "dow", "isodow", "doy", "isoyear", "decade", "century"}
_CLOCK_FIELDS = {"hour", "minute", "second", "millisecond", "microsecond"}
_FIELDS = {
    "date": _DATE_FIELDS,
    "time": _CLOCK_FIELDS,
    "interval": _CLOCK_FIELDS | {"year", "month", "day"},
    "timestamp": _DATE_FIELDS | _CLOCK_FIELDS,
    "timestamptz": _DATE_FIELDS | _CLOCK_FIELDS,
}
_TRUNCATIONS = _CLOCK_FIELDS | {"year", "quarter", "month", "week", "day"}


def _field(name: Value, allowed: set[str]) -> str:
    field = constant(name, "the field").lower().removesuffix("s")
    if field not in allowed:
        raise Refusal(f"{name.literal!r} is not a field of this type here. Use one of {', '.join(sorted(allowed))}.")
    return field


def _local(moment: Value) -> str:
    return f"mx_ordinary(CAST({moment.sql} AS TIMESTAMP))"


def extract(name: Value, value: Value) -> Value:
    if value.kind not in _FIELDS:
        raise Refusal(f"{value.type} has no fields to extract. Cast it to a date, timestamp or interval.")
    field = _field(name, _FIELDS[value.kind] | {"epoch"})
    sql = _local(value) if value.kind in MOMENTS else value.sql
    if field == "epoch" and value.kind == "date":
        count, scale = f"epoch_us({sql}) // 1000000", 0
    elif field == "epoch":
        function = {"interval": "mx_span_epoch", "time": "mx_clock"}.get(value.kind, "epoch_us")
        count, scale = f"{function}({sql})", 6
    elif field in ("second", "millisecond"):
        count, scale = f"microsecond({sql})", 6 if field == "second" else 3
    else:
        count, scale = f"date_part('{field}', {sql})", 0
    unit = f" * 0.{'1'.zfill(scale)}" if scale else ""
    return Value(f"(CAST({count} AS DECIMAL(38,0)){unit})", Type("numeric", scale=scale))


def date_part(name: Value, value: Value) -> Value:
    value = cast(value, "timestamp") if value.kind == "date" else value
    exact, field = extract(name, value), constant(name, "the field").lower().removesuffix("s")
    # PostgreSQL adds these up in floating point, which is not the exact value rounded.
    if field in ("second", "millisecond"):
        times, per = ("1e0", "1e6") if field == "second" else ("1e3", "1e3")
        micro = cast(extract(Value("", name.type, "microsecond"), value), "int8").sql
        return Value(f"invoke(lambda mx_n: mx_n // 1000000 * {times} + mx_n % 1000000 / {per}, {micro})", FLOAT8)
    if field == "epoch" and value.kind == "interval":
        return Value(f"mx_span_seconds({value.sql})", FLOAT8)
    if field == "epoch" and value.kind in MOMENTS:
        return Value(f"(CAST(epoch_us({_local(value)}) AS DOUBLE) / 1e6)", FLOAT8)
    return cast(exact, "float8")


def date_trunc(name: Value, value: Value) -> Value:
    type = value.type if value.kind == "timestamp" else implied(value, "timestamptz").type
    return Value(f"CAST(date_trunc('{_field(name, _TRUNCATIONS)}', {_local(value)}) AS {type.duckdb})", type)


def age(*moments: Value) -> Value:
    if len(moments) == 1:
        moments = (Value("current_date", Type("date")), *moments)
    late, early = (_local(implied(moment, "timestamptz")) for moment in moments)
    return Value(f"mx_age({late}, {early})", Type("interval"))


def at_time_zone(zone: Value, value: Value) -> Value:
    if zone.literal is not None:
        named = {name.lower() for name in zoneinfo.available_timezones() if "/" in name} | {"utc", "gmt"}
        if zone.literal.lower() not in named:
            raise Refusal(f"{zone.literal!r} is not a time zone's full name. Use one such as 'Europe/Oslo' or 'UTC'.")
    # PostgreSQL reads abbreviations and offsets in its own way.
    shape, problem = r"(?i)utc|gmt|[a-z]+/[a-z_/-]+", "A time zone is not a full name such as Europe/Oslo."
    name = zone.sql if zone.literal else f"mx_shaped({implied(zone, 'text').sql}, '{shape}', {quoting.text(problem)})"
    moment = value if value.kind == "timestamp" else implied(value, "timestamptz")
    plain = bool(zone.literal and re.fullmatch("(?i)utc|gmt", zone.literal))
    type = Type("timestamptz" if moment.kind == "timestamp" else "timestamp")
    if plain:
        return Value(f"CAST({moment.sql} AS {type.duckdb})", type)
    return Value(f"timezone({name}, mx_modern({moment.sql}))", type)
