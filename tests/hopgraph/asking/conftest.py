import pytest

from trainers.inference.decision import UNSUPPORTED
from trainers.inference.kb.decision import KbDecision
from trainers.inference.kb.predictor import KbPredictor


@pytest.fixture
def declining_planner(monkeypatch):
    """Make `planner` decline the questions that a graph model passes to it."""
    prediction, reason = {"answers": [], "program": None}, "no program fits"
    monkeypatch.setattr(
        KbPredictor,
        "_ask_planner",
        lambda self, row: KbDecision(row, prediction, UNSUPPORTED, abstention_reason=reason),
    )
