"""Keeps each version of the watched schedule, for `issued_before`, and the log of its changes.

A version is a set of items: its state, its rows and its problems. An item is stored once, with the interval
in which it was in force, so that a version costs only what it changes.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256
from typing import NamedTuple

from pydantic import ValidationError
from sqlalchemy import Connection, bindparam, delete, select, update

from windvane.briefing.watched_schedule import ScheduleChange, WatchedRow, WatchedSchedule
from windvane.domain.errors import CorruptDataError
from windvane.domain.schedule import BadRow
from windvane.storage.health import CLOCK_TOLERANCE
from windvane.storage.schedule import SCHEDULE_KEYS
from windvane.storage.serialization import build_json_adapter
from windvane.storage.tables import schedule_history as history
from windvane.storage.transactions import upsert

# About 400 MB. It is reached within `keep_days` only if over 10,000 rows change each day.
MAX_PAST_ITEMS = 1_000_000


@dataclass(frozen=True, slots=True)
class ScheduleState:
    changed_at: datetime | None = None
    """When the version in force was first read. None if there is none."""
    error: str | None = None
    """Why the newest file was rejected."""
    is_watched: bool = True


class ScheduleVersion(NamedTuple):
    state: ScheduleState
    watched: WatchedSchedule


_STATE = build_json_adapter(ScheduleState, SCHEDULE_KEYS)
_ROW = build_json_adapter(WatchedRow, SCHEDULE_KEYS)
_PROBLEM = build_json_adapter(BadRow, SCHEDULE_KEYS)
_CHANGE = build_json_adapter(ScheduleChange, SCHEDULE_KEYS)
_IS_CURRENT = history.c.until.is_(None)
_TIME = bindparam("time", type_=history.c.since.type)
_WAS_IN_FORCE = (history.c.since <= _TIME) & (_IS_CURRENT | (history.c.until > _TIME))


def save_version(
    connection: Connection,
    state: ScheduleState,
    watched: WatchedSchedule,
    changes: Iterable[ScheduleChange],
    now: datetime,
) -> None:
    """Make the given version the one in force from `now`, and log its `changes`."""
    contents = [("state", _STATE.dump_json(state))]
    contents += [("row", _ROW.dump_json(entry, exclude_defaults=True)) for entry in watched.rows]
    contents += [("problem", _PROBLEM.dump_json(bad, exclude_defaults=True)) for bad in watched.bad_rows]
    items = {item["digest"]: item for item in (_build_item(*pair) for pair in contents)}
    _delete_future_items(connection, now)
    current = dict(connection.execute(select(history.c.digest, history.c.since).where(_IS_CURRENT)).all())
    since = max([now, *current.values()])  # A clock that is set back a little must not change the past.
    if ended := [{"old": digest, "start": current[digest]} for digest in current.keys() - items.keys()]:
        is_item = (history.c.digest == bindparam("old")) & (history.c.since == bindparam("start"))
        connection.execute(update(history).where(is_item).values(until=since), ended)
    added = [item | {"since": since, "until": None} for key, item in items.items() if key not in current]
    logged = (_build_item("change", _CHANGE.dump_json(change, exclude_defaults=True)) for change in changes)
    upsert(connection, history, added + [item | {"since": since, "until": since} for item in logged])


def read_version_at(connection: Connection, time: datetime) -> ScheduleVersion | None:
    """Return the version that was in force at `time`, or None if it is not known."""
    contents = defaultdict(list)
    query = select(history.c.kind, history.c.content).where(_WAS_IN_FORCE)
    for kind, content in connection.execute(query, {"time": time}):
        contents[kind].append(content)
    if not contents["state"]:
        return None
    try:
        rows = map(_ROW.validate_json, contents["row"])
        watched = WatchedSchedule.from_unordered(rows, map(_PROBLEM.validate_json, contents["problem"]))
        return ScheduleVersion(_STATE.validate_json(contents["state"][0]), watched)
    except ValidationError:
        raise CorruptDataError("schedule") from None


def is_known_at(connection: Connection, time: datetime) -> bool:
    """Return whether the history has the version of the schedule that was in force at `time`."""
    query = select(history.c.since).where(_WAS_IN_FORCE, history.c.kind == "state").limit(1)
    return connection.scalar(query, {"time": time}) is not None


def read_changes(connection: Connection, start: datetime, end: datetime) -> list[ScheduleChange]:
    """Return the changes from `start` to `end`, both inclusive, the oldest first."""
    query = select(history.c.content).where(history.c.until.between(start, end), history.c.kind == "change")
    try:
        changes = map(_CHANGE.validate_json, connection.scalars(query))
        return sorted(changes, key=lambda change: (change.time, change.id))
    except ValidationError:
        raise CorruptDataError("schedule") from None


def delete_old_versions(connection: Connection, cutoff: datetime) -> None:
    """Delete the items that ended by `cutoff`, and the oldest beyond `MAX_PAST_ITEMS`.

    A state ends no later than its rows, so a version that has lost a row is no longer known.
    """
    newest_first = select(history.c.until).where(~_IS_CURRENT).order_by(history.c.until.desc())
    excess_until = connection.scalar(newest_first.offset(MAX_PAST_ITEMS).limit(1))
    connection.execute(delete(history).where(history.c.until <= max(cutoff, excess_until or cutoff)))


def _build_item(kind: str, content: bytes) -> dict[str, object]:
    """Return the history table's columns for `content`: its digest, `kind` and text."""
    return {"digest": sha256(content).hexdigest()[:24], "kind": kind, "content": content.decode()}


def _delete_future_items(connection: Connection, now: datetime) -> None:
    """Undo what was recorded while the clock was ahead."""
    is_unfinished = history.c.until > now + CLOCK_TOLERANCE
    is_future = history.c.since > now + CLOCK_TOLERANCE
    connection.execute(delete(history).where(_IS_CURRENT | is_unfinished, is_future))
    connection.execute(update(history).where(is_unfinished).values(until=now))
