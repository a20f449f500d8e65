"""Times the HTTP intake against a real S3 server, and measures its memory.

    python3 bench/intake.py PATH/TO/ticklake

Starts MinIO and a stand-in for SQS on the loopback interface, and `ticklake serve` over them, so
ticks are stored and published but not processed. The agents, the server and MinIO share the
machine's cores. Linux only, since peak memory is read from /proc.
"""

import argparse
import asyncio
import hashlib
import http.client
import io
import itertools
import json
import math
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
import urllib.parse
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import IO, ClassVar

from measure import memory_mib

HOST = "127.0.0.1"
KEY = "benchmark"
MIB = 1 << 20
TICK_BYTES = 2_000_000
LARGE_MIB = 499  # With the ZIP's own records, just under the default limit.
SERIALS = itertools.count()


@dataclass(frozen=True)
class Request:
    port: int
    method: str
    path: str
    headers: dict[str, str]
    expected: int


@dataclass(frozen=True)
class Server:
    port: int
    pid: int

    def request(self, path: str, agent: int, size: int, expected: int) -> Request:
        """The request for a tick with a new id."""
        headers = {
            "X-Api-Key": f"org{agent}",
            "X-Api-Secret": KEY,
            "X-Tick-Id": f"20260101T000000__{next(SERIALS)}",
            "X-Project-Id": "3f2b8c1e-7a44-4d0b-9c55-0e6f1a2b3c4d",
            "X-Pipeline": "bench",
            "X-Mode": "delta",
            "X-Dt": "20260101",
            "Content-Type": "application/zip",
            "Content-Length": str(size),
        }
        return Request(self.port, "POST", path, headers, expected)

    def mib(self, field: str) -> int:
        return round(memory_mib(self.pid, field))


class Queue(BaseHTTPRequestHandler):
    """Answers SendMessageBatch, and keeps the messages."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    messages: ClassVar[list[str]] = []

    def do_POST(self) -> None:
        entries = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["Entries"]
        self.messages.extend(entry["MessageBody"] for entry in entries)
        taken = [{"Id": e["Id"], "MessageId": e["Id"], "MD5OfMessageBody": ""} for e in entries]
        body = json.dumps({"Successful": taken, "Failed": []}).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        pass


class QueueServer(ThreadingHTTPServer):
    request_queue_size = 1024


def write_tick(out: IO[bytes], blocks: Iterator[bytes]) -> None:
    """The intake reads a ZIP's directory and manifest only, so random bytes stand for Parquet."""
    with zipfile.ZipFile(out, "w") as archive:
        archive.writestr("_manifest.json", '{"mode": "delta"}')
        with archive.open("rows.parquet", "w") as entry:
            for block in blocks:
                entry.write(block)


def call(request: Request, body: bytes | IO[bytes] = b"") -> bytes:
    connection = http.client.HTTPConnection(HOST, request.port, timeout=300, blocksize=MIB)
    try:
        connection.request(request.method, request.path, body, request.headers)
        response = connection.getresponse()
        answer = response.read()
    finally:
        connection.close()
    if response.status != request.expected:
        raise http.client.HTTPException(f"{response.status} from {request.path}: {answer!r}")
    return answer


async def timed(request: Request, body: bytes, delay: float = 0) -> float:
    """Milliseconds from when the request was due, connection included, to its status line."""
    due = time.perf_counter() + delay
    await asyncio.sleep(delay)
    reader, writer = await asyncio.open_connection(HOST, request.port)
    headers = {"Host": f"{HOST}:{request.port}", "Connection": "close", **request.headers}
    lines = [f"{request.method} {request.path} HTTP/1.1", *map(": ".join, headers.items()), "", ""]
    writer.writelines(["\r\n".join(lines).encode(), body])
    status = await reader.readline()
    elapsed = time.perf_counter() - due
    rest = await reader.read()
    writer.close()
    if status.split()[1:2] != [str(request.expected).encode()]:
        raise http.client.HTTPException(f"{status!r} from {request.path}: {rest!r}")
    return elapsed * 1000


