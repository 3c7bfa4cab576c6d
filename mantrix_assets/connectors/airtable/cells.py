"""How a model's columns become Airtable cells, and how cells are read back for comparison.

Nothing is sent with `typecast`, which would create select options and linked records. Each value is given its
field's form here instead, and what does not fit stops the run before the first write.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date, datetime
from typing import Any

import pyarrow as pa
from pyairtable.utils import datetime_to_iso_str

from mantrix_assets import quoting
from mantrix_assets.connectors.assignment import assign, family, incompatible
from mantrix_assets.connectors.destination import Conversion, Field
from mantrix_assets.connectors.http.columns import Record, unchanged

MERGE_TYPES = ("number", "singleLineText", "multilineText", "singleSelect", "multipleSelects", "date")
_LONGEST_TEXT = 100_000


@dataclass(frozen=True)
class Cell:
    """A writable type of field. `sent` and `held` go from a conversion's form to JSON, and back."""

    convert: Callable[[Field, Record], Conversion]
    arrow: pa.DataType
    sent: Callable[[Any], Any] = unchanged
    held: Callable[[Any], Any] = unchanged
    empty: Any = None
    is_exact: bool = True
    """Airtable has no reason to respell the value, so it is an error if it stores another."""


def _option(target: Record, name: str, default: Any) -> Any:
    return (target.get("options") or {}).get(name, default)


def _text(field: Field, target: Record) -> Conversion:
    text = assign(field, "VARCHAR", target["type"])
    sql = f"rtrim({text.sql}, chr(10))" if target["type"] == "richText" else text.sql
    too_long = (f"length({sql}) > {_LONGEST_TEXT}", f"is longer than a cell's {_LONGEST_TEXT:,} characters")
    return replace(text, sql=f"nullif({sql}, '')", nulls=True, lossless=False).guarded(too_long)


def _number(field: Field, target: Record) -> Conversion:
    given = family(field.type)
    if given == "interval" and target["type"] == "duration":
        months = f"year({field.sql}) <> 0 OR month({field.sql}) <> 0"
        return Conversion(f"epoch({field.sql})", "DOUBLE", ((months, "has months, which vary in length"),))
    number = replace(assign(field, "DOUBLE", target["type"]), lossless=False)
    guards = [(f"NOT isfinite({number.sql})", "is not a finite number")]
    if given == "integer":
        guards.append((f"{field.sql} NOT BETWEEN -{2**53} AND {2**53}", "has more digits than Airtable keeps"))
    if given == "decimal":
        back = f"TRY_CAST(CAST({number.sql} AS VARCHAR) AS {field.type})"
        # A percent field shows its precision after moving the point by two.
        shown = _option(target, "precision", 0) + (2 if target["type"] == "percent" else 0)
        lost = f"coalesce(abs({back} - {field.sql}) >= 0.5e-{shown}, {field.sql} IS NOT NULL)"
        guards.append((lost, "has more digits than Airtable keeps"))
    return number.guarded(*guards)


def _rating(field: Field, target: Record) -> Conversion:
    stars, most = assign(field, "BIGINT", "rating"), _option(target, "max", 10)
    outside = f"{field.sql} IS NOT NULL AND coalesce({stars.sql}, -1) NOT BETWEEN 0 AND {most}"
    unrated = replace(stars, sql=f"nullif({stars.sql}, 0)", nulls=True, lossless=False)
    return unrated.guarded((outside, f"is not a rating from 0 to {most}"))


def _checkbox(field: Field, target: Record) -> Conversion:
    ticked = assign(field, "BOOLEAN", "checkbox")
    return replace(ticked, sql=f"coalesce({ticked.sql}, false)", lossless=False)


def _in_calendar(moment: Conversion) -> Conversion:
    outside = f"coalesce(year({moment.sql}) NOT BETWEEN 1 AND 9999, {moment.sql} IS NOT NULL)"
    return moment.guarded((outside, "is not within the years 1 to 9999"))


def _date(field: Field, target: Record) -> Conversion:
    return _in_calendar(assign(field, "DATE", "date"))


def _date_time(field: Field, target: Record) -> Conversion:
    moment = assign(field, "TIMESTAMPTZ", "dateTime")
    rounded = f"date_trunc('millisecond', {moment.sql} + INTERVAL 500 MICROSECOND)"
    return _in_calendar(replace(moment, sql=rounded, lossless=False))


