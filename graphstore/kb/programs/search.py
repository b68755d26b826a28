"""Finds the programs that derive a gold answer.

The search grows node sets bottom-up, in the order of their cost. A set is expanded once, and keeps all its derivations,
of which the cheapest become programs. An operation costs less if the question has its schema words or a cue word.
Work is counted regardless of the cache, so results do not depend on earlier questions.
"""

import collections
import contextlib
import functools
import itertools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.kb.programs import drafts
from graphstore.kb.programs.drafts import Draft
from graphstore.kb.programs.language import TEXT_KINDS, Program, ProgramError, Term, check_program
from graphstore.kb.programs.results import format_cell, normalize_answers
from graphstore.kb.programs.search_space import Move, NodeSet, SearchSpace, pack_mask
from graphstore.kb.programs.search_terms import Atom, QuestionTerms, Threshold
from graphstore.kb.programs.syntax import MAX_PATH_LENGTH
from graphstore.kb.typed.database import Database
from graphstore.kb.typed.literals import Mention
from graphstore.kb.typed.triple_values import parse_numbers

MAX_PROGRAMS = 40
MAX_WORK = 60_000
MIN_F1 = 0.8

_COST_MARGIN = 2
"""The search continues to this much more than the cost of the best program, with its penalties."""
_MIN_WORK, _WORK_FACTOR = 1_000, 3
"""After the first program that uses all mentions, the work may grow to this many times its amount, plus the minimum."""
_SCORE_MARGIN = 5
"""Programs that cost this much more than the best, with their penalties, are dropped."""
_UNCUED_WORK_DIVISOR = 5
_MAX_DERIVATIONS = 24
_DATE = re.compile(r"\d{4}-\d\d-\d\d(?:[ t]\d\d:\d\d:\d\d)?")

get_search_space = functools.lru_cache(1)(SearchSpace)


class _Edge(NamedTuple):
    cost: int
    words: int
    """A bit for each question word that the operation accounts for."""
    extend: Callable[..., Draft]
    parents: tuple[State, ...]


@dataclass(eq=False, slots=True)
class State:
    domain: int
    nodes: NodeSet
    used: int
    """A bit for each character of the mentions that it uses."""
    ranking_count: int
    cost: int
    words: int
    """The words of any derivation."""
    is_atom: bool
    edges: list[_Edge] = field(default_factory=list)


class _Derivation(NamedTuple):
    cost: int
    words: int
    edge: _Edge
    parents: tuple[_Derivation, ...]

    def create_draft(self) -> Draft:
        return self.edge.extend(*(parent.create_draft() for parent in self.parents))


class _Goal(NamedTuple):
    state: State
    output: Term | None
    cost: int
    words: int
    f1: float = 1


class Labels(NamedTuple):
    programs: list[Program]
    is_exact: bool
    """Whether `programs` give exactly the gold answers. Otherwise they are the best by F1, if there are any."""


class _Gold:
    """The gold `answers`, as nodes of each domain."""

    def __init__(self, database: Database, answers: Sequence[str]) -> None:
        self._database, self.keys = database, frozenset(normalize_answers(answers))
        self.numbers, self.spellings = list[float](), {self.keys}
        if all(any(map(str.isdecimal, key)) for key in self.keys):
            numbers = parse_numbers(pa.array(sorted(self.keys), pa.string()))
            self.numbers = [] if numbers.null_count else [round(number, 2) for number in numbers.to_pylist()]
        if self.numbers:
            self.spellings.add(frozenset(map(format_cell, self.numbers)))
        self.truth = {"yes": True, "true": True, "no": False, "false": False}.get("|".join(self.keys))
        if self.truth is not None:
            self.spellings.add(frozenset([format_cell(self.truth)]))
        self.get_nodes = functools.cache(self._find_nodes)

    def _find_nodes(self, domain: int) -> NodeSet:
        database, kind = self._database, self._database.schema.domains[domain].kind
        if kind in TEXT_KINDS:
            texts = database.get_folded_values(domain)
            return pack_mask(np.asarray(pc.is_in(texts, pa.array(self.keys, texts.type))))
        values = [float(self.truth)] if kind == "boolean" and self.truth is not None else self.numbers
        if kind == "date":
            values = []
            with contextlib.suppress(ValueError):
                dates = [key.upper() for key in self.keys if _DATE.fullmatch(key)]
                values = np.array(dates, "datetime64[s]").view(np.int64).tolist()
        return pack_mask(np.isin(database.get_numbers(domain).astype(float).round(2), values)) if values else 0

    def compute_f1(self, keys: frozenset[str]) -> float:
        return 1 if keys in self.spellings else 2 * len(keys & self.keys) / (len(keys) + len(self.keys))


