"""Executes the fenced code blocks of a manual page in order, in the working directory.

| info string | treatment |
|---|---|
| `sh`, `python`, `sql` | executed |
| `console` | lines that start with `$` are executed, and the other lines are their expected output |
| `text` | the expected output of the blocks since the previous comparison |
| `LANGUAGE file=NAME` | written to the file NAME |
| `python fragment` | parsed; only its imports are executed |
| `json` | parsed |
| none | not executed, because it needs a cloud, public data or a download |

Expected output may omit lines, but must keep their order. Scores may differ by `SCORE_TOLERANCE`.
"""

import ast
import contextlib
import functools
import io
import json
import re
import shlex
import subprocess
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from unittest import mock

import duckdb
import pytest

from hopgraph.cli import main
from hopgraph.cli.arguments import create_parser
from tests.helpers import REPOSITORY

PAGES = {path.name: path for path in (REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md")))}
CODE_BLOCK = re.compile(r"^```(.*)\n((?:.*\n)*?)```$", re.MULTILINE)
EXECUTED_BLOCK_TYPES = ("sh", "console", "python", "sql")
SCORE_TOLERANCE = 0.05
"""Trained weights depend on the processor type and the thread count."""

_COMMAND = re.compile(r"^hopgraph (.*?)(?: <<'EOF'\n((?:.*\n)*?)EOF)?\n", re.MULTILINE)
_SCORE = re.compile(r"(?<=\(score )[\d.]+(?=\))")
_FLAG = re.compile(r"--[a-z][\w-]*")


@dataclass
class PageResult:
    output: str = ""
    variables: dict[str, Any] = field(default_factory=dict)
    """The globals of the page's Python blocks."""
    sql_rows: list[tuple] = field(default_factory=list)


def _run_script(script):
    """Run `hopgraph` commands in this process, to import torch only once, and all other lines in bash."""
    parts = _COMMAND.split(script.replace("\\\n", ""))
    for shell_lines, arguments, stdin in zip(parts[::3], [*parts[1::3], None], [*parts[2::3], None], strict=True):
        print(subprocess.check_output(["bash", "-eo", "pipefail", "-c", shell_lines], text=True), end="")
        if arguments:
            with mock.patch("sys.stdin", io.TextIOWrapper(io.BytesIO((stdin or "").encode()))):
                assert main(shlex.split(arguments, comments=True)) == 0, arguments


def _match_line(expected, actual):
    return _SCORE.sub("", expected) == _SCORE.sub("", actual) and all(
        abs(float(expected_score) - float(actual_score)) <= SCORE_TOLERANCE
        for expected_score, actual_score in zip(_SCORE.findall(expected), _SCORE.findall(actual), strict=True)
    )


def assert_output_contains(expected, actual):
    """Assert that the lines of `expected` are a subsequence of the lines of `actual`."""
    remaining_lines = iter(actual.splitlines())
    for line in expected.splitlines():
        assert any(_match_line(line, candidate) for candidate in remaining_lines), f"{line!r} is not in:\n{actual}"


def run_page(page):
    result, compared_offset = PageResult(), 0
    with contextlib.redirect_stdout(io.StringIO()) as output:
        for block_type, block in CODE_BLOCK.findall(PAGES[page].read_text()):
            if block_type == "console":
                compared_offset = output.tell()
                _run_script("".join(re.findall(r"(?m)^\$ (.*\n)", block)))
                block_type, block = "text", re.sub(r"(?m)^\$ .*\n", "", block)
            if block_type == "text":
                assert_output_contains(block, output.getvalue()[compared_offset:])
                compared_offset = output.tell()
            elif block_type == "sh":
                _run_script(block)
            elif block_type == "python":
                exec(block, result.variables)
            elif block_type == "python fragment":
                imports = [node for node in ast.parse(block).body if isinstance(node, ast.Import | ast.ImportFrom)]
                exec("\n".join(map(ast.unparse, imports)), {})
            elif file_name := block_type.partition(" file=")[2]:
                Path(file_name).parent.mkdir(parents=True, exist_ok=True)
                Path(file_name).write_text(block)
            elif block_type == "sql":
                connection = duckdb.connect(config={"autoinstall_known_extensions": False})
                result.sql_rows = connection.sql(block).fetchall()
            elif block_type == "json":
                json.loads(block)
            else:
                assert not block_type, f"{page} has a block of unknown type {block_type!r}"
    result.output = output.getvalue()
    return result


@functools.cache
def _list_flags(*command):
    with contextlib.redirect_stdout(io.StringIO()) as usage, pytest.raises(SystemExit):
        create_parser().parse_args([*command, "--help"])
    return set(_FLAG.findall(usage.getvalue()))


def parse_command(arguments, is_complete):
    """Parse `arguments` without running them. For a synopsis or an incomplete command, check only the flag names."""
    arguments = arguments.split(" -- ")[0]  # Beam's options follow.
    if is_complete and not re.search(r"\[|\.\.\.", re.sub(r"'.*?'|\".*?\"", "", arguments)):
        create_parser().parse_args(shlex.split(arguments, comments=True))
    else:
        command = re.match(r"(?:build (?:kb|numeric|multihop)\b|[a-z]+)?", arguments)[0].split()
        command += ["kb"] * (command == ["build"] and "--recipe" not in arguments)
        assert set(_FLAG.findall(arguments)) <= _list_flags(*command), arguments
