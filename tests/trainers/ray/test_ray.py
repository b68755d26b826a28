"""Training and predicting on real Ray. Starting workers is slow, so most runs share one pair, on two nodes."""

import contextlib
import json
import os
import re
import signal
import socket
import sys
from unittest import mock

import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch

import hopgraph
from graphstore.io.storage import StoragePath
from graphstore.worker_errors import WorkerError, decode_error
from hopgraph import HopgraphError, InputError
from hopgraph.api.train import run_training_jobs
from tests.conftest import ENVIRONMENT_WITH_GPUS
from tests.helpers import (
    is_running,
    list_socket_addresses,
    read_json_lines,
    start_command,
    train_in_process,
    wait_until,
    write_file,
)
from tests.servers import object_store
from tests.trainers.cluster import kill_process_tree, ray_cluster
from trainers.ray.cluster import open_cluster
from trainers.ray.placement import Placement
from trainers.registry import MODELS
from trainers.training.checkpoint import read_state
from trainers.training.request import Compute, TrainRequest
from trainers.training.run import Run

LOOPBACK = {"127.0.0.1", "::1"}
# Workers draw their own noise, so every setting of walker that adds some is off.
DETERMINISTIC_SETTINGS = {"dropout": 0, "word_dropout": 0, "relation_dropout": 0, "stray_words": 0, "evaluations": 1}
STALLING_SETTINGS = {"evaluations": 1, "batch_size": 1}
STALLING = """
import pathlib, time
from trainers.kb.walker.model import Walker

class Stalling(Walker):
    '''Blocks at 50% progress unless the file `pass` exists.'''

    def loss(self, rows):
        if self.progress > 0.5 and not pathlib.Path("{directory}/pass").exists():
            pathlib.Path("{directory}/home").write_text(str(pathlib.Path.home()))
            pathlib.Path("{directory}/stalled").touch()
            time.sleep(600)
        return super().loss(rows)
"""
CUSTOM_MODELS = """
import os, torch
from torch.utils.checkpoint import checkpoint
from trainers.kb.walker.model import Walker

class Branching(Walker):
    # Each row uses its own parameters, twice, and recomputes the activations. One parameter is never used.

    use_reentrant = False

    def __init__(self, settings, assets):
        super().__init__(settings, assets)
        self.branches = torch.nn.ModuleList(torch.nn.Linear(2, 2) for _ in range(4))

    def compute_penalty(self, position):
        values = torch.ones(2, requires_grad=True)
        for _ in range(2):
            values = checkpoint(self.branches[position], values, use_reentrant=self.use_reentrant and position > 0)
        return values.square().sum()

    def loss(self, rows):
        return super().loss(rows) + torch.stack([self.compute_penalty(n) for n in rows["position"].to_pylist()])

class Reentrant(Branching):
    use_reentrant = True

class Failing(Walker):
    def loss(self, rows):
        if os.environ["RANK"] == "1":
            with open(__file__ + ".attempts", "a") as attempts:
                attempts.write("x")
            raise ValueError("rank 1 failed")
        return super().loss(rows)
"""
EQUIVALENCE_MODELS = ["walker", "my_parallel:Branching", "my_parallel:Reentrant"]


@pytest.fixture(scope="module")
def kb_dataset(tiny_datasets):
    return tiny_datasets["kb"]


@pytest.fixture(scope="module")
def store():
    with object_store("s3") as store:
        yield store


@pytest.fixture(scope="module")
def cluster(store, tmp_path_factory):
    state = {"XDG_STATE_HOME": str(tmp_path_factory.mktemp("state"))}
    with mock.patch.dict(os.environ, state), ray_cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def runs(cluster, tiny_datasets, tmp_path_factory):
    """Train all runs on one worker group. The last one fails on rank 1."""
    directory, kb = tmp_path_factory.mktemp("ray"), tiny_datasets["kb"]
    # Three rows in batches of one: a worker has nothing for the last step of each epoch, and nothing of dev.
    jobs = {
        model: (tiny_datasets[task], {"model": model, "settings": {"batch_size": 1}, "encoder": encoder})
        for task, encoder in (("kb", None), ("numeric", "scratch"), ("multihop", "scratch"))
        for model in MODELS[task]
    }
    write_file(directory / "code/my_parallel.py", CUSTOM_MODELS)
    for index, model in enumerate(EQUIVALENCE_MODELS):
        source = {"model": model, "model_folder": str(directory / "code") if ":" in model else None}
        jobs[f"halves-{index}"] = kb, source | {"settings": DETERMINISTIC_SETTINGS | {"batch_size": 2}}
    jobs["clock"] = kb, {"epochs": 10**6, "max_minutes": 0.02}
    jobs["uninterrupted"] = kb, {"epochs": 2, "settings": STALLING_SETTINGS}
    jobs["failing"] = kb, {"model": "my_parallel:Failing", "model_folder": str(directory / "code")}
    requests = [
        TrainRequest(
            StoragePath.from_path(dataset), StoragePath.from_path(directory / name), **{"epochs": 3} | keywords
        )
        for name, (dataset, keywords) in jobs.items()
    ]
    with pytest.raises(RuntimeError, match=r"(?s)^Traceback.*ValueError: rank 1 failed"):
        run_training_jobs(requests, Compute(ray_address=cluster.address), progress=False)
    return directory


