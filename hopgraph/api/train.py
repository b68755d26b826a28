"""`hopgraph train`."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypedDict, cast

from graphstore.errors import HopgraphError
from graphstore.paths import PathLike
from hopgraph.isolation import ChildExitError, run_isolated
from hopgraph.progress import ProgressUpdate, watch_progress

if TYPE_CHECKING:
    from trainers.training.request import Compute, TrainRequest


class TrainingSummary(TypedDict):
    """`dev` has the scores at `best_step`, on the split `dev_from`. The other numbers are those of the last step."""

    run: str
    model: str
    step: int
    epoch: float
    seconds: float
    loss: float
    best_step: int
    dev: dict[str, float | None]
    dev_from: str


def launch_workers(command: str, work: object, compute: Compute) -> Any:
    """Run `work` for `command`, train or predict. Use a child process if Ray is needed and not connected here."""
    from graphstore.registry import import_reference
    from trainers.ray.cluster import is_connected

    launcher = f"trainers.training.launch:{command}_{'in_process' if compute.no_ray else 'under_ray'}"
    if compute.no_ray or (is_connected() and not compute.ray_address):
        return import_reference(launcher)(work, compute)
    try:
        return run_isolated(launcher, work, compute)
    except ChildExitError as error:  # When its own node dies, Ray ends the process with no exception.
        raise HopgraphError(
            "Ray stopped on this machine, perhaps for lack of memory; run the same command again"
        ) from error


def run_training_jobs(requests: Sequence[TrainRequest], compute: Compute, progress: bool) -> list[TrainingSummary]:
    """Train `requests` in order on `compute`, and return their summaries. `progress` shows a progress bar."""
    from graphstore.io.lease import open_output_directory
    from trainers.training.run import Run, get_run_directory, read_status

    def read_progress() -> ProgressUpdate | None:
        statuses = [status for request in requests if (status := read_status(request.out))]
        if not statuses:
            return None
        status = statuses[-1]
        dev = next((f", dev {name} {value:.1%}" for name, value in status["dev"].items() if value is not None), "")
        status_text = f"epoch {status['epoch']:.1f}, loss {status['loss']:.4f}{dev}"
        status_text += f", restarts after a lost worker: {status['restarts']}" if status["restarts"] else ""
        return len(statuses) - 1 + status["progress"], len(requests), status_text

    with contextlib.ExitStack() as leases:
        jobs = [
            (request, leases.enter_context(open_output_directory(get_run_directory(request.out), request.overwrite)))
            for request in requests
        ]
        initial_status = "starting" if compute.no_ray else "starting Ray's workers"
        with watch_progress("train", read_progress, initial_status, progress):
            launch_workers("train", jobs, compute)
        return [cast(TrainingSummary, Run(request.out).summarize_training()) for request in requests]


def train(
    dataset: PathLike,
    *,
    out: PathLike,
    model: str | None = None,
    epochs: int | None = None,
    max_minutes: float | None = None,
    checkpoint_minutes: float | None = None,
    seed: int = 0,
    encoder: str | None = None,
    settings: Mapping[str, object] | None = None,
    workers: int | None = None,
    gpus_per_worker: float | None = None,
    ray_address: str | None = None,
    no_ray: bool = False,
    overwrite: bool = False,
    progress: bool = True,
) -> TrainingSummary:
    """Train a model, or resume an identical run, and return its steps, time, loss and best dev scores.

    Args:
        dataset: The data set to train on.
        out: The run directory.
        model: A built-in model or `package.module:Class`. Defaults to `planner` for a database or RDF, and otherwise
            to the task's first model.
        epochs: The number of passes over the data. By default it is derived from the size of the data.
        max_minutes: A time limit, to which the learning rate schedule is fitted.
        checkpoint_minutes: The maximum interval between checkpoints.
        seed: The seed of initialization, shuffling and dropout.
        encoder: A hub model, a local directory or `scratch`. For `kb`, word vectors.
        settings: Hyperparameter overrides, as with `--set`.
        workers, gpus_per_worker: The number of data-parallel workers, and the GPU fraction of each.
        ray_address: A Ray cluster. Defaults to the one that this process is connected to, or else a private one.
        no_ray: Whether to train in this process.
        overwrite: Whether to replace the run in `out`.
        progress: Whether to show a progress bar.
    """
    from graphstore.format.dataset import Dataset
    from graphstore.io.storage import StoragePath
    from trainers.custom_models import find_model_directory
    from trainers.registry import is_custom_model
    from trainers.training.request import CHECKPOINT_MINUTES, Compute, TrainRequest

    request = TrainRequest(
        dataset=Dataset(dataset).root,
        out=StoragePath.from_path(out),
        model=model if not model or is_custom_model(model) else model.lower(),
        model_folder=find_model_directory(model, StoragePath.from_path(out))
        if model and is_custom_model(model)
        else None,
        settings=dict(settings or {}),
        encoder=encoder,
        epochs=epochs,
        max_minutes=max_minutes,
        checkpoint_minutes=CHECKPOINT_MINUTES if checkpoint_minutes is None else checkpoint_minutes,
        seed=seed,
        overwrite=overwrite,
    )

    return run_training_jobs([request], Compute(workers, gpus_per_worker, ray_address, no_ray), progress)[0]
