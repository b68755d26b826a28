"""Runs the network on databases that it was not trained on, and fits its scores to the outcomes."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from graphstore.kb.programs.execution import run_program
from pretraining.planner.corpus import LabelledDatabase
from pretraining.planner.spider import RowSet, create_row_set, read_spider
from trainers.kb.planner.linking import LinkedQuestion
from trainers.kb.planner.negatives import hide_requirement
from trainers.kb.planner.network import PlannerNetwork
from trainers.kb.planner.parser import MIN_SCORE, QuestionParser

_HIDING_RATE = 0.2
_NO_EVIDENCE = (-9.0, -5.0, -5.0, 5.0)
_UNINFORMATIVE_RESULTS = [create_row_set(rows) for rows in ([], [[0]], [[False]], [[True]])]


class HeldOutQuestion(NamedTuple):
    group: str
    parser: QuestionParser
    question: LinkedQuestion | None
    gold_rows: RowSet | None
    """None for an unanswerable question."""


class Outcome(NamedTuple):
    group: str
    evidence: tuple[float, ...]
    is_right: bool


def iterate_held_out(
    network: PlannerNetwork, spider: Path, databases: Sequence[LabelledDatabase]
) -> Iterator[HeldOutQuestion]:
    """Yield the questions of Spider's dev file and of the corpus `databases`."""
    for _, database, records in read_spider(spider, "dev"):
        parser = QuestionParser(network, database)
        for question, _, rows in records:
            group = "Spider dev, one column" if len(rows[0]) == 1 else "Spider dev, several columns"
            yield HeldOutQuestion(group, parser, parser.link_question(question), create_row_set(rows))
    generator = random.Random(0)
    for _, corpus_database, labels in databases:
        parser = QuestionParser(network, corpus_database)
        for question, program, is_answerable in labels:
            gold_rows = (
                create_row_set(run_program(corpus_database, program).list_rows()) if program and is_answerable else None
            )
            linked = parser.link_question(question)
            if gold_rows not in _UNINFORMATIVE_RESULTS:
                yield HeldOutQuestion("corpus" if is_answerable else "corpus, unanswerable", parser, linked, gold_rows)
            if linked and program and is_answerable and generator.random() < _HIDING_RATE:
                hidden = hide_requirement(linked, [program], generator)
                yield from (
                    [HeldOutQuestion("corpus, requirement hidden", parser, hidden.question, None)] if hidden else ()
                )


def find_outcome(item: HeldOutQuestion) -> Outcome:
    if not item.question or not (plan := item.parser.find_plan(item.question)):
        return Outcome(item.group, _NO_EVIDENCE, False)
    return Outcome(item.group, plan.evidence, create_row_set(plan.result.list_rows()) == item.gold_rows)


def fit_calibration(outcomes: Sequence[Outcome]) -> torch.Tensor:
    """Return the weights and the bias of the logistic regression of rightness on the evidence."""
    inputs = torch.tensor([(*outcome.evidence, 1.0) for outcome in outcomes])
    targets, weights = torch.tensor([float(outcome.is_right) for outcome in outcomes]), torch.zeros(inputs.shape[1])
    for _ in range(20):  # Newton's method.
        scores = (inputs @ weights).sigmoid()
        hessian = inputs.T * scores * (1 - scores) @ inputs + torch.eye(len(weights))
        weights += torch.linalg.solve(hessian, inputs.T @ (targets - scores) - weights)
    return weights


def format_outcomes(outcomes: Sequence[Outcome], calibration: torch.Tensor) -> Iterator[str]:
    for group in sorted({outcome.group for outcome in outcomes}):
        members = [outcome for outcome in outcomes if outcome.group == group]
        scores = (torch.tensor([(*outcome.evidence, 1.0) for outcome in members]) @ calibration).sigmoid()
        is_right, is_answered = torch.tensor([outcome.is_right for outcome in members]), scores >= MIN_SCORE
        masks = {"best guess right": is_right, "right": is_right & is_answered, "wrong": ~is_right & is_answered}
        masks["right above 0.9"] = is_right[scores > 0.9]
        yield f"{group} ({len(members)}): " + ", ".join(
            f"{name} {mask.float().mean():.1%}" for name, mask in masks.items()
        )
