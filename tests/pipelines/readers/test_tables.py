"""Triples and questions as spreadsheets and databases export them."""

import csv
import datetime
import io
import json
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import hopgraph
from graphstore.io import text_files
from graphstore.io.storage import StoragePath
from hopgraph import InputError
from pipelines.build.questions import read_records
from pipelines.build.recipes import read_recipe
from pipelines.kb.columns import TRIPLE_COLUMNS
from pipelines.kb.options import Options
from pipelines.kb.sources import records
from pipelines.readers.cells import parse_list_cell
from pipelines.readers.inputs import FileSplit
from pipelines.readers.rows import index_lines
from pipelines.readers.tables import TableFormat, read_table_rows
from pipelines.registry import get_build_task
from tests.helpers import format_json_lines, read_file_triples, read_json_lines, run_cli, write_file


def format_separated(rows, delimiter=",", **keywords):
    content = io.StringIO()
    csv.writer(content, delimiter=delimiter, **keywords).writerows(rows)
    return content.getvalue()


def serialize_parquet(table):
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink)
    return sink.getvalue().to_pybytes()


def serialize_in_all_formats(header, rows):
    """Return the content of one table in each format, by file name."""
    records, padding = [dict(zip(header, row, strict=True)) for row in rows], [""] * len(header)
    return {
        "plain.csv": format_separated([header, *rows]),
        "excel.csv": "\ufeff" + format_separated([["Export", *padding[1:]], padding, header, *rows, padding], ";"),
        "quoted.txt": format_separated([header, [], *rows], quoting=csv.QUOTE_ALL, lineterminator="\n"),
        "tabs.tsv": format_separated([header, *rows], "\t"),
        "lines.jsonl": format_json_lines(records),
        "array.json": json.dumps(records, indent=1),
        "table.parquet": serialize_parquet(pa.Table.from_pylist(records)),
    }


FILE_NAMES = list(serialize_in_all_formats(["a"], []))


def read_questions(task_name, path, columns=None, skip_bad=False):
    task, file = get_build_task(task_name), StoragePath.from_path(path)
    records = read_records(task, FileSplit(file, task.question_layout(file, None, columns), "train", 0), skip_bad)
    return [{key: value for key, value in record.items() if key != "line"} for record in records]


TRIPLES = [("Dover, Again", "code", "007"), ('12" Single', "country", "NA")]


@pytest.mark.parametrize("name", FILE_NAMES)
@pytest.mark.parametrize(
    ("header", "columns"),
    [
        (["Subject", "PREDICATE", "object"], None),
        (["Film", "Was", "Wert, roh"], "head=film,relation=Was,tail=Wert, roh"),
    ],
)
def test_triples_are_read_from_every_container(tmp_path, name, header, columns):
    content = serialize_in_all_formats(["Source", *header[::-1]], [("web", *triple[::-1]) for triple in TRIPLES])[name]
    assert read_file_triples(write_file(tmp_path / name, content), columns=columns) == (TRIPLES, [])


@pytest.mark.parametrize("name", FILE_NAMES)
def test_wide_table_is_read_from_every_container(tmp_path, name):
    rows = [("007", "Salt Road", "Ida|Tom", "two\nlines"), ("NA", "Dover; Again", None, None)]
    file = write_file(tmp_path / name, serialize_in_all_formats(["Code", "Film Title", "Cast", "Note"], rows)[name])
    assert read_file_triples(file, key="film title")[0] == [
        ("Salt Road", "Code", "007"),
        ("Salt Road", "Cast", "Ida"),
        ("Salt Road", "Cast", "Tom"),
        ("Salt Road", "Note", "two\nlines"),
        ("Dover; Again", "Code", "NA"),
    ]


def test_typed_columns_are_formatted_as_entered(tmp_path):
    columns = {"k": [7], "year": [1997.0], "gap": [float("nan")], "open": [True], "tags": [["a", "b"]]}
    table = pa.table(columns | {"day": [datetime.datetime(2001, 2, 3)], "__index_level_0__": [5]})
    values = [
        tail
        for _, _, tail in read_file_triples(write_file(tmp_path / "t.parquet", serialize_parquet(table)), key="k")[0]
    ]
    assert values == ["1997", "true", "a", "b", "2001-02-03"]


def test_long_numbers_keep_their_digits(tmp_path):
    table = pa.table({"isbn": [9780306406157.0, 2.0], "sums": [[12345678901.5, 3.0], None], "mass": [None, 6e24]})
    assert read_file_triples(write_file(tmp_path / "t.parquet", serialize_parquet(table)), key="isbn")[0] == [
        ("9780306406157", "sums", "12345678901.5"),
        ("9780306406157", "sums", "3"),
        ("2", "mass", "6e+24"),
    ]


