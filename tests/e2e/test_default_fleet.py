"""The lake's secret, scheduled extracts, notifications and Delta Sharing, on small pipelines."""

import http.client
import io
import json
import subprocess
import threading
import zipfile
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pyarrow
import pyarrow.parquet
import pytest

from agent import exchange
from lakes import Tables
from local_aws import LOOPBACK, free_port
from permissions import Need
from stack import DEADLINE_SECONDS, NAME

ID = {"name": "id", "type": "long"}
GOLD = {"table_name": "ids", "sources": [{"origem": "a", "sql": "select id from silver.guests"}]}


class Pipeline:
    """One org's own pipeline, whose only table is `guests`."""

    def __init__(self, stack, agent, folder):
        self.stack, self.agent, self.folder = stack, agent, folder
        self.name = agent.identity["X-Pipeline"] = f"of-{agent.org}"

    def deploy(self, files=None, **contract):
        guests = {"contracts/guests.yml": {"table_name": "guests", **contract}}
        for name, content in (guests | (files or {})).items():
            path = self.folder / "definition" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(content))
        self.stack.ticklake("deploy", self.folder / "definition", "--pipeline", self.name)

    def load(self, status, **columns):
        tick, content = self.folder / "20260101T000000__one.zip", io.BytesIO()
        pyarrow.parquet.write_table(pyarrow.table(columns), content)
        with zipfile.ZipFile(tick, "w") as archive:
            archive.writestr("_manifest.json", '{"mode": "delta"}')
            archive.writestr("guests.parquet", content.getvalue())
        assert self.agent.post(tick)[0] == 202
        self.agent.wait_for(tick, status)

    def store_secret(self, value):
        """One that `definition_secret_arns` covers."""
        secrets = self.stack.client("secretsmanager")
        return secrets.create_secret(Name=f"{NAME}/{self.name}", SecretString=value)["ARN"]


@pytest.fixture
def pipeline(cloud, agent, tmp_path):
    return Pipeline(cloud.stack, agent, tmp_path)


