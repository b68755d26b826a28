"""Expansion of glob patterns, such as `parts/*.jsonl`, on local disks and on object stores."""

import glob
import posixpath
from pathlib import PurePosixPath

from graphstore.errors import InputError
from graphstore.io.storage import StoragePath


def _matches_pattern(pattern: str, path: str) -> bool:
    """Match as `glob` does, where a wildcard matches no name that starts with a dot."""
    hidden_names = [name for name in path.split("/") if name.startswith(".")]
    hidden_patterns = [name for name in pattern.split("/") if name.startswith(".")]
    return PurePosixPath(path).full_match(pattern) and all(
        any(map(PurePosixPath(name).full_match, hidden_patterns)) for name in hidden_names
    )


def expand_pattern(argument: StoragePath) -> list[StoragePath]:
    """Return the sorted matches of the glob pattern `argument`. An existing path is returned as it is."""
    if not glob.has_magic(argument.uri) or argument.exists():
        return [argument]
    root = argument
    while glob.has_magic(root.uri) and not root.is_directory():
        root = StoragePath(posixpath.dirname(root.uri))
    pattern = argument.uri.removeprefix(root.uri).lstrip("/")
    if root.is_local:
        matches = glob.glob(pattern, root_dir=root.uri, recursive=True)
        if "**" in pattern:  # The files of a matching directory match too.
            matches = [path for path in matches if not (root / path).is_directory()]
    else:
        matches = [path for path in root.list_files() if _matches_pattern(pattern, path)]
    if not matches:
        raise InputError(f"{argument}: no such file, and none matches it as a pattern")
    return [root / path for path in sorted(matches)]
