"""Checks of a path against the question's words. A model returns its best path even if none matches."""

from collections import Counter
from collections.abc import Iterable, Sequence

from graphstore.text.english import create_word_set
from graphstore.text.naming import split_local_name, stem_word
from trainers.inference.kb import question_forms
from trainers.inference.kb.protocols import RelationPhrases
from trainers.inference.wording import extract_content_words

_GENERIC_STEMS = set(map(stem_word, create_word_set("name kind type sort number list")))
"""These nouns name no step, as in "the name of the manager"."""


def _extract_stems(phrases: Iterable[str]) -> set[str]:
    return {stem_word(word) for phrase in phrases for word in extract_content_words(phrase)}


class Relation:
    """A relation's label, and the English words that express it."""

    def __init__(self, label: str, phrases: RelationPhrases) -> None:
        self.words = split_local_name(label)
        self.noun_stems = _extract_stems([*self.words, *phrases.nouns])
        self.stems = self.noun_stems | _extract_stems([*phrases.head_verbs, *phrases.tail_verbs])


def is_step_missing(text: str, relations: Sequence[Relation], relation_stems: set[str]) -> bool:
    """Whether the path `relations` lacks a step that `text` names, as in "the manager of X's manager".

    `relation_stems` are the stems of all relation labels of the KB.
    """
    counts = Counter(
        stem
        for stem in map(stem_word, question_forms.extract_step_nouns(text))
        if stem not in _GENERIC_STEMS
        and (stem in relation_stems or any(stem in relation.noun_stems for relation in relations))
    )
    if counts.total() > sum(len(relation.words) for relation in relations):
        return True
    return any(count > sum(stem in relation.stems for relation in relations) for stem, count in counts.items())
