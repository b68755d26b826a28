import dataclasses
import itertools
import json
import random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from torch_geometric.data import Batch

import hopgraph
from graphstore.format import kb
from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from graphstore.format.writer import write_parquet
from graphstore.io.storage import StoragePath
from graphstore.text.naming import split_local_name
from hopgraph import InputError
from tests.helpers import build_kb, format_json_lines, train_in_process, write_file
from tests.random_graphs import random_rows
from tests.reference.rdas import ReferenceRdas, build_reference_graph
from tests.reference.walks import score_best_walks
from trainers.inference.predictor import run_model
from trainers.kb.batching import Graphs
from trainers.kb.vectors import load_vectors
from trainers.kb.walker.pair_products import compute_pair_products
from trainers.kb.walker.relation_match import RelationPhraseMatcher
from trainers.kb.walker.walk import IMPOSSIBLE, TopicRelationPairs, WalkLogProbabilities, Walks
from trainers.kb.words import question_words
from trainers.registry import get_model_class


@pytest.fixture(scope="module")
def dataset(sample):
    return Dataset(sample)


def create_model(dataset, name, **settings):
    torch.manual_seed(0)
    cls = get_model_class("kb", name)
    model = cls.create(cls.settings_class.create(settings), dataset, SplitReader.open(dataset, "train"))
    model.bind(dataset)
    return model.eval()


def compute_gradient(model, loss):
    model.zero_grad()
    loss.backward()
    return torch.cat([torch.zeros(p.numel()) if p.grad is None else p.grad.flatten() for p in model.parameters()])


@pytest.mark.parametrize(
    ("relation_nodes", "direction", "distance_embedding"), list(itertools.product([True, False], repeat=3))
)
def test_rdas_matches_pyg_reference(dataset, relation_nodes, direction, distance_embedding):
    ablations = {"relation_nodes": relation_nodes, "direction": direction, "distance_embedding": distance_embedding}
    model = create_model(dataset, "rdas", width=8, min_entity_word_count=1, **ablations)
    labels = [dataset.side_table(path)["label"].to_pylist() for path in (kb.ENTITIES, kb.RELATIONS)]
    for seed in range(5):
        rows = random_rows(random.Random(seed), 8).slice(1)
        batch = Batch.from_data_list([build_reference_graph(row, *labels, model) for row in rows.to_pylist()])
        reference = ReferenceRdas(model)
        torch.testing.assert_close(model(Graphs.of(rows)), reference(batch).diff()[:, 0], atol=1e-5, rtol=1e-4)
        actual = compute_gradient(model, model.loss(rows).sum())
        expected = compute_gradient(model, reference.loss(batch).sum())
        torch.testing.assert_close(actual, expected, atol=1e-5, rtol=1e-3)


def test_leaf_sampling_preserves_expected_gradient(dataset):
    model = create_model(dataset, "rdas", width=4, sampled_leaves=3, dropout=0, word_dropout=0)
    rows = next(SplitReader.open(dataset, "train").read_batches(8))
    exact = compute_gradient(model, model.loss(rows).sum())
    samples = torch.stack([compute_gradient(model, model.train().loss(rows).sum()) for _ in range(200)])
    assert (samples[0] - exact).norm() > 3 * (samples.mean(0) - exact).norm()
    assert (samples.mean(0) - exact).norm() < 0.03 * exact.norm()


@pytest.mark.parametrize("seed", range(10))
def test_pair_products_match_dense_products(seed):
    torch.manual_seed(seed)
    graphs = Graphs.of(random_rows(random.Random(seed), 4))
    graphs = graphs if seed else graphs.filter_by_mask(np.zeros(len(graphs.entities), bool))
    pairs = TopicRelationPairs.from_graphs(graphs, len(graphs.relations) + 20, seed % 3)
    queries = torch.randn(3, len(graphs.topic_graph_indices), 5, requires_grad=True)
    vectors = torch.randn(len(pairs.relations), 5, requires_grad=True)
    weights = torch.randn(3, len(pairs.topic_indices))
    results = (
        compute_pair_products(queries, vectors, pairs),
        (queries @ vectors.T)[:, pairs.topic_indices, pairs.relation_indices],
    )
    torch.testing.assert_close(*results)
    torch.testing.assert_close(*(torch.autograd.grad(products, (queries, vectors), weights) for products in results))


@pytest.mark.parametrize("seed", range(5))
def test_split_equals_graphs_of_single_rows(seed):
    rows = random_rows(random.Random(seed), 6, max_topics=3)
    for index, graph in enumerate(Graphs.of(rows).split()):
        np.testing.assert_equal(dataclasses.asdict(graph), dataclasses.asdict(Graphs.of(rows.slice(index, 1))))


