"""The parameters that apply to a schedule: the filters of the watched one, and the day of a posted one."""

import datetime as dt
import re
from fnmatch import translate
from functools import cached_property
from typing import Annotated

from pydantic import BeforeValidator, ConfigDict, Field

from windvane.briefing.query import ForecastQuery
from windvane.briefing.risk import RISK_RANK
from windvane.briefing.schemas import RiskLevel
from windvane.briefing.schemas.flights import FlightReply
from windvane.domain.airport_directory import to_icao
from windvane.domain.errors import WindvaneError
from windvane.domain.flights import CLOSED_STATUSES, parse_url_time
from windvane.domain.times import FORECAST_HOURS, HOUR

FILTER_PARAMETERS = ("flight", "icao", "hours", "level", "changed_since")
MAX_FILTER_LENGTH = 2000


def _normalize_codes(value: object) -> object:
    """Convert a list of ICAO or IATA codes to comma-separated ICAO codes, or raise `WindvaneError`."""
    if not isinstance(value, str):
        return value
    codes = [to_icao(code) for code in value[:MAX_FILTER_LENGTH].replace(",", " ").split()]
    for code in (code for code in codes if not re.fullmatch("[A-Z0-9]{4}", code)):
        raise WindvaneError(f"{code[:12]!r} is not an ICAO code, like LPMA, or a known IATA code, like FNC")
    return ",".join(codes)


def _normalize_level(value: object) -> object:
    if isinstance(value, str) and (value := value.strip().lower()) not in RISK_RANK:
        raise WindvaneError("Give high, watch, unknown or low")
    return value


def _parse_time(value: object) -> object:
    try:
        return parse_url_time(value[:40]) if isinstance(value, str) else value
    except ValueError:
        raise WindvaneError("Give a time such as 2026-03-04T10:00Z") from None


def _parse_day(value: object) -> object:
    try:
        day = dt.date.fromisoformat(value.strip()) if isinstance(value, str) else value
    except ValueError:
        day = dt.date.min
    if isinstance(day, dt.date) and not 1970 <= day.year < 2100:
        raise WindvaneError("Give a day such as 2026-03-04")
    return day


class FlightsQuery(ForecastQuery):
    model_config = ConfigDict(use_attribute_docstrings=True)

    flight: Annotated[str, Field(max_length=MAX_FILTER_LENGTH)] | None = None
    """Only these flights: names or patterns such as `XY1*`, separated by commas."""
    icao: Annotated[str, BeforeValidator(_normalize_codes)] | None = None
    """Only flights from or to these airports: ICAO or IATA codes, separated by commas."""
    hours: Annotated[int, Field(ge=1, le=FORECAST_HOURS)] | None = None
    """Only flights whose ETA is within this many hours."""
    level: Annotated[RiskLevel, BeforeValidator(_normalize_level)] | None = None
    """Only flights with at least this risk, in the order `low`, `unknown`, `watch`, `high`."""
    changed_since: Annotated[dt.datetime, BeforeValidator(_parse_time)] | None = None
    """An ISO 8601 time: the start of `changes`. By default, an hour ago."""
    date: Annotated[dt.date, BeforeValidator(_parse_day)] | None = None
    """The day of the rows that have none. By default, each row's next occurrence."""

    @cached_property
    def _flight_pattern(self) -> re.Pattern[str]:
        """The `flight` filter's shell-style patterns as one case-insensitive regular expression."""
        names = (self.flight or "*").replace(" ", "").replace("[", "[[]").split(",")
        return re.compile("|".join(map(translate, names)), re.IGNORECASE)

    def matches_route(self, name: str, *codes: str | None) -> bool:
        """Return whether the flight `name`, with the airports `codes`, passes `flight` and `icao`."""
        has_airport = not self.icao or any(code and len(code) == 4 and code in self.icao for code in codes)
        return has_airport and (not self.flight or bool(self._flight_pattern.match(name.replace(" ", ""))))

    def matches(self, flight: FlightReply, now: dt.datetime) -> bool:
        """Return whether `flight` passes every filter. One that has landed or is cancelled is at no risk."""
        destination, origin = flight["destination"], flight["origin"]
        if self.hours and (destination["time"] or now) > now + self.hours * HOUR:
            return False
        rank = 0 if flight["flight_status"] in CLOSED_STATUSES else RISK_RANK[flight["risk"]["level"]]
        if self.level and rank < RISK_RANK[self.level]:
            return False
        codes = destination["icao"], origin and origin["icao"], flight["diverted_from"]
        return self.matches_route(flight["flight"], *codes)
