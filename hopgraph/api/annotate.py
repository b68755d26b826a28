"""`hopgraph annotate`."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import NotRequired, TypedDict

from graphstore.errors import InputError, get_registry_entry
from graphstore.paths import PathLike
from graphstore.text.numbers.mention import Mention
from graphstore.text.windows import batch_by_length
from hopgraph.progress import create_progress_bar
from pipelines.annotation.ner import BACK_ENDS, DEFAULT_BACK_END, load_tagger

BATCH_CHARACTERS = 1 << 16
"""Large enough for a model to group windows of similar length, and small enough for low output latency."""


class MentionRecord(TypedDict):
    """`start` and `end` count code points. `type` is a number type or `ENTITY`."""

    start: int
    end: int
    text: str
    type: str
    value: float | None
    date: NotRequired[dict[str, int | None]]


class Annotation(TypedDict):
    text: str
    mentions: list[MentionRecord]


def _read_lines(path: PathLike, encoding: str | None) -> Iterator[str]:
    """Yield every line of `path`, including blank ones, so that result i corresponds to line i."""
    from graphstore.io import text_files
    from graphstore.io.storage import StoragePath
    from graphstore.io.streams import open_text, set_encoding

    file = set_encoding(StoragePath.from_path(path), encoding)
    with open_text(file) as stream:
        for first_line, block in text_files.read_line_blocks(file, stream):
            lines = text_files.split_lines(file, first_line, block)
            yield from lines if lines[-1] else lines[:-1]


def _validate_texts(texts: Iterable[str]) -> Iterator[str]:
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise InputError(f"texts[{index}] must be text, not {type(text).__name__}")
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InputError(f"texts[{index}] holds half of a surrogate pair") from None
        yield text


def _format_mention(text: str, mention: Mention) -> MentionRecord:
    start, end, mention_type, value, date = mention
    number = value if value is None or isinstance(value, int) else float(value)
    record = MentionRecord(start=start, end=end, text=text[start:end], type=mention_type, value=number)
    if date is not None:
        record["date"] = date._asdict()
    return record


def _annotate_batches(
    batches: Iterable[list[str]], ner: str, model: str | None, progress: bool
) -> Iterator[Annotation]:
    from pipelines.annotation.annotator import annotate_texts

    with create_progress_bar("annotating", progress, unit=" lines", delay=1) as progress_bar:
        for batch in batches:
            mentions_by_text = annotate_texts(batch, ner, model)
            progress_bar.clear()  # Results may go to the same terminal.
            for text, mentions in zip(batch, mentions_by_text, strict=True):
                yield {"text": text, "mentions": [_format_mention(text, mention) for mention in mentions]}
            progress_bar.update(len(batch))


def annotate(
    file: PathLike | None = None,
    *,
    texts: str | Iterable[str] | None = None,
    encoding: str | None = None,
    ner: str = DEFAULT_BACK_END,
    ner_model: PathLike | None = None,
    progress: bool = True,
) -> Iterator[Annotation]:
    """Yield the typed numbers and the entities of each input text, in order.

    Args:
        file: A text file with one text per line, in `encoding`.
        texts: The texts, as an alternative to `file`.
        ner: The NER back end.
        ner_model: A local model directory or a hub model for that back end.
        progress: Whether to show a progress bar.
    """
    get_registry_entry("NER back end", ner, BACK_ENDS)
    if texts is not None and file is None:
        lines = _validate_texts([texts] if isinstance(texts, str) else texts)
    elif texts is None and isinstance(file, str | os.PathLike):
        lines = _read_lines(file, encoding)
    else:
        raise InputError("give either a file's path or texts=[...]")
    batches = batch_by_length(lines, lambda line: len(line) + 1, BATCH_CHARACTERS)
    # Validate the input before downloading a model, and the model before the caller iterates.
    first_batches = list(itertools.islice(batches, 1))
    model = None if ner_model is None else os.fspath(ner_model)
    load_tagger(ner, model)
    return _annotate_batches(itertools.chain(first_batches, batches), ner, model, progress)
