import bz2
import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from graphstore.errors import InputError
from graphstore.io.storage import StoragePath
from pipelines.build.questions import read_records
from pipelines.numeric.task import TASK
from pipelines.readers.inputs import split_file
from tests.helpers import format_json_lines, write_file

PASSAGE = "Ida and Bram kept 40 goats from 3 May 1901."
ANSWERS = {"number": ["40"], "spans": ["Ida", "Bram"], "date": ["3 May 1901"]}
FILLED = {"number": "40", "spans": ["Ida", "Bram"], "date": {"day": "3", "month": "May", "year": "1901"}}
BLANK = {"number": "", "spans": [], "date": {"day": "", "month": "", "year": ""}}
PAIRS = [
    {"query_id": answer_type, "question": "What?", "answer": BLANK | {answer_type: FILLED[answer_type]}}
    for answer_type in ANSWERS
]
DROP = {"p1": {"passage": PASSAGE, "qa_pairs": PAIRS}}
NATIVE = [
    {"id": answer_type, "passage": PASSAGE, "question": "What?", "answers": [spans]}
    for answer_type, spans in ANSWERS.items()
]
HUB = [
    {"section_id": "p1", "query_id": answer_type, "passage": PASSAGE, "question": "What?"}
    | {"answers_spans": {"spans": spans, "types": [answer_type.rstrip("s")] * len(spans)}}
    for answer_type, spans in ANSWERS.items()
]


def serialize_parquet(records):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(records), sink)
    return sink.getvalue().to_pybytes()


def read_questions(path, skip_bad=False):
    file = StoragePath.from_path(path)
    file_splits = split_file(file, TASK.question_layout(file, None), "train", 0)
    return [record for file_split in file_splits for record in read_records(TASK, file_split, skip_bad)]


FILES = {
    "drop.json": json.dumps(DROP),
    "windows.JSON": "\ufeff\r\n" + json.dumps(DROP, indent=2).replace("\n", "\r\n").replace("qa_pairs", "QA_Pairs"),
    "drop.json.gz": gzip.compress(json.dumps(DROP).encode()),
    "own.jsonl": format_json_lines(NATIVE),
    "own.json": "\ufeff" + format_json_lines(NATIVE).replace("\n", "\r\n\r\n").replace('"passage"', '"Passage"'),
    "array.json": json.dumps(NATIVE, indent=1),
    "hub.jsonl.bz2": bz2.compress(format_json_lines(HUB).encode()),
    "hub.parquet": serialize_parquet(HUB),
    "own.parquet.gz": gzip.compress(serialize_parquet(NATIVE)),
}


@pytest.mark.parametrize("name", FILES)
def test_question_formats_yield_same_records(tmp_path, name):
    records = read_questions(write_file(tmp_path / name, FILES[name]))
    assert [{key: record[key] for key in NATIVE[0]} for record in records] == NATIVE


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, None),
        ({"answers": []}, None),
        ({"answer": BLANK}, []),
        ({"answers": [], "answer": 1.50}, [["1.5"]]),
        ({"answers": ["a", ["b", "c"], 0]}, [["a"], ["b", "c"], ["0"]]),
        ({"answer": {"number": "1"}, "validated_answers": [BLANK, {"spans": ["one"]}]}, [["1"], ["one"]]),
        ({"answer": BLANK, "validated_answers": {"number": ["1", ""], "spans": [[], ["a"]]}}, [["1"], ["a"]]),
        ({"answers_spans": {"spans": ["3", "4"], "types": ["number"] * 2}}, [["3"], ["4"]]),
        ({"answers_spans": {"spans": ["Ida", "Bram", "Ida Fenn", "Bram"]}}, [["Ida", "Bram"], ["Ida Fenn", "Bram"]]),
    ],
)
def test_answer_formats_parse_to_span_lists(tmp_path, fields, expected):
    (record,) = read_questions(
        write_file(tmp_path / "q.jsonl", json.dumps({"passage": "", "question": "What?"} | fields))
    )
    assert record["answers"] == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", json.dumps(DROP, indent=1)[:-9], r"a.json, line \d\d: not valid JSON"),
        ("a.json", json.dumps(DROP) + "\n" + json.dumps(DROP), "line 2: not valid JSON .Extra data"),
        ("a.json", json.dumps(DROP)[:-1] + ',\n"p2": {"qa_pairs": 3}}', "line 2: passage 'p2': 'qa_pairs' must be"),
        ("a.json", '{"p": {"passage": "", "qa_pairs": [{"question": []}]}}', "passage 'p', question 1: 'question'"),
        ("a.json", '{"p": {"qa_pairs": ' + "[" * 100_000, "nested too deeply"),
        ("a.jsonl", '\n{"id": "x", "question": "What?"}', "line 2: 'passage' is missing .id 'x'"),
        ("a.jsonl", json.dumps(NATIVE[0] | {"passage": "x" * 100_001}), "up to 100,000 characters"),
        ("a.jsonl", json.dumps(NATIVE[0] | {"answers": {"text": ["40"]}}), "needs 'number', 'spans' or 'date'"),
        ("a.jsonl", json.dumps(NATIVE[0] | {"answers": [[["40"]]]}), "must be text"),
        ("a.parquet", serialize_parquet([NATIVE[0], NATIVE[1] | {"question": None}]), "row 2: 'question' is missing"),
        ("a.parquet", serialize_parquet(NATIVE)[:-20], "cannot read it as Parquet"),
        ("a.json", json.dumps(NATIVE[0], indent=1), "or all of them in one array"),
        ("a.csv", "passage,Frage\n", "fits no layout"),
        ("a.json", "\n", "holds no questions"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_malformed_input_error_names_location(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read_questions(write_file(tmp_path / name, content))


def test_parquet_floats_use_shortest_representation(tmp_path):
    columns = {"id": [1.0, float("nan")], "answers": pa.array([[0.1], [25]], pa.list_(pa.float32()))}
    pq.write_table(pa.table({"passage": ["", ""], "question": ["A?", "B?"], **columns}), tmp_path / "q.parquet")
    assert [(row["id"], row["answers"]) for row in read_questions(tmp_path / "q.parquet")] == [
        ("1", [["0.1"]]),
        (None, [["25"]]),
    ]


def test_skip_bad_continues_and_duplicate_passage_id_keeps_questions(tmp_path):
    member = json.dumps(DROP)[1:-1]
    records = read_questions(write_file(tmp_path / "a.json", f'{{{member},\n"bad": 1,\n{member}}}'), skip_bad=True)
    assert [(record.get("id"), record["line"]) for record in records] == [
        *((answer_type, 1) for answer_type in ANSWERS),
        (None, 2),
        *((answer_type, 3) for answer_type in ANSWERS),
    ]
