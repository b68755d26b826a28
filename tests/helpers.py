import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import hopgraph
from graphstore.io.storage import StoragePath
from graphstore.io.streams import set_encoding
from hopgraph.cli import main
from pipelines.kb.options import Options
from pipelines.kb.relational.detection import RelationalFormat
from pipelines.kb.sources.detection import detect_source_format, reconcile_formats
from pipelines.kb.sources.reading import read_triples
from pipelines.readers.inputs import split_file

REPOSITORY = Path(__file__).resolve().parent.parent
DATA = Path(os.environ.get("HOPGRAPH_DATA", REPOSITORY.parent / "shared" / "data"))
COMMAND = str(Path(sys.executable).with_name("hopgraph"))


def get_public_data(path):
    if not (DATA / path).exists():
        pytest.skip(f"the public data file {path} is not in {DATA} (set HOPGRAPH_DATA)")
    return DATA / path


def write_file(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read_json_lines(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def format_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def read_directory(directory):
    return {
        str(path.relative_to(directory)): path.read_bytes() for path in sorted(directory.rglob("*")) if path.is_file()
    }


def build_kb(directory, kb, **keywords):
    """Build from the file contents in `kb` and the split keywords. Return the data set's path and its info."""
    splits = {
        name: write_file(directory / f"{name}.txt", keywords.pop(name))
        for name in ("train", "dev", "test")
        if name in keywords
    }
    kb_file = write_file(directory / "kb.txt", kb) if isinstance(kb, str) else kb
    return directory / "dataset", hopgraph.build(
        "kb", kb=kb_file, out=directory / "dataset", progress=False, **splits, **keywords
    )


def build_numeric(directory, **keywords):
    """Build from lists of records, with the rules for NER. Returns the data set's path and its info."""
    splits = {
        name: write_file(directory / f"{name}.jsonl", format_json_lines(records))
        for name, records in keywords.items()
        if isinstance(records, list)
    }
    keywords = {"ner": "rules", "progress": False} | keywords | splits
    return directory / "dataset", hopgraph.build("numeric", out=directory / "dataset", **keywords)


class ReadAsTableError(Exception):
    """A KB file holds a table and no triples. The argument is its header."""


def read_file_triples(path, skip_bad=False, file_index=0, **options):
    """Return the triples and the skipped records of the KB file at `path`, read as build workers read it."""
    file, skipped = set_encoding(StoragePath.from_path(path), options.get("encoding")), []
    [input_format] = reconcile_formats([file], [detect_source_format(file, Options(**options))], Options(**options))
    if isinstance(input_format, RelationalFormat):
        raise ReadAsTableError(input_format.names)
    file_splits = split_file(file, input_format, "kb", file_index)
    tables = [table for file_split in file_splits for table in read_triples(file_split, skip_bad, skipped)]
    rows = [row for table in tables for row in table.to_pylist()]
    return [(row["head"], row["relation"], row["tail"]) for row in rows], skipped


def train_in_process(dataset, out, **keywords):
    return hopgraph.train(dataset, out=out, no_ray=True, progress=False, **{"epochs": 2} | keywords)


def run_cli(capsys, *arguments):
    status = main([str(argument) for argument in arguments])
    output = capsys.readouterr()
    return status, output.out, output.err


def run_command(*arguments, **keywords):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, timeout=300, **keywords)


def start_command(*arguments, **keywords):
    return psutil.Popen(
        [COMMAND, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True, **keywords
    )


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{condition} was not met within {seconds} s"
        time.sleep(0.01)
    return result


def is_running(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def list_socket_addresses(processes):
    """The IP addresses that the processes listen on or are connected to."""
    addresses = set()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            for socket in process.net_connections("inet"):
                if socket.raddr or socket.status == psutil.CONN_LISTEN:
                    addresses.add((socket.raddr or socket.laddr).ip.removeprefix("::ffff:"))
    return addresses
