"""Resolves the times of a schedule's row: their zones, their days, and the delays that they state."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from functools import cache, partial
from typing import NamedTuple

from windvane.domain.airport_directory import get_time_zone_name
from windvane.domain.errors import UserFileError
from windvane.domain.flight_times import (
    LOCAL,
    AmbiguousTimeError,
    WrittenTime,
    get_zone,
    may_be_hour,
    normalize_zone,
    parse_date,
    parse_written_time,
)
from windvane.domain.schedule import MAX_EARLINESS, NO_PROGRESS, Progress
from windvane.domain.times import DAY, HOUR

DEPARTURES, ARRIVALS = ("std", "etd", "atd"), ("sta", "eta", "ata")
TIME_COLUMNS = DEPARTURES + ARRIVALS
DATE_COLUMNS = ("date", "std_date", "etd_date", "sta_date", "eta_date")
ZONE_COLUMNS = ("zone", "departure_zone", "arrival_zone")
# The longest flights take about 19 h.
MAX_FLIGHT_DURATION = 20 * HOUR
# An ATA that leaves less of the scheduled duration is mistyped, or is the ATD in the wrong column.
MIN_DURATION_FRACTION = 0.25
# An estimate with a date of its own may be this far from its scheduled time. Beyond it, a date is mistyped.
MAX_DATED_EARLINESS, MAX_DATED_DELAY = 12 * HOUR, 3 * DAY

_ZERO = timedelta()
Row = Mapping[str, str]
"""The non-empty cells, by column."""


class RowTimes(NamedTuple):
    std: datetime | None
    sta: datetime
    """On the day of reading if the row has no date."""
    progress: Progress
    departure_zone: str
    arrival_zone: str
    day: date | None
    """Of the first scheduled time, in its zone. None if the scheduled times have no date."""
    is_anchored: bool
    """Whether any time has a date, if only an estimate."""


class _Link(NamedTuple):
    """`second` is in the 24 h that start `min_gap` after `first`."""

    first: str
    second: str
    min_gap: timedelta


@dataclass
class TimeReader:
    """Reads the rows of one table."""

    now: datetime
    day_first: bool | None
    default_zone: str
    """As the title or the settings write it."""
    heading_zones: Mapping[str, str]
    """By column, the zone that its heading states."""
    has_dropped_zeros: bool
    """Whether a spreadsheet has saved the times as numbers, so that 15 is 00:15."""
    has_local_rows: bool
    """Whether a zone column has a zone other than UTC, so that an empty cell there is ambiguous."""

    def __post_init__(self) -> None:
        self._parse_time = cache(partial(parse_written_time, now=self.now, day_first=self.day_first))
        self._parse_date = cache(partial(parse_date, now=self.now, day_first=self.day_first))

    def read_times(self, row: Row, origin: str | None, destination: str, day: date | None) -> RowTimes:
        """Resolve the times of `row`. `day` is used if it has no date."""
        written = {name: self._read_time(name, row[name]) for name in TIME_COLUMNS if name in row}
        zones = {
            name: self._resolve_zone(name, row, written, origin if name in DEPARTURES else destination)
            for name in written
        }
        departure, arrival, links = _link_times(tuple(written))
        days = {name: time.day for name, time in written.items() if time.day}
        if not row.keys().isdisjoint(DATE_COLUMNS):
            days = self._read_date_columns(row, written, days, departure or arrival) | days
        first, is_dated = departure or arrival, bool(days.keys() & {departure, arrival})
        is_anchored = bool(days or day)
        if not days:
            days, is_dated = {first: (day or self.now.date()) + written[first].day_shift * DAY}, bool(day)
        times = {name: written[name].to_datetime(days[name], get_zone(zones[name])) for name in days}
        for link in links * len(links):
            _resolve_link(link, times, written, zones)
        for name, shifted in written.items():  # The 1 of 0110+1 counts from the first time's day.
            if shifted.day_shift and name != first and name not in days:
                shift = (shifted.day_shift - written[first].day_shift) * DAY
                times[name] = shifted.to_datetime(times[first].date() + shift, get_zone(zones[name]))
        for name, time in times.items():
            self._validate_offset(name, row, time, written[name], is_dated=is_dated)
        utc = {name: time.astimezone(UTC) for name, time in times.items()}
        _validate_links(links, utc, row)
        std, sta, progress = _split_delays(utc, departure, arrival)
        if std and "ata" in utc and utc["ata"] - utc.get("atd", std) < (sta - std) * MIN_DURATION_FRACTION:
            raise UserFileError(f"The ATA {row['ata'][:40]!r} is too soon after the departure, or before it.")
        first_day = times[first].date() if is_dated else None
        return RowTimes(std, sta, progress, zones[first], zones[arrival], first_day, is_anchored)

    def _read_time(self, name: str, text: str) -> WrittenTime:
        """Parse `text` from the time column `name`, or raise `UserFileError` if invalid or ambiguous."""
        try:
            if not self.has_dropped_zeros and may_be_hour(text):
                raise AmbiguousTimeError("may be an hour, or minutes after midnight")
            return self._parse_time(text)
        except ValueError as error:
            fault = error if isinstance(error, AmbiguousTimeError) else "is not a time"
            advice = "write it like 1430Z, 051430Z or 2026-03-05T14:30Z"
            raise UserFileError(f"The {name.upper()} {text[:40]!r} {fault}: {advice}.") from None

    def _read_date_columns(
        self, row: Row, written: Mapping[str, WrittenTime], written_days: Mapping[str, date], first: str
    ) -> dict[str, date]:
        """Return the day that a date column gives to each time. `date` is that of the time `first`."""
        days = {}
        for column in (column for column in DATE_COLUMNS if column in row):
            try:
                day = self._parse_date(row[column])
            except ValueError as error:
                fault = error if isinstance(error, AmbiguousTimeError) else "is not a date"
                message = f"The date {row[column][:40]!r} {fault}: write it like 2026-03-05."
                raise UserFileError(message) from None
            if column == "date" and not written_days.keys() & {"std", "sta", "eta" * ("sta" not in written)}:
                days[first] = day + written[first].day_shift * DAY
            elif column != "date":
                names = (column[:3], *(DEPARTURES if column[:3] in DEPARTURES else ARRIVALS))
                days |= dict.fromkeys([name for name in names if name in written][:1], day)
        return days

    def _get_stated_zone(self, name: str, row: Row) -> str:
        """Return the zone of column `name`, from the most specific of its heading, the row and the title."""
        end, other_end = ("departure", "arrival") if name in DEPARTURES else ("arrival", "departure")
        text = self.heading_zones.get(name) or row.get(f"{end}_zone") or row.get("zone") or self.default_zone
        try:
            other_zone = "" if text else normalize_zone(row.get(f"{other_end}_zone", ""))
            return normalize_zone(text) or (LOCAL if other_zone not in ("", "UTC") else "")
        except ValueError:
            raise UserFileError(
                f"The times are not in UTC, and {(text or row[f'{other_end}_zone'])[:40]!r} is not a known "
                "zone: write local, a name like Europe/Lisbon, or each time with its offset."
            ) from None

    def _resolve_zone(self, name: str, row: Row, written: Mapping[str, WrittenTime], icao: str | None) -> str:
        """Return the zone of the time in column `name`. If none is stated, the row's other times give it."""
        zone = written[name].zone or self._get_stated_zone(name, row) or _infer_zone(name, written)
        if not zone and self.has_local_rows and row.keys().isdisjoint(ZONE_COLUMNS):
            raise UserFileError("This row has no time zone, but other rows are not in UTC: give its zone.")
        if zone != LOCAL:
            return zone
        if airport_zone := get_time_zone_name(icao or ""):
            return airport_zone
        airport = f"the zone of {icao!r} is not known" if icao else "the row has no origin"
        raise UserFileError(f"The {name.upper()} is in local time, but {airport}. Give the time's offset.")

    def _validate_offset(
        self, name: str, row: Row, time: datetime, written: WrittenTime, *, is_dated: bool
    ) -> None:
        """Reject a local time that a clock change makes ambiguous, and an offset that is not its zone's."""
        subject = f"The {name.upper()} {row[name][:40]!r}"
        if is_dated and time.tzinfo is not UTC and time.utcoffset() != time.replace(fold=1).utcoffset():
            raise UserFileError(f"{subject} is in the hour in which the clocks change: give its offset.")
        if not written.zone.startswith(("+", "-")):
            return
        try:
            zone = self._get_stated_zone(name, row)
        except UserFileError:  # The offset makes an unknown zone unnecessary.
            return
        if zone == LOCAL:
            zone = get_time_zone_name(row.get("origin" if name in DEPARTURES else "destination", "")) or ""
        if zone not in ("", "UTC") and time.astimezone(get_zone(zone)).utcoffset() != time.utcoffset():
            raise UserFileError(f"{subject} has an offset that contradicts the zone {zone}: correct one.")


