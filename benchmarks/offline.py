"""The time of commands that use cached hub models, with and without a network.

Usage: python -m benchmarks.offline [REPETITIONS]. The first run of each command downloads its models. The offline runs
use `unshare` and `ip` on Linux, in a network namespace that has only a loopback interface.
"""

import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence

from benchmarks import generated
from benchmarks.common import COMMAND, WORK, print_table, run_json_command

MAX_RATIO = 1.5
DIRECTORY = WORK / "offline"
_OUTPUT_DIRECTORY = DIRECTORY / "output"
_WITHOUT_NETWORK = ("unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")


def prepare_commands() -> dict[str, list[object]]:
    """Write the inputs, and return each command's arguments by its name."""
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    text_file = DIRECTORY / "text.txt"
    text_file.write_text(generated.passage(1000, seed=0)[0])
    question_file = generated.write_records(DIRECTORY / "questions.jsonl", generated.numeric_questions(16, 1000))
    paragraphs = list(generated.paragraphs(100))
    corpus_file = generated.write_records(DIRECTORY / "corpus.jsonl", paragraphs)
    run_json_command("build", "multihop", "--corpus", corpus_file, "--out", DIRECTORY / "corpus", "--overwrite")
    return {
        "annotate": ["annotate", text_file],
        "build numeric": ["build", "numeric", "--train", question_file, "--out", _OUTPUT_DIRECTORY],
        "ask": ["ask", DIRECTORY / "corpus", generated.question_about(*paragraphs[:2])["question"]],
    }


def time_command(arguments: Sequence[object], prefix: Sequence[str] = ()) -> float:
    """Return the wall-clock seconds of one run of hopgraph under the command `prefix`."""
    shutil.rmtree(_OUTPUT_DIRECTORY, ignore_errors=True)
    start_time = time.perf_counter()
    subprocess.run([*prefix, COMMAND, *map(str, arguments), "--json"], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start_time


def measure_command(name: str, arguments: Sequence[object], repetition_count: int) -> list[str]:
    """Return a table row with the medians of alternating online and offline runs."""
    time_command(arguments)
    pairs = [(time_command(arguments), time_command(arguments, _WITHOUT_NETWORK)) for _ in range(repetition_count)]
    online_seconds, offline_seconds = map(statistics.median, zip(*pairs, strict=True))
    ratio = offline_seconds / online_seconds
    result = "met" if ratio <= MAX_RATIO else "**MISSED**"
    return [f"`{name}`", f"{online_seconds:.1f} s", f"{offline_seconds:.1f} s", f"{ratio:.2f}x", result]


def main(repetition_count: int = 3) -> None:
    rows = (measure_command(name, arguments, repetition_count) for name, arguments in prepare_commands().items())
    print_table(["command", "online", "offline", "offline / online", f"≤ {MAX_RATIO}x"], rows)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
