"""Recipes: a task, its options and its input files, optionally with expected checksums and a fingerprint."""

import dataclasses
import functools
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Annotated, Any

import pydantic

from graphstore.errors import HopgraphError, InputError, get_registry_entry
from graphstore.format.dataset import Dataset
from graphstore.format.manifest import FORMAT_VERSION, MANIFEST, RECIPE
from graphstore.format.schema import SPLITS
from graphstore.io import text_files
from graphstore.io.storage import NamedPath, StoragePath, hash_json
from graphstore.paths import PathLike
from pipelines.build.job import FingerprintPin, Job
from pipelines.registry import get_options_class

_Checksum = Annotated[str, pydantic.StringConstraints(to_lower=True, pattern=r"^[0-9a-fA-F]{64}$")]
_COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_ARCHIVE_SUFFIXES = (".tar", ".tgz", *(f"{tar}{suffix}" for tar in ("", ".tar") for suffix in _COMPRESSION_SUFFIXES))
_BUILD_KEY_FIELDS = ("format_version", "task", "options", "inputs", "versions")


class RecipeInput(pydantic.BaseModel, extra="forbid"):
    role: str
    name: str
    folder: str = ""
    """The file's directory relative to `--inputs`, if its name is ambiguous."""
    layout: str | None = None
    sha256: _Checksum | None = None

    @property
    def path(self) -> str:
        return posixpath.join(self.folder, self.name)


class Recipe(pydantic.BaseModel, extra="forbid"):
    """The content of a recipe file. An unknown key is an error, because it could be a misspelled pin."""

    hopgraph: str = ""
    about: str = ""
    format_version: int = FORMAT_VERSION
    task: str
    options: dict[str, Any] = {}
    inputs: list[RecipeInput]
    versions: dict[str, str] = {}
    fingerprint: _Checksum | None = None
    key: str | None = None

    def resolve_options(self, inputs: StoragePath) -> dict[str, Any]:
        """Return the options, with a local model that is recorded as `./NAME` resolved in `inputs` if it is there."""

        def resolve_value(value: object) -> object:
            if isinstance(value, str) and value.startswith("./") and os.path.isdir(f"{inputs}/{value}"):
                return f"{inputs}/{value[2:]}"
            return value

        return {name: resolve_value(value) for name, value in self.options.items()}

    def locate_files(self, inputs: StoragePath) -> dict[str, list[StoragePath]]:
        """Find the recipe's files below the directory `inputs` by path, name and checksum, and return them by role.

        An input without a checksum may also be a directory, a compressed file or a tar archive of that name.
        """
        if not inputs.is_directory():
            raise InputError(f"--inputs {inputs}: no such directory")

        path_counts = Counter(entry.path for entry in self.inputs)

        @functools.cache
        def index_paths_by_name() -> dict[str, list[str]]:
            paths = defaultdict(list)
            for path in inputs.list_files():
                paths[posixpath.basename(path)].append(path)
            return paths

        def find_repackaged(path: str) -> list[str]:
            """Return the outermost directories that end with `path` or, without any, its archives."""
            files = [f"/{file}" for paths in index_paths_by_name().values() for file in paths]
            directories = {f"{file.partition(f'/{path}/')[0]}/{path}" for file in files if f"/{path}/" in file}
            archive_names = tuple(f"/{path}{suffix}" for suffix in _ARCHIVE_SUFFIXES)
            return sorted(
                match[1:] for match in directories or (file for file in files if file.endswith(archive_names))
            )

        def find_file(expected: RecipeInput) -> StoragePath:
            if (inputs / expected.path).exists() and (not expected.sha256 or path_counts[expected.path] == 1):
                return inputs / expected.path
            same_name_paths = index_paths_by_name()[posixpath.basename(expected.name)]
            candidates = [path for path in same_name_paths if f"/{path}".endswith(f"/{expected.path}")]
            if expected.sha256 and len(candidates) != 1:
                checksum_match = next(
                    (path for path in same_name_paths if (inputs / path).compute_sha256() == expected.sha256), None
                )
                candidates = [checksum_match] if checksum_match else (candidates or same_name_paths)[:1]
            if not candidates and not expected.sha256:
                candidates = find_repackaged(expected.path)
            if len(candidates) != 1:
                reason = f"{candidates[0]} and {candidates[1]} both match" if candidates else "no file matches"
                raise InputError(f"the recipe needs {expected.path} in {inputs}, and {reason}; change --inputs")
            return inputs / candidates[0]

        files = defaultdict(list)
        for entry in self.inputs:
            file = find_file(entry)
            files[entry.role].append(NamedPath(file.uri, entry.name) if "/" in entry.name else file)
        return files

    def pin_job(self, job: Job) -> Job:
        """Return `job` pinned to this recipe's fingerprint. Raise `HopgraphError` if an input checksum differs."""
        actual_inputs = {(entry["role"], entry["name"], entry["sha256"]) for entry in job.recipe["inputs"]}
        if mismatched_paths := [
            entry.path
            for entry in self.inputs
            if entry.sha256 and (entry.role, entry.name, entry.sha256) not in actual_inputs
        ]:
            count_note = f" and {len(mismatched_paths) - 1:,} more" if mismatched_paths[1:] else ""
            raise HopgraphError(
                f"the inputs differ from the recipe's: another checksum for {mismatched_paths[0]}{count_note}; "
                "to build from changed files, name them, with --like DATASET for the options"
            )
        return (
            dataclasses.replace(job, pin=FingerprintPin(self.fingerprint, self._explain_mismatch(job)))
            if self.fingerprint
            else job
        )

    def _explain_mismatch(self, job: Job) -> str:
        keyed_fields = self.model_dump(include=set(_BUILD_KEY_FIELDS), exclude_unset=True)
        option_changes = _describe_changes(
            get_options_class(self.task).create(self.options, {}).to_recorded_dict(), job.recipe["options"]
        )
        version_changes = _describe_changes(self.versions, job.recipe["versions"])
        unpinned_paths = [entry.path for entry in self.inputs if not entry.sha256]
        causes = [
            option_changes and f"the options differ ({option_changes})",
            self.key and self.key != hash_json(keyed_fields) and "the recipe's options or inputs were edited",
            version_changes and f"the versions differ ({version_changes})",
            unpinned_paths and f"the inputs may differ ({unpinned_paths[0]} has no checksum)",
        ]
        if messages := [str(cause) for cause in causes if cause]:
            return "; ".join(messages)
        if not self.versions:
            return "the inputs and options are the recipe's, so the versions differ"
        return "the inputs, options and versions are the recipe's; a neural NER model's output depends on the processor"


