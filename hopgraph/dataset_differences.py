"""Compares how two data sets were built: for `diff`, and for a run that is applied to another data set."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict

from pipelines.registry import get_options_class

if TYPE_CHECKING:
    from graphstore.format.dataset import Dataset
    from graphstore.format.manifest import BuildProvenance, InputEntry


class ValuePair[Value](TypedDict):
    """A value in two data sets. It is None in one that lacks it."""

    before: Value | None
    after: Value | None


class InputDifference(ValuePair[str]):
    """`before` and `after` are the SHA-256 of the file."""

    role: str
    name: str


def pair_values[Value](before: Mapping[str, Value], after: Mapping[str, Value]) -> dict[str, ValuePair[Value]]:
    """Return the values in `before` and `after` for each key of either."""
    return {name: {"before": before.get(name), "after": after.get(name)} for name in {**before, **after}}


def compare_values[Value](before: Mapping[str, Value], after: Mapping[str, Value]) -> dict[str, ValuePair[Value]]:
    """Return those pairs of `pair_values` that differ."""
    return {name: pair for name, pair in pair_values(before, after).items() if pair["before"] != pair["after"]}


def resolve_options(task: str, description: BuildProvenance) -> dict[str, object]:
    """Return the options in `description`, and the defaults of any that were added to `task` after that build."""
    return {field.name: field.default for field in dataclasses.fields(get_options_class(task))} | description["options"]


def _subtract_inputs(
    inputs: Sequence[InputEntry], others: Sequence[InputEntry], keys: Sequence[str]
) -> list[InputEntry]:
    """Return `inputs` without one file for each of `others` that agrees with it in `keys`."""

    def get_key(entry: Mapping[str, object]) -> tuple[object, ...]:
        return tuple(entry[key] for key in keys)

    counts, remaining = Counter(map(get_key, others)), []
    for entry in inputs:
        counts[get_key(entry)] -= 1
        if counts[get_key(entry)] < 0:
            remaining.append(entry)
    return remaining


def compare_inputs(before: Sequence[InputEntry], after: Sequence[InputEntry]) -> list[InputDifference]:
    """Return the input files that were added, removed or edited. A file that was only renamed is not one of them."""
    for keys in (("role", "name", "sha256"), ("role", "sha256")):
        before, after = _subtract_inputs(before, after, keys), _subtract_inputs(after, before, keys)
    differences: dict[tuple[str, str, int], InputDifference] = {}
    for is_before, inputs in ((True, before), (False, after)):
        occurrences: Counter[tuple[str, str]] = Counter()  # Files in different directories may share a name.
        for entry in inputs:
            role, name = entry["role"], entry["name"]
            occurrences[role, name] += 1
            blank = InputDifference(role=role, name=name, before=None, after=None)
            difference = differences.setdefault((role, name, occurrences[role, name]), blank)
            difference["before" if is_before else "after"] = entry["sha256"]
    return list(differences.values())


def list_dataset_differences(trained_on: BuildProvenance, dataset: Dataset, split: str) -> Iterator[str]:
    """Yield warnings about `split` of `dataset`, for a run whose data set was `trained_on`.

    They report build options that differ, and overlap with the training files.
    """
    manifest = dataset.manifest
    file_options = (*get_options_class(dataset.task).PER_BUILD_OPTIONS, "seed")
    options = compare_values(*(resolve_options(dataset.task, description) for description in (trained_on, manifest)))
    for name, pair in options.items():
        if name not in file_options and name in manifest["options"]:
            flag = "--" + name.replace("_", "-")
            yield f"the data set was built with {flag} {pair['after']}, the run's with {pair['before']}; see --like"

    def get_files(description: BuildProvenance, role: str) -> dict[str, str]:
        return {entry["sha256"]: entry["name"] for entry in description["inputs"] if entry["role"] == role}

    trained_files, split_files = get_files(trained_on, "train"), get_files(manifest, split)
    has_same_split = get_files(manifest, "train") == trained_files and options.keys().isdisjoint(file_options)
    sources = split_files or ({} if has_same_split else get_files(manifest, "train"))
    if split != "train" and (
        shared := next((name for digest, name in sources.items() if digest in trained_files), None)
    ):
        yield f"the run was trained on {shared}, which this split comes from, so the scores are too high"
