"""The FastAPI application and its middleware: path prefix, CORS and API key authentication."""

import base64
import hashlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from importlib.metadata import version

from fastapi import FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi_offline import FastAPIOffline
from prometheus_client import CollectorRegistry, ProcessCollector
from pydantic import SecretStr
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from windvane.api.queries import ForecastQueries
from windvane.api.response_cache import ResponseCache
from windvane.api.responses import (
    NO_API_KEY,
    build_problem_response,
    describe_problems,
    register_error_handlers,
)
from windvane.api.routes import alerts, flights, forecast, metrics, status
from windvane.briefing.schemas import ProblemError
from windvane.domain.times import Clock
from windvane.settings.loading import LiveSettings
from windvane.storage.health import DatabaseHealth
from windvane.storage.reader import StorageReader

PUBLIC_PATHS = ("/healthz", "/readyz")
DESCRIPTION = """Hourly wind at an airport's own anemometer, with calibrated probabilities.

Every wind is the 10-minute mean that a METAR at that time would report. Times are UTC, and what is not
known is null. Windvane is advisory: it never replaces a TAF or the tower's wind.

This service is based on data and products of the European Centre for Medium-Range Weather Forecasts (ECMWF),
[www.ecmwf.int](https://www.ecmwf.int), published under
[CC BY 4.0](https://creativecommons.org/licenses/by/4.0/). The data have been changed. ECMWF accepts no
liability for any error or omission in them, for their availability, or for any loss from their use.
Any further weather models come from [Open-Meteo.com](https://open-meteo.com/), under the same licence."""


def create_app(
    reader: StorageReader, live: LiveSettings, clock: Clock, *, simulated: bool = False
) -> FastAPI:
    """Create the API application. `windvane.ui.routes.register_pages` adds the HTML pages to it."""
    settings = live.current
    app: FastAPI = FastAPIOffline(
        title="Windvane (simulated weather)" if simulated else "Windvane",
        version=version("windvane"),
        description=DESCRIPTION,
        redoc_url=None,
        responses=describe_problems(NO_API_KEY) if settings.api_keys else None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.queries = ForecastQueries(reader, live, clock, simulated=simulated)
    app.state.response_cache = ResponseCache(app.state.queries)
    app.state.health = DatabaseHealth(reader.engine, settings.data_dir)
    app.state.metrics = CollectorRegistry()
    ProcessCollector(registry=app.state.metrics)
    for router in (forecast.router, flights.router, alerts.router, status.router, metrics.router):
        app.include_router(router)
    register_error_handlers(app, simulated=simulated)
    # Middleware is added innermost first.
    if settings.api_keys:
        app.add_middleware(ApiKeyMiddleware, settings.api_keys, settings.path_prefix, simulated)
    if settings.cors_origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=[origin.rstrip("/") for origin in settings.cors_origins],
            allow_methods=["GET", "POST"],
            allow_headers=["Authorization", "Content-Type", "If-None-Match", "X-API-Key"],
            expose_headers=["ETag", "Retry-After"],
        )
    if settings.path_prefix:
        app.add_middleware(PathPrefixMiddleware, settings.path_prefix)
    app.add_middleware(metrics.LatencyMiddleware, app.state.metrics)
    return app


class PathPrefixMiddleware:
    """Accepts paths with or without `prefix`: a proxy may strip it, and a health check omits it."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app = app
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope["root_path"] = self._prefix
            if scope["path"] == self._prefix:
                scope["path"] += "/"
            elif not scope["path"].startswith(self._prefix + "/"):
                scope["path"] = self._prefix + scope["path"]
        await self._app(scope, receive, send)


class ApiKeyMiddleware:
    """Requires an API key in a header, never in the URL, which proxies log. Browsers use Basic auth."""

    def __init__(self, app: ASGIApp, keys: Iterable[SecretStr], prefix: str, simulated: bool) -> None:
        self._app = app
        # Digests are compared, so that the timing does not reveal how much of a key matches.
        self._digests = {hashlib.sha256(key.get_secret_value().encode()).digest() for key in keys}
        self._public_paths = {prefix + path for path in PUBLIC_PATHS}
        self._simulated = simulated

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in self._public_paths or self._has_valid_key(scope):
            await self._app(scope, receive, send)
            return
        error = ProblemError(401, "Send an API key as X-API-Key, as a bearer token, or as the password.")
        headers = {"WWW-Authenticate": 'Basic realm="Windvane: the password is an API key", charset="UTF-8"'}
        await build_problem_response(error, simulated=self._simulated, headers=headers)(scope, receive, send)

    def _has_valid_key(self, scope: Scope) -> bool:
        keys = _iter_request_keys(Headers(scope=scope))
        return any(key and hashlib.sha256(key).digest() in self._digests for key in keys)


def _iter_request_keys(headers: Headers) -> Iterator[bytes]:
    """Yield the X-API-Key header, and the bearer token or Basic password."""
    yield headers.get("X-API-Key", "").encode("latin-1")
    scheme, _, credentials = headers.get("Authorization", "").encode("latin-1").partition(b" ")
    if scheme.lower() == b"bearer":
        yield credentials.strip()
    elif scheme.lower() == b"basic":
        with suppress(ValueError):
            yield base64.b64decode(credentials).partition(b":")[2]
