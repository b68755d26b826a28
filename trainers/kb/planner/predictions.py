"""The result of a program as a prediction. This module does not import torch."""

from graphstore.kb.programs.language import Program
from graphstore.kb.programs.results import Result, format_cell
from graphstore.kb.programs.syntax import format_program, format_term
from graphstore.kb.typed.database import Database
from trainers.metrics.scoring import Prediction


def format_result(database: Database, program: Program, result: Result) -> Prediction:
    """Return the `result` of `program` as text. Entities have `answer_ids` unless those repeat their labels."""
    answers, (column, *other_columns) = result.list_answers(), result.columns
    prediction = Prediction(
        top=next(iter(answers), None), answers=answers, program=format_program(database.schema, program)
    )
    if other_columns:
        prediction["columns"] = [format_term(database.schema, term) for term in program.outputs]
        prediction["rows"] = [list(map(format_cell, row)) for row in result.list_rows()]
    elif column.kind == "class" and column.domain is not None and column.nodes is not None:
        ids = database.get_ids(column.domain, column.nodes)
        if ids != answers:
            prediction.update({"top_id": ids[0], "answer_ids": ids})
    return prediction
