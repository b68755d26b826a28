"""The task-independent view of one question. Each task has a module in this package that defines its `PAGES`."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from graphstore.registry import import_reference
from hopgraph.reports.diagram import Box, Diagram

if TYPE_CHECKING:
    from graphstore.format.dataset import Dataset

_MAX_TABLE_ROWS = 2000

type Record = Mapping[str, Any]


class Mark(NamedTuple):
    start: int
    end: int
    style: str
    tooltip: str = ""


class Segment(NamedTuple):
    text: str
    style: str
    tooltip: str


type StyledText = list[tuple[str, list[Segment]]]
"""Runs of consecutive segments, each with the style of its outline, which may be empty."""
_OUTLINE_STYLES = ("used", "for-gold")


def apply_marks(text: str, marks: Iterable[Mark]) -> StyledText:
    """Split `text` at the boundaries of `marks`, which may overlap, and give each segment the styles that cover it."""
    marks_by_start = defaultdict(list)
    for mark in marks:
        marks_by_start[mark.start].append(mark)
    boundaries = sorted(
        {0, len(text), *marks_by_start, *(mark.end for group in marks_by_start.values() for mark in group)}
    )
    runs: StyledText = []
    active_marks: list[Mark] = []
    for start, end in itertools.pairwise(boundaries):
        active_marks = [mark for mark in (*active_marks, *marks_by_start[start]) if mark.end > start]
        styles = dict.fromkeys(mark.style for mark in active_marks)
        tooltips = dict.fromkeys(mark.tooltip for mark in active_marks)
        outline = " ".join(style for style in styles if style in _OUTLINE_STYLES)
        if not runs or runs[-1][0] != outline:
            runs.append((outline, []))
        inner_style = " ".join(style for style in styles if style not in _OUTLINE_STYLES)
        runs[-1][1].append(Segment(text[start:end], inner_style, "; ".join(filter(None, tooltips))))
    return runs


class Figure(NamedTuple):
    title: str
    diagram: Diagram
    caption: str


class Text(NamedTuple):
    title: str
    runs: StyledText


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    row_count: int

    @classmethod
    def from_rows(cls, title: str, header: Sequence[str], rows: Iterable[Sequence[str]], row_count: int) -> Table:
        return cls(title, header, list(itertools.islice(rows, _MAX_TABLE_ROWS)), row_count)


@dataclass
class QuestionView:
    question: StyledText
    figures: list[Figure] = field(default_factory=list)
    """The first is expanded, and the others are collapsed."""
    texts: list[Text] = field(default_factory=list)
    other_texts: list[Text] = field(default_factory=list)
    legend: dict[str, str] = field(default_factory=dict)
    """The description of each style that the texts use."""
    table: Table | None = None
    program: str | None = None
    open_tables: list[Table] = field(default_factory=list)
    caption: str = ""
    """Follows `open_tables`."""


@dataclass(frozen=True)
class Example:
    """A question with its labels and prediction. `reasoning` and `gold` are like `ask`'s `reasoning`, or empty."""

    graph: Record
    """The row in the format of `show --json`."""
    gold: Record
    reasoning: Record = field(default_factory=dict)
    answers: Sequence[str] = ()
    """The predicted answers."""
    is_wrong: bool = False

    @property
    def answer_box(self) -> Box:
        return Box.from_names(
            self.answers or [""], *(("wrong", "wrong answer") if self.is_wrong else ("answer", "answer"))
        )

    @property
    def gold_to_draw(self) -> Record:
        """The gold reasoning, omitted if the prediction is correct and has its own reasoning."""
        return self.gold if self.is_wrong or not self.reasoning else {}

    @property
    def gold_answers(self) -> list[str]:
        return [answer if isinstance(answer, str) else ", ".join(answer) for answer in self.graph["answers"]]


@dataclass(frozen=True)
class TaskPages:
    build_view: Callable[[Example], QuestionView]
    derive_gold: Callable[[Record, Record], Record]
    """Derives the gold reasoning from a labelled row and its graph."""
    get_answers: Callable[[Record], Sequence[str]]
    """Returns the answers of a prediction."""
    get_coverage_mask: Callable[[pa.RecordBatch], Sequence[bool]]
    """Returns for each row whether its graph contains what the gold answer needs."""
    coverage_hint: str
    """Explains a row that is not covered, and suggests a remedy."""
    graph_viewer: Callable[[Dataset], Callable[[pa.RecordBatch], dict[str, Any]]] | None = None
    """A cheaper replacement for the format's `graph_viewer`."""
    get_question_types: Callable[[pa.RecordBatch], list[str]] | None = None
    """Returns each row's question type, for a task whose scores have no `type`."""


def get_task_pages(task: str) -> TaskPages:
    return import_reference(f"hopgraph.reports.{task}:PAGES")
