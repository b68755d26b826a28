"""Building the three lookup tables from names to entities: by exact spelling, by word sequence, and by word."""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.arrays import get_offsets
from graphstore.corpus.titles import list_title_variants, list_trie_entries, merge_title_tables, select_trie_entries
from graphstore.format.multihop import Match
from graphstore.format.schema import create_list_type
from graphstore.io.storage import format_json
from graphstore.kb.lookup import NameMetadata
from graphstore.text.naming import split_name_words, stem_word
from graphstore.text.words import TokenizedTexts, sort_postings
from pipelines.kb.index.sorting import argsort_rows, deduplicate_names, mark_run_starts
from pipelines.kb.names.lexicon import find_entries

MAX_DOCUMENT_FREQUENCY = 128
"""The maximum length of a word's posting list of names."""
MAX_NAME_BYTES, _MAX_LITERAL_BYTES = 300, 80
"""Longer names are found only by their exact spelling."""
UNCONDITIONAL = -1
_NAME_BATCH_SIZE = 1 << 13
_TRIE_COLUMNS = ["key", "name", "match"]
_AFFIX_LENGTH = 4
_HALF_BITS = np.uint64(32)


class Rank(IntEnum):
    """How a name relates to an entity, most reliable first."""

    ID = 0
    LABEL = 1
    ALIAS = 2
    LOCAL_NAME = 3
    DUPLICATE = 4
    """Any name of an entity that duplicates another, such as the object of `owl:sameAs`."""
    LITERAL = 5


class RankedNames(NamedTuple):
    """Parallel arrays of names and entities, all of one rank."""

    names: pa.Array
    entities: np.ndarray
    rank: Rank
    relations: np.ndarray | int = UNCONDITIONAL
    """A name with a relation counts only if that relation provides aliases, which depends on the whole KB."""


def _build_list_table(names: pa.Array, rows: np.ndarray, **columns: np.ndarray) -> pa.RecordBatch:
    """Return `names`, with a list column for each of `columns`. The sorted `rows` give the name of each value."""
    offsets = np.concatenate([[0], np.cumsum(np.bincount(rows, minlength=len(names)))])
    lists = {
        column: pa.LargeListArray.from_arrays(offsets, values, pa.large_list(create_list_type(values.type).value_field))
        for column, values in zip(columns, map(pa.array, columns.values()), strict=True)
    }
    return pa.record_batch({"name": names, **lists})


def group_names(groups: Sequence[RankedNames], duplicates: Sequence[int] | np.ndarray = ()) -> pa.RecordBatch:
    """Return each distinct `name` of `groups`, unsorted, with the lists of its `entities`, `ranks` and `relations`.

    The names of the entities in `duplicates` are demoted to `Rank.DUPLICATE`.
    """
    names = pa.concat_arrays([group.names for group in groups]).dictionary_encode()
    rows = names.indices.to_numpy()
    order = argsort_rows(rows)
    entities, ranks, relations = (
        np.concatenate([np.broadcast_to(group[field], len(group.names)) for group in groups], dtype=dtype)[order]
        for field, dtype in enumerate((np.int32, np.int8, np.int32), 1)
    )
    ranks[np.isin(entities, duplicates) & (ranks != Rank.LITERAL)] = Rank.DUPLICATE
    return _build_list_table(names.dictionary, rows[order], entities=entities, ranks=ranks, relations=relations)


def _merge_sorted_names(ids: pa.Array, others: pa.Array) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """Return the sorted union of the sorted distinct `ids` and `others`, and the row in it of each of both."""
    positions = pc.search_sorted(ids, others).to_numpy().astype(np.int64)
    is_new = positions == len(ids)
    is_new[~is_new] = np.asarray(pc.not_equal(ids.take(positions[~is_new]), others.filter(~is_new)))
    other_rows = positions + np.cumsum(is_new) - is_new
    sources = np.full(len(ids) + is_new.sum(), -1)
    sources[other_rows[is_new]] = len(ids) + np.flatnonzero(is_new)
    id_rows = np.flatnonzero(sources < 0)
    sources[id_rows] = np.arange(len(ids))
    return pa.concat_arrays([ids, others]).take(sources), id_rows, other_rows


