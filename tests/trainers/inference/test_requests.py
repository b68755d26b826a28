import pyarrow as pa
import pytest

from trainers.inference.kb.expansion import Rescoring
from trainers.inference.kb.requests import run_tasks


def create_task(name, request_count):
    values = []
    for index in range(request_count):
        _, prediction = yield Rescoring(pa.record_batch({"name": [f"{name}{index}"]}), size=10)
        values.append(prediction["name"])
    return values


@pytest.mark.parametrize(
    ("max_pending_size", "expected_batches"),
    [
        (1, [["a0"], ["a1"], ["c0"], ["d0"], ["d1"]]),
        (20, [["a0", "c0"], ["a1", "d0"], ["d1"]]),
        (1000, [["a0", "c0", "d0"], ["a1", "d1"]]),
    ],
)
def test_run_tasks_batches_requests_and_resumes_started_tasks_first(max_pending_size, expected_batches):
    batches = []

    def serve(requests):
        batches.append([request.row["name"][0].as_py() for request in requests])
        return [(request.row, request.row.to_pylist()[0]) for request in requests]

    tasks = map(create_task, "abcd", [2, 0, 1, 2], strict=True)
    assert run_tasks(tasks, serve, max_pending_size) == [["a0", "a1"], [], ["c0"], ["d0", "d1"]]
    assert batches == expected_batches
