"""The Beam transform that types the staged tables, and writes their classes and links."""

import apache_beam as beam
from apache_beam.pvalue import AsList, PCollection

from pipelines.beam.transforms import FanOut, MapWithJob
from pipelines.kb.index.transforms import PARTITION_MIN_RAM
from pipelines.kb.relational.stages import group_parts, stage_typed_table, write_schema, write_table


class IndexTables(beam.PTransform):
    """Maps at most one element, which signals that the inputs of `job` are parsed, to one for each written table."""

    def __init__(self, job: PCollection) -> None:
        super().__init__()
        self.job = job

    def expand(self, inputs: PCollection) -> PCollection:
        typed = (
            inputs
            | "Tables" >> FanOut(group_parts, self.job)
            | "TypeColumns" >> MapWithJob(stage_typed_table, self.job, min_ram=PARTITION_MIN_RAM)
        )
        return (
            inputs
            | "ResolveSchema" >> FanOut(write_schema, self.job, AsList(typed), min_ram=PARTITION_MIN_RAM)
            | "WriteTables" >> MapWithJob(write_table, self.job, min_ram=PARTITION_MIN_RAM)
        )
