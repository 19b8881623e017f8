"""Merges a new version of the watched schedule, keeping each flight's identity and its last good row."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from difflib import SequenceMatcher
from functools import cache, lru_cache
from typing import NamedTuple

from windvane.briefing.formatting import format_day_time, join_names
from windvane.briefing.watched_schedule import WatchedRow, WatchedSchedule
from windvane.domain.airport_directory import UnknownAirportError
from windvane.domain.airports import CONDITIONS, DRY
from windvane.domain.flights import MAX_FLIGHTS, Flight
from windvane.domain.schedule import (
    LISTED_AFTER_ETA,
    MAX_EARLINESS,
    NO_PROGRESS,
    BadRow,
    Progress,
    Schedule,
    ScheduleRow,
)
from windvane.domain.times import DAY, HOUR, format_time
from windvane.settings.schema import Settings

# A flight keeps its identity while its scheduled time moves by less than this.
MAX_ETA_CHANGE = 12 * HOUR
# A flight that moves further than these has a mistyped date, or an ETA that did not follow its ETD.
MAX_POSTPONEMENT, MAX_DURATION_CHANGE = 7 * DAY, 6 * HOUR
# No export has rows this old.
MAX_ROW_AGE = 300 * DAY


def merge_schedule(
    previous: WatchedSchedule, schedule: Schedule, settings: Settings, now: datetime
) -> WatchedSchedule:
    """Return `schedule` with the identities and the last good versions of the matching rows of `previous`."""
    return _Merge(previous, settings, now).run(schedule)


class _Old(NamedTuple):
    """A row of the previous version, with its first listed occurrence if it has one."""

    entry: WatchedRow
    days: list[int]
    flight: Flight | None

    @property
    def row(self) -> ScheduleRow:
        return self.entry.row


class _Merge:
    """Matches the rows of a new version with those of `previous`."""

    def __init__(self, previous: WatchedSchedule, settings: Settings, now: datetime) -> None:
        self._now, self._settings, self._latest_atd = now, settings, previous.latest_atd
        self._unmatched: dict[int, _Old] = {}
        for index, entry in enumerate(previous.rows):
            listed = dict(entry.row.list_occurrences(now, previous.latest_atd))
            self._unmatched[index] = _Old(entry, list(listed), next(iter(listed.values()), None))
        types = settings.aircraft
        self._type_names = {name.upper() for name in settings.map_type_names()}
        listed_conditions = (name for entry in types.values() for name in (*entry.landing, *entry.takeoff))
        self._conditions = {*CONDITIONS, *listed_conditions}
        self._is_airport = cache(self._is_known_airport)

    def run(self, schedule: Schedule) -> WatchedSchedule:
        """Return `schedule` with the old rows' identities, and their last good versions for faulty rows."""
        rows = [self._add_faults(row) for row in schedule.rows]
        matches = self._match_rows(rows)
        entries, problems, default_aircraft = [], [], self._settings.default_aircraft
        keys = {old.entry.key for old in (*matches.values(), *self._unmatched.values())}
        for index, row in enumerate(rows):
            faults = [*row.faults, *self._iter_type_faults(row)]
            old = matches.get(index)
            if old and (typos := self._list_typos(old, row)):
                entries.append(old.entry)
                faults = [*typos, "Its last good row is watched."]
            elif old and _compute_distance(old, row) < MAX_ETA_CHANGE:
                continued, emptied = _retain_emptied_cells(old, row, self._now)
                entries.append(self._continue_row(old, continued.fill_aircraft(default_aircraft)))
                faults += emptied
            else:
                key = f"{row.plan.flight} {row.plan.destination} {format_time(row.plan.eta)}"
                keys.add(key := f"{key} {len(keys)}" if key in keys else key)
                entries.append(WatchedRow(key, row.fill_aircraft(default_aircraft)))
            if faults:
                problems.append(BadRow(row.line, row.plan.flight, " ".join(faults)))
        for bad_row in schedule.bad_rows:
            retained = self._pop_rows_named_by(bad_row)
            entries += retained
            message = f"{bad_row.message} Its last good row is watched."
            names = dict.fromkeys(entry.row.plan.flight for entry in retained)
            problems += [BadRow(bad_row.row, name, message) for name in names] or [replace(bad_row, text="")]
        return WatchedSchedule.from_unordered(entries, problems)

    def _is_known_airport(self, code: str) -> bool:
        try:
            return bool(self._settings.find_airport(code))
        except UnknownAirportError:
            return False

    def _add_faults(self, row: ScheduleRow) -> ScheduleRow:
        """Return `row` with the faults that only the settings or the clock reveal."""
        plan = row.plan
        codes = filter(None, (plan.destination, plan.origin, row.progress.diverted_to))
        faults = [f"{code!r} is not a known airport." for code in codes if not self._is_airport(code)]
        for condition in plan.condition, plan.origin_condition:
            if condition and condition.lower() not in self._conditions:
                faults.append(f"{condition!r} is not a known runway condition.")
        if plan.eta < self._now - MAX_ROW_AGE:
            faults.append(f"The ETA is in the past, on {plan.eta:%Y-%m-%d}: check the year.")
        return replace(row, faults=(*row.faults, *faults)) if faults else row

    def _iter_type_faults(self, row: ScheduleRow) -> Iterator[str]:
        """Yield a message if the aircraft type of `row` is not among the configured ones."""
        aircraft = row.plan.aircraft
        if aircraft and self._type_names and aircraft.upper() not in self._type_names:
            yield f"{aircraft!r} is not a known aircraft type."

    def _match_rows(self, rows: Sequence[ScheduleRow]) -> dict[int, _Old]:
        """Map indices of `rows` to old rows. The closest matches come first, so that none takes another's."""
        matches: dict[int, _Old] = {}
        passes: list[tuple[Callable[[ScheduleRow], Hashable], timedelta]] = [
            (_get_exact_key, MAX_ETA_CHANGE),
            (lambda row: (row.plan.flight, row.plan.destination, row.recurrence), MAX_ETA_CHANGE),
            (lambda row: (row.plan.flight, row.plan.destination), MAX_ETA_CHANGE),
            (lambda row: row.plan.flight, MAX_ETA_CHANGE),
            (lambda row: row.plan.flight, timedelta.max),  # only to recognize a mistyped date
        ]
        for number, (get_key, max_distance) in enumerate(passes):
            groups: dict[Hashable, dict[int, _Old]] = defaultdict(dict)
            for old_index, old in self._unmatched.items():
                if number < 3 or self._is_upcoming(old):  # Else the new row is the next leg, or next day.
                    groups[get_key(old.row)][old_index] = old
            for index, row in enumerate(rows):
                if index not in matches and (group := groups.get(get_key(row))):
                    distance, old_index = min(
                        (_compute_distance(old, row), key) for key, old in group.items()
                    )
                    if distance < max_distance:
                        matches[index] = group.pop(old_index)
                        del self._unmatched[old_index]
        return matches

    def _is_upcoming(self, old: _Old) -> bool:
        return old.flight is not None and old.flight.is_active

    def _list_typos(self, old: _Old, row: ScheduleRow) -> list[str]:
        """Return the reasons to watch `old` in place of `row`, its new version."""
        if not old.flight:
            return []
        before, plan = old.row.plan, row.plan
        typos = [fault for fault in row.faults if fault not in old.row.faults]
        if row.progress.status == "unreadable":  # An airline's own word must not block the row's estimates.
            typos = [fault for fault in typos if not fault.startswith("The status")]
        if not any(self._iter_type_faults(old.row)) and _is_misspelling(plan.aircraft, before.aircraft):
            typos += self._iter_type_faults(row)
        default = self._settings.default_aircraft
        if default and not plan.aircraft and before.aircraft not in (None, default):
            typos.append("This row has lost its aircraft type.")
        if before.origin and not plan.origin and plan.etd:
            typos.append("This row has lost its origin.")
        if row.has_extra_cells and not old.row.has_extra_cells and _get_cells(row) != _get_cells(old.row):
            typos.append("This row has more cells than the header, so they may be in the wrong columns.")
        duration = plan.eta - (plan.etd or plan.eta)
        is_same_route = (before.origin, before.destination) == (plan.origin, plan.destination)
        if is_same_route and before.etd and duration > before.eta - before.etd + MAX_DURATION_CHANGE:
            typos.append(f"The flight would take {duration / HOUR:.0f} h: check its times.")
        if not typos and not row.recurrence and old.flight.is_active and old.flight.eta > self._now:
            flight = row.build_flight(0, self._now, self._latest_atd)
            has_passed = flight.is_active and flight.eta + LISTED_AFTER_ETA <= self._now
            if has_passed or flight.eta > old.flight.eta + MAX_POSTPONEMENT:
                typos.append(f"The ETA has moved to {format_day_time(flight.eta)} {flight.eta.year}.")
        return typos

    def _continue_row(self, old: _Old, row: ScheduleRow) -> WatchedRow:
        """Return `row` with the identity of `old`, and with each cell of its progress in its occurrence."""
        if not row.plan.aircraft and (old.row.plan.aircraft or old.row.plan.is_aircraft_missing):
            row = replace(row, plan=replace(row.plan, is_aircraft_missing=True))
        if row.progress.status == "unreadable" and old.row.progress.status in ("departed", "diverted"):
            row = replace(row, progress=row.progress._replace(status=old.row.progress.status))
        offset = round((row.plan.eta - old.row.plan.eta) / DAY)
        if not row.recurrence:
            return WatchedRow(old.entry.key, row, old.entry.day + offset)
        row = row.shift_days(-offset)
        values = zip(Progress._fields, row.progress, old.row.progress, strict=True)
        is_unchanged = {name: value == old_value for name, value, old_value in values if value is not None}
        unchanged = tuple(name for name in is_unchanged if is_unchanged[name])
        is_under_way = old.days == [0] and (row.plan.etd or row.plan.eta) <= self._now + MAX_EARLINESS
        if len(unchanged) < len(is_unchanged) and not is_under_way:
            fresh = replace(row, stale_fields=unchanged)
            if day := fresh.select_day(self._now, LISTED_AFTER_ETA):
                return WatchedRow(old.entry.key, fresh.shift_days(day), old.entry.day + day)
        stale_fields = tuple(name for name in old.row.stale_fields if name in unchanged)
        return WatchedRow(old.entry.key, replace(row, stale_fields=stale_fields), old.entry.day)

    def _pop_rows_named_by(self, bad_row: BadRow) -> list[WatchedRow]:
        """Remove and return the unmatched listed rows that `bad_row` may be a mistyped version of."""
        listed = {key: old.row.plan for key, old in self._unmatched.items() if old.flight}
        text = _strip_punctuation(bad_row.text)
        keys = [key for key, plan in listed.items() if plan.flight == bad_row.flight and bad_row.text != "#"]
        keys = keys or [
            key for key, plan in listed.items() if text and _strip_punctuation(plan.flight) in text
        ]
        if not (keys or bad_row.flight):
            keys = [key for key, plan in listed.items() if plan.destination in text]
        return [self._unmatched.pop(key).entry for key in keys]


