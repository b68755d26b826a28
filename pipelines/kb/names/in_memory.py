"""The label tables and the name table of a KB that is held in memory, as one range of entities."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from pipelines.kb.names.graph import KbGraph
from pipelines.kb.names.labels import build_metadata, label_entities, label_relations, select_alias_relations
from pipelines.kb.names.tables import build_name_table, set_schema_metadata
from pipelines.kb.names.terms import Terms


class LabelTables(NamedTuple):
    entities: pa.Table
    relations: pa.Table
    names: pa.RecordBatch
    is_opaque_id: np.ndarray


def build_label_tables(
    entities: Terms,
    relations: Terms,
    adjacency: pa.RecordBatch,
    language: str,
    prefixes: Mapping[str, Sequence[str]],
    categories: Sequence[int] = (),
) -> LabelTables:
    """Label `entities` and `relations` from the edges in `adjacency`, preferring `language`, and build the name table.

    `prefixes` maps each RDF prefix to its namespaces. They and the `categories` are stored for lookups.
    """
    graph = KbGraph(entities.to_table, lambda: adjacency)
    relation_table, roles = label_relations(graph, relations, language)
    table, is_opaque_id, extra_names, classes, statistics = label_entities(
        graph, roles, entities, 0, language, categories
    )
    alias_relations = select_alias_relations(roles, [statistics])
    names = build_name_table(entities.ids, np.arange(len(table)), pa.table(extra_names), alias_relations)
    metadata = build_metadata(relation_table["label"].to_pylist(), [classes], [statistics], prefixes)
    return LabelTables(pa.table(table), relation_table, set_schema_metadata(names, metadata), is_opaque_id)
