"""PostgreSQL's numeric, whose size has no limit, on DuckDB's decimals of 38 digits. What does not fit is an error."""

from dataclasses import replace
from decimal import Decimal

from mantrix_assets.sql.postgres.parsing import Refusal
from mantrix_assets.sql.postgres.values import Type, Value

UNSETTLED = "\0?"
"""Stands in the SQL of a quotient that is known only once it is rounded."""
PARSED_SCALE = 18
_QUOTIENT_SCALE = 24
_LARGEST_SCALE = 32
_FACTOR_SCALE = 12


def constant(text: str) -> Value:
    plain = format(Decimal(text), "f")
    whole, _, fraction = plain.lstrip("-").partition(".")
    if len(whole) + len(fraction) > 38:
        raise Refusal(f"{text} has more than 38 digits. Shorten it, or cast it from quotes to double precision.")
    type = Type("numeric", scale=len(fraction))
    return Value(f"CAST('{plain}' AS {type.duckdb})", type, plain)


def scaled(value: Value, scale: int) -> str:
    return f"CAST({value.sql} AS DECIMAL(38,{scale}))"


def spelled(scale: int, *spellings: str) -> Value:
    type = Type("numeric", scale=scale, loose=True)
    return Value(
        _agreed([f"CAST(mx_within({each}, {scale}) AS {type.duckdb})" for each in spellings]), type, None, spellings
    )


def spellings_of(value: Value) -> tuple[str, ...]:
    if value.spellings:
        return value.spellings
    longest = f"CAST({scaled(value, value.type.scale)} AS VARCHAR)"
    return (f"mx_trim_scale({longest})", longest) if value.type.loose else (longest,)


def rounded(value: Value, places: int) -> Value:
    type = Type("numeric", scale=max(places, 0))
    if places > 37:
        raise Refusal("a numeric has at most 37 decimals here. Ask for fewer.")
    if value.spellings and places >= 0:
        return Value(_agreed([f"CAST({each} AS {type.duckdb})" for each in value.spellings]), type)
    return Value(f"CAST(round({scaled(value, value.type.scale)}, {places}) AS {type.duckdb})", type)


def arithmetic(symbol: str, left: Value, right: Value) -> Value:
    if symbol == "/":
        return _divide(left, right)
    loose = left.type.loose or right.type.loose
    if symbol != "*":
        scale = max(left.type.scale, right.type.scale)
        return Value(f"({scaled(left, scale)} {symbol} {scaled(right, scale)})", Type("numeric", False, scale, loose))
    if left.type.scale + right.type.scale > _LARGEST_SCALE:
        left, right = (
            spelled(_FACTOR_SCALE, *side.spellings) if side.spellings and side.type.scale == PARSED_SCALE else side
            for side in (left, right)
        )
    if (scale := left.type.scale + right.type.scale) > _LARGEST_SCALE:
        raise Refusal(f"this product could have {scale} decimals. Round its factors, or multiply before dividing.")
    product = f"({scaled(left, left.type.scale)} * {scaled(right, right.type.scale)})"
    return Value(product, Type("numeric", False, scale, loose))


def _divide(left: Value, right: Value) -> Value:
    tops, bottoms = spellings_of(left), spellings_of(right)
    quotients = dict.fromkeys(f"mx_divide({tops[end]}, {bottoms[end]})" for end in (0, -1))
    scale = max(_QUOTIENT_SCALE, left.type.scale)
    if right.literal and (divisor := Decimal(right.literal)):
        # Dividing by 100 and its like adds only so many decimals.
        scale = next((left.type.scale + more for more in range(10) if 10**more % divisor == 0), scale)
    result = spelled(min(scale, 37), *quotients)
    in_doubt = any(len(spellings_of(side)) > 1 and side.type.scale > _FACTOR_SCALE for side in (left, right))
    return replace(result, sql=UNSETTLED) if in_doubt else result


def _agreed(candidates: list[str]) -> str:
    return candidates[0] if len(candidates) == 1 else f"mx_agreed({', '.join(candidates)})"
