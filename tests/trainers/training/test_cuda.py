import importlib
import json
import subprocess
import sys

import pyarrow.parquet as pq
import pytest

import hopgraph
from graphstore.errors import InputError
from tests.conftest import ENVIRONMENT_WITH_GPUS
from tests.formats.store import STORED
from tests.helpers import run_command
from trainers.ray.placement import Placement, plan_placement
from trainers.registry import MODELS
from trainers.training.request import Compute


def test_plan_placement_fits_workers_to_nodes():
    assert plan_placement(Compute(), [{"CPU": 32, "GPU": 2}], has_cuda=True) == Placement(2, 8, 1)
    assert plan_placement(Compute(), [{"CPU": 4, "GPU": 1}], has_cuda=False) == Placement(1, 4, 0)
    assert plan_placement(Compute(gpus_per_worker=0), [{"CPU": 4, "GPU": 1}], has_cuda=True) == Placement(1, 4, 0)
    assert plan_placement(Compute(gpus_per_worker=0.4), [{"CPU": 8, "GPU": 2}], has_cuda=True) == Placement(4, 2, 0.4)
    head, small, large = {"memory": 1}, {"CPU": 4}, {"CPU": 12, "GPU": 4}
    assert plan_placement(Compute(), [head, small, small, small], has_cuda=False) == Placement(3, 4, 0)
    assert plan_placement(Compute(), [head, small, large], has_cuda=False) == Placement(4, 3, 1)
    assert plan_placement(Compute(gpus_per_worker=0), [small, large], has_cuda=False, workers_per_node=8) == Placement(
        12, 1, 0
    )
    with pytest.raises(InputError, match="more than Ray's 1 GPUs"):
        plan_placement(Compute(workers=2), [{"CPU": 4, "GPU": 1}], has_cuda=True)


def test_models_keep_tensors_on_their_device():
    output = subprocess.check_output([sys.executable, "-m", "tests.trainers.fake_device", STORED / "1"])
    results = json.loads(output)
    assert len(results) == 5
    for on_cpu, on_fake_device in results.values():
        assert on_fake_device == pytest.approx(on_cpu, rel=1e-3)


@pytest.fixture(scope="module")
def gpu():
    probe = [sys.executable, "-c", "import torch; raise SystemExit(not torch.cuda.is_available())"]
    if subprocess.run(probe, env=ENVIRONMENT_WITH_GPUS).returncode:
        pytest.skip("there is no CUDA device")
    return ENVIRONMENT_WITH_GPUS


def train_on_gpu(gpu, task, model, directory, *compute_flags):
    """Train `model` on the demo's sample of `task` with the demo's settings. Return the run and the data set."""
    sample = importlib.import_module(f"hopgraph.demo.samples.{task}")
    hopgraph.build(task, out=directory / "data", progress=False, **sample.write_sample(directory))
    options = [f"--{name}={value}" for name, value in sample.TRAINING.items() if name != "settings"]
    options += [f"--set={name}={value}" for name, value in sample.TRAINING.get("settings", {}).items()]
    trained = run_command(
        "train", directory / "data", "--model", model, *options, *compute_flags, "--out", directory / "run", env=gpu
    )
    assert trained.returncode == 0, trained.stderr
    return directory / "run", directory / "data"


@pytest.mark.parametrize(("task", "model"), [(task, model) for task in MODELS for model in MODELS[task]])
def test_model_learns_on_gpu_and_matches_cpu(gpu, tmp_path, task, model):
    run, dataset = train_on_gpu(gpu, task, model, tmp_path)
    log = [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]
    assert log[-1]["loss"] < 0.8 * log[0]["loss"]
    code = "import json, sys, benchmarks.cuda as cuda; print(json.dumps(cuda.agreement(*sys.argv[1:], 32)))"
    metrics = json.loads(subprocess.check_output([sys.executable, "-c", code, run, dataset], env=gpu))
    assert metrics["fp32_loss_error"] < 0.01 and metrics["fp32_same_answers"] > 0.9
    assert metrics["bf16_loss_error"] < 0.1 and metrics["bf16_same_answers"] > 0.8


def test_two_workers_share_gpu_for_training_and_prediction(gpu, tmp_path):
    compute_flags = ["--workers=2", "--gpus-per-worker=0.5"]
    run, dataset = train_on_gpu(gpu, "kb", "walker", tmp_path, *compute_flags)
    assert hopgraph.evaluate(run)["hits_at_1"] > 0.85
    predicted = run_command("predict", run, dataset, *compute_flags, "--out", tmp_path / "predicted", env=gpu)
    assert predicted.returncode == 0, predicted.stderr
    row_count = sum(pq.read_metadata(part).num_rows for part in (tmp_path / "predicted").rglob("*.parquet"))
    assert row_count == sum(split["rows"] for split in hopgraph.info(dataset)["splits"].values())
