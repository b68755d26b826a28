"""The functions that label a KB and index its names, against the reference."""

import random

import numpy as np
import pyarrow as pa
import pytest

from graphstore.corpus.titles import build_title_table
from graphstore.errors import InputError
from graphstore.kb import lookup
from graphstore.kb.lookup import NameIndex
from pipelines.kb.index.adjacency import build_adjacency_table
from pipelines.kb.names import tables
from pipelines.kb.names.in_memory import build_label_tables
from pipelines.kb.names.rdf_labels import ALIAS_RELATION, LABEL_RELATIONS, derive_labels
from pipelines.kb.names.terms import Terms
from tests.reference.names import derive_label, index_kb_names

WIKIDATA = "http://www.wikidata.org"


def create_named_triples(seed, triple_count=300):
    """Return RDF triples in Wikidata's style, and plain triples, with labels, aliases, duplicates and classes."""
    rng = random.Random(seed)

    def choose_item():
        return f"{WIKIDATA}/entity/Q{rng.randrange(40)}"

    def choose_node():
        return rng.choice([choose_item(), choose_item(), f"http://e.org/Old_Mill%20{rng.randrange(9)}", "urn:a:b"])

    def choose_literal():
        text = rng.choice(["Mill", f"Pönd {rng.randrange(99)}", "A &amp; B (inn)", "", "long " * 70, choose_item()])
        return f'"{text}"' + rng.choice(["", "@en", "@en-gb", "@de", "@mul"])

    tail_choosers = {
        **dict.fromkeys([*LABEL_RELATIONS[:2], ALIAS_RELATION, f"{WIKIDATA}/prop/P1"], choose_literal),
        f"{WIKIDATA}/prop/direct/P1": lambda: f'"nick{rng.randrange(999)}"',
        "http://e.org/title": lambda: '"Chief"',
        "http://e.org/linked": lambda: f"{WIKIDATA}/entity/Q{rng.randrange(2)}",
        **dict.fromkeys(["http://www.w3.org/2002/07/owl#sameAs", "http://schema.org/about"], choose_node),
    }
    relations = rng.choices(list(tail_choosers), [4, 2, 2, 1, 1, 2, 3, 1, 0.5], k=triple_count)
    rdf = [(choose_node(), relation, tail_choosers[relation]()) for relation in relations]
    rdf += [
        (f"{WIKIDATA}/entity/P1", LABEL_RELATIONS[0], '"nickname"@en'),
        (f"{WIKIDATA}/entity/P2", LABEL_RELATIONS[0], '"instance of"@en'),
        (f"{WIKIDATA}/entity/P2", "http://wikiba.se/ontology#directClaim", "http://e.org/linked"),
    ]
    plain = [(f"item {index}", "aka", f"other {rng.randrange(999)}") for index in range(20)]
    return rdf, plain + [(f"item {index}", "genre", "drama") for index in range(9)]


def index_in_memory(rdf, plain):
    triples, rdf_terms = sorted({*rdf, *plain}), {term for triple in rdf for term in triple}
    heads, relations, tails = zip(*triples, strict=True)
    entity_ids, relation_ids = sorted({*heads, *tails}), sorted(set(relations))
    columns = (heads, entity_ids), (relations, relation_ids), (tails, entity_ids)
    encoded = [np.searchsorted(ids, column).astype(np.int32) for column, ids in columns]
    terms = (
        Terms(pa.array(ids, pa.large_string()), np.isin(ids, list(rdf_terms))) for ids in (entity_ids, relation_ids)
    )
    return build_label_tables(*terms, build_adjacency_table(*encoded, len(entity_ids)), "en", {}), triples, rdf_terms


def test_derived_labels_match_reference():
    rng = random.Random(0)
    ids = ["".join(rng.choices(["urn:", *'"/#:aé', "%20", "@en"], k=rng.randrange(7))) for _ in range(3000)]
    from_rdf = np.array([rng.random() < 0.9 for _ in ids])
    actual = derive_labels(Terms(pa.array(ids, pa.large_string()), from_rdf).slice_rows(5, len(ids)))
    assert actual.to_pylist() == list(map(derive_label, ids, from_rdf, strict=True))[5:]


@pytest.mark.parametrize("seed", range(10))
def test_labels_and_names_match_reference(seed):
    actual, triples, rdf_terms = index_in_memory(*create_named_triples(seed, 30 * seed))
    labels, relation_labels, candidates = index_kb_names(triples, rdf_terms)
    for table, expected in ((actual.entities, labels), (actual.relations, relation_labels)):
        assert {row["id"]: row["label"] for row in table.to_pylist()} == expected
    ids = actual.entities["id"].to_pylist()
    assert [
        (row["name"], [(rank, ids[entity]) for rank, entity in zip(row["ranks"], row["entities"], strict=True)])
        for row in actual.names.to_pylist()
    ] == list(candidates.items())


def test_trie_is_the_title_table_and_postings_are_capped(monkeypatch):
    monkeypatch.setattr(tables, "_NAME_BATCH_SIZE", 50)
    rng = random.Random(0)
    names = [" ".join(rng.choices(["Mill", "Pönd", "(inn)", "&amp;"], k=rng.randrange(5))) for _ in range(400)]
    trie, words = tables.index_names(pa.array(names, pa.large_string()), np.arange(400), np.zeros(400, bool))
    assert trie.columns == build_title_table(names).columns
    assert np.unique(words["key"], return_counts=True)[1].max() == tables.MAX_DOCUMENT_FREQUENCY


def test_ids_are_found_across_blocks_of_other_names():
    labels = [(f"http://e.org/{index}", LABEL_RELATIONS[0], f'"Name {index}"') for index in range(2500)]
    indexed = index_in_memory(labels, [])[0]
    names, ids = NameIndex(indexed.names), indexed.entities["id"].to_pylist()
    assert names.get_ids(range(len(ids))) == ids and names.get_ids([]) == []
    with pytest.raises(IndexError):
        names.get_ids([len(ids)])


def test_candidates_beyond_32_bit_offsets(tmp_path):
    """The values of the lists are in sparse files, of which only the last page is used."""
    count, columns = 2**31 + 1, {"name": pa.array(["a", "b"], pa.large_string())}
    for column, dtype, last_value in (("entities", np.int32, 7), ("ranks", np.int8, 2)):
        values = np.memmap(tmp_path / column, dtype, "w+", shape=count)
        values[-1] = last_value
        columns[column] = pa.LargeListArray.from_arrays([0, count - 1, count], values)
    metadata = {"categories": [], "prefixes": {}, "wording": []}
    names = NameIndex(tables.set_schema_metadata(pa.record_batch(columns), metadata))
    assert names.look_up(pa.array([["b"]])).entities.tolist() == [7] and names.get_candidates(1) == [(2, 7)]
    with pytest.raises(InputError, match=f"at most {lookup.MAX_CANDIDATES:,}"):
        names.look_up(pa.array([["a"]]))
