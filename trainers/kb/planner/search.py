"""Grows the likeliest programs for a question by beam search, and chooses among their results."""

import contextlib
import math
from typing import NamedTuple

import torch

from graphstore.kb.programs.execution import run_program
from graphstore.kb.programs.language import Program, ProgramError, check_program
from graphstore.kb.programs.results import Result
from graphstore.kb.programs.rewriting import resolve_contradictions
from graphstore.kb.typed.database import Database
from trainers.kb.planner.batching import Example, batch_traces, move_batch
from trainers.kb.planner.grammar import CHOICE_KINDS, KEYWORD_ACTIONS, Actions, Choice, resume_growth
from trainers.kb.planner.graph_encoder import Encoding
from trainers.kb.planner.linking import LinkedQuestion
from trainers.kb.planner.network import DecoderState, PlannerNetwork
from trainers.kb.planner.traces import MAX_ACTIONS, record_trace

BEAM_SIZE = 6
_LOG_MARGIN = 4.0
"""A partial program is dropped if its log probability is this far below that of a complete one."""
_MIN_RELATIVE_WEIGHT = 0.03
"""A program with less than this fraction of the best weight so far is not run."""
_EMPTY_RESULT_WEIGHT = 0.2
"""People mostly ask for what exists, so an empty result is evidence of a misreading."""


class Candidate(NamedTuple):
    program: Program
    probability: float
    verdict: float
    """The verifier's probability that the program is right."""
    ignored_token: int | None
    """The token that the program most likely ignores, if the verifier finds one."""


class Plan(NamedTuple):
    program: Program
    result: Result
    evidence: tuple[float, ...]
    """The log probability of the programs with this result, and three logits: of their share among all candidates, of
    the verdict, and of abstention. Label smoothing lowers the first with a program's length, but not the share."""
    ignored_token: int | None


class _Hypothesis(NamedTuple):
    log_probability: float
    history: tuple[int, ...]
    parent: int


def _run_beam(network: PlannerNetwork, actions: Actions, encoding: Encoding) -> list[tuple[_Hypothesis, Program]]:
    memories, state = network.prepare_memories(encoding), None
    finished: list[tuple[_Hypothesis, Program]] = []
    hypotheses, floor = [_Hypothesis(0.0, (), 0)], -math.inf
    for _ in range(MAX_ACTIONS):
        beam: list[tuple[_Hypothesis, Choice]] = []
        for hypothesis in sorted(hypotheses, reverse=True):
            if len(beam) == BEAM_SIZE or hypothesis.log_probability < floor:
                break
            outcome = resume_growth(actions, hypothesis.history)
            if isinstance(outcome, Choice):
                beam.append((hypothesis, outcome))
            elif outcome:
                with contextlib.suppress(ProgramError):
                    check_program(actions.schema, outcome)
                    finished.append((hypothesis, resolve_contradictions(actions.schema, outcome)))
                    floor = max(floor, hypothesis.log_probability - _LOG_MARGIN)
        if not beam or len(finished) > 2 * BEAM_SIZE:
            break
        if state is not None:
            parents = [hypothesis.parent for hypothesis, _ in beam]
            state = DecoderState(state.hidden[:, parents], state.coverage[:, parents])
        inputs = [[(CHOICE_KINDS.index(choice.kind), choice.focus, (0, *item.history)[-1])] for item, choice in beam]
        scores = network.score_steps(encoding, memories, torch.tensor([inputs], device=encoding.nodes.device), state)
        action_logits, feature_logits = (logits[0, :, 0].float().cpu().numpy() for logits in scores[:2])
        hypotheses, state = [], scores.state
        for index, (hypothesis, choice) in enumerate(beam):
            options = choice.list_options()
            logits = torch.from_numpy(
                action_logits[index, list(options)] + feature_logits[index, list(options.values())]
            )
            ranked = sorted(zip(logits.log_softmax(0).tolist(), options, strict=True), reverse=True)[:BEAM_SIZE]
            hypotheses += [
                _Hypothesis(hypothesis.log_probability + value, (*hypothesis.history, action), index)
                for value, action in ranked
            ]
    return finished


def find_candidates(
    network: PlannerNetwork, question: LinkedQuestion, encoding: Encoding
) -> tuple[list[Candidate], float]:
    """Return the well-typed programs that beam search finds for `question`, and the probability of abstention.

    `encoding` is that of a batch of `question` alone.
    """
    actions = Actions(question)
    if not (finished := _run_beam(network, actions, encoding)):
        return [], 1.0
    histories = [*(hypothesis.history for hypothesis, _ in finished), (KEYWORD_ACTIONS["abstain"],)]
    traces = [trace for history in histories if (trace := record_trace(actions, history))]
    batch = move_batch(batch_traces([Example(question, traces)]), encoding.nodes.device)
    log_probabilities, verdicts, vetoes = (scores[0] for scores in network.score_traces(encoding, batch))
    candidates = [
        Candidate(
            program, math.exp(item.log_probability), float(verdict), int(veto.argmax()) if veto.max() > 0 else None
        )
        for (item, program), verdict, veto in zip(finished, verdicts[:-1].sigmoid(), vetoes[:-1], strict=True)
    ]
    return candidates, float(log_probabilities[-1].exp())


def compute_logit(probability: float) -> float:
    probability = min(max(probability, 3e-3), 1 - 3e-3)
    return math.log(probability / (1 - probability))


def _is_same_result(first: Result, second: Result) -> bool:
    """Compare the cells of each column as sets."""
    return (
        first.row_count == second.row_count
        and len(first.columns) == len(second.columns)
        and all(
            any(
                one.values.type == other.values.type and one.values.sort().equals(other.values.sort())
                for other in second.columns
            )
            for one in first.columns
        )
    )


def choose_plan(database: Database, candidates: list[Candidate], abstention: float) -> Plan | None:
    """Run the likely `candidates`, and return the best program of the result with the greatest summed weight.

    `abstention` is the decoder's probability that the question has no program.
    """
    groups: list[tuple[Result, list[Candidate]]] = []

    def compute_weight(group: tuple[Result, list[Candidate]]) -> float:
        weight = sum(candidate.probability * candidate.verdict for candidate in group[1])
        return weight if group[0].row_count else weight * _EMPTY_RESULT_WEIGHT

    for candidate in sorted(candidates, key=lambda item: -item.probability * item.verdict):
        if groups and candidate.probability * candidate.verdict < _MIN_RELATIVE_WEIGHT * max(
            map(compute_weight, groups)
        ):
            break
        with contextlib.suppress(ProgramError):  # It joins too many rows.
            result = run_program(database, candidate.program)
            if not (group := next((group for group in groups if _is_same_result(group[0], result)), None)):
                groups.append(group := (result, []))
            group[1].append(candidate)
    if not groups:
        return None
    result, members = max(groups, key=compute_weight)
    best = members[0]
    probability = sum(member.probability for member in members) if result.row_count else best.probability
    share = probability / sum(candidate.probability for candidate in candidates)
    evidence = (math.log(probability), compute_logit(share), compute_logit(best.verdict), compute_logit(abstention))
    return Plan(best.program, result, evidence, best.ignored_token)
