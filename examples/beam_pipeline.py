"""hopgraph's transforms in a pipeline of your own: `python examples/beam_pipeline.py OUT [BEAM OPTIONS]`.

It writes the questions whose passages contain at least two numbers as a data set. It also extracts KB subgraphs and
links paragraphs, and writes both results as JSON Lines.
"""

import json
import sys
import tempfile
from pathlib import Path

import apache_beam as beam

import hopgraph
from hopgraph.beam import Annotate, ExtractSubgraphs, LinkParagraphs, WriteDataset

KB = "Salt Road|directed_by|Ida Fenn\nIda Fenn|born_in|Moorgate\n"
KB_QUESTIONS = [
    {"question": "where was the director of [Salt Road] born"},
    {"question": "who directed [Glass Orchard]"},
]
NUMERIC_QUESTIONS = [
    {"passage": "The barn held 40 goats and 15 hens.", "question": "How many more goats?", "answers": ["25"]},
    {"passage": "The barn was empty.", "question": "How many goats?", "answers": ["0"]},
]
MULTIHOP_QUESTIONS = [
    {
        "question": "Where was the director of Salt Road born?",
        "paragraphs": [
            {"title": "Salt Road", "text": "Salt Road is a film by Ida Fenn."},
            {"title": "Ida Fenn", "text": "Ida Fenn was born in Moorgate."},
        ],
    }
]


@beam.ptransform_fn
def write_json_lines(records: beam.PCollection[dict], path: str) -> beam.PCollection[str]:
    return records | beam.Map(json.dumps) | beam.io.WriteToText(path, shard_name_template="")


def has_two_numbers(record: dict) -> bool:
    return sum(mention["value"] is not None for mention in record["mentions"]) >= 2


def main(output_directory: str, *beam_options: str) -> None:
    # A KB is indexed once, as a data set with no questions.
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "kb.txt").write_text(KB)
        hopgraph.build("kb", kb=Path(directory, "kb.txt"), hops=2, workers=1, out=f"{output_directory}/kb")

    with beam.Pipeline(argv=list(beam_options) or ["--runner=FnApiRunner"]) as pipeline:
        (
            pipeline
            | "NumericQuestions" >> beam.Create(NUMERIC_QUESTIONS)
            | Annotate("passage", ner="rules")
            | beam.Filter(has_two_numbers)
            | WriteDataset("numeric", f"{output_directory}/sums", ner="rules")
        )

        kb_questions = pipeline | "KbQuestions" >> beam.Create(KB_QUESTIONS)
        subgraphs, rejects = kb_questions | ExtractSubgraphs(f"{output_directory}/kb")
        subgraphs | "WriteSubgraphs" >> write_json_lines(f"{output_directory}/subgraphs.jsonl")
        rejects | "WriteRejects" >> write_json_lines(f"{output_directory}/rejects.jsonl")

        linked, _ = pipeline | "MultihopQuestions" >> beam.Create(MULTIHOP_QUESTIONS) | LinkParagraphs()
        linked | "WriteLinks" >> write_json_lines(f"{output_directory}/linked.jsonl")


if __name__ == "__main__":
    main(*sys.argv[1:])
