"""The gold answers of `score kb`. They depend on the gold file and on the KB, never on the predictions.

A build resolves answers in the KB: `Ida Fenn, Tom Roe` is two entities, `Dover, Again` is one, and two names may be
aliases. `score` does the same in the data set that `--dataset` names, or else in the one on which `evaluate` last
scored that gold file. Without a data set, each answer is one entity.
"""

import contextlib
import itertools
import logging
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from graphstore.errors import HopgraphError, InputError, format_excerpt
from graphstore.format import kb
from graphstore.format.dataset import Dataset
from graphstore.format.schema import SPLITS
from graphstore.io.state import get_state_directory
from graphstore.io.storage import StoragePath, hash_json
from graphstore.text.naming import normalize_name
from trainers.metrics.scoring import Prediction

type Records = Mapping[str, Mapping[str, Any]]
"""Labelled gold records by question id."""
type Predictions = Mapping[str, Prediction]

log = logging.getLogger("hopgraph")

_NAME_LISTS = pa.list_(pa.string())


def _read_graph_nodes(dataset: Dataset, records: Records) -> list[np.ndarray]:
    """Return the entities of each record's graph, which is found by id and question, or else by question alone."""
    from graphstore.format.reader import SplitReader

    questions = {record["question"] for record in records.values()}
    nodes: dict[tuple[str | None, str], np.ndarray] = {}
    for split in dataset.splits:
        for rows in SplitReader.open(dataset, split).read_row_groups(["id", "question", "nodes"]):
            for index, question in enumerate(rows["question"].to_pylist()):
                if question in questions:
                    row_nodes = rows["nodes"][index].values.to_numpy().copy()
                    nodes[rows["id"][index].as_py(), question] = nodes[None, question] = row_nodes
    no_nodes = np.zeros(0, np.int32)
    return [
        nodes.get((question_id, record["question"]), nodes.get((None, record["question"]), no_nodes))
        for question_id, record in records.items()
    ]


def _has_programs(predictions: Predictions) -> bool:
    """The answers of programs are compared as values, so their gold answers only need to be split."""
    return any("program" in prediction for prediction in predictions.values())


def _resolve_entities(dataset: Dataset, records: Records, predictions: Predictions) -> tuple[Records, Predictions]:
    """Replace the names in `records` and `predictions` by entities of the KB, as a build resolves them."""
    from graphstore.format.parts import memory_map_table
    from graphstore.kb.lookup import EntityCandidates, NameIndex
    from pipelines.kb.labels import look_up_answers
    from pipelines.kb.questions import SCHEMA

    dataset.verify_side_table(kb.NAMES)
    names = NameIndex(memory_map_table(dataset.root, dataset.files, kb.NAMES))
    gold_schema = pa.schema([SCHEMA.field("answers"), SCHEMA.field("names_by_id")])
    questions, *candidates = look_up_answers(names, pa.RecordBatch.from_pylist(list(records.values()), gold_schema))
    if _has_programs(predictions):
        gold_lists = zip(records.items(), questions["answers"].to_pylist(), strict=True)
        return {name: {**record, "answers": answers} for (name, record), answers in gold_lists}, predictions
    for key in ("top_keys", "answer_keys"):
        keys = [predictions.get(question_id, {}).get(key, []) for question_id in records]
        candidates.append(names.look_up(pa.array(keys, _NAME_LISTS)))
    has_homonyms = any((np.diff(name_candidates.entity_offsets) > 1).any() for name_candidates in candidates)
    graph_nodes = _read_graph_nodes(dataset, records) if has_homonyms else []

    def select_entities(name_candidates: EntityCandidates, role: str) -> list[list[str]]:
        """Prefer the candidate in the question's graph. A name that the KB lacks matches no other name."""
        offsets, entities = name_candidates.by_question
        graph_indices = np.full(len(entities), -1, np.int32)
        for start, end, nodes in zip(offsets, offsets[1:], graph_nodes, strict=False):
            graph_indices[start:end] = np.where(np.isin(entities[start:end], nodes), 0, -1)
        selected = name_candidates.resolve_answers(graph_indices)[0]
        keys = [
            f"unknown {role} {index}" if entity == kb.NOT_FOUND else str(entity)
            for index, entity in enumerate(selected.values.tolist())
        ]
        return [list(dict.fromkeys(keys[start:end])) for start, end in itertools.pairwise(selected.offsets)]

    gold, tops, predicted = map(select_entities, candidates, ("gold", "top", "answer"), strict=True)
    return (
        {name: {**record, "answers": keys} for (name, record), keys in zip(records.items(), gold, strict=True)},
        {
            name: {"top_names": top, "answer_names": [[key] for key in keys]}
            for name, top, keys in zip(records, tops, predicted, strict=True)
            if name in predictions
        },
    )


def _get_record_file(sha256: str) -> StoragePath:
    return get_state_directory() / "gold" / hash_json(sha256)


def record_dataset(dataset: Dataset) -> None:
    """Record `dataset` in the user's state directory, under the checksum of each of its question files."""
    for entry in dataset.manifest["inputs"]:
        if entry["role"] in SPLITS:
            with contextlib.suppress(OSError, HopgraphError):
                _get_record_file(entry["sha256"]).write_json([dataset.root.uri, dataset.fingerprint])


def _find_recorded_dataset(gold_file: StoragePath) -> Dataset | None:
    with contextlib.suppress(OSError, InputError):
        uri, fingerprint = _get_record_file(gold_file.compute_sha256()).read_json()
        if StoragePath(uri).is_local and (dataset := Dataset(uri)).fingerprint == fingerprint:
            log.warning(f"resolving the gold answers in {dataset.root}, as evaluate did; --dataset names another KB")
            return dataset
    return None


def _normalize_lists(name_lists: Iterable[Iterable[str]]) -> list[list[str]]:
    return [list(map(normalize_name, names)) for names in name_lists]


def resolve_gold(
    gold_file: StoragePath, dataset: Dataset | None, records: Records, predictions: Predictions
) -> tuple[Records, Predictions]:
    """Return `records` and `predictions` with names that are equal exactly if they denote the same entity.

    Names are resolved in `dataset`, or else in the data set that is recorded for `gold_file`.
    """
    if dataset := dataset or _find_recorded_dataset(gold_file):
        return _resolve_entities(dataset, records, predictions)
    if any(record.get("names_by_id") for record in records.values()):
        log.warning("gold answers are scored as ids; if the KB has only their names, pass --dataset DATASET")
    answers = (answer for record in records.values() for answer in record["answers"])
    if candidates := [
        name for name in answers if any(kb.split_list(name, separator)[1:] for separator in kb.LIST_SEPARATORS)
    ]:
        log.warning(
            f"{len(candidates):,} gold answers such as {format_excerpt(candidates[0])} are scored as one name each; "
            "if they are lists, pass --dataset DATASET to look them up in the KB"
        )
    if _has_programs(predictions):
        return records, predictions
    return (
        {name: {**record, "answers": _normalize_lists([record["answers"]])[0]} for name, record in records.items()},
        {
            name: {
                "top_names": _normalize_lists([prediction["top_names"]])[0],
                "answer_names": _normalize_lists(prediction["answer_names"]),
            }
            for name, prediction in predictions.items()
        },
    )
