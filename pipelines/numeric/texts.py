"""Annotates the chunks of distinct texts, and describes the annotator for the recipe and the manifest."""

import dataclasses
import sys
from collections.abc import Sequence

import pyarrow as pa

from graphstore.errors import HopgraphError
from pipelines.annotation.annotator import annotate_texts, get_annotator_versions
from pipelines.annotation.ner import get_tagger_class, load_tagger
from pipelines.build.job import Job
from pipelines.build.results import SideTables
from pipelines.numeric.nodes import build_node_table
from pipelines.numeric.options import Options
from pipelines.numeric.text_index import TextIndex, get_chunk_name


def get_model_versions(options: Options) -> dict[str, str]:
    """Return the versions of the annotator that `options` select.

    Resolving the model here rejects an invalid name before any work, and downloads it once for all local workers.
    """
    identity = get_annotator_versions(options.ner, options.ner_model, options.ner_revision)
    return {f"ner_{name}": value for name, value in identity.items()}


def annotate_to_table(texts: list[str], options: Options) -> pa.Table:
    """Return one row of nodes and operands for each of `texts`, with the NER back end of `options`."""
    return build_node_table(texts, annotate_texts(texts, options.ner, options.ner_model, options.ner_revision))


def load_recorded_model(job: Job[Options]) -> Options:
    """Load the NER model in the recipe of `job` into this worker, and return options that select it."""
    # A branch may point at another commit in this worker's cache, so request the one that the launcher resolved.
    options = dataclasses.replace(job.options, ner_revision=job.recipe["versions"].get("ner_revision"))
    expected_versions = job.recipe["versions"]
    for name, version in get_model_versions(options).items():
        if version != expected_versions[name]:
            raise HopgraphError(f"a worker has {name} {version}, and the build's recipe has {expected_versions[name]}")
    load_tagger(options.ner, options.ner_model, options.ner_revision)
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)  # Workers use all cores, and results must not depend on the thread count.
    return options


def annotate_chunk(job: Job[Options], chunk_id: int) -> dict[str, str]:
    """Stage the nodes and operands of the chunk, unless it is complete. Return the description of the processor."""

    def stage_table() -> dict[str, str]:
        rows = TextIndex(job).read_texts(chunk_id)
        annotations = annotate_to_table(rows["text"].to_pylist(), load_recorded_model(job))
        job.staging.write_table(get_chunk_name(chunk_id), annotations.append_column("key", rows["key"]))
        return get_tagger_class(job.options.ner).describe_processor()

    return job.run_step(get_chunk_name(chunk_id), stage_table)


def summarize_processors(job: Job[Options], processors: Sequence[dict[str, str]]) -> SideTables:
    """Return the manifest's summary of the results of `annotate_chunk`, or of this worker if there are none."""
    processors = processors or [get_tagger_class(job.options.ner).describe_processor()]
    summary = {f"ner_{name}": ", ".join(sorted({item[name] for item in processors})) for name in sorted(processors[0])}
    return SideTables([], summary, [], [])
