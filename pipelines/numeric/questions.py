"""Parse question files: DROP's nested JSON, and flat records in any container."""

import re
from collections.abc import Iterator, Mapping

import pyarrow as pa

from graphstore.errors import format_excerpt, get_registry_entry
from graphstore.io.storage import StoragePath
from graphstore.io.text_files import (
    MalformedRecordError,
    read_json_members,
    validate_json_list,
    validate_json_object,
    validate_json_string,
)
from pipelines.numeric.labels import parse_answer_value
from pipelines.numeric.options import Options
from pipelines.readers.columns import ANSWER_NAMES, ID_NAMES, QUESTION_NAMES, Columns
from pipelines.readers.detection.headers import detect_record_format
from pipelines.readers.fields import transpose_columns
from pipelines.readers.inputs import FileSplit, InputFormat, read_first_bytes
from pipelines.readers.records import Reader, Record, create_record_readers

MAX_PASSAGE_LENGTH = 100_000
MAX_ANSWER_SPANS = 1000
MAX_ANSWERS_LENGTH = 20_000

SCHEMA = pa.schema(
    {
        "question": pa.string(),
        "passage": pa.string(),
        "answers": pa.list_(pa.list_(pa.string())),
        "answer_types": pa.list_(pa.string()),
    }
)

COLUMNS = Columns(
    {
        "id": ("query_id", *ID_NAMES),
        "question": QUESTION_NAMES,
        "passage": ("passage", "context", "text", "paragraph", "document"),
        "answers": ANSWER_NAMES,
    },
    required=("question",),
    lists=("answers",),
    nested=("answers_spans", "validated_answers"),
)

Answer = tuple[str, list[str]]
"""`(answer_type, spans)`."""
_DropQuestion = tuple[str, object, object]
"""`(location, passage, qa_pair)`. For a malformed passage, `qa_pair` is its error."""


def _validate_optional_string(value: object, key: str) -> str | None:
    return None if value is None else validate_json_string(value, key)


def _create_span_answer(spans: list[str]) -> Answer:
    return "span" if len(spans) == 1 else "spans", spans


def _parse_drop_answer(value: object) -> Answer:
    """Parse `{number, spans, date}`, of which the first non-empty field is the answer."""
    fields = validate_json_object(value, "an answer")
    if not fields.keys() & {"number", "spans", "date"} and fields:
        raise MalformedRecordError("an answer that is an object needs 'number', 'spans' or 'date'")
    if number := _validate_optional_string(fields.get("number"), "number"):
        return "number", [number]
    if spans := validate_json_list(fields.get("spans") or [], "spans"):
        return _create_span_answer([validate_json_string(span, "spans") for span in spans])
    date = validate_json_object(fields.get("date") or {}, "'date'")
    return "date", [
        " ".join(filter(None, (_validate_optional_string(date.get(part), part) for part in ("day", "month", "year"))))
    ]


def _parse_answer(value: object) -> Answer:
    if isinstance(value, dict):
        return _parse_drop_answer(value)
    spans = [
        span
        for item in (value if isinstance(value, list) else [value])
        if (span := _validate_optional_string(item, "answers"))
    ]
    return (
        ("number", spans)
        if len(spans) == 1 and parse_answer_value(spans[0]) is not None
        else _create_span_answer(spans)
    )


def _parse_flattened_answers(value: object) -> list[Answer]:
    """Parse Hugging Face's `answers_spans`, which lists the spans of all answers without their boundaries.

    No answer repeats a span, so a span whose words are a subset or superset of one in the current answer starts the
    next.
    """
    fields = validate_json_object(value, "'answers_spans'")
    spans = [
        validate_json_string(span, "spans")
        for span in validate_json_list(fields.get("spans"), "spans")[: MAX_ANSWER_SPANS + 1]
    ]
    answer_types = validate_json_list(fields.get("types") or ["span"] * len(spans), "types")
    answers: list[Answer] = []
    for span, answer_type in zip(spans, answer_types, strict=False):
        current = answers[-1][1] if answers and answers[-1][0] in ("span", "spans") else []
        words = set(span.lower().split())
        is_repeat = any(words <= other or other <= words for other in (set(text.lower().split()) for text in current))
        if answer_type == "span" and current and not is_repeat:
            answers[-1] = _create_span_answer([*current, span])
        else:
            answers.append((answer_type if answer_type in ("number", "date") else "span", [span]))
    return answers


