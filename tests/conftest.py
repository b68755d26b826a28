import contextlib
import functools
import gc
import os
import sys

import pytest
from apache_beam.transforms import userstate

import hopgraph
from graphstore.registry import import_reference
from hopgraph.api import build
from hopgraph.demo.samples.kb import write_sample

# Tests need two workers and deterministic sums. CUDA tests run their commands with the original environment.
ENVIRONMENT_WITH_GPUS = dict(os.environ)
os.environ["CUDA_VISIBLE_DEVICES"] = ""


def pytest_make_parametrize_id(val):
    """Compressed bytes contain a timestamp, and test ids must be equal in all pytest workers."""
    return "bytes" if isinstance(val, bytes) else None


def pytest_collection_modifyitems(items):
    """Run the slowest files first, to balance the pytest workers."""
    items.sort(key=lambda item: item.path.name not in ("test_ray.py", "test_docs.py", "test_install.py"))


def pytest_collection_finish():
    """Exempt the imported libraries from garbage collection, which would traverse them thousands of times."""
    gc.freeze()


def pytest_sessionfinish():
    gc.unfreeze()  # Extension modules report frozen objects as leaks at exit.


@pytest.fixture(scope="session", autouse=True)
def cache_dofn_specs():
    """Beam searches the methods of each `DoFn` for state and timers many times, which is a third of a small build."""
    get_specs, specs_by_class = userstate.get_dofn_specs, {}

    def get_cached_specs(dofn):
        if type(dofn) not in specs_by_class:
            specs_by_class[type(dofn)] = get_specs(dofn)
        return specs_by_class[type(dofn)]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(userstate, "get_dofn_specs", get_cached_specs)
        yield


@pytest.fixture(scope="session", autouse=True)
def isolate_state_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        patch.setenv("HOPGRAPH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def run_single_worker_builds_in_process():
    """Run Beam in the test process for `hopgraph.build` with one local worker, which saves seconds of imports.

    Other builds, and all that `run_command` starts, use a launcher process as they do for users.
    """
    start_launcher = build.start_child_process

    def call_function(function, job, worker_count, beam_options, no_wait, *, show_log):
        if worker_count == 1 and not beam_options:
            return import_reference(function)(job, worker_count, beam_options, no_wait)
        with start_launcher(show_log=show_log) as call_in_launcher:
            return call_in_launcher(function, job, worker_count, beam_options, no_wait)

    def create_caller(*_, show_log):
        return contextlib.nullcontext(functools.partial(call_function, show_log=show_log))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(build, "start_child_process", create_caller)
        yield


@pytest.fixture(scope="session")
def sample_files(tmp_path_factory):
    """The keyword arguments of `build` for the demo's `kb` sample."""
    return write_sample(tmp_path_factory.mktemp("sample"))


@pytest.fixture(scope="session")
def sample(sample_files, tmp_path_factory):
    out = tmp_path_factory.mktemp("built") / "dataset"
    hopgraph.build("kb", out=out, workers=1, progress=False, **sample_files)
    return out


@pytest.fixture(scope="session")
def walker_run(sample, tmp_path_factory):
    out = tmp_path_factory.mktemp("trained") / "run"
    hopgraph.train(sample, out=out, epochs=20, no_ray=True, progress=False)
    return out


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Use `tmp_path` as the working directory. Yields a function that resets imports, as a new process would."""
    original_path = list(sys.path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    monkeypatch.setattr(sys, "path", [entry for entry in original_path if entry])
    monkeypatch.chdir(tmp_path)

    def reset_imports():
        sys.path[:] = filter(None, original_path)
        sys.path_importer_cache.clear()
        for name in [name for name in sys.modules if name.startswith("my_")]:
            del sys.modules[name]

    yield reset_imports
    reset_imports()
