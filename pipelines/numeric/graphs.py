"""Build data set rows from staged questions and their annotated texts."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from graphstore.arrays import compute_offsets, get_offsets, take_rows
from graphstore.format import numeric
from pipelines.build.job import Job
from pipelines.build.results import SideTables
from pipelines.build.shards import ShardStatistics
from pipelines.numeric.labels import Derivations, Passage
from pipelines.numeric.options import Options
from pipelines.numeric.sums import MAX_SUMS
from pipelines.numeric.text_index import TextIndex

MAX_OPERANDS = 1000
MAX_NODES = 2000
"""Same-type number edges and operand pairs both grow quadratically, which these limits bound."""


def _get_list_lengths(column: pa.Array | pa.ChunkedArray) -> np.ndarray:
    return pc.list_value_length(column).to_numpy()


def _check_size_limits(
    questions: pa.RecordBatch, question_table: pa.Table, passage_table: pa.Table, statistics: ShardStatistics
) -> np.ndarray:
    operands, nodes = (
        _get_list_lengths(passage_table["operand_starts"]),
        _get_list_lengths(question_table["node_starts"]) + _get_list_lengths(passage_table["node_starts"]),
    )
    within_limits = (operands <= MAX_OPERANDS) & (nodes <= MAX_NODES)
    for row in np.flatnonzero(~within_limits).tolist():
        detail = (
            f"the passage has {operands[row]:,} numbers and the graph {nodes[row]:,} nodes; "
            f"the limits are {MAX_OPERANDS:,} and {MAX_NODES:,}, so divide the passage"
        )
        statistics.reject(questions, row, "passage_too_large", detail)
    return within_limits


def _concatenate_lists(first: pa.ChunkedArray, second: pa.ChunkedArray) -> pa.Array:
    """Concatenate the lists of `first` and `second` row by row."""
    combined = pa.chunked_array([*first.chunks, *second.chunks], first.type).combine_chunks()
    interleaved = take_rows(combined, np.arange(len(combined)).reshape(2, -1).T.ravel())
    return pa.ListArray.from_arrays(get_offsets(interleaved)[::2].copy(), interleaved.values, first.type)


def _count_edges(columns: dict[str, pa.Array]) -> int:
    """Count the directed edges of all rows in `columns` without materializing them."""
    types, sentences = (
        columns[name].flatten().to_numpy().astype(np.int64) for name in ("node_types", "node_sentences")
    )
    rows = np.repeat(np.arange(len(columns["node_types"])), _get_list_lengths(columns["node_types"]))
    in_question = (
        np.arange(len(rows)) - get_offsets(columns["node_types"])[rows] < columns["question_nodes"].to_numpy()[rows]
    )
    is_entity = types == numeric.ENTITY
    cliques = np.bincount((rows * numeric.ENTITY + types)[~is_entity])
    keys, sentence = np.unique((sentences * 2 + in_question) * len(columns["node_types"]) + rows, return_inverse=True)
    entities, numbers = (np.bincount(sentence[mask], minlength=len(keys)) for mask in (is_entity, ~is_entity))
    return int(cliques @ (cliques - 1) + 2 * entities @ numbers)


def _derive_labels(questions: pa.RecordBatch, operands: pa.Array) -> list[Derivations]:
    passages, rows_by_passage = questions["passage"].dictionary_encode(), defaultdict(list)
    for row, index in enumerate(passages.indices.to_pylist()):
        rows_by_passage[index].append(row)
    texts, answers, answer_types = (questions[name].to_pylist() for name in ("question", "answers", "answer_types"))
    derivations = [Derivations()] * questions.num_rows
    for index, rows in rows_by_passage.items():
        passage = Passage(passages.dictionary[index].as_py(), operands[rows[0]].as_py())
        for row in rows:
            derivations[row] = passage.derive_labels(texts[row], answers[row] or [], answer_types[row])
    return derivations


def _build_label_columns(derivations: list[Derivations]) -> dict[str, pa.Array | list[list[int]]]:
    sums = [row.sums.ravel() for row in derivations]
    columns = {
        "counts": [row.counts for row in derivations],
        "sums": pa.ListArray.from_arrays(compute_offsets(np.array(list(map(len, sums)))), np.concatenate(sums)),
    }
    for span_type, field_count in (("passage_span", 2), ("question_span", 2), ("multi_span", 3)):
        for index, field_name in enumerate(("starts", "ends", "groups")[:field_count]):
            columns[f"{span_type}_{field_name}"] = [
                [span[index] for span in getattr(row, f"{span_type}s")] for row in derivations
            ]
    return columns


@dataclass(frozen=True)
class NumericGraphBuilder:
    """Builds each question's graph of numbers and entities, and the derivations of its answer."""

    annotate_texts: Callable[[pa.Array], pa.Table]
    """Returns a row of nodes and operands for each text."""

    def build_rows(self, questions: pa.RecordBatch, statistics: ShardStatistics) -> pa.RecordBatch:
        question_table, passage_table = (
            self.annotate_texts(questions["question"]),
            self.annotate_texts(questions["passage"]),
        )
        within_limits = pa.array(_check_size_limits(questions, question_table, passage_table, statistics))
        questions, question_table, passage_table = (
            questions.filter(within_limits),
            question_table.filter(within_limits),
            passage_table.filter(within_limits),
        )
        if not questions.num_rows:
            return pa.RecordBatch.from_pylist([], numeric.SCHEMA)
        columns = {
            "question_nodes": pa.array(_get_list_lengths(question_table["node_starts"]), pa.int32()),
            **{
                field.name: _concatenate_lists(question_table[field.name], passage_table[field.name])
                for field in numeric.NODE_FIELDS
            },
            **{field.name: passage_table[field.name].combine_chunks() for field in numeric.OPERAND_FIELDS},
        }
        derivations = _derive_labels(questions, columns["operand_values"])
        for name, values in _build_label_columns(derivations).items():
            columns[name] = pa.array(values, numeric.SCHEMA.field(name).type)

        derivation_counts = np.array([len(row) for row in derivations])
        statistics.count(nodes=_get_list_lengths(columns["node_starts"]).sum(), edges=_count_edges(columns))
        statistics.count(derivable=np.count_nonzero(derivation_counts), derivations=derivation_counts.sum())
        for row_mask, reason, detail in (
            (pc.equal(questions["passage"], ""), "empty_passage", "the passage is empty"),
            (
                (derivation_counts == 0) & np.asarray(questions["answers"].is_valid()),
                "no_derivation",
                "no span, count or sum gives the answer",
            ),
            (
                [row.has_too_many_sums for row in derivations],
                "too_many_sums",
                f"over {MAX_SUMS:,} sums of one length give the answer; only shorter ones are kept",
            ),
        ):
            statistics.warn(questions, np.flatnonzero(row_mask).tolist(), reason, detail)
        arrays = [
            columns[field.name] if field.name in columns else questions[field.name].cast(field.type)
            for field in numeric.SCHEMA
        ]
        return pa.record_batch(arrays, schema=numeric.SCHEMA)


def create_graph_builder(job: Job, _side_tables: SideTables, _options: Options) -> NumericGraphBuilder:
    """Return the builder for the shards of `job`, which has staged the annotated texts."""
    return NumericGraphBuilder(TextIndex(job).read_annotations)
