"""The watched schedule: its flights at a given time, and their changes between two versions."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Literal, NamedTuple

from windvane.briefing.flights import list_long_holds
from windvane.domain.flights import Flight
from windvane.domain.schedule import (
    BadRow,
    ScheduleRow,
    ceil_minute,
    find_latest_atd,
)


class WatchedFlight(NamedTuple):
    id: str
    """Of one occurrence. It is unchanged by a delay, an aircraft swap, a reroute or a diversion."""
    flight: Flight


@dataclass(frozen=True, slots=True)
class WatchedRow:
    key: str
    row: ScheduleRow
    day: int = 0
    """The days from the occurrence that `key` identifies to day 0 of `row`."""

    def get_id(self, day: int) -> str:
        """Return the flight id of occurrence `day`: the row's key, with any offset in days."""
        return f"{self.key} {self.day + day:+d}" if self.day + day else self.key


@dataclass(frozen=True, slots=True)
class ScheduleChange:
    time: datetime
    kind: Literal["new", "rerouted", "removed"]
    id: str
    flight: Flight
    previous: Flight | None = None


@dataclass(frozen=True)
class WatchedSchedule:
    rows: tuple[WatchedRow, ...] = ()
    bad_rows: tuple[BadRow, ...] = ()

    @classmethod
    def from_unordered(cls, rows: Iterable[WatchedRow], bad_rows: Iterable[BadRow]) -> "WatchedSchedule":
        """Sort the items, so that a version that is read from the history equals the original."""
        problems = sorted(set(bad_rows), key=lambda bad: (bad.row or 0, bad.flight or "", bad.message))
        return cls(tuple(sorted(rows, key=lambda entry: entry.key)), tuple(problems))

    @cached_property
    def latest_atd(self) -> datetime | None:
        return find_latest_atd(entry.row for entry in self.rows)

    @cached_property
    def _flights_by_minute(self) -> dict[datetime, list[WatchedFlight]]:
        """The cache of `list_flights`."""
        return {}

    def list_flights(self, now: datetime) -> list[WatchedFlight]:
        """Return the flights that are listed at `now`. Within a minute, it is the same list."""
        if (flights := self._flights_by_minute.get(minute := ceil_minute(now))) is None:
            flights = [
                WatchedFlight(entry.get_id(day), flight)
                for entry in self.rows
                for day, flight in entry.row.list_occurrences(minute, self.latest_atd)
            ]
            self._flights_by_minute.clear()
            self._flights_by_minute[minute] = flights
        return flights

    def get_upcoming_ids(self, now: datetime) -> set[str]:
        """Return the ids of the active flights whose ETA is after `now`."""
        return {id_ for id_, flight in self.list_flights(now) if flight.eta > now and flight.is_active}

    def list_problems(self, now: datetime) -> list[BadRow]:
        """Return the bad rows, and the flights that have been held for too long at `now`."""
        return [*self.bad_rows, *list_long_holds((flight for _, flight in self.list_flights(now)), now)]

    def iter_changes(self, previous: "WatchedSchedule", now: datetime) -> Iterator[ScheduleChange]:
        """Yield the flights that are new, rerouted or removed since `previous`."""
        old_flights, new_flights = dict(previous.list_flights(now)), dict(self.list_flights(now))
        for id_, flight in new_flights.items():
            if not (old := old_flights.get(id_)):
                yield ScheduleChange(now, "new", id_, flight)
            elif (old.origin, old.destination) != (flight.origin, flight.destination):
                yield ScheduleChange(now, "rerouted", id_, flight, old)
        for id_ in sorted(previous.get_upcoming_ids(now) - new_flights.keys()):
            yield ScheduleChange(now, "removed", id_, old_flights[id_])
