"""Each distinct text is annotated once, and not at all if `--reuse` has it."""

import dataclasses
import json
import subprocess
import sys

import pytest

from graphstore.io.storage import StoragePath
from pipelines.annotation.ner_rules import RuleTagger
from pipelines.build import partitioning, plan
from pipelines.build.job import plan_job
from pipelines.numeric import text_index
from pipelines.numeric.options import Options
from pipelines.numeric.reuse import list_stored_shards
from tests.helpers import build_numeric, read_directory
from tests.pipelines.annotation.conftest import classifier_directory  # noqa: F401
from tests.pipelines.numeric.conftest import CASES, RECORDS

TEXTS = {text for passage, question, _ in CASES.values() for text in (passage, question)}
REJECTED_TEXT = CASES["table"][0]


@pytest.fixture
def tagged_texts(monkeypatch):
    """The texts that the rules are called with, in builds with small shards, partitions and chunks."""
    texts, tag = [], RuleTagger.tag
    monkeypatch.setattr(RuleTagger, "tag", lambda self, batch: texts.extend(batch) or tag(self, batch))
    monkeypatch.setattr(plan, "QUESTIONS_PER_SHARD", 8)
    monkeypatch.setattr(partitioning, "PARTITION_WEIGHT", 2000)
    monkeypatch.setattr(text_index, "CHUNK_CHARACTERS", 100)
    return texts


def build_in(directory, **keywords):
    directory.mkdir()
    return build_numeric(directory, workers=1, **keywords)[0]


def test_rebuild_annotates_only_texts_without_intact_row(tmp_path, tagged_texts, caplog):
    damaged_record = {"passage": "Tom had 9 hens.", "question": "How many hens?"}
    first = build_in(tmp_path / "first", train=RECORDS, dev=RECORDS[3:7], test=[damaged_record])
    assert sorted(tagged_texts) == sorted(TEXTS | set(damaged_record.values()))
    shard = first / "test/part-00000.parquet"
    shard.write_bytes(shard.read_bytes()[::-1])

    # A question's row lacks the operands that the same text needs as a passage. The reverse has all it needs.
    swapped = {"passage": CASES["over"][1], "question": CASES["over"][0], "answers": ["31"]}
    edited = RECORDS[0] | {"passage": "The barn held 41 goats."}
    splits = {"train": [swapped, *RECORDS[::-1], edited], "test": [damaged_record]}
    expected = read_directory(build_in(tmp_path / "fresh", **splits))
    tagged_texts.clear()
    assert read_directory(build_in(tmp_path / "reused", reuse=first, **splits)) == expected
    new_texts = [swapped["passage"], edited["passage"], REJECTED_TEXT, *damaged_record.values()]
    assert sorted(tagged_texts) == sorted(new_texts)
    assert f"reused {len(TEXTS) - 2} annotations" in caplog.text


@pytest.mark.parametrize(("field", "key"), [("versions", "ner_version"), ("side", "ner_precision")])
def test_annotations_of_other_annotator_are_not_reused(tmp_path, cases, field, key):
    manifest = json.loads((cases[0] / "manifest.json").read_text())
    root, files = StoragePath.from_path(tmp_path), {"train": [StoragePath.from_path(cases[0].parent / "train.jsonl")]}
    job = dataclasses.replace(plan_job("numeric", Options(ner="rules"), files, root / "out", False), reuse=root)
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert len(list_stored_shards(job)) == 3
    manifest[field][key] = "other"
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert list_stored_shards(job) == []


def test_describing_annotator_imports_no_model_library(classifier_directory):  # noqa: F811
    code = (
        "import sys; from pipelines.numeric import options, reuse, texts; from pipelines.annotation import ner, neural;"
        "neural._has_gpu_driver = lambda: False; ner.get_tagger_class('transformers').describe_processor();"
        "print(*texts.get_model_versions(options.Options(ner_model=sys.argv[1])), *sys.modules)"
    )
    names = subprocess.check_output([sys.executable, "-c", code, classifier_directory], text=True).split()
    assert "ner_revision" in names and not {"torch", "transformers"} & set(names)
