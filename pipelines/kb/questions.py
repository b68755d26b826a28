"""The formats of question files: MetaQA, PathQuestion, WebQSP, and records in any container."""

import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from graphstore.errors import format_excerpt, get_registry_entry
from graphstore.io.storage import StoragePath
from graphstore.io.streams import get_format_suffix
from graphstore.io.text_files import (
    MalformedRecordError,
    read_json_members,
    validate_json_list,
    validate_json_object,
    validate_json_string,
    validate_json_strings,
)
from graphstore.text.naming import normalize_name
from pipelines.kb.columns import QUESTION_COLUMNS, TRIPLE_COLUMNS
from pipelines.kb.options import MAX_TOPICS
from pipelines.readers.brackets import find_bracketed_names
from pipelines.readers.cells import split_cells
from pipelines.readers.detection.questions import detect_kb_questions
from pipelines.readers.inputs import FileSplit, InputFormat, read_first_bytes
from pipelines.readers.records import Reader, Record, create_record_readers, read_lines

MAX_INLINE_TRIPLES = 200_000
_WEBQSP_KEY = "Questions"
_WEBQSP_START = re.compile(rb'\{\s*("[^"]*"\s*:\s*("[^"]*"|[\w.]+)\s*,\s*)*"%b"\s*:\s*\[' % _WEBQSP_KEY.encode())

SCHEMA = pa.schema(
    {
        "question": pa.string(),
        # Empty if the topics are to be found by entity linking.
        "topics": pa.list_(pa.string()),
        "mention_starts": pa.list_(pa.int32()),
        "mention_ends": pa.list_(pa.int32()),
        "answers": pa.list_(pa.string()),
        # The name of each topic or answer that is given as an id. It is used if the KB lacks that id.
        "names_by_id": pa.list_(pa.struct({"id": pa.string(), "name": pa.string()})),
        # An inline graph: its distinct names, and three indices into them for each triple.
        "own_names": pa.list_(pa.large_string()),
        "own_triples": pa.list_(pa.int32()),
        "synthetic": pa.bool_(),
        # The program of a generated question.
        "program": pa.string(),
    }
)


def find_mentions(question: str, names: list[str]) -> dict[str, tuple[int, int]]:
    """Map each of `names` to its span in `question`, or to (0, 0).

    Longer names are matched first, so `York` does not match inside `New York`.
    """
    mentions = dict.fromkeys(names, (0, 0))
    for name in sorted(names, key=len, reverse=True):
        start, end = mentions[name] = _find_mention(question, name)
        question = question[:start] + "\0" * (end - start) + question[end:]
    return mentions


def _find_mention(question: str, name: str) -> tuple[int, int]:
    """Return the span of `name` as whole words. An exact match takes precedence over a case-insensitive one."""
    if (start := question.find(f"[{name}]")) >= 0:
        return start, start + len(name) + 2

    def fold_case(text: str) -> str:  # Preserves offsets, unlike str.lower for some letters.
        return "".join(character.lower()[0] for character in text).replace("_", " ")

    for normalize in (str, fold_case):
        text, query, start = normalize(question), normalize(name), -1
        while query and (start := text.find(query, start + 1)) >= 0:
            end = start + len(query)
            neighbours = question[max(start - 1, 0) : start] + question[end : end + 1]
            if not any(character.isalnum() or character == "_" for character in neighbours):
                return start, end
    return 0, 0


def make_record(question: str, mentions: dict[str, tuple[int, int]], answers: list[str]) -> Record:
    """Return a question record. `mentions` maps each topic name to its span in `question`."""
    if len(mentions) > MAX_TOPICS:
        raise MalformedRecordError(f"a question may have up to {MAX_TOPICS} topics, and this one has {len(mentions)}")
    return {
        "question": question,
        "topics": list(mentions),
        "mention_starts": [start for start, _ in mentions.values()],
        "mention_ends": [end for _, end in mentions.values()],
        "answers": answers or None,
    }


def _split_names(text: str, separator: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(separator)))))


def _split_columns(line: str) -> list[str]:
    return split_cells(line, "\t")


def parse_metaqa(line: str) -> Record:
    """Parse `question<TAB>answer|answer`, in which topics may be bracketed."""
    question, *rest = _split_columns(line)
    mentions = find_bracketed_names(question)
    if len(rest) > 1:
        raise MalformedRecordError(f"expected a question and its answers, found {len(rest) + 1} columns")
    if "\t" not in line and re.search(r"\||;\S|,(?!\s|\d{3}\b)", question[question.rfind("]") + 1 :]):
        raise MalformedRecordError(f"a tab must separate the question from its answers in {format_excerpt(question)}")
    return make_record(question, mentions, _split_names(rest[0], "|") if rest else [])


def _parse_pathquestion_answers(column: str) -> list[str]:
    """Parse `answer(answer1/answer2/)`. Names may contain parentheses, but the list repeats the leading name."""
    if not column.endswith("/)"):
        return _split_names(column, "/")
    for opening in re.finditer(r"\(", column[:1000]):
        answer_list = column[opening.end() : -1]
        if f"/{column[: opening.start()]}/" in f"/{answer_list}":
            return _split_names(answer_list, "/")
    raise MalformedRecordError(f"expected answer(answer/answer/), found {format_excerpt(column)}")


