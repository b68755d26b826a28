"""Stores a small data set of each task and a run of each model: `python -m tests.formats.store NAME [--no-runs]`.

Run it with a new name when a format changes. Never regenerate the fixtures of a released format.
"""

import contextlib
import json
import shutil
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq

import hopgraph
from hopgraph.api import build
from pipelines.build import partitioning
from tests.helpers import format_json_lines, write_file
from tests.trainers.numeric.test_models import save_encoder
from trainers.registry import MODELS

STORED = Path(__file__).parent / "stored"
PASSAGE = "The barn held 40 goats and 15 hens. Ida Fenn paid $2.50 on 3 May 1946."
PARAGRAPHS = [
    {"title": "Mill Pond (film)", "text": "Mill Pond is a film. Ada Fenwick made it."},
    {"title": "Ada Fenwick", "text": "Ada Fenwick was born in Elmsea."},
    {"title": "Elmsea", "text": "Elmsea is a port."},
]
QUESTIONS = {
    "kb": [
        {"question": "where was the maker of Mill Pond born", "answers": ["Elmsea"]},
        {"question": "what did [Ada Fenwick] make", "answers": ["Mill Pond"]},
        {"question": "who made [Nothing]", "answers": ["Ada Fenwick"]},
    ],
    "numeric": [
        {"passage": PASSAGE, "question": "How many more goats than hens?", "answers": ["25"]},
        {"passage": PASSAGE, "question": "Which were more, goats or hens?", "answers": ["goats"]},
    ],
    "multihop": [
        {
            "question": "Where was the maker of Mill Pond born?",
            "answers": ["Elmsea"],
            "supporting_facts": [["Mill Pond (film)", 1], ["Ada Fenwick", 0]],
        },
        {"question": "Is Elmsea a port?", "answers": ["yes"], "supporting_facts": [["Elmsea", 0]]},
    ],
}


def compute_outputs(directory, task):
    """Return the outputs that must not change: the rows of `task`, and each model's scores before calibration."""
    outputs = {"rows": list(hopgraph.show(directory / task))}
    for model in (name for name in MODELS[task] if (directory / name).is_dir()):
        with tempfile.TemporaryDirectory() as out:
            hopgraph.predict(directory / model, directory / task, out=out, no_ray=True, progress=False)
            rows = pq.read_table(out).to_pylist()
            outputs[model] = [json.loads(row["details"] or "{}").get("model_score", row["score"]) for row in rows]
    return outputs


def write_fixtures(directory, has_runs):
    # Builds run in this process, with partitions so small that the side tables get several parts.
    partitioning.PARTITION_WEIGHT = 200
    build.start_child_process = lambda *_, **__: contextlib.nullcontext(lambda _, *job: build.run_on_beam(*job))
    encoder = {"encoder": save_encoder(Path("encoder"), "bert"), "settings": {}}
    sources = {
        "kb": {"kb": write_file(Path("kb.txt"), "Mill Pond|made_by|Ada Fenwick\nAda Fenwick|born_in|Elmsea\n")},
        "numeric": {"ner": "rules"},
        "multihop": {"corpus": write_file(Path("corpus.jsonl"), format_json_lines(PARAGRAPHS)), "lexical_only": True},
    }
    train_options = {
        "walker": {"settings": {"width": 8}},
        "rdas": {"settings": {"width": 8}},
        "qdgat": encoder | {"settings": {"recurrent_width": 4}},
        "chain": encoder | {"settings": {"ranker": encoder["encoder"]}},
        "cogqa": encoder,
    }
    for task, questions in QUESTIONS.items():
        file = write_file(Path(f"{task}.jsonl"), format_json_lines(questions))
        hopgraph.build(task, train=file, out=directory / task, workers=1, **sources[task])
        for model in filter(train_options.__contains__, MODELS[task] if has_runs else ()):
            hopgraph.train(
                directory / task, model=model, out=directory / model, epochs=1, no_ray=True, **train_options[model]
            )
            description = json.loads((directory / model / "run.json").read_text())
            description["dataset"]["location"] = (
                f"/elsewhere/{task}"  # As if the run and the data set had been moved together.
            )
            write_file(directory / model / "run.json", json.dumps(description, indent=2) + "\n")
        write_file(directory / f"{task}.json", json.dumps(compute_outputs(directory, task)) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory, contextlib.chdir(temporary_directory):
        write_fixtures(Path(temporary_directory, "stored"), "--no-runs" not in sys.argv)
        shutil.copytree("stored", STORED / sys.argv[1])
