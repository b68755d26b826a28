"""Detects a user's `graphstore`, `pipelines` or `trainers` package that Python would import instead of hopgraph's."""

import importlib.util
from pathlib import Path


def check_shadowed_packages() -> None:
    install_directory = Path(__file__).resolve().parent.parent
    for name in ("graphstore", "pipelines", "trainers"):
        spec = importlib.util.find_spec(name)
        if spec and not (spec.origin and Path(spec.origin).resolve().parent == install_directory / name):
            shadowing_path = spec.origin or next(iter(spec.submodule_search_locations or ()), name)
            raise ImportError(
                f"{shadowing_path} shadows hopgraph's own {name!r} package; run Python with -P or from another "
                "directory, rename yours, or use the hopgraph command, which is not affected"
            )
