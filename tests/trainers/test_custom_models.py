"""`--model package.module:Class`."""

import json
import shutil
import sys
from pathlib import Path

import pytest

import hopgraph
from hopgraph import InputError
from tests.helpers import write_file
from trainers.custom_models import ModelCode

MODEL_SOURCE = """
import pathlib
import torch
from hopgraph.models import Model

pathlib.Path("imported").touch()

class Constant(Model):
    task = "numeric"

    def __init__(self, settings, assets):
        super().__init__(settings, assets)
        self.weight = torch.nn.Parameter(torch.ones(1))

    def loss(self, rows):
        return self.weight.square().expand(len(rows))

    def predict(self, rows, explain=False):
        return [{"answers": ["40"], "score": 1.0}] * len(rows)
"""


def train_model(dataset, model, out="run", **keywords):
    return hopgraph.train(dataset, model=model, out=out, epochs=1, no_ray=True, progress=False, **keywords)


@pytest.fixture
def create_untrusted_run(project, tiny_datasets, tmp_path):
    """Returns a function that rewrites the run's model reference, to simulate a downloaded run."""
    write_file(tmp_path / "my_first.py", MODEL_SOURCE)
    train_model(tiny_datasets["numeric"], "my_first:Constant")
    (tmp_path / "imported").unlink()

    def set_model(model, directory=None):
        project()
        description = json.loads((tmp_path / "run/run.json").read_text())
        write_file(
            tmp_path / "run/run.json", json.dumps(description | {"model": model, "model_folder": str(directory)})
        )
        return tmp_path / "run"

    return set_model


def test_model_code_installs_on_worker_without_source_directory(project, tiny_datasets, tmp_path):
    write_file(tmp_path / "my_base.py", MODEL_SOURCE)
    write_file(tmp_path / "my_lab/__init__.py", "")
    write_file(tmp_path / "my_lab/nets.py", "from my_base import Constant\nclass Net(Constant): pass")
    assert train_model(tiny_datasets["numeric"], "my_lab.nets:Net")["dev"]["em"] == 1
    code = ModelCode.from_reference("my_lab.nets:Net")
    assert sorted(str(path) for path, _ in code.sources) == ["my_base.py", "my_lab/__init__.py", "my_lab/nets.py"]
    project()
    shutil.rmtree(tmp_path / "my_lab")
    code.install(str(tmp_path / "scratch"))
    assert hopgraph.evaluate("run")["em"] == 1


def test_invalid_model_references_raise_input_error(project, tiny_datasets, tmp_path):
    write_file(tmp_path / "my_models.py", MODEL_SOURCE + "class Half(Model): pass")
    write_file(tmp_path / "json/my.py", MODEL_SOURCE)
    for model, task, message in [
        ("my_models.py:Constant", "numeric", "no module my_models.py is in"),
        ("./my_models:Constant", "numeric", "not of the form package.module:Class"),
        ("my_models:torch", "numeric", "has no class torch that derives from hopgraph.models.Model"),
        ("my_models:Half", "numeric", "must define loss, predict"),
        ("my_models:Constant", "kb", "does not suit a kb data set"),
        ("json.my:Constant", "numeric", "hidden by another package named 'json'"),
    ]:
        with pytest.raises(InputError, match=message):
            train_model(tiny_datasets[task], model)
    with pytest.raises(InputError, match="no code is run from a run"):
        train_model(tiny_datasets["numeric"], "my_models:Constant", out=".", overwrite=True)
    assert not (tmp_path / "run").exists()


def test_untrusted_model_loads_only_from_sys_path(create_untrusted_run, tmp_path):
    write_file(tmp_path / "my_other.py", MODEL_SOURCE)
    run = create_untrusted_run("my_other:Constant", tmp_path)
    with pytest.raises(InputError, match="if you trust its code, put its directory on PYTHONPATH"):
        hopgraph.evaluate(run)
    assert not Path("imported").exists()
    sys.path.append(str(tmp_path))
    assert hopgraph.evaluate(run)["em"] == 1


def test_model_inside_run_or_dataset_is_not_imported(create_untrusted_run, tiny_datasets, tmp_path):
    shutil.copytree(tiny_datasets["numeric"], "data")
    (tmp_path / "my_link").symlink_to(tmp_path / "run/code")
    for file, directory, model in [
        ("run/my_inner.py", "run", "my_inner"),
        ("data/my_inner.py", "data", "my_inner"),
        ("run/code/__init__.py", ".", "run.code"),
        ("run/code/inner.py", ".", "my_link.inner"),
    ]:
        write_file(tmp_path / file, MODEL_SOURCE)
        run = create_untrusted_run(f"{model}:Constant", tmp_path / directory)
        sys.path.append(str(tmp_path / directory))
        with pytest.raises(InputError, match="no code is run from a run or a data set"):
            hopgraph.evaluate(run, "data")
        assert not Path("imported").exists()


def test_run_cannot_import_or_call_non_model(create_untrusted_run, tmp_path):
    write_file(tmp_path / "site/my_tool/__init__.py", "open('imported', 'w').close()")
    write_file(tmp_path / "site/my_tool/part.py", "class Constant: pass")
    for model in ("my_tool:Constant", "my_tool.part:Constant", "my_tool.absent:Constant", "builtins:print"):
        run = create_untrusted_run(model)
        sys.path.append(str(tmp_path / "site"))
        with pytest.raises(InputError, match=r"does not import hopgraph\.models|is not installed|has no class"):
            hopgraph.evaluate(run)
        assert not Path("imported").exists()


@pytest.mark.parametrize("has_relative_path", [True, False])
def test_copied_project_never_runs_different_code(project, tiny_datasets, tmp_path, monkeypatch, has_relative_path):
    original = write_file(tmp_path / "original/my_model.py", MODEL_SOURCE).parent
    monkeypatch.chdir(original)
    train_model(
        tiny_datasets["numeric"] if has_relative_path else shutil.copytree(tiny_datasets["numeric"], "data"),
        "my_model:Constant",
    )
    if not has_relative_path:
        description = json.loads((original / "run/run.json").read_text())
        del description["relative_model_folder"]
        write_file(original / "run/run.json", json.dumps(description))
    copy = shutil.copytree(original, tmp_path / "copy")
    monkeypatch.chdir(copy)
    project()
    assert hopgraph.evaluate("run")["em"] == 1
    write_file(copy / "my_model.py", MODEL_SOURCE.replace('["40"]', '["7777"]'))
    project()
    with pytest.raises(InputError, match=r"differs from .*copy/my_model\.py"):
        hopgraph.evaluate("run")
    assert hopgraph.evaluate(shutil.copytree(copy / "run", tmp_path / "alone/run"))["em"] == 1
    project()
    sys.path.append(str(copy))
    assert hopgraph.evaluate("run")["em"] == 0
    with pytest.raises(InputError, match=r"differs from .*original/my_model\.py"):
        hopgraph.evaluate(original / "run")
