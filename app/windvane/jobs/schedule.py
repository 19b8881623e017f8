"""Reads the watched schedule from its path or URL. Only a complete, valid one replaces the stored one."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from hashlib import sha256
from pathlib import Path

import httpx

from windvane.briefing.flights import list_airport_codes
from windvane.briefing.schedule_merge import merge_schedule
from windvane.briefing.watched_schedule import ScheduleChange, WatchedSchedule
from windvane.domain.errors import WindvaneError
from windvane.domain.flights import MAX_SCHEDULE_BYTES
from windvane.domain.schedule import Schedule
from windvane.domain.times import DAY, Clock, floor_time
from windvane.readers.schedule import parse_schedule
from windvane.settings.loading import RELOAD_DEBOUNCE_S, LiveSettings
from windvane.settings.schema import Settings
from windvane.sources.http import download_required, get_host
from windvane.storage.health import CLOCK_TOLERANCE, get_clock_problem, get_confirmed_time
from windvane.storage.reader import StorageReader
from windvane.storage.schedule import (
    ServedAirports,
    StoredSchedule,
    delete_schedule,
    read_schedule_file,
    save_schedule,
)
from windvane.storage.schedule_history import ScheduleState, save_version
from windvane.storage.transactions import Transactions

logger = logging.getLogger(__name__)

# An airport with a flight each week then keeps its history, and nothing is downloaded twice.
AIRPORT_RETENTION = 8 * DAY


class ScheduleError(WindvaneError):
    pass


@dataclass
class ScheduleJob:
    http: httpx.Client
    store: Transactions
    live: LiveSettings
    served: ServedAirports
    clock: Clock
    _is_removal_pending: bool = False
    _recorded_state: ScheduleState | None = None

    def run(self) -> bool:
        """Replace the stored schedule with that at `flights_url`, or delete it if that is empty."""
        settings, now = self.live.current, self.clock()
        with self.store.begin_read() as connection:
            previous = read_schedule_file(connection)
        statuses = StorageReader(self.store.engine).read_job_statuses()
        clock_problem, cutoff = (
            get_clock_problem(statuses, now),
            get_confirmed_time(statuses, now) - AIRPORT_RETENTION,
        )
        if not settings.flights_url:
            if previous is not None:
                with self.store.begin_write() as connection:
                    delete_schedule(connection)
            if not clock_problem:
                self._record_state(ScheduleState(is_watched=False), WatchedSchedule(), now)
            return previous is not None
        if previous is not None and not self.served.get_schedule().digest:
            logger.error("The stored schedule is corrupt: reading it again from flights_url")
            previous = None
        outcome = "no flight is watched" if previous is None else "the last good one stays in force"
        if clock_problem:
            raise ScheduleError(
                f"No schedule is taken while the clock is wrong, so {outcome}. {clock_problem}"
            )
        message = None
        try:
            self._update(settings, previous, cutoff)
        except WindvaneError as error:
            message = f"The schedule cannot be used, so {outcome}. {error}"
        stored, now = self._expire_airports(cutoff), self.clock()
        self._record_state(ScheduleState(stored.changed_at, message), stored.watched, now)
        if message:
            raise ScheduleError(message)
        return True

    def _update(self, settings: Settings, previous: bytes | None, cutoff: datetime) -> None:
        """Fetch, validate and save the schedule, unless it was already read in the same way."""
        was_removal_pending, self._is_removal_pending = self._is_removal_pending, False
        content, source = fetch_schedule(self.http, settings.flights_url)
        now, stored, settings_digest = self.clock(), self.served.get_schedule(), _compute_digest(settings)
        old = stored.watched
        if stored.changed_at and stored.changed_at > now + CLOCK_TOLERANCE:
            logger.warning("The clock was ahead when the schedule was read: dating its rows again")
            old = WatchedSchedule(tuple(entry for entry in old.rows if not entry.row.recurrence))
        elif (content, settings_digest) == (previous, stored.settings_digest):
            return
        schedule = parse_schedule(content, source, now, default_zone=settings.flights_time_zone)
        watched = merge_schedule(old, schedule, settings, now)
        changes = list(watched.iter_changes(old, now)) if previous and old is stored.watched else []
        has_removals = any(change.kind == "removed" for change in changes)
        is_unreadable = has_removals or (schedule.bad_rows and not watched.rows)
        if is_unreadable and not (schedule.rows or schedule.inactive_count):
            detail = "".join(f" Line {problem.row}: {problem.message}" for problem in schedule.bad_rows[:1])
            raise ScheduleError(f"{source} has no flight that can be read.{detail}")
        if previous and _is_truncated(content, previous, schedule):
            raise ScheduleError(f"{source} seems to be cut short. If it is whole, end it with a line break.")
        # A file truncated at the end of a row looks complete, so a removal must be seen by two polls.
        if has_removals and not was_removal_pending:
            self._is_removal_pending = True
            return
        is_unchanged = content == previous and old is stored.watched and watched == old
        airports, changed_at = (
            _update_airports(stored, watched, now, cutoff),
            stored.changed_at if is_unchanged else now,
        )
        self._save(
            content, StoredSchedule(None, changed_at, airports, watched, settings_digest), changes, now
        )
        if watched != stored.watched:
            level = logging.WARNING if watched.bad_rows else logging.INFO
            counts = len(watched.rows), len(watched.bad_rows)
            logger.log(level, "Flights in the schedule: %d. Problems, which /flights lists: %d", *counts)

    def _save(
        self, content: bytes, stored: StoredSchedule, changes: Sequence[ScheduleChange], now: datetime
    ) -> None:
        """Save the schedule and add its version to the history, in one transaction."""
        state = ScheduleState(stored.changed_at)
        with self.store.begin_write() as connection:
            save_schedule(connection, content, stored)
            save_version(connection, state, stored.watched, changes, now)
        self._recorded_state = state

    def _expire_airports(self, cutoff: datetime) -> StoredSchedule:
        """Renew and expire the served airports, also while the file is unchanged, and return the schedule."""
        stored = self.served.get_schedule()
        if (airports := _update_airports(stored, stored.watched, self.clock(), cutoff)) != stored.airports:
            with self.store.begin_write() as connection:
                content = read_schedule_file(connection) or b""
                save_schedule(connection, content, replace(stored, airports=airports))
            return self.served.get_schedule()
        return stored

    def _record_state(self, state: ScheduleState, watched: WatchedSchedule, now: datetime) -> None:
        """Record in the history a state that came without a new version, such as an error."""
        if state != self._recorded_state:
            with self.store.begin_write() as connection:
                save_version(connection, state, watched, (), now)
            self._recorded_state = state


def _compute_digest(settings: Settings) -> str:
    """Return a digest of the settings that affect how a row is read."""
    values = settings.flights_time_zone, settings.default_aircraft, settings.aircraft, list(settings.airport)
    return sha256(repr(values).encode()).hexdigest()


def _update_airports(
    stored: StoredSchedule, watched: WatchedSchedule, now: datetime, cutoff: datetime
) -> dict[str, int]:
    """Return `stored.airports` renewed for the listed flights, without those last named before `cutoff`."""
    # Whole days avoid a write at each poll.
    oldest_s, today_end_s = cutoff.timestamp(), int((floor_time(now, DAY) + DAY).timestamp())
    airports = {
        icao: min(time_s, today_end_s) for icao, time_s in stored.airports.items() if time_s > oldest_s
    }
    codes = list_airport_codes(entry.flight for entry in watched.list_flights(now))
    return airports | {code: today_end_s for code in codes if len(code) == 4}


def fetch_schedule(http: httpx.Client, location: str) -> tuple[bytes, str]:
    """Return the content at a path or URL, and a name for it that reveals no password."""
    if "://" in location:
        content = download_required(http, location, max_bytes=MAX_SCHEDULE_BYTES)
        return content, f"The reply of {get_host(location)}"
    return _read_stable_file(Path(location)), Path(location).name


def _read_stable_file(path: Path) -> bytes:
    """Read the file once it has been unmodified for `RELOAD_DEBOUNCE_S`, as it may be partly written."""
    try:
        if not path.is_file():
            raise ScheduleError(f"There is no file {path}.")
        first = path.stat()
        time.sleep(min(RELOAD_DEBOUNCE_S, max(0, first.st_mtime + RELOAD_DEBOUNCE_S - time.time())))
        with path.open("rb") as file:
            content = file.read(MAX_SCHEDULE_BYTES + 1)
        last = path.stat()
    except OSError as error:
        raise ScheduleError(f"Cannot read {path}: {error.strerror}.") from None
    if first.st_ino == last.st_ino and (first.st_mtime_ns, first.st_size) != (last.st_mtime_ns, last.st_size):
        raise ScheduleError(f"{path.name} is still being written.")
    return content


def _is_truncated(content: bytes, previous: bytes, schedule: Schedule) -> bool:
    """Return whether `content` seems to end within a row. Half a row can parse, with another time."""
    lines, old_lines = content.splitlines(), previous.splitlines()
    if not lines or content.rstrip(b"\0").endswith((b"\n", b"\r", b"]", b"}")) or lines[-1] in old_lines:
        return False
    is_bad = any(problem.row == len(lines) for problem in schedule.bad_rows)
    return is_bad or any(line.startswith(lines[-1]) for line in old_lines)
