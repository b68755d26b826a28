"""A split as a map-style PyTorch data set, for any sampler and any number of workers."""

import contextlib
import operator
import os
import tempfile
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch.nn.utils.rnn import pad_sequence

type Row = dict[str, Any]
"""Values by column name. The task's schema determines their types."""


def _delete_if_owner(path: str, owner_pid: int) -> None:
    if os.getpid() == owner_pid:  # A forked worker inherits the finaliser.
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)


def _create_cell_reader(column: pa.Array) -> Callable[[int], object]:
    """Return a function from a row index to its value in `column`. Numeric lists become tensors."""
    value_type = getattr(column.type, "value_type", pa.null())
    if not (pa.types.is_integer(value_type) or pa.types.is_floating(value_type)):
        return lambda row_index: column[row_index].as_py()
    offsets, values = column.offsets.to_numpy(), column.values.to_numpy()
    # Indexing needs int64, and narrow integers overflow silently.
    dtype = np.int64 if pa.types.is_integer(value_type) else np.float64
    return lambda row_index: torch.from_numpy(values[offsets[row_index] : offsets[row_index + 1]].astype(dtype))


class RowDataset(torch.utils.data.Dataset[Row]):
    """The rows of `batches`, with numeric lists as tensors and other columns as Python values.

    Parquet decodes a whole row group to read one row, so the split is decoded once into a temporary Arrow file that
    every worker memory-maps.
    """

    def __init__(self, batches: pa.RecordBatchReader) -> None:
        descriptor, self._path = tempfile.mkstemp(prefix="hopgraph-", suffix=".arrow")
        os.close(descriptor)
        weakref.finalize(self, _delete_if_owner, self._path, os.getpid())
        row_counts = [0]
        with pa.OSFile(self._path, "wb") as sink, pa.ipc.new_file(sink, batches.schema) as writer:
            for batch in batches:
                writer.write(batch)
                row_counts.append(batch.num_rows)
        self.__setstate__((self._path, np.cumsum(row_counts)))

    def __getstate__(self) -> tuple[str, np.ndarray]:
        return self._path, self._batch_offsets

    def __setstate__(self, state: tuple[str, np.ndarray]) -> None:
        self._path, self._batch_offsets = state
        self._file = pa.ipc.open_file(pa.memory_map(self._path))
        self._cell_readers: dict[int, dict[str, Callable[[int], object]]] = {}  # Zero-copy views of the file.

    def __len__(self) -> int:
        return int(self._batch_offsets[-1])

    def __getitem__(self, index: int) -> Row:
        row_index = range(len(self))[operator.index(index)]
        batch_index = int(self._batch_offsets.searchsorted(row_index, side="right")) - 1
        if batch_index not in self._cell_readers:
            batch = self._file.get_batch(batch_index)
            self._cell_readers[batch_index] = dict(
                zip(batch.schema.names, map(_create_cell_reader, batch.columns), strict=True)
            )
        row_index -= int(self._batch_offsets[batch_index])
        return {name: read_cell(row_index) for name, read_cell in self._cell_readers[batch_index].items()}

    @staticmethod
    def collate(items: Sequence[Row]) -> Row:
        """Zero-pad the tensors of `items` to [batch_size, max_length], adding `NAME_lengths`. List other values."""
        batch: Row = {}
        for name, first_value in items[0].items():
            values = batch[name] = [item[name] for item in items]
            if isinstance(first_value, torch.Tensor):
                batch[name] = pad_sequence(values, batch_first=True)
                batch[f"{name}_lengths"] = torch.tensor([len(value) for value in values])
        return batch
