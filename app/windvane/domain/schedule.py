"""A schedule's rows, and the flights that they stand for at a given time. See `docs/flights.md`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

from windvane.domain.flight_times import get_zone
from windvane.domain.flights import ETA_LOOKBACK, Flight, FlightStatus
from windvane.domain.times import DAY, HOUR, floor_time

MINUTE = timedelta(minutes=1)
# An estimate lies this far before and after its scheduled time, at most.
MAX_EARLINESS, MAX_DELAY = 3 * HOUR, 21 * HOUR
LEFT_AFTER_ETD = HOUR
LISTED_AFTER_ETA = 2 * HOUR
# A flight that is held for longer is a problem. The next occurrence is listed beside it this far ahead.
LONG_HOLD = 12 * HOUR
# An empty `atd` holds a flight if the schedule has one from at most this long before its ETD, or later.
RECENT_ATD = DAY
# After this long, an empty `atd` is taken for a gap in the export.
MAX_HOLD_WITHOUT_STATUS = 2 * DAY
# An actual time that is further ahead than this is only an estimate.
ACTUAL_TIME_TOLERANCE = 10 * MINUTE
EVERY_DAY = (1, 2, 3, 4, 5, 6, 7)

StatedStatus = Literal["held", "departed", "arrived", "diverted", "cancelled", "unreadable"]
_ZERO = timedelta()


class Progress(NamedTuple):
    """The cells that describe one occurrence. Each time is an offset from its scheduled time."""

    status: StatedStatus | None = None
    etd: timedelta | None = None
    eta: timedelta | None = None
    atd: timedelta | None = None
    ata: timedelta | None = None
    diverted_to: str | None = None


NO_PROGRESS = Progress()


class Recurrence(NamedTuple):
    weekdays: tuple[int, ...]
    """ISO weekdays of departure, or of arrival if the row has no departure."""
    departure_zone: str
    arrival_zone: str
    """The zones in which the times of day stay the same."""


@dataclass(frozen=True, slots=True)
class ScheduleRow:
    """A row's occurrences are numbered in days from that of `plan`. Only day 0 has `progress`."""

    plan: Flight
    """With the scheduled times."""
    progress: Progress = NO_PROGRESS
    recurrence: Recurrence | None = None
    stale_fields: tuple[str, ...] = ()
    """The fields of `progress` that were read in an earlier occurrence."""
    faults: tuple[str, ...] = ()
    """Messages on what is doubtful in a row that could be read."""
    has_extra_cells: bool = False
    retained_cells: tuple[tuple[str, str], ...] = ()
    """(field of `plan`, last value) of each emptied cell. They apply up to the STA `retained_until`."""
    retained_until: datetime | None = None
    line: int = field(default=0, compare=False)

    def shift_days(self, days: int) -> "ScheduleRow":
        """Return this row with its occurrence `days` as day 0."""
        return replace(self, plan=self._get_plan(days)) if days else self

    def build_flight(self, day: int, now: datetime, latest_atd: datetime | None = None) -> Flight:
        """Return occurrence `day` as of `now`. `latest_atd` is that of the entire schedule."""
        plan, progress = self._get_plan(day), self.get_progress(day)
        if self.retained_until and plan.eta <= self.retained_until:
            plan = replace(plan, **dict(self.retained_cells))  # type: ignore[arg-type]
        if progress == NO_PROGRESS and (plan.etd is None or now <= plan.etd):
            return plan
        etd, eta = _estimate_times(plan, progress)
        status, held_since = _get_stated_status(progress, etd, eta, now), None
        has_left = status not in ("scheduled", "cancelled")
        if status == "scheduled" and self._is_held(day, etd or eta, now, latest_atd):
            if (delay := now - (etd or eta)) > _ZERO:
                held_since, etd, eta = etd or eta, etd and now, eta + delay
        elif status == "scheduled" and etd and now >= etd + LEFT_AFTER_ETD:
            status, has_left = "departed", True
        times = {"etd": etd, "eta": eta, "std": plan.etd, "sta": plan.eta, "held_since": held_since}
        flight = replace(plan, status=status, has_left=has_left, **times)  # type: ignore[arg-type]
        return _divert_flight(flight, progress.diverted_to) if progress.diverted_to else flight

    def list_occurrences(self, now: datetime, latest_atd: datetime | None) -> list[tuple[int, Flight]]:
        """Return (day, flight) for the current occurrence, and for the next if it is within `LONG_HOLD`."""
        listed: list[tuple[int, Flight]] = []
        for day in self._iter_days(now, may_be_held=latest_atd is not None):
            if listed and (self.plan.etd or self.plan.eta) + day * DAY > now + LONG_HOLD:
                break
            flight = self.build_flight(day, now, latest_atd)
            if now < flight.eta + (LISTED_AFTER_ETA if day >= 0 else ETA_LOOKBACK):
                listed.append((day, flight))
        return listed

    def select_day(self, now: datetime, lookback: timedelta, *, awaits_atd: bool = False) -> int:
        """Return the occurrence that `progress` describes, if it is read at `now`.

        An event has just happened, a status is that of the nearest flight, and estimates are the next one's.
        """
        etd, eta = _estimate_times(self.plan, progress := self.get_progress(0))
        today = (now - eta) // DAY
        span = range(-2, 4) if self.recurrence and self.recurrence.weekdays == EVERY_DAY else range(-8, 10)
        days = (today + offset for offset in span if self._is_operating_day(today + offset))
        if progress.status == "arrived" or progress.ata is not None:
            return max(day for day in days if eta + day * DAY <= now + MAX_EARLINESS)
        if etd and (progress.status in ("departed", "diverted") or progress.atd is not None):
            return max(day for day in days if etd + day * DAY <= now + MAX_EARLINESS)
        if progress.status or progress.diverted_to or (etd and awaits_atd):
            first, last = sorted([self.plan.etd or self.plan.eta, etd or eta])
            return min(days, key=lambda day: max(first + day * DAY - now, now - last - day * DAY))
        earliest = floor_time(now, MINUTE) - lookback - (eta - self.plan.eta)
        return next(day for day in days if self._get_eta(day) >= earliest)

    def fill_aircraft(self, default_aircraft: str | None) -> "ScheduleRow":
        """Return this row with `default_aircraft` if it has no type."""
        if self.plan.aircraft or not default_aircraft:
            return self
        return replace(self, plan=replace(self.plan, aircraft=default_aircraft, is_aircraft_missing=False))

    def _iter_days(self, now: datetime, *, may_be_held: bool) -> Iterator[int]:
        """Yield, in order, the days whose flights may be listed at `now`."""
        if not self.recurrence:
            yield 0
            return
        first = (now - self.plan.eta + DAY - LISTED_AFTER_ETA - HOUR) // DAY - may_be_held
        days = [0] * (first > 0 and self.progress != NO_PROGRESS) + [*range(first, first + 9)]
        yield from filter(self._is_operating_day, days)

    def _is_operating_day(self, day: int) -> bool:
        """Return whether occurrence `day` falls on one of the row's weekdays, in local time."""
        if not self.recurrence or self.recurrence.weekdays == EVERY_DAY:
            return True
        weekdays, departure_zone, arrival_zone = self.recurrence
        zone = get_zone(departure_zone if self.plan.etd else arrival_zone)
        return ((self.plan.etd or self.plan.eta).astimezone(zone) + day * DAY).isoweekday() in weekdays

    def _get_eta(self, day: int) -> datetime:
        """Return the planned ETA of occurrence `day`."""
        return _add_days(self.plan.eta, day, self.recurrence.arrival_zone if self.recurrence else "")

    def _get_plan(self, day: int) -> Flight:
        """Return the planned flight with its times moved to occurrence `day`."""
        if not (day and self.recurrence):
            return self.plan
        etd = self.plan.etd and _add_days(self.plan.etd, day, self.recurrence.departure_zone)
        return replace(self.plan, etd=etd, eta=self._get_eta(day))

    def get_progress(self, day: int) -> Progress:
        """Return the progress of occurrence `day`, without the stale fields."""
        if day or not self.stale_fields:
            return NO_PROGRESS if day else self.progress
        return self.progress._replace(**dict.fromkeys(self.stale_fields))

    def _is_held(self, day: int, etd: datetime, now: datetime, latest_atd: datetime | None) -> bool:
        """Return whether the schedule says that occurrence `day` has not left."""
        if day < 0 or (self.recurrence and now - etd > LONG_HOLD and self._is_superseded(day, now)):
            return False
        if (progress := self.get_progress(day)).status in ("held", "unreadable"):
            return True
        has_empty_atd = self.plan.etd is not None and progress.atd is None
        # An earlier occurrence's ATD may be in a file that nobody updates, so a far newer one is needed.
        max_age = RECENT_ATD if self.progress.atd is None else MAX_EARLINESS
        gives_atds = latest_atd is not None and latest_atd >= etd - max_age
        return has_empty_atd and gives_atds and now - etd <= MAX_HOLD_WITHOUT_STATUS

    def _is_superseded(self, day: int, now: datetime) -> bool:
        """Return whether occurrence `day` was planned for more than `MAX_DELAY` before `now`."""
        return now > (self.plan.etd or self.plan.eta) + day * DAY + MAX_DELAY


