"""The Beam pipeline of `build numeric`."""

import threading

from apache_beam.pvalue import AsList, PCollection

from pipelines.beam.inputs import ReadInputs
from pipelines.beam.planning import PlanShards
from pipelines.beam.transforms import REUSED, FanOut, GroupByPartition, MapWithJob, WriteShards, increment_counters
from pipelines.build.job import Job
from pipelines.build.planning import Partition, count_questions
from pipelines.build.staging import PartitionReferences
from pipelines.build.workers import localize_model
from pipelines.numeric.graphs import create_graph_builder
from pipelines.numeric.reuse import StoredShard, list_stored_shards, stage_stored_shard
from pipelines.numeric.text_index import PartitionSummary, index_partition, list_pending_chunks, stage_texts
from pipelines.numeric.texts import annotate_chunk, summarize_processors

NER_LOCK = threading.Lock()
"""The threads of a worker process share one NER model, and Stanza's is not thread-safe."""


def _list_text_sources(job: Job, _: object) -> list[int | StoredShard]:
    return [*range(len(count_questions(job))), *list_stored_shards(job)]


def _stage_text_source(job: Job, source: int | StoredShard) -> PartitionReferences:
    return stage_texts(job, source) if isinstance(source, int) else stage_stored_shard(job, source)


def _index_partition(job: Job, partition: Partition) -> PartitionSummary:
    summary = index_partition(job, partition)
    increment_counters(REUSED, {"annotations": summary["reused_count"]})
    return summary


def _annotate_chunk(job: Job, chunk_id: int) -> dict[str, str]:
    with NER_LOCK:
        processor = annotate_chunk(localize_model(job), chunk_id)
    increment_counters("annotated", {"chunks": 1})
    return processor


def build_pipeline(job: PCollection) -> PCollection:
    inputs = job | "ReadInputs" >> ReadInputs()
    summaries = (
        inputs
        | "TextSources" >> FanOut(_list_text_sources, job)
        | "DistinctTexts" >> MapWithJob(_stage_text_source, job)
        | "TextPartitions" >> GroupByPartition()
        | "IndexTexts" >> MapWithJob(_index_partition, job)
    )
    processors = (
        inputs
        | "TextChunks" >> FanOut(lambda job, _, results: list_pending_chunks(job, results), job, AsList(summaries))
        | "Annotate" >> MapWithJob(_annotate_chunk, job)
    )
    side_tables = inputs | "DescribeAnnotator" >> MapWithJob(
        lambda job, _, processors: summarize_processors(job, processors), job, AsList(processors)
    )
    options = inputs | "Options" >> MapWithJob(lambda job, _: job.options, job)
    plan = inputs | "PlanShards" >> PlanShards(job)
    return plan | "DeriveAnswers" >> WriteShards(job, create_graph_builder, side_tables, options)
