"""The inputs that rows share, with their data sets and runs. Each is created once, by the first row that needs it."""

import functools
import gzip
import json
import shutil
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import hopgraph
from benchmarks import generated
from benchmarks.common import WORK, MissingResource, get_data_path
from benchmarks.speed.case import Case, Trial
from graphstore.io.hub import resolve_model
from trainers.registry import get_default_model, get_model_class

DIRECTORY = WORK / "speed"
Keywords = dict[str, Any]
SPLITS = ("train", "dev", "test")


def cache_result[Result](directory: Path, create: Callable[[], Result]) -> Result:
    """Return the JSON result of `create`. It is cached in `directory`, because rows are separate processes."""
    if not (cache_file := directory / "made.json").is_file():
        directory.mkdir(parents=True, exist_ok=True)
        cache_file.write_text(json.dumps(create(), default=str))
    return json.loads(cache_file.read_text())


def create_remover(path: Path) -> Callable[[], None]:
    return functools.partial(shutil.rmtree, path, ignore_errors=True)


def require_hub_model(name: str) -> str:
    try:
        resolve_model(name)
    except Exception as error:
        raise MissingResource(f"{name} is unavailable from the model hub ({type(error).__name__})") from None
    return name


@dataclass(frozen=True)
class Shape:
    name: str
    task: str
    sizes: tuple[int, ...]
    unit: str
    write: Callable[[Path, int], Keywords]
    """Writes the files of one size to a directory, and returns the keywords of `build`."""
    is_public: bool = False

    def get_directory(self, size: int) -> Path:
        return DIRECTORY / f"{self.name.replace(' ', '-').replace(',', '')}-{size}"

    def write_inputs(self, size: int) -> Keywords:
        return cache_result(self.get_directory(size), lambda: self.write(self.get_directory(size), size))

    def build(self, size: int, name: str = "dataset", **options: object) -> Path:
        hopgraph.build(
            self.task, out=self.get_directory(size) / name, progress=False, **self.write_inputs(size) | options
        )
        return self.get_directory(size) / name

    def get_dataset(self, size: int) -> Path:
        path = self.get_directory(size) / "dataset"
        return path if (path / "manifest.json").is_file() else self.build(size)

    def get_training_options(self, size: int, model: str | None = None) -> Keywords:
        """Return the keywords of a short training. Generated text is read by the small `scratch` encoder."""
        model = model or get_default_model(self.task)
        if self.is_public:
            cls = get_model_class(self.task, model)
            for setting in getattr(cls, "ENCODERS", ()):
                require_hub_model(getattr(cls.settings_class(), setting))
        encoder = {} if self.task == "kb" or self.is_public else {"encoder": "scratch"}
        epochs = 10 if model == "walker" else 2  # Two of its epochs would take a third of a second.
        budget = {"epochs": epochs, "settings": {"evaluations": 1, "dev_rows": 2}}
        budget |= {"max_minutes": 0.15} if self is METAQA else {}
        return {"model": model, "out": self.get_directory(size) / model, "overwrite": True, **encoder, **budget}

    def get_run(self, size: int, model: str | None = None) -> Path:
        keywords = self.get_training_options(size, model)
        if not (keywords["out"] / "best.safetensors").is_file():
            hopgraph.train(self.get_dataset(size), no_ray=True, progress=False, **keywords)
        return keywords["out"]

    def create_case(self, title: str, prepare: Callable[..., Trial], **options: Any) -> Case:
        """`prepare` takes the shape and a size."""
        keywords = {"sizes": self.sizes, "unit": self.unit} | options | ({"quick": "no"} if self.is_public else {})
        return Case(f"{title}, {self.name}", functools.partial(prepare, self), **keywords)


def _write_kb(directory: Path, triples: generated.Triples, *counts: int) -> Keywords:
    files = {
        split: generated.write_questions(directory / f"{split}.txt", triples, count, seed)
        for seed, (split, count) in enumerate(zip(SPLITS, counts, strict=True))
    }
    return {"kb": generated.write_triples(directory / "kb.tsv", triples), "hops": 2, **files}


def _write_hub(directory: Path, edges: int) -> Keywords:
    """One question in sixteen has the hub itself as its topic."""
    keywords = _write_kb(directory, generated.hub_triples(edges), 256, 256, 256)
    for split in SPLITS:
        lines = keywords[split].read_text().splitlines(keepends=True)
        lines[::16] = ["what is the link 0 of the link 1 of [entity 0]\tentity 0\n"] * 16
        keywords[split].write_text("".join(lines))
    return keywords


def _write_splits(directory: Path, records: Iterable[generated.Record], train: int, test: int) -> Keywords:
    """Write `train` and `test` records to those splits, and the rest to dev, which no model reads."""
    record_list = list(records)
    parts = {"train": record_list[:train], "dev": record_list[train:-test], "test": record_list[-test:]}
    return {split: generated.write_records(directory / f"{split}.jsonl", part) for split, part in parts.items()}


def _write_corpus(directory: Path, count: int) -> Keywords:
    paragraphs = list(generated.paragraphs(count))
    questions = (generated.question_about(*paragraphs[number : number + 2]) for number in range(200))
    return {
        "corpus": generated.write_records(directory / "corpus.jsonl", paragraphs),
        "lexical_only": True,
        **_write_splits(directory, questions, 8, 16),
    }


def _write_numeric(directory: Path, count: int, characters: int, train: int, test: int, each: int = 8) -> Keywords:
    return _write_splits(directory, generated.numeric_questions(count, characters, each), train, test) | {
        "ner": "rules"
    }


