"""Human-readable labels of RDF terms."""

from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.compiled import compile_kernel
from graphstore.kb.strings import get_string_buffers
from pipelines.kb.index.sorting import argsort_rows
from pipelines.kb.names.graph import Edges, EntitySelection, KbGraph
from pipelines.kb.names.terms import Terms

LABEL_RELATIONS = (
    "http://www.w3.org/2000/01/rdf-schema#label",
    "http://www.w3.org/2004/02/skos/core#prefLabel",
    "https://schema.org/name",
    "http://schema.org/name",
    "http://xmlns.com/foaf/0.1/name",
    "http://purl.org/dc/terms/title",
    "http://purl.org/dc/elements/1.1/title",
    "http://www.geonames.org/ontology#name",
    "http://rdf.freebase.com/ns/type.object.name",
)
"""In order of precedence."""
ALIAS_RELATION = "http://www.w3.org/2004/02/skos/core#altLabel"
_QUOTE, _SLASH, _HASH, _COLON = b'"/#:'
_URN = tuple(b"urn:")


def mask_prefixed(terms: Terms, prefix: str) -> np.ndarray:
    """Return a mask of the RDF `terms` that start with `prefix`: `"` for literals, and `_:` for blank nodes."""
    return terms.from_rdf & np.asarray(pc.starts_with(terms.ids, prefix)) if terms.from_rdf.any() else terms.from_rdf


@compile_kernel
def _copy_labels(
    offsets: np.ndarray, data: np.ndarray, from_rdf: np.ndarray, label_offsets: np.ndarray, label_data: np.ndarray
) -> None:
    """Write the substring of each id that `derive_labels` describes to `label_offsets` and `label_data`."""
    for row in range(len(from_rdf)):
        term = data[offsets[row] : offsets[row + 1]]
        start, end = 0, len(term)
        if from_rdf[row] and end and term[0] == _QUOTE:
            while term[end - 1] != _QUOTE:
                end -= 1
            start, end = 1, end - 1
        elif from_rdf[row]:
            while end and term[end - 1] in (_SLASH, _HASH):
                end -= 1
            start = end
            while start and term[start - 1] not in (_SLASH, _HASH):
                start -= 1
            if not start and end > len(_URN) and (term[0], term[1], term[2], term[3]) == _URN:
                for index in range(len(_URN), end - 1):
                    if term[index] == _COLON:
                        start = index + 1
        if not 0 < start <= end:
            start, end = 0, len(term)
        label_offsets[row + 1] = label_offsets[row] + end - start
        for index in range(end - start):
            label_data[label_offsets[row] + index] = term[start + index]


def derive_labels(terms: Terms) -> pa.Array:
    """Derive a label from each of `terms`: a literal's text, an IRI's local name, or a non-RDF name unchanged.

    A local name is the last non-empty segment after a `/` or `#`, or in a URN without those, after a `:`.
    """
    if not terms.from_rdf.any():
        return terms.ids
    offsets, data = get_string_buffers(terms.ids)
    buffers = np.zeros(len(offsets), np.int64), np.empty(offsets[-1] - offsets[0], np.uint8)
    _copy_labels(offsets, data, terms.from_rdf.copy(), *buffers)
    labels = pa.LargeStringArray.from_buffers(len(terms.ids), *map(pa.py_buffer, buffers))
    is_escaped = terms.from_rdf & ~mask_prefixed(terms, '"')
    is_escaped[is_escaped] = pc.match_substring(labels.filter(is_escaped), "%").to_numpy(zero_copy_only=False)
    if not is_escaped.any():
        return labels
    unescaped = pa.array(map(unquote, labels.filter(is_escaped).to_pylist()), pa.large_string())
    return pc.replace_with_mask(labels, pa.array(is_escaped), unescaped)


def _rank_languages(literal_ids: pa.Array, language: str) -> np.ndarray:
    """Return the rank of each literal's language tag in the fallback order of `language`; 0 is best.

    For `de-ch` the order is `de-ch`, `de`, other `de-*`, no tag, `mul` (all languages), `en`, `en-*`, then the rest.
    """
    subtags = language.lower().split("-")
    truncated_tags = ["-".join(subtags[:length]) for length in range(len(subtags), 0, -1)]
    fallbacks = [*truncated_tags, f"{subtags[0]}-*", "", "mul", "en", "en-*"]

    def rank_tag(tag: str) -> int:
        patterns = (tag, f"{tag.partition('-')[0]}-*")
        return next((rank for rank, fallback in enumerate(fallbacks) if fallback in patterns), len(fallbacks))

    suffixes = pc.split_pattern(literal_ids, '"', max_splits=1, reverse=True).values.take(
        np.arange(1, 2 * len(literal_ids), 2)
    )
    suffixes = suffixes.dictionary_encode()
    ranks = [rank_tag(suffix[1:] if suffix.startswith("@") else "") for suffix in suffixes.dictionary.to_pylist()]
    return np.array(ranks, np.int32)[suffixes.indices.to_numpy()]


def rank_label_relations(relation_ids: pa.Array) -> np.ndarray:
    """Return the index in `LABEL_RELATIONS` of each of `relation_ids`, or -1."""
    return pc.index_in(relation_ids, pa.array(LABEL_RELATIONS, pa.large_string())).fill_null(-1).to_numpy()


class StatedNames(NamedTuple):
    """The labels that triples give to entities, and the values of their `edges`."""

    labels: pa.Array
    """The best label of each entity, or null."""
    edges: Edges
    texts: pa.Array
    """The derived label of each edge's neighbour."""
    is_text: np.ndarray
    """Whether each edge's neighbour is a literal or a plain name."""
    is_label: np.ndarray
    """Whether each edge gives a label, in any language."""


def read_stated_names(
    graph: KbGraph, entities: EntitySelection, relation_mask: np.ndarray, label_ranks: np.ndarray, language: str
) -> StatedNames:
    """Read the values of `entities` in `graph` for the relations in `relation_mask`, and select their labels.

    Labels are preferred by the fallback order of `language`, and then by `label_ranks`, from `rank_label_relations`.
    """
    edges = graph.list_edges(entities, relation_mask)
    values = graph.take_terms(edges.neighbours)
    texts, is_literal = derive_labels(values), mask_prefixed(values, '"')
    is_label = (label_ranks[edges.relations] >= 0) & is_literal & (pc.binary_length(texts).to_numpy() > 0)
    indices, best = np.flatnonzero(is_label), np.full(len(entities), -1)
    if len(indices):
        language_ranks = _rank_languages(values.ids.take(indices), language)
        indices = indices[argsort_rows(edges.rows[indices], language_ranks, label_ranks[edges.relations[indices]])]
        indices = indices[np.diff(edges.rows[indices], prepend=-1) != 0]
        best[edges.rows[indices]] = indices
    return StatedNames(texts.take(pa.array(best, mask=best < 0)), edges, texts, is_literal | ~values.from_rdf, is_label)
