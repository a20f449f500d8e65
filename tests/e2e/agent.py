"""An org's agent, which knows only the HTTP API and the key at which to drop a ZIP."""

import hashlib
import json
import urllib.error
import urllib.request
import uuid
import zipfile

from local_aws import http
from stack import DEADLINE_SECONDS, PIPELINE, eventually


def exchange(method, url, headers, body=None):
    """The status, and the body, parsed where it is JSON."""
    request = urllib.request.Request(url, body, headers, method=method)
    try:
        answer = http.open(request, timeout=DEADLINE_SECONDS)
    except urllib.error.HTTPError as refusal:
        answer = refusal
    with answer:
        content = answer.read()
        is_json = answer.headers.get_content_type().endswith(("/json", "+json"))
        return answer.status, json.loads(content) if is_json else content


class Agent:
    def __init__(self, stack, org, secret):
        self.stack, self.org, self.url = stack, org, stack.intake_url
        self.identity = {"X-Api-Key": org, "X-Api-Secret": secret, "X-Pipeline": PIPELINE}

    def headers(self, tick):
        with zipfile.ZipFile(tick) as archive:
            manifest = json.loads(archive.read("_manifest.json"))
        return self.identity | {
            "X-Tick-Id": tick.stem,
            "X-Project-Id": manifest.get("project_id", str(uuid.UUID(int=1, version=4))),
            "X-Mode": manifest["mode"],
            "X-Dt": manifest.get("dt", tick.stem[:8]),
            "Content-Type": "application/zip",
        }

    def post(self, tick):
        return exchange("POST", f"{self.url}/v1/ingest", self.headers(tick), tick.read_bytes())

    def upload(self, tick):
        """Sends a tick by presigned PUT."""
        body = tick.read_bytes()
        size = {"X-Zip-Size": str(len(body)), "X-Zip-Sha256": hashlib.sha256(body).hexdigest()}
        status, grant = exchange("POST", f"{self.url}/v1/uploads", self.headers(tick) | size, b"")
        assert status == 200, grant
        status, answer = exchange(grant["method"], grant["url"], grant["headers"], body)
        assert status == 200, answer

    def drop(self, tick, name=None):
        key = self.stack.key(self.org, f"incoming/{name or tick.name}")
        self.stack.client("s3").put_object(
            Bucket=self.stack.bucket, Key=key, Body=tick.read_bytes()
        )

    def look_up(self, tick):
        return exchange("GET", f"{self.url}/v1/ticks/{tick.stem}", self.identity)

    def wait_for(self, tick, wanted="done"):
        """The tick's status, once it is `wanted`. Any other ending fails at once."""

        def arrived():
            code, found = self.look_up(tick)
            assert code in (200, 404), found
            if code == 200 and found["status"] in (wanted, "done", "rejected", "failed"):
                assert found["status"] == wanted, found
                return found
            return None

        return eventually(arrived, f"{tick.stem} of {self.org} to be {wanted}")