def build_name_table(
    ids: pa.Array, id_entities: np.ndarray, extra_names: pa.Table, alias_relations: Sequence[int] = ()
) -> pa.RecordBatch:
    """Build a table with one row per name, sorted, that lists its distinct candidate entities by rank.

    Args:
        ids: The sorted ids of all entities, or those in one range of names.
        id_entities: The entity of each id.
        extra_names: Rows from `group_names` with the other names in that range.
        alias_relations: The relations that provide aliases.
    """
    entities, ranks = id_entities.astype(np.int32), np.full(len(ids), Rank.ID, np.int8)
    if not len(extra_names):
        return _build_list_table(ids, np.arange(len(ids)), entities=entities, ranks=ranks)
    extra_entities, extra_ranks, relations = (pc.list_flatten(column).to_numpy() for column in extra_names.columns[1:])
    is_kept = np.isin(relations, [UNCONDITIONAL, *alias_relations])
    parents = pc.list_parent_indices(extra_names["ranks"]).to_numpy()[is_kept]
    is_used = np.bincount(parents, minlength=len(extra_names)) > 0
    distinct, inverse = deduplicate_names(extra_names["name"].filter(is_used))
    names, id_rows, distinct_rows = _merge_sorted_names(ids, distinct)
    rows = np.concatenate([id_rows, distinct_rows[inverse][np.cumsum(is_used)[parents] - 1]], dtype=np.int32)
    entities, ranks = np.append(entities, extra_entities[is_kept]), np.append(ranks, extra_ranks[is_kept])
    order = argsort_rows(rows, entities, ranks)
    order = order[mark_run_starts(order, rows, entities)]
    order = order[argsort_rows(rows[order], ranks[order])]
    return _build_list_table(names, rows[order], entities=entities[order], ranks=ranks[order])


def extract_schema_stems(relation_labels: Iterable[str], class_labels: Iterable[str]) -> list[str]:
    """Return the word stems by which a question refers to relations and classes, as opposed to entities."""
    words = {word for label in relation_labels for word in split_name_words(label)}
    phrases = {phrase for word in words for entry in find_entries(word) for part in entry for phrase in part}
    return sorted({stem_word(word) for text in (*words, *phrases, *class_labels) for word in split_name_words(text)})


def set_schema_metadata(names: pa.RecordBatch, metadata: NameMetadata) -> pa.RecordBatch:
    return names.replace_schema_metadata({"notes": format_json(metadata)})


def compute_word_keys(words: TokenizedTexts, indices: np.ndarray, use_suffix: bool = False) -> np.ndarray:
    """Return a 64-bit key for each of `words` at `indices`.

    The upper half hashes the prefix, or the suffix if `use_suffix` is set, so that misspellings sort near the word.
    """
    affix_keys, is_long = words.keys[indices], words.lengths[indices] > _AFFIX_LENGTH
    affix_keys[is_long] = words.compute_affix_keys(indices[is_long], _AFFIX_LENGTH, use_suffix)
    return (~affix_keys if use_suffix else affix_keys) >> _HALF_BITS << _HALF_BITS | words.keys[indices] >> _HALF_BITS


def _list_word_entries(words: TokenizedTexts, rows: np.ndarray, is_indexed: np.ndarray) -> Iterator[list[np.ndarray]]:
    """Yield the keys and postings of `words`. `rows` and the mask `is_indexed` have an element for each name."""
    # Single-word names are also indexed by suffix, so that a misspelled prefix still matches.
    is_single = is_indexed & (np.bincount(words.text_of, minlength=len(rows)) == 1)
    for mask, use_suffix in ((is_indexed, False), (is_single, True)):
        indices = np.flatnonzero(mask[words.text_of])
        yield [compute_word_keys(words, indices, use_suffix), rows[words.text_of[indices]]]


