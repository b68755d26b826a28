"""`hopgraph build`."""

import contextlib
import dataclasses
import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from graphstore.errors import HopgraphError, InputError, validate_integer
from graphstore.paths import PathLike
from hopgraph.api.inspect import info
from hopgraph.isolation import exit_child_process, run_isolated, start_child_process
from hopgraph.progress import ProgressUpdate, watch_progress
from pipelines.registry import TASKS, get_build_task, get_options_class

if TYPE_CHECKING:
    from graphstore.io.storage import StoragePath
    from pipelines.build.job import Job, JobOutcome

type Files = PathLike | Sequence[PathLike] | None

log = logging.getLogger("hopgraph")

_MAX_DEFAULT_WORKERS = 16
_MAX_SMALL_JOB_BYTES = 16 << 20
_MAX_SMALL_JOB_FILES = 1000
_COMPRESSION_RATIO = 4
_GENERATED_QUESTION_BYTES = 200
_REMOTE_POLL_INTERVAL_SECONDS = 5
"""Object stores bill each listing."""


def expand_paths(files: Files) -> list[StoragePath]:
    """Return the files that match `files`: None, one path or glob pattern, or a sequence of them."""
    from graphstore.io.patterns import expand_pattern
    from graphstore.io.storage import StoragePath

    patterns = files if isinstance(files, Sequence) and not isinstance(files, str) else [] if files is None else [files]
    return [path for pattern in patterns for path in expand_pattern(StoragePath.from_path(pattern))]


def _read_like_recipe(like: PathLike, task: str) -> Mapping[str, Any]:
    from graphstore.format.dataset import Dataset
    from graphstore.io.storage import StoragePath
    from trainers.training.run import DESCRIPTION, Run

    recipe: Mapping[str, Any]
    if (StoragePath.from_path(like) / DESCRIPTION).is_file():
        description = Run(like).description
        recipe_task, recipe = description["task"], description["dataset"]
    else:
        dataset = Dataset(like)
        recipe_task, recipe = dataset.task, dataset.manifest
    if recipe_task != task:
        raise InputError(f"--like {like} is for the task {recipe_task}, not {task}")
    return recipe


def _choose_worker_count(job: Job) -> int:
    """Return one worker for each core, or 1 if the job takes less time than starting worker processes."""
    from graphstore.io.streams import is_compressed

    task = get_build_task(job.task)
    files = {split.file for split in (*job.source_splits, *job.question_splits)}
    input_bytes = task.count_generated_questions(job.options) * _GENERATED_QUESTION_BYTES
    if len(files) <= _MAX_SMALL_JOB_FILES and not job.options.uses_neural_model(bool(job.source_splits)):
        input_bytes += sum(
            (file.get_size() or 0) * (_COMPRESSION_RATIO if is_compressed(file) else 1) for file in files
        )
        if input_bytes <= _MAX_SMALL_JOB_BYTES:
            return 1
    return min(os.process_cpu_count() or 1, _MAX_DEFAULT_WORKERS)


def run_on_beam(job: Job, workers: int, beam_options: Sequence[str], no_wait: bool) -> JobOutcome:
    """Run `job` in the launcher process, as `run_job` does."""
    from pipelines.beam.launch import run_job

    return run_job(job, workers, beam_options, no_wait, abort=exit_child_process)


def _create_progress_reader(job: Job) -> Callable[[], ProgressUpdate | None]:
    latest_update, next_poll_time = None, 0.0

    def read_progress() -> ProgressUpdate | None:
        nonlocal latest_update, next_poll_time
        if time.monotonic() >= next_poll_time:
            next_poll_time = time.monotonic() + (0 if job.out.is_local else _REMOTE_POLL_INTERVAL_SECONDS)
            if update := job.staging.read_progress():
                completed, total, unit = update
                latest_update = completed, total, f"{completed:,} of {total:,} {unit}"
        return latest_update

    return read_progress


