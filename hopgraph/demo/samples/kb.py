"""A synthetic KB of ships, ports and cargoes, with one-hop and two-hop questions."""

import itertools
import random
from collections import defaultdict
from pathlib import Path

from hopgraph.demo.samples import combine_names, write_lines

TRAINING = {"epochs": 20}
PREDICTIONS = "predictions.jsonl"
QUESTIONS = (
    "what do the ships based in Gullwick carry",
    "on which island was Noble Otter built",
    "which other ships were built in the same port as Keen Auk",
    "where is Patient Lantern based",
)
CONTEXT = None

_TEMPLATES_BY_PATH = {
    ("home_port",): ("where is {} based", "what is the home port of {}"),
    ("carries",): ("what does {} carry", "which goods are aboard {}"),
    ("~home_port",): ("which ships are based in {}", "what vessels call {} home"),
    ("home_port", "on_island"): ("on which island is {} based", "what island has the home port of {}"),
    ("built_at", "on_island"): ("on which island was {} built", "what island has the port that built {}"),
    ("~home_port", "carries"): ("what do the ships based in {} carry", "which goods are aboard the vessels from {}"),
    ("built_at", "~built_at"): (
        "which other ships were built in the same port as {}",
        "what else did the builders of {} launch",
    ),
}


def _generate_triples(rng: random.Random) -> list[tuple[str, str, str]]:
    islands = combine_names("North South Great Little", "Skerry Holm Eyot", " ")
    ports = combine_names("Ash Brine Cold Dun Fern Gull Kelp Marl Reed Tarn", "haven mouth wick quay", "")
    ships = combine_names(
        "Amber Bold Crimson Dusky Eager Fair Grey Hardy Idle Jolly Keen Lucky Merry Noble Patient",
        "Auk Comet Dolphin Ember Gannet Heron Lantern Otter Petrel Tern",
        " ",
    )
    goods = ["barley", "copper", "flax", "glass", "honey", "rope", "salt", "slate", "tea", "timber", "wax", "wool"]
    triples = [(port, "on_island", rng.choice(islands)) for port in ports]
    for ship in ships:
        triples += [(ship, "home_port", rng.choice(ports)), (ship, "built_at", rng.choice(ports))]
        triples += [(ship, "carries", cargo) for cargo in rng.sample(goods, rng.randint(1, 2))]
    return triples


def write_sample(directory: Path) -> dict[str, Path | str | int]:
    """Write the input files to `directory`, and return the keyword arguments of `build` for them."""
    rng = random.Random(0)
    triples = _generate_triples(rng)
    neighbours = defaultdict(set)
    for head, relation, tail in triples:
        neighbours[head, relation].add(tail)
        neighbours[tail, "~" + relation].add(head)
    lines = []
    for topic, (path, templates) in itertools.product(
        sorted({name for name, _ in neighbours}), _TEMPLATES_BY_PATH.items()
    ):
        reached = {topic}
        for relation in path:
            reached = {target for source in reached for target in neighbours[source, relation]} - {topic}
        if reached:
            lines.append(f"{rng.choice(templates).format(f'[{topic}]')}\t{'|'.join(sorted(reached))}")
    rng.shuffle(lines)
    return {
        "kb": write_lines(directory / "kb.txt", map("|".join, triples)),
        "train": write_lines(directory / "questions.txt", lines),
        "split": "8:1:1",
        "split_by": "topic",
        "hops": 2,
    }