@dataclass(frozen=True, slots=True)
class BadRow:
    row: int | None
    """The 1-based line number in a table, or index in a JSON list."""
    flight: str | None
    message: str
    text: str = field(default="", compare=False)
    """The cells of a row that could not be read, by which a watched flight is recognized."""


@dataclass(frozen=True, slots=True)
class Schedule:
    rows: tuple[ScheduleRow, ...] = ()
    bad_rows: tuple[BadRow, ...] = ()
    """Those that are not in `rows`, and the unused columns."""
    inactive_count: int = 0

    def list_flights(self, now: datetime, default_aircraft: str | None = None) -> list[Flight]:
        """Return one flight for each row: the occurrence that was read, unless it is from an earlier day."""
        now, latest_atd, flights = ceil_minute(now), find_latest_atd(self.rows), []
        for row in (row.fill_aircraft(default_aircraft) for row in self.rows):
            flight = row.build_flight(0, now, latest_atd)
            if row.recurrence and row.progress != NO_PROGRESS and flight.eta < now - MAX_DELAY:
                _, flight = row.list_occurrences(now, latest_atd)[0]
            flights.append(flight)
        return flights

    def list_problems(self) -> list[BadRow]:
        """Return the bad rows and the rows with faults, in the order of their lines."""
        faulty = (BadRow(row.line, row.plan.flight, " ".join(row.faults)) for row in self.rows if row.faults)
        return sorted([*self.bad_rows, *faulty], key=lambda problem: problem.row or 0)


