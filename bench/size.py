"""How a table's size tells on a tick: large loads under a memory cap, then the same small tick."""

import argparse
import shutil
import statistics
import tempfile
from pathlib import Path

from measure import KEY_KINDS, copy_lake, measure, workload

CAP_BYTES = 2 << 30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ticklake", type=Path, help="the binary; use a release build")
    parser.add_argument("--scales", type=float, nargs="+", default=[1, 2, 10], help="of TPC-H")
    parser.add_argument("--keys", choices=KEY_KINDS, default="ascending")
    parser.add_argument("--runs", type=int, default=7)
    options = parser.parse_args()

    print("| Scale | Load tick | bronze | silver | gold | Recent tick, to silver |")
    print("|--:|--:|--:|--:|--:|--:|")
    for scale in options.scales:
        data = workload(scale, options.keys)
        with tempfile.TemporaryDirectory() as scratch:
            lake, copy = Path(scratch) / "lake", Path(scratch) / "copy"
            measure(options.ticklake, "deploy", data / "definition", "--lake", lake)
            cells = [f"{scale:g}", f"{(data / 'load.zip').stat().st_size / 1e6:,.0f} MB"]
            for layer in ("bronze", "silver", "gold"):
                zips = [data / "load.zip"] if layer == "bronze" else []
                command = ["run", *zips, "--until", layer, "--lake", lake]
                step = measure(options.ticklake, *command, cap_bytes=CAP_BYTES)
                cells.append(f"{step.seconds:.1f} s, {step.peak_mib:,.0f} MiB")
            times = []
            for _ in range(options.runs):
                copy_lake(lake, copy)
                command = ["run", data / "recent.zip", "--until", "silver", "--lake", copy]
                times.append(measure(options.ticklake, *command).seconds)
                shutil.rmtree(copy)
            print("|", " | ".join([*cells, f"{statistics.median(times):.2f} s"]), "|", flush=True)


if __name__ == "__main__":
    main()
