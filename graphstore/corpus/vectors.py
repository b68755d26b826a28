"""The embeddings of a corpus as 8-bit integers, and the search for the nearest ones."""

import functools

import numpy as np
import pyarrow as pa

MAX_EXACT_ROWS = 50_000
"""A larger table is searched by the signs of its vectors first."""
RESCORED_ROWS = 8192
_SAMPLE_ROWS = 512
_BLOCK_ROWS = 1 << 12
_SIMILARITY_DEVIATIONS = 5


def encode_vectors(vectors: np.ndarray) -> pa.RecordBatch:
    """Return the rows of the embedding table for `vectors`. A vector is approximately `vector * scale`."""
    scales = (np.maximum(np.abs(vectors).max(axis=1), 1e-12) / 127).astype(np.float32)
    values = np.rint(vectors / scales[:, None]).astype(np.int8)
    offsets = np.arange(len(vectors) + 1) * vectors.shape[1]
    return pa.record_batch({"vector": pa.LargeListArray.from_arrays(offsets, values.ravel()), "scale": scales})


class VectorIndex:
    """Searches `table`, the rows of `encode_vectors` for one or more paragraphs."""

    def __init__(self, table: pa.RecordBatch) -> None:
        self._scales = table["scale"].to_numpy()
        self._values = table["vector"].flatten().to_numpy().reshape(len(table), -1)
        rows = slice(None, None, -(-len(table) // _SAMPLE_ROWS))
        sample = self._values[rows] * self._scales[rows, None]
        self._mean = sample.mean(axis=0)
        # The mean distance from the center is the unit, because models differ in how much of the sphere they use.
        self._unit = max(float(np.linalg.norm(sample - self._mean, axis=1).mean()), 1e-6)
        self._sample = (sample - self._mean) / self._unit

    def get_vectors(self, paragraph_ids: np.ndarray) -> np.ndarray:
        """Return the vectors of `paragraph_ids`, centered and scaled so that their mean length is about 1."""
        return (self._values[paragraph_ids] * self._scales[paragraph_ids, None] - self._mean) / self._unit

    def standardize(self, query: np.ndarray) -> np.ndarray:
        """Scale `query` so that its product with a result of `get_vectors` is 1 at 5 standard deviations."""
        return query / (_SIMILARITY_DEVIATIONS * max(float(np.vecdot(self._sample, query).std()), 1e-3))

    @functools.cached_property
    def _sign_codes(self) -> np.ndarray:
        """One bit for each dimension of each centered vector. They are derived in memory, so no index is stored."""
        blocks = (slice(start, start + _BLOCK_ROWS) for start in range(0, len(self._values), _BLOCK_ROWS))
        return np.concatenate(
            [np.packbits(self._values[rows] * self._scales[rows, None] > self._mean, axis=1) for rows in blocks]
        )

    @functools.cached_property
    def _float_values(self) -> np.ndarray:
        return self._values.astype(np.float32)

    def search(self, query: np.ndarray, count: int) -> np.ndarray:
        """Return the ids of up to `count` paragraphs, by descending product with `query` and then ascending id."""
        if len(self._values) <= MAX_EXACT_ROWS:
            ids, values = np.arange(len(self._values)), self._float_values
        else:
            import faiss

            # The mean is common to all paragraphs, so the query's component along it does not rank them.
            direction = query - self._mean * (query @ self._mean) / max(self._mean @ self._mean, 1e-9)
            ids = faiss.knn_hamming(np.packbits(direction > 0)[None], self._sign_codes, RESCORED_ROWS)[1][0]
            values = self._values[ids := np.sort(ids[ids >= 0])].astype(np.float32)
        # Unlike a matrix product, `vecdot` sums in the same order for any thread count.
        scores = np.vecdot(values, query) * self._scales[ids]
        best = np.flatnonzero(scores >= np.partition(scores, -min(count, len(ids)))[-min(count, len(ids))])
        return ids[best[np.argsort(-scores[best], kind="stable")[:count]]]
