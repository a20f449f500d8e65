"""Finds the project's tools: on PATH where they are there, else installed under `.tools/`.

    python3 scripts/tools.py TOOL...            print each tool's path, installing it if need be
    python3 scripts/tools.py python PACKAGE...  print a Python that can import the packages

Only what is asked for is installed, at the versions pinned here and in `constraints.txt`. This
module needs nothing but the standard library.
"""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / ".tools"
VENV = TOOLS / "venv"
# For root, PostgreSQL runs as another user, who may be unable to enter the checkout.
OPEN_TOOLS = Path("/var/cache/ticklake")
CONSTRAINTS = ROOT / "scripts" / "constraints.txt"

# A program's name, and the arguments with which it prints its version.
FROM_PYPI = {"cargo-lambda": ["lambda", "--version"], "duckdb": ["-version"], "ruff": ["--version"]}
# The package that has a program, where it is not called the same.
PACKAGES = {"duckdb": "duckdb-cli"}
FROM_CONDA = {
    "terraform": "terraform=1.15",
    "tflint": "tflint=0.62",
    "postgres": "postgresql=18",
    "openssl": "openssl=3",
    "minio": "minio-server=2025.01",
}
AWS_PROVIDER = "terraform-provider-aws=6.46"
# This release has the tpch extension built in, whereas current ones download it.
DUCKDB_WITH_TPCH = "duckdb==1.1.3"


class ToolError(Exception):
    """A tool is missing or failed to install; the message says what to do."""


def find(tool: str, oldest: int = 0) -> Path:
    """The path of a program, which is installed first if PATH has no working one.

    One whose major version is below `oldest` does not count.
    """
    if tool not in FROM_PYPI and tool not in FROM_CONDA:
        known = ", ".join([*FROM_PYPI, *FROM_CONDA, "python"])
        raise ToolError(f"unknown tool {tool!r}: choose from {known}")
    asks_version = ["version"] if tool == "openssl" else ["--version"]
    is_for_others = tool == "postgres" and os.geteuid() == 0
    on_path = _working(tool, FROM_PYPI.get(tool, asks_version))
    if on_path and oldest and _major_version(on_path) < oldest:
        on_path = None
    if on_path and (not is_for_others or _is_open(on_path)):
        return on_path
    if tool in FROM_PYPI:
        return python(PACKAGES.get(tool, tool)).with_name(tool)
    home = OPEN_TOOLS if is_for_others and not _is_open(TOOLS / tool) else TOOLS
    prefix = _conda(FROM_CONDA[tool], home)
    if prefix is None:
        wanted = f"{tool} {oldest} or later" if oldest else tool
        raise ToolError(
            f"{wanted} is not on PATH, and neither is micromamba, which would install it: install "
            f"{wanted}, or micromamba (https://mamba.readthedocs.io), and run this again"
        )
    return prefix / "bin" / tool


def _major_version(program: Path) -> int:
    banner = subprocess.run([program, "--version"], capture_output=True, text=True, check=True)
    return int(re.findall(r"\d+", banner.stdout)[0])


def python(*packages: str, venv: Path = VENV, constraints: Path = CONSTRAINTS) -> Path:
    """The Python of the project's virtual environment, with `packages` installed in it."""
    if sys.version_info < (3, 11):  # noqa: UP036 - this is where an older Python is turned away
        raise ToolError("the tools need Python 3.11 or later: run make with PYTHON=python3.11")
    interpreter, receipts = venv / "bin" / "python", venv / "installed"
    pins = constraints.read_text()

    def has(package: str) -> bool:
        return (receipts / package).exists() and (receipts / package).read_text() == pins

    with _installing(venv.name):
        if not receipts.exists():
            _install("a Python environment", [sys.executable, "-m", "venv", str(venv)])
            receipts.mkdir()
        if missing := [package for package in packages if not has(package)]:
            pip = [str(interpreter), "-m", "pip", "install", "--disable-pip-version-check"]
            _install(", ".join(missing), [*pip, "--quiet", "-c", str(constraints), *missing])
            for package in missing:
                (receipts / package).write_text(pins)
    return interpreter


def dbt() -> Path:
    """dbt with its DuckDB adapter, apart from the rest: it needs an older pathspec than mypy."""
    return python("dbt-core", "dbt-duckdb", venv=TOOLS / "dbt").with_name("dbt")


