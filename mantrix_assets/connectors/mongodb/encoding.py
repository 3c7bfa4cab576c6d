"""Arrow arrays as BSON, a column at a time. The reverse of `decoding`."""

import binascii
import json
import secrets
from collections.abc import Iterable, Sequence
from datetime import datetime
from decimal import Decimal, DecimalException
from typing import Any

import bson
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from bson import Decimal128, Int64, json_util
from bson.errors import BSONError
from bson.raw_bson import RawBSONDocument

from mantrix_assets.connectors.mongodb.decoding import DECIMAL_BIAS
from mantrix_assets.connectors.mongodb.elements import BSON_KIND, CODEC, Kind, groups, scatter
from mantrix_assets.connectors.octets import Numbers
from mantrix_assets.errors import MantrixError

# Stands for a type wrapper's tab while the text is parsed. No field name in anyone's data can equal it.
_WRAPPED = secrets.token_hex(8)
JSON_OPTIONS = json_util.JSONOptions(datetime_conversion=bson.DatetimeConversion.DATETIME_MS)
_RAW = CODEC.with_options(document_class=RawBSONDocument)


def encode(name: str, values: pa.Array, scalar: Kind | None, nulls: bool = True) -> pa.Array:
    """An element for each value in the stored form of `scalar`, or in JSON. A NULL may be left out."""
    label = name.encode() + b"\0"
    present = values.drop_null()
    if not len(present):
        elements = pa.nulls(0, pa.binary())
    elif scalar is None:
        elements = _from_json(name, present)
    else:
        elements = _join(bytes([BSON_KIND.get(scalar, scalar)]) + label, *_value(name, present, scalar))
    if values.null_count:
        places = np.flatnonzero(values.is_valid().to_numpy(zero_copy_only=False))
        elements = scatter([(places, elements)], len(values), pa.binary())
    return elements.fill_null(bytes([Kind.null]) + label if nulls else b"")


def documents(elements: Sequence[pa.Array]) -> pa.Array:
    body = _join(*elements, b"\0")
    return _join(_length(body, 4), body)


def objects(elements: Sequence[pa.Array]) -> list[dict[str, Any]]:
    """The documents as the driver's objects, for a filter. Nested ones stay as they were encoded."""
    return [dict(raw) for raw in raw_documents(elements)]


def raw_documents(elements: Sequence[pa.Array]) -> list[RawBSONDocument]:
    return [RawBSONDocument(raw, _RAW) for raw in documents(elements).to_pylist()]


