"""Test scores of the KB models, through the command line. Name the tables to run, or none for all."""

import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import WORK, build_metaqa, get_data_path, print_table, run_json_command

SEEDS = (0, 1, 2)
METRICS = ("hits_at_1", "full", "f1")
ABLATION_EPOCHS = 2
ABLATIONS = {
    "RDAS": [],
    "no relation nodes": ["--set", "relation_nodes=false"],
    "no direction": ["--set", "direction=false"],
    "no distance embedding": ["--set", "distance_embedding=false"],
}


def train_and_test(dataset: Path, name: str, *arguments: object) -> dict[str, float]:
    summary, seconds = run_json_command("train", dataset, "--out", WORK / name, "--overwrite", *arguments)
    scores, _ = run_json_command("evaluate", WORK / name, "--split", "test")
    return {name: scores[name] for name in METRICS} | {"seconds": seconds, "epochs": summary["epoch"]}


def format_cells(result: dict[str, float]) -> list[str]:
    scores = [f"{100 * result[name]:.2f}" for name in METRICS]
    return [*scores, f"{result['epochs']:.1f}", f"{result['seconds']:.0f} s"]


def measure_metaqa(model: str, minutes: int) -> Iterator[list[object]]:
    for hops in (1, 2, 3):
        result = train_and_test(build_metaqa(hops), f"{model}{hops}", "--model", model, "--max-minutes", minutes)
        yield [f"`{model}`, {hops}-hop", *format_cells(result)]


def measure_ablations() -> Iterator[list[object]]:
    dataset = build_metaqa(3)
    for name, settings in ABLATIONS.items():
        arguments = ["--model", "rdas", "--epochs", ABLATION_EPOCHS, "--no-ray", *settings]
        yield [name, *format_cells(train_and_test(dataset, "ablation", *arguments))]


def measure_pql(model: str) -> Iterator[list[object]]:
    """The seed sets both the split and the training."""
    for hops in (2, 3):
        files = [
            "--kb",
            get_data_path(f"pathquestion/PQL{hops}-KB.txt"),
            "--train",
            get_data_path(f"pathquestion/PQL-{hops}H.txt"),
        ]
        for split_by in ("row", "path"):
            results = []
            for seed in SEEDS:
                dataset, split = WORK / f"pql-{model}", ["--split", "8:1:1", "--split-by", split_by, "--seed", seed]
                run_json_command("build", "kb", *files, "--hops", hops, *split, "--out", dataset, "--overwrite")
                results.append(
                    train_and_test(
                        dataset, f"pql-{model}-run", "--model", model, "--seed", seed, "--epochs", 30, "--no-ray"
                    )
                )
            means = {key: statistics.mean(result[key] for result in results) for key in results[0]}
            seed_scores = ", ".join(f"{100 * result['hits_at_1']:.1f}" for result in results)
            yield [f"`{model}`, PQL-{hops}H, by {split_by} (Hits@1 {seed_scores})", *format_cells(means)]


TABLES = {
    "walker": lambda: measure_metaqa("walker", 3),
    "rdas": lambda: measure_metaqa("rdas", 20),
    "ablations": measure_ablations,
    "pql-walker": lambda: measure_pql("walker"),
    "pql-rdas": lambda: measure_pql("rdas"),
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - TABLES.keys():
        sys.exit(f"unknown table {unknown.pop()}; choose from {', '.join(TABLES)}")
    for table_name in sys.argv[1:] or TABLES:
        print_table([table_name, "Hits@1", "Full", "F1", "epochs", "`train`"], TABLES[table_name]())
