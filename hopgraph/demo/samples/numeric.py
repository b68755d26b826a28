"""Synthetic harbour logs, with span, multi-span, count and arithmetic questions."""

import json
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

from hopgraph.demo.samples import write_lines

TRAINING = {
    "encoder": "scratch",
    "epochs": 3,
    "settings": {"learning_rate": 2e-3, "recurrent_width": 16, "evaluations": 4},
}
PREDICTIONS = "predictions.json"
QUESTIONS = (
    "How many more crates did the Comet land than the Dolphin?",
    "How many years after it opened was the quay rebuilt?",
    "Which ships called at Fernhaven?",
    "How many percent of the cargo was not salt?",
)
CONTEXT = (
    "The quay of Fernhaven opened in 1836 and was rebuilt in 1885. The Comet landed 40 crates. "
    "The Dolphin landed 17 crates. The Otter landed 63 crates. Salt made up 15% of the cargo."
)

_SHIPS = ("Auk", "Comet", "Dolphin", "Ember", "Gannet", "Heron", "Lantern", "Otter", "Petrel", "Tern")
_PORTS = ("Ashhaven", "Brinewick", "Coldquay", "Dunmouth", "Fernhaven", "Gullwick")
_PASSAGE_COUNT = 100


def _generate_examples(rng: random.Random) -> Iterator[tuple[str, str, list[str]]]:
    """Generate one passage, and yield `(passage, question, answer_spans)` for each of its questions."""
    ships = rng.sample(_SHIPS, rng.randint(2, 4))
    crates = dict(zip(ships, rng.sample(range(12, 95), len(ships)), strict=True))
    port, opening_year, years, salt_percent = (
        rng.choice(_PORTS),
        rng.randint(1700, 1850),
        rng.randint(11, 60),
        rng.randint(11, 45),
    )
    passage = " ".join(
        [
            f"The quay of {port} opened in {opening_year} and was rebuilt in {opening_year + years}.",
            *(f"The {ship} landed {count} crates." for ship, count in crates.items()),
            f"Salt made up {salt_percent}% of the cargo.",
        ]
    )
    larger_ship, smaller_ship = sorted(rng.sample(ships, 2), key=crates.__getitem__, reverse=True)
    questions: tuple[tuple[str, Sequence[object]], ...] = (
        (
            f"How many more crates did the {larger_ship} land than the {smaller_ship}?",
            [crates[larger_ship] - crates[smaller_ship]],
        ),
        ("Which ship landed the most crates?", [max(ships, key=crates.__getitem__)]),
        ("How many years after it opened was the quay rebuilt?", [years]),
        (f"Which ships called at {port}?", ships),
        ("How many percent of the cargo was not salt?", [100 - salt_percent]),
        ("How many ships landed crates?", [len(ships)]),
    )
    return ((passage, question, list(map(str, answer))) for question, answer in questions)


def write_sample(directory: Path) -> dict[str, Path | str]:
    """Write the input files to `directory`, and return the keyword arguments of `build` for them."""
    rng = random.Random(0)
    lines = [
        json.dumps(
            {"id": f"log{passage_index}-{question_index}", "passage": passage, "question": question, "answers": [spans]}
        )
        for passage_index in range(1, _PASSAGE_COUNT + 1)
        for question_index, (passage, question, spans) in enumerate(_generate_examples(rng), 1)
    ]
    return {"train": write_lines(directory / "questions.jsonl", lines), "split": "8:1:1", "ner": "rules"}
