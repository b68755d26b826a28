"""The stages of `build` as transforms for your own Beam pipelines.

A question is a dict with the keys of a line of its task's JSON Lines.
"""

import functools
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.pvalue import PCollection

from graphstore.errors import InputError, get_registry_entry
from graphstore.format.dataset import Dataset
from graphstore.format.side_tables import create_graph_viewer
from graphstore.io.storage import StoragePath
from graphstore.io.text_files import MalformedRecordError
from graphstore.paths import PathLike
from hopgraph.api.annotate import annotate
from hopgraph.api.build import expand_paths
from pipelines.annotation.ner import BACK_ENDS, DEFAULT_BACK_END
from pipelines.beam.records import BuildFromRecords
from pipelines.beam.transforms import increment_counters
from pipelines.build import in_memory
from pipelines.build.shards import ROW_GROUP_QUESTIONS, GraphBuilder
from pipelines.numeric.graphs import NumericGraphBuilder
from pipelines.numeric.options import Options as NumericOptions
from pipelines.numeric.texts import annotate_to_table
from pipelines.numeric.transforms import NER_LOCK
from pipelines.registry import get_options_class

__all__ = ["Annotate", "DeriveAnswers", "ExtractSubgraphs", "LinkParagraphs", "WriteDataset"]

_REJECTS = "rejects"


def _batch_elements() -> beam.PTransform:
    return beam.BatchElements(min_batch_size=16, max_batch_size=ROW_GROUP_QUESTIONS)


def _annotate_batch(batch: Sequence[Any], field: str, ner: str, model: str | None) -> list[dict[str, object]]:
    records = [item if isinstance(item, Mapping) else {field: item} for item in batch]
    with NER_LOCK:
        annotations = list(
            annotate(texts=[record[field] for record in records], ner=ner, ner_model=model, progress=False)
        )
    return [
        {**record, "mentions": annotation["mentions"]} for record, annotation in zip(records, annotations, strict=True)
    ]


class Annotate(beam.PTransform):
    """Maps texts, or dicts with a text in `field`, to dicts with the `mentions` of `hopgraph annotate`."""

    def __init__(self, field: str = "text", *, ner: str = DEFAULT_BACK_END, ner_model: PathLike | None = None) -> None:
        super().__init__()
        get_registry_entry("NER back end", ner, BACK_ENDS)
        self.settings = field, ner, None if ner_model is None else os.fspath(ner_model)

    def expand(self, texts: PCollection) -> PCollection:
        return texts | "Batch" >> _batch_elements() | "Annotate" >> beam.FlatMap(_annotate_batch, *self.settings)


class _BuildGraphsFn(beam.DoFn):
    def __init__(
        self, task: str, dataset: Dataset | None, create_builder: Callable[[], GraphBuilder], columns: bool
    ) -> None:
        self.task, self.dataset, self.create_builder, self.columns = task, dataset, create_builder, columns

    def setup(self) -> None:
        self.builder = self.create_builder()
        self.view = None if self.columns else create_graph_viewer(self.task, self.dataset)

    def process(self, questions: Sequence[Mapping[str, object]]) -> Iterator[object]:
        records = {}
        rejects: list[dict[str, Any]] = []
        for position, question in enumerate(questions):
            try:
                records[position] = in_memory.parse_question(self.task, json.dumps(question))
            except MalformedRecordError as error:
                rejects.append({"position": position, "reason": "broken_record", "detail": str(error)})
        rows, reports = in_memory.build_rows(self.task, self.builder, records)
        rejects += reports["rejects"]
        increment_counters(self.task, {"rows": len(rows), "rejects": len(rejects)})
        for reject in rejects:
            output = {"record": questions[reject["position"]], "reason": reject["reason"], "detail": reject["detail"]}
            yield beam.pvalue.TaggedOutput(_REJECTS, output)
        if not self.view:
            yield from rows.drop_columns(["position"]).to_pylist()
            return
        for row_index, position in enumerate(rows["position"].to_pylist()):
            yield {**questions[position], **self.view(rows.slice(row_index, 1))}


