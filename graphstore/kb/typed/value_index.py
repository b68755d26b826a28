"""An in-memory index of the labels and text values of a typed KB, by whole text and by word."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.kb.programs.language import TEXT_KINDS
from graphstore.kb.typed.database import Database
from graphstore.text.words import TokenizedTexts, sort_postings

MAX_VALUE_LENGTH = 300
"""URLs and values with more characters are not indexed."""
_MAX_POSTINGS = 5_000
_CHUNK_SIZE = 50_000
_AFFIX_LENGTH = 2


class ValueIndex:
    """An entry is a distinct text of one domain. `domains` and `word_counts` have shape [entry_count]."""

    def __init__(self, database: Database) -> None:
        domains = [index for index, domain in enumerate(database.schema.domains) if domain.kind in TEXT_KINDS]
        columns = []
        for domain in domains:
            values = database.get_values(domain).cast(pa.large_string())
            values = values.filter(pc.less_equal(pc.utf8_length(values), MAX_VALUE_LENGTH))
            values = values.filter(pc.invert(pc.match_substring_regex(values, "^https?://")))
            columns.append(values.unique() if database.schema.is_class(domain) else values)
        self.texts = pa.chunked_array(columns, pa.large_string()).combine_chunks()
        self.domains = np.repeat(np.array(domains, np.int32), [len(column) for column in columns])
        text_keys, word_keys, word_entries, spellings = [], [], [], set[str]()
        for offset in range(0, len(self.texts) or 1, _CHUNK_SIZE):
            words = TokenizedTexts(self.texts[offset : offset + _CHUNK_SIZE])
            text_keys.append(words.compute_text_keys())
            word_keys.append(words.keys)
            word_entries.append(words.text_of + offset)
            candidates = np.flatnonzero(np.strings.isalpha(words.characters[words.ends - 1]))
            candidates = candidates[np.unique(words.keys[candidates], return_index=True)[1]]
            spellings.update(filter(str.isalpha, words.get_spellings(candidates)))
        self.word_counts = np.bincount(np.concatenate(word_entries), minlength=len(self.texts))
        self._text_keys, self._text_entries = sort_postings(np.concatenate(text_keys), np.arange(len(self.texts)))
        self._word_keys, self._word_entries = sort_postings(np.concatenate(word_keys), np.concatenate(word_entries))
        self._words_by_prefix: dict[str, list[str]] = {}
        self._words_by_suffix: dict[tuple[str, int], list[str]] = {}
        for word in sorted(spellings):
            self._words_by_prefix.setdefault(word[:_AFFIX_LENGTH], []).append(word)
            self._words_by_suffix.setdefault((word[-_AFFIX_LENGTH:], len(word)), []).append(word)

    def find_texts(self, keys: np.ndarray) -> list[list[int]]:
        """Return the entries whose `compute_text_keys` is each of `keys`."""
        ranges = zip(*(self._text_keys.searchsorted(keys, side).tolist() for side in ("left", "right")), strict=True)
        return [self._text_entries[low:high].tolist() if high > low else [] for low, high in ranges]

    def get_postings(self, words: list[str]) -> list[np.ndarray]:
        """Return the ascending entries that contain each of the folded `words`."""
        keys = TokenizedTexts(words).compute_text_keys()
        ranges = zip(*(self._word_keys.searchsorted(keys, side).tolist() for side in ("left", "right")), strict=True)
        return [self._word_entries[low:high] for low, high in ranges]

    def get_words_with_prefix(self, word: str) -> list[str]:
        """Return the sorted alphabetic words that start like `word`."""
        return self._words_by_prefix.get(word[:_AFFIX_LENGTH], [])

    def get_words_with_suffix(self, word: str, length: int) -> list[str]:
        """Return the alphabetic words of `length` letters that end like `word`."""
        return self._words_by_suffix.get((word[-_AFFIX_LENGTH:], length), [])


def intersect_postings(postings: list[np.ndarray]) -> np.ndarray:
    """Return the distinct entries that all `postings` hold, among the first `_MAX_POSTINGS` of the shortest."""
    shortest, *others = sorted(postings, key=len)
    entries = np.unique(shortest[:_MAX_POSTINGS])
    for other in others:
        entries = entries[other.take(other.searchsorted(entries), mode="clip") == entries]
    return entries
