import random
import struct
from collections import Counter

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mantrix_assets.staging.parts import read_parts, rows_in, write_parts
from mantrix_assets.staging.sieve import Sieve

SCHEMA = pa.schema({"a": pa.int32(), "b": pa.string(), "text": pa.string(), "number": pa.float64()})
keys = st.tuples(st.integers(0, 20), st.sampled_from(["", "\0", "x"]))
values = st.tuples(st.sampled_from([None, "", "a", "A"]), st.sampled_from([None, 0.0, -0.0, float("nan"), 1.0]))


def batches(rows, size):
    columns = [dict(zip(SCHEMA.names, row, strict=True)) for row in rows]
    return pa.Table.from_pylist(columns, SCHEMA).to_batches(size) if rows else []


def sift(folder, new, old, size, key=("a", "b")):
    parts = [part for batch in batches(old, size) for part in write_parts(folder, [batch])]
    return Sieve(folder, parts, key, SCHEMA.names, folder).finish(batches(new, size))


def exactly(rows):
    return Counter((*row[:3], row[3] if row[3] is None else struct.pack("d", row[3])) for row in rows)


def rows_of(folder, parts):
    return exactly(tuple(row.values()) for batch in read_parts(folder, parts) for row in batch.to_pylist())


@settings(max_examples=150)
@given(st.dictionaries(keys, values), st.dictionaries(keys, st.none() | values), st.integers(1, 9), st.randoms())
def test_just_the_pairs_of_equal_rows_are_dropped(tmp_path_factory, held, edits, size, chance):
    folder = tmp_path_factory.mktemp("sieve")
    old = [(*key, *value) for key, value in held.items()]
    new = [(*key, *value) for key, value in (held | edits).items() if value]
    if chance.random() < 0.3:
        chance.shuffle(new)
    sifted = sift(folder, new, old, size)
    new_left, old_left, changed = (rows_of(folder, parts) for parts in (sifted.new, sifted.old, sifted.changed))
    assert new_left + changed <= exactly(new) and old_left <= exactly(old)
    replaced = exactly(row for row in old if row[:2] in {each[:2] for each in changed})
    assert replaced.total() == changed.total() and not replaced & changed
    assert exactly(new) - new_left - changed + replaced == exactly(old) - old_left


OLD = [(n, "", f"row {n}", n / 7) for n in range(20_000)]
MOVED = random.Random(1).sample(OLD, 200)


@pytest.mark.parametrize(
    ("new", "most"),
    [
        pytest.param(OLD, 0, id="unchanged"),
        pytest.param(OLD[7300:], 0, id="the oldest purged"),
        pytest.param(OLD[12_345:] + OLD[:12_345], 1000, id="a scan that starts in the middle"),
        pytest.param([*sorted(set(OLD) - set(MOVED)), *MOVED], 220, id="rows moved to the end"),
    ],
)
def test_little_is_left_of_a_table_that_keeps_its_order(tmp_path, new, most):
    assert rows_in(sift(tmp_path, new, OLD, 1000, key=["a"]).new) <= most


def test_values_of_unlike_types_never_pair_up(tmp_path):
    old = write_parts(tmp_path, [pa.record_batch({"id": [1], "n": [2**53 + 1]})])
    sifted = Sieve(tmp_path, old, ["id"], ["id", "n"], tmp_path).finish([pa.record_batch({"id": [1], "n": [2.0**53]})])
    assert (rows_in(sifted.new), rows_in(sifted.old)) == (1, 1)


def test_keys_that_join_to_the_same_bytes_are_no_pair(tmp_path):
    old = write_parts(tmp_path, [pa.record_batch({"a": ["x\0"], "b": ["y"]})])
    sifted = Sieve(tmp_path, old, ["a", "b"], ["a", "b"], tmp_path).finish(
        [pa.record_batch({"a": ["x"], "b": ["\0y"]})]
    )
    assert (rows_in(sifted.new), rows_in(sifted.old), sifted.changed) == (1, 1, ())
