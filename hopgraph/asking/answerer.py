"""Parses questions, builds their graphs, runs the task's predictor, and formats its decisions as answers."""

import copy
import functools
import itertools
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import ClassVar, NamedTuple, overload

from graphstore.errors import InputError
from graphstore.format.dataset import Dataset
from graphstore.format.schema import GraphViewer
from graphstore.io.text_files import MalformedRecordError
from hopgraph.asking.aliases import Question, Reasoner
from hopgraph.asking.answer import Answer
from hopgraph.asking.model_source import ModelSource
from hopgraph.retrieving import create_searcher
from hopgraph.retrieving.base import Retrieval, Searcher
from pipelines.build.in_memory import build_rows, parse_question
from pipelines.build.shards import GraphBuilder
from pipelines.readers.records import Record
from trainers.inference.decision import ANSWERED, BAD_QUESTION, Decision, get_reject_status
from trainers.inference.predictor import BATCH_SIZE, Predictor
from trainers.model import Model
from trainers.training.run import Run

log = logging.getLogger("hopgraph")


class Context[SourceT](NamedTuple):
    fields: dict[str, object]
    """The JSON fields that it adds to a question's record."""
    source: SourceT
    """Its location, in a task-specific type."""


class Query[SourceT](NamedTuple):
    """A question, and the answer that is being filled in."""

    answer: Answer
    record: Record
    """Empty for a bad question, whose answer is complete."""
    context: Context[SourceT] | None
    """None if the question is answered from the data set's KB or corpus."""


def fill_answer(answer: Answer, decision: Decision) -> None:
    """Set the task-independent keys of `answer`."""
    answer.update(status=decision.status, explanation=decision.abstention_reason)
    answer.update(suggestions=list(decision.suggestions), notes=[*answer["notes"], *decision.notes])
    guess = {"answers": list(decision.answers), "score": decision.score}
    if decision.status == ANSWERED:
        answer.update(guess)
    elif any(decision.answers):
        answer["guess"] = guess


