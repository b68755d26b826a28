"""The location of per-user state."""

import os

from graphstore.io.storage import StoragePath


def get_state_directory() -> StoragePath:
    return StoragePath.from_path(os.environ.get("XDG_STATE_HOME") or "~/.local/state") / "hopgraph"
