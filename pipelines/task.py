"""The interface between a task and the task-independent build stages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from graphstore.io.storage import StoragePath
from pipelines.build.split_groups import KeyFunction, get_staged_keys
from pipelines.options import TaskOptions
from pipelines.readers.inputs import FileSplit, InputFormat
from pipelines.readers.records import Reader, Record

SYNTHETIC = InputFormat("generated", by_line=False)
"""The format of the placeholder file split for generated questions."""


@dataclass(frozen=True)
class BuildTask[Options: TaskOptions]:
    version: int
    """Part of the build key. Increment it when the same inputs and options give different output."""
    question_schema: pa.Schema
    """The fields of a parsed question, besides its `id`."""
    question_layout: Callable[..., InputFormat]
    """Detects the format of a question file, given the file and optionally the values of `--format` and `--columns`."""
    readers: Mapping[str, Reader]
    """The reader for each question file format, by name."""
    split_group: Callable[[Record, Options], str | None]
    """Returns the group key of a record. `--split` keeps questions with the same key in one split."""
    libraries: Sequence[str]
    """The packages whose versions may change the result."""
    pipeline: str
    """The `module:attribute` reference of the function that applies the task's Beam transforms."""
    source_layout: Callable[[StoragePath, Options], InputFormat] | None = None
    """Detects the format of a source file. Sources are the files that all questions share, such as a KB."""
    reconcile_source_layouts: Callable[[list[StoragePath], list[InputFormat], Options], list[InputFormat]] = (
        lambda files, formats, options: formats
    )
    """Returns the formats of all source files, given those that were detected for each one alone."""
    get_split_keys: KeyFunction = get_staged_keys
    """Returns the keys of a table of staged questions, for tasks that group by more than `split_group`."""
    required_fields: Sequence[str] = ()
    """The fields that a build requires besides `question`. A gold file for `score` may lack all of them."""
    source_files: Callable[[StoragePath], list[StoragePath]] = lambda source: [source]
    """Expands a source argument to files, for tasks that accept directories."""
    model_versions: Callable[[Options], dict[str, str]] = lambda options: {}
    """Returns the names and revisions of the models that the options select. With `SOURCE`, they read the sources."""
    count_generated_questions: Callable[[Options], int] = lambda options: 0
    """Returns the number of train questions to generate. The task stages them before shards are planned."""
    stage_extra_tables: Callable[[FileSplit, Any, pa.Table], None] = lambda file_split, job, questions: None
    """Stages any further data that later stages need, given a file split, the `Job` and the staged questions."""
