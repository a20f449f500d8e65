"""The real `infra/`, deployed to the emulator by the real deploy script."""

import json
import shlex
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import boto3
import botocore.config

import permissions
import tools
from local_aws import ACCESS_KEY, REGION, SECRET_KEY
from terraform import Terraform, copy_of_infra

NAME = "ticklake"
PIPELINE = "hotel"
DEFINITION = tools.ROOT / "examples" / "hotel" / "definition"
DEADLINE_SECONDS = 300


def eventually(probe, what):
    """The first true answer of `probe`."""
    deadline = time.monotonic() + DEADLINE_SECONDS
    while not (answer := probe()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.3)
    return answer


@cache
def client(endpoint, service, access_key=ACCESS_KEY):
    return boto3.Session(access_key, SECRET_KEY, region_name=REGION).client(
        service,
        endpoint_url=endpoint.url,
        config=botocore.config.Config(proxies={}, read_timeout=DEADLINE_SECONDS),
    )


def terraform_on(proxy, directory):
    # The provider asks <account>.<endpoint> for a bucket's tags, and that name does not resolve.
    environment = proxy.endpoint.environment(HTTP_PROXY=proxy.endpoint.url, TF_INPUT="0")
    # Each command loads the provider's schemas anew, which takes seconds. With Go's garbage
    # collector running less often, that costs some more memory and about a fifth less processor.
    environment["GOGC"] = "400"
    return Terraform(copy_of_infra(directory / "infra"), environment)


