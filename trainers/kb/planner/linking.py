"""Matches the tokens of a question with the items and values of a database."""

import dataclasses
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from graphstore.kb.programs.language import Constant
from graphstore.kb.typed.literals import MATCH_KINDS
from graphstore.text.english import STOP_WORDS
from graphstore.text.naming import stem_word
from trainers.kb.planner.catalog import Catalog

MAX_QUESTION_TOKENS = 128
MAX_ITEMS = 192
"""Of a larger schema, only the items that resemble the question most are read."""
_SIMILARITY_BINS = np.array([0.2, 0.3, 0.4, 0.5, 0.65])
LITERAL_KINDS = (*MATCH_KINDS, "words", "constant", *(f"similar {index}" for index in range(len(_SIMILARITY_BINS) + 1)))
_VALUE_MATCHES = {"exact": 5, "inflected": 4, "partial": 3, "misspelled": 3, "similar 5": 2, "similar 4": 1}
_MAX_SIMILAR_LITERALS = 160
_SMALL_CATEGORY_SIZE = 4
_WORD = re.compile(r"[^\W_]+")
_CAPITALIZED_RUN = re.compile(r"(?<=\s)[A-Z][\w.'&-]*(?: [A-Z][\w.'&-]*)+(?<!\.)")


class _Candidate(NamedTuple):
    """A similar value or free words, which the literal finder does not report.

    `start` and `end` are character offsets, and `kind` is one of `LITERAL_KINDS`.
    """

    start: int
    end: int
    value: str
    domain: int | None
    kind: str


class Literal(NamedTuple):
    """A constant that a program may use. `start` and `end` are token indices."""

    start: int
    end: int
    value: Constant
    domain: int | None
    kind: int


@dataclasses.dataclass(frozen=True)
class LinkedQuestion:
    """The input of the network, for `T` tokens, including the start and end marks, and `N` items."""

    catalog: Catalog
    text: str
    token_ids: np.ndarray
    token_spans: np.ndarray
    """[T, 2] character offsets."""
    token_shapes: np.ndarray
    """[T] bit sets: capitalized, in a number, in a period, in quotes."""
    items: np.ndarray
    """[N] ascending indices of the catalog."""
    matches: np.ndarray
    """[T, N, 3] grades of the match with the item's name, of the match with one of its values, and of similarity."""
    literals: list[Literal]

    def select_items(self, is_kept: np.ndarray) -> LinkedQuestion:
        """Return the input without the items outside the mask `is_kept`, and without the links of removed classes."""
        catalog, kept_items = self.catalog, self.items[is_kept]
        is_kept = (
            is_kept & np.isin(catalog.owners[self.items], kept_items) & np.isin(catalog.targets[self.items], kept_items)
        )
        domains = {None, *catalog.domains[self.items[is_kept]].tolist()}
        literals = [literal for literal in self.literals if literal.domain in domains]
        return dataclasses.replace(self, items=self.items[is_kept], matches=self.matches[:, is_kept], literals=literals)

    def select_literals(self, literals: list[Literal]) -> LinkedQuestion:
        """Return the input with only `literals`, and with their value matches."""
        matches, domains = self.matches.copy(), self.catalog.domains[self.items]
        matches[..., 1] = 0
        for start, end, _, domain, kind in literals:
            if domain is not None and (grade := _VALUE_MATCHES.get(LITERAL_KINDS[kind])):
                matches[start:end, :, 1] = np.maximum(matches[start:end, :, 1], grade * (domains == domain))
        return dataclasses.replace(self, matches=matches, literals=literals)


def _match_names(catalog: Catalog, words: list[str], vectors: np.ndarray) -> np.ndarray:
    """Return the [len(words), item_count, 3] grades of `LinkedQuestion.matches`, without value matches."""
    is_content = np.array([word not in STOP_WORDS or word == "name" for word in words], bool)[:, None]
    stems = np.array([stem_word(word) for word in words], str)[:, None]
    is_equal = stems == catalog.stems
    is_inside = (np.strings.find(catalog.stems, stems) >= 0) & (np.strings.str_len(stems) > 2)
    is_inside |= np.strings.startswith(stems, catalog.stems) & (np.strings.str_len(catalog.stems) > 2)

    def reduce_words(values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, catalog.word_starts, axis=1)

    is_complete = np.logical_and.reduceat(is_equal.any(0), catalog.word_starts)
    has_word = reduce_words(is_equal) & (is_content | is_complete)
    grades = np.where(
        has_word, 2 + is_complete + (is_complete & (catalog.word_counts > 1)), reduce_words(is_inside) & is_content
    )
    similarities = np.digitize(reduce_words(vectors @ catalog.word_vectors.T), _SIMILARITY_BINS) * is_content
    return np.stack([grades, np.zeros_like(grades), similarities], -1).astype(np.uint8)


