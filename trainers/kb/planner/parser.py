"""Answers questions over one database with a `PlannerNetwork`."""

import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch

from graphstore.kb.programs.language import Program
from graphstore.kb.programs.results import Result
from graphstore.kb.typed.database import Database
from trainers.kb.planner.batching import batch_questions, move_batch
from trainers.kb.planner.catalog import Catalog
from trainers.kb.planner.graph_encoder import Encoding
from trainers.kb.planner.linking import LITERAL_KINDS, MAX_QUESTION_TOKENS, LinkedQuestion, link_question
from trainers.kb.planner.network import PlannerNetwork
from trainers.kb.planner.search import Plan, choose_plan, find_candidates
from trainers.kb.planner.weights import load_weights

MIN_SCORE = 0.6
"""The least multiple of 0.05 at which under 15% of the one-column questions of Spider dev get a wrong answer."""
_EMPTY_ODDS = 0.4
"""Scales the odds of an empty result, which many misreadings give. No calibration question has one."""


class Reading(NamedTuple):
    """The best program for a question, which is only a guess if there is an `abstention_reason`."""

    program: Program | None
    result: Result | None
    score: float
    """The calibrated probability that `result` is right."""
    abstention_reason: str = ""


def _list_constants(program: Program) -> list[object]:
    return [value for block in program.list_blocks() for item in block.iterate_conditions() for value in item.values]


def _find_unknown_name(question: LinkedQuestion, program: Program) -> str | None:
    """Return a name in quotes or brackets that matches nothing in the KB, and that `program` does not use."""
    for start, end, value, _, kind in question.literals:
        is_unmatched = LITERAL_KINDS[kind] == "quoted" and not question.matches[start:end, :, :2].any()
        if is_unmatched and not any(map(str.isdigit, str(value))) and value not in _list_constants(program):
            return str(value)
    return None


def load_shipped_network() -> PlannerNetwork:
    with torch.device("meta"):
        network = PlannerNetwork()
    network.load_state_dict(load_weights(), assign=True)
    return network.eval()


class QuestionParser:
    """`constants` are `(domain, value)` pairs that a program may use although the question does not state them.
    `extra_encoder` returns vectors that are added to those of the questions' tokens.

    The text encoder of `network` must not change afterwards, since the vectors of the schema's names are cached.
    """

    def __init__(
        self,
        network: PlannerNetwork,
        database: Database,
        constants: Sequence[tuple[int, float]] = (),
        extra_encoder: Callable[[Sequence[LinkedQuestion]], torch.Tensor] | None = None,
    ) -> None:
        self.network, self.database, self.constants, self.extra_encoder = network, database, constants, extra_encoder
        self._name_vectors: dict[tuple[int, ...], torch.Tensor] = {}

    @functools.cached_property
    def catalog(self) -> Catalog:
        return Catalog(self.database, self.network.text_encoder.create_lexicon())

    def link_question(self, text: str) -> LinkedQuestion | None:
        """Return the input for the question `text`, or None if it is too long or the database is empty."""
        if not self.database.schema.classes or len(self.catalog.lexicon.tokenize(text)) > MAX_QUESTION_TOKENS:
            return None
        return link_question(self.catalog, text, self.constants)

    def _encode_names(self, token_ids: torch.Tensor) -> torch.Tensor:
        """Encode each name alone, so that its vector does not depend on the order of the questions."""
        names = [tuple(filter(None, row)) for row in token_ids.tolist()]
        for name in set(names) - self._name_vectors.keys():
            self._name_vectors[name] = self.network.encode_names(token_ids.new_tensor([name]))[0]
        return torch.stack([self._name_vectors[name].to(token_ids.device) for name in names])

    def encode_questions(self, questions: Sequence[LinkedQuestion]) -> Encoding:
        batch = move_batch(batch_questions(questions), self.network.calibration.device)
        with torch.no_grad():
            tokens, names = self.network.text_encoder(batch.token_ids), self._encode_names(batch.names)
        return self.network.encode(
            batch, tokens + self.extra_encoder(questions) if self.extra_encoder else tokens, names
        )

    def find_plan(self, question: LinkedQuestion) -> Plan | None:
        with torch.no_grad():
            candidates, abstention = find_candidates(self.network, question, self.encode_questions([question]))
        return choose_plan(self.database, candidates, abstention)

    def read_question(self, text: str) -> Reading:
        """Return the best reading of the question `text`."""
        if not (question := self.link_question(text)):
            return Reading(None, None, 0.0, f"the KB is empty, or the question has over {MAX_QUESTION_TOKENS} tokens")
        if not (plan := self.find_plan(question)):
            return Reading(None, None, 0.0, "no program over this KB fits the question")
        *weights, bias = self.network.calibration.tolist()
        odds = math.exp(math.sumprod(weights, plan.evidence) + bias) * (1 if plan.result.row_count else _EMPTY_ODDS)
        score = odds / (1 + odds)
        if name := _find_unknown_name(question, plan.program):
            return Reading(plan.program, plan.result, 0.0, f"{name!r} is not in the knowledge base")
        if score >= MIN_SCORE:
            return Reading(plan.program, plan.result, score)
        offset = question.token_spans[plan.ignored_token or 0, 0]
        word = next((item[0] for item in re.finditer(r"\w+", text) if item.start() <= offset < item.end()), None)
        reason = f"no program over this KB accounts for {word!r}" if plan.ignored_token and word else ""
        return Reading(plan.program, plan.result, score, reason or "no program over this KB is likely to be right")
