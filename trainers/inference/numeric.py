"""Inference for the `numeric` task, which abstains if the passage is unrelated to the question."""

import functools
import itertools
from collections import defaultdict
from collections.abc import Sequence

import pyarrow as pa

from graphstore.errors import InputError
from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from trainers.inference.decision import ANSWERED, BAD_QUESTION, UNSUPPORTED, Decision
from trainers.inference.predictor import Predictor, split_rows
from trainers.inference.wording import (
    extract_content_stems,
    extract_names,
    find_missing_words,
    format_list,
    format_quoted,
)
from trainers.metrics.scoring import Prediction
from trainers.model import Model
from trainers.training.run import Run

_MIN_JACCARD_SIMILARITY = 0.1
"""Between the stems of two passages on one subject. Tuned on DROP's train questions."""
_MAX_ROW_GROUPS = 400


class TrainingQuestionIndex:
    """The question stems of each training passage. "Who won the game?" may share no word with a match report."""

    def __init__(self, dataset: Dataset) -> None:
        self._question_stems: dict[str, set[str]] = defaultdict(set)
        self._extract_stems = functools.cache(extract_content_stems)
        row_groups = SplitReader.open(dataset, "train").read_row_groups(["passage", "question"])
        for rows in itertools.islice(row_groups, _MAX_ROW_GROUPS):
            for passage, question in zip(*rows.to_pydict().values(), strict=True):
                self._question_stems[passage] |= extract_content_stems(question)

    def _has_similar_example(self, question: str, passage: str) -> bool:
        """Whether the questions of a training passage similar to `passage` contain all stems of `question`."""
        query, stems = extract_content_stems(question), extract_content_stems(passage)
        candidates = (self._extract_stems(text) for text, asked in self._question_stems.items() if query <= asked)
        return any(len(stems & other) >= _MIN_JACCARD_SIMILARITY * len(stems | other) for other in candidates)

    def find_missing_words(self, question: str, passage: str) -> list[str]:
        """Like `wording.find_missing_words`, but accept paraphrases ("animals" for goats and hens), except of names."""
        missing = find_missing_words(question, passage)
        is_paraphrase = missing and not extract_names(question) and self._has_similar_example(question, passage)
        return [] if is_paraphrase else missing


class NumericPredictor(Predictor[Decision]):
    task = "numeric"

    def __init__(self, model: Model, run: Run) -> None:
        super().__init__(model)
        self._run = run

    @functools.cached_property
    def _training_questions(self) -> TrainingQuestionIndex | None:
        try:
            return TrainingQuestionIndex(self._run.open_training_dataset())
        except InputError:  # A run also works without its data set.
            return None

    def _decide_row(self, row: pa.RecordBatch, prediction: Prediction) -> Decision:
        question, passage = row["question"][0].as_py(), row["passage"][0].as_py()
        if not passage.strip():
            return Decision(row, prediction, BAD_QUESTION, abstention_reason="the passage is empty")
        answers, score = prediction["answers"], round(prediction["score"], 6)
        missing = find_missing_words(question, passage)
        if missing and self._training_questions:  # The index takes seconds to load, and most questions do not need it.
            missing = self._training_questions.find_missing_words(question, passage)
        if not missing:
            return Decision(row, prediction, ANSWERED, answers, score)
        reason = f"the passage does not speak of {format_quoted(missing)}"
        notes = [] if extract_names(question) else [f"if it does in other words, the guess is {format_list(answers)}"]
        return Decision(row, prediction, UNSUPPORTED, answers, score, reason, notes=notes)

    def decide(self, rows: pa.RecordBatch, predictions: Sequence[Prediction]) -> list[Decision]:
        return list(map(self._decide_row, split_rows(rows), predictions, strict=True))
