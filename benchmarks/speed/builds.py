"""The whole `build`, on each shape of input."""

from collections.abc import Iterator
from pathlib import Path

import bm25s
import pandas as pd
import torch
from torch_geometric.utils import k_hop_subgraph

import hopgraph
from benchmarks.multihop_linking import align_all_pairs
from benchmarks.speed import readers, shapes
from benchmarks.speed.annotation import parse_each_word
from benchmarks.speed.case import Baseline, Case, Measurement, Trial, extrapolate_time, measure_seconds
from benchmarks.speed.shapes import Keywords, Shape, cache_result, create_remover
from tests.builds import format_flags


def _read_questions(shape: Shape, inputs: Keywords) -> list[dict]:
    files = (Path(inputs[split]) for split in shapes.SPLITS if split in inputs)
    return [record for file in files for record in readers.read_questions(shape.task, file)]


def _measure_pyg_loop(inputs: Keywords, seconds: float) -> Measurement:
    """Time only the extraction loop, without reading or writing files."""
    separator = "\t" if inputs["kb"].endswith(".tsv") else "|"
    triples = pd.read_csv(inputs["kb"], sep=separator, header=None, dtype=str, quoting=3, na_filter=False)
    ends, names = pd.factorize(pd.concat([triples[0], triples[2]]))
    edges = torch.from_numpy(ends).reshape(2, -1)
    edges = torch.cat([edges, edges.flip(0)], 1)
    files = (Path(inputs[split]) for split in shapes.SPLITS if split in inputs)
    questions = [
        line[line.index("[") + 1 : line.index("]")] for file in files for line in file.read_text().splitlines()
    ]

    def extract_subgraph(topic: int) -> None:
        k_hop_subgraph(topic, inputs["hops"], edges, relabel_nodes=True, num_nodes=len(names))

    return extrapolate_time(extract_subgraph, names.get_indexer(questions).tolist(), seconds)()


def _measure_bm25s(shape: Shape, inputs: Keywords) -> Measurement:
    paragraphs, questions = (
        readers.read_json_lines(Path(inputs["corpus"])),
        [record["question"] for record in _read_questions(shape, inputs)],
    )

    def index_and_search() -> None:
        index, quiet = bm25s.BM25(), {"show_progress": False}
        index.index(bm25s.tokenize([" ".join([page["title"], *page["text"]]) for page in paragraphs], **quiet), **quiet)
        index.retrieve(bm25s.tokenize(questions, **quiet), k=30, **quiet)

    return Measurement(measure_seconds(index_and_search))


def create_baseline(shape: Shape, inputs: Keywords) -> Baseline:
    def parse_numbers() -> object:
        texts = {record[key] for record in _read_questions(shape, inputs) for key in ("passage", "question")}
        return extrapolate_time(parse_each_word, sorted(texts), 0.5)()

    def align_titles() -> object:
        contexts = [[(record["question"], record["paragraphs"])] for record in _read_questions(shape, inputs)]
        return extrapolate_time(align_all_pairs, contexts, 0.5)()

    if shape.task == "kb":
        return Baseline("PyG loop", lambda: _measure_pyg_loop(inputs, 8 if shape.is_public else 1), "peer")
    if shape.task == "numeric":
        return Baseline("word2number", parse_numbers)
    if "corpus" in inputs:
        return Baseline("bm25s", lambda: _measure_bm25s(shape, inputs))
    return Baseline("rapidfuzz", align_titles)


def measure_start_up(task: str) -> Measurement:
    """Time a build of one question. It runs twice, because the first run compiles the kernels."""

    def measure_build() -> float:
        return min(measure_seconds(lambda name=name: shapes.SMALL[task].build(1, name)) for name in ("first", "second"))

    return Measurement(cache_result(shapes.DIRECTORY / f"start-up-{task}", measure_build))


def prepare_build(shape: Shape, size: int) -> Trial:
    inputs, out, start_up_time = (
        shape.write_inputs(size),
        shape.get_directory(size) / "dataset",
        measure_start_up(shape.task),
    )
    return Trial(
        python=lambda: shape.build(size),
        command=["build", shape.task, *format_flags(inputs), "--out", out],
        baselines=[
            create_baseline(shape, inputs),
            Baseline("start-up", lambda: start_up_time, bounds="Beam's start-up"),
        ],
        before=create_remover(out),
    )


def _prepare_two_workers(shape: Shape, size: int) -> Trial:
    shape.write_inputs(size)
    clear = create_remover(shape.get_directory(size) / "workers")

    def measure_one_worker() -> Measurement:
        clear()
        return Measurement(measure_seconds(lambda: shape.build(size, "workers", workers=1)))

    baselines = [Baseline("1 worker", measure_one_worker)]
    return Trial(lambda: shape.build(size, "workers", workers=2), baselines=baselines, before=clear)


def _prepare_generation(shape: Shape, count: int) -> Trial:
    keywords, out = {"kb": shape.write_inputs(shape.sizes[0])["kb"], "generate": count}, shapes.DIRECTORY / "generating"
    return Trial(
        python=lambda: hopgraph.build("kb", out=out, progress=False, **keywords),
        command=["build", "kb", *format_flags(keywords), "--out", out],
        baselines=[Baseline("start-up", lambda: measure_start_up("kb"), bounds="Beam's start-up")],
        before=create_remover(out),
    )


def list_cases() -> Iterator[Case]:
    for shape in (*shapes.TYPICAL, *shapes.EXTREME, shapes.DROP, shapes.HOTPOT):
        yield shape.create_case("`build`", prepare_build, quick="python", has_command=shape not in shapes.EXTREME)
    yield shapes.KB.create_case(
        "`build --generate`", _prepare_generation, sizes=(1000, 10_000), unit="questions", quick="no"
    )
    for shape in shapes.TYPICAL:
        yield shape.create_case("`build --workers 2`", _prepare_two_workers, sizes=shape.sizes[1:], quick="no")