class _BuildGraphs(beam.PTransform):
    """Maps questions to two collections, the graphs and the rejects.

    A graph is its question's dict with `nodes` and `edges` as `show` gives them or, with `columns`, a shard's row.
    """

    def __init__(self, graphs: _BuildGraphsFn) -> None:
        super().__init__()
        self.graphs = graphs

    def expand(self, questions: PCollection) -> tuple[PCollection, PCollection]:
        batches = questions | "Batch" >> _batch_elements()
        outputs = batches | "Build" >> beam.ParDo(self.graphs).with_outputs(_REJECTS, main="graphs")
        return outputs.graphs, outputs[_REJECTS]


def _create_dataset_fn(
    task: str,
    open_builder: Callable[[Dataset, Any], GraphBuilder],
    dataset_path: PathLike,
    columns: bool,
    user_options: dict[str, object],
) -> _BuildGraphsFn:
    dataset = Dataset(dataset_path)
    if dataset.task != task:
        raise InputError(f"{dataset.root} is a data set of the task {dataset.task}, not {task}")
    options = get_options_class(task).create(user_options, dataset.manifest["options"])
    return _BuildGraphsFn(task, dataset, functools.partial(open_builder, dataset, options), columns)


class ExtractSubgraphs(_BuildGraphs):
    """Extracts each question's subgraph from the KB of `dataset`. `options` override those of the data set."""

    def __init__(self, dataset: PathLike, *, columns: bool = False, **options: object) -> None:
        if options.get("max_fanout") == "auto":
            raise InputError("max_fanout='auto' needs a whole train split; leave it out to take the data set's")
        from pipelines.kb.graphs import KbGraphBuilder

        super().__init__(_create_dataset_fn("kb", KbGraphBuilder.from_dataset, dataset, columns, options))


class LinkParagraphs(_BuildGraphs):
    """Links each question's inline paragraphs, or retrieves paragraphs from the corpus of `dataset`."""

    def __init__(self, dataset: PathLike | None = None, *, columns: bool = False, **options: object) -> None:
        from pipelines.multihop.graphs import MultihopGraphBuilder

        if dataset is not None:
            super().__init__(
                _create_dataset_fn("multihop", MultihopGraphBuilder.from_dataset, dataset, columns, options)
            )
        elif options:
            raise InputError(f"{next(iter(options))} is an option of retrieval, which needs a data set with a corpus")
        else:
            super().__init__(_BuildGraphsFn("multihop", None, MultihopGraphBuilder, columns))


def _create_numeric_builder(options: NumericOptions) -> GraphBuilder:
    def annotate_texts(texts: pa.Array) -> pa.Table:
        distinct = texts.dictionary_encode()
        with NER_LOCK:
            return annotate_to_table(distinct.dictionary.to_pylist(), options).take(distinct.indices)

    return NumericGraphBuilder(annotate_texts)


class DeriveAnswers(_BuildGraphs):
    """Builds each `numeric` question's graph of numbers and entities, and the derivations of its answer."""

    def __init__(self, *, columns: bool = False, **options: object) -> None:
        create_builder = functools.partial(_create_numeric_builder, NumericOptions.create(options, {}))
        super().__init__(_BuildGraphsFn("numeric", None, create_builder, columns))


class WriteDataset(beam.PTransform):
    """Runs `build` on train questions or on a dict of splits, and outputs the URI of the committed data set.

    `options` are those of `hopgraph.build`, the files of `kb` or `corpus` among them.
    """

    def __init__(self, task: str, out: PathLike, *, overwrite: bool = False, **options: Any) -> None:
        super().__init__()
        cls = get_options_class(task)
        sources = {cls.SOURCE: expand_paths(options.pop(cls.SOURCE, None))} if cls.SOURCE else {}
        self.build = BuildFromRecords(task, cls.create(options, {}), sources, StoragePath.from_path(out), overwrite)

    def expand(self, questions: PCollection | Mapping[str, PCollection]) -> PCollection:
        return (questions if isinstance(questions, Mapping) else {"train": questions}) | "Build" >> self.build
