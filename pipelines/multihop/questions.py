"""Parse question files: HotpotQA's two formats, 2WikiMultihopQA, MuSiQue and hopgraph's format."""

import re

import pyarrow as pa

from graphstore.format.multihop import FACT, PARAGRAPH, WHOLE_PARAGRAPH
from graphstore.io.storage import StoragePath
from graphstore.io.text_files import (
    JsonObject,
    MalformedRecordError,
    validate_json_list,
    validate_json_object,
    validate_json_string,
    validate_json_strings,
)
from pipelines.multihop.options import MAX_PARAGRAPHS, Options
from pipelines.multihop.paragraphs import (
    MAX_TEXT_LENGTH,
    make_paragraph,
    parse_index,
    validate_paragraph_text,
    validate_verbatim_string,
)
from pipelines.readers.columns import ANSWER_NAMES, ID_NAMES, QUESTION_NAMES, Columns
from pipelines.readers.detection.headers import detect_record_format
from pipelines.readers.fields import get_first_value, transpose_columns
from pipelines.readers.inputs import InputFormat
from pipelines.readers.records import Record, create_record_readers

MAX_CONTEXT_LENGTH = 4 * MAX_TEXT_LENGTH
MAX_ANSWERS = 100
MAX_FACTS = 1000
_MAX_MEAN_TITLE_LENGTH = 40

SCHEMA = pa.schema(
    {
        "question": pa.string(),
        "paragraphs": pa.list_(PARAGRAPH),
        "answers": pa.list_(pa.string()),
        "question_type": pa.string(),
        "supporting_facts": pa.list_(FACT),
        # For a fact that marks one of the question's paragraphs, its text, since titles may repeat. Otherwise null.
        "fact_texts": pa.list_(pa.string()),
    }
)

COLUMNS = Columns(
    {
        "id": ("_id", *ID_NAMES),
        "question": QUESTION_NAMES,
        "context": ("context", "contexts", "passage", "passages", "text"),
        "title": ("title",),
        "answer": ("answer", *ANSWER_NAMES),
        "supporting_facts": ("supporting_facts",),
    },
    required=("question",),
    lists=("answer", "answers", "answer_aliases"),
    nested=("context", "paragraphs", "supporting_facts", "question_decomposition"),
)


def split_context(context: object, title: object) -> object:
    """Convert a `context` that is a string or a list of strings to `[title, text]` pairs. Return others unchanged.

    With `title`, the context is one paragraph. Otherwise blank lines separate paragraphs, and each may start with its
    title and a colon.
    """
    texts = re.split(r"\n\s*\n", context.strip()) if isinstance(context, str) else context
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        return context
    if title is not None:
        return [[title, texts[0] if len(texts) == 1 else "\n".join(texts)]] if texts else []
    title_matches = [re.fullmatch(r"(?s)([^\n:]{1,100})(?::\s|\n)(.+)", text) for text in texts]
    pairs = [list(match.groups()) for match in title_matches if match]
    # Answers are not extracted from titles, so the first line of wrapped prose must not become one.
    if 1 < len(pairs) == len(texts) and sum(len(title) for title, _ in pairs) <= _MAX_MEAN_TITLE_LENGTH * len(pairs):
        return pairs
    return [[f"paragraph {number}", text] for number, text in enumerate(filter(None, texts), 1)]


def _parse_objects(value: object, key: str, pair_keys: tuple[str, str], max_count: int) -> list[JsonObject]:
    """Parse `value`: a list of objects, a list of pairs in the order of `pair_keys`, or an object of lists."""
    if value is None:
        return []
    items = transpose_columns(value, key) if isinstance(value, dict) else validate_json_list(value, key)
    if len(items) > max_count:
        raise MalformedRecordError(f"{key!r} takes up to {max_count:,} entries, and this has {len(items):,}")
    if not all(isinstance(item, dict) or (isinstance(item, list) and len(item) == 2) for item in items):
        raise MalformedRecordError(
            f"each entry of {key!r} must be [{', '.join(pair_keys)}], or an object with those keys"
        )
    return [
        dict(zip(pair_keys, item, strict=True)) if isinstance(item, list) else validate_json_object(item, key)
        for item in items
    ]