def wave(requests: Sequence[Request], body: bytes, over_seconds: float = 0) -> list[float]:
    """Starts the requests evenly over a time, whether or not earlier ones have been answered."""

    async def run() -> list[float]:
        step = over_seconds / len(requests)
        return await asyncio.gather(*(timed(r, body, n * step) for n, r in enumerate(requests)))

    return asyncio.run(run())


def presigned(server: Server, agent: int, tick: bytes) -> Request:
    ask = server.request("/v1/uploads", agent, 0, 200)
    ask.headers["X-Zip-Size"] = str(len(tick))
    ask.headers["X-Zip-Sha256"] = hashlib.sha256(tick).hexdigest()
    grant = json.loads(call(ask))
    url = urllib.parse.urlsplit(grant["url"])
    return Request(url.port or 80, "PUT", f"{url.path}?{url.query}", grant["headers"], 200)


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def report(name: str, pids: Sequence[int], waves: Iterable[Sequence[float]]) -> None:
    """Runs `waves`, and prints their times and each process's CPU time for a request."""
    before = [cpu_seconds(pid) for pid in pids]
    ranked = sorted(itertools.chain.from_iterable(waves))
    spent = [cpu_seconds(pid) - start for pid, start in zip(pids, before, strict=True)]
    cpu = " | ".join(f"{seconds * 1000 / len(ranked):.1f}" for seconds in spent)
    p50, p99 = (ranked[math.ceil(share * len(ranked)) - 1] for share in (0.5, 0.99))
    print(f"| {name} | {len(ranked)} | {p50:.0f} | {p99:.0f} | {cpu} |", flush=True)


def latency(server: Server, minio_pid: int, agents: int, rounds: int) -> None:
    buffer = io.BytesIO()
    write_tick(buffer, iter([os.urandom(TICK_BYTES)]))
    tick, pids = buffer.getvalue(), [server.pid, minio_pid, os.getpid()]
    Queue.messages.clear()
    first = next(SERIALS) + 1

    def posts() -> list[Request]:
        return [server.request("/v1/ingest", agent, len(tick), 202) for agent in range(agents)]

    def puts() -> list[Request]:
        return [presigned(server, agent, tick) for agent in range(agents)]

    def steady(name: str, requests: Callable[[], list[Request]]) -> None:
        ready = [request for _ in range(rounds) for request in requests()]
        report(name, pids, (wave(part, tick, rounds) for part in [ready]))

    def bursts(name: str, requests: Callable[[], list[Request]]) -> None:
        ready = [requests() for _ in range(rounds)]
        report(name, pids, (wave(part, tick) for part in ready))

    wave(posts(), tick)  # Opens the server's connections.
    print("| 2 MB ticks | Requests | p50, ms | p99, ms | CPU, ms: ticklake | MinIO | agents |")
    print("|---|---|---|---|---|---|---|")
    report("one at a time", pids, (wave([post], tick) for post in posts()))
    steady(f"{agents} agents, each every second", posts)
    bursts(f"{agents} agents in the same instant", posts)
    accepted, published = next(SERIALS) - first, len(set(Queue.messages))
    if published != accepted:
        sys.exit(f"error: {accepted} ticks were accepted and {published} were published")
    steady("each every second straight to MinIO, one PUT each", puts)
    bursts("in the same instant straight to MinIO, one PUT each", puts)
    print(f"\nPeak memory over those: {server.mib('VmHWM')} MiB\n")