def test_triples_are_read_with_key_option_and_may_contain_line_breaks(tmp_path):
    assert read_file_triples(write_file(tmp_path / "a.txt", "a|r|b\n"), key="name")[0] == [("a", "r", "b")]
    named = write_file(tmp_path / "b.csv", "s,p,o\na,name,Ada\n")
    assert read_file_triples(named, key="name")[0] == [("a", "name", "Ada")]
    assert read_file_triples(write_file(tmp_path / "a.jsonl", '["a", "r", 1.50]\n'), key="name")[0] == [
        ("a", "r", "1.50")
    ]
    file = write_file(tmp_path / "a.csv", 's,p,o\na,r,"b\n\nc"\nshort,row\n')
    triples, [skipped] = read_file_triples(file, skip_bad=True, key="name")
    assert (triples, skipped["line"]) == ([("a", "r", "b\n\nc")], 5)


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "Ship,Home Port,Master\nAuk,Elm,Ada\nTern,Elm,Bo\nSkua,Oak,Cy\n", {}, "--key COLUMN"),
        ("a.csv", "ship,port,master\nAuk,Elm,Ada\n", {}, "--key COLUMN"),
        ("a.csv", "fruit,colour,taste\napple,red,sweet\napple,green,sour\n", {}, "--key COLUMN"),
        ("a.txt", "employee|reports_to|team\nada|bo|sales\nbo|cy|sales\n", {}, "--key COLUMN"),
        ("a.tsv", "Land\t2019\t2020\nPeru\t4\t5\n", {}, "--key COLUMN"),
        ("a.csv", ",colour,taste\napple,red,sweet\n", {}, "--key COLUMN"),
        ("a.csv", "col1,col2,col3\nAuk,Elm,Ada\n", {}, "--key COLUMN"),
        ("a.tsv", "s\tp\to\nAda\tborn\t\\N\n", {}, "line 2: .* an empty one"),
        ("a.csv", "name,city,year\nAda,Elm,1\n", {"key": "nmae"}, "no column 'nmae'.*name, city, year"),
        ("a.csv", "name,city\nAda,Elm\n,Oak\n", {"key": "name"}, "line 3: the key 'name' is empty"),
        ("a.csv", "name,city,City\nAda,Elm,Oak\n", {"key": "name"}, "two columns are called 'city'"),
        (
            "a.csv",
            "name,city\nAda,Elm, Kent\n",
            {"key": "name"},
            "line 2: expected 2 fields .* found 3 .* needs quotes",
        ),
        ("a.csv", 'name,city\nAda,"Elm\nBo,Oak\n', {"key": "name"}, "line 2: a cell opens with a quote"),
        ("a.csv", "a,b,c\nAda,in,Elm\n", {"columns": "subject=x"}, "needs a header that names 'x'"),
        ("a.csv", "s,p,o\n", {"columns": "subjcet=x"}, "unknown field of --columns 'subjcet'"),
        (
            "a.parquet",
            serialize_parquet(pa.table({"s": ["a", "b"], "p": ["r", None], "o": [1, 2]})),
            {},
            "row 2: the relation",
        ),
        ("a.csv", "s,p,o\n", {"columns": "subject=s,object=S"}, "column 's' for both subject and object"),
    ],
)
def test_malformed_kb_error_names_cause(tmp_path, name, content, options, message):
    with pytest.raises(InputError, match=message):
        read_file_triples(write_file(tmp_path / name, content), **options)


PASSAGE = 'The barn, "Old Red", held 40 goats.\nIt held 15 hens; no more.'


@pytest.mark.parametrize("name", FILE_NAMES)
@pytest.mark.parametrize("task", ["kb", "numeric", "multihop"])
def test_every_task_reads_its_questions_from_any_table(tmp_path, task, name):
    rows = [("007", "How many, then?", PASSAGE, "040"), ("NA", "Which; why?", "Nothing.", None)]
    canonical = [dict(zip(("id", "question", "context", "answers"), row, strict=True)) for row in rows]
    expected = read_questions(task, write_file(tmp_path / "own.jsonl", format_json_lines(canonical)))
    assert [(record["id"], bool(record["answers"])) for record in expected] == [("007", True), ("NA", False)]
    regular = serialize_in_all_formats(["Question ID", "QUESTION", "Passage", "Gold Answer"], rows)[name]
    assert read_questions(task, write_file(tmp_path / name, regular)) == expected
    foreign = serialize_in_all_formats(["id", "Frage", "context", "Antwort"], rows)[name]
    assert read_questions(task, write_file(tmp_path / name, foreign), "question=Frage,answer=antwort") == expected