def _find_similar_values(catalog: Catalog, words: list[re.Match[str]], vectors: np.ndarray) -> list[_Candidate]:
    """Return the values of small domains that are nearest to a content word, and all values of the smallest ones."""
    indices = [index for index, word in enumerate(words) if word[0].lower() not in STOP_WORDS or word[0] == "US"]
    if not indices:
        return []
    similarities = vectors[indices] @ catalog.category_vectors.T
    best_words, best = similarities.argmax(0), similarities.max(0)
    candidates = []
    for domain, (values, rows) in catalog.categories.items():
        is_small = len(values) <= _SMALL_CATEGORY_SIZE
        for index in np.argsort(-best[rows], kind="stable")[: _SMALL_CATEGORY_SIZE if is_small else 3].tolist():
            similarity, word = best[rows.start + index], words[indices[best_words[rows.start + index]]]
            if similarity > _SIMILARITY_BINS[1] or (is_small and len(values[index]) <= 12):
                kind = f"similar {np.searchsorted(_SIMILARITY_BINS, similarity)}"
                candidate = _Candidate(word.start(), word.end(), values[index], domain, kind)
                candidates.append((similarity + is_small / 4, candidate))
    return [candidate for _, candidate in sorted(candidates, key=lambda pair: -pair[0])[:_MAX_SIMILAR_LITERALS]]


def _keep_relevant_items(question: LinkedQuestion) -> LinkedQuestion:
    catalog = question.catalog
    relevance = (question.matches * np.array([2, 2, 1])).sum(-1).max(0).astype(float)
    class_relevance = np.zeros(len(relevance))
    np.maximum.at(class_relevance, catalog.owners, relevance)
    is_connector = catalog.targets != np.arange(len(relevance))
    relevance += np.minimum(class_relevance[catalog.owners], class_relevance[catalog.targets]) * is_connector
    relevance += (class_relevance[catalog.owners] + relevance[catalog.owners]) / 4
    kept: set[int] = set()
    for item in np.argsort(-relevance, kind="stable").tolist():
        if len(kept) > MAX_ITEMS - 3:
            break
        kept |= {item, catalog.owners[item], catalog.targets[item]}
    return question.select_items(np.isin(question.items, list(kept)))


def link_question(catalog: Catalog, text: str, constants: Sequence[tuple[int, float]] = ()) -> LinkedQuestion:
    """Link the question `text`. `constants` are `(domain, value)` pairs that a program may use without a mention."""
    lexicon = catalog.lexicon
    encoding = lexicon.tokenize(text)
    spans = np.array([(0, 0), *encoding.offsets, (len(text), len(text))])
    words = list(_WORD.finditer(text))
    spellings = [word[0].lower() for word in words]
    vectors = lexicon.embed_names(spellings)

    def find_tokens(start: int, end: int) -> tuple[int, int]:
        return int(spans[:, 1].searchsorted(start, "right")), int(spans[:-1, 0].searchsorted(end))

    matches, shapes = np.zeros((len(spans), len(catalog.names), 3), np.uint8), np.zeros(len(spans), np.uint8)
    for word, grades in zip(words, _match_names(catalog, spellings, vectors), strict=True):
        tokens = slice(*find_tokens(*word.span()))
        matches[tokens], shapes[tokens] = grades, word[0][0].isupper() and word.start() > 0
    found = catalog.finder.find(text)
    for mention in found:
        shapes[slice(*find_tokens(*mention[:2]))] |= {"number": 2, "period": 4, "quoted": 8}.get(mention.match, 0)
    phrases = [word for word in words if word[0].lower() not in STOP_WORDS or len(word[0]) == 1]
    extra = [_Candidate(*item.span(), item[0], None, "words") for item in (*phrases, *_CAPITALIZED_RUN.finditer(text))]
    known = {(mention.value, mention.domain) for mention in found}
    others = itertools.chain(_find_similar_values(catalog, words, vectors), extra)
    literals = [
        Literal(*find_tokens(start, end), value, domain, LITERAL_KINDS.index(kind))
        for start, end, value, domain, kind in [*found, *(item for item in others if item[2:4] not in known)]
    ]
    literals += [Literal(0, 1, value, domain, LITERAL_KINDS.index("constant")) for domain, value in constants]
    token_ids = np.array([lexicon.start_id, *encoding.ids, lexicon.end_id])
    question = LinkedQuestion(catalog, text, token_ids, spans, shapes, np.arange(len(catalog.names)), matches, [])
    question = question.select_literals(literals)
    return _keep_relevant_items(question) if len(question.items) > MAX_ITEMS else question
