"""Tests of the shipped log-linear models of the untrained `chain`, on given encoder outputs."""

import numpy as np
import pytest

from graphstore.format.multihop import Span
from pipelines.multihop.linking.contexts import link_contexts
from pipelines.multihop.paragraphs import make_paragraph
from pretraining.reader.fitting import Choice, fit_weights
from trainers.inference.multihop import MIN_SCORE
from trainers.multihop.batching import Question, join_paragraphs
from trainers.multihop.chain.selection import Candidate, Reading, score_chains, select_paragraphs
from trainers.multihop.linear import WEIGHTS_FILE, compute_probabilities, compute_probability

PARAGRAPHS = [
    make_paragraph("Mill Pond", "Mill Pond is a film directed by Ada Fenwick."),
    make_paragraph("Ada Fenwick", "Ada Fenwick is a director. Her father was Tom Reed."),
    make_paragraph("Long Road", "Long Road is a film about a toll."),
]


def create_reading(text, relevance, answers):
    """`answers` holds the paragraph index, text, log-probability and margin of each candidate."""
    question = Question(text, PARAGRAPHS, np.array(link_contexts([(text, PARAGRAPHS)])[0], int).reshape(-1, 6))
    relevance, candidates = dict(enumerate(relevance)), []
    for index, answer, *scores in answers:
        start = PARAGRAPHS[index].text.index(answer)
        candidates.append(Candidate(Span(index, 0, start, start + len(answer)), *scores))
    chains = score_chains(question, relevance)
    return Reading(question, relevance, chains, select_paragraphs(chains), candidates)


def test_second_hop_is_preferred_to_bridge_entity():
    answers = [(0, "Ada Fenwick", -0.4, 3), (1, "Tom Reed", -1.6, 2)]
    reading = create_reading("Who is the father of the director of Mill Pond?", [6, -1, -6], answers)
    assert reading.paragraph_indices == [0, 1]
    assert reading.select_candidate()[0] == reading.candidates[1]


@pytest.mark.xfail(strict=True, reason="the span model has few one-hop examples whose answer is a linked entity")
def test_linked_entity_can_be_the_answer():
    answers = [(0, "Ada Fenwick", -0.01, 10), (1, "Tom Reed", -4.9, 5)]
    reading = create_reading("Who directed Mill Pond?", [9, -3, -8], answers[:1])
    reading = reading._replace(paragraph_indices=[0, 1], candidates=create_reading("?", [0], answers).candidates)
    assert reading.select_candidate()[0] == reading.candidates[0]


@pytest.mark.parametrize(("margin", "is_answered"), [(12, True), (-6, False)])
def test_confidence_follows_reader_margin(margin, is_answered):
    reading = create_reading("What is Long Road about?", [-9, -10, 8], [(2, "a toll", -0.1, margin)])
    score = compute_probability("confidence", reading.extract_confidence_features(*reading.select_candidate()))
    assert (score >= MIN_SCORE) == is_answered


@pytest.mark.parametrize(
    ("relevance", "log_odds", "expected_index"), [(0, (6, -2), 0), (0, (-2, 6), 1), (-6, (-7, -7), 2)]
)
def test_yes_no_follows_relevance_and_entailment(relevance, log_odds, expected_index):
    reading = create_reading("Is Long Road a musical?", [-10, -10, relevance], [(2, "a toll", -0.1, 0)])
    options = reading.extract_yes_no_features(reading.candidates[0], *log_odds)
    assert compute_probabilities("yes_no", options).argmax() == expected_index


def test_encoder_text_includes_headings():
    question = Question("?", [make_paragraph("Port", "It is 2525.")], [], [["services/", "Mailer"]])
    assert join_paragraphs(question.paragraphs_with_headings, [0]) == "services, Mailer, Port: It is 2525."


def test_fit_recovers_log_odds():
    choices = [Choice.from_label({"bias": 1.0}, index % 4 > 0) for index in range(40)]
    assert fit_weights("test", choices, penalty=0)["bias"] == pytest.approx(np.log(3), abs=1e-3)


def test_shipped_weights_are_small():
    assert WEIGHTS_FILE.stat().st_size < 500_000
