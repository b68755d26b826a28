"""Labels questions with programs, and finds the thresholds that their wording implies."""

import collections
import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from graphstore.kb.programs.language import Comparator, Program, Term
from graphstore.kb.programs.search import MAX_WORK, Search, find_programs
from graphstore.kb.programs.search_terms import Threshold
from graphstore.kb.typed.database import Database
from graphstore.kb.typed.literals import LiteralFinder

type AnsweredQuestion = tuple[str, Sequence[str]]

MAX_THRESHOLD_QUESTIONS = 300
_MIN_SUPPORT = 3
"""A threshold must explain this many distinct answer sets."""
_MAX_SUPERSET_COST = 4


class DerivedLabels(NamedTuple):
    programs: list[list[Program]]
    """For each question."""
    constants: list[tuple[int, float]]
    """The domain and the value of each threshold."""


class _Interval(NamedTuple):
    """A threshold strictly between `low` and `high` selects the `answers` of a question with the words `stems`."""

    low: float
    high: float
    answers: frozenset[str]
    stems: frozenset[str]


def _list_intervals(search: Search) -> Iterator[tuple[int, Comparator, _Interval]]:
    """Yield the comparisons of a column that reduce a simple superset of the gold answers to exactly those."""
    space, gold = search.space, search.gold
    stems = frozenset(search.terms.spans_by_stem.keys() - space.word_bits.keys())
    for state in search.states.values():
        domain = state.domain
        if (
            state.cost > _MAX_SUPERSET_COST
            or search.terms.get_mention_penalty(state.used)
            or not space.schema.is_class(domain)
        ):
            continue
        kept, dropped = state.nodes & gold.get_nodes(domain), state.nodes & ~gold.get_nodes(domain)
        for column in space.list_columns(domain, "number") if dropped and kept.bit_count() >= len(gold.keys) else ():
            keys = space.get_keys(domain, Term((column,), "max"))
            inside, outside = (keys[space.get_mask(domain, nodes)] for nodes in (kept, dropped))
            bounds: dict[Comparator, tuple[float, float]] = {
                ">": (np.fmax.reduce(outside), inside.min()),
                "<": (inside.max(), np.fmin.reduce(outside)),
            }
            for comparator, (low, high) in bounds.items():
                if low < high:
                    yield space.schema.get_target(column), comparator, _Interval(low, high, gold.keys, stems)


def _select_round_number(low: float, high: float) -> float:
    """Return a number with few significant digits strictly between `low` and `high`."""
    middle = float(low + high) / 2
    candidates = (round(middle, digits) for digits in range(-math.ceil(math.log10(abs(middle) + 1)), 16))
    return next((number for number in candidates if low < number < high), middle)


def find_thresholds(
    database: Database, finder: LiteralFinder, questions: Sequence[AnsweredQuestion]
) -> list[Threshold]:
    """Return the thresholds that each explain several of `questions`, which no program derives without one.

    The evidence is an even sample of `MAX_THRESHOLD_QUESTIONS` of the questions with several answers.
    """
    questions = [item for item in questions if len(item[1]) > 1]
    intervals = collections.defaultdict(list)
    derivable_stems = collections.Counter[str]()
    for question, answers in questions[:: len(questions) // MAX_THRESHOLD_QUESTIONS + 1]:
        search = Search(database, question, finder.find(question), answers, max_work=MAX_WORK // 20)
        if search.has_exact_result:
            derivable_stems.update(search.terms.spans_by_stem.keys())
            continue
        for domain, comparator, interval in dict.fromkeys(_list_intervals(search)):
            intervals[domain, comparator].append(interval)
    thresholds = []
    for (domain, comparator), items in sorted(intervals.items()):
        groups = ([item for item in items if item.low <= other.low < item.high] for other in items)
        support = max(groups, key=lambda group: len({item.answers for item in group}))
        stems = collections.Counter(itertools.chain(*{item.answers: item.stems for item in support}.values()))
        # Chance agreements share no word that is rare among the derivable questions.
        cues = sorted(stem for stem, count in stems.items() if count >= max(_MIN_SUPPORT, derivable_stems[stem]))
        if cues:
            value = _select_round_number(max(item.low for item in support), min(item.high for item in support))
            thresholds.append(Threshold(domain, value, comparator, tuple(cues)))
    return thresholds


def derive_labels(database: Database, questions_with_answers: Sequence[AnsweredQuestion]) -> DerivedLabels:
    """Return the programs of each of `questions_with_answers`, and the constants that they use without a mention."""
    finder = LiteralFinder(database)
    thresholds = find_thresholds(database, finder, questions_with_answers)
    programs = [
        find_programs(database, question, finder.find(question), answers, thresholds)
        for question, answers in questions_with_answers
    ]
    return DerivedLabels(programs, [(item.domain, item.value) for item in thresholds])
