"""Looking up entities by name."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.arrays import compute_offsets, concatenate_ranges, get_offsets
from graphstore.compiled import compile_kernel
from graphstore.errors import InputError
from graphstore.format.kb import NOT_FOUND
from graphstore.kb.normalization import normalize_names
from graphstore.kb.strings import get_string_buffers

AMBIGUOUS = -2
MAX_CANDIDATES = 2**31 - 1
"""`EntityCandidates` has 32-bit offsets."""
_BLOCK_SIZE = 1 << 10


class NameMetadata(TypedDict):
    """The small KB-wide values that lookups need, which are stored in the schema of the name table."""

    categories: list[int]
    prefixes: Mapping[str, Sequence[str]]
    """The namespaces of each RDF prefix."""
    wording: list[str]
    """The word stems by which a question refers to relations and classes."""


class RaggedArray(NamedTuple):
    """A list of integers per row. Row `i` is `values[offsets[i] : offsets[i + 1]]`."""

    offsets: np.ndarray
    values: np.ndarray

    def count_marked(self, mask: np.ndarray) -> np.ndarray:
        """Count the true elements of `mask` [value_count] in each row."""
        return np.diff(np.concatenate([[0], np.cumsum(mask)])[self.offsets])

    def expand_row_mask(self, row_mask: np.ndarray) -> np.ndarray:
        """Expand the boolean `row_mask` [row_count] to a mask over `values` [value_count]."""
        return np.repeat(row_mask, np.diff(self.offsets))

    def filter_by_mask(self, row_mask: np.ndarray) -> RaggedArray:
        return RaggedArray(
            compute_offsets(np.diff(self.offsets)[row_mask]), self.values[self.expand_row_mask(row_mask)]
        )


@dataclass(frozen=True)
class EntityCandidates:
    """A two-level ragged array: the names of each question, and the candidate entities of each name by rank."""

    name_offsets: np.ndarray
    entity_offsets: np.ndarray
    entities: np.ndarray
    ranks: np.ndarray

    @property
    def by_question(self) -> RaggedArray:
        return RaggedArray(self.entity_offsets[self.name_offsets], self.entities)

    def select_best(self, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return, per name, the index in `entities` of its best `allowed` candidate or -1, and whether it is tied."""
        indices = np.append(np.flatnonzero(allowed), [len(allowed)] * 2)
        starts, ends = np.searchsorted(indices, self.entity_offsets[:-1]), self.entity_offsets[1:]
        best, second, ranks = indices[starts], indices[starts + 1], np.append(self.ranks, 0)
        return np.where(best < ends, best, -1), (second < ends) & (ranks[best] == ranks[second])

    def list_best_entities(self, name_index: int) -> list[int]:
        """Return the best-ranked candidates of a name. `name_index` counts the names of all questions."""
        indices = slice(*self.entity_offsets[name_index : name_index + 2])
        return self.entities[indices][self.ranks[indices] == self.ranks[indices][:1]].tolist()

    def resolve_topics(self) -> RaggedArray:
        """Return each name's entity, `NOT_FOUND` or `AMBIGUOUS`."""
        best, tied = self.select_best(np.ones(len(self.entities), bool))
        return RaggedArray(
            self.name_offsets, np.where(tied, AMBIGUOUS, _take_or_not_found(self.entities, best)).astype(np.int32)
        )

    def resolve_answers(self, node_indices: np.ndarray) -> tuple[RaggedArray, np.ndarray, np.ndarray]:
        """Return each name's entity, its node index in the graph, and whether another node is tied with it.

        `node_indices` has the node index of each candidate, or -1. A candidate in the graph takes precedence.
        """
        present, tied = self.select_best(node_indices >= 0)
        best = np.where(present >= 0, present, self.select_best(np.ones(len(node_indices), bool))[0])
        return (
            RaggedArray(self.name_offsets, _take_or_not_found(self.entities, best)),
            _take_or_not_found(node_indices, present),
            tied,
        )


