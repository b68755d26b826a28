import json

import pytest
import torch
import transformers

import hopgraph
from hopgraph.asking.multihop_context import read_paragraphs
from hopgraph.demo.samples import multihop
from pipelines.build.in_memory import parse_question
from tests.helpers import format_json_lines, read_json_lines, run_cli, write_file
from tests.hopgraph.asking.helpers import assert_commands_agree, assert_graphs_match_build, read_test_rows
from trainers.encoders.scratch import create_scratch_encoder
from trainers.multihop.answerability import extract_coverage_features

BIRTHPLACE_QUESTION = "Where was the master of Fair Auk born?"
PAGES = {
    "Fair Auk (ship)": "Fair Auk is a trading ship. Her master is Ada Frost.",
    "Ada Frost": "Ada Frost was born in Kelpquay. The sea called in 1825.",
    "Bold Tern (ship)": "Bold Tern is a trading ship. Her master is Finn Holt.",
    "Finn Holt": "Finn Holt was born in Marlwick. The sea called in 1841.",
}
MARKDOWN = "".join(f"## {title}\n\n{text}\n\n" for title, text in PAGES.items())
RECORDS = [{"title": title, "text": text} for title, text in PAGES.items()]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A run of each model, their data set, and a corpus whose test split asks BIRTHPLACE_QUESTION."""
    directory = tmp_path_factory.mktemp("multihop")
    options = {"workers": 1, "progress": False}
    hopgraph.build("multihop", out=directory / "data", **multihop.write_sample(directory), **options)
    for model, epochs in (("chain", 2), ("cogqa", 1)):
        training = multihop.TRAINING | {"model": model, "epochs": epochs}
        hopgraph.train(directory / "data", out=directory / model, no_ray=True, **training, **options)
    write_file(directory / "notes/fleet/log.md", MARKDOWN + "## Ada Frost\n\nShe kept bees.\n")
    question_file = write_file(directory / "asked.jsonl", format_json_lines([{"question": BIRTHPLACE_QUESTION}]))
    hopgraph.build(
        "multihop",
        corpus=directory / "notes",
        lexical_only=True,
        test=question_file,
        max_paragraphs=4,
        out=directory / "corpus",
        **options,
    )
    return directory


@pytest.fixture(scope="module")
def chain(directory):
    return hopgraph.load(directory / "chain")


@pytest.mark.parametrize("model", ["chain", "cogqa"])
def test_ask_matches_build_and_evaluate(directory, model):
    records = {record["id"]: record for record in read_json_lines(directory / "questions.jsonl")}
    questions = [records[row["id"]] for row in read_test_rows(directory / "data", "id")]
    answers = assert_graphs_match_build(hopgraph.load(directory / model), directory / "data", questions)
    hopgraph.evaluate(directory / model, predictions=directory / f"{model}.json", progress=False)
    predicted = json.loads((directory / f"{model}.json").read_text())
    for record, answer in zip(questions, answers, strict=True):
        assert answer.get("guess", answer)["answers"] == [predicted["answer"][record["id"]]]
        if answer["status"] != "answered":
            continue
        links, span = answer["reasoning"].values()
        facts = [[link["title"], sentence["number"]] for link in links for sentence in link["sentences"]]
        assert sorted(facts) == sorted(predicted["sp"][record["id"]])
        assert [answer.graph["nodes"][span["paragraph"]]["text"][span["start"] : span["end"]]] == answer["answers"]
        for item in answer["evidence"]:
            paragraph = record["paragraphs"][int(item["source"].split()[-1]) - 1]
            assert item["text"] == f"{paragraph['title']}: {paragraph['text']}"
    assert sum(answer["status"] == "answered" for answer in answers) > len(answers) / 2


def test_corpus_evidence_has_file_and_line(directory):
    answerer = hopgraph.load(directory / "chain", dataset=directory / "corpus")
    (answer,) = assert_graphs_match_build(answerer, directory / "corpus", [BIRTHPLACE_QUESTION])
    assert answer["explanation"] == "Fair Auk (ship) -> Ada Frost -> Kelpquay"
    assert [item["source"] for item in answer["evidence"]] == ["fleet/log.md, line 3", "fleet/log.md, line 7"]
    unrelated = answerer.ask("Who invented the zeppelin?")
    assert (unrelated["explanation"], unrelated["notes"]) == (
        "nothing in the corpus shares a word with the question",
        [],
    )


def test_cogqa_ignores_corpus_when_given_context(directory):
    answerer = hopgraph.load(directory / "cogqa", dataset=directory / "corpus")
    from_corpus, from_context = answerer.ask(
        [BIRTHPLACE_QUESTION, {"question": BIRTHPLACE_QUESTION, "paragraphs": RECORDS[:1]}]
    )
    assert {item["file"] for item in from_corpus["evidence"]} == {"fleet/log.md"}
    assert {item["title"] for item in from_context["evidence"]} == {"Fair Auk (ship)"}
    assert answerer.model.corpus is None


@pytest.mark.parametrize(
    ("name", "content", "source"),
    [
        ("log.md", "\ufeff" + MARKDOWN.replace("\n", "\r\n"), "log.md, line 7"),
        ("log.txt", MARKDOWN, "log.txt, line 7"),
        ("log", MARKDOWN, "log, line 7"),
        ("log.jsonl", format_json_lines(RECORDS), "log.jsonl, line 2"),
        ("log.json", json.dumps(RECORDS), "log.json, line 1"),
        ("pairs.json", json.dumps(list(PAGES.items()), indent=1), "pairs.json, line 6"),
        ("asked.json", json.dumps({"question": "?", "context": list(PAGES.items())}), "asked.json, paragraph 2"),
        (None, MARKDOWN, "context, line 7"),
        (None, RECORDS, "context, paragraph 2"),
        (None, list(PAGES.items()), "context, paragraph 2"),
        (None, {"title": list(PAGES), "text": list(PAGES.values())}, "context, paragraph 2"),
        (None, PAGES, "context, paragraph 2"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 12 else "",
)
def test_context_formats_give_same_chain(chain, tmp_path, name, content, source):
    answer = chain.ask(BIRTHPLACE_QUESTION, write_file(tmp_path / name, content) if name else content)
    assert answer["explanation"] == "Fair Auk (ship) -> Ada Frost -> Kelpquay"
    assert answer["evidence"][1]["source"] == source
    assert answer["evidence"][1]["sentences"] == ["Ada Frost was born in Kelpquay."]


def test_context_graph_has_the_links_of_its_authors(chain):
    context = "# Fair Auk\n\n[Its master](#zebra) was born far away.\n\n# Zebra\n\nShe was born in Kelpquay."
    graph = chain.ask("Where was the master of Fair Auk born?", context).graph
    edges = [(edge["text"], graph["nodes"][edge["target"]]["label"], edge["match"]) for edge in graph["edges"]]
    assert ("Its master", "Zebra", "hyperlink") in edges


def test_context_needs_no_titles(chain):
    for context in (list(PAGES.values())[:2], "\n\n".join(list(PAGES.values())[:2])):
        assert {item["text"] for item in chain.ask(BIRTHPLACE_QUESTION, context)["evidence"]} <= set(PAGES.values())


def test_ask_abstains_on_unrelated_question(chain):
    answer = chain.ask("Where was the master of Zephyr born?", MARKDOWN)
    assert (answer["status"], answer["answers"]) == ("unsupported", [])
    assert "unlikely to contain an answer" in answer["explanation"]
    assert answer["evidence"] and answer["guess"]["score"] < 0.5 < chain.ask(BIRTHPLACE_QUESTION, MARKDOWN)["score"]
    assert chain.ask("Who invented the zeppelin?", MARKDOWN)["status"] == "unsupported"


def test_answerability_includes_headings(chain):
    answer = chain.ask("Where was Ada Frost born?", "# Ada Frost\n\n## Youth\n\nShe was born in Kelpquay.")
    assert answer.evidence_text == "[1] Ada Frost > Youth: She was born in Kelpquay. (context, line 5)"


def test_answerability_ignores_accents():
    assert extract_coverage_features("Who founded Zurich?", "Romans founded Zürich.")["missing_names"] == 0


def test_inline_context_is_parsed_like_build(chain):
    text = "\n\n".join(f"{title}: {text} 2*3*4" for title, text in PAGES.items())
    for fields in ({"context": text}, {"passage": text}, {"title": "Log", "text": text}):
        record = {"question": BIRTHPLACE_QUESTION} | fields
        built = parse_question("multihop", json.dumps(record))["paragraphs"]
        nodes = chain.ask(record).graph["nodes"][:-1]
        assert [(node["label"], node["text"]) for node in nodes] == sorted(paragraph[:2] for paragraph in built)


def test_invalid_context_raises(chain, tmp_path):
    with pytest.raises(hopgraph.InputError, match="has no corpus"):
        chain.ask(BIRTHPLACE_QUESTION)
    with pytest.raises(hopgraph.InputError, match="must be"):
        chain.ask(BIRTHPLACE_QUESTION, [["a title", "its text", "and more"]])
    for context, message in (
        ("\n", "holds no paragraphs"),
        (3, "of type int"),
        (["text"] * 1001, "over 1,000 paragraphs"),
        (write_file(tmp_path / "noted.json", '// exported\n[["a", "b"]]'), "noted.json, line 1"),
        (tmp_path / "absent.md", "no such file"),
        (
            write_file(tmp_path / "a.jsonl", '{"title": "a", "text": "b"}\n{"title": "c"}'),
            r"line 2: 'text' is missing$",
        ),
    ):
        with pytest.raises(hopgraph.InputError, match=message):
            read_paragraphs(context)


@pytest.fixture(scope="module")
def untrained_settings(tmp_path_factory):
    """Tiny random encoders. The entailment model always predicts a contradiction."""
    directory = tmp_path_factory.mktemp("encoders")
    torch.manual_seed(0)
    tokenizer, body = create_scratch_encoder([MARKDOWN] * 2)
    transformers.BertForQuestionAnswering(body.config).save_pretrained(directory / "reader")
    body.config.id2label = dict(enumerate(["neutral", "CONTRADICTION", "entailment"]))
    classifier = transformers.BertForSequenceClassification(body.config)
    classifier.classifier.bias.data[1] = 20
    classifier.save_pretrained(directory / "entailment")
    for name in ("reader", "entailment"):
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(directory / name)
    reader = str(directory / "reader")
    return {"encoder": reader, "ranker": reader, "entailment": str(directory / "entailment")}


def test_corpus_is_queried_without_training(directory, untrained_settings, capsys, monkeypatch):
    untrained = hopgraph.load(directory / "corpus", settings=untrained_settings)
    monkeypatch.setattr("trainers.inference.multihop.MIN_SCORE", 0)
    answer = untrained.ask(BIRTHPLACE_QUESTION)
    assert answer["answers"][0] in "".join(item["text"] for item in answer["evidence"])
    flags = [f"--set={key}={value}" for key, value in untrained_settings.items()]
    assert json.loads(run_cli(capsys, "ask", directory / "corpus", BIRTHPLACE_QUESTION, "--json", *flags)[1]) == answer

    monkeypatch.setattr("trainers.inference.multihop.MIN_SCORE", 1)
    declined = untrained.ask(BIRTHPLACE_QUESTION)
    assert (declined["status"], declined["evidence"]) == ("unsupported", answer["evidence"])
    assert declined["guess"] == {"answers": answer["answers"], "score": answer["score"]}


def test_untrained_model_answers_yes_no_by_entailment(directory, untrained_settings):
    answer = hopgraph.load(directory / "corpus", settings=untrained_settings).ask("Is Fair Auk a warship?")
    assert (answer["answers"], answer["reasoning"]["span"]) == (["no"], None)
    assert "Fair Auk (ship)" in [item["title"] for item in answer["evidence"]]

    settings = untrained_settings | {"entailment": untrained_settings["encoder"]}
    with pytest.raises(hopgraph.InputError, match="needs the labels entailment, contradiction, neutral"):
        hopgraph.load(directory / "corpus", settings=settings).ask("Is Fair Auk a warship?")


@pytest.mark.parametrize("text", ["", "?", "\u200b", "word " * 700])
def test_untrained_model_reads_degenerate_paragraph(directory, untrained_settings, text):
    untrained = hopgraph.load(directory / "corpus", settings=untrained_settings)
    for answer in untrained.ask(["Who?", "Is it?"], [{"title": "Log", "text": text}]):
        assert 0 <= answer.get("guess", answer)["score"] <= 1


@pytest.mark.parametrize("has_corpus", [False, True])
def test_evaluate_and_predict_abstain_like_ask(directory, tmp_path, has_corpus):
    questions = [BIRTHPLACE_QUESTION, "Where was the master of Zephyr born?", "Who invented the zeppelin?"]
    questions += ["Where was Una Reed born?"] * has_corpus  # Only a heading contains this name.
    context = {} if has_corpus else {"paragraphs": RECORDS}
    records = [{"question": question, "answer": "Kelpquay", **context} for question in questions]
    corpus = write_file(tmp_path / "log.md", MARKDOWN + "# Una Reed\n\n## Youth\n\nShe was born in Kelpquay.\n")
    hopgraph.build(
        "multihop",
        test=write_file(tmp_path / "test.jsonl", format_json_lines(records)),
        out=tmp_path / "data",
        workers=1,
        progress=False,
        **({"corpus": corpus, "lexical_only": True} if has_corpus else {}),
    )
    answers, result = assert_commands_agree(directory / "chain", tmp_path / "data", records, tmp_path / "predictions")
    assert [answer["status"] for answer in answers[:3]] == ["answered", "unsupported", "unsupported"]
    correct_count = sum(answer["answers"] == ["Kelpquay"] for answer in answers)
    assert result["answered"]["em"] == correct_count / result["answered"]["rows"] > 0
