import itertools
import json

import numpy as np
import pytest
import torch
import transformers

import hopgraph
from graphstore.corpus.index import Corpus
from graphstore.format.dataset import Dataset
from graphstore.format.multihop import Paragraph, Span
from graphstore.format.reader import SplitReader
from tests.helpers import format_json_lines, write_file
from tests.pipelines.multihop.helpers import build
from trainers.encoders.pairs import encode_pairs
from trainers.encoders.scratch import create_scratch_encoder
from trainers.inference.predictor import run_model
from trainers.multihop import batching
from trainers.multihop.batching import Question
from trainers.multihop.chain.ranking import extract_features
from trainers.multihop.cogqa.graph import CognitiveGraph
from trainers.multihop.overlap import LexicalOverlap, extract_stems
from trainers.registry import MODELS, get_model_class

GAZETTE, HERALD = ["Fen Gazette", ["Fen Gazette began in 1850."]], ["Moor Herald", ["Moor Herald began in 1901."]]
INN = ["Rope &amp; Anchor", ["It is an inn.", "", " Ada Fenwick keeps it."]]
STREET = ["Quay Street", ["Rope & Anchor stands here."]]
ADA = ["Ada Fenwick", ["She was born in Elmsea, near Quay Street."]]
BOTH = [["Fen Gazette", 0], ["Moor Herald", 0]]
CASES = {
    "yes": ("Is Fen Gazette older than Moor Herald?", "yes", [GAZETTE, HERALD, STREET], BOTH),
    "which": ("Which is newer, Fen Gazette or Moor Herald?", "Moor Herald", [GAZETTE, HERALD, STREET], BOTH),
    "cycle": (
        "Where was the keeper of the inn on Quay Street born?",
        "Elmsea",
        [INN, STREET, ADA, GAZETTE],
        [["Quay Street", 0], [INN[0], 2], ["Ada Fenwick", 0]],
    ),
    "no facts": ("Who keeps the inn on Quay Street?", "Ada Fenwick", [INN, STREET], None),
    "no title": (
        "What began in 1850?",
        "Fen Gazette",
        [GAZETTE, GAZETTE, ["It", ["It is a word."]]],
        [["Fen Gazette", 0]],
    ),
    "long": (
        "What is the toll on Long Road?",
        "37 coins",
        [["Long Road", ["The road was quiet. "] * 150 + ["The toll was 37 coins."]]],
        [["Long Road", 150]],
    ),
    "empty context": ("Who?", "nobody", [], []),
    "empty text": ("Is Mill Pond deep?", "no", [["Mill Pond", [""]]], [["Mill Pond", 0]]),
    "invalid facts": (
        "Where is Mill Pond?",
        "Norway",
        [["Mill Pond (film)", ["It is a comedy."]]],
        [["Mill Pond (film)", 4], ["Mill Pond", 0]],
    ),
}
RECORDS = [
    dict(zip(("_id", "question", "answer", "context", "supporting_facts"), (name, *case), strict=True))
    for name, case in CASES.items()
]


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    """The test split has the train questions without labels, and with their paragraphs reversed."""
    directory = tmp_path_factory.mktemp("cases")
    unlabelled = [{"_id": row["_id"], "question": row["question"], "context": row["context"][::-1]} for row in RECORDS]
    files = {
        name: write_file(directory / f"{name}.jsonl", format_json_lines(rows))
        for name, rows in (("train", RECORDS), ("test", unlabelled))
    }
    build(directory / "data", **files)
    return Dataset(directory / "data")


def read_rows(dataset, split="train", *ids):
    rows = next(SplitReader.open(dataset, split).read_batches(100))
    return rows.take([rows["id"].to_pylist().index(name) for name in ids]) if ids else rows


