"""The `multihop` task's entry in the registry."""

from pipelines.multihop import questions
from pipelines.multihop.corpus import sources
from pipelines.multihop.retrieval.embedder import get_model_versions
from pipelines.multihop.split_keys import get_split_keys
from pipelines.task import BuildTask

TASK = BuildTask(
    version=3,
    question_schema=questions.SCHEMA,
    question_layout=questions.detect_question_format,
    readers=questions.READERS,
    split_group=questions.get_split_group,
    get_split_keys=get_split_keys,
    source_files=sources.list_source_files,
    source_layout=sources.detect_source_format,
    libraries=("lxml", "mammoth", "markdown-it-py", "pypdfium2", "pyyaml", "rapidfuzz"),
    pipeline="pipelines.multihop.transforms:build_pipeline",
    model_versions=get_model_versions,
)
