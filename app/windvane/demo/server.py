"""A loopback server that simulates every source of the service."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from email.utils import formatdate
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

from windvane.demo import feeds
from windvane.demo.mirror import ModelFiles
from windvane.domain.airports import Airport
from windvane.domain.times import HOUR, Clock, parse_time
from windvane.domain.weather_models import GFS, GRIB_MODELS


@dataclass(frozen=True, slots=True)
class Response:
    status: int
    body: bytes = b""
    headers: Mapping[str, str] = field(default_factory=dict)


class SimulatedSources:
    """Serves what the real sources would have published by the time of `clock`."""

    def __init__(self, airports: Sequence[Airport], clock: Clock) -> None:
        self._airports = {airport.icao: airport for airport in airports}
        self._clock = clock
        self._mirrors = {model.name: ModelFiles(model, airports) for model in GRIB_MODELS}
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), partial(RequestHandler, self))
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        self.mirror_settings = {f"{name}_mirrors": (f"{self.url}/{name}/",) for name in self._mirrors}
        """The settings that switch every GRIB model on. `settings` has GFS alone."""
        self.open_meteo_url = f"{self.url}/v1/forecast"
        self.flights_url = f"{self.url}/flights.csv"
        self.settings: dict[str, Any] = {
            **dict.fromkeys(self.mirror_settings, ()),
            "gfs_mirrors": (f"{self.url}/{GFS.name}/",),
            "metar_url": f"{self.url}/feed",
            "metar_archive_url": f"{self.url}/asos.py",
            "runways_url": f"{self.url}/runways.csv",
        }

    def __enter__(self) -> Self:
        Thread(target=partial(self._server.serve_forever, poll_interval=0.05), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def serve(self, handler: "RequestHandler") -> None:
        """Send the simulated response to the GET request of `handler`."""
        handler.send(self.build_response(handler.path, handler.headers.get("Range", "")))

    def build_response(self, target: str, byte_range: str) -> Response:
        """Return the response of the simulated feed or mirror that the URL `target` names, or a 404."""
        url, now = urlsplit(target), self._clock()
        query = parse_qs(url.query)
        codes = ",".join(query.get("ids", []) + query.get("station", [])).split(",")
        airports = [self._airports[code] for code in codes if code in self._airports]
        match url.path:
            case "/feed/metar":
                start = now - float(query.get("hours", ["1.5"])[0]) * HOUR
                return _build_json_response(feeds.build_metar_entries(airports, start, now))
            case "/feed/taf":
                time = min(now, parse_time(query["date"][0])) if "date" in query else now
                return _build_json_response([feeds.build_taf_entry(airport, time) for airport in airports])
            case "/data/cache/metars.cache.csv.gz":
                return Response(200, feeds.build_bulk_file(list(self._airports.values()), now))
            case "/asos.py":
                start, end = parse_time(query["sts"][0]), parse_time(query["ets"][0]) - timedelta.resolution
                return Response(200, feeds.build_archive_csv(airports, start, min(end, now)).encode())
            case "/v1/forecast":
                return _build_open_meteo_response({key: value for key, (value, *_) in query.items()}, now)
            case "/runways.csv":
                return Response(200, feeds.build_runways_csv(list(self._airports.values())).encode())
            case "/flights.csv":
                return Response(200, feeds.build_schedule_csv(now).encode())
        name, _, path = url.path[1:].partition("/")
        if (files := self._mirrors.get(name)) and (step := files.parse_path(path)):
            return _build_mirror_response(files, *step, byte_range, now)
        return Response(404)

    def format_date_header(self) -> str:
        return formatdate(self._clock().timestamp(), usegmt=True)


class RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __init__(self, sources: SimulatedSources, *connection: Any) -> None:
        self._sources = sources
        with suppress(ConnectionError):  # the client may leave at any moment
            super().__init__(*connection)

    def do_GET(self) -> None:
        self._sources.serve(self)

    def do_POST(self) -> None:
        """Accept and discard an alert."""
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.send(Response(200))

    def send(self, response: Response) -> None:
        self.send_response_only(response.status)
        defaults = {"Content-Length": str(len(response.body)), "Date": self._sources.format_date_header()}
        for name, value in {**defaults, **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)


def _build_mirror_response(
    files: ModelFiles, cycle: datetime, lead: int, is_index: bool, byte_range: str, now: datetime
) -> Response:
    """Return a step's index or a byte range of its GRIB file, or a 404 before the cycle is published."""
    if now < files.model.get_arrival_time(cycle):
        return Response(404)
    if is_index:
        return Response(200, files.build_index(cycle, lead))
    size = files.size_bytes
    if not (bounds := re.fullmatch(r"bytes=(\d+)-(\d*)", byte_range)):
        return Response(200, files.read(cycle, lead, 0, size - 1))
    first, last = int(bounds[1]), min(int(bounds[2] or size), size - 1)
    if first > last:
        return Response(416)
    headers = {"Content-Range": f"bytes {first}-{last}/{size}"}
    return Response(206, files.read(cycle, lead, first, last), headers)


def _build_open_meteo_response(query: Mapping[str, str], now: datetime) -> Response:
    """Return a list for several positions. A single one gives an object, or an error outside the region."""
    first, *further = entries = feeds.build_open_meteo_entries(query, now)
    if not further and "hourly" not in first:
        return Response(400, b'{"error":true,"reason":"No data is available for this location"}')
    return Response(200, json.dumps(entries if further else first).encode())


def _build_json_response(entries: list[feeds.Entry]) -> Response:
    """Return `entries` as JSON, or a 204 if there are none."""
    if not entries:
        return Response(204)
    return Response(200, json.dumps(entries).encode(), {"Content-Type": "application/json"})
