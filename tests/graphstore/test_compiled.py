"""Compiled kernels when numba's cache is unusable."""

import os
import subprocess
import sys

import pytest

from graphstore.compiled import compile_kernel


@pytest.mark.parametrize("fault", ["read-only directory", "full disk"])
def test_kernel_runs_without_cache(monkeypatch, fault):
    failed_calls = []

    def raise_os_error(*arguments, **_):
        failed_calls.append(arguments)
        raise OSError(fault)

    if fault == "read-only directory":
        monkeypatch.setattr(os, "makedirs", raise_os_error)
    monkeypatch.setattr(os, "replace", raise_os_error)
    assert compile_kernel(lambda number: number + 1)(1) == 2
    assert failed_calls


def test_kernel_runs_after_its_argument_type_is_renamed(tmp_path):
    for name in ("Before", "After"):
        (tmp_path / "kernel.py").write_text(
            "import collections, graphstore.compiled\n"
            f"{name} = collections.namedtuple('{name}', 'value')\n"
            "@graphstore.compiled.compile_kernel\n"
            "def add_one(argument): return argument.value + 1\n"
            f"print(add_one({name}(1)))\n"
        )
        assert subprocess.check_output([sys.executable, "-c", "import kernel"], cwd=tmp_path, text=True) == "2\n"
