"""Find the derivations of a gold answer from a passage and a question."""

import functools
import itertools
import math
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

import numpy as np

from graphstore.format.numeric import COUNTS, find_word_spans
from graphstore.text.english import ARTICLES
from graphstore.text.numbers.grammar import find_numbers
from graphstore.text.numbers.mention import Span
from pipelines.numeric.sums import NO_SUMS, SumFinder

_PLAIN_NUMBER = re.compile(r"[-+]?(?:(?:\d{1,100}|\d{1,3}(?:,\d{3}){1,32})(?:\.\d{0,100})?|\.\d{1,100})", re.ASCII)
_NEGATIVE_MARK = re.compile("[-(\u2012\u2013\u2212]")
_MAX_TAGGINGS = 1000
"""At this count and above, the published method uses one tagging that marks every occurrence."""

Phrase = tuple[str, ...]


def parse_answer_value(text: str) -> Fraction | None:
    return Fraction(text.replace(",", "")) if _PLAIN_NUMBER.fullmatch(text) else None


def _parse_negative_answer(text: str) -> Fraction | None:
    """Return the value of an answer that is one negative amount, such as `-3.2%` or `$(275.50)`, or else None."""
    mentions = find_numbers(text) if _NEGATIVE_MARK.search(text) else []
    if len(mentions) != 1 or text[mentions[0].start : mentions[0].end] != text.strip():
        return None
    value = Fraction(mentions[0].value or 0)
    return value if value < 0 else None


def _normalize_text(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold().replace(",", ""))


def _extract_content_words(text: str) -> list[tuple[str, Span]]:
    words = ((_normalize_text(text[span[0] : span[1]]), span) for span in find_word_spans(text))
    return [word for word in words if word[0] not in ARTICLES]


class PhraseIndex:
    """A word index of a text, for phrase search that ignores case, punctuation and articles."""

    def __init__(self, text: str) -> None:
        words = _extract_content_words(text)
        self._words, self._spans = tuple(word for word, _ in words), [span for _, span in words]
        self._word_indices: dict[str, list[int]] = defaultdict(list)
        for index, word in enumerate(self._words):
            self._word_indices[word].append(index)

    def find_spans(self, phrase: Phrase) -> list[Span]:
        return [
            (self._spans[index][0], self._spans[index + len(phrase) - 1][1])
            for index in self._word_indices.get(phrase[0], ())
            if self._words[index : index + len(phrase)] == phrase
        ]


@dataclass
class Derivations:
    passage_spans: list[Span] = field(default_factory=list)
    question_spans: list[Span] = field(default_factory=list)
    multi_spans: list[tuple[int, int, int]] = field(default_factory=list)
    """`(start, end, group)`, where `group` is the index of the span in the answer."""
    counts: list[int] = field(default_factory=list)
    sums: np.ndarray = field(default_factory=lambda: NO_SUMS)
    has_too_many_sums: bool = False

    def __len__(self) -> int:
        occurrence_counts = Counter(group for _, _, group in self.multi_spans).values()
        taggings = math.prod(2**count - 1 for count in occurrence_counts) if occurrence_counts else 0
        singles = len(self.passage_spans) + len(self.question_spans) + len(self.counts) + len(self.sums)
        return singles + (taggings if taggings < _MAX_TAGGINGS else 1)


class Passage:
    """The phrase index and sum index of one passage, cached for all of its questions."""

    def __init__(self, text: str, operands: Sequence[str]) -> None:
        self._text, self._operands = text, operands

    @functools.cached_property
    def _phrase_index(self) -> PhraseIndex:
        return PhraseIndex(self._text)

    @functools.cached_property
    def _find_sums(self) -> Callable[[Fraction], tuple[np.ndarray, bool]]:
        operands = [Fraction(value) if "/" in value else int(value) for value in self._operands]
        return functools.cache(SumFinder(operands).find_sums)

    def _find_multi_spans(self, phrases: list[Phrase]) -> list[tuple[int, int, int]]:
        """Return `(start, end, group)` of each occurrence of `phrases`. On overlap, the longer phrase is kept."""
        occupied, tagged_spans = bytearray(len(self._text)), []
        for group, phrase in sorted(enumerate(phrases), key=lambda numbered: -len(numbered[1])):
            for start, end in self._phrase_index.find_spans(phrase):
                if not any(occupied[start:end]):
                    occupied[start:end] = b"\1" * (end - start)
                    tagged_spans.append((start, end, group))
            if not tagged_spans or tagged_spans[-1][2] != group:
                return []
        return sorted(tagged_spans)

    def derive_labels(
        self, question: str, answers: Sequence[Sequence[str]], answer_types: Sequence[str]
    ) -> Derivations:
        """Return the derivations of all `answers`. Of multi-span answers, only the first in the passage is used."""
        derivations = Derivations()
        singles: dict[Phrase, None] = {}
        values: dict[Fraction, None] = {}
        for spans, answer_type in zip(answers, answer_types, strict=True):
            phrases = list(
                filter(None, dict.fromkeys(tuple(word for word, _ in _extract_content_words(span)) for span in spans))
            )
            if len(phrases) > 1:
                derivations.multi_spans = derivations.multi_spans or self._find_multi_spans(phrases)
                continue
            value = (_parse_negative_answer(spans[0]) or parse_answer_value(spans[0])) if len(spans) == 1 else None
            if value is not None:
                values[value] = None
            if value is None or value >= 0:  # A span is made of words, so it would lose the sign.
                singles |= dict.fromkeys(phrases)
            if answer_type == "date" and phrases and len(date := phrases[0]) > 1 and date[0].isdigit():
                singles[date[1], date[0], *date[2:]] = None
        derivations.passage_spans = sorted(span for phrase in singles for span in self._phrase_index.find_spans(phrase))
        # Few questions contain their answer, and a substring test is faster than tokenization.
        if not question.isascii() or any(phrase[0] in _normalize_text(question) for phrase in singles):
            derivations.question_spans = sorted(itertools.chain(*map(PhraseIndex(question).find_spans, singles)))
        derivations.counts = [int(value) for value in values if value.denominator == 1 and 0 <= value < COUNTS]
        for value in values:
            sums, is_truncated = self._find_sums(value)
            derivations.sums = np.concatenate([derivations.sums, sums])
            derivations.has_too_many_sums |= is_truncated
        return derivations
