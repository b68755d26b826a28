"""`--generate`: synthetic training questions from sampled KB paths. They depend only on the seed and the KB."""

import functools
import itertools
import random
import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from graphstore.errors import InputError
from graphstore.text.naming import split_name_words
from pipelines.kb.generate.phrasing import Phrases, QuestionTemplateSampler, Step
from pipelines.kb.index.opening import KbIndex
from pipelines.kb.names.terms import CLASS_RELATIONS, match_relation_names, match_same_as_relations
from pipelines.kb.options import UNLABELLED_FANOUT, Options
from pipelines.kb.questions import make_record
from pipelines.readers.records import Record

_MAX_ANSWERS = 100
_MAX_TOPIC_LENGTH = 100
_ENTITY_CACHE_SIZE = 1 << 16
_LENGTH_WEIGHTS = (10, 10, 3)
"""For paths of one, two and three steps. Longer paths have no natural phrasing."""
_QUESTION_TYPE_WEIGHTS = (7, 3, 1.5)
"""For a chain, an intersection and an unanswerable question. Most attempts at the last two fail."""
_BACKWARD_WEIGHT = 0.5
_MAX_ATTEMPTS = 10
"""Per requested question. A small KB has a limited number of distinct questions."""
_PLACEHOLDERS = ("\ue000", "\ue001")
"""Substituted for the topics while a question is phrased."""
_DATE = re.compile(r"(1\d|20)\d\d(-\d\d-\d\d.*)?|\d\d?[./]\d\d?[./]\d{4}")


