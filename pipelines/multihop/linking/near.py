"""Find approximate mentions of titles: short forms and spelling variants."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import Indel, Levenshtein
from rapidfuzz.process import cpdist

from graphstore.corpus.titles import MAX_PARAGRAPHS_PER_NAME, TitleMatches, strip_title_qualifier
from graphstore.format.multihop import Match
from graphstore.text.words import TokenizedTexts, combine_keys, find_keys, is_among
from pipelines.multihop.linking.mentions import SourceTexts, is_stop_word

# Tuned on HotpotQA's train questions; `benchmarks/multihop_linking.py` measures the effect of a change.
AFFIX_LENGTH = 4
"""Two spellings of a word must share a prefix or a suffix of this length."""
MIN_SIMILARITY = 0.7
"""The minimum normalized Indel similarity of two spellings with a common prefix."""
MIN_SUFFIX_MATCH_LENGTH = 7
"""Many unrelated words share a suffix, so such spellings must have this length and an edit distance of 1."""
MAX_GAP_CHARACTERS = 10
"""The maximum gap between two words of one mention. It allows "of the" or a middle name."""
LOWER_CASE_WEIGHT = 0.6
MIN_STRENGTH = 0.12


def _find_unsorted_keys(unsorted_keys: np.ndarray, query_keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Like `find_keys`, for `unsorted_keys`. A key that occurs over `MAX_PARAGRAPHS_PER_NAME` times is ignored."""
    order = np.argsort(unsorted_keys, kind="stable")
    keys = unsorted_keys[order]
    is_selective = keys.searchsorted(keys, "right") - keys.searchsorted(keys) <= MAX_PARAGRAPHS_PER_NAME
    query_indices, rows = find_keys(keys[is_selective], query_keys)
    return query_indices, order[is_selective][rows]


def _find_unique_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the index of one occurrence of each distinct pair of `first` and `second`, sorted by pair."""
    return np.unique(first.astype(np.int64) << 32 | second, return_index=True)[1]


class _Terms:
    """The content words of `titles`. A term is one such word within one scope."""

    def __init__(self, titles: Sequence[str], scopes: np.ndarray) -> None:
        self.words = words = TokenizedTexts([strip_title_qualifier(title) for title in titles])
        content_indices = np.flatnonzero(~is_stop_word(words.keys))
        keys = combine_keys(scopes[words.text_of[content_indices]], words.keys[content_indices])
        self.keys, first_indices, terms = np.unique(keys, return_index=True, return_inverse=True)
        self.term_words = content_indices[first_indices]
        self.scopes = scopes[words.text_of[self.term_words]]
        unique_indices = _find_unique_pairs(terms, words.text_of[content_indices])
        self.title_terms, self.titles = terms[unique_indices], words.text_of[content_indices[unique_indices]]

    def find_variants(self, text: TokenizedTexts, scopes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `(word_indices, term_ids)` of the words of `text` that equal a term or are a variant of it.

        Only words that share a prefix or a suffix with a term are compared with it.
        """
        matches = [find_keys(self.keys, combine_keys(scopes, text.keys))]
        is_alphabetic = np.array([word.isalpha() for word in self.words.get_spellings(self.term_words)], bool)
        for is_suffix, min_length in ((False, AFFIX_LENGTH), (True, MIN_SUFFIX_MATCH_LENGTH)):
            terms = np.flatnonzero(is_alphabetic & (self.words.lengths[self.term_words] >= min_length))
            word_indices = np.flatnonzero(text.lengths >= max(min_length - 1, AFFIX_LENGTH))
            text_rows, term_rows = _find_unsorted_keys(
                combine_keys(
                    self.scopes[terms], self.words.compute_affix_keys(self.term_words[terms], AFFIX_LENGTH, is_suffix)
                ),
                combine_keys(scopes[word_indices], text.compute_affix_keys(word_indices, AFFIX_LENGTH, is_suffix)),
            )
            is_different = text.keys[word_indices[text_rows]] != self.words.keys[self.term_words[terms[term_rows]]]
            word_indices, terms = word_indices[text_rows[is_different]], terms[term_rows[is_different]]
            spellings = text.get_spellings(word_indices), self.words.get_spellings(self.term_words[terms])
            if is_suffix:
                is_similar = cpdist(*spellings, scorer=Levenshtein.distance, score_cutoff=1) <= 1
            else:
                is_similar = cpdist(*spellings, scorer=Indel.normalized_similarity, dtype=np.float64) >= MIN_SIMILARITY
            matches.append((word_indices[is_similar], terms[is_similar]))
        word_indices, terms = map(np.concatenate, zip(*matches, strict=True))
        return word_indices, terms


