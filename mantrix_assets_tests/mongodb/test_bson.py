"""The column-wise codec, against the driver's own."""

import json
import struct
import uuid
from decimal import Decimal

import bson
import pyarrow as pa
import pytest
from bson import Binary, Code, DatetimeMS, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp, json_util
from hypothesis import given, settings
from hypothesis import strategies as st

from mantrix_assets.connectors.mongodb.columns import Census, scalar_of
from mantrix_assets.connectors.mongodb.elements import CODEC, Buffer, Kind
from mantrix_assets.connectors.mongodb.encoding import documents, encode
from mantrix_assets.connectors.mongodb.pages import pages
from mantrix_assets.errors import MantrixError

LONGS = st.integers(-(2**63), 2**63 - 1)
TEXTS = st.text(max_size=12) | st.sampled_from(['{\t"$oid":"x"}', "5\t", '\\"', "\0"])
NAMES = st.text(st.characters(exclude_characters="\0", codec="utf-8"), max_size=18) | st.sampled_from(
    ["$oid", "$date", "$numberLong", "a.b", "_id", "exactly8", "exactly8_and_more"]
)
DECIMALS = st.builds(
    lambda digits, scale: Decimal128(f"{digits}E-{scale}"), st.integers(1 - 10**34, 10**34 - 1), st.integers(0, 45)
) | st.sampled_from([Decimal128(text) for text in ("NaN", "Infinity", "-Infinity", "-0.00", "9" * 34, "1E-6176")])
SCALARS = [
    st.booleans(),
    st.integers(-(2**31), 2**31 - 1),
    LONGS.map(Int64),
    st.floats(allow_nan=False) | st.just(float("nan")),
    TEXTS,
    DECIMALS,
    (st.integers(0, 2 * 10**12) | LONGS).map(DatetimeMS),
    st.binary(min_size=12, max_size=12).map(ObjectId),
    st.binary(max_size=20),
    st.uuids().map(Binary.from_uuid),
    st.builds(Binary, st.binary(max_size=5), st.sampled_from([1, 2, 5, 128])),
    st.sampled_from([Regex("^a.*", "im"), Regex(""), Timestamp(7, 9), MinKey(), MaxKey(), Code("f()")]),
]
VALUES = st.recursive(
    st.one_of(st.none(), *SCALARS),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=6,
)


def columns_of(rows):
    """Raw documents as `{name: (column, values)}`."""
    (page,) = pages("db.c", [Buffer(b"".join(rows))], 1)
    census = Census()
    census.add(page.fields)
    return {each.name: (each, page.column(each.name, scalar_of(each))) for each in census.widen(())}


def round_trip(values):
    ((column, stored),) = columns_of([bson.encode({"v": value}) for value in values]).values()
    return documents([encode("v", stored, scalar_of(column))]).to_pylist()


# Few documents are walked one by one, and many together.
COPIES = st.sampled_from([1, 30])


@settings(max_examples=150)
@given(st.one_of([st.lists(each | st.none(), min_size=1, max_size=5) for each in SCALARS]), COPIES)
def test_a_field_of_one_type_comes_back_byte_for_byte(values, copies):
    assert round_trip(values * copies) == [bson.encode({"v": value}) for value in values * copies]


@settings(max_examples=150)
@given(st.lists(VALUES, min_size=1, max_size=4), COPIES)
def test_anything_nested_comes_back_byte_for_byte(values, copies):
    values = [*values, []] * copies
    assert round_trip(values) == [bson.encode({"v": value}) for value in values]


@settings(max_examples=60)
@given(st.lists(st.dictionaries(NAMES, st.integers(0, 9) | st.text(max_size=3), max_size=5), min_size=1), COPIES)
def test_fields_land_on_their_own_rows_whatever_their_order(rows, copies):
    rows *= copies
    found = columns_of(map(bson.encode, rows))
    assert set(found) == {name for row in rows for name in row}
    for name, (column, stored) in found.items():
        parse = json.loads if column.type == "JSON" else lambda value: value
        assert [None if each is None else parse(each) for each in stored.to_pylist()] == [row.get(name) for row in rows]


def test_nested_values_are_extended_json_that_the_driver_reads():
    value = {"a": [ObjectId(), Decimal128("19.990000000000000001"), DatetimeMS(1289), 2.0, Int64(3), 'é"\n'], "b": {}}
    text = columns_of([bson.encode({"v": value})])["v"][1][0].as_py()
    options = json_util.JSONOptions(datetime_conversion=CODEC.datetime_conversion)
    assert json_util.loads(text, json_options=options) == value


@pytest.mark.parametrize(
    ("values", "type", "stored"),
    [
        ([1, Int64(5_000_000_000)], "BIGINT", [1, 5_000_000_000]),
        ([6, 6.75, Int64(2**53)], "DOUBLE", [6.0, 6.75, 2.0**53]),
        ([0.5, Int64(2**53 + 1)], "JSON", ["0.5", "9007199254740993\t"]),
        (
            [Decimal128("1.50"), 2, Decimal128("1E+3"), Decimal128("-1E-7")],
            "DECIMAL",
            ["1.50", "2", "1000", "-0.0000001"],
        ),
        ([True, 1], "JSON", ["true", "1"]),
        ([Binary.from_uuid(uuid.UUID(int=255))], "UUID", [str(uuid.UUID(int=255))]),
        ([DatetimeMS(2**62)], "JSON", ['{\t"$date":{"$numberLong":"4611686018427387904"}}']),
    ],
)
def test_mixed_types_widen_without_loss(values, type, stored):
    column, found = columns_of([bson.encode({"v": value}) for value in values])["v"]
    assert (column.type, found.to_pylist()) == (type, stored)


@given(st.decimals(-(10**20), 10**20, places=13) | st.integers(-(10**33), 10**33).map(Decimal))
def test_a_number_in_json_keeps_its_value(number):
    (raw,) = documents([encode("v", pa.array([f"[{number}]"]), None)]).to_pylist()
    (value,) = bson.decode(raw)["v"]
    assert (value.to_decimal() if isinstance(value, Decimal128) else Decimal(str(value))) == number


@pytest.mark.parametrize(("text", "scalar"), [("1." + "1" * 34, Kind.decimal), ("[0." + "7" * 35 + "]", None)])
def test_a_number_beyond_decimal128_is_refused(text, scalar):
    with pytest.raises(MantrixError, match=r"'v' .* 34 digits"):
        encode("v", pa.array([text]), scalar)


def test_text_that_is_not_utf8_names_its_document():
    rows = [
        bson.encode({"_id": n, "t": {"in": "??" if n == 41 else "ok"}}).replace(b"??", b"\xff\xfe") for n in range(60)
    ]
    with pytest.raises(MantrixError, match="_id 41 has text that is not UTF-8 in 't'"):
        columns_of(rows)


def test_a_repeated_field_names_its_document():
    body = bson.encode({"_id": 7, "a": 1})[4:-1] + bson.encode({"a": 2})[4:]
    with pytest.raises(MantrixError, match="_id 7 has the field 'a' twice"):
        columns_of([struct.pack("<i", len(body) + 4) + body])
