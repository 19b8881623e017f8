"""Adapts uvicorn's HTTP protocol: limits on a request's headers and arrival time, and no upgrades."""

import asyncio

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MAX_HEADER_BYTES = 64 * 1024
# A request must arrive within the timeout, which restarts whenever `MIN_BODY_BYTES` more have been received.
RECEIVE_TIMEOUT_S = 10
MIN_BODY_BYTES = 50_000
_CHUNK_BYTES = 8 * 1024
_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"


class BoundedProtocol(HttpToolsProtocol):
    """Limits a request's header size and arrival time, which uvicorn's httptools protocol does not."""

    _header_bytes = _body_bytes = 0
    _deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Accept the connection and start its receive timeout."""
        super().connection_made(transport)
        self._set_deadline()

    def connection_lost(self, exc: Exception | None) -> None:
        """Cancel the receive timeout and release the connection."""
        if self._deadline:
            self._deadline.cancel()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """Shut the connection down, and at once if a request's body is still arriving."""
        super().shutdown()
        if self.cycle and self.cycle.more_body and not self.cycle.response_started:
            self.transport.close()

    def data_received(self, data: bytes) -> None:
        """Parse `data` in chunks, and close the connection if the headers exceed `MAX_HEADER_BYTES`."""
        if len(data) > _CHUNK_BYTES:
            for start in range(0, len(data), _CHUNK_BYTES):
                if not self.transport.is_closing():
                    self.data_received(data[start : start + _CHUNK_BYTES])
            return
        self._header_bytes += len(data)
        self._parse(data)
        # A request that arrives in one chunk, as nearly all do, has reset both counts, and needs no timer.
        if self._header_bytes or self._body_bytes:
            if self._header_bytes > MAX_HEADER_BYTES:
                self.transport.write(_TOO_LARGE)
                self.transport.close()
            elif not self._deadline:
                self._set_deadline()

    def _parse(self, data: bytes) -> None:
        """Feed `data` to the HTTP parser, and respond with 400 if it is invalid.

        httptools skips the body after an Upgrade header, so parse again without that.
        """
        self._unset_keepalive_if_required()
        try:
            self.parser.feed_data(data)
        except httptools.HttpParserError:
            self.send_400_response("Invalid HTTP request received.")
        except httptools.HttpParserUpgrade as upgrade:
            if self._is_upgrade():
                version = self.parser.get_http_version().encode()
                lines = [b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, version)]
                lines += [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
                self.parser = httptools.HttpRequestParser(self)
                self._parse(b"\r\n".join([*lines, b"", data[upgrade.args[0] :]]))

    def _is_upgrade(self) -> bool:
        return self.parser.should_upgrade() and any(name == b"upgrade" for name, _ in self.headers)

    def on_headers_complete(self) -> None:
        """Start handling the request, unless it asks for a protocol upgrade."""
        if not self._is_upgrade():
            super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        """Count the bytes of `body` and pass it on."""
        self._header_bytes = 0
        self._body_bytes += len(body)
        super().on_body(body)

    def on_message_complete(self) -> None:
        """Reset the byte counts and the receive timeout and end the request, unless it is an upgrade."""
        if self._is_upgrade():
            return
        self._header_bytes = self._body_bytes = 0
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None
        super().on_message_complete()

    def _set_deadline(self) -> None:
        """Schedule `_close_if_slow` for `RECEIVE_TIMEOUT_S` from now."""
        self._deadline = self.loop.call_later(RECEIVE_TIMEOUT_S, self._close_if_slow, self._body_bytes)

    def _close_if_slow(self, body_bytes_before: int) -> None:
        """Renew the timeout if `MIN_BODY_BYTES` more have arrived, or else close the connection."""
        if self._body_bytes - body_bytes_before >= MIN_BODY_BYTES:
            self._set_deadline()
        else:
            self.transport.close()
