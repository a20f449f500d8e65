"""A loopback HTTP relay to one local server, which lets a test see each request on its way.

It serves as an endpoint and as an HTTP proxy. Whatever a request names, it goes to that one server.
"""

import http.client
import sys
import threading
from collections.abc import Callable
from contextlib import closing, contextmanager
from dataclasses import dataclass
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from local_aws import LOOPBACK, Endpoint

HOP_BY_HOP = {"connection", "expect", "keep-alive", "proxy-connection", "transfer-encoding"}


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict
    headers: Message
    body: bytes

    @property
    def credential(self):
        """The parts of the signature's scope: access key, date, region and service."""
        signed = self.headers.get("Authorization", "").partition("Credential=")[2]
        return (signed or self.query.get("X-Amz-Credential", "")).split("/")[:4]

    @property
    def is_delta_commit(self):
        return self.method == "PUT" and "/_delta_log/" in self.path


class Relay(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, upstream, replays_answers):
        super().__init__((LOOPBACK, 0), Handler)
        self.upstream = urlsplit(upstream.url).netloc
        self.endpoint = Endpoint(f"http://{LOOPBACK}:{self.server_port}")
        self.replays_answers, self.answers = replays_answers, {}
        # Each is called with a request before it is passed on. One that returns True drops it.
        self.watchers: list[Callable[[Request], bool | None]] = []

    @contextmanager
    def watching(self, watcher):
        self.watchers.append(watcher)
        try:
            yield
        finally:
            self.watchers.remove(watcher)

    def handle_error(self, request, client_address):
        # Tests kill clients in mid-request.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def pass_on(self):
        url = urlsplit(self.path)
        length = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(length)
        query = {name: values[0] for name, values in parse_qs(url.query, True).items()}
        request = Request(self.command, unquote(url.path), query, self.headers, body)
        verdicts = [watch(request) for watch in list(self.server.watchers)]
        if len(body) < length or any(verdicts):
            self.close_connection = True
            return
        call = self.headers.get("Amz-Sdk-Invocation-Id")
        answer, content = self.server.answers.get(call) or self.ask_upstream(url, body)
        if call and self.server.replays_answers and self.command != "GET" and answer.status < 300:
            self.server.answers[call] = answer, content
        self.send_response_only(answer.status)
        for name, value in answer.getheaders():
            if name.lower() not in HOP_BY_HOP:
                self.send_header(name, value)
        if answer.getheader("Content-Length") is None:
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def ask_upstream(self, url, body):
        # A proxied request names a host that does not exist. A direct one has signed its host.
        dropped = HOP_BY_HOP | ({"host"} if url.netloc else set())
        headers = {k: v for k, v in self.headers.items() if k.lower() not in dropped}
        target = url._replace(scheme="", netloc="").geturl()
        with closing(http.client.HTTPConnection(self.server.upstream, timeout=300)) as upstream:
            upstream.request(self.command, target, body, headers)
            answer = upstream.getresponse()
            return answer, answer.read()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = pass_on


@contextmanager
def relay_to(upstream, replays_answers=False):
    """With `replays_answers`, an SDK's retry of a call that succeeded gets that success again."""
    with Relay(upstream, replays_answers) as relay:
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        try:
            yield relay
        finally:
            relay.shutdown()
