"""Decisions for the `kb` models that select the entities of a graph."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import compress

import pyarrow as pa

from graphstore.errors import InputError
from graphstore.format.kb import NOT_FOUND
from graphstore.format.schema import SideTableSource
from trainers.inference.decision import ANSWERED, TRUNCATION_NOTE, UNKNOWN_ENTITY, UNSUPPORTED, Reject
from trainers.inference.kb import question_forms
from trainers.inference.kb.checker import CheckedPrediction, PredictionChecker, Task
from trainers.inference.kb.decision import KbDecision, create_reject_row
from trainers.inference.kb.expansion import GraphExpander, PredictedGraph
from trainers.inference.kb.paths import PathFormatter
from trainers.inference.kb.programs import ProgramPredictor
from trainers.inference.kb.protocols import KnowledgeBase, Rewording
from trainers.inference.kb.requests import run_tasks
from trainers.inference.kb.router import QuestionForm, load_router
from trainers.inference.predictor import Predictor, run_model, split_rows
from trainers.inference.wording import format_quoted
from trainers.kb.batching import Graphs
from trainers.kb.empty_graphs import mask_nonempty_graphs
from trainers.metrics.scoring import Prediction, Scores
from trainers.model import Model
from trainers.registry import get_scoring

MAX_PENDING_SIZE = 1_000_000
"""Limit on the nodes and walks of the questions that share one additional model call."""
_MIN_COMPLETE_SCORE = 0.5
"""A count or a "no" depends on the whole answer set, which is unreliable at a lower score."""
_MIN_DIRECTION_SCORE = 0.9
"""Below this score, `planner` is consulted on a relation that could be followed in either direction."""
_MENTION_COLUMNS = ["question", "mention_starts", "mention_ends"]
_NUMBER = re.compile(r"[-+]?\d[\d., ]*")


def _build_answer(checked: CheckedPrediction, derived_answer: str = "", explained_index: int = 0) -> KbDecision:
    prediction, unseen = checked.prediction, checked.unseen_words
    return KbDecision(
        checked.row,
        prediction,
        answers=[derived_answer] if derived_answer else prediction["answers"],
        score=prediction["score"],
        notes=[f"the model has never seen {format_quoted(unseen)}"] if unseen else [],
        is_derived=bool(derived_answer),
        explained_index=explained_index,
    )


def _find_incompleteness_reason(checked: CheckedPrediction) -> str | None:
    """Return why the predicted entities may not be all the answers."""
    if checked.prediction["score"] < _MIN_COMPLETE_SCORE:
        return "the model is unsure of what is asked"
    return TRUNCATION_NOTE if checked.prediction.get("truncated") else None


class KbPredictor(Predictor[KbDecision]):
    """Answers with the model's entities where they suffice, and passes the other questions to `planner`.

    Args:
        model: A model that is bound to `tables`.
        kb: The KB that the rows were extracted from.
        tables: The entity and relation tables of `kb`.
        get_planner: Returns the `planner` for the KB of a row, or raises `InputError`.
        batch_requests: Whether questions share their additional model calls, which changes scores by rounding.
    """

    task = "kb"

    def __init__(
        self,
        model: Model,
        kb: KnowledgeBase,
        tables: SideTableSource,
        get_planner: Callable[[pa.RecordBatch], ProgramPredictor],
        batch_requests: bool = True,
    ) -> None:
        super().__init__(model)
        self.formatter, self._get_planner, self._router = PathFormatter(tables), get_planner, load_router()
        self._kb, self._checker = kb, PredictionChecker(model, kb, self.formatter)
        self._max_pending_size = MAX_PENDING_SIZE if batch_requests else 1
        self._expander = GraphExpander(model, kb, self._max_pending_size)

    def decide(self, rows: pa.RecordBatch, predictions: Sequence[Prediction]) -> list[KbDecision]:
        if not (mask := mask_nonempty_graphs(rows)).all():
            others = iter(self.decide(rows.filter(mask), list(compress(predictions, mask))) if mask.any() else ())
            reason = "the question names no entity of the knowledge base"
            return [
                next(others)
                if has_graph
                else self._answer_without_graph(row) or KbDecision(row, guess, UNKNOWN_ENTITY, abstention_reason=reason)
                for row, guess, has_graph in zip(split_rows(rows), predictions, mask, strict=True)
            ]
        texts = [
            question_forms.replace_mentions(question, list(zip(starts, ends, strict=True)))
            for question, starts, ends in zip(*rows.select(_MENTION_COLUMNS).to_pydict().values(), strict=True)
        ]
        forms = self._router.classify_questions(texts)
        tasks = map(self._decide_question, self._expander.expand_predictions(rows, predictions), forms, strict=True)
        decisions = run_tasks(tasks, self._predict_rewordings, self._max_pending_size)
        return [
            decision
            if decision.status == ANSWERED or "program" in decision.prediction
            else replace(decision, row=rows.slice(index, 1), prediction=guess)
            for index, (decision, guess) in enumerate(zip(decisions, predictions, strict=True))
        ]

    def decide_reject(self, reject: Reject) -> KbDecision | None:
        return None if (row := create_reject_row(reject)) is None else self._answer_without_graph(row)

    def _answer_without_graph(self, row: pa.RecordBatch) -> KbDecision | None:
        """Return the answer of `planner`, if any. A path question is left to the linker, which suggests names."""
        if self._router.classify_questions(row["question"].to_pylist()) == [QuestionForm.PATH]:
            return None
        decision = self._ask_planner(row)
        return decision if decision.status == ANSWERED else None

    def _ask_planner(self, row: pa.RecordBatch) -> KbDecision:
        try:
            return self._get_planner(row).decide_row(row)
        except InputError as error:
            reason = f"the question needs a program, and {error}"
            return KbDecision(row, Prediction(answers=[], program=None), UNSUPPORTED, abstention_reason=reason)

    def score_decisions(
        self, rows: pa.RecordBatch, decisions: Sequence[KbDecision], guess_scores: list[Scores | None]
    ) -> list[Scores | None]:
        """A derived answer is not an entity, so it is compared as a value, like the answers of a program."""
        predictions = []
        for decision in decisions:
            if decision.is_derived or "program" in decision.prediction:
                ids = [] if decision.is_derived else decision.prediction.get("answer_ids", [])
                predictions.append(Prediction(answers=list(decision.answers), answer_ids=ids, program=None))
            else:
                entities = decision.prediction.get("entities", [])
                predictions.append(Prediction(top_entity=entities[0] if entities else NOT_FOUND, entities=entities))
        return get_scoring(self.task).score_rows(rows, predictions)

    def _predict_rewordings(self, rewordings: Sequence[Rewording]) -> list[PredictedGraph]:
        """Build, predict and expand the graphs of `rewordings`. One that the builder rejects has no answers."""
        rows, responses = self._kb.build_rows(rewordings), dict[int, PredictedGraph]()
        if rows.num_rows:
            expanded = self._expander.expand_predictions(rows, run_model(self.model, self.task, rows, explain=True))
            responses.update(zip(rows["position"].to_pylist(), expanded, strict=True))
        no_answers = get_scoring(self.task).empty_prediction | {"entities": []}
        return [
            responses.get(index) or PredictedGraph(row, Graphs.of(row), no_answers)
            for index, (row, _, _) in enumerate(rewordings)
        ]

    def _decide_question(self, predicted: PredictedGraph, form: QuestionForm) -> Task[KbDecision]:
        # The model may have learnt a wording that the router has not, such as "the first name of".
        if form == QuestionForm.OTHER and not self._checker.is_familiar(predicted.graph):
            return self._ask_planner(predicted.row)
        checked = yield from self._checker.check_prediction(predicted, form == QuestionForm.COUNT)
        if form == QuestionForm.COUNT:
            is_familiar = self._checker.is_familiar(predicted.graph)
            listed = checked if is_familiar else (yield from self._checker.check_as_list(checked))
            decision = self._decide_count(listed, is_familiar)
        elif form == QuestionForm.YES_NO:
            decision = yield from self._decide_yes_no(checked)
        else:
            decision = self._decide_list(checked)
        is_answered = decision.status == ANSWERED
        name = question_forms.find_unlinked_name(checked.text, self._checker.is_unseen)
        # A lowercase word may not be a name, so another abstention reason takes precedence.
        if name and (is_answered or not name.islower()):
            return self._abstain_for_name(decision, name)
        if is_answered:
            is_doubtful = decision.score < _MIN_DIRECTION_SCORE and self._checker.can_be_reversed(checked)
        else:
            is_doubtful = form != QuestionForm.PATH
        if is_doubtful and (other := self._ask_planner(predicted.row)).status == ANSWERED:
            return other if not is_answered or other.score >= _MIN_DIRECTION_SCORE else decision
        return decision

    def _abstain_for_name(self, decision: KbDecision, name: str) -> KbDecision:
        """An answer that ignores `name` ignores one of the question's conditions."""
        row, prediction = decision.row, decision.prediction
        reason, suggestions = self._kb.describe_unknown_name(name)
        if name.casefold() not in map(str.casefold, suggestions):
            return KbDecision(row, prediction, UNKNOWN_ENTITY, abstention_reason=reason, suggestions=suggestions)
        reason = f"{name!r} was not taken as a name; put each of the question's names in brackets"
        return KbDecision(row, prediction, UNSUPPORTED, abstention_reason=reason)

    def _build_abstention(self, checked: CheckedPrediction, reason: str) -> KbDecision:
        prediction, reason = checked.prediction, f"{reason}; {self.formatter.describe_topics(checked.graph)}"
        return KbDecision(checked.row, prediction, UNSUPPORTED, prediction["answers"], prediction["score"], reason)

    def _decide_list(self, checked: CheckedPrediction) -> KbDecision:
        reason = checked.abstention_reason
        decision = self._build_abstention(checked, reason) if reason else _build_answer(checked)
        if checked.prediction.get("truncated"):
            return replace(decision, is_truncated=True, notes=[*decision.notes, TRUNCATION_NOTE])
        return decision

    def _decide_count(self, checked: CheckedPrediction, is_familiar: bool) -> KbDecision:
        """Count the model's entities. If they are one stored number, such as a population, that may be the answer."""
        prediction, reason = checked.prediction, _find_incompleteness_reason(checked)
        if checked.abstention_reason:
            return self._build_abstention(checked, checked.abstention_reason)
        if _NUMBER.fullmatch(prediction["answers"][0]) and not prediction["answers"][1:]:
            triples = next(self.formatter.iterate_paths(checked.graph, prediction))["triples"]
            if triples and triples[-1][2] == prediction["answers"][0]:
                if not (reason or is_familiar):
                    reason = f"the best path leads to the {triples[-1][1]}, which may not be asked for"
                return self._build_abstention(checked, reason) if reason else _build_answer(checked)
        count = str(len(prediction["entities"]))
        if reason:
            reason = f"{count} found, but {reason}"
            return KbDecision(checked.row, prediction, UNSUPPORTED, [count], prediction["score"], reason)
        return _build_answer(checked, count)

    def _decide_yes_no(self, original: CheckedPrediction) -> Task[KbDecision]:
        """Look for each of two topics among the answers for the other. The results must not disagree.

        If the topics have one type, a model may confuse the direction, so both must give a result.
        """
        graph, decisions = original.graph, list[KbDecision]()
        topics, reason = graph.topic_entities.tolist(), "this cannot be settled with yes or no; ask who, what or where"
        for index, topic in enumerate(topics if len(topics) == 2 else ()):
            checked = yield from self._checker.check_without_topic(original, index)
            entities = checked.prediction["entities"]
            if checked.abstention_reason or checked.unseen_words:
                reason = checked.abstention_reason or f"the model has never seen {format_quoted(checked.unseen_words)}"
            elif topic in entities:
                decisions.append(_build_answer(checked, "yes", entities.index(topic)))
            elif not _find_incompleteness_reason(checked) and self._checker.have_same_type(graph, topic, entities[0]):
                decisions.append(_build_answer(checked, "no"))
        is_unanimous = len({decision.answers[0] for decision in decisions}) == 1
        if is_unanimous and (decisions[1:] or not self._checker.have_same_type(graph, *topics)):
            return max(decisions, key=lambda decision: decision.score)
        return replace(self._build_abstention(original, reason), answers=(), score=0.0)
