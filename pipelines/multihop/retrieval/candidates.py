"""The features of candidate paragraphs that depend on the question alone."""

import dataclasses
from dataclasses import dataclass
from typing import Self

import numpy as np
import xxhash

from graphstore.corpus.index import remove_directory
from graphstore.corpus.titles import strip_title_qualifier
from graphstore.text.words import TokenizedTexts, find_keys
from pipelines.multihop.linking.mentions import is_stop_word
from pipelines.multihop.retrieval.query import Query, compute_bigram_keys

MAX_CHARACTERS = 3000
"""The length of the prefix of a paragraph that is tokenized. BM25 covers all of it."""
MAX_TITLE_TERMS = 8
_TITLE, _HEADINGS, _TEXT, _FIELD_COUNT = range(4)


def reduce_maximum(values: np.ndarray, groups: np.ndarray, group_count: int) -> np.ndarray:
    """Return the maximum of the rows of `values` for each group in the sorted `groups`, or 0 for an empty group."""
    maxima = np.zeros((group_count, *values.shape[1:]), np.float32)
    if len(groups):
        starts = np.concatenate([[True], groups[1:] != groups[:-1]]).nonzero()[0]
        maxima[groups[starts]] = np.maximum.reduceat(values, starts)
    return maxima


def _hash_texts(texts: list[str]) -> np.ndarray:
    return np.fromiter(map(xxhash.xxh3_64_intdigest, map(str.encode, texts)), np.uint64, len(texts))


@dataclass(frozen=True)
class Candidates:
    """Each array has one row per paragraph."""

    ids: np.ndarray
    depths: np.ndarray
    """The number of hops that led to the paragraph."""
    documents: np.ndarray
    """The hash of the directory and the outermost heading, or of a record's title."""
    sections: np.ndarray
    term_scores: np.ndarray
    """The BM25 score of each term of the question."""
    coverage: np.ndarray
    """The best value of `Query.match_words` in the paragraph, with shape [paragraph_count, 2, term_count]."""
    title_keys: np.ndarray
    title_weights: np.ndarray
    """For each of `title_keys`, its fraction of the title's IDF. Padding has 0."""
    vectors: np.ndarray
    features: np.ndarray

    def concatenate(self, other: Self) -> Self:
        names = (field.name for field in dataclasses.fields(self))
        return type(self)(*(np.concatenate([getattr(self, name), getattr(other, name)]) for name in names))


def describe_candidates(query: Query, ids: np.ndarray, depths: np.ndarray) -> Candidates:
    """Return the paragraphs with `ids`, which are `depths` hops from the seeds, and their features for `query`."""
    indexes, count = query.indexes, len(ids)
    paragraphs, headings = indexes.corpus.get_paragraphs(ids), indexes.corpus.get_headings(ids)
    texts, documents, sections = [], [], []
    for (title, text, _), outer in zip(paragraphs, headings, strict=True):
        texts += [strip_title_qualifier(title), " ".join([*outer, title]), text[:MAX_CHARACTERS]]
        documents.append("\n".join([*outer, title][: len(outer) - len(remove_directory(outer)) + 1]))
        sections.append(texts[-2])
    words = TokenizedTexts(texts)
    terms = np.flatnonzero(~is_stop_word(words.keys))
    keys, fields = words.keys[terms], words.text_of[terms]
    matches = query.match_words(words, terms)
    matched = np.flatnonzero(matches[:, 1].any(axis=1))
    by_field = reduce_maximum(matches[matched], fields[matched], len(texts))
    by_field = by_field.reshape(count, _FIELD_COUNT, *matches.shape[1:])
    coverage = by_field.max(axis=1)

    sentence_starts = [
        start + offset
        for start, paragraph in zip(words.text_starts[_TEXT::_FIELD_COUNT].tolist(), paragraphs, strict=True)
        for offset in paragraph.sentence_offsets[:-1]
        if offset < MAX_CHARACTERS
    ]
    sentence_owners = words.text_starts.searchsorted(sentence_starts, "right").astype(int) // _FIELD_COUNT - 1
    in_text = matched[fields[matched] % _FIELD_COUNT == _TEXT]
    sentences = np.searchsorted(sentence_starts, words.starts[terms[in_text]], "right") - 1
    by_sentence = reduce_maximum(matches[in_text], sentences, len(sentence_starts))
    with_headings = np.maximum(by_sentence, by_field[sentence_owners, _HEADINGS])

    in_title = np.flatnonzero(fields % _FIELD_COUNT == _TITLE)
    positions = in_title - fields.searchsorted(fields[in_title])
    in_title, positions = in_title[positions < MAX_TITLE_TERMS], positions[positions < MAX_TITLE_TERMS]
    owners = fields[in_title] // _FIELD_COUNT
    title_keys, title_idf = np.zeros((count, MAX_TITLE_TERMS), np.uint64), np.zeros((count, MAX_TITLE_TERMS))
    title_keys[owners, positions], title_idf[owners, positions] = (
        keys[in_title],
        indexes.bm25.compute_idf(keys[in_title]),
    )
    title_weights = title_idf / np.maximum(title_idf.sum(axis=1, keepdims=True), 1e-9)
    title_matches = matches[in_title].max(axis=2, initial=0) * title_weights[owners, positions, None]

    bigram_starts, bigrams = find_keys(query.bigram_keys, compute_bigram_keys(keys))
    has_bigram = np.zeros((count, max(len(query.bigram_keys), 1)))
    has_bigram[fields[bigram_starts] // _FIELD_COUNT, bigrams] = 1
    mentions = np.zeros((count, query.mention_features.shape[1]))
    rows, mention_indices = np.nonzero(ids[:, None] == query.mentions.targets)
    np.maximum.at(mentions, rows, query.mention_features[mention_indices])
    text_lengths = np.bincount(fields, minlength=len(texts))[_TEXT::_FIELD_COUNT]
    term_scores = query.bm25.score_terms(ids)
    features = [
        (term_scores > 0) @ query.weights,
        term_scores.sum(axis=1) / max(query.idf.sum(), 1e-9),
        coverage @ query.weights,
        coverage[:, 1].sum(axis=1) / max(len(query.keys), 1),
        coverage[:, 0] @ query.is_capitalized / max(query.is_capitalized.sum(), 1),
        by_field[:, _HEADINGS] @ query.weights,
        by_field[:, _TEXT, 1] @ query.weights,
        reduce_maximum(by_sentence[:, 1] @ query.weights, sentence_owners, count),
        reduce_maximum(with_headings @ query.weights, sentence_owners, count),
        *(np.bincount(owners, column, count) for column in title_matches.T),
        has_bigram.mean(axis=1),
        mentions,
        np.log1p(text_lengths) / 4,
    ]
    return Candidates(
        ids=ids,
        depths=depths,
        documents=_hash_texts(documents),
        sections=_hash_texts(sections),
        term_scores=term_scores,
        coverage=coverage,
        title_keys=title_keys,
        title_weights=title_weights,
        vectors=indexes.vectors.get_vectors(ids) if indexes.vectors else np.zeros((count, 0), np.float32),
        features=np.column_stack(features),
    )
