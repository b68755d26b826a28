"""Training on a Ray cluster whose head is the host `first`, and whose other node is the host `second`."""

import json
import re
import secrets

import pytest
import safetensors.torch
import torch

from tests.helpers import wait_until, write_file
from tests.hosts.storage import download_directory, upload_directory

RAY_PORT = 6379
PAUSING_MODEL = """
import pathlib, time
from trainers.kb.walker.model import Walker

class Pausing(Walker):
    '''Blocks at 50% progress while the file `pause` exists on the worker's host.'''

    def loss(self, rows):
        while self.progress > 0.5 and (pathlib.Path.home() / "pause").exists():
            (pathlib.Path.home() / "paused").touch()
            time.sleep(0.1)
        return super().loss(rows)
"""
WAIT_FOR_NODES = """
import ray, time
from trainers.ray.autoscaling import _has_autoscaler
from trainers.ray.cluster import open_cluster
from trainers.ray.placement import plan_placement
from trainers.training.request import Compute

ray.init(address="auto", log_to_driver=False)
while not _has_autoscaler():  # Version 1 publishes its first status some seconds after the head starts.
    time.sleep(0.2)
compute = Compute(workers=2)
with open_cluster(compute, gpu_count=0) as (nodes, _):
    print(len(nodes), plan_placement(compute, nodes, has_cuda=False))
"""


@pytest.fixture
def nodes(hosts):
    environment = {
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:1",
        "RAY_API_SERVER_ADDRESS": "http://127.0.0.1:1",  # Ray Train polls it.
        "RAY_worker_niceness": "0",
    }
    for host in (hosts["first"], hosts["second"]):
        write_file(host.directory / "ray_bootstrap_config.yaml", "{}\n")  # Disables the cloud metadata probes.
        host.environment |= environment
    return hosts["first"], hosts["second"]


def start_node(host, *options, **variables):
    common_options = [
        f"--object-store-memory={100 << 20}",
        "--disable-usage-stats",
    ]
    process = host.start("ray", "start", *common_options, *options, log_name="ray.log", **variables)
    assert process.wait(timeout=300) == 0, (host.directory / "ray.log").read_text()


def start_head(host, *options, **variables):
    start_node(host, "--head", f"--port={RAY_PORT}", "--include-dashboard=false", *options, **variables)


def test_training_fails_after_link_loss_and_rerun_gives_the_uninterrupted_weights(nodes, bucket, sample):
    head, second = nodes
    address = f"{head.address}:{RAY_PORT}"
    start_head(head, f"--node-ip-address={head.address}", "--num-cpus=1")
    second_options = [f"--address={address}", f"--node-ip-address={second.address}", "--num-cpus=1"]
    start_node(second, *second_options)
    upload_directory(head, sample, f"{bucket}/data")
    write_file(head.directory / "my_pausing.py", PAUSING_MODEL)
    command = ["hopgraph", "train", f"{bucket}/data", "--model=my_pausing:Pausing", "--epochs=2", "--workers=2"]
    command += ["--set=evaluations=4", f"--ray-address={address}"]
    head.run(*command, f"--out={bucket}/uninterrupted")

    pause_file = write_file(second.directory / "pause", "")
    # Ray Train waits for a replacement node in ten attempts of this many seconds, by default 60.
    training = head.start(*command, f"--out={bucket}/run", RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S="2")
    wait_until(lambda: (second.directory / "paused").exists() or training.poll() is not None, 300)
    assert training.poll() is None, training.communicate()
    with second.cut_link():
        pause_file.unlink()
        _, errors = training.communicate(timeout=400)
    assert training.returncode == 1 and "Traceback" not in errors, errors
    assert re.fullmatch(r"hopgraph: Ray has no free nodes for 2 workers.* again to resume", errors.splitlines()[-1])
    interrupted = download_directory(head, f"{bucket}/run")
    assert 0 < json.loads((interrupted / "metrics.jsonl").read_text().splitlines()[-1])["progress"] < 1

    start_node(second, *second_options)  # Ray never readmits a node that it has declared dead.
    head.run(*command, f"--out={bucket}/run")
    actual, expected = (download_directory(head, f"{bucket}/{name}") for name in ("run", "uninterrupted"))
    for name in ("last.safetensors", "best.safetensors"):
        tensors = (safetensors.torch.load_file(directory / name) for directory in (actual, expected))
        torch.testing.assert_close(*tensors, rtol=0, atol=0)


@pytest.mark.parametrize("autoscaler_version", [1, 2])
def test_autoscaler_adds_gpu_nodes_to_a_head_with_cpus(nodes, autoscaler_version):
    """Ray's test provider starts each new node as processes on the head's host. The GPUs are only declared."""
    head_id = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
    node_types = {
        "ray.head.default": {"resources": {"CPU": 4}, "node_config": {}, "max_workers": 0},
        "gpu": {
            "resources": {"CPU": 2, "GPU": 1, "object_store_memory": 100 << 20},
            "node_config": {},
            "max_workers": 2,
        },
    }
    # The provider type `fake_multinode` needs a YAML file that Ray's wheel lacks.
    provider = {
        "type": "external",
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
    }
    provider |= {"use_node_id_as_ip": True, "disable_node_updaters": True}
    provider |= {"disable_launch_config_check": True, "launch_multiple": True, "head_node_id": head_id}
    config = {
        "cluster_name": "test",
        "max_workers": 2,
        "provider": provider,
        "auth": {},
        "head_node_type": "ray.head.default",
    }
    config |= {"available_node_types": node_types, "idle_timeout_minutes": 5, "upscaling_speed": 1.0}
    config |= {name: [] for name in ("initialization_commands", "setup_commands", "cluster_synced_files")}
    config |= {f"{role}_{name}_commands": [] for role in ("head", "worker") for name in ("setup", "start_ray")}
    config |= {"file_mounts": {}}
    head = nodes[0]
    write_file(head.directory / "cluster.json", json.dumps(config))
    variables = {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    if autoscaler_version == 2:
        variables |= {"RAY_enable_autoscaler_v2": "1", "RAY_CLOUD_INSTANCE_ID": head_id}
        variables |= {"RAY_OVERRIDE_NODE_ID_FOR_TESTING": head_id}
    del head.environment["CUDA_VISIBLE_DEVICES"]
    head.environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # All nodes use loopback.
    start_head(head, "--num-cpus=4", "--num-gpus=0", "--autoscaling-config=cluster.json", **variables)
    output = head.run("python", "-c", WAIT_FOR_NODES, timeout_seconds=120)
    assert output.strip() == "3 Placement(worker_count=2, thread_count=2, gpus_per_worker=1.0)"
