import itertools
import ssl
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from tests.ports import find_free_port
from tests.service.faulty_sources import EndlessHeaders, FaultySources, StreamedResponse
from tests.sources import stub_server as scripted
from windvane.demo.server import Response
from windvane.domain.airport_directory import find_airport
from windvane.domain.times import utc_now
from windvane.settings.loading import SettingsError
from windvane.sources import http as downloads
from windvane.sources.http import (
    FailureKind,
    RateLimiter,
    SourceError,
    download,
    download_range,
    open_client,
    post,
)


@pytest.fixture
def server():
    with FaultySources([find_airport("LPMA")], utc_now) as sources:
        yield sources


@pytest.fixture(scope="module")
def http():
    with open_client(trust_env=False) as client:
        yield client


def get_download_failure(http, url):
    with pytest.raises(SourceError) as raised:
        download(http, url.replace("://", "://user:secret@") + "/secret?key=secret", max_bytes=1000)
    assert "secret" not in str(raised.value)
    return raised.value.kind, str(raised.value)


def iter_slow_chunks():
    while True:
        time.sleep(0.02)
        yield b"."


@pytest.mark.parametrize(
    ("response", "kind", "expected_text"),
    [
        (Response(404), FailureKind.NOT_PUBLISHED, "404"),
        (Response(403), FailureKind.NOT_PUBLISHED, "403"),
        (Response(302, b"Over Rate Limit"), FailureKind.THROTTLED, "too often"),
        (Response(429), FailureKind.THROTTLED, "too often"),
        (Response(503), FailureKind.UNREACHABLE, "out of service"),
        (Response(500), FailureKind.BAD_RESPONSE, "500"),
        (Response(301, headers={"Location": "/again"}), FailureKind.BAD_RESPONSE, "redirects without end"),
        (Response(200, b"not gzip", {"Content-Encoding": "gzip"}), FailureKind.BAD_RESPONSE, "garbled"),
        (StreamedResponse(200, [b"half"], {"Content-Length": "8"}), FailureKind.BAD_RESPONSE, "cut short"),
        (
            StreamedResponse(200, itertools.repeat(b"x" * 100)),
            FailureKind.BAD_RESPONSE,
            "longer than 1,000 bytes",
        ),
        (StreamedResponse(200, iter_slow_chunks()), FailureKind.UNREACHABLE, "too slowly"),
        (EndlessHeaders(), FailureKind.UNREACHABLE, "too slowly"),
        (
            EndlessHeaders(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1;"),
            FailureKind.UNREACHABLE,
            "too slowly",
        ),
    ],
)
def test_failure_is_classified_without_the_password(server, http, monkeypatch, response, kind, expected_text):
    monkeypatch.setattr(downloads, "BASE_TIMEOUT_S", 0.3)
    server.fault = lambda request: response
    actual_kind, message = get_download_failure(http, server.url)
    assert actual_kind is kind
    assert expected_text in message


def test_redirect_is_followed_without_reading_its_body(server, http):
    moved = StreamedResponse(302, itertools.repeat(b"x" * 100), {"Location": "/new"})
    server.fault = lambda request: Response(200, b"here") if request.target == "/new" else moved
    assert download(http, server.url, max_bytes=10) == b"here"


def test_deadline_applies_to_reused_connections_and_across_redirects(server, http, monkeypatch):
    assert download(http, f"{server.url}/runways.csv", max_bytes=10_000)
    monkeypatch.setattr(downloads, "BASE_TIMEOUT_S", 0.3)
    for fault in (
        lambda _: EndlessHeaders(),
        lambda _: time.sleep(0.1) or Response(301, headers={"Location": "/again"}),
    ):
        server.fault = fault
        assert "in time" in get_download_failure(http, server.url)[1]


def test_received_bytes_extend_the_deadline(server, http, monkeypatch):
    monkeypatch.setattr(downloads, "BASE_TIMEOUT_S", 1)
    server.fault = lambda _: StreamedResponse(
        200, (time.sleep(pause_s) or bytes(500_000) for pause_s in (0, 1.1))
    )
    assert len(download(http, server.url, max_bytes=10**6)) == 10**6


def test_post_returns_any_status_follows_no_redirect_and_times_out(http):
    def handle_request(request):
        time.sleep(request.path == "/slow")
        return scripted.Response(status=307, headers={"Location": "/new"})

    with scripted.run_stub_server(handle_request) as (url, requests):
        assert post(http, url, b"{}", {"webhook-id": "1"}, timeout_s=30).status_code == 307
        assert [(r.method, r.body, r.headers["webhook-id"]) for r in requests] == [("POST", b"{}", "1")]
        with pytest.raises(SourceError, match="in time"):
            post(http, f"{url}/slow", b"{}", {}, timeout_s=0.1)


def test_no_content_response_is_empty(server, http):
    assert download(http, f"{server.url}/feed/metar", params={"ids": "ZZZZ"}, max_bytes=10) == b""


def test_unresponsive_server_times_out(server, monkeypatch):
    monkeypatch.setattr(downloads, "READ_TIMEOUT_S", 0.1)
    server.fault = lambda request: time.sleep(1) or Response(200)
    with open_client(trust_env=False) as http:
        assert "does not answer in time" in get_download_failure(http, server.url)[1]


@pytest.mark.parametrize(
    ("status", "sent", "body", "is_accepted"),
    [
        (206, "bytes 4-7/20", b"4567", True),
        (206, "bytes 4-5/6", b"45", True),
        (206, "bytes 4-5/20", b"45", False),
        (206, "bytes 0-3/20", b"0123", False),
        (206, "bytes 4-7/20", b"45", False),
        (200, "", b"0123", False),
    ],
)
def test_only_the_requested_range_is_accepted(server, http, status, sent, body, is_accepted):
    server.fault = lambda request: Response(status, body, {"Content-Range": sent})
    if is_accepted:
        assert download_range(http, server.url, 4, 7) == body
    else:
        with pytest.raises(SourceError, match=r"byte range|cut short"):
            download_range(http, server.url, 4, 7)


def test_proxy_is_used_unless_the_host_is_exempt(server, monkeypatch):
    closed_url = f"http://127.0.0.1:{find_free_port()}"
    server.fault = lambda request: Response(200, request.target.encode())
    monkeypatch.setenv("HTTP_PROXY", server.url)
    with open_client(trust_env=True) as http:
        assert download(http, f"{closed_url}/file", max_bytes=100) == f"{closed_url}/file".encode()
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with open_client(trust_env=True) as http:
        assert get_download_failure(http, closed_url)[1].startswith("Cannot connect to 127.0.0.1")


def test_unreachable_or_refusing_proxy_is_reported(server, monkeypatch):
    closed_address = f"127.0.0.1:{find_free_port()}"
    for proxy, expected_text in [
        (closed_address, "Cannot connect to the proxy"),
        (server.url[7:], "The proxy refuses"),
    ]:
        monkeypatch.setenv("HTTPS_PROXY", f"http://user:secret@{proxy}")
        with open_client(trust_env=True) as http:
            kind, message = get_download_failure(http, f"https://{closed_address}")
        assert kind is FailureKind.UNREACHABLE
        assert expected_text in message


def test_certificate_is_trusted_only_through_ssl_cert_file(monkeypatch, tmp_path):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with FaultySources([find_airport("LPMA")], utc_now, tls=context) as server:
        with open_client(trust_env=True) as http:
            assert "set SSL_CERT_FILE" in get_download_failure(http, server.url)[1]
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        with open_client(trust_env=True) as http:
            assert b"LPMA" in download(http, f"{server.url}/runways.csv", max_bytes=10_000)
            monkeypatch.setattr(downloads, "BASE_TIMEOUT_S", 0.3)
            server.fault = lambda request: EndlessHeaders()
            assert "too slowly" in get_download_failure(http, server.url)[1]


@pytest.mark.parametrize(
    ("variable", "value"), [("SSL_CERT_FILE", "missing.pem"), ("HTTPS_PROXY", "htp://user:secret@127.0.0.1")]
)
def test_invalid_environment_variable_is_reported(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(SettingsError, match=variable) as raised:
        open_client(trust_env=True)
    assert "secret" not in str(raised.value)


def test_rate_limit_holds_across_threads():
    rate_limiter, started_s = RateLimiter(0.02), time.monotonic()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: rate_limiter.wait(), range(6)))
    assert time.monotonic() - started_s >= 5 * 0.02
