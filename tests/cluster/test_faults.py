"""Machines that die, are not there, or are asked for what they must not do."""

import http.client
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pyarrow as pa
import pytest

import local_aws
from local_cluster import Cluster
from local_lake import BINARY, Lake, contract, shell
from twins import CLUSTER, DEADLINE_SECONDS, eventually, on

ROWS = 400_000
# Each row meets one other, through a shuffle of both sides.
PAIRS = "select a.id, b.id as other from silver.t as a join silver.t as b on a.partner = b.id"


def gold(sql):
    return {"gold/g.yml": {"table_name": "g", "sources": [{"origem": "o", "sql": sql}]}}


@pytest.fixture(scope="module")
def loaded(tmp_path_factory):
    """Bronze and silver have the rows, and gold has yet to run."""
    lake = Lake(tmp_path_factory.mktemp("loaded"))
    lake.deploy(contract("t", types={"id": "long", "partner": "long"}) | gold(PAIRS))
    columns = {"id": range(ROWS), "partner": range(ROWS - 1, -1, -1)}
    lake.cli("run", lake.pack({"t.parquet": columns}), "--until", "silver")
    return lake


@pytest.fixture
def lake(loaded, tmp_path):
    shutil.copytree(loaded.scratch, tmp_path / "copy")
    return Lake(tmp_path / "copy")


@pytest.fixture
def cluster(tmp_path):
    with Cluster(CLUSTER, tmp_path / "copy", tmp_path / "cluster", patience=6) as cluster:
        yield cluster


def start(lake, cluster, *command):
    return subprocess.Popen(
        [BINARY, *command, "--lake", lake.folder, *on(cluster)],
        env=local_aws.clean_environment(),
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
    )


def kill_in_mid_run(cluster, coordinator, victim, executor, stage=1):
    """Once `executor` has begun to write a piece of that stage of the job."""

    def has_begun():
        folders = (
            file.relative_to(cluster.folder(executor)) for file in cluster.shuffle_files(executor)
        )
        # Its scratch folder, the job, the stage.
        return any(folder.parts[2] == str(stage) for folder in folders)

    eventually(lambda: has_begun() or coordinator.poll() is not None, "a shuffle")
    assert coordinator.poll() is None, coordinator.communicate()
    victim.kill()
    victim.wait()
    assert len(cluster.events("job started")) > len(cluster.events("job done"))


def assert_ends(process, code):
    _, said = process.communicate(timeout=DEADLINE_SECONDS)
    assert process.returncode == code, said
    return said


def assert_has_all_pairs(lake):
    rows = lake.read("gold/g")
    assert rows["id"].equals(pa.chunked_array([range(ROWS)]))
    assert rows["other"].equals(pa.chunked_array([range(ROWS - 1, -1, -1)]))
    lake.cli("lineage", "--check")


@pytest.mark.parametrize("stage", [1, 3], ids=["while scanning", "while joining"])
def test_a_killed_executor_costs_gold_no_row(lake, cluster, stage):
    victim, survivor = cluster.add_executor(), cluster.add_executor()
    coordinator = start(lake, cluster, "run")
    kill_in_mid_run(cluster, coordinator, victim, victim, stage)
    assert_ends(coordinator, 0)
    assert_has_all_pairs(lake)
    eventually(lambda: not cluster.shuffle_files(survivor), "the shuffle files to go")

    lake.cli("maintain", "--yes", "--keep-days", "0")
    stored = set(map(str, lake.path("gold/g").glob("*.parquet")))
    assert stored == {uri.removeprefix("file://") for uri in lake.delta("gold/g").file_uris()}


def test_a_killed_executor_costs_silver_no_row(lake, cluster):
    before = lake.read("silver/t")
    version = lake.delta("silver/t").version()
    victim, _ = cluster.add_executor(), cluster.add_executor()
    coordinator = start(lake, cluster, "rebuild")
    kill_in_mid_run(cluster, coordinator, victim, victim)
    assert_ends(coordinator, 0)
    assert lake.delta("silver/t").version() > version
    assert lake.read("silver/t").equals(before)
    assert_has_all_pairs(lake)


def test_rows_that_are_shuffled_by_chance_are_neither_lost_nor_doubled(lake, cluster):
    sql = """select id, count(*) over (partition by lot) > 0 as drawn
        from (select id, floor(random() * 64) as lot from silver.t) as lots"""
    lake.cli("deploy", lake.define(gold(sql)), "--no-wait")
    victim, _ = cluster.add_executor(), cluster.add_executor()
    coordinator = start(lake, cluster, "run")
    kill_in_mid_run(cluster, coordinator, victim, victim, stage=2)
    assert_ends(coordinator, 0)
    # A kill in the middle of a fetch fails the job, which the coordinator then starts anew.
    restarts = cluster.events("job started")[1:]
    assert restarts or cluster.events("an executor was lost, so the job runs again")
    assert lake.read("gold/g")["id"].equals(pa.chunked_array([range(ROWS)]))


