"""`annotate` with each NER back end. The Python and baseline times exclude loading the model."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import transformers
from word2number import w2n

import hopgraph
from benchmarks import generated
from benchmarks.speed import shapes
from benchmarks.speed.case import Baseline, Case, Trial, extrapolate_time
from benchmarks.speed.shapes import cache_result, require_hub_model
from pipelines.annotation.ner_transformers import DEFAULT_MODEL
from tests.builds import format_flags
from tests.pipelines.annotation.conftest import train_stanza_ner, train_stanza_tokenizer, training_sentences


def parse_each_word(text: str) -> None:
    """Find numbers as NumNet+'s reader does: no spans, types, entities or numbers of several words."""
    for word in text.split():
        with contextlib.suppress(ValueError, IndexError):
            w2n.word_to_num(word.strip(".,").replace(",", ""))


def train_tiny_stanza_model() -> Path:
    """Train the Stanza model of the tests, which needs no download, and return its directory."""
    directory, sentences = shapes.DIRECTORY / "stanza", list(training_sentences())

    def train() -> None:
        train_stanza_tokenizer(directory, directory / "en/tokenize", sentences)
        train_stanza_ner(directory, directory / "en/ner", sentences)

    cache_result(directory, train)
    return directory


def _create_baseline(ner: str, texts: list[str], model: Path | None) -> Baseline:
    def run_transformers() -> object:
        tagger = transformers.pipeline("ner", DEFAULT_MODEL, aggregation_strategy="first", stride=32)
        return extrapolate_time(tagger, texts, 3)()

    def run_stanza() -> object:
        import stanza

        (model / "resources.json").write_text(json.dumps({"en": {}}))
        files = {f"{part}_model_path": str(model / f"en/{part}/tiny.pt") for part in ("tokenize", "ner")}
        offline = {"dir": str(model), "package": None, "processors": {}, "download_method": None}
        return extrapolate_time(stanza.Pipeline("en", logging_level="CRITICAL", **offline, **files), texts)()

    return {
        "rules": Baseline("word2number", extrapolate_time(parse_each_word, texts, 0.5)),
        "transformers": Baseline("`transformers.pipeline`", run_transformers, "peer"),
        "stanza": Baseline("`stanza.Pipeline`", run_stanza),
    }[ner]


def _generate_texts(count: int) -> list[str]:
    """Return `count` texts: each passage, followed by its questions."""
    records = generated.numeric_questions(2 * count, 1200)
    return list(dict.fromkeys(record[key] for record in records for key in ("passage", "question")))[:count]


def _generate_long_text(characters: int) -> list[str]:
    return [generated.passage(characters, 0)[0]]


def _prepare_annotation(ner: str, generate: Callable[[int], list[str]], size: int) -> Trial:
    if ner == "transformers":
        require_hub_model(DEFAULT_MODEL)
    model, texts, file = (
        train_tiny_stanza_model() if ner == "stanza" else None,
        generate(size),
        shapes.DIRECTORY / "texts.txt",
    )
    keywords = {"ner": ner} | ({"ner_model": model} if model else {})
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("\n".join(texts) + "\n")
    list(hopgraph.annotate(texts="The model is loaded once.", progress=False, **keywords))
    return Trial(
        python=lambda: list(hopgraph.annotate(file, progress=False, **keywords)),
        command=["annotate", file, "--json", *format_flags(keywords)],
        baselines=[_create_baseline(ner, texts, model)],
    )


def list_cases() -> Iterator[Case]:
    for ner, texts, characters in (("rules", 1000, 100_000), ("transformers", 18, 2000), ("stanza", 36, 2000)):
        name = f"`annotate --ner {ner}`"
        common = {"quick": "all"} if ner == "rules" else {"quick": "no", "bound_by": "the model"}
        typical, long = (
            functools.partial(_prepare_annotation, ner, generate) for generate in (_generate_texts, _generate_long_text)
        )
        yield Case(name, typical, (texts, 10 * texts), "texts", **common)
        sizes = characters, 10 * characters
        yield Case(f"{name}, one long text", long, sizes, "characters", has_command=False, **common)
