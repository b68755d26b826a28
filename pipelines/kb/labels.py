"""Resolving gold answers to KB entities and graph nodes."""

import numpy as np
import pyarrow as pa

from graphstore.errors import format_excerpt
from graphstore.format.kb import LIST_SEPARATORS, split_list
from graphstore.kb.lookup import EntityCandidates, NameIndex, RaggedArray
from pipelines.build.shards import ShardStatistics


def replace_unknown_ids(names: NameIndex, questions: pa.RecordBatch, column: str) -> pa.RecordBatch:
    """Replace each id in the list `column` that `names` lacks by its entry in the optional column `names_by_id`."""
    if "names_by_id" not in questions.schema.names or questions["names_by_id"].null_count == len(questions):
        return questions
    is_unknown = np.diff(names.look_up(questions[column]).entity_offsets) == 0
    unknown_ids = set(questions[column].flatten().filter(is_unknown).to_pylist())
    rows = []
    for ids, pairs in zip(questions[column].to_pylist(), questions["names_by_id"].to_pylist(), strict=True):
        replacements = {pair["id"]: pair["name"] for pair in pairs or () if pair["id"] in unknown_ids}
        rows.append(ids and [replacements.get(entity_id, entity_id) for entity_id in ids])
    return questions.set_column(
        questions.schema.get_field_index(column), column, pa.array(rows, questions[column].type)
    )


def look_up_answers(names: NameIndex, questions: pa.RecordBatch) -> tuple[pa.RecordBatch, EntityCandidates]:
    """Return `questions` with list-valued answers split, and the entity candidates of each answer.

    An answer that matches no entity, such as `Ida Fenn, Tom Roe`, is split if each of its parts is in `names`.
    """
    questions = replace_unknown_ids(names, questions, "answers")
    candidates = names.look_up(questions["answers"])
    unknown = questions["answers"].flatten().filter(np.diff(candidates.entity_offsets) == 0).to_pylist()
    splits = [
        (answer, split_list(answer, separator))
        for answer in unknown
        for separator in LIST_SEPARATORS
        if separator in answer
    ]
    if not splits:
        return questions, candidates
    parts = names.look_up(pa.array([parts for _, parts in splits], pa.list_(pa.string())))
    missing_counts = RaggedArray(parts.name_offsets, parts.entities).count_marked(np.diff(parts.entity_offsets) == 0)
    parts_by_answer = {
        answer: parts
        for (answer, parts), count in zip(splits[::-1], missing_counts[::-1], strict=True)
        if parts and not count
    }
    # A generated answer with commas is a row of several columns.
    programs = questions["program"].to_pylist() if "program" in questions.schema.names else [None] * len(questions)
    answers = [
        raw_answers
        if program or not raw_answers
        else list(dict.fromkeys(part for answer in raw_answers for part in parts_by_answer.get(answer, [answer])))
        for raw_answers, program in zip(questions["answers"].to_pylist(), programs, strict=True)
    ]
    column = pa.array(answers, questions["answers"].type)
    return questions.set_column(questions.schema.get_field_index("answers"), "answers", column), names.look_up(column)


def build_label_columns(
    questions: pa.RecordBatch,
    candidates: EntityCandidates,
    node_indices: np.ndarray,
    statistics: ShardStatistics,
    is_reported: np.ndarray,
) -> dict[str, RaggedArray]:
    """Return the `answer_entities` and `answer_nodes` columns, and add coverage and warnings to `statistics`.

    `node_indices` has the index in its question's graph of each of `candidates.entities`, or -1.
    Only the questions that `is_reported` marks get warnings.
    """
    answers, answer_nodes, is_tied = candidates.resolve_answers(node_indices)
    answer_counts, present_counts = np.diff(answers.offsets), answers.count_marked(answer_nodes >= 0)
    statistics.count(answerable=(answer_counts > 0).sum())
    statistics.count(
        any_answer=(present_counts > 0).sum(),
        all_answers=((present_counts == answer_counts) & (answer_counts > 0)).sum(),
    )
    spellings = questions["answers"].flatten()
    for mask, reason, message in (
        (answers.values < 0, "unknown_answer", "is not in the knowledge base"),
        ((answers.values >= 0) & (answer_nodes < 0), "answer_out_of_reach", "is not in the graph"),
        (is_tied, "ambiguous_answer", "fits several nodes, of which one is taken; give the IRI"),
    ):
        for row in np.flatnonzero(answers.count_marked(mask) * is_reported).tolist():
            first_index = answers.offsets[row] + int(mask[answers.offsets[row] :].argmax())
            statistics.warn(questions, [row], reason, f"{format_excerpt(spellings[first_index].as_py())} {message}")
    return {"answer_entities": answers, "answer_nodes": RaggedArray(answers.offsets, answer_nodes)}
