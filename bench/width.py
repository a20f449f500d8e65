"""The processor time of each command on a table of three rows and many columns, which gold copies.

    python3 bench/width.py PATH/TO/ticklake [--columns 100 1000]

It exits 1 if a command's time grows faster than the columns do.
"""

import argparse
import io
import json
import statistics
import sys
import tempfile
import zipfile
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from measure import measure

COMMANDS = ["deploy", "run, the first tick", "run, the second", "why, in silver", "why, in gold"]


def write_inputs(folder: Path, width: int) -> None:
    names = ["id", *(f"c{at}" for at in range(1, width))]
    schema = [{"name": name, "type": "long"} for name in names]
    files = {
        "contracts/t.yml": {"table_name": "t", "primary_key": ["id"], "schema": schema},
        "gold/g.yml": {"table_name": "g", "sql": "select * from silver.t"},
    }
    for name, content in files.items():
        path = folder / "definition" / name
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(content))
    for day in (1, 2):
        rows = io.BytesIO()
        pq.write_table(pa.table({name: [1, 2, 2 + day] for name in names}), rows)
        manifest = {"mode": "delta", "tick_id": f"2026010{day}T000000__wide"}
        with zipfile.ZipFile(folder / f"{day}.zip", "w") as archive:
            archive.writestr("_manifest.json", json.dumps(manifest))
            archive.writestr("t.parquet", rows.getvalue())


def one_run(ticklake: Path, width: int) -> list[float]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_inputs(folder, width)
        commands: list[list[str | Path]] = [
            ["deploy", folder / "definition"],
            ["run", folder / "1.zip"],
            ["run", folder / "2.zip"],
            ["why", "silver.t", "--where", "id = 1"],
            ["why", "gold.g", "--where", "id = 1"],
        ]
        runs = [measure(ticklake, *each, "--lake", folder / "lake") for each in commands]
        return [run.processor_seconds for run in runs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ticklake", type=Path)
    parser.add_argument("--columns", type=int, nargs=2, default=[100, 1000])
    parser.add_argument("--runs", type=int, default=5, help="of each, for a median")
    options = parser.parse_args()
    medians = []
    for width in options.columns:
        runs = [one_run(options.ticklake, width) for _ in range(options.runs)]
        medians.append([statistics.median(times) for times in zip(*runs, strict=True)])
    few, many = options.columns
    print(f"| Command | {few:,} columns | {many:,} | Times as long |\n|---|--:|--:|--:|")
    for command, narrow, wide in zip(COMMANDS, *medians, strict=True):
        print(f"| {command} | {narrow:.2f} s | {wide:.2f} s | {wide / narrow:.1f} |")
    if any(wide / narrow > many / few for narrow, wide in zip(*medians, strict=True)):
        sys.exit("a command's time grew faster than the columns")


if __name__ == "__main__":
    main()
