"""What the emulator leaves out: starts each RunTask as a process, and reports its end."""

import json
import signal
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import PurePosixPath

from local_aws import LOOPBACK


@dataclass
class Task:
    description: dict
    definition: dict
    overrides: dict
    process: subprocess.Popen | None = None
    ended: threading.Event = field(default_factory=threading.Event)

    @property
    def stage(self):
        return self.overrides["TICKLAKE_STAGE"]


class ContainerMetadata(BaseHTTPRequestHandler):
    """Tells a container its address, as ECS's agent does."""

    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"Networks": [{"IPv4Addresses": [LOOPBACK]}]}).encode())


class Fargate:
    def __init__(self, stack):
        self.stack, self.ecs = stack, stack.client("ecs")
        self.tasks = []
        self.metadata = HTTPServer((LOOPBACK, 0), ContainerMetadata)
        threading.Thread(target=self.metadata.serve_forever, daemon=True).start()
        # Orgs whose tasks fail to start, and orgs whose task-stopped events are lost.
        self.failing_to_start, self.losing_events = set(), set()
        self.stopping = threading.Event()
        self.threads = ThreadPoolExecutor(16)
        self.jobs = [self.threads.submit(self.poll)]

    def tasks_of(self, org):
        return [task for task in self.tasks if task.overrides.get("TICKLAKE_ORG") == org]

    def executors(self):
        return [task for task in self.tasks if "TICKLAKE_CLUSTER" in task.overrides]

    def idle(self):
        """Whether every task has ended and been reported. Raises what went wrong on the way."""
        for job in [job for job in self.jobs if job.done()]:
            self.jobs.remove(job)
            job.result()
        return not self.running() and all(task.ended.is_set() for task in self.tasks)

    def close(self):
        self.stopping.set()
        for task in self.tasks:
            if task.process:
                task.process.kill()
        self.threads.shutdown(cancel_futures=True)
        self.metadata.shutdown()
        self.metadata.server_close()

    def running(self):
        cluster = self.stack.outputs["cluster_arn"]
        arns = self.ecs.list_tasks(cluster=cluster, desiredStatus="RUNNING")["taskArns"]
        tasks = self.ecs.describe_tasks(cluster=cluster, tasks=arns)["tasks"] if arns else []
        return [task for task in tasks if not task.get("group", "").startswith("service:")]

    def poll(self):
        tokens = set()
        while not self.stopping.wait(0.2):
            for found in self.running():
                (container,) = found["overrides"]["containerOverrides"]
                overrides = as_dict(container["environment"])
                # ECS starts no second task for a client token; the emulator does.
                token = overrides.get("TICKLAKE_WORKER", found["taskArn"])
                if token not in tokens:
                    tokens.add(token)
                    definition = self.stack.task_definition(found["taskDefinitionArn"])
                    self.tasks.append(Task(found, definition, overrides))
                    self.jobs.append(self.threads.submit(self.run, self.tasks[-1]))
                self.ecs.stop_task(cluster=found["clusterArn"], task=found["taskArn"])

    def command(self, definition, overrides):
        """The command line and environment of a container. Its access key is its family's name."""
        (container,) = definition["containerDefinitions"]
        variables = as_dict(container["environment"]) | overrides
        variables["AWS_ACCESS_KEY_ID"] = definition["family"]
        variables["ECS_CONTAINER_METADATA_URI_V4"] = (
            f"http://{LOOPBACK}:{self.metadata.server_port}"
        )
        environment = self.stack.relay.endpoint.environment(**variables)
        (program,) = container.get("entryPoint") or ["ticklake"]
        return [
            self.stack.binaries / PurePosixPath(program).name,
            *container["command"],
        ], environment

    def run(self, task):
        try:
            (container,) = task.definition["containerDefinitions"]
            (overridden,) = task.description["overrides"]["containerOverrides"]
            assert overridden["name"] == container["name"], "ECS refuses an unknown container"
            org = task.overrides.get("TICKLAKE_ORG")
            if org in self.failing_to_start:
                code = None
            elif container["image"].startswith(self.stack.outputs["repository_url"]):
                code = self.execute(task)
            else:
                code = 0
            # The rule that hears of stopped tasks passes over executors.
            if org and org not in self.losing_events and not self.stopping.is_set():
                self.report(task, code)
        finally:
            task.ended.set()

    def execute(self, task):
        command, environment = self.command(task.definition, task.overrides)
        with (self.stack.directory / "tasks.log").open("ab") as log:
            task.process = subprocess.Popen(
                command, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        code = task.process.wait()
        return 128 + signal.Signals(-code) if code < 0 else code

    def report(self, task, code):
        """`code` is None for a container that never ran."""
        (container,) = task.definition["containerDefinitions"]
        stopped = {"name": container["name"], "lastStatus": "STOPPED"}
        kept = ["taskArn", "clusterArn", "taskDefinitionArn", "overrides", "startedBy"]
        detail = {key: task.description[key] for key in kept} | {
            "lastStatus": "STOPPED",
            "desiredStatus": "STOPPED",
            "version": 5,
            "stopCode": "TaskFailedToStart" if code is None else "EssentialContainerExited",
            "stoppedReason": "CannotPullContainerError" if code is None else "Container exited",
            "containers": [stopped if code is None else stopped | {"exitCode": code}],
        }
        event = {"source": "aws.ecs", "detail-type": "ECS Task State Change", "detail": detail}
        self.stack.fire("task-stopped", event | {"resources": [detail["taskArn"]]})


def as_dict(environment):
    return {variable["name"]: variable["value"] for variable in environment}
