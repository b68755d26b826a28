"""The description of one build that workers receive: URIs and options."""

import functools
import importlib.metadata
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple, cast

from graphstore.errors import HopgraphError, InputError
from graphstore.format.manifest import FORMAT_VERSION, BuildRecipe, InputEntry
from graphstore.format.schema import SPLITS
from graphstore.format.writer import is_intact
from graphstore.io.storage import StoragePath, hash_json
from graphstore.io.streams import set_encoding
from pipelines.build.output import BuildOutput
from pipelines.build.results import SideTables
from pipelines.build.staging import Staging
from pipelines.options import TaskOptions
from pipelines.readers.inputs import FileSplit, InputFormat, describe_changed_input, scan_file
from pipelines.registry import get_build_task
from pipelines.task import SYNTHETIC, BuildTask

_MIN_FILES_FOR_THREADS = 32
_SCAN_THREAD_COUNT = 8


@dataclass(frozen=True)
class FingerprintPin:
    """The fingerprint that a recipe expects, and the explanation to report if the build has a different one."""

    fingerprint: str
    explanation: str

    def check(self, fingerprint: str) -> None:
        if fingerprint != self.fingerprint:
            mismatch = f"the fingerprint is {fingerprint}, and the recipe pins another"
            raise HopgraphError(f"{mismatch}: {self.explanation}")


@dataclass(frozen=True)
class Job[Options: TaskOptions]:
    task: str
    options: Options
    out: BuildOutput
    overwrite: bool
    recipe: BuildRecipe
    source_splits: Sequence[FileSplit]
    question_splits: Sequence[FileSplit]
    pin: FingerprintPin | None = None
    remote: bool = False
    """Whether the workers may be on other machines."""
    reuse: StoragePath | None = None
    """The root of a finished data set to take unchanged work from. It is not part of the build key.

    It stays readable until the commit. Its task, options and versions may differ, and its files may be damaged.
    """
    reused_index: SideTables | None = None
    """The side tables of `reuse`, once they are verified and staged."""

    @property
    def key(self) -> str:
        return self.recipe["key"]

    @property
    def staging(self) -> Staging:
        return Staging(self.out.staging_root)

    @property
    def splits_to_parse(self) -> list[FileSplit]:
        return [*(() if self.reused_index else self.source_splits), *self.question_splits]

    @property
    def index_key(self) -> str:
        """The hash of everything that determines the side tables. Without sources, they depend on the questions."""
        if not self.source_splits:
            return self.key
        recipe, ignored_options = self.recipe, self.options.QUESTION_OPTIONS
        options = {name: value for name, value in recipe["options"].items() if name not in ignored_options}
        sources = [entry for entry in recipe["inputs"] if entry["role"] == self.options.SOURCE]
        return hash_json([recipe["format_version"], self.task, options, sources, recipe["versions"]])

    def describe_differences(self, recipe: Mapping[str, object]) -> str:
        """Name the fields in which `recipe` differs from this job's, as in "inputs and options"."""
        fields = ("task", "inputs", "options", "versions")
        if recipe.get("format_version") != self.recipe["format_version"]:
            recipe = {**recipe, "versions": None}
        return " and ".join(field for field in fields if recipe.get(field) != self.recipe.get(field))

    def run_step[Result: Mapping[str, object]](self, name: str, run: Callable[[], Result]) -> Result:
        """Return the result of the step `name`, which is stored as its completion marker.

        `run` is called unless an earlier attempt completed the step. It returns a JSON object. The manifest entries of
        the data set files that it wrote go under the key `files`, and the step runs again if one of them is damaged.
        """
        if self.staging.has_completion_marker(name):
            marker = self.staging.read_completion_marker(name)
            if all(is_intact(self.out, entry) for entry in marker.get("files", ())):
                return cast(Result, marker)
        try:
            result = run()
        except InputError as error:
            self.staging.write_input_error(error)  # The runner may discard this call in favor of a duplicate.
            raise
        self.staging.write_completion_marker(name, result)
        return result


class JobOutcome(NamedTuple):
    submitted_id: str | None
    """The id of a job that was only submitted."""
    reused_counts: dict[str, int]
    """The amounts taken from `Job.reuse`, by unit, such as `shards`."""


@functools.cache
def get_installed_versions(task: str) -> dict[str, str]:
    """Return the versions of this environment that determine the output of `task`."""
    names = ["hopgraph", "numpy", "pyarrow", *get_build_task(task).libraries]
    return {name: importlib.metadata.version(name) for name in names} | {"builder": str(get_build_task(task).version)}