def create_walks(graphs, output, negative_count):
    """Create walks from the model's `output`, with dense steps [K, hops, 2 * relations]."""
    pairs = TopicRelationPairs.from_graphs(graphs, 4, negative_count)
    steps = output.steps.unflatten(2, (4, 2))[pairs.topic_indices, :, pairs.relations[pairs.relation_indices]]
    return Walks(graphs, pairs, output._replace(steps=steps.permute(1, 2, 0)))


@pytest.mark.parametrize("seed", range(25))
def test_walk_scores_match_exhaustive_search(seed):
    torch.manual_seed(seed)
    rows = random_rows(random.Random(seed), 4, hops=3, max_topics=1 + seed % 3)
    graphs = Graphs.of(rows)
    topic_count = sum(map(len, graphs.mentions))
    output = WalkLogProbabilities(
        -torch.rand(topic_count, 3, 8),
        -torch.rand(topic_count, 3),
        torch.randn(topic_count, 3).log_softmax(1),
        torch.randn(topic_count),
    )
    walks = create_walks(graphs, output, seed % 4)
    scores, topic_indices = walks.score_nodes().numpy(), iter(range(topic_count))
    for row, offset in zip(rows.to_pylist(), graphs.node_offsets.tolist(), strict=False):
        triples = list(zip(row["heads"], row["relations"], row["tails"], strict=True))
        row_topics = [next(topic_indices) for _ in row["mention_starts"]]
        best = [
            score_best_walks(triples, start, *(part[k].tolist() for part in output[:3]))
            for start, k in enumerate(row_topics)
        ]
        topic_scores = np.exp(
            [[node_scores.get(node, -np.inf) for node in range(len(row["nodes"]))] for node_scores in best]
        )
        and_probability = output.conjunction[row_topics].mean().sigmoid().item()
        expected = and_probability * topic_scores.prod(0) + (1 - and_probability) * topic_scores.max(0)
        np.testing.assert_allclose(np.exp(scores[offset : offset + len(expected)]), expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(15))
def test_traced_path_reproduces_node_score(seed):
    torch.manual_seed(seed)
    graphs = Graphs.of(random_rows(random.Random(seed), 5, hops=3, max_topics=1))
    output = WalkLogProbabilities(
        -torch.rand(5, 3, 8), -torch.rand(5, 3), torch.randn(5, 3).log_softmax(1), torch.randn(5)
    )
    walks = create_walks(graphs, output, 0)
    reached = np.flatnonzero(walks.score_nodes() > IMPOSSIBLE / 2)
    assert len(reached)
    for node, path in zip(reached, walks.trace_paths(reached), strict=True):
        graph = graphs.owners[node]
        topic = current_node = graphs.node_offsets[graph]
        score = output.lengths[graph, len(path) - 1].item()
        for step, triple in enumerate(path):
            ends = [graphs.heads[triple], graphs.tails[triple]]
            # Both directions match a self-loop.
            directions = [backward for backward in (0, 1) if ends[backward] == current_node]
            score += max(
                output.steps[graph, step, 2 * graphs.relations[triple] + direction].item() for direction in directions
            )
            current_node = ends[1 - directions[0]]
            score += output.topic_returns[graph, step].item() * (current_node == topic)
        assert current_node == node
        assert score == pytest.approx(walks.score_nodes()[node].item(), abs=1e-5)


@pytest.mark.parametrize("name", ["walker", "rdas"])
def test_model_handles_edgeless_graph_at_end_of_batch(dataset, name, tmp_path):
    common = {
        "position": 0,
        "synthetic": False,
        "mention_starts": [0],
        "mention_ends": [1],
        "answers": ["x"],
        "answer_entities": [1],
    }
    one_edge = {"nodes": [0, 1], "distances": [0, 1], "heads": [0], "relations": [2], "tails": [1], "answer_nodes": [1]}
    no_edges = {"nodes": [1], "distances": [0], "heads": [], "relations": [], "tails": [], "answer_nodes": [0]}
    written = [
        common | one_edge | {"id": "a", "question": "A what does it carry"},
        common | no_edges | {"id": "b", "question": "B"},
    ]
    write_parquet(
        StoragePath.from_path(tmp_path), "rows.parquet", kb.SCHEMA, [pa.RecordBatch.from_pylist(written, kb.SCHEMA)]
    )
    [rows] = pq.read_table(tmp_path / "rows.parquet").to_batches()
    assert rows.to_pylist() == written
    model = create_model(dataset, name)
    batched = run_model(model, dataset.task, rows, explain=True)
    unbatched = [run_model(model, dataset.task, rows.slice(i, 1), explain=True)[0] for i in range(2)]
    assert batched == [prediction | {"score": pytest.approx(prediction["score"], abs=1e-5)} for prediction in unbatched]
    torch.testing.assert_close(model.loss(rows), torch.cat([model.loss(rows.slice(i, 1)) for i in range(2)]))
    for batch in (rows, rows.slice(1)):
        assert compute_gradient(model, model.train().loss(batch).sum()).isfinite().all()


