"""Synthetic paragraphs on ships, their masters and their ports, with two-hop questions."""

import json
import random
from pathlib import Path

from hopgraph.demo.samples import combine_names, write_lines

TRAINING = {"encoder": "scratch", "epochs": 3, "settings": {"learning_rate": 2e-3, "batch_size": 8, "evaluations": 4}}
PREDICTIONS = "predictions.json"
QUESTIONS = (
    "Where was the master of Hardy Comet born?",
    "When did the master of Hardy Comet go to sea?",
    "Where was the master of Amber Tern born?",
    "When did the master of Amber Tern go to sea?",
)
CONTEXT = (
    {"title": "Hardy Comet (ship)", "text": "Hardy Comet is a trading ship. Her master is Dell Garth."},
    {"title": "Amber Tern (ship)", "text": "Amber Tern is a trading ship. Her master is Bram Dunn."},
    {"title": "Bram Dunn", "text": "Bram Dunn was born in Kelpquay. The sea called in 1840."},
    {"title": "Dell Garth", "text": "Dell Garth was born in Coldmouth. The sea called in 1822."},
)

_QUESTION_COUNT = 160
_SHIPS_PER_QUESTION = 2

_SHIPS = combine_names(
    "Amber Bold Dusky Eager Fair Grey Hardy Keen", "Auk Comet Ember Gannet Heron Otter Petrel Tern", " "
)
_MASTERS = combine_names("Ada Bram Cora Dell Edda Finn Gwen Hale", "Ashby Birk Crane Dunn Elder Frost Garth Holt", " ")
_PORTS = combine_names("Brine Cold Fern Gull Kelp Marl", "haven mouth wick quay", "")


def _generate_question(rng: random.Random) -> dict[str, object]:
    ships, masters = (rng.sample(names, _SHIPS_PER_QUESTION) for names in (_SHIPS, _MASTERS))
    ports, years = rng.sample(_PORTS, len(ships)), rng.sample(range(1800, 1860), len(ships))
    paragraphs = []
    for ship, master, port, year in zip(ships, masters, ports, years, strict=True):
        paragraphs.append({"title": f"{ship} (ship)", "text": f"{ship} is a trading ship. Her master is {master}."})
        paragraphs.append({"title": master, "text": f"{master} was born in {port}. The sea called in {year}."})
    question, answer, sentence_index = rng.choice(
        [
            (f"Where was the master of {ships[0]} born?", ports[0], 0),
            (f"When did the master of {ships[0]} go to sea?", str(years[0]), 1),
        ]
    )
    facts = [[paragraphs[0]["title"], 1], [masters[0], sentence_index]]
    rng.shuffle(paragraphs)
    return {"question": question, "answers": [answer], "paragraphs": paragraphs, "supporting_facts": facts}


def write_sample(directory: Path) -> dict[str, Path | str]:
    """Write the input files to `directory`, and return the keyword arguments of `build` for them."""
    rng = random.Random(0)
    lines = [json.dumps({"id": f"q{index}", **_generate_question(rng)}) for index in range(1, _QUESTION_COUNT + 1)]
    return {"train": write_lines(directory / "questions.jsonl", lines), "split": "8:1:1"}
