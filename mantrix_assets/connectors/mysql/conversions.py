"""How a model's column becomes the value that a MySQL column will hold.

The server would accept and alter several of the values that are stopped here, even in strict mode.
"""

import re
from dataclasses import replace

from mantrix_assets import quoting
from mantrix_assets.connectors.assignment import assign, family, incompatible
from mantrix_assets.connectors.destination import Conversion, Field
from mantrix_assets.connectors.mysql.columns import MySQLColumn

_LONGEST_TIME = (838 * 3600 + 59 * 60 + 59) * 1_000_000
_BEYOND_BMP = r"[\x{10000}-\x{10FFFF}]"
_OUTSIDE_CHARSET = {
    **dict.fromkeys(("utf8mb3", "utf8", "ucs2"), _BEYOND_BMP),
    # The server stores this one character as another, with no error.
    "cp932": r"\x{6661}",
    "ascii": r"[^\x00-\x7F]",
    # MySQL's latin1 is Windows-1252, with the five unassigned bytes kept as control characters.
    "latin1": r"[^\x00-\x7F\xA0-\xFF\x81\x8D\x8F\x90\x9D€‚ƒ„…†‡ˆ‰Š‹ŒŽ‘’“”•–—˜™š›œžŸ]",  # noqa: RUF001
}
# Collations for a language are left out: Turkish tells I from i, and Czech ch from cH.
_IGNORES_ASCII_CASE = r"(utf\w+|ucs2|ascii|latin1)_(general|unicode|unicode_520|0900|uca1400)\w*_ci|latin1_swedish_ci"


def convert(field: Field, column: MySQLColumn, is_mariadb: bool) -> Conversion:
    match column.kind:
        case "integer" | "bit" | "year":
            return _integer(field, column)
        case "decimal" if column.is_wide:
            return _wide_decimal(field, column)
        case "decimal" | "float":
            return _fraction(field, column)
        case "date" | "datetime" | "timestamp":
            return _moment(field, column)
        case "time":
            return _time(field, column)
        case "binary" | "opaque":
            return _binary(field, column)
        case "json":
            return _json(field, column, is_mariadb)
        case "enum" | "set":
            return _labels(field, column)
        case "text":
            return _text(field, column)
        case "uuid":
            uuid = assign(field, "UUID", column.native)
            return replace(uuid, sql=f"CAST({uuid.sql} AS VARCHAR)", form="VARCHAR")
    return replace(assign(field, "VARCHAR", column.native), canonical=False, lossless=False)


def _digits(field: Field) -> str | None:
    """The text of a decimal of any size, which the model's type may be too small for."""
    is_text = field.origin and field.origin.stored_type == "VARCHAR"
    return field.stored if is_text and family(field.type) == "decimal" else None


def _number(field: Field, column: MySQLColumn) -> Conversion:
    if digits := _digits(field):
        return Conversion(f"TRY_CAST({digits} AS {column.form})", column.form)
    return assign(field, column.form, column.native)


def _integer(field: Field, column: MySQLColumn) -> Conversion:
    number = _number(field, column)
    if column.type == "mediumint":
        allowed = "BETWEEN 0 AND 16777215" if column.is_unsigned else "BETWEEN -8388608 AND 8388607"
    elif column.kind == "bit" and column.precision > 1:
        allowed = f"<= {2**column.precision - 1}"
    elif column.kind == "year":
        allowed = f"BETWEEN 1901 AND 2155 OR {number.sql} = 0"
    else:
        return number
    return number.guarded((f"NOT ({number.sql} {allowed})", f"is out of range for {column.native}"))


def _fraction(field: Field, column: MySQLColumn) -> Conversion:
    number = _number(field, column)
    if column.is_unsigned:
        number = number.guarded((f"{number.sql} < 0", f"is out of range for {column.native}"))
    if column.kind == "decimal":
        return number
    meaning = "is NaN or infinite, which MySQL cannot store. Choose a value for it in the model with isfinite()"
    number = number.guarded((f"NOT isfinite({number.sql})", meaning))
    # The server rounds a DOUBLE(M,D) in its own way.
    return replace(number, canonical=False, lossless=False) if "," in column.native else number