class Stack:
    def __init__(self, directory, emulator, proxy, relay, binaries):
        """Terraform's requests go through `proxy`; the functions' and tasks' through `relay`."""
        self.directory, self.emulator, self.relay = directory, emulator, relay
        self.binaries = binaries
        self.terraform = terraform_on(proxy, directory)
        certificate = self.client("acm").request_certificate(DomainName="intake.example.com")
        self.base_variables = {
            "build_dir": "../build",
            # No sweep comes to the rescue, so a tick that arrives was moved on by its own events.
            "watchdog_idle_seconds": 3600,
            "watchdog_max_wakes": 2,
            # It only adds resources, and here the minute that they take passes beside the queues'.
            "streaming_intake": {"certificate_arn": certificate["CertificateArn"]},
            "sharing": True,
            # The emulator keeps schedules, and these must not fire in the middle of a test.
            "extract": {"every_minutes": 1440},
            "notify": {"every_minutes": 1440},
            "definition_secret_arns": [
                f"arn:aws:secretsmanager:{REGION}:000000000000:secret:{NAME}/*"
            ],
        }
        # For the functions that presign.
        self.issued_keys = {name: self.issue_key(name) for name in ("intake-api", "sharing-api")}
        self.variables = {}
        self.outputs = {}
        self.requests = []
        relay.watchers.append(self.requests.append)

    def client(self, service):
        return client(self.emulator, service)

    def issue_key(self, user):
        self.client("iam").create_user(UserName=user)
        key = self.client("iam").create_access_key(UserName=user)["AccessKey"]
        return [key["AccessKeyId"], key["SecretAccessKey"]]

    def client_as(self, caller, service):
        """A client whose calls are recorded as those of a function or task."""
        return client(self.relay.endpoint, service, caller)

    def deploy(self):
        """Runs scripts/deploy.py, and returns its calls to the programs that are played."""
        played, calls = self.directory / "played", self.directory / "calls.jsonl"
        played.mkdir(exist_ok=True)
        calls.write_text("")
        stand_in = shlex.join([sys.executable, str(Path(__file__).with_name("stand_in.py"))])
        for program in ("cargo", "cargo-lambda", "docker"):
            (played / program).write_text(f'#!/bin/sh\nexec {stand_in} {program} "$@"\n')
            (played / program).chmod(0o755)
        self.write_variables(self.variables)
        # The script's own requests can only reach the emulator.
        tools.duckdb_for_linux("x86_64")
        environment = self.terraform.environment | {
            "PATH": f"{played}:{self.terraform.environment['PATH']}",
            "CARGO_TARGET_DIR": str(self.binaries.parent),
            "TF_CLI_ARGS_apply": "-auto-approve -parallelism=32 -no-color",
            "STAND_IN_CALLS": str(calls),
            "STAND_IN_ISSUED_KEYS": json.dumps(self.issued_keys),
            "STAND_IN_RELAY": self.relay.endpoint.url,
        }
        script = tools.ROOT / "scripts" / "deploy.py"
        options = ["--infra", self.terraform.directory, "--definition", DEFINITION]
        command = [sys.executable, script, *options, "--pipeline", PIPELINE]
        subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, check=True, timeout=900)
        self.outputs = self.terraform.outputs()
        return [json.loads(line) for line in calls.read_text().splitlines()]

    def configure(self, **variables):
        """Applies these variables in place, unless they are applied already."""
        if variables != self.variables:
            self.variables = None
            self.write_variables(variables)
            self.terraform.run(
                "apply", "-auto-approve", "-parallelism=32", "-no-color", timeout=900
            )
            self.variables, self.outputs = variables, self.terraform.outputs()

    def write_variables(self, variables):
        text = json.dumps(self.base_variables | variables)
        (self.terraform.directory / "terraform.tfvars.json").write_text(text)

    @property
    def bucket(self):
        return urlsplit(self.outputs["lake"]).netloc

    @property
    def prefix(self):
        return urlsplit(self.outputs["lake"]).path.strip("/")

    def key(self, org, rest):
        return f"{self.prefix}/{org}/{PIPELINE}/{rest}"

    def function_url(self, output):
        """Where the emulator serves the function URL that an output names."""
        url_id = urlsplit(self.outputs[output]).hostname.partition(".")[0]
        return f"{self.emulator.url}/_aws/lambda-url/{url_id}"

    @property
    def intake_url(self):
        return self.function_url("intake_url")

    def ticklake(self, *arguments):
        """Runs the command line as an operator, whose calls no policy here covers."""
        environment = self.emulator.environment(TICKLAKE_LAKE=self.outputs["lake"])
        command = [self.binaries / "ticklake", *arguments]
        subprocess.run(command, env=environment, stdin=subprocess.DEVNULL, check=True)

    def fire(self, rule, event):
        """Hands an event to a rule's targets. Only AWS itself may put one of its own on the bus."""
        rule = self.client("events").describe_rule(Name=f"{NAME}-{rule}")
        event = {
            "version": "0",
            "id": "7bf73129-1428-4cd3-a780-95db273d1602",
            "account": rule["Arn"].split(":")[4],
            "region": REGION,
            "time": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "resources": [rule["Arn"]],
        } | event
        if pattern := rule.get("EventPattern"):
            events = self.client("events")
            assert events.test_event_pattern(EventPattern=pattern, Event=json.dumps(event))[
                "Result"
            ]
        for target in self.client("events").list_targets_by_rule(Rule=rule["Name"])["Targets"]:
            self.invoke(target["Arn"], event)

    @contextmanager
    def setting(self, function, **variables):
        """Changes a function's environment for a while, which is quicker than two applies."""
        functions, name = self.client("lambda"), self.outputs["function_names"][function]
        before = functions.get_function_configuration(FunctionName=name)["Environment"]
        assert set(variables) <= set(before["Variables"]), "Terraform does not set these"
        changed = {"Variables": before["Variables"] | variables}
        functions.update_function_configuration(FunctionName=name, Environment=changed)
        try:
            yield
        finally:
            functions.update_function_configuration(FunctionName=name, Environment=before)

    def sweep(self):
        """Fires the schedule at a watchdog to which all waiting work looks overdue."""
        with self.setting("watchdog", WATCHDOG_IDLE_SECONDS="1"):
            # The work has to grow older than that second. A slow machine only makes it older.
            time.sleep(2)
            scheduled = {"source": "aws.events", "detail-type": "Scheduled Event", "detail": {}}
            self.fire("sweep", scheduled)

    @contextmanager
    def redelivering(self, queue, after_seconds):
        """Shortens a queue's wait, of minutes, before it hands out a failed message again."""
        sqs, url = self.client("sqs"), self.outputs["queue_urls"][queue]
        before = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["VisibilityTimeout"])
        sqs.set_queue_attributes(QueueUrl=url, Attributes={"VisibilityTimeout": str(after_seconds)})
        try:
            yield
        finally:
            sqs.set_queue_attributes(QueueUrl=url, Attributes=before["Attributes"])

    def launchers(self):
        """Who has called RunTask, once for each call."""
        return [each.credential[0] for each in self.requests if each.credential[3] == "ecs"]

    def logged(self, function, text):
        """Whether a function's log has a line that holds `text`."""
        pages = self.client("logs").get_paginator("filter_log_events")
        found = pages.paginate(logGroupName=f"/aws/lambda/{NAME}-{function}")
        return any(text in event["message"] for event in found.search("events"))

    def invoke(self, function, payload):
        answer = self.client("lambda").invoke(FunctionName=function, Payload=json.dumps(payload))
        result = answer["Payload"].read()
        assert "FunctionError" not in answer, f"{function} failed: {result}"
        return json.loads(result or "null")

    def messages_in(self, queue_url):
        counts = ["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"]
        found = self.client("sqs").get_queue_attributes(QueueUrl=queue_url, AttributeNames=counts)
        return sum(int(found["Attributes"][count]) for count in counts)

    def policy(self, caller):
        """The statements of the role of a function, or of a task definition's family."""
        if caller in self.outputs["function_names"].values():
            role = self.client("lambda").get_function_configuration(FunctionName=caller)["Role"]
        else:
            role = self.task_definition(caller)["taskRoleArn"]
        iam, role = self.client("iam"), role.rpartition("/")[2]
        names = iam.list_role_policies(RoleName=role)["PolicyNames"]
        policies = [iam.get_role_policy(RoleName=role, PolicyName=name) for name in names]
        return [each for policy in policies for each in policy["PolicyDocument"]["Statement"]]

    def task_definition(self, name):
        return self.client("ecs").describe_task_definition(taskDefinition=name)["taskDefinition"]

    def needs(self, requests):
        """The permissions that each caller needed for `requests`."""

        @cache
        def roles_of_task(name):
            task = self.task_definition(name)
            return [task[role] for role in ("taskRoleArn", "executionRoleArn") if task.get(role)]

        found = {}
        owners = {key: f"{NAME}-{name}" for name, (key, _) in self.issued_keys.items()}
        for request in requests:
            key = request.credential[0]
            caller = owners.get(key, key)
            found.setdefault(caller, set()).update(permissions.needs(request, roles_of_task))
        return found

    def denials(self, requests):
        """What AWS would have refused of `requests`."""
        refused = []
        for caller, needs in self.needs(requests).items():
            policy = self.policy(caller)
            lacking = sorted(need for need in needs if not permissions.allows(policy, need))
            refused += [f"{caller}: {need.action} {need.resource}" for need in lacking]
        return refused
