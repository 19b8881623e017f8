"""HTTP requests with size and time limits, whose errors name the cause and never a password."""

import math
import re
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from enum import Enum
from functools import partial
from importlib.metadata import version
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpcore
import httpx

from windvane.domain.errors import WindvaneError
from windvane.settings.loading import SettingsError

CONNECT_TIMEOUT_S = 10
READ_TIMEOUT_S = 60
# A download may take BASE_TIMEOUT_S, plus a second for each MIN_BYTES_PER_S bytes received.
BASE_TIMEOUT_S = 120
MIN_BYTES_PER_S = 20_000
MAX_REDIRECTS = 5

Params = Mapping[str, str | float | Sequence[str]]

_deadline_s: ContextVar[float] = ContextVar("deadline_s", default=math.inf)
"""The `time.monotonic` deadline of this thread's current request."""


class FailureKind(Enum):
    """In order of priority, when several mirrors fail differently."""

    BAD_RESPONSE = "broken"
    NOT_PUBLISHED = "not there yet"
    THROTTLED = "throttled"
    UNREACHABLE = "unreachable"


class SourceError(WindvaneError):
    def __init__(self, kind: FailureKind, message: str) -> None:
        super().__init__(message)
        self.kind = kind


class BadResponseError(SourceError):
    def __init__(self, message: str) -> None:
        super().__init__(FailureKind.BAD_RESPONSE, message)


_STATUS_ERRORS = {
    # NOMADS sends either status for a file that is not published yet.
    **dict.fromkeys((403, 404), (FailureKind.NOT_PUBLISHED, "{} does not have the file, or withholds it")),
    # NOMADS blocks a client with a redirect that has no location.
    **dict.fromkeys((302, 429), (FailureKind.THROTTLED, "{} says that it is asked too often")),
    407: (FailureKind.UNREACHABLE, "The proxy for {} wants a password"),
    416: (FailureKind.BAD_RESPONSE, "The file on {} is empty or too short"),
    **dict.fromkeys((502, 503, 504), (FailureKind.UNREACHABLE, "{} is out of service")),
}


class RateLimiter:
    """Keeps `interval_s` between requests, across threads."""

    def __init__(self, interval_s: float) -> None:
        self._interval_s = interval_s
        self._next_s = 0.0
        self._lock = threading.Lock()

    def wait(self) -> None:
        """Sleep until the minimum interval has elapsed since the previous call, from any thread."""
        with self._lock:
            time.sleep(max(0, self._next_s - time.monotonic()))
            self._next_s = time.monotonic() + self._interval_s


def open_client(*, trust_env: bool) -> httpx.Client:
    """Create an HTTP client. With `trust_env` it honours HTTPS_PROXY, NO_PROXY and SSL_CERT_FILE."""
    headers = {"User-Agent": f"windvane/{version('windvane')}"}
    timeout = httpx.Timeout(READ_TIMEOUT_S, connect=CONNECT_TIMEOUT_S)
    try:
        return httpx.Client(trust_env=trust_env, headers=headers, timeout=timeout)
    except OSError:
        raise SettingsError("SSL_CERT_FILE does not name a readable file of PEM certificates.") from None
    except (ValueError, ImportError, httpx.InvalidURL):
        raise SettingsError(
            "The proxy variables cannot be used: HTTPS_PROXY must look like http://proxy.example:3128, "
            "and NO_PROXY must list host names."
        ) from None


def get_host(url: str | httpx.URL) -> str:
    """Return the host and port, the only part of `url` that cannot hold a password or a key."""
    return httpx.URL(url).netloc.decode()


def download(
    http: httpx.Client,
    url: str,
    *,
    max_bytes: int,
    params: Params | None = None,
    error_statuses: Collection[int] = (),
) -> bytes:
    """Return the body of a successful response, or of one of `error_statuses`, which explains itself."""
    request = http.build_request("GET", url, params=params)
    with _send_following_redirects(http, request, error_statuses) as response:
        return _read_body(response, max_bytes)


def download_required(http: httpx.Client, url: str, *, max_bytes: int, **options: Any) -> bytes:
    """Download a resource that should always exist, so that 403 and 404 count as bad responses."""
    try:
        return download(http, url, max_bytes=max_bytes, **options)
    except SourceError as error:
        if error.kind is FailureKind.NOT_PUBLISHED:
            raise BadResponseError(str(error)) from None
        raise


def download_range(http: httpx.Client, url: str, first: int, last: int) -> bytes:
    """Download bytes `first` to `last`, inclusive; fewer only if the file ends sooner."""
    headers = {"Range": f"bytes={first}-{last}", "Accept-Encoding": "identity"}
    with _send_following_redirects(http, http.build_request("GET", url, headers=headers)) as response:
        content_range = response.headers.get("Content-Range", "")
        match = re.fullmatch(rf"bytes {first}-(\d{{1,15}})/(\d{{1,15}}|\*)", content_range)
        is_complete = match and (int(match[1]) == last or match[2] == str(int(match[1]) + 1))
        if response.status_code != 206 or not match or not is_complete:
            raise BadResponseError(f"{get_host(url)} did not send the byte range {first}-{last}.")
        body = _read_body(response, last - first + 1)
    if len(body) != int(match[1]) - first + 1:
        raise BadResponseError(f"The response of {get_host(url)} was cut short.")
    return body


