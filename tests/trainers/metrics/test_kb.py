import json

import pytest

import hopgraph
from hopgraph import InputError
from tests.helpers import build_kb, format_json_lines, get_public_data, run_cli, write_file


def test_score_rejects_positional_ids_for_partial_split(tmp_path):
    predictions = write_file(tmp_path / "p", format_json_lines({"id": f"test-{n}", "answers": ["A"]} for n in (1, 2)))
    with pytest.raises(InputError, match="has no ids"):
        hopgraph.score("kb", write_file(tmp_path / "second.txt", "[t]\tA\n"), predictions)


def test_score_counts_missing_predictions_and_accepts_iris(tmp_path, caplog):
    gold = [
        {"id": name, "question": "[t]", "answers": answers} for name, answers in [("a", ["urn:x", "Y"]), ("b", ["Z"])]
    ]
    predicted = {"id": "a", "top": "X", "answers": ["X", "Y"], "top_id": "urn:x", "answer_ids": ["urn:x", "urn:y"]}
    files = (
        write_file(tmp_path / "gold.jsonl", format_json_lines(gold)),
        write_file(tmp_path / "p", format_json_lines([predicted])),
    )
    assert hopgraph.score("kb", *files) == {"rows": 2, "labelled": 2, "hits_at_1": 0.5, "full": 0.5, "f1": 0.5}
    with pytest.raises(InputError, match="line 2: a second prediction"):
        hopgraph.score("kb", files[0], write_file(files[1], format_json_lines([predicted] * 2)))
    assert hopgraph.score("kb", files[0], write_file(files[1], format_json_lines([predicted | {"id": "c"}])))["f1"] == 0
    assert "no id in" in caplog.text


def test_score_and_evaluate_agree_on_every_spelling_of_an_answer(walker_run, tmp_path):
    kb = """@prefix ex: <http://example.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
        ex:Sea_Mew ex:home_port ex:Elm_North ; ex:built_at ex:Owlwick ; ex:carries "Owlwick" .
        ex:Elm_North rdfs:label "Elmsea"@en, "Ulmsee"@de ."""
    correct_spellings = [
        ["Elmsea"],
        ["Ulmsee"],
        ["ex:Elm_North"],
        ["<http://example.org/Elm_North>"],
        ["Elmsea", "Ulmsee"],
    ]
    examples = [("where is [Sea Mew] based", answers) for answers in (*correct_spellings, ["other:Elm_North"], ["Elm"])]
    examples.append(("what does [Sea Mew] carry", ["Owlwick"]))  # The gold is the port; the model predicts the literal.
    gold = format_json_lines({"question": question, "answers": answers} for question, answers in examples)
    dataset, _ = build_kb(tmp_path, write_file(tmp_path / "kb.ttl", kb), test=gold, like=walker_run, workers=1)
    evaluated = hopgraph.evaluate(walker_run, dataset, predictions=tmp_path / "p")
    assert hopgraph.score("kb", tmp_path / "test.txt", tmp_path / "p", dataset=dataset).items() <= evaluated.items()
    assert hopgraph.score("kb", tmp_path / "test.txt", tmp_path / "p").items() <= evaluated.items()
    assert evaluated["full"] == len(correct_spellings) / len(examples)


def test_score_accepts_column_mapping(tmp_path, capsys):
    gold = write_file(
        tmp_path / "gold.csv", "Nr;Frage;Antwort\nq1;where is Sea Mew based;Larkhaven\nq2;and built;Owlwick\n"
    )
    predictions = write_file(
        tmp_path / "p.jsonl", format_json_lines({"id": name, "answers": ["Larkhaven"]} for name in ("q1", "q2"))
    )
    columns = "id=Nr,question=Frage,answers=Antwort"
    status, out, _ = run_cli(capsys, "score", "kb", gold, predictions, "--columns", columns, "--json")
    assert status == 0 and json.loads(out)["hits_at_1"] == 0.5


