"""Serves a directory as just enough of S3 for a lake, and counts the requests."""

import re
from collections import Counter
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

PAGE = 1000


class Server(ThreadingHTTPServer):
    """Each folder of `root` is a bucket."""

    request_queue_size = 128

    def __init__(self, root: Path) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.root = root
        self.requests: Counter[str] = Counter()


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def target(self) -> Path:
        return self.server.root / unquote(urlsplit(self.path).path).lstrip("/")

    def body(self) -> bytes:
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def answer(self, kind: str, status: int, body: bytes = b"", span: str = "") -> None:
        self.server.requests[kind] += 1
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Last-Modified", formatdate(usegmt=True))
        self.send_header("ETag", '"0"')
        if span:
            self.send_header("Content-Range", span)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def do_GET(self) -> None:
        query = dict(parse_qsl(urlsplit(self.path).query))
        if "list-type" in query:
            self.answer("LIST", 200, self.listing(query).encode())
        elif not self.target().is_file():
            self.answer("GET", 404)
        elif span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            whole, start, end = self.target().read_bytes(), int(span[1]), int(span[2])
            self.answer("GET", 206, whole[start : end + 1], f"bytes {start}-{end}/{len(whole)}")
        else:
            self.answer("GET", 200, self.target().read_bytes())

    def do_HEAD(self) -> None:
        self.do_GET()

    def do_PUT(self) -> None:
        content, path = self.body(), self.target()
        if "If-None-Match" in self.headers and path.exists():
            self.answer("PUT", 412)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        self.answer("PUT", 200)

    def do_POST(self) -> None:
        keys = re.findall(r"<Key>(.*?)</Key>", self.body().decode())
        for key in keys:
            (self.target() / key).unlink(missing_ok=True)
        deleted = "".join(f"<Deleted><Key>{key}</Key></Deleted>" for key in keys)
        self.answer("DELETE", 200, f"<DeleteResult>{deleted}</DeleteResult>".encode())

    def listing(self, query: dict[str, str]) -> str:
        bucket, after = self.target(), query.get("continuation-token", query.get("start-after", ""))
        files = (path for path in (bucket / query.get("prefix", "")).rglob("*") if path.is_file())
        keys = sorted(key for path in files if (key := str(path.relative_to(bucket))) > after)
        parts = [
            f"<Contents><Key>{key}</Key><Size>{(bucket / key).stat().st_size}</Size>"
            "<LastModified>2026-01-01T00:00:00Z</LastModified></Contents>"
            for key in keys[:PAGE]
        ]
        if len(keys) > PAGE:
            parts.append(f"<NextContinuationToken>{keys[PAGE - 1]}</NextContinuationToken>")
        return f"<ListBucketResult>{''.join(parts)}</ListBucketResult>"

    def log_message(self, format: str, *args: object) -> None:
        pass
