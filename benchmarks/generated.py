"""Made-up inputs of any size. The same arguments give the same files."""

import json
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

Record = dict[str, Any]
Triples = tuple[np.ndarray, np.ndarray, np.ndarray]

TRIPLES_AN_ENTITY = 5
SENTENCES, WORDS, MENTIONS = 4, 19, 2
"""A paragraph's sentences, and each sentence's other words and mentions."""
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]
_FUNCTION_WORDS = ["the", "of", "and", "in", "a", "is", "was", "to", "by"]
_AT_ONCE = 10_000


def write_records(file: Path, records: Iterable[Any]) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w") as output:
        output.writelines(json.dumps(record) + "\n" for record in records)
    return file


def write_lines(file: Path, *parts: str | np.ndarray | pa.Array) -> Path:
    """Each line joins the texts with one value of each array."""
    columns = [part if isinstance(part, str) else pa.array(part).cast(pa.string()) for part in parts]
    with file.open("wb") as output:
        for start in range(0, len(parts[1]), 1 << 20):
            some = [column if isinstance(column, str) else column.slice(start, 1 << 20) for column in columns]
            lines = pc.binary_join_element_wise(*some, "\n", "")
            output.write(lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()])
    return file


def power_law_triples(count: int, relations: int = 200) -> Triples:
    """The entity of rank r is a tail in proportion to 1 / r, and a head in proportion to 1 / sqrt(r)."""
    chance, entities = np.random.default_rng(0), count // TRIPLES_AN_ENTITY
    heads, tails = entities * chance.random(count) ** 2, entities ** chance.random(count) - 1
    kinds, numbers = relations ** chance.random(count) - 1, chance.permutation(entities).astype(np.int32)
    return numbers[heads.astype(int)], kinds.astype(np.int32), numbers[tails.astype(int)]


