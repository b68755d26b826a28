"""Learned priors for questions that compare two mentioned paragraphs.

Each feature is a measured difference between the paragraphs, alone or paired with a word or bigram of the question.
Training determines which wording refers to which measure, and in which direction.
"""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphstore.format.multihop import Link, Paragraph
from graphstore.text.english import MONTH_NAMES, STOP_WORDS
from trainers.multihop.batching import Question
from trainers.multihop.linear import Features, compute_logit
from trainers.multihop.overlap import extract_stems

_MAX_CHAIN_LENGTH = 3
"""A longer chain compares paragraphs that the mentioned ones link to."""
_MAX_DATE_DISTANCE = 80
"""In characters, from a word of the question to the date that it introduces."""
_DATE = re.compile(rf"(?ai)\b(?:(?:(\d\d?) )?({'|'.join(MONTH_NAMES)})(?: (\d\d?))?,? )?(1\d\d\d|20\d\d)\b")
_PARENTHESES = re.compile(r"\([^()]*\)")
_CAPITALIZED = re.compile(r"(?<=[a-z,] )[A-Z][a-z]+")
_MONTH_STEMS = extract_stems(" ".join(MONTH_NAMES))


class Comparison(NamedTuple):
    """Two paragraphs that a question mentions, in the order of their mentions."""

    indices: tuple[int, int]
    paragraphs: tuple[Paragraph, Paragraph]
    words: list[str]
    """The lowercase words of the question outside the two mentions."""

    def pair_with_wording(self, measures: Features) -> Features:
        terms = ["", *self.words, *map(" ".join, itertools.pairwise(self.words))]
        return {f"{name}|{term}": value for name, value in measures.items() if value for term in terms}

    def compute_coverages(self) -> list[float]:
        """Return, for each paragraph, the fraction of the content words in `words` that it contains."""
        titles = " ".join(paragraph.title for paragraph in self.paragraphs)
        stems = extract_stems(" ".join(set(self.words) - STOP_WORDS)) - extract_stems(titles)
        return [1 - len(stems - extract_stems(paragraph.text)) / max(len(stems), 1) for paragraph in self.paragraphs]

    def compute_date_differences(self) -> Features:
        """Return the second paragraph's dates minus the first's, in years, for each date that both have."""
        first, second = (extract_dates(paragraph.text, self.words) for paragraph in self.paragraphs)
        return {name: second[name] - first[name] for name in first if name in second}


def find_comparison(question: Question, paragraph_indices: Sequence[int]) -> Comparison | None:
    """Return the comparison if `question` has exactly two disjoint mentions of `paragraph_indices`."""
    mentions: list[Link] = []
    for index, link in question.mentions.items():
        if index in paragraph_indices and all(link.end <= other.start or other.end <= link.start for other in mentions):
            mentions.append(link)
    if len(mentions) != 2 or len(paragraph_indices) > _MAX_CHAIN_LENGTH:
        return None
    first, second = sorted(mentions, key=lambda mention: mention.start)
    text, paragraphs = question.text, question.paragraphs
    words = re.findall(r"\w+", f"{text[: first.start]} {text[first.end : second.start]} {text[second.end :]}".lower())
    return Comparison((first.target, second.target), (paragraphs[first.target], paragraphs[second.target]), words)


def _to_fractional_year(date: re.Match[str]) -> float:
    month = MONTH_NAMES.index(date[2].lower()) if date[2] else 6
    return int(date[4]) + (month + int(date[1] or date[3] or 0) / 32) / 12


def extract_dates(text: str, words: Sequence[str]) -> Features:
    """Return the dates of `text`, as fractional years.

    `start` is the first date that follows one of `words` in the past tense, or else the first date. `end` and
    `duration` describe the first parenthesized range.
    """
    offsets = [text.find(f" {word} ") for word in words if word.endswith("ed")]
    introduced = (_DATE.search(text, offset, offset + _MAX_DATE_DISTANCE) for offset in offsets if offset >= 0)
    start = next(filter(None, introduced), None) or _DATE.search(text)
    dates = {"start": _to_fractional_year(start)} if start else {}
    for group in _PARENTHESES.findall(text):
        if len(years := list(map(_to_fractional_year, _DATE.finditer(group)))) > 1:
            return dates | {"end": years[-1], "duration": years[-1] - years[0]}
    return dates


def extract_option_features(comparison: Comparison) -> Features:
    """Return the features of the `option` model. Its logit favors the first paragraph, and is antisymmetric."""
    signs = {name: float(np.sign(value)) for name, value in comparison.compute_date_differences().items()}
    first, second = comparison.compute_coverages()
    return comparison.pair_with_wording(signs) | {"coverage": 4 * (first - second)}


def extract_agreement_features(comparison: Comparison) -> Features:
    """Return the features of the `agreement` model, whose logit favors yes."""
    first_names, second_names = (
        extract_stems(" ".join(_CAPITALIZED.findall(paragraph.text)[:4])) - extract_stems(paragraph.title)
        for paragraph in comparison.paragraphs
    )
    years = [extract_dates(paragraph.text, comparison.words) for paragraph in comparison.paragraphs]
    coverages, shares_name = comparison.compute_coverages(), bool(first_names & second_names - _MONTH_STEMS)
    measures = {"shared_name": 1.0 if shares_name else -1.0, "covered": 1.0 if min(coverages) == 1 else -1.0}
    measures |= {
        f"same_{name}": 1.0 if int(years[0][name]) == int(years[1][name]) else -1.0
        for name in ("start", "end")
        if name in years[0] and name in years[1]
    }
    measures |= {name: float(np.sign(value)) for name, value in comparison.compute_date_differences().items()}
    gap = abs(coverages[0] - coverages[1])
    return comparison.pair_with_wording(measures) | {"bias": 2.0, "coverage": 4 * min(coverages), "gap": 4 * gap}


def compute_option_logits(question: Question, paragraph_indices: Sequence[int]) -> dict[int, float]:
    """For an "A or B" `question`, return the log-odds of being the answer for two of `paragraph_indices`, else {}."""
    if question.answer_form != "alternative" or not (comparison := find_comparison(question, paragraph_indices)):
        return {}
    logit = compute_logit("option", extract_option_features(comparison))
    return dict(zip(comparison.indices, (logit, -logit), strict=True))


def compute_yes_logit(question: Question, paragraph_indices: Sequence[int]) -> float:
    """For a yes/no `question` that compares two of `paragraph_indices`, return the log-odds of yes, else 0."""
    if question.answer_form != "yes_no" or not (comparison := find_comparison(question, paragraph_indices)):
        return 0.0
    return compute_logit("agreement", extract_agreement_features(comparison))
