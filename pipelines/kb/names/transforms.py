"""The Beam transform that writes the label and name tables of a KB."""

from collections.abc import Callable

import apache_beam as beam
from apache_beam.pvalue import AsList, AsSingleton, PCollection

from pipelines.beam.transforms import FanOut, GroupByPartition, MapWithJob
from pipelines.kb.index.transforms import PARTITION_MIN_RAM
from pipelines.kb.names.label_stages import write_entities, write_relations
from pipelines.kb.names.name_stages import (
    collect_side_tables,
    plan_names,
    scatter_names,
    write_linking_tables,
    write_names,
)


class IndexNames(beam.PTransform):
    """Maps at most one `EncodedKb` of `job` to its `SideTables`."""

    def __init__(self, job: PCollection) -> None:
        super().__init__()
        self.job = job

    def expand(self, encoded: PCollection) -> PCollection:
        def map_partitions(function: Callable[..., object], side_input: PCollection) -> MapWithJob:
            return MapWithJob(function, self.job, AsSingleton(side_input), min_ram=PARTITION_MIN_RAM)

        labelled = (
            encoded
            | "WriteRelations" >> FanOut(write_relations, self.job)
            | "WriteEntities" >> map_partitions(write_entities, encoded)
        )
        plan = encoded | "PlanNames" >> MapWithJob(plan_names, self.job, AsList(labelled))
        linking_files = (
            labelled
            | "ScatterNames" >> map_partitions(scatter_names, plan)
            | "ByName" >> GroupByPartition()
            | "WriteNames" >> map_partitions(write_names, plan)
            | "ByKey" >> GroupByPartition()
            | "WriteLinkingTables" >> map_partitions(write_linking_tables, plan)
        )
        return plan | "Collect" >> MapWithJob(collect_side_tables, self.job, AsList(linking_files))
