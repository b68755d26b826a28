"""The Beam pipeline of `build multihop`."""

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, PCollection

from pipelines.beam.inputs import ReadInputs
from pipelines.beam.planning import PlanShards
from pipelines.beam.reuse import ReuseIndex
from pipelines.beam.transforms import REUSED, FanOut, GroupByPartition, MapWithJob, WriteShards, increment_counters
from pipelines.build.job import Job
from pipelines.build.staging import PartitionReferences
from pipelines.multihop.corpus import embedding, indexing, sorting
from pipelines.multihop.corpus.runs import check_sources, stage_source
from pipelines.multihop.graphs import create_graph_builder

PARTITION_RAM = "4GB"
"""The resource hint of the steps that hold a partition, which can have eight times `PARTITION_WEIGHT`."""


@beam.ptransform_fn
def sort_corpus(inputs: PCollection, job: PCollection) -> PCollection:
    """Map one element, which signals that the corpus is staged, to a `SortedCorpus`."""
    plan = inputs | "Plan" >> MapWithJob(lambda job, _: sorting.plan_sort(job), job)
    partitions = (
        plan
        | "RunGroups" >> FanOut(lambda _, plan: plan.run_groups, job)
        | "Route" >> MapWithJob(sorting.route_runs, job, AsSingleton(plan), min_ram=PARTITION_RAM)
        | "ByTitle" >> GroupByPartition()
        | "Sort" >> MapWithJob(sorting.sort_partition, job, AsSingleton(plan), min_ram=PARTITION_RAM)
    )
    title_files = (
        partitions
        | "ByKey" >> GroupByPartition(sorting.list_title_references)
        | "MergeTitles" >> MapWithJob(sorting.merge_titles, job, AsList(partitions))
    )
    return plan | "PlanChunks" >> MapWithJob(indexing.plan_chunks, job, AsList(partitions), AsList(title_files))


@beam.ptransform_fn
def index_corpus(corpus: PCollection, job: PCollection) -> PCollection:
    """Map a `SortedCorpus` to the `SideTables` of the corpus."""
    chunks = (
        corpus
        | "Chunks" >> FanOut(lambda _, corpus: corpus.chunks, job)
        | "Link" >> MapWithJob(indexing.link_chunk, job, AsSingleton(corpus), min_ram=PARTITION_RAM)
    )
    plan = AsSingleton(corpus | "Plan" >> MapWithJob(indexing.plan_join, job, AsList(chunks)))
    joined = (
        chunks
        | "ByKey" >> GroupByPartition(indexing.list_key_references)
        | "JoinKeys" >> MapWithJob(indexing.join_keys, job, plan, min_ram=PARTITION_RAM)
    )
    term_files = joined | "TermFiles" >> beam.Keys()
    link_parts = (
        joined
        | "BySource" >> GroupByPartition(lambda result: result[1])
        | "WriteLinks" >> MapWithJob(indexing.write_link_part, job, plan, min_ram=PARTITION_RAM)
    )
    return corpus | "Collect" >> MapWithJob(indexing.collect_side_tables, job, AsList(term_files), AsList(link_parts))


def _embed_chunk(job: Job, chunk: embedding.EmbeddingChunk, plan: embedding.EmbeddingPlan) -> PartitionReferences:
    reused_count, references = embedding.embed_chunk(job, chunk, plan)
    increment_counters(REUSED, {"embeddings": reused_count})
    return references


@beam.ptransform_fn
def embed_corpus(corpus: PCollection, job: PCollection) -> PCollection:
    """Map a `SortedCorpus` to the files of each part of its embedding table."""
    plan = corpus | "Plan" >> MapWithJob(embedding.plan_embedding, job)
    return (
        plan
        | "Chunks" >> FanOut(lambda _, plan: plan.chunks, job)
        | "Embed" >> MapWithJob(_embed_chunk, job, AsSingleton(plan))
        | "ByPart" >> GroupByPartition()
        | "Write" >> MapWithJob(embedding.write_embedding_part, job, AsSingleton(plan), min_ram=PARTITION_RAM)
    )


def build_pipeline(job: PCollection) -> PCollection:
    inputs = job | "ReadInputs" >> ReadInputs(stage_source, check_sources)
    reused_index, missing_index = inputs | "ReuseIndex" >> ReuseIndex(job)
    corpus = missing_index | "SortCorpus" >> sort_corpus(job)
    embeddings = AsList(corpus | "EmbedCorpus" >> embed_corpus(job))
    lexical_index = corpus | "IndexCorpus" >> index_corpus(job)
    built_index = lexical_index | "AddEmbeddings" >> MapWithJob(embedding.add_embeddings, job, embeddings)
    side_tables = (reused_index, built_index) | "Index" >> beam.Flatten()
    options = inputs | "Options" >> MapWithJob(lambda job, _: job.options, job)
    plan = inputs | "PlanShards" >> PlanShards(job)
    return plan | "LinkQuestions" >> WriteShards(job, create_graph_builder, side_tables, options)
