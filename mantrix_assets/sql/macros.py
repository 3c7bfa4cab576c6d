"""DuckDB macros that compute as PostgreSQL does. All are immutable, and each is created only where it is used."""

import re
from collections.abc import Iterable

from mantrix_assets import quoting

MACROS: dict[str, str] = {}
"""Each macro's parameters and body, by name."""


def creation(names: Iterable[str]) -> str:
    """SQL that creates the macros among these functions, after those that they call."""
    ordered: dict[str, None] = {}

    def add(name: str) -> None:
        if name in MACROS and name not in ordered:
            for called in re.findall(r"\b(mx_\w+)\(", MACROS[name]):
                add(called)
            ordered[name] = None

    for name in sorted(names):
        add(name)
    return "".join(f"CREATE MACRO IF NOT EXISTS {name}{MACROS[name]};" for name in ordered)


def _let(body: str, **values: str) -> str:
    return f"invoke(lambda {', '.join(values)}: {body}, {', '.join(values.values())})"


def _define(signature: str, body: str) -> None:
    """A macro repeats an argument wherever its body names it. Passed through a lambda, it is computed once."""
    name, *parameters = re.findall(r"\w+", signature)
    values = {parameter: f"given_{parameter}" for parameter in parameters}
    MACROS[name] = f"({', '.join(values.values())}) AS {_let(body, **values)}"


def _unless(condition: str, problem: str, value: str) -> str:
    return f"CASE WHEN {condition} THEN error({quoting.text(problem)}) ELSE {value} END"


# JSON. DuckDB reads a JSON fraction into a double, so numbers are hidden in marked strings while it works.

_STRING = r'"(?:[^"\\]|\\.)*"'
_NUMBER = r"-?\d[\d.eE+-]*"
_MARK = "\ufdd0\ufdd1"
_define(
    "mx_hide_numbers(doc)",
    rf"""CAST(replace(regexp_replace(doc, '({_STRING})|({_NUMBER})', '\1"{_MARK}\2"', 'g'), """
    f"""'"{_MARK}"', '') AS JSON)""",
)
_define("mx_show_numbers(doc)", rf"""regexp_replace(doc, '"{_MARK}([^"]*)"|^{_MARK}', '\1', 'g')""")
for _name, _function, _type in (
    ("mx_json", "json_extract", "JSON"),
    ("mx_json_text", "json_extract_string", "VARCHAR"),
):
    # The path stays outside the lambda's parameters, since DuckDB reads a constant one differently.
    MACROS[_name] = "(doc, path) AS " + _let(
        rf"CASE WHEN regexp_matches(mx_found, '^(-?\d+[.eE]|[\[{{].*\d[.eE])', 's') "
        f"THEN CAST(mx_show_numbers({_function}(mx_hide_numbers(mx_whole), path)) AS {_type}) ELSE mx_found END",
        mx_found=f"{_function}(doc, path)",
        mx_whole="CAST(doc AS JSON)",
    )
_define("mx_digits(n)", "trim(regexp_replace(n, '[eE].*|[-.]', '', 'g'), '0')")
_define(
    "mx_outgrows_double(doc)",
    r"CASE WHEN regexp_matches(doc, '[\d.]{17}|\d[eE]-\d{3}') AND regexp_matches(doc, '^\s*[\[{\d-]') "
    rf"AND json_valid(doc) THEN len([n FOR n IN regexp_extract_all(doc, '{_STRING}|({_NUMBER})', 1) "
    "IF CASE WHEN n <> '' THEN mx_digits(n) <> mx_digits(json(n)) END]) > 0 ELSE false END",
)
_define(
    "mx_json_typeof(doc)",
    "CASE WHEN json_type(doc) IN ('BIGINT', 'UBIGINT', 'HUGEINT', 'DOUBLE') THEN 'number' "
    "ELSE replace(lower(json_type(doc)), 'varchar', 'string') END",
)
_define("mx_json_array(doc)", _unless("json_type(doc) <> 'ARRAY'", "A JSON value is not an array.", "doc"))
_define("mx_json_object(doc)", _unless("json_type(doc) <> 'OBJECT'", "A JSON value is not an object.", "doc"))
_define("mx_json_length(doc)", "CAST(json_array_length(mx_json_array(doc)) AS INTEGER)")
_define("mx_json_keys(doc)", "json_keys(mx_json_object(doc))")
for _name, _wildcard, _check in (("mx_json_elements", "$[*]", "array"), ("mx_json_values", "$.*", "object")):
    _define(
        f"{_name}(doc)",
        "[CAST(mx_show_numbers(item) AS JSON) "
        f"FOR item IN json_extract(mx_hide_numbers(mx_json_{_check}(doc)), '{_wildcard}')]",
    )