def _describe_changes(pinned: Mapping[str, object], actual: Mapping[str, object]) -> str:
    changed = (name for name, value in pinned.items() if actual.get(name) != value)
    return ", ".join(f"{name} is {actual.get(name)}, not {pinned[name]}" for name in changed)


def _coerce_options(recipe: Recipe) -> dict[str, Any]:
    """Convert the options to their field types, as argparse does. Otherwise `"skip_bad": "false"` would be true."""
    types = {field.name: field.type for field in dataclasses.fields(get_options_class(recipe.task))}
    types["columns"] = str | dict[str, str] | None
    raw_options = {name: value for name, value in recipe.options.items() if name in types and value is not None}
    fields: dict[str, Any] = {name: (types[name], ...) for name in raw_options}
    return recipe.options | dict(pydantic.create_model("Options", **fields)(**raw_options))


def _parse_recipe(file: StoragePath) -> Recipe:
    try:
        recipe = Recipe.model_validate_json(text_files.read_whole_text(file))
        recipe.options = _coerce_options(recipe)
    except pydantic.ValidationError as error:
        first_error = error.errors()[0]
        field_path = ".".join(map(str, first_error["loc"]))
        raise InputError(f"{file} is not a recipe: {field_path}{': ' * bool(field_path)}{first_error['msg']}") from None
    if recipe.format_version > FORMAT_VERSION:
        raise InputError(f"{file} has format version {recipe.format_version}; upgrade hopgraph")
    roles = dict.fromkeys(filter(None, (get_options_class(recipe.task).SOURCE, *SPLITS)))
    for entry in recipe.inputs:
        get_registry_entry(f"role in {file}:", entry.role, roles)
        if not entry.name or entry.path.startswith("/") or ".." in entry.path.split("/"):
            raise InputError(f"{file}: the input {entry.path!r} is not a relative path below --inputs")
    return recipe


def read_recipe(path: PathLike | StoragePath) -> Recipe:
    """Read the recipe file or data set at `path`. The recipe of a finished data set is pinned to its fingerprint."""
    location = StoragePath.from_path(path)
    directory = location if location.is_directory() else StoragePath(posixpath.dirname(location.uri))
    file = directory / RECIPE if location == directory or location.name == MANIFEST else location
    recipe = _parse_recipe(file)
    if recipe.key and not recipe.fingerprint and file.name == RECIPE and (directory / MANIFEST).is_file():
        recipe.fingerprint = Dataset(directory).fingerprint
    return recipe
