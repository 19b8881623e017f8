"""A flight as it is flown, and the parsing of an ETA and its planning window."""

import re
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from typing import Literal, Self

from windvane.domain.cells import is_day_first
from windvane.domain.errors import WindvaneError
from windvane.domain.flight_times import LOCAL, get_zone, may_be_hour, parse_written_time
from windvane.domain.times import DAY, EPOCH, HOUR, UtcTime, floor_time, parse_time

MAX_FLIGHTS = 2000
MAX_SCHEDULE_BYTES = 2_000_000
ETA_LOOKBACK = HOUR
_UNESCAPED_PLUS = re.compile(r"(?<=[T ])([0-9:.,]+) (?=[0-9]{2}(:?[0-9]{2})?$)", re.IGNORECASE)
_MAX_YEAR = 9000

FlightStatus = Literal["scheduled", "departed", "arrived", "diverted", "cancelled"]
CLOSED_STATUSES: tuple[FlightStatus, ...] = ("arrived", "cancelled")


@dataclass(frozen=True, slots=True)
class Flight:
    """One occurrence of a schedule's row, as known at some time.

    Airports are ICAO codes, or the upper-cased input if it matches no airport.
    """

    flight: str
    destination: str
    """Where it will land: after a diversion, the new airport."""
    eta: UtcTime
    aircraft: str | None = None
    condition: str | None = None
    alternates: tuple[str, ...] = ()
    origin: str | None = None
    etd: UtcTime | None = None
    runway: str | None = None
    origin_runway: str | None = None
    origin_condition: str | None = None
    is_aircraft_missing: bool = False
    """Whether `aircraft` is None although the schedule gives types."""
    status: FlightStatus = "scheduled"
    has_left: bool = False
    diverted_from: str | None = None
    sta: UtcTime | None = None
    std: UtcTime | None = None
    """The scheduled times. None means that they are `eta` and `etd`."""
    held_since: UtcTime | None = None
    """The ETD that has passed while the schedule says that the flight has not left."""

    @property
    def is_active(self) -> bool:
        """Whether the wind can still affect it."""
        return self.status not in CLOSED_STATUSES


@dataclass(frozen=True, slots=True)
class Window:
    """The whole hours that bracket the ETA ±1 h, inclusive."""

    start: datetime
    end: datetime

    @classmethod
    def from_eta(cls, eta: datetime) -> Self:
        """Return the window of whole hours that covers an hour before and after `eta`."""
        hour = floor_time(eta, HOUR)
        return cls(hour - HOUR, hour + (1 if eta == hour else 2) * HOUR)


def parse_url_time(text: str) -> datetime:
    """Parse an ISO 8601 time from a URL, where a space before the offset is an unescaped `+`."""
    time = parse_time(_UNESCAPED_PLUS.sub(r"\1+", text.strip()))
    if not EPOCH.year <= time.year <= _MAX_YEAR:
        raise WindvaneError(f"{text!r} is not between the years {EPOCH.year} and {_MAX_YEAR}")
    return time


@lru_cache(maxsize=16)  # a request resolves the same ETA for each of its airports
def resolve_eta(text: str, now: datetime) -> datetime:
    """Parse an ETA. Without a day, it is the next occurrence after `now` - `ETA_LOOKBACK`."""
    with suppress(ValueError):
        if " " in (cell := text.strip()) and re.match(r"\d{4}-?\d\d-?\d\d", cell):
            cell = _UNESCAPED_PLUS.sub(r"\1+", cell)
        written = parse_written_time(cell, now, is_day_first([cell], now))
        if written.zone != LOCAL and not may_be_hour(text):
            time = written.to_datetime(written.day or now.date(), get_zone(written.zone)).astimezone(UTC)
            if written.day or written.day_shift:
                return time + written.day_shift * DAY
            earliest = floor_time(now, timedelta(minutes=1)) - ETA_LOOKBACK
            return earliest + (time - earliest) % DAY
    raise WindvaneError(f"{text!r} is not a time such as 1430Z, 051430Z or 2026-03-05T14:30Z")
