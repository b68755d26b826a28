"""Answers and abstentions of `ask` on a `multihop` data set with no run.

    python -m benchmarks.multihop_answers [NAME...] [--questions N]

No question here was used to fit the shipped weights. An answer is right if its token F1 is at least 0.5.
"""

import argparse
import json
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import hopgraph
from benchmarks.common import REPOSITORY, WORK, get_data_path, print_table
from benchmarks.multihop_common import DEV, is_right_answer, read_questions, read_squad_questions
from hopgraph.asking.answer import Answer
from trainers.metrics.multihop import score_answer

QUESTIONS = REPOSITORY / "benchmarks" / "questions"


class Outcome(NamedTuple):
    answer: Answer
    gold: Sequence[str]
    """Empty if the question is unanswerable, or is labelled only with evidence."""


def build_corpus(name: str, corpus: Path) -> Path:
    hopgraph.build("multihop", corpus=corpus, out=WORK / name, overwrite=True, progress=False)
    return WORK / name


def build_squad_corpus() -> Path:
    articles = {item.title: item.article for item in read_squad_questions(is_held_out=True)}
    records = [{"title": title, "text": text} for title in sorted(articles) for text in articles[title]]
    WORK.mkdir(parents=True, exist_ok=True)
    (WORK / "squad.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return build_corpus("squad", WORK / "squad.jsonl")


def ask_questions(dataset: Path, records: Sequence[Mapping[str, object]]) -> list[Outcome]:
    """Ask each of `records`, whose `answers` are the labels."""
    answers = hopgraph.load(dataset).ask([{**record, "answers": None} for record in records])
    return [Outcome(answer, record.get("answers", ())) for answer, record in zip(answers, records, strict=True)]


def ask_squad(count: int, has_context: bool) -> list[Outcome]:
    records = [
        {"question": item.question, "answers": item.answers}
        | ({"paragraphs": [{"title": item.title, "text": item.paragraph}]} if has_context else {})
        for item in read_squad_questions(is_held_out=True)[:count]
    ]
    return ask_questions(build_squad_corpus(), records)


def ask_hotpot(count: int) -> list[Outcome]:
    questions = read_questions(DEV)
    records = [
        {"question": item["question"], "answers": item["answers"]}
        | {"paragraphs": [{"title": title, "text": text} for title, text, _ in item["paragraphs"]]}
        for item in random.Random(0).sample(questions, len(questions))[:count]
    ]
    return ask_questions(build_squad_corpus(), records)


def ask_handbooks(count: int, file_name: str) -> list[Outcome]:
    records = list(map(json.loads, (QUESTIONS / file_name).read_text().splitlines()))
    records = random.Random(0).sample(records, len(records))[:count]
    return [
        outcome
        for name in sorted({record["handbook"] for record in records})
        for outcome in ask_questions(
            build_corpus(name, get_data_path(f"handbooks/{name}.tar.gz")),
            [record for record in records if record["handbook"] == name],
        )
    ]


BENCHMARKS: dict[str, Callable[[int], list[Outcome]]] = {
    "squad-context": lambda count: ask_squad(count, has_context=True),
    "squad-corpus": lambda count: ask_squad(count, has_context=False),
    "hotpot": ask_hotpot,
    "handbooks-unanswerable": lambda count: ask_handbooks(count, "unanswerable.jsonl"),
    "handbooks": lambda count: ask_handbooks(count, "handbook_retrieval.jsonl"),
}


def summarize_outcomes(outcomes: Sequence[Outcome]) -> Iterator[object]:
    guesses = [answer.get("guess", answer) for answer, _ in outcomes]
    texts, scores = ["".join(guess["answers"]) for guess in guesses], np.array([guess["score"] for guess in guesses])
    is_answered = np.array([answer["status"] == "answered" for answer, _ in outcomes])
    is_right = np.array([is_right_answer(text, gold) for text, (_, gold) in zip(texts, outcomes, strict=True)])
    f1_scores = [
        max(score_answer(text, answer).f1 for answer in gold)
        for text, (_, gold) in zip(texts, outcomes, strict=True)
        if gold
    ]
    yield from (len(outcomes), is_answered.sum())
    yield f"{scores[is_answered].mean():.2f}" if is_answered.any() else ""
    yield from (
        (len(f1_scores), (is_answered & is_right).sum(), f"{100 * np.mean(f1_scores):.1f}") if f1_scores else [""] * 3
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", choices=BENCHMARKS, help=", ".join(BENCHMARKS))
    parser.add_argument("--questions", type=int, default=2000, help="size of each seeded sample")
    options = parser.parse_args()
    print_table(
        ["name", "questions", "answered", "their mean score", "answerable", "right", "F1 of the best guess"],
        ([name, *summarize_outcomes(BENCHMARKS[name](options.questions))] for name in options.names or BENCHMARKS),
    )


if __name__ == "__main__":
    main()
