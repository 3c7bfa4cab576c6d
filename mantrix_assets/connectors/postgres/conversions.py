"""Converts a model's columns to the stored form of the table's columns."""

import string
from dataclasses import replace

from mantrix_assets.connectors.assignment import assign, family, incompatible
from mantrix_assets.connectors.destination import Conversion, Field
from mantrix_assets.connectors.postgres import types
from mantrix_assets.connectors.postgres.catalog import Attribute

_ZERO_BYTE = "holds a zero byte, which PostgreSQL cannot store. Remove it in the model with {}"
# The server cuts these types short without a word.
_MOST_BYTES = {"name": 63, "char": 1}
_JSON_TOKEN = r""""(?:[^"\\]|\\.)*"|-?\d[\d.eE+-]*|[^"\d-]+|-"""


def convert(field: Field, attribute: Attribute) -> Conversion:
    origin = field.origin
    from_postgres = origin is not None and origin.system == types.SYSTEM
    if origin and from_postgres and origin.native == attribute.declared and _is_as_stored(field, attribute):
        conversion = Conversion(field.stored or field.sql, types.stored_type(attribute), lossless=True)
    elif field.stored and _is_spelled_for_postgres(field) and _takes_text_of(field, attribute):
        conversion = Conversion(field.stored, "VARCHAR", canonical=False)
    elif attribute.is_array:
        conversion = _array(field, attribute)
    else:
        conversion = _scalar(field, attribute)
    is_clean = origin and from_postgres and (attribute.scalar != "jsonb" or origin.native == "jsonb")
    if not is_clean:
        conversion = conversion.guarded(*_zero_byte_guards(field, attribute, conversion.sql))
    match = _match(attribute)
    return replace(conversion, match=match, lossless=conversion.lossless and match == "$value")


def _is_spelled_for_postgres(field: Field) -> bool:
    """Whether it has stored text that PostgreSQL would have written the same way, as any decimal's digits are."""
    origin = field.origin
    if not (origin and field.stored and origin.stored == "VARCHAR"):
        return False
    return origin.system == types.SYSTEM or family(field.type) == "decimal"


def _is_as_stored(field: Field, attribute: Attribute) -> bool:
    """A domain's name alone does not say that it is the same type in both databases."""
    assert field.origin
    column = types.column_of(attribute)
    alike = (column.base, column.decode) == (field.origin.base, field.origin.decode)
    return alike and (field.stored is not None or column.decode is None)


def _takes_text_of(field: Field, attribute: Attribute) -> bool:
    """Numbers and arrays of one kind, where the server's own assignment keeps what DuckDB cannot hold."""
    assert field.origin
    if attribute.is_array:
        alike = family(field.type) == "list" and family(field.type[:-2]) == family(types.sql_type(attribute))
        return alike and attribute.element not in {*types.PLAIN, *types.COUNTED}
    return attribute.scalar in ("numeric", "interval") and family(field.type) == family(types.sql_type(attribute))


def _match(attribute: Attribute) -> str:
    if attribute.scalar == "citext" and attribute.database_folds_ascii:
        return f"translate($value, '{string.ascii_uppercase}', '{string.ascii_lowercase}')"
    if attribute.scalar == "citext" or attribute.collation == "nondeterministic":
        return "lower($value)"
    if attribute.scalar == "numeric" and not attribute.digits:
        return r"regexp_replace($value, '(\.\d*[1-9])0+$|\.0+$', '\1')"
    if attribute.element == "numeric" and not attribute.digits:
        return r"regexp_replace($value, '(?:(\.\d*[1-9])0+|\.0+)([,}])', '\1\2', 'g')"
    return "$value"


