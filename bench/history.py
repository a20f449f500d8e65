"""How a pipeline's age tells on a tick: its time and its S3 requests, on MinIO.

One pipeline is taken to tick 20 and another to tick 2,000, each tick in a run of its own. Both then
take the same further ticks in turn, enough to include their share of checkpoints and merges.
"""

import argparse
import json
import re
import socket
import socketserver
import statistics
import tempfile
import threading
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

import local_aws
from measure import measure

NEW_ROWS, UPDATED_ROWS, MEASURED_TICKS = 100, 20, 32
REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1\.1\r\n")
DEFINITION = {
    "contracts/t.yml": "table_name: t\nprimary_key: [id]\nincremental: {watermark_column: w}",
    "gold/g.yml": "table_name: g\n"
    "sources: [{origem: t, sql: 'select kind, count(*) as n from silver.t group by kind'}]",
}


class Relay(socketserver.ThreadingTCPServer):
    """Passes connections on to the S3 server, and counts the requests in them."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port: int) -> None:
        super().__init__((local_aws.LOOPBACK, 0), Connection)
        self.upstream = (local_aws.LOOPBACK, port)
        self.requests: list[str] = []


class Connection(socketserver.BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        upstream, refused = self.connect()
        with suppress(OSError):
            while data := self.request.recv(1 << 16):
                if request := REQUEST.match(data):
                    kind = "LIST" if b"list-type" in request[2] else request[1].decode()
                    self.server.requests.append(kind)
                    # MinIO drops the connection on which it has refused a write.
                    if refused.is_set():
                        upstream.close()
                        upstream, refused = self.connect()
                upstream.sendall(data)
        with suppress(OSError), upstream:
            upstream.shutdown(socket.SHUT_RDWR)

    def connect(self) -> tuple[socket.socket, threading.Event]:
        upstream, refused = socket.create_connection(self.server.upstream), threading.Event()
        upstream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=self.answer, args=(upstream, refused), daemon=True).start()
        return upstream, refused

    def answer(self, upstream: socket.socket, refused: threading.Event) -> None:
        with suppress(OSError):
            while data := upstream.recv(1 << 16):
                if data.startswith(b"HTTP/1.1 412"):
                    refused.set()
                self.request.sendall(data)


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

    with tempfile.TemporaryDirectory() as scratch, local_aws.minio(Path(scratch), ["bench"]) as s3:
        folder, relay = Path(scratch), Relay(int(s3.url.rpartition(":")[2]))
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        counted = local_aws.Endpoint(f"http://{local_aws.LOOPBACK}:{relay.server_address[1]}")

        def run(age: int, *arguments: str | Path) -> float:
            lake = ["--lake", f"s3://bench/{age}"]
            return measure(options.ticklake, *arguments, *lake, env=counted.environment()).seconds

        for name, text in DEFINITION.items():
            (folder / "definition" / name).parent.mkdir(parents=True)
            (folder / "definition" / name).write_text(text)
        for age in options.ages:
            run(age, "deploy", folder / "definition")
            for number in range(age - 1):
                run(age, "run", tick(folder, number), "--until", "silver")
            run(age, "run")

        relay.requests.clear()
        seconds: dict[tuple[int, str], list[float]] = {}
        requests: dict[tuple[int, str], Counter[str]] = {}
        for further in range(MEASURED_TICKS):
            for age in options.ages:
                for layer in ("silver", "gold"):
                    zips = [tick(folder, age - 1 + further)] if layer == "silver" else []
                    seconds.setdefault((age, layer), []).append(
                        run(age, "run", *zips, "--until", layer)
                    )
                    requests.setdefault((age, layer), Counter()).update(relay.requests)
                    relay.requests.clear()

        print("| From tick | Run | Mean time | S3 requests a tick | By kind |")
        print("|--:|---|--:|--:|---|")
        for (age, layer), counts in requests.items():
            kinds = ", ".join(
                f"{n / MEASURED_TICKS:.0f} {kind}" for kind, n in counts.most_common()
            )
            what = "ZIP to silver" if layer == "silver" else "gold"
            mean, total = statistics.mean(seconds[age, layer]), counts.total() / MEASURED_TICKS
            print(f"| {age:,} | {what} | {mean * 1000:.0f} ms | {total:.0f} | {kinds} |")
        relay.shutdown()


if __name__ == "__main__":
    main()
