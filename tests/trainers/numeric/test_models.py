import json
import shutil

import numpy as np
import pyarrow as pa
import pytest
import safetensors.torch
import torch
import transformers

import hopgraph
from graphstore.errors import InputError
from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from tests.helpers import run_cli, write_file
from tests.pipelines.numeric.conftest import CASES
from tests.reference import numeric as reference
from trainers.encoders import attention
from trainers.encoders.scratch import create_scratch_encoder
from trainers.inference.predictor import run_model
from trainers.numeric import batching
from trainers.numeric.batching import group_by_passage
from trainers.numeric.qdgat import model as qdgat
from trainers.numeric.qdgat.comparison import label_option_words
from trainers.numeric.qdgat.encoding import encode_group
from trainers.numeric.qdgat.graph import DirectedAttention
from trainers.numeric.qdgat.hints import PassageFeatures, compute_token_features
from trainers.numeric.qdgat.model import Qdgat
from trainers.numeric.qdgat.selection import compute_selection_probabilities
from trainers.numeric.qdgat.spans import SHAPES, classify_spans

VARIANTS = [
    {},
    {"joint_layers": "all", "arithmetic": "signs", "hints": False, "comparison": False, "recurrent_width": 0},
    {"types": False, "question_direction": False, "selection": False, "span_shapes": False},
]


@pytest.fixture(scope="module")
def dataset(cases):
    return Dataset(cases[0])


@pytest.fixture(scope="module")
def rows(dataset):
    return next(SplitReader.open(dataset, "train").read_batches(100))


def select_rows(rows, *ids):
    return rows.take([rows["id"].to_pylist().index(name) for name in ids])


def create_model(dataset, **settings):
    torch.manual_seed(0)
    settings = Qdgat.settings_class.create({"encoder": "scratch", "recurrent_width": 8, **settings})
    return Qdgat.create(settings, dataset, SplitReader.open(dataset, "dev"))


def get_single_group(model, rows):
    ((_, group),) = group_by_passage(rows, model.encoder)
    return group


