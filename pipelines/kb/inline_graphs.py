"""Questions with inline triples. Each question searches only its own triples, and all share the name tables."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.arrays import compute_offsets
from graphstore.format.kb import NOT_FOUND
from graphstore.kb.extraction import Adjacency, ExtractionLimits, Subgraphs
from graphstore.kb.lookup import NameIndex, RaggedArray
from pipelines.kb.index.adjacency import build_adjacency_table
from pipelines.kb.index.sorting import deduplicate_rows


def flatten_triples(names: pa.ListArray, triples: pa.ListArray) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Merge the per-question `names` and `triples` (three indices into `names` each), dropping blank names.

    Return the distinct names, the question index of each triple [triple_count], and the triples as indices into the
    distinct names [3, triple_count].
    """
    encoded = names.flatten().dictionary_encode()
    name_counts, sizes = (lists.value_lengths().fill_null(0).to_numpy() for lists in (names, triples))
    question_indices = np.repeat(np.arange(len(triples), dtype=np.int32), sizes // 3)
    flat_indices = triples.flatten().to_numpy().reshape(-1, 3).T + compute_offsets(name_counts)[question_indices]
    name_indices = encoded.indices.to_numpy()[flat_indices]
    is_complete = (name_indices != encoded.dictionary.index("").as_py()).all(0)
    return encoded.dictionary, question_indices[is_complete], name_indices[:, is_complete]


class InlineGraphs:
    """The disjoint union of a batch's inline graphs. A node is a (question, entity) pair."""

    def __init__(self, questions: pa.RecordBatch, names: NameIndex, relation_ids: pa.Array) -> None:
        spellings, question_indices, (heads, relations, tails) = flatten_triples(
            questions["own_names"], questions["own_triples"]
        )
        entities = names.look_up(pa.ListArray.from_arrays([0, len(spellings)], spellings)).resolve_topics().values
        relations = pc.index_in(spellings, relation_ids).fill_null(0).to_numpy()[relations]
        node_keys = np.tile(question_indices.astype(np.int64), 2) << 32 | entities[np.concatenate([heads, tails])]
        self._keys, nodes = np.unique(node_keys, return_inverse=True)
        heads, tails = np.split(nodes.astype(np.int32), 2)
        heads, relations, tails = deduplicate_rows(heads, relations, tails)
        # One extra, isolated node represents every entity that is absent from a question's triples.
        self._absent_node, self._question_indices = len(self._keys), np.arange(len(questions))
        self._adjacency = Adjacency(build_adjacency_table(heads, relations, tails, self._absent_node + 1))

    def _to_nodes(self, entities: RaggedArray) -> RaggedArray:
        question_indices = np.repeat(self._question_indices, np.diff(entities.offsets))
        query_keys = question_indices << 32 | entities.values
        indices = self._keys.searchsorted(query_keys)
        is_present = (np.append(self._keys, 0)[indices] == query_keys) & (indices < self._absent_node)
        return RaggedArray(entities.offsets, np.where(is_present, indices, self._absent_node).astype(np.int32))

    def select_questions(self, row_mask: np.ndarray) -> None:
        """Restrict later calls to the questions that `row_mask` selects."""
        self._question_indices = self._question_indices[row_mask]

    def mark_absent(self, entities: RaggedArray) -> np.ndarray:
        """Return a mask over `entities.values` of those that are not in their question's triples."""
        return self._to_nodes(entities).values == self._absent_node

    def extract(self, topics: RaggedArray, targets: RaggedArray, limits: ExtractionLimits) -> Subgraphs:
        """Like `Adjacency.extract`, within each question's own triples."""
        graphs = self._adjacency.extract(self._to_nodes(topics), self._to_nodes(targets), limits)
        entities = np.append(self._keys & 0xFFFFFFFF, NOT_FOUND).astype(np.int32)
        return graphs._replace(nodes=entities[graphs.nodes[: graphs.node_offsets[-1]]])
