"""The index of titles and their aliases: a word trie, flattened into arrays so that it can be memory-mapped."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphstore.arrays import concatenate_ranges
from graphstore.format.multihop import Match
from graphstore.text.words import TokenizedTexts, combine_keys, find_key_ranges, sort_postings, unescape_html

MAX_PARAGRAPHS_PER_NAME = 32
"""The maximum number of paragraphs per name, which keeps the link count linear in the text length."""
_MAX_SHORT_NAME_WORDS = 4
"""Names up to this length are always reported, as fallbacks if the longest is rejected for having only common words."""
_TITLE_BATCH_SIZE = 1 << 13
_QUALIFIER = re.compile(r"(?<=\S) ?\([^()]*\)\s*$")
_PREFIX_ONLY = -1


def strip_title_qualifier(title: str) -> str:
    """Remove a trailing "(...)" from `title` and decode its HTML entities: "A &amp; B (inn)" becomes "A & B"."""
    return unescape_html(_QUALIFIER.sub("", title) if ")" in title else title).strip()


def list_title_variants(title: str) -> list[str]:
    """Return the other names that `title` implies. Only a title that contains ")" or "&" has any."""
    plain_title = strip_title_qualifier(title)
    variants = [plain_title] if plain_title != title else []
    return [*variants, plain_title.replace("&", " and ")] if "&" in plain_title else variants


def list_trie_entries(
    words: TokenizedTexts, paragraph_ids: np.ndarray, match: Match, scopes: np.ndarray | None = None
) -> list[np.ndarray]:
    """Return the arrays of keys, paragraph ids and match types of each name and of each of its word prefixes.

    Args:
        words: The tokenized names.
        paragraph_ids: The paragraph of each name.
        match: The match type of all names.
        scopes: The scope of each paragraph, as in `build_title_table`.
    """
    targets = paragraph_ids.astype(np.int32).take(words.text_of)
    is_last = np.diff(words.text_of, append=-1) != 0
    keys = words.keys.copy() if scopes is None else combine_keys(scopes[targets], words.keys)  # Scope 0 adds nothing.
    word_indices = np.flatnonzero(np.roll(is_last, 1))
    while len(word_indices := word_indices[~is_last[word_indices]] + 1):
        keys[word_indices] = combine_keys(keys[word_indices - 1], words.keys[word_indices])
    return [keys, np.where(is_last, targets, _PREFIX_ONLY), np.where(is_last, np.int8(match), _PREFIX_ONLY)]


def select_trie_entries(keys: np.ndarray, paragraphs: np.ndarray, matches: np.ndarray) -> pa.RecordBatch:
    """Sort trie entries, without duplicates, and keep the best `MAX_PARAGRAPHS_PER_NAME` paragraphs of each key."""
    keys, values = sort_postings(keys, (paragraphs + np.int64(1)) << 3 | matches + 1)
    is_distinct = np.ones(len(keys), bool)
    is_distinct[1:] = (keys[1:] != keys[:-1]) | (values[1:] ^ values[:-1] > 7)
    keys, values = keys[is_distinct], values[is_distinct]
    has_equal_neighbour = np.zeros(len(keys), bool)
    has_equal_neighbour[1:] = keys[1:] == keys[:-1]
    shared = np.flatnonzero(has_equal_neighbour | np.roll(has_equal_neighbour, -1))
    values = (values & 7) << 31 | values >> 3
    values[shared] = sort_postings(keys[shared], values[shared])[1]
    keep, limit = np.ones(len(keys), bool), MAX_PARAGRAPHS_PER_NAME
    keep[limit:] = (keys[limit:] != keys[:-limit]) | (values[:-limit] == 0)  # The prefix entry does not count.
    keys, values = keys[keep], values[keep]
    paragraphs, matches = (values & 2**31 - 1).astype(np.int32) - 1, (values >> 31).astype(np.int8) - 1
    return pa.record_batch({"key": keys, "paragraph": paragraphs, "match": matches})


def _build_trie_entries(
    titles: Sequence[str], aliases: Sequence[Sequence[str]], first_id: int, scopes: np.ndarray | None
) -> Iterator[list[np.ndarray]]:
    yield list_trie_entries(TokenizedTexts(titles), np.arange(len(titles)) + first_id, Match.TITLE, scopes)
    alternatives = [
        (variant, index)
        for index, title in enumerate(titles, first_id)
        if ")" in title or "&" in title
        for variant in list_title_variants(title)
    ]
    alternatives += [(alias, index) for index, title_aliases in enumerate(aliases, first_id) for alias in title_aliases]
    if alternatives:
        names, paragraph_ids = zip(*alternatives, strict=True)
        yield list_trie_entries(TokenizedTexts(names), np.array(paragraph_ids), Match.NAME, scopes)


def build_title_table(
    titles: Sequence[str], scopes: np.ndarray | None = None, aliases: Sequence[Sequence[str]] = ()
) -> pa.RecordBatch:
    """Build the table of a `TitleIndex`, sorted by key and then by decreasing match confidence.

    Args:
        titles: The title of each paragraph, by paragraph id.
        scopes: An integer per title. A title matches only words with the same scope; by default all are 0.
        aliases: The alternative names of each title, or an empty sequence if no title has any.
    """
    batches = [slice(start, start + _TITLE_BATCH_SIZE) for start in range(0, max(len(titles), 1), _TITLE_BATCH_SIZE)]
    entries = (
        columns
        for batch in batches
        for columns in _build_trie_entries(titles[batch], aliases[batch], batch.start, scopes)
    )
    return select_trie_entries(*map(np.concatenate, zip(*entries, strict=True)))


def merge_title_tables(tables: Sequence[pa.RecordBatch], first_ids: Sequence[int]) -> pa.RecordBatch:
    """Return the table that `build_title_table` builds from the titles of all `tables`.

    Rows with different keys are independent, so `tables` may also be restricted to one range of keys.

    Args:
        tables: Results of `build_title_table`, at least one.
        first_ids: The amount to add to the paragraph ids of each table.
    """
    keys, paragraphs, matches = (column.to_numpy() for column in pa.Table.from_batches(tables).columns)
    id_offsets = np.repeat(np.array(first_ids, np.int32), list(map(len, tables)))
    return select_trie_entries(keys, np.where(paragraphs == _PREFIX_ONLY, paragraphs, paragraphs + id_offsets), matches)


class TitleMatches(NamedTuple):
    """Word spans that match a name. Each array has shape [match_count].

    `start_indices` and `end_indices` are inclusive word indices, `targets` paragraph ids, and `matches` are `Match`es.
    """

    start_indices: np.ndarray
    end_indices: np.ndarray
    targets: np.ndarray
    matches: np.ndarray

    def filter_by_mask(self, mask: np.ndarray) -> TitleMatches:
        return TitleMatches(*(column[mask] for column in self))

    @classmethod
    def concatenate(cls, parts: Sequence[TitleMatches]) -> TitleMatches:
        return cls(*(np.concatenate([np.zeros(0, np.int64), *(part[index] for part in parts)]) for index in range(4)))


class TitleIndex:
    def __init__(self, table: pa.RecordBatch) -> None:
        self._keys, self._paragraphs, self._matches = (column.to_numpy() for column in table.columns)

    def scan(self, words: TokenizedTexts, part_indices: np.ndarray, scopes: np.ndarray | None = None) -> TitleMatches:
        """Find the spans of `words` that are names. All candidate spans are extended together, one word per step.

        Of the long names that start at one word, only the longest is kept, so nested titles add no cost.

        Args:
            words: The tokenized texts.
            part_indices: The part, such as the sentence, of each word. A span lies within one part.
            scopes: The scope of each word, as in `build_title_table`.
        """
        short_matches = []
        longest_matches = np.zeros((4, len(words)), np.int64)
        start_indices, length = np.arange(len(words)), 1
        keys = combine_keys(np.zeros(len(words), np.int32) if scopes is None else scopes, words.keys)
        part_indices = np.append(part_indices, -1)
        while len(start_indices):
            query_indices, rows, counts = find_key_ranges(self._keys, keys)
            start_indices, is_prefix = start_indices[query_indices], self._paragraphs[rows] == _PREFIX_ONLY
            name_matches = np.stack([start_indices, start_indices + length - 1, rows + is_prefix, counts - is_prefix])
            name_matches = name_matches[:, counts > is_prefix]
            if length <= _MAX_SHORT_NAME_WORDS:
                short_matches.append(name_matches)
            else:
                longest_matches[:, name_matches[0]] = name_matches
            is_prefix &= part_indices[start_indices] == part_indices[start_indices + length]
            start_indices = start_indices[is_prefix]
            keys, length = combine_keys(keys[query_indices[is_prefix]], words.keys[start_indices + length]), length + 1
        start_indices, end_indices, rows, counts = np.concatenate(
            [*short_matches, longest_matches[:, longest_matches[3] > 0]], axis=1
        )
        rows = concatenate_ranges(rows, counts)
        targets, matches = (column[rows].astype(np.int64) for column in (self._paragraphs, self._matches))
        return TitleMatches(np.repeat(start_indices, counts), np.repeat(end_indices, counts), targets, matches)

    def match_names(self, names: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """Return `(name_indices, paragraph_ids)` of the matches of `names`, ignoring case, accents and punctuation."""
        words = TokenizedTexts(names)
        hits = self.scan(words, words.text_of)
        name_indices = words.text_of[hits.start_indices]
        is_full_match = hits.end_indices - hits.start_indices + 1 == np.bincount(words.text_of)[name_indices]
        return name_indices[is_full_match], hits.targets[is_full_match]

    def look_up(self, names: Sequence[str]) -> list[list[int]]:
        """Return the paragraph ids that `match_names` finds for each of `names`, best match first."""
        results: list[list[int]] = [[] for _ in names]
        for name_index, target in np.column_stack(self.match_names(names)).tolist():
            results[name_index].append(target)
        return results
