"""Loads `hopgraph serve` with concurrent clients, and reports errors, changed answers, latency and memory.

By default it serves `walker` trained on the demo's KB, and a generated corpus. The exit status is 1 if a request
fails, a response differs from the one that a single client got, or memory grows.
"""

import argparse
import contextlib
import http.client
import itertools
import json
import os
import random
import re
import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks import generated
from benchmarks.common import COMMAND, WORK, print_table, run_json_command
from hopgraph.demo.samples.kb import write_sample

DIRECTORY = WORK / "service"
QUESTION_COUNT, PARAGRAPH_COUNT = 40, 1000
MEMORY_INTERVAL_COUNT, MAX_MEMORY_GROWTH = 6, 0.02
_TOKEN = secrets.token_urlsafe()

type Record = dict[str, object]


class Request(NamedTuple):
    path: str
    body: str | None


class Sample(NamedTuple):
    path: str
    seconds: float
    is_error: bool
    is_different: bool


def prepare_kb() -> tuple[Path, list[Record]]:
    files, dataset, run = write_sample(DIRECTORY / "sample"), DIRECTORY / "kb", DIRECTORY / "walker"
    flags = [item for name, value in files.items() for item in ("--" + name.replace("_", "-"), value)]
    run_json_command("build", "kb", *flags, "--out", dataset, "--overwrite")
    run_json_command("train", dataset, "--model", "walker", "--epochs", 5, "--no-ray", "--out", run, "--overwrite")
    lines = Path(files["train"]).read_text().splitlines()
    return run, [{"question": line.split("\t")[0]} for line in lines[:QUESTION_COUNT]]


def prepare_corpus() -> tuple[Path, list[Record]]:
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    paragraphs = list(generated.paragraphs(PARAGRAPH_COUNT))
    corpus_file = generated.write_records(DIRECTORY / "corpus.jsonl", paragraphs)
    run_json_command("build", "multihop", "--corpus", corpus_file, "--out", DIRECTORY / "corpus", "--overwrite")
    pairs = itertools.pairwise(paragraphs[: QUESTION_COUNT + 1])
    return DIRECTORY / "corpus", [{"question": generated.question_about(*pair)["question"]} for pair in pairs]


@contextlib.contextmanager
def start_server(run: Path) -> Iterator[tuple[psutil.Process, int]]:
    """Yield the server's process and port."""
    command, environment = [COMMAND, "serve", str(run), "--port", "0"], os.environ | {"HOPGRAPH_TOKEN": _TOKEN}
    with psutil.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        try:
            while not (match := re.search(r"listening on \S+:(\d+)", line := process.stderr.readline())):
                print(line or sys.exit("the server did not start"), end="", file=sys.stderr)
            threading.Thread(target=sys.stderr.writelines, args=[process.stderr], daemon=True).start()
            yield process, int(match[1])
        finally:
            process.terminate()
            process.wait()


def send_request(connection: http.client.HTTPConnection, request: Request) -> bytes | None:
    """Return the response's body, or None for an error."""
    headers = {"Content-Type": "application/json", "Authorization": f"Bearer {_TOKEN}"}
    try:
        connection.request("POST" if request.body else "GET", request.path, request.body, headers)
        body = (response := connection.getresponse()).read()
    except OSError, http.client.HTTPException:
        connection.close()
        return None
    return body if response.status == 200 else None


def connect_client(port: int) -> contextlib.closing[http.client.HTTPConnection]:
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=300))


def run_client(
    port: int, expected: dict[Request, bytes | None], deadline: float, seed: int, pause_seconds: float = 0
) -> list[Sample]:
    """Send random requests until `deadline`, and compare the responses with those in `expected` that are not None."""
    rng, requests, samples = random.Random(seed), list(expected), []
    with connect_client(port) as connection:
        while (start_time := time.monotonic()) < deadline:
            body = send_request(connection, request := rng.choice(requests))
            is_different = None not in (body, expected[request]) and body != expected[request]
            samples.append(Sample(request.path, time.monotonic() - start_time, body is None, is_different))
            time.sleep(pause_seconds)
    return samples


def summarize_samples(samples: Sequence[Sample]) -> Iterator[list[object]]:
    for path, group in itertools.groupby(sorted(samples), lambda sample: sample.path):
        _, seconds, errors, differences = zip(*group, strict=True)
        latencies = [f"{1000 * value:,.0f} ms" for value in np.percentile(seconds, [50, 95, 100])]
        yield [f"`{path}`", f"{len(seconds):,}", sum(errors), sum(differences), *latencies]


def measure_server(run: Path, records: Sequence[Record], client_count: int, seconds: float) -> bool:
    """Print the measurements for `run` and the `/ask` bodies in `records`. Return whether the targets are met."""
    health = Request("/health", None)
    with start_server(run) as (process, port), ThreadPoolExecutor(client_count + 1) as pool:
        with connect_client(port) as connection:
            requests = [
                Request(f"/{name}", json.dumps(record if name == "ask" else {"question": record["question"]}))
                for name in json.loads(send_request(connection, health) or "{}")["operations"]
                for record in records
            ]
            expected = {request: send_request(connection, request) for request in requests}
        deadline = time.monotonic() + seconds
        futures = [pool.submit(run_client, port, expected, deadline, seed) for seed in range(client_count)]
        futures.append(pool.submit(run_client, port, {health: None}, deadline, 0, 0.1))
        megabytes = [process.memory_info().rss / 1e6]
        for _ in range(MEMORY_INTERVAL_COUNT):
            time.sleep(seconds / MEMORY_INTERVAL_COUNT)
            megabytes.append(process.memory_info().rss / 1e6)
        samples = [sample for future in futures for sample in future.result()]
    # The first interval fills the allocator's pools and the connections' buffers.
    growth = megabytes[-1] / megabytes[1] - 1
    has_failure = None in expected.values() or any(sample.is_error or sample.is_different for sample in samples)
    is_met = not has_failure and growth <= MAX_MEMORY_GROWTH
    print(f"\n{run.name}: {client_count} clients for {seconds:g} s, {'met' if is_met else '**MISSED**'}")
    print_table(["route", "requests", "errors", "different", "median", "p95", "maximum"], summarize_samples(samples))
    print(f"\nResident MB: {', '.join(f'{value:,.0f}' for value in megabytes)}; {growth:+.1%} after the first interval")
    return is_met


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.service_load", description=__doc__)
    parser.add_argument("run", nargs="?", type=Path, metavar="RUN|DATASET")
    parser.add_argument("questions", nargs="?", type=Path, help="a question or a JSON body of /ask on each line")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--seconds", type=float, default=60)
    options = parser.parse_args()
    if options.run and not options.questions:
        parser.error("RUN|DATASET needs a file of questions")
    if options.run:
        lines = filter(str.strip, options.questions.read_text().splitlines())
        cases = [(options.run, [json.loads(line) if line[0] == "{" else {"question": line} for line in lines])]
    else:
        cases = [prepare_kb(), prepare_corpus()]
    results = [measure_server(run, records, options.clients, options.seconds) for run, records in cases]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
