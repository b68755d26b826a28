"""Hits@1, Full and F1 for `kb`, and its predictions file."""

from collections.abc import Hashable, Iterator, Mapping, Sequence, Set
from typing import TypedDict, cast

import pyarrow as pa

from graphstore.errors import InputError
from graphstore.format.kb import NOT_FOUND
from graphstore.io.storage import StoragePath, format_json
from graphstore.io.streams import get_format_suffix
from graphstore.io.text_files import (
    MalformedRecordError,
    parse_json_object,
    read_json_members,
    read_numbered_lines,
    validate_json_list,
    validate_json_string,
    validate_json_strings,
)
from graphstore.kb.programs.results import normalize_answers
from trainers.kb.spellings import EntityAliasIndex
from trainers.metrics.scoring import Prediction, Scores, Scoring

_INTERNAL_KEYS = ("top_entity", "entities", "path_edges")
"""The prediction keys that are omitted from the predictions file."""


class _GoldRecord(TypedDict):
    answers: list[str]


def score_answers(top: Hashable, predicted: Set[Hashable], gold: Set[Hashable]) -> Scores:
    """Score the `top` answer and the `predicted` answer set against the `gold` answer set."""
    if not gold:  # A generated question may ask for a fact that the KB lacks.
        return dict.fromkeys(("hits_at_1", "full", "f1"), float(not predicted))
    return {
        "hits_at_1": float(top in gold),
        "full": float(predicted == gold),
        "f1": 2 * len(predicted & gold) / (len(predicted) + len(gold)),
    }


def score_values(prediction: Prediction, gold_answers: Sequence[str]) -> Scores:
    """Compare the answers of a program with `gold_answers` by `normalize_answers`. An entity also matches by id."""
    gold, keys = set(normalize_answers(gold_answers)), normalize_answers(prediction["answers"])
    for index, name in enumerate(normalize_answers(prediction.get("answer_ids", ()))[: len(keys)]):
        keys[index] = next(iter(match_gold_names([name], gold)), keys[index])
    return score_answers(keys[0] if keys else None, set(keys), gold)


def _score_rows(rows: pa.RecordBatch, predictions: Sequence[Prediction]) -> list[Scores | None]:
    """Compare entity ids with the whole gold set. An answer outside the graph or the KB counts as a miss."""
    scores: list[Scores | None] = []
    for entities, answers, prediction in zip(
        rows["answer_entities"].to_pylist(), rows["answers"], predictions, strict=True
    ):
        if not answers.is_valid:
            scores.append(None)
        elif "program" in prediction:
            scores.append(score_values(prediction, answers.as_py()))
        else:
            gold = {f"unknown {index}" if entity == NOT_FOUND else entity for index, entity in enumerate(entities)}
            scores.append(score_answers(prediction["top_entity"], set(prediction["entities"]), gold))
    return scores


def match_gold_names(names: Sequence[str], gold: Set[str]) -> list[str]:
    """Return the members of `gold` that are among `names`, the names of one predicted entity."""
    return [spelling for name in dict.fromkeys(names) for spelling in (name, f"<{name}>") if spelling in gold]


def _score_record(record: _GoldRecord, prediction: Prediction) -> Scores:
    """Each gold answer is one entity. A predicted entity is a list of names, and matches at most one of them."""
    if "program" in prediction:
        return score_values(prediction, record["answers"])
    gold = set(record["answers"])
    unmatched, predicted = set(gold), set[Hashable]()
    for names in dict.fromkeys(map(tuple, prediction.get("answer_names", ()))):
        matches = match_gold_names(names, unmatched)[:1]
        unmatched.difference_update(matches)
        predicted.update(matches or [names])
    top = next(iter(match_gold_names(prediction.get("top_names", ()), gold)), None)
    return score_answers(top, predicted, gold)


def _write_predictions(file: StoragePath, predictions: Mapping[str, Prediction]) -> None:
    lines = [
        format_json(
            {"id": question_id, **{key: value for key, value in prediction.items() if key not in _INTERNAL_KEYS}}
        )
        for question_id, prediction in predictions.items()
    ]
    is_array = get_format_suffix(file) == ".json"
    text = "[\n" + ",\n".join(lines) + "\n]\n" if is_array else "".join(line + "\n" for line in lines)
    file.write_bytes(text.encode())


def _parse_answer_names(record: Mapping[str, object]) -> Prediction:
    """Return the names of each predicted entity, and in `top_keys` and `answer_keys` its id, or else its label.

    The answers of a program are values, and are returned as they are.
    """
    if not isinstance(raw_answers := record.get("answers"), list):
        raise MalformedRecordError("'answers' must be a list")
    labels = [validate_json_string(answer, "answers") for answer in raw_answers]
    ids = validate_json_strings(record.get("answer_ids"), "answer_ids")
    if "program" in record:
        return {"program": None, "answers": labels, "answer_ids": ids}
    answers = [[label, *ids[index : index + 1]] for index, label in enumerate(labels)]
    top = record.get("top", labels[0] if labels else None)
    top_names = (
        []
        if top is None
        else [validate_json_string(top, "top"), *validate_json_strings(record.get("top_id"), "top_id")]
    )
    top_names = next((names for names in answers if top_names and names[: len(top_names)] == top_names), top_names)
    keys: Prediction = {"top_keys": top_names[-1:], "answer_keys": list(dict.fromkeys(names[-1] for names in answers))}
    if "answer_names" in record:
        answers = [
            validate_json_strings(names, "answer_names")
            for names in validate_json_list(record["answer_names"], "answer_names")
        ]
        top_names = validate_json_strings(record.get("top_names"), "top_names")
    return {"top_names": top_names, "answer_names": answers, **keys}


def _iterate_records(file: StoragePath) -> Iterator[tuple[int, str]]:
    """Yield the line number and the text of each element of a JSON array, or of each line of JSON Lines."""
    if next((line.lstrip().startswith("[") for _, line in read_numbered_lines(file)), False):
        return ((line_number, format_json(value)) for line_number, _, value in read_json_members(file))
    return read_numbered_lines(file)


def _read_predictions(file: StoragePath) -> dict[str, Prediction]:
    predictions: dict[str, Prediction] = {}
    for line_number, line in _iterate_records(file):
        try:
            record = parse_json_object(line)
            question_id = validate_json_string(record.get("id"), "id")
            if question_id in predictions:
                raise MalformedRecordError(f"a second prediction for {question_id!r}")
            question = cast(str | None, record.get("question"))  # It is only compared with the gold file's.
            predictions[question_id] = {"question": question, **_parse_answer_names(record)}
        except MalformedRecordError as error:
            raise InputError(f"{file}, line {line_number}: {error}") from None
    return predictions


SCORING = Scoring(
    metrics=("hits_at_1", "full", "f1"),
    score_rows=_score_rows,
    score_record=_score_record,
    empty_prediction={"top": None, "answers": [], "score": 0.0},
    write_predictions=_write_predictions,
    read_predictions=_read_predictions,
    create_completer=EntityAliasIndex,
    split_group_column="question",
)