def test_a_killed_coordinator_leaves_no_table_and_no_shuffle_file(lake, cluster):
    executor = cluster.add_executor()
    coordinator = start(lake, cluster, "run")
    kill_in_mid_run(cluster, coordinator, coordinator, executor)
    eventually(lambda: "a job is cancelled" in cluster.log(cluster.scheduler), "the cancelling")
    eventually(lambda: not cluster.shuffle_files(executor), "the shuffle files to go")
    assert not lake.path("gold/g/_delta_log").exists()

    # The executor's one core, which the cancelled task had, is free again.
    assert_ends(start(lake, cluster, "run"), 0)
    assert_has_all_pairs(lake)


def test_a_killed_scheduler_stops_its_executors_and_loses_nothing(lake, cluster):
    executor = cluster.add_executor()
    coordinator = start(lake, cluster, "run")
    kill_in_mid_run(cluster, coordinator, cluster.scheduler, executor)
    assert "cannot be reached" in assert_ends(coordinator, 75)
    executor.wait(timeout=DEADLINE_SECONDS)
    assert not cluster.shuffle_files(executor)

    lake.cli("run")
    assert_has_all_pairs(lake)


def test_losing_every_executor_is_an_outage(lake, cluster):
    executor = cluster.add_executor()
    coordinator = start(lake, cluster, "run")
    kill_in_mid_run(cluster, coordinator, executor, executor)
    assert "the cluster failed, and a retry may help" in assert_ends(coordinator, 75)

    cluster.add_executor()
    lake.cli("run", *on(cluster))
    assert_has_all_pairs(lake)


def test_a_join_that_outgrows_an_executors_memory_spills(lake, cluster):
    sql = """with wide as (select *, repeat(cast(id as text), 50) as text from silver.t)
        select a.id, b.id as other, a.text < b.text as is_less
        from wide as a join wide as b on a.partner = b.id"""
    lake.cli("deploy", lake.define(gold(sql)), "--no-wait")
    cluster.add_executor(f"--memory-bytes={48 << 20}")
    lake.cli("run", *on(cluster))
    assert cluster.events("a task ran out of memory, so joins will spill")
    assert_has_all_pairs(lake)


def test_an_executors_full_disk_is_an_outage_and_no_fault_of_the_table(lake, cluster):
    # No file may pass 64 blocks, and a write beyond that fails.
    cluster.add_executor(f"--memory-bytes={6 << 20}", prefix=shell("trap '' XFSZ && ulimit -f 64"))
    done = lake.cli("run", *on(cluster), code=75)
    assert "File too large" in done.stderr
    lake.cli("run")
    assert_has_all_pairs(lake)


@pytest.mark.parametrize("command", ["rebuild", "gold", "run"])
def test_a_cluster_that_is_not_there(lake, command):
    url = f"http://127.0.0.1:{local_aws.free_port()}"
    done = lake.cli(command, "--cluster", url, "--cluster-bytes", "0", code=75)
    assert f"{url}/ cannot be reached" in done.stderr
    assert lake.delta("silver/t").version() == 0
    lake.cli("run")
    assert_has_all_pairs(lake)


def test_a_scheduler_without_executors(lake, cluster):
    done = lake.cli("rebuild", *on(cluster), code=75)
    assert "start one with `ticklake-cluster executor`" in done.stderr


def test_an_executor_stops_at_its_deadline(lake, cluster):
    executor = cluster.add_executor("--deadline=10")
    assert executor.wait(timeout=DEADLINE_SECONDS) == 75
    assert "deadline of 10 seconds has passed" in cluster.log(executor)


def test_a_lake_that_is_not_the_clusters_is_refused(loaded, lake, cluster, tmp_path):
    shutil.copytree(loaded.scratch, tmp_path / "other")
    done = Lake(tmp_path / "other").cli("run", *on(cluster), code=75)
    assert "start it with that --lake" in done.stderr


def test_a_job_reads_no_other_orgs_files(lake, cluster):
    """A coordinator's real job is sent on with another org's folder in it."""

    class Changer(BaseHTTPRequestHandler):
        def do_POST(self):
            job = self.rfile.read(int(self.headers["content-length"]))
            assert b'"local/default/silver/t"' in job
            job = job.replace(b'"local/default/silver/t"', b'"other/default/silver/t"')
            scheduler = http.client.HTTPConnection(cluster.url.removeprefix("http://"))
            scheduler.request("POST", self.path, job, {"content-type": "application/json"})
            self.send_response(200)
            self.end_headers()
            self.wfile.write(scheduler.getresponse().read())

    shutil.copytree(lake.folder / "local", lake.folder / "other")
    cluster.add_executor()
    with HTTPServer(("127.0.0.1", 0), Changer) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        changer = SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}")
        done = lake.cli("run", *on(changer), code=75)
        server.shutdown()
    assert "may not read other/default/silver/t" in done.stderr
