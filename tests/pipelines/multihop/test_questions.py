import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphstore.errors import InputError
from graphstore.io.storage import StoragePath
from pipelines.build.questions import read_records
from pipelines.multihop.task import TASK
from pipelines.readers.inputs import split_file
from tests.helpers import format_json_lines, write_file

LABELS = {"question": "Who?", "answer": "Ada", "type": "bridge"}
OFFICIAL = LABELS | {"_id": "q", "context": [["Elmsea", ["It is wet.", " Ada"]]], "supporting_facts": [["Elmsea", 1]]}
HUB = LABELS | {
    "id": "q",
    "context": {"title": ["Elmsea"], "sentences": [["It is wet.", " Ada"]]},
    "supporting_facts": {"title": ["Elmsea"], "sent_id": [1]},
}
WIKI = OFFICIAL | {"context": [["Elmsea", ["It is wet.", "Ada"]]], "evidences": [], "answer_id": None}
NATIVE = {
    "ID": "q",
    "Question": "Who?",
    "Answers": ["Ada"],
    "type": "bridge",
    "Paragraphs": [{"Title": "Elmsea", "TEXT": "It is wet.\u00a0 Ada"}],
    "supporting_facts": [{"title": "Elmsea", "sentence": 1}],
}


def read_questions(path):
    file = StoragePath.from_path(path)
    file_splits = split_file(file, TASK.question_layout(file, None), "train", 0)
    return [
        record | {"line": None}
        for file_split in file_splits
        for record in read_records(TASK, file_split, skip_bad=False)
    ]


def test_question_formats_yield_same_record(tmp_path):
    [expected] = read_questions(write_file(tmp_path / "official.json", json.dumps([OFFICIAL])))
    assert expected["paragraphs"] == [("Elmsea", "It is wet. Ada", [0, 11, 14])]
    assert expected["supporting_facts"] == [("Elmsea", 1)]
    pq.write_table(pa.Table.from_pylist([HUB]), tmp_path / "hub.parquet")
    write_file(tmp_path / "hub.jsonl", format_json_lines([HUB]))
    write_file(tmp_path / "wiki.json.gz", gzip.compress(json.dumps([WIKI], indent=2).encode()))
    write_file(tmp_path / "own.txt", "\ufeff\r\n" + json.dumps(NATIVE) + "\r\n\r\n")
    for path in tmp_path.iterdir():
        assert read_questions(path) == [expected], path


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"question": None}, "'question' is missing"),
        ({"context": True}, "'context' must be a list"),
        ({"context": [[None, ["x"]]]}, "'title' is missing"),
        ({"context": [["Elmsea", [["x"]]]]}, "'text' must be text"),
        ({"context": [["Elmsea", ["\ud800"]]]}, "surrogate"),
        ({"context": {"title": ["a", "b"], "sentences": [[]]}}, "differ in length"),
        ({"context": [["Elmsea", []]] * 1001}, "up to 1,000 entries"),
        ({"context": [["Elmsea", "x" * 1_000_001]]}, "up to 1,000,000 characters"),
        ({"context": [["Elmsea", "x" * 900_000]] * 5}, "up to 4,000,000 characters"),
        ({"context": [["E" * 1001, []]]}, "a title takes up to 1,000"),
        ({"supporting_facts": [["Elmsea", 0.5]]}, "whole number"),
        ({"supporting_facts": [["Elmsea", -1]]}, "from 0"),
        ({"answer": {"text": "Ada"}}, "'answer' must be text"),
    ],
)
def test_malformed_question_error_names_line(tmp_path, change, message):
    with pytest.raises(InputError, match=rf"q\.jsonl, line 2: .*{message}"):
        read_questions(write_file(tmp_path / "q.jsonl", format_json_lines([OFFICIAL, OFFICIAL | change])))
