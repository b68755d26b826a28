"""The conditions and operations that the label search considers for one question, with their costs."""

import collections
import functools
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from graphstore.kb.programs import drafts
from graphstore.kb.programs.language import Comparator, Condition, Constant, Period, Term
from graphstore.kb.programs.search_space import Move, NodeSet, SearchSpace, get_stem
from graphstore.kb.typed.literals import Mention
from graphstore.kb.typed.schema import Path
from graphstore.text.english import STOP_WORDS

_WORD = re.compile(r"[^\W_]+(?:'t)?")
_CUES = {
    "ranking": r"\w{2,}est|most|least|top|bottom|worst|first|last|max\w*|min|minimum|leading",
    "negation": r"not?|never|none|without|except|excluding|other|non|outside|\w+n't",
    "comparison": r"than|above|below|after|before",
    "having": r"than|least|most|over|under|exactly|only|once|twice|more|fewer|times",
    "count": r"many|number|count",
    "sum": r"total|sum|combined|together|altogether|much|many",
    "mean": r"average|mean|avg",
}
"""The words that make an operation cheaper."""
_UNCUED_COST = 3
_MENTION_PENALTY = 4
_COMPARATORS: tuple[Comparator, ...] = ("=", ">", "<", ">=", "<=")
_MAX_LIMIT = 100


class Threshold(NamedTuple):
    """A comparison that questions imply without a number, as "major cities" does."""

    domain: int
    value: float
    comparator: Comparator
    stems: tuple[str, ...]
    """Those of the words that imply it."""


class Atom(NamedTuple):
    """The nodes of `root` that satisfy `condition`, or all of them."""

    root: int
    condition: Condition | None
    span: int
    """A bit for each character of the mentions that it uses."""
    words: int


def _get_span(start: int, end: int) -> int:
    return (1 << end) - (1 << start)


