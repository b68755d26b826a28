"""The staging directory, through which stages pass bulk data, so that Beam carries only small references."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa

from graphstore.errors import HopgraphError, InputError
from graphstore.format.writer import write_arrow
from graphstore.io.cache import memory_map_staged_file
from graphstore.io.filesystems import translate_storage_errors
from graphstore.io.storage import StoragePath

_PLAN_DIRECTORY = "plans"
_MARKER_DIRECTORY = "receipts"
_INPUT_ERROR_FILE = "input-error.txt"


class BatchReference(NamedTuple):
    """One record batch of a staged table. References sort by table name, which makes their order deterministic."""

    table_name: str
    batch_index: int


type PartitionReferences = list[tuple[int, BatchReference]]
"""The output of a step whose rows are shuffled: a partition index and a reference for each staged batch."""


@dataclass(frozen=True)
class Staging:
    root: StoragePath

    def write_table(self, name: str, table: pa.Table | pa.RecordBatch) -> None:
        with (self.root / f"{name}.arrow").write_atomically() as path:
            write_arrow(path, table)

    def write_batches(self, name: str, schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> None:
        """Stage `batches` as the table `name`, one at a time. Empty batches are kept, so indices are preserved."""
        with (
            (self.root / f"{name}.arrow").write_atomically() as path,
            pa.OSFile(path, "wb") as sink,
            pa.ipc.new_file(sink, schema) as writer,
        ):
            for batch in batches:
                # For an empty slice, Arrow would write the offsets of the whole array.
                writer.write_batch(batch if len(batch) else batch.take(pa.array([], pa.int32())))

    @contextlib.contextmanager
    def _guard_read(self, name: str) -> Iterator[StoragePath]:
        file = self.root / f"{name}.arrow"
        try:
            yield file
        except pa.ArrowInvalid, FileNotFoundError:
            # Caused by a power failure or another build's cleanup. An `InputError` clears the completion markers.
            raise InputError(f"{file} is damaged or missing; run the same command again") from None

    def read_table(self, name: str) -> pa.Table:
        """Memory-map the staged table `name`. Raise `InputError` if it is missing or corrupt."""
        with self._guard_read(name) as file:
            return pa.ipc.open_file(memory_map_staged_file(file)).read_all()

    def read_batch(self, reference: BatchReference) -> pa.RecordBatch:
        """Return the batch of `reference`. Of a remote table, only the footer and that batch are downloaded."""
        with self._guard_read(reference.table_name) as file:
            if file.is_local:
                return pa.ipc.open_file(memory_map_staged_file(file)).get_batch(reference.batch_index)
            with translate_storage_errors(file.uri), file.open() as source:
                return pa.ipc.open_file(source).get_batch(reference.batch_index)

    def _get_marker_file(self, name: str) -> StoragePath:
        return self.root / _MARKER_DIRECTORY / f"{name}.json"

    def write_completion_marker(self, name: str, result: Mapping[str, object]) -> None:
        """Record that the step `name` finished with `result`. Call it after writing the step's files."""
        self._get_marker_file(name).write_json(result)

    def has_completion_marker(self, name: str) -> bool:
        return self._get_marker_file(name).is_file()

    def read_completion_marker(self, name: str) -> dict[str, Any]:
        """Return the result that the step `name` recorded."""
        return self._get_marker_file(name).read_json()

    def write_input_error(self, error: HopgraphError) -> None:
        """Record that the staged files are unusable, as after a step has read an input that changed."""
        (self.root / _INPUT_ERROR_FILE).write_bytes(str(error).encode(errors="replace"))

    def read_input_error(self) -> str | None:
        file = self.root / _INPUT_ERROR_FILE
        return file.read_bytes().decode() if file.is_file() else None

    def write_stage_plan(self, order: int, unit: str, sizes: dict[str, int]) -> None:
        """Declare a stage for progress reports.

        Args:
            order: The position of the stage in the build, from 0 to 9.
            unit: The unit of progress, such as "questions".
            sizes: The amount of progress that each completion marker of the stage represents, by name.
        """
        (self.root / _PLAN_DIRECTORY / f"{order}.json").write_json({"unit": unit, "sizes": sizes})

    def read_progress(self) -> tuple[int, int, str] | None:
        """Return `(completed, total, unit)` for the current stage, or None if no stage is declared yet."""
        progress, marker_names = None, (self.root / _MARKER_DIRECTORY).list_files()
        for name in filter(lambda name: name.endswith(".json"), (self.root / _PLAN_DIRECTORY).list_files()):
            plan = (self.root / _PLAN_DIRECTORY / name).read_json()
            completed = sum(plan["sizes"].get(marker_name.removesuffix(".json"), 0) for marker_name in marker_names)
            progress = completed, sum(plan["sizes"].values()), plan["unit"]
            if completed < progress[1]:
                break
        return progress
