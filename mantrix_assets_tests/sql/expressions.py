"""Random PostgreSQL expressions of each type over raw.things."""

import functools
import re

from hypothesis import strategies as st

# Each line is a form. <type> stands for an expression of that type, and {a|b} for a choice.
FORMS = {
    "int": (
        "s ; i ; b ; id ; {0|1|2|3|-1|-2|5|100} ; null::int",
        """<int> {+|-|*|/|%} <int> ; -<int> ; abs(<int>) ; <num>::{smallint|int|bigint} ; <float>::int ; <text>::int
        length(<text>) ; strpos(<text>, <text>) ; <date> - <date> ; <bool>::int ; <ints>[<small>] ; cardinality(<ints>)
        array_length(<texts>, 1) ; array_position(<ints>, <small>) ; jsonb_array_length(<json>) ; ascii(<text>)
        <json>::int""",
    ),
    "small": ("{0|1|2|3|-1|-2|7} ; id ; id - 3 ; null::int", "<small> {+|-} <small>"),
    "num": (
        "n ; u ; {0.5|-2.50|100.0|3.0|0.007|1e2} ; i::numeric",
        """<num> {+|-|*|/|%} <num> ; <num> {+|*|/} <int> ; <int> / <num> ; {round|trunc}(<num>, {0|1|2|5|-1}) ; -<num>
        {round|trunc|ceil|floor|abs|sign}(<num>) ; <num>::numeric({6,2|20,0|30,8}) ; <float>::numeric ; <text>::numeric
        extract({year|month|day|dow|isodow|doy|week|quarter|isoyear|decade|century|epoch} from {<date>|<ts>|<tz>})
        extract({hour|minute|second|milliseconds|microseconds|epoch|day|month|year} from {<ts>|<span>})
        coalesce(<int>, <num>) ; nullif(<int>, <num>) ; round(<num> / <num>, 4)""",
    ),
    "float": (
        "f ; r ; {0.1|-2.5|3.5}::float8",
        """<float> {+|-|*|/} {<float>|<num>|<int>} ; {<num>|<int>|<float>|<text>}::{float8|real} ; sqrt(<float>)
        {round|trunc|ceil|floor|abs|sign}({<float>|<int>})
        date_part('{epoch|second|day|milliseconds}', {<ts>|<span>|<date>})
        coalesce(<float>, <num>)""",
    ),
    "text": (
        r"t ; v ; c::text ; ci::text ; {''|'a'|'b'|' '|','|'12'|'l'|'é'|'a%'|'_b%'|'%\%%'}::text",
        r"""<text> || {<text>|<int>|<num>|<bool>|<date>|c} ; {lower|upper|initcap|btrim|ltrim|rtrim|reverse|md5}(<text>)
        {left|right|substr|repeat|lpad}(<text>, <small>) ; substring(<text> from <small> for <small>)
        {lpad|rpad}(<text>, <small>, <text>) ; {replace|translate}(<text>, <text>, <text>)
        {btrim|rtrim}(<text>, <text>)
        {lower|upper|initcap}(<text> collate "C") ; split_part(<text>, <text>, <small>)
        concat(<text>, <bool>, <int>) ; concat_ws(<text>, <text>, <date>, <text>)
        {<int>|<num>|<date>|<ts>|<tz>|<bool>|<json>}::text ; <text>::varchar(2) ; <texts>[<small>]
        jsonb_typeof(<json>)
        array_to_string({<texts>|<ints>}, <text>) ; array_to_string(<texts>, ',', <text>)
        <json> ->> {'a'|'b'|'k'|<small>|<text>}
        regexp_replace(<text>, '{[a-l]+|\w\W?|^.|(.)b?$|\s+|[^,]+,*}', '{|<\&>}', '{|g|i}')
        substring(<text> from '{\d+|(.) }')
        to_char({<ts>|<date>}, '{YYYY-MM-DD HH24:MI:SS.US|FMMonth FMDD|Dy IW ID DDD}')""",
    ),
    "bool": (
        "o ; true ; false ; null::bool",
        r"""<bool> {and|or|=} <bool> ; not <bool> ; <bool> is {true|not true|false|not false|null} ; <text> is not null
        {<int>|<num>|<float>} {=|<>|<|>=|is distinct from} {<int>|<num>|<float>} ; <text> {=|<>} {<text>|c|v|ci}
        <text> collate "C" {<|>=|ilike} <text> ; {<date>|<ts>|<tz>} {=|<|>=} {<date>|<ts>|<tz>} ; <span> {=|<|>=} <span>
        <num> {between|not between} <int> and <num> ; <int> {in|not in} (<int>, <num>) ; starts_with(<text>, <text>)
        <text> {like|not like|ilike} <text> ; <text> {~|~*|!~} '{^\w+$|b.c|[[:alpha:]] |L+O}' ; <json> ? <text>
        <int> {=|<>|<} {any|all} (<ints>) ; <ints> {@>|<@|&&|=} <ints> ; <text>::bool""",
    ),
    "date": ("d ; date '2024-01-31'", "<date> {+|-} <small> ; {<ts>|<tz>}::date ; make_date(2024, <small>, 30)"),
    "ts": (
        "ts ; timestamp '2023-10-29 02:30'",
        """{<ts>|<date>} {+|-} <span> ; date_trunc('{year|quarter|month|week|day|hour|second}', <ts>)
        <tz> at time zone '{UTC|Europe/Oslo|America/Sao_Paulo}' ; {<tz>|<date>}::timestamp ; <ts>::text::timestamp""",
    ),
    "tz": (
        "tz ; timestamptz '2024-01-01 00:00+05:30'",
        """<tz> {+|-} <span> ; date_trunc('{month|week|day}', {<tz>|<date>}) ; <ts> at time zone '{UTC|Europe/Oslo}'
        to_timestamp({f|n|i})""",
    ),
    "span": (
        "iv ; interval '{1 month|30 days|-36 hours|1 year 1 day 00:00:00.5}'",
        """<span> {+|-} <span> ; -<span> ; <span> {*|/} {<small>|0.3|7} ; {<ts>|<tz>} - {<ts>|<tz>}
        age({<ts>|<date>}, {<ts>|<tz>})""",
    ),
    "json": (
        """j ; '[1.10, {"a": [true]}]'::jsonb""".replace("{", "\1").replace("}", "\2"),
        """<json> -> {'a'|'b'|'c'|<small>} ; to_jsonb({<int>|<num>|<text>|<ts>|<tz>|<texts>|<bool>})
        jsonb_build_object('a', <num>, 'b', <json>) ; jsonb_extract_path(<json>, {'b'|'2'}, {'c'|'a'})""",
    ),
    "ints": (
        "ai ; array[1, 3] ; null::int[]",
        """array[<small>, <small>] ; <ints> || {<ints>|<small>} ; <ints>[<small>:<small>]
        {array_remove|array_append}(<ints>, <small>) ; <texts>::int[]""",
    ),
    "texts": ("at", "string_to_array(<text>, <text>) ; array[<text>, <text>] ; <ints>::text[] ; <texts> || <texts>"),
}
FOR_ANY_TYPE = "case when <bool> then <T> else <T> end ; coalesce(<T>, <T>)"
FOR_ORDERED_TYPES = "{greatest|least|nullif}(<T>, <T>)"
TYPES = sorted(FORMS)


@functools.cache
def _forms(type, nested):
    leaves, branches = FORMS[type]
    ordered = FOR_ORDERED_TYPES if type in ("int", "num", "float", "date", "ts", "span") else ""
    text = f"{branches} ; {FOR_ANY_TYPE} ; {ordered}".replace("<T>", f"<{type}>") if nested else leaves
    return [form.strip() for form in re.split(r" ; |\n", text) if form.strip()]


def _expression(random, type, depth):
    form = random.choice(_forms(type, depth > 0))
    form = re.sub(r"\{(.*?)\}", lambda choice: random.choice(choice[1].split("|")), form)
    form = re.sub(r"<(\w+)>", lambda part: f"({_expression(random, part[1], random.randrange(depth))})", form)
    return form.replace("\1", "{").replace("\2", "}")


expressions = st.builds(_expression, st.randoms(use_true_random=True), st.sampled_from(TYPES), st.integers(1, 3))
