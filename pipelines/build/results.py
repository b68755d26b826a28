"""The results of the index stages and of each shard, which are the units that a later build can reuse."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NotRequired, TypedDict

from graphstore.format.writer import ReportLine
from graphstore.io.storage import FileEntry, hash_json

INDEX = "index"
"""The name of the side tables among the `outputs` of a manifest. A shard's name is its path."""


class OutputResult(TypedDict):
    inputs: str
    """The hash of everything that determines the other fields."""
    files: list[FileEntry]
    counts: Mapping[str, Any]
    """The counters of a shard, or the summary of the side tables."""
    rejects: Sequence[ReportLine]
    warnings: Sequence[ReportLine]
    is_reused: NotRequired[bool]


def hash_result(result: OutputResult) -> str:
    """Return the checksum of what a data set stores of `result`."""
    return hash_json([result["files"], result["counts"], result["rejects"], result["warnings"]])


@dataclass(frozen=True)
class SideTables:
    """The side tables that a task built from its sources, with their summary, rejects and warnings."""

    files: list[FileEntry]
    summary: Mapping[str, Any]
    rejects: Sequence[ReportLine]
    warnings: Sequence[ReportLine]

    @property
    def files_by_path(self) -> dict[str, FileEntry]:
        return {entry["path"]: entry for entry in self.files}

    def to_result(self, input_hash: str) -> OutputResult:
        return OutputResult(
            inputs=input_hash, files=self.files, counts=self.summary, rejects=self.rejects, warnings=self.warnings
        )