def test_header_cells_may_contain_line_breaks(tmp_path):
    question_file = write_file(
        tmp_path / "q.csv", format_separated([["Question", "Gold\nAnswer"], ["Who is it?", "Ada"]])
    )
    assert [record["answers"] for record in read_questions("kb", question_file)] == [["Ada"]]
    kb_file = write_file(
        tmp_path / "a.csv", format_separated([["Start\nyear", "Name", "Home\nport"], ["1820", "Auk", "Elm"]])
    )
    assert read_file_triples(kb_file, key="name")[0] == [("Auk", "Start year", "1820"), ("Auk", "Home port", "Elm")]


@pytest.mark.parametrize(
    "context",
    [
        "In 1820 she carried: wax and salt.",
        "She sailed in 1820.\nShe carried wax.",
        "She sailed in 1820 from the port of Elmsea, with a\ncrew.\n\nHer master was Ada Fenn, who was born in\nOak.",
    ],
)
def test_plain_context_prefix_is_not_parsed_as_title(tmp_path, context):
    [record] = read_questions(
        "multihop", write_file(tmp_path / "q.csv", format_separated([["question", "context"], ["When?", context]]))
    )
    assert " ".join(paragraph.text for paragraph in record["paragraphs"]).split() == context.split()


def test_context_cell_is_split_into_paragraphs(tmp_path):
    contexts = ["Elm: It is wet.\n\nOak: It is dry.", '[["Elm", ["It is wet."]]]', "It is wet.\n\nIt is dry."]
    file = write_file(
        tmp_path / "q.csv", format_separated([["question", "context"], *(["Why?", cell] for cell in contexts)])
    )
    titles = [[paragraph.title for paragraph in record["paragraphs"]] for record in read_questions("multihop", file)]
    assert titles == [["Elm", "Oak"], ["Elm"], ["paragraph 1", "paragraph 2"]]


@pytest.mark.parametrize(
    "cell", ["A, B|007", "A, B\n007", '["A, B", "007"]', "['A, B', '007']", "['A, B' '007']", '{"A, B",007}']
)
def test_list_cell_is_split(cell):
    assert parse_list_cell(cell) == ["A, B", "007"]


@pytest.mark.parametrize("cell", ["[REC]", "{x}", "Dover, Again", "[" * 5000 + "x" + "]" * 5000], ids=range(4))
def test_single_value_cell_is_not_split(cell):
    assert parse_list_cell(cell) == [cell]


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        ("Frage,Antwort\nWer ist es,Ada\n", None, "line 1: .* --columns question=COLUMN"),
        ("Frage\tAntwort\nWer ist es\tAda\n", None, "line 1: .* --columns question=COLUMN"),
        ("question,Antwort\nWer ist es,Ada\n", "answers=Antwrot", "--columns names 'antwrot'"),
        ("question,answer,Answer\nWho,A,B\n", None, "two columns are called"),
    ],
)
def test_malformed_questions_error_names_cause(tmp_path, content, columns, message):
    with pytest.raises(InputError, match=message):
        read_questions("kb", write_file(tmp_path / "q.csv", content), columns)


def test_columns_may_be_a_mapping():
    assert Options(columns={"question": "Frage"}).columns == "question=Frage"
    with pytest.raises(InputError, match="FIELD=COLUMN"):
        Options(columns="Frage")


