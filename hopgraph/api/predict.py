"""`hopgraph predict`."""

import logging
from typing import TypedDict

from graphstore.errors import InputError
from graphstore.paths import PathLike
from hopgraph.api.train import launch_workers
from hopgraph.asking import create_predictor
from hopgraph.dataset_differences import list_dataset_differences
from hopgraph.progress import ProgressUpdate, watch_progress

log = logging.getLogger("hopgraph")


class PredictionSummary(TypedDict):
    """`rows` includes the `rejected` questions, and `files` includes the `kept_files` of an earlier attempt."""

    rows: int
    rejected: int
    files: int
    kept_files: int
    out: str


def predict(
    run: PathLike,
    dataset: PathLike,
    *,
    out: PathLike,
    split: str | None = None,
    workers: int | None = None,
    gpus_per_worker: float | None = None,
    ray_address: str | None = None,
    no_ray: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> PredictionSummary:
    """Write the best guess of `run` and its status for each question of `dataset` as Parquet files in `out`.

    `split` selects one split. `workers`, `gpus_per_worker`, `ray_address` and `no_ray` are as in `train`. A rerun
    keeps the complete files unless `overwrite` is set.
    """
    from graphstore.format.dataset import Dataset
    from graphstore.io.lease import open_output_directory
    from graphstore.io.output_directory import WORK_DIRECTORY
    from graphstore.io.storage import StoragePath
    from trainers.custom_models import ModelCode, load_custom_class
    from trainers.inference import predictions
    from trainers.registry import is_custom_model
    from trainers.training.request import Compute
    from trainers.training.run import BEST, Run

    compute = Compute(workers, gpus_per_worker, ray_address, no_ray)
    opened_run, opened_dataset, root = Run(run), Dataset(dataset), StoragePath.from_path(out)
    if not opened_dataset.splits:
        raise InputError(f"{opened_dataset.root} has no questions; build it with --test FILE")
    opened_run.check_ready(opened_dataset)
    if is_custom_model(model := opened_run.description["model"]):
        load_custom_class(opened_run)  # Only this process has the caller's `sys.path`.
    code = None if no_ray else ModelCode.from_reference(model)
    shards = [
        shard
        for name in ([split] if split else opened_dataset.splits)
        for shard in predictions.list_prediction_shards(opened_dataset, name)
    ]
    row_counts = {shard.name: shard.row_count for shard in shards}
    weights = (opened_run.root / BEST).compute_sha256()
    for warning in list_dataset_differences(opened_run.description["dataset"], opened_dataset, "train"):
        log.warning(warning)

    def read_progress() -> ProgressUpdate | None:
        directory = root / WORK_DIRECTORY if plan.replacement else root
        done_count = sum(row_counts.get(name, 0) for name in directory.list_files())
        return done_count, sum(row_counts.values()), f"{done_count:,} questions"

    with open_output_directory(predictions.get_predictions_directory(root), overwrite) as lease:
        plan = predictions.PredictionPlan(
            opened_run.root, weights, opened_dataset.root, lease, shards, create_predictor, code=code
        )
        plan = predictions.prepare_predictions(plan, opened_run, opened_dataset, overwrite)
        with watch_progress("predict", read_progress, "starting", progress):
            warnings = launch_workers("predict", plan, compute) if plan.shards else []
        for warning in warnings:
            log.warning(warning)
        predictions.finish_predictions(plan)
    return {
        "rows": sum(row_counts.values()),
        "rejected": sum(len(shard.rejects) for shard in shards),
        "files": len(shards),
        "kept_files": len(shards) - len(plan.shards),
        "out": str(root),
    }
