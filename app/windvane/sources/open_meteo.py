"""Fetches a weather model's hourly 10 m wind at the airports from Open-Meteo's forecast API.

Each request names one model: with several, a column has no model name where only one covers the position.
"""

import math
import re
from collections import deque
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

import httpx
import numpy as np
import orjson
from pydantic import SecretStr

from windvane.domain.airports import Airport
from windvane.domain.records import Floats, Integers
from windvane.domain.times import DAY, HOUR, Clock
from windvane.domain.wind import compute_angle_diff, compute_vector
from windvane.sources.http import BadResponseError, FailureKind, SourceError, download_required, get_host

SPEED, DIRECTION = "wind_speed_10m", "wind_direction_10m"
FORECAST_DAYS = 4
MAX_AIRPORTS_PER_REQUEST = 50
MAX_BYTES_PER_AIRPORT = 100_000  # 34 days take about 20 kB
MAX_SPEED_MS = 100
# From the airport to the grid point that the service chose. Its coarsest model has a spacing of 0.5°.
MAX_DISTANCE_DEG = 1
# By host, the calls that are allowed in each period. Each position of a request is one call.
CALL_LIMITS = {"api.open-meteo.com": {timedelta(minutes=1): 600, HOUR: 5_000, DAY: 10_000}}
THROTTLED_BACKOFF = timedelta(minutes=1)
_NO_DATA = "No data is available for this location"
# The service writes a position that it lacks as `nan`, which is not JSON.
_NAN = re.compile(rb'(?<=tude":)-?nan')


class PointWinds(NamedTuple):
    """The hours that have a wind, in order. There are none where the model does not cover the position."""

    valid_epoch_h: Integers
    uv_ms: Floats


_NO_WINDS = PointWinds(np.empty(0, np.int64), np.empty((0, 2), np.float32))