def sharing_client() -> Path:
    """A Python with Delta Sharing's client, apart from the rest: it needs an older pyarrow."""
    constraints = CONSTRAINTS.with_name("constraints-sharing.txt")
    return python("delta-sharing", venv=TOOLS / "sharing", constraints=constraints)


def duckdb_for_linux(architecture: str) -> Path:
    """DuckDB's program for the worker's image, whatever this machine is: x86_64 or arm64."""
    pin = next(line for line in CONSTRAINTS.read_text().split() if line.startswith("duckdb-cli=="))
    folder = TOOLS / f"{pin.replace('==', '-')}-{architecture}"
    platform = f"manylinux2014_{'aarch64' if architecture == 'arm64' else architecture}"
    _wheel_apart(pin, folder, f"--platform={platform}")
    return folder / "duckdb_cli" / "duckdb"


def duckdb_with_tpch() -> Path:
    """A folder for PYTHONPATH, with a `duckdb` package that has TPC-H's tables and queries."""
    # The package is compiled for one version of Python.
    name = f"{DUCKDB_WITH_TPCH.replace('==', '-')}-{sys.implementation.cache_tag}"
    _wheel_apart(DUCKDB_WITH_TPCH, TOOLS / name)
    return TOOLS / name


def terraform_init_options() -> list[str]:
    """Points `terraform init` at the AWS provider. Without micromamba, Terraform downloads it."""
    prefix = _conda(AWS_PROVIDER)
    return [f"-plugin-dir={prefix / 'plugins'}"] if prefix else []


def target_dir() -> Path:
    """Where cargo builds: outside the checkout, so that every clone shares the dependencies."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("CARGO_TARGET_DIR") or cache / "ticklake" / "target").resolve()


def _working(tool: str, version_arguments: list[str]) -> Path | None:
    # Version managers leave shims on PATH for programs that they cannot run.
    path = shutil.which(tool)
    if path is None:
        return None
    offline = {**os.environ, "CHECKPOINT_DISABLE": "1", "TFLINT_DISABLE_VERSION_CHECK": "1"}
    probe = subprocess.run(
        [path, *version_arguments], capture_output=True, env=offline, check=False
    )
    return Path(path) if probe.returncode == 0 else None


def _is_open(path: Path) -> bool:
    """Whether any user may enter the folders that lead to `path`."""
    return all(step.stat().st_mode & 0o001 for step in path.resolve().parents if step.exists())


def _wheel_apart(pin: str, folder: Path, *pip_options: str) -> None:
    """Installs one wheel in a folder of its own, since the environment has another build of it."""
    pip = [str(python()), "-m", "pip", "install", "--disable-pip-version-check", "--quiet"]
    receipt = folder / "installed"
    with _installing(folder.name):
        if not receipt.exists():
            shutil.rmtree(folder, ignore_errors=True)
            options = [f"--target={folder}", "--only-binary=:all:", "--no-deps", *pip_options]
            _install(folder.name, [*pip, *options, pin])
            receipt.touch()


def _conda(package: str, home: Path = TOOLS) -> Path | None:
    """A prefix that holds `package`, or None when it would take micromamba and there is none."""
    prefix = home / package.replace("=", "-")
    receipt = prefix / "installed"
    with _installing(prefix.name):
        if not receipt.exists():
            micromamba = shutil.which("micromamba")
            if micromamba is None:
                return None
            shutil.rmtree(prefix, ignore_errors=True)
            create = [micromamba, "create", "--yes", "--quiet", "--prefix", str(prefix)]
            _install(package, [*create, "--override-channels", "-c", "conda-forge", package], home)
            receipt.touch()
    return prefix


def _install(what: str, command: list[str], home: Path = TOOLS) -> None:
    print(f"installing {what} under {home}", file=sys.stderr)
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=sys.stderr, check=False)
    if done.returncode != 0:
        raise ToolError(f"could not install {what}: see the messages above")


@contextmanager
def _installing(name: str) -> Iterator[None]:
    """Keeps two makes from installing the same thing at once."""
    TOOLS.mkdir(exist_ok=True)
    with (TOOLS / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def main(arguments: list[str]) -> None:
    if not arguments:
        sys.exit(__doc__)
    try:
        if arguments[0] == "python":
            print(python(*arguments[1:]))
        else:
            print(*map(find, arguments), sep="\n")
    except ToolError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main(sys.argv[1:])