def _wide_decimal(field: Field, column: MySQLColumn) -> Conversion:
    given = family(field.type)
    if given not in ("integer", "decimal", "float", "null"):
        raise incompatible(field, column.native)
    text = _digits(field) or assign(field, "VARCHAR", column.native).sql
    whole, fraction = f"split_part({text}, '.', 1)", f"rtrim(split_part({text}, '.', 2), '0')"
    padded = f"{whole} || '.' || rpad({fraction}, {column.scale}, '0')" if column.scale else whole
    sql = (
        rf"CASE WHEN NOT regexp_full_match({text}, '-?\d+(\.\d+)?([eE][+-]?\d+)?') THEN NULL "
        f"WHEN contains(lower({text}), 'e') OR length({fraction}) > {column.scale} THEN {text} ELSE {padded} END"
    )
    # What is not padded here is rounded by the server.
    sized = field.origin.native if field.origin and _digits(field) else field.type
    scale = re.search(r",\s*(\d+)\)", sized)
    is_exact = given == "integer" or bool(scale and int(scale[1]) <= column.scale)
    too_large = f"length(ltrim({whole}, '-0')) > {column.precision - column.scale}"
    guards = ((too_large, f"is out of range for {column.native}"),)
    return Conversion(sql, "VARCHAR", guards, lossless=is_exact, canonical=is_exact)


def _rounded(microseconds: str, digits: int) -> str:
    """To the nearest, and a half upwards."""
    unit = 10 ** (6 - digits)
    raised = f"({microseconds} + {unit // 2})"
    return f"({raised} - ({raised} % {unit} + {unit}) % {unit})" if digits < 6 else microseconds


def _moment(field: Field, column: MySQLColumn) -> Conversion:
    moment = assign(field, column.form, column.native)
    if column.kind != "date" and column.scale < 6:
        rounded = f"make_timestamp({_rounded(f'epoch_us({moment.sql})', column.scale)})"
        sql = f"CASE WHEN isfinite({moment.sql}) THEN CAST({rounded} AS {column.form}) END"
        moment = replace(moment, sql=sql, lossless=False)
    first = "1970-01-01 00:00:01" if column.kind == "timestamp" else "0001-01-01"
    outside = f"{moment.sql} < {column.form} '{first}' OR {moment.sql} >= {column.form} '10000-01-01'"
    return moment.guarded((outside, f"is out of range for {column.native}"))


def _time(field: Field, column: MySQLColumn) -> Conversion:
    span = assign(field, "INTERVAL", column.native)
    exact = f"epoch_us({span.sql})"
    sql = f"CAST(sign({exact}) * {_rounded(f'abs({exact})', column.scale)} AS BIGINT)"
    months = f"datepart('year', {span.sql}) <> 0 OR datepart('month', {span.sql}) <> 0"
    guards = (
        (months, "counts months, which have no length in hours"),
        (f"abs({sql}) > {_LONGEST_TIME}", f"is out of range for {column.native}"),
    )
    return Conversion(sql, "BIGINT", span.guards + guards)


def _binary(field: Field, column: MySQLColumn) -> Conversion:
    given = family(field.type)
    if given == "uuid" and column.octets == 16:
        return Conversion(f"unhex(replace(CAST({field.sql} AS VARCHAR), '-', ''))", "BLOB", lossless=True)
    if given == "text" and column.kind == "binary":
        value = Conversion(f"encode(CAST({field.sql} AS VARCHAR))", "BLOB", lossless=True)
    else:
        value = assign(field, "BLOB", column.native)
    if column.kind == "opaque":
        return value
    value = value.guarded((f"octet_length({value.sql}) > {column.octets}", f"is too long for {column.native}"))
    if column.type != "binary":
        return value
    padding = f"unhex(repeat('00', {column.octets} - octet_length({value.sql})))"
    return replace(value, sql=f"({value.sql} || {padding})", lossless=False)


