import random
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

from benchmarks import kb_extraction
from graphstore.format.kb import ADJACENCY_COLUMNS, NOT_FOUND
from graphstore.kb import extraction
from graphstore.kb.extraction import Adjacency, ExtractionLimits
from graphstore.kb.lookup import AMBIGUOUS, NameIndex, RaggedArray
from graphstore.text.naming import normalize_name
from pipelines.kb import fanout
from pipelines.kb.index.adjacency import build_adjacency_table
from pipelines.kb.index.opening import KbIndex
from pipelines.kb.names.tables import (
    Rank,
    RankedNames,
    build_linking_tables,
    build_name_table,
    group_names,
    set_schema_metadata,
)
from pipelines.kb.options import Options
from pipelines.kb.topics.linking import Linker
from tests.helpers import build_kb
from tests.random_graphs import sample_triples
from tests.reference import fanout as reference_fanout
from tests.reference.extraction import subgraph


def make_index(triples, ids, labels=None, types=None):
    labels, types = labels or ids, types or ["entity"] * len(ids)
    groups = [
        RankedNames(pa.array([label], pa.large_string()), [entity], Rank.LITERAL if type_ == "literal" else Rank.LABEL)
        for entity, (label, type_) in enumerate(zip(labels, types, strict=True))
        if label != ids[entity]
    ]
    # The ids may be unsorted, so they are passed among the extra names.
    groups.append(RankedNames(pa.array(ids, pa.large_string()), np.arange(len(ids)), Rank.ID))
    table = build_name_table(pa.array([], pa.large_string()), np.arange(0), pa.table(group_names(groups)))
    table = set_schema_metadata(table, {"categories": [], "prefixes": {}, "wording": []})
    known = Adjacency(build_adjacency_table(*np.array(sorted(triples), np.int32).T, len(ids))), NameIndex(table)
    return KbIndex(*known, Linker(*known, *build_linking_tables(table, np.zeros(len(ids), bool))))


def make_numbered_index(triples, entities):
    return make_index(triples, [str(entity) for entity in range(entities)])


def to_name_lists(lists):
    return pa.array([[str(item) for item in items] for items in lists], pa.list_(pa.string()))


def make_staged_questions(topics, answers):
    spans = dict.fromkeys(("mention_starts", "mention_ends"), [[0]] * len(topics))
    return pa.table(
        {
            "question": ["?"] * len(topics),
            "topics": to_name_lists([[topic] for topic in topics]),
            "answers": answers,
            "names_by_id": pa.nulls(len(topics)),
            **spans,
        }
    )


def extract_graphs(index, topics, targets, *limits):
    candidates = index.names.look_up(to_name_lists(targets))
    arranged, _ = index.adjacency.arrange_topics(index.names.look_up(to_name_lists(topics)).resolve_topics())
    graphs = index.adjacency.extract(arranged, candidates.by_question, ExtractionLimits(*limits))
    _, actual, _ = candidates.resolve_answers(graphs.target_nodes)
    for i in range(len(topics)):
        node_slice, edge_slice = slice(*graphs.node_offsets[i : i + 2]), slice(*graphs.edge_offsets[i : i + 2])
        nodes = graphs.nodes[node_slice].tolist()
        edges = zip(graphs.heads[edge_slice], graphs.relations[edge_slice], graphs.tails[edge_slice], strict=True)
        triples = [(nodes[head], int(relation), nodes[tail]) for head, relation, tail in edges]
        yield nodes, graphs.distances[node_slice].tolist(), triples, graphs.truncated[i], actual[i]


