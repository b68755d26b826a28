"""Small synthetic inputs for the demo, one module per task.

Each module defines `write_sample`, the `TRAINING` options, the name of the `PREDICTIONS` file, and example `QUESTIONS`
with their `CONTEXT`.
"""

import itertools
from collections.abc import Iterable
from pathlib import Path


def combine_names(prefixes: str, suffixes: str, separator: str) -> list[str]:
    """Join each word of `prefixes` to each word of `suffixes` with `separator`."""
    return [separator.join(pair) for pair in itertools.product(prefixes.split(), suffixes.split())]


def write_lines(file: Path, lines: Iterable[str]) -> Path:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text("".join(line + "\n" for line in lines))
    return file
