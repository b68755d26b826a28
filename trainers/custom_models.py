"""User-defined models, referenced as `package.module:Class`.

A run stores only the reference, and runs are untrusted input. A module's source file is therefore located and validated
before it is imported for a run.
"""

import ast
import contextlib
import importlib
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import PathFinder
from pathlib import Path
from typing import TYPE_CHECKING

from graphstore.errors import InputError, format_excerpt
from graphstore.format.manifest import MANIFEST
from graphstore.io.state import get_state_directory
from graphstore.io.storage import StoragePath, hash_json
from trainers.registry import get_model_class, get_task_entry, is_custom_model
from trainers.training.run import DESCRIPTION, Run

if TYPE_CHECKING:
    from trainers.model import Model

_REFERENCE = re.compile(r"(\w+(?:\.\w+)*):(\w+)")
_BASE_CLASS_MODULE = "hopgraph.models"
_modules_imported_for_runs: set[str] = set()


def _parse_reference(reference: str) -> tuple[str, str]:
    if not (match := _REFERENCE.fullmatch(reference)):
        raise InputError(f"model {format_excerpt(reference)} is not of the form package.module:Class")
    return match[1], match[2]


def _find_module_file(module: str, directory: str | None = None) -> Path | None:
    """Locate `module` in `directory`, or by default on `sys.path`. Unlike `find_spec`, import no parent package."""
    package, *submodule_names = module.split(".")
    try:
        spec = PathFinder.find_spec(package, [directory]) if directory else importlib.util.find_spec(package)
    except ValueError:  # A script's `__main__`.
        return None
    for part in submodule_names:
        spec = spec and PathFinder.find_spec(part, list(spec.submodule_search_locations or ()))
    return Path(os.path.abspath(spec.origin)) if spec and spec.origin and spec.origin.endswith(".py") else None


def _get_import_root(module: str, file: Path) -> Path:
    return file.parents[module.count(".") + (file.name == "__init__.py")]


def _is_run_or_dataset(directory: Path) -> bool:
    """Whether `directory` contains a run or a data set."""
    for name, key in ((DESCRIPTION, "hopgraph"), (MANIFEST, "fingerprint")):
        with contextlib.suppress(OSError, InputError):
            content = StoragePath.from_path(directory / name).read_json()
            if isinstance(content, dict) and key in content:
                return True
    return False


def _require_outside_data(reference: str, file: Path, output_directory: StoragePath | None = None) -> None:
    for directory in {*file.parents, *file.resolve().parents}:
        if _is_run_or_dataset(directory) or (
            output_directory and str(directory) == os.path.realpath(output_directory.uri)
        ):
            raise InputError(f"model {reference} lies in {directory}, and no code is run from a run or a data set")


def _get_trust_marker(reference: str, file: Path) -> StoragePath:
    """Return the marker that exists once the user has passed `reference`, defined in `file`, to --model."""
    return get_state_directory() / "models" / hash_json([reference, str(file)])


