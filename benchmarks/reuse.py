"""A `numeric` rebuild with `--reuse` against a fresh build: `python -m benchmarks.reuse [FRACTION [NER]]`.

The input is FRACTION (default 1) of the passages of the DROP train subset, and 1% of them are edited. The earlier data
set is itself built with `--reuse` of the fresh one, so only one build annotates all texts. Exits with 1 if the bytes
differ, or if the whole subset with the default back end misses the target.
"""

import gzip
import json
import random
import shutil
import sys

from benchmarks.common import WORK, get_data_path, print_table, run_json_command
from pipelines.annotation.ner import DEFAULT_BACK_END
from tests.builds import read_stored_files

EDITED_FRACTION = 0.01
TARGET_SPEEDUP = 10


def main(fraction: float, ner: str) -> None:
    directory = WORK / "reuse"
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    subset = json.loads(gzip.decompress(get_data_path("drop/drop_train_subset.json.gz").read_bytes()))
    passages = dict(list(subset.items())[: max(round(len(subset) * fraction), 1)])
    (directory / "original.json").write_text(json.dumps(passages))
    edited_keys = random.Random(0).sample(list(passages), max(round(len(passages) * EDITED_FRACTION), 1))
    for key in edited_keys:
        passages[key]["passage"] += " Ida Fenn revised this account in 2027."
    (directory / "edited.json").write_text(json.dumps(passages))

    def time_build(name: str, input_name: str, *flags: object) -> float:
        arguments = ["--train", directory / input_name, "--ner", ner, "--out", directory / name, *flags]
        return run_json_command("build", "numeric", *arguments)[1]

    fresh_seconds = time_build("fresh", "edited.json")
    time_build("earlier", "original.json", "--reuse", directory / "fresh")
    reuse_seconds = time_build("reused", "edited.json", "--reuse", directory / "earlier")
    is_same = read_stored_files(directory / "fresh") == read_stored_files(directory / "reused")
    speedup = fresh_seconds / reuse_seconds
    times = [f"{fresh_seconds:.1f} s", f"{reuse_seconds:.1f} s", f"{speedup:.1f}x"]
    print_table(
        ["passages", "edited", "fresh", "`--reuse`", "speedup", "bytes"],
        [[len(passages), len(edited_keys), *times, "same" if is_same else "DIFFERENT"]],
    )
    sys.exit(not is_same or (fraction >= 1 and ner == DEFAULT_BACK_END and speedup < TARGET_SPEEDUP))


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 1, sys.argv[2] if sys.argv[2:] else DEFAULT_BACK_END)
