"""How a pipeline's age tells on a tick: its time on a directory, and its requests to S3.

One pipeline is taken to tick 20 and another to tick 2,000, each tick in a run of its own. Both then
take the same further ticks in turn, enough to include their share of checkpoints and merges.
"""

import argparse
import json
import tempfile
import threading
import zipfile
from collections import Counter, defaultdict
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import counting_s3
import local_aws
from measure import measure

NEW_ROWS, UPDATED_ROWS, MEASURED_TICKS = 100, 20, 20
STEPS = {"silver": "ZIP to silver", "gold": "gold"}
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
    parser.add_argument("--ages", type=int, nargs="+", default=[20, 2000])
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
        for age in options.ages:
            run(folder / f"age{age}", "deploy", folder / "definition")
            for number in range(age - 1):
                run(folder / f"age{age}", "run", tick(folder, number), "--until", "silver")
            run(folder / f"age{age}", "run")

        seconds: defaultdict[tuple[int, str], float] = defaultdict(float)
        requests: defaultdict[tuple[int, str], Counter[str]] = defaultdict(Counter)
        for further in range(2 * MEASURED_TICKS):
            for age in options.ages:
                for layer in STEPS:
                    zips = [tick(folder, age - 1 + further)] if layer == "silver" else []
                    if further < MEASURED_TICKS:
                        seconds[age, layer] += run(
                            folder / f"age{age}", "run", *zips, "--until", layer
                        )
                    else:
                        run(f"s3://age{age}", "run", *zips, "--until", layer)
                        requests[age, layer] += s3.requests
                        s3.requests.clear()
        s3.shutdown()

    print("| From tick | Run | Mean time | S3 requests a tick | By kind |")
    print("|--:|---|--:|--:|---|")
    for (age, layer), counts in requests.items():
        kinds = ", ".join(f"{n / MEASURED_TICKS:.0f} {kind}" for kind, n in counts.most_common())
        mean, total = seconds[age, layer] / MEASURED_TICKS, counts.total() / MEASURED_TICKS
        print(f"| {age:,} | {STEPS[layer]} | {mean * 1000:.0f} ms | {total:.0f} | {kinds} |")


if __name__ == "__main__":
    main()
