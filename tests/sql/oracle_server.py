"""A PostgreSQL server that is new enough to be the oracle.

`local_postgres` takes whichever version is on PATH. Answers differ between versions, and the
oracle's locale came with 18, so an older one gives way to the version that `tools` pins.
"""

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import local_postgres
import tools

OLDEST_VERSION = 18


@contextmanager
def server() -> Iterator[local_postgres.Server]:
    search_path = f"{_programs()}{os.pathsep}{os.environ['PATH']}"
    with ExitStack() as stack:
        with mock.patch.dict(os.environ, PATH=search_path):
            running = stack.enter_context(local_postgres.server())
        yield running


def _programs() -> Path:
    program = tools.find("postgres")
    banner = subprocess.run([program, "--version"], capture_output=True, text=True, check=True)
    if int(re.findall(r"\d+", banner.stdout)[0]) >= OLDEST_VERSION:
        return program.parent
    is_out_of_reach = os.geteuid() == 0 and not tools._is_open(tools.TOOLS / "postgres")
    home = tools.OPEN_TOOLS if is_out_of_reach else tools.TOOLS
    prefix = tools._conda(tools.FROM_CONDA["postgres"], home)
    if prefix is None:
        raise tools.ToolError(
            f"{program} is older than PostgreSQL {OLDEST_VERSION}: put a newer one on PATH, or "
            "micromamba (https://mamba.readthedocs.io), which would install it"
        )
    return prefix / "bin"
