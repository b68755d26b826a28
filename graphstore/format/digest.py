"""Hashes of logical content, which do not depend on encoding, chunking or the version of pyarrow."""

import hashlib
from collections import defaultdict

import numpy as np
import pyarrow as pa

from graphstore.arrays import get_offsets
from graphstore.io.storage import hash_json


class ContentDigest:
    """A hash of record batches that is independent of batch boundaries.

    The null mask, the lengths and the values of each column are hashed as separate streams.
    """

    def __init__(self) -> None:
        self._streams: dict[str, hashlib._Hash] = defaultdict(hashlib.sha256)

    def update(self, batch: pa.RecordBatch) -> None:
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            self._update_column(name, column, nullable=batch.schema.field(name).nullable)

    def _update_column(self, name: str, array: pa.Array, nullable: bool) -> None:
        if nullable and len(array):
            self._streams[f"{name}/null"].update(array.is_null().to_numpy(zero_copy_only=False))
            array = array.drop_null()
        if not len(array):
            return
        if pa.types.is_struct(array.type):
            for field, child in zip(array.type, array.flatten(), strict=True):
                self._update_column(f"{name}/{field.name}", child, field.nullable)
            return
        is_text = pa.types.is_string(array.type) or pa.types.is_large_string(array.type)
        if not is_text and not pa.types.is_nested(array.type):
            self._streams[name].update(array.to_numpy(zero_copy_only=False))
            return
        offsets = get_offsets(array)
        self._streams[f"{name}/length"].update(np.diff(offsets).astype("<i8"))
        if is_text:
            self._streams[name].update(memoryview(array.buffers()[2] or b"")[offsets[0] : offsets[-1]])
        else:
            self._update_column(f"{name}/item", array.flatten(), array.type.value_field.nullable)

    def hexdigest(self) -> str:
        return hash_json({name: stream.hexdigest() for name, stream in self._streams.items()})
