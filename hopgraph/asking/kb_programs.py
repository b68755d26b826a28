"""The explanation of a program's answer: the program, and the source rows that its result rests on."""

from typing import NotRequired, TypedDict

import numpy as np

from graphstore.kb.programs.execution import find_supporting_entities
from graphstore.kb.programs.syntax import parse_program
from graphstore.kb.typed.database import Database
from graphstore.kb.typed.rows import SourceRow, read_rows
from trainers.metrics.scoring import Prediction

MAX_EVIDENCE_ROWS = 20


class ProgramExplanation(TypedDict):
    program: str
    explanation: str
    evidence: list[SourceRow]
    omitted_facts: int
    columns: NotRequired[list[str]]
    rows: NotRequired[list[list[str]]]
    answer_ids: NotRequired[list[str]]


def _allocate_rows(counts: list[int]) -> list[int]:
    """Divide `MAX_EVIDENCE_ROWS` evenly among classes with `counts` rows. A small class leaves its rest to others."""
    limits, capacity = [0] * len(counts), MAX_EVIDENCE_ROWS
    for rank, index in enumerate(sorted(range(len(counts)), key=counts.__getitem__)):
        limits[index] = min(counts[index], capacity // (len(counts) - rank))
        capacity -= limits[index]
    return limits


def explain_program(database: Database, prediction: Prediction) -> ProgramExplanation:
    """Return the answer keys for the `program` of `prediction`, which must not be None."""
    text = prediction["program"] or ""
    program, nodes_by_class = parse_program(database.schema, text), dict[int, np.ndarray]()
    for domain, nodes in find_supporting_entities(database, program):
        earlier = nodes_by_class.get(domain, nodes[:0])
        nodes_by_class[domain] = np.append(earlier, nodes[~np.isin(nodes, earlier)])
    links = {max(step, ~step) for term in program.list_terms() for path in term.paths for step in path}
    counts = [len(nodes) for nodes in nodes_by_class.values()]
    evidence = [
        row
        for (domain, nodes), limit in zip(nodes_by_class.items(), _allocate_rows(counts), strict=True)
        for row in read_rows(database, domain, nodes[:limit], links)
    ]
    result = ProgramExplanation(
        program=text, explanation=text, evidence=evidence, omitted_facts=sum(counts) - len(evidence)
    )
    for key in ("columns", "rows", "answer_ids"):
        if key in prediction:
            result[key] = prediction[key]
    return result
