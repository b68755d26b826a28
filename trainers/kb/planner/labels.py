"""Chooses the programs that each train question is trained on."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import torch

from graphstore.format import kb
from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from graphstore.kb.programs.language import Program
from graphstore.kb.programs.search_labels import derive_labels
from graphstore.kb.programs.syntax import format_domain, parse_program
from graphstore.kb.typed.database import Database
from graphstore.kb.typed.schema import Schema
from trainers.kb.planner.batching import Example, batch_traces, move_batch
from trainers.kb.planner.grammar import Actions
from trainers.kb.planner.parser import QuestionParser
from trainers.kb.planner.traces import trace_programs

_MAX_RANKED_QUESTIONS = 2_000
"""Further questions keep the order of the search, since ranking one takes as long as training on it."""


class Labels(NamedTuple):
    programs: dict[str, list[Program]]
    """By question."""
    constants: list[tuple[int, float]]


def resolve_constants(schema: Schema, constants: Sequence[tuple[str, float]]) -> list[tuple[int, float]]:
    """Replace the column names in `constants` by their domains, and drop those that `schema` lacks."""
    domains = {format_domain(schema, domain): domain for domain in range(len(schema.domains))}
    return [(domains[name], value) for name, value in constants if name in domains]


def read_labels(dataset: Dataset, database: Database, train: SplitReader) -> Labels:
    """Return the programs that the build stored for the rows of `train` or, if it stored none, search for them."""
    if (stored_constants := dataset.manifest["side"].get(kb.CONSTANTS)) is not None:
        schema, batches = database.schema, train.read_row_groups(["question", kb.PROGRAMS.name])
        pairs = (pair for batch in batches for pair in zip(*batch.to_pydict().values(), strict=True))
        return Labels(
            {question: [parse_program(schema, text) for text in texts] for question, texts in pairs if texts},
            resolve_constants(schema, [(item["column"], item["value"]) for item in stored_constants]),
        )
    rows = [row for batch in train.read_row_groups(["question", "answers"]) for row in batch.to_pylist()]
    questions = {row["question"]: row["answers"] for row in rows if row["answers"] is not None}
    programs, constants = derive_labels(database, list(questions.items()))
    return Labels({question: found for question, found in zip(questions, programs, strict=True) if found}, constants)


def _rank_programs(parser: QuestionParser, text: str, programs: Sequence[Program]) -> list[Program]:
    """Return those of `programs` that the grammar can spell, in the order of the network's probabilities."""
    if not (question := parser.link_question(text)):
        return []
    actions = Actions(question)
    if not (pairs := [(trace, program) for program in programs for trace in trace_programs(actions, [program])]):
        return []
    traces = move_batch(
        batch_traces([Example(question, [trace for trace, _ in pairs])]), parser.network.calibration.device
    )
    with torch.no_grad():
        scores = parser.network.score_traces(parser.encode_questions([question]), traces).log_probabilities[0]
    return list(dict.fromkeys(pairs[index][1] for index in scores.argsort(descending=True, stable=True).tolist()))


def select_programs(parser: QuestionParser, programs: dict[str, list[Program]], limit: int) -> dict[str, list[Program]]:
    """Keep the `limit` likeliest `programs` of each question, which rules out most that give the answer by chance."""
    ambiguous = itertools.islice(
        (text for text, found in programs.items() if len(found) > limit), _MAX_RANKED_QUESTIONS
    )
    ranked = programs | {text: _rank_programs(parser, text, programs[text]) for text in ambiguous}
    return {text: found[:limit] for text, found in ranked.items() if found}
