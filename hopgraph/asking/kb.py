"""Answers from a knowledge base. The explanation is a program, or the path from the topics to each answer."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from graphstore.errors import InputError
from graphstore.format import kb
from graphstore.format.dataset import Dataset
from graphstore.format.schema import GraphViewer, SideTableSource
from graphstore.format.side_tables import create_graph_viewer
from graphstore.kb.programs.execution import run_program
from graphstore.kb.programs.syntax import parse_program
from graphstore.kb.typed.opening import open_database
from graphstore.kb.typed.rows import describe_schema
from hopgraph.asking.aliases import Reasoner
from hopgraph.asking.answer import Answer
from hopgraph.asking.answerer import Answerer, Context, Query, fill_answer
from hopgraph.asking.kb_programs import explain_program
from hopgraph.asking.model_source import ModelSource
from pipelines.build.in_memory import build_rows
from pipelines.kb.generate.phrasing import Phrases
from pipelines.kb.graphs import KbGraphBuilder
from pipelines.kb.index.in_memory import index_inline_triples
from pipelines.kb.options import Options
from pipelines.kb.questions import make_record
from pipelines.readers.records import Record
from trainers.inference.decision import ANSWERED, BAD_QUESTION
from trainers.inference.kb.decision import KbDecision, create_row_without_graph
from trainers.inference.kb.paths import LabelledPath, PathFormatter, count_route_triples
from trainers.inference.kb.predictor import KbPredictor
from trainers.inference.kb.programs import ProgramPredictor, create_shipped_predictor
from trainers.inference.kb.protocols import Rewording
from trainers.inference.predictor import Predictor
from trainers.inference.wording import format_list
from trainers.kb.batching import Graphs
from trainers.kb.planner.predictions import format_result
from trainers.metrics.scoring import Prediction
from trainers.model import Model, ModelTables
from trainers.training.run import Run


class IndexedKnowledgeBase:
    """Implements the `KnowledgeBase` protocol of inference with the index and options of `builder`.

    `get_inline_triples` maps the row of a question to the record fields with its inline triples, if it has any.
    """

    def __init__(
        self,
        builder: KbGraphBuilder,
        get_inline_triples: Callable[[pa.RecordBatch], Record] = lambda row: {},
        has_adjacency: bool = True,
    ) -> None:
        self._builder, self._index, self._get_inline_triples = builder, builder.index, get_inline_triples
        options = builder.options
        self.hops, self.max_fanout, self.max_nodes = options.hops, int(options.max_fanout), options.max_nodes
        self.adjacency = builder.index.adjacency if has_adjacency else None

    def build_rows(self, rewordings: Sequence[Rewording]) -> pa.RecordBatch:
        records = {}
        for position, (row, text, mentions) in enumerate(rewordings):
            spans = dict(zip(self._index.names.get_ids(list(mentions)), mentions.values(), strict=True))
            records[position] = self._get_inline_triples(row) | make_record(text, spans, [])
        return build_rows("kb", self._builder, records)[0]

    def describe_unknown_name(self, name: str) -> tuple[str, Sequence[str]]:
        failure = self._index.linker.describe_unknown(name)
        return failure.detail, failure.suggestions

    def get_relation_phrases(self, label: str) -> Phrases:
        return Phrases.from_label(label)


def _use_inline_triples(builder: KbGraphBuilder, tables: SideTableSource) -> KbGraphBuilder:
    return dataclasses.replace(builder, relation_ids=tables.side_table(kb.RELATIONS)["id"].combine_chunks())


def _get_row_triples(builder: KbGraphBuilder, row: pa.RecordBatch) -> Record:
    """Return the edges of `row` as the inline triples of a record for `builder`."""
    assert builder.relation_ids is not None, "the builder must read inline triples"
    graph = Graphs.of(row)
    relations, relation_indices = np.unique(graph.relations, return_inverse=True)
    names = [*builder.index.names.get_ids(graph.entities.tolist()), *builder.relation_ids.take(relations).to_pylist()]
    triples = np.stack([graph.heads, len(graph.entities) + relation_indices, graph.tails], 1)
    return {"own_names": names, "own_triples": triples.ravel().astype(np.int32)}


def _list_kb_files(dataset: Dataset) -> list[str]:
    return [entry["name"] for entry in dataset.manifest["inputs"] if entry["role"] == "kb"]


class _Reasoning(TypedDict):
    walked: bool
    """False if the model predicts no paths, so that `paths` are shortest routes."""
    paths: list[LabelledPath]


def _build_reasoning(
    formatter: PathFormatter, row: pa.RecordBatch, prediction: Prediction, first_index: int = 0
) -> _Reasoning:
    paths = list(formatter.iterate_paths(Graphs.of(row), prediction, first_index))
    return {"walked": "path_edges" in prediction, "paths": paths}


def _explain_answer(decision: KbDecision, formatter: PathFormatter, source_name: str) -> dict[str, object]:
    prediction, entity_labels = decision.prediction, decision.prediction["answers"]
    reasoning = _build_reasoning(formatter, decision.row, prediction, decision.explained_index)
    paths = reasoning["paths"]
    triples = {edge: triple for path in paths for edge, triple in zip(path["edges"], path["triples"], strict=True)}
    explanation = paths[0]["text"] + ("" if reasoning["walked"] else " (a shortest route; the model picks no path)")
    if decision.is_derived and decision.answers[0] != "yes" and entity_labels[1:]:
        explanation += f"; in all: {format_list(entity_labels)}"
    return {
        "explanation": explanation,
        "evidence": [
            {"text": f"{head} | {relation} | {tail}", "source": source_name}
            | {"head": head, "relation": relation, "tail": tail, "edge": edge}
            for edge, (head, relation, tail) in triples.items()
        ],
        "omitted_facts": count_route_triples(Graphs.of(decision.row), prediction) - len(triples),
        "reasoning": reasoning,
        **({"found": entity_labels} if decision.is_derived else {}),
        **({"answer_ids": prediction["answer_ids"]} if "answer_ids" in prediction and not decision.is_derived else {}),
    }


class _GraphReader(NamedTuple):
    builder: KbGraphBuilder
    predictor: KbPredictor
    viewer: GraphViewer
    source_name: str


class _LoadedKb(NamedTuple):
    get_planner: Callable[[], ProgramPredictor]
    """Returns the run's `planner`, or else loads the shipped one on the first call."""
    graph_reader: _GraphReader | None = None
    """None for a `planner` run."""


