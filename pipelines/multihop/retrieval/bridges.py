"""The hops from a paragraph: its stored links, and the other paragraphs that contain its rare names."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from graphstore.format.multihop import Match
from graphstore.text.words import TokenizedTexts
from pipelines.annotation.ner_rules import find_names
from pipelines.multihop.linking.mentions import is_stop_word
from pipelines.multihop.retrieval.candidates import MAX_CHARACTERS
from pipelines.multihop.retrieval.query import Query

MAX_NAME_PARAGRAPHS = 300
"""A name in more paragraphs than this is not followed."""
_WORDS_BEFORE, _WORDS_AFTER = 4, 2
"""The context of a mention, in terms."""


class Bridges(NamedTuple):
    """Each array has one item per pair of a mention and a target, except `keys`."""

    starts: np.ndarray
    ends: np.ndarray
    targets: np.ndarray
    matches: np.ndarray
    weights: np.ndarray
    """From 0 to 1, and lower for a mention with more targets."""
    contexts: np.ndarray
    """The weight of the question's terms next to the mention, and in its sentence."""
    keys: np.ndarray
    """The terms of the paragraph that the question lacks."""


def find_bridges(query: Query, paragraph_id: int) -> Bridges:
    """Return the hops from the paragraph with `paragraph_id`. Names that are part of `query` are not followed."""
    indexes = query.indexes
    (paragraph,) = indexes.corpus.get_paragraphs([paragraph_id])
    text = paragraph.text[:MAX_CHARACTERS]
    words = TokenizedTexts([text, paragraph.title])
    is_term = ~is_stop_word(words.keys)
    terms = np.flatnonzero(is_term)
    term_matches = query.match_words(words, terms)[:, 1]
    # The terms that found this paragraph by its title do not describe a hop.
    term_weights = query.weights * (1 - term_matches[words.text_of[terms] == 1].max(axis=0, initial=0))
    terms = terms[words.text_of[terms] == 0]
    keys, offsets = words.keys[terms], words.starts[terms] - 1
    is_new = (keys[:, None] != query.keys).all(axis=1)

    links = indexes.links.get_outgoing_links([paragraph_id])
    _, _, starts, ends, targets, matches = links[links[:, -1] != Match.SHARED_NAME].T
    _, mention_indices, target_counts = np.unique(starts, return_inverse=True, return_counts=True)
    blocks: list[tuple[ArrayLike, ...]] = [(starts, ends, targets, matches, target_counts[mention_indices] ** -0.5)]
    spans = np.array([(name.start, name.end) for name in find_names(text)], int).reshape(-1, 2)
    seen_names = set()
    for (start, end), (first, last) in zip(spans.tolist(), offsets.searchsorted(spans).tolist(), strict=True):
        if is_new[first:last].any() and text[start:end] not in seen_names:
            seen_names.add(text[start:end])
            targets = indexes.bm25.find_paragraphs(keys[first:last], MAX_NAME_PARAGRAPHS)
            if (count := len(targets)) > 1:
                rarity = 1 - math.log(count - 1) / math.log(MAX_NAME_PARAGRAPHS * 2)
                blocks.append(([start] * count, [end] * count, targets, [Match.SHARED_NAME] * count, [rarity] * count))
    starts, ends, targets, matches, weights = map(np.concatenate, zip(*blocks, strict=True))

    _, first_rows, mention_indices = np.unique(starts << 32 | ends, return_index=True, return_inverse=True)
    positions, (firsts, lasts) = np.arange(len(terms)), offsets.searchsorted([starts[first_rows], ends[first_rows]])
    is_outside = (positions < firsts[:, None]) | (positions >= lasts[:, None])
    is_near = (positions >= firsts[:, None] - _WORDS_BEFORE) & (positions < lasts[:, None] + _WORDS_AFTER)
    sentences, mention_sentences = (
        np.searchsorted(paragraph.sentence_offsets, values, "right") for values in (offsets, starts[first_rows])
    )
    in_sentence = is_outside & (sentences == mention_sentences[:, None])
    contexts = [
        np.minimum(mask @ term_matches[: len(terms)], 1) @ term_weights for mask in (in_sentence & is_near, in_sentence)
    ]
    columns = [starts, ends, targets, matches, weights, np.column_stack(contexts)[mention_indices]]
    return Bridges._make([*(column[targets != paragraph_id] for column in columns), keys[is_new]])
