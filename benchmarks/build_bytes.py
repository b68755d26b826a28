"""Whether every way to run a build gives the same bytes: `python -m benchmarks.build_bytes [SCALE [BUILD...]]`.

Each build is compared with that of one local worker on disk, and each has another hash seed. The Stanza model is the
tests' tiny one. Exits with 1 if any file differs.
"""

import shutil
import sys
from collections.abc import Iterator

from benchmarks import build_inputs as inputs
from benchmarks.common import print_table
from benchmarks.speed.annotation import train_tiny_stanza_model
from tests.builds import read_stored_files, upload_inputs
from tests.helpers import is_running, wait_until
from tests.servers import Store, object_store, portable_runner

METHODS = ["2 workers", "killed and resumed", "2 workers, S3", "2 workers, GCS", "portable, disk", "portable, S3"]


BUILDS = {
    "kb": lambda scale: inputs.create_kb_build(int(5000 * scale)),
    "multihop": lambda scale: inputs.create_multihop_build(int(2100 * scale)),
    "corpus": lambda scale: inputs.create_corpus_build(int(9000 * scale)),
    "rules": lambda scale: inputs.create_numeric_build(int(2100 * scale)),
    "transformers": lambda scale: inputs.create_numeric_build(int(200 * scale), "transformers"),
    "stanza": lambda scale: inputs.create_numeric_build(
        int(200 * scale), "stanza", ner_model=train_tiny_stanza_model()
    ),
}


def build_with_each_method(
    build: inputs.Build, s3: Store, gcs: Store, portable: list[str]
) -> Iterator[dict[str, bytes]]:
    def build_and_read(out: object, *arguments: object, store: Store | None = None) -> dict[str, bytes]:
        keywords = upload_inputs(build[1], store.create_directory_uri()) if store else build[1]
        inputs.run_build((build[0], keywords), out, *arguments, hash_seed=next(seeds))
        return read_stored_files(out)

    seeds = iter(range(1, 100))
    yield build_and_read(inputs.clear_directory("out"), "--workers", 1)
    yield build_and_read(inputs.clear_directory("out"), "--workers", 2)
    with inputs.start_build(build, out := inputs.clear_directory("out"), "--workers", 2) as command:
        wait_until(lambda: any(out.glob(".hopgraph-work/*/plans/*.json")) or command.poll() is not None, 600)
        processes = command.children(recursive=True) if command.poll() is None else []
    wait_until(lambda: not any(map(is_running, processes)))
    yield build_and_read(out, "--workers", 1)
    for store in (s3, gcs):
        yield build_and_read(store.create_directory_uri(), "--workers", 2, store=store)
    yield build_and_read(inputs.clear_directory("out"), "--", *portable)
    yield build_and_read(s3.create_directory_uri(), "--", *portable, store=s3)


def main(scale: float, names: list[str]) -> None:
    verdicts = []

    def compare_methods(name: str) -> list[str]:
        expected, *others = build_with_each_method(BUILDS[name](scale), s3, gcs, portable)
        verdicts.extend(row := ["same" if other == expected else "DIFFERENT" for other in others])
        return [name, str(len(expected)), *row]

    inputs.clear_directory("services").mkdir(parents=True)
    with (
        object_store("s3") as s3,
        object_store("gs") as gcs,
        portable_runner(inputs.DIRECTORY / "services") as portable,
    ):
        print_table(["build", "files", *METHODS], map(compare_methods, names))
    shutil.rmtree(inputs.DIRECTORY)
    sys.exit("DIFFERENT" in verdicts)


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 1, sys.argv[2:] or list(BUILDS))
