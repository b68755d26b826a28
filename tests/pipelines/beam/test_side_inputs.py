"""FnApiRunner can lose a side input whose collection is also a main input."""

import apache_beam as beam
import pytest

from pipelines.beam.build import apply_build
from pipelines.registry import TASKS


@pytest.mark.parametrize("task", TASKS)
def test_no_side_input_is_also_a_main_input(task):
    pipeline = beam.Pipeline("FnApiRunner")
    apply_build(task, pipeline | beam.Create([]))
    transforms = [pipeline.transforms_stack[0]]
    main_inputs, side_inputs = set(), set()
    while transforms:
        transforms += (transform := transforms.pop()).parts
        if not transform.parts:
            main_inputs.update(transform.inputs)
            side_inputs.update(side_input.pvalue for side_input in transform.side_inputs)
    assert side_inputs and not [collection.producer.full_label for collection in side_inputs & main_inputs]
