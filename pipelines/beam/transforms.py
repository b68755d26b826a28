"""The transforms that every task's pipeline is composed of.

`job` is a collection of one `Job`, which each transform takes as a side input. The job graph therefore contains the
list of input files once, and a pipeline can also compute the `Job` at run time.
"""

import contextlib
import copy
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.pvalue import AsList, AsSideInput, AsSingleton, PCollection

from graphstore.worker_errors import EXPECTED_ERRORS, encode_error
from pipelines.build.commit import seal_build
from pipelines.build.job import Job
from pipelines.build.plan import Shard
from pipelines.build.results import SideTables
from pipelines.build.reuse import StoredOutput, list_stored_outputs
from pipelines.build.shards import GraphBuilderFactory, write_shard
from pipelines.build.staging import BatchReference
from pipelines.build.workers import run_stage
from pipelines.options import TaskOptions

METRICS_NAMESPACE = "hopgraph"
DEFAULT_MIN_RAM = "2GB"
REUSED = "reused"
"""The prefix of the counters of what a build took from `Job.reuse`, which the launcher reports by name."""
type SplitCounts = tuple[str, dict[str, int]]


def increment_counters(prefix: str, amounts: Mapping[str, object]) -> None:
    """Add each integer in `amounts` to the Beam counter `prefix/name`."""
    for name, amount in amounts.items():
        if isinstance(amount, int):
            Metrics.counter(METRICS_NAMESPACE, f"{prefix}/{name}").inc(amount)


@contextlib.contextmanager
def encode_expected_errors() -> Iterator[None]:
    try:
        yield
    except EXPECTED_ERRORS as error:
        raise encode_error(error) from error


# Beam reads these annotations as type hints, and only `Any` matches every collection.
def _apply_function(element: Any, function: Any, job: Any, *side_inputs: Any) -> Any:
    with encode_expected_errors():
        return run_stage(job, lambda: function(job, element, *side_inputs))


def _apply_and_key_items(element: Any, *arguments: Any) -> Any:
    return [(os.urandom(8), item) for items in _apply_function(element, *arguments) for item in items]


def _return_element(element: Any) -> Any:
    return element


def _isolate_side_input(argument: object, label: str) -> object:
    """Redirect a side input to a copy of its collection, which no transform has as its main input.

    FnApiRunner takes any stage that reads a collection for its producer, depending on memory addresses. The side input
    is then empty. Each collection is copied once, by the transform `label`. Any other `argument` is returned unchanged.
    """
    if not isinstance(argument, AsSideInput):
        return argument
    collection, side_input = argument.pvalue, copy.copy(argument)
    if "side_input_copy" not in vars(collection):
        vars(collection)["side_input_copy"] = collection | label >> beam.Map(_return_element)
    side_input.pvalue = vars(collection)["side_input_copy"]
    return side_input


class MapWithJob(beam.PTransform):
    """Maps each element to `function(job, element, *side_inputs)`, which must be idempotent under concurrent calls.

    `min_ram` is the resource hint of the stage: the memory that a worker needs for one element. Once the build is
    sealed, the transform outputs nothing.
    """

    def __init__(
        self, function: Callable[..., object], job: PCollection, *side_inputs: object, min_ram: str = DEFAULT_MIN_RAM
    ) -> None:
        super().__init__()
        self.function, self.job, self.arguments, self.min_ram = function, job, side_inputs, min_ram

    def _create_transform(self, apply: Callable[..., object]) -> beam.PTransform:
        arguments = enumerate([AsSingleton(self.job), *self.arguments])
        side_inputs = [_isolate_side_input(argument, f"SideInput{index}") for index, argument in arguments]
        transform = beam.FlatMap(apply, self.function, *side_inputs)
        return "Run" >> transform.with_resource_hints(min_ram=self.min_ram)

    def expand(self, elements: PCollection) -> PCollection:
        return elements | self._create_transform(_apply_function)


class FanOut(MapWithJob):
    """Flattens the lists that `function` returns, and shuffles the items so that fusion cannot serialize them.

    `Reshuffle` would add four `ParDo`s, each of which takes Beam about 40 ms to set up.
    """

    def expand(self, elements: PCollection) -> PCollection:
        keyed_items = elements | self._create_transform(_apply_and_key_items)
        return keyed_items | "Shuffle" >> beam.GroupByKey() | "Items" >> beam.FlatMap(lambda group: group[1])


def _sort_references(group: tuple[int, Iterable[Any]]) -> tuple[int, list[BatchReference]]:
    return group[0], sorted(BatchReference(*reference) for reference in set(map(tuple, group[1])))


class GroupByPartition(beam.PTransform):
    """Maps `PartitionReferences` lists to one `(partition_index, sorted_references)` element for each partition.

    With `list_references`, each input element is first converted to such a list.
    """

    def __init__(self, list_references: Callable[[Any], Any] = _return_element) -> None:
        super().__init__()
        self.list_references = list_references

    def expand(self, reference_lists: PCollection) -> PCollection:
        return (
            reference_lists
            | "Each" >> beam.FlatMap(self.list_references)
            | "Group" >> beam.GroupByKey()
            | "Sort" >> beam.Map(_sort_references)
        )


def _list_shards(job: Job, shards: list[Shard]) -> list[tuple[Shard, StoredOutput | None]]:
    stored_outputs = list_stored_outputs(job)
    return [(shard, stored_outputs.get(shard.path)) for shard in shards]


def _build_shard(
    job: Job,
    element: tuple[Shard, StoredOutput | None],
    create_builder: GraphBuilderFactory,
    side_tables: SideTables,
    options: TaskOptions,
) -> SplitCounts:
    shard, stored = element
    result = write_shard(job, shard, stored, create_builder, side_tables, options)
    increment_counters(shard.split, {"shards": 1, **result["counts"]})
    increment_counters(REUSED, {"shards": int(result.get("is_reused", False))})
    return shard.split, dict(result["counts"])


def _sum_counts(shard_counts: Iterable[dict[str, int]]) -> dict[str, int]:
    total: Counter[str] = Counter()
    for counts in shard_counts:
        total.update(counts)
    return dict(total)


def _seal_build(
    job: Job, shards: list[Shard], side_tables: SideTables, options: TaskOptions, counts: list[SplitCounts]
) -> None:
    seal_build(job, side_tables, options, shards, dict(counts))


class WriteShards(beam.PTransform):
    """Writes each planned shard, then seals the build. Outputs one element.

    `job`, `side_tables` and `options` each contain one element, and are the arguments of `create_builder`.
    """

    def __init__(
        self, job: PCollection, create_builder: GraphBuilderFactory, side_tables: PCollection, options: PCollection
    ) -> None:
        super().__init__()
        self.job, self.create_builder, self.side_tables, self.options = job, create_builder, side_tables, options

    def expand(self, plan: PCollection) -> PCollection:
        side_tables, options = AsSingleton(self.side_tables), AsSingleton(self.options)
        counts = (
            plan
            | "Shards" >> FanOut(_list_shards, self.job)
            | "WriteShard" >> MapWithJob(_build_shard, self.job, self.create_builder, side_tables, options)
            | "Count" >> beam.CombinePerKey(_sum_counts)
        )
        return plan | "Seal" >> MapWithJob(_seal_build, self.job, side_tables, options, AsList(counts))
