"""The `kb` task's entry in the registry."""

from pipelines.kb import questions
from pipelines.kb.sources import detection, reading
from pipelines.kb.split_keys import get_split_group
from pipelines.task import BuildTask

TASK = BuildTask(
    version=4,
    question_schema=questions.SCHEMA,
    question_layout=questions.detect_question_format,
    readers=questions.READERS,
    split_group=get_split_group,
    source_files=detection.list_kb_files,
    source_layout=detection.detect_source_format,
    reconcile_source_layouts=detection.reconcile_formats,
    libraries=("pyoxigraph", "python-calamine", "rapidfuzz", "rdflib"),
    pipeline="pipelines.kb.transforms:build_pipeline",
    count_generated_questions=lambda options: options.generate or 0,
    stage_extra_tables=reading.stage_inline_triples,
)