def _load_kb(
    model: Model, tables: ModelTables, create_builder: Callable[[], KbGraphBuilder], source_name: str, record: Record
) -> _LoadedKb:
    """`model` is bound to `tables`. `record` has the inline triples that the builder reads, if any."""
    if not model.needs_graph:
        return _LoadedKb(lambda: ProgramPredictor(model))
    builder, get_planner = create_builder(), functools.cache(lambda: create_shipped_predictor(tables))
    # Without batching, the score of a yes/no answer does not depend on the other questions.
    knowledge_base = IndexedKnowledgeBase(builder, lambda row: record)
    predictor = KbPredictor(model, knowledge_base, tables, lambda row: get_planner(), batch_requests=False)
    return _LoadedKb(get_planner, _GraphReader(builder, predictor, create_graph_viewer("kb", tables), source_name))


class KbAnswerer(Answerer[None, KbDecision]):
    CONTEXT_KEYS = ("graph",)
    IGNORED_WARNINGS = ("cut_at_max_nodes",)

    def __init__(self, source: ModelSource) -> None:
        super().__init__(source)
        self._options = source.load_options(Options)
        self.require_snapshot()

    @staticmethod
    def create_predictor(model: Model, run: Run | None, dataset: Dataset) -> Predictor[KbDecision]:
        if not model.needs_graph:
            return ProgramPredictor(model)
        with dataset.guard_reads():
            builder = KbGraphBuilder.from_dataset(dataset, Options.create({}, dataset.manifest["options"]))
        if _list_kb_files(dataset):
            get_planner = functools.cache(lambda: create_shipped_predictor(dataset))
            return KbPredictor(model, IndexedKnowledgeBase(builder), dataset, lambda row: get_planner())
        # The stored KB is the union of all questions' inline triples, and no question may use those of another.
        builder = _use_inline_triples(builder, dataset)
        get_triples = functools.partial(_get_row_triples, builder)

        def create_planner(row: pa.RecordBatch) -> ProgramPredictor:
            if not len(row["heads"][0]):
                raise InputError("its graph has no triples")
            return create_shipped_predictor(index_inline_triples(get_triples(row), builder.options.lang)[1])

        knowledge_base = IndexedKnowledgeBase(builder, get_triples, has_adjacency=False)
        return KbPredictor(model, knowledge_base, dataset, create_planner)

    @staticmethod
    def create_reasoner(dataset: Dataset) -> Reasoner:
        formatter, get_database = PathFormatter(dataset), functools.cache(lambda: open_database(dataset))

        def build_reasoning(row: pa.RecordBatch, prediction: Prediction) -> Mapping[str, object]:
            if "program" not in prediction:
                return _build_reasoning(formatter, row, prediction)
            return explain_program(get_database(), prediction) if prediction["program"] else {}

        return build_reasoning

    def describe_schema(self) -> dict[str, object]:
        """Return the classes of the KB, with their columns, sample values and relations, as programs name them."""
        self.require_snapshot()
        return describe_schema(self._kb.get_planner().database)

    def run_program(self, text: str) -> Answer:
        """Return the answer of the program `text`, as `ask` does. Raise `InputError` if the program is invalid."""
        self.require_snapshot()
        database, answer = self._kb.get_planner().database, self.create_blank_answer(text)
        program = parse_program(database.schema, text)
        prediction = format_result(database, program, run_program(database, program))
        answer.update(explain_program(database, prediction), answers=prediction["answers"], score=1.0)
        return answer

    def load_snapshot(self, dataset: Dataset, model: Model) -> None:
        source_name = format_list(_list_kb_files(dataset), 3) or dataset.root.name
        create_builder = functools.partial(KbGraphBuilder.from_dataset, dataset, self._options)
        self._kb = _load_kb(model, dataset, create_builder, source_name, {})

    def read_context(self, context: object) -> None:
        if context is not None:
            raise InputError("a kb run takes no --context; build another KB with --like RUN, and give it as --dataset")

    def read_inline_context(self, context: object, fields: dict[str, object]) -> Context[None]:
        return Context({"graph": context}, None)

    def answer_queries(self, queries: Sequence[Query[None]], has_context: bool) -> None:
        """A question with inline triples is answered from those alone."""
        if not has_context:
            return self._answer_from_kb(queries, self._kb)
        for query in queries:
            model = copy.copy(self.model)
            try:
                index, tables = index_inline_triples(query.record, self._options.lang)
                query.answer["notes"] += model.bind(tables)
            except InputError as error:
                query.answer.update(status=BAD_QUESTION, explanation=str(error))
                continue
            create_builder = functools.partial(_use_inline_triples, KbGraphBuilder(index, self._options), tables)
            self._answer_from_kb([query], _load_kb(model, tables, create_builder, tables.root, query.record))

    def _answer_from_kb(self, queries: Sequence[Query[None]], loaded: _LoadedKb) -> None:
        if reader := loaded.graph_reader:
            results = self.run_predictor(queries, reader.builder, reader.predictor, reader.viewer)
        else:
            rows = (create_row_without_graph({"question": query.record["question"]}) for query in queries)
            results = list(zip(queries, map(loaded.get_planner().decide_row, rows), strict=True))
            for query, decision in results:
                fill_answer(query.answer, decision)
        for (answer, _, _), decision in results:
            if "program" in decision.prediction:
                answer["model"] = "planner" if reader else answer["model"]
                if decision.status == ANSWERED:
                    answer.update(explain_program(loaded.get_planner().database, decision.prediction))
                elif program := decision.prediction["program"]:
                    answer["guess"] = {"answers": list(decision.answers), "score": decision.score, "program": program}
            elif reader and decision.status == ANSWERED:
                answer.update(_explain_answer(decision, reader.predictor.formatter, reader.source_name))
            if decision.is_truncated:
                answer["truncated"] = True


ANSWERER = KbAnswerer
