"""Indexes the inline triples of one question as a KB, in memory."""

import numpy as np
import pyarrow as pa

from graphstore.errors import InputError
from graphstore.format import kb
from graphstore.format.side_tables import InMemoryTables
from graphstore.kb.extraction import Adjacency
from graphstore.kb.lookup import NameIndex
from pipelines.kb.index.adjacency import build_adjacency_table, list_largest_groups, select_categories
from pipelines.kb.index.opening import KbIndex
from pipelines.kb.names.in_memory import build_label_tables
from pipelines.kb.names.tables import build_linking_tables
from pipelines.kb.names.terms import Terms
from pipelines.kb.topics.linking import Linker
from pipelines.readers.records import Record

_SOURCE_NAME = "the question's graph"


def _encode_terms(names: np.ndarray, name_indices: np.ndarray) -> tuple[Terms, np.ndarray]:
    """Return the sorted distinct values of `names[name_indices]`, and each element's index among them."""
    used, inverse = np.unique(name_indices, return_inverse=True)
    ids, codes = np.unique(names[used], return_inverse=True)
    return Terms(pa.array(ids, pa.large_string()), np.zeros(len(ids), bool)), codes[inverse].astype(np.int32)


def index_inline_triples(record: Record, language: str) -> tuple[KbIndex, InMemoryTables]:
    """Return the index of the triples in `record`, and their side tables with labels in `language`."""
    names, triples = np.array(record["own_names"], object), record["own_triples"].reshape(-1, 3)
    triples = triples[(names != "")[triples].all(1)]
    if not len(triples):
        raise InputError(f"{_SOURCE_NAME} holds no triples")
    entity_terms, ends = _encode_terms(names, triples[:, ::2].ravel())
    relation_terms, relations = _encode_terms(names, triples[:, 1])
    heads, relations, tails = np.unique([ends[::2], relations, ends[1::2]], axis=1).copy()
    adjacency_table = build_adjacency_table(heads, relations, tails, len(entity_terms.ids))
    categories = select_categories(list_largest_groups(adjacency_table), np.bincount(relations))["entity"].to_pylist()
    labels = build_label_tables(entity_terms, relation_terms, adjacency_table, language, {}, categories)
    adjacency, name_index = Adjacency(adjacency_table), NameIndex(labels.names)
    linker = Linker(adjacency, name_index, *build_linking_tables(labels.names, labels.is_opaque_id))
    triple_table = pa.table({"head": heads, "relation": relations, "tail": tails})
    tables = InMemoryTables(
        _SOURCE_NAME, {kb.ENTITIES: labels.entities, kb.RELATIONS: labels.relations, kb.TRIPLES: triple_table}
    )
    return KbIndex(adjacency, name_index, linker), tables
