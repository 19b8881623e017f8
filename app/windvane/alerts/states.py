"""Stores what the alerts job must remember: the risks, their changes, and what each receiver was told."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection, Table, and_, bindparam, delete, func, insert, select

from windvane.alerts.changes import RiskChange, RiskState
from windvane.alerts.debounce import NotificationState
from windvane.alerts.messages import Alert
from windvane.alerts.outbox import AlertKey, read_pending_alerts
from windvane.domain.times import DAY, EPOCH
from windvane.storage.serialization import build_json_adapter, map_stored_names
from windvane.storage.tables import alerts, last_evaluation, risk_changes, risks, told
from windvane.storage.transactions import upsert

RESTORED = EPOCH
"""The time of the last evaluation in a database that has been restored from a backup."""
# A flight is within the forecast for less than this, so an older change is of no interest.
_MAX_CHANGE_AGE = 4 * DAY

Content = TypeVar("Content")

_RISK_KEYS = map_stored_names(
    "level last_change time previous_level causes probability input_checksums checksum_version",
    airports="places",
    flight_checksum="row",
    previous_probability="previous_chance",
)
_NOTIFICATION_KEYS = map_stored_names(
    "level time icao levels below_since hazards members ended_flights has_no_alternate aircraft",
    probability="chance",
    resolved_since="passed_since",
)
_RISK = build_json_adapter(RiskState, _RISK_KEYS)
_CHANGE = build_json_adapter(RiskChange, _RISK_KEYS)
_NOTIFICATION = build_json_adapter(NotificationState, _NOTIFICATION_KEYS)
_ALERT = TypeAdapter(Alert)


def delete_corrupt_rows(connection: Connection) -> int:
    """Delete unparsable rows and return their count. A risk whose waiting alert is lost is alerted again."""
    subjects = [
        row.subject
        for row in connection.execute(select(risks))
        if not _parse_json_or_none(_RISK, row.content)
    ]
    rows = [
        row for row in connection.execute(select(told)) if not _parse_json_or_none(_NOTIFICATION, row.content)
    ]
    lost = {
        key: row
        for key, row in read_pending_alerts(connection).items()
        if not _parse_json_or_none(_ALERT, row.body)
    }
    keys = [AlertKey(row.destination, row.subject) for row in rows]
    save_risk_states(connection, dict.fromkeys(subjects))
    save_notification_states(connection, dict.fromkeys([*keys, *lost]))
    connection.execute(delete(alerts).where(alerts.c.number.in_([row.number for row in lost.values()])))
    return len(subjects) + len(keys) + len(lost)


def _parse_json_or_none(adapter: TypeAdapter[Content], text: str) -> Content | None:
    """Parse the JSON `text` with `adapter`, or return None if it is invalid."""
    try:
        return adapter.validate_json(text)
    except ValidationError:
        return None


def _save_states(
    connection: Connection,
    table: Table,
    adapter: TypeAdapter[Content],
    states: Sequence[tuple[dict[str, str], Content | None]],
) -> None:
    """Upsert each state under its primary key, or delete that row if the state is None."""
    rows = [key | {"content": adapter.dump_json(state).decode()} for key, state in states if state]
    upsert(connection, table, rows)
    if deleted := [key for key, state in states if not state]:
        conditions = (column == bindparam(column.name) for column in table.primary_key)
        connection.execute(delete(table).where(*conditions), deleted)


def read_risk_states(connection: Connection) -> dict[str, RiskState]:
    rows = connection.execute(select(risks))
    return {row.subject: state for row in rows if (state := _parse_json_or_none(_RISK, row.content))}


def save_risk_states(connection: Connection, states: Mapping[str, RiskState | None]) -> None:
    _save_states(connection, risks, _RISK, [({"subject": key}, state) for key, state in states.items()])


def save_risk_changes(connection: Connection, changes: Mapping[str, RiskChange]) -> None:
    rows = [
        {"time": change.time, "subject": subject, "content": _CHANGE.dump_json(change).decode()}
        for subject, change in changes.items()
    ]
    upsert(connection, risk_changes, rows)


def read_last_changes(connection: Connection, time: datetime) -> dict[str, RiskChange]:
    """Return the latest change of each subject, as of `time`."""
    columns = risk_changes.c
    latest = (
        select(columns.subject, func.max(columns.time).label("time"))
        .where(columns.time.between(time - _MAX_CHANGE_AGE, time))
        .group_by(columns.subject)
        .subquery()
    )
    is_latest = and_(columns.time == latest.c.time, columns.subject == latest.c.subject)
    rows = connection.execute(select(columns.subject, columns.content).join(latest, is_latest))
    return {subject: change for subject, content in rows if (change := _parse_json_or_none(_CHANGE, content))}


def read_notification_states(connection: Connection) -> dict[AlertKey, NotificationState]:
    rows = connection.execute(select(told))
    return {AlertKey(row.destination, row.subject): _NOTIFICATION.validate_json(row.content) for row in rows}


def save_notification_states(
    connection: Connection, states: Mapping[AlertKey, NotificationState | None]
) -> None:
    _save_states(connection, told, _NOTIFICATION, [(key._asdict(), state) for key, state in states.items()])


def read_evaluation_time(connection: Connection) -> datetime | None:
    time: datetime | None = connection.scalar(select(last_evaluation.c.time))
    return time


def save_evaluation_time(connection: Connection, time: datetime) -> None:
    connection.execute(delete(last_evaluation))
    connection.execute(insert(last_evaluation).values(time=time))


def mark_restored(connection: Connection) -> None:
    """Record that alerts may have been sent which this database lacks, so that all is stated again."""
    save_evaluation_time(connection, RESTORED)