def _json(field: Field, column: MySQLColumn, is_mariadb: bool) -> Conversion:
    if field.stored and field.origin and (field.origin.type, field.origin.stored_type) == ("JSON", "VARCHAR"):
        text = field.stored
    else:
        text = f"CAST({assign(field, 'JSON', column.native).sql} AS VARCHAR)"
    if is_mariadb:
        return Conversion(text, "VARCHAR")
    # Strings are matched too, so that the digits inside them are passed over.
    numbers = rf"""regexp_extract_all({text}, '"(?:[^"\\]|\\.)*"|(-?[\d.]+)', 1)"""
    is_rounded = (
        "length(trim(replace(n, '.', ''), '-0')) > 17 AND "
        "(contains(n, '.') OR TRY_CAST(n AS BIGINT) IS NULL AND TRY_CAST(n AS UBIGINT) IS NULL)"
    )
    loses_digits = (
        f"CASE WHEN regexp_matches({text}, '[0-9.]{{18}}') "
        f"THEN len(list_filter({numbers}, lambda n: {is_rounded})) > 0 END"
    )
    meaning = "holds a number with more digits than MySQL's JSON keeps. Round it, or use a text column"
    return Conversion(text, "VARCHAR", ((loses_digits, meaning),), canonical=False)


def _labels(field: Field, column: MySQLColumn) -> Conversion:
    if column.kind == "set" and family(field.type) == "list":
        value = Conversion(f"array_to_string({field.sql}, ',')", "VARCHAR")
    else:
        value = assign(field, "VARCHAR", column.native)
    # The server would take '2' for the second label. Its catalog shows ? for a character such as an emoji.
    shown = f"regexp_replace({value.sql}, '{_BEYOND_BMP}', '?', 'g')"
    labels = ", ".join(map(quoting.text, column.labels))
    meaning = f"is not among the labels of {column.native}"
    if column.kind == "enum":
        return value.guarded((f"{shown} NOT IN ({labels})", meaning))
    unknown = f"{shown} <> '' AND NOT list_has_all([{labels}], string_split({shown}, ','))"
    return replace(value, canonical=False, lossless=False).guarded((unknown, meaning))


def _text(field: Field, column: MySQLColumn) -> Conversion:
    digits = _digits(field)
    text = Conversion(digits, "VARCHAR") if digits else assign(field, "VARCHAR", column.native)
    is_free = family(field.type) not in ("integer", "uuid")
    if column.type == "char" and is_free:
        text = replace(text, sql=f"rtrim({text.sql}, ' ')", lossless=False)
    too_long = f"is too long for {column.native}"
    if column.type in ("char", "varchar"):
        text = text.guarded((f"length({text.sql}) > {column.characters}", too_long))
    elif column.type != "longtext":
        size = "strlen" if column.charset.startswith("utf8") else "length"
        text = text.guarded((f"{size}({text.sql}) > {column.characters}", too_long))
    if not is_free:
        return text
    if outside := _OUTSIDE_CHARSET.get(column.charset):
        meaning = f"has a character that {column.charset} lacks. Convert the column to utf8mb4"
        text = text.guarded((f"regexp_matches({text.sql}, '{outside}')", meaning))
    match = _match(column.collation)
    return replace(text, match=match, lossless=text.lossless and match == "$value")


def _match(collation: str) -> str:
    """Equal only where the collation surely is. The table's unique index stops the collisions left over."""
    value = "$value" if re.search(r"0900|nopad", collation) else "rtrim($value, ' ')"
    if re.fullmatch(_IGNORES_ASCII_CASE, collation):
        return f"CASE WHEN strlen($value) = length($value) THEN lower({value}) ELSE {value} END"
    return value