class QuestionTerms:
    def __init__(
        self, space: SearchSpace, question: str, mentions: Sequence[Mention], thresholds: Sequence[Threshold]
    ) -> None:
        self._space, self._schema, self._question = space, space.schema, question
        self._mentions = self._drop_label_readings(mentions)
        self._is_required = self._mark_required(self._mentions)
        self._groups: list[int] = []
        """The spans of the mentions that a program should use, with overlapping ones merged."""
        for mention in sorted(itertools.compress(self._mentions, self._is_required), key=lambda item: item.start):
            span = _get_span(mention.start, mention.end)
            self._groups.append(span | self._groups.pop() if self._groups and span & self._groups[-1] else span)
        matches = [m for m in _WORD.finditer(question) if not _get_span(*m.span()) & sum(self._groups)]
        words = [match[0].lower() for match in matches]
        self.spans_by_stem = {
            get_stem(w): _get_span(*m.span()) for w, m in zip(words, matches, strict=True) if w not in STOP_WORDS
        }
        self._words = sum(space.word_bits.get(stem, 0) for stem in self.spans_by_stem)
        cue_counts = {kind: sum(bool(re.fullmatch(pattern, word)) for word in words) for kind, pattern in _CUES.items()}
        self._cues = {kind: 1 << index for index, kind in enumerate(_CUES, len(space.word_bits)) if cue_counts[kind]}
        self._expected_words = self._words + sum(self._cues.get(kind, 0) for kind in ("ranking", "negation", "mean"))
        self.has_cues = bool(self._cues) or any(item.domain is None for item in mentions)
        """Whether a word or a constant suggests more than a path."""
        self.max_rankings = max(1, cue_counts["ranking"])
        self.max_cost = min(4 + len(words) + 3 * len(self._groups), 24)
        self._implied_span = 1 << len(question)
        self.atoms: dict[int, list[Atom]] = collections.defaultdict(list)
        """By cost."""
        self._add_universes()
        self._add_mention_atoms()
        self._add_implied_atoms(thresholds)
        self._get_costed_moves = functools.cache(self._list_moves)
        self._get_costed_outputs = functools.cache(self._list_outputs)

    def _drop_label_readings(self, mentions: Sequence[Mention]) -> list[Mention]:
        """Drop the readings in a label column where its class has the same one."""
        schema, readings = self._schema, {mention[:4] for mention in mentions}
        owners = {schema.links[link].target: d for d in schema.classes for link in schema.domains[d].label_links}
        return [
            item for item in mentions if item.domain not in owners or (*item[:3], owners[item.domain]) not in readings
        ]

    def _mark_required(self, mentions: Sequence[Mention]) -> list[bool]:
        """Where capitals or brackets mark some names, words in lower case may match values by chance."""
        question, database = self._question, self._space.database
        is_marked = [
            not question[item.start : item.end].islower() or question[item.start - 1 : item.start] == "["
            for item in mentions
        ]
        has_names = any(marked and item.domain is not None for marked, item in zip(is_marked, mentions, strict=True))
        return [
            (marked or (item.match == "exact" and not has_names) or (item.match == "number" and item.value != 1))
            and (item.domain is None or database.get_size(item.domain) > 1)
            for marked, item in zip(is_marked, mentions, strict=True)
        ]

    def get_mention_penalty(self, used: int) -> int:
        return _MENTION_PENALTY * sum(not group & used for group in self._groups)

    def count_missing_words(self, words: int) -> int:
        return (self._expected_words & ~words).bit_count()

    def get_cue_cost(self, kind: str) -> tuple[int, int]:
        """Return the cost of an operation of `kind`, and the bit of its cue word or 0."""
        return (1, self._cues[kind]) if kind in self._cues else (1 + _UNCUED_COST, 0)

    def _match_words(self, root: int, *paths: Path) -> int:
        return self._words & self._space.get_words(root, *paths)

    def _add_atom(
        self, cost: int, span: int, root: int, path: Path, comparator: Comparator, *values: Constant | Term
    ) -> None:
        """Add a condition, which costs 1 more if `path` leads to numbers that the question does not name."""
        words = self._match_words(root, path, *(value.path for value in values if isinstance(value, Term)))
        cost += not words and not isinstance(values[0], str)
        condition = Condition(Term(path), comparator, values)
        self.atoms[cost].append(Atom(root, condition, span, words | self._match_words(root)))

    def _locate_domain(self, domain: int) -> tuple[int, Path]:
        """Return the class that has the values of `domain`, and the path from it."""
        if self._schema.is_class(domain):
            return domain, ()
        root, path = self._locate_domain(self._schema.links[column := self._schema.get_column(domain)].source)
        return root, (*path, column)

    def _list_domains(self, kind: str) -> list[int]:
        return [index for index, domain in enumerate(self._schema.domains) if domain.kind == kind]

    def _add_universes(self) -> None:
        has_names = any(item.domain is not None for item in itertools.compress(self._mentions, self._is_required))
        for domain in range(len(self._schema.domains)):
            words = self._match_words(domain)
            is_class = self._schema.is_class(domain)
            self.atoms[1 + (not words) + (not is_class) + 3 * has_names].append(Atom(domain, None, 0, words))

    def _add_mention_atoms(self) -> None:
        quantities = []
        for mention, is_required in zip(self._mentions, self._is_required, strict=True):
            value, span, cost = mention.value, _get_span(mention.start, mention.end), 1 if is_required else 3
            if mention.domain is not None:
                self._add_atom(
                    cost + (mention.match != "exact"), span, *self._locate_domain(mention.domain), "=", value
                )
            elif isinstance(value, str):
                comparators: tuple[Comparator, ...] = ("contains", "starts", "ends")
                for domain, comparator in itertools.product(
                    self._schema.classes + self._list_domains("text"), comparators
                ):
                    self._add_atom(
                        cost + 2 + (comparator != "contains"), span, *self._locate_domain(domain), comparator, value
                    )
            else:
                quantities.append((value, span, cost))
        for kind, value_type in (("number", float), ("date", Period)):
            values = [item for item in quantities if isinstance(item[0], value_type)]
            for domain in self._list_domains(kind) if values else ():
                root, path = self._locate_domain(domain)
                if len(path) > 1 and self._schema.domains[domain].name == "year":
                    continue  # A period says the same.
                for (value, span, cost), comparator in itertools.product(values, _COMPARATORS):
                    self._add_atom(cost + (comparator != "="), span, root, path, comparator, value)
                for (low, span, cost), (high, other_span, _) in itertools.permutations(values[:8], 2):
                    if str(low) < str(high) if kind == "date" else low < high:  # type: ignore[operator]
                        self._add_atom(cost + 1, span | other_span, root, path, "between", low, high)

    def _add_implied_atoms(self, thresholds: Sequence[Threshold]) -> None:
        """Add the conditions that have no mention. A program has at most one whose words are unknown."""
        space, span = self._space, self._implied_span
        for domain, value, comparator, stems in thresholds:
            word_span = sum(self.spans_by_stem.get(stem, 0) for stem in stems)
            self._add_atom(1 if word_span else 4, word_span or span, *self._locate_domain(domain), comparator, value)
            self._groups += [word_span] if word_span and word_span not in self._groups else []
        for root in self._schema.classes:
            for column, value in itertools.product(space.list_columns(root, "boolean"), (True, False)):
                self._add_atom(2, span, root, (column,), "=", value)
            for column in space.list_columns(root, "number"):
                if self._match_words(root, (column,)):
                    for comparator, number in (("=", 0.0), (">", 0.0), ("=", 1.0)):
                        self._add_atom(4, span, root, (column,), comparator, number)
            for kind in ("number", "date"):
                for first, second in itertools.permutations(space.list_columns(root, kind)[:8], 2):
                    self._add_atom(4 if kind == "date" else 5, span, root, (first,), ">", Term((second,)))

    def _list_mention_moves(self, domain: int) -> Iterator[tuple[Move, int]]:
        """Yield the moves from `domain` that use a mention, each with its span."""
        space = self._space
        for (start, end, value, value_domain, _), is_required in zip(self._mentions, self._is_required, strict=True):
            span = _get_span(start, end)
            if isinstance(value, str) and value_domain == domain and self._schema.is_class(domain):
                others = ~space.get_matches(domain, Condition(Term(), "=", (value,)))
                yield Move("exclusion", domain, others.__and__, partial(drafts.exclude, value)), span
            if not isinstance(value, float):
                continue
            if value.is_integer() and 1 < value <= _MAX_LIMIT:
                yield from ((move, span) for move in space.get_rankings(domain, int(value)))
            for measure in space.get_measures(domain):
                for comparator in _COMPARATORS if measure.term.aggregate else ():
                    move = space.create_measure_move(measure, Condition(measure.term, comparator, (value,)))
                    extra_cost = (not is_required) + (measure.term.aggregate != "count")
                    yield move._replace(extra_cost=move.extra_cost + extra_cost), span

    def _list_moves(self, domain: int, has_rankings: bool) -> dict[int, list[tuple[Move, int, int]]]:
        space, moves = self._space, collections.defaultdict(list)
        general_moves = zip(
            space.get_rankings(domain, 1) if has_rankings else space.get_moves(domain), itertools.repeat(0)
        )
        for move, span in itertools.chain(general_moves, () if has_rankings else self._list_mention_moves(domain)):
            cost, cue = (1, 0) if move.kind in ("step", "exclusion") else self.get_cue_cost(move.kind)
            words = move.words & self._words
            if cue or (words and span) or not move.is_indirect:
                cost += move.extra_cost + bool(move.words and not words) * (1 + move.is_indirect)
                moves[cost].append((move, words | cue, span))
        return moves

    def _list_outputs(self, domain: int) -> dict[int, list[tuple[Term, Callable[[NodeSet], float], int]]]:
        outputs = collections.defaultdict(list)
        for term, function in self._space.get_outputs(domain):
            aggregate = term.outer or term.aggregate
            cost, cue = (
                self.get_cue_cost("ranking" if aggregate in ("min", "max") else aggregate) if aggregate else (1, 0)
            )
            words = self._match_words(domain, *term.paths)
            outputs[cost + bool(term.operator) + (not words)].append((term, function, words | cue))
        return outputs

    def get_moves(self, domain: int, cost: int) -> Sequence[tuple[Move, int, int]]:
        """Return the moves from `domain` that have `cost`, each with its words and the span of its mention."""
        moves = self._get_costed_moves(domain, False).get(cost, [])
        if cost < self.get_cue_cost("ranking")[0]:
            return moves
        return moves + self._get_costed_moves(domain, True).get(cost, [])

    def get_outputs(self, domain: int, cost: int) -> Sequence[tuple[Term, Callable[[NodeSet], float], int]]:
        """Return the numeric outputs of `domain` that have `cost`, each with its function and its words."""
        return self._get_costed_outputs(domain).get(cost, ())