def parse_pathquestion(line: str) -> Record:
    """Parse `question<TAB>answer(answer1/answer2/)<TAB>topic#relation#...`. Of the path, only the topic is input."""
    columns = _split_columns(line)
    if len(columns) not in (3, 4):  # The small PathQuestion sets add a column of triples.
        raise MalformedRecordError(f"expected a question, its answers and a path, found {len(columns)} columns")
    question, answers, path = columns[:3]
    topic, *steps = path.split("#")
    record = make_record(question, find_mentions(question, [topic]), _parse_pathquestion_answers(answers))
    return record | {"path": steps[::2]}


def _read_webqsp_items(file_split: FileSplit) -> Iterator[tuple[int, object]]:
    return ((line, value) for line, key, value in read_json_members(file_split.file, _WEBQSP_KEY) if key is None)


def _list_json_objects(value: object, key: str) -> list[dict[str, Any]]:
    return [validate_json_object(item, f"each entry of {key!r}") for item in validate_json_list(value or [], key)]


def _get_optional_string(fields: Record, key: str) -> str:
    return validate_json_string(fields.get(key.lower()) or "", key)


def parse_webqsp(item: object) -> Record:
    """Parse one entry of WebQSP's `Questions`. Its topics and its answers are the unions over its `Parses`."""
    fields = validate_json_object(item, "a record")
    question = validate_json_string(fields.get("rawquestion"), "RawQuestion")
    parses = _list_json_objects(fields.get("parses"), "Parses")
    mentions: dict[str, tuple[int, int]] = {}
    topic_names, answer_names = {}, {}
    for parse in parses:
        name = _get_optional_string(parse, "TopicEntityName")
        if topic := _get_optional_string(parse, "TopicEntityMid") or name:
            mention = _get_optional_string(parse, "PotentialTopicEntityMention") or name
            mentions.setdefault(topic, _find_mention(question, mention))
            topic_names[topic] = name
        for answer in _list_json_objects(parse.get("answers"), "Answers"):
            answer_id = validate_json_string(answer.get("answerargument"), "AnswerArgument")
            answer_names[answer_id] = _get_optional_string(answer, "EntityName")
    return make_record(question, mentions, list(answer_names)) | {
        "id": _get_optional_string(fields, "QuestionId") or None,
        "names_by_id": [
            {"id": entity_id, "name": name} for entity_id, name in (answer_names | topic_names).items() if name
        ],
        "path": validate_json_strings(parses[0].get("inferentialchain"), "InferentialChain") if parses else [],
    }


def _parse_inline_graph(graph: Any) -> Record:
    if len(validate_json_list(graph, "graph")) > MAX_INLINE_TRIPLES:
        raise MalformedRecordError(
            f"a question may bring up to {MAX_INLINE_TRIPLES:,} triples, and this one has {len(graph):,}"
        )
    if graph and isinstance(graph[0], dict):
        records = (TRIPLE_COLUMNS.extract_fields(triple) if isinstance(triple, dict) else {} for triple in graph)
        graph = [[fields.get(field) for field in TRIPLE_COLUMNS.required] for fields in records]
    flat = list(itertools.chain.from_iterable(graph)) if set(map(type, graph)) <= {list} else [None]
    if not set(map(type, flat)) <= {str} or not set(map(len, graph)) <= {3}:
        raise MalformedRecordError("each entry of 'graph' must be three texts: [head, relation, tail]")
    index_by_name = dict(zip(dict.fromkeys(flat), itertools.count()))
    triples = np.fromiter(map(index_by_name.__getitem__, flat), np.int32, len(flat))
    return {
        "own_names": [normalize_name(validate_json_string(name, "graph")) for name in index_by_name],
        "own_triples": triples,
    }


def parse_record(fields: Record) -> Record:
    """Parse `{id, question, topics, answers, graph}`. `topics` defaults to the bracketed names, if any."""
    question = validate_json_string(fields.get("question"), "question")
    topics = validate_json_strings(fields.get("topics"), "topics")
    mentions = find_mentions(question, topics[: MAX_TOPICS + 1]) if topics else find_bracketed_names(question)
    record = make_record(question, mentions, validate_json_strings(fields.get("answers"), "answers"))
    record["id"] = None if fields.get("id") is None else validate_json_string(fields["id"], "id")
    return record if fields.get("graph") is None else record | _parse_inline_graph(fields["graph"])


READERS = {
    **create_record_readers(parse_record, QUESTION_COLUMNS),
    "metaqa": Reader(read_lines, parse_metaqa),
    "pathquestion": Reader(read_lines, parse_pathquestion),
    "webqsp": Reader(_read_webqsp_items, parse_webqsp),
}


def _is_webqsp(file: StoragePath) -> bool:
    return get_format_suffix(file) != ".parquet" and bool(_WEBQSP_START.match(read_first_bytes(file)))


def detect_question_format(file: StoragePath, format_name: str | None, columns: str | None = None) -> InputFormat:
    """Return the format of `file`. `format_name` is the value of `--format`, and `columns` that of `--columns`."""
    if format_name:
        get_registry_entry("--format", format_name, READERS)
    if format_name == "webqsp" or (not format_name and _is_webqsp(file)):
        return InputFormat("webqsp", by_line=False)
    return detect_kb_questions(file, format_name, QUESTION_COLUMNS.with_option(columns, TRIPLE_COLUMNS))
