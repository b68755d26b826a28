import numpy as np
import pyarrow as pa
import pytest

from pipelines.kb.index import sorting
from pipelines.kb.index.sorting import argsort_rows, mark_run_starts


@pytest.mark.parametrize("seed", range(12))
def test_argsort_rows_and_run_starts_match_python(seed):
    rng = np.random.default_rng(seed)
    columns = rng.choice([0, 1, 7, 2**31 - 1], (1 + seed % 3, 40 * seed)).astype(np.int32)
    columns >>= rng.choice([0, 12, 30], (len(columns), 1)).astype(np.int32)  # Narrow columns share a key.
    rows = list(zip(*columns, strict=True))
    expected = sorted(range(len(rows)), key=rows.__getitem__)
    order = argsort_rows(*columns)
    assert order.tolist() == expected
    assert order[mark_run_starts(order, *columns)].tolist() == [rows.index(row) for row in sorted(set(rows))]


@pytest.mark.parametrize("count", [0, 1, 9, 40, 3000])
def test_deduplicate_names_matches_python(count):
    rng = np.random.default_rng(count)
    names = ["".join(rng.choice(list("aBé\U0001f600"), rng.integers(4))) for _ in range(count)]
    distinct, inverse = sorting.deduplicate_names(pa.chunked_array([names[:2], [], names[2:]], pa.large_string()))
    assert distinct.to_pylist() == sorted(set(names)) and distinct.take(inverse).to_pylist() == names
