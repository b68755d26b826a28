"""Resolving `--max-fanout auto` from a sample of the train questions.

The result is the smallest of 25, 50, 100, ... that keeps all reachable answers for 99.9% of the labelled questions. An
answer is reachable if some fanout finds it within `max_nodes`. If no fanout reaches the target, because larger graphs
are truncated, it is the one with the highest coverage.

A question is resolved once a larger fanout cannot help it: all its answers are found, or its graph is truncated or has
no pruned group. The sample is searched in chunks, in two rounds. The first doubles the fanout of each question until
it is resolved, which gives the largest candidate. The second extends the search of all questions to that candidate.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from graphstore.kb.extraction import ExtractionLimits
from graphstore.kb.lookup import RaggedArray
from pipelines.build.job import Job
from pipelines.build.plan import read_plan, read_questions
from pipelines.build.results import SideTables
from pipelines.kb.index.opening import KbIndex, open_index
from pipelines.kb.labels import look_up_answers
from pipelines.kb.options import MAX_NODES, UNLABELLED_FANOUT, Options
from pipelines.kb.topics.finding import find_topics

INITIAL_FANOUT = 25
"""The fanout of level 0. Each further level doubles it."""
TARGET_COVERAGE = 0.999
MAX_SAMPLE_SIZE = 20_000
QUESTIONS_PER_CHUNK = 2000
_REQUIRED_COLUMNS = ["question", "topics", "mention_starts", "mention_ends", "answers", "names_by_id"]


class Chunk(NamedTuple):
    number: int
    positions: list[int]


class Resolution(TypedDict):
    """The first round's result for the labelled and linked questions of a chunk."""

    levels: list[int]
    """The level at which each question is resolved."""
    pruned: list[bool]
    """Whether its graph has a pruned group at that level."""
    answer_counts: list[list[int]]
    """The number of answers found, of shape [level_count, question_count]. It is constant above a question's level."""