def _scalar(field: Field, attribute: Attribute) -> Conversion:
    scalar = attribute.scalar
    if scalar in types.PLAIN:
        return assign(field, types.SQL_TYPES[scalar], attribute.declared)
    if scalar == "uuid":
        typed = assign(field, "UUID", attribute.declared)
        return replace(typed, sql=f"CAST({typed.sql} AS BLOB)", form="BLOB")
    if scalar in types.COUNTED:
        # In UTC both have the same count, and DuckDB's cast between them is slow.
        is_naive = scalar == "timestamptz" and field.type == "TIMESTAMP"
        typed = assign(field, "TIMESTAMP" if is_naive else types.SQL_TYPES[scalar], attribute.declared)
        rounds = 0 <= attribute.modifier < 6
        counted = _counted(typed.sql, scalar, 10 ** (6 - attribute.modifier) if rounds else 1)
        return replace(typed, sql=counted, form=types.COUNTED[scalar], lossless=typed.lossless and not rounds)
    return _text(field, attribute)


def _counted(value: str, scalar: str, unit: int) -> str:
    if scalar == "date":
        count, high = f"TRY_CAST({value} - DATE '2000-01-01' AS INTEGER)", 2**31 - 1
    else:
        count, high = (
            f"(epoch_us({value}) - {0 if scalar == 'time' else types.EPOCH_MICROSECONDS})",
            2**63 - 1,
        )
    if unit > 1:
        count = f"sign({count}) * ((abs({count}) + {unit // 2}) // {unit} * {unit})"
    if scalar == "time":
        return count
    infinite = f"WHEN {value} > '2000-01-01' THEN {high} WHEN {value} IS NOT NULL THEN -{high} - 1"
    return f"CASE WHEN isfinite({value}) THEN {count} {infinite} END"


def _text(field: Field, attribute: Attribute) -> Conversion:
    """The value, or one element of an array, as text for the server to read."""
    element, native, type = attribute.element, attribute.declared, types.sql_type(attribute)
    if element in ("numeric", "money"):
        return _number(field, attribute)
    if type == "VARCHAR":
        text = assign(field, type, native)
        if (
            field.stored
            and _is_spelled_for_postgres(field)
            and family(field.type) in ("decimal", "interval", "json", "timetz")
        ):
            text = Conversion(field.stored, "VARCHAR")
        if most := _MOST_BYTES.get(element):
            too_long = f"is too long for {native}. Shorten it, or make the column text"
            text = text.guarded((f"strlen({text.sql}) > {most}", too_long))
        return (
            _within_length(text, attribute)
            if element in types.TEXTS
            else replace(text, canonical=False, lossless=False)
        )
    typed = assign(field, type, native)
    value = f"CAST({typed.sql} AS VARCHAR)"
    if element == "interval":
        value = _interval_text(typed.sql)
    elif element == "bytea":
        value = rf"'\x' || hex({typed.sql})"
    elif element in ("date", "timestamp", "timestamptz"):
        value = rf"regexp_replace({value}, ' \(BC\)(.*)', '\1 BC')"
    return replace(typed, sql=value, form="VARCHAR", canonical=element in ("json", "oid"), lossless=False)


def _number(field: Field, attribute: Attribute) -> Conversion:
    given, type, native = family(field.type), types.sql_type(attribute), attribute.declared
    if given not in ("integer", "decimal", "float", "null"):
        raise incompatible(field, native)
    if type == "DECIMAL":
        # Without digits that DuckDB can round to, the server does it.
        text = assign(field, "VARCHAR", native)
        canonical = given != "float" and attribute.element == "numeric" and not attribute.digits
        return replace(text, canonical=canonical, lossless=given != "float" and canonical)
    typed = assign(field, type, native)
    text = assign(Field(field.name, type, typed.sql), "VARCHAR", native)
    value = f"CASE WHEN isnan({field.sql}) THEN 'NaN' ELSE {text.sql} END" if given == "float" else text.sql
    return replace(typed, sql=value, form="VARCHAR")


def _within_length(text: Conversion, attribute: Attribute) -> Conversion:
    if attribute.element not in ("varchar", "bpchar") or attribute.modifier < 0:
        return text
    length = attribute.modifier - 4
    value = f"rtrim({text.sql}, ' ')" if attribute.element == "bpchar" else text.sql
    too_long = (
        f"length({value}) > {length}",
        f"is too long for {attribute.declared}. Shorten it, or widen the column",
    )
    if attribute.element == "bpchar":
        return Conversion(f"rpad({value}, {length}, ' ')", "VARCHAR", (too_long,))
    return text.guarded(too_long)