def memory(server: Server, folder: Path) -> None:
    with (folder / "large.zip").open("w+b") as file:
        write_tick(file, itertools.repeat(os.urandom(MIB), LARGE_MIB))
        request = server.request("/v1/ingest", 0, file.tell(), 202)
        file.seek(0)
        idle, started = server.mib("VmHWM"), time.perf_counter()
        call(request, file)
    print(
        f"A {LARGE_MIB} MiB tick: 202 after {time.perf_counter() - started:.1f} s, "
        f"peak memory {server.mib('VmHWM')} MiB ({idle} MiB before it; "
        f"{server.mib('RssFile')} MiB are pages of the program's file)\n"
    )


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def running(command: Sequence[str], env: dict[str, str], ready: Request) -> Iterator[int]:
    """Runs a server with `env` alone, and gives its process id once it answers `ready`."""
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, env=env, stdout=log, stderr=log) as process,
    ):
        try:
            for _ in range(600):
                try:
                    call(ready)
                    break
                except (OSError, http.client.HTTPException):
                    if process.poll() is None:
                        time.sleep(0.1)
            else:
                log.seek(0)
                sys.exit(f"error: {command[0]} did not start:\n{log.read().decode()[-2000:]}")
            yield process.pid
        finally:
            process.terminate()


@contextmanager
def s3_server(minio: Path, folder: Path) -> Iterator[Server]:
    port = free_port()
    (folder / "s3" / "lake").mkdir(parents=True)
    env = {
        "HOME": str(folder),
        "PATH": os.environ["PATH"],
        "MINIO_ROOT_USER": KEY,
        "MINIO_ROOT_PASSWORD": KEY,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    command = [str(minio), "server", str(folder / "s3"), "--address", f"{HOST}:{port}"]
    with running(command, env, Request(port, "GET", "/minio/health/cluster", {}, 200)) as pid:
        yield Server(port, pid)


@contextmanager
def intake(ticklake: Path, env: dict[str, str]) -> Iterator[Server]:
    port = free_port()
    command = [str(ticklake), "serve", "--listen", f"{HOST}:{port}", "--lake", "s3://lake/bench"]
    with running(command, env, Request(port, "GET", "/readyz", {}, 200)) as pid:
        yield Server(port, pid)


def find_minio() -> Path:
    tools = Path(__file__).resolve().parent.parent / "scripts" / "tools.py"
    found = subprocess.run([sys.executable, tools, "minio"], stdout=subprocess.PIPE, check=True)
    return Path(found.stdout.decode().strip())


def main() -> None:
    parser = argparse.ArgumentParser(description="Times the HTTP intake against MinIO.")
    parser.add_argument("ticklake", type=Path, help="the binary; use a release build")
    parser.add_argument("--minio", type=Path, help="default: from PATH, else installed")
    parser.add_argument("--agents", type=int, default=50)
    parser.add_argument("--rounds", type=int, default=10, help="ticks an agent, in each test")
    options = parser.parse_args()
    if not options.ticklake.is_file():
        parser.error(f"{options.ticklake} is not a file: build ticklake first")
    if min(options.agents, options.rounds) < 1:
        parser.error("--agents and --rounds must be at least 1")

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        queue = stack.enter_context(QueueServer((HOST, 0), Queue))
        threading.Thread(target=queue.serve_forever, daemon=True).start()
        stack.callback(queue.shutdown)
        orgs = [{"org_id": f"org{agent}", "api_secret": KEY} for agent in range(options.agents)]
        (folder / "credentials.json").write_text(json.dumps(orgs))
        s3 = stack.enter_context(s3_server(options.minio or find_minio(), folder))
        env = {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": KEY,
            "AWS_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ENDPOINT_URL": f"http://{HOST}:{queue.server_port}",
            "AWS_S3_ENDPOINT_URL": f"http://{HOST}:{s3.port}",
            "SQS_BRONZE_INGEST_URL": f"http://{HOST}:{queue.server_port}/0/bronze-ingest",
            "CREDENTIALS_FILE": str(folder / "credentials.json"),
        }
        # Each gets a server of its own, because a peak cannot be taken back. The large tick goes
        # last, because the disk is still writing it long after its answer.
        with intake(options.ticklake.resolve(), env) as server:
            latency(server, s3.pid, options.agents, options.rounds)
        with intake(options.ticklake.resolve(), env) as server:
            memory(server, folder)


if __name__ == "__main__":
    main()