class _QuestionSampler:
    """Samples paths and phrases them as questions. Integer steps are encoded as in the adjacency table."""

    def __init__(self, index: KbIndex, labels: pa.ChunkedArray, relation_labels: list[str], options: Options) -> None:
        self._adjacency, self._names, self._labels, self._hops = index.adjacency, index.names, labels, options.hops
        self._fanout = UNLABELLED_FANOUT if options.max_fanout == "auto" else int(options.max_fanout)
        self._rng = random.Random(options.seed)
        self._templates = QuestionTemplateSampler(self._rng)
        self._get_phrases = functools.cache(lambda relation: Phrases.from_label(relation_labels[relation]))
        self._class_steps = (2 * np.flatnonzero(match_relation_names(relation_labels, CLASS_RELATIONS))).tolist()
        self._is_single_hop_only = match_relation_names(relation_labels, (*CLASS_RELATIONS, "name", "label"))
        self._is_same_as = match_same_as_relations(relation_labels)
        # A hub may have thousands of groups, and is sampled repeatedly.
        self._get_groups = functools.lru_cache(_ENTITY_CACHE_SIZE)(self._compute_groups)
        self._get_next_steps = functools.lru_cache(_ENTITY_CACHE_SIZE)(self._compute_next_steps)
        self._get_entity_phrases = functools.lru_cache(_ENTITY_CACHE_SIZE)(self._compute_entity_phrases)

    def _compute_groups(self, entity: int) -> dict[int, np.ndarray]:
        neighbours, steps = self._adjacency.get_neighbours(entity)
        starts = np.flatnonzero(np.diff(steps, prepend=-1))
        groups = zip(steps[starts].tolist(), itertools.pairwise([*starts.tolist(), len(steps)]), strict=True)
        return {step: neighbours[start:end] for step, (start, end) in groups if not self._is_same_as[step >> 1]}

    def sample_starts(self, count: int) -> list[tuple[int, int]]:
        """Sample `count` `(entity, step)` pairs, weighted so that rare relations are nearly as frequent as common."""
        rng = np.random.default_rng(self._rng.getrandbits(64))
        entities, steps = self._adjacency.sample_edges(rng, max(20 * count, 100_000) if count < 50_000 else 2 * count)
        weights = np.bincount(steps)[steps] ** -0.75 * np.where(steps & 1, _BACKWARD_WEIGHT, 1)
        indices = rng.choice(len(steps), count, p=weights / weights.sum())
        return list(zip(entities[indices].tolist(), steps[indices].tolist(), strict=True))

    def _get_label(self, entity: int) -> str:
        return self._labels[entity].as_py()

    def _follow_step(self, entities: Sequence[int], step: int) -> list[int]:
        """Return the targets of `step` from `entities`, or [] if they exceed the fanout or the answer limit."""
        groups = [targets for entity in entities if (targets := self._get_groups(entity).get(step)) is not None]
        if any(len(targets) > self._fanout for targets in groups):
            return []
        reached = sorted({target for targets in groups for target in targets.tolist()})
        return reached if len(reached) <= _MAX_ANSWERS else []

    def _describe_step(self, step: int, targets: Sequence[int]) -> Step:
        shared: set[int] | None = None
        for target in targets[:5]:
            classes = {
                class_entity
                for class_step in self._class_steps
                for class_entity in self._get_groups(target).get(class_step, ())[:10]
            }
            shared = classes if shared is None else shared & classes
        class_names = [
            words
            for class_entity in sorted(shared or ())
            if (words := " ".join(split_name_words(self._get_label(class_entity))[-3:]))
        ]
        is_date = not step & 1 and _DATE.fullmatch(self._get_label(targets[0]))
        return Step(self._get_phrases(step >> 1), bool(step & 1), class_names, ["when"] if is_date else ())

    def _compute_next_steps(self, entity: int) -> tuple[list[int], list[float]]:
        """Return the steps that can continue a path from `entity`, and their cumulative weights."""
        steps = [step for step in self._get_groups(entity) if not self._is_single_hop_only[step >> 1]]
        return steps, list(itertools.accumulate(_BACKWARD_WEIGHT if step & 1 else 1 for step in steps))

    def _sample_next_step(self, entity: int) -> int | None:
        steps, cumulative_weights = self._get_next_steps(entity)
        return self._rng.choices(steps, cum_weights=cumulative_weights)[0] if steps else None

    def _sample_chain(self, topic: int, first_step: int) -> tuple[str, list[int], list[int]] | None:
        weights = _LENGTH_WEIGHTS[: self._hops]
        [length] = self._rng.choices(range(1, len(weights) + 1), weights)
        length = 1 if self._is_single_hop_only[first_step >> 1] else length
        step_ids: list[int] = []
        steps, targets = [], [topic]
        for _ in range(length):
            step_id = self._sample_next_step(self._rng.choice(targets)) if step_ids else first_step
            if step_id is None or not (
                targets := [target for target in self._follow_step(targets, step_id) if target != topic]
            ):
                return None
            step_ids.append(step_id)
            steps.append(self._describe_step(step_id, targets))
        topic_classes = self._describe_step(first_step ^ 1, [topic]).class_names
        text, source = None, self._templates.sample_topic_phrase(_PLACEHOLDERS[0], topic_classes)
        if length == 2 and self._rng.random() < 0.5:
            if step_ids[0] == step_ids[1] ^ 1:
                text = self._templates.sample_shared_value_question(steps[0], source)
            else:
                text = self._templates.sample_two_step_question(steps[0], steps[1], source)
        for step in steps[:-1]:
            source = self._templates.sample_noun_phrase(step, source)
        return text or self._templates.sample_question(steps[-1], source), [topic], targets

    def _sample_intersection(self, centre: int, first: int) -> tuple[str, list[int], list[int]] | None:
        """Sample a question about the common neighbours of two topics, or about one step beyond them."""
        second = self._sample_next_step(centre)
        if second is None or first not in self._get_groups(centre) or self._is_single_hop_only[first >> 1]:
            return None
        topics = [int(self._rng.choice(self._get_groups(centre)[step])) for step in (first, second)]
        neighbour_sets = [
            self._get_groups(topic)[step ^ 1] for topic, step in zip(topics, (first, second), strict=True)
        ]
        # Real questions rarely add a second constraint if the first has a single result.
        is_redundant = min(map(len, neighbour_sets)) < 2 and self._rng.random() < 0.7
        if topics[0] == topics[1] or is_redundant or max(map(len, neighbour_sets)) > 50 * _MAX_ANSWERS:
            return None
        if len(targets := np.intersect1d(neighbour_sets[0], neighbour_sets[1]).tolist()) > _MAX_ANSWERS:
            return None
        steps = [self._describe_step(step ^ 1, targets) for step in (first, second)]
        noun_phrase = self._templates.sample_intersection_phrase(steps, _PLACEHOLDERS)
        if self._hops < 2 or self._rng.random() < 0.4:
            return self._templates.sample_request(noun_phrase), topics, targets
        last = self._sample_next_step(centre)
        if last is None or last in (first, second) or not (targets := self._follow_step(targets, last)):
            return None
        last_step = self._describe_step(last, targets)
        text = None
        if self._rng.random() < 0.5:
            text = self._templates.sample_two_step_question(steps[0], last_step, *_PLACEHOLDERS)
        return text or self._templates.sample_question(last_step, noun_phrase), topics, targets

    def _get_step_phrases(self, step: int) -> set[str]:
        phrases = self._get_phrases(step >> 1)
        return {*phrases.tail_verbs} if step & 1 else {*phrases.nouns, *phrases.head_verbs}

    def _compute_entity_phrases(self, entity: int) -> set[str]:
        return {phrase for step in self._get_groups(entity) for phrase in self._get_step_phrases(step)}

    def _sample_unanswerable(self, entity: int, step: int) -> tuple[str, list[int], list[int]] | None:
        """Ask for a relation that a neighbour of `entity` lacks, so that the model learns to abstain."""
        if step & 1 or not (groups := self._get_groups(entity)) or step not in groups:
            return None
        neighbours = groups[step if self._rng.random() < 0.5 else self._rng.choice(list(groups))]
        topic = int(self._rng.choice(neighbours))
        if step in self._get_groups(topic) or self._get_step_phrases(step) & self._get_entity_phrases(topic):
            return None
        text = self._templates.sample_question(Step(self._get_phrases(step >> 1), False, ()), _PLACEHOLDERS[0])
        return text, [topic], []

    def sample_record(self, entity: int, step: int) -> Record | None:
        [sample_question] = self._rng.choices(
            (self._sample_chain, self._sample_intersection, self._sample_unanswerable), _QUESTION_TYPE_WEIGHTS
        )
        question = sample_question(entity, step)
        if not question:
            return None
        text, topics, answers = self._templates.add_noise(question[0]), *question[1:]
        mentions = {}
        for placeholder, topic, name in sorted(
            zip(_PLACEHOLDERS, topics, self._names.get_ids(topics), strict=False), key=lambda item: text.index(item[0])
        ):
            label, start = self._get_label(topic), text.index(placeholder)
            if (
                not 0 < len(label) <= _MAX_TOPIC_LENGTH
                or label.startswith("_:")
                or any(map(label.count, _PLACEHOLDERS))
            ):
                return None
            text, mentions[name] = text.replace(placeholder, label), (start, start + len(label))
        # Paraphrases of one path have the same answers, so `--split` keeps them together.
        return make_record(text, mentions, []) | {"answers": self._names.get_ids(answers), "path": answers or [step]}


def generate_questions(
    index: KbIndex, labels: pa.ChunkedArray, relation_labels: pa.Array, options: Options
) -> list[Record]:
    """Return up to `options.generate` distinct questions. `labels` has the label of each entity of `index`."""
    sampler, target_count = _QuestionSampler(index, labels, relation_labels.to_pylist(), options), options.generate or 0
    records: dict[str, Record] = {}
    for _ in range(_MAX_ATTEMPTS):
        for start in sampler.sample_starts(target_count):
            if record := sampler.sample_record(*start):
                line_number = len(records) + 1
                records.setdefault(
                    record["question"],
                    record | {"id": f"synthetic-{line_number}", "line": line_number, "synthetic": True},
                )
            if len(records) == target_count:
                return list(records.values())
    if not records:
        raise InputError("--generate found no question to ask: the knowledge base has no path from a named entity")
    return list(records.values())