def _interval_text(value: str) -> str:
    def part(unit: str) -> str:
        return f"date_part('{unit}', {value})"

    months = f"{part('year')} * 12 + {part('month')}"
    microseconds = f"({part('hour')} * 60 + {part('minute')}) * 60000000 + {part('microsecond')}"
    return f"({months}) || ' mons ' || {part('day')} || ' days ' || ({microseconds}) || ' microseconds'"


def _array(field: Field, attribute: Attribute) -> Conversion:
    given, value, type = family(field.type), field.sql, field.type
    if given in ("text", "null"):
        return Conversion(f"CAST({value} AS VARCHAR)", "VARCHAR", canonical=False)
    if given == "json":
        wanted, type = types.sql_type(attribute), "VARCHAR[]"
        value = f"CASE WHEN json_type({value}) = 'ARRAY' THEN {_json_items(value, wanted == 'JSON')} END"
    elif given != "list":
        raise incompatible(field, attribute.declared)
    literal, guards = _array_text(value, type.rpartition("[")[0], attribute, spelled=given == "json")
    return Conversion(literal, "VARCHAR", guards, canonical=False)


def _json_items(document: str, as_json: bool) -> str:
    """The text of each item of a JSON array. DuckDB's parser would take the numbers through a double, so they
    pass it as strings, under a key that jsonb cannot hold."""
    wrapped = r"""CASE WHEN regexp_matches(token, '^-?\d') THEN '{"\u0000":"' || token || '"}' ELSE token END"""
    tokens = f"regexp_extract_all(CAST({document} AS VARCHAR), '{_JSON_TOKEN}')"
    text = r"""regexp_replace(CAST(part AS VARCHAR), '\{"\\u0000":"([^"]*)"\}', '\1', 'g')"""
    if not as_json:
        text = f"CASE WHEN json_type(part) IN ('VARCHAR', 'NULL') THEN json_extract_string(part, '$') ELSE {text} END"
    return f"[{text} FOR part IN json_extract(list_aggr([{wrapped} FOR token IN {tokens}], 'string_agg', ''), '$[*]')]"


def _array_text(
    value: str, item_type: str, attribute: Attribute, spelled: bool, depth: int = 0
) -> tuple[str, tuple[tuple[str, str], ...]]:
    item = f"item{depth}"
    if family(item_type) == "list" and attribute.element not in ("json", "jsonb"):
        text, guards = _array_text(item, item_type.rpartition("[")[0], attribute, spelled, depth + 1)
        quoted = text
    else:
        element = Conversion(item, "VARCHAR") if spelled else _text(Field(item, item_type, item), attribute)
        text, guards = element.sql, element.guards
        quoted = rf"""'"' || regexp_replace({text}, '["\\]', '\\\0', 'g') || '"'"""
    unfit = (
        f"{item} IS NOT NULL AND ({text}) IS NULL",
        f"has an element that does not fit {attribute.declared}",
    )
    lifted = tuple((f"list_bool_or([{bad} FOR {item} IN {value}])", fault) for bad, fault in (*guards, unfit))
    items = f"[coalesce({quoted}, 'NULL') FOR {item} IN {value}]"
    return f"CASE WHEN len({value}) = 0 THEN '{{}}' ELSE '{{' || list_string_agg({items}) || '}}' END", lifted


def _zero_byte_guards(field: Field, attribute: Attribute, value: str) -> tuple[tuple[str, str], ...]:
    if types.stored_type(attribute) != "VARCHAR" or family(field.type) not in (
        "text",
        "json",
        "list",
        "nested",
    ):
        return ()
    if attribute.scalar == "jsonb":
        escaped = rf"contains({value}, '\u0000') AND regexp_matches({value}, '(^|[^\\])(\\\\)*\\u0000')"
        return ((escaped, _ZERO_BYTE.format(rf"replace({field.name}::text, '\u0000', '')")),)
    return ((f"contains({value}, chr(0))", _ZERO_BYTE.format(f"replace({field.name}, chr(0), '')")),)
