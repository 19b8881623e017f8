"""Parses times, dates and zones as dispatchers write them, in a schedule or in the `eta` parameter."""

import math
import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, timezone, tzinfo
from functools import cache, lru_cache
from itertools import islice
from typing import NamedTuple
from unicodedata import normalize
from zoneinfo import ZoneInfo, available_timezones

from windvane.domain import cells
from windvane.domain.errors import WindvaneError
from windvane.domain.times import DAY

LOCAL = "local"
"""The zone name that stands for each airport's own zone."""

MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_TIME = re.compile(
    r"(?:(?P<date>.+?)(?:(?<=\d)T|[ ,/]+(?:- |AT )?))??"
    r"(?:(?P<hour>\d\d?)(?:[:H.](?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,]\d+)?)?|(?= ?[AP]\.?M))"
    r"|(?P<digits>\d{3,4})(?![+-]\d\d$))"
    r" ?(?:(?P<half>[AP])\.?M\.?|H|HRS)?"
    r" ?\(?(?P<zone>Z|L|LT|LOCAL|(?:UTC|GMT)(?:\+\d\d?(?=\)?$))?|(?:UTC|GMT)?[+-]\d\d(?::?\d\d)?)?\)?"
    r" ?\(?(?P<shift>[+-][12])?\)?"
)
_NEAREST_OFFSETS = sorted(range(-31, 32), key=abs)
_ISO_TIME = re.compile(r"(19[4-9]|20\d)\d-?\d\d-?\d\dT")
_HOUR = re.compile(r"\s*(0?[1-9]|1\d|2[0-4])(\.0)?\s*")
_OFFSET = re.compile(r"(?:UTC|GMT)? ?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?")
_WEEKDAY_PREFIX = re.compile(r"^(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*\W+")


class AmbiguousTimeError(WindvaneError):
    """The message completes a sentence whose subject is the text."""


class WrittenTime(NamedTuple):
    day: date | None
    clock: timedelta
    zone: str = ""
    """A name from `normalize_zone`, or empty if the text has none."""
    day_shift: int = 0
    """The 1 of `0110+1`."""

    def to_datetime(self, day: date, zone: tzinfo) -> datetime:
        """Return this time of day on `day` in `zone`."""
        return datetime(day.year, day.month, day.day, tzinfo=zone) + self.clock


def parse_written_time(text: str, now: datetime, day_first: bool | None = None) -> WrittenTime:
    """Parse a time of day with an optional date and zone, or raise `ValueError`.

    One or two digits are minutes after midnight, as a spreadsheet saves 0045.
    """
    text = _normalize_text(text)
    if _ISO_TIME.match(text):
        with suppress(ValueError):
            time = datetime.fromisoformat(text)
            return _split_time(time, "UTC" if text.endswith("Z") else f"{time:%z}"[:5])
    if re.fullmatch(r"\d{10,14}Z?|\d{5}[.,]\d+", text):
        time = _from_epoch_s(cells.parse_time_cell(text.rstrip("Z"), None))
        return _split_time(time, "UTC" if cells.EXPLICIT_ZONE.search(text) else "")
    if re.fullmatch(r"0[.,](\d{3,}|5)", text):  # a spreadsheet's fraction of a day
        return WrittenTime(None, timedelta(minutes=round(float(text.replace(",", ".")) * 24 * 60)))
    if number := re.fullmatch(r"(\d{1,4})(?:\.0)?", text):
        text = number[1].zfill(4)
    if not (parts := _TIME.fullmatch(re.sub(r"^(\d\d)(\d\d:?\d\d)(?![\d:])", r"\1 \2", text))):
        raise ValueError(text)
    hour, minute = (
        (digits[:-2], digits[-2:]) if (digits := parts["digits"]) else parts.group("hour", "minute")
    )
    half = f"{parts['half']}M" if parts["half"] else ""
    clock = cells.parse_time_of_day(f"{hour}:{minute or '00'}:{parts['second'] or '00'}{half}")
    date_text = parts["date"] or ""
    may_be_year = digits and text.endswith(digits) and abs(int(digits) - now.year) <= 1
    if may_be_year and len(date_text) > 2 and not re.search(r"\d{4}|\d\D+\d+\D+\d", date_text):
        raise AmbiguousTimeError("may be a date without a time")
    day = parse_date(date_text, now, day_first) if date_text else None
    return WrittenTime(day, clock, normalize_zone(parts["zone"] or ""), int(parts["shift"] or 0))


