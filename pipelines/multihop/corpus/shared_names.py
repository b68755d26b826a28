"""Link paragraphs that contain the same rare name. Documents need this, as few of their names are headings."""

import math
import re
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa

from graphstore.arrays import concatenate_ranges
from graphstore.format.multihop import Match, Paragraph
from graphstore.text.words import TokenizedTexts, combine_keys, find_keys, is_among
from pipelines.annotation.ner_rules import find_names

NAME_SCHEMA = pa.schema(
    {
        **dict.fromkeys(("source", "sentence", "start", "end"), pa.int32()),
        "is_certain": pa.bool_(),
        "key": pa.uint64(),
    }
)
POSTING_SCHEMA = pa.schema(map(NAME_SCHEMA.field, ("key", "source", "is_certain")))
_FIRST_LETTER = re.compile(r"[^\W\d]")


def get_max_document_frequency(paragraph_count: int) -> int:
    """Return the maximum document frequency of a rare name. The cap keeps the link count linear in the text."""
    return min(max(math.isqrt(paragraph_count), 3), 12)


def _find_name_spans(paragraph: Paragraph) -> Iterator[tuple[int, int, int, bool]]:
    """Yield `(sentence, start, end, is_certain)` for each name in `paragraph`.

    The first word of a sentence is always capitalized, so it is not certain to be a name or part of one.
    """
    # List items have no final period, and a name must not continue into the next item.
    lines = "".join(sentence[:-1] + "\n" for sentence in paragraph.sentences[:-1] if sentence)
    text, offsets, sentence = lines + paragraph.text[len(lines) :], paragraph.sentence_offsets, -1
    for name in find_names(text):
        starts_sentence = False
        while name.start >= offsets[sentence + 1]:
            sentence += 1
            starts_sentence = name.start < offsets[sentence + 1] and not _FIRST_LETTER.search(
                text, offsets[sentence], name.start
            )
        first, _, rest = text[name.start : name.end].partition(" ")
        yield sentence, name.start, name.end, not starts_sentence or bool(rest) or not first[1:].islower()
        if starts_sentence and rest:
            yield sentence, name.end - len(rest), name.end, False


def build_name_table(paragraph_ids: Sequence[int], paragraphs: Sequence[Paragraph]) -> pa.Table:
    """Return a row per name mention in `paragraphs`, with a key that ignores case, accents and punctuation."""
    rows, names = [], []
    for paragraph_id, paragraph in zip(paragraph_ids, paragraphs, strict=True):
        for sentence, start, end, is_certain in _find_name_spans(paragraph):
            rows.append((paragraph_id, sentence, start, end, is_certain))
            names.append(paragraph.text[start:end])
    words, keys = TokenizedTexts(names), np.zeros(len(names), np.uint64)
    word_positions = np.arange(len(words)) - words.text_of.searchsorted(words.text_of)
    np.add.at(keys, words.text_of, combine_keys(combine_keys(words.keys, word_positions), word_positions))
    columns = np.array(rows, np.int64).reshape(-1, 5).T
    return pa.table([*columns, keys], NAME_SCHEMA.names).cast(NAME_SCHEMA)


def _find_run_starts(*columns: np.ndarray) -> np.ndarray:
    """Return the index of the first row, and of each row that differs from its predecessor in any of `columns`."""
    is_start = np.ones(len(columns[0]), bool)
    is_start[1:] = np.logical_or.reduce([column[1:] != column[:-1] for column in columns])
    return np.flatnonzero(is_start)


def list_name_postings(names: pa.Table, paragraph_count: int) -> pa.RecordBatch:
    """Return the distinct pairs of key and paragraph in `names`, sorted, with the columns of `POSTING_SCHEMA`.

    A frequent name keeps one paragraph more than a rare one can have, which bounds the size of its partition.
    """
    sorted_names = names.select(POSTING_SCHEMA.names).sort_by([("key", "ascending"), ("source", "ascending")])
    keys, sources, is_certain = (column.to_numpy() for column in sorted_names.columns)
    starts = _find_run_starts(keys, sources)
    keys, sources, is_certain = keys[starts], sources[starts], np.logical_or.reduceat(is_certain, starts)
    is_kept = np.arange(len(keys)) - keys.searchsorted(keys) <= get_max_document_frequency(paragraph_count)
    return pa.record_batch([keys, sources, is_certain], schema=POSTING_SCHEMA).filter(is_kept)


def pair_rare_names(postings: pa.Table, paragraph_count: int) -> pa.RecordBatch:
    """Return the `key`, `source` and `target` of each ordered pair of paragraphs that share a rare name.

    `postings` has the rows of `list_name_postings` for a range of keys, from all paragraphs of the corpus.
    """
    keys, sources, is_certain = (column.to_numpy() for column in postings.sort_by("key").columns)
    starts = _find_run_starts(keys)
    frequencies = np.diff(starts, append=len(keys))
    is_rare = (frequencies <= get_max_document_frequency(paragraph_count)) & np.logical_or.reduceat(is_certain, starts)
    starts, frequencies = starts[is_rare], frequencies[is_rare]
    target_counts = np.repeat(frequencies, frequencies)
    source_rows = np.repeat(concatenate_ranges(starts, frequencies), target_counts)
    target_rows = concatenate_ranges(np.repeat(starts, frequencies), target_counts)
    pairs = pa.record_batch({"key": keys[source_rows], "source": sources[source_rows], "target": sources[target_rows]})
    return pairs.filter(source_rows != target_rows)


def link_shared_names(names: pa.Table, pairs: pa.Table, links: pa.Table) -> np.ndarray:
    """Link each mention in `names` to the targets in `pairs` of its name and paragraph, unless `links` joins them.

    The result has one row per link, with the columns of `Link`.
    """

    def combine_columns(table: pa.Table, first: str, second: str) -> np.ndarray:
        return combine_keys(table[first].to_numpy(), table[second].to_numpy())

    pairs = pairs.filter(~is_among(*(combine_columns(table, "source", "target") for table in (pairs, links))))
    order = np.argsort(pair_keys := combine_columns(pairs, "key", "source"))
    mentions, rows = find_keys(pair_keys[order], combine_columns(names, "key", "source"))
    in_text_order = np.argsort(mentions, kind="stable")
    mentions, targets = mentions[in_text_order], pairs["target"].to_numpy()[order[rows[in_text_order]]]
    # A full name precedes its suffix, so it is the one kept if a target contains both.
    _, distinct = np.unique(combine_keys(combine_columns(names, "source", "end")[mentions], targets), return_index=True)
    spans = [names[name].to_numpy()[mentions[distinct]] for name in ("source", "sentence", "start", "end")]
    return np.column_stack([*spans, targets[distinct], np.full(len(distinct), Match.SHARED_NAME)])
