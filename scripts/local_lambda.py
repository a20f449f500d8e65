"""The built functions behind cargo-lambda's emulator, with S3, SQS and ECS in MiniStack.

Nothing polls the queues and ECS runs nothing: an event happens only when it is sent, and a task
only when `Stack.run_tasks` starts it.
"""

import json
import os
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config

import local_aws
import tools
from local_aws import LOOPBACK

BINARIES = tools.target_dir() / "debug"
EVENTS = tools.ROOT / "events"
BUCKET, CLUSTER, ORG, PIPELINE = "ticklake-sample", "ticklake", "acme", "hotel"
FUNCTIONS = sorted(path.parent.name for path in tools.ROOT.glob("functions/*/Cargo.toml"))
QUEUES = ["bronze-ingest", "bronze-completed", "silver-completed"]
TIMEOUT_SECONDS = 300


@dataclass(frozen=True)
class Answer:
    """What a function returned, or the error with which it failed."""

    value: Any = None
    error: str | None = None


@dataclass
class Stack:
    aws: local_aws.Endpoint
    directory: Path
    port: int
    variables: dict[str, str] = field(default_factory=dict)
    started: set[str] = field(default_factory=set)

    def client(self, service: str) -> Any:
        return boto3.client(
            service,
            endpoint_url=self.aws.url,
            region_name=local_aws.REGION,
            aws_access_key_id=local_aws.ACCESS_KEY,
            aws_secret_access_key=local_aws.SECRET_KEY,
            config=Config(proxies={}, request_checksum_calculation="when_required"),
        )

    def environment(self, **more: str) -> dict[str, str]:
        return self.aws.environment(**(self.variables | more))

    def invoke_command(self, function: str, event: Path) -> list[str]:
        emulator = ["--invoke-address", LOOPBACK, "--invoke-port", str(self.port)]
        cargo_lambda = [str(tools.find("cargo-lambda")), "lambda"]
        return [*cargo_lambda, "invoke", function, *emulator, "--data-file", str(event)]

    def invoke(self, function: str, event: Path) -> Answer:
        done = self._run(self.invoke_command(function, event), NO_GRAPHICS="1", NO_COLOR="1")
        if done.returncode != 0:
            message = done.stderr.partition("Diagnostic severity")[0]
            return Answer(error=" ".join(message.split()).removeprefix("Error: "))
        return Answer(json.loads(done.stdout))

    def ticklake(self, *arguments: str, **variables: str) -> str:
        """Runs the command line on the samples' org and pipeline, and returns its output."""
        scope = {"TICKLAKE_ORG": ORG, "TICKLAKE_PIPELINE": PIPELINE}
        done = self._run([str(BINARIES / "ticklake"), *arguments], **(scope | variables))
        if done.returncode != 0:
            command = " ".join(arguments)
            raise tools.ToolError(f"`ticklake {command}` exited {done.returncode}:\n{done.stderr}")
        return done.stdout

    def run_tasks(self) -> list[str]:
        """Plays Fargate for the tasks launched since the last call, and returns their stages.

        MiniStack ignores client tokens, so a repeated one is passed over here, as ECS would do.
        """
        ecs, stages = self.client("ecs"), []
        arns = ecs.list_tasks(cluster=CLUSTER)["taskArns"]
        for task in ecs.describe_tasks(cluster=CLUSTER, tasks=arns)["tasks"] if arns else []:
            (container,) = task["overrides"]["containerOverrides"]
            variables = {one["name"]: one["value"] for one in container["environment"]}
            if variables["TICKLAKE_WORKER"] not in self.started:
                self.started.add(variables["TICKLAKE_WORKER"])
                self.ticklake("worker", variables["TICKLAKE_STAGE"], **variables)
                stages.append(variables["TICKLAKE_STAGE"])
        return stages

    def ticks_announced(self, queue: str) -> set[str]:
        """Takes all the messages off a queue."""
        sqs, url, ticks = self.client("sqs"), self.variables[_url_variable(queue)], set()
        receive = {"QueueUrl": url, "MaxNumberOfMessages": 10, "VisibilityTimeout": 3600}
        while messages := sqs.receive_message(**receive).get("Messages"):
            ticks |= {json.loads(message["Body"])["tick"] for message in messages}
        return ticks

    def _run(self, command: list[str], **variables: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            command,
            env=self.environment(**variables),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
            check=False,
        )


