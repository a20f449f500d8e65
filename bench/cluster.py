"""Whole runs on this machine and on executors of one core each, and a join too large for them.

Needs Linux and two cores. Each executor is pinned to a core. The scheduler and the coordinator are
not, so beside two executors they take their time from those.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from deltalake import DeltaTable

from local_cluster import Cluster
from measure import Measured, copy_lake, measure, memory_mib, workload

# What the larger join's executors are given. They use more, as buffers are not counted.
MEMORY_BYTES = 192 << 20
INPUT_TO_MEMORY = 4
# Every column of both tables is shuffled and written.
WIDE_JOIN = """
    select l.* except (_metadata_row_hash, _metadata_tick_id, _metadata_source_file,
                       _metadata_source_row, update_date),
           o.* except (_metadata_row_hash, _metadata_tick_id, _metadata_source_file,
                       _metadata_source_row)
    from silver.lineitem as l join silver.orders as o on l_orderkey = o_orderkey"""


def pinned(core: int) -> list[str]:
    return ["taskset", "--cpu-list", str(core)]


class Bench:
    def __init__(self, binaries: Path, scratch: Path) -> None:
        self.binaries, self.scratch = binaries, scratch
        self.lake, self.copy = scratch / "lake", scratch / "copy"

    def ticklake(self, *arguments: str | Path) -> None:
        measure(self.binaries / "ticklake", *arguments, "--lake", self.lake)

    def on_copy(self, until: str, *options: str, prefix: list[str] | None = None) -> Measured:
        shutil.rmtree(self.copy, ignore_errors=True)
        copy_lake(self.lake, self.copy)
        command = ["run", "--until", until, "--lake", str(self.copy), *options]
        return measure(*(prefix or []), self.binaries / "ticklake", *command)

    @contextmanager
    def cluster(self, executors: int, *options: str) -> Iterator[Cluster]:
        logs = Path(tempfile.mkdtemp(dir=self.scratch))
        with Cluster(self.binaries / "ticklake-cluster", self.scratch, logs) as cluster:
            for core in range(executors):
                cluster.add_executor(*options, prefix=pinned(core))
            yield cluster
            if not cluster.events("job done") or cluster.events("job declined"):
                sys.exit("the work did not run on the cluster")

    def define_gold(self, data: Path, sql: str) -> None:
        definition = self.scratch / "definition"
        shutil.copytree(data / "definition", definition, dirs_exist_ok=True)
        table = {"table_name": "revenue", "sources": [{"origem": "o", "sql": sql}]}
        (definition / "gold" / "revenue.yml").write_text(json.dumps(table))
        self.ticklake("deploy", definition, "--no-wait")

    def rows(self, lake: Path, table: str) -> int:
        return int(DeltaTable(lake / "local" / "default" / table).to_pyarrow_dataset().count_rows())

    def compare(self, name: str, until: str, runs: int) -> None:
        """The ways take turns, so that a slow minute falls on all of them."""
        with self.cluster(1) as one, self.cluster(2) as two:
            rounds = [
                [
                    self.on_copy(until, prefix=pinned(0)).seconds,
                    self.on_copy(until).seconds,
                    self.on_copy(until, "--cluster", one.url).seconds,
                    self.on_copy(until, "--cluster", two.url).seconds,
                ]
                for _ in range(runs)
            ]
        medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
        cells = [name, *(f"{it:.1f} s" for it in medians)]
        print("|", " | ".join([*cells, f"{medians[2] / medians[3]:.2f}"]), "|", flush=True)


def speed(bench: Bench, scale: float, runs: int) -> None:
    data = workload(scale)
    print(f"The tables came as {megabytes_sent(data):,.0f} MB of Parquet.\n")
    print("| Work | One core | Two cores | One executor | Two executors | Two to one |")
    print("|---|--:|--:|--:|--:|--:|")
    bench.ticklake("deploy", data / "definition")
    bench.ticklake("run", data / "load.zip", "--until", "bronze")
    bench.compare("Silver, first load", "silver", runs)
    bench.ticklake("run", "--until", "silver")
    bench.compare("Gold, a join and its totals", "gold", runs)
    bench.define_gold(data, WIDE_JOIN)
    bench.ticklake("run", "--until", "silver")
    bench.compare("Gold, a join of all columns", "gold", runs)


def large_join(bench: Bench, scale: float) -> None:
    data = workload(scale)
    bench.define_gold(data, WIDE_JOIN)
    bench.ticklake("run", data / "load.zip", "--until", "silver")
    with bench.cluster(2, f"--memory-bytes={MEMORY_BYTES}") as cluster:
        seconds = bench.on_copy("gold", "--cluster", cluster.url).seconds
        peak_mib = max(memory_mib(executor.pid) for executor in cluster.processes[1:])
    peak = peak_mib * 2**20 / 1e6
    rows, read = bench.rows(bench.copy, "gold/revenue"), megabytes_sent(data)
    print(f"\nA join of {read:,.0f} MB of Parquet gave {rows:,} rows in {seconds:.0f} s.")
    print(f"An executor took at most {peak:,.0f} MB: the input is {read / peak:.1f} times that.")
    if rows != bench.rows(bench.lake, "silver/lineitem"):
        sys.exit("the join has not one row for each line")
    if read < INPUT_TO_MEMORY * peak:
        sys.exit(f"the input is not {INPUT_TO_MEMORY} times an executor's memory")


def megabytes_sent(data: Path) -> float:
    """Silver is twice as large, by audit columns that no query here reads."""
    return (data / "load.zip").stat().st_size / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the folder of a release build")
    parser.add_argument("--scale", type=float, default=2, help="of TPC-H, for the speeds; 0 skips")
    parser.add_argument("--join-scale", type=float, default=10, help="for the large join; 0 skips")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if options.scale:
        with tempfile.TemporaryDirectory() as scratch:
            speed(Bench(options.binaries, Path(scratch)), options.scale, options.runs)
    if options.join_scale:
        with tempfile.TemporaryDirectory() as scratch:
            large_join(Bench(options.binaries, Path(scratch)), options.join_scale)


if __name__ == "__main__":
    main()
