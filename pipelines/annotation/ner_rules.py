"""A rule-based NER back end: entities are runs of capitalized words."""

import re
from collections.abc import Iterator, Sequence

from graphstore.errors import InputError
from graphstore.text import english
from graphstore.text.numbers import lexicon
from graphstore.text.numbers.mention import ENTITY, Mention
from graphstore.text.numbers.tokens import ACCENTS

RULES_VERSION = 1

_LETTERS = rf"[\w{ACCENTS}]"
_WORD = re.compile(
    rf"(?<!{_LETTERS})(?:(?:[A-Z]\.){{2,6}}|(?:[A-Z]|St|Mt|Ft|Jr|Sr)\.(?= [A-Z])|\d++ers\b"
    rf"|(?:(?:al|el)-|[dl]['\u2019]|[ei](?=[A-Z]))?[^\W\d_a-z]{_LETTERS}*+(?:[-&'\u2019][A-Z]{_LETTERS}*+|-\d++\b)*+)"
)
_NAME_CONNECTOR = re.compile(
    r" {1,2}(?:(?:of(?: the)?|de(?: la)?|del|della|der|den|di|da|do|du|la|le|van(?: de[nr])?"
    r"|von|bin|ibn|upon|&) )?"
)
_SENTENCE_ENDS = frozenset(".!?:\n\t")
_LEADING_PUNCTUATION = " \r\"'\u201c\u201d\u2018\u2019()[]*-"
_LOWER_CASE_WORD = re.compile(r"\b[a-z]+\b")

_HONORIFICS = english.create_word_set("mr mrs ms dr prof sir president senator governor coach ceo qb rb wr te fb lb cb")
_NON_NAMES = lexicon.WEEKDAYS | lexicon.FULL_MONTHS | english.create_word_set("i td tds tv ad bc bce ce am pm week ok")
_SENTENCE_STARTERS = english.FUNCTION_WORDS | lexicon.SMALL | {*lexicon.ORDINALS}
_SENTENCE_STARTERS |= english.create_word_set(
    """according afterward afterwards again all almost along already also altogether any both due earlier either even
    few further furthermore hence however instead just last later less let little many meanwhile more moreover most much
    neither nevertheless next no none nonetheless not now often once only other others otherwise out overall perhaps
    please prior same several shortly some sometimes soon still such then thereafter therefore thus today together
    tomorrow up well whether yes yesterday born people"""
)
_INFLECTIONS = ("ing", "ed", "ally", "tly", "ely", "sly", "lly", "gly", "dly", "tion", "tions", "ment", "ments")
_MAX_PUNCTUATION_LENGTH = 6


def _is_sentence_start(text: str, start: int) -> bool:
    before = text[max(start - _MAX_PUNCTUATION_LENGTH, 0) : start].rstrip(_LEADING_PUNCTUATION)
    return not before or before[-1] in _SENTENCE_ENDS


def _find_name_words(text: str) -> Iterator[re.Match[str]]:
    """Yield the capitalized words of `text`. A sentence's first word is classified by its other occurrences."""
    words = [(word, _is_sentence_start(text, word.start())) for word in _WORD.finditer(text)]
    known_names = {word[0] for word, is_first in words if not is_first}
    common_words: set[str] | None = None
    for word, is_first in words:
        lower = word[0].lower()
        is_acronym = len(lower) > 1 and word[0].isupper()
        if lower in _HONORIFICS or (lower == word[0] and not lower[0].isdigit()):
            continue
        if is_first and not is_acronym:
            if lower in _SENTENCE_STARTERS:
                continue
            if word[0] not in known_names:
                if common_words is None:
                    common_words = set(_LOWER_CASE_WORD.findall(text))
                if lower in common_words or (len(lower) > 5 and lower.endswith(_INFLECTIONS)):
                    continue
        yield word


def find_names(text: str) -> list[Mention]:
    """Return an ENTITY mention for each name in `text`, in order."""
    text = text.replace("\u00a0", " ")
    spans: list[list[int]] = []
    for word in _find_name_words(text):
        if spans and _NAME_CONNECTOR.fullmatch(text, spans[-1][1], word.start()):
            spans[-1][1] = word.end()
        else:
            spans.append([*word.span()])
    return [Mention(start, end, ENTITY) for start, end in spans if _is_name(text[start:end])]


def _is_name(name: str) -> bool:
    lower = name.lower()
    return len(name) > 1 and lower not in _NON_NAMES and (name.isupper() or lower not in _SENTENCE_STARTERS)


class RuleTagger:
    def __init__(self, model: str | None = None, revision: str | None = None) -> None:
        if model is not None or revision is not None:
            flag = "--ner-revision" if model is None else "--ner-model"
            raise InputError(f"--ner rules takes no {flag}; leave it out, or choose another back end")
        self.identity = {"version": str(RULES_VERSION)}

    @staticmethod
    def describe_processor() -> dict[str, str]:
        return {}

    def tag(self, texts: Sequence[str]) -> list[list[Mention]]:
        return [find_names(text) for text in texts]
