"""The directory layout of a data set, and its manifest."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NotRequired, TypedDict

from graphstore.errors import InputError
from graphstore.format.parts import get_part_pattern
from graphstore.format.registry import FORMATS, get_task_format
from graphstore.format.schema import SPLITS
from graphstore.format.writer import write_bytes
from graphstore.io.output_directory import OutputDirectory
from graphstore.io.storage import FileEntry, StoragePath, encode_json_document, hash_json

FORMAT_VERSION = 2
RECIPE = "recipe.json"
MANIFEST = "manifest.json"
REJECTS = "rejects.jsonl"
WARNINGS = "warnings.jsonl"
AMBIGUOUS_IDS = "ambiguous_ids"
"""A shard's counter of the ids in the input that match `get_generated_id_pattern`. It is absent if there are none."""

_REQUIRED_KEYS = {"task", "key", "fingerprint", "options", "inputs", "versions", "splits", "side", "files"}


class InputEntry(TypedDict):
    role: str
    name: str
    layout: str
    sha256: str


class BuildProvenance(TypedDict):
    """The part of a recipe that a run records."""

    options: dict[str, Any]
    inputs: list[InputEntry]
    versions: dict[str, str]


class BuildRecipe(BuildProvenance):
    """Everything that determines a data set. `key` hashes the other fields."""

    format_version: int
    task: str
    key: str


class OutputRecord(TypedDict):
    """What a later build needs to reuse the index or a shard."""

    inputs: str
    """The hash of everything that determines it."""
    checksum: str
    """The hash of its file entries, counts, rejects and warnings."""
    rejects: list[int]
    """The start and end offsets of its lines in `REJECTS`."""
    warnings: list[int]
    counts: NotRequired[Mapping[str, int]]
    """The counters of a shard."""


class Description(BuildRecipe):
    """The recipe with resolved `options`, and the summaries of the splits and of the side tables."""

    splits: dict[str, dict[str, Any]]
    side: Mapping[str, Any]
    outputs: NotRequired[dict[str, OutputRecord]]
    """Absent in format 1."""


class Manifest(Description):
    fingerprint: str
    files: list[FileEntry]


def get_shard_path(split: str, shard_index: int) -> str:
    """Return the relative path of shard `shard_index` of `split`."""
    return f"{split}/part-{shard_index:05d}.parquet"


def get_generated_id_pattern(split: str) -> str:
    """Return a regular expression for what a build generates in the ids of `split`: a default id, or a suffix."""
    return rf"^{split}-\d+(#\d+)?$|#\d+$"


class DatasetDirectory(OutputDirectory):
    """The committed checksums of a data set are those of its manifest."""

    def _parse_manifest(self) -> Manifest | None:
        try:
            return parse_manifest(self.root) if (self.root / MANIFEST).is_file() else None
        except InputError, FileNotFoundError:
            return None

    def read_committed_checksums(self) -> Mapping[str, str] | None:
        manifest = self._parse_manifest()
        return {entry["path"]: entry["sha256"] for entry in manifest["files"]} if manifest else None

    def read_manifest_key(self) -> str | None:
        return manifest["key"] if (manifest := self._parse_manifest()) else None

    def read_recipe_key(self) -> str | None:
        return (self.read_marker() or {}).get("key")

    def create_unrecorded_error(self, path: str) -> InputError:
        return InputError(
            f"{self.root / path} is not a recorded file of the data set, and the build would replace it; "
            "move it, or change --out"
        )

    def check_recorded(self, paths: Iterable[str]) -> None:
        """Refuse to write to `paths` if one is a file that neither the manifest nor an unfinished build lists."""
        if existing := [path for path in paths if (self.root / path).is_file()]:
            recorded = self.read_checksums()
            if path := next((path for path in existing if path not in recorded), None):
                raise self.create_unrecorded_error(path)


def get_dataset_directory(root: StoragePath) -> DatasetDirectory:
    """Return the output directory at `root`, whose format paths are those of a data set of any task."""
    patterns = [
        rf"(?:{'|'.join(SPLITS)})/part-\d{{5,}}\.parquet",
        *map(re.escape, (MANIFEST, REJECTS, WARNINGS)),
        *(get_part_pattern(path) for task in FORMATS for path in get_task_format(task).side_tables),
    ]
    return DatasetDirectory(StoragePath(root.uri), "data set", RECIPE, "|".join(patterns))


