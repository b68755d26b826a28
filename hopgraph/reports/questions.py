"""The pages of `show` and `ask`, with one card per question."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, cast

import pyarrow as pa

from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from hopgraph.reports.kb_programs import build_program_view
from hopgraph.reports.question_view import Example, QuestionView, Record, apply_marks, get_task_pages
from hopgraph.reports.templating import render_template


class GraphAnswer(Protocol):
    """A result of `ask`: its JSON fields, and the graph of its question."""

    @property
    def graph(self) -> Record | None: ...

    def __getitem__(self, key: str, /) -> Any: ...

    def __contains__(self, key: object, /) -> bool: ...


@dataclass
class Card:
    question: str
    view: QuestionView
    subtitle: str = ""
    gold_answers: Sequence[str] = ()
    prediction: Record | GraphAnswer = field(default_factory=dict)
    """The predicted `answers` and `score`, and any other fields of `ask`."""
    is_wrong: bool = False
    notes: Sequence[str] = ()


class CardBuilder:
    """Builds the cards of the rows of `dataset`."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset, self.pages = dataset, get_task_pages(dataset.task)

    @functools.cached_property
    def _view_graph(self) -> Callable[[pa.RecordBatch], dict[str, Any]]:
        return (self.pages.graph_viewer or self.dataset.format.graph_viewer)(self.dataset)

    def build_card(
        self, row: pa.RecordBatch, split: str, prediction: Record | None = None, is_wrong: bool = False
    ) -> Card:
        (fields,), prediction = row.to_pylist(), prediction or {}
        graph = {"question": fields["question"], "answers": fields["answers"] or []} | self._view_graph(row)
        gold = self.pages.derive_gold(fields, graph) if fields["answers"] else {}
        example = Example(graph, gold, prediction.get("reasoning", {}), prediction.get("answers", ()), is_wrong)
        # An evaluation report shows the hint once, above all such questions.
        is_uncovered = not prediction and fields["answers"] and not self.pages.get_coverage_mask(row)[0]
        notes = [self.pages.coverage_hint] if is_uncovered else []
        subtitle = " \N{MIDDLE DOT} ".join([fields["id"], split, *(["synthetic"] if graph.get("synthetic") else [])])
        view = self.pages.build_view(example)
        return Card(fields["question"], view, subtitle, example.gold_answers, prediction, is_wrong, notes)


def build_answer_card(answer: GraphAnswer) -> Card:
    if "program" in answer:
        view = build_program_view(answer["question"], cast(Record, answer))
    elif answer.graph is None:
        view = QuestionView(apply_marks(answer["question"], ()))
    else:
        example = Example(answer.graph, {}, answer["reasoning"], answer["answers"])
        view = get_task_pages(answer["task"]).build_view(example)
    subtitle = f"{answer['task']} \N{MIDDLE DOT} {answer['model']}"
    return Card(answer["question"], view, subtitle, prediction=answer, notes=answer["notes"])


def render_answers(answers: Sequence[GraphAnswer], total: int) -> str:
    cards = list(map(build_answer_card, answers))
    return render_template("questions.html", command="ask", subject="Answers", cards=cards, total=total)


def render_rows_page(dataset: Dataset, readers: Mapping[str, SplitReader], max_rows: int) -> str:
    """Render the first `max_rows` rows of `readers`, which maps split names to readers of `dataset`."""
    builder = CardBuilder(dataset)
    all_cards = (builder.build_card(row, split) for split, reader in readers.items() for row in reader.read_batches(1))
    cards, total = list(itertools.islice(all_cards, max_rows)), sum(map(len, readers.values()))
    return render_template("questions.html", command="show", subject=dataset.root.name, cards=cards, total=total)