def _retain_emptied_cells(old: _Old, row: ScheduleRow, now: datetime) -> tuple[ScheduleRow, list[str]]:
    """Return `row` with the last values of its emptied cells, and a message if there are any.

    They hold for the listed flight only. Without them, its risk could fall for lack of information.
    """
    if not (flight := old.flight) or not flight.is_active:
        return row, []
    names = ["condition", "runway"] * (row.plan.destination == old.row.plan.destination)
    names += ["origin_condition", "origin_runway"] * (
        row.plan.origin == flight.origin and not flight.has_left
    )
    cells = {
        name: value
        for name in names
        if (value := getattr(flight, name)) and value.lower() != DRY and not getattr(row.plan, name)
    }
    if cells:
        sta = (flight.sta or flight.eta) + MAX_ETA_CHANGE
        row = replace(row, retained_cells=tuple(cells.items()), retained_until=sta)
    lost = {}
    if (before := old.row.get_progress(old.days[0])) != NO_PROGRESS:
        values = zip(Progress._fields, before, row.progress, strict=True)
        changed = {name: value for name, value, new_value in values if value != new_value}
        # Before the scheduled time, or beside a new value, an empty estimate or status is an update.
        is_due = (flight.std or flight.sta or flight.eta) <= now
        is_retimed = bool((row.plan.eta - old.row.plan.eta) % DAY)
        if is_due and not is_retimed and all(getattr(row.progress, name) is None for name in changed):
            lost = changed
        elif before.diverted_to and not row.progress.diverted_to:
            lost = {"diverted_to": before.diverted_to}
        row = replace(row, progress=row.progress._replace(**lost))  # type: ignore[arg-type]
    if not (emptied := [*cells, *lost]):
        return row, []
    advice = "The last value holds for this flight: give the new one."
    return row, [f"This row has lost its {join_names(emptied)}. {advice}"]