def find_latest_atd(rows: Iterable[ScheduleRow]) -> datetime | None:
    """Return the latest actual departure time in `rows`, ignoring stale ones, or None."""
    current = (row for row in rows if "atd" not in row.stale_fields)
    atds = (row.plan.etd + atd for row in current if (atd := row.progress.atd) is not None and row.plan.etd)
    return max(atds, default=None)


def ceil_minute(time: datetime) -> datetime:
    """Round `time` up. Flights are resolved for whole minutes, so that they can be cached."""
    return floor_time(time + MINUTE - timedelta.resolution, MINUTE)


def _add_days(time: datetime, days: int, zone: str) -> datetime:
    """Return `time` plus `days` at the same local time of day in `zone`, in UTC."""
    return (time.astimezone(get_zone(zone)) + days * DAY).astimezone(UTC)


def _estimate_times(plan: Flight, progress: Progress) -> tuple[datetime | None, datetime]:
    """Return the ETD and ETA. A missing estimate moves by the other's delay."""
    departure_delay = progress.etd if progress.atd is None else progress.atd
    arrival_delay = progress.eta if progress.ata is None else progress.ata
    if departure_delay is None:  # An early ETA must not make a flight count as having left.
        departure_delay = max(arrival_delay or _ZERO, _ZERO)
    # An ETA that leaves under half of the flight's duration has not been updated yet.
    is_outdated = plan.etd and 2 * (departure_delay - (arrival_delay or _ZERO)) > plan.eta - plan.etd
    if arrival_delay is None or (is_outdated and progress.ata is None):
        arrival_delay = departure_delay
    return plan.etd and plan.etd + departure_delay, plan.eta + arrival_delay


def _get_stated_status(
    progress: Progress, etd: datetime | None, eta: datetime, now: datetime
) -> FlightStatus:
    """Return the status that `progress` states, or that its actual times imply by `now`."""
    latest = now + ACTUAL_TIME_TOLERANCE
    if progress.status == "arrived" or (progress.ata is not None and eta <= latest):
        return "arrived"
    if progress.status in ("cancelled", "diverted", "departed"):
        return progress.status
    return "departed" if progress.atd is not None and etd and etd <= latest else "scheduled"


def _divert_flight(flight: Flight, icao: str) -> Flight:
    """Return `flight` with `icao` as its destination. The row's runway is the old destination's."""
    if icao == flight.destination and flight.status != "diverted":
        return flight
    return replace(
        flight,
        destination=icao,
        diverted_from=flight.destination,
        runway=flight.runway if icao == flight.destination else None,
        alternates=tuple(code for code in flight.alternates if code != icao),
        status="diverted" if flight.is_active else flight.status,
    )