def _infer_zone(name: str, written: Mapping[str, WrittenTime]) -> str:
    """Return the zone of another time at the same airport, or `LOCAL` if every marked time is local."""
    zones = {column: time.zone for column, time in written.items() if time.zone}
    for column, zone in zones.items():
        if (column in DEPARTURES) == (name in DEPARTURES):
            return zone
    return LOCAL if set(zones.values()) == {LOCAL} else ""


@cache
def _link_times(columns: tuple[str, ...]) -> tuple[str | None, str, list[_Link]]:
    """Return the first departure and arrival in `columns`, and a tree along which a day gives the others'."""
    departures, arrivals = ([name for name in names if name in columns] for names in (DEPARTURES, ARRIVALS))
    links = [_Link(names[0], name, -MAX_EARLINESS) for names in (departures, arrivals) for name in names[1:]]
    if "std" in columns and "sta" in columns:
        links.append(_Link("std", "sta", _ZERO))
    elif departures:
        links.append(_Link("etd" if "etd" in columns else departures[0], _get_estimate(arrivals), _ZERO))
    return departures[0] if departures else None, arrivals[0], links


def _get_estimate(arrivals: list[str]) -> str:
    """Return "eta" if it is among the columns `arrivals`, or else the first of them."""
    return "eta" if "eta" in arrivals else arrivals[0]