@pytest.mark.parametrize("seed", range(60))
def test_extraction_matches_reference(seed, monkeypatch):
    rng = random.Random(seed)
    entities, hops, fanout = rng.randint(3, 40), rng.randint(1, 4), rng.randint(1, 5)
    triples = sample_triples(rng, entities, rng.randint(1, 4), rng.randint(1, 120))
    topics = [rng.choices(range(entities), k=rng.randint(1, 3)) for _ in range(8)]
    targets = [[rng.randrange(entities + 2)] for _ in topics]
    index = make_numbered_index(triples, entities)
    monkeypatch.setattr(extraction, "_INITIAL_CAPACITY", 1)  # Forces the buffers to grow.
    results = extract_graphs(index, topics, targets, hops, fanout, 1000)
    for question_topics, [target], (nodes, distances, edges, is_truncated, actual) in zip(
        topics, targets, results, strict=True
    ):
        expected_distances, expected_edges = subgraph(triples, question_topics, hops, fanout)
        assert sorted(zip(nodes, distances, strict=True)) == sorted(expected_distances.items())
        assert sorted(edges) == sorted(expected_edges)
        assert set(nodes[: len(set(question_topics))]) == set(question_topics)
        assert distances == sorted(distances)
        assert actual == (nodes.index(target) if target in nodes else NOT_FOUND)
        assert not is_truncated


@pytest.mark.parametrize("seed", range(20))
def test_truncated_graph_is_prefix_of_full_graph(seed):
    rng = random.Random(seed)
    index, limit = make_numbered_index(sample_triples(rng, 30, 3, 60), 30), rng.randint(1, 20)
    [(all_nodes, _, all_edges, _, _)] = extract_graphs(index, [[0]], [[0]], 3, 5, 1000)
    [(nodes, _, edges, is_truncated, _)] = extract_graphs(index, [[0]], [[0]], 3, 5, limit)
    assert (nodes, is_truncated) == (all_nodes[:limit], len(all_nodes) > limit)
    assert sorted(edges) == sorted(edge for edge in all_edges if edge[0] in nodes and edge[2] in nodes)


@pytest.mark.parametrize("seed", range(10))
def test_truncated_graph_keeps_hub_edges_between_its_nodes(seed):
    rng = random.Random(seed)
    triples = sample_triples(rng, 3000, 2, 4000)
    triples = {*triples, *((leaf, r, 0) for r in range(3) for leaf in rng.sample(range(3000), 300 << r))}
    index, limit = make_numbered_index(triples, 3000), rng.randint(2, 25)
    [(nodes, _, edges, is_truncated, _)] = extract_graphs(index, [[0]], [[0]], 2, 3000, limit)
    assert is_truncated and sorted(edges) == sorted(edge for edge in triples if edge[0] in nodes and edge[2] in nodes)


@pytest.mark.parametrize("seed", range(20))
def test_locate_only_matches_full_extraction(seed):
    rng = random.Random(seed)
    adjacency = make_numbered_index(sample_triples(rng, 60, 3, 150), 60).adjacency
    topics, targets = (
        RaggedArray(
            np.arange(0, 41 * row_length, row_length, np.int32),
            np.array(rng.choices(range(60), k=40 * row_length), np.int32),
        )
        for row_length in (1, 2)
    )
    limits = ExtractionLimits(rng.randint(1, 4), rng.randint(1, 5), rng.randint(1, 60))
    full, located = (adjacency.extract(topics, targets, limits, locate_only) for locate_only in (False, True))
    assert full.target_nodes.tolist() == located.target_nodes.tolist()


@pytest.mark.parametrize("seed", range(10))
def test_benchmark_baseline_returns_same_graphs(seed):
    rng = random.Random(seed)
    triples, limits = [*sample_triples(rng, 39, 3, 90), (39, 0, 39)], ExtractionLimits(rng.randint(1, 4), 3, 1000)
    topics = RaggedArray(np.arange(0, 21, 2, np.int32), np.array(rng.sample(range(40), 20), np.int32))
    actual = make_numbered_index(triples, 40).adjacency.extract(topics, topics, limits)
    baseline = kb_extraction.SparseExtractor(*np.array(triples, np.int32).T, limits.max_fanout)
    assert kb_extraction.are_graphs_equal(actual, baseline.extract(topics, limits.hops))
    assert not kb_extraction.are_graphs_equal(
        actual._replace(relations=actual.relations + 1), baseline.extract(topics, limits.hops)
    )


def create_sparse_array(path, zero_count, tail):
    """Return `zero_count` zeros, which take no memory or disk space, followed by `tail`."""
    array = np.memmap(path, tail.dtype, "w+", shape=zero_count + len(tail))
    array[zero_count:] = tail
    return pa.array(array)