def create_model(name, dataset, **settings):
    torch.manual_seed(0)
    cls = get_model_class("multihop", name)
    model = cls.create(
        cls.settings_class.create({"encoder": "scratch", **settings}), dataset, SplitReader.open(dataset, "train")
    )
    model.bind(dataset)
    return model


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("name", MODELS["multihop"])
def test_losses_are_finite_and_every_head_has_gradient(dataset, name, precision):
    model = create_model(name, dataset, precision=precision)
    with model.autocast():
        losses = model.loss(read_rows(dataset))
    losses.sum().backward()
    assert ((losses >= 0) & (losses < 100)).all()
    # Some biases cancel in a softmax or a difference.
    assert [
        key
        for key, weight in model.named_parameters()
        if "bias" not in key and (weight.grad is None or not weight.grad.any())
    ] == []
    assert len(run_model(model, dataset.task, read_rows(dataset))) == len(CASES)


@pytest.mark.parametrize("name", MODELS["multihop"])
def test_predictions_are_independent_of_labels_order_and_batch(dataset, name):
    model, unlabelled = create_model(name, dataset).eval(), read_rows(dataset, "test")
    batched = run_model(model, dataset.task, read_rows(dataset))
    unbatched = [run_model(model, dataset.task, unlabelled.slice(row, 1))[0] for row in range(len(CASES))]
    assert [(prediction["answer"], prediction["sp"]) for prediction in batched] == [
        (prediction["answer"], prediction["sp"]) for prediction in unbatched
    ]
    for prediction, (_, _, context, _) in zip(batched, CASES.values(), strict=True):
        assert all(dict(context)[title][sentence].strip() for title, sentence in prediction["sp"])


@pytest.mark.parametrize(("name", "settings"), [("chain", {}), ("cogqa", {}), ("cogqa", {"system2": False})])
def test_model_learns_spans_comparisons_and_three_hops(dataset, name, settings):
    model, ids = create_model(name, dataset, **settings), ("yes", "which", "cycle")
    rows, optimizer = read_rows(dataset, "train", *ids), torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(50):
        optimizer.zero_grad()
        model.loss(rows).sum().backward()
        optimizer.step()
    for prediction, case in zip(run_model(model.eval(), dataset.task, rows), ids, strict=True):
        assert (prediction["answer"], sorted(map(list, prediction["sp"]))) == (CASES[case][1], sorted(CASES[case][3]))


def test_wide_beam_matches_exhaustive_search(dataset):
    model, (question,) = create_model("chain", dataset), batching.decode_questions(read_rows(dataset, "train", "cycle"))
    features = extract_features(question, range(4))
    for _ in range(10):
        (scores,) = model.scorer(5 * torch.randn(4, model.ranker.width), [features])
        all_chains = [chain for size in range(1, 5) for chain in itertools.combinations(range(4), size)]
        chains, values = scores.run_beam_search(beam_size=6, max_length=4)
        assert chains[values.argmax()] == max(all_chains, key=lambda chain: scores.score_chains([chain]).item())


def test_windows_cover_long_paragraph(dataset):
    encoder, rows = create_model("cogqa", dataset).encoder, read_rows(dataset, "train", "long")
    (question,) = batching.decode_questions(rows)
    (document,) = batching.encode_documents(encoder, [(question.paragraphs, [0])])
    question_ids, ids = np.array([5, 6]), document.tokens.ids
    batched = encode_pairs(encoder, [question_ids] * 3, [ids[:9], ids, ids[:40]], lambda vectors: vectors).tokens
    assert len(batched) - 49 == len(ids) > encoder.longest_input
    (*_, unbatched) = encoder(
        [np.array([*encoder.opening, *question_ids, *encoder.middle])], [np.append(ids[:40], encoder.closing)]
    )
    assert torch.allclose(batched[-40:], unbatched[0, -41:-1], atol=1e-5)
    (first,), (last,) = document.find_token_spans(batching.decode_labels(rows, [question])[0].spans)
    assert batching.get_span_text(question.paragraphs, document.get_span(first, last)) == "37 coins"


def test_activation_checkpoint_receives_encoder_device(dataset, monkeypatch):
    """torch restores the RNG state only of the devices that occur in the arguments."""
    encoder, arguments = create_model("cogqa", dataset).encoder, []
    monkeypatch.setattr("trainers.encoders.pairs._MAX_TOKENS_WITHOUT_CHECKPOINTING", 0)
    monkeypatch.setattr("torch.utils.checkpoint._infer_device_type", lambda *value: arguments.extend(value) or "cpu")
    encode_pairs(encoder, [np.array([5])], [np.array([6, 7])]).pooled.sum().backward()
    assert {value.device for value in arguments if torch.is_tensor(value)} == {encoder.network.device}


