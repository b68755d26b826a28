"""The Beam pipeline of `build kb`."""

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, PCollection

from pipelines.beam.inputs import ReadInputs
from pipelines.beam.planning import PlanShards
from pipelines.beam.reuse import ReuseIndex
from pipelines.beam.transforms import FanOut, MapWithJob, WriteShards
from pipelines.kb import fanout
from pipelines.kb.graphs import create_graph_builder
from pipelines.kb.index.transforms import IndexGraph
from pipelines.kb.names.transforms import IndexNames
from pipelines.kb.planning import create_key_function, stage_generated_questions
from pipelines.kb.programs.labels import add_constants
from pipelines.kb.relational.transforms import IndexTables
from pipelines.kb.sources.reading import check_sources, stage_source


class ChooseFanout(beam.PTransform):
    """Maps the shard plan to the resolved options of `job`, by a search in the KB of `side_tables`."""

    def __init__(self, job: PCollection, side_tables: PCollection) -> None:
        super().__init__()
        self.job, self.side_tables = job, side_tables

    def expand(self, plan: PCollection) -> PCollection:
        job, side_tables = self.job, AsSingleton(self.side_tables)
        chunks = plan | "SampleChunks" >> FanOut(lambda job, _: fanout.list_sample_chunks(job), job)
        levels = AsList(chunks | "FindLevels" >> MapWithJob(fanout.find_chunk_levels, job, side_tables))
        counts = AsList(chunks | "CountCoverage" >> MapWithJob(fanout.count_chunk_coverage, job, side_tables, levels))
        return plan | "Options" >> MapWithJob(
            lambda job, _, *results: fanout.resolve_options(job, *results), job, levels, counts
        )


def build_pipeline(job: PCollection) -> PCollection:
    inputs = job | "ReadInputs" >> ReadInputs(stage_source, check_sources)
    reused_index, missing_index = inputs | "ReuseIndex" >> ReuseIndex(job)
    tables = missing_index | "IndexTables" >> IndexTables(job)
    built_index = missing_index | "IndexGraph" >> IndexGraph(job, tables) | "IndexNames" >> IndexNames(job)
    side_tables = (reused_index, built_index) | "Index" >> beam.Flatten()
    staged = side_tables | "GenerateQuestions" >> MapWithJob(stage_generated_questions, job)
    plan = staged | "PlanShards" >> PlanShards(job, create_key_function)
    options = plan | "ChooseFanout" >> ChooseFanout(job, side_tables)
    with_constants = plan | "FindConstants" >> MapWithJob(
        lambda job, _, tables: add_constants(job, tables), job, AsSingleton(side_tables)
    )
    return plan | "ExtractSubgraphs" >> WriteShards(job, create_graph_builder, with_constants, options)
