"""Writes one shard, and collects its counts, rejects and warnings."""

import itertools
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from graphstore.format import kb
from graphstore.format.digest import ContentDigest
from graphstore.format.manifest import AMBIGUOUS_IDS
from graphstore.format.registry import get_task_format
from graphstore.format.writer import ReportLine, copy_verified_file, write_parquet
from graphstore.io.storage import hash_json
from pipelines.build.job import Job
from pipelines.build.plan import Shard, read_planned_questions
from pipelines.build.results import OutputResult, SideTables
from pipelines.build.reuse import StoredOutput
from pipelines.options import TaskOptions

ROW_GROUP_QUESTIONS = 256
_LOCATION_COLUMNS = ["file", "line"]
"""Only the reports contain them, so a shard is reusable after its questions have moved to another file or line."""

type Reports = dict[str, list[dict[str, Any]]]
"""The JSON lines of the `rejects` and of the `warnings`."""


class ShardStatistics:
    """Counts, rejects and warnings of one shard."""

    def __init__(self, split: str) -> None:
        self.split = split
        self.counts: Counter[str] = Counter()
        self.reports: Reports = {"rejects": [], "warnings": []}

    def count(self, **amounts: int | np.integer) -> None:
        self.counts.update({name: int(amount) for name, amount in amounts.items()})

    def _add_report(self, report_type: str, questions: pa.RecordBatch, row: int, reason: str, detail: str) -> None:
        self.counts[f"{report_type}/{reason}"] += 1
        fields = {key: questions[key][row].as_py() for key in ("id", "position", "file", "line", "question", "answers")}
        if report_type == "warnings":  # The row itself contains them.
            del fields["question"], fields["answers"]
        self.reports[report_type].append({"split": self.split, "reason": reason, "detail": detail, **fields})

    def reject(self, questions: pa.RecordBatch, row: int, reason: str, detail: str) -> None:
        self._add_report("rejects", questions, row, reason, detail)

    def warn(self, questions: pa.RecordBatch, rows: Iterable[int], reason: str, detail: str) -> None:
        for row in rows:
            self._add_report("warnings", questions, row, reason, detail)


class GraphBuilder(Protocol):
    """Converts one task's parsed questions to rows, in a Beam worker or in memory."""

    def build_rows(self, questions: pa.RecordBatch, statistics: ShardStatistics) -> pa.RecordBatch:
        """Return the rows of `questions` in order. Each question without a row is rejected in `statistics`."""


type GraphBuilderFactory[Options: TaskOptions] = Callable[[Job[Options], SideTables, Options], GraphBuilder]


def _build_row_groups(
    questions: pa.Table, builder: GraphBuilder, statistics: ShardStatistics
) -> Iterator[pa.RecordBatch]:
    for batch in questions.combine_chunks().to_batches(ROW_GROUP_QUESTIONS):
        statistics.warn(batch, np.flatnonzero(batch["repeated_id"]), "repeated_id", "the id was given a suffix")
        if ambiguous_id_count := batch["ambiguous_id"].true_count:
            statistics.counts[AMBIGUOUS_IDS] += ambiguous_id_count
        for row in np.flatnonzero(batch["broken"].is_valid()).tolist():
            report = json.loads(batch["broken"][row].as_py())
            statistics.reject(batch, row, report["reason"], report["detail"])
        rows = builder.build_rows(batch.filter(batch["broken"].is_null()), statistics)
        statistics.count(rows=rows.num_rows, labelled=rows.num_rows - rows["answers"].null_count)
        yield rows


def _hash_inputs(job: Job, side_tables: SideTables, options: TaskOptions, shard: Shard, questions: pa.Table) -> str:
    """Hash everything that determines the rows, counts and reports of `shard`, except the `_LOCATION_COLUMNS`."""
    digest = ContentDigest()
    for batch in questions.drop_columns(_LOCATION_COLUMNS).to_batches():
        digest.update(batch)
    build = [job.recipe["format_version"], job.task, job.recipe["versions"], options.to_recorded_dict()]
    index = side_tables.files or side_tables.summary  # Without files, the summary describes the annotator.
    return hash_json(
        [build, index, side_tables.summary.get(kb.CONSTANTS), bool(job.source_splits), shard.split, digest.hexdigest()]
    )


def _update_locations(lines: Sequence[ReportLine], questions: pa.Table) -> list[ReportLine]:
    if not lines:
        return []
    locations = dict(
        zip(questions["position"].to_pylist(), questions.select(_LOCATION_COLUMNS).to_pylist(), strict=True)
    )
    return [{**line, **locations[line["position"]]} for line in lines]


def _reuse_shard(job: Job, stored: StoredOutput, input_hash: str, questions: pa.Table) -> OutputResult | None:
    result = stored.read_result(input_hash)
    if not result or not copy_verified_file(stored.root, job.out, result["files"][0]):
        return None
    result["rejects"] = _update_locations(result["rejects"], questions)
    result["warnings"] = _update_locations(result["warnings"], questions)
    return result


def write_shard[Options: TaskOptions](
    job: Job[Options],
    shard: Shard,
    stored: StoredOutput | None,
    create_builder: GraphBuilderFactory[Options],
    side_tables: SideTables,
    options: Options,
) -> OutputResult:
    """Write `shard` unless an earlier attempt completed it, and return its result.

    Args:
        job: The build.
        shard: A planned shard.
        stored: The shard with the same path in `job.reuse`, which is copied if it has the same inputs.
        create_builder: Called with `job`, `side_tables` and `options` if the shard must be built.
        side_tables: The side tables of the build.
        options: The resolved options.
    """

    def write_file() -> OutputResult:
        questions = read_planned_questions(job, shard.name)
        input_hash = _hash_inputs(job, side_tables, options, shard, questions)
        if result := stored and _reuse_shard(job, stored, input_hash, questions):
            return result
        statistics, schema = ShardStatistics(shard.split), get_task_format(job.task).schema
        row_groups = _build_row_groups(questions, create_builder(job, side_tables, options), statistics)
        first_groups = list(itertools.islice(row_groups, 1))  # The builder decides on the optional columns.
        optional_fields = list(first_groups[0].schema)[len(schema) :] if first_groups else []
        return OutputResult(
            inputs=input_hash,
            files=[
                write_parquet(
                    job.out,
                    shard.path,
                    pa.schema([*schema, *optional_fields], schema.metadata),
                    itertools.chain(first_groups, row_groups),
                )
            ],
            counts=dict(sorted(statistics.counts.items())),
            rejects=sorted(statistics.reports["rejects"], key=itemgetter("position")),
            warnings=sorted(statistics.reports["warnings"], key=itemgetter("position")),
        )

    return job.run_step(shard.name, write_file)