@pytest.mark.parametrize("max_nodes", [3, 40, 1000])
def test_extraction_past_32_bit_offsets_allocates_nothing_per_entity(tmp_path, max_nodes):
    rng, first_entity, first_entry = random.Random(0), 2**31 - 1000, 2**32 + 5
    triples = {*sample_triples(rng, 300, 3, 400), *((leaf, 3, 0) for leaf in range(300))}
    small = build_adjacency_table(*np.array(sorted(triples), np.int32).T, 300)
    offsets = create_sparse_array(tmp_path / "offsets", first_entity, small[0].offsets.to_numpy() + first_entry)
    columns = {name: small[name].values.to_numpy() for name in ADJACENCY_COLUMNS}
    columns["neighbours"] = columns["neighbours"] + first_entity
    large = Adjacency(
        pa.record_batch(
            {
                name: pa.LargeListArray.from_arrays(offsets, create_sparse_array(tmp_path / name, first_entry, values))
                for name, values in columns.items()
            }
        )
    )
    topics, limits = RaggedArray(*np.array([range(9), range(9)], np.int32)), ExtractionLimits(2, 5, max_nodes)
    expected = Adjacency(small).extract(topics, topics, limits)
    topics = topics._replace(values=topics.values + first_entity)
    tracemalloc.start()
    actual = large.extract(topics, topics, limits)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 1 << 20
    assert kb_extraction.are_graphs_equal(actual._replace(nodes=actual.nodes - first_entity), expected)
    assert large.get_degree(first_entity) == Adjacency(small).get_degree(0) > 300
    assert large.get_entry_ranges(topics.values)[0][0] == first_entry


def test_truncation_keeps_small_groups_of_hub():
    triples = [(leaf, 0, 0) for leaf in range(2, 500)] + [(0, 1, 1)]
    [(nodes, _, _, is_truncated, _)] = extract_graphs(make_numbered_index(triples, 500), [[0]], [[0]], 1, 25, 10)
    assert is_truncated and 1 in nodes


@pytest.mark.parametrize("seed", range(10))
def test_name_lookup_matches_dictionary(seed):
    rng = random.Random(seed)
    words = list(dict.fromkeys("".join(rng.choices("aAé日 😀", k=rng.randint(1, 4))) for _ in range(200)))
    known = words[::2]
    actual = (
        make_index([(0, 0, 0)], known).names.look_up(to_name_lists([[*words, ""]])).resolve_topics().values.tolist()
    )
    queries = [word if word in known else normalize_name(word) for word in [*words, ""]]
    assert actual == [known.index(query) if query in known else NOT_FOUND for query in queries]


def test_name_lookup_ranks_ids_then_labels_then_literals():
    ids = ["urn:a", "urn:b", "urn:c", '"Solo"', '"7"', "urn:d"]
    labels = ["Twin", "Twin", "Solo", "Solo", "7", "urn:a"]
    index = make_index([(0, 0, 1)], ids, labels, ["entity"] * 3 + ["literal"] * 2 + ["entity"])
    assert index.names.look_up(
        to_name_lists([["Twin", "Solo", '"Solo"', "7", "urn:a"]])
    ).resolve_topics().values.tolist() == [
        AMBIGUOUS,
        2,
        3,
        4,
        0,
    ]


@pytest.mark.parametrize(
    ("nodes", "entities", "tied"),
    [([], [0, 2, -1], False), ([1, 3], [1, 3, -1], False), ([3, 2, 1, 0], [0, 2, -1], True)],
)
def test_answer_resolves_to_candidate_in_graph(nodes, entities, tied):
    ids, labels = ["urn:a", "urn:b", "urn:c", '"Solo"'], ["Twin", "Twin", "Solo", "Solo"]
    index = make_index([(0, 0, 1)], ids, labels, ["entity"] * 3 + ["literal"])
    candidates = index.names.look_up(to_name_lists([["Twin", "Solo", "Nobody"]]))

    def find_node_indices(targets):
        return [nodes.index(entity) if entity in nodes else NOT_FOUND for entity in targets]

    answers, actual, ties = candidates.resolve_answers(np.array(find_node_indices(candidates.entities), np.int32))
    assert (answers.values.tolist(), actual.tolist(), ties.tolist()) == (
        entities,
        find_node_indices(entities),
        [tied, False, False],
    )


