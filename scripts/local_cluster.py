"""A scheduler and its executors, on loopback, for the tests and the benchmark."""

import http.client
import json
import os
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import local_aws

START_SECONDS = 120


class Cluster:
    """Works on the lakes under `root`. Its logs and its temporary files are in `scratch`."""

    def __init__(
        self,
        binary: Path,
        root: Path | str,
        scratch: Path,
        patience: int = 30,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self.binary, self.scratch = binary, scratch
        self.options = [f"--lake={root}", f"--patience={patience}"]
        self.environment = {**local_aws.clean_environment(), **(variables or {})}
        self.processes: list[subprocess.Popen[str]] = []

    def __enter__(self) -> Self:
        self.scheduler = self._start(["scheduler", "--listen=127.0.0.1:0"])
        assert self.scheduler.stdout
        self.url = self.scheduler.stdout.readline().strip()
        if not self.url:
            raise RuntimeError(f"the scheduler did not start: {self.log(self.scheduler)}")
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes:
            process.kill()
            process.communicate()

    def add_executor(self, *options: str, prefix: Sequence[str] = ()) -> subprocess.Popen[str]:
        """Of one core. Returns when the scheduler knows it."""
        before = self.executors()
        arguments = ["executor", f"--scheduler={self.url}", "--cores=1", *options]
        process = self._start(arguments, prefix)
        deadline = time.monotonic() + START_SECONDS
        while self.executors() <= before:
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"an executor did not start: {self.log(process)}")
            time.sleep(0.05)
        return process

    def executors(self) -> int:
        connection = http.client.HTTPConnection(self.url.removeprefix("http://"), timeout=60)
        connection.request("GET", "/v1/scheduler")
        return int(json.load(connection.getresponse())["executors"])

    def folder(self, process: subprocess.Popen[str]) -> Path:
        return self.scratch / f"process-{self.processes.index(process)}"

    def log(self, process: subprocess.Popen[str]) -> str:
        return self.folder(process).with_suffix(".log").read_text()

    def events(self, message: str) -> list[dict[str, Any]]:
        """The lines of the scheduler's log that have this message."""
        lines = self.log(self.scheduler).splitlines(keepends=True)
        events = [json.loads(line) for line in lines if line.endswith("}\n")]
        return [event for event in events if event.get("message") == message]

    def shuffle_files(self, *processes: subprocess.Popen[str]) -> list[Path]:
        # Unlike a glob, a walk passes over a folder that is deleted under it.
        walks = (os.walk(self.folder(process)) for process in processes)
        files = (Path(at, name) for walk in walks for at, _, names in walk for name in names)
        return [file for file in files if ".arrow" in file.name]

    def _start(self, arguments: list[str], prefix: Sequence[str] = ()) -> subprocess.Popen[str]:
        folder = self.scratch / f"process-{len(self.processes)}"
        folder.mkdir(parents=True)
        with folder.with_suffix(".log").open("w") as log:
            process = subprocess.Popen(
                [*prefix, str(self.binary), *arguments, *self.options],
                env={**self.environment, "TMPDIR": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.processes.append(process)
        return process
