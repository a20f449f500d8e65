"""A deployment with a collector that is down at first, and its weekly check."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stack import NAME, PIPELINE, eventually


class Collecting(BaseHTTPRequestHandler):
    def do_POST(self):
        event = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        is_up = self.server.is_up
        if is_up:
            self.server.events.append(event)
        self.send_response(201 if is_up else 503)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def collector():
    with ThreadingHTTPServer(("127.0.0.1", 0), Collecting) as server:
        server.is_up, server.events = False, []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def variables(collector):
    return {"openlineage_url": f"http://127.0.0.1:{collector.server_port}"}


def keys(stack, prefix):
    found = stack.client("s3").list_objects_v2(Bucket=stack.bucket, Prefix=prefix)
    return [each["Key"] for each in found.get("Contents", [])]


def test_the_watchdog_posts_what_the_collector_missed(cloud, agent, ticks, collector):
    stack = cloud.stack
    assert agent.post(ticks[0])[0] == 202
    agent.wait_for(ticks[0])
    cloud.settle()
    assert collector.events == []

    collector.is_up = True

    def swept():
        stack.fire(
            "sweep", {"source": "aws.events", "detail-type": "Scheduled Event", "detail": {}}
        )
        return not keys(stack, "lake/_outbox/")

    eventually(swept, "the outbox to empty")
    s3 = stack.client("s3")
    files = keys(stack, stack.key(agent.org, "control/openlineage/"))
    texts = [s3.get_object(Bucket=stack.bucket, Key=key)["Body"].read() for key in files]
    assert collector.events == [json.loads(line) for text in texts for line in text.splitlines()]
    gold = {"namespace": f"s3://{stack.bucket}", "name": stack.key(agent.org, "gold/fato_receita")}
    assert [gold] in [event["outputs"] for event in collector.events]


def test_the_scheduled_task_finds_a_foreign_commit_and_logs_what_raises_the_alarm(
    cloud, agent, ticks
):
    stack = cloud.stack
    assert agent.post(ticks[0])[0] == 202
    agent.wait_for(ticks[0])
    cloud.settle()
    (target,) = stack.client("events").list_targets_by_rule(Rule=f"{NAME}-lineage-check")["Targets"]
    task = stack.task_definition(target["EcsParameters"]["TaskDefinitionArn"])
    command, environment = cloud.fargate.command(task, {})

    def check():
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)

    # Other tests' orgs share the lake, and may lack a table.
    own = f"{agent.org}/{PIPELINE}: "
    (only,) = [line for line in check().stdout.splitlines() if line.startswith(own)]
    assert only.startswith(f"{own}checked")

    key = stack.key(agent.org, f"silver/hoteis/_delta_log/{1:020}.json")
    stack.client("s3").put_object(Bucket=stack.bucket, Key=key, Body=b'{"commitInfo": {}}')
    failed = check()
    stack.client("s3").delete_object(Bucket=stack.bucket, Key=key)
    assert failed.returncode == 1
    assert f"{own}silver.hoteis has a commit that ticklake did not make" in failed.stdout

    group = task["containerDefinitions"][0]["logConfiguration"]["options"]["awslogs-group"]
    (found,) = stack.client("logs").describe_metric_filters(logGroupName=group)["metricFilters"]
    assert any(term.strip('?"') in failed.stderr for term in found["filterPattern"].split())
    (metric,) = found["metricTransformations"]
    alarms = stack.client("cloudwatch").describe_alarms()["MetricAlarms"]
    watched = {(alarm["Namespace"], alarm["MetricName"]) for alarm in alarms}
    assert (metric["metricNamespace"], metric["metricName"]) in watched