class OpenMeteoClient:
    def __init__(self, http: httpx.Client, url: str, key: SecretStr, clock: Clock) -> None:
        self._http, self._url, self._key, self._clock = http, url, key.get_secret_value().strip(), clock
        self._host = get_host(url)
        self._calls: deque[tuple[datetime, int]] = deque()
        self._throttled: tuple[datetime, str] | None = None

    def fetch_winds(
        self, model: str, airports: Sequence[Airport], past_days: int
    ) -> list[PointWinds | SourceError]:
        """Return each airport's winds from `past_days` before today on, or why they are implausible.

        It raises `SourceError` if the request as a whole fails.
        """
        document = self._request(model, airports, past_days)
        if isinstance(document, dict) and document.get("error"):
            reason = str(document.get("reason")).rstrip(".")
            if _NO_DATA not in reason:
                reason = reason.replace(self._key, "***") if self._key else reason
                raise BadResponseError(f"{self._host} refuses the request for {model}: {reason[:200]!r}.")
            if not (middle := len(airports) // 2):
                return [_NO_WINDS]
            # An older server refuses all the positions if the model lacks one.
            halves = airports[:middle], airports[middle:]
            return [winds for half in halves for winds in self.fetch_winds(model, half, past_days)]
        entries = document if isinstance(document, list) else [document]
        if len(entries) != len(airports):
            raise BadResponseError(f"{self._host} sent {len(entries)} positions, not {len(airports)}.")
        return [self._parse_or_get_error(model, *pair) for pair in zip(airports, entries, strict=True)]

    def _request(self, model: str, airports: Sequence[Airport], past_days: int) -> object:
        """Request the hourly winds of `model` at `airports`, and return the parsed JSON."""
        self._record_calls(len(airports))
        params = {
            "latitude": ",".join(f"{airport.latitude:.4f}" for airport in airports),
            "longitude": ",".join(f"{airport.longitude:.4f}" for airport in airports),
            "hourly": f"{SPEED},{DIRECTION}",
            "models": model,
            "wind_speed_unit": "ms",
            "timeformat": "unixtime",
            "past_days": str(past_days),
            "forecast_days": str(FORECAST_DAYS),
        } | ({"apikey": self._key} if self._key else {})
        url, max_bytes = httpx.URL(self._url).copy_merge_params(params), MAX_BYTES_PER_AIRPORT * len(airports)
        try:
            body = download_required(self._http, str(url), max_bytes=max_bytes, error_statuses=(400, 401))
            return orjson.loads(_NAN.sub(b"null", body))
        except orjson.JSONDecodeError:
            raise BadResponseError(f"The response of {self._host} is cut short, or is not JSON.") from None
        except SourceError as error:
            if error.kind is FailureKind.THROTTLED:
                self._throttled = self._clock(), str(error)
            raise

    def _record_calls(self, count: int) -> None:
        """Count a request against `CALL_LIMITS`, or raise if it must wait."""
        now = self._clock()
        if self._throttled and self._throttled[0] <= now < self._throttled[0] + THROTTLED_BACKOFF:
            raise SourceError(FailureKind.THROTTLED, self._throttled[1])
        while self._calls and abs(now - self._calls[0][0]) >= DAY:
            self._calls.popleft()
        for period, limit in CALL_LIMITS.get(self._host, {}).items():
            if count + sum(calls for time, calls in self._calls if now - time < period) > limit:
                message = f"{self._host} allows {limit:,} calls in {period / HOUR * 60:,.0f} min: waiting."
                raise SourceError(FailureKind.THROTTLED, message)
        self._calls.append((now, count))

    def _parse_or_get_error(self, model: str, airport: Airport, entry: object) -> PointWinds | SourceError:
        """Parse one airport's `entry`, and return the error instead of raising it if it is invalid."""
        try:
            return _parse_entry(airport, entry)
        except _ImplausibleError as error:
            problem = str(error)
        except (AttributeError, KeyError, TypeError, ValueError):
            problem = "has an unknown structure"
        return BadResponseError(f"{model} at {airport.icao} from {self._host} {problem}.")


class _ImplausibleError(Exception):
    """Its message follows the model and the airport."""


def _parse_entry(airport: Airport, entry: Any) -> PointWinds:
    """Parse and check one position's object. An hour with a null speed or direction is left out."""
    hourly = entry.get("hourly") or {}
    if "latitude" in entry and not (hourly.get(SPEED) or hourly.get(DIRECTION)):
        return _NO_WINDS
    epoch_s, speed_ms, direction_deg = np.array([hourly[key] for key in ("time", SPEED, DIRECTION)], float)
    direction_deg[speed_ms == 0] = 360
    if not (is_known := ~np.isnan(speed_ms + direction_deg)).any():
        return _NO_WINDS
    speed_ms, direction_deg = speed_ms[is_known], direction_deg[is_known]
    latitude, longitude = np.array([entry["latitude"], entry["longitude"]], float)
    east_deg = compute_angle_diff(longitude, airport.longitude) * math.cos(math.radians(airport.latitude))
    faults = {
        "is for another position": np.hypot(latitude - airport.latitude, east_deg) > MAX_DISTANCE_DEG,
        "is not in m/s": entry.get("hourly_units", {}).get(SPEED, "m/s") != "m/s",
        "has times that are not consecutive whole hours": epoch_s[0] % 3600 or any(np.diff(epoch_s) != 3600),
        "has an impossible speed": not 0 <= speed_ms.min() <= speed_ms.max() < MAX_SPEED_MS,
        # Zeros instead of nulls would pull the blend toward a calm.
        "has no wind for over a day": len(speed_ms) > 24 and not speed_ms.any(),
        "has an impossible direction": not 0 <= direction_deg.min() <= direction_deg.max() <= 360,
    }
    if fault := next(filter(faults.get, faults), None):
        raise _ImplausibleError(fault)
    uv_ms = compute_vector(speed_ms, direction_deg).astype(np.float32)
    return PointWinds((epoch_s[is_known] // 3600).astype(np.int64), uv_ms)
