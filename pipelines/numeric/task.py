"""The `numeric` task's entry in the registry."""

from pipelines.numeric import questions, texts
from pipelines.numeric.split_keys import get_split_keys
from pipelines.task import BuildTask

TASK = BuildTask(
    version=2,
    question_schema=questions.SCHEMA,
    question_layout=questions.detect_question_format,
    readers=questions.READERS,
    split_group=questions.get_split_group,
    get_split_keys=get_split_keys,
    libraries=("word2number",),
    pipeline="pipelines.numeric.transforms:build_pipeline",
    required_fields=("passage",),
    model_versions=texts.get_model_versions,
)
