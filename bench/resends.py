"""Silver where it cannot copy: a load tick in no order, and then the same snapshot again."""

import argparse
import json
import sys
import tempfile
import zipfile
from pathlib import Path

from measure import measure, workload

# In a child, since a child's peak memory starts at its parent's.
SHUFFLE = """
import sys, duckdb
rows = duckdb.read_parquet(sys.argv[1]).order("hash(columns('orderkey'))")
rows.write_parquet(sys.argv[2], compression="snappy")
"""


def shuffled(load: Path, folder: Path) -> list[Path]:
    with zipfile.ZipFile(load) as archive:
        archive.extractall(folder / "sorted")
    files = []
    for source in sorted((folder / "sorted").glob("*.parquet")):
        files.append(folder / source.name)
        measure(sys.executable, "-c", SHUFFLE, source, files[-1])
    return files


def full_tick(files: list[Path], path: Path) -> Path:
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("_manifest.json", json.dumps({"mode": "full"}))
        for file in files:
            archive.write(file, file.name)
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ticklake", type=Path, help="the binary; use a release build")
    parser.add_argument("--scale", type=float, default=1.0, help="of TPC-H")
    options = parser.parse_args()

    data = workload(options.scale)
    print("| Full tick, shuffled | bronze | silver |\n|---|--:|--:|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        files, lake = shuffled(data / "load.zip", folder), ["--lake", str(folder / "lake")]
        measure(options.ticklake, "deploy", data / "definition", *lake)
        for day, name in enumerate(["Into an empty table", "Again, unchanged"], start=1):
            tick = full_tick(files, folder / f"2026050{day}T000000__full.zip")
            steps = [
                measure(options.ticklake, "run", tick, "--until", "bronze", *lake),
                measure(options.ticklake, "run", "--until", "silver", *lake),
            ]
            cells = [f"{step.seconds:.1f} s, {step.peak_mib:,.0f} MiB" for step in steps]
            print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