def find_near_mentions(
    sources: SourceTexts, titles: Sequence[str], scopes: np.ndarray, exact: TitleMatches
) -> TitleMatches:
    """Find runs of a title's words with enough of its weight, in sentences with no `exact` mention of it.

    A term's weight is 1 / its document frequency: among towns of Nevada, "Elko" identifies one and "Nevada" none.
    `sources` has the paragraphs of `titles` and then the questions, and `scopes` has one entry per source.
    """
    text, terms = sources.words, _Terms(titles, scopes)
    word_indices, term_ids = terms.find_variants(text, scopes[text.text_of])

    posting_terms = np.concatenate([term_ids, terms.title_terms])
    postings = np.concatenate([text.text_of[word_indices], terms.titles])
    unique_indices = _find_unique_pairs(posting_terms, postings)
    weights = 1 / np.bincount(posting_terms[unique_indices], postings[unique_indices] < len(titles))

    # From here on, an entry pairs a word of the text with a title that contains it, sorted by title and then word.
    query_indices, rows = _find_unsorted_keys(terms.title_terms.astype(np.uint64), term_ids.astype(np.uint64))
    word_indices, term_ids, targets = word_indices[query_indices], term_ids[query_indices], terms.titles[rows]
    exact_keys = combine_keys(sources.sentence_of[exact.start_indices], exact.targets)
    order = np.flatnonzero(targets != text.text_of[word_indices])
    order = order[~is_among(combine_keys(sources.sentence_of[word_indices[order]], targets[order]), exact_keys)]
    order = order[np.argsort(targets[order] << 32 | word_indices[order])]
    word_indices, term_ids, targets = word_indices[order], term_ids[order], targets[order]
    if not len(word_indices):
        return TitleMatches.concatenate([])
    is_boundary = (np.diff(targets) != 0) | (np.diff(sources.sentence_of[word_indices]) != 0)
    starts_phrase = np.append(
        True, is_boundary | (text.starts[word_indices[1:]] - text.ends[word_indices[:-1]] > MAX_GAP_CHARACTERS)
    )
    phrases, starts = np.cumsum(starts_phrase) - 1, np.flatnonzero(starts_phrase)
    start_indices, end_indices, targets = (
        word_indices[starts],
        np.maximum.reduceat(word_indices, starts),
        targets[starts],
    )

    unique_indices = _find_unique_pairs(phrases, term_ids)
    term_counts = np.bincount(phrases[unique_indices])
    title_weights = np.bincount(terms.titles, weights[terms.title_terms])
    weight_fractions = np.bincount(phrases[unique_indices], weights[term_ids[unique_indices]]) / title_weights[targets]
    strengths = weight_fractions * np.sqrt(np.maximum.reduceat(weights[term_ids], starts))
    is_lower_case = np.logical_and.reduceat(sources.is_lower_case(word_indices), starts)
    strengths[is_lower_case] *= LOWER_CASE_WEIGHT * (term_counts[is_lower_case] > 1)
    more_than_initials = np.maximum.reduceat(text.lengths[word_indices], starts) > 2
    inside_exact = (
        end_indices <= np.append(-1, exact.end_indices)[exact.start_indices.searchsorted(start_indices, "right")]
    )
    matches = np.where(term_counts == np.bincount(terms.titles)[targets], Match.SPELLING, Match.SHORT_FORM)
    # Rounded, so that floating-point summation order cannot change the result.
    is_strong = strengths.round(9) >= MIN_STRENGTH
    return TitleMatches(start_indices, end_indices, targets, matches).filter_by_mask(
        is_strong & more_than_initials & ~inside_exact
    )
