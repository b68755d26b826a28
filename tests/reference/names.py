"""The reference name index of a KB, from Python sets of its triples. A term is a pair of its id and `from_rdf`."""

import re
from collections import defaultdict
from urllib.parse import unquote

from graphstore.text.naming import split_local_name
from pipelines.kb.names.rdf_labels import ALIAS_RELATION, LABEL_RELATIONS
from pipelines.kb.names.tables import Rank
from pipelines.kb.names.terms import NAMING_RELATIONS

ENGLISH_FALLBACKS = ['"@en$', '"@en-[^"]*$', '"(?!@)[^"]*$', '"@mul$', ""]


def derive_label(term, from_rdf):
    if not from_rdf:
        return term
    if term.startswith('"'):
        return re.sub(r'(?s)^"(.*)"[^"]*\Z', r"\1", term)
    return unquote(re.sub(r"(?s)^(?:.*[/#]|urn:.*:)([^/#]+)[/#]*\Z", r"\1", term))


def is_wikibase_entity(term):
    return bool(re.fullmatch(r"https?://.+/entity/[LPQ]\d+", term))


def index_kb_names(triples, rdf_terms):
    """Return the English labels of the entities and of the relations, and the `(rank, id)` candidates of each name."""
    entities = {term for head, _, tail in triples for term in (head, tail)}
    derived = {term: derive_label(term, term in rdf_terms) for triple in triples for term in triple}
    literals = {term for term in rdf_terms if term.startswith('"')}
    stated_triples = [(h, r, t) for h, r, t in triples if r in LABEL_RELATIONS and t in literals and derived[t]]

    def rank_label(triple):
        language = next(rank for rank, pattern in enumerate(ENGLISH_FALLBACKS) if re.search(pattern, triple[2]))
        return language, LABEL_RELATIONS.index(triple[1]), triple[2]

    stated = {head: derived[tail] for head, _, tail in sorted(stated_triples, key=rank_label, reverse=True)}
    labels = {entity: stated.get(entity, derived[entity]) for entity in entities}
    relation_labels = {}
    for relation in {relation for _, relation, _ in triples}:
        linked = [h for h, r, t in triples if t == relation and r == "http://wikiba.se/ontology#directClaim"]
        property_entity = min(linked, default=re.sub(r"/prop/(?:[a-z-]+/)*(P\d+)$", r"/entity/\1", relation))
        relation_labels[relation] = stated.get(relation) or stated.get(property_entity) or derived[relation]
    direct = {r: "" if re.search(r"/prop/P\d+$", r) else label for r, label in relation_labels.items()}

    entries = [(derived[tail], head, Rank.ALIAS) for head, _, tail in stated_triples]
    for relation, label in direct.items():
        pairs = [(h, t) for h, r, t in triples if r == relation and (t in literals or t not in rdf_terms)]
        is_distinct = len({tail for _, tail in pairs}) >= 0.8 * len(pairs) - 1
        if relation == ALIAS_RELATION or (" ".join(split_local_name(label)) in NAMING_RELATIONS and is_distinct):
            entries += [(derived[tail], head, Rank.ALIAS) for head, tail in pairs]
    for entity in entities:
        entries += [
            (entity, entity, Rank.ID),
            (labels[entity], entity, Rank.LITERAL if entity in literals else Rank.LABEL),
        ]
        if entity in rdf_terms and not entity.startswith(('"', "_:")):
            entries += [(derived[entity], entity, Rank.LOCAL_NAME)] * (entity in stated)
            entries += [(derived[entity].replace("_", " ").strip(), entity, Rank.LOCAL_NAME)] * ("_" in derived[entity])

    same_as = [(head, tail) for head, relation, tail in triples if direct[relation].lower().endswith("sameas")]
    duplicates = {t for h, t in same_as if not (is_wikibase_entity(h) and is_wikibase_entity(t))}
    duplicates -= {head for head, _ in same_as}
    duplicates |= {h for h, r, t in triples if r == "http://schema.org/about" and is_wikibase_entity(t)}
    ranks = defaultdict(dict)
    for name, entity, rank in entries:
        is_demoted = entity in duplicates and rank not in (Rank.ID, Rank.LITERAL)
        ranks[name][entity] = min(Rank.DUPLICATE if is_demoted else rank, ranks[name].get(entity, Rank.LITERAL))
    candidates = {name: sorted((rank, entity) for entity, rank in ranks[name].items()) for name in sorted(ranks)}
    return labels, relation_labels, candidates
