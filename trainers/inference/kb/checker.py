"""Checks of a `kb` model's prediction for one wording of a question."""

import functools
import itertools
from collections.abc import Generator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from graphstore.text.naming import split_name_words, stem_word
from trainers.inference.kb import path_checks, question_forms
from trainers.inference.kb.expansion import PredictedGraph
from trainers.inference.kb.paths import PathFormatter, Walk, encode_steps, iterate_answer_walks
from trainers.inference.kb.protocols import KnowledgeBase, Rewording
from trainers.inference.wording import extract_content_words, format_quoted
from trainers.kb.batching import Graphs
from trainers.kb.words import Vocabulary, question_words
from trainers.metrics.scoring import Prediction
from trainers.model import Model

MIN_SCORE = 0.1
"""Below this score, even the best path does not match the question."""
_MAX_SUBSTITUTE_CANDIDATES = 20
_STEP_CACHE_SIZE = 1 << 16

type Task[Result] = Generator[Rewording, PredictedGraph, Result]
"""The rules for one question, which `run_tasks` runs."""


class CheckedPrediction(NamedTuple):
    row: pa.RecordBatch
    graph: Graphs
    text: str
    """The question, with slots in place of its topics."""
    prediction: Prediction
    unseen_words: list[str]
    abstention_reason: str | None


