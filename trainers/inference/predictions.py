"""The output directory of `predict`: one Parquet file per shard, so that a rerun can resume. No torch import."""

import dataclasses
import logging
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphstore.errors import InputError
from graphstore.format.dataset import Dataset
from graphstore.format.schema import SPLITS, create_list_type, create_required_field
from graphstore.io.lease import DirectoryLease
from graphstore.io.output_directory import CHECKSUMS_KEY, WORK_DIRECTORY, OutputDirectory
from graphstore.io.overwrite import OverwritePolicy
from graphstore.io.storage import FileEntry, StoragePath, hash_json
from trainers.custom_models import ModelCode
from trainers.inference.decision import get_reject_status
from trainers.training.run import Run

if TYPE_CHECKING:
    from trainers.inference.predictor import PredictorFactory

log = logging.getLogger("hopgraph")

# Parquet readers ignore files with names that start with an underscore.
DESCRIPTION = "_predictions.json"
SUCCESS = "_SUCCESS"
_SHARD_PATTERN = rf"(?:{'|'.join(SPLITS)})-\d{{5,}}\.parquet"

SCHEMA = pa.schema(
    [
        create_required_field("id", pa.string()),
        create_required_field("answers", create_list_type(pa.string())),
        create_required_field("score", pa.float64()),
        create_required_field("split", pa.string()),
        create_required_field("position", pa.int64()),
        pa.field("question", pa.string()),
        pa.field("rejected", pa.string()),
        pa.field("details", pa.string()),
        create_required_field("status", pa.string()),
    ]
)


def get_predictions_directory(root: StoragePath) -> OutputDirectory:
    return OutputDirectory(root, "predictions folder", DESCRIPTION, f"{_SHARD_PATTERN}|{re.escape(SUCCESS)}")


@dataclass(frozen=True)
class Shard:
    """One output file: the rows of the input shard `source`, and the rejects whose positions lie among them."""

    split: str
    index: int
    source: FileEntry | None
    rejects: pa.Table

    @property
    def name(self) -> str:
        return f"{self.split}-{self.index:05d}.parquet"

    @property
    def row_count(self) -> int:
        return (self.source["rows"] if self.source else 0) + len(self.rejects)

    def is_complete(self, file: StoragePath) -> bool:
        """Whether `file` has all rows of this shard, and the current columns."""
        try:
            with file.open() as stored:
                parquet = pq.ParquetFile(stored)
                return parquet.metadata.num_rows == self.row_count and parquet.schema_arrow.names == SCHEMA.names
        except FileNotFoundError, pa.ArrowInvalid:
            return False


@dataclass(frozen=True)
class PredictionPlan:
    """The input of a worker."""

    run: StoragePath
    weights: str
    """The checksum of the checkpoint."""
    dataset: StoragePath
    lease: DirectoryLease
    shards: Sequence[Shard]
    create_predictor: PredictorFactory
    """A module-level function, so that it can be pickled."""
    replacement: dict[str, object] | None = None
    """The directory's next description, if it has predictions that are kept until all new ones are written."""
    code: ModelCode | None = None

    def get_output_file(self, shard: Shard) -> StoragePath:
        return self.lease.file(f"{WORK_DIRECTORY}/{shard.name}" if self.replacement else shard.name)

    def select_rank(self, rank: int, world_size: int) -> PredictionPlan:
        return dataclasses.replace(self, shards=self.shards[rank::world_size])


def list_prediction_shards(dataset: Dataset, split: str) -> Iterator[Shard]:
    """Yield the output files for `split` of `dataset`. A split with only rejects has one."""
    sources: list[FileEntry | None] = [*dataset.list_shards(split)] or [None]
    ends = np.cumsum([source["rows"] if source else 0 for source in sources])
    rejects: dict[int, list[dict[str, object]]] = defaultdict(list)
    for reject_index, reject in enumerate(dataset.rejects(split)):
        index = min(int(ends.searchsorted(reject["position"] - reject_index)), len(sources) - 1)
        reason = reject["reason"]
        fields = {key: reject[key] for key in ("id", "split", "position", "question")}
        rejects[index].append(
            fields | {"answers": [], "score": 0.0, "rejected": reason, "status": get_reject_status(reason)}
        )
    for index, source in enumerate(sources):
        yield Shard(split, index, source, pa.Table.from_pylist(rejects.pop(index, []), SCHEMA))


def _check_stray_files(directory: OutputDirectory, paths: Collection[str]) -> None:
    """Report unrecorded files that readers of the directory would mix with the predictions at `paths`."""
    for path in sorted({*directory.list_format_paths()} - {*paths, *directory.read_checksums()}):
        message = f"{directory.root / path} is not a recorded output, and would be read with the predictions; move it"
        if not directory.has_checksums():  # Then it probably contains old predictions.
            raise InputError(message)
        log.warning(message)


def prepare_predictions(plan: PredictionPlan, run: Run, dataset: Dataset, overwrite: bool) -> PredictionPlan:
    """Initialize or resume the output directory, and return `plan` with only the shards that remain to be written.

    `run` and `dataset` are those that `plan` names. Without `overwrite`, different predictions raise `InputError`.
    """
    lease, shards, directory = plan.lease, plan.shards, plan.lease.directory
    description = {
        "run": hash_json([plan.weights, run.description["model"], run.description["settings"]]),
        "data": dataset.fingerprint,
        "splits": list(dict.fromkeys(shard.split for shard in shards)),
    }
    previous = directory.read_marker()
    has_shards = previous is not None and any(path != SUCCESS for path in directory.list_format_paths())
    differences = [key for key, value in description.items() if previous and previous.get(key) != value]
    if has_shards and differences and not overwrite:
        raise InputError(
            f"{lease.root} holds predictions that differ in {', '.join(differences)}; "
            "change --out, or pass --overwrite to replace them"
        )
    paths = [SUCCESS, *(shard.name for shard in shards)]
    if has_shards and not overwrite and not directory.has_checksums():
        # Checksums are optional. Without them, complete files are kept, and none is replaced.
        paths_to_check = [SUCCESS, *(shard.name for shard in shards if not shard.is_complete(lease.root / shard.name))]
    else:
        paths_to_check = paths
    policy = OverwritePolicy(overwrite, [*run.list_files(), *dataset.list_files()])
    directory.check_replaceable(paths_to_check, policy)
    _check_stray_files(directory, paths)
    if not has_shards:
        directory.start(description | {CHECKSUMS_KEY: {}}, completion_file=SUCCESS)
    elif overwrite:
        return dataclasses.replace(plan, replacement=description | {CHECKSUMS_KEY: {}})
    else:
        complete = [shard.name for shard in shards if shard.is_complete(lease.root / shard.name)]
        if not directory.has_checksums():
            directory.record_checksums({name: (lease.root / name).compute_sha256() for name in complete})
        if shards := [shard for shard in shards if shard.name not in complete]:
            lease.file(SUCCESS).delete()
    return dataclasses.replace(plan, shards=shards)


def finish_predictions(plan: PredictionPlan) -> None:
    """Move the replacement files of `plan` into the output directory, if any, and write the completion marker."""
    if plan.replacement:
        plan.lease.file(SUCCESS).delete()  # This raises if the lease was lost.
        plan.lease.directory.start(plan.replacement, completion_file=SUCCESS)
        for shard in plan.shards:
            plan.lease.file(shard.name).write_bytes(plan.get_output_file(shard).read_bytes())
    plan.lease.file(SUCCESS).write_bytes(b"")
