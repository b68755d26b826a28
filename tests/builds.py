"""Keyword arguments of `hopgraph.build` for a small build of each task, and helpers for any file system."""

import json
from pathlib import Path

from graphstore.io.storage import StoragePath
from hopgraph.demo.samples import kb, multihop, numeric
from tests.helpers import format_json_lines, read_json_lines, write_file


def create_sample_build(task, directory):
    keywords = {"kb": kb, "numeric": numeric, "multihop": multihop}[task].write_sample(directory)
    if task == "multihop":  # With a corpus, so that every stage has work.
        questions = read_json_lines(keywords["train"])[:40]
        paragraphs = {
            json.dumps(paragraph): paragraph for question in questions for paragraph in question["paragraphs"]
        }
        write_file(keywords["train"], format_json_lines(questions))
        keywords["lexical_only"] = True
        keywords["corpus"] = write_file(directory / "corpus.jsonl", format_json_lines(paragraphs.values()))
    return keywords


def upload_inputs(keywords, directory):
    """Copy the files in `keywords` to the object store URI `directory`, and return keywords for the copies."""
    uris = {}
    for name, value in keywords.items():
        if isinstance(value, Path) and value.is_file():
            uris[name] = f"{directory}/{value.name}"
            StoragePath.from_path(uris[name]).write_bytes(value.read_bytes())
    return keywords | uris


def format_flags(keywords):
    flags = {f"--{name.replace('_', '-')}": value for name, value in keywords.items()}
    return [str(part) for flag in flags.items() for part in flag if part is not True]


def read_stored_files(directory):
    root = StoragePath.from_path(directory)
    return {path: (root / path).read_bytes() for path in root.list_files()}
