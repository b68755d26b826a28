"""Finds the constants that a question mentions. It keeps all readings, and a model chooses among them."""

import bisect
import itertools
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import OSA

from graphstore.kb.programs.language import Constant, Period
from graphstore.kb.typed.database import Database
from graphstore.kb.typed.quantities import find_quantities
from graphstore.kb.typed.value_index import ValueIndex, intersect_postings
from graphstore.text import english
from graphstore.text.naming import split_words, stem_word
from graphstore.text.words import TokenizedTexts

type MatchKind = Literal["exact", "inflected", "partial", "misspelled", "number", "period", "quoted"]

MATCH_KINDS: tuple[MatchKind, ...] = ("exact", "inflected", "partial", "misspelled", "number", "period", "quoted")
MAX_MENTIONS = 100

_MAX_QUESTION_LENGTH = 2_000
_MAX_SPAN_WORDS, _MAX_PARTIAL_WORDS, _MAX_NAME_WORDS = 30, 6, 10
_MAX_VARIANTS = 4
_MAX_PARTIAL_MATCHES = 8
"""A run of words that more values of a domain contain does not identify one of them."""
_MAX_CODES = 8
_TIERS: dict[MatchKind, int] = {"inflected": 1, "partial": 2, "misspelled": 3}
_QUOTED = re.compile(
    r"\"([^\"]+)\"|\u201c([^\u201d]+)\u201d|\[(.+?)\](?![^\[]*\])|`([^`]+)`"
    r"|(?<!\w)['\u2018](.+?)['\u2019](?!\w)|\b(?:letter|word|substring|string|prefix|suffix) (\w+)"
)
_INSIDE_NUMERAL = re.compile(r"(?<=\d[.,])\d|(?<=\d)[.,]\d")
_APOSTROPHES = ("'", "\u2019")


class Mention(NamedTuple):
    start: int
    end: int
    """`start` and `end` are character offsets in the question."""
    value: Constant
    domain: int | None
    """The class or text column that stores `value`, or None for a number, a period or free text."""
    match: MatchKind


class _Phrase(NamedTuple):
    """A reading of the question's words `first:stop`."""

    first: int
    stop: int
    words: tuple[str, ...]
    match: MatchKind


class _Question:
    def __init__(self, text: str) -> None:
        tokens = TokenizedTexts([text])
        self.text, self.words = text, tokens.get_spellings(np.arange(len(tokens)))
        self.starts, self.ends = (tokens.starts - 1).tolist(), (tokens.ends - 1).tolist()
        self.quotes = [match.span(match.lastindex or 0) for match in _QUOTED.finditer(text)]
        self.has_topic = any(text[start - 1] == "[" for start, _ in self.quotes)
        self.is_marked = [
            (text[start].isupper() and (index > 0 or text[start + 1 : end].isupper()))
            or any(low <= start < high for low, high in self.quotes)
            for index, (start, end) in enumerate(zip(self.starts, self.ends, strict=True))
        ]  # fmt: skip
        """Whether capitals or quotes mark each word as a name."""

    def get_span(self, phrase: _Phrase) -> tuple[int, int]:
        return self.starts[phrase.first], self.ends[phrase.stop - 1]

    def splits_token(self, phrase: _Phrase) -> bool:
        """Whether `phrase` starts or ends inside a numeral, or starts with a clitic such as `'s`."""
        start, end = self.get_span(phrase)
        is_clitic = start > 1 and self.text[start - 1] in _APOSTROPHES and self.text[start - 2].isalnum()
        is_clitic = is_clitic and len(self.words[phrase.first]) < 3
        return is_clitic or any(_INSIDE_NUMERAL.match(self.text, offset) for offset in (start, end))


def _list_inflections(word: str) -> list[str]:
    forms = [word + "s", word + "es"]
    for endings in (("s", ""), ("es", ""), ("ies", "y"), ("ves", "f"), ("ves", "fe"), ("men", "man")):
        forms += [word.removesuffix(old) + new for old, new in (endings, endings[::-1]) if old and word.endswith(old)]
    return forms


def _stem_name(name: str) -> set[str]:
    return set(map(stem_word, split_words(name)))


