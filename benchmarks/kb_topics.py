"""Topic linking on MetaQA with the brackets removed: how many questions get their topic, and what `walker` loses.

python -m benchmarks.kb_topics [--split dev|test] [--hops 1 2 3] [--questions N] [--no-walker]
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import pyarrow.parquet as pq

import hopgraph
from benchmarks.common import WORK, get_data_path, print_table


def read_topics(dataset: Path) -> dict[str, list[int]]:
    rows = pq.read_table(dataset / "test", columns=["id", "nodes", "mention_starts"])
    pairs = zip(rows["nodes"], rows["mention_starts"].to_pylist(), strict=True)
    topics = (nodes.values[: len(starts)].to_pylist() for nodes, starts in pairs)
    return dict(zip(rows["id"].to_pylist(), topics, strict=True))


def measure_linking(options: argparse.Namespace) -> Iterator[list[object]]:
    for hops in options.hops:
        directory, source = WORK / f"topics{hops}", get_data_path(f"metaqa/{hops}-hop")
        directory.mkdir(parents=True, exist_ok=True)
        lines = (source / f"qa_{options.split}.txt").read_text().splitlines()[: options.questions]
        (directory / "bracketed.txt").write_text("\n".join(lines))
        (directory / "plain.txt").write_text("\n".join(line.replace("[", "", 1).replace("]", "", 1) for line in lines))
        common = {"kb": get_data_path("metaqa/kb.txt"), "overwrite": True, "progress": False, "workers": 1}
        train = None if options.no_walker else source / "qa_dev.txt"
        hopgraph.build(
            "kb", hops=hops, train=train, test=directory / "bracketed.txt", out=directory / "bracketed", **common
        )
        hopgraph.build(
            "kb", like=directory / "bracketed", test=directory / "plain.txt", out=directory / "plain", **common
        )
        gold, linked = read_topics(directory / "bracketed"), read_topics(directory / "plain")
        exact = sum(linked.get(name) == topic for name, topic in gold.items()) / len(lines)
        scores = ["", ""]
        if not options.no_walker:
            training = {"epochs": options.epochs, "no_ray": True, "overwrite": True, "progress": False}
            hopgraph.train(directory / "bracketed", out=directory / "run", **training)
            results = (
                hopgraph.evaluate(directory / "run", directory / name, progress=False)
                for name in ("bracketed", "plain")
            )
            scores = [f"{100 * result['hits_at_1']:.2f}" for result in results]
        yield [hops, f"{len(lines):,}", f"{exact:.2%}", *scores]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--split", choices=("dev", "test"), default="test")
    parser.add_argument("--hops", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--questions", type=int)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--no-walker", action="store_true")
    print_table(
        ["hops", "questions", "exactly their topic", "Hits@1 with brackets", "without"],
        measure_linking(parser.parse_args()),
    )
