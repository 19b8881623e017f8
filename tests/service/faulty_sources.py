"""The demo's simulated sources, with fault injection."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field

from windvane.demo.server import SimulatedSources


@dataclass
class StreamedResponse:
    """A response that ends when its chunks do, if ever, whatever its headers state."""

    status: int
    chunks: Iterable[bytes]
    headers: dict = field(default_factory=dict)


@dataclass
class EndlessHeaders:
    """A response that sends header bytes forever, too often for a read timeout."""

    opening: bytes = b"HTTP/1.1 200 OK\r\nServer: "

    def iter_chunks(self):
        yield self.opening
        while True:
            time.sleep(0.02)
            yield b"."


@dataclass
class Request:
    target: str
    byte_range: str
    sources: SimulatedSources

    def build_response(self, target=None):
        """Return a healthy source's response to this request, or to one for `target`."""
        return self.sources.build_response(target or self.target, self.byte_range)


class FaultySources(SimulatedSources):
    """Passes each request to `fault`, and sends the normal response if that returns None."""

    def __init__(self, airports, clock, tls=None):
        super().__init__(airports, clock)
        self.fault, self.ifs_mirrors = None, self.mirror_settings["ifs_mirrors"]
        self.requests = []
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
            self.url = self.url.replace("http:", "https:")

    def serve(self, exchange):
        request = Request(exchange.path, exchange.headers.get("Range", ""), self)
        self.requests.append(request)
        fault = self.fault
        response = (fault and fault(request)) or request.build_response()
        if isinstance(response, EndlessHeaders):
            exchange.wfile.writelines(response.iter_chunks())
        if not isinstance(response, StreamedResponse):
            exchange.send(response)
            return
        exchange.send_response_only(response.status)
        for name, value in {**response.headers, "Connection": "close"}.items():
            exchange.send_header(name, value)
        exchange.end_headers()
        for chunk in response.chunks:
            exchange.wfile.write(chunk)
