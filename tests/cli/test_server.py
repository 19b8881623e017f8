import socket
import time
from contextlib import suppress
from threading import Thread

import httpx
import pytest
import uvicorn

from windvane.cli import http_protocol


async def count_body(scope, receive, send):
    size, message = 0, {"more_body": True}
    while message.get("more_body"):
        message = await receive()
        size += len(message.get("body", b""))
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": str(size).encode()})


@pytest.fixture(scope="module")
def address():
    config = uvicorn.Config(
        count_body, http=http_protocol.BoundedProtocol, lifespan="off", log_config=None, timeout_keep_alive=1
    )
    with socket.create_server(("127.0.0.1", 0)) as listening:
        running = uvicorn.Server(config)
        (thread := Thread(target=running.run, args=[[listening]])).start()
        yield listening.getsockname()
        running.should_exit = True
        thread.join()


def test_header_limit_applies_per_request_and_not_to_body(address):
    with httpx.Client(base_url="http://{}:{}".format(*address), trust_env=False) as web:
        for _ in range(3):
            assert web.post("/", headers={"Cookie": "a" * 50_000}, content=bytes(2_000_000)).text == "2000000"
        assert web.get("/", headers={"Cookie": "a" * 80_000}).status_code == 431


@pytest.mark.parametrize(
    ("prefix", "filler"),
    [
        (b"GET /", b"a"),
        (b"GET / HTTP/1.1\r\nCookie: ", b"a"),
        (b"GET / HTTP/1.1\r\n", b"A: b\r\n"),
        (b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n", b"A: b\r\n"),
    ],
)
def test_oversized_headers_are_rejected_before_fully_sent(address, prefix, filler):
    with socket.create_connection(address, timeout=30) as client, pytest.raises(ConnectionError):
        client.sendall(prefix + filler * (40_000_000 // len(filler)))


@pytest.mark.parametrize(
    ("prefix", "repeated"),
    [
        (b"", b""),
        (b"GET / HTTP/1.1\r\nCookie: ", b"a"),
        (b"GET / HTTP/1.1\r\n\r\nGET / HT", b""),
        (b"POST / HTTP/1.1\r\nContent-Length: 9999\r\n\r\n", b"a"),
    ],
)
def test_incomplete_request_times_out(address, monkeypatch, prefix, repeated):
    monkeypatch.setattr(http_protocol, "RECEIVE_TIMEOUT_S", 0.1)
    started = time.monotonic()
    with socket.create_connection(address, timeout=0.02) as client, suppress(ConnectionError):
        client.sendall(prefix)
        while time.monotonic() < started + 30:
            with suppress(TimeoutError):
                client.sendall(repeated)
                if not client.recv(1000):
                    break
    assert time.monotonic() < started + 30


@pytest.mark.parametrize("content", [b"a" * 20, bytes(200_000), [b"a" * 10, b"b" * 10]], ids=len)
def test_upgrade_header_is_ignored(address, content):
    headers = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    size = len(content) if isinstance(content, bytes) else 20
    with httpx.Client(base_url="http://{}:{}".format(*address), headers=headers, trust_env=False) as web:
        assert [web.post("/", content=content).text, web.get("/").text] == [str(size), "0"]
