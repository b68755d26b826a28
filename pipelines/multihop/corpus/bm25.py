"""Lucene's BM25 over titles and text. Terms are counted per chunk, and the counts are merged per range of keys.

The weights equal those of bm25s, which can only index a whole corpus in one process.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from graphstore.arrays import concatenate_ranges, get_offsets
from graphstore.text.words import TokenizedTexts
from pipelines.multihop.linking.mentions import is_stop_word

K1, B = 1.5, 0.75
SCORE_BLOCK_SIZE = 1 << 18
"""The number of paragraphs that a query scores at a time, which bounds its memory."""
_MAX_INTERSECTED_POSTINGS = 10_000

type Terms = tuple[np.ndarray, np.ndarray]
"""The keys of the terms of several texts, and the term count of each text."""


def extract_terms(texts: Sequence[str]) -> Terms:
    """Return the terms of `texts`, which are the words that are not stop words."""
    words = TokenizedTexts(texts)
    is_term = ~is_stop_word(words.keys)
    return words.keys[is_term], np.bincount(words.text_of[is_term], minlength=len(texts))


def _compute_idf(document_frequencies: np.ndarray, paragraph_count: int) -> np.ndarray:
    return np.log(1 + (paragraph_count - document_frequencies + 0.5) / (document_frequencies + 0.5)).astype(np.float32)


def _build_postings_batch(keys: np.ndarray, posting_counts: np.ndarray, **columns: np.ndarray) -> pa.RecordBatch:
    offsets = np.append(0, np.cumsum(posting_counts))
    return pa.record_batch(
        {"key": keys} | {name: pa.LargeListArray.from_arrays(offsets, values) for name, values in columns.items()}
    )


def count_terms(term_batches: Iterable[Terms], first_paragraph_id: int) -> pa.RecordBatch:
    """Count the terms in `term_batches`, of consecutive paragraphs whose ids start at `first_paragraph_id`.

    Return one row per term, sorted by key, with lists of paragraph ids, term frequencies and paragraph lengths.
    """
    words, lengths = map(np.concatenate, zip(*term_batches, strict=True))
    keys, terms = np.unique(words, return_inverse=True)
    pairs, counts = np.unique(terms << 32 | np.repeat(np.arange(len(lengths)), lengths), return_counts=True)
    postings = (pairs & 0xFFFFFFFF).astype(np.int32)
    columns = {"counts": counts.astype(np.int32), "lengths": lengths.astype(np.int32)[postings]}
    return _build_postings_batch(keys, np.bincount(pairs >> 32), paragraphs=postings + first_paragraph_id, **columns)


def build_term_parts(
    read_chunks: Callable[[], Iterable[pa.RecordBatch]], paragraph_count: int, token_count: int, part_count: int
) -> Iterator[pa.RecordBatch]:
    """Yield the rows of the term table for one range of keys: sorted keys with their postings and BM25 weights.

    Args:
        read_chunks: Yields the rows in that range of each result of `count_terms`, in the order of the paragraphs.
            It is called once for each part and once before, so that only one chunk is in memory at a time.
        paragraph_count: The number of paragraphs of the whole corpus.
        token_count: The sum of their lengths in terms.
        part_count: The number of batches, which have equal posting counts. A term at a boundary has a row in both.
    """
    chunks = [(chunk["key"].to_numpy().copy(), np.diff(get_offsets(chunk["paragraphs"]))) for chunk in read_chunks()]
    keys, rows = np.unique(np.concatenate([chunk_keys for chunk_keys, _ in chunks]), return_inverse=True)
    chunk_rows = np.split(rows, np.cumsum([len(sizes) for _, sizes in chunks])[:-1])
    document_frequencies = np.zeros(len(keys), np.int64)
    for rows, (_, sizes) in zip(chunk_rows, chunks, strict=True):
        document_frequencies[rows] += sizes
    del chunks
    idf = _compute_idf(document_frequencies, paragraph_count)
    offsets = np.append(0, document_frequencies.cumsum())
    for start, stop in itertools.pairwise(offsets.item(-1) * index // part_count for index in range(part_count + 1)):
        postings, weights = np.empty(stop - start, np.int32), np.empty(stop - start, np.float32)
        write_offsets = offsets[:-1] - start
        for chunk, rows in zip(read_chunks(), chunk_rows, strict=True):
            read_offsets, row_starts = get_offsets(chunk["paragraphs"]), write_offsets[rows]
            write_offsets[rows] += np.diff(read_offsets)
            clipped_starts = row_starts.clip(0, len(postings))
            sizes = write_offsets[rows].clip(0, len(postings)) - clipped_starts
            write_indices = concatenate_ranges(clipped_starts, sizes)
            read_indices = write_indices + np.repeat(read_offsets[:-1] - row_starts, sizes)
            paragraph_ids, counts, lengths = (column.values.to_numpy()[read_indices] for column in chunk.columns[1:])
            counts, lengths = counts.astype(np.float32), lengths.astype(np.float32)
            length_norms = K1 * (1 - B) + K1 * B * paragraph_count / max(token_count, 1) * lengths
            postings[write_indices] = paragraph_ids
            weights[write_indices] = np.repeat(idf[rows], sizes) * counts / (counts + length_norms)
        sizes = np.diff(offsets.clip(start, stop))
        yield _build_postings_batch(keys[sizes > 0], sizes[sizes > 0], paragraphs=postings, weights=weights)


class QueryScores:
    """The BM25 scores of one query, computed on demand from `posting_lists`: sorted paragraph ids and their weights."""

    def __init__(self, posting_lists: Sequence[tuple[np.ndarray, np.ndarray]], paragraph_count: int) -> None:
        self._posting_lists, self._paragraph_count = posting_lists, paragraph_count

    def score_terms(self, paragraph_ids: Sequence[int] | np.ndarray) -> np.ndarray:
        """Return the score of each of `paragraph_ids` for each term, with shape [paragraph_count, term_count]."""
        # With another type than that of the postings, numpy would convert the whole list for each search.
        ids = np.asarray(paragraph_ids, np.int32)
        scores = np.zeros((len(ids), len(self._posting_lists)), np.float32)
        for term, (postings, weights) in enumerate(self._posting_lists):
            if len(postings):
                indices = postings[:-1].searchsorted(ids)
                scores[:, term] = weights[indices] * (postings[indices] == ids)
        return scores

    def select_top_hits(self, max_hits: int) -> dict[int, float]:
        """Return the positive scores of up to `max_hits` paragraph ids, by descending score and then ascending id."""
        block_starts = np.arange(0, self._paragraph_count, SCORE_BLOCK_SIZE).astype(np.int32)
        offsets = [
            [*postings.searchsorted(block_starts).tolist(), len(postings)] for postings, _ in self._posting_lists
        ]
        hits, hit_scores = np.zeros(0, np.int64), np.zeros(0, np.float32)
        for block, start in enumerate(block_starts.tolist()):
            scores = np.zeros(min(SCORE_BLOCK_SIZE, self._paragraph_count - start), np.float32)
            for (postings, weights), block_offsets in zip(self._posting_lists, offsets, strict=True):
                entries = slice(*block_offsets[block : block + 2])
                np.add.at(scores, postings[entries] - start, weights[entries])
            candidates = np.flatnonzero(scores > (hit_scores[-1] if len(hits) == max_hits else 0))
            if len(candidates) > max_hits:
                candidates = candidates[scores[candidates] >= np.partition(scores[candidates], -max_hits)[-max_hits]]
            hits, hit_scores = np.append(hits, candidates + start), np.append(hit_scores, scores[candidates])
            order = np.argsort(-hit_scores, kind="stable")[:max_hits]
            hits, hit_scores = hits[order], hit_scores[order]
        return dict(zip(hits.tolist(), hit_scores.tolist(), strict=True))


class Bm25:
    def __init__(self, table: pa.RecordBatch, paragraph_count: int) -> None:
        self._keys, self._offsets = table["key"].to_numpy(), get_offsets(table["paragraphs"])
        self._paragraph_count = paragraph_count
        self._postings, self._weights = (table[name].values.to_numpy() for name in ("paragraphs", "weights"))

    def _find_entries(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the start and end offsets of the postings of `keys`. A term may have consecutive rows."""
        return self._offsets[self._keys.searchsorted(keys)], self._offsets[self._keys.searchsorted(keys, "right")]

    def compute_idf(self, keys: np.ndarray) -> np.ndarray:
        starts, ends = self._find_entries(keys)
        return _compute_idf(ends - starts, self._paragraph_count)

    def score_keys(self, keys: np.ndarray) -> QueryScores:
        """Return the scores of the paragraphs for the terms with `keys`."""
        entries = map(slice, *(offsets.tolist() for offsets in self._find_entries(keys)), strict=True)
        return QueryScores([(self._postings[entry], self._weights[entry]) for entry in entries], self._paragraph_count)

    def find_paragraphs(self, keys: np.ndarray, max_count: int) -> np.ndarray:
        """Return the sorted ids of the paragraphs with all `keys`, or none if there are more than `max_count`.

        To bound the time, there are also none if each term is in more than `_MAX_INTERSECTED_POSTINGS` paragraphs.
        """
        entries = map(slice, *(offsets.tolist() for offsets in self._find_entries(keys)), strict=True)
        ids, *others = sorted((self._postings[entry] for entry in entries), key=len)
        if len(ids) > _MAX_INTERSECTED_POSTINGS:
            return ids[:0]
        for postings in others:
            ids = ids[postings[postings[:-1].searchsorted(ids)] == ids]
        return ids if len(ids) <= max_count else ids[:0]
