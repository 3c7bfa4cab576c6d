"""Dates and intervals."""

from mantrix_assets.sql.macros.registry import define, let, unless

define(
    "mx_ordinary(moment)",
    unless(
        "NOT isfinite(moment) OR year(moment) NOT BETWEEN 1 AND 9999",
        "A date is infinite or outside the years 1 to 9999. Leave it out with CASE or WHERE.",
        "moment",
    ),
)
define("mx_months(span)", "year(span) * 12 + month(span)")
define("mx_clock(span)", "hour(span) * 3600000000 + minute(span) * 60000000 + microsecond(span)")
define("mx_span(span)", "CAST(mx_months(span) * 30 + day(span) AS HUGEINT) * 86400000000 + mx_clock(span)")
define(
    "mx_span_epoch(span)",
    "CAST(year(span) * 1461 + month(span) * 120 + day(span) * 4 AS HUGEINT) * 21600000000 + mx_clock(span)",
)
define(
    "mx_span_seconds(span)", "mx_clock(span) / 1e6 + 315576e2 * year(span) + 2592e3 * month(span) + 864e2 * day(span)"
)
define(
    "mx_modern(moment)",
    unless(
        "year(moment) < 1970",
        "Time zones are not converted before 1970, where their records differ. Leave such rows out with CASE.",
        "moment",
    ),
)
define(
    "mx_from_epoch(n)", "CAST(make_timestamp(CAST((n - 946684800) * 1e6 AS BIGINT) + 946684800000000) AS TIMESTAMPTZ)"
)
define("mx_microround(n)", "round_even(n * 1e6, 0) / 1e6")
define(
    "mx_spill(months, days, clock)",
    let(
        let(
            "to_months(CAST(trunc(months) AS INTEGER)) + to_days(CAST(trunc(days) + trunc(spilled) + "
            "trunc(seconds / 86400) AS INTEGER)) + "
            "to_microseconds(CAST(clock + (seconds - trunc(seconds / 86400) * 86400) * 1e6 AS BIGINT))",
            seconds="mx_microround((days - trunc(days) + spilled - trunc(spilled)) * 86400)",
        ),
        spilled="mx_microround((months - trunc(months)) * 30)",
    ),
)
for _name, _operator in (("multiply", "*"), ("divide", "/")):
    define(
        f"mx_span_{_name}(span, n)",
        f"mx_spill(mx_months(span) {_operator} n, day(span) {_operator} n, mx_clock(span) {_operator} n)",
    )
define("mx_moment_text(moment)", r"regexp_replace(strftime(mx_ordinary(moment), '%Y-%m-%d %H:%M:%S.%f'), '\.?0*$', '')")
define(
    "mx_age_forward(late, early)",
    let(
        let(
            "to_months(CAST(date_diff('month', early, late) - CAST(days < 0 AS INTEGER) AS INTEGER)) + "
            "to_days(CAST(CASE WHEN days < 0 THEN days + day(last_day(early)) ELSE days END AS INTEGER)) + "
            "to_microseconds((clock + 86400000000) % 86400000000)",
            days="day(late) - day(early) - CAST(clock < 0 AS INTEGER)",
        ),
        clock="mx_clock(late) - mx_clock(early)",
    ),
)
define("mx_age(a, b)", "CASE WHEN a < b THEN -mx_age_forward(b, a) ELSE mx_age_forward(a, b) END")
