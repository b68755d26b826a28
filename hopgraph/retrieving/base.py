"""The results of `retrieve`, and the validation that all tasks share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NotRequired, TypedDict, overload

from graphstore.errors import InputError, validate_integer
from graphstore.io.text_files import MalformedRecordError, validate_json_string
from pipelines.build.questions import MAX_QUESTION_LENGTH

MAX_RESULTS = 1000


class Via(TypedDict):
    """A link from an earlier result."""

    result: int
    """The index of that result."""
    title: str
    """Its title."""
    text: str
    """The mention in its text."""
    match: str


class Result(TypedDict):
    title: str
    text: str
    score: float
    file: str | None
    line: int | None
    via: Via | None
    headings: NotRequired[list[str]]
    page: NotRequired[int]


class Retrieval(TypedDict):
    question: str
    results: list[Result]
    error: NotRequired[str]
    """Why a line of standard input is not a question."""


def parse_question_text(question: object) -> str:
    """Return `question` as a build would store it, or raise `InputError`."""
    if not isinstance(question, str) or not 0 < len(question.strip()) <= MAX_QUESTION_LENGTH:
        raise InputError(f"a question is text of 1 to {MAX_QUESTION_LENGTH:,} characters")
    try:
        return " ".join(validate_json_string(question, "question").split())
    except MalformedRecordError as error:
        raise InputError(str(error)) from None


class Searcher(ABC):
    """The loaded index of a data set. A subclass's constructor takes a `ModelSource`."""

    @abstractmethod
    def search(self, question: str, count: int) -> list[Result]:
        """Return up to `count` results for the valid `question`, best first."""

    @overload
    def retrieve(self, question: str, k: int = 5) -> Retrieval: ...  # type: ignore[overload-overlap]
    @overload
    def retrieve(self, question: Iterable[str], k: int = 5) -> list[Retrieval]: ...

    def retrieve(self, question: str | Iterable[str], k: int = 5) -> Retrieval | list[Retrieval]:
        """Return the best `k` results for `question`, or for each of an iterable of questions."""
        validate_integer("-k", k, 1, MAX_RESULTS)
        if isinstance(question, Iterable) and not isinstance(question, str | bytes | dict):
            return [self._retrieve_one(item, k) for item in question]
        return self._retrieve_one(question, k)

    def _retrieve_one(self, question: object, count: int) -> Retrieval:
        text = parse_question_text(question)
        return Retrieval(question=text, results=self.search(text, count))
