"""Each light function's zipped size, and the time from its start to its first response.

A function is started against a stand-in for Lambda's runtime API that hands it its good sample
event. Its AWS calls go to MiniStack, whose own time is part of the figure.
"""

import argparse
import queue
import statistics
import subprocess
import tempfile
import threading
import time
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import local_aws
import local_lambda

FUNCTIONS = ["intake-api", "intake-validation", "bronze-trigger", "silver-trigger", "watchdog"]


class Runtime(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__((local_aws.LOOPBACK, 0), Handler)
        self.events: queue.Queue[bytes] = queue.Queue()
        self.answers: queue.Queue[tuple[str, float]] = queue.Queue()

    def handle_error(self, *_: object) -> None:
        """A function is killed in the middle of asking for its second event."""


class Handler(BaseHTTPRequestHandler):
    server: Runtime
    wbufsize = -1

    def do_GET(self) -> None:
        event = self.server.events.get_nowait()
        self.send_response(200)
        self.send_header("lambda-runtime-aws-request-id", "1")
        self.send_header("lambda-runtime-deadline-ms", str(int(time.time() + 60) * 1000))
        self.send_header("content-length", str(len(event)))
        self.end_headers()
        self.wfile.write(event)

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.answers.put((self.path, time.perf_counter()))

    def log_message(self, format: str, *args: object) -> None:
        pass


def first_response(binary: Path, stack: local_lambda.Stack) -> float:
    with Runtime() as runtime:
        threading.Thread(target=runtime.serve_forever, args=(0.01,), daemon=True).start()
        runtime.events.put((local_lambda.EVENTS / binary.name / "good.json").read_bytes())
        environment = stack.environment(
            AWS_LAMBDA_RUNTIME_API=f"{local_aws.LOOPBACK}:{runtime.server_port}",
            AWS_LAMBDA_FUNCTION_NAME=binary.name,
            AWS_LAMBDA_FUNCTION_VERSION="1",
            AWS_LAMBDA_FUNCTION_MEMORY_SIZE="256",
        )
        started, quiet = time.perf_counter(), subprocess.DEVNULL
        with subprocess.Popen([binary], env=environment, stdout=quiet, stderr=quiet) as process:
            try:
                path, answered = runtime.answers.get(timeout=60)
            finally:
                process.kill()
                runtime.shutdown()
    if not path.endswith("/response"):
        raise SystemExit(f"{binary.name} failed on its sample event")
    return answered - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the folder of a release build")
    parser.add_argument("--runs", type=int, default=9)
    options = parser.parse_args()

    local_lambda.BINARIES = options.binaries
    with tempfile.TemporaryDirectory() as scratch, local_aws.ministack(Path(scratch)) as aws:
        stack = local_lambda.Stack(aws, Path(scratch), 0)
        local_lambda.create_resources(stack)
        local_lambda.fill_lake(stack)
        print("| Function | Zipped | First response |\n|---|--:|--:|")
        for function in FUNCTIONS:
            binary = options.binaries / function
            seconds = statistics.median(first_response(binary, stack) for _ in range(options.runs))
            zipped = len(zlib.compress(binary.read_bytes()))
            print(f"| {function} | {zipped / 1e6:.1f} MB | {seconds * 1000:.0f} ms |", flush=True)
            if function == "bronze-trigger":
                # So that the next function finds a batch to start silver for.
                stack.ticklake("run", "--until", "bronze")


if __name__ == "__main__":
    main()