def _declares_model(file: Path, name: str) -> bool:
    """Whether `file` imports `hopgraph.models` and defines the class `name`. The file is parsed, not executed."""
    try:
        statements = ast.parse(file.read_bytes()).body
    except SyntaxError, ValueError:
        return False
    imported = {
        f"{node.module}.{alias.name}." if isinstance(node, ast.ImportFrom) else f"{alias.name}."
        for node in statements
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    defines_class = any(isinstance(node, ast.ClassDef) and node.name == name for node in statements)
    return defines_class and any(path.startswith(_BASE_CLASS_MODULE + ".") for path in imported)


def _import_from_directory(module: str, directory: Path) -> None:
    if _find_module_file(module) is None:
        sys.path.append(str(directory))  # Last, so that a `trainers` package there does not shadow hopgraph's.
    resolved_file, expected_file = _find_module_file(module), _find_module_file(module, str(directory))
    if expected_file and resolved_file != expected_file:
        raise InputError(
            f"{expected_file} is hidden by another package named {module.partition('.')[0]!r}; "
            "rename yours or, to use the installed one, run from another directory"
        )
    importlib.import_module(module)


def _get_imported_class(reference: str) -> type[Model]:
    from trainers.model import Model

    module, name = _parse_reference(reference)
    model_class = vars(sys.modules[module]).get(name)
    if not (isinstance(model_class, type) and issubclass(model_class, Model)):
        raise InputError(f"{module} has no class {name} that derives from {_BASE_CLASS_MODULE}.Model")
    if inspect.isabstract(model_class):
        raise InputError(f"model {reference} must define {', '.join(sorted(model_class.__abstractmethods__))}")
    return model_class


def find_model_directory(reference: str, output_directory: StoragePath) -> str | None:
    """Return the import root of the --model value `reference`, and record that the user trusts its file.

    The root is the working directory or an entry of `sys.path`, and None for a class in `__main__`. A file inside the
    run directory `output_directory` is rejected.
    """
    module, _ = _parse_reference(reference)
    if module == "__main__":
        return None
    importlib.invalidate_caches()
    if not (file := _find_module_file(module, os.getcwd()) or _find_module_file(module)):
        raise InputError(f"model {reference}: no module {module} is in {os.getcwd()} or installed")
    _require_outside_data(reference, file, output_directory)
    with contextlib.suppress(OSError):  # Without the marker, the run still opens if the module is on sys.path.
        _get_trust_marker(reference, file).write_json({"model": reference, "file": str(file)})
    return str(_get_import_root(module, file))


def import_custom_model(reference: str, directory: str | None) -> None:
    """Import the --model value `reference` from `directory`, if there is one, without trust checks."""
    if directory:
        _import_from_directory(_parse_reference(reference)[0], Path(directory))


def _find_relocated_directory(run: Run, module: str) -> str | None:
    """Return the directory of `module` in the project of `run`, if it was copied or moved after training."""
    recorded_directory, dataset = run.description.get("model_folder"), run.description["dataset"]
    if not isinstance(recorded_directory, str):
        return None
    relative_path = run.description.get("relative_model_folder")
    if not relative_path and dataset["relative_location"]:  # Format 1 may record only the data set's relative path.
        relative_path = os.path.join(
            dataset["relative_location"], os.path.relpath(recorded_directory, dataset["location"])
        )
    candidates = (root.uri for root in run.resolve_relative_path(relative_path) if root.is_local)
    directory = next((candidate for candidate in candidates if _find_module_file(module, candidate)), None)
    return (
        None if directory is None or os.path.realpath(directory) == os.path.realpath(recorded_directory) else directory
    )


def _require_same_sources(reference: str, directory: str) -> None:
    """Raise if the imported model's source files differ from their counterparts in `directory`."""
    code = ModelCode.from_reference(reference)
    if code and (path := code.find_different_source(Path(directory))):
        raise InputError(
            f"the run's model, {reference}, was imported from {code.directory / path}, which differs from "
            f"{Path(directory) / path} in the run's project; if you trust that code, start a new process with "
            f"{directory} on PYTHONPATH"
        )


def load_custom_class(run: Run) -> type[Model]:
    """Import the custom model class of `run`. In a copied project, the code must equal that project's copy."""
    reference, recorded_directory = run.description["model"], run.description.get("model_folder")
    module, _ = _parse_reference(reference)
    relocated_directory = _find_relocated_directory(run, module)
    was_imported_for_run = module in _modules_imported_for_runs and module in sys.modules
    if module not in sys.modules:
        _import_trusted_module(reference, relocated_directory, recorded_directory)
        _modules_imported_for_runs.add(module)
    model_class = _get_imported_class(reference)
    directory = relocated_directory or (recorded_directory if was_imported_for_run else None)
    if isinstance(directory, str) and _find_module_file(module, directory):
        _require_same_sources(reference, directory)
    return model_class


def resolve_model_class(task: str, name: str, run: Run | None = None) -> type[Model]:
    """Return the class of the built-in or custom model `name`, which must support `task`.

    A custom model is imported as recorded in `run`. Without `run`, its module must already be imported.
    """
    if name not in get_task_entry(task).models and is_custom_model(name):
        model_class = load_custom_class(run) if run else _get_imported_class(name)
        if model_class.task in (None, task):
            return model_class
    return get_model_class(task, name)


def _import_trusted_module(reference: str, relocated_directory: str | None, recorded_directory: str | None) -> None:
    """Import the module of `reference` if it is on `sys.path`, or if the user has passed it to --model before."""
    module, name = _parse_reference(reference)
    sys_path_file = _find_module_file(module)
    relocated_file, *other_files = (
        _find_module_file(module, directory) if isinstance(directory, str) else None
        for directory in (relocated_directory, recorded_directory, os.getcwd())
    )
    is_copy_on_path = sys_path_file and sys_path_file == relocated_file
    candidates = [sys_path_file] if is_copy_on_path else [sys_path_file, relocated_file, *other_files]
    trusted_file = next((file for file in candidates if file and _get_trust_marker(reference, file).is_file()), None)
    if not (file := trusted_file or sys_path_file):
        raise InputError(
            f"the run's model, {reference}, is not installed; if you trust its code, put its directory on PYTHONPATH"
        )
    _require_outside_data(reference, file)
    if not trusted_file and not _declares_model(file, name):
        raise InputError(
            f"the run names {reference} as its model, but {file} "
            f"does not import {_BASE_CLASS_MODULE} and define a class {name}"
        )
    _import_from_directory(module, _get_import_root(module, file))


def _iterate_loaded_files(directory: Path) -> Iterator[Path]:
    for module, module_object in list(sys.modules.items()):
        file = Path(getattr(module_object, "__dict__", {}).get("__file__") or "")
        stem = directory.joinpath(*module.split("."))
        if file in (stem / "__init__.py", Path(f"{stem}.py")):
            yield file


@dataclass(frozen=True)
class ModelCode:
    """The source files of a custom model, for workers whose machines may lack `directory`."""

    module: str
    directory: Path
    sources: Sequence[tuple[Path, bytes]]

    @classmethod
    def from_reference(cls, reference: str) -> ModelCode | None:
        """Collect the loaded modules under the import root of `reference`. Return None for a built-in model."""
        if not is_custom_model(reference):
            return None
        module, _ = _parse_reference(reference)
        if module == "__main__" or not (file := _find_module_file(module)):
            raise InputError(f"Ray's workers cannot import {reference}; move it to a module, or pass --no-ray")
        directory = _get_import_root(module, file)
        files = () if directory.name in ("site-packages", "dist-packages") else _iterate_loaded_files(directory)
        return cls(module, directory, [(file.relative_to(directory), file.read_bytes()) for file in files])

    def find_different_source(self, directory: Path) -> Path | None:
        """Return the relative path of the first source file that is missing from `directory` or differs there."""
        for path, content in self.sources:
            if not (directory / path).is_file() or (directory / path).read_bytes() != content:
                return path
        return None

    def install(self, scratch_directory: str) -> None:
        """Import the model in a worker. Unless identical files exist there, copy them to `scratch_directory`."""
        directory = self.directory
        if self.find_different_source(directory):
            directory = Path(scratch_directory)
            for path, content in self.sources:
                StoragePath.from_path(directory / path).write_bytes(content)
        if self.sources and _find_module_file(self.module) is None:
            sys.path.append(str(directory))
        importlib.import_module(self.module)