class PredictionChecker:
    def __init__(self, model: Model, kb: KnowledgeBase, formatter: PathFormatter) -> None:
        self._kb, self._formatter = kb, formatter
        self._vocabulary = getattr(model, "vocabulary", None)
        labels = formatter.relation_labels
        self._relation_stems = {stem_word(word) for label in labels for word in split_name_words(label)}
        self._get_relation = functools.cache(lambda label: path_checks.Relation(label, kb.get_relation_phrases(label)))
        self._get_kb_steps = functools.lru_cache(_STEP_CACHE_SIZE)(self._read_kb_steps)

    def is_unseen(self, word: str) -> bool:
        """Whether the model cannot interpret `word`. Words of relation labels are matched without training."""
        if not isinstance(self._vocabulary, Vocabulary):  # A custom model has its own tokenization.
            return False
        return not self._vocabulary.has_word(word) and stem_word(word) not in self._relation_stems

    def _read_kb_steps(self, entity: int) -> frozenset[int]:
        assert self._kb.adjacency is not None
        return frozenset(self._kb.adjacency.get_neighbours(entity)[1].tolist())

    def _get_steps(self, graph: Graphs, entity: int) -> frozenset[int]:
        """Return the steps from `entity` in the KB, or in `graph` if the question has its own triples."""
        if self._kb.adjacency is not None:
            return self._get_kb_steps(entity)
        outgoing, incoming = (graph.relations[graph.entities[ends] == entity] for ends in (graph.heads, graph.tails))
        return frozenset(np.append(2 * outgoing, 2 * incoming + 1).tolist())

    def have_same_type(self, graph: Graphs, first: int, second: int) -> bool:
        """Whether two entities share a step. Ida being in the team Payments does not imply she is not in Lisbon."""
        return not self._get_steps(graph, first).isdisjoint(self._get_steps(graph, second))

    def check_prediction(self, predicted: PredictedGraph, is_count: bool = False) -> Task[CheckedPrediction]:
        """Check the answers in `predicted` against the question's words. With `is_count`, it asks for no attribute."""
        row, graph, prediction = predicted
        question, mentions = graph.questions[0], graph.mentions[0]
        text = question_forms.replace_mentions(question, mentions)
        words = [word for word in question_words(question, mentions) if word.isalnum()]
        content_words = extract_content_words(" ".join(words))
        unseen = list(filter(self.is_unseen, content_words))
        requested = [word for word in question_forms.extract_requested_nouns(text) if word in unseen and not is_count]
        checked = CheckedPrediction(row, graph, text, prediction, unseen, None)
        if not words:
            reason = "the question asks nothing of its topic"
        elif unseen and (requested or unseen == content_words):
            reason = f"the model has never seen {format_quoted(requested or unseen)}, so it cannot tell what is asked"
        elif not prediction["answers"] or prediction["score"] < MIN_SCORE:
            reason = "no path in the question's graph fits it"
        else:
            return (yield from self._check_paths(checked))
        return checked._replace(abstention_reason=reason)

    def is_familiar(self, graph: Graphs) -> bool:
        """Whether the model was trained on every word of the question in `graph`, stop words included."""
        words = question_words(graph.questions[0], graph.mentions[0])
        return not any(map(self.is_unseen, filter(str.isalnum, words)))

    def check_without_topic(self, original: CheckedPrediction, omitted_topic: int) -> Task[CheckedPrediction]:
        """Predict and check the question of `original` without the mention of its topic at index `omitted_topic`."""
        text, entities = original.text.replace(question_forms.SLOTS[omitted_topic], ""), original.graph.topic_entities
        topics = {index: entity for index, entity in enumerate(entities.tolist()) if index != omitted_topic}
        predicted = yield self._create_rewording(original.row, text, topics)
        return (yield from self.check_prediction(predicted))

    def check_as_list(self, original: CheckedPrediction) -> Task[CheckedPrediction]:
        """Predict and check the list question behind the count question of `original`, whose wording is unfamiliar.

        A question word replaces the opening words up to the last unseen one, if no known content word is there.
        """
        words = original.text.split()
        prefix = itertools.takewhile(self._is_dispensable, words)
        if not (length := max((i + 1 for i, word in enumerate(prefix) if self.is_unseen(word.casefold())), default=0)):
            return original
        topics, results = dict(enumerate(original.graph.topic_entities.tolist())), [original]
        for word in itertools.filterfalse(self.is_unseen, ("which", "who", "what")):
            predicted = yield self._create_rewording(original.row, " ".join([word, *words[length:]]), topics)
            results.append((yield from self.check_prediction(predicted, is_count=True)))
        best = max(results, key=lambda item: (not item.abstention_reason, item.prediction["score"]))
        return best._replace(text=original.text, unseen_words=original.unseen_words)

    def _is_dispensable(self, word: str) -> bool:
        """Whether `word` is neither a topic nor a content word that the model knows."""
        return word.isalpha() and all(map(self.is_unseen, extract_content_words(word)))

    @staticmethod
    def _create_rewording(row: pa.RecordBatch, text: str, topics: dict[int, int]) -> Rewording:
        """`topics` maps slot indices to entities."""
        offsets = {entity: text.find(question_forms.SLOTS[index]) for index, entity in topics.items()}
        return Rewording(row, text, {entity: (max(offset, 0), offset + 1) for entity, offset in offsets.items()})

    def _check_paths(self, checked: CheckedPrediction) -> Task[CheckedPrediction]:
        """Abstain if the best answer's path contradicts the question."""
        graph, prediction, labels = checked.graph, checked.prediction, self._formatter.relation_labels
        if (best_walks := next(iterate_answer_walks(graph, prediction), None)) is None:
            return checked
        relations = [self._get_relation(labels[step >> 1]) for walk in best_walks for step in encode_steps(graph, walk)]
        if path_checks.is_step_missing(checked.text, relations, self._relation_stems):
            problem = f"lacks a step that the question names (this build's --hops is {self._kb.hops})"
        elif (yield from self._prefers_reverse_step(checked, best_walks)):
            problem = "goes the other way than the question does"
        else:
            return checked
        best_path = next(self._formatter.iterate_paths(graph, prediction))["text"]
        return checked._replace(abstention_reason=f"the best path, {best_path}, {problem}")

    def can_be_reversed(self, checked: CheckedPrediction) -> bool:
        """Whether the best path starts with a relation between entities of one type, such as `manager`."""
        graph, edges = checked.graph, next(iter(checked.prediction.get("path_edges", ())), [])
        ends = [graph.entities.item(nodes[edge]) for edge in edges[:1] for nodes in (graph.heads, graph.tails)]
        return bool(ends) and self.have_same_type(graph, *ends)

    def _prefers_reverse_step(self, checked: CheckedPrediction, walks: list[Walk]) -> Task[bool]:
        """Whether the model reverses the first step when the topic is replaced by an entity with both directions.

        If the topic has the relation in one direction only, the model had no choice.
        """
        graph = checked.graph
        if len(graph.mentions[0]) > 1 or not (steps := encode_steps(graph, walks[0])):
            return False
        step, edge_mask = steps[0], graph.relations == steps[0] >> 1
        degrees = np.bincount(np.append(graph.heads[edge_mask], graph.tails[edge_mask]))
        nodes = np.flatnonzero(degrees)[:_MAX_SUBSTITUTE_CANDIDATES]
        candidates = ((entity, self._get_steps(graph, entity)) for entity in graph.entities[nodes].tolist())
        substitute = next((entity for entity, types in candidates if step in types and step ^ 1 in types), None)
        if substitute is None or substitute == graph.entities[0]:
            return False
        _, other, prediction = yield self._create_rewording(checked.row, checked.text, {0: substitute})
        answer_walks = iterate_answer_walks(other, prediction)
        taken = {first for walks in answer_walks for first in encode_steps(other, walks[0])[:1]}
        return step ^ 1 in taken and step not in taken and prediction["score"] > checked.prediction["score"]
