"""Stand-ins for AWS on loopback: MiniStack for the services, MinIO for a real S3 server.

    with local_aws.ministack(Path("build/aws")) as aws:
        subprocess.run(command, env=aws.environment())

Each runs on a free port and ends with its block. `environment()` drops the caller's own AWS
settings, so nothing started with it can reach an account.
"""

import os
import signal
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import tools

LOOPBACK = "127.0.0.1"
REGION = "us-east-1"
ACCESS_KEY = "local-access-key"
SECRET_KEY = "local-secret-key"
START_SECONDS = 180

# Reaches loopback directly, whatever proxy the user has set.
http = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Endpoint:
    url: str

    def variables(self) -> dict[str, str]:
        """What the AWS SDKs, object_store and Terraform need to use this endpoint and no other."""
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": REGION,
            "AWS_DEFAULT_REGION": REGION,
            "AWS_ALLOW_HTTP": "true",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_REQUEST_CHECKSUM_CALCULATION": "WHEN_REQUIRED",
            "AWS_RESPONSE_CHECKSUM_VALIDATION": "WHEN_REQUIRED",
        }

    def environment(self, **more: str) -> dict[str, str]:
        """A whole environment for a child process."""
        return {**clean_environment(), **self.variables(), **more}


def clean_environment() -> dict[str, str]:
    """This process's environment, without whatever could steer a child to a real deployment."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("AWS_", "TICKLAKE_", "SQS_", "ECS_", "HUB_", "TF_", "MINIO_"))
        and not name.upper().endswith("_PROXY")
    }


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return int(probe.getsockname()[1])


@contextmanager
def ministack(directory: Path) -> Iterator[Endpoint]:
    """Runs MiniStack, with its log and scratch files in `directory`."""
    program = tools.python("ministack", "cbor2").with_name("ministack")
    port = free_port()
    endpoint = Endpoint(f"http://{LOOPBACK}:{port}")
    scratch = directory.resolve() / "ministack"
    scratch.mkdir(parents=True, exist_ok=True)
    environment = endpoint.environment(
        GATEWAY_PORT=str(port),
        BIND_HOST=LOOPBACK,
        MINISTACK_HOST=LOOPBACK,
        SFTP_ENABLED="0",
        IOT_MTLS_ENABLED="0",
        LAMBDA_EXECUTOR="local",
        TMPDIR=str(scratch),
    )
    health = f"{endpoint.url}/_ministack/health"
    with serve([str(program)], environment, health, directory / "ministack.log"):
        yield endpoint


@contextmanager
def minio(directory: Path, buckets: Sequence[str] = ()) -> Iterator[Endpoint]:
    """Runs MinIO with empty `buckets`, with its log and data in `directory`."""
    data = directory / "minio"
    for folder in (data, *(data / bucket for bucket in buckets)):
        folder.mkdir(parents=True, exist_ok=True)
    address = f"{LOOPBACK}:{free_port()}"
    endpoint = Endpoint(f"http://{address}")
    environment = endpoint.environment(
        MINIO_ROOT_USER=ACCESS_KEY,
        MINIO_ROOT_PASSWORD=SECRET_KEY,
        MINIO_BROWSER="off",
        MINIO_UPDATE="off",
    )
    certificates = ["--certs-dir", str(directory / "minio-certs")]
    command = [str(tools.find("minio")), "server", "--address", address, *certificates, str(data)]
    health = f"{endpoint.url}/minio/health/cluster"
    with serve(command, environment, health, directory / "minio.log"):
        yield endpoint


@contextmanager
def serve(
    command: Sequence[str], environment: Mapping[str, str], health_url: str, log: Path
) -> Iterator[None]:
    """Runs a server from when `health_url` answers until the block ends, children included."""
    with log.open("wb") as output:
        server = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(health_url):
            if server.poll() is not None or time.monotonic() > deadline:
                raise tools.ToolError(f"{Path(command[0]).name} did not start: see {log}")
            time.sleep(0.2)
        yield
    finally:
        server.terminate()
        with suppress(subprocess.TimeoutExpired):
            server.wait(10)
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def _answers(url: str) -> bool:
    try:
        http.open(url, timeout=5).close()
    except OSError:
        return False
    return True
