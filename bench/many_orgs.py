"""Times `status --all-orgs` and a count across all orgs, for 100 small orgs and for 1,000.

    python3 bench/many_orgs.py PATH/TO/ticklake

One org is loaded, and its folder copied under the other names. Each has an overlay, as one with a
registered database does. It exits 1 if ten times the orgs take more than ten times as long.
"""

import argparse
import json
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from fleet import DEFINITION, Org
from measure import measure

REGISTER = 'databases: [{url: "postgres://reader@db.example.com/shop"}]'
COUNT = "select count(*) as n from silver.sales"
RUNS = 9


def lake_of(ticklake: Path, folder: Path, count: int) -> Path:
    orgs, lake = [Org(number, 1) for number in range(count)], folder / "lake"
    for path, text in (
        DEFINITION | {f"orgs/{o.name}/pipeline.yml": REGISTER for o in orgs}
    ).items():
        (folder / "definition" / path).parent.mkdir(parents=True)
        (folder / "definition" / path).write_text(text)
    measure(ticklake, "deploy", folder / "definition", "--lake", lake)
    tick = folder / "20260101T000000__first.zip"
    tick.write_bytes(orgs[0].zip(0))
    measure(ticklake, "run", tick, "--org", orgs[0].name, "--lake", lake)
    for org in orgs[1:]:
        shutil.copytree(lake / orgs[0].name, lake / org.name)
    return lake


def seconds(ticklake: Path, count: int) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        options: list[str | Path] = ["--all-orgs", "--json", "--lake"]
        options.append(lake_of(ticklake, Path(folder), count))
        status = [measure(ticklake, "status", *options) for _ in range(RUNS)]
        query = [measure(ticklake, "query", COUNT, *options) for _ in range(RUNS)]
    assert [org["healthy"] for org in json.loads(status[0].output)] == [True] * count
    assert json.loads(query[0].output) == [{"n": 1000 * count}]
    return [statistics.median(run.seconds for run in runs) for runs in (status, query)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ticklake", type=Path)
    ticklake = parser.parse_args().ticklake
    pairs = list(zip(seconds(ticklake, 100), seconds(ticklake, 1000), strict=True))
    print("| | 100 orgs | 1,000 orgs | Times |\n|---|--:|--:|--:|")
    for name, (few, many) in zip(("`status --all-orgs`", "A count"), pairs, strict=True):
        print(f"| {name} | {few:.3f} s | {many:.3f} s | {many / few:.1f} |")
    if any(many > 10 * few for few, many in pairs):
        sys.exit("ten times the orgs took more than ten times as long")


if __name__ == "__main__":
    main()