def _list_variant_entries(names: pa.Array, rows: np.ndarray) -> Iterator[list[np.ndarray]]:
    indices = np.flatnonzero(pc.match_substring_regex(names, "[)&]"))
    variants = list(map(list_title_variants, names.take(indices).to_pylist()))
    if texts := [text for name_variants in variants for text in name_variants]:
        yield list_trie_entries(TokenizedTexts(texts), np.repeat(rows[indices], list(map(len, variants))), Match.NAME)


def _select_postings(keys: np.ndarray, rows: np.ndarray) -> pa.RecordBatch:
    keys, rows = sort_postings(keys, rows)
    keep = np.ones(len(keys), bool)
    keep[MAX_DOCUMENT_FREQUENCY:] = keys[MAX_DOCUMENT_FREQUENCY:] != keys[:-MAX_DOCUMENT_FREQUENCY]
    return pa.record_batch({"key": keys[keep], "name": rows[keep].astype(np.int32)})


class LinkingTables(NamedTuple):
    """The trie of the names that may occur in a question, and their word index. Both give rows of the name table."""

    trie: pa.RecordBatch
    words: pa.RecordBatch


def index_names(names: pa.Array, rows: np.ndarray, is_literal: np.ndarray) -> LinkingTables:
    """Build the linking tables of `names` at the sorted `rows`. Those that `is_literal` marks are only in the trie."""
    trie_entries: list[list[np.ndarray]] = []
    word_entries: list[list[np.ndarray]] = []
    for start in range(0, max(len(rows), 1), _NAME_BATCH_SIZE):
        batch_rows = rows[start : start + _NAME_BATCH_SIZE].astype(np.int32)
        words = TokenizedTexts(batch := names.take(batch_rows))
        trie_entries += [list_trie_entries(words, batch_rows, Match.TITLE), *_list_variant_entries(batch, batch_rows)]
        word_entries += _list_word_entries(words, batch_rows, ~is_literal[batch_rows])
    trie = select_trie_entries(*map(np.concatenate, zip(*trie_entries, strict=True)))
    words_table = _select_postings(*map(np.concatenate, zip(*word_entries, strict=True)))
    return LinkingTables(trie.rename_columns(_TRIE_COLUMNS), words_table)


def build_linking_tables(names: pa.RecordBatch, is_opaque_id: np.ndarray) -> LinkingTables:
    """Build the linking tables of `names`, which are consecutive rows of a name table.

    `is_opaque_id` marks, of the ids among them, those that questions do not contain.
    """
    ranks = names["ranks"].values.to_numpy()[get_offsets(names["ranks"])[:-1]]
    is_literal = ranks == Rank.LITERAL
    is_linkable = pc.binary_length(names["name"]).to_numpy() <= np.where(is_literal, _MAX_LITERAL_BYTES, MAX_NAME_BYTES)
    is_linkable[ranks == Rank.ID] &= ~is_opaque_id
    return index_names(names["name"], np.flatnonzero(is_linkable), is_literal)


def merge_linking_tables(tables: Sequence[LinkingTables], first_rows: Sequence[int]) -> LinkingTables:
    """Merge `tables`, or one range of their keys. Each is of the rows of the name table from its `first_rows` on."""
    if len(tables) == 1 and not first_rows[0]:
        return tables[0]
    tries, word_tables = zip(*tables, strict=True)
    keys, rows = (column.to_numpy() for column in pa.Table.from_batches(word_tables).columns)
    words = _select_postings(keys, rows + np.repeat(first_rows, list(map(len, word_tables))))
    return LinkingTables(merge_title_tables(tries, first_rows).rename_columns(_TRIE_COLUMNS), words)
