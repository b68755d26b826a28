"""Training the models that read text, and scoring them on the dev subsets.

    python -m benchmarks.text_accuracy [NAME...] [--max-minutes M]

By default each run has a fixed number of epochs on one thread, so that its scores do not depend on the machine's load.
"""

import argparse
import os
import resource

from benchmarks.common import WORK, build_drop, build_hotpot, print_table, run_json_command

RUNS = {
    "qdgat": (build_drop, 3, "--model", "qdgat", "--encoder", "cross-encoder/ms-marco-MiniLM-L6-v2"),
    "chain": (build_hotpot, 1, "--model", "chain"),
    "cogqa": (build_hotpot, 1, "--model", "cogqa", "--encoder", "deepset/tinyroberta-squad2"),
}
RUNS["qdgat-no-graph"] = (*RUNS["qdgat"], "--set", "graph=false")
RUNS["qdgat-signs"] = (*RUNS["qdgat"], "--set", "arithmetic=signs")
RUNS["cogqa-no-system2"] = (*RUNS["cogqa"], "--set", "system2=false")


def get_cpu_minutes() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) / 60


def measure_run(name: str, minutes: float | None) -> list[object]:
    build, epochs, *arguments = RUNS[name]
    dataset, run, start_minutes = build()[0], WORK / f"run-{name}", get_cpu_minutes()
    arguments += ["--max-minutes", minutes] if minutes else ["--epochs", epochs]
    trained, _ = run_json_command("train", dataset, *arguments, "--out", run, "--no-ray", "--overwrite")
    cpu_minutes = get_cpu_minutes() - start_minutes
    scores, _ = run_json_command("evaluate", run, "--split", "test")
    metrics = ", ".join(f"{key} {100 * value:.1f}" for key, value in scores.items() if isinstance(value, float))
    by_type = ", ".join(f"{answer_type} {100 * part['f1']:.1f}" for answer_type, part in scores["by_type"].items())
    return [name, f"{trained['epoch']:.1f}", f"{cpu_minutes:.0f}", metrics, by_type]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(RUNS))
    parser.add_argument("--max-minutes", type=float, help="train for this wall time, on all cores")
    options = parser.parse_args()
    if not options.max_minutes:
        os.environ["OMP_NUM_THREADS"] = "1"
    rows = (measure_run(name, options.max_minutes) for name in options.names or RUNS)
    print_table(["run", "epochs", "core-minutes", "scores", "F1 by type"], rows)


if __name__ == "__main__":
    main()
