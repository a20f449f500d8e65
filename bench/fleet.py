"""Sends many orgs' ticks through `ticklake serve`, checks the results, and times `status`.

    python3 bench/fleet.py PATH/TO/ticklake [--orgs 200] [--ticks 10]

Each org sends a snapshot and then deltas that overlap it, in a size of its own, so that rows in the
wrong org would show. It exits 1 unless every tick ends `done` and every org's counts and gold total
are right. The lake is a directory. Linux only, since the server is measured through /proc.
"""

import argparse
import http.client
import io
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

from measure import measure, memory_mib

SECRET = "benchmark"
AGENTS = 16
SHOPS = 7
OPEN_FILES = 1024
PATIENCE_SECONDS = 300
DEFINITION = {
    "contracts/sales.yml": """
table_name: sales
primary_key: [id]
freshness: {max_age_minutes: 120}
schema: [{name: id, type: long}, {name: shop, type: long}, {name: amount, type: long}]
quality: [{name: positive, check: amount > 0}]
""",
    "gold/revenue.yml": """
table_name: revenue
sources:
  - {origem: shops, sql: "select shop, sum(amount) as total from silver.sales group by shop"}
""",
}


@dataclass(frozen=True)
class Org:
    number: int
    ticks: int

    @property
    def name(self) -> str:
        return f"org{self.number:03}"

    def rows(self, tick: int) -> dict[int, int]:
        """Amounts by id. Half of a delta's ids came before, and one row breaks the rule."""
        size = 1000 + 2 * self.number
        first = tick * size // 2
        return dict.fromkeys(range(first, first + size), tick + 1) | {-1 - tick: 0}

    def zip(self, tick: int) -> bytes:
        rows, parquet, archive = self.rows(tick), io.BytesIO(), io.BytesIO()
        columns = {"id": [*rows], "shop": [key % SHOPS for key in rows], "amount": [*rows.values()]}
        pq.write_table(pa.table(columns), parquet)
        with zipfile.ZipFile(archive, "w") as out:
            out.writestr("_manifest.json", json.dumps({"mode": mode(tick)}))
            out.writestr("sales.parquet", parquet.getvalue())
        return archive.getvalue()

    def expected(self) -> dict[str, Any]:
        sent = [row for tick in range(self.ticks) for row in self.rows(tick).items()]
        silver = {key: amount for key, amount in sent if amount > 0}
        return {
            "statuses": ["done"] * self.ticks,
            "rows": [len(sent), len(silver), self.ticks, SHOPS],
            "total": sum(silver.values()),
        }


def mode(tick: int) -> str:
    return "delta" if tick else "full"


def send(address: str, org: Org, tick: int) -> None:
    headers = {
        "X-Api-Key": org.name,
        "X-Api-Secret": SECRET,
        "X-Tick-Id": f"20260101T000000__{tick:05}",
        "X-Project-Id": "3f2b8c1e-7a44-4d0b-9c55-0e6f1a2b3c4d",
        "X-Pipeline": "default",
        "X-Mode": mode(tick),
        "X-Dt": "20260101",
        "Content-Type": "application/zip",
    }
    connection = http.client.HTTPConnection(address, timeout=PATIENCE_SECONDS)
    try:
        connection.request("POST", "/v1/ingest", org.zip(tick), headers)
        response = connection.getresponse()
        if response.status != 202:
            raise http.client.HTTPException(f"{response.status}: {response.read()!r}")
    finally:
        connection.close()


