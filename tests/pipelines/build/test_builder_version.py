"""The build key holds a version for each task, so a task's output may change only together with that version."""

import pytest

import hopgraph
from pipelines.registry import TASKS
from tests.builds import create_sample_build

FINGERPRINTS = {
    ("kb", "1"): "f2f5a538ee26763450523f182c4a4f10d13ab45188429fbfccdb77ec0bec5546",
    ("kb", "2"): "f2f5a538ee26763450523f182c4a4f10d13ab45188429fbfccdb77ec0bec5546",
    ("kb", "3"): "f2f5a538ee26763450523f182c4a4f10d13ab45188429fbfccdb77ec0bec5546",
    ("kb", "4"): "f2f5a538ee26763450523f182c4a4f10d13ab45188429fbfccdb77ec0bec5546",
    ("numeric", "1"): "17e1af021d3090f9b8d413e6cb5acdb10c22493a345c1db218d662772bef4d91",
    ("numeric", "2"): "17e1af021d3090f9b8d413e6cb5acdb10c22493a345c1db218d662772bef4d91",
    ("multihop", "1"): "6e7a3661df4d1b097a871f9cf9ab564fe1f32daf6d9c255b3bb24e1542c4db5c",
    ("multihop", "2"): "6e7a3661df4d1b097a871f9cf9ab564fe1f32daf6d9c255b3bb24e1542c4db5c",
    ("multihop", "3"): "818f4d435925629773a9545b2e409b69b868209767a47735d4d98408611b3930",
}
"""The fingerprint of each sample build, by task and version. Add an entry for a new version; never edit one."""


@pytest.mark.parametrize("task", TASKS)
def test_output_matches_builder_version(tmp_path, task):
    info = hopgraph.build(task, out=tmp_path / "data", workers=1, progress=False, **create_sample_build(task, tmp_path))
    assert info["fingerprint"] == FINGERPRINTS.get((task, info["versions"]["builder"])), (
        f"the output changed: increment version in pipelines/{task}/task.py, and add {info['fingerprint']} here"
    )
