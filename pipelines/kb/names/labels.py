"""Labelling the relations of a KB, and then any range of its entities."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.kb.lookup import NameMetadata
from pipelines.kb.names import rdf_labels, wikibase
from pipelines.kb.names.graph import KbGraph
from pipelines.kb.names.tables import UNCONDITIONAL, Rank, RankedNames, extract_schema_stems, group_names
from pipelines.kb.names.terms import (
    CLASS_RELATIONS,
    NAMING_RELATIONS,
    Terms,
    match_relation_names,
    match_same_as_relations,
)

ENTITY_SCHEMA = pa.schema(dict.fromkeys(("id", "label", "type"), pa.large_string()))
_TYPES = ("entity", "literal", "blank")
_MIN_DISTINCT_FRACTION = 0.8
"""A relation provides aliases only if its values are mostly distinct. `title` may be a job title."""
_MAX_CLASSES = 10_000
"""If "type" has more values, they are not class names."""


class RelationRoles(NamedTuple):
    """The meaning of each relation for the names of entities. Each array has shape [relation_count]."""

    label_ranks: np.ndarray
    """The precedence of a relation that gives labels, or -1."""
    is_alias: np.ndarray
    is_naming: np.ndarray
    """Whether the relation gives aliases, provided that its values are mostly distinct."""
    is_same_as: np.ndarray
    is_page: np.ndarray
    is_class: np.ndarray

    @property
    def gives_names(self) -> np.ndarray:
        return (self.label_ranks >= 0) | self.is_alias | self.is_naming


def label_relations(graph: KbGraph, relations: Terms, language: str) -> tuple[pa.Table, RelationRoles]:
    """Return the `id` and `label` of `relations`, which are all those of `graph`, and their roles."""
    ids, labels = relations.ids, rdf_labels.derive_labels(relations)
    label_ranks = rdf_labels.rank_label_relations(ids)
    if (is_label := label_ranks >= 0).any():
        for entities in (wikibase.find_property_entities(graph, ids), graph.find_entities(ids)):
            is_found = entities >= 0
            stated = rdf_labels.read_stated_names(graph, entities[is_found], is_label, label_ranks, language).labels
            labels = pc.coalesce(stated.take(pa.array(np.cumsum(is_found) - 1, mask=~is_found)), labels)
    # `p:P31` is labelled "instance of" too, but its objects are statement nodes: they are not classes or aliases.
    direct_labels = pc.if_else(wikibase.mask_statement_predicates(ids), "", labels).to_pylist()
    is_alias = np.asarray(pc.equal(ids, rdf_labels.ALIAS_RELATION))
    roles = RelationRoles(
        label_ranks,
        is_alias,
        match_relation_names(direct_labels, NAMING_RELATIONS) & ~is_alias,
        match_same_as_relations(direct_labels),
        wikibase.mask_page_relations(ids),
        match_relation_names(direct_labels, CLASS_RELATIONS),
    )
    return pa.table({"id": ids, "label": labels}), roles


class LabelStatistics(TypedDict):
    """What a range of entities contributes to the decisions that depend on the whole KB."""

    value_counts: list[list[int]]
    """For each naming relation, the number of its distinct values that are text, and the number of their triples."""
    class_count: int
    categories: list[int]
    """The categories that are not classes."""


class LabelledEntities(NamedTuple):
    table: pa.RecordBatch
    is_opaque_id: np.ndarray
    """Marks the ids that questions do not contain: absolute IRIs, and those of literals and blank nodes."""
    extra_names: pa.RecordBatch
    """The names besides the ids, from `group_names`."""
    class_labels: pa.Array
    statistics: LabelStatistics


def _list_local_names(derived: pa.Array, indices: np.ndarray, is_labelled: np.ndarray, start: int) -> list[RankedNames]:
    """Return the local names of labelled IRIs, and all local names with underscores replaced by spaces.

    `derived` and `is_labelled` describe the entities from `start` on, of which those at `indices` are IRIs.
    """
    labelled, underscored = indices[is_labelled[indices]], indices[pc.match_substring(derived.take(indices), "_")]
    spaced = pc.utf8_trim_whitespace(pc.replace_substring(derived.take(underscored), "_", " "))
    return [
        RankedNames(derived.take(labelled), labelled + start, Rank.LOCAL_NAME),
        RankedNames(spaced, underscored + start, Rank.LOCAL_NAME),
    ]


def _select_aliases(stated: rdf_labels.StatedNames, roles: RelationRoles, start: int) -> RankedNames:
    rows, relations, _ = stated.edges
    is_certain = stated.is_label | stated.is_text & roles.is_alias[relations]
    mask = is_certain | stated.is_text & roles.is_naming[relations]
    conditions = np.where(is_certain, UNCONDITIONAL, relations)
    return RankedNames(stated.texts.filter(mask), rows[mask] + start, Rank.ALIAS, conditions[mask])


def _find_duplicates(graph: KbGraph, roles: RelationRoles, entities: range) -> np.ndarray:
    """Return those of `entities` that stand for another entity, and whose names therefore rank lower."""
    objects = graph.list_edges(entities, roles.is_same_as, incoming=True)
    # Between two Wikibase entities, the object of `sameAs` is the target of a redirect, and so the canonical one.
    is_redirect = wikibase.mask_entities(graph, objects.rows + entities.start)
    is_redirect[is_redirect] = wikibase.mask_entities(graph, objects.neighbours[is_redirect])
    is_duplicate = np.zeros(len(entities), bool)
    is_duplicate[objects.rows[~is_redirect]] = True
    is_duplicate[graph.list_edges(entities, roles.is_same_as).rows] = False
    pages = graph.list_edges(entities, roles.is_page)
    is_duplicate[pages.rows[wikibase.mask_entities(graph, pages.neighbours)]] = True
    return np.flatnonzero(is_duplicate) + entities.start


def _count_values(graph: KbGraph, roles: RelationRoles, entities: range, is_text: np.ndarray) -> list[list[int]]:
    rows, relations, _ = graph.list_edges(entities, roles.is_naming, incoming=True)
    is_first = (np.diff(rows, prepend=-1) | np.diff(relations, prepend=-1)) != 0
    masks = is_text[rows] & is_first, is_text[rows]
    counts = [np.bincount(relations[mask], minlength=len(roles.is_naming)) for mask in masks]
    return np.column_stack(counts)[roles.is_naming].tolist()


def label_entities(
    graph: KbGraph, roles: RelationRoles, terms: Terms, start: int, language: str, categories: Sequence[int]
) -> LabelledEntities:
    """Label a range of the entities of `graph`, and collect their names.

    Args:
        graph: The whole KB.
        roles: The roles of its relations.
        terms: The entities from the index `start` on.
        start: The index of the first entity.
        language: The preferred language of labels.
        categories: The entities of the whole KB that are values of low-cardinality relations.
    """
    ids, entities = terms.ids, range(start, start + len(terms.ids))
    is_literal, is_blank = (rdf_labels.mask_prefixed(terms, prefix) for prefix in ('"', "_:"))
    derived = rdf_labels.derive_labels(terms)
    stated = rdf_labels.read_stated_names(graph, entities, roles.gives_names, roles.label_ranks, language)
    labels = pc.coalesce(stated.labels, derived) if stated.is_label.any() else derived
    is_relabelled = np.zeros(len(ids), bool) if labels is ids else np.asarray(pc.not_equal(ids, labels))

    iris = np.flatnonzero(terms.from_rdf & ~is_literal & ~is_blank)
    # A labelled IRI such as `orders:10248` has no local name.
    iris = iris[~(np.asarray(pc.and_(pc.equal(derived, ids), pc.match_substring(ids, ":"))) & is_relabelled)[iris]]
    groups = _list_local_names(derived, iris, np.asarray(stated.labels.is_valid()), start)
    groups.append(_select_aliases(stated, roles, start))
    for rank, mask in ((Rank.LABEL, is_relabelled & ~is_literal), (Rank.LITERAL, is_relabelled & is_literal)):
        groups.append(RankedNames(labels.filter(mask), np.flatnonzero(mask) + start, rank))

    is_opaque_id = is_blank | is_relabelled & is_literal
    undecided = np.flatnonzero(is_relabelled & ~is_opaque_id)
    is_opaque_id[undecided] = np.asarray(pc.match_substring_regex(ids.take(undecided), '^"|[:/#%]'))
    is_class = np.zeros(len(ids), bool)
    is_class[graph.list_edges(entities, roles.is_class, incoming=True).rows] = True
    statistics = LabelStatistics(
        value_counts=_count_values(graph, roles, entities, is_literal | ~terms.from_rdf),
        class_count=int(is_class.sum()),
        categories=[entity for entity in categories if entity in entities and not is_class[entity - start]],
    )
    types = pa.array(_TYPES, pa.large_string()).take(is_literal + np.int8(2) * is_blank)
    return LabelledEntities(
        pa.record_batch([ids, labels, types], ENTITY_SCHEMA),
        is_opaque_id,
        group_names(groups, _find_duplicates(graph, roles, entities)),
        labels.take(np.flatnonzero(is_class)[:_MAX_CLASSES]),
        statistics,
    )


def select_alias_relations(roles: RelationRoles, statistics: Sequence[LabelStatistics]) -> list[int]:
    """Return the naming relations that provide aliases, given the `statistics` of all entities."""
    distinct_counts, counts = np.sum([part["value_counts"] for part in statistics], axis=0).reshape(-1, 2).T
    return np.flatnonzero(roles.is_naming)[distinct_counts >= _MIN_DISTINCT_FRACTION * counts - 1].tolist()


def build_metadata(
    relation_labels: Iterable[str],
    class_labels: Iterable[pa.Array | pa.ChunkedArray],
    statistics: Sequence[LabelStatistics],
    prefixes: Mapping[str, Sequence[str]],
) -> NameMetadata:
    """Return the metadata of the name table. `class_labels` and `statistics` have an element for each entity range."""
    if sum(part["class_count"] for part in statistics) > _MAX_CLASSES:
        class_labels = ()
    stems = extract_schema_stems(relation_labels, (label for labels in class_labels for label in labels.to_pylist()))
    categories = sorted({entity for part in statistics for entity in part["categories"]})
    return {"categories": categories, "prefixes": prefixes, "wording": stems}
