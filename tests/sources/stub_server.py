"""A loopback server whose responses come from one function."""

import json
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import parse_qs, urlsplit


@dataclass
class Request:
    method: str
    base: str
    path: str
    query: dict
    headers: Message
    body: bytes


@dataclass
class Response:
    body: bytes | str | list | dict = b""
    status: int = 200
    is_truncated: bool = False
    """Only half of the Content-Length is sent."""
    headers: dict = field(default_factory=dict)


@contextmanager
def run_stub_server(respond):
    """Serve `respond(request)`, and yield the base URL and the list of requests received so far."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            requests.append(
                request := Request(self.command, base, url.path, parse_qs(url.query), self.headers, body)
            )
            response = respond(request)
            body = json.dumps(response.body) if isinstance(response.body, list | dict) else response.body
            body = body.encode() if isinstance(body, str) else body
            with suppress(ConnectionError):
                self.send_response(response.status)
                for name, value in {"Content-Length": str(len(body)), **response.headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                if self.command != "HEAD":
                    self.wfile.write(body[: len(body) // 2] if response.is_truncated else body)

        do_POST = do_HEAD = do_GET  # noqa: N815

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        base = f"http://127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield base, requests
        finally:
            server.shutdown()
