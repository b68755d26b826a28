"""The bodies of requests and responses. Requests are validated; response models only document the JSON."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue

from graphstore.errors import InputError
from hopgraph.asking.context import is_path_like
from hopgraph.retrieving.base import parse_question_text
from pipelines.build.questions import MAX_QUESTION_LENGTH

MAX_BODY_BYTES = 2**20
MAX_BATCH_SIZE = 32
MAX_RESULT_COUNT = 100
_MAX_REPORTED_ERRORS = 3


def _validate_question(question: str) -> str:
    try:
        parse_question_text(question)
    except InputError as error:
        raise ValueError(str(error)) from None
    return question


def _reject_path(text: str) -> str:
    if is_path_like(text):
        raise ValueError("the server opens no files; send the text itself")
    return text


def format_validation_errors(errors: Iterable[Mapping[str, Any]]) -> str:
    """Describe Pydantic's `errors` in one line, without the input."""
    lines = [
        f"{'.'.join(map(str, error['loc']))[:80]}: {error['msg'].removeprefix('Value error, ')}" for error in errors
    ]
    return "; ".join(lines[:_MAX_REPORTED_ERRORS])


Question = Annotated[
    str,
    Field(min_length=1, max_length=MAX_QUESTION_LENGTH, description="A question in English."),
    AfterValidator(_validate_question),
]
Text = Annotated[str, Field(max_length=MAX_BODY_BYTES), AfterValidator(_reject_path)]
ResultCount = Annotated[int, Field(ge=1, le=MAX_RESULT_COUNT, strict=True, description="The number of results.")]
type Operation = Literal["ask", "retrieve"]
type ContextMode = Literal["required", "optional", "unsupported"]


class AskRequest(BaseModel):
    """A question record. At most one of `context`, `passage`, `paragraphs` and `graph` may be given."""

    model_config = ConfigDict(extra="forbid")

    question: Question
    id: str | int | None = Field(default=None, description="Returned as a string.")
    context: Text | None = Field(
        default=None, description="numeric: the passage. multihop: Markdown that replaces the corpus."
    )
    passage: Text | None = Field(
        default=None, description="numeric: the passage. multihop: paragraphs between blank lines."
    )
    paragraphs: list[JsonValue] | None = Field(
        default=None, description="multihop: strings, {title, text} objects or [title, text] pairs."
    )
    topics: list[str] | None = Field(default=None, description="kb: the entities that the question is about.")
    graph: list[JsonValue] | None = Field(
        default=None, description="kb: [head, relation, tail] triples that replace the KB."
    )


class RetrieveRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    question: Question
    k: ResultCount = 5


class Evidence(BaseModel):
    """A fact, sentence or paragraph. Further keys depend on the task."""

    model_config = ConfigDict(extra="allow")

    text: str
    source: str = Field(description="The location, for display.")
    title: str | None = None
    headings: list[str] | None = None
    file: str | None = None
    line: int | None = None
    page: int | None = None


class Guess(BaseModel):
    answers: list[str]
    score: float
    program: str | None = None


class AskResponse(BaseModel):
    """The JSON of `hopgraph ask --json`. Further keys depend on the model."""

    model_config = ConfigDict(extra="allow")

    question: str
    id: str | None = None
    task: str
    model: str
    status: Literal["answered", "unsupported", "unknown_entity", "bad_question"]
    answers: list[str] = Field(description="Best first. Empty unless the status is `answered`.")
    score: float = Field(ge=0, le=1)
    explanation: str = Field(description="The reason for the answer, or for its absence.")
    evidence: list[Evidence]
    reasoning: dict[str, JsonValue]
    suggestions: list[str] = Field(description="Candidates for an unknown or ambiguous entity.")
    notes: list[str]
    guess: Guess | None = Field(None, description="The answer that was withheld.")
    program: str | None = Field(None, description="planner: the program that computed the answer.")
    columns: list[str] | None = Field(None, description="planner: the header of `rows`.")
    rows: list[JsonValue] | None = Field(None, description="planner: the result, if it has several columns.")


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    task: str
    model: str
    operations: list[Operation]
    context: ContextMode = Field(description="Whether `ask` takes a `context`.")
    token_required: bool
    queue_length: int = Field(description="The number of running and waiting requests.")


class ErrorResponse(BaseModel):
    detail: str
