import itertools

import numpy as np
import pyarrow as pa
import pytest

from graphstore.diff.hashing import hash_values


@pytest.mark.parametrize(
    ("values", "data_type", "wide_type"),
    [
        ([None, *("".join(s) for n in range(11) for s in itertools.product("\0é", repeat=n))], pa.string(), None),
        ([None, 0, 1, -1], pa.int8(), pa.int64()),
        ([None, float("nan"), 0.0, 1.0, -1.0, 2.0], pa.float32(), pa.float64()),
        ([None, [], [[]], [[], []], [["a"], []], [[], ["a"]], [["a", "b"]], [["b", "a"]], [["ab"]]], None, None),
        ([[], [0], [0, 0], [0, 1], [1, 0]], pa.list_(pa.int8()), pa.large_list(pa.int32())),
        ([{"a": 0, "b": 1}, {"a": 1, "b": 0}, {"a": 1, "b": None}], None, None),
    ],
)
def test_hashes_are_distinct_and_independent_of_width_and_slicing(values, data_type, wide_type):
    array = pa.array(values, data_type)
    hashes = hash_values(array).tolist()
    assert len(set(hashes)) == len(values)
    wide_type = pa.large_string() if data_type == pa.string() else wide_type
    assert hash_values(pa.array(values[::-1], wide_type)).tolist() == hashes[::-1]
    assert hash_values(array[2:]).tolist() == hashes[2:]


def test_all_nans_have_one_hash():
    assert len(set(hash_values(pa.array(np.array([np.nan, -np.nan]))).tolist())) == 1