_define("mx_json_texts(doc)", "[mx_json_text(item, '$') FOR item IN mx_json_elements(doc)]")
_define("mx_json_pointer(key)", "'/' || replace(replace(key, '~', '~0'), '/', '~1')")
_define(
    "mx_json_field(doc, key)", r"CASE WHEN regexp_matches(doc, '^\s*{') THEN mx_json(doc, mx_json_pointer(key)) END"
)
_define("mx_json_item(doc, place)", "mx_json(doc, '$[' || CASE WHEN place < 0 THEN '#' ELSE '' END || place || ']')")
# To jsonb, a scalar is an array of itself.
_define(
    "mx_jsonb_item(doc, place)",
    "CASE WHEN place IN (0, -1) AND json_type(doc) NOT IN ('ARRAY', 'OBJECT') THEN doc "
    "ELSE mx_json_item(doc, place) END",
)
_define(
    "mx_json_step(doc, key)",
    "CASE WHEN json_type(doc) = 'ARRAY' AND regexp_full_match(key, '\\s*[-+]?\\d{1,9}') "
    "THEN mx_json_item(doc, CAST(key AS INTEGER)) ELSE mx_json_field(doc, key) END",
)
_define(
    "mx_json_unique(doc)",
    _unless(
        "len(json_keys(doc)) > list_unique(json_keys(doc))",
        "A JSON object repeats a key. Store it as jsonb in the source.",
        "doc",
    ),
)
_define(
    "mx_json_has(doc, key)",
    "CASE WHEN doc IS NULL OR key IS NULL THEN NULL WHEN json_type(doc) = 'OBJECT' "
    "THEN list_contains(json_keys(doc), key) WHEN json_type(doc) = 'ARRAY' THEN list_contains("
    "[item ->> '$' FOR item IN json_extract(doc, '$[*]') IF json_type(item) = 'VARCHAR'], key) "
    "ELSE json_type(doc) = 'VARCHAR' AND (doc ->> '$') = key END",
)
_define(
    "mx_jsonb_spelling(doc)",
    _unless(
        r"regexp_matches(doc, '\\u00[01][A-F]')",
        "A JSON value with control characters cannot be written as text. Select it as JSON.",
        rf"replace(regexp_replace(doc, '({_STRING})|([,:]) ?', '\1{_MARK}\2{_MARK}', 'g'), '{_MARK}{_MARK}', '')"
        f".replace('{_MARK},{_MARK}', ', ').replace('{_MARK}:{_MARK}', ': ')",
    ),
)
_define(
    "mx_jsonb_as_text(doc)",
    "CASE WHEN json_type(doc) IN ('ARRAY', 'OBJECT') THEN mx_jsonb_spelling(doc) ELSE mx_json_text(doc, '$') END",
)
_define(
    "mx_json_as_text(doc)",
    _unless(
        r"regexp_matches(doc, '^\s*([\[{]|-?[\d.]+[eE]|-0\.?0*\s*$)')",
        "Only a stored jsonb gives an object, an array or an exponent as PostgreSQL's text. Use -> in place of ->>.",
        "mx_json_text(doc, '$')",
    ),
)
_define(
    "mx_json_scalar(doc, kind)",
    _unless(
        "mx_json_typeof(doc) NOT IN (kind, 'null')",
        "A JSON value has the wrong type for its cast.",
        "mx_json_text(doc, '$')",
    ),
)
_define(
    "mx_json_float(n)",
    r"CASE WHEN isfinite(n) THEN regexp_replace(CAST(n AS VARCHAR), '\.0$', '') "
    "WHEN isnan(n) THEN '\"NaN\"' WHEN n > 0 THEN '\"Infinity\"' WHEN n < 0 THEN '\"-Infinity\"' END",
)
_define(
    "mx_parse_json(t)",
    _unless(
        rf"""regexp_matches(regexp_replace(t, '{_STRING}', '""', 'g'), '(?i),\s*[\]}}]|nan|inf')""",
        "Some text is not valid JSON.",
        "CAST(t AS JSON)",
    ),
)