def _choices(target: Record) -> tuple[str, str]:
    """The field's options as a SQL list, and what to say of a value outside it."""
    names = [choice["name"] for choice in _option(target, "choices", [])]
    shown = ", ".join(names[:20]) + (", ..." if len(names) > 20 else "")
    return (
        f"CAST([{', '.join(map(quoting.text, names))}] AS VARCHAR[])",
        f"is not among the field's options ({shown}). Add the option in Airtable, or map it in the model",
    )


def _select(field: Field, target: Record) -> Conversion:
    text, (choices, unknown) = _text(field, target), _choices(target)
    return text.guarded((f"NOT list_contains({choices}, {text.sql})", unknown))


def _list(field: Field, target: Record, fits: str, misfit: str, spelling: str = "item") -> Conversion:
    """From a list, a JSON array or a single text. `fits` and `spelling` are SQL over each `item`."""
    match family(field.type):
        case "list" | "null":
            items = f"CAST({field.sql} AS VARCHAR[])"
        case "json":
            items = f"TRY_CAST({field.sql} AS VARCHAR[])"
        case "text":
            items = f"list_filter([CAST({field.sql} AS VARCHAR)], lambda item: item <> '')"
        case _:
            raise incompatible(field, target["type"])
    spelled = f"list_transform({items}, lambda item: {spelling})"
    guards = (
        (f"{items} IS NULL AND CAST({field.sql} AS VARCHAR) <> 'null'", "is not a list"),
        (f"len(list_filter({items}, lambda item: NOT coalesce({fits}, false))) > 0", misfit),
        (f"list_unique({spelled}) < len({items})", "holds an item twice"),
    )
    return Conversion(f"nullif(CAST(to_json({spelled}) AS VARCHAR), '[]')", "VARCHAR", guards, nulls=True)


def _selects(field: Field, target: Record) -> Conversion:
    choices, unknown = _choices(target)
    return _list(field, target, f"list_contains({choices}, item)", f"has an item that {unknown}")


def _links(field: Field, target: Record) -> Conversion:
    is_id = "regexp_full_match(item, 'rec[A-Za-z0-9]{14}')"
    return _list(field, target, is_id, "has an item that is not a record's id, such as recAbc123Def456Gh")


def _person(field: Field, target: Record) -> Conversion:
    text = _text(field, target)
    address = replace(text, sql=f"lower({text.sql})")
    return address.guarded((f"NOT contains({text.sql}, '@')", "is not an email address"))


def _people(field: Field, target: Record) -> Conversion:
    return _list(field, target, "contains(item, '@')", "has an item that is not an email address", "lower(item)")


def _array(items: list[Any]) -> str:
    """Spelled as DuckDB's `to_json` does."""
    return json.dumps(items, ensure_ascii=False, separators=(",", ":"))


def _address(person: Record) -> str:
    return str(person.get("email") or person["id"]).lower()


_TEXT = Cell(_text, pa.string())
_NUMBER = Cell(_number, pa.float64(), lambda n: int(n) if n.is_integer() and abs(n) <= 2**53 else n, float)
WRITABLE = {
    **dict.fromkeys(("singleLineText", "multilineText", "email", "url", "phoneNumber"), _TEXT),
    **dict.fromkeys(("number", "currency", "percent", "duration"), _NUMBER),
    # Airtable parses the Markdown and writes it out again, with a closing line break.
    "richText": Cell(_text, pa.string(), held=lambda text: text.rstrip("\n") or None, is_exact=False),
    "rating": Cell(_rating, pa.int64()),
    "checkbox": Cell(_checkbox, pa.bool_(), empty=False),
    "date": Cell(_date, pa.date32(), date.isoformat, date.fromisoformat),
    "dateTime": Cell(_date_time, pa.timestamp("us", "UTC"), datetime_to_iso_str, datetime.fromisoformat),
    "singleSelect": Cell(_select, pa.string()),
    "multipleSelects": Cell(_selects, pa.string(), json.loads, _array, is_exact=False),
    "multipleRecordLinks": Cell(_links, pa.string(), json.loads, _array, is_exact=False),
    "barcode": Cell(_text, pa.string(), lambda text: {"text": text}, lambda code: code.get("text") or None),
    "singleCollaborator": Cell(_person, pa.string(), lambda email: {"email": email}, _address),
    "multipleCollaborators": Cell(
        _people,
        pa.string(),
        lambda emails: [{"email": email} for email in json.loads(emails)],
        lambda people: _array([_address(person) for person in people]),
        is_exact=False,
    ),
}