def _launch_job(job: Job, launch: Callable[[Job], JobOutcome], progress: bool) -> JobOutcome:
    """Call `launch` while showing progress."""
    from graphstore.io.filesystems import StoreError
    from graphstore.io.output_directory import WORK_DIRECTORY
    from pipelines.build.job import JobOutcome
    from pipelines.build.preparation import is_finished

    initial_key = job.out.directory.read_recipe_key()
    try:
        with watch_progress("build", _create_progress_reader(job), "reading the inputs", progress):
            return launch(job)
    except StoreError:  # Another request to the failed server would double the timeout.
        raise
    except HopgraphError as error:
        # A remote job that an earlier command submitted may have finished this build, or started another.
        if is_finished(job):
            return JobOutcome(None, {})
        is_taken_over = job.out.directory.read_recipe_key() not in (initial_key, job.key)
        with contextlib.suppress(OSError, HopgraphError):
            if is_taken_over or (isinstance(error, InputError) and not job.out.is_sealed()):
                job.staging.root.delete_directory()
                if initial_key is None and job.out.is_owned():  # Corrected input must not need --overwrite.
                    job.out.directory.delete_unfinished_output()
                (job.out / WORK_DIRECTORY).delete_if_empty()
        if is_taken_over:
            raise job.out.create_takeover_error() from None
        raise


def _locate_reused_dataset(reuse: PathLike, task: str, root: StoragePath) -> StoragePath | None:
    """Validate `--reuse`. Return None if it names the output directory `root`, which is reused by default."""
    from graphstore.format.dataset import Dataset
    from graphstore.io.overwrite import get_file_identity
    from graphstore.io.storage import StoragePath

    if get_file_identity(source := StoragePath.from_path(reuse)) == get_file_identity(root):
        return None
    try:
        source_task = Dataset(source).task
    except InputError as error:
        raise InputError(f"--reuse needs a finished data set: {error}") from None
    if source_task != task:
        raise InputError(f"--reuse {source} is for the task {source_task}, not {task}")
    return source


def _log_reuse(source: StoragePath, counts: Mapping[str, int], differences: str) -> None:
    items = [
        "the index" if name == "index" else f"{count:,} {name.removesuffix('s') if count == 1 else name}"
        for name, count in sorted(counts.items())
    ]
    if items:
        log.warning(f"reused {' and '.join(items)} of {source}")
    else:
        log.warning(f"reused nothing of {source}" + (f", which has other {differences}" if differences else ""))


def _log_split_warnings(root: StoragePath) -> None:
    from graphstore.format.dataset import Dataset

    dataset = Dataset(root)
    for split, summary in dataset.splits.items():
        if not summary["rows"] + summary["rejected"]:
            log.warning(f"{split} is empty: --split keeps related questions together, and there are too few groups")
        if summary["rejected"] and (reject := next(dataset.rejects(split), None)):
            log.warning(f"first reject of {split}: {reject['file']}, line {reject['line']}: {reject['detail']}")


def _check_recipe_not_overwritten(job: Job, recipe_file: StoragePath) -> None:
    from graphstore.format.manifest import RECIPE
    from graphstore.io.overwrite import OverwritePolicy

    if not job.out.is_owned():
        OverwritePolicy(inputs=[recipe_file]).check_not_inputs([job.out / RECIPE])


def _complete_build(
    job: Job, launch: Callable[[Job], JobOutcome], progress: bool, inputs: list[StoragePath]
) -> dict[str, Any]:
    """Finish the data set of `job` and return its info. Raise if one of `inputs` is a scratch file to delete."""
    from graphstore.format.dataset import Dataset
    from graphstore.format.manifest import get_dataset_directory
    from graphstore.io.lease import acquire_lease
    from graphstore.io.overwrite import OverwritePolicy
    from pipelines.build.preparation import check_output_directory, is_finished, prepare_job

    directory = job.out.directory
    is_rerun = check_output_directory(job)
    root, scratch_files = directory.root, directory.list_scratch_files()
    OverwritePolicy(inputs=inputs).check_not_inputs(scratch_files)
    # A finished data set needs no lease, so it may be read-only.
    if scratch_files or not (is_rerun and is_finished(job)):
        with acquire_lease(directory, job.overwrite):
            job = prepare_job(job)
            if not job.out.is_committed():
                reused_recipe = job.reuse and get_dataset_directory(job.reuse).read_marker()
                job_id, reused_counts = _launch_job(job, launch, progress)
                if job_id:
                    return {"submitted": job_id, "out": root.uri, "key": job.key}
                if job.reuse:
                    _log_reuse(job.reuse, reused_counts, job.describe_differences(reused_recipe or job.recipe))
                _log_split_warnings(root)
            job.out.check_owned()
            directory.clear_scratch()
    dataset = Dataset(root)
    if job.pin:
        job.pin.check(dataset.fingerprint)
    for path in dataset.list_stray_paths():
        log.warning(
            f"{root / path} is not part of the data set and was kept; move it before other tools read its directory"
        )
    return info(root.uri)