def save_encoder(directory, model_type):
    """Save a tiny encoder of `model_type`, with 64 positions, to `directory`."""
    tokenizer, _ = create_scratch_encoder([CASES["several"][0]] * 2)
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "max_position_embeddings": 64}
    sizes |= {"hidden_dim" if model_type == "distilbert" else "intermediate_size": 16, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(model_type, vocab_size=tokenizer.get_vocab_size(), **sizes)
    transformers.AutoModel.from_config(config).save_pretrained(directory)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(directory)
    return str(directory)


@pytest.mark.parametrize("seed", range(6))
def test_graph_attention_matches_reference(seed):
    torch.manual_seed(seed)
    layer = DirectedAttention(6, 9, steps=3, directed=seed % 2 == 0, dropout=0).double()
    nodes, questions = torch.randn(2, 5, 6).double(), torch.randn(2, 6).double()
    relations = torch.randint(-6, 9, (2, 5, 5)).clamp(min=-1)
    relations[0, 0] = -1
    expected = [reference.propagate(layer, *graph) for graph in zip(nodes, questions, relations, strict=True)]
    torch.testing.assert_close(layer.propagate(nodes, questions, relations), torch.stack(expected))


@pytest.mark.parametrize("seed", range(4))
def test_selection_probabilities_match_enumeration(seed):
    rng = np.random.default_rng(seed)
    filter_logits = torch.tensor(rng.normal(0, 2, 6))
    values = [None if rng.random() < 0.3 else float(value) for value in rng.permutation(6)]
    probabilities = compute_selection_probabilities(filter_logits, np.array(values, float)[:, None])
    torch.testing.assert_close(probabilities[2:], reference.compute_rank_probabilities(filter_logits.sigmoid(), values))


def test_classify_spans_detects_numbers_entities_and_punctuation(dataset, rows):
    passage = get_single_group(create_model(dataset), select_rows(rows, "over")).passage
    shapes = classify_spans(passage)

    def get_shape(text):
        start = passage.text.index(text)
        first, last = passage.word_starts.searchsorted(start), passage.word_ends.searchsorted(start + len(text))
        return SHAPES[shapes[first, last - first]]

    assert [get_shape(text) for text in ("Bram Quill", "Bram", "November 1, 1946")] == ["entity", "plain", "number"]
    assert get_shape("1, 1946") == "punctuated"


def test_every_parameter_and_used_relation_has_gradient(dataset, rows):
    model = create_model(dataset)
    # With zero direction weights, the comparison's attention has no gradient.
    torch.nn.init.normal_(model.comparison.directions.weights)
    model.loss(rows).sum().backward()
    without_gradient = [
        name for name, weight in model.named_parameters() if weight.grad is None or not weight.grad.any()
    ]
    # Softmax is invariant to the key bias.
    assert [name for name in without_gradient if not name.endswith("key.bias")] == []
    # An edge's weights have a gradient only if its node has more than one edge.
    relations = [group.build_graph(typed=True)[1] for _, group in group_by_passage(rows, model.encoder)]
    used = {int(relation) for matrix in relations for relation in matrix[(matrix >= 0).sum(-1) > 1].ravel()} - {-1}
    assert len(used) >= 4 and all(model.graph.relations.grad[1, relation].any() for relation in used)


def test_each_ablation_changes_loss(dataset, rows):
    full_model, rows = create_model(dataset), select_rows(rows, "several", "millions", "date")
    for setting in ("graph", "types", "question_direction", "recurrent_width", "selection", "span_shapes"):
        model = create_model(dataset, **{setting: False})
        weights = {name: full_model.state_dict()[name] for name in model.state_dict()}
        model.load_state_dict(
            {
                name: tensor[:, :1] if (name, setting) == ("graph.relations", "types") else tensor
                for name, tensor in weights.items()
            }
        )
        assert not torch.allclose(model.loss(rows), full_model.loss(rows), atol=1e-5, rtol=0), setting


@pytest.mark.parametrize("settings", VARIANTS)
def test_loss_and_prediction_are_batch_independent(dataset, rows, settings):
    model = create_model(dataset, **settings).eval()
    single_rows = [rows.slice(row, 1) for row in range(rows.num_rows)]
    with torch.no_grad():
        losses = model.loss(rows)
        torch.testing.assert_close(losses, torch.cat([model.loss(row) for row in single_rows]), atol=1e-4, rtol=1e-4)
    by_id = dict(zip(rows["id"].to_pylist(), losses.tolist(), strict=True))
    assert by_id["underivable"] == by_id["long question"] == 0
    assert all(0 < by_id[name] < 100 for name in ("long", "empty", "no words", "several", "choice", "date"))
    batched_answers = [prediction["answers"] for prediction in run_model(model, dataset.task, rows)]
    assert batched_answers == [run_model(model, dataset.task, row)[0]["answers"] for row in single_rows]
    assert all(batched_answers)


@pytest.mark.parametrize("settings", VARIANTS[:2])
def test_bfloat16_loss_is_close_to_float32(dataset, rows, settings):
    model = create_model(dataset, precision="bf16", **settings)
    rows = select_rows(rows, "several", "count", "millions", "empty")
    with model.autocast():
        losses = model.loss(rows)
    losses.sum().backward()
    torch.testing.assert_close(losses, model.loss(rows), atol=0.1, rtol=0.03)
    assert all(prediction["answers"] for prediction in run_model(model, dataset.task, rows))


def test_multi_span_likelihood_matches_enumeration(dataset, rows):
    model = create_model(dataset)
    group = get_single_group(model, select_rows(rows, "date", "several"))
    head = model.compute_heads(group)[1][2]
    _, first_words, last_words = group.find_gold_spans("multi_span")
    occurrences = list(zip(first_words, last_words, group.flatten_labels("multi_span_groups")[1], strict=True))
    question_rows, likelihoods = head.score_derivations()
    assert question_rows.tolist() == [1]
    torch.testing.assert_close(
        likelihoods[0], reference.multi_span_likelihood(head._tag_words(question_rows)[0], occurrences)
    )


@pytest.mark.parametrize("kind", ["bert", "roberta", "distilbert"])
def test_windows_cover_long_passage(dataset, rows, tmp_path, kind):
    model = create_model(dataset, encoder=save_encoder(tmp_path, kind))
    assert model.shared_layers == (kind != "distilbert")
    group = get_single_group(model, select_rows(rows, "long"))
    vectors = encode_group(model.encoder, group, model.shared_layers, None)
    assert vectors.shape[1] == group.length > 10 * model.encoder.longest_input
    _, (first,), (last,) = group.find_gold_spans("passage_span")
    assert group.passage.get_span_text(first, last) == "37"
    assert torch.isfinite(model.loss(select_rows(rows, "long", "long question", "several"))).all()


def test_shared_layers_match_transformers_with_same_mask(dataset, rows):
    model = create_model(dataset).eval()
    encoder, group = model.encoder, get_single_group(model, select_rows(rows, "difference", "count"))
    vectors = encode_group(encoder, group, shared_layers=2, features=None)
    passage = [*encoder.opening, *group.passage.tokens.ids, *encoder.closing]
    for row, question in enumerate(group.question_ids):
        is_question = torch.arange(len(passage) + len(question)) >= len(passage)
        layers = encoder.network(
            input_ids=torch.tensor([[*passage, *question]]),
            position_ids=torch.tensor([[0, *range(32, 31 + len(passage)), *range(len(question))]]),
            token_type_ids=torch.tensor([[0] + [1] * (len(passage) - 1) + [0] * len(question)]),
            attention_mask=(is_question[:, None] | ~is_question)[None, None],
            output_hidden_states=True,
        ).hidden_states
        expected = layers[2][0] + layers[1][0]
        torch.testing.assert_close(vectors[row, : len(question)], expected[is_question], atol=1e-5, rtol=1e-5)
        torch.testing.assert_close(
            vectors[row, group.passage_start :], expected[1 : len(passage) - 1], atol=1e-5, rtol=1e-5
        )


def test_group_splitting_and_checkpointing_preserve_gradient(dataset, rows, monkeypatch):
    model, rows = create_model(dataset), select_rows(rows, "long", "long", "several")
    gradients = [torch.autograd.grad(model.loss(rows).sum(), model.of_tokens.weight)]
    for module in (batching, qdgat):
        monkeypatch.setattr(module, "MAX_GROUP_TOKENS", 1)
    gradients.append(torch.autograd.grad(model.loss(rows).sum(), model.of_tokens.weight))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("arithmetic", ["pairs", "signs"])
def test_each_head_learns_its_answer_type(dataset, rows, arithmetic):
    model = create_model(dataset, arithmetic=arithmetic)
    rows = select_rows(rows, "difference", "count", "choice", "several", "date", "millions")
    optimizer = torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(40):
        optimizer.zero_grad()
        model.loss(rows).sum().backward()
        optimizer.step()
    predictions = run_model(model.eval(), dataset.task, rows)
    assert [(row["kind"], sorted(row["answers"])) for row in predictions] == [
        ("arithmetic", ["25"]),
        ("count", ["2"]),
        ("question_span", ["geese"]),
        ("multi_span", ["Bram Quill", "Ida Fenn"]),
        ("passage_span", ["November 1, 1946"]),
        ("arithmetic", ["97.5"]),
    ]
    assert predictions[0]["explanation"] == "40 - 15"


def test_shuffling_keeps_passage_questions_contiguous(dataset):
    batches = SplitReader.open(dataset, "train").read_shuffled_batches(8, [0], together="passage")
    shuffled = pa.concat_batches(list(batches))
    assert sorted(shuffled["id"].to_pylist()) == sorted(CASES.keys() - {"table"})
    keys = shuffled["passage"].dictionary_encode().indices.to_numpy()
    assert np.count_nonzero(np.diff(keys)) == keys.max()


def test_run_is_self_contained_and_predicts_every_question(cases, tmp_path, capsys):
    options = {"epochs": 1, "no_ray": True, "progress": False, "settings": {"batch_size": 8}}
    encoder, run, predictions = save_encoder(tmp_path / "encoder", "bert"), tmp_path / "run", tmp_path / "p.json"
    hopgraph.train(cases[0], out=run, encoder=encoder, **options)
    initial_weights = safetensors.torch.load_file(f"{encoder}/model.safetensors")
    trained_weights = safetensors.torch.load_file(run / "best.safetensors")
    key = "embeddings.word_embeddings.weight"
    assert initial_weights[key].equal(trained_weights[f"model/encoder.network.{key}"])
    shutil.rmtree(encoder)
    assets = json.loads((run / "assets.json").read_text())
    assets["encoder"]["config"] |= {"attn_implementation": "someone/kernel", "auto_map": {"AutoModel": "evil.Model"}}
    (run / "assets.json").write_text(json.dumps(assets))

    status, text, _ = run_cli(capsys, "evaluate", run, "--predictions", predictions)
    assert status == 0 and "no gold answers" in text
    assert list(json.loads(predictions.read_text())) == list(CASES)
    evaluated = hopgraph.evaluate(run, split="train", predictions=predictions)
    scored = hopgraph.score("numeric", cases[0].parent / "train.jsonl", predictions)
    assert all(evaluated[key] == scored[key] for key in ("rows", "labelled", "em", "f1"))
    assert evaluated["labelled"] == len(CASES)
    with pytest.raises(InputError, match="not a recorded output"):
        hopgraph.evaluate(run, predictions=write_file(tmp_path / "notes.json", json.dumps({"name": "mine"}, indent=2)))


def test_training_from_scratch_is_deterministic(cases, tmp_path):
    for name in "ab":
        hopgraph.train(cases[0], out=tmp_path / name, encoder="scratch", epochs=1, no_ray=True, progress=False)
    one, other = (safetensors.torch.load_file(tmp_path / name / "best.safetensors") for name in "ab")
    assert all(one[name].equal(other[name]) for name in one)


def test_settings_override_presets_and_invalid_encoder_raises(dataset, tmp_path):
    paper = Qdgat.settings_class.create({"preset": "paper", "batch_size": "8"})
    assert (paper.encoder, paper.arithmetic, paper.hints, paper.batch_size) == (
        "FacebookAI/roberta-large",
        "signs",
        False,
        8,
    )
    assert Qdgat.settings_class.create(paper.model_dump()) == paper
    with pytest.raises(InputError, match="cannot load an encoder"):
        create_model(dataset, encoder=str(tmp_path))


def test_token_features_mark_extremes_and_compare_within_scale(dataset, rows):
    rows = select_rows(rows, "over")
    group = get_single_group(create_model(dataset), rows)
    features = compute_token_features(group, PassageFeatures(group.passage))[0, group.passage_start :]
    passage = group.passage

    def get_features(word):
        return features[passage.tokens.find_tokens_at(np.array([passage.text.index(word)]))[0]]

    lowest, highest, is_in_question, is_above = 11, 13, 18, 27
    assert [word for word in ("45", "20", "7 yards") if get_features(word)[highest]] == ["45"]
    assert [word for word in ("45", "20", "7 yards") if get_features(word)[lowest]] == ["7 yards"]
    assert [word for word in ("45", "20", "1946", "third") if get_features(word)[is_above]] == ["45", "third"]
    assert [word for word in ("goal", "Bram") if get_features(word)[is_in_question]] == ["goal"]


@pytest.mark.parametrize(
    ("question", "first", "second"),
    [
        ("Which came first, the old mill or the toll?", "the old mill", "the toll"),
        ("Which is larger: 1,200 hens, or part-time goats?", "1,200 hens", "part-time goats"),
        ("Were there more geese or goats?", "more geese", "goats"),
        ("Or what of the oars?", "", ""),
    ],
)
def test_label_option_words_finds_both_options(dataset, question, first, second):
    text = batching.AnnotatedText(
        question, {"starts": np.zeros(0), "ends": np.zeros(0)}, create_model(dataset).encoder, None
    )
    option_words = [np.flatnonzero(label_option_words(text) == side) for side in (-1, 1)]
    assert [text.get_span_text(words[0], words[-1]) if len(words) else "" for words in option_words] == [first, second]


@pytest.mark.parametrize(("direction", "losing_option"), [(1, "hens"), (-1, "goats")])
def test_comparison_direction_selects_option_by_amount(dataset, rows, direction, losing_option):
    model = create_model(dataset)
    model.comparison.directions.weights.data[: len(model.common_words.ids), 0] = direction
    group = get_single_group(model, select_rows(rows, "larger"))
    passage = PassageFeatures(group.passage)
    is_penalized = model.comparison(model._encode(group, passage), passage)[0, group.passage_start :] < -1
    tokens = group.passage.tokens
    start, end = tokens.starts[is_penalized].min(), tokens.ends[is_penalized].max()
    assert group.passage.text[start:end].rstrip(".") == losing_option


def test_unfused_attention_matches_fused_attention():
    torch.manual_seed(0)
    inputs, bias = torch.randn(3, 2, 4, 9, 8).bfloat16(), -1e9 * (torch.rand(2, 1, 1, 9) < 0.3)
    attend = transformers.AttentionInterface()[attention.NAME]
    fused, unfused = (
        attend(None, *tensors, bias.bfloat16(), scaling=0.3, is_causal=False)[0]
        for tensors in (inputs, inputs.clone().requires_grad_())
    )
    torch.testing.assert_close(unfused, fused, atol=0.03, rtol=0.03)