def post(
    http: httpx.Client, url: str, content: bytes, headers: Mapping[str, str], *, timeout_s: float
) -> httpx.Response:
    """Send a POST and return the response, whatever its status. No redirect is followed, and no body read."""
    request = http.build_request("POST", url, content=content, headers=headers)
    with _set_deadline(timeout_s), _send(http, request) as response:
        return response


@contextmanager
def _send_following_redirects(
    http: httpx.Client, request: httpx.Request, error_statuses: Collection[int] = ()
) -> Iterator[httpx.Response]:
    """Yield the final, successful response. httpx would read the redirects' bodies without limit."""
    with _set_deadline(BASE_TIMEOUT_S):
        for _ in range(MAX_REDIRECTS + 1):
            with _send(http, request) as response:
                if response.next_request is None:
                    if not response.is_success and response.status_code not in error_statuses:
                        raise _make_status_error(response)
                    yield response
                    return
                request = response.next_request
    raise BadResponseError(f"{get_host(request.url)} redirects without end.")


@contextmanager
def _send(http: httpx.Client, request: httpx.Request) -> Iterator[httpx.Response]:
    """Yield the streamed response to `request` under the deadline, raising `SourceError` on failure."""
    request.extensions["trace"] = _apply_deadline_to_reads
    remaining_s = max(_get_remaining_s(), 0.001)
    request.extensions["timeout"] = httpx.Timeout(
        min(READ_TIMEOUT_S, remaining_s), connect=min(CONNECT_TIMEOUT_S, remaining_s), read=READ_TIMEOUT_S
    ).as_dict()
    try:
        with closing(http.send(request, stream=True)) as response:
            yield response
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise _make_transport_error(error, http, request.url) from None


def _read_body(response: httpx.Response, max_bytes: int) -> bytes:
    """Read at most `max_bytes` of the body or raise, and extend the deadline for each chunk received."""
    body = bytearray()
    for chunk in response.iter_bytes():
        body += chunk
        if len(body) > max_bytes:
            raise BadResponseError(f"{get_host(response.url)} sent a body longer than {max_bytes:,} bytes.")
        _deadline_s.set(_deadline_s.get() + len(chunk) / MIN_BYTES_PER_S)
    return bytes(body)


@contextmanager
def _set_deadline(timeout_s: float) -> Iterator[None]:
    """Set the deadline of the requests in the block to `timeout_s` from now."""
    token = _deadline_s.set(time.monotonic() + timeout_s)
    try:
        yield
    finally:
        _deadline_s.reset(token)


def _get_remaining_s() -> float:
    """Return the seconds until the current request's deadline."""
    return _deadline_s.get() - time.monotonic()


def _apply_deadline_to_reads(event: str, details: Mapping[str, Any]) -> None:
    """Make each new connection's reads end by the deadline; this is httpx's trace callback.

    httpx times each read separately, so an occasional byte would keep a connection open indefinitely.
    """
    if event.endswith(("connect_tcp.complete", "start_tls.complete")):
        stream = details["return_value"]
        stream.read = partial(_read_with_deadline, stream.read)


def _read_with_deadline(
    read: Callable[[int, float], bytes], max_bytes: int, timeout: float | None = None
) -> bytes:
    """Call `read` with a timeout that ends by the deadline, or raise `ReadTimeout` if that has passed."""
    if (remaining_s := _get_remaining_s()) <= 0:
        raise httpcore.ReadTimeout
    return read(max_bytes, min(remaining_s, timeout or READ_TIMEOUT_S))


def _make_status_error(response: httpx.Response) -> SourceError:
    """Return the `SourceError` that describes the HTTP status of `response`."""
    host, status = get_host(response.url), response.status_code
    if status not in _STATUS_ERRORS:
        return BadResponseError(f"{host} answered with HTTP {status}.")
    kind, message = _STATUS_ERRORS[status]
    return SourceError(kind, f"{message.format(host)} (HTTP {status}).")


def _make_transport_error(error: Exception, http: httpx.Client, url: httpx.URL) -> SourceError:
    """Return the `SourceError` that explains a TLS, proxy, connection, timeout or protocol `error`."""
    host, detail = get_host(url), str(error).rstrip(".") or type(error).__name__
    if "CERTIFICATE_VERIFY_FAILED" in detail:
        cause = (
            f"The certificate of {host} is not trusted: check this machine's clock and, "
            "behind a proxy that inspects TLS, set SSL_CERT_FILE to its CA certificate"
        )
    elif isinstance(error, httpx.ProxyError):
        cause = f"The proxy refuses to connect to {host}: {detail}"
    elif isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        is_proxied = http.trust_env and getproxies().keys() & {url.scheme, "all"} and not proxy_bypass(host)
        cause = f"Cannot connect to {'the proxy for ' if is_proxied else ''}{host}: {detail}"
    elif isinstance(error, httpx.TimeoutException):
        cause = f"{host} does not answer in time, or sends too slowly"
    else:
        return BadResponseError(f"The response of {host} was cut short or garbled.")
    return SourceError(FailureKind.UNREACHABLE, f"{cause}.")