def _resolve_link(
    link: _Link, times: dict[str, datetime], written: Mapping[str, WrittenTime], zones: Mapping[str, str]
) -> None:
    """Add to `times` the end of `link` that it lacks, if it has the other."""
    if (link.first in times) == (link.second in times):
        return
    is_forward = link.first in times
    name, known = (link.second, times[link.first]) if is_forward else (link.first, times[link.second])
    bound, zone = known.astimezone(UTC) + link.min_gap * (1 if is_forward else -1), get_zone(zones[name])
    day = bound.astimezone(zone).date()
    candidates = [written[name].to_datetime(day + offset * DAY, zone) for offset in (-1, 0, 1)]
    if is_forward:
        times[name] = next(time for time in candidates if time >= bound)
    else:
        times[name] = next(time for time in reversed(candidates) if time <= bound)


def _validate_links(links: list[_Link], times: Mapping[str, datetime], row: Row) -> None:
    """Raise `UserFileError` if two linked times of `row` are out of order or implausibly far apart."""
    for first, second, min_gap in links:
        gap, is_estimate = times[second] - times[first], bool(min_gap)
        lowest, highest = (
            (-MAX_DATED_EARLINESS, MAX_DATED_DELAY) if is_estimate else (_ZERO, MAX_FLIGHT_DURATION)
        )
        if not lowest <= gap <= highest:
            relation = "from 12 h before to 3 days after" if is_estimate else "within 20 h after"
            raise UserFileError(
                f"The {second.upper()} {row[second][:40]!r} is not {relation} the {first.upper()} "
                f"{row[first][:40]!r}."
            )


def _split_delays(
    times: Mapping[str, datetime], departure: str | None, arrival: str
) -> tuple[datetime | None, datetime, Progress]:
    """Return the scheduled departure and arrival, and the other times as offsets from them."""
    std, sta = times[departure] if departure else None, times[arrival]
    if len(times) <= 1 + bool(departure) and departure != "atd":
        return std, sta, NO_PROGRESS
    delays: dict[str, timedelta] = {}
    # With a single scheduled time, the other end is taken to have the same delay.
    if std and departure == "std" and arrival == "eta" and "etd" in times:
        sta -= times["etd"] - std
    elif std and departure != "std" and arrival == "sta" and "eta" in times:
        std -= times["eta"] - sta
    for names, scheduled in (DEPARTURES, std), (ARRIVALS, sta):
        delays |= {name: times[name] - scheduled for name in names[1:] if name in times and scheduled}
    return std, sta, NO_PROGRESS._replace(**delays)  # type: ignore[arg-type]
