"""Token features that a small encoder learns slowly: lexical overlap with the question, and ranks of numbers."""

import numpy as np
from scipy.signal import lfilter

from graphstore.format.numeric import NODE_TYPES
from graphstore.text.naming import stem_word
from trainers.numeric.batching import AnnotatedText, PassageGroup

_PREFIX_LENGTH = 5
"""Stems match by this many letters."""
_ORDINAL = NODE_TYPES.index("ORDINAL")
_DECAYS = (0.6, 0.9)
_RANK_WIDTH = 6
_CONTEXT_WIDTH = 3
_PASSAGE_WIDTH = len(NODE_TYPES) + _RANK_WIDTH + _CONTEXT_WIDTH
_OVERLAP_WIDTH = 8 + 2 * len(_DECAYS)
_QUESTION_WIDTH = 2 + 2 * _CONTEXT_WIDTH
WIDTH = _PASSAGE_WIDTH + _OVERLAP_WIDTH + _QUESTION_WIDTH


def _extract_words(text: AnnotatedText) -> list[str]:
    return [text.text[start:end].lower() for start, end in zip(text.word_starts, text.word_ends, strict=True)]


def _get_stem_prefix(word: str) -> str:
    return word if word[0].isdigit() else stem_word(word)[:_PREFIX_LENGTH]


def _assign_sentences(text: AnnotatedText) -> np.ndarray:
    """Return each word's sentence index. Punctuation ends a sentence, unless the adjacent nodes share one."""
    follows_terminator = text.find_words_after(frozenset(".!?\n"))
    sentences = np.concatenate([[-1], text.nodes["sentences"], [-2]])
    previous_nodes = text.node_first_words.searchsorted(np.arange(len(follows_terminator)))
    return np.cumsum(follows_terminator & (sentences[previous_nodes] != sentences[previous_nodes + 1]))


def _is_date(nodes: dict[str, np.ndarray]) -> np.ndarray:
    return (nodes["years"] != 0) | (nodes["months"] != 0)


def _split_magnitudes_by_scale(nodes: dict[str, np.ndarray]) -> np.ndarray:
    """Return magnitudes [nodes, 3] on the incomparable scales of amounts, ordinals and dates, with NaN elsewhere."""
    scales = np.where(_is_date(nodes), 2, nodes["types"] == _ORDINAL)
    return np.where(scales[:, None] == np.arange(3), _compute_magnitudes(nodes)[:, None], np.nan)


def _compute_magnitudes(nodes: dict[str, np.ndarray]) -> np.ndarray:
    """Return the sort key of each node. A date without a year inherits the last preceding year."""
    years = nodes["years"].astype(float)
    last_year_indices = np.maximum.accumulate(np.where(years != 0, np.arange(len(years)), 0))
    dates = years[last_year_indices] + nodes["months"] / 13 + nodes["days"] / (13 * 32)
    return np.where(_is_date(nodes), dates, nodes["values"])


def _compute_rank_features(types: np.ndarray, magnitudes: np.ndarray) -> np.ndarray:
    ranks = np.zeros((len(types), _RANK_WIDTH), np.float32)
    for node_type in np.unique(types[~np.isnan(magnitudes)]):
        members = (types == node_type) & ~np.isnan(magnitudes)
        distinct, ascending = np.unique(magnitudes[members], return_inverse=True)
        descending = len(distinct) - 1 - ascending
        log_size = np.log10(1 + np.abs(magnitudes[members])).clip(max=12) / 3
        ranks[members] = np.column_stack(
            [
                (ascending - descending) / len(distinct),
                log_size,
                ascending == 0,
                ascending == 1,
                descending == 0,
                descending == 1,
            ]
        )
    return ranks


