"""Every stage of every task, run as two concurrent copies, either of which is killed at each file operation in turn.

The stages are recorded from real builds, so a new stage is tested without a change here.
"""

import gzip
import json
import os

import pytest

import hopgraph
from graphstore.format import kb
from graphstore.format.dataset import Dataset
from graphstore.io.storage import StoragePath
from pipelines.build import partitioning, plan
from tests.builds import create_sample_build
from tests.helpers import write_file
from tests.pipelines.build.replay import (
    Replayer,
    StageCall,
    drop_temporary_files,
    read_state,
    record_build,
    restore_state,
)

TRIPLES = "".join(f"item {index}|r{index % 2}|Item {index * 7 % 20}\n" for index in range(20)) + "item 0|r0|Item 0\n"
QUESTIONS = "".join(f"what is r{index % 2} of [item {index}]\tItem {index * 7 % 20}\n" for index in range(5))


def convert_to_json(value):
    if hasattr(value, "tolist"):
        return value.tolist()
    return vars(value) if hasattr(value, "__dict__") else repr(value)


def encode_result(result):
    """A result that is read from a completion marker has lists in place of tuples."""
    return json.dumps(result, default=convert_to_json)


def check_whole_or_unfinished(root):
    try:
        assert hopgraph.verify(root) == []
    except hopgraph.InputError as error:
        assert "unfinished" in str(error)


class StageChecker:
    """Each check pauses a copy of `call` before its file operation `pause_index`, and later resumes it."""

    def __init__(self, replayer, call, final_state):
        self.replayer, self.root, self.call, self.final_state = replayer, replayer.root, call, final_state

    def _run_with_pause(self, pause_index, during_pause, after_pause=lambda: None):
        def before_operation(index):
            if index == pause_index:
                during_pause()
            elif index > pause_index:
                after_pause()

        restore_state(self.root, self.call.before)
        return self.replayer.run_copy(self.call, before_operation)[0]

    def _check_state(self, expected, allows_other_files=False):
        actual = drop_temporary_files(read_state(self.root))
        differences = expected.items() - actual.items() if allows_other_files else expected.items() ^ actual.items()
        assert not sorted(path for path, _ in differences), self.call.label

    def _check_result(self, result):
        assert encode_result(result) == encode_result(self.call.result), self.call.label

    def check_other_copy_finishes(self, pause_index):
        """The other copy sees the state of a kill at the pause. After it, each state that a kill leaves is complete."""

        def run_other_copy():
            self._check_result(self.replayer.run_copy(self.call)[0])
            self._check_state(self.call.after)

        result = self._run_with_pause(pause_index, run_other_copy, lambda: self._check_state(self.call.after, True))
        if result:  # A copy that finds the build sealed has no output.
            self._check_result(result)
        self._check_state(self.call.after)

    def check_other_copy_is_killed(self, pause_index, kill_index):
        result = self._run_with_pause(pause_index, lambda: self.replayer.run_killed_copy(self.call, kill_index))
        if result:
            self._check_result(result)
        self._check_state(self.call.after)

    def check_build_finishes(self, pause_index):
        """The copy resumes after the commit, or with `pause_index` None starts after it."""
        inodes = {}

        def finish_build():
            restore_state(self.root, self.final_state)
            inodes.update({path: os.stat(path).st_ino for path in self.final_state})

        def check_untouched():
            assert {path: os.stat(path).st_ino for path in inodes} == inodes, self.call.label

        if pause_index is None:
            finish_build()
            assert not self.replayer.run_copy(self.call)[0], self.call.label
        else:
            self._run_with_pause(pause_index, finish_build, check_untouched)
        check_untouched()
        assert read_state(self.root) == self.final_state, self.call.label
        assert not os.path.exists(f"{self.root}/.hopgraph-work"), self.call.label


def check_stages(root, calls):
    """Apply every check to `calls`, and return their number of file operations."""
    final_state, total_count = read_state(root), 0
    with pytest.MonkeyPatch.context() as patch:
        replayer = Replayer(root, patch)
        for call in calls:
            checker = StageChecker(replayer, call, final_state)
            checker.check_build_finishes(None)
            if not call.change_count:
                continue
            restore_state(root, call.before)
            is_commit = call.label == "Commit"
            _, operation_count = replayer.run_copy(call, lambda _: is_commit and check_whole_or_unfinished(root))  # noqa: B023
            for index in range(operation_count):
                checker.check_other_copy_finishes(index)
                checker.check_other_copy_is_killed(index, index + 1)
                checker.check_build_finishes(index)
            total_count += operation_count
    restore_state(root, final_state)
    return total_count


