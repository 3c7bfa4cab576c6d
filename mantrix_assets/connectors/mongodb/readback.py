"""A destination's fields in the forms that `conversion` gives them, so that the two can be compared."""

import secrets
from decimal import Decimal
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from bson import Decimal128

from mantrix_assets.connectors.mongodb.columns import stored_type
from mantrix_assets.connectors.mongodb.conversion import Target
from mantrix_assets.connectors.mongodb.elements import BSON_KIND, Kind, scatter
from mantrix_assets.connectors.mongodb.pages import Page

_WHOLE = {Kind.int, Kind.long, Kind.wideLong}
_NUMBERS = {*_WHOLE, Kind.double, Kind.decimal}
_FORMS = {Kind.bool: pa.int8(), Kind.int: pa.int64()}

# A field of the wrong type must differ from every value and from NULL, or it would never be repaired.
_RANDOM = secrets.randbits(61) | 2**62
_UNLIKE_ANY: dict[Kind, Any] = {
    Kind.bool: -1,
    Kind.int: _RANDOM,
    Kind.long: _RANDOM,
    Kind.double: _RANDOM / 2**600,
    Kind.date: 1,
    Kind.binData: secrets.token_bytes(),
}
_UNLIKE_ANY_TEXT = secrets.token_hex()


def read_back(page: Page, name: str, target: Target, is_key: bool) -> pa.Array:
    scalar = target.scalar
    if scalar is None:
        return page.column(name, None)
    form, parts = _FORMS.get(scalar) or stored_type(scalar), []
    for kind, elements in page.fields.get(name, {}).items():
        if kind == Kind.null:
            continue
        if kind == scalar or {kind, scalar} <= _WHOLE:
            values = page.values(name, kind, Kind.long if kind in _WHOLE else kind).cast(form)
        elif not is_key:
            values = pa.repeat(pa.scalar(_UNLIKE_ANY.get(scalar, _UNLIKE_ANY_TEXT), form), len(elements))
        else:
            # MongoDB holds 5, 5.0 and Decimal128("5") to be one key.
            comparable = {kind, scalar} <= _NUMBERS
            numbers = [_same_number(value, scalar) for value in page.buffer.values(elements)] if comparable else [None]
            if None in numbers:
                raise page.fault(
                    elements.owner[numbers.index(None)],
                    f"a value of type {BSON_KIND.get(kind, kind).name} in the upsert key {name!r}, "
                    f"where the model writes {scalar.name}. The two never match, so cast the key in the "
                    "model, or correct the document",
                )
            values = pa.array(numbers, form)
        parts.append((elements.owner, values))
    found = scatter(parts, page.size, form)
    return found if target.scale is None else _at_scale(found, target.scale)


def _at_scale(texts: pa.Array, scale: int) -> pa.Array:
    """A scale that is sized from the stream changes with it, and that is no reason to write 6.00 over 6."""
    fraction = rf"\.\d{{{scale}}}" if scale else ""
    if pc.all(pc.match_substring_regex(texts, rf"^-?\d+{fraction}$"), min_count=0).as_py():
        return texts
    pointed = pc.replace_substring_regex(texts, r"^(-?\d+)$", r"\1.")
    padded = pc.replace_substring_regex(pointed, r"(\.\d*)$", r"\1" + "0" * scale)
    return pc.replace_substring_regex(padded, rf"({fraction})0*$" if scale else r"(\b)\.0*$", r"\1")


def _same_number(value: Decimal128 | float, scalar: Kind) -> float | str | None:
    exact = value.to_decimal() if isinstance(value, Decimal128) else Decimal(value)
    if not exact.is_finite():
        return None
    if scalar == Kind.decimal:
        return format(exact, "f")
    if scalar == Kind.double:
        return float(exact) if float(exact) == exact else None
    return int(exact) if exact == int(exact) and abs(exact) < 2**63 else None