def test_labels_without_facts_use_answer_and_bridge_paragraphs(dataset):
    rows = read_rows(dataset, "train", "no facts")
    (gold,) = batching.decode_labels(rows, batching.decode_questions(rows))
    assert {(gold.all_paragraphs[paragraph].title, sentence) for paragraph, sentence in gold.sentences} == {
        ("Quay Street", 0),
        (INN[0], 2),
    }


def test_overlap_search_matches_tokenization():
    texts = ["She studied in Studley", "An open-ended, reopened inn", "these theses", "", "Inns opened"]
    question = "Which study opens the inn theses?"
    term_matrix = LexicalOverlap(question, [Paragraph("", text, [0]) for text in texts]).term_matrix
    assert term_matrix.tolist() == [
        [stem in extract_stems(text) for stem in sorted(extract_stems(question))] for text in texts
    ]
    assert term_matrix.sum(1).tolist() == [1, 2, 1, 0, 2]


def test_question_kind_follows_question_text():
    questions = ["Is it A or B?", "Were both films?", "Isolde sang what?", "I am ill. Can I stay?", "Who is J. May?"]
    assert [Question(text, [], []).answer_form for text in questions] == ["alternative", *["yes_no", "span"] * 2]


def test_corpus_resolves_spans_and_unretrieved_gold_has_loss(tmp_path):
    corpus = write_file(
        tmp_path / "corpus.jsonl",
        format_json_lines({"title": title, "text": sentences} for title, sentences in (INN, STREET, ADA, GAZETTE)),
    )
    build(
        tmp_path / "data",
        corpus=corpus,
        lexical_only=True,
        max_paragraphs=1,
        train=write_file(tmp_path / "q.jsonl", format_json_lines(RECORDS[2:3])),
    )
    dataset = Dataset(tmp_path / "data")
    graph = CognitiveGraph(*batching.decode_questions(read_rows(dataset)))
    assert [paragraph.title for paragraph in graph.paragraphs] == ["Quay Street"]
    assert graph.resolve_span(Span(0, 0, 0, 13), None) == []
    assert graph.paragraphs[graph.resolve_span(Span(0, 0, 0, 13), Corpus.from_dataset(dataset))[0]].title == INN[0]
    for name in MODELS["multihop"]:
        assert 0 < create_model(name, dataset).loss(read_rows(dataset)).item() < 100


def test_create_loads_pretrained_heads(dataset, tmp_path):
    tokenizer, _ = create_scratch_encoder(["a b"])
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
    reader = transformers.RobertaForQuestionAnswering(transformers.RobertaConfig(vocab_size=200, **sizes))
    ranker = transformers.BertForSequenceClassification(transformers.BertConfig(vocab_size=200, num_labels=1, **sizes))
    for name, network in (("reader", reader), ("ranker", ranker)):
        network.save_pretrained(tmp_path / name)
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(tmp_path / name)
    model = create_model("chain", dataset, encoder=str(tmp_path / "reader"), ranker=str(tmp_path / "ranker"))
    assert model.pointer.weight.equal(reader.qa_outputs.weight)
    assert model.scorer.pool.weight.equal(ranker.bert.pooler.dense.weight)
    assert model.scorer.relevance.weight.equal(ranker.classifier.weight)


@pytest.mark.parametrize("name", MODELS["multihop"])
def test_prediction_file_covers_every_id_and_matches_evaluate(dataset, tmp_path, name):
    run, file = tmp_path / "run", tmp_path / "p.json"
    hopgraph.train(dataset.root.uri, model=name, out=run, encoder="scratch", epochs=1, no_ray=True, progress=False)
    assert hopgraph.evaluate(run, predictions=file)["f1"] is None
    assert [list(section) for section in json.loads(file.read_text()).values()] == [list(CASES)] * 2
    scored = hopgraph.score("multihop", write_file(tmp_path / "gold.jsonl", format_json_lines(RECORDS)), file)
    assert scored.items() <= hopgraph.evaluate(run, split="train").items()
