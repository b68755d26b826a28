"""Aligning the plain names of tables with RDF terms, for a KB that has both. Only a unique match aligns."""

from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.kb.lookup import AMBIGUOUS, NameIndex
from pipelines.kb.names.rdf_labels import derive_labels
from pipelines.kb.names.tables import Rank, RankedNames, build_name_table, group_names, set_schema_metadata
from pipelines.kb.names.terms import Terms


def build_relation_name_table(relations: pa.Table, prefixes: Mapping[str, Sequence[str]]) -> pa.RecordBatch:
    """Build a name table from the `id` and `label` of RDF `relations`, in which `prefixes` expand prefixed names."""
    ids, labels = (column.combine_chunks() for column in relations.columns)
    indices, local_names = np.arange(len(ids)), derive_labels(Terms(ids, np.ones(len(ids), bool)))
    groups = [RankedNames(labels, indices, Rank.LABEL), RankedNames(local_names, indices, Rank.LOCAL_NAME)]
    names = build_name_table(ids, indices, pa.table(group_names(groups)))
    return set_schema_metadata(names, {"categories": [], "prefixes": prefixes, "wording": []})


def align_entity_names(plain_names: pa.Array, names: NameIndex, ids: pa.Array) -> tuple[pa.Array, dict[str, list[str]]]:
    """Replace each of `plain_names` that has a unique match in `names` by that term's element of `ids`.

    Also return the ambiguous names, which stay unchanged, each with up to 5 candidate ids.
    """
    candidates = names.look_up(pa.ListArray.from_arrays([0, len(plain_names)], plain_names))
    entities = candidates.resolve_topics().values
    is_matched = pa.array(entities >= 0)
    ambiguous = {
        plain_names[index].as_py(): ids.take(candidates.list_best_entities(index)[:5]).to_pylist()
        for index in np.flatnonzero(entities == AMBIGUOUS).tolist()
    }
    return pc.replace_with_mask(plain_names, is_matched, ids.take(entities[entities >= 0])), ambiguous