def even_triples(count: int, relations: int) -> Triples:
    """No hubs, and 20 neighbours an entity: a graph of two hops has about 400 nodes."""
    chance = np.random.default_rng(0)
    return tuple(chance.integers(bound, size=count) for bound in (count // 10, relations, count // 10))


def hub_triples(edges: int) -> Triples:
    """Each entity points at entity 0, and at one other."""
    members, chance = np.arange(1, edges + 1), np.random.default_rng(0)
    tails = np.concatenate([np.zeros(edges, int), chance.permutation(members)])
    heads, relations = np.tile(members, 2), np.concatenate([np.zeros(edges, int), chance.integers(1, 9, edges)])
    return np.append(heads, 0), np.append(relations, 1), np.append(tails, 1)


def write_triples(file: Path, triples: Triples) -> Path:
    heads, relations, tails = triples
    return write_lines(file, "entity ", heads, "\tlink ", relations, "\tentity ", tails)


def write_questions(file: Path, triples: Triples, count: int, seed: int = 1) -> Path:
    """Each follows two triples forwards, and has the entity reached as its answer."""
    heads, relations, tails = triples
    leaving = np.full(max(heads.max(), tails.max()) + 1, -1)
    leaving[heads] = np.arange(len(heads))
    firsts = np.random.default_rng(seed).choice(np.flatnonzero(leaving[tails] >= 0), count)
    seconds = leaving[tails[firsts]]
    asked = ["what is the link ", relations[seconds], " of the link ", relations[firsts], " of [entity ", heads[firsts]]
    return write_lines(file, *asked, "]\tentity ", tails[seconds])


def spell(number: int) -> str:
    """Each number has its own word, of three syllables or more."""
    number, word = number + len(_SYLLABLES) ** 2, ""
    while number:
        number, syllable = divmod(number, len(_SYLLABLES))
        word += _SYLLABLES[syllable]
    return word


def titles(count: int) -> tuple[list[str], list[str]]:
    """The titles, which are distinct, and their names in running text. One in six has a namesake's qualifier."""
    names = [f"{spell(n * 7919 % 4999).title()} {spell(n // 4).title()}" for n in range(count)]
    names = [names[n - 1] if n % 6 == 5 else name for n, name in enumerate(names)]
    return [f"{name} (film)" if n % 6 == 5 else name for n, name in enumerate(names)], names


def paragraphs(count: int, hyperlinks: bool = False, seed: int = 0) -> Iterator[Record]:
    """Each has about 550 characters and mentions 8 titles, the popular ones more often."""
    rng, (titled, names) = np.random.default_rng(seed), titles(count)
    if hyperlinks:
        names = [f'<a href="{quote(title)}">{name}</a>' for title, name in zip(titled, names, strict=True)]
    names_by_rank, order = np.array(names, object)[rng.permutation(count)], rng.permutation(count)
    for start in range(0, count, _AT_ONCE):
        numbers = order[start : start + _AT_ONCE].tolist()
        shape = (len(numbers), SENTENCES, WORDS + MENTIONS)
        # Ranks from 100 on with a tail of exponent 1.45 give about as many distinct words as English text has.
        ranks, places = np.unique((100 * rng.pareto(0.45, shape)).clip(max=1e12).astype(int), return_inverse=True)
        words = np.array(list(map(spell, ranks.tolist())), object)[places]
        words[..., ::2] = rng.choice(np.array(_FUNCTION_WORDS, object), words[..., ::2].shape)
        words[..., 4::11] = names_by_rank[(count * rng.random((*shape[:2], MENTIONS)) ** 3).astype(int)]
        for number, sentences in zip(numbers, words.tolist(), strict=True):
            yield {"title": titled[number], "text": [f"The {' '.join(sentence)}." for sentence in sentences]}


def question_about(first: Record, second: Record) -> Record:
    """It names the first paragraph, shares words with both, and has a word of the second as its answer."""
    words = [paragraph["text"][0].split() for paragraph in (first, second)]
    return {
        "question": f"Which {words[1][2]} is the {words[0][2]} of {first['title'].partition(' (')[0]}?",
        "answers": [words[1][4]],
        "supporting_facts": [[first["title"], 0], [second["title"], 0]],
    }


def multihop_questions(count: int, paragraphs_each: int) -> Iterator[Record]:
    for number in range(count):
        own = list(paragraphs(paragraphs_each, seed=number))
        yield {"id": f"q{number}", **question_about(*own[:2]), "paragraphs": own}


def passage(characters: int, seed: int) -> tuple[str, list[tuple[str, int]]]:
    """A number in every 75 characters or so, about as in DROP. Also each ship, with the crates that it landed."""
    chance, sentences, ships, length = random.Random(seed), [], [], 0
    while length < characters:
        ship, port = (spell(chance.randrange(5000)).title() for _ in range(2))
        ships.append((ship, crates := chance.randrange(12, 9000)))
        more = chance.choice(
            [
                f"on {chance.randint(1, 28)} March {chance.randint(1700, 1900)}, after a long and stormy voyage",
                f"although {chance.randint(2, 99)}% of the cargo had been spoilt by the water in her hold",
                f"and was paid ${chance.randint(2, 900)} for the work by the merchants of the town",
                f"with {chance.choice(['three', 'twelve', 'forty-two'])} of her crew too ill to leave their beds",
            ]
        )
        sentences.append(f"The {ship} landed {crates:,} crates of salt and timber at the old quay of {port} {more}.")
        length += len(sentences[-1]) + 1
    return " ".join(sentences), ships


def numeric_questions(count: int, characters: int, each: int = 8) -> Iterator[Record]:
    """`each` questions share a passage. They ask for a difference or for a name."""
    chance = random.Random(0)
    for number in range(count):
        if number % each == 0:
            text, ships = passage(characters, number)
        (one, first), (other, second) = chance.sample(ships, 2)
        question, answer = chance.choice(
            [
                (f"How many more crates did the {one} land than the {other}?", str(abs(first - second))),
                (f"Which ship landed {first:,} crates?", one),
            ]
        )
        yield {"id": f"q{number}", "passage": text, "question": question, "answers": [answer]}