@lru_cache(maxsize=2 * MAX_FLIGHTS)
def _strip_punctuation(text: str) -> str:
    return re.sub(r"\W", "", text) or text


def _get_exact_key(row: ScheduleRow) -> Hashable:
    """Return the key for an exact match of rows: flight, destination, recurrence and planned ETA."""
    plan = row.plan
    return plan.flight, plan.destination, row.recurrence, plan.eta.time() if row.recurrence else plan.eta


def _get_cells(row: ScheduleRow) -> Hashable:
    """Return what `row` says, apart from its day."""
    plan = row.plan
    times = plan.eta.time(), plan.etd and plan.etd.time()
    return replace(plan, eta=datetime.min, etd=None), times, row.progress  # noqa: DTZ901


def _compute_distance(old: _Old, row: ScheduleRow) -> timedelta:
    """Return the distance between the scheduled arrivals, modulo a day if `row` repeats."""
    change = row.plan.eta - old.row.plan.eta
    if row.recurrence and (old.flight or old.row.recurrence):
        return abs(change - round(change / DAY) * DAY)
    return abs(change - (old.days[0] * DAY if old.days else timedelta()))


def _is_misspelling(name: str | None, known_name: str | None) -> bool:
    """Return whether `name` is like JTE for JET. A321 for A320 is not: it is another type."""
    if not (name and known_name) or re.findall(r"\d", name) != re.findall(r"\d", known_name):
        return False
    return SequenceMatcher(None, name.upper(), known_name.upper()).ratio() > 0.6