@pytest.mark.parametrize("seed", range(30))
def test_rows_round_trip_through_csv_writer(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(text_files, "BLOCK_BYTES", rng.randint(1, 40))
    name, separator = rng.choice([("csv", ","), ("semicolon", ";"), ("tsv", "\t")])
    rows = [
        ["".join(rng.choices(["a", "b", '"', ", ", "; ", "\n", " "], k=rng.randint(0, 6))) + "z" for _ in "xy"]
        for _ in range(20)
    ]
    file = StoragePath.from_path(
        write_file(tmp_path / "t", format_separated(rows, separator, lineterminator=rng.choice(["\n", "\r\n"])))
    )
    actual = list(read_table_rows(FileSplit(file, TableFormat(name, False, quoted=True, names=("x", "y")), "train", 0)))
    assert [list(row.values()) for _, row in actual] == [[cell.strip() for cell in row] for row in rows]
    assert actual[-1][0] == 20 + sum(cell.count("\n") for row in rows[:-1] for cell in row)


def test_gold_file_may_be_table(tmp_path):
    gold = write_file(
        tmp_path / "gold.csv", 'ID,Question,Answer\na,Who?,"[""A"", ""B""]"\nb,Who?,"Dover, Again"\nc,Who?,A|B\n'
    )
    predicted = [{"id": "a", "answers": ["B", "A"]}, {"id": "b", "answers": ["Dover"]}, {"id": "c", "answers": ["A"]}]
    scores = hopgraph.score("kb", gold, write_file(tmp_path / "predictions.jsonl", format_json_lines(predicted)))
    assert (scores["hits_at_1"], scores["full"]) == (2 / 3, 1 / 3)


IRREGULAR_JSON_LINES = [
    *("", "[]", "{}", '["a", "r", "b"]', '{"s": "a", "p": "r"}', '{"s": "a", "p": "r", "o": "b"} {"s": "c"}'),
    *(
        '{"s": "a",\n"p": "r", "o": "b"}',
        '{"s": "a", "p": "r", "o": "b", "Subject": "c"}',
        '{"o": "b", "p": "r", "s": "a"}',
    ),
    '{"s": "a", "p": "r", "o": "b", "o": "c"}',
    '{"s": "a", "p": "r", "o": "b", "S": "c"}',
    *(
        f'{{"s": "a", "p": "r", "o": {value}}}'
        for value in (
            "1.50",
            "true",
            "null",
            '" "',
            '" \\u00a0b\\u001f"',
            '"\\udc00"',
            '"\\ud800"',
            '"2020-01-01"',
            '["b"]',
            '"\t"',
        )
    ),
]


@pytest.mark.parametrize("irregular_line", IRREGULAR_JSON_LINES)
def test_arrow_reads_json_lines_as_python_does(tmp_path, monkeypatch, irregular_line):
    regular = '{"s": "é", "p": "r", "o": "x\\ny"}'
    assert records._parse_uniform_lines(index_lines(1, f"{regular}\n".encode()), TRIPLE_COLUMNS)
    orders = ([regular, irregular_line, regular], [irregular_line, regular], [irregular_line, irregular_line, regular])
    files = [write_file(tmp_path / f"{index}.jsonl", "\n".join(lines)) for index, lines in enumerate(orders)]
    actual = [read_file_triples(file, skip_bad=True, kb_format="jsonl") for file in files]
    monkeypatch.setattr(records, "_parse_uniform_lines", lambda *_: None)
    assert actual == [read_file_triples(file, skip_bad=True, kb_format="jsonl") for file in files]


def test_null_line_at_arrow_block_start_falls_back():
    line = '{"s":"aaaaaaa","p":"b","o":"c"}'
    content = f"{line}\n" * ((1 << 20) // (len(line) + 1)) + f"null\n{line}\n"
    assert records._parse_uniform_lines(index_lines(1, content.encode()), TRIPLE_COLUMNS) is None


def test_nanoseconds_in_parquet_are_read_alike_with_and_without_pandas(tmp_path):
    cells = {
        "name": ["Auk"],
        "took": pa.array([90_000_000_001], pa.duration("ns")),
        "seen": pa.array([[86_400_000_000_001]], pa.list_(pa.timestamp("ns"))),
    }
    pq.write_table(pa.table(cells), tmp_path / "kb.parquet")
    expected = [("Auk", "took", "0:01:30"), ("Auk", "seen", "1970-01-02 00:00:00")]
    assert read_file_triples(tmp_path / "kb.parquet", key="name") == (expected, [])


def test_each_table_uses_its_key_and_conflicting_rows_are_reported(tmp_path, capsys):
    files = {
        "staff.csv": "Team,Name,Skills\nSales,Ada,a|b\nSales,Bo,a\nSales,Ada,b\nLegal,Bo,c\n",
        "teams.csv": "Team,Floor\nSales,1\n",
        "more.jsonl": '{"name": "Ada", "City": "Elm"}\n{"name": "Ada", "Team": "Legal"}\n',
    }
    paths, out = [write_file(tmp_path / name, content) for name, content in files.items()], tmp_path / "data"
    keys = ["--key", "Name", "--key", "Team", "--merge-rows"]
    status, output, _ = run_cli(capsys, "build", "kb", "--kb", *paths, *keys, "--out", out, "--workers", 1)
    assert status == 0 and "3 repeated keys" in output
    repeats = [(w["file"], w["line"]) for w in read_json_lines(out / "warnings.jsonl") if w["reason"] == "repeated_key"]
    assert repeats == [("staff.csv", 4), ("staff.csv", 5), ("more.jsonl", 2)]
    stored = read_recipe(out).options
    assert Options.create({}, stored).to_recorded_dict() == stored
    assert read_file_triples(paths[0], key=stored["key"])[0][0] == ("Ada", "Team", "Sales")
    assert read_file_triples(paths[1], key=stored["key"])[0] == [("Sales", "Floor", "1")]
    assert Options(key=["Name"]).to_recorded_dict() == Options(key="Name").to_recorded_dict()


@pytest.mark.parametrize(
    "flags",
    [
        "build kb --kb a --columns subject=A --columns object=B",
        "build kb --kb a --columns subject=A,subject=B",
        "ask run --context a --context b",
    ],
)
def test_no_input_or_column_of_a_repeated_flag_is_dropped(tmp_path, capsys, flags):
    status, _, errors = run_cli(capsys, *flags.split(), "--out", tmp_path / "out")
    assert status == 2 and "takes one" in errors
