"""The rows with a specific target. The target for data loading is checked by the training steps in models.py."""

import dataclasses
import functools
from collections.abc import Iterator

from benchmarks import kb_extraction
from benchmarks.speed import shapes
from benchmarks.speed.builds import create_baseline, prepare_build
from benchmarks.speed.case import Baseline, Case, Measurement, Trial, measure_seconds
from benchmarks.speed.shapes import Shape, create_remover


def _prepare_small_build(shape: Shape, size: int) -> Trial:
    trial = prepare_build(shape, size)
    return dataclasses.replace(trial, baselines=[baseline for baseline in trial.baselines if baseline.bounds])


def _prepare_build_without_start_up(shape: Shape, size: int) -> Trial:
    """The whole build, less the time of a build with one question."""

    def time_build(question_count: int) -> float:
        shape.write_inputs(question_count)
        create_remover(shape.get_directory(question_count) / "dataset")()
        return measure_seconds(lambda: shape.build(question_count))

    def subtract_start_up() -> Measurement:
        start_up_seconds = min(time_build(1), time_build(1))  # The first may compile the kernels.
        return Measurement(time_build(size) - start_up_seconds)

    return Trial(subtract_start_up, baselines=[create_baseline(shape, shape.write_inputs(size))])


def _prepare_extraction(shape: Shape, size: int) -> Trial:
    dataset = shape.get_dataset(size)
    get_timings = functools.cache(lambda: kb_extraction.compare_extractors(dataset, "test", 2048))
    return Trial(
        lambda: Measurement(get_timings().hopgraph_seconds / get_timings().question_count),
        baselines=[
            Baseline(
                "scipy.sparse", lambda: Measurement(get_timings().scipy_seconds / get_timings().question_count), "peer"
            )
        ],
    )


def _prepare_demo(_: int) -> Trial:
    out = shapes.DIRECTORY / "demo"
    return Trial(command=["demo", "--out", out], before=create_remover(out))


def list_cases() -> Iterator[Case]:
    for shape in shapes.SMALL.values():
        yield shape.create_case("`build`", _prepare_small_build, max_seconds=5, judged_by="command")
    yield shapes.METAQA.create_case("`build`", prepare_build, min_ratio=20, judged_by="command")
    yield shapes.REPEATED_METAQA.create_case("`build` less start-up", _prepare_build_without_start_up, min_ratio=100)
    for shape in (shapes.METAQA, shapes.KB):
        yield shape.create_case("extraction of a graph", _prepare_extraction)
    yield Case("`demo`", _prepare_demo, (3,), "tasks", max_seconds=90, judged_by="command")