class Search:
    """The search for one question, which runs on construction. `find_programs` describes the arguments."""

    def __init__(
        self,
        database: Database,
        question: str,
        mentions: Sequence[Mention],
        answers: Sequence[str],
        thresholds: Sequence[Threshold] = (),
        max_work: int = MAX_WORK,
    ) -> None:
        self.space = space = get_search_space(database)
        self.terms, self.gold = QuestionTerms(space, question, mentions, thresholds), _Gold(database, answers)
        self.states: dict[tuple[int, NodeSet, int, int], State] = {}
        self._states_by_cost: dict[int, list[State]] = collections.defaultdict(list)
        self._filters: dict[int, dict[int, list[State]]] = collections.defaultdict(dict)
        """By cost and class, the states that use a mention."""
        self._goals: list[_Goal] = []
        self._work_divisor = 1 if self.terms.has_cues else _UNCUED_WORK_DIVISOR
        self._work, self._max_work, self._max_cost = 0, max_work // self._work_divisor, self.terms.max_cost
        self._accepts_empty = not answers or self.gold.numbers == [0] or self.gold.truth is False
        self._get_derivations = functools.cache(self._list_derivations)
        for cost in itertools.takewhile(lambda cost: cost <= self._max_cost, itertools.count(1)):
            for _ in self._expand_states(cost):
                if self._work > self._max_work:
                    return

    @property
    def has_exact_result(self) -> bool:
        return any(goal.f1 == 1 and not self.terms.get_mention_penalty(goal.state.used) for goal in self._goals)

    def _add_goal(self, goal: _Goal) -> None:
        self._goals.append(goal)
        penalty = self.terms.get_mention_penalty(goal.state.used)
        if goal.f1 == 1:
            cost = goal.state.cost + goal.cost + self.terms.count_missing_words(goal.state.words | goal.words)
            self._max_cost = min(self._max_cost, cost + penalty + _COST_MARGIN - (not self.terms.has_cues))
        if not penalty:
            factor = _WORK_FACTOR * (1 if goal.f1 == 1 else 3)
            self._max_work = min(self._max_work, factor * (self._work + _MIN_WORK // self._work_divisor))

    def _test_goals(self, state: State) -> None:
        gold, size = self.gold, state.nodes.bit_count()
        hit_count = (state.nodes & gold.get_nodes(state.domain)).bit_count() if 2 * size >= len(gold.keys) else 0
        if hit_count == size >= len(gold.keys):
            self._add_goal(_Goal(state, Term(), 0, 0))
        elif hit_count and (f1 := 2 * min(hit_count, len(gold.keys)) / (size + len(gold.keys))) > MIN_F1:
            self._add_goal(_Goal(state, Term(), 0, 0, f1))
        if gold.numbers == [size]:
            self._add_goal(_Goal(state, Term((), "count"), *self.terms.get_cue_cost("count")))
        if gold.truth == (size > 0) and state.used:
            self._add_goal(_Goal(state, None, 0, 0))

    def _add_state(self, domain: int, nodes: NodeSet, used: int, ranking_count: int, cost: int, edge: _Edge) -> None:
        if not nodes and not (self._accepts_empty and used):
            return
        words = edge.words
        for parent in edge.parents:
            words |= parent.words
        if state := self.states.get(key := (domain, nodes, used, ranking_count)):
            state.edges.append(edge)
            return
        self.states[key] = state = State(*key, cost, words, not edge.parents, [edge])
        self._test_goals(state)
        if nodes:
            self._states_by_cost[cost].append(state)
            if used and self.space.schema.is_class(domain):
                self._filters[cost].setdefault(domain, []).append(state)

    def _add_atom(self, atom: Atom, cost: int) -> None:
        space, root, conditions = self.space, atom.root, [atom.condition] if atom.condition else []
        nodes = space.get_matches(root, atom.condition) if atom.condition else space.get_universe(root)
        self._work += space.get_weight(root)
        self._add_state(
            root,
            nodes,
            atom.span,
            0,
            cost,
            _Edge(cost, atom.words, partial(drafts.create_draft, root, *conditions), ()),
        )

    def _apply_moves(self, state: State, move_cost: int) -> None:
        space, nodes, cost = self.space, state.nodes, state.cost + move_cost
        weight, is_single = space.get_weight(state.domain), not nodes & (nodes - 1)
        is_universe = state.is_atom and not state.used
        may_rank = state.ranking_count < self.terms.max_rankings and not (
            is_single and (state.is_atom or state.ranking_count)
        )
        move: Move
        for move, words, span in self.terms.get_moves(state.domain, move_cost):
            kind = move.kind
            if kind == "exclusion":
                if state.is_atom or not span & state.used:
                    continue
            elif (
                span & state.used
                or (kind == "ranking" and not may_rank)
                or (move.is_grouping and (is_universe or is_single))
            ):
                continue
            self._work += weight
            result = space.apply(move.apply, nodes)
            if (
                is_universe
                and kind == "step"
                and result == space.get_universe(move.target)
                and space.schema.is_class(move.target)
            ):
                continue
            if (result or kind == "step") and (result != nodes or kind != "exclusion"):
                edge = _Edge(move_cost, words, move.extend, (state,))
                self._add_state(
                    move.target, result, state.used | span, state.ranking_count + (kind == "ranking"), cost, edge
                )
        for term, function, words in (
            self.terms.get_outputs(state.domain, move_cost) if len(self.gold.numbers) == 1 else ()
        ):
            if is_single != bool(term.aggregate):
                self._work += weight
                if space.apply(function, nodes) == self.gold.numbers[0]:
                    self._add_goal(_Goal(state, term, move_cost, words))

    def _combine_states(self, first: State, second: State, cost: int) -> None:
        key = first.used | second.used, first.ranking_count + second.ranking_count
        edge = _Edge(0, 0, partial(drafts.intersect, self.space.schema), (first, second))
        self._add_state(first.domain, first.nodes & second.nodes, *key, cost, edge)
        if first.is_atom and second.is_atom and first.nodes | second.nodes not in (first.nodes, second.nodes):
            self._add_state(first.domain, first.nodes | second.nodes, *key, cost, edge._replace(extend=drafts.unite))

    def _expand_states(self, cost: int) -> Iterator[None]:
        """Add the derivations that cost exactly `cost`, and yield after each part of that work."""
        for atom in self.terms.atoms.get(cost, ()):
            self._add_atom(atom, cost)
            yield
        for first_cost in range(1, cost // 2 + 1):
            for domain, states in self._filters[first_cost].items():
                for index, first in enumerate(states):
                    others = self._filters[cost - first_cost].get(domain, [])
                    others = others[index + 1 :] if 2 * first_cost == cost else others
                    self._work += len(others) // 16
                    for second in [other for other in others if not other.used & first.used]:
                        self._work += 1
                        self._combine_states(first, second, cost)
                        yield
        for state_cost in range(cost - 1, 0, -1):
            for state in self._states_by_cost[state_cost]:
                self._apply_moves(state, cost - state_cost)
                yield

    def _list_derivations(self, state: State, max_cost: int) -> list[_Derivation]:
        derivations = []
        for edge in state.edges:
            if (slack := max_cost - edge.cost - sum(parent.cost for parent in edge.parents)) >= 0:
                options = [self._get_derivations(parent, parent.cost + slack) for parent in edge.parents]
                for parents in itertools.product(*options):
                    cost, words = edge.cost, edge.words
                    for parent in parents:
                        cost, words = cost + parent.cost, words | parent.words
                    if cost <= max_cost:
                        derivations.append(_Derivation(cost, words, edge, parents))
        return sorted(derivations, key=lambda item: item.cost - 2 * item.words.bit_count())[:_MAX_DERIVATIONS]

    def _list_programs(self, goals: list[_Goal], min_f1: float) -> list[Program]:
        terms, schema = self.terms, self.space.schema
        costs = [goal.state.cost + goal.cost + terms.get_mention_penalty(goal.state.used) for goal in goals]
        max_cost = min(self._max_cost, min(costs, default=0) + 3 * _COST_MARGIN)
        max_cost = max(max_cost, min(costs, default=0) + _COST_MARGIN)
        candidates = [
            (cost - goal.state.cost + item.cost + 2 * terms.count_missing_words(item.words | goal.words), goal, item)
            for goal, cost in zip(goals, costs, strict=True)
            for item in self._get_derivations(goal.state, goal.state.cost + max_cost - cost)
        ]
        programs: dict[Program, None] = {}
        max_score = math.inf
        for score, goal, derivation in sorted(candidates, key=lambda item: item[0])[: 2 * MAX_PROGRAMS]:
            if score >= max_score or len(programs) >= MAX_PROGRAMS:
                break
            forms = list(drafts.list_forms(schema, derivation.create_draft(), goal.output))
            # Composition ignores some interactions between conditions, so the executor decides.
            with contextlib.suppress(ProgramError):
                check_program(schema, forms[0])
                if forms[0] not in programs and self.gold.compute_f1(self.space.get_answers(forms[0])) >= min_f1:
                    programs |= dict.fromkeys(filter(_has_short_paths, forms))
                    max_score = min(max_score, score + _SCORE_MARGIN)
        return list(programs)[:MAX_PROGRAMS]

    def create_labels(self) -> Labels:
        if programs := self._list_programs([goal for goal in self._goals if goal.f1 == 1], 1):
            return Labels(programs, True)
        best_f1 = max((goal.f1 for goal in self._goals if goal.f1 < 1), default=1)
        return Labels(self._list_programs([goal for goal in self._goals if goal.f1 == best_f1 < 1], MIN_F1), False)


def _has_short_paths(program: Program) -> bool:
    terms = (term for block in program.list_blocks() for term in block.list_terms())
    return all(len(path) <= MAX_PATH_LENGTH for term in terms for path in term.paths)


def find_programs(
    database: Database,
    question: str,
    mentions: Sequence[Mention],
    answers: Sequence[str],
    thresholds: Sequence[Threshold] = (),
    max_work: int = MAX_WORK,
) -> list[Program]:
    """Return up to `MAX_PROGRAMS` programs whose result is `answers`, the likeliest first.

    If none is exact, return those with the best F1, provided that it exceeds `MIN_F1`.

    Args:
        database: The KB. Results on the latest one are cached.
        question: Its words order the search.
        mentions: The constants of `question`, from `LiteralFinder`.
        answers: The gold set, which is compared as `normalize_answers` describes.
        thresholds: Constants that questions imply, from `find_thresholds`.
        max_work: The bound on set operations, which count up to 20 times in a large KB.
    """
    return Search(database, question, mentions, answers, thresholds, max_work).create_labels().programs
