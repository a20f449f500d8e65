"""Times bronze on the load tick, as it is and with one of its columns protected.

    python3 bench/protect.py PATH/TO/ticklake

It exits 1 if a protected column more than doubles the time.
"""

import argparse
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from measure import Measured, measure, workload

# The widest column of the larger table, with 6 million different values; and a code of the smaller.
CASES = [None, ("l_comment", "drop"), ("o_clerk", "hash"), ("l_comment", "hash")]


def load(ticklake: Path, data: Path, case: tuple[str, str] | None) -> Measured:
    with tempfile.TemporaryDirectory() as scratch:
        definition, lake = Path(scratch) / "definition", Path(scratch) / "lake"
        shutil.copytree(data / "definition/contracts", definition / "contracts")
        if case:
            column, way = case
            for path in definition.glob("contracts/*"):
                path.write_text(
                    path.read_text().replace(f"{column},", f"{column}, protect: {way},")
                )
        measure(ticklake, "deploy", definition, "--lake", lake)
        return measure(ticklake, "run", data / "load.zip", "--until", "bronze", "--lake", lake)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ticklake", type=Path)
    parser.add_argument("--runs", type=int, default=11)
    options = parser.parse_args()
    data = workload(1)
    rounds = [[load(options.ticklake, data, case) for case in CASES] for _ in range(options.runs)]
    by_case = list(zip(*rounds, strict=True))
    times = [statistics.median(run.seconds for run in runs) for runs in by_case]
    print("| Protected | Bronze | Times as long | Memory |\n|---|--:|--:|--:|")
    for case, seconds, runs in zip(CASES, times, by_case, strict=True):
        name = f"`{case[0]}`, by `{case[1]}`" if case else "Nothing"
        peak = max(run.peak_mib for run in runs)
        print(f"| {name} | {seconds:.2f} s | {seconds / times[0]:.2f} | {peak:,.0f} MiB |")
    if max(times) > 2 * times[0]:
        sys.exit("a protected column more than doubled the time")


if __name__ == "__main__":
    main()
