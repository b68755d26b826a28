"""Chooses `walker`'s `gate_cost`: the value with the least sum of three error rates. No test question is used."""

import random
import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import hopgraph
from benchmarks.common import WORK, get_data_path, print_table
from benchmarks.kb_accuracy import SEEDS

COSTS = (0, 0.15, 0.3, 0.6, 1.2, 2.4)
DIRECTORY = WORK / "gates"
_TOPIC = re.compile(r"\[(.*)\]")


def build_dataset(name: str, kb: Path, hops: int, lines: list[str], held_out: int) -> Path:
    """Build a data set whose test split is the last `held_out` of `lines`."""
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    files = {split: DIRECTORY / f"{name}-{split}.txt" for split in ("train", "test")}
    files["train"].write_text("\n".join(lines[:-held_out]))
    files["test"].write_text("\n".join(lines[-held_out:]))
    hopgraph.build("kb", kb=kb, hops=hops, out=DIRECTORY / name, overwrite=True, workers=1, progress=False, **files)
    return DIRECTORY / name


def swap_topic_types(lines: list[str]) -> Iterator[str]:
    """Replace each film topic in `lines` by a person, and the reverse. No such question has an answer."""
    entities_by_type = defaultdict(set)
    for film, relation, other in (line.split("|") for line in get_data_path("metaqa/kb.txt").read_text().splitlines()):
        entities_by_type["film"].add(film)
        entities_by_type["person" if relation in ("directed_by", "written_by", "starred_actors") else "other"].add(
            other
        )
    films = sorted(entities_by_type["film"] - entities_by_type["person"] - entities_by_type["other"])
    people, rng = (
        sorted(entities_by_type["person"] - entities_by_type["film"] - entities_by_type["other"]),
        random.Random(0),
    )
    for question in (line.partition("\t")[0] for line in lines):
        topic = _TOPIC.findall(question)[0]
        yield question.replace(topic, rng.choice(people if topic in entities_by_type["film"] else films))


def read_pql_without_tests(kb: Path, questions: Path) -> list[str]:
    """Return the lines of `questions` that are in no test split of kb_accuracy.py."""
    tested, out = set(), DIRECTORY / "pql"
    for seed, split_by in product(SEEDS, ("row", "path")):
        split = {"split": "8:1:1", "split_by": split_by, "seed": seed}
        hopgraph.build("kb", kb=kb, train=questions, hops=3, out=out, overwrite=True, progress=False, **split)
        tested.update(hopgraph.open(out).table("test", ["question"])["question"].to_pylist())
    return [line for line in questions.read_text().splitlines() if line.partition("\t")[0].strip() not in tested]


def measure_error_rate(dataset: Path, cost: float, epochs: int) -> float:
    settings = {"gate_cost": cost, "evaluations": 4}
    run = DIRECTORY / "run"
    hopgraph.train(dataset, out=run, epochs=epochs, settings=settings, overwrite=True, no_ray=True, progress=False)
    return 1 - hopgraph.evaluate(run, progress=False)["full"]


def measure_gate_costs() -> Iterator[list[object]]:
    pql_kb = get_data_path("pathquestion/PQL3-KB.txt")
    metaqa_lines = get_data_path("metaqa/1-hop/qa_dev.txt").read_text().splitlines()
    pql_lines = read_pql_without_tests(pql_kb, get_data_path("pathquestion/PQL-3H.txt"))
    for lines in (metaqa_lines, pql_lines):
        random.Random(0).shuffle(lines)
    metaqa, pql = (
        build_dataset("metaqa", get_data_path("metaqa/kb.txt"), 1, metaqa_lines, 2000),
        build_dataset("pql", pql_kb, 3, pql_lines, 150),
    )
    unanswerable = list(swap_topic_types(metaqa_lines[-400:]))
    for cost in COSTS:
        errors = [measure_error_rate(pql, cost, 30), measure_error_rate(metaqa, cost, 4)]
        answers = hopgraph.load(DIRECTORY / "run").ask(unanswerable)
        errors.append(sum(answer["status"] == "answered" for answer in answers) / len(answers))
        yield [cost, *(f"{error:.1%}" for error in (*errors, sum(errors)))]


if __name__ == "__main__":
    print_table(
        ["`gate_cost`", "PQL-3H, not Full", "MetaQA 1-hop, not Full", "wrong type, answered", "sum"],
        measure_gate_costs(),
    )
