"""A real PostgreSQL on loopback, which ends with its block.

    with local_postgres.server() as server:
        print(server.port)

Its superuser is `postgres` and needs no password. PostgreSQL refuses to run as root, so for root it
runs as `nobody`.
"""

import os
import pwd
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tools
from local_aws import LOOPBACK, START_SECONDS, free_port

PASSWORDS = f"host all all {LOOPBACK}/32 scram-sha-256"


@dataclass(frozen=True)
class Server:
    port: int
    data: Path


@contextmanager
def server(
    rules: Sequence[str] = (PASSWORDS,), files: Mapping[str, bytes] | None = None, oldest: int = 0
) -> Iterator[Server]:
    """`rules` are lines of pg_hba.conf. `files` go into the data folder.

    `oldest` is the least major version that will do.
    """
    with tempfile.TemporaryDirectory(prefix="ticklake-postgres-") as temporary:
        folder, port = Path(temporary), free_port()
        data, log = folder / "data", folder / "log"
        user = _unprivileged(folder)
        programs = tools.find("postgres", oldest).resolve().parent
        options: dict[str, Any] = {"cwd": folder, "env": {"PATH": os.defpath}, **user}
        init = ["-D", str(data), "-U", "postgres", "-E", "UTF8", "--no-locale", "--no-sync"]
        done = subprocess.run(
            [programs / "initdb", *init], capture_output=True, text=True, check=False, **options
        )
        if done.returncode != 0:
            raise tools.ToolError(f"initdb failed: {done.stderr}")
        access = "\n".join([f"host all postgres {LOOPBACK}/32 trust", *rules, ""])
        for name, content in {"pg_hba.conf": access.encode(), **(files or {})}.items():
            (data / name).write_bytes(content)
            (data / name).chmod(0o600)
            os.chown(data / name, data.stat().st_uid, -1)
        command = [str(programs / "postgres"), "-D", str(data), "-h", LOOPBACK, "-p", str(port)]
        with log.open("wb") as output:
            process = subprocess.Popen([*command, "-k", "", "-F"], stderr=output, **options)
        try:
            deadline = time.monotonic() + START_SECONDS
            while "ready to accept connections" not in log.read_text():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise tools.ToolError(f"PostgreSQL did not start: {log.read_text()}")
                time.sleep(0.05)
            yield Server(port, data)
        finally:
            process.send_signal(signal.SIGQUIT)
            process.wait()


def _unprivileged(folder: Path) -> dict[str, Any]:
    """The options of `subprocess` for a user other than root, who is given `folder`."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    os.chown(folder, nobody.pw_uid, nobody.pw_gid)
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