@contextmanager
def start(directory: Path, port: int) -> Iterator[Stack]:
    """Runs every function, with the hotel example deployed and the samples' ZIPs in place."""
    for binary in [*FUNCTIONS, "ticklake", "hotel-ticks"]:
        if not (BINARIES / binary).exists():
            raise tools.ToolError(f"{BINARIES / binary} is missing: run `make build`")
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((LOOPBACK, port))
        except OSError as error:
            raise tools.ToolError(f"cannot use port {port} ({error}): choose another") from error
    # For boto3 in this process, which would otherwise read the user's own profile.
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    with ExitStack() as running:
        stack = Stack(running.enter_context(local_aws.ministack(directory)), directory, port)
        os.environ.update(stack.aws.variables())
        create_resources(stack)
        fill_lake(stack)
        watch = [str(tools.find("cargo-lambda")), "lambda", "watch", "--only-lambda-apis"]
        watch += ["--ignore-changes", "--invoke-address", LOOPBACK, "--invoke-port", str(port)]
        watch += ["--manifest-path", str(tools.ROOT / "Cargo.toml")]
        emulator = f"http://{LOOPBACK}:{port}"
        running.enter_context(_process(watch, stack.environment(), directory / "cargo-lambda.log"))
        _wait_for_port(port, directory / "cargo-lambda.log")
        for function in FUNCTIONS:
            environment = stack.environment(
                AWS_LAMBDA_RUNTIME_API=f"{emulator}/.rt/{function}",
                AWS_LAMBDA_FUNCTION_NAME=function,
                AWS_LAMBDA_FUNCTION_VERSION="1",
                AWS_LAMBDA_FUNCTION_MEMORY_SIZE="1024",
            )
            log = directory / f"{function}.log"
            running.enter_context(_process([str(BINARIES / function)], environment, log))
        yield stack


def _url_variable(queue: str) -> str:
    return f"SQS_{queue.upper().replace('-', '_')}_URL"


def create_resources(stack: Stack) -> None:
    sqs, ecs = stack.client("sqs"), stack.client("ecs")
    stack.client("s3").create_bucket(Bucket=BUCKET)
    ecs.create_cluster(clusterName=CLUSTER)
    stack.variables |= {
        "TICKLAKE_LAKE": f"s3://{BUCKET}",
        "CREDENTIALS_FILE": str(EVENTS / "credentials.json"),
        "ECS_CLUSTER": CLUSTER,
        "ECS_SUBNETS": "subnet-00000000",
    }
    for queue in QUEUES:
        stack.variables[_url_variable(queue)] = sqs.create_queue(QueueName=queue)["QueueUrl"]
    for stage in ["bronze", "silver", "gold"]:
        container = {"name": "worker", "image": "ticklake", "memory": 2048}
        ecs.register_task_definition(family=stage, containerDefinitions=[container])
        stack.variables[f"ECS_{stage.upper()}_TASK_DEFINITION"] = stage


def fill_lake(stack: Stack) -> None:
    stack.ticklake("deploy", str(tools.ROOT / "examples/hotel/definition"))
    ticks = stack.directory / "ticks"
    generate = [str(BINARIES / "hotel-ticks"), "--out", str(ticks), "--deltas", "1"]
    subprocess.run([*generate, "--bookings", "300"], check=True, capture_output=True)
    (ticks / "20260508T150000__notazip.zip").write_text("This is not a ZIP.\n")
    for tick in ticks.iterdir():
        key = f"{ORG}/{PIPELINE}/incoming/{tick.name}"
        stack.client("s3").put_object(Bucket=BUCKET, Key=key, Body=tick.read_bytes())


@contextmanager
def _process(command: list[str], environment: dict[str, str], log: Path) -> Iterator[None]:
    with log.open("wb") as output:
        process = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    try:
        yield
    finally:
        process.kill()
        process.wait()


def _wait_for_port(port: int, log: Path) -> None:
    deadline = time.monotonic() + local_aws.START_SECONDS
    while not _is_listening(port):
        if time.monotonic() > deadline:
            raise tools.ToolError(f"cargo lambda watch did not start: see {log}")
        time.sleep(0.1)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0