def _value(name: str, values: pa.Array, scalar: Kind) -> Iterable[pa.Array | bytes]:
    match scalar:
        case Kind.string:
            return _length(values, 1), values.cast(pa.binary()), b"\0"
        case Kind.binData:
            return _length(values, 0), b"\0", values.cast(pa.binary())
        case Kind.uuid:
            return b"\x10\0\0\0\x04", _unhex(pc.replace_substring(values, "-", ""), 16)
        case Kind.objectId:
            return (_unhex(values, 12),)
        case Kind.date:
            return (_bytes(values.cast(pa.int64()).to_numpy() // 1000),)
        case Kind.decimal:
            return (_decimals(name, values.cast(pa.string())),)
    type = {Kind.bool: pa.int8(), Kind.int: pa.int32(), Kind.long: pa.int64(), Kind.double: pa.float64()}
    return (_bytes(values.cast(type[scalar]).to_numpy()),)


def _join(*parts: pa.Array | bytes) -> pa.Array:
    return pc.binary_join_element_wise(*parts, b"")


def _bytes(rows: Numbers) -> pa.Array:
    buffers = [None, pa.py_buffer(np.ascontiguousarray(rows))]
    return pa.Array.from_buffers(pa.binary(rows.nbytes // len(rows)), len(rows), buffers).cast(pa.binary())


def _length(values: pa.Array, more: int) -> pa.Array:
    return _bytes((pc.binary_length(values).to_numpy() + more).astype("<i4"))


def _unhex(texts: pa.Array, size: int) -> pa.Array:
    fixed = texts.cast(pa.binary()).cast(pa.binary(2 * size))
    digits = fixed.buffers()[1].slice(fixed.offset * 2 * size, len(fixed) * 2 * size)
    return _bytes(np.frombuffer(binascii.unhexlify(digits), np.uint8).reshape(-1, size))


def _decimals(name: str, texts: pa.Array) -> pa.Array:
    is_plain = pc.and_(pc.match_substring_regex(texts, r"^-?\d+(\.\d+)?$"), pc.less_equal(pc.binary_length(texts), 34))
    parts = []
    for plain, chosen in groups(is_plain.cast(pa.uint8()).to_numpy()):
        some = texts if isinstance(chosen, slice) else texts.take(chosen)
        if not plain:
            parts.append((chosen, pa.array([_decimal(name, text).bid for text in some.to_pylist()])))
            continue
        digits = pc.replace_substring(pc.ascii_ltrim(some, "-"), ".", "").cast(pa.decimal128(38, 0))
        words = np.frombuffer(digits.buffers()[1], "<u8", 2 * len(some)).reshape(-1, 2).copy()
        point = pc.find_substring(some, ".").to_numpy()
        scales = np.where(point < 0, 0, pc.binary_length(some).to_numpy() - point - 1)
        words[:, 1] |= (DECIMAL_BIAS - scales).astype(np.uint64) << 49
        words[:, 1] |= pc.starts_with(some, "-").cast(pa.uint64()).to_numpy() << 63
        parts.append((chosen, _bytes(words)))
    return scatter(parts, len(texts), pa.binary())


def _decimal(name: str, text: str) -> Decimal128:
    try:
        return Decimal128(text)
    except DecimalException:
        raise MantrixError(
            f"{name!r} has a number that does not fit the 34 digits of a Decimal128. "
            "Round it in the model, or cast it to text."
        ) from None


def _from_json(name: str, texts: pa.Array) -> pa.Array:
    def whole(text: str) -> int | Decimal128:
        return int(text) if len(text) <= 20 and -(2**63) <= int(text) < 2**63 else _decimal(name, text)

    def fraction(text: str) -> float | Decimal128:
        shortest = repr(float(text))
        return float(text) if shortest == text or Decimal(shortest) == Decimal(text) else _decimal(name, text)

    distinct = texts.cast(pa.string()).dictionary_encode()
    texts, hook = distinct.dictionary, None
    if pc.any(pc.match_substring(texts, "\t")).as_py():
        texts = pc.replace_substring(texts, '{\t"', '{"' + _WRAPPED)
        texts = pc.replace_substring_regex(texts, r"(-?\d+)\t", rf'{{"{_WRAPPED}$numberLong":"\1"}}')
        hook = _unwrap
    parser = json.JSONDecoder(object_hook=hook, parse_int=whole, parse_float=fraction)
    try:
        values = parser.decode(f"[{','.join(texts.to_pylist())}]")
        encoded = [bson.encode({name: value})[4:-1] for value in values]
    except (BSONError, ValueError, RecursionError):
        raise MantrixError(
            f"{name!r} has JSON that MongoDB cannot store: malformed, nested too deeply, with a bad "
            "ObjectId, or with a zero byte in a field name. Correct it in the model, or cast it to text."
        ) from None
    return pa.array(encoded, pa.binary()).take(distinct.indices)


def _unwrap(members: dict[str, Any]) -> Any:
    if not next(iter(members), "").startswith(_WRAPPED):
        return members
    match wrapper := {key.removeprefix(_WRAPPED): value for key, value in members.items()}:
        case {"$numberLong": digits}:
            return Int64(digits)
        case {"$date": str(moment)}:
            return datetime.fromisoformat(moment)
        case {"$date": {"$numberLong": milliseconds}}:
            return bson.DatetimeMS(int(milliseconds))
    return json_util.loads(json.dumps(wrapper), json_options=JSON_OPTIONS)