class Webhook(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def webhook():
    with ThreadingHTTPServer((LOOPBACK, 0), Webhook) as server:
        server.posts = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def target_of(stack, rule):
    (target,) = stack.client("events").list_targets_by_rule(Rule=f"{NAME}-{rule}")["Targets"]
    return target


def redirect_of(url):
    """Where a URL redirects, without going there."""
    parts = urlsplit(url)
    with closing(http.client.HTTPConnection(parts.netloc, timeout=DEADLINE_SECONDS)) as server:
        server.request("GET", parts._replace(scheme="", netloc="").geturl())
        answer = server.getresponse()
        assert answer.status in (302, 303, 307), answer.read()
        return answer.getheader("Location")


def test_a_hashed_column_has_its_secret_in_secrets_manager_and_not_in_the_bucket(cloud, pipeline):
    stack, arn = cloud.stack, cloud.stack.outputs["lake_secret_arn"]
    pipeline.deploy(schema=[ID, {"name": "email", "type": "string", "protect": "hash"}])
    pipeline.load("done", id=[1], email=["ana@example.com"])
    cloud.settle()

    scope = f"{pipeline.agent.org}/{pipeline.name}"
    tables = Tables(f"{stack.outputs['lake']}/{scope}", stack.emulator.variables())
    (email,) = tables.read("silver/guests")["email"].to_pylist()
    assert email.startswith("tlh_")
    assert (
        Need("secretsmanager:GetSecretValue", arn) in stack.needs(stack.requests)[f"{NAME}-bronze"]
    )

    secret = stack.client("secretsmanager").get_secret_value(SecretId=arn)["SecretString"]
    s3 = stack.client("s3")

    def record(name):
        return s3.get_object(Bucket=stack.bucket, Key=f"{stack.prefix}/{name}")["Body"].read()

    assert json.loads(record("_secret_location.json")) == {"format": 1, "secret_id": arn}
    assert secret.encode() not in record("_secret_check.json")
    files = s3.list_object_versions(Bucket=stack.bucket, Prefix=f"{stack.prefix}/_secrets/")
    assert not files.get("Versions")
    written = [request.body for request in stack.requests if request.credential[3] == "s3"]
    assert not any(secret.encode() in body for body in written)
    assert secret not in (stack.terraform.directory / "terraform.tfstate").read_text()


def test_the_scheduled_payload_tells_a_webhook_of_trouble_once(cloud, pipeline, webhook):
    hook = pipeline.store_secret(f"http://{LOOPBACK}:{webhook.server_port}/")
    rule = {"name": "small", "check": "id < 100", "on_fail": "reject"}
    pipeline.deploy({"pipeline.yml": {"notify": [{"webhook": {"secret": hook}}]}}, quality=[rule])
    pipeline.load("rejected", id=[100])
    cloud.settle()

    target = target_of(cloud.stack, "notify")
    answers = [cloud.stack.invoke(target["Arn"], json.loads(target["Input"])) for _ in range(2)]
    assert answers == [{"posted": 1, "waiting": 0}, {"posted": 0, "waiting": 0}]
    (post,) = webhook.posts
    assert (post["org"], post["pipeline"]) == (pipeline.agent.org, pipeline.name)
    assert post["healthy"] is False


def test_the_scheduled_extract_reads_a_password_and_ends_as_its_alarm_allows(cloud, pipeline):
    stack, password = cloud.stack, pipeline.store_secret("not-a-password")
    closed = f"postgres://reader@{LOOPBACK}:{free_port()}/hotel"
    database = {"url": closed, "password": {"secret": password}, "every_minutes": 15}
    register = {f"orgs/{pipeline.agent.org}/pipeline.yml": {"databases": [database]}}
    pipeline.deploy(register, primary_key=["id"], source={"table": "guests"})

    task = stack.task_definition(target_of(stack, "extract")["EcsParameters"]["TaskDefinitionArn"])
    command, environment = cloud.fargate.command(task, {})
    done = subprocess.run(
        command, env=environment, capture_output=True, timeout=DEADLINE_SECONDS, check=False
    )
    assert (done.returncode, b"could not be extracted" in done.stderr) == (0, True), done.stderr
    needs = stack.needs(stack.requests)[f"{NAME}-extract"]
    assert Need("secretsmanager:GetSecretValue", password) in needs


def test_a_share_lists_its_tables_and_its_links_redirect_to_s3(cloud, pipeline, tmp_path):
    stack, org = cloud.stack, pipeline.agent.org
    url, profile = stack.function_url("sharing_url"), tmp_path / "profile.share"
    pipeline.deploy({"gold/ids.yml": GOLD})
    pipeline.load("done", id=[7])
    stack.ticklake("share", "--org", org, "--pipeline", pipeline.name, "--url", url, "-o", profile)
    given = json.loads(profile.read_text())
    assert given["endpoint"] == f"{url}/delta-sharing"
    bearer = {"Authorization": f"Bearer {given['bearerToken']}"}

    assert exchange("GET", f"{given['endpoint']}/shares", {})[0] == 401
    tables = f"{given['endpoint']}/shares/{org}/schemas/gold/tables"
    status, listed = exchange("GET", tables, bearer)
    assert status == 200, listed
    assert [table["name"] for table in listed["items"]] == ["ids"]

    as_json = bearer | {"Content-Type": "application/json"}
    status, lines = exchange("POST", f"{tables}/ids/query", as_json, b"{}")
    assert status == 200, lines
    actions = [json.loads(line) for line in lines.splitlines()]
    (link,) = [action["file"]["url"] for action in actions if "file" in action]
    # The link may name the host that AWS would give the function, which is not the emulator.
    presigned = redirect_of(f"{given['endpoint']}{link.partition('/delta-sharing')[2]}")
    assert presigned.startswith(f"{stack.relay.endpoint.url}/")
    assert "X-Amz-Signature=" in presigned
    status, content = exchange("GET", presigned, {})
    assert status == 200, content
    assert pyarrow.parquet.read_table(io.BytesIO(content))["id"].to_pylist() == [7]