@pytest.mark.parametrize("name", ["walker", "rdas"])
@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_every_parameter_has_finite_gradient(dataset, name, precision):
    model, rows = create_model(dataset, name, precision=precision).train(), random_rows(random.Random(0), 16)
    with model.autocast():
        loss = model.loss(rows).sum()
    assert compute_gradient(model, loss).isfinite().all()
    assert [name for name, parameter in model.named_parameters() if not parameter.grad.any()] == []
    assert len(run_model(model.eval(), dataset.task, rows, explain=True)) == 16


def test_tokenization_masks_topics_and_matches_relation_phrases():
    assert question_words("Did [A b] meet C?", [(15, 16), (4, 9)], 0) == [
        "did",
        "<other topic>",
        "meet",
        "<topic>",
        "?",
    ]
    assert split_local_name("__people__person__place_of_birth") == ["place", "of", "birth"]
    assert split_local_name("birthPlace") == ["birth", "place"]
    phrases = RelationPhraseMatcher(["a.track", "a.track_list", "b.track"])
    assert phrases.relation_ids == [1, 2, 1]
    assert phrases.match_words(["track", "list", "of", "track"]) == ([2, 2, 0, 1], [1, 2, 0, 1])


def test_rdas_learns_sample_dataset(sample, tmp_path):
    settings = {"evaluations": 1, "batch_size": 32, "learning_rate": 0.012}
    train_in_process(sample, tmp_path, model="rdas", epochs=18, settings=settings)
    assert hopgraph.evaluate(tmp_path)["hits_at_1"] > 0.85


def test_walker_learns_conjunction_and_disjunction(tmp_path):
    rng = random.Random(0)
    owned = {f"p{i}": set(rng.sample([f"t{j}" for j in range(12)], 4)) for i in range(30)}
    questions = []
    for _ in range(500):
        a, b = rng.sample(sorted(owned), 2)
        text, answers = rng.choice(
            [(f"what do {a} and {b} both own", owned[a] & owned[b]), (f"what does {a} or {b} own", owned[a] | owned[b])]
        )
        questions += [{"question": text, "topics": [a, b], "answers": sorted(answers)}] * bool(answers)
    triples = "".join(f"{person}|owns|{thing}\n" for person, things in owned.items() for thing in things)
    dataset, _ = build_kb(tmp_path, triples, train=format_json_lines(questions), split="8:1:1", hops=1, workers=1)
    train_in_process(dataset, tmp_path / "run", epochs=15, settings={"evaluations": 1})
    assert hopgraph.evaluate(tmp_path / "run")["full"] > 0.95


def test_load_vectors_reads_glove_file(sample, tmp_path):
    file = write_file(tmp_path / "glove.txt", "4 3\nPort 9 9 9\nport 1 0 -1\nhome 2 0 -2\nhome page 5 5 5\n")
    table = load_vectors(str(file), ["home", "absent", "port"])
    torch.testing.assert_close(table[0], 2 * table[2])
    assert table[2, 1] == 0 and table[1].all()
    train_in_process(sample, tmp_path / "run", model="RDAS", encoder=str(file), epochs=1, settings={"evaluations": 1})
    file.unlink()
    assert json.loads((tmp_path / "run/assets.json").read_text())["word_width"] == 3
    assert hopgraph.evaluate(tmp_path / "run")["rows"] == 82
    with pytest.raises(InputError, match="line 2: expected a word and 2 numbers"):
        load_vectors(str(write_file(file, "the 1 2\nport 1\n")), ["port"])
    with pytest.raises(InputError, match="no such file"):
        load_vectors(str(tmp_path / "absent.txt"), ["port"])


def test_load_vectors_reads_hub_model(tmp_path):
    import transformers

    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "port", "##s", "s"]
    transformers.BertTokenizer(vocab={piece: token_id for token_id, piece in enumerate(pieces)}).save_pretrained(
        tmp_path
    )
    sizes = {"hidden_size": 6, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 4}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=len(pieces), **sizes))
    model.save_pretrained(tmp_path)
    weights = model.get_input_embeddings().weight.detach()
    expected = torch.stack([weights[5], weights[5:7].mean(0)])
    torch.testing.assert_close(
        load_vectors(str(tmp_path), ["port", "ports"]), expected / expected.square().mean().sqrt()
    )