class Bench:
    def __init__(self, binary: Path, folder: Path, orgs: list[Org]) -> None:
        self.binary, self.folder, self.orgs = binary, folder, orgs
        self.lake = folder / "lake"
        self.open_files = 0

    def ticklake(self, *arguments: str | Path) -> Any:
        return json.loads(measure(self.binary, *arguments, "--lake", self.lake, "--json").output)

    def serve(self) -> subprocess.Popen[str]:
        for path, text in DEFINITION.items():
            (self.folder / "definition" / path).parent.mkdir(parents=True)
            (self.folder / "definition" / path).write_text(text)
        self.ticklake("deploy", self.folder / "definition")
        credentials = self.folder / "credentials.json"
        keys = [{"org_id": org.name, "api_secret": SECRET} for org in self.orgs]
        credentials.write_text(json.dumps(keys))
        options = ["--listen", "127.0.0.1:0", "--credentials", str(credentials)]
        server = subprocess.Popen(
            [self.binary, "serve", "--lake", self.lake, *options],
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "LOG_LEVEL": "warn"},
        )
        resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (OPEN_FILES, OPEN_FILES))
        return server

    def pause(self, server: subprocess.Popen[str], seconds: float) -> None:
        for _ in range(round(seconds / 0.05)):
            if server.poll() is not None:
                sys.exit(f"the server ended with {server.returncode}")
            self.open_files = max(self.open_files, len(os.listdir(f"/proc/{server.pid}/fd")))
            time.sleep(0.05)

    def load(self, server: subprocess.Popen[str]) -> None:
        """Sends every org's first tick, then its second, and so on, and waits for all to end."""
        assert server.stdout
        address = server.stdout.readline().strip().removeprefix("http://")
        with ThreadPoolExecutor(AGENTS) as agents:
            rounds = range(self.orgs[0].ticks)
            sent = [agents.submit(send, address, org, tick) for tick in rounds for org in self.orgs]
            while not all(request.done() for request in sent):
                self.pause(server, 0.1)
            for request in sent:
                request.result()
        waiting, moved = None, time.monotonic()
        while any(org["waiting_since"] for org in self.ticklake("status", "--all-orgs")):
            markers = {path for path, _, names in os.walk(self.lake / "_pending") if names}
            if markers != waiting:
                waiting, moved = markers, time.monotonic()
            elif time.monotonic() - moved > PATIENCE_SECONDS:
                sys.exit(f"nothing has moved for {PATIENCE_SECONDS} s")
            self.pause(server, 1)

    def check(self) -> None:
        fleet = {org["org_id"]: org for org in self.ticklake("status", "--all-orgs")}
        for org in self.orgs:
            sales, revenue = (fleet[org.name]["tables"][name] for name in ("sales", "revenue"))
            table = DeltaTable(self.lake / org.name / "default/gold/revenue")
            gold = table.to_pyarrow_dataset().to_table()
            found = {
                "statuses": [tick["status"] for tick in self.ticklake("status", "--org", org.name)],
                "rows": [sales["bronze"], sales["silver"], sales["quarantine"], revenue["gold"]],
                "total": sum(gold["total"].to_pylist()),
            }
            if found != org.expected() or not fleet[org.name]["healthy"]:
                sys.exit(f"{org.name} has {found}, and should have {org.expected()}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("ticklake", type=Path)
    parser.add_argument("--orgs", type=int, default=200)
    parser.add_argument("--ticks", type=int, default=10)
    options = parser.parse_args()
    orgs = [Org(number, options.ticks) for number in range(options.orgs)]
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(options.ticklake, Path(folder), orgs)
        with bench.serve() as server:
            try:
                started = time.perf_counter()
                bench.load(server)
                seconds = time.perf_counter() - started
                peak_mib = memory_mib(server.pid)
            finally:
                server.terminate()
        bench.check()
        command: list[str | Path] = [bench.binary, "status", "--all-orgs", "--lake", bench.lake]
        status = statistics.median(measure(*command).seconds for _ in range(5))
    print(f"{options.orgs} orgs with {options.ticks} ticks each: all done, with the right counts")
    print(f"from the first request to the last gold: {seconds:.1f} s")
    print(f"the server's peak: {peak_mib:.0f} MiB")
    print(f"the most open files seen: {bench.open_files}")
    print(f"status --all-orgs, median of 5: {status:.2f} s")


if __name__ == "__main__":
    main()
