"""The memory-mapped corpus of a `multihop` data set. Paragraph ids follow the sort order of the titles."""

import bisect
import html
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa

from graphstore.arrays import concatenate_ranges, get_offsets
from graphstore.corpus.titles import TitleIndex
from graphstore.format import multihop
from graphstore.format.dataset import Dataset
from graphstore.format.parts import list_parts, memory_map_table
from graphstore.io.storage import FileEntry, StoragePath
from graphstore.text.words import unescape_html

type ParagraphIds = Sequence[int] | np.ndarray


class ParagraphSource(NamedTuple):
    """The location of a paragraph in the input."""

    file: str
    """The path relative to the input directory, or else the base name."""
    line: int
    """The line number, or the row number in Parquet, the paragraph number in DOCX, or the line of a PDF page."""
    headings: Sequence[str]
    """The document headings above the paragraph's title, outermost first."""
    page: int | None = None
    """The page number in a PDF file."""


def split_headings(stored: str | None) -> Sequence[str]:
    """Split `stored`, a value of the `headings` column. The first item is the directory if it ends with "/"."""
    return stored.split("\n") if stored else ()


def remove_directory(headings: Sequence[str]) -> Sequence[str]:
    return headings[1:] if headings and headings[0].endswith("/") else headings


class Corpus:
    def __init__(self, root: StoragePath, files: Mapping[str, FileEntry]) -> None:
        self.table = memory_map_table(root, files, multihop.PARAGRAPHS)
        self.index = TitleIndex(memory_map_table(root, files, multihop.TITLES))
        self._sources = memory_map_table(root, files, multihop.SOURCES)

    @classmethod
    def from_dataset(cls, dataset: Dataset) -> Self | None:
        """Verify and map the corpus of `dataset`. Return None if it was built without one."""
        if not list_parts(dataset.files, multihop.PARAGRAPHS):
            return None
        with dataset.guard_reads():
            for path in (multihop.PARAGRAPHS, multihop.TITLES, multihop.SOURCES):
                dataset.verify_side_table(path)
            return cls(dataset.root, dataset.files)

    def __len__(self) -> int:
        return self.table.num_rows

    def get_paragraphs(self, paragraph_ids: ParagraphIds) -> list[multihop.Paragraph]:
        columns = self.table.select(multihop.Paragraph._fields).take(pa.array(paragraph_ids, pa.int32())).columns
        return list(map(multihop.Paragraph, *(column.to_pylist() for column in columns), strict=True))

    def get_headings(self, paragraph_ids: ParagraphIds) -> list[Sequence[str]]:
        """Return what precedes each title: the directory, such as "teams/north/", and the outer headings."""
        return list(map(split_headings, self.table["headings"].take(pa.array(paragraph_ids, pa.int32())).to_pylist()))

    def get_sources(self, paragraph_ids: Sequence[int]) -> list[ParagraphSource]:
        """Return the input locations of `paragraph_ids`, such as the `origins` of a row."""
        rows = self._sources.take(pa.array(paragraph_ids, pa.int32())).to_pylist()
        return [
            ParagraphSource(headings=remove_directory(headings), **row)
            for row, headings in zip(rows, self.get_headings(paragraph_ids), strict=True)
        ]

    def find_title(self, title: str) -> range:
        """Return the ids of the paragraphs with exactly `title`, or else with its HTML entities decoded or encoded."""
        titles, to_string = self.table["title"], pa.LargeStringScalar.as_py
        for spelling in (title, unescape_html(title), html.escape(title, quote=False)):
            start = bisect.bisect_left(titles, spelling, key=to_string)
            if start < len(titles) and to_string(titles[start]) == spelling:
                return range(start, bisect.bisect_right(titles, spelling, start, key=to_string))
        return range(0)


class CorpusLinks:
    def __init__(self, root: StoragePath, files: Mapping[str, FileEntry]) -> None:
        links = memory_map_table(root, files, multihop.LINKS)["links"]
        self._offsets = get_offsets(links)
        self._columns = [links.values.field(field.name).to_numpy() for field in multihop.MENTION]

    def get_outgoing_links(self, paragraph_ids: ParagraphIds) -> np.ndarray:
        """Return the links from `paragraph_ids`, with shape [link_count, 6] and the columns of `Link`.

        A source is an index into `paragraph_ids`, and a target is a paragraph id.
        """
        ids = np.array(paragraph_ids, int)
        link_counts = self._offsets[ids + 1] - self._offsets[ids]
        rows = concatenate_ranges(self._offsets[ids], link_counts)
        return np.column_stack(
            [np.repeat(np.arange(len(link_counts)), link_counts), *(column[rows] for column in self._columns)]
        )

    def get_links_between(self, paragraph_ids: Sequence[int]) -> list[multihop.Link]:
        """Return the sorted links among `paragraph_ids`. Sources and targets are indices into that list."""
        index_by_id = {paragraph_id: index for index, paragraph_id in enumerate(paragraph_ids)}
        return sorted(
            multihop.Link(source, sentence, start, end, index_by_id[target], match)
            for source, sentence, start, end, target, match in self.get_outgoing_links(paragraph_ids).tolist()
            if target in index_by_id
        )
