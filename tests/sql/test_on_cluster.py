"""Silver and gold that are made on a cluster have PostgreSQL's answer."""

import os
from pathlib import Path

import pytest

import maintained
import tools
from comparison import Outcome
from local_cluster import Cluster
from sql_driver import OnCluster

BINARY = Path(os.environ.get("TICKLAKE") or tools.target_dir() / "debug" / "ticklake")


@pytest.mark.parametrize(("batch", "uncut"), [(2, False), (3, True)])
def test_random_queries_on_a_cluster_agree_with_postgres(port, tmp_path, batch, uncut):
    with Cluster(BINARY.with_name("ticklake-cluster"), tmp_path, tmp_path / "logs") as cluster:
        cluster.add_executor()
        cluster.add_executor()
        on_cluster = OnCluster(cluster.url, tmp_path, uncut)
        results = maintained.run_batch(port, 1, batch, cluster=on_cluster)
        done, declined = cluster.events("job done"), cluster.events("job declined")
    differences = [one for one in results if one.verdict.outcome is Outcome.DIFFERENCE]
    assert not differences, "\n".join(map(maintained.describe, differences))
    assert len(done) > max(len(results), 5 * len(declined))
