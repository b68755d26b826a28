import pytest

import hopgraph
from hopgraph.demo.samples import multihop
from tests.helpers import build_kb, build_numeric, write_file


@pytest.fixture(scope="session")
def tiny_datasets(tmp_path_factory):
    """A data set with three training rows for each task."""
    questions = "what is after [a]\tb\nwhat is before [c]\tb\nwhat is after [b]\tc\n"
    kb, _ = build_kb(
        tmp_path_factory.mktemp("kb"), "a|next|b\nb|next|c\n", train=questions, dev="what is after [a]\tb\n", workers=1
    )
    question_answer_pairs = [
        ("How many goats?", "40"),
        ("How many hens?", "15"),
        ("How many more goats than 15?", "25"),
    ]
    records = [
        {"passage": "The barn held 40 goats and 15 hens.", "question": question, "answers": [answer]}
        for question, answer in question_answer_pairs
    ]
    numeric, _ = build_numeric(tmp_path_factory.mktemp("numeric"), train=records, dev=records[:1], workers=1)
    directory = tmp_path_factory.mktemp("multihop")
    lines = multihop.write_sample(directory)["train"].read_text().splitlines(keepends=True)
    splits = {
        "train": write_file(directory / "train.jsonl", "".join(lines[:3])),
        "dev": write_file(directory / "dev.jsonl", lines[0]),
    }
    hopgraph.build("multihop", out=directory / "data", workers=1, progress=False, **splits)
    return {"kb": kb, "numeric": numeric, "multihop": directory / "data"}
