"""The rows of a table as RDF triples, from which the graph and name indexes are built."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from graphstore.kb.typed.formatting import format_values
from pipelines.kb.names.rdf_labels import LABEL_RELATIONS
from pipelines.kb.relational.assembly import LinkData, create_ids, escape_id_part, join_texts
from pipelines.kb.relational.model import Table, TableSchema

RUN_BYTES = 64 << 20
"""The approximate size of the triples and names of a run."""
_TYPE_RELATION = "http://www.w3.org/1999/02/22-rdf-syntax-ns#type"
_BYTES_PER_TRIPLE = 40

type Run = tuple[pa.Table, pa.Array, pa.Array]
"""Triples as indices, and the dictionaries of their entities and relations."""


def _to_literals(values: pa.Array) -> pa.Array:
    return join_texts('"', format_values(values), '"')


def _measure_rows(labels: pa.Array, links: Sequence[LinkData]) -> int:
    """Return an estimate of the size of all triples and names of a table."""
    value_bytes = sum(link.values.nbytes for link in links if link.values is not None)
    return value_bytes + 2 * labels.nbytes + _BYTES_PER_TRIPLE * len(labels) * (len(links) + 2)


def iterate_runs(
    tables: Mapping[str, Table],
    schemas: Mapping[str, TableSchema],
    table: Table,
    entities: pa.RecordBatch,
    links: Sequence[LinkData],
) -> Iterator[Run]:
    """Yield the triples of `table` by ranges of rows: each row's class, its label, and its other columns.

    `entities` has the `id`, `label` and `line` of each row, and `links` are those of the table's class.
    """
    label = schemas[table.name].label or ()
    links = [link for link in links if link.description.table or len(label) != 1 or link.description.columns != label]
    class_id, *relations = escape_id_part(
        pa.array([table.name, *(link.description.name for link in links)], pa.large_string())
    ).to_pylist()
    run_size = max(RUN_BYTES * table.row_count // max(_measure_rows(entities["label"], links), 1), 1)
    for start in range(0, table.row_count, run_size):
        rows = entities[start : start + run_size]
        indices = np.arange(len(rows), dtype=np.int32)
        names = [rows["id"], pa.array([class_id], pa.large_string()), _to_literals(rows["label"])]
        edges = {
            _TYPE_RELATION: (indices, indices * 0 + len(rows)),
            LABEL_RELATIONS[0]: (indices, indices + len(rows) + 1),
        }
        name_count = 2 * len(rows) + 1
        for relation, (description, all_tails, values) in zip(relations, links, strict=True):
            tails = all_tails[start : start + run_size]
            if len(heads := indices[tails >= 0]):
                encoded = pa.array(tails[heads]).dictionary_encode()
                targets = encoded.dictionary.to_numpy()
                if description.table:
                    names.append(create_ids(tables[description.table], schemas[description.table], targets))
                elif values is not None:
                    names.append(_to_literals(values.take(targets)))
                edges[relation] = heads, encoded.indices.to_numpy() + name_count
                name_count += len(targets)
        heads, tails = map(np.concatenate, zip(*edges.values(), strict=True))
        relation_indices = np.repeat(np.arange(len(edges), dtype=np.int32), [len(pair[0]) for pair in edges.values()])
        triples = {"head": heads, "relation": relation_indices, "tail": tails, "line": rows["line"].take(heads)}
        yield pa.table(triples), pa.concat_arrays(names), pa.array(edges, pa.large_string())
