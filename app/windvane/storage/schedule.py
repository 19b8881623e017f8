"""Stores the last valid version of the watched schedule, and resolves the airports served for it."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from hashlib import sha256
from threading import Lock

from sqlalchemy import Connection, Engine, delete, insert, select
from sqlalchemy.exc import SQLAlchemyError

from windvane.briefing.watched_schedule import WatchedSchedule
from windvane.domain.airport_directory import UnknownAirportError
from windvane.domain.airports import Airport
from windvane.settings.loading import LiveSettings
from windvane.storage.serialization import build_json_adapter, map_stored_names
from windvane.storage.tables import schedule

SCHEDULE_JOB = "schedule"
# `Progress` and `Recurrence` are stored as arrays.
SCHEDULE_KEYS = map_stored_names(
    "rows bad_rows key row day plan progress recurrence stale_fields faults has_extra_cells line "
    "flight destination eta aircraft condition alternates origin etd runway origin_runway origin_condition "
    "is_aircraft_missing status has_left diverted_from sta std held_since atd ata diverted_to "
    "retained_cells retained_until "
    "weekdays departure_zone arrival_zone message text time kind id previous changed_at error is_watched"
)
_SCHEDULE_ADAPTER = build_json_adapter(WatchedSchedule, SCHEDULE_KEYS)
_POLL_INTERVAL_S = 1


@dataclass(frozen=True, slots=True)
class StoredSchedule:
    digest: str | None = None
    changed_at: datetime | None = None
    airports: Mapping[str, int] = field(default_factory=dict)
    """By ICAO code, when a listed flight last named the airport, in epoch seconds."""
    watched: WatchedSchedule = field(default_factory=WatchedSchedule)
    settings_digest: str | None = None
    """Of the settings with which the file was read."""


_NO_SCHEDULE = StoredSchedule()


def save_schedule(connection: Connection, content: bytes, stored: StoredSchedule) -> None:
    """Replace the schedule with `stored`, which was read from `content`. Its digest is computed here."""
    flights = _SCHEDULE_ADAPTER.dump_json(stored.watched, exclude_defaults=True).decode()
    row = {"changed_at": stored.changed_at, "airports": dict(stored.airports), "flights": flights}
    row["settings_digest"] = stored.settings_digest
    digest = sha256(repr(row).encode() + content).hexdigest()
    delete_schedule(connection)
    connection.execute(insert(schedule), row | {"content": content, "digest": digest})


def delete_schedule(connection: Connection) -> None:
    connection.execute(delete(schedule))


def read_schedule_file(connection: Connection) -> bytes | None:
    """Return the bytes of the schedule's file, as they were read."""
    content: bytes | None = connection.scalar(select(schedule.c.content))
    return content


class ServedAirports:
    """The airports of the settings, and those of the stored schedule."""

    def __init__(self, engine: Engine, live: LiveSettings) -> None:
        self._engine, self._live = engine, live
        self._stored, self._next_poll_s = StoredSchedule(), 0.0
        # The airports, after the settings and the schedule that they were resolved from.
        self._served: tuple[object, object, list[Airport]] = None, None, []
        self._lock = Lock()

    def get_schedule(self) -> StoredSchedule:
        """Return the current schedule. Until it changes, it is the same object and costs one small query."""
        if not self._live.current.flights_url:
            return _NO_SCHEDULE
        self._next_poll_s = time.monotonic() + min(_POLL_INTERVAL_S, self._live.current.poll_seconds / 4)
        with self._engine.connect() as connection:
            if connection.scalar(select(schedule.c.digest)) != self._stored.digest:
                with self._lock:
                    self._stored = _read_schedule(connection)
        return self._stored

    def get_airports(self) -> list[Airport]:
        """Return the same list until it changes. It polls the database at intervals, and never raises."""
        settings = self._live.current
        if not settings.flights_url:
            return self._live.airports
        if time.monotonic() >= self._next_poll_s:
            with suppress(SQLAlchemyError):
                self.get_schedule()
        stored = self._stored
        last_settings, last_stored, airports = self._served
        if last_settings is not settings or last_stored is not stored:
            served = {airport.icao: airport for airport in self._live.airports}
            for icao in sorted(stored.airports.keys() - served):
                with suppress(UnknownAirportError):  # its flights report the error
                    served[icao] = settings.find_airport(icao)
            if (resolved := list(served.values())) != airports:
                airports = resolved
            self._served = settings, stored, airports
        return airports


def _read_schedule(connection: Connection) -> StoredSchedule:
    """Return the stored schedule, or `_NO_SCHEDULE` if there is none or it cannot be parsed."""
    columns = schedule.c["digest", "changed_at", "airports", "flights", "settings_digest"]
    with suppress(ValueError):  # the job replaces a corrupt one
        if row := connection.execute(select(*columns)).first():
            watched = _SCHEDULE_ADAPTER.validate_json(row.flights)
            return StoredSchedule(row.digest, row.changed_at, row.airports, watched, row.settings_digest)
    return _NO_SCHEDULE
