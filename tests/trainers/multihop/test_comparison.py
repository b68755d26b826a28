"""Tests of the learned comparison priors of `chain`."""

import numpy as np
import pytest

from pipelines.multihop.linking.contexts import link_contexts
from pipelines.multihop.paragraphs import make_paragraph
from trainers.multihop.batching import Question
from trainers.multihop.chain.comparison import compute_option_logits, compute_yes_logit

PARAGRAPHS = {
    "Ada Frost": "Ada Frost (4 March 1850 \u2013 1 May 1940) was a Norwegian poet and painter. She married in 1890.",
    "Finn Holt": "Finn Holt (June 2, 1850 - 1901) was a Norwegian poet. He married in 1875.",
    "Ida Quill": "Ida Quill (born 1960) is a Chilean painter who won a prize in 1999.",
    "Tom Reed": "Tom Reed is a cook.",
    "Ela Kaya": "Ela Kaya (2 APR\u0130L 1970) is a cook.",
}


def create_example(text):
    paragraphs = [make_paragraph(title, content) for title, content in PARAGRAPHS.items() if title in text]
    links = np.array(link_contexts([(text, paragraphs)])[0], int).reshape(-1, 6)
    return Question(text, paragraphs, links), range(len(paragraphs))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Who is older, Finn Holt or Ada Frost?", "Finn Holt"),
        ("Was Ada Frost or Finn Holt born later?", "Ada Frost"),
        ("Who died first, Ada Frost or Finn Holt?", "Ada Frost"),
        ("Who lived longer, Ada Frost or Finn Holt?", "Finn Holt"),
        ("Who married first, Ada Frost or Finn Holt?", "Ada Frost"),
        ("Who is older, Ada Frost or Tom Reed?", None),
        ("Who is older, Ada Frost or Ela Kaya?", "Ela Kaya"),
        ("Who was the first poet, Ada Frost or Ida Quill?", "Ida Quill"),
        ("Who was born first out of Ada Frost or Ida Quill?", "Ida Quill"),
        ("Who was a painter, Ada Frost or Finn Holt?", "Finn Holt"),
        ("Who is the oldest, Ada Frost, Ida Quill or Finn Holt?", None),
    ],
)
def test_losing_option_follows_dates(text, expected):
    question, paragraph_indices = create_example(text)
    logits = compute_option_logits(question, paragraph_indices)
    losers = [question.paragraphs[index].title for index, logit in logits.items() if logit < -0.5]
    assert losers == [expected] * bool(expected)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Are Ada Frost and Finn Holt both poets?", 1),
        ("Are Ada Frost and Finn Holt both painters?", -1),
        ("Are Ada Frost and Finn Holt of the same nationality?", 1),
        ("Are Ada Frost and Ida Quill from the same country?", -1),
        ("Were Ada Frost and Finn Holt born in the same year?", 1),
        ("Did Ada Frost and Finn Holt die in the same year?", -1),
        ("Was Ada Frost born before Ida Quill?", 1),
        ("Is Ada Frost younger than Ida Quill?", -1),
        ("Is Ada Frost a cook?", 0),
    ],
)
def test_yes_no_prior_follows_question_text(text, expected):
    assert np.sign(compute_yes_logit(*create_example(text))) == expected