MACROS["mx_to_jsonb"] = (
    "(value) AS CASE WHEN typeof(value) = 'JSON' OR typeof(value) LIKE 'DECIMAL(%)' "
    "THEN CAST(CAST(value AS VARCHAR) AS JSON) "
    "ELSE to_json(value) END"
)
_paths = [("doc", "CAST(doc AS JSON)")]
for _key in ("a", "b", "c", "d", "e", "f"):
    _paths.append((f"{_paths[-1][0]}, {_key}", f"mx_json_step({_paths[-1][1]}, {_key})"))
MACROS["mx_json_path"] = ", ".join(f"({keys}) AS {found}" for keys, found in _paths)
MACROS["mx_json_path_text"] = ", ".join(f"({keys}) AS mx_json_text({found}, '$')" for keys, found in _paths)

# Numbers. A numeric whose decimals vary by row is computed as PostgreSQL's text for it.

_define("mx_decimals(n)", "strlen(split_part(n, '.', 2))")
_define("mx_trim_scale(n)", "CASE WHEN contains(n, '.') THEN rtrim(rtrim(n, '0'), '.') ELSE n END")
_define(
    "mx_point(sign, digits, places)",
    "CASE WHEN trim(digits, '0') <> '' THEN sign ELSE '' END || "
    "CASE WHEN places <= 0 THEN digits || repeat('0', -places) "
    "WHEN strlen(digits) > places THEN left(digits, -places) || '.' || right(digits, places) "
    "ELSE '0.' || repeat('0', places - strlen(digits)) || digits END",
)
_define(
    "mx_parse_numeric(t)",
    _let(
        _unless(
            "part.whole || part.fraction = ''",
            "A value is not a finite number, so it cannot be cast to numeric.",
            r"regexp_replace(mx_point(replace(part.sign, '+', ''), part.whole || part.fraction, strlen(part.fraction) "
            r"- coalesce(TRY_CAST(part.power AS INTEGER), 0)), '^(-?)0+(\d)', '\1\2')",
        ),
        part=r"regexp_extract(t, '^\s*([-+]?)(\d*)\.?(\d*)(?:[eE]([-+]?\d{1,3}))?\s*$', "
        "['sign', 'whole', 'fraction', 'power'])",
    ),
)
_define(
    "mx_within(n, places)",
    "CASE WHEN mx_decimals(mx_trim_scale(n)) > places THEN error('A numeric has more than ' || places || "
    "' decimals. Round it, or give its digits, as in numeric(38,30).') ELSE n END",
)
_define(
    "mx_unrounded(value, places)",
    _let(
        "CASE WHEN isfinite(TRY_CAST(t AS DOUBLE)) THEN mx_within(mx_parse_numeric(t), places) ELSE t END",
        t="CASE WHEN typeof(value) = 'JSON' THEN mx_json_text(CAST(value AS VARCHAR), '$') "
        "ELSE CAST(value AS VARCHAR) END",
    ),
)
_define(
    "mx_agreed(low, high)",
    _unless(
        "low <> high",
        "The last digits of a quotient depend on how its operands were written. "
        "Round it, or cast them to numeric(p,s).",
        "low",
    ),
)
# PostgreSQL sizes a quotient by the operands' leading digits in base 10,000.
_define(
    "mx_leading(n)",
    _let(
        "CASE WHEN digits = '' THEN {weight: 0, first: 0} ELSE {weight: CAST(floor(power / 4) AS INTEGER), "
        "first: CAST(rpad(digits, CAST((power % 4 + 4) % 4 + 1 AS INTEGER), '0') AS INTEGER)} END",
        digits="ltrim(replace(n, '.', ''), '-0')",
        power="strlen(ltrim(replace(n, '.', ''), '-0')) - mx_decimals(n) - 1",
    ),
)
_define(
    "mx_rounded_quotient(top, bottom, shift)",
    "CASE WHEN strlen(top) + shift < 38 THEN (CAST(top || repeat('0', shift) AS HUGEINT) + bottom // 2) // bottom ELSE "
    + _let(
        "done[1] + CAST(done[2] * 2 >= bottom AS INTEGER)",
        done="list_reduce([[CAST(digit AS HUGEINT)] FOR digit IN string_split(top || repeat('0', shift), '')], "
        "lambda so_far, digit: [so_far[1] * 10 + (so_far[2] * 10 + digit[1]) // bottom, "
        "(so_far[2] * 10 + digit[1]) % bottom], CAST([0, 0] AS HUGEINT[]))",
    )
    + " END",
)
_define(
    "mx_divide(a, b)",
    "CASE WHEN a IS NULL OR b IS NULL THEN NULL WHEN trim(b, '-0.') = '' THEN error('Division by zero.') ELSE "
    + _let(
        _let(
            "mx_point(CASE WHEN starts_with(a, '-') <> starts_with(b, '-') THEN '-' ELSE '' END, CAST("
            "mx_rounded_quotient(replace(x, '.', ''), CAST(replace(y, '.', '') AS HUGEINT), "
            "places + mx_decimals(y) - mx_decimals(x)) AS VARCHAR), places)",
            places="greatest(16 - 4 * (p.weight - q.weight - CAST(p.first <= q.first AS INTEGER)), "
            "mx_decimals(a), mx_decimals(b))",
        ),
        p="mx_leading(a)",
        q="mx_leading(b)",
        x="ltrim(mx_trim_scale(a), '-')",
        y="ltrim(mx_trim_scale(b), '-')",
    )
    + " END",
)
for _name, _operator, _vanishes in (
    ("add", "+", "false"),
    ("subtract", "-", "false"),
    ("multiply", "*", "a * b = 0 AND a <> 0 AND b <> 0"),
    ("divide", "/", "(b = 0 AND NOT isnan(a)) OR (a / b = 0 AND a <> 0 AND isfinite(b))"),
):
    _define(
        f"mx_float_{_name}(a, b)",
        _unless(
            f"(isinf(a {_operator} b) AND isfinite(a) AND isfinite(b)) OR {_vanishes}",
            "A floating-point result is out of range, or a division is by zero.",
            f"a {_operator} b",
        ),
    )