class LiteralFinder:
    """Finds mentions of the texts of `database`, which it indexes, and of numbers, periods and free text."""

    def __init__(self, database: Database) -> None:
        self._index = index = ValueIndex(database)
        schema = database.schema
        self._domain_stems = [_stem_name(domain.name) for domain in schema.domains]
        self._schema_stems = set[str]().union(*self._domain_stems, *(_stem_name(link.name) for link in schema.links))
        self._codes: dict[str, list[tuple[str, int]]] = {}
        """The values and domains of the columns that hold only a few one-letter codes, by letter."""
        for domain in np.flatnonzero(np.bincount(index.domains) <= _MAX_CODES).tolist():
            values = index.texts[slice(*index.domains.searchsorted([domain, domain + 1]))].to_pylist()
            for value in values if all(len(value) == 1 for value in values) else ():
                self._codes.setdefault(value.lower(), []).append((value, domain))

    def _is_generic(self, word: str) -> bool:
        return word in english.STOP_WORDS or stem_word(word) in self._schema_stems

    def _list_variants(self, word: str, is_marked: bool, is_indexed: bool) -> dict[str, MatchKind]:
        """Return the spellings that a value may have for `word`."""
        if len(word) < 3 or not word.isalpha() or word in english.STOP_WORDS:
            return {}
        variants: dict[str, MatchKind] = dict.fromkeys(_list_inflections(word), "inflected")
        if len(word) < 5 - is_marked or self._is_generic(word):
            return variants
        candidates = self._index.get_words_with_prefix(word)
        low = bisect.bisect_left(candidates, prefix := word[: max(4, len(word) - 4)])
        derived = [
            other
            for other in itertools.takewhile(lambda other: other.startswith(prefix), candidates[low : low + 50])
            if stem_word(other) == stem_word(word)
            or (len(other) <= len(word) + 1 and word.startswith(other[: -1 - is_marked]))
        ]
        variants |= dict.fromkeys(derived[:_MAX_VARIANTS], "inflected")
        if not is_indexed:
            for length in range(len(word) - 1, len(word) + 2):
                candidates = candidates + self._index.get_words_with_suffix(word, length)
            max_distance = 1 + (len(word) >= (7 if is_marked else 10))
            for other, _, _ in process.extract(
                word, candidates, scorer=OSA.distance, score_cutoff=max_distance, limit=_MAX_VARIANTS
            ):
                variants.setdefault(other, "misspelled")
        variants.pop(word, None)
        return variants

    def _list_phrases(self, question: _Question) -> tuple[list[_Phrase], dict[str, np.ndarray]]:
        """Return the readings that may occur in a value, and the postings of their words."""
        words = question.words
        postings = dict(zip(words, self._index.get_postings(words), strict=True))
        variants = [
            self._list_variants(word, is_marked, len(postings[word]) > 0) if is_marked or not question.has_topic else {}
            for word, is_marked in zip(words, question.is_marked, strict=True)
        ]
        spellings = list(itertools.chain(*variants))
        postings |= zip(spellings, self._index.get_postings(spellings), strict=True)
        phrases: list[_Phrase] = []
        for first in range(len(words)):
            prefixes = [_Phrase(first, first, (), "exact")]
            for index in range(first, min(first + _MAX_SPAN_WORDS, len(words))):
                word, extended = words[index], list[_Phrase]()
                for _, _, prefix, match in prefixes:
                    # A short phrase may be one word of a value, or the reverse: "e-mail" and "email".
                    if len(postings[word]) or (match == "exact" and len(prefix) < 4):
                        extended.append(_Phrase(first, index + 1, (*prefix, word), match))
                    if word == "and" and prefix:  # The value may have "&".
                        extended.append(_Phrase(first, index + 1, prefix, match))
                    extended += [
                        _Phrase(first, index + 1, (*prefix, other), max(match, kind, key=MATCH_KINDS.index))
                        for other, kind in variants[index].items()
                        if len(postings[other])
                    ]
                prefixes = sorted(extended, key=lambda phrase: MATCH_KINDS.index(phrase.match))[: 2 * _MAX_VARIANTS]
                phrases += prefixes
        return [phrase for phrase in phrases if not question.splits_token(phrase)], postings

    def _find_whole_values(self, question: _Question, phrases: list[_Phrase]) -> Iterator[Mention]:
        index, words = self._index, question.words
        acronyms = [
            _Phrase(first, stop, ("".join(word[0] for word in words[first:stop] if word != "of"),), "partial")
            for first, stop in itertools.combinations(range(len(words) + 1), 2)
            if 2 <= stop - first <= 4 and question.is_marked[first] and question.is_marked[stop - 1]
        ]
        phrases = phrases + acronyms
        keys = TokenizedTexts(["".join(phrase.words) for phrase in phrases]).compute_text_keys()
        for phrase, entries in zip(phrases, index.find_texts(keys), strict=True):
            mentions, verbatim_domains = [], set[int]()
            for entry in entries:
                value, domain = index.texts[entry].as_py(), int(index.domains[entry])
                start, end = question.get_span(phrase)
                is_marked = any(question.is_marked[phrase.first : phrase.stop])
                if phrase.match == "partial" and not value.isupper():
                    continue
                if index.word_counts[entry] != len(phrase.words) and (
                    "".join(phrase.words).isdecimal() or not (is_marked or english.STOP_WORDS.isdisjoint(phrase.words))
                ):
                    continue
                if english.FUNCTION_WORDS.issuperset(phrase.words) and not is_marked:
                    previous = stem_word(words[phrase.first - 1]) if phrase.first else ""
                    if previous != "the" and previous not in self._domain_stems[domain]:
                        continue
                offset = question.text.find(value, max(0, end - len(value)), start + len(value))
                if offset >= 0:
                    verbatim_domains.add(domain)
                    start, end = offset, offset + len(value)
                mentions.append((Mention(start, end, value, domain, phrase.match), offset >= 0))
            yield from (item for item, is_verbatim in mentions if is_verbatim or item.domain not in verbatim_domains)

    def _find_partial_values(
        self, question: _Question, phrases: list[_Phrase], postings: dict[str, np.ndarray], whole: list[Mention]
    ) -> Iterator[Mention]:
        """Yield the short values that contain all words of a phrase, and the phrase as free text."""
        index = self._index
        spans = {(mention.start, mention.end) for mention in whole if mention.match == "exact"}
        for phrase in sorted(phrases, key=lambda phrase: phrase.first - phrase.stop):
            start, end = question.get_span(phrase)
            words, is_marked = phrase.words, any(question.is_marked[phrase.first : phrase.stop])
            if (
                len(words) > _MAX_PARTIAL_WORDS
                or not all(len(postings[word]) for word in words)
                or any(question.words[i] in english.STOP_WORDS for i in (phrase.first, phrase.stop - 1))
                or all(
                    len(word) < 3 or word.isdecimal() or (self._is_generic(word) and not is_marked) for word in words
                )
                or any(low <= start and end <= high and high - low > end - start for low, high in spans)
                or (phrase.match != "exact" and len(words) == 1 and not is_marked and not question.text.islower())
            ):
                continue
            entries = intersect_postings([postings[word] for word in words])
            entries = entries[index.word_counts[entries] > len(words) - (len(words) > 1)]
            if phrase.match == "exact" and len(entries) and (start, end) not in spans:
                yield Mention(start, end, question.text[start:end], None, "partial")
            entries = entries[index.word_counts[entries] <= _MAX_NAME_WORDS]
            domains = index.domains[entries]
            entries = entries[np.bincount(domains)[domains] <= _MAX_PARTIAL_MATCHES]
            if len(entries) and is_marked and all(question.is_marked[phrase.first : phrase.stop]):
                spans.add((start, end))
            match: MatchKind = "misspelled" if phrase.match == "misspelled" else "partial"
            for entry in entries[np.argsort(index.word_counts[entries], kind="stable")].tolist():
                yield Mention(start, end, index.texts[entry].as_py(), int(index.domains[entry]), match)

    def _find_codes(self, question: _Question) -> Iterator[Mention]:
        """Yield the one-letter codes that abbreviate a word, such as `F` for "female"."""
        for word, start, end in zip(question.words, question.starts, question.ends, strict=True):
            if len(word) > 2 and question.text[start].islower() and not self._is_generic(word):
                yield from (Mention(start, end, *code, "partial") for code in self._codes.get(word[0], ()))

    def find(self, question: str) -> list[Mention]:
        """Return up to `MAX_MENTIONS` readings of the constants in `question`, best first. Their spans may overlap."""
        parsed = _Question(question := question[:_MAX_QUESTION_LENGTH])
        phrases, postings = self._list_phrases(parsed)
        whole = list(self._find_whole_values(parsed, phrases))
        quantities = [
            Mention(start, end, value, None, "period" if isinstance(value, Period) else "number")
            for start, end, value in find_quantities(question)
        ]
        # Brackets mark the topic, so one that matches a whole value excludes approximate and nested readings.
        topics = {
            item[:2]
            for item in whole
            if question[item.start - 1 : item.end + 1] == f"[{question[item.start : item.end]}]"
        }
        mentions = quantities + whole
        if topics:
            mentions = [
                item
                for item in mentions
                if item.match not in _TIERS
                and (item[:2] in topics or not any(low <= item.start < high for low, high in topics))
            ]
        else:
            mentions += [Mention(start, end, question[start:end], None, "quoted") for start, end in parsed.quotes]
            mentions += [*self._find_partial_values(parsed, phrases, postings, whole), *self._find_codes(parsed)]

        def get_rank(mention: Mention) -> tuple[int, bool, int]:
            text = question[mention.start : mention.end]
            is_plain = text.islower() or (mention.domain is not None and text.isdecimal())
            return _TIERS.get(mention.match, 0), is_plain and mention.match in _TIERS, -len(text)

        kept: dict[tuple[Constant, int | None], list[Mention]] = {}
        ranked = []
        for mention in sorted(mentions, key=get_rank):
            same_values = kept.setdefault((mention.value, mention.domain), [])
            if not any(mention.start < other.end and other.start < mention.end for other in same_values):
                same_values.append(mention)
                ranked.append(mention)
        return ranked[:MAX_MENTIONS]
