"""Numbers. A numeric whose decimals vary by row is computed as PostgreSQL's text for it."""

from mantrix_assets.sql.macros.registry import define, let, unless

define("mx_decimals(n)", "strlen(split_part(n, '.', 2))")
define("mx_trim_scale(n)", "CASE WHEN contains(n, '.') THEN rtrim(rtrim(n, '0'), '.') ELSE n END")
define(
    "mx_point(sign, digits, places)",
    "CASE WHEN trim(digits, '0') <> '' THEN sign ELSE '' END || "
    "CASE WHEN places <= 0 THEN digits || repeat('0', -places) "
    "WHEN strlen(digits) > places THEN left(digits, -places) || '.' || right(digits, places) "
    "ELSE '0.' || repeat('0', places - strlen(digits)) || digits END",
)
define(
    "mx_parse_numeric(t)",
    let(
        unless(
            "part.whole || part.fraction = ''",
            "A value is not a finite number, so it cannot be cast to numeric.",
            r"regexp_replace(mx_point(replace(part.sign, '+', ''), part.whole || part.fraction, strlen(part.fraction) "
            r"- coalesce(TRY_CAST(part.power AS INTEGER), 0)), '^(-?)0+(\d)', '\1\2')",
        ),
        part=r"regexp_extract(t, '^\s*([-+]?)(\d*)\.?(\d*)(?:[eE]([-+]?\d{1,3}))?\s*$', "
        "['sign', 'whole', 'fraction', 'power'])",
    ),
)
define(
    "mx_within(n, places)",
    "CASE WHEN mx_decimals(mx_trim_scale(n)) > places THEN error('A numeric has more than ' || places || "
    "' decimals. Round it, or give its digits, as in numeric(38,30).') ELSE n END",
)
define(
    "mx_unrounded(value, places)",
    let(
        "CASE WHEN isfinite(TRY_CAST(t AS DOUBLE)) THEN mx_within(mx_parse_numeric(t), places) ELSE t END",
        t="CASE WHEN typeof(value) = 'JSON' THEN mx_json_text(CAST(value AS VARCHAR), '$') "
        "ELSE CAST(value AS VARCHAR) END",
    ),
)
define(
    "mx_agreed(low, high)",
    unless(
        "low <> high",
        "The last digits of a quotient depend on how its operands were written. "
        "Round it, or cast them to numeric(p,s).",
        "low",
    ),
)
# PostgreSQL sizes a quotient by the operands' leading digits in base 10,000.
define(
    "mx_leading(n)",
    let(
        "CASE WHEN digits = '' THEN {weight: 0, first: 0} ELSE {weight: CAST(floor(power / 4) AS INTEGER), "
        "first: CAST(rpad(digits, CAST((power % 4 + 4) % 4 + 1 AS INTEGER), '0') AS INTEGER)} END",
        digits="ltrim(replace(n, '.', ''), '-0')",
        power="strlen(ltrim(replace(n, '.', ''), '-0')) - mx_decimals(n) - 1",
    ),
)
define(
    "mx_rounded_quotient(top, bottom, shift)",
    "CASE WHEN strlen(top) + shift < 38 THEN (CAST(top || repeat('0', shift) AS HUGEINT) + bottom // 2) // bottom ELSE "
    + let(
        "done[1] + CAST(done[2] * 2 >= bottom AS INTEGER)",
        done="list_reduce([[CAST(digit AS HUGEINT)] FOR digit IN string_split(top || repeat('0', shift), '')], "
        "lambda so_far, digit: [so_far[1] * 10 + (so_far[2] * 10 + digit[1]) // bottom, "
        "(so_far[2] * 10 + digit[1]) % bottom], CAST([0, 0] AS HUGEINT[]))",
    )
    + " END",
)
define(
    "mx_divide(a, b)",
    "CASE WHEN a IS NULL OR b IS NULL THEN NULL WHEN trim(b, '-0.') = '' THEN error('Division by zero.') ELSE "
    + let(
        let(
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
    define(
        f"mx_float_{_name}(a, b)",
        unless(
            f"(isinf(a {_operator} b) AND isfinite(a) AND isfinite(b)) OR {_vanishes}",
            "A floating-point result is out of range, or a division is by zero.",
            f"a {_operator} b",
        ),
    )
define("mx_real(n)", unless("NOT isfinite(n)", "A mathematical function has no finite result.", "n"))
define("mx_narrow(n)", unless("n <> 0 AND CAST(n AS FLOAT) = 0", "A number is too small for real.", "n"))
define("mx_shaped(t, pattern, problem)", "CASE WHEN NOT regexp_full_match(t, pattern) THEN error(problem) ELSE t END")
