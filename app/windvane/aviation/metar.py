"""Parse the station, time and wind of a METAR (WMO code form FM 15).

Only the opening groups are parsed, so a malformed later group neither loses the wind nor costs time.
"""

import re
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from windvane.domain.records import Report
from windvane.domain.times import DAY
from windvane.domain.wind import MS_PER_KT, MS_PER_UNIT

MAX_TEXT_CHARACTERS = 2000

_HEADING = re.compile(
    r"\s*(?:(?:METAR|SPECI)\s+)?(?:COR\s+)?(?P<icao>[A-Z][A-Z0-9]{3})\s+(?:COR\s+)?"
    r"(?P<day>\d\d)(?P<hour>[01]\d|2[0-3])(?P<minute>[0-5]\d)Z?\b"
    r"(?:\s+(?:AUTO|COR|RTD|CC[A-Z]|RR[A-Z])\b)*",
    re.ASCII,
)
_CORRECTION = re.compile(r"\s(?:COR|CC[A-Z])\s")
_VALIDITY = re.compile(r"\s+\d{4}/\d{4}\b")
# What follows these is a forecast, a remark or another sensor's wind. Military stations put a forecast
# after the colour state, with no keyword.
_END_OF_OBSERVATION = re.compile(
    r"\s(?:RMK|TEMPO|BECMG|NOSIG|INTER|FCST|PROB\d\d|FM\d{4,6}|WS|WIND|RWY\w*)\b|="
    r"|\s(?:BLACK|BLU|WHT|GRN|YLO|AMB|RED|[\d/]{3}//(?:G//)?(?:KT|MPS|KMH))"
)
# E marks an estimate, and P a speed above the one coded.
_WIND = re.compile(r"\sE?(\d{3}|VRB|///)(P?\d{2,3})(?:G(P?\d{2,3})|G//)?\s?(KT|MPS|KMH)S?\b", re.ASCII)
_WIND_LIKE = re.compile(r"\s+(?:E?(?:\d{3}|VRB|///)\d\d|\S{0,12}\d(?:KT|MPS|KMH|G\d))", re.ASCII)
_MS_PER_CODED_UNIT = {"KT": MS_PER_KT, "MPS": 1.0, "KMH": MS_PER_UNIT["kmh"]}


class Wind(NamedTuple):
    """The wind fields of `records.Report`."""

    speed_ms: float | None
    direction_deg_true: float | None
    gust_ms: float | None


MISSING_WIND = Wind(None, None, None)


class Metar(NamedTuple):
    icao: str
    day: int
    hour: int
    minute: int
    corrected: bool
    wind: Wind
    is_wind_malformed: bool = False
    """There is a wind group, but it cannot be read: `32028G44`, with no unit."""

    def reconcile_wind(self, decoded: Wind) -> Wind:
        """Choose between this text's wind and the `decoded` columns of the same row.

        The text is exact, and columns are rounded to knots, so a column wins only if it differs by more: it
        was edited. If the text has no wind, the columns are ignored, since decoders then take the trend's.
        """
        coded = self.wind
        if self.is_wind_malformed:
            return decoded
        if coded.speed_ms is None or decoded.speed_ms is None or coded == decoded:
            return coded
        direction = coded.direction_deg_true
        has_other_direction = direction and decoded.direction_deg_true not in (None, direction)
        differs = has_other_direction or abs(coded.speed_ms - decoded.speed_ms) > MS_PER_KT
        has_other_gust = decoded.gust_ms and abs((coded.gust_ms or 0) - decoded.gust_ms) > MS_PER_KT
        return decoded if differs or has_other_gust else coded

    def resolve_time(self, latest: datetime) -> datetime | None:
        """Return the last time up to `latest` with this day, hour and minute. A METAR has no month."""
        time = latest.replace(hour=self.hour, minute=self.minute, second=0, microsecond=0)
        for _ in range(63):
            if time.day == self.day and time <= latest:
                return time
            time -= DAY
        return None


def parse_metar(text: str) -> Metar | None:
    """Parse a METAR or SPECI, or return None if `text` is neither."""
    text = text.upper()
    heading = _HEADING.match(text)
    if not heading or _VALIDITY.match(text, heading.end()):  # a TAF may open like a METAR
        return None
    group = _WIND.search(text, heading.end())
    if group and _END_OF_OBSERVATION.search(text, heading.end(), group.start()):
        group = None
    icao, day, hour, minute = heading.groups()
    corrected = _CORRECTION.search(f" {heading[0]} ") is not None
    wind = _decode_wind(*group.groups()) if group else MISSING_WIND
    is_malformed = wind is MISSING_WIND and _WIND_LIKE.match(text, heading.end()) is not None
    return Metar(icao, int(day), int(hour), int(minute), corrected, wind, is_malformed)


def parse_wind(group: str) -> Wind | None:
    """Parse a wind group such as `27035G55KT`, or return None unless `group` is exactly one."""
    match = _WIND.fullmatch(f" {group}")
    wind = _decode_wind(*match.groups()) if match else MISSING_WIND
    return None if wind is MISSING_WIND else wind


def sanitize_text(text: str) -> str:
    """Truncate `text` to `MAX_TEXT_CHARACTERS`, and replace unprintable characters with spaces."""
    text = text[:MAX_TEXT_CHARACTERS]
    if text.isprintable():
        return text
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


def normalize_wind(speed_ms: float, direction_deg: float | None, gust_ms: float | None) -> Wind:
    """Build a `Wind` in which a calm has no direction, north is 360, and any gust is above the mean."""
    direction = (direction_deg or 360.0) if speed_ms and direction_deg is not None else None
    return Wind(speed_ms, direction, gust_ms if gust_ms and gust_ms > speed_ms else None)


@lru_cache(maxsize=8192)
def _decode_wind(direction: str, speed: str, gust: str | None, unit: str) -> Wind:
    """Convert the fields of a wind group to a `Wind`, which is missing if the direction is over 360."""
    if direction.isdigit() and int(direction) > 360:
        return MISSING_WIND
    return normalize_wind(
        _decode_speed(speed) * _MS_PER_CODED_UNIT[unit],
        float(direction) if direction.isdigit() else None,
        _decode_speed(gust) * _MS_PER_CODED_UNIT[unit] if gust else None,
    )


def _decode_speed(coded: str) -> int:
    """Return a coded speed as a number in its own unit, where P99 (above 99) gives 100."""
    return int(coded[1:]) + 1 if coded.startswith("P") else int(coded)


def is_wind_malformed(report: Report) -> bool:
    """Return whether `report` has a wind group that cannot be parsed."""
    metar = parse_metar(report.raw) if report.speed_ms is None else None
    return bool(metar and metar.is_wind_malformed)