def build(
    task: str | None = None,
    *,
    out: PathLike,
    train: Files = None,
    dev: Files = None,
    test: Files = None,
    like: PathLike | None = None,
    reuse: PathLike | None = None,
    recipe: PathLike | None = None,
    inputs: PathLike | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    no_wait: bool = False,
    beam_options: Sequence[str] = (),
    progress: bool = True,
    **options: Any,
) -> dict[str, Any]:
    """Build a data set with Beam, and return its `info`, or with `no_wait` the job id.

    Args:
        task: `kb`, `numeric` or `multihop`.
        out: The output directory.
        train, dev, test: The question files of each split.
        like: A data set or run that supplies the options that are not passed.
        reuse: An earlier data set to take unchanged work from. With `overwrite`, the default is the one in `out`.
        recipe: A recipe that supplies the task, the options and the file names.
        inputs: The directory that contains the files of `recipe`.
        workers: The number of local worker processes.
        overwrite: Whether to replace a different build in `out`.
        no_wait: Whether to return after submitting the job to a remote runner.
        beam_options: Beam's command-line options.
        progress: Whether to show a progress bar.
        options: The task's flags, as in `build("kb", kb="kb.txt", hops=3, train="train.txt", out="data")`.
    """
    loaded_recipe = None
    if recipe is not None:
        from pipelines.build.recipes import read_recipe

        loaded_recipe = read_recipe(recipe)
        if task not in (None, loaded_recipe.task):
            raise InputError(f"--recipe {recipe} is for the task {loaded_recipe.task}, not {task}")
        task = loaded_recipe.task
    elif inputs is not None:
        raise InputError("--inputs says where the files of a --recipe are, and none is given")
    if task is None:
        raise InputError(f"build needs a task ({', '.join(TASKS)}) or --recipe FILE")
    if out is None:
        raise InputError("build needs --out DATASET")
    options_class = get_options_class(task)
    if workers is not None:
        validate_integer("--workers", workers, 1, 256)
    # The launcher imports Beam while this process reads and hashes the inputs.
    preload_call = () if beam_options else ("importlib:import_module", "pipelines.beam.launch")
    with start_child_process(*preload_call, show_log=bool(beam_options)) as call_in_launcher:
        from graphstore.format.manifest import MANIFEST
        from graphstore.io.storage import StoragePath
        from pipelines.build.job import plan_job

        root, patterns_by_role = StoragePath.from_path(out), {"train": train, "dev": dev, "test": test}
        if options_class.SOURCE:
            patterns_by_role[options_class.SOURCE] = options.pop(options_class.SOURCE, None)
        files = {role: expand_paths(paths) for role, paths in patterns_by_role.items()}
        if loaded_recipe:
            if like or any(files.values()):
                raise InputError("--recipe names the files and the options; give --inputs DIR, and no files or --like")
            input_directory = StoragePath.from_path("." if inputs is None else inputs)
            overrides = {name: value for name, value in options.items() if value is not None}
            files = loaded_recipe.locate_files(input_directory)
            options = loaded_recipe.resolve_options(input_directory) | overrides
        source_recipe = _read_like_recipe(like, task) if like else loaded_recipe.model_dump() if loaded_recipe else {}
        resolved_options = options_class.create(options, source_recipe["options"] if like else {})
        resolved_options = resolved_options.pin_models(source_recipe) if source_recipe else resolved_options
        input_files = [file for paths in files.values() for file in paths]
        if reused_root := None if reuse is None else _locate_reused_dataset(reuse, task, root):
            input_files.append(reused_root / MANIFEST)
        is_remote = bool(beam_options or no_wait) and run_isolated(
            "pipelines.beam.runners:check_runner",
            list(beam_options),
            [root, *input_files],
            workers is not None,
            no_wait,
        )
        job = plan_job(task, resolved_options, files, root, overwrite)
        job = dataclasses.replace(job, remote=is_remote, reuse=reused_root)
        job = loaded_recipe.pin_job(job) if loaded_recipe else job
        if recipe is not None:
            _check_recipe_not_overwritten(job, StoragePath.from_path(recipe))
        worker_count = workers or _choose_worker_count(job)

        def launch(job: Job) -> JobOutcome:
            return call_in_launcher(f"{__name__}:run_on_beam", job, worker_count, list(beam_options), no_wait)

        return _complete_build(job, launch, progress and not no_wait, input_files)
