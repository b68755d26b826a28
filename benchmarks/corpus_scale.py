"""Time and memory of indexing a generated corpus: `python -m benchmarks.corpus_scale [PARAGRAPHS...] [--workers N...]`.

Paragraphs have about 550 characters, and mention 8 titles, the popular ones more often. Words follow a power law, so
the vocabulary grows with the corpus. Each build runs once, and gives all its figures.
"""

import argparse
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import hopgraph
from benchmarks.build_cost import COST_HEADER, measure_build
from benchmarks.common import WORK, print_table
from benchmarks.stage_costs import print_stage_costs
from graphstore.arrays import get_offsets

DIRECTORY = WORK / "corpus_scale"
_SYLLABLES = pa.array([consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"])
_FUNCTION_WORDS = pa.array([" the ", " of ", " and ", " in ", " a ", " is ", " was ", " to ", " by "])
_SENTENCE_COUNT, _SENTENCE_LENGTH, _MENTION_POSITIONS = 4, 11, (2, 8)
_BATCH_SIZE = 50_000


def _spell_numbers(numbers: np.ndarray) -> pa.Array:
    """Return a distinct word of at least three syllables for each of `numbers`."""
    syllables, numbers = [], numbers + len(_SYLLABLES) ** 2
    while numbers.any():
        syllables.append(_SYLLABLES.take(pa.array(numbers % len(_SYLLABLES), mask=numbers == 0)))
        numbers = numbers // len(_SYLLABLES)
    return pc.binary_join_element_wise(*syllables, "", null_handling="skip")


def write_corpus(file: Path, paragraph_count: int, has_hyperlinks: bool) -> Path:
    """Write paragraphs with distinct titles, in random order. One in six has a namesake's name and a qualifier."""
    rng, ids = np.random.default_rng(0), np.arange(paragraph_count)
    name_ids = ids - (ids % 6 == 5)
    name_words = (pc.ascii_capitalize(_spell_numbers(words)) for words in (name_ids * 7919 % 4999, name_ids // 4))
    mentions = names = pc.binary_join_element_wise(*name_words, " ")
    titles = pc.binary_join_element_wise(names, pc.if_else(ids % 6 == 5, " (film)", ""), "")
    if has_hyperlinks:
        urls = pc.replace_substring(titles, " ", "%20")
        mentions = pc.binary_join_element_wise('<a href=\\"', urls, '\\">', names, "</a>", "")
    ids_by_rank, order = rng.permutation(ids), rng.permutation(ids)
    with file.open("wb") as output:
        for batch in np.split(order, range(_BATCH_SIZE, paragraph_count, _BATCH_SIZE)):
            fields = ['{"title": "', titles.take(batch), '", "text": [']
            for sentence in range(_SENTENCE_COUNT):
                fields.append(', "The' if sentence else '"The')
                for position in range(_SENTENCE_LENGTH):
                    if position in _MENTION_POSITIONS:
                        words = mentions.take(ids_by_rank[(paragraph_count * rng.random(len(batch)) ** 3).astype(int)])
                    else:  # This exponent gives about as many distinct words as English text has.
                        words = _spell_numbers((100 * rng.pareto(0.45, len(batch))).clip(max=1e12).astype(int))
                    fields += [_FUNCTION_WORDS.take(rng.integers(len(_FUNCTION_WORDS), size=len(batch))), words]
                fields.append('."')
            lines = pc.binary_join_element_wise(*fields, "]}\n", "")
            output.write(lines.buffers()[2][: get_offsets(lines)[-1]])
    return file


def _list_rows(paragraph_counts: list[int], worker_counts: list[int], has_hyperlinks: bool) -> Iterator[list[object]]:
    output_directory = DIRECTORY / "dataset"
    for paragraph_count in paragraph_counts:
        corpus, first_seconds = write_corpus(DIRECTORY / "corpus.jsonl", paragraph_count, has_hyperlinks), 0.0
        for worker_count in worker_counts:
            cost = measure_build(
                output_directory, "multihop", "--corpus", corpus, "--lexical-only", "--workers", worker_count
            )
            counts, first_seconds = hopgraph.info(output_directory)["multihop"], first_seconds or cost.seconds
            yield [
                f"{counts['paragraphs']:,}",
                f"{counts['links']:,}",
                worker_count,
                f"{first_seconds / cost.seconds:.2f}",
                *cost.format_cells(),
            ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paragraphs", nargs="*", type=int, default=[1_000_000])
    parser.add_argument("--workers", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--no-hyperlinks", action="store_true", help="leave the mentions for the matcher to find")
    parser.add_argument("--stages", action="store_true", help="print the cost of each stage, on one worker")
    arguments = parser.parse_args()
    DIRECTORY.mkdir(parents=True, exist_ok=True)
    try:
        if arguments.stages:
            os.environ["HOPGRAPH_CACHE"] = str(DIRECTORY / "cache")
            for count in arguments.paragraphs:
                corpus = write_corpus(DIRECTORY / "corpus.jsonl", count, not arguments.no_hyperlinks)
                print_stage_costs("multihop", corpus=corpus, lexical_only=True, out=DIRECTORY / f"stages-{count}")
        else:
            header = ["paragraphs", "links", "workers", "speed-up", *COST_HEADER]
            print_table(header, _list_rows(arguments.paragraphs, arguments.workers, not arguments.no_hyperlinks))
    finally:
        shutil.rmtree(DIRECTORY)


if __name__ == "__main__":
    main()
