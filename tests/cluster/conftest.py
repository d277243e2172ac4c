from functools import partial

import pytest

from tests.support import cluster as support
from tests.support.project import wait_for


@pytest.fixture(scope="package")
def cluster():
    with support.Cluster() as cluster:
        cluster.give_gpus("node1", 1, "NVIDIA-L4")
        cluster.give_gpus("node2", 1, "NVIDIA-H100-80GB-HBM3")
        yield cluster


@pytest.fixture
def project(cluster, dyno_project):
    """However its test goes, nothing of the harness's may be left."""
    yield cluster.adopt(dyno_project)
    try:
        wait_for(lambda: not cluster.ours(), seconds=120)
    finally:
        cluster.kubectl("delete", support.OWNED, "--all", "--now")


@pytest.fixture
def scripted(tokenizer_path):
    return partial(support.scripted, tokenizer_path)
