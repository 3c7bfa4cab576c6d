"""PostgreSQL's regular expressions and date formats, where DuckDB's can be made to mean the same."""

import re

from mantrix_assets import quoting
from mantrix_assets.sql.postgres.parsing import Refusal

_SPACE = r"\t-\r \x{85}\x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}"
_CLASSES = {"d": "0-9", "s": _SPACE, "w": r"\pL\p{Nl}0-9_"}
_NAMED = {"digit": "0-9", "space": _SPACE, "alpha": r"\pL\p{Nl}", "alnum": r"\pL\p{Nl}0-9", "xdigit": "0-9a-fA-F"}
_TOKEN = re.compile(r"\[\^?\]?(?:\[:\w+:\]|\\.|[^\]\\])*\]|\\.|\(\?:|(?:[*+?]|\{\d+(?:,\d*)?\})\??|.", re.S)
_FORMATS = {"YYYY": "%Y", "YY": "%y", "MM": "%m", "DDD": "%j", "DD": "%d", "HH24": "%H", "HH12": "%I", "HH": "%I"}
_FORMATS |= {
    "MI": "%M",
    "SS": "%S",
    "MS": "%g",
    "US": "%f",
    "IYYY": "%G",
    "IW": "%V",
    "ID": "%u",
    "AM": "%p",
    "PM": "%p",
}
_WORDS = {"month": ("%B", 9), "mon": ("%b", 0), "day": ("%A", 9), "dy": ("%a", 0)}
_FIELD = re.compile(rf'"[^"\\]*"|(?:FM)?(?:SSSS|month|mon|day|dy|{"|".join(_FORMATS)}|Q)|.', re.S | re.I)


def regex(
    pattern: str, collation: str, ignores_case: bool = False, located: bool = False, repeated: bool = False
) -> str:
    """`located` is for callers that use what matched: PostgreSQL takes the longest match, DuckDB the first.
    They agree where only single characters repeat and nothing alternates."""
    pieces, previous, depth = [], "(", 0
    for token in _TOKEN.findall(pattern):
        repeats = token[0] in "*+?" or (token[0] == "{" and len(token) > 1)
        depth += (token[0] == "(") - (token == ")")
        if token in ("{", "[", "\\") or depth < 0 or (repeats and previous[0] in "(|^$*+?{"):
            raise Refusal(f"the pattern {pattern!r} has no exact translation at {token!r}. Simplify it.")
        if located and (token == "|" or (repeats and (previous == ")" or (len(token) > 1 and token[-1] == "?")))):
            raise Refusal(
                f"with |, a lazy quantifier or a repeated group, {pattern!r} may match other text than in "
                "PostgreSQL. Use character classes, or one call for each alternative."
            )
        if token[0] == "[":
            inside = re.sub(r"\[[:.=]\w*:?\]?|\\.", lambda found: _in_brackets(found[0]), token[1:-1], flags=re.S)
            pieces.append(f"[{inside}]")
        elif token[0] == "\\" and token[1].lower() in _CLASSES:
            pieces.append(f"[{'^' * token[1].isupper()}{_CLASSES[token[1].lower()]}]")
        else:
            pieces.append(_in_brackets(token) if token[0] == "\\" else token)
        previous = token
    if repeated and _matches_nothing(pattern):
        raise Refusal(f"{pattern!r} can match empty text, which PostgreSQL treats otherwise. Use + in place of *.")
    result = "(?s)" + "".join(pieces).replace("\n", r"\n")
    if collation == "ascii":
        if ignores_case and not pattern.isascii():
            raise Refusal("under the C collation, only ASCII letters ignore case. List both forms in brackets.")
        result = result.replace(_SPACE, r"\t-\r ").replace(r"\pL\p{Nl}", "A-Za-z")
    return quoting.text(result)


def groups_in(pattern: str) -> int:
    return _TOKEN.findall(pattern).count("(")