@pytest.fixture
def small_partitions(monkeypatch):
    monkeypatch.setattr(partitioning, "PARTITION_WEIGHT", 2500)
    monkeypatch.setattr(plan, "QUESTIONS_PER_SHARD", 3)


@pytest.fixture
def kb_files(tmp_path):
    return {
        "kb": write_file(tmp_path / "kb.txt.gz", gzip.compress(TRIPLES.encode())),
        "train": write_file(tmp_path / "train.txt", QUESTIONS + "what is r0 of [nothing]\tx\n"),
    }


def test_kb_stages(kb_files, tmp_path, small_partitions):
    calls = record_build("kb", tmp_path / "out", split="2:1", generate=2, **kb_files)
    assert (tmp_path / "out" / kb.TRIPLES).is_dir()
    assert check_stages(tmp_path / "out", calls) > 50

    # Only the stages that differ in a build that reuses the index and a shard.
    keywords = kb_files | {"split": "2:1", "generate": 2, "test": kb_files["train"], "reuse": tmp_path / "out"}
    calls = record_build("kb", tmp_path / "copy", **keywords)
    assert check_stages(tmp_path / "copy", [call for call in calls if "Index/" in call.label or "Shard/" in call.label])


def test_table_stages(tmp_path):
    calls = record_build("kb", tmp_path / "out", kb=write_file(tmp_path / "staff.csv", "id,boss\n1,2\n2,\n"))
    assert check_stages(tmp_path / "out", [call for call in calls if "IndexTables/" in call.label]) > 10


@pytest.mark.parametrize("task", ["numeric", "multihop"])
def test_text_stages(task, tmp_path, small_partitions):
    keywords = create_sample_build(task, tmp_path)
    for name, line_count in (("train", 4), ("corpus", 12)):
        if file := keywords.get(name):
            write_file(file, "".join(file.read_text().splitlines(keepends=True)[:line_count]))
    assert check_stages(tmp_path / "out", record_build(task, tmp_path / "out", **keywords)) > 20
    if task == "numeric":  # Its stages also take the annotations of an earlier build.
        calls = record_build(task, tmp_path / "copy", reuse=tmp_path / "out", seed=1, **keywords)
        assert check_stages(tmp_path / "copy", [call for call in calls if "Text" in call.label])


def test_replacement_keeps_old_dataset_until_commit(kb_files, tmp_path, monkeypatch):
    out, plain_kb = tmp_path / "out", write_file(tmp_path / "kb.txt", TRIPLES)
    hopgraph.build("kb", out=out, workers=1, dev=kb_files["train"], **kb_files)
    # The side tables change from files to directories, and back.
    for weight, keywords in ((2500, {"kb": plain_kb}), (partitioning.PARTITION_WEIGHT, kb_files)):
        old_state = read_state(out)
        monkeypatch.setattr(partitioning, "PARTITION_WEIGHT", weight)
        *calls, commit = record_build("kb", out, overwrite=True, **keywords)
        assert (out / kb.TRIPLES).is_dir() == (weight == 2500) and not (out / "dev").exists()
        assert read_state(out).keys() == {file.uri for file in Dataset(out).list_files()}
        assert all(old_state.items() <= call.after.items() for call in calls)
        assert check_stages(out, [commit]) > 10

    # A rerun completes an interrupted commit, and needs no --overwrite for it.
    final_state = read_state(out)
    with monkeypatch.context() as patch:
        restore_state(out, commit.before)
        Replayer(out, patch).run_killed_copy(commit, 5)
    with pytest.raises(hopgraph.InputError, match="unfinished"):
        hopgraph.info(out)
    hopgraph.build("kb", out=out, workers=1, reuse=out, **kb_files)
    assert read_state(out) == final_state


def test_checks_detect_stage_that_deletes_before_it_writes(tmp_path):
    file = StoragePath.from_path(tmp_path / "out/.hopgraph-work/table")

    def rewrite_file():
        file.delete()
        file.write_bytes(b"content")

    call = StageCall("Faulty", rewrite_file, None, {}, {file.uri: b"content"})
    with pytest.MonkeyPatch.context() as patch, pytest.raises(AssertionError, match="Faulty"):
        StageChecker(Replayer(tmp_path / "out", patch), call, {}).check_other_copy_finishes(0)
