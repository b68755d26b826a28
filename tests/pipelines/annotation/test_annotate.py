import gzip
import json
import re
import subprocess
import sys

import pytest

import hopgraph
from tests.helpers import REPOSITORY, run_cli, write_file
from tests.mock_hub import serve_hub


def annotate_file(capsys, file):
    status, out, err = run_cli(capsys, "annotate", file, "--ner", "rules", "--json")
    assert (status, err) == (0, "")
    return [json.loads(line) for line in out.split("\n")[:-1]]


def test_annotate_json_has_documented_keys(tmp_path, capsys):
    file = write_file(tmp_path / "a.txt", "\U0001f3c8 Bram paid $2.50 on 4 May.\n")
    date = {"year": None, "month": 5, "day": 4}
    mentions = [
        {"start": 2, "end": 6, "text": "Bram", "type": "ENTITY", "value": None},
        {"start": 12, "end": 17, "text": "$2.50", "type": "MONEY", "value": 2.5},
        {"start": 21, "end": 26, "text": "4 May", "type": "DATE", "value": None, "date": date},
    ]
    assert annotate_file(capsys, file) == [{"text": "\U0001f3c8 Bram paid $2.50 on 4 May.", "mentions": mentions}]
    assert list(hopgraph.annotate(file, ner="rules")) == annotate_file(capsys, file)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", b"one\n\n  two\n"),
        ("a.txt", b"\xef\xbb\xbfone\r\n\r\n  two"),
        ("a.txt", b"one\r\r  two\r"),
        ("a.txt.gz", gzip.compress(b"one\n\n  two\n", mtime=0)),
    ],
)
def test_annotate_returns_one_result_per_line(tmp_path, capsys, name, content):
    lines = annotate_file(capsys, write_file(tmp_path / name, content))
    assert [line["text"] for line in lines] == ["one", "", "  two"]
    assert lines[2]["mentions"][0]["start"] == 2


def test_annotate_accepts_empty_file(tmp_path, capsys):
    assert annotate_file(capsys, write_file(tmp_path / "a.txt", "")) == []


def test_annotate_preserves_order_across_batches():
    texts = (f"{'so ' * 100}{number} goats" for number in range(1000))
    assert [line["mentions"][0]["value"] for line in hopgraph.annotate(texts=texts, ner="rules")] == list(range(1000))


def test_text_output_escapes_control_characters(tmp_path, capsys):
    file = write_file(tmp_path / "a.txt", "\x1b so Bram ran 45 yards\n")
    expected = "\\x1b so Bram ran 45 yards\n  ENTITY   Bram\n  YARD     45 yards = 45\n"
    assert run_cli(capsys, "annotate", file, "--ner", "rules") == (0, expected, "")


def test_annotate_loads_local_model(tmp_path, capsys, classifier_directory):
    file = write_file(tmp_path / "a.txt", "Bram sailed to Fenwick.")
    status, out, _ = run_cli(capsys, "annotate", file, "--ner-model", classifier_directory)
    assert (status, out.split()[4:]) == (0, ["ENTITY", "Bram", "ENTITY", "Fenwick"])


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (b"fine\n\xff\n", [], "a.txt, line 2: this is not UTF-8"),
        ("fine".encode("utf-16"), [], "a.txt, line 1: this is not UTF-8"),
        (None, [], "a.txt"),
        (b"fine", ["--ner", "spacy"], "choose from transformers, stanza, rules"),
        (b"fine", ["--ner", "rules", "--ner-model", "x"], "takes no --ner-model"),
        (b"fine", ["--ner", "stanza", "--ner-model", "/no/such/directory"], "not a directory of Stanza models"),
        (b"fine", ["--ner-model", "/no/such/directory"], "no such directory"),
    ],
)
def test_invalid_input_prints_one_error_line(tmp_path, capsys, content, arguments, message):
    file = tmp_path / "a.txt" if content is None else write_file(tmp_path / "a.txt", content)
    status, out, err = run_cli(capsys, "annotate", file, *arguments)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


@pytest.mark.parametrize(
    "keywords", [{}, {"file": "a", "texts": ["b"]}, {"file": ["a"]}, {"texts": [3]}, {"texts": ["\ud800"]}]
)
def test_invalid_arguments_raise_input_error(keywords):
    with pytest.raises(hopgraph.InputError):
        hopgraph.annotate(ner="rules", **keywords)


@pytest.mark.parametrize(("ner", "model"), [("transformers", "dslim/distilbert-NER"), ("stanza", "stanza-en")])
def test_missing_hub_model_prints_one_error_line(tmp_path, capsys, caplog, ner, model):
    with serve_hub(tmp_path / "home"):
        status, out, err = run_cli(capsys, "annotate", write_file(tmp_path / "a.txt", "Bram had 3."), "--ner", ner)
    assert (status, out, err.count("\n"), caplog.text) == (2, "", 1, "")
    assert model in err and "--ner rules" in err


def test_rules_back_end_imports_no_model_library():
    code = "import sys, hopgraph; list(hopgraph.annotate(texts='two', ner='rules')); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "graphstore.text.numbers.grammar" in modules
    assert not {"torch", "transformers", "stanza", "numpy", "apache_beam"} & set(modules)


def test_annotate_output_matches_manual_example(tmp_path, capsys):
    expected = re.search(r"--ner rules\n(.*?)```", (REPOSITORY / "docs/annotate.md").read_text("utf-8"), re.DOTALL)[1]
    file = write_file(tmp_path / "a.txt", expected.splitlines()[0])
    assert run_cli(capsys, "annotate", file, "--ner", "rules") == (0, expected, "")