_define("mx_real(n)", _unless("NOT isfinite(n)", "A mathematical function has no finite result.", "n"))
_define("mx_narrow(n)", _unless("n <> 0 AND CAST(n AS FLOAT) = 0", "A number is too small for real.", "n"))
_define("mx_shaped(t, pattern, problem)", "CASE WHEN NOT regexp_full_match(t, pattern) THEN error(problem) ELSE t END")

# Text and bytes.

_define(
    "mx_substring(t, start, size)",
    "CASE WHEN t IS NULL OR start IS NULL OR size IS NULL THEN NULL WHEN size < 0 THEN "
    "error('A substring has a negative length.') ELSE "
    "substring(t, greatest(start, 1), greatest(CAST(size AS BIGINT) + least(start, 1) - 1, 0)) END",
)
_define(
    "mx_upper(t)",
    "CASE WHEN contains(t, 'ß') THEN list_reduce([upper(part) FOR part IN string_split(t, 'ß')], "
    "lambda a, b: a || 'ß' || b) ELSE upper(t) END",
)
_define(
    "mx_join(items, glue)",
    "CASE WHEN items IS NULL OR glue IS NULL THEN NULL WHEN list_count(items) = 0 THEN '' "
    "ELSE list_reduce([item FOR item IN items IF item IS NOT NULL], lambda a, b: a || glue || b) END",
)
_define(
    "mx_join_with_nulls(items, glue, blank)",
    "mx_join([coalesce(CAST(item AS VARCHAR), blank) FOR item IN items], glue)",
)
MACROS["mx_btrim"] = "(t) AS trim(t, ' '), (t, characters) AS trim(t, characters)"
_define(
    "mx_initcap(t)",
    r"mx_join([mx_upper(word[1]) || lower(word[2:]) FOR word IN regexp_extract_all(t, '[\pL0-9]+|[^\pL0-9]')], '')",
)
_define(
    "mx_initcap_ascii(t)",
    "mx_join([CASE WHEN ascii(word) < 128 THEN mx_initcap(word) ELSE word END "
    "FOR word IN regexp_extract_all(t, '[A-Za-z0-9]+|[^A-Za-z0-9]')], '')",
)
_define(
    "mx_split(t, glue)",
    "CASE WHEN t = '' THEN [] WHEN glue = '' AND t IS NOT NULL THEN [t] ELSE string_split(t, coalesce(glue, '')) END",
)
_define(
    "mx_split_part(t, glue, place)",
    "CASE WHEN t IS NULL OR glue IS NULL OR place IS NULL THEN NULL WHEN place = 0 THEN "
    "error('split_part counts from 1.') ELSE coalesce(mx_split(t, glue)[place], '') END",
)
for _name in ("lpad", "rpad"):
    _define(
        f"mx_{_name}(t, size, fill)",
        f"CASE WHEN size IS NULL THEN NULL WHEN fill = '' THEN left(t, greatest(size, 0)) "
        f"ELSE {_name}(t, greatest(size, 0), fill) END",
    )
