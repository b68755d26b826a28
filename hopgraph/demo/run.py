"""`hopgraph demo`."""

import importlib
import tempfile
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from graphstore.errors import InputError
from graphstore.paths import PathLike
from hopgraph import reports
from hopgraph.api.build import build
from hopgraph.api.score import create_evaluation_report
from hopgraph.api.train import run_training_jobs
from hopgraph.asking import load
from hopgraph.demo.samples import database as database_sample
from trainers.registry import MODELS

if TYPE_CHECKING:
    from graphstore.io.lease import DirectoryLease
    from graphstore.io.output_directory import OutputDirectory

_REPORT = "report.html"
_DATABASE = "database"
"""The name of the `kb` sample that is asked with no training."""


def _generate_inputs(task: str, sample: ModuleType, root: Path) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the keywords of `build`, and the content of their files by path relative to `root`."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        build_options = sample.write_sample(Path(temporary_directory))
        files = {name: value for name, value in build_options.items() if isinstance(value, Path)}
        contents = {f"{task}/{file.name}": file.read_bytes() for file in files.values()}
    return build_options | {name: root / task / file.name for name, file in files.items()}, contents


def _get_marker_path(directory: OutputDirectory, nested: OutputDirectory) -> str:
    return str(Path(nested.root.uri, nested.marker).relative_to(directory.root.uri))


def _record_marker(directory: OutputDirectory, nested: OutputDirectory) -> None:
    """Record that the demo created the data set or run `nested`, whose own checksums cover its other files."""
    directory.record_checksums({_get_marker_path(directory, nested): (nested.root / nested.marker).compute_sha256()})


def _run_tasks(lease: DirectoryLease, overwrite: bool, progress: bool) -> tuple[dict[str, Any], dict[str, Any], str]:
    """Return the printed results of each task, those of the database, and the report."""
    from graphstore.format.dataset import Dataset
    from graphstore.format.manifest import get_dataset_directory
    from graphstore.io.output_directory import CHECKSUMS_KEY
    from graphstore.io.overwrite import OverwritePolicy
    from hopgraph.reports.report import render_demo_page
    from trainers.training.request import Compute, TrainRequest
    from trainers.training.run import Run, get_run_directory

    directory, root, policy = lease.directory, lease.root, OverwritePolicy(overwrite)
    samples = {task: importlib.import_module(f"hopgraph.demo.samples.{task}") for task in MODELS}
    inputs = {task: _generate_inputs(task, sample, Path(root.uri)) for task, sample in samples.items()}
    inputs[_DATABASE] = _generate_inputs(_DATABASE, database_sample, Path(root.uri))
    contents = {path: data for _, files in inputs.values() for path, data in files.items()}
    predictions = {task: f"{task}/{sample.PREDICTIONS}" for task, sample in samples.items()}
    datasets = {task: get_dataset_directory(root / task / "dataset") for task in inputs}
    runs = {task: get_run_directory(root / task / "run") for task in samples}

    directory.check_replaceable([_REPORT, *contents, *predictions.values()], policy)
    recorded_paths = directory.read_checksums()

    def is_replaceable(nested: OutputDirectory) -> bool:
        """If False, `build` and `train` resume an interrupted demo and reject any other content."""
        return overwrite or _get_marker_path(directory, nested) in recorded_paths

    for nested in (*datasets.values(), *runs.values()):
        nested.check_replaceable((), policy)
    if not directory.read_marker():
        lease.file(directory.marker).write_json({"hopgraph": directory.kind, CHECKSUMS_KEY: {}})
    for path, data in contents.items():
        lease.file(path).write_bytes(data)

    def build_sample(name: str, task: str) -> dict[str, Any]:
        dataset, build_options = datasets[name], inputs[name][0]
        info = build(task, out=dataset.root.uri, overwrite=is_replaceable(dataset), progress=progress, **build_options)
        _record_marker(directory, dataset)
        return {"info": info}

    database, results = build_sample(_DATABASE, "kb"), dict[str, dict[str, Any]]()
    requests, task_reports = [], {}
    for task, sample in samples.items():
        dataset, run, results[task] = datasets[task], runs[task], build_sample(task, task)
        requests.append(TrainRequest(dataset.root, run.root, overwrite=is_replaceable(run), **sample.TRAINING))
    # Training rewrites each run's marker, so an interrupted demo must not find the earlier checksums.
    directory.forget_checksums([_get_marker_path(directory, run) for run in runs.values()])
    summaries = run_training_jobs(requests, Compute(), progress)
    for run in runs.values():
        _record_marker(directory, run)
    for (task, sample), summary in zip(samples.items(), summaries, strict=True):
        run_and_dataset = Run(runs[task].root), Dataset(datasets[task].root)
        task_reports[task] = create_evaluation_report(*run_and_dataset, None, lease.file(predictions[task]), progress)
        examples = load(runs[task].root.uri).ask(sample.QUESTIONS, sample.CONTEXT)
        results[task] |= {"training": summary, "scores": task_reports[task].result}
        results[task] |= {"context": sample.CONTEXT, "examples": examples}
    database["examples"] = load(datasets[_DATABASE].root.uri).ask(database_sample.QUESTIONS)
    answers = {task: result["examples"] for task, result in results.items()}
    return results, database, render_demo_page(task_reports, answers, database["examples"])


def demo(out: PathLike = "hopgraph-demo", *, overwrite: bool = False, progress: bool = True) -> reports.Result:
    """For each task, generate a sample, build it with Beam, train with Ray, evaluate, and ask questions.

    A sample database is also built, and asked with no training.
    `out` is a local output directory, `overwrite` replaces modified files in it, and `progress` shows progress bars.
    """
    from graphstore.io.lease import open_output_directory
    from graphstore.io.output_directory import OutputDirectory
    from graphstore.io.storage import StoragePath

    root = StoragePath.from_path(out)
    if not root.is_local:
        raise InputError("the demo writes to a local directory")
    directory = OutputDirectory(root, "demo", "demo.json", rf"(?:{'|'.join([*MODELS, _DATABASE])})/.*|report\.html")
    with open_output_directory(directory, overwrite=True) as lease:  # Unrelated files may be in the directory.
        tasks, database, page = _run_tasks(lease, overwrite, progress)
        lease.file(_REPORT).write_bytes(page.encode())
    result = {"out": root.uri, "report": (root / _REPORT).uri, "tasks": tasks, _DATABASE: database}
    return reports.Result(result, lambda: page)
