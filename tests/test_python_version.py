"""Every file that names a Python version names that of `.python-version`, and `make` finds that interpreter."""

import configparser
import inspect
import shutil
import subprocess
import sys
import tomllib

import pytest
from packaging.specifiers import SpecifierSet

import hopgraph
from tests.helpers import REPOSITORY, write_file

VERSION = (REPOSITORY / ".python-version").read_text().strip()


def test_configuration_requires_exactly_this_version():
    setup = configparser.ConfigParser()
    setup.read(REPOSITORY / "setup.cfg")
    major, minor = map(int, VERSION.split("."))
    candidates = [f"{major}.{minor + offset}" for offset in (-1, 0, 1)]
    assert list(SpecifierSet(setup["options"]["python_requires"]).filter(candidates)) == [VERSION]
    tools = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]
    assert (tools["ruff"]["target-version"], tools["mypy"]["python_version"]) == (f"py{major}{minor}", VERSION)
    assert f"FROM python:{VERSION}." in (REPOSITORY / "Dockerfile").read_text()


def find_python(directory, programs, **environment):
    """Run the script with only `programs` (name to shell code) and its own utilities on PATH."""
    for name, code in programs.items():
        write_file(directory / name, f"#!/bin/sh\n{code}\n").chmod(0o755)
    for name in ("cat", "dirname"):
        (directory / name).symlink_to(shutil.which(name))
    command = ["/bin/sh", REPOSITORY / "deploy/find_python.sh"]
    return subprocess.run(command, env={"PATH": str(directory), **environment}, capture_output=True, text=True)


def test_versioned_interpreter_is_preferred_to_python3(tmp_path):
    result = find_python(tmp_path, {"python3": "exit 1", f"python{VERSION}": f'exec "{sys.executable}" "$@"'})
    assert (result.returncode, result.stdout) == (0, f"{sys.executable}\n")


def test_missing_interpreter_is_installed_through_uv(tmp_path):
    uv = f'case "$2" in install) echo /uv/python > "{tmp_path}/installed";; find) cat "{tmp_path}/installed";; esac'
    result = find_python(tmp_path, {"python3": "exit 1", "uv": uv})
    assert (result.returncode, result.stdout) == (0, "/uv/python\n")


@pytest.mark.parametrize(
    ("environment", "message"), [({}, f"uv python install {VERSION}"), ({"PYTHON": "python3"}, "PYTHON=python3 is not")]
)
def test_missing_interpreter_stops_with_the_remedy(tmp_path, environment, message):
    result = find_python(tmp_path, {"python3": "exit 1"}, **environment)
    assert result.returncode == 1 and message in result.stderr


@pytest.mark.parametrize("name", [name for name in hopgraph.__all__ if name.islower()])
def test_deferred_annotations_of_public_functions_resolve(name):
    assert inspect.signature(getattr(hopgraph, name)).return_annotation is not inspect.Signature.empty
