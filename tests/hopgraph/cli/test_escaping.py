"""Control characters in data and paths never reach the terminal."""

import json
import logging

import pytest

import hopgraph
from graphstore.text.escaping import escape_document, escape_line
from tests.helpers import build_kb, format_json_lines, run_cli, write_file

CONTROLS = "\x1b\x7f\x9b\x9d\u061c\u200f\u202e\u2066\u2069"
NAME = f"Lark{CONTROLS}haven"


@pytest.fixture(scope="module")
def dataset(walker_run, tmp_path_factory):
    questions = [{"question": f"where is [{topic}] based", "answers": [NAME]} for topic in ("Mew", NAME + "x")]
    directory = tmp_path_factory.mktemp("controls") / NAME
    return build_kb(
        directory, f"Mew|home_port|{NAME}\n", test=format_json_lines(questions), like=walker_run, workers=1
    )[0]


def test_commands_escape_control_characters(walker_run, dataset, tmp_path, capfd):
    ask = ["ask", walker_run, "where is [Mew] based", "--dataset", dataset]
    annotate = ["annotate", write_file(tmp_path / "text.txt", f"{NAME} has 3 quays\n"), "--ner", "rules"]
    for arguments in (
        ["show", dataset],
        ["show", dataset, "--html", "/dev/stdout"],
        ["show", dataset, "--html", tmp_path / NAME],
        ["evaluate", walker_run, dataset, "--predictions", "/dev/stdout"],
        ["predict", walker_run, dataset, "--no-ray", "--out", tmp_path / f"{NAME}.out"],
        ["info", dataset / "missing"],
        ["info", dataset, f"--{NAME}"],
        ask,
        annotate,
    ):
        for flags in ([], ["--json"]):
            output = "".join(run_cli(capfd, *arguments, *flags)[1:])
            assert "\\u061c" in output and set(CONTROLS).isdisjoint(output), arguments
    assert json.loads(run_cli(capfd, *annotate, "--json")[1])["text"] == f"{NAME} has 3 quays"


def test_logs_and_exceptions_escape_control_characters(caplog):
    logging.getLogger("hopgraph").warning("%s", NAME)
    assert caplog.messages == [escape_line(NAME)] == [str(hopgraph.InputError(NAME))]


def test_escaping_keeps_joiners_and_right_to_left_letters():
    text = "\u05e9\u05dc\u05d5\u05dd \u0645\u06cc\u200c\u0631\u0648\u0645 \U0001f469\u200d\U0001f4bb"
    assert escape_line(text) == escape_document(text) == text
    assert escape_line("a\n\udc9b") == "a\\n\\udc9b"
