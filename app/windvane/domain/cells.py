"""Parse numbers and times as people and spreadsheets write them, a column at a time."""

import math
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from unicodedata import normalize

import numpy as np
from dateutil import parser

from windvane.domain.records import Floats
from windvane.domain.times import DAY, EPOCH

MISSING_VALUES = {"", "m", "na", "n/a", "#n/a", "nan", "null", "none", "-", "--", "—", "//", "///"}
MIN_EPOCH_S = datetime(1940, 1, 1, tzinfo=UTC).timestamp()
MAX_EPOCH_S = datetime(2100, 1, 1, tzinfo=UTC).timestamp()
SPREADSHEET_EPOCH = datetime(1899, 12, 30, tzinfo=UTC)
MAX_CELL_LENGTH = 60
# Swapping day and month moves a date by 27 days or more, so at most one order is this near the reference.
MAX_DATE_DISTANCE = 13 * DAY

CLOCK = re.compile(
    r"([01]?\d|2[0-4])[:H]?([0-5]\d)(?::([0-5]\d)(?:\.\d+)?)? ?([AP]M)? ?(?:Z|UTC|GMT)?"
    r"(?: ?([+-][01]\d):?([0-5]\d)?)?",
    re.IGNORECASE,
)
UTC_ZONE = re.compile(r"(?:(?:ETC/)?UTC|GMT|Z|ZULU)?(?:[+-]?0+(?::?0+)?)?", re.IGNORECASE)
EXPLICIT_ZONE = re.compile(r"(Z|UTC|GMT|:\d\d ?[+-]\d\d(:?\d\d)?)$|^1\d{9}(\d{3})?$", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:e[+-]?\d+)?")
_YEAR_LAST = re.compile(r"(\d\d?)([./-])(\d\d?)\2((?:\d\d){1,2})\b")
_DATE_AND_CLOCK = re.compile(r"(.{5,30}?)(?:[T\s,]+(\d\d?:\d\d.{0,20}|\d{4}Z))?")
_NAIVE_EPOCH = EPOCH.replace(tzinfo=None)


def parse_numbers(cells: Sequence[str]) -> Floats:
    """Parse `cells`, with NaN for a missing value and infinity for a non-numeric cell."""
    return np.fromiter(map(lru_cache(65_536)(_parse_number), cells), float, len(cells))


def parse_epoch_s(cells: Sequence[str]) -> Floats:
    """Parse times, with NaN for an invalid one and infinity for an ambiguous order of day and month."""
    epoch_s = np.fromiter(map(_parse_iso_time, cells), float, len(cells))
    non_iso = [cells[row] for row in np.flatnonzero(np.isnan(epoch_s)).data]
    day_first = is_day_first(non_iso)
    epoch_s[np.isnan(epoch_s)] = np.fromiter((parse_time_cell(cell, day_first) for cell in non_iso), float)
    is_in_range = np.isinf(epoch_s) | ((epoch_s >= MIN_EPOCH_S) & (epoch_s < MAX_EPOCH_S))
    return np.where(is_in_range, epoch_s.round(), np.nan)


def to_utc(epoch_s: Floats, cells: Sequence[str], zone: str | Floats) -> Floats:
    """Convert local times in `zone`, a name or offsets in seconds. Row order resolves a repeated DST hour."""
    if isinstance(zone, str):
        import pandas as pd  # imported lazily: it is slow to load

        order = -1 if np.nanmean(np.sign(np.diff(epoch_s, append=np.inf))) < 0 else 1
        local = pd.to_datetime(epoch_s[::order], unit="s")
        try:
            utc = local.tz_localize(zone, "infer", "NaT")
        except ValueError:
            utc = local.tz_localize(zone, "NaT", "NaT")
        zone = epoch_s - (utc - EPOCH).total_seconds().to_numpy()[::order]
    return np.where([EXPLICIT_ZONE.search(cell) is None for cell in cells], epoch_s - zone, epoch_s)


@lru_cache(maxsize=2048)
def parse_time_of_day(clock: str) -> timedelta:
    """Return the time since 00:00 UTC. Reject zone names but UTC: CST and IST each have three meanings."""
    if not (parts := CLOCK.fullmatch(clock)) or (parts[1] == "24" and parts[2] != "00"):
        raise ValueError(clock)
    hour, minute, second, am_pm, east_h, east_min = parts.groups("0")
    hours = int(hour) if am_pm == "0" else int(hour) % 12 + 12 * (am_pm.upper() == "PM")
    east = timedelta(hours=int(east_h), minutes=int(east_min) * (-1 if east_h[0] == "-" else 1))
    return timedelta(hours=hours, minutes=int(minute), seconds=int(second)) - east