def _get_metaqa_inputs(*_: object) -> Keywords:
    train, test = (get_data_path(f"metaqa/3-hop/qa_{name}.txt") for name in ("dev", "test"))
    return {"kb": get_data_path("metaqa/kb.txt"), "train": train, "test": test, "hops": 3}


def _repeat_metaqa(directory: Path, question_count: int) -> Keywords:
    """The first `question_count` questions of five copies of dev, as train, and then five copies of test."""
    keywords = _get_metaqa_inputs()
    for split in ("train", "test"):
        if lines := (keywords.pop(split).read_bytes().splitlines(keepends=True) * 5)[:question_count]:
            keywords[split] = directory / f"{split}.txt"
            keywords[split].write_bytes(b"".join(lines))
            question_count -= len(lines)
    return keywords


def _get_drop_inputs(*_: object) -> Keywords:
    train, test = (get_data_path(f"drop/drop_{name}_subset.json.gz") for name in ("train", "dev"))
    return {"train": train, "test": test, "ner": "rules"}


def _get_hotpot_inputs(*_: object) -> Keywords:
    train, test = (
        get_data_path(f"hotpotqa/hotpot_{name}.subset.json.gz") for name in ("train_v1.1", "dev_distractor_v1")
    )
    return {"train": train, "test": test}


KB = Shape(
    "kb",
    "kb",
    (50_000, 500_000),
    "triples",
    lambda directory, size: _write_kb(directory, generated.even_triples(size, 20), 512, size // 25, size // 250),
)
RELATIONS = Shape(
    "kb, many relations",
    "kb",
    (500, 5000),
    "relations",
    lambda directory, size: _write_kb(directory, generated.even_triples(100_000, size), 256, 2000, 256),
)
HUB = Shape("kb, a hub", "kb", (100_000, 1_000_000), "edges", _write_hub)
NUMERIC = Shape(
    "numeric",
    "numeric",
    (1000, 10_000),
    "questions",
    lambda directory, size: _write_numeric(directory, size, 1200, 64, size // 40),
)
PASSAGES = Shape(
    "numeric, long passages",
    "numeric",
    (5000, 50_000),
    "characters",
    lambda directory, size: _write_numeric(directory, 100, size, 1, 2, each=2),
)
MULTIHOP = Shape(
    "multihop",
    "multihop",
    (400, 4000),
    "questions",
    lambda directory, size: _write_splits(directory, generated.multihop_questions(size, 10), 16, size // 80),
)
PARAGRAPHS = Shape(
    "multihop, many paragraphs",
    "multihop",
    (20, 200),
    "a question",
    lambda directory, size: _write_splits(directory, generated.multihop_questions(100, size), 8, 8),
)
CORPUS = Shape("multihop, a corpus", "multihop", (5000, 50_000), "paragraphs", _write_corpus)
METAQA = Shape("MetaQA 3-hop", "kb", (28_548,), "questions", _get_metaqa_inputs, is_public=True)
REPEATED_METAQA = Shape("MetaQA 3-hop, five times", "kb", (142_740,), "questions", _repeat_metaqa, is_public=True)
DROP = Shape("DROP", "numeric", (17_086,), "questions", _get_drop_inputs, is_public=True)
HOTPOT = Shape("HotpotQA", "multihop", (2116,), "questions", _get_hotpot_inputs, is_public=True)

TYPICAL = (KB, NUMERIC, MULTIHOP)
EXTREME = (RELATIONS, HUB, PASSAGES, PARAGRAPHS, CORPUS)


def _write_small_inputs(task: str, directory: Path, count: int) -> Keywords:
    if task == "kb":
        triples = generated.even_triples(100 * count + 100, 20)
        files = generated.write_triples(directory / "kb.tsv", triples)
        return {"kb": files, "train": generated.write_questions(directory / "train.txt", triples, count)}
    questions = (
        generated.numeric_questions(count, 1200) if task == "numeric" else generated.multihop_questions(count, 10)
    )
    options = {"ner": "rules"} if task == "numeric" else {}
    return {"train": generated.write_records(directory / "train.jsonl", questions), **options}


SMALL = {
    shape.task: Shape(
        f"{shape.task}, small", shape.task, (100,), "questions", functools.partial(_write_small_inputs, shape.task)
    )
    for shape in TYPICAL
}


def _create_subset(shape: Shape, train: int, test: int) -> Shape:
    """Return a subset of the public data set `shape`, for the pretrained encoders."""

    def write(directory: Path, _: int) -> Keywords:
        inputs = shape.write(directory, 0)
        content = json.loads(gzip.decompress(inputs["train"].read_bytes()))
        items = list(content.items()) if isinstance(content, dict) else content
        for split, part in {"train": items[:train], "dev": items[train : train + 1], "test": items[-test:]}.items():
            inputs[split] = directory / f"{split}.json"
            inputs[split].write_text(json.dumps(type(content)(part)))
        return inputs

    unit = "passages" if shape.task == "numeric" else "questions"
    return Shape(f"{shape.name} sample", shape.task, (train + 1 + test,), unit, write, is_public=True)


DROP_SAMPLE, HOTPOT_SAMPLE = _create_subset(DROP, 3, 3), _create_subset(HOTPOT, 4, 8)
TRAINED = (KB, RELATIONS, HUB, METAQA, PASSAGES, DROP_SAMPLE, PARAGRAPHS, HOTPOT_SAMPLE)
