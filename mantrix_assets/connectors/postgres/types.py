"""How PostgreSQL's values are stored, and what they are in SQL.

Dates and times are stored as PostgreSQL's own integers, counted from 2000, since its range is wider than
anyone else's. Whatever has no exact binary form in Arrow is stored in PostgreSQL's text.
"""

from dataclasses import replace

from mantrix_assets.connectors.postgres.catalog import Attribute
from mantrix_assets.connectors.source import Column

SYSTEM = "postgres"
EPOCH_MICROSECONDS = 946_684_800_000_000
DAY_MICROSECONDS = 86_400_000_000

SQL_TYPES = {
    "bool": "BOOLEAN",
    "int2": "SMALLINT",
    "int4": "INTEGER",
    "int8": "BIGINT",
    "oid": "BIGINT",
    "float4": "FLOAT",
    "float8": "DOUBLE",
    "numeric": "DECIMAL",
    "money": "DECIMAL",
    "bytea": "BLOB",
    "uuid": "UUID",
    "json": "JSON",
    "jsonb": "JSON",
    "date": "DATE",
    "time": "TIME",
    "timetz": "TIME WITH TIME ZONE",
    "timestamp": "TIMESTAMP",
    "timestamptz": "TIMESTAMP WITH TIME ZONE",
    "interval": "INTERVAL",
}
TEXTS = {"text", "varchar", "bpchar", "citext", "enum"}
PLAIN = {"bool", "int2", "int4", "int8", "float4", "float8", "bytea"}
COUNTED = {"date": "INTEGER", "time": "BIGINT", "timestamp": "BIGINT", "timestamptz": "BIGINT"}

_INFINITE = "WHEN {high} THEN CAST('infinity' AS $type) WHEN -{high} - 1 THEN CAST('-infinity' AS $type)"
_TIMESTAMP = (
    f"CASE $value {_INFINITE.format(high=2**63 - 1)} "
    f"ELSE CAST(make_timestamp(nullif($value + {EPOCH_MICROSECONDS}, {2**63 - 1})) AS $type) END"
)
_FROM_COUNT = {
    "date": f"CASE $value {_INFINITE.format(high=2**31 - 1)} ELSE DATE '2000-01-01' + $value END",
    "time": (
        f"CASE $value WHEN {DAY_MICROSECONDS} THEN TIME '24:00:00' ELSE TIME '00:00:00' + to_microseconds($value) END"
    ),
    "timestamp": _TIMESTAMP,
    "timestamptz": _TIMESTAMP,
}


def sql_type(attribute: Attribute) -> str:
    """The DuckDB type of the value or, for an array, of its elements."""
    if (digits := attribute.digits) and 0 <= digits[1] <= digits[0] <= 38:
        return f"DECIMAL({digits[0]},{digits[1]})"
    return SQL_TYPES.get(attribute.element, "VARCHAR")


def stored_type(attribute: Attribute) -> str:
    if attribute.scalar in PLAIN:
        return SQL_TYPES[attribute.scalar]
    return "BLOB" if attribute.scalar == "uuid" else COUNTED.get(attribute.scalar, "VARCHAR")


def column_of(attribute: Attribute) -> Column:
    type, scalar = sql_type(attribute), attribute.scalar
    decode: str | None = _FROM_COUNT.get(scalar) or _from_text(attribute, "$value")
    if attribute.is_array and attribute.element != "box":
        type, decode = f"{type}[]", _from_array(attribute)
    elif scalar in PLAIN or decode == "$value":
        decode = None
    column = Column(attribute.name, type, attribute.declared, SYSTEM, decode, stored_type(attribute))
    return replace(column, base=attribute.element, collation=attribute.collation)


def _from_text(attribute: Attribute, value: str) -> str:
    match attribute.element:
        case "bpchar":
            # PostgreSQL ignores the padding when it compares or converts.
            return f"rtrim({value}, ' ')"
        case "interval":
            return _from_interval(value)
        case "bytea":
            return f"unhex({value}[3:])"
        case "date" | "timestamp" | "timestamptz":
            value = rf"regexp_replace({value}, '^(\S+)(.*) BC', '\1 (BC)\2')"
    type = sql_type(attribute)
    # An array's own cast sizes its decimals.
    return (
        value
        if type == "VARCHAR" or (attribute.is_array and type == "DECIMAL")
        else f"CAST({value} AS {'$type' if type == 'DECIMAL' else type})"
    )


def _from_interval(value: str) -> str:
    def number(pattern: str) -> str:
        return f"coalesce(CAST(nullif(regexp_extract({value}, '{pattern}', 1), '') AS BIGINT), 0)"

    months = number(r"(-?\d+) year") + " * 12 + " + number(r"(-?\d+) mon")
    seconds = " + ".join([number(r"(\d+):") + " * 3600", number(r":(\d+):") + " * 60", number(r":\d+:(\d+)")])
    fraction = rf"CAST(rpad(regexp_extract({value}, '\.(\d+)', 1), 6, '0') AS BIGINT)"
    sign = rf"CASE WHEN regexp_matches({value}, '-\d+:') THEN -1 ELSE 1 END"
    days = number(r"(-?\d+) day")
    return (
        f"CASE WHEN NOT contains({value}, 'infinity') THEN to_months(CAST({months} AS INTEGER)) + "
        f"to_days(CAST({days} AS INTEGER)) + to_microseconds({sign} * (({seconds}) * 1000000 + {fraction})) END"
    )


def _from_array(attribute: Attribute) -> str:
    """An array with more than one dimension, or with its own bounds, has no counterpart."""
    items = r"""regexp_extract_all($value, '"(?:[^"\\]|\\.)*"|[^,{}]+', 0, 's')"""
    unescaped = r"regexp_replace(item[2:-2], '\\(.)', '\1', 'gs')"
    unquoted = f"""CASE WHEN item[1] = '"' THEN {unescaped} ELSE nullif(item, 'NULL') END"""
    values = f"[{_from_text(attribute, 'element')} FOR element IN [{unquoted} FOR item IN {items}]]"
    finite = " AND NOT contains($value, 'infinity')" if attribute.element == "interval" else ""
    return f"CASE WHEN $value[1] = '{{' AND $value[2] <> '{{'{finite} THEN CAST({values} AS $type) END"
