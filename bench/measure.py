"""Runs a command, and measures its time and memory from outside."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_mib: float
    output: str
    processor_seconds: float


def measure(
    *command: str | Path, env: Mapping[str, str] | None = None, cap_bytes: int | None = None
) -> Measured:
    """Exits unless the command succeeds. `cap_bytes` limits all that it may allocate."""
    started = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=env)
    if cap_bytes:
        resource.prlimit(child.pid, resource.RLIMIT_DATA, (cap_bytes, cap_bytes))
    assert child.stdout
    with child.stdout as pipe:
        output = pipe.read()
    _, child.returncode, usage = os.wait4(child.pid, 0)
    if child.returncode:
        sys.exit(f"failed: {' '.join(map(str, command))}")
    seconds = time.perf_counter() - started
    return Measured(seconds, usage.ru_maxrss / 1024, output, usage.ru_utime + usage.ru_stime)


def memory_mib(pid: int, field: str = "VmHWM") -> float:
    """Of a process that still runs: its peak, or another `field` of Linux's status file."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split(f"{field}:")[1].split()[0]) / 1024


def copy_lake(lake: Path, copy: Path) -> None:
    """ticklake changes no file in place, so links make a lake of its own."""
    shutil.copytree(lake, copy, copy_function=os.link)


KEY_KINDS = ["ascending", "uuid"]


def workload(scale: float, keys: str = "ascending") -> Path:
    """The folder with the ticks and their definition, which are made on first use.

    They are made in a child, since a child's peak memory starts at its parent's.
    """
    folder = Path(tempfile.gettempdir()) / f"ticklake-bench-{scale:g}-{keys}"
    measure(sys.executable, HERE / "workload.py", str(scale), folder, keys)
    return folder
