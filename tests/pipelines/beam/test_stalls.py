import queue
import types

import pytest

from graphstore.io.filesystems import StoreError
from hopgraph import InputError
from pipelines.beam import stalls


def test_stall_is_reported_only_after_the_staged_files_stop_changing(monkeypatch):
    monkeypatch.setenv(stalls.TIMEOUT_VARIABLE, "0.001")
    listings, errors = [{str(index): 1} for index in range(30)], queue.Queue()

    def list_file_sizes():
        if not listings:
            raise StoreError("the server is unreachable")
        return listings.pop()

    root = types.SimpleNamespace(list_file_sizes=list_file_sizes)
    job = types.SimpleNamespace(out="s3://bucket/data", staging=types.SimpleNamespace(root=root))
    with stalls.detect_stall(job, errors.put):
        assert "written nothing to s3://bucket/data for 0.001 minutes" in str(errors.get(timeout=60))
    assert listings == [] and errors.empty()


@pytest.mark.parametrize("value", ["0", "-1", "nan", "inf", "1h"])
def test_invalid_timeout_is_refused(monkeypatch, value):
    monkeypatch.setenv(stalls.TIMEOUT_VARIABLE, value)
    with pytest.raises(InputError, match=f"HOPGRAPH_STALL_MINUTES must be .*{value}"):
        stalls.read_timeout_minutes()
