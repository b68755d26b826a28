"""Dividing compressed and re-encoded files, which can only be read from their start, among the workers."""

import dataclasses
from collections.abc import Mapping, Sequence
from compression import zstd
from concurrent.futures import ThreadPoolExecutor

from graphstore.errors import InputError
from graphstore.io.streams import open_text, supports_byte_ranges
from pipelines.build.job import Job
from pipelines.readers.inputs import FileSplit, divide_stream

_COMPRESSION_LEVEL = 1
"""As fast as the negative levels on N-Triples, and smaller."""

type TextRange = tuple[int, int | None, int, int | None]
"""The `start`, `end`, `first_line` and `checksum` of a file split."""


def list_streamed_files(job: Job) -> list[FileSplit]:
    """Return the whole files of `job` that `stage_ranges` divides."""
    return [
        file_split
        for file_split in job.splits_to_parse
        if file_split.input_format.by_line and not supports_byte_ranges(file_split.file)
    ]


def _write_range(file_split: FileSplit, blocks: list[bytes]) -> TextRange:
    assert file_split.staged_file
    file_split.staged_file.write_bytes(zstd.compress(b"".join(blocks), _COMPRESSION_LEVEL))
    return file_split.start, file_split.end, file_split.first_line, file_split.checksum


def stage_ranges(job: Job, whole_file: FileSplit) -> list[TextRange] | str:
    """Stream the text of `whole_file` once, stage each of its splits as a file, and return their ranges.

    The message of an `InputError` is returned instead, so that runners do not retry it.
    """

    def stream_file() -> dict[str, list[TextRange]]:
        template, writes = dataclasses.replace(whole_file, staging_directory=job.staging.root), []
        blocks: list[bytes] = []
        # A thread compresses and writes one split while the next is decompressed.
        with whole_file.verify_source(), ThreadPoolExecutor(1) as executor, open_text(whole_file.file) as stream:
            for file_split in divide_stream(template, stream, blocks.append):
                writes.append(executor.submit(_write_range, file_split, blocks.copy()))
                blocks.clear()
                if len(writes) > 1 and writes[-2].exception():  # Waits, so that at most two splits are in memory.
                    break
        return {"ranges": [write.result() for write in writes]}

    try:
        return job.run_step(f"{whole_file.key}-divided", stream_file)["ranges"]
    except InputError as error:
        return str(error)


def replace_streamed_files(job: Job, results: Mapping[str, list[TextRange] | str]) -> Job:
    """Return `job` with the splits of each divided file. `results` are those of `stage_ranges`, by the file's key."""
    directory = job.staging.root

    def replace_file(whole_file: FileSplit) -> list[FileSplit]:
        if (ranges := results.get(whole_file.key)) is None:
            return [whole_file]
        if isinstance(ranges, str):
            raise InputError(ranges)
        return [
            dataclasses.replace(
                whole_file, start=start, end=end, first_line=first_line, checksum=checksum, staging_directory=directory
            )
            for start, end, first_line, checksum in ranges
        ]

    def replace_files(file_splits: Sequence[FileSplit]) -> list[FileSplit]:
        return [file_split for whole_file in file_splits for file_split in replace_file(whole_file)]

    return dataclasses.replace(
        job, source_splits=replace_files(job.source_splits), question_splits=replace_files(job.question_splits)
    )
