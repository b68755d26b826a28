"""The shipped classifier of question forms. X stands for a topic."""

import re

import pytest
import torch

from tests.helpers import get_public_data
from trainers.inference.kb.question_forms import SLOTS
from trainers.inference.kb.router import WEIGHTS_FILE, QuestionForm, load_router

QUESTIONS = {
    QuestionForm.PATH: ["Who reports to X?", "where does the manager of X live", "Where does Bram Qwill live?"],
    QuestionForm.COUNT: ["How many people report to X?", "what is the number of ships based in X"],
    QuestionForm.YES_NO: ["Does X live in X?", "Was X built in X?"],
    QuestionForm.OTHER: ["Who in X does not live in X?", "Who joined after X?", "what is the oldest ship in X"],
}


@pytest.mark.parametrize("form", QUESTIONS)
def test_router_classifies_each_form(form):
    texts = [text.replace("X", SLOTS[0]) for text in QUESTIONS[form]]
    assert load_router().classify_questions(texts) == [form] * len(texts)


def test_logits_do_not_depend_on_the_batch():
    router = load_router()
    token_lists = [router.tokenize(text) for text in ("", "?", "who", "\N{SNOWMAN} caf\xe9 " * 500)]
    torch.testing.assert_close(router(token_lists), torch.cat([router([tokens]) for tokens in token_lists]))
    assert WEIGHTS_FILE.stat().st_size < 300_000


def test_one_hop_metaqa_questions_are_paths():
    lines = get_public_data("metaqa/1-hop/qa_dev.txt").read_text().splitlines()[::20]
    forms = load_router().classify_questions([re.sub(r"\[.*\]", SLOTS[0], line.split("\t")[0]) for line in lines])
    assert forms.count(QuestionForm.PATH) >= 0.95 * len(forms)