_define(
    "mx_encode(bytes, format)",
    r"CASE lower(format) WHEN 'hex' THEN lower(hex(bytes)) "
    r"WHEN 'base64' THEN regexp_replace(base64(bytes), '(.{76})', '\1' || chr(10), 'g') "
    r"WHEN 'escape' THEN mx_join([CASE WHEN code = 92 THEN '\\' WHEN code BETWEEN 1 AND 127 THEN chr(code) "
    r"ELSE printf('\%03o', code) END FOR code IN [CAST('0x' || pair AS INTEGER) "
    "FOR pair IN regexp_extract_all(hex(bytes), '..')]], '') ELSE error('encode takes hex, base64 or escape.') END",
)
_define(
    "mx_decode(t, format)",
    r"CASE lower(format) WHEN 'hex' THEN unhex(mx_shaped(regexp_replace(t, '\s', '', 'g'), '(..)*', "
    r"'Hexadecimal text has an odd length.')) WHEN 'base64' THEN from_base64(regexp_replace(t, '\s', '', 'g')) "
    "ELSE error('decode takes hex or base64.') END",
)

# Dates and intervals.

_define(
    "mx_ordinary(moment)",
    _unless(
        "NOT isfinite(moment) OR year(moment) NOT BETWEEN 1 AND 9999",
        "A date is infinite or outside the years 1 to 9999. Leave it out with CASE or WHERE.",
        "moment",
    ),
)
_define("mx_months(span)", "year(span) * 12 + month(span)")
_define("mx_clock(span)", "hour(span) * 3600000000 + minute(span) * 60000000 + microsecond(span)")
_define("mx_span(span)", "CAST(mx_months(span) * 30 + day(span) AS HUGEINT) * 86400000000 + mx_clock(span)")
_define(
    "mx_span_epoch(span)",
    "CAST(year(span) * 1461 + month(span) * 120 + day(span) * 4 AS HUGEINT) * 21600000000 + mx_clock(span)",
)
_define(
    "mx_span_seconds(span)", "mx_clock(span) / 1e6 + 315576e2 * year(span) + 2592e3 * month(span) + 864e2 * day(span)"
)
_define(
    "mx_modern(moment)",
    _unless(
        "year(moment) < 1970",
        "Time zones are not converted before 1970, where their records differ. Leave such rows out with CASE.",
        "moment",
    ),
)
_define(
    "mx_from_epoch(n)", "CAST(make_timestamp(CAST((n - 946684800) * 1e6 AS BIGINT) + 946684800000000) AS TIMESTAMPTZ)"
)
_define("mx_microround(n)", "round_even(n * 1e6, 0) / 1e6")
_define(
    "mx_spill(months, days, clock)",
    _let(
        _let(
            "to_months(CAST(trunc(months) AS INTEGER)) + to_days(CAST(trunc(days) + trunc(spilled) + "
            "trunc(seconds / 86400) AS INTEGER)) + "
            "to_microseconds(CAST(clock + (seconds - trunc(seconds / 86400) * 86400) * 1e6 AS BIGINT))",
            seconds="mx_microround((days - trunc(days) + spilled - trunc(spilled)) * 86400)",
        ),
        spilled="mx_microround((months - trunc(months)) * 30)",
    ),
)
for _name, _operator in (("multiply", "*"), ("divide", "/")):
    _define(
        f"mx_span_{_name}(span, n)",
        f"mx_spill(mx_months(span) {_operator} n, day(span) {_operator} n, mx_clock(span) {_operator} n)",
    )
