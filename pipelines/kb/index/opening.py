"""Opening a data set's KB side tables."""

from typing import NamedTuple

import pyarrow as pa

from graphstore.format import kb
from graphstore.format.parts import FilesByPath, memory_map_table, read_parquet_parts
from graphstore.io.storage import StoragePath
from graphstore.kb.extraction import Adjacency
from graphstore.kb.lookup import NameIndex
from pipelines.kb.topics.linking import Linker


class KbIndex(NamedTuple):
    adjacency: Adjacency
    names: NameIndex
    linker: Linker


def open_index(root: StoragePath, files: FilesByPath) -> KbIndex:
    """Memory-map the index of the data set at `root`. `files` are its manifest entries."""
    adjacency_table, name_table, trie, word_table = (
        memory_map_table(root, files, path) for path in (kb.ADJACENCY, kb.NAMES, kb.NAME_TRIE, kb.NAME_WORDS)
    )
    adjacency, names = Adjacency(adjacency_table), NameIndex(name_table)
    return KbIndex(adjacency, names, Linker(adjacency, names, trie, word_table))


def read_side_column(root: StoragePath, files: FilesByPath, path: str, column: str) -> pa.Array:
    """Read one `column` of the Parquet side table `path` under `root`."""
    return pa.concat_tables(read_parquet_parts(root, files, path, [column]))[column].combine_chunks()