def _check_splits(task: BuildTask, options: TaskOptions, files: Mapping[str, Sequence[StoragePath]]) -> None:
    if options.split and not (files.get("train") or task.count_generated_questions(options)):
        raise InputError("--split divides the --train files, and none is given")
    for split, ratio in zip(SPLITS[1:], options.split_ratios[1:], strict=False):
        if ratio and files.get(split):
            raise InputError(f"--split {options.split} makes a {split} split, and so does --{split}; drop one")


def _scan_inputs(
    task: BuildTask, options: TaskOptions, files: Sequence[tuple[str, int, StoragePath]]
) -> list[tuple[InputEntry, list[FileSplit]]]:
    """Return the recipe entry and the file splits of each `(role, file_index, file)` in `files`."""

    def detect_format(role: str, _: int, file: StoragePath) -> tuple[object, InputFormat]:
        file.require_file()
        version = file.get_size_and_version()
        if role == options.SOURCE and task.source_layout:
            return version, task.source_layout(file, options)
        return version, task.question_layout(file, options.format, options.columns)

    def scan_input(index: int) -> tuple[InputEntry, list[FileSplit]]:
        (role, file_index, file), input_format = files[index], formats[index]
        sha256, file_splits = scan_file(file, input_format, role, file_index)
        if file.get_size_and_version() != detected[index][0]:
            raise describe_changed_input(file)
        return {"role": role, "name": file.name, "layout": input_format.name, "sha256": sha256}, file_splits

    with ThreadPoolExecutor(_SCAN_THREAD_COUNT) as executor:  # Request latency dominates for small objects.
        is_serial = len(files) < _MIN_FILES_FOR_THREADS or all(file.is_local for *_, file in files)
        map_files: Callable = map if is_serial else executor.map
        detected = list(map_files(lambda entry: detect_format(*entry), files))
        formats = [input_format for _, input_format in detected]
        sources = [file for role, _, file in files if role == options.SOURCE]  # They come first.
        formats[: len(sources)] = task.reconcile_source_layouts(sources, formats[: len(sources)], options)
        return list(map_files(scan_input, range(len(files))))


def plan_job[Options: TaskOptions](
    task_name: str,
    options: Options,
    files: Mapping[str, Sequence[StoragePath]],
    output_directory: StoragePath,
    overwrite: bool,
) -> Job[Options]:
    """Validate and hash the inputs, and return the job. Nothing is written.

    Args:
        task_name: A key of the task registry.
        options: The options of that task.
        files: The input files by role, which is a split name or `options.SOURCE`.
        output_directory: The directory of the data set.
        overwrite: Whether a different build in `output_directory` may be replaced.
    """
    task = get_build_task(task_name)
    options.check_sources(len(files.get(options.SOURCE, ())))
    _check_splits(task, options, files)
    if not any(files.values()):
        raise InputError(f"build {task_name} needs questions: --train, --dev or --test FILE")
    input_files = []
    for role in (options.SOURCE, *SPLITS):
        arguments = [set_encoding(file, options.encoding) for file in files.get(role, ())]
        role_files = (
            [file for source in arguments for file in task.source_files(source)]
            if role == options.SOURCE
            else arguments
        )
        input_files += [(role, file_index, file) for file_index, file in enumerate(role_files)]
    scanned_inputs = _scan_inputs(task, options, input_files)
    inputs = [entry for entry, _ in scanned_inputs]
    source_splits = [
        file_split
        for _, file_splits in scanned_inputs
        for file_split in file_splits
        if file_split.role == options.SOURCE
    ]
    question_splits = [
        file_split
        for _, file_splits in scanned_inputs
        for file_split in file_splits
        if file_split.role != options.SOURCE
    ]
    if task.count_generated_questions(options):
        question_splits.append(
            FileSplit(output_directory / SYNTHETIC.name, SYNTHETIC, "train", len(files.get("train", ())))
        )
    keyed_fields = {
        "format_version": FORMAT_VERSION,
        "task": task_name,
        "options": options.to_recorded_dict(),
        "inputs": inputs,
        "versions": get_installed_versions(task_name)
        | (task.model_versions(options) if source_splits or not options.SOURCE else {}),
    }
    recipe = cast(BuildRecipe, keyed_fields | {"key": hash_json(keyed_fields)})
    return Job(
        task_name,
        options,
        BuildOutput.from_root(output_directory, recipe["key"]),
        overwrite,
        recipe,
        source_splits,
        question_splits,
    )
