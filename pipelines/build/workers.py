"""What a worker does around each call of a stage, and the model files that the launcher stages for remote workers."""

import dataclasses
import os
import re
from collections.abc import Callable

from graphstore.errors import InputError
from graphstore.io.cache import fetch_files
from graphstore.io.storage import StoragePath
from pipelines.build.job import Job, get_installed_versions
from pipelines.options import TaskOptions

_MODEL_CHECKSUMS = "model.json"
_MODEL_DIRECTORY = "model"
_MODEL_FILES = re.compile(r"[^/]+\.(safetensors|json|txt|model)|1_Pooling/config\.json|(en/)?\w+/[^/]+\.pt")
"""The files that the model loaders read, excluding training checkpoints and other languages."""


def stage_local_model(job: Job) -> None:
    """Stage the local model directory of a remote `job`, if it has one."""
    if not job.remote or not (directory := job.options.get_model_directory()):
        return
    model, checksums = StoragePath(os.path.realpath(directory)), {}
    for path in filter(_MODEL_FILES.fullmatch, model.list_files()):
        checksums[f"{model.name}/{path}"] = (model / path).compute_sha256()
        (job.staging.root / _MODEL_DIRECTORY / model.name / path).copy_from(model / path)
    (job.staging.root / _MODEL_CHECKSUMS).write_json(checksums)


def localize_model[Options: TaskOptions](job: Job[Options]) -> Job[Options]:
    """Download the staged model of a remote `job`, and return the job with the model's local directory."""
    if not job.remote or not job.options.get_model_directory():
        return job
    checksums = (job.staging.root / _MODEL_CHECKSUMS).read_json()
    directory = os.path.join(
        fetch_files(job.staging.root / _MODEL_DIRECTORY, checksums), next(iter(checksums)).partition("/")[0]
    )
    return dataclasses.replace(job, options=job.options.replace_model_directory(directory))


def check_worker(job: Job) -> None:
    """Raise `InputError` if the versions of this remote worker differ from the recipe's.

    Different versions could write different bytes under the same build key.
    """
    expected_versions = job.recipe["versions"]
    if job.remote and (
        mismatches := [
            f"{name} {version}, not {expected_versions[name]}"
            for name, version in get_installed_versions(job.task).items()
            if version != expected_versions[name]
        ]
    ):
        raise InputError(f"a worker has {'; '.join(mismatches)}; start the build from the image that the workers run")


def _check_output_access(job: Job) -> None:
    """Raise the error of a worker that does not find the running marker of an unsealed build."""
    if job.out.directory.read_recipe_key() not in (None, job.key) or job.out.list_other_staging_roots():
        raise job.out.create_takeover_error()
    if job.remote:
        raise InputError(f"a worker does not see {job.out}; put the inputs and --out on gs://, s3:// or a shared disk")


def run_stage[Result](job: Job, run: Callable[[], Result]) -> list[Result]:
    """Return `[run()]`, or an empty list if `job` is sealed.

    Every stage has completed when a build is sealed. A call that starts or fails after that is a duplicate, whose
    output no stage needs and whose staged inputs may be deleted.
    """
    output, results = job.out, []
    try:
        if not output.running_marker.is_file():
            output.check_not_sealed()
            _check_output_access(job)
        check_worker(job)
        results.append(run())
    except Exception:
        if not output.is_sealed():
            raise
    if not output.running_marker.is_file() and output.is_committed():
        output.clear_scratch()  # This call may have written files after the commit deleted the others.
    return results
