"""The keys by which `--split` keeps the questions of a passage together, however the passage is formatted."""

import functools
from collections.abc import Iterator

import pyarrow as pa

from graphstore.io.storage import hash_json
from pipelines.build.split_groups import SplitKeys, normalize_text


def get_split_keys(questions: pa.Table) -> Iterator[SplitKeys]:
    hash_passage = functools.cache(lambda passage: hash_json(normalize_text(passage)))
    for group, passage in zip(questions["group"].to_pylist(), questions["passage"].to_pylist(), strict=True):
        yield SplitKeys(group, [hash_passage(passage)] if group else [])