class FanoutSearch:
    """Searches the answers of the labelled and linked questions of `sample` at increasing fanouts."""

    def __init__(self, index: KbIndex, options: Options, sample: pa.Table) -> None:
        self._adjacency, self._options = index.adjacency, options
        [questions] = sample.select(_REQUIRED_COLUMNS).combine_chunks().to_batches()
        linked = find_topics(index.names, index.linker, questions)
        linked, is_linked = linked.exclude_failures(linked.failures)
        self._topics = index.adjacency.arrange_topics(linked.entities)[0]
        self._answers = look_up_answers(index.names, questions.filter(is_linked))[1]
        self._known_counts = self._count_answers(self._answers.entities >= 0)

    def _count_answers(self, allowed: np.ndarray) -> np.ndarray:
        best_indices = RaggedArray(self._answers.name_offsets, self._answers.select_best(allowed)[0])
        return best_indices.count_marked(best_indices.values >= 0)

    def _search(self, level: int, row_mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the answer count and the pruned and truncated flags of the questions in `row_mask` at `level`."""
        targets = self._answers.by_question
        limits = ExtractionLimits(self._options.hops, INITIAL_FANOUT << level, self._options.max_nodes)
        graphs = self._adjacency.extract(
            self._topics.filter_by_mask(row_mask), targets.filter_by_mask(row_mask), limits, locate_only=True
        )
        is_found = np.zeros(len(targets.values), bool)
        is_found[targets.expand_row_mask(row_mask)] = graphs.target_nodes >= 0
        return self._count_answers(is_found)[row_mask], graphs.pruned, graphs.truncated

    def resolve_questions(self) -> Resolution:
        """Run the first round."""
        counts, levels = np.zeros((2, len(self._known_counts)), np.int64)
        is_unresolved, pruned, truncated = np.ones((3, len(counts)), bool)
        answer_counts: list[list[int]] = []
        while is_unresolved.any():
            levels[is_unresolved] = level = len(answer_counts)
            counts[is_unresolved], pruned[is_unresolved], truncated[is_unresolved] = self._search(level, is_unresolved)
            answer_counts.append(counts.tolist())
            is_unresolved = (counts < self._known_counts) & pruned & ~truncated
        return Resolution(levels=levels.tolist(), pruned=pruned.tolist(), answer_counts=answer_counts)

    def count_covered(self, resolution: Resolution, max_level: int) -> list[int]:
        """Run the second round. Count the questions with all reachable answers at each level up to `max_level`."""
        levels, pruned = np.array(resolution["levels"]), np.array(resolution["pruned"])
        counts = np.array(resolution["answer_counts"]).take(range(max_level + 1), axis=0, mode="clip")
        for level in range(1, max_level + 1):
            # A search that pruned no group gives the same result at every larger fanout.
            if (rerun := pruned & (levels < level)).any():
                counts[level:, rerun], pruned[rerun], _ = self._search(level, rerun)
        reachable_counts = np.where(levels > max_level, self._known_counts, counts.max(axis=0))
        return np.count_nonzero(counts == reachable_counts, axis=1).tolist()


def find_max_level(chunk_levels: Sequence[Sequence[int]]) -> int:
    """Return the first level at which the target fraction of all questions is resolved, from their `levels`."""
    resolved_counts = np.cumsum(np.bincount([level for levels in chunk_levels for level in levels], minlength=1))
    return int(np.argmax(resolved_counts / max(resolved_counts[-1], 1) >= TARGET_COVERAGE))


def choose_fanout(question_count: int, covered_counts: Sequence[Sequence[int]]) -> int:
    """Return the fanout for `question_count` questions. `covered_counts` are the results of the second round."""
    if not question_count:
        return UNLABELLED_FANOUT
    coverages = np.sum(covered_counts, axis=0) / question_count
    return INITIAL_FANOUT << int(np.argmax(np.minimum(coverages, TARGET_COVERAGE)))


def list_sample_chunks(job: Job[Options]) -> list[Chunk]:
    """Return the chunks of a seeded sample of the train questions, or none if `job` needs no search."""
    if job.options.max_fanout != "auto" or not job.source_splits:
        return []
    train_count = sum(read_plan(job)["counts_by_split"].get("train", ()))
    sample = np.sort(np.random.default_rng(job.options.seed).permutation(train_count)[:MAX_SAMPLE_SIZE]).tolist()
    starts = range(0, len(sample), QUESTIONS_PER_CHUNK)
    return [Chunk(number, sample[start : start + QUESTIONS_PER_CHUNK]) for number, start in enumerate(starts)]


def _create_search(job: Job[Options], chunk: Chunk, side_tables: SideTables) -> FanoutSearch | None:
    sample = read_questions(job, read_plan(job), "train", np.array(chunk.positions))
    if not len(labelled := sample.filter(sample["answers"].is_valid())):
        return None
    return FanoutSearch(open_index(job.out, side_tables.files_by_path), job.options, labelled)


def _run_first_round(job: Job[Options], chunk: Chunk, side_tables: SideTables) -> Resolution:
    def resolve_questions() -> Resolution:
        search = _create_search(job, chunk, side_tables)
        return search.resolve_questions() if search else Resolution(levels=[], pruned=[], answer_counts=[])

    return job.run_step(f"fanout-levels-{chunk.number:03d}", resolve_questions)


def find_chunk_levels(job: Job[Options], chunk: Chunk, side_tables: SideTables) -> list[int]:
    """Return the level at which each question of `chunk` is resolved in the KB of `side_tables`."""
    return _run_first_round(job, chunk, side_tables)["levels"]


def count_chunk_coverage(
    job: Job[Options], chunk: Chunk, side_tables: SideTables, chunk_levels: Sequence[Sequence[int]]
) -> list[int]:
    """Return the second round's result for `chunk`. `chunk_levels` has all results of `find_chunk_levels`."""
    max_level = find_max_level(chunk_levels)
    if not max_level:  # There is one candidate, so its coverage does not matter.
        return [0]

    def count_covered() -> dict[str, list[int]]:
        resolution = _run_first_round(job, chunk, side_tables)
        search = _create_search(job, chunk, side_tables) if resolution["levels"] else None
        return {"counts": search.count_covered(resolution, max_level) if search else [0] * (max_level + 1)}

    return job.run_step(f"fanout-coverage-{chunk.number:03d}", count_covered)["counts"]


def resolve_options(
    job: Job[Options], chunk_levels: Sequence[Sequence[int]], covered_counts: Sequence[list[int]]
) -> Options:
    """Return the options of `job` with `max_fanout="auto"` replaced by a number, from the results of both rounds."""
    if job.options.max_fanout != "auto":
        return job.options
    # Inline graphs are already filtered by their author, so hubs need no pruning.
    fanout = choose_fanout(sum(map(len, chunk_levels)), covered_counts) if job.source_splits else MAX_NODES
    return dataclasses.replace(job.options, max_fanout=fanout)