def write_predictions(path, *answer_lists):
    records = ({"id": f"test-{number}", "answers": answers} for number, answers in enumerate(answer_lists, 1))
    return write_file(path, format_json_lines(records))


def test_score_with_dataset_resolves_lists_like_evaluate(walker_run, tmp_path):
    kb = "Auk|carries|Ida Fenn\nAuk|carries|Tom Roe\nMew|home_port|Dover\nMew|built_at|Dover, Again\n"
    gold = (
        "what does [Auk] carry\tIda Fenn, Tom Roe\n"
        "where is [Mew] based\tDover, Again\n"
        "where was [Mew] built\tDover, Again\n"
        "where is [Mew] based\tDover; Tom Roe\n"
    )
    dataset, _ = build_kb(tmp_path, kb, test=gold, like=walker_run, workers=1)
    evaluated = hopgraph.evaluate(walker_run, dataset, predictions=tmp_path / "p.jsonl")
    gold_file = tmp_path / "test.txt"
    assert hopgraph.score("kb", gold_file, tmp_path / "p.jsonl", dataset=dataset).items() <= evaluated.items()
    assert hopgraph.score("kb", gold_file, tmp_path / "p.jsonl").items() <= evaluated.items()
    predictions = write_predictions(tmp_path / "q", ["Ida Fenn"], ["Dover", "Again"], ["Dover, Again"], ["Tom Roe"])
    expected = {"rows": 4, "labelled": 4, "hits_at_1": 3 / 4, "full": 1 / 4, "f1": pytest.approx((2 / 3 * 2 + 1) / 4)}
    assert (
        hopgraph.score("kb", gold_file, predictions, dataset=dataset)
        == expected
        == hopgraph.score("kb", gold_file, predictions)
    )


@pytest.mark.parametrize("answers", [["Ida Fenn"], ["Ida Fenn", "Tom Roe"]])
def test_score_without_dataset_takes_each_answer_as_one_name(tmp_path, answers, caplog):
    files = (
        write_file(tmp_path / "gold.txt", "who leads [t]\tIda Fenn, Tom Roe\n"),
        write_predictions(tmp_path / "p", answers),
    )
    assert hopgraph.score("kb", *files)["f1"] == 0
    assert "pass --dataset" in caplog.text


@pytest.mark.parametrize(
    ("gold", "answers", "expected_f1"),
    [("Dover, Again", ["Dover, Again"], 1), ("Dover, Again", ["Kiln"], 0), ("Dover, Again|Kiln", ["Kiln"], 2 / 3)],
)
def test_score_without_dataset_accepts_names_with_commas(tmp_path, gold, answers, expected_f1):
    files = (
        write_file(tmp_path / "gold.txt", f"what did [t] direct\t{gold}\n"),
        write_predictions(tmp_path / "p", answers),
    )
    assert hopgraph.score("kb", *files)["f1"] == pytest.approx(expected_f1)


@pytest.mark.parametrize("hops", [1, 2])
def test_score_never_splits_metaqa_names(tmp_path, hops):
    lines = get_public_data(f"metaqa/{hops}-hop/qa_test.txt").read_text().splitlines(keepends=True)
    gold_sets = [set(line.rstrip("\n").split("\t")[1].split("|")) for line in lines]
    split_sets = [{part.strip() for name in names for part in name.split(",")} - {""} for names in gold_sets]
    files = (
        write_file(tmp_path / "gold.txt", "".join(lines)),
        write_predictions(tmp_path / "p", *map(sorted, split_sets)),
    )
    expected = sum(gold == split for gold, split in zip(gold_sets, split_sets, strict=True)) / len(lines)
    assert hopgraph.score("kb", *files)["full"] == pytest.approx(expected) != 1


def test_score_without_dataset_normalizes_spellings(tmp_path):
    gold = write_file(tmp_path / "gold.txt", "who leads [t]\tIda\u00a0Fenn\n")
    assert hopgraph.score("kb", gold, write_predictions(tmp_path / "p", ["Ida Fenn"]))["f1"] == 1
