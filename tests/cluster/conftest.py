"""The `ticklake` binary with `--cluster`, on a real scheduler and real executors on loopback."""

import sys
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).parents[1] / "files"))
pytest.register_assert_rewrite("local_lake", "twins")

from local_cluster import Cluster  # noqa: E402
from twins import CLUSTER, Twins  # noqa: E402


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    """Two executors, for the tests that harm neither."""
    root, scratch = tmp_path_factory.getbasetemp(), tmp_path_factory.mktemp("cluster")
    with Cluster(CLUSTER, root, scratch) as cluster:
        cluster.add_executor()
        cluster.add_executor()
        yield cluster


@pytest.fixture
def twins(tmp_path, cluster):
    return Twins(tmp_path, cluster)