class Answerer[SourceT, DecisionT: Decision](ABC):
    """A loaded run. `ask` and `retrieve` take one question or many."""

    CONTEXT_KEYS: ClassVar[tuple[str, ...]]
    """The keys of a record that contain an inline context."""
    IGNORED_WARNINGS: ClassVar[tuple[str, ...]] = ()
    """The builder's warnings that the predictor handles. The others become notes."""

    def __init__(self, source: ModelSource) -> None:
        source.require_model()
        self.source, self.task = source, source.task
        self._has_snapshot = False
        if source.run or source.settings:  # A run may be retrained later, and invalid settings are reported now.
            self.model = source.load_model()

    @functools.cached_property
    def model(self) -> Model:
        """Never bound to the data set, so that it answers from a context alone. `retrieve` does not load it."""
        return self.source.load_model()

    @functools.cached_property
    def searcher(self) -> Searcher:
        return create_searcher(self.source)

    @overload
    def retrieve(self, question: str, k: int = 5) -> Retrieval: ...  # type: ignore[overload-overlap]
    @overload
    def retrieve(self, question: Iterable[str], k: int = 5) -> list[Retrieval]: ...

    def retrieve(self, question: str | Iterable[str], k: int = 5) -> Retrieval | list[Retrieval]:
        """Return the best `k` results for `question`, or for each of an iterable of questions."""
        return self.searcher.retrieve(question, k)

    @staticmethod
    @abstractmethod
    def create_predictor(model: Model, run: Run | None, dataset: Dataset) -> Predictor[DecisionT]:
        """Return the predictor for the stored rows of `dataset`, to which `model` of `run` is bound."""

    @staticmethod
    @abstractmethod
    def create_reasoner(dataset: Dataset) -> Reasoner:
        """Return the reasoner for the stored rows of `dataset`."""

    @abstractmethod
    def read_context(self, context: object) -> Context[SourceT] | None:
        """Read the `context` argument of `ask`, which may be None. Raise `InputError` if the task cannot use it."""

    def read_inline_context(self, context: object, fields: dict[str, object]) -> Context[SourceT] | None:
        """Read the `context` of a record with the other `fields`, in the same way as `build`."""
        return self.read_context(context)

    @abstractmethod
    def answer_queries(self, queries: Sequence[Query[SourceT]], has_context: bool) -> None:
        """Complete the answers of `queries`, of which either all or none have a context."""

    def load_snapshot(self, dataset: Dataset, model: Model) -> None:  # noqa: B027
        """Read or map each file of `dataset` that answers need, so that none is opened later. `model` is bound."""

    def require_snapshot(self) -> None:
        dataset = self.source.dataset
        if not self._has_snapshot:
            with dataset.guard_reads():
                model = copy.copy(self.model)  # The copy shares the weights.
                for warning in model.bind(dataset):
                    log.warning(warning)
                self.load_snapshot(dataset, model)
            self._has_snapshot = True
        dataset.require_intact_mappings()

    @overload
    def ask(self, question: Question, context: object = None) -> Answer: ...  # type: ignore[overload-overlap]
    @overload
    def ask(self, question: Iterable[Question], context: object = None) -> list[Answer]: ...

    def ask(self, question: Question | Iterable[Question], context: object = None) -> Answer | list[Answer]:
        """Answer `question`, or each of an iterable of questions. `context` applies to those without an inline one.

        A single bad question raises `InputError`. In an iterable it gets the status `bad_question`.
        """
        shared_context = None if context is None else self.read_context(context)
        if isinstance(question, Iterable) and not isinstance(question, str | bytes | Mapping):
            return list(self.iterate_answers(question, shared_context))
        (answer,) = self.iterate_answers([question], shared_context)
        if answer["status"] == BAD_QUESTION:
            raise InputError(answer["explanation"])
        return answer

    def iterate_answers(self, questions: Iterable[object], shared_context: Context[SourceT] | None) -> Iterator[Answer]:
        for batch in itertools.batched(questions, BATCH_SIZE, strict=False):
            queries = [self._parse_query(question, shared_context) for question in batch]
            for has_context in (False, True):
                if group := [query for query in queries if query.record and bool(query.context) == has_context]:
                    if not has_context:
                        self.require_snapshot()
                    self.answer_queries(group, has_context)
            yield from (query.answer for query in queries)

    def create_blank_answer(self, question: str) -> Answer:
        return Answer(
            question=question,
            status=ANSWERED,
            answers=[],
            score=0.0,
            explanation="",
            evidence=[],
            reasoning={},
            suggestions=[],
            notes=[],
            task=self.task,
            model=self.source.model_name,
        )

    def _parse_query(self, question: object, shared_context: Context[SourceT] | None) -> Query[SourceT]:
        raw_fields = question if isinstance(question, Mapping) else {"question": question}
        fields = {str(key).strip().lower(): value for key, value in raw_fields.items()}
        answer = self.create_blank_answer(str(fields.get("question")).encode(errors="replace").decode())
        inline = [value for key in self.CONTEXT_KEYS if (value := fields.pop(key, None)) is not None]
        try:
            if not isinstance(fields.get("question"), str):
                raise MalformedRecordError("a question is text, or a record whose 'question' is text")
            context = (
                self.read_inline_context(inline[0], fields) if inline else shared_context or self.read_context(None)
            )
            record = parse_question(self.task, json.dumps(fields | (context.fields if context else {}), default=str))
        except (MalformedRecordError, InputError) as error:
            answer.update(status=BAD_QUESTION, explanation=str(error))
            return Query(answer, {}, None)
        answer.update(question=record["question"], **({"id": record["id"]} if record.get("id") else {}))
        return Query(answer, record, context)

    def run_predictor(
        self,
        queries: Sequence[Query[SourceT]],
        builder: GraphBuilder,
        predictor: Predictor[DecisionT],
        viewer: GraphViewer,
    ) -> list[tuple[Query[SourceT], DecisionT]]:
        """Build and predict `queries`, and fill in the task-independent keys of their answers.

        A row's `position` is its index in `queries`. Returns each query that has a decision, with that decision.
        """
        rows, reports = build_rows(self.task, builder, dict(enumerate(query.record for query in queries)))
        results = []
        for reject in reports["rejects"]:
            query = queries[reject["position"]]
            if decision := predictor.decide_reject(reject):
                fill_answer(query.answer, decision)
                results.append((query, decision))
            else:
                status, suggestions = get_reject_status(reject["reason"]), reject.get("suggestions", [])
                query.answer.update(status=status, explanation=reject["detail"], suggestions=suggestions)
        for warning in reports["warnings"]:
            if warning["reason"] not in self.IGNORED_WARNINGS:
                queries[warning["position"]].answer["notes"].append(warning["detail"])
        decisions = predictor.predict(rows)[1] if rows.num_rows else []
        for index, decision in zip(rows["position"].to_pylist(), decisions, strict=True):
            queries[index].answer.view = functools.partial(viewer, decision.row)
            fill_answer(queries[index].answer, decision)
            results.append((queries[index], decision))
        return results
