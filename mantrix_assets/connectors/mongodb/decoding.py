"""BSON values as Arrow arrays, and as JSON text.

The JSON is relaxed Extended JSON with one addition. A tab, which means nothing to a JSON parser and never
stands raw inside a string, follows each 64-bit integer and the opening brace of each type wrapper. That tells
a long from an int, and an ObjectId from a document that merely has a field named `$oid`.
"""

import binascii
import json
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from bson import Decimal128, json_util

from mantrix_assets.connectors.mongodb.elements import (
    BSON_KIND,
    Buffer,
    Elements,
    Kind,
    groups,
    scatter,
)
from mantrix_assets.connectors.octets import Numbers

UTC_TIMESTAMP = pa.timestamp("us", "UTC")
DECIMAL_BIAS = 6176
_YEAR_10000 = 253_402_300_800_000


def decode(buffer: Buffer, kind: Kind, elements: Elements) -> pa.Array:
    """Values of one scalar kind in their stored form. Raises `ArrowInvalid` for text that is not UTF-8."""
    start = elements.start
    match kind:
        case Kind.string:
            return buffer.slices(start + 4, elements.end - 1).cast(pa.string())
        case Kind.int:
            return pa.array(buffer.numbers("<i4", start))
        case Kind.long | Kind.wideLong:
            return pa.array(buffer.numbers("<i8", start))
        case Kind.double:
            return pa.array(buffer.numbers("<f8", start))
        case Kind.bool:
            return pa.array(buffer.octets[start] != 0)
        case Kind.date:
            return pa.array(buffer.numbers("<i8", start) * 1000).view(UTC_TIMESTAMP)
        case Kind.objectId:
            return _texts(_hex(buffer, start, 12))
        case Kind.uuid:
            digits, dashed = _hex(buffer, start + 5, 16), np.full((len(start), 36), ord("-"), np.uint8)
            for dashes, (first, last) in enumerate(((0, 8), (8, 12), (12, 16), (16, 20), (20, 32))):
                dashed[:, first + dashes : last + dashes] = digits[:, first:last]
            return _texts(dashed)
        case Kind.binData:
            return buffer.slices(start + 5, elements.end)
        case Kind.decimal:
            return _decimals(buffer, elements)
    raise ValueError(f"{kind.name} has no stored form but JSON")


def as_json(buffer: Buffer, kind: Kind, elements: Elements) -> pa.Array:
    match BSON_KIND.get(kind, kind):
        case Kind.object | Kind.array:
            return _containers(buffer, kind, elements)
        case Kind.string:
            return concat('"', _escaped(decode(buffer, kind, elements)), '"')
        case Kind.null:
            return pa.repeat("null", len(elements))
        case Kind.int | Kind.bool:
            return decode(buffer, kind, elements).cast(pa.string())
        case Kind.long:
            return concat(decode(buffer, kind, elements).cast(pa.string()), "\t")
        case Kind.objectId:
            return concat('{\t"$oid":"', decode(buffer, kind, elements), '"}')
        case Kind.decimal:
            return concat('{\t"$numberDecimal":"', decode(buffer, kind, elements), '"}')
        case Kind.double:
            is_finite = np.isfinite(buffer.numbers("<f8", elements.start))
            return _where(is_finite, _doubles, _by_driver, buffer, elements)
        case Kind.date:
            moments = buffer.numbers("<i8", elements.start)
            return _where((moments >= 0) & (moments < _YEAR_10000), _dates, _by_driver, buffer, elements)
    return _by_driver(buffer, elements)


def concat(*parts: pa.Array | str) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


_Renderer = Callable[[Buffer, Elements], pa.Array]


def _where(condition: Numbers, then: _Renderer, other: _Renderer, buffer: Buffer, elements: Elements) -> pa.Array:
    parts = [
        (chosen, (then if holds else other)(buffer, elements[chosen]))
        for holds, chosen in groups(condition.view(np.uint8))
    ]
    return scatter(parts, len(elements), pa.string())


