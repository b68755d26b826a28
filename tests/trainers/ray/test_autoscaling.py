"""The wait for nodes, against a mock cluster. tests/hosts runs it against Ray's autoscaler."""

import contextlib

import pytest

from hopgraph import HopgraphError
from trainers.ray import autoscaling
from trainers.ray.placement import Placement, plan_placement
from trainers.training.request import Compute

GPU_NODE = {"CPU": 8, "GPU": 1}


@pytest.fixture
def create_cluster(monkeypatch):
    """Return a function that mocks a cluster, which adds one of `new_nodes` at each poll while it has a request."""

    def create(nodes, new_nodes, has_autoscaler=True):
        requests, pending_nodes = [], list(new_nodes)

        def list_nodes():
            if requests and pending_nodes:
                nodes.append(pending_nodes.pop())
            return list(nodes)

        monkeypatch.setattr(autoscaling, "_POLL_INTERVAL_SECONDS", 0)
        monkeypatch.setattr(autoscaling, "_has_autoscaler", lambda: has_autoscaler)
        monkeypatch.setattr(autoscaling, "list_node_resources", list_nodes)
        monkeypatch.setattr(
            autoscaling, "_request_bundles", lambda bundles: contextlib.nullcontext(requests.append(bundles))
        )
        return requests

    return create


@pytest.mark.parametrize("head", [{"CPU": 8}, {"memory": 1}])
@pytest.mark.parametrize("gpus_per_worker", [None, 1])
def test_workers_are_requested_and_awaited_when_only_the_head_is_up(create_cluster, head, gpus_per_worker):
    requests, compute = create_cluster([head], [GPU_NODE] * 4), Compute(4, gpus_per_worker)
    nodes = autoscaling.wait_for_nodes(compute, has_cuda=False)
    assert plan_placement(compute, nodes, has_cuda=False) == Placement(4, 8, 1)
    assert requests[-1] == [{"CPU": 1, "GPU": 1}] * 4


def test_manually_started_head_without_cpus_waits_for_a_node(create_cluster):
    create_cluster([{"memory": 1}], [{"CPU": 4}], has_autoscaler=False)
    assert len(autoscaling.wait_for_nodes(Compute(4), has_cuda=False)) == 2


@pytest.mark.parametrize(
    ("compute", "has_autoscaler"),
    [(Compute(), True), (Compute(4, gpus_per_worker=0), True), (Compute(4), False), (Compute(9), False)],
)
def test_no_nodes_are_requested_if_the_head_suffices_or_the_cluster_is_fixed(create_cluster, compute, has_autoscaler):
    requests = create_cluster([{"CPU": 8}], [GPU_NODE], has_autoscaler)
    assert (autoscaling.wait_for_nodes(compute, has_cuda=False), requests) == ([{"CPU": 8}], [])


@pytest.mark.parametrize(("workers", "remedy"), [(4, "pass --gpus-per-worker 0"), (9, "lower --workers")])
def test_wait_ends_with_an_error_if_no_node_joins(create_cluster, monkeypatch, workers, remedy):
    create_cluster([{"CPU": 8}], [])
    monkeypatch.setattr(autoscaling, "SCHEDULING_TIMEOUT_MINUTES", 0)
    with pytest.raises(HopgraphError, match=f"--workers {workers} .* has 8 CPUs and 0 GPUs; .*{remedy}"):
        autoscaling.wait_for_nodes(Compute(workers), has_cuda=False)