def _matches_nothing(pattern: str) -> bool:
    tokens = [token for token in _TOKEN.findall(pattern) if token not in ("(", "(?:", ")", "^", "$")]
    atoms = sum(token[0] not in "*+?{" for token in tokens)
    return atoms == sum(bool(re.match(r"[*?]|\{0+\b", token)) for token in tokens)


def _in_brackets(token: str) -> str:
    if token[0] == "[" and token[2:-2] in _NAMED:
        return _NAMED[token[2:-2]]
    if token[0] == "\\" and (token[1] in "dswntrf" or (token[1].isascii() and not token[1].isalnum())):
        return _CLASSES.get(token[1], token)
    raise Refusal(f"{token} in a pattern has no exact translation. List the characters in brackets.")


def replacement(text: str, groups: int) -> str:
    if not re.fullmatch(rf"([^\\]|\\[{'123456789'[:groups]}&\\])*", text, re.S):
        raise Refusal(rf"the replacement {text!r} has no exact translation. Escape only groups (\1), \& and \\.")
    return re.sub(r"\\.", lambda found: r"\0" if found[0] == r"\&" else found[0], text)


def formatted(moment: str, format: str) -> str:
    """to_char() of a timestamp."""
    pieces = []
    for token in _FIELD.findall(format):
        trimmed = token[:2].upper() == "FM"
        field = token[2:] if trimmed else token
        if field.lower() in _WORDS and field in (field.lower(), field.upper(), field.title()):
            code, width = _WORDS[field.lower()]
            piece = f"strftime(mx_moment, '{code}')"
            piece = f"upper({piece})" if field.isupper() else f"lower({piece})" if field.islower() else piece
            pieces.append(f"rpad({piece}, {width}, ' ')" if width and not trimmed else piece)
        elif field in ("Q", "q"):
            pieces.append("CAST(quarter(mx_moment) AS VARCHAR)")
        elif field in ("am", "pm"):
            pieces.append("lower(strftime(mx_moment, '%p'))")
        elif field.upper() in _FORMATS and (field.isupper() or field.islower()):
            piece = f"strftime(mx_moment, '{_FORMATS[field.upper()]}')"
            shortens = trimmed and field.upper() not in ("MS", "US", "AM", "PM")
            pieces.append(f"CAST(CAST({piece} AS INTEGER) AS VARCHAR)" if shortens else piece)
        elif token[0] == '"' and len(token) > 1:
            pieces.append(quoting.text(token[1:-1]))
        elif re.fullmatch(r"[-/:.,_ +()0-9]", token):
            pieces.append(quoting.text(token))
        else:
            raise Refusal(f"{token!r} in the format {format!r} is not translated. Put plain text in double quotes.")
    body = " || ".join(["left(CAST(mx_moment AS VARCHAR), 0)", *pieces])
    return f"invoke(lambda mx_moment: {body}, mx_ordinary(CAST({moment} AS TIMESTAMP)))"


def parsed(text: str, format: str) -> str:
    """to_timestamp() of text. It stops the run at text that does not have every digit of the format."""
    tokens = _FIELD.findall(format.upper())
    fields = [token for token in tokens if len(token) > 1 or token not in "-/:. "]
    if not {"YYYY"} <= set(fields) <= {"YYYY", "MM", "DD", "HH24", "MI", "SS"} or len(set(fields)) < len(fields):
        raise Refusal(f"the format {format!r} is not translated. Use YYYY, MM, DD, HH24, MI and SS.")
    digits = r"\d{2}" if fields == tokens or re.search("[A-Z]{5}|MMDD|DDMM|MISS|24MI", format.upper()) else r"\d\d?"
    shape = "".join(r"\d{4}" if each == "YYYY" else digits if each in fields else f"[{each}]" for each in tokens)
    problem = quoting.text(f"Some text does not have the format {format}.")
    codes = "".join(_FORMATS.get(token, token) for token in tokens)
    return f"mx_ordinary(strptime(mx_shaped({text}, '{shape}', {problem}), '{codes}'))"
