"""How a pipeline's age tells on a tick: its time on a directory, its requests to S3 and its bytes.

Pipelines are taken to tick 20, 200 and 2,000, each tick in a run of its own. All then
take the same further ticks in turn, enough to include their share of checkpoints and merges.
"""

import argparse
import json
import statistics
import tempfile
import threading
import zipfile
from collections import defaultdict
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import counting_s3
import local_aws
from measure import measure

NEW_ROWS, UPDATED_ROWS, MEASURED_TICKS = 100, 20, 20
DEFINITION = {
    "contracts/t.yml": "table_name: t\nprimary_key: [id]\nincremental: {watermark_column: w}",
    "gold/g.yml": "table_name: g\n"
    "sources: [{origem: t, sql: 'select kind, count(*) as n from silver.t group by kind'}]",
}


def tick(folder: Path, number: int) -> Path:
    ids = list(range(max(0, number * NEW_ROWS - UPDATED_ROWS), (number + 1) * NEW_ROWS))
    columns = {"id": ids, "w": [number] * len(ids), "kind": [f"kind {id % 7}" for id in ids]}
    path = folder / "tick.zip"
    with zipfile.ZipFile(path, "w") as archive:
        manifest = {"mode": "delta", "tick_id": f"20260101T000000__{number:06}"}
        archive.writestr("_manifest.json", json.dumps(manifest))
        with archive.open("t.parquet", "w") as entry:
            pq.write_table(pa.table(columns), entry)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ticklake", type=Path, help="the binary; use a release build")
    parser.add_argument("--ages", type=int, nargs="+", default=[20, 200, 2000])
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch, counting_s3.Server(Path(scratch)) as s3:
        threading.Thread(target=s3.serve_forever, daemon=True).start()
        folder = Path(scratch)
        environment = local_aws.Endpoint(f"http://127.0.0.1:{s3.server_port}").environment()

        def run(lake: str | Path, *arguments: str | Path) -> float:
            return measure(options.ticklake, *arguments, "--lake", lake, env=environment).seconds

        for name, text in DEFINITION.items():
            (folder / "definition" / name).parent.mkdir(parents=True)
            (folder / "definition" / name).write_text(text)
        sizes = {}
        for age in options.ages:
            lake = folder / f"age{age}"
            run(lake, "deploy", folder / "definition")
            for number in range(age):
                run(lake, "run", tick(folder, number))
            sizes[age] = sum(path.stat().st_size for path in lake.rglob("*") if path.is_file())

        seconds: defaultdict[int, float] = defaultdict(float)
        requests: defaultdict[int, list[int]] = defaultdict(list)
        for further in range(2 * MEASURED_TICKS):
            for age in options.ages:
                archive = tick(folder, age + further)
                if further < MEASURED_TICKS:
                    seconds[age] += run(folder / f"age{age}", "run", archive)
                else:
                    run(f"s3://age{age}", "run", archive)
                    requests[age].append(s3.requests.total())
                    s3.requests.clear()
        s3.shutdown()

    print("| After ticks | The lake | ZIP to gold | S3 requests: fewest | median | mean |")
    print("|--:|--:|--:|--:|--:|--:|")
    for age, counts in requests.items():
        milliseconds = seconds[age] / MEASURED_TICKS * 1000
        print(
            f"| {age:,} | {sizes[age] / 1e6:.1f} MB | {milliseconds:.0f} ms "
            f"| {min(counts)} | {statistics.median(counts):.0f} | {statistics.mean(counts):.0f} |"
        )


if __name__ == "__main__":
    main()