def join_date_and_time(date: str, clock: str) -> str:
    """Join a date cell and a time-of-day cell into one.

    A spreadsheet may have added midnight to `date`, or dropped the zeros of 0005.
    """
    clock = re.sub(r"^(\d\d?)(\d\d)(?!\d)", r"\1:\2", clock.zfill(4) if clock.isdigit() else clock)
    return f"{re.sub(r'[T ]0?0:00(:00)?Z?$', '', date)} {clock or 'without a time'}"


def _parse_number(cell: str) -> float:
    """Parse one cell, with NaN for a missing value and infinity for a non-numeric one."""
    text = normalize("NFKC", cell[:MAX_CELL_LENGTH]).lower().translate({0x2212: "-", 0x2013: "-", 0x2C: "."})
    if text in MISSING_VALUES:
        return math.nan
    return float(text) if len(cell) <= MAX_CELL_LENGTH and _NUMBER.fullmatch(text) else math.inf


def _parse_iso_time(cell: str) -> float:
    """Return an ISO 8601 time in seconds since 1970, as UTC if it has no offset, or NaN if invalid."""
    try:
        time = datetime.fromisoformat("" if cell.isdigit() else cell)
    except ValueError:
        return math.nan
    return (time - (EPOCH if time.tzinfo else _NAIVE_EPOCH)).total_seconds()


def is_day_first(cells: Iterable[str], reference_time: datetime | None = None) -> bool | None:
    """Infer a column's date order from a number over 12, dots or `reference_time`; None if ambiguous."""
    dates = {match[0]: match for cell in cells if (match := _YEAR_LAST.match(cell))}.values()
    if not dates:
        return None
    day_first = any(int(date[1]) > 12 or date[2] == "." for date in dates)  # no month-first locale has dots
    month_first = any(int(date[3]) > 12 for date in dates)
    if reference_time and not (day_first or month_first):
        reference_s, max_s = reference_time.timestamp(), MAX_DATE_DISTANCE.total_seconds()
        day_first, month_first = (
            any(abs(parse_time_cell(date[0], order) - reference_s) < max_s for date in dates)
            for order in (True, False)
        )
    return None if day_first == month_first else day_first


def parse_time_cell(cell: str, day_first: bool | None) -> float:
    """Parse one cell like `parse_epoch_s`. A time without an offset is UTC."""
    cell = " ".join(cell.upper().split()) if len(cell) <= MAX_CELL_LENGTH else ""
    if not math.isnan(epoch_s := _parse_iso_time(cell)):
        return epoch_s
    if day_first is None and (date := _YEAR_LAST.match(cell)) and int(date[1]) != int(date[3]):
        return math.inf
    try:
        if _NUMBER.fullmatch(number := cell.replace(",", ".")):
            return _parse_numeric_time(number)
        if parts := _DATE_AND_CLOCK.fullmatch(cell):
            time_of_day = parse_time_of_day(parts[2] or "0:00")
            return _parse_date(parts[1], bool(day_first)) + time_of_day.total_seconds()
    except (ValueError, OverflowError):
        pass
    return math.nan


def _parse_numeric_time(number: str) -> float:
    """Parse 2026030410, 202603041030, a spreadsheet's day count, or seconds or milliseconds since 1970."""
    if re.fullmatch(r"(19[4-9]|20\d)\d(0\d|1[012])[0-3]\d([0-2]\d([0-5]\d){0,2})?", number):
        return datetime.fromisoformat(f"{number[:8]}T{number[8:] or '00'}Z").timestamp()
    value = float(number)
    if 20_000 < value < 80_000:
        return SPREADSHEET_EPOCH.timestamp() + 60 * round(value * 24 * 60)
    return value / 1000 if value > 1e11 else value if value > 1e8 else math.nan


@lru_cache(maxsize=1024)
def _parse_date(date: str, day_first: bool) -> float:
    """Return the UTC midnight of `date` in seconds since 1970, or NaN if it is not a complete date."""
    if date.isdigit() and len(date) == 5:
        return _parse_numeric_time(date)
    day_first = day_first and _YEAR_LAST.match(date) is not None
    # dateutil fills missing fields from `default`, so two different defaults reveal an incomplete date.
    first, second = (
        parser.parse(date, default=datetime(n, n, n, tzinfo=UTC), dayfirst=day_first, ignoretz=True)
        for n in (1, 3)
    )
    is_date = first == second and ":" not in date and not (first.hour or first.minute)
    return first.replace(tzinfo=UTC).timestamp() if is_date else math.nan
