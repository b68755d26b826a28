"""The `context` argument of `ask`, which is either text or a file."""

import os
import re

from graphstore.errors import InputError, format_excerpt
from graphstore.io.storage import StoragePath

INLINE_SOURCE = "context"
"""The source name of a context that is not a file."""

_PATH_PATTERN = re.compile(r"(?i)\S+\.(?:txt|md|markdown|jsonl?|parquet|gz|bz2)|(?:gs|s3|file)://\S+|[.~]{0,2}/\S+")


def is_path_like(text: str) -> bool:
    return bool(_PATH_PATTERN.fullmatch(text))


def get_context_file(context: object) -> StoragePath | None:
    """Return the file that `context` names, if any. A string is never opened, since it may be untrusted input."""
    if isinstance(context, str) and is_path_like(context):
        raise InputError(
            f"a string is taken as the text itself; to read the file {format_excerpt(context)}, pass a Path"
        )
    return StoragePath.from_path(context) if isinstance(context, os.PathLike | StoragePath) else None