def parse_date(text: str, now: datetime, day_first: bool | None = None) -> date:
    """Parse a date, or raise `ValueError`. Without a year, or a month, it is the nearest to `now`."""
    text, today = _WEEKDAY_PREFIX.sub("", re.sub(r"[T ]\d\d?:\d\d.*", "", _normalize_text(text))), now.date()
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    months = [index for index, name in enumerate(MONTHS, start=1) if name in text]
    if re.fullmatch(r"\d\d?", text):
        days = (today + count * DAY for count in _NEAREST_OFFSETS)
        candidates = list(islice((day for day in days if day.day == numbers[0]), 1))
    elif len(months) == len(numbers) == 1 and numbers[0] <= 31:
        candidates = _list_nearby_dates(months[0], numbers[0], today)
    elif re.fullmatch(r"\d\d?[./-]\d\d?\.?", text):
        candidates = _list_nearby_dates(numbers[1], numbers[0], today)[:1]
        candidates += _list_nearby_dates(numbers[0], numbers[1], today)[:1] if "." not in text else []
        if len(set(candidates)) > 1:
            candidates = [day for day in candidates if abs(day - today) < cells.MAX_DATE_DISTANCE]
            if not candidates:
                raise AmbiguousTimeError("may have the day or the month first")
    else:
        return _from_epoch_s(cells.parse_time_cell(text, day_first)).date()
    if not candidates:
        raise ValueError(text)
    return candidates[0]


@lru_cache(maxsize=1000)
def normalize_zone(text: str) -> str:
    """Return "", "UTC", `LOCAL`, an offset such as "+01:00" or an IANA name, or raise `ValueError`.

    Abbreviations are rejected: CST and IST each have three meanings, and CET is often written in summer.
    """
    text = _normalize_text(text)
    if offset := _OFFSET.fullmatch(text):
        return f"{offset[1]}{int(offset[2]):02d}:{offset[3] or '00'}"
    if text == "U" or cells.UTC_ZONE.fullmatch(text):
        return text and "UTC"
    if text in ("L", "LT", "LOC", "LCL", "LOCAL", "LOCAL TIME"):
        return LOCAL
    if "/" not in text or not (name := _index_zone_names().get(text.replace(" ", "_"))):
        raise ValueError(text)
    return name


@lru_cache(maxsize=1000)
def get_zone(name: str) -> tzinfo:
    """Return the zone for a result of `normalize_zone` other than `LOCAL`."""
    if offset := _OFFSET.fullmatch(name):
        return timezone(int(f"{offset[1]}1") * timedelta(hours=int(offset[2]), minutes=int(offset[3])))
    return ZoneInfo(name) if name not in ("", "UTC") else UTC


def may_be_hour(text: str) -> bool:
    """Return whether `text` is a number that may mean a whole hour as well as minutes after midnight."""
    return bool(_HOUR.fullmatch(text))


def _normalize_text(text: str) -> str:
    """Return `text` in upper case with single spaces, or raise `ValueError` if it is too long."""
    if len(text) > cells.MAX_CELL_LENGTH:
        raise ValueError(text)
    return " ".join(normalize("NFKC", text).upper().replace("\u2212", "-").split()).lstrip("'")


def _split_time(time: datetime, zone: str) -> WrittenTime:
    """Split `time` into its date and time of day, with `zone` normalized."""
    clock = timedelta(0, 3600 * time.hour + 60 * time.minute + time.second)
    return WrittenTime(time.date(), clock, normalize_zone(zone))


def _from_epoch_s(epoch_s: float) -> datetime:
    """Convert parsed seconds since 1970 to a UTC time, or raise if they are ambiguous or out of range."""
    if math.isinf(epoch_s):
        raise AmbiguousTimeError("may have the day or the month first")
    if not cells.MIN_EPOCH_S <= epoch_s < cells.MAX_EPOCH_S:
        raise ValueError(epoch_s)
    return datetime.fromtimestamp(round(epoch_s), UTC)


def _list_nearby_dates(month: int, day: int, today: date) -> list[date]:
    """Return the dates with this `month` and `day` in the years around `today`, the nearest first."""
    dates = []
    for year in range(today.year - 2, today.year + 3):
        with suppress(ValueError):
            dates.append(date(year, month, day))
    return sorted(dates, key=lambda candidate: abs(candidate - today))


@cache
def _index_zone_names() -> dict[str, str]:
    """Return the IANA time zone names, keyed by their upper-case form."""
    return {name.upper(): name for name in available_timezones()}
