"""Data sets and runs of released formats still load. If a test fails, write a migration; do not regenerate them."""

import json
import shutil

import pytest

import hopgraph
from tests.formats.store import QUESTIONS, STORED, compute_outputs
from trainers.registry import MODELS


@pytest.fixture(params=sorted(path.name for path in STORED.iterdir()))
def directory(request, tmp_path):
    return shutil.copytree(STORED / request.param, tmp_path / "stored")


@pytest.mark.parametrize("task", QUESTIONS)
def test_stored_dataset_and_runs_reproduce_recorded_outputs(directory, task):
    expected, actual = json.loads((directory / f"{task}.json").read_text()), compute_outputs(directory, task)
    assert hopgraph.verify(directory / task) == []
    assert json.loads(json.dumps(actual.pop("rows"))) == expected.pop("rows")
    assert actual == {model: pytest.approx(scores, rel=1e-3) for model, scores in expected.items()}


@pytest.mark.parametrize("directory", sorted({run.parts[-3] for run in STORED.glob("*/*/run.json")}), indirect=True)
@pytest.mark.parametrize(
    ("task", "model"), [(task, model) for task in QUESTIONS for model in MODELS[task] if model != "planner"]
)
def test_stored_run_supports_evaluate_ask_and_resume(directory, task, model):
    run, question = directory / model, QUESTIONS[task][0]
    assert hopgraph.evaluate(run, split="train", progress=False)["rows"] == len(QUESTIONS[task])
    stored_row = next(hopgraph.show(directory / task))
    assert hopgraph.load(run).ask(question["question"], question.get("passage")).graph["nodes"] == stored_row["nodes"]
    settings = json.loads((run / "run.json").read_text())["settings"]
    resumed = hopgraph.train(
        directory / task, model=model, out=run, epochs=1, settings=settings, no_ray=True, progress=False
    )
    assert resumed["epoch"] == 1
