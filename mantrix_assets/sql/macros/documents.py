"""JSON. DuckDB reads a JSON fraction into a double, so numbers are hidden in marked strings while it works."""

from mantrix_assets.sql.macros.registry import MACROS, define, let, unless

_STRING = r'"(?:[^"\\]|\\.)*"'
_NUMBER = r"-?\d[\d.eE+-]*"
_MARK = "\ufdd0\ufdd1"
define(
    "mx_hide_numbers(doc)",
    rf"""CAST(replace(regexp_replace(doc, '({_STRING})|({_NUMBER})', '\1"{_MARK}\2"', 'g'), """
    f"""'"{_MARK}"', '') AS JSON)""",
)
define("mx_show_numbers(doc)", rf"""regexp_replace(doc, '"{_MARK}([^"]*)"|^{_MARK}', '\1', 'g')""")
for _name, _function, _type in (
    ("mx_json", "json_extract", "JSON"),
    ("mx_json_text", "json_extract_string", "VARCHAR"),
):
    # The path stays outside the lambda's parameters, since DuckDB reads a constant one differently.
    MACROS[_name] = "(doc, path) AS " + let(
        rf"CASE WHEN regexp_matches(mx_found, '^(-?\d+[.eE]|[\[{{].*\d[.eE])', 's') "
        f"THEN CAST(mx_show_numbers({_function}(mx_hide_numbers(mx_whole), path)) AS {_type}) ELSE mx_found END",
        mx_found=f"{_function}(doc, path)",
        mx_whole="CAST(doc AS JSON)",
    )
define("mx_digits(n)", "trim(regexp_replace(n, '[eE].*|[-.]', '', 'g'), '0')")
define(
    "mx_outgrows_double(doc)",
    r"CASE WHEN regexp_matches(doc, '[\d.]{17}|\d[eE]-\d{3}') AND regexp_matches(doc, '^\s*[\[{\d-]') "
    rf"AND json_valid(doc) THEN len([n FOR n IN regexp_extract_all(doc, '{_STRING}|({_NUMBER})', 1) "
    "IF CASE WHEN n <> '' THEN mx_digits(n) <> mx_digits(json(n)) END]) > 0 ELSE false END",
)
define(
    "mx_json_typeof(doc)",
    "CASE WHEN json_type(doc) IN ('BIGINT', 'UBIGINT', 'HUGEINT', 'DOUBLE') THEN 'number' "
    "ELSE replace(lower(json_type(doc)), 'varchar', 'string') END",
)
define("mx_json_array(doc)", unless("json_type(doc) <> 'ARRAY'", "A JSON value is not an array.", "doc"))
define("mx_json_object(doc)", unless("json_type(doc) <> 'OBJECT'", "A JSON value is not an object.", "doc"))
define("mx_json_length(doc)", "CAST(json_array_length(mx_json_array(doc)) AS INTEGER)")
define("mx_json_keys(doc)", "json_keys(mx_json_object(doc))")
for _name, _wildcard, _check in (("mx_json_elements", "$[*]", "array"), ("mx_json_values", "$.*", "object")):
    define(
        f"{_name}(doc)",
        "[CAST(mx_show_numbers(item) AS JSON) "
        f"FOR item IN json_extract(mx_hide_numbers(mx_json_{_check}(doc)), '{_wildcard}')]",
    )
define("mx_in_jsonb_order(items, keys)", "list_select(items, list_grade_up([row(strlen(key), key) FOR key IN keys]))")
define("mx_json_texts(doc)", "[mx_json_text(item, '$') FOR item IN mx_json_elements(doc)]")
define("mx_json_pointer(key)", "'/' || replace(replace(key, '~', '~0'), '/', '~1')")
define("mx_json_field(doc, key)", r"CASE WHEN regexp_matches(doc, '^\s*{') THEN mx_json(doc, mx_json_pointer(key)) END")
define("mx_json_item(doc, place)", "mx_json(doc, '$[' || CASE WHEN place < 0 THEN '#' ELSE '' END || place || ']')")
# To jsonb, a scalar is an array of itself.
define(
    "mx_jsonb_item(doc, place)",
    "CASE WHEN place IN (0, -1) AND json_type(doc) NOT IN ('ARRAY', 'OBJECT') THEN doc "
    "ELSE mx_json_item(doc, place) END",
)
define(
    "mx_json_step(doc, key)",
    "CASE WHEN json_type(doc) = 'ARRAY' AND regexp_full_match(key, '\\s*[-+]?\\d{1,9}') "
    "THEN mx_json_item(doc, CAST(key AS INTEGER)) ELSE mx_json_field(doc, key) END",
)
define(
    "mx_json_unique(doc)",
    unless(
        "len(json_keys(doc)) > list_unique(json_keys(doc))",
        "A JSON object repeats a key. Store it as jsonb in the source.",
        "doc",
    ),
)
define(
    "mx_json_has(doc, key)",
    "CASE WHEN doc IS NULL OR key IS NULL THEN NULL WHEN json_type(doc) = 'OBJECT' "
    "THEN list_contains(json_keys(doc), key) WHEN json_type(doc) = 'ARRAY' THEN list_contains("
    "[item ->> '$' FOR item IN json_extract(doc, '$[*]') IF json_type(item) = 'VARCHAR'], key) "
    "ELSE json_type(doc) = 'VARCHAR' AND (doc ->> '$') = key END",
)
define(
    "mx_jsonb_spelling(doc)",
    unless(
        r"regexp_matches(doc, '\\u00[01][A-F]')",
        "A JSON value with control characters cannot be written as text. Select it as JSON.",
        rf"replace(regexp_replace(doc, '({_STRING})|([,:]) ?', '\1{_MARK}\2{_MARK}', 'g'), '{_MARK}{_MARK}', '')"
        f".replace('{_MARK},{_MARK}', ', ').replace('{_MARK}:{_MARK}', ': ')",
    ),
)
define(
    "mx_jsonb_as_text(doc)",
    "CASE WHEN json_type(doc) IN ('ARRAY', 'OBJECT') THEN mx_jsonb_spelling(doc) ELSE mx_json_text(doc, '$') END",
)
define(
    "mx_json_as_text(doc)",
    unless(
        r"regexp_matches(doc, '^\s*([\[{]|-?[\d.]+[eE]|-0\.?0*\s*$)')",
        "Only a stored jsonb gives an object, an array or an exponent as PostgreSQL's text. Use -> in place of ->>.",
        "mx_json_text(doc, '$')",
    ),
)
define(
    "mx_json_scalar(doc, kind)",
    unless(
        "mx_json_typeof(doc) NOT IN (kind, 'null')",
        "A JSON value has the wrong type for its cast.",
        "mx_json_text(doc, '$')",
    ),
)
define(
    "mx_json_float(n)",
    r"CASE WHEN isfinite(n) THEN regexp_replace(CAST(n AS VARCHAR), '\.0$', '') "
    "WHEN isnan(n) THEN '\"NaN\"' WHEN n > 0 THEN '\"Infinity\"' WHEN n < 0 THEN '\"-Infinity\"' END",
)
define(
    "mx_parse_json(t)",
    unless(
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