@contextlib.contextmanager
def start_stalled_training(directory, *arguments):
    """A command that has trained half of a model of the user's, beside packages that are named like ours."""
    for package in ("pipelines", "trainers", "graphstore"):
        write_file(directory / package / "__init__.py", "raise SystemExit('wrong package')")
    write_file(directory / "my_stalling.py", STALLING.format(directory=directory))
    command = start_command(
        *("train", "--model=my_stalling:Stalling", "--epochs=2"),
        *(f"--set={name}={value}" for name, value in STALLING_SETTINGS.items()),
        *("--checkpoint-minutes=0.0001", "--workers=2", *arguments),
        cwd=directory,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    try:
        wait_until(lambda: (directory / "stalled").exists() or command.poll() is not None, 300)
        assert command.poll() is None, command.stderr.read()
        (directory / "pass").touch()
        yield command
    finally:
        kill_process_tree(command)


@pytest.mark.parametrize("model", [model for models in MODELS.values() for model in models])
def test_every_model_trains_on_two_nodes_with_uneven_shards(runs, model):
    run = Run(runs / model)
    assert (run.description["workers"], run.summarize_training()["step"], run.summarize_training()["epoch"]) == (
        2,
        6,
        3,
    )
    assert run.summarize_training()["dev"].items() <= hopgraph.evaluate(runs / model).items()


@pytest.mark.parametrize(("index", "model"), list(enumerate(EQUIVALENCE_MODELS)))
def test_two_workers_update_like_one_with_twice_the_batch(runs, tiny_datasets, tmp_path, project, index, model):
    write_file(tmp_path / "my_parallel.py", CUSTOM_MODELS)
    settings = DETERMINISTIC_SETTINGS | {"batch_size": 4}
    hopgraph.train(tiny_datasets["kb"], out="run", model=model, epochs=3, no_ray=True, settings=settings)
    one, two = (
        safetensors.torch.load_file(run / "last.safetensors") for run in (tmp_path / "run", runs / f"halves-{index}")
    )
    assert one.keys() == two.keys()
    moments = [name for name in one if name.endswith("/exp_avg")]
    assert sum(one[name].abs().sum() for name in moments) > 0.1
    for name in moments:
        torch.testing.assert_close(one[name], two[name], atol=1e-4, rtol=1e-2)


def test_model_error_on_one_rank_is_not_retried(runs):
    assert (runs / "code/my_parallel.py.attempts").read_text() == "x"


def test_divergence_is_one_line_after_transport_from_a_worker(cluster, tiny_datasets, tmp_path):
    from trainers.ray.worker import set_up_worker

    with pytest.raises(WorkerError) as raised, set_up_worker(Placement(1, torch.get_num_threads(), 0), []):
        train_in_process(tiny_datasets["kb"], tmp_path, model="rdas", epochs=50, settings={"learning_rate": 1e30})
    error = decode_error(raised.value)
    assert type(error) is HopgraphError and re.fullmatch(r"the loss became[^\n]*", str(error))


@pytest.mark.parametrize("backend", ["nccl", "gloo"])
def test_collective_timeout_is_30_minutes(cluster, backend, monkeypatch):
    from ray.train.torch.config import _setup_torch_process_group

    from trainers.ray.backend import NodeAddressTorchConfig

    monkeypatch.setattr(torch.distributed, "init_process_group", init_process_group := mock.Mock())
    with mock.patch.dict(os.environ):
        _setup_torch_process_group(backend, 0, 1, "env://", NodeAddressTorchConfig(backend).timeout_s)
    assert init_process_group.call_args.kwargs["timeout"].total_seconds() == 30 * 60


def test_retries_stop_after_four_failures_without_checkpoint(cluster):
    from trainers.ray.launch import RetryLimits  # Ray reads the cluster's environment on import.

    limits, failures = RetryLimits(), {0: RuntimeError("the actor died")}
    for _ in range(2):
        limits.after_report(None, [], None)
        for _ in range(3):
            limits.after_exception(None, failures)
    with pytest.raises(WorkerError, match=r"lost 4 times with no checkpoint in between \(the actor died\)"):
        limits.after_exception(None, failures)


def test_max_minutes_stops_both_workers(runs):
    assert 0 < Run(runs / "clock").summarize_training()["epoch"] < 10**6


def test_run_on_s3_resumes_exactly_after_node_loss_and_predicts(cluster, store, runs, kb_dataset, tmp_path, project):
    data, run, answers = (StoragePath.from_path(store.create_directory_uri()) for _ in range(3))
    for name in StoragePath.from_path(kb_dataset).list_files():
        (data / name).write_bytes((kb_dataset / name).read_bytes())
    with start_stalled_training(tmp_path, data, "--out", run, "--ray-address", cluster.address) as command:
        assert (
            list_socket_addresses([*cluster.process.children(recursive=True), *command.children(recursive=True)])
            <= LOOPBACK
        )
        assert read_state(run / "last.safetensors").step > 0 and not (run / "best.safetensors").is_file()
        cluster.replace_second_node()
        _, errors = command.communicate(timeout=400)
    assert command.returncode == 0, errors
    assert run.list_files() == StoragePath.from_path(runs / "uninterrupted").list_files()
    resumed = safetensors.torch.load((run / "last.safetensors").read_bytes())
    for name, tensor in safetensors.torch.load_file(runs / "uninterrupted/last.safetensors").items():
        assert torch.equal(tensor, resumed[name]), name
    assert Run(run).read_metrics()[0]["loss"] == read_json_lines(runs / "uninterrupted/metrics.jsonl")[0]["loss"]

    hopgraph.predict(run.uri, data.uri, out=answers.uri, ray_address=cluster.address)
    hopgraph.predict(runs / "uninterrupted", kb_dataset, out=tmp_path / "answers", no_ray=True)
    assert answers.list_files() == StoragePath.from_path(tmp_path / "answers").list_files()
    for name in (name for name in answers.list_files() if name.endswith(".parquet")):
        assert pq.read_table((answers / name).open()) == pq.read_table(tmp_path / "answers" / name)


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc")
def test_a_path_that_another_node_does_not_see_is_named(cluster, tiny_datasets, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"node 127.0.0.1 does not see /proc/self/cwd/run; put it on s3://"):
        hopgraph.train(tiny_datasets["kb"], out="/proc/self/cwd/run", ray_address=cluster.address)


def test_a_wrong_address_is_refused_at_once(kb_dataset, tmp_path):
    for address in ("ray://127.0.0.1:10001", "local", ""):
        with pytest.raises(InputError, match="takes auto or the head's HOST:PORT"):
            hopgraph.train(kb_dataset, out=tmp_path, ray_address=address)
    with socket.socket() as closed_port, pytest.raises(HopgraphError, match="no Ray cluster answers at"):
        closed_port.bind(("127.0.0.1", 0))
        with open_cluster(Compute(ray_address=f"127.0.0.1:{closed_port.getsockname()[1]}"), gpu_count=0):
            pass


def test_killed_command_releases_its_lease_and_resumes(kb_dataset, tmp_path, project):
    with start_stalled_training(tmp_path, kb_dataset, "--out=run", "--no-ray", "--workers=1"):
        saved_state = read_state(StoragePath.from_path("run/last.safetensors"))
    keywords = {"model": "my_stalling:Stalling", "epochs": 2, "settings": STALLING_SETTINGS, "no_ray": True}
    resumed, uninterrupted = (hopgraph.train(kb_dataset, out=name, **keywords) for name in ("run", "uninterrupted"))
    assert resumed["seconds"] > saved_state.seconds > 0 and resumed["loss"] == pytest.approx(uninterrupted["loss"])
    assert StoragePath.from_path("run").list_files() == StoragePath.from_path("uninterrupted").list_files()


def test_a_private_ray_stays_on_loopback_and_ends_with_ctrl_c(kb_dataset, tmp_path, project):
    environment = ENVIRONMENT_WITH_GPUS | {key: os.environ[key] for key in ("CUDA_VISIBLE_DEVICES", "XDG_STATE_HOME")}
    with (
        mock.patch.dict(os.environ, environment, clear=True),
        start_stalled_training(tmp_path, kb_dataset, "--out=run") as command,
    ):
        processes = command.children(recursive=True)
        assert list_socket_addresses(processes) and list_socket_addresses(processes) <= LOOPBACK
        titles = " ".join(word for process in processes if is_running(process) for word in process.cmdline())
        assert "RayTrainWorker" in titles
        # Ray asks cloud metadata servers unless this file is in its processes' home.
        raylet = next(process for process in processes if process.name() == "raylet")
        assert os.path.exists(raylet.environ()["HOME"] + "/ray_bootstrap_config.yaml")
        assert wait_until((tmp_path / "home").read_text) == os.path.expanduser("~")  # It holds the cloud credentials.
        with pytest.raises(InputError, match="another command is writing to"):
            hopgraph.train(kb_dataset, out=tmp_path / "run", no_ray=True, overwrite=True)
        command.send_signal(signal.SIGINT)
        command.communicate(timeout=60)
    assert command.returncode == 130
    wait_until(lambda: not any(map(is_running, processes)), 10)
    assert json.loads((tmp_path / "run/run.json").read_text())["model"] == "my_stalling:Stalling"
