"""Selects the training rows and the validation rows, which select the checkpoint. The test split is never read."""

import hashlib

import numpy as np

from graphstore.errors import InputError
from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from trainers.registry import get_scoring

_HELD_OUT_FRACTION = 0.1
_TARGET_REAL_FRACTION, _MAX_REPEATS = 0.1, 30


def _select_labelled_rows(dataset: Dataset, split: str) -> SplitReader:
    reader = SplitReader.open(dataset, split)
    if dataset.splits[split]["labelled"] == len(reader):
        return reader
    return reader.select(np.concatenate([rows["answers"].is_valid() for rows in reader.read_row_groups(["answers"])]))


def _sample_groups(reader: SplitReader, column: str, row_count: int, seed: int) -> np.ndarray:
    """Return a mask of about `row_count` rows that selects all or none of the rows with each value of `column`."""
    salt = str(seed).encode()
    hashes = (
        hashlib.blake2b(value.encode(), digest_size=8, salt=salt).digest()
        for rows in reader.read_row_groups([column])
        for value in rows[column].to_pylist()
    )
    keys = np.fromiter((int.from_bytes(digest) for digest in hashes), np.uint64, len(reader))
    return keys <= np.partition(keys, row_count - 1)[row_count - 1]


def has_dev(dataset: Dataset) -> bool:
    return bool(dataset.splits.get("dev", {}).get("labelled"))


def _find_rare_real_rows(dataset: Dataset, train: SplitReader) -> np.ndarray | None:
    """Return a mask of the non-synthetic rows of `train`, or None unless they are a small minority."""
    if not dataset.manifest["options"].get("generate"):
        return None
    real_mask = ~np.concatenate([rows["synthetic"] for rows in train.read_row_groups(["synthetic"])])
    return real_mask if 0 < real_mask.mean() <= _TARGET_REAL_FRACTION else None


def _sample_held_out_rows(train: SplitReader, column: str, dev_rows: int, seed: int) -> np.ndarray:
    row_count = min(dev_rows, int(len(train) * _HELD_OUT_FRACTION))
    held_out_mask = _sample_groups(train, column, row_count, seed) if row_count else np.ones(len(train), bool)
    # If no rows can be spared, none is held out, and the last checkpoint counts as the best.
    return ~held_out_mask if held_out_mask.all() else held_out_mask


def select_train_and_dev(dataset: Dataset, dev_rows: int, seed: int) -> tuple[SplitReader, SplitReader]:
    """Return readers of the labelled training rows of `dataset` and of about `dev_rows` validation rows.

    Without a labelled dev split, validation rows are held out of train. `seed` determines the sample.
    """
    train = _select_labelled_rows(dataset, "train")
    if not len(train):
        summary = dataset.splits["train"]
        cause = "none has answers" if summary["rows"] else f"all {summary['rejected']} were rejected"
        raise InputError(f"{dataset.root} has no question to train on: {cause}")
    column, real_mask = get_scoring(dataset.task).split_group_column, _find_rare_real_rows(dataset, train)
    oversampled = []
    if real_mask is not None:
        # A real question may be the only example of its phrasing, so all are oversampled and none is held out.
        oversampled = [train.select(real_mask)] * min(int(_TARGET_REAL_FRACTION / real_mask.mean()), _MAX_REPEATS)
        train = train.select(~real_mask)
    if has_dev(dataset):
        dev = _select_labelled_rows(dataset, "dev")
        dev = dev.select(_sample_groups(dev, column, min(dev_rows, len(dev)), seed))
    else:
        held_out_mask = _sample_held_out_rows(train, column, dev_rows, seed)
        train, dev = train.select(~held_out_mask), train.select(held_out_mask)
    return SplitReader.concatenate([train, *oversampled]), dev
