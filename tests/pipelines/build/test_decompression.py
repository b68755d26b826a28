"""Compressed and re-encoded inputs are divided into the splits that their plain text has."""

import bz2
import gzip
import random

import pytest

import hopgraph
from graphstore.io.storage import StoragePath
from pipelines.build.decompression import list_streamed_files, replace_streamed_files, stage_ranges
from pipelines.build.job import plan_job
from pipelines.build.parsing import stage_file_split
from pipelines.kb.options import Options
from pipelines.kb.sources.reading import stage_source
from pipelines.readers import inputs
from tests.helpers import read_directory, read_json_lines, write_file

NTRIPLES = (
    "".join(f'_:b{n % 7} <urn:p{n % 3}> "é{n}" .\n<urn:e{n}> <urn:p> _:b{n % 5} .\n' for n in range(30)) + "bad\n"
)
CSV = (
    "subject,relation,object\r\n" + "".join(f'é{n},note,"one\r\nand ""{n}""\r\ntwo"\r\n' for n in range(40)) + "a,b\r\n"
)


@pytest.fixture(autouse=True)
def small_splits(monkeypatch):
    monkeypatch.setattr(inputs, "MIN_SPLIT_BYTES", 200)
    monkeypatch.setattr(inputs, "MAX_SPLIT_BYTES", 400)


def plan_kb_job(path, encoding=None):
    files = {"kb": [StoragePath.from_path(path)]}
    options = Options.create({"encoding": encoding}, {})
    return plan_job("kb", options, files, StoragePath.from_path(path.parent / "out"), False)


def expand_job(job):
    return replace_streamed_files(job, {file.key: stage_ranges(job, file) for file in list_streamed_files(job)})


@pytest.mark.parametrize(("name", "text"), [("kb.nt", NTRIPLES), ("kb.csv", CSV)], ids=["nt", "csv"])
@pytest.mark.parametrize(
    ("suffix", "compress", "encoding"),
    [(".gz", gzip.compress, None), (".bz2", bz2.compress, "cp1252"), ("", bytes, "utf-16")],
)
def test_staged_splits_match_plain_splits(tmp_path, name, text, suffix, compress, encoding):
    plain = plan_kb_job(write_file(tmp_path / "plain" / name, text.encode()))
    job = expand_job(
        plan_kb_job(write_file(tmp_path / (name + suffix), compress(text.encode(encoding or "utf-8"))), encoding)
    )
    assert len(job.source_splits) > 3 and {split.file.name for split in job.source_splits} == {name + suffix}
    assert [list(split.read_line_blocks()) for split in job.source_splits] == [
        list(split.read_line_blocks()) for split in plain.source_splits
    ]


def test_build_does_not_depend_on_compression_or_split_size(tmp_path, monkeypatch):
    questions = "".join(f"what is [urn:e{n}]\té{n}\n" for n in range(30))

    def build_files(directory, suffix, compress):
        kb, train = (
            write_file(directory / (name + suffix), compress(text.encode()))
            for name, text in (("kb.nt", NTRIPLES), ("train.txt", questions))
        )
        hopgraph.build("kb", kb=kb, train=train, out=directory / "out", skip_bad=True, workers=1)
        assert [(reject["file"], reject["line"]) for reject in read_json_lines(directory / "out/rejects.jsonl")] == [
            (kb.name, 61)
        ]
        return {
            path: content for path, content in read_directory(directory / "out").items() if ".json" not in str(path)
        }

    compressed = build_files(tmp_path / "compressed", ".gz", gzip.compress)
    monkeypatch.setattr(inputs, "MIN_SPLIT_BYTES", 1 << 20)
    monkeypatch.setattr(inputs, "MAX_SPLIT_BYTES", 1 << 20)
    assert compressed == build_files(tmp_path / "plain", "", bytes)


def test_split_size_is_bounded(tmp_path):
    job = expand_job(plan_kb_job(write_file(tmp_path / "kb.csv.gz", gzip.compress(CSV.encode() * 10))))
    assert max(split.end - split.start for split in job.source_splits) < 2 * inputs.MAX_SPLIT_BYTES


@pytest.mark.parametrize("name", ["kb.nt.gz", "kb.ttl.gz"])
@pytest.mark.parametrize("damage", ["truncated", "corrupt"])
def test_damaged_archive_gives_one_error(tmp_path, name, damage):
    rng = random.Random(0)
    text = "".join(f"<urn:a> <urn:p> <urn:{rng.random()}> .\n" for _ in range(4000)).encode()
    archive = gzip.compress(text, compresslevel=0)
    archive = archive[:-1000] if damage == "truncated" else archive.replace(b"<urn:p>", b">urn:p<", 1)
    with pytest.raises(hopgraph.InputError, match=f"{name}: cannot decompress it"):
        job = expand_job(plan_kb_job(write_file(tmp_path / name, archive)))
        raise hopgraph.InputError(stage_file_split(job, job.source_splits[0], stage_source)["error"])


def test_archive_changed_after_scan_is_refused(tmp_path):
    job = plan_kb_job(write_file(tmp_path / "kb.nt.gz", gzip.compress(NTRIPLES.encode())))
    write_file(tmp_path / "kb.nt.gz", gzip.compress(NTRIPLES.upper().encode()))
    with pytest.raises(hopgraph.InputError, match="changed while the build was reading it"):
        expand_job(job)


@pytest.mark.parametrize("damage", [lambda file: file.delete(), lambda file: file.write_bytes(file.read_bytes()[:-3])])
def test_damaged_staged_split_is_reported(tmp_path, damage):
    job = expand_job(plan_kb_job(write_file(tmp_path / "kb.nt.gz", gzip.compress(NTRIPLES.encode()))))
    damage(job.source_splits[1].staged_file)
    assert "damaged or missing" in stage_file_split(job, job.source_splits[1], stage_source)["error"]


def test_empty_archive_has_one_split(tmp_path):
    [split] = expand_job(plan_kb_job(write_file(tmp_path / "kb.nt.gz", gzip.compress(b"")))).source_splits
    assert list(split.read_line_blocks()) == []
