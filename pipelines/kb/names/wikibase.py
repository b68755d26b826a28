"""The RDF conventions of Wikidata and other Wikibase sites.

A predicate such as `wdt:P19` has no label. Its label is that of the property entity, `wd:P19`.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pipelines.kb.names.graph import KbGraph

_PROPERTY_LINK = (
    r"^http://wikiba\.se/ontology(-beta)?#"
    r"(directClaim(Normalized)?|claim|statementProperty|qualifier|reference|novalue"
    r"|(statement|qualifier|reference)Value(Normalized)?)$"
)
_PREDICATE = r"^(https?://.+)/prop/(?:[a-z-]+/)*(P\d+)$"
_STATEMENT_PREDICATE = r"^https?://.+/prop/((statement|qualifier|reference)/([a-z-]+/)?)?P\d+$"
_ENTITY = r"^https?://.+/entity/[LPQ]\d+$"
_ABOUT = r"^https?://schema\.org/about$"
_ID_BATCH_SIZE = 1 << 16


def _match_ids(ids: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(ids, pattern))


def find_property_entities(graph: KbGraph, relation_ids: pa.Array) -> np.ndarray:
    """Return the property entity in `graph` of each of `relation_ids`, or `NOT_FOUND`.

    A link such as `wikibase:directClaim` decides. Extracts often omit those links, so the fallback is the IRI layout.
    """
    predicates = graph.find_entities(relation_ids)
    relations = np.flatnonzero(predicates >= 0)
    links = graph.list_edges(predicates[relations], _match_ids(relation_ids, _PROPERTY_LINK), incoming=True)
    properties = graph.find_entities(pc.replace_substring_regex(relation_ids, _PREDICATE, r"\1/entity/\2"))
    properties[relations[links.rows]] = links.neighbours
    np.minimum.at(properties, relations[links.rows], links.neighbours)
    return properties


def mask_statement_predicates(relation_ids: pa.Array) -> np.ndarray:
    """Return a mask of the `p:`, `ps:`, `pq:` and `pr:` predicates, which describe statement nodes and not items."""
    return _match_ids(relation_ids, _STATEMENT_PREDICATE)


def mask_page_relations(relation_ids: pa.Array) -> np.ndarray:
    """Return a mask of the relations from a sitelink or a data document to the item whose name it repeats."""
    return _match_ids(relation_ids, _ABOUT)


def mask_entities(graph: KbGraph, entities: np.ndarray) -> np.ndarray:
    """Return a mask of the `entities` of `graph` that are Wikibase items, properties or lexemes."""
    mask = np.zeros(len(entities), bool)
    for start in range(0, len(entities), _ID_BATCH_SIZE):
        batch = slice(start, start + _ID_BATCH_SIZE)
        mask[batch] = _match_ids(graph.take_terms(entities[batch]).ids, _ENTITY)
    return mask