def _containers(buffer: Buffer, kind: Kind, containers: Elements) -> pa.Array:
    opening, closing = "{}" if kind == Kind.object else "[]"
    runs = [run for _, run in buffer.walk(containers.start)]
    if not runs:
        return pa.repeat(opening + closing, len(containers))
    members = Elements.join(runs)
    # From here on a member's owner is its own place in the result: by container, then as stored.
    places = np.empty(len(members), np.int64)
    places[np.argsort(members.owner, kind="stable")] = np.arange(len(members))
    parts = []
    for of_kind, part in buffer.by_kind(replace(members, owner=places)).items():
        texts = as_json(buffer, of_kind, part)
        if kind == Kind.object:
            texts = concat('"', _escaped(buffer.names(part).cast(pa.string())), '":', texts)
        parts.append((part.owner, texts))
    offsets = np.zeros(len(containers) + 1, np.int32)
    np.cumsum(np.bincount(members.owner, minlength=len(containers)), out=offsets[1:])
    listed = pa.ListArray.from_arrays(offsets, scatter(parts, len(members), pa.string()))
    return concat(opening, pc.binary_join(listed, ","), closing)


def _escaped(texts: pa.Array) -> pa.Array:
    _, offsets, data = texts.buffers()
    characters = np.frombuffer(data, np.uint8)[: np.frombuffer(offsets, np.int32)[len(texts)]]
    special = characters[(characters < 0x20) | (characters == ord('"')) | (characters == ord("\\"))]
    # Highest first, so that the backslash is escaped before any is added.
    for character in map(chr, np.flatnonzero(np.bincount(special))[::-1]):
        texts = pc.replace_substring(texts, character, json.dumps(character)[1:-1])
    return texts


def _doubles(buffer: Buffer, elements: Elements) -> pa.Array:
    texts = decode(buffer, Kind.double, elements).cast(pa.string())
    looks_whole = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
    return concat(texts, pc.if_else(looks_whole, ".0", ""))


def _dates(buffer: Buffer, elements: Elements) -> pa.Array:
    texts = pa.array(buffer.numbers("<i8", elements.start)).view(pa.timestamp("ms")).cast(pa.string())
    return concat('{\t"$date":"', pc.binary_replace_slice(texts, 10, 11, "T"), 'Z"}')


def _by_driver(buffer: Buffer, elements: Elements) -> pa.Array:
    options = json_util.CANONICAL_JSON_OPTIONS
    texts = (
        json_util.dumps(value, json_options=options, separators=(",", ":"), ensure_ascii=False)
        for value in buffer.values(elements)
    )
    return pa.array(["{\t" + text[1:] if text[0] == "{" else text for text in texts], pa.string())


def _decimals(buffer: Buffer, elements: Elements) -> pa.Array:
    """Every digit, with no exponent. In IEEE 754's layout: a sign, 14 bits of exponent, the coefficient."""
    words = buffer.numbers("V16", elements.start).view("<u8").reshape(-1, 2)
    is_negative = (words[:, 1] >> 63).astype(bool)
    scales = DECIMAL_BIAS - ((words[:, 1] >> 49) & 0x3FFF).astype(np.int64)
    words[:, 1] &= 2**49 - 1
    # NaN, the infinities and coefficients near 10^34, above which they count as zero, go through the driver.
    scales[(scales < 0) | (words[:, 1] >= 10**34 >> 64)] = -1
    parts = []
    for scale, chosen in groups(scales):
        if scale < 0:
            parts.append((chosen, pa.array(map(_plain, buffer.values(elements[chosen])), pa.string())))
            continue
        some = words[chosen]
        if some[:, 1].any():
            whole = pa.Array.from_buffers(pa.decimal128(38, 0), len(some), [None, pa.py_buffer(some)])
        else:
            whole = pa.array(some[:, 0])
        texts = whole.cast(pa.string())
        if scale:
            texts = pc.binary_replace_slice(pc.ascii_lpad(texts, scale + 1, "0"), -scale, -scale, ".")
        if is_negative[chosen].any():
            texts = concat(pc.if_else(is_negative[chosen], "-", ""), texts)
        parts.append((chosen, texts))
    return scatter(parts, len(elements), pa.string())


def _plain(value: Decimal128) -> str:
    number = value.to_decimal()
    return "NaN" if number.is_nan() else format(number, "f")


def _hex(buffer: Buffer, start: Numbers, size: int) -> Numbers:
    digits = binascii.hexlify(buffer.numbers(f"V{size}", start).tobytes())
    return np.frombuffer(digits, np.uint8).reshape(-1, 2 * size)


def _texts(characters: Numbers) -> pa.Array:
    count, width = characters.shape
    offsets = np.arange(count + 1, dtype=np.int32) * width
    return pa.Array.from_buffers(pa.string(), count, [None, pa.py_buffer(offsets), pa.py_buffer(characters)])
