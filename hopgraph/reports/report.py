"""The page of `evaluate`, and the page of `demo`, which contains one such report per task."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from graphstore.format.dataset import Dataset
from hopgraph.asking import create_reasoner
from hopgraph.reports.curves import build_training_charts
from hopgraph.reports.outcomes import ABSENT, MAX_SAMPLES, MISSED, REJECTED, RIGHT, UNSCORED, Outcomes
from hopgraph.reports.question_view import Record
from hopgraph.reports.questions import CardBuilder, GraphAnswer, build_answer_card
from hopgraph.reports.templating import render_template


@dataclass
class Report:
    """A snapshot of the run's description and log, so that a page rendered later still describes this evaluation."""

    run_name: str
    description: Record
    log: Sequence[Record]
    dataset: Dataset
    result: Record
    outcomes: Outcomes
    notes: Sequence[str]

    def render_page(self) -> str:
        return render_template("evaluation.html", report=self.build_context())

    def _build_groups(self) -> list[Record]:
        builder, get_reasoning, split = CardBuilder(self.dataset), create_reasoner(self.dataset), self.result["split"]
        groups: list[Record] = []
        for outcome in (MISSED, ABSENT, RIGHT, UNSCORED):
            cards = []
            for row, prediction, scores in self.outcomes.samples[outcome]:
                card_prediction: dict[str, object] = {
                    "score": prediction["score"],
                    "scores": scores,
                    "reasoning": get_reasoning(row, prediction),
                }
                card_prediction["answers"] = builder.pages.get_answers(prediction)
                cards.append(builder.build_card(row, split, card_prediction, outcome in (MISSED, ABSENT)))
            if cards:
                groups.append({"outcome": outcome, "count": self.outcomes.counts[outcome], "cards": cards})
        return groups

    def build_context(self) -> Record:
        result, outcomes, manifest = self.result, self.outcomes, self.dataset.manifest
        counts = {outcome: outcomes.counts[outcome] for outcome in MAX_SAMPLES} | {REJECTED: result["rejected"]}
        labelled_reject_count = max(result["labelled"] - len(outcomes.typed_scores), 0)
        typed_summary = (
            outcomes.scoring.summarize_scores(outcomes.typed_scores, labelled_reject_count)
            if outcomes.typed_scores
            else {}
        )
        best = next((entry for entry in reversed(self.log) if entry["best"]), None)
        rejects = (
            item
            for item in self.dataset.rejects(result["split"])
            if item["position"] not in outcomes.recovered_positions
        )
        return {
            "needs_graph": outcomes.needs_graph,
            "task": self.dataset.task,
            "run": self.run_name,
            "description": self.description,
            "result": result,
            "metrics": outcomes.scoring.metrics,
            "by_type": result.get("by_type") or typed_summary.get("by_type", {}),
            "notes": self.notes,
            "counts": {outcome: count for outcome, count in counts.items() if count},
            "coverage_hint": outcomes.pages.coverage_hint,
            "groups": self._build_groups(),
            "rejects": list(itertools.islice(rejects, MAX_SAMPLES[REJECTED])),
            "dataset": self.dataset.root.name,
            "manifest": manifest,
            "training": best
            and {"best": best, "last": self.log[-1], "curves": build_training_charts(self.log, best["epoch"])},
        }


def render_demo_page(
    reports: Mapping[str, Report], answers: Mapping[str, Sequence[GraphAnswer]], database_answers: Sequence[GraphAnswer]
) -> str:
    parts = [(report.build_context(), list(map(build_answer_card, answers[task]))) for task, report in reports.items()]
    return render_template("demo.html", parts=parts, database_cards=list(map(build_answer_card, database_answers)))
