"""Text, bytes and arrays."""

from mantrix_assets.sql.macros.registry import MACROS, define, let, unless

define(
    "mx_substring(t, start, size)",
    "CASE WHEN t IS NULL OR start IS NULL OR size IS NULL THEN NULL WHEN size < 0 THEN "
    "error('A substring has a negative length.') ELSE "
    "substring(t, greatest(start, 1), greatest(CAST(size AS BIGINT) + least(start, 1) - 1, 0)) END",
)
define(
    "mx_upper(t)",
    "CASE WHEN contains(t, 'ß') THEN list_reduce([upper(part) FOR part IN string_split(t, 'ß')], "
    "lambda a, b: a || 'ß' || b) ELSE upper(t) END",
)
define(
    "mx_join(items, glue)",
    "CASE WHEN items IS NULL OR glue IS NULL THEN NULL WHEN list_count(items) = 0 THEN '' "
    "ELSE list_reduce([item FOR item IN items IF item IS NOT NULL], lambda a, b: a || glue || b) END",
)
define(
    "mx_join_with_nulls(items, glue, blank)",
    "mx_join([coalesce(CAST(item AS VARCHAR), blank) FOR item IN items], glue)",
)
MACROS["mx_btrim"] = "(t) AS trim(t, ' '), (t, characters) AS trim(t, characters)"
define(
    "mx_initcap(t)",
    r"mx_join([mx_upper(word[1]) || lower(word[2:]) FOR word IN regexp_extract_all(t, '[\pL0-9]+|[^\pL0-9]')], '')",
)
define(
    "mx_initcap_ascii(t)",
    "mx_join([CASE WHEN ascii(word) < 128 THEN mx_initcap(word) ELSE word END "
    "FOR word IN regexp_extract_all(t, '[A-Za-z0-9]+|[^A-Za-z0-9]')], '')",
)
define(
    "mx_split(t, glue)",
    "CASE WHEN t = '' THEN [] WHEN glue = '' AND t IS NOT NULL THEN [t] ELSE string_split(t, coalesce(glue, '')) END",
)
define(
    "mx_split_part(t, glue, place)",
    "CASE WHEN t IS NULL OR glue IS NULL OR place IS NULL THEN NULL WHEN place = 0 THEN "
    "error('split_part counts from 1.') ELSE coalesce(mx_split(t, glue)[place], '') END",
)
for _name in ("lpad", "rpad"):
    define(
        f"mx_{_name}(t, size, fill)",
        f"CASE WHEN size IS NULL THEN NULL WHEN fill = '' THEN left(t, greatest(size, 0)) "
        f"ELSE {_name}(t, greatest(size, 0), fill) END",
    )
define(
    "mx_encode(bytes, format)",
    r"CASE lower(format) WHEN 'hex' THEN lower(hex(bytes)) "
    r"WHEN 'base64' THEN regexp_replace(base64(bytes), '(.{76})', '\1' || chr(10), 'g') "
    r"WHEN 'escape' THEN mx_join([CASE WHEN code = 92 THEN '\\' WHEN code BETWEEN 1 AND 127 THEN chr(code) "
    r"ELSE printf('\%03o', code) END FOR code IN [CAST('0x' || pair AS INTEGER) "
    "FOR pair IN regexp_extract_all(hex(bytes), '..')]], '') ELSE error('encode takes hex, base64 or escape.') END",
)
define(
    "mx_decode(t, format)",
    r"CASE lower(format) WHEN 'hex' THEN unhex(mx_shaped(regexp_replace(t, '\s', '', 'g'), '(..)*', "
    r"'Hexadecimal text has an odd length.')) WHEN 'base64' THEN from_base64(regexp_replace(t, '\s', '', 'g')) "
    "ELSE error('decode takes hex or base64.') END",
)

# Arrays.

define(
    "mx_any(results)",
    "CASE WHEN list_contains(results, true) THEN true WHEN list_count(results) = len(results) THEN false END",
)
define(
    "mx_slice(items, low, high)",
    "CASE WHEN low IS NOT NULL AND high IS NOT NULL THEN items[greatest(low, 1):greatest(high, 0)] END",
)
define("mx_item(items, place)", "CASE WHEN place > 0 THEN items[place] END")
define("mx_concat(a, b)", "CASE WHEN a IS NOT NULL OR b IS NOT NULL THEN list_concat(a, b) END")
define("mx_remove(items, unwanted)", "[item FOR item IN items IF item IS DISTINCT FROM unwanted]")
define("mx_has_all(a, b)", "list_has_all(a, b) AND CASE WHEN a IS NOT NULL THEN list_count(b) = len(b) END")
define("mx_step(step)", unless("step = step - step", "The step of a series is zero.", "step"))

# Ordered-set aggregates, over a sorted list.

define("mx_percentile_disc(items, share)", "items[greatest(CAST(ceil(share * len(items)) AS BIGINT), 1)]")
define(
    "mx_percentile_cont(items, share)",
    let(
        let(
            "CASE WHEN place = floor(place) THEN low ELSE low + (place - floor(place)) * (high - low) END",
            low="items[CAST(floor(place) AS BIGINT) + 1]",
            high="items[CAST(ceil(place) AS BIGINT) + 1]",
        ),
        place="share * (len(items) - 1)",
    ),
)