def _take_or_not_found(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return np.append(values, np.int32(NOT_FOUND))[indices]


@compile_kernel
def _search_strings(
    offsets: np.ndarray, data: np.ndarray, query_offsets: np.ndarray, query_data: np.ndarray, rows: np.ndarray
) -> None:
    """Binary search of sorted UTF-8 strings. Write the index of each query that is present to `rows`."""
    for query in range(len(rows)):
        start, length = query_offsets[query], query_offsets[query + 1] - query_offsets[query]
        low, high = 0, len(offsets) - 1
        while low < high:
            middle = (low + high) // 2
            other_length = offsets[middle + 1] - offsets[middle]
            difference = other_length - length
            for i in range(min(length, other_length)):
                if data[offsets[middle] + i] != query_data[start + i]:
                    difference = np.int64(data[offsets[middle] + i]) - np.int64(query_data[start + i])
                    break
            if difference == 0:
                rows[query] = middle
                break
            if difference < 0:
                low = middle + 1
            else:
                high = middle


def search_sorted_names(sorted_names: pa.Array, queries: pa.Array) -> np.ndarray:
    """Return the index in `sorted_names` of each of `queries`, or `NOT_FOUND`."""
    rows = np.full(len(queries), NOT_FOUND, np.int64)
    _search_strings(*get_string_buffers(sorted_names), *get_string_buffers(queries), rows)
    return rows


@compile_kernel
def _find_id_rows(
    offsets: np.ndarray, ranks: np.ndarray, block_entities: np.ndarray, entities: np.ndarray, rows: np.ndarray
) -> None:
    """Replace each of `rows`, the first of a block, by the row of the id of the same element of `entities`."""
    for index in range(len(rows)):
        row, remaining = rows[index], entities[index] - block_entities[rows[index] // _BLOCK_SIZE]
        while remaining or ranks[offsets[row]]:
            remaining -= ranks[offsets[row]] == 0
            row += 1
        rows[index] = row


class NameIndex:
    """Queries on the table of `build_name_table`."""

    def __init__(self, table: pa.RecordBatch) -> None:
        self._names = table["name"]
        self._offsets = get_offsets(table["entities"])
        self._entities, self._ranks = (table[column].values.to_numpy() for column in ("entities", "ranks"))
        self.metadata: NameMetadata = json.loads(table.schema.metadata[b"notes"])

    def _expand_iris(self, name: str) -> list[str]:
        """Return the IRIs that `name` may denote, if it is `<IRI>` or a prefixed name."""
        prefix, colon, local_name = name.partition(":")
        if name.startswith("<") and name.endswith(">"):
            return [name[1:-1]]
        return [namespace + local_name for namespace in self.metadata["prefixes"].get(prefix, ()) if colon]

    def look_up(self, names: pa.ListArray) -> EntityCandidates:
        """Return the candidates of each name in `names`, which has one list per question."""
        flat = names.flatten()
        rows = search_sorted_names(self._names, flat)
        if len(missing := np.flatnonzero(rows < 0)):  # The names of tables are stored normalized.
            rows[missing] = search_sorted_names(self._names, normalize_names(flat.take(missing)))
        if self.metadata["prefixes"] and (rows < 0).any():
            unknown = np.flatnonzero((rows < 0) & np.asarray(pc.match_substring_regex(flat, "^<|:")))
            for index, name in zip(unknown.tolist(), flat.take(unknown).to_pylist(), strict=True):
                iri_rows = search_sorted_names(self._names, pa.array(self._expand_iris(name), pa.string()))
                if (iri_rows >= 0).sum() == 1:
                    rows[index] = iri_rows.max()
        counts = np.where(rows >= 0, self._offsets[rows + 1] - self._offsets[rows], 0)
        if (total := counts.sum(dtype=np.int64)) > MAX_CANDIDATES:
            raise InputError(
                f"the names in one batch of questions fit {total:,} entities, and at most {MAX_CANDIDATES:,} can be "
                "looked up; write ids in place of the names that many entities share"
            )
        indices = concatenate_ranges(self._offsets[rows], counts)
        name_offsets = compute_offsets(names.value_lengths().fill_null(0).to_numpy())
        return EntityCandidates(name_offsets, compute_offsets(counts), self._entities[indices], self._ranks[indices])

    def get_spellings(self, rows: np.ndarray) -> list[str]:
        return self._names.take(rows).to_pylist()

    def get_candidates(self, row: int) -> list[tuple[int, int]]:
        """Return the `(rank, entity)` pairs of the name in `row`, best first."""
        indices = slice(self._offsets[row], self._offsets[row + 1])
        return list(zip(self._ranks[indices].tolist(), self._entities[indices].tolist(), strict=True))

    @functools.cached_property
    def _block_entities(self) -> np.ndarray:
        """The number of ids before each block of rows, and their total. Ids have rank 0, and are in entity order."""
        starts, step = self._offsets[:-1], _BLOCK_SIZE * _BLOCK_SIZE
        masks = (self._ranks[starts[row : row + step]] == 0 for row in range(0, len(starts), step))
        counts = (np.add.reduceat(mask, np.arange(0, len(mask), _BLOCK_SIZE), dtype=np.int64) for mask in masks)
        return np.cumsum(np.concatenate([[0], *counts]))

    def get_ids(self, entities: Sequence[int]) -> list[str]:
        indices = np.array(entities, np.int64)
        if not ((indices >= 0) & (indices < self._block_entities[-1])).all():
            raise IndexError(f"entities must be in range({self._block_entities[-1]})")
        rows = (self._block_entities.searchsorted(indices, "right") - 1) * _BLOCK_SIZE
        _find_id_rows(self._offsets, self._ranks, self._block_entities, indices, rows)
        return self.get_spellings(rows)
