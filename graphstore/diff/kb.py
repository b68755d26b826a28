"""The content of a `kb` data set. Row indices are replaced by hashes of the entities and relations that they denote."""

import functools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.diff.content import Collection, DatasetContent, RowHashes
from graphstore.diff.hashing import ListColumn, combine_hashes, hash_columns, hash_values
from graphstore.diff.scratch import iterate_slices
from graphstore.format import kb

REFINEMENT_ROUNDS = 3
"""A blank node is identified by the triples within this many hops, along paths of blank nodes."""
_TERM_COLUMNS = {kb.ENTITIES: ("id", "label", "type"), kb.RELATIONS: ("id", "label")}
_TRIPLE_COLUMNS = ("head", "relation", "tail")

type Edges = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Head indices, relation hashes and tail indices."""


def _refine_blank_hashes(
    hashes: np.ndarray,
    is_blank: np.ndarray,
    read_edges: Callable[[], Iterable[Edges]],
    copy_array: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """Return `hashes` of nodes, with a hash of its neighbourhood added to that of each blank node (colour refinement).

    Args:
        hashes: The initial hashes, of shape [node_count].
        is_blank: A mask of shape [node_count].
        read_edges: Yields the edges in batches. It is called once per round.
        copy_array: Allocates the hashes of a round.
    """
    for _ in range(REFINEMENT_ROUNDS if is_blank.any() else 0):
        previous_hashes, hashes = hashes, copy_array(hashes)
        for heads, relation_hashes, tails in read_edges():
            for direction, (nodes, neighbours) in enumerate(((heads, tails), (tails, heads))):
                mask = is_blank[nodes]
                edge_hashes = combine_hashes(previous_hashes[neighbours[mask]], relation_hashes[mask], direction)
                np.add.at(hashes, nodes[mask], edge_hashes)
    return hashes


def _hash_terms(terms: pa.RecordBatch) -> pa.RecordBatch:
    """Hash the id, and the whole content, of each entity or relation. The arbitrary ids of blank nodes are omitted."""
    is_blank = np.zeros(len(terms), bool)
    keys, label_hashes = hash_values(terms["id"]), hash_values(terms["label"])
    if "type" in terms.column_names:
        is_blank = np.asarray(pc.equal(terms["type"], "blank"))
    label_hashes[is_blank & (label_hashes == keys)] = 0  # The default label is the id.
    keys[is_blank] = 0
    contents = combine_hashes(keys, label_hashes)
    return pa.record_batch({"key": keys, "content": contents, "is_blank": is_blank.view(np.uint8)})


class _Terms:
    """The entities or the relations of `content`, from the side table `table_path`. Each property is read on demand."""

    def __init__(self, content: DatasetContent, table_path: str) -> None:
        self._scratch = content.scratch
        self._read_batches = functools.partial(content.read_side_batches, table_path, _TERM_COLUMNS[table_path])

    @functools.cached_property
    def _hashes(self) -> pa.RecordBatch:
        return self._scratch.store_batches(map(_hash_terms, self._read_batches()))

    def get_column(self, name: str) -> np.ndarray:
        """Return the column `name` of `_hash_terms`, for all terms."""
        return self._hashes[name].to_numpy() if len(self._hashes) else np.zeros(0, np.uint64)

    @functools.cached_property
    def texts(self) -> pa.RecordBatch:
        return self._scratch.store_batches(self._read_batches())

    def create_collection(self, checksums: list[str], get_keys: Callable[[], np.ndarray]) -> Collection:
        def read_batches() -> Iterator[pa.RecordBatch]:
            keys, contents = get_keys(), self.get_column("content")
            for rows in iterate_slices(len(keys)):
                columns = {"key": keys[rows], "content": combine_hashes(keys[rows], contents[rows])}
                yield pa.record_batch(columns | {"row": np.arange(rows.start, rows.stop)})

        return Collection(checksums, read_batches, lambda records: self.texts.take(records["row"]))


def _describe_column(table: Mapping[str, Any], name: str) -> str:
    targets = (f"-> {key['table']}" for key in table["foreign_keys"] if name in key["columns"])
    return ", ".join([table["columns"][name], *(role for role in ("key", "label") if name in table[role]), *targets])


class KbContent(DatasetContent):
    ROW_TABLES = (kb.ENTITIES, kb.RELATIONS)

    @functools.cached_property
    def _entities(self) -> _Terms:
        return _Terms(self, kb.ENTITIES)

    @functools.cached_property
    def _relations(self) -> _Terms:
        return _Terms(self, kb.RELATIONS)

    def _read_triples(self) -> Iterator[tuple[pa.RecordBatch, Edges]]:
        relation_keys = self._relations.get_column("key")
        for triples in self.read_side_batches(kb.TRIPLES, _TRIPLE_COLUMNS):
            heads, relations, tails = (triples[name].to_numpy() for name in _TRIPLE_COLUMNS)
            yield triples, (heads, relation_keys[relations], tails)

    @functools.cached_property
    def _entity_keys(self) -> np.ndarray:
        return _refine_blank_hashes(
            self._entities.get_column("key"),
            self._entities.get_column("is_blank").view(bool),
            lambda: (edges for _, edges in self._read_triples()),
            self.scratch.copy_array,
        )

    def _read_facts(self) -> Iterator[pa.RecordBatch]:
        entity_keys = self._entity_keys
        for triples, (heads, relation_hashes, tails) in self._read_triples():
            keys = combine_hashes(entity_keys[heads], relation_hashes)
            contents = combine_hashes(keys, entity_keys[tails])
            yield triples.append_column("key", pa.array(keys)).append_column("content", pa.array(contents))

    def _describe_facts(self, facts: pa.RecordBatch) -> pa.RecordBatch:
        tables = zip(_TRIPLE_COLUMNS, (self._entities, self._relations, self._entities), strict=True)
        return pa.record_batch({name: terms.texts["id"].take(facts[name]) for name, terms in tables})

    def get_sources(self) -> dict[str, Collection]:
        checksums = self.list_checksums(kb.ENTITIES, kb.RELATIONS, kb.TRIPLES)
        return {
            "facts": Collection(checksums, self._read_facts, self._describe_facts),
            "entities": self._entities.create_collection(checksums, lambda: self._entity_keys),
            "relations": self._relations.create_collection(checksums, lambda: self._relations.get_column("key")),
        } | ({"columns": self._create_column_collection()} if kb.SCHEMA_FILE in self.dataset.files else {})

    def _create_column_collection(self) -> Collection:
        """Return the schema of a KB of tables. Its cells are compared as facts."""
        columns = pa.RecordBatch.from_pylist(
            [
                {"table": table["name"], "column": name, "type": _describe_column(table, name)}
                for table in self.dataset.manifest["side"]["schema"]["tables"]
                for name in table["columns"]
            ]
        )
        hashes = {
            "key": hash_columns(columns, "table", "column"),
            "content": hash_columns(columns, *columns.column_names),
        }
        records = pa.record_batch(hashes | {"row": np.arange(len(columns))})
        return Collection(
            self.list_checksums(kb.SCHEMA_FILE), lambda: [records], lambda rows: columns.take(rows["row"])
        )

    def hash_rows(self, rows: pa.RecordBatch) -> RowHashes:
        nodes, edges, topics, answers = (
            ListColumn(rows[name]) for name in ("nodes", "relations", "mention_starts", "answer_entities")
        )
        entity_hashes, first_nodes = self._entities.get_column("content"), nodes.offsets[:-1]
        entities = nodes.items.to_numpy()
        node_hashes = combine_hashes(entity_hashes[entities], rows["distances"].flatten().to_numpy())
        # The topics are the first nodes, in an order that depends on their degrees.
        topic_nodes = topics.repeat_per_item(first_nodes) + topics.indices_in_row
        mentions = topics.items.to_numpy(), rows["mention_ends"].flatten().to_numpy()
        is_in_graph = topics.indices_in_row < topics.repeat_per_item(nodes.lengths)
        np.add.at(node_hashes, topic_nodes[is_in_graph], combine_hashes(*mentions)[is_in_graph])

        edge_first_nodes = edges.repeat_per_item(first_nodes)
        heads, tails = (rows[name].flatten().to_numpy() + edge_first_nodes for name in ("heads", "tails"))
        relation_hashes = self._relations.get_column("content")[edges.items.to_numpy()]
        # Only a question's own edges identify its blank nodes, so that a change elsewhere does not affect it.
        is_blank = self._entities.get_column("is_blank")[entities].astype(bool)
        node_hashes = _refine_blank_hashes(node_hashes, is_blank, lambda: [(heads, relation_hashes, tails)], np.copy)
        graph_hashes = combine_hashes(
            nodes.hash_unordered(node_hashes),
            edges.hash_unordered(combine_hashes(node_hashes[heads], relation_hashes, node_hashes[tails])),
        )

        answer_entities, answer_nodes = answers.items.to_numpy(), rows["answer_nodes"].flatten().to_numpy()
        answer_keys, answer_hashes = np.zeros((2, len(answer_entities)), np.uint64)
        is_known, is_node = answer_entities != kb.NOT_FOUND, answer_nodes != kb.NOT_FOUND
        answer_keys[is_known] = self._entities.get_column("key")[answer_entities[is_known]]
        answer_hashes[is_known] = entity_hashes[answer_entities[is_known]]
        answer_hashes[is_node] = node_hashes[(answers.repeat_per_item(first_nodes) + answer_nodes)[is_node]]
        label_hashes = combine_hashes(
            hash_values(rows["answers"]),
            answers.hash_ordered(combine_hashes(answer_keys, is_known, is_node)),
            hash_values(rows["synthetic"].fill_null(False)),
        )
        return RowHashes(graph_hashes, label_hashes, answers.hash_ordered(answer_hashes))