def summarize_split(task: str, counts: Mapping[str, int]) -> dict[str, Any]:
    """Return a split's manifest entry from its `counts`. `rejects/X` and `warnings/X` count the reason X."""

    def compute_ratio(numerator: str, denominator: str) -> float | None:
        return counts.get(numerator, 0) / counts[denominator] if counts.get(denominator) else None

    def get_counts_by_reason(prefix: str) -> dict[str, int]:
        return {name.removeprefix(prefix): counts[name] for name in sorted(counts) if name.startswith(prefix)}

    task_format = get_task_format(task)
    optional_coverage = {name: pair for name, pair in task_format.optional_coverage.items() if pair[1] in counts}
    return {
        "rows": counts.get("rows", 0),
        "rejected": sum(get_counts_by_reason("rejects/").values()),
        "labelled": counts.get("labelled", 0),
        "mean_nodes": compute_ratio("nodes", "rows") or 0.0,
        "mean_edges": compute_ratio("edges", "rows") or 0.0,
        **{name: compute_ratio(*counter_names) for name, counter_names in task_format.means.items()},
        "coverage": {
            name: compute_ratio(*counter_names)
            for name, counter_names in {**task_format.coverage, **optional_coverage}.items()
        },
        "rejects": get_counts_by_reason("rejects/"),
        "warnings": get_counts_by_reason("warnings/"),
    }


def compute_fingerprint(task: str, files: list[FileEntry]) -> str:
    """Hash `task` and the logical content of `files`, except the warnings."""
    return hash_json([task, {entry["path"]: entry["content"] for entry in files if entry["path"] != WARNINGS}])


def write_manifest(root: StoragePath, description: Description, files: list[FileEntry]) -> None:
    """Write the manifest to `root`: the format version, the fingerprint, the keys of `description`, and `files`."""
    fingerprint = compute_fingerprint(description["task"], files)
    manifest = {"format_version": FORMAT_VERSION, "fingerprint": fingerprint, **description, "files": files}
    write_bytes(root, MANIFEST, encode_json_document(manifest))


def check_format_version(file: StoragePath, content: object, max_version: int) -> None:
    """Raise `InputError` unless `content`, the JSON of `file`, has a format version of at most `max_version`."""
    version = content.get("format_version") if isinstance(content, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{file} was not written by hopgraph, or is damaged")
    if version > max_version:
        raise InputError(
            f"{file} has format version {version}, and this hopgraph reads up to {max_version}; upgrade it"
        )


def parse_manifest(root: StoragePath) -> Manifest:
    """Read and validate the manifest file in `root`. Raise `InputError` if it is invalid."""
    manifest = (root / MANIFEST).read_json()
    check_format_version(root / MANIFEST, manifest, FORMAT_VERSION)
    if missing := _REQUIRED_KEYS - manifest.keys():
        raise InputError(f"{root / MANIFEST} is damaged: it lacks {', '.join(sorted(missing))}")
    get_task_format(manifest["task"])
    directory = get_dataset_directory(root)
    for entry in manifest["files"]:
        if not FileEntry.__required_keys__ <= entry.keys() or not directory.is_format_path(entry["path"]):
            raise InputError(f"{root / MANIFEST} is damaged: {entry.get('path')!r} is not a valid data set path")
    return manifest


def read_manifest(root: StoragePath) -> Manifest:
    """Return the manifest of the finished data set at `root`. Raise `InputError` if there is none.

    A rebuild replaces the recipe before any other file, and the manifest last. In between, their keys differ.
    """
    if root.is_file():
        raise InputError(f"{root} is a file, not a data set; hopgraph build creates one from question files")
    if (root / MANIFEST).is_file():
        manifest = parse_manifest(root)
        if get_dataset_directory(root).read_recipe_key() in (manifest["key"], None):
            return manifest
    elif not (root / RECIPE).is_file():
        raise InputError(
            f"{root} is not a data set: " + (f"no {MANIFEST}" if root.is_directory() else "no such directory")
        )
    raise InputError(f"{root} is an unfinished build; run the same build command again to finish it")
