"""The content of a `multihop` data set. Paragraph indices are replaced by hashes of the paragraphs."""

import functools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from graphstore.arrays import get_offsets
from graphstore.corpus.index import split_headings
from graphstore.diff.content import Collection, DatasetContent, RowHashes
from graphstore.diff.hashing import ListColumn, combine_hashes, hash_columns, hash_values
from graphstore.diff.scratch import iterate_batches, iterate_slices
from graphstore.format import multihop
from graphstore.format.parts import memory_map_table

_PARAGRAPH_FIELDS = ("source", "target", "paragraph")
"""The struct fields that hold paragraph indices."""
_REFERRING_LABELS = ("gold_paragraphs", "gold_sentences", "gold_hops", "gold_answer_spans")
_MATCH_NAMES = pa.array([match.name.lower() for match in multihop.Match])


class _RowParagraphs:
    """The hashes of `paragraphs + missed_paragraphs` of each of `rows`.

    With `titles_only`, the hashes of `paragraphs` omit their texts.
    """

    def __init__(self, rows: pa.RecordBatch, titles_only: bool = False) -> None:
        self._rows = rows
        self._retrieved, self._missed = ListColumn(rows["paragraphs"]), ListColumn(rows["missed_paragraphs"])
        retrieved_hashes = hash_values(self._retrieved.items.field("title") if titles_only else self._retrieved.items)
        self.hashes_by_row = self._retrieved.hash_unordered(retrieved_hashes)
        missed_hashes = combine_hashes(hash_values(self._missed.items))
        # The last element stands for the question.
        self._hashes = np.concatenate([retrieved_hashes, missed_hashes, np.zeros(1, np.uint64)])

    def _look_up(self, lists: ListColumn, indices: np.ndarray) -> np.ndarray:
        """Return the hash of the paragraph at each of `indices`, which has one element per item of `lists`."""
        retrieved, missed = self._retrieved, self._missed
        starts = np.where(
            indices < lists.repeat_per_item(retrieved.lengths),
            lists.repeat_per_item(retrieved.offsets[:-1]),
            lists.repeat_per_item(len(retrieved.items) + missed.offsets[:-1] - retrieved.lengths),
        )
        return self._hashes[np.where(indices == multihop.QUESTION, -1, starts + indices)]

    def hash_references(self, column: str) -> np.ndarray:
        """Hash each row of `column`, an unordered list of paragraph indices or of structs that contain them."""
        lists = ListColumn(self._rows[column])
        if not pa.types.is_struct(lists.items.type):
            return lists.hash_unordered(self._look_up(lists, lists.items.to_numpy()))
        fields = (
            self._look_up(lists, values.to_numpy()) if field.name in _PARAGRAPH_FIELDS else values.to_numpy()
            for field, values in zip(lists.items.type, lists.items.flatten(), strict=True)
        )
        return lists.hash_unordered(combine_hashes(*fields))


class MultihopContent(DatasetContent):
    def hash_rows(self, rows: pa.RecordBatch) -> RowHashes:
        paragraphs = _RowParagraphs(rows)
        return RowHashes(
            combine_hashes(paragraphs.hashes_by_row, paragraphs.hash_references("links")),
            combine_hashes(
                hash_columns(rows, "answers", "question_type", "supporting_facts"),
                *map(_RowParagraphs(rows, titles_only=True).hash_references, _REFERRING_LABELS),
            ),
            combine_hashes(*map(paragraphs.hash_references, _REFERRING_LABELS)),
        )

    def _map_table(self, table_path: str) -> pa.RecordBatch:
        self.dataset.verify_side_table(table_path)
        return memory_map_table(self.dataset.root, self.dataset.files, table_path)

    @functools.cached_property
    def _paragraphs(self) -> pa.RecordBatch:
        return self._map_table(multihop.PARAGRAPHS)

    @functools.cached_property
    def _links(self) -> pa.Array:
        return self._map_table(multihop.LINKS)["links"]

    @functools.cached_property
    def _paragraph_records(self) -> pa.RecordBatch:
        def hash_paragraphs(rows: slice) -> pa.RecordBatch:
            keys = hash_columns(self._paragraphs[rows], "title", "headings")
            contents = combine_hashes(keys, hash_columns(self._paragraphs[rows], "text", "sentence_offsets"))
            return pa.record_batch({"key": keys, "content": contents, "row": np.arange(rows.start, rows.stop)})

        return self.scratch.store_batches(map(hash_paragraphs, iterate_slices(len(self._paragraphs))))

    def _read_links(self) -> Iterator[pa.RecordBatch]:
        """A link is hashed with the titles of its ends, so that it survives an edit of their texts."""
        mentions = self._links.values
        for rows in iterate_slices(len(mentions)):
            keys = self._paragraph_records["key"].to_numpy()
            indices = np.arange(rows.start, rows.stop, dtype=(offsets := get_offsets(self._links)).dtype)
            sources = offsets.searchsorted(indices, side="right") - 1
            targets, matches = (mentions[rows].field(name).to_numpy() for name in ("target", "match"))
            contents = combine_hashes(keys[sources], keys[targets], matches)
            yield pa.record_batch({"content": contents, "source": sources, "target": targets, "match": matches})

    def _describe_paragraphs(self, indices: pa.Array) -> pa.RecordBatch:
        paragraphs = self._paragraphs.select(["title", "text", "headings"]).take(indices)
        headings = [list(filter(None, split_headings(stored))) for stored in paragraphs["headings"].to_pylist()]
        return paragraphs.set_column(2, "headings", pa.array(headings, pa.list_(pa.string())))

    def _describe_links(self, links: pa.RecordBatch) -> pa.RecordBatch:
        ends: dict[str, pa.Array] = {}
        for end in ("source", "target"):
            paragraphs = self._describe_paragraphs(links[end])
            ends |= {end: paragraphs["title"], f"{end}_headings": paragraphs["headings"]}
        return pa.record_batch(ends | {"match": _MATCH_NAMES.take(links["match"])})

    def get_sources(self) -> dict[str, Collection]:
        if not (checksums := self.list_checksums(multihop.PARAGRAPHS)):
            return {}
        return {
            "paragraphs": Collection(
                checksums,
                lambda: iterate_batches(self._paragraph_records),
                lambda records: self._describe_paragraphs(records["row"]),
            ),
            "links": Collection(
                checksums + self.list_checksums(multihop.LINKS),
                self._read_links,
                self._describe_links,
                identity_keys=(),
            ),
        }
