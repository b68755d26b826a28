"""The same bytes on any number of local workers, and interrupted builds."""

import contextlib
import os
import random
import signal

import psutil
import pytest

import hopgraph
from hopgraph.cli import main
from tests.helpers import (
    is_running,
    list_socket_addresses,
    read_directory,
    run_command,
    start_command,
    wait_until,
    write_file,
)
from tests.random_graphs import sample_triples


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    """Enough work for a dozen shards and a few seconds. Over RDF, labelling each question would take minutes."""
    directory, rng = tmp_path_factory.mktemp("inputs"), random.Random(0)
    triples = sample_triples(rng, 3000, 5, 12_000)
    facts = "".join(f"e{head}|r{relation}|e{tail}\n" for head, relation, tail in triples)
    questions = "".join(f"what of [e{head}]\te{tail}\n" for head, _, tail in rng.choices(triples, k=24_000))
    files = [
        "--kb",
        write_file(directory / "kb.txt", facts),
        "--train",
        write_file(directory / "questions.txt", questions),
    ]
    return ["build", "kb", *files, "--hops", 3, "--split", "8:1:1"]


def build_in_process(arguments, out):
    assert main([*map(str, arguments), f"--out={out}", "--workers=1"]) == 0


@pytest.fixture(scope="module")
def expected(arguments, tmp_path_factory):
    out = tmp_path_factory.mktemp("expected")
    build_in_process(arguments, out)
    return read_directory(out)


def test_two_workers_beside_a_users_own_packages_give_the_same_bytes(arguments, expected, tmp_path):
    for package in ("pipelines", "trainers", "graphstore"):
        write_file(tmp_path / package / "__init__.py", "raise SystemExit('wrong package')")
    result = run_command(
        *arguments, "--out", "out", "--workers", 2, cwd=tmp_path, env=os.environ | {"PYTHONHASHSEED": "2"}
    )
    assert result.returncode == 0, result.stderr
    assert read_directory(tmp_path / "out") == expected


@pytest.mark.parametrize(
    ("process_index", "signal_number", "status", "message"),
    [
        (-1, signal.SIGKILL, 1, "a worker died"),
        (1, signal.SIGKILL, 1, "killed by signal 9"),
        (0, signal.SIGINT, 130, "interrupted"),
        (0, signal.SIGKILL, -9, ""),
    ],
    ids=["worker", "launcher", "ctrl-c", "command"],
)
def test_killed_build_leaves_no_processes_and_resumes(
    arguments, expected, tmp_path, process_index, signal_number, status, message
):
    out = tmp_path / "out"
    command = start_command(
        *arguments, "--out", out, "--workers", 2, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    try:
        completion_marker = wait_until(lambda: next(out.glob(".hopgraph-work/*/receipts/*-shard-*.json"), None))
        processes = [command, *command.children(recursive=True)]
        processes = [process for process in processes if process.name() != "sh"]  # Beam starts workers in a shell.
        assert sum("sdk_worker_main" in " ".join(process.cmdline()) for process in processes) == 2
        processes[-2].suspend()  # The other worker cannot finish the build alone.
        assert list_socket_addresses(processes) <= {"127.0.0.1", "::1"} and list_socket_addresses(processes)
        processes[process_index].send_signal(signal_number)
        _, errors = command.communicate(timeout=60)
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            command.kill()
    assert command.returncode == status
    assert message in errors and "Traceback" not in errors
    wait_until(lambda: not any(map(is_running, processes)), 30)
    with pytest.raises(hopgraph.InputError, match="unfinished"):
        hopgraph.info(out)

    split, _, shard_index = completion_marker.stem.split("-")
    finished = out / split / f"part-{shard_index}.parquet"
    inode = finished.stat().st_ino
    build_in_process(arguments, out)
    assert read_directory(out) == expected
    assert finished.stat().st_ino == inode
