"""Validate a title and its text, from any input format, and convert them to a paragraph."""

import itertools

from graphstore.format.multihop import Paragraph
from graphstore.io.text_files import MalformedRecordError, validate_json_list, validate_json_string
from pipelines.annotation.sentences import find_sentence_starts

MAX_TITLE_LENGTH = 1000
MAX_TEXT_LENGTH = 1_000_000


def validate_verbatim_string(value: object, key: str) -> str:
    """Validate `value` as `validate_json_string` does, but return it unchanged. `key` names it in errors."""
    validate_json_string(value, key)
    return str(value)


def parse_index(value: object, description: str) -> int:
    """Parse the integer `value`, which the readers keep as text. `description` names it in errors."""
    digits = value.strip().removesuffix(".0") if isinstance(value, str) else ""
    if not (digits.removeprefix("-").isdecimal() and len(digits) <= 9):
        raise MalformedRecordError(f"{description} must be a whole number")
    return int(digits)


def validate_paragraph_text(value: object) -> str | list[str]:
    """Return `value` if it is a string or a list of sentences, within `MAX_TEXT_LENGTH`."""
    try:
        text = validate_verbatim_string(" ".join(value) if isinstance(value, list) else value, "text")
    except TypeError:  # A sentence is not a string, so this raises its error.
        text = " ".join(validate_verbatim_string(part, "text") for part in validate_json_list(value, "text"))
    if (length := len(text)) > MAX_TEXT_LENGTH:
        raise MalformedRecordError(f"a paragraph takes up to {MAX_TEXT_LENGTH:,} characters, and this has {length:,}")
    return value if isinstance(value, list) else text


def make_paragraph(title: object, text: str | list[str]) -> Paragraph:
    """Create a paragraph from `title` and `text`, which is a string or a list of sentences.

    Whitespace is normalized, because scraping artifacts can reveal whether a paragraph is gold.
    """
    title = validate_verbatim_string(title, "title")
    if len(title) > MAX_TITLE_LENGTH:
        raise MalformedRecordError(f"a title takes up to {MAX_TITLE_LENGTH:,} characters")
    if isinstance(text, str):
        text = [text[start:end] for start, end in itertools.pairwise([*find_sentence_starts(text), len(text)])]
    sentences = [" ".join([*sentence.split(), ""]) for sentence in text]
    joined = "".join(sentences).removesuffix(" ")
    return Paragraph(title, joined, [0, *(min(end, len(joined)) for end in itertools.accumulate(map(len, sentences)))])
