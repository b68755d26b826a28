import math

import pytest
import torch

from graphstore.kb.programs.execution import run_program
from trainers.kb.planner.batching import Example, batch_traces, move_batch
from trainers.kb.planner.grammar import Actions
from trainers.kb.planner.parser import QuestionParser
from trainers.kb.planner.search import find_candidates
from trainers.kb.planner.traces import trace_programs
from trainers.kb.planner.weights import load_weights, save_weights


@pytest.fixture(scope="module")
def parser(network, clinic):
    return QuestionParser(network, clinic.database)


@torch.no_grad()
def score_examples(parser, examples):
    encoding = parser.encode_questions([example.question for example in examples])
    return parser.network.score_traces(encoding, move_batch(batch_traces(examples), torch.device("cpu")))


def create_example(parser, label):
    question = parser.link_question(label.question)
    return Example(question, trace_programs(Actions(question), [label.program]))


def test_the_shipped_weights_answer_over_an_unseen_schema(parser, clinic):
    for question, program, _ in clinic.questions:
        reading = parser.read_question(question)
        assert reading.result.list_rows() == run_program(clinic.database, program).list_rows(), question
        assert not reading.abstention_reason


@pytest.mark.parametrize(
    "question", ["What is the salary of Ann Lie?", "How many patients live in Atlantis?", "?", "x " * 200]
)
def test_an_unanswerable_question_is_declined(parser, question):
    reading = parser.read_question(question)
    assert reading.abstention_reason and reading.score < 0.5


def test_an_unknown_name_in_brackets_is_reported(parser):
    assert parser.read_question("who visited [Zorblat]").abstention_reason == "'Zorblat' is not in the knowledge base"


def test_scores_do_not_depend_on_padding(parser, clinic):
    examples = [create_example(parser, label) for label in clinic.questions]
    smaller = examples[1].question.select_items(examples[1].question.items != examples[1].question.items[-1])
    examples[1] = Example(smaller, trace_programs(Actions(smaller), [clinic.questions[1].program]))
    batched = score_examples(parser, examples)
    for index, example in enumerate(examples):
        for together, alone in zip(batched[:2], score_examples(parser, [example])[:2], strict=True):
            torch.testing.assert_close(together[index, : alone.shape[1]], alone[0], atol=1e-3, rtol=1e-3)


def test_beam_search_and_teacher_forcing_give_the_same_probability(parser, clinic):
    question = parser.link_question(clinic.questions[2].question)
    with torch.no_grad():
        candidates, _ = find_candidates(parser.network, question, parser.encode_questions([question]))
    best = max(candidates, key=lambda candidate: candidate.probability)
    scores = score_examples(parser, [Example(question, trace_programs(Actions(question), [best.program]))])
    assert math.log(best.probability) == pytest.approx(float(scores.log_probabilities.max()), abs=1e-3)


def test_saved_weights_keep_eight_bits(tmp_path):
    weights = {"matrix": torch.randn(200, 200), "bias": torch.randn(5), "encoder.codes": torch.ones(3, 3).byte()}
    save_weights(weights, tmp_path, "credits")
    loaded = load_weights(tmp_path)
    assert torch.equal(loaded["bias"], weights["bias"]) and torch.equal(
        loaded["encoder.codes"], weights["encoder.codes"]
    )
    assert 0 < (loaded["matrix"] - weights["matrix"]).abs().max() <= weights["matrix"].abs().max() / 250
