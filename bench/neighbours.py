"""Times many orgs' ticks on one `ticklake serve`, with and without five that send their worst.

    python3 bench/neighbours.py PATH/TO/ticklake [--orgs 200] [--ticks 3] [--rate 5]

Ticks are sent at a steady rate, and each is timed from its request until its status is `done`. It
exits 1 if the five more than double the others' 95th percentile.
"""

import argparse
import functools
import io
import itertools
import json
import statistics
import sys
import tempfile
import time
import urllib.request
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from fleet import PATIENCE_SECONDS, SECRET, Bench, Org, send

POLL_SECONDS = 0.02
SERIES = ", ".join(f"generate_series(1, 100) g{n}(v{n})" for n in range(7))
# By the org's number. The last two send bad ticks instead.
BAD_SQL = [
    "with recursive r(n) as (select id from silver.sales union all select n + 1 from r)"
    " select max(n) as n from r",
    f"select count(*) as n from silver.sales, {SERIES}"
    " where id + v0 + v1 + v2 + v3 + v4 + v5 + v6 > 0",
    "select repeat(amount::text, 100000000) as v from silver.sales",
]
BAD_ORGS = len(BAD_SQL) + 2


def tick_of(manifest: str, columns: dict[str, pa.Array]) -> bytes:
    parquet, archive = io.BytesIO(), io.BytesIO()
    pq.write_table(pa.table(columns), parquet, compression="zstd", store_schema=False)
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as out:
        out.writestr("_manifest.json", manifest)
        out.writestr("sales.parquet", parquet.getvalue())
    return archive.getvalue()


class BadOrg(Org):
    # Made beforehand, or it would hold up this program's own timing of the others.
    @functools.cache  # noqa: B019
    def zip(self, tick: int) -> bytes:
        mode = '"mode": "delta"' if tick else '"mode": "full"'
        ids = pa.array(range(10_000, 0, -1))
        if self.number == BAD_ORGS - 1:
            return tick_of(f'{{{mode}, "x": [{"0," * 8_000_000}0]}}', {"id": ids})
        if self.number == BAD_ORGS - 2:
            long = pa.DictionaryArray.from_arrays([0] * len(ids), [str(tick % 10) * 100_000])
            return tick_of(f"{{{mode}}}", {"id": ids, "shop": ids, "amount": ids, "text": long})
        return super().zip(tick)


def seconds_to_gold(address: str, org: Org, tick: int) -> float:
    started = time.perf_counter()
    send(address, org, tick)
    headers = {"X-Api-Key": org.name, "X-Api-Secret": SECRET, "X-Pipeline": "default"}
    url = f"http://{address}/v1/ticks/20260101T000000__{tick:05}"
    while (seconds := time.perf_counter() - started) < PATIENCE_SECONDS:
        with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as response:
            if json.load(response)["status"] == "done":
                return seconds
        # Or a server that is behind would spend itself on these questions.
        time.sleep(max(POLL_SECONDS, seconds / 10))
    sys.exit(f"a tick of {org.name} did not reach gold")


def percentiles(options: argparse.Namespace, with_bad: bool) -> tuple[float, float]:
    bad: list[Org] = [BadOrg(number, options.ticks) for number in range(BAD_ORGS)]
    good = [Org(number, options.ticks) for number in range(BAD_ORGS, options.orgs)]
    for org, tick in itertools.product(bad, range(options.ticks)):
        org.zip(tick)
    with tempfile.TemporaryDirectory() as folder:
        for org, sql in zip(bad, BAD_SQL, strict=False):
            path = Path(folder, "definition/orgs", org.name, "gold/worst.yml")
            path.parent.mkdir(parents=True)
            path.write_text(json.dumps({"table_name": "worst", "sql": sql}))
        bench = Bench(options.ticklake, Path(folder), bad + good)
        with bench.serve() as server, ThreadPoolExecutor(len(good)) as agents:
            try:
                assert server.stdout
                address = server.stdout.readline().strip().removeprefix("http://")
                timed = []
                for tick in range(options.ticks):
                    for org in bad if with_bad else []:
                        # The manifest is refused at once, which is no failure here.
                        agents.submit(send, address, org, tick)
                    for org in good:
                        timed.append(agents.submit(seconds_to_gold, address, org, tick))
                        time.sleep(1 / options.rate)
                seconds = [request.result() for request in timed]
                if with_bad:
                    fleet = bench.ticklake("status", "--org", bad[0].name)
                    assert {tick["status"] for tick in fleet} <= {"queued", "bronze", "silver"}
            finally:
                server.terminate()
    return statistics.median(seconds), statistics.quantiles(seconds, n=20)[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ticklake", type=Path)
    parser.add_argument("--orgs", type=int, default=200)
    parser.add_argument("--ticks", type=int, default=3)
    parser.add_argument("--rate", type=float, default=5, help="ticks a second")
    options = parser.parse_args()
    alone, beside = percentiles(options, False), percentiles(options, True)
    for name, (median, slow) in (("alone", alone), ("beside the five", beside)):
        print(f"{name}: median {median * 1000:.0f} ms, 95th percentile {slow * 1000:.0f} ms")
    if beside[1] > 2 * alone[1]:
        sys.exit("the five more than doubled the 95th percentile")


if __name__ == "__main__":
    main()