def _parse_answers(fields: Mapping[str, object]) -> list[Answer] | None:
    """Return None if `fields` has no gold answer, and `[]` if it has a blank one, which DROP's scorer counts."""
    raw_answers = fields.get("answers")
    if fields.get("answers_spans") is not None:
        answers = _parse_flattened_answers(fields["answers_spans"])
    else:
        validated = fields.get("validated_answers") or []
        if isinstance(validated, dict):
            validated = transpose_columns(validated, "validated_answers")
        answer_list = raw_answers if isinstance(raw_answers, list) else [raw_answers]
        answers = [
            _parse_answer(value) for value in (*answer_list, *validate_json_list(validated, "validated_answers"))
        ]
    if sum(len(spans) for _, spans in answers) > MAX_ANSWER_SPANS:
        raise MalformedRecordError(f"a question's answers may have up to {MAX_ANSWER_SPANS:,} spans in all")
    if sum(len(span) for _, spans in answers for span in spans) > MAX_ANSWERS_LENGTH:
        raise MalformedRecordError(f"a question's answers may have up to {MAX_ANSWERS_LENGTH:,} characters in all")
    non_empty = [(answer_type, spans) for answer_type, spans in answers if spans and spans[0]]
    return non_empty if non_empty or isinstance(raw_answers, dict) else None


def parse_record(value: object) -> Record:
    """Parse the question `value`, whose fields have the canonical names of `COLUMNS`."""
    fields = validate_json_object(value, "a question")
    passage = _validate_optional_string(fields.get("passage"), "passage")
    if passage and len(passage) > MAX_PASSAGE_LENGTH:
        raise MalformedRecordError(
            f"a passage takes up to {MAX_PASSAGE_LENGTH:,} characters, and this has {len(passage):,}"
        )
    answers = _parse_answers(fields)
    return {
        "id": _validate_optional_string(fields.get("id"), "id") or None,
        "question": _validate_optional_string(fields.get("question"), "question"),
        "passage": passage,
        "answers": None if answers is None else [spans for _, spans in answers],
        "answer_types": [answer_type for answer_type, _ in answers or []],
    }


def _read_drop_questions(file_split: FileSplit) -> Iterator[tuple[int, _DropQuestion]]:
    """Yield each question of `file_split`, with the line on which its passage starts."""
    for line, key, value in read_json_members(file_split.file):
        location = "a passage" if key is None else f"passage {format_excerpt(key)}"
        try:
            fields = validate_json_object(value, "it")
            pairs = validate_json_list(fields.get("qa_pairs"), "qa_pairs")
        except MalformedRecordError as error:
            yield line, (location, None, error)
            continue
        for number, pair in enumerate(pairs, 1):
            yield line, (f"{location}, question {number}", fields.get("passage"), pair)


def _parse_drop_question(item: _DropQuestion) -> Record:
    location, passage, pair = item
    try:
        if isinstance(pair, MalformedRecordError):
            raise pair
        return parse_record(COLUMNS.extract_fields(validate_json_object(pair, "it")) | {"passage": passage})
    except MalformedRecordError as error:
        raise MalformedRecordError(f"{location}: {error}") from None


READERS = {"drop": Reader(_read_drop_questions, _parse_drop_question), **create_record_readers(parse_record, COLUMNS)}


def detect_question_format(file: StoragePath, name: str | None, columns: str | None = None) -> InputFormat:
    """Detect the format of `file`. `name` and `columns` are the values of `--format` and `--columns`."""
    if name:
        get_registry_entry("--format", name, READERS)
    if name == "drop" or (not name and re.match(rb'(?is)[{[].*?"qa_pairs"\s*:', read_first_bytes(file))):
        return InputFormat("drop", by_line=False)
    return detect_record_format(file, COLUMNS.with_option(columns), name)


def get_split_group(record: Record, _: Options) -> str:
    return record["passage"]