_define(
    "mx_moment_text(moment)", r"regexp_replace(strftime(mx_ordinary(moment), '%Y-%m-%d %H:%M:%S.%f'), '\.?0*$', '')"
)
_define(
    "mx_age_forward(late, early)",
    _let(
        _let(
            "to_months(CAST(date_diff('month', early, late) - CAST(days < 0 AS INTEGER) AS INTEGER)) + "
            "to_days(CAST(CASE WHEN days < 0 THEN days + day(last_day(early)) ELSE days END AS INTEGER)) + "
            "to_microseconds((clock + 86400000000) % 86400000000)",
            days="day(late) - day(early) - CAST(clock < 0 AS INTEGER)",
        ),
        clock="mx_clock(late) - mx_clock(early)",
    ),
)
_define("mx_age(a, b)", "CASE WHEN a < b THEN -mx_age_forward(b, a) ELSE mx_age_forward(a, b) END")

# Arrays.

_define(
    "mx_any(results)",
    "CASE WHEN list_contains(results, true) THEN true WHEN list_count(results) = len(results) THEN false END",
)
_define(
    "mx_slice(items, low, high)",
    "CASE WHEN low IS NOT NULL AND high IS NOT NULL THEN items[greatest(low, 1):greatest(high, 0)] END",
)
_define("mx_item(items, place)", "CASE WHEN place > 0 THEN items[place] END")
_define("mx_concat(a, b)", "CASE WHEN a IS NOT NULL OR b IS NOT NULL THEN list_concat(a, b) END")
_define("mx_remove(items, unwanted)", "[item FOR item IN items IF item IS DISTINCT FROM unwanted]")
_define("mx_has_all(a, b)", "list_has_all(a, b) AND CASE WHEN a IS NOT NULL THEN list_count(b) = len(b) END")
_define("mx_step(step)", _unless("step = step - step", "The step of a series is zero.", "step"))

# Ordered-set aggregates, over a sorted list.

_define("mx_percentile_disc(items, share)", "items[greatest(CAST(ceil(share * len(items)) AS BIGINT), 1)]")
_define(
    "mx_percentile_cont(items, share)",
    _let(
        _let(
            "CASE WHEN place = floor(place) THEN low ELSE low + (place - floor(place)) * (high - low) END",
            low="items[CAST(floor(place) AS BIGINT) + 1]",
            high="items[CAST(ceil(place) AS BIGINT) + 1]",
        ),
        place="share * (len(items) - 1)",
    ),
)
