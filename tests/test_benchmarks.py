import json
import os
import subprocess
import sys

from tests.helpers import REPOSITORY

# Rows are forked, which is not safe from a process that other tests have started threads in.
SCRIPT = """
import importlib, os, pkgutil, sys
import benchmarks
from benchmarks.__main__ import main
from benchmarks.speed import readers
from benchmarks.speed.case import Case

for module in pkgutil.walk_packages(benchmarks.__path__, "benchmarks."):
    importlib.import_module(module.name)
cases = [Case("dies", lambda size: os._exit(3), (1,), "row"), *readers.list_cases()]
readers.list_cases = lambda: cases
sys.exit(main(["dies", "readers numeric drop", "--quick"]))
"""


def test_benchmarks_import_and_continue_after_crashed_row(tmp_path):
    environment = os.environ | {"HOPGRAPH_BENCH_WORK": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", SCRIPT], cwd=REPOSITORY, env=environment, capture_output=True)
    assert result.returncode == 1, result.stderr
    dead, measured = json.loads((tmp_path / "speed.json").read_text())["rows"]
    assert dead["failed"] == "its process ended with status 3"
    assert (measured["failed"], measured["sizes"], measured["baselines"][0]["name"]) == (None, [200], "json")
    assert b"| numeric questions, drop | 200 questions |" in result.stdout
