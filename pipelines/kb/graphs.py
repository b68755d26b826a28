"""Builds `kb` rows from staged questions."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from graphstore.arrays import compute_offsets
from graphstore.format import kb
from graphstore.format.dataset import Dataset
from graphstore.kb.extraction import EDGE_COLUMNS, NODE_COLUMNS, Adjacency, ExtractionLimits
from graphstore.kb.lookup import RaggedArray
from pipelines.build.in_memory import verify_mapped_tables
from pipelines.build.job import Job
from pipelines.build.results import SideTables
from pipelines.build.shards import ShardStatistics
from pipelines.kb.index.opening import KbIndex, open_index, read_side_column
from pipelines.kb.inline_graphs import InlineGraphs
from pipelines.kb.labels import build_label_columns, look_up_answers
from pipelines.kb.options import Options
from pipelines.kb.programs.labels import ProgramLabeller, create_labeller
from pipelines.kb.topics.finding import Topics, find_topics
from pipelines.kb.topics.linking import LinkingFailure


def _reject_failures(
    questions: pa.RecordBatch, topics: Topics, failures: dict[int, LinkingFailure], statistics: ShardStatistics
) -> tuple[pa.RecordBatch, Topics]:
    for row, failure in failures.items():
        statistics.reject(questions, row, failure.reason, failure.detail)
        statistics.reports["rejects"][-1]["suggestions"] = list(failure.suggestions)
    topics, row_mask = topics.exclude_failures(failures)
    return (questions.filter(row_mask) if failures else questions), topics


def _load_inline_graphs(
    index: KbIndex, relation_ids: pa.Array, questions: pa.RecordBatch, topics: Topics, statistics: ShardStatistics
) -> tuple[pa.RecordBatch, Topics, InlineGraphs]:
    """Drop the topics that are absent from a question's triples, and reject the questions with no topic left."""
    graphs = InlineGraphs(questions, index.names, relation_ids)
    absent_mask, counts = graphs.mark_absent(topics.entities), np.diff(topics.entities.offsets)
    absent_counts = topics.entities.count_marked(absent_mask)
    partial_rows = np.flatnonzero((absent_counts > 0) & (absent_counts < counts))
    statistics.warn(
        questions, partial_rows, "unknown_topic", "a topic is not in the question's triples, and is left out"
    )
    failure = LinkingFailure("unknown_topic", "no topic is in the question's triples")
    failures = dict.fromkeys(np.flatnonzero(absent_counts == counts).tolist(), failure)
    entities = RaggedArray(compute_offsets(counts - absent_counts), topics.entities.values[~absent_mask])
    topics = Topics(entities, topics.mention_starts[~absent_mask], topics.mention_ends[~absent_mask], {}, {})
    graphs.select_questions(absent_counts < counts)
    return *_reject_failures(questions, topics, failures, statistics), graphs


@dataclass(frozen=True)
class KbGraphBuilder:
    """Links each question's topics and extracts the subgraph around them."""

    index: KbIndex
    options: Options
    relation_ids: pa.Array | None = None
    """The `id` column of the relation table. If set, each graph is extracted from its question's inline triples."""
    labeller: ProgramLabeller | None = None
    """If set, rows have programs, and a question that names no topic gets an empty graph."""

    @classmethod
    def from_dataset(cls, dataset: Dataset, options: Options) -> Self:
        """Return a builder that searches the whole KB of `dataset` with `options`."""
        verify_mapped_tables(dataset)
        return cls(open_index(dataset.root, dataset.files), options)

    def build_rows(self, questions: pa.RecordBatch, statistics: ShardStatistics) -> pa.RecordBatch:
        index, options, relation_ids = self.index, self.options, self.relation_ids
        topics = find_topics(index.names, index.linker, questions, allow_unknown=relation_ids is not None)
        for row, warning in topics.warnings.items():
            statistics.warn(questions, [row], warning.reason, f"a name is left out of the topics: {warning.detail}")
        failures = topics.failures
        if self.labeller:
            failures = {row: failure for row, failure in failures.items() if len(questions["topics"][row])}
            for row in sorted(topics.failures.keys() - failures.keys()):
                if (failure := topics.failures[row]).reason != "no_topic" and not questions["program"][row].is_valid:
                    statistics.warn(questions, [row], failure.reason, f"the graph is empty: {failure.detail}")
        questions, topics = _reject_failures(questions, topics, failures, statistics)
        source: Adjacency | InlineGraphs = index.adjacency
        if relation_ids is None:
            inline_rows = np.flatnonzero(questions["own_triples"].is_valid())
            statistics.warn(
                questions, inline_rows, "own_triples_unused", "the graph is cut from the knowledge base instead"
            )
        else:
            questions, topics, source = _load_inline_graphs(index, relation_ids, questions, topics, statistics)
        starts, topic_order = index.adjacency.arrange_topics(topics.entities)
        questions, candidates = look_up_answers(index.names, questions)
        limits = ExtractionLimits(options.hops, int(options.max_fanout), options.max_nodes)
        graphs = source.extract(starts, candidates.by_question, limits)
        statistics.count(nodes=graphs.node_offsets[-1], edges=graphs.edge_offsets[-1])
        statistics.warn(
            questions,
            np.flatnonzero(graphs.truncated),
            "cut_at_max_nodes",
            f"the graph was cut at {options.max_nodes} nodes",
        )

        programs, is_derivable = None, np.zeros(len(questions), bool)
        if self.labeller:
            entities = candidates.resolve_answers(graphs.target_nodes)[0]
            programs, is_derivable = self.labeller.find_programs(questions, entities, statistics)

        spans = ("mention_starts", "mention_ends")
        lists = {
            **{name: (starts.offsets, getattr(topics, name)[topic_order]) for name in spans},
            **{name: (graphs.node_offsets, getattr(graphs, name)) for name in NODE_COLUMNS},
            **{name: (graphs.edge_offsets, getattr(graphs, name)) for name in EDGE_COLUMNS},
            **build_label_columns(questions, candidates, graphs.target_nodes, statistics, ~is_derivable),
        }
        columns = []
        for field in kb.SCHEMA:
            if field.name in lists:
                offsets, values = lists[field.name]
                columns.append(pa.ListArray.from_arrays(offsets, values[: offsets[-1]], field.type))
            else:
                column = questions[field.name].cast(field.type)
                columns.append(column.fill_null(False) if field.name == "synthetic" else column)
        rows = pa.record_batch(columns, schema=kb.SCHEMA)
        return rows if programs is None else rows.append_column(kb.PROGRAMS, programs)


def create_graph_builder(job: Job[Options], side_tables: SideTables, options: Options) -> KbGraphBuilder:
    """Return the builder for the shards of `job`, which has written `side_tables`."""
    relation_ids = (
        None if job.source_splits else read_side_column(job.out, side_tables.files_by_path, kb.RELATIONS, "id")
    )
    index = open_index(job.out, side_tables.files_by_path)
    return KbGraphBuilder(index, options, relation_ids, create_labeller(job, side_tables))
