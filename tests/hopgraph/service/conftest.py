import pytest

import hopgraph
from tests.hopgraph.service.helpers import RUNS


@pytest.fixture(scope="package")
def kb():
    return hopgraph.load(RUNS / "walker")


@pytest.fixture(scope="package")
def numeric():
    return hopgraph.load(RUNS / "qdgat")


@pytest.fixture(scope="package")
def multihop():
    return hopgraph.load(RUNS / "chain")