def _parse_fact(fields: JsonObject) -> tuple[str, int]:
    if fields.get("sentence") == WHOLE_PARAGRAPH:  # The readers keep the numbers of a file as text.
        return validate_verbatim_string(fields.get("title"), "title"), WHOLE_PARAGRAPH
    sentence = parse_index(get_first_value(fields, "sentence", "sent_id"), "the sentence of a supporting fact")
    if sentence < 0:
        raise MalformedRecordError(f"a supporting fact counts sentences from 0, and this has {sentence}")
    return validate_verbatim_string(fields.get("title"), "title"), sentence


def _parse_question_type(fields: JsonObject) -> str | None:
    if fields.get("type") is not None:
        return validate_json_string(fields["type"], "type") or None
    steps = fields.get("question_decomposition")
    return f"{len(steps)}hop" if steps and isinstance(steps, list) else None


def parse_record(value: object) -> Record:
    """Parse the question `value`, whose fields have the canonical names of `COLUMNS`."""
    fields = validate_json_object(value, "a question")
    question = validate_json_string(fields.get("question"), "question")
    key = "context" if fields.get("paragraphs") is None else "paragraphs"
    raw_paragraphs = _parse_objects(
        split_context(fields.get(key), fields.get("title")), key, ("title", "text"), MAX_PARAGRAPHS
    )
    texts = [
        validate_paragraph_text(get_first_value(item, "sentences", "text", "paragraph_text", "content"))
        for item in raw_paragraphs
    ]
    if sum(len(text) if isinstance(text, str) else sum(map(len, text)) for text in texts) > MAX_CONTEXT_LENGTH:
        raise MalformedRecordError(f"a question's paragraphs take up to {MAX_CONTEXT_LENGTH:,} characters in all")
    paragraphs = [make_paragraph(item.get("title"), text) for item, text in zip(raw_paragraphs, texts, strict=True)]

    facts: object = fields.get("supporting_facts")
    if isinstance(facts, list) and all(isinstance(fact, str) for fact in facts):  # GFM-RAG lists only titles.
        facts = [{"title": title, "sentence": WHOLE_PARAGRAPH} for title in facts]
    raw_facts = _parse_objects(facts, "supporting_facts", ("title", "sentence"), MAX_FACTS)
    flags = (str(item.get("is_supporting")).lower() in ("true", "1") for item in raw_paragraphs)
    supporting_paragraphs = (
        [] if raw_facts else sorted(paragraph for paragraph, flag in zip(paragraphs, flags, strict=True) if flag)
    )
    answers = [
        text
        for name in ("answers", "answer", "answer_aliases")
        for text in validate_json_strings(fields.get(name), name)
    ]
    if len(answers) > MAX_ANSWERS:
        raise MalformedRecordError(f"a question takes up to {MAX_ANSWERS} answers")
    raw_id = fields.get("id")
    return {
        "id": None if raw_id is None else validate_json_string(raw_id, "id") or None,
        "question": question.replace("\u00a0", " ").replace("\u202f", " "),
        "paragraphs": paragraphs,
        "answers": list(dict.fromkeys(answers)) or None,
        "question_type": _parse_question_type(fields),
        "supporting_facts": [
            *map(_parse_fact, raw_facts),
            *((paragraph.title, WHOLE_PARAGRAPH) for paragraph in supporting_paragraphs),
        ],
        "fact_texts": [None] * len(raw_facts) + [paragraph.text for paragraph in supporting_paragraphs],
    }


READERS = create_record_readers(parse_record, COLUMNS)


def detect_question_format(file: StoragePath, name: str | None, columns: str | None = None) -> InputFormat:
    """Detect the format of `file`. `name` and `columns` are the values of `--format` and `--columns`."""
    return detect_record_format(file, COLUMNS.with_option(columns), name)


def get_split_group(record: Record, _: Options) -> str:
    return record["question"]
