import io
import json

import pyarrow.parquet as pq
import pytest

import hopgraph
from graphstore.format.dataset import Dataset
from graphstore.format.reader import SplitReader
from tests.helpers import run_cli


def assert_graphs_match_build(answerer, dataset, questions, context=None):
    """Assert that the model receives the columns that `build` stored for the test split, and return the answers."""
    opened, model_inputs = Dataset(dataset), []
    predict = type(answerer.model).predict
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            type(answerer.model),
            "predict",
            lambda self, rows, explain: model_inputs.append(rows) or predict(self, rows, explain),
        )
        answers = answerer.ask(questions, context)
    input_columns = [name for name in opened.format.schema.names if name not in opened.format.label_columns]
    assert all(rows.schema.names == input_columns for rows in model_inputs)

    def format_rows(batches):  # Compared as text, since NaN != NaN.
        return [repr(row) for rows in batches for row in rows.select(input_columns[2:]).to_pylist()]

    assert format_rows(model_inputs) == format_rows(SplitReader.open(opened, "test").read_row_groups()) != []
    stored_graph = next(iter(hopgraph.show(dataset, split="test")))
    assert all(answers[0].graph[key] == stored_graph[key] for key in ("question", "nodes", "edges"))
    return answers


def read_test_rows(dataset, *columns):
    groups = SplitReader.open(Dataset(dataset), "test").read_row_groups(columns)
    return [row for rows in groups for row in rows.to_pylist()]


def ask_lines(capsys, monkeypatch, lines, *arguments):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(lines)))
    status, output, errors = run_cli(capsys, "ask", *arguments, "--json")
    assert status == 0, errors
    return [json.loads(line) for line in output.splitlines()]


def assert_commands_agree(run, dataset, questions, output_directory):
    """Assert that `evaluate` and `predict` abstain on the test split exactly where `ask` does on `questions`.

    Returns the answers of `ask` and the result of `evaluate`.
    """
    answers = hopgraph.load(run, dataset=dataset).ask(questions)
    statuses = [answer["status"] for answer in answers]
    hopgraph.predict(run, dataset, out=output_directory, split="test", no_ray=True, progress=False)
    assert pq.read_table(output_directory)["status"].to_pylist() == statuses
    result = hopgraph.evaluate(run, dataset, split="test", progress=False)
    assert result["answered"]["rows"] == statuses.count("answered")
    assert result["abstention_rate"] == pytest.approx(1 - statuses.count("answered") / len(statuses))
    return answers, result
