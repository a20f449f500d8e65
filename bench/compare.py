"""Times ticklake beside its peers on the same ticks, in one run, and checks that they agree."""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import chart
from measure import HERE, KEY_KINDS, measure, workload

TICKS = ["load", "recent", "scattered"]
# By layer, each peer's step in peers.py, its name, and the lake that it works in.
PEERS = {
    "bronze": [("bronze_polars", "Polars", "polars"), ("bronze_duckdb", "DuckDB", "duckdb")],
    "silver": [("silver_merge", "DuckDB", "duckdb")],
    "gold": [("gold_duckdb", "DuckDB", "duckdb")],
}
COMPARED = ["silver/orders", "silver/lineitem", "gold/revenue"]
FINGERPRINT = """
import sys, duckdb, deltalake
files = deltalake.DeltaTable(sys.argv[1]).file_uris()
columns = "*columns(lambda c: c not like '%metadata%')"
query = f"select count(*), sum(hash({columns})) from read_parquet(?)"
print(duckdb.execute(query, [files]).fetchall())
"""

# Seconds and peak MiB, by layer, tick and contender.
Figures = dict[tuple[str, str, str], tuple[float, float]]


def one_run(data: Path, binary: Path, scratch: Path) -> Figures:
    figures: Figures = {}
    lake = ["--lake", str(scratch / "ours")]
    measure(binary, "deploy", data / "definition", *lake)
    for tick in TICKS:
        archive = data / f"{tick}.zip"
        for layer, peers in PEERS.items():
            for step, name, folder in peers:
                peer = measure(sys.executable, HERE / "peers.py", step, scratch / folder, archive)
                figures[layer, tick, name] = float(peer.output.split()[-1]), peer.peak_mib
            zips = [archive] if layer == "bronze" else []
            ours = measure(binary, "run", *zips, "--until", layer, *lake)
            figures[layer, tick, "ticklake"] = ours.seconds, ours.peak_mib
        for table in COMPARED:
            roots = [scratch / "ours/local/default", scratch / "duckdb"]
            if (
                len({measure(sys.executable, "-c", FINGERPRINT, r / table).output for r in roots})
                > 1
            ):
                sys.exit(f"{table} differs from the peer's after the {tick} tick")
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ticklake", type=Path, help="the binary; use a release build")
    parser.add_argument("--scale", type=float, default=1.0, help="of TPC-H")
    parser.add_argument("--keys", choices=KEY_KINDS, default="ascending")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--chart", type=Path, help="write an SVG here")
    options = parser.parse_args()

    data, samples = workload(options.scale, options.keys), defaultdict(list)
    for _ in range(options.runs):
        with tempfile.TemporaryDirectory() as scratch:
            for key, figure in one_run(data, options.ticklake, Path(scratch)).items():
                samples[key].append(figure)
    medians = {
        key: [statistics.median(c) for c in zip(*runs, strict=True)]
        for key, runs in samples.items()
    }

    print("| Step | ticklake | Peak | Fastest peer | Its peak | Times faster |")
    print("|---|--:|--:|--:|--:|--:|")
    bars = []
    for layer, peers in PEERS.items():
        for tick in TICKS:
            seconds, peak = medians[layer, tick, "ticklake"]
            (theirs, their_peak), name = min((medians[layer, tick, n], n) for _, n, _ in peers)
            print(
                f"| {layer}, {tick} | {seconds:.2f} s | {peak:,.0f} MiB | {name} {theirs:.2f} s "
                f"| {their_peak:,.0f} MiB | {theirs / seconds:.1f} |"
            )
            bars.append(chart.Pair(f"{layer}, {tick}", seconds, theirs, name))
    if options.chart:
        options.chart.write_text(chart.svg(bars))


if __name__ == "__main__":
    main()