def test_hub_does_not_starve_other_topic():
    triples = [(film, 0, 0) for film in range(2, 500)] + [(499, 1, 1)]
    [(nodes, _, edges, is_truncated, _)] = extract_graphs(make_numbered_index(triples, 500), [[0, 1]], [[0]], 1, 25, 10)
    assert is_truncated and nodes[:2] == [1, 0]
    assert {(499, 0, 0), (499, 1, 1)} < set(edges)


def choose_fanout(index, options, sample, chunk_size):
    starts = range(0, len(sample), chunk_size)
    searches = [fanout.FanoutSearch(index, options, sample.slice(start, chunk_size)) for start in starts]
    resolutions = [search.resolve_questions() for search in searches]
    levels = [resolution["levels"] for resolution in resolutions]
    max_level = fanout.find_max_level(levels)
    counts = [search.count_covered(result, max_level) for search, result in zip(searches, resolutions, strict=True)]
    return fanout.choose_fanout(sum(map(len, levels)), counts)


def test_chunked_fanout_search_matches_reference(monkeypatch):
    monkeypatch.setattr(fanout, "INITIAL_FANOUT", 1)
    results = set()
    for seed in range(40):
        rng = random.Random(seed)
        monkeypatch.setattr(fanout, "TARGET_COVERAGE", rng.choice([0.6, 0.9, 0.999]))
        triples = {(rng.randrange(60), rng.randrange(2), int(60 * rng.random() ** 4)) for _ in range(120)}
        index = make_numbered_index(triples, 60)
        options = Options(hops=rng.randint(2, 3), max_nodes=rng.choice([8, 20, 60]))
        answers = [rng.sample(range(62), rng.randint(1, 2)) for _ in range(50)]
        sample = make_staged_questions([rng.randrange(60) for _ in answers], to_name_lists(answers))
        results.add(expected := reference_fanout.choose_fanout(index, options, sample))
        assert choose_fanout(index, options, sample, rng.choice([7, 50])) == expected, seed
    assert len(results) > 3


@pytest.mark.parametrize(
    ("hub_size", "questions_through_hub", "expected"), [(25, 50, 25), (26, 50, 50), (150, 3, 200), (150, 2, 25)]
)
def test_auto_fanout_is_smallest_with_target_coverage(hub_size, questions_through_hub, expected):
    # 0 is a hub of 1..hub_size; 500-501 is a pair; 500 is also in a larger hub; 600-601 is unreachable.
    triples = [(leaf, 0, 0) for leaf in range(1, hub_size + 1)] + [(500, 1, 501), (600, 1, 601)]
    triples += [(leaf, 2, 1000) for leaf in (500, *range(1001, 1900))]
    pairs = [(1, 2)] * questions_through_hub + [(500, 600)] * 100 + [(500, "nobody")] * 100
    pairs += [(500, 501)] * (2000 - len(pairs))
    sample = make_staged_questions([topic for topic, _ in pairs], to_name_lists([[answer] for _, answer in pairs]))
    assert choose_fanout(make_numbered_index(triples, 1900), Options(hops=2), sample, 700) == expected


@pytest.mark.parametrize(
    ("questions", "expected"),
    [("who knows [p1]\n", 100), ("who knows [p1]\tp2\n" + "who knows [p1]\n" * 2 + "who knows [nobody]\tp2\n" * 2, 50)],
)
def test_auto_fanout_skips_chunks_without_labelled_and_linked_questions(tmp_path, monkeypatch, questions, expected):
    monkeypatch.setattr(fanout, "QUESTIONS_PER_CHUNK", 1)
    triples = "".join(f"p{index}|member_of|club\n" for index in range(40))
    assert build_kb(tmp_path, triples, train=questions, workers=1)[1]["options"]["max_fanout"] == expected
