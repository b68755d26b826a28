import contextlib
import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

import hopgraph
from hopgraph import InputError
from hopgraph.cli import main
from hopgraph.cli.render import format_evaluation
from tests.helpers import build_kb, read_json_lines, run_cli, write_file

# New entities, and a new relation that shifts the indices of the others.
KB = """Sea Mew|home_port|Larkhaven
Sea Mew|built_at|Owlwick
Sea Mew|carries|figs
Sea Mew|carries|ink
Sea Mew|admired_by|Larkhaven
Larkhaven|on_island|Far Isle
Owlwick|on_island|Near Isle
"""
QUESTIONS = """on which island was [Sea Mew] built\tNear Isle
where is [Glass Orchard] based\tLarkhaven
what does [Sea Mew] carry\tfigs|ink|pearls
where is [Sea Mew] based\tOwlwick
"""


@pytest.fixture(scope="module")
def other_dataset(walker_run, tmp_path_factory):
    unlabelled = "".join(line.partition("\t")[0] + "\n" for line in QUESTIONS.splitlines())
    return build_kb(
        tmp_path_factory.mktemp("other"), KB, test=QUESTIONS, dev=unlabelled, like=walker_run, max_nodes=99
    )[0]


def test_evaluate_counts_rejects_of_other_dataset(walker_run, other_dataset, tmp_path, caplog):
    result = hopgraph.evaluate(walker_run, other_dataset, predictions=tmp_path / "p.jsonl")
    scores = {"rows": 4, "labelled": 4, "hits_at_1": 2 / 4, "full": 1 / 4, "f1": (1 + 0.8) / 4}
    answered = {"rows": 3, "hits_at_1": 2 / 3, "full": 1 / 3, "f1": (1 + 0.8) / 3}
    assert result == {"split": "test", "rejected": 1, **scores, "abstention_rate": 1 / 4, "answered": answered}
    assert format_evaluation(result).splitlines()[1:] == [
        "hits_at_1 50.00%  full 25.00%  f1 45.00%",
        "abstention rate 25.00%; 3 answered: hits_at_1 66.67%  full 33.33%  f1 60.00%",
    ]
    assert hopgraph.score("kb", other_dataset.parent / "test.txt", tmp_path / "p.jsonl") == scores
    assert "--max-nodes 99, the run's with 10000" in caplog.text and "'admired_by'" in caplog.text
    lines = read_json_lines(tmp_path / "p.jsonl")
    assert [(line["id"], line["top"], line["answers"]) for line in lines] == [
        ("test-1", "Near Isle", ["Near Isle"]),
        ("test-2", None, []),
        ("test-3", "figs", ["figs", "ink"]),
        ("test-4", "Larkhaven", ["Larkhaven"]),
    ]
    assert lines[0]["paths"] == [[["Sea Mew", "built_at", "Owlwick"], ["Owlwick", "on_island", "Near Isle"]]]


def test_evaluate_writes_predictions_without_labels(walker_run, other_dataset, tmp_path, capsys):
    status, output, _ = run_cli(
        capsys, "evaluate", walker_run, other_dataset, "--split", "dev", "--predictions", tmp_path / "p"
    )
    assert (status, output) == (
        0,
        "dev: 4 questions (1 rejected by the build), with no gold answers to score against\n"
        "abstention rate 25.00%; 3 answered\n",
    )
    assert [line["top"] for line in read_json_lines(tmp_path / "p")] == ["Near Isle", None, "figs", "Larkhaven"]
    assert (
        json.loads(run_cli(capsys, "evaluate", walker_run, other_dataset, "--split", "dev", "--json")[1])["hits_at_1"]
        is None
    )


def test_evaluate_predicts_each_question_once_in_order(walker_run, sample, tmp_path):
    hopgraph.evaluate(walker_run, split="train", predictions=tmp_path / "p")
    assert [line["id"] for line in read_json_lines(tmp_path / "p")] == [
        row["id"] for row in hopgraph.show(sample, split="train")
    ]


def test_predictions_overwrite_only_recorded_outputs(walker_run, sample_files, tmp_path):
    for _ in range(2):
        hopgraph.evaluate(walker_run, predictions=tmp_path / "p")
    questions = write_file(tmp_path / "q", '{"id": "a", "question": "[b]", "answers": []}')
    with pytest.raises(InputError, match="not a recorded output"):
        hopgraph.evaluate(walker_run, predictions=questions)
    shifted = write_file(tmp_path / "shifted", "[t]\tA\n" + sample_files["train"].read_text())
    with pytest.raises(InputError, match="not the question of prediction"):
        hopgraph.score("kb", shifted, tmp_path / "p")


def test_evaluate_warns_of_training_overlap(walker_run, sample_files, tmp_path, caplog):
    hopgraph.evaluate(walker_run)
    assert not caplog.text
    hopgraph.build("kb", out=tmp_path, seed=5, **sample_files)
    hopgraph.evaluate(walker_run, tmp_path)
    assert "trained on questions.txt" in caplog.text


def test_evaluate_writes_predictions_to_pipe(walker_run):
    read_end, write_end = os.pipe()
    with open(read_end) as reader, ThreadPoolExecutor(1) as executor:
        lines = executor.submit(reader.readlines)
        with open(write_end, "w") as writer, contextlib.redirect_stdout(writer):
            assert main(["evaluate", str(walker_run), "--predictions", f"/dev/fd/{write_end}", "--json"]) == 0
        assert [json.loads(line).get("rows") for line in lines.result()] == [None] * 82 + [82]


def test_evaluate_rejects_dataset_without_shared_relations(walker_run, tmp_path):
    dataset, _ = build_kb(tmp_path, "a|r|b\n", test="[a]\tb\n")
    with pytest.raises(InputError, match="share no relation"):
        hopgraph.evaluate(walker_run, dataset)


def test_evaluate_finds_dataset_moved_with_run(sample, tmp_path):
    shutil.copytree(sample, tmp_path / "old/data")
    hopgraph.train(tmp_path / "old/data", out=tmp_path / "old/run", epochs=1, no_ray=True, settings={"evaluations": 1})
    (tmp_path / "old").rename(tmp_path / "new")
    assert hopgraph.evaluate(tmp_path / "new/run")["rows"] == 82
    shutil.rmtree(tmp_path / "new/data")
    with pytest.raises(InputError, match="data set is missing"):
        hopgraph.evaluate(tmp_path / "new/run")