def _get_nearest_values(words: np.ndarray, node_words: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return, for each of the word indices `words`, the entry of `values` at the nearest of `node_words`."""
    if not len(values):
        return np.zeros(len(words))
    return values[((node_words[1:] + node_words[:-1]) / 2).searchsorted(words, side="right")]


class PassageFeatures:
    """The question-independent features of each word of the passage `text`."""

    def __init__(self, text: AnnotatedText) -> None:
        nodes, words = text.nodes, np.arange(len(text.word_starts))
        self.stem_ids: dict[str, int] = {}
        spellings = _extract_words(text)
        stems = map(_get_stem_prefix, spellings)
        self.stems = np.array([self.stem_ids.setdefault(stem, len(self.stem_ids)) for stem in stems])
        _, first_words, self.counts = np.unique(self.stems, return_index=True, return_counts=True)
        first_spellings = (spellings[index] for index in first_words)
        is_short = np.array([len(word.removesuffix("s")) < 4 and not word[0].isdigit() for word in first_spellings])
        self.weights = np.where(is_short, 0.25, 1.0) / self.counts
        node_words = text.node_first_words
        self.sentences = _assign_sentences(text)

        magnitudes = _compute_magnitudes(nodes)
        ranks = _compute_rank_features(nodes["types"], magnitudes)
        is_date = _is_date(nodes)
        is_amount = ~is_date & ~np.isnan(magnitudes)
        self.context_features = np.column_stack(
            [
                2 * words / len(words) - 1,
                *(_get_nearest_values(words, node_words[mask], ranks[mask, 0]) for mask in (is_date, is_amount)),
            ]
        )
        word_nodes = np.asarray(nodes["starts"].searchsorted(text.word_ends) - 1)
        # Index -1 selects the appended row of zeros.
        word_nodes[text.word_starts >= np.append(nodes["ends"], 0)[word_nodes]] = -1
        node_features = np.hstack([np.eye(len(NODE_TYPES))[nodes["types"]], ranks])
        node_features = np.vstack([node_features, np.zeros(node_features.shape[1])])
        self.word_features = np.hstack([node_features[word_nodes], self.context_features])
        self.node_words, self.node_magnitudes = node_words, _split_magnitudes_by_scale(nodes)
        self.magnitudes = np.vstack([self.node_magnitudes, np.full(3, np.nan)])[word_nodes]

    def get_stem_ids(self, question: AnnotatedText) -> np.ndarray:
        """Return the stem id of each word of `question`, or -1 if the stem is not in the passage."""
        return np.array([self.stem_ids.get(_get_stem_prefix(word), -1) for word in _extract_words(question)], int)

    def match_bigrams(self, question_stems: np.ndarray) -> np.ndarray:
        """Return a mask [words] of the passage words in a bigram that also occurs in `question_stems`."""
        base = len(self.counts) + 1
        is_match = np.isin(self.stems[:-1] * base + self.stems[1:], question_stems[:-1] * base + question_stems[1:])
        return np.append(is_match, False) | np.insert(is_match, 0, False)


def compute_decayed_sums(weights: np.ndarray, decay: float) -> list[np.ndarray]:
    """Return the sums [words] of the preceding and of the following `weights`, multiplied by `decay` per word."""
    coefficients = ([0, 1], [1, -decay])
    return [lfilter(*coefficients, weights), lfilter(*coefficients, weights[::-1])[::-1]]


def _compute_overlap_features(
    passage: PassageFeatures, question_stems: np.ndarray, question: AnnotatedText
) -> np.ndarray:
    """Return the features [passage words, _OVERLAP_WIDTH]. `question_stems` is the result of `get_stem_ids`."""
    is_in_question = np.isin(passage.stems, question_stems)
    weights = is_in_question * passage.weights[passage.stems]
    sentence_weights = np.bincount(passage.sentences, weights)
    question_positions = np.zeros(len(passage.counts) + 1)
    question_positions[question_stems] = np.linspace(0, 1, len(question_stems))
    columns = [is_in_question, weights, passage.match_bigrams(question_stems), question_positions[passage.stems]]
    columns += [(sentence_weights / max(sentence_weights.max(), 1e-6))[passage.sentences]]
    for decay in _DECAYS:
        columns += [np.log1p(2 * (1 - decay) ** 0.5 * sums) for sums in compute_decayed_sums(weights, decay)]
    magnitudes = _split_magnitudes_by_scale(question.nodes)
    low, high = (extreme.reduce(magnitudes, initial=np.nan) for extreme in (np.fmin, np.fmax))
    comparisons = (passage.magnitudes > low, passage.magnitudes < high, np.isin(passage.magnitudes, magnitudes))
    columns += [comparison.any(1) for comparison in comparisons]
    return np.column_stack(columns)


def _compute_question_features(passage: PassageFeatures, question_stems: np.ndarray) -> np.ndarray:
    """Return [question words, _QUESTION_WIDTH]: each word's context in the passage, and its offset from the mean."""
    sums = np.column_stack([np.bincount(passage.stems, column) for column in passage.context_features.T])
    weights = ((question_stems >= 0) * passage.weights[question_stems])[:, None]
    contexts = (sums / passage.counts[:, None])[question_stems]
    mean_context = (weights * contexts).sum(0) / max(weights.sum(), 1e-6)
    return np.hstack(
        [(question_stems >= 0)[:, None], weights, weights * contexts, weights * np.tanh(4 * (contexts - mean_context))]
    )


def map_tokens_to_words(text: AnnotatedText) -> np.ndarray:
    """Return the word index of each token of `text`. Punctuation maps to the preceding word."""
    return (text.word_starts.searchsorted(text.tokens.ends) - 1).clip(min=0)


def compute_token_features(group: PassageGroup, passage: PassageFeatures | None) -> np.ndarray:
    """Return the features [questions, tokens, WIDTH] of `group`. `passage` is None if the passage has no words."""
    features = np.zeros((group.size, group.length, WIDTH), np.float32)
    if not passage:
        return features
    words = map_tokens_to_words(group.passage)
    features[:, group.passage_start :, :_PASSAGE_WIDTH] = passage.word_features[words]
    for row, question in enumerate(group.questions):
        question_stems = passage.get_stem_ids(question)
        features[row, group.passage_start :, _PASSAGE_WIDTH : _PASSAGE_WIDTH + _OVERLAP_WIDTH] = (
            _compute_overlap_features(passage, question_stems, question)[words]
        )
        if len(question_stems):
            question_slice = slice(group.question_start, group.question_start + len(question.tokens.ids))
            question_features = _compute_question_features(passage, question_stems)
            features[row, question_slice, -_QUESTION_WIDTH:] = question_features[map_tokens_to_words(question)]
    return features
