"""Stores the queue of alerts, which is also their record."""

import secrets
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from typing import Literal, NamedTuple

import orjson
from sqlalchemy import ColumnElement, Connection, bindparam, delete, func, insert, or_, select, update

from windvane.alerts.messages import RESOLVING_TYPES, Alert
from windvane.storage.tables import alerts, receivers, risk_changes

MAX_STORED_ALERTS = 100_000
STORE_SUBJECT = "the store"

Status = Literal["waiting", "sent", "overtaken"]

_IS_WAITING = alerts.c.status == "waiting"
_SELECT_STATUS = select(func.count(), func.min(alerts.c.created_at), func.max(alerts.c.problem)).where(
    _IS_WAITING
)
# Unlike IS NOT NULL, the first comparison makes SQLite use the index.
_IS_PARTLY_SENT = (alerts.c.delivered_targets > "") & (alerts.c.status != "overtaken")
_IS_PENDING = _IS_WAITING | _IS_PARTLY_SENT
_IS_OPEN = alerts.c.closed_at.is_(None)


class AlertKey(NamedTuple):
    destination: str
    """The receiver's key."""
    subject: str


@dataclass(frozen=True, slots=True)
class StoredAlert:
    number: int
    id: str
    created_at: datetime
    destination: str
    subject: str
    body: str
    status: Status
    attempts: int
    sent_at: datetime | None
    problem: str | None
    receiver: str
    closed_at: datetime | None
    delivered_targets: str | None
    """`Envelope.delivered`, separated by spaces, while other targets or pieces are still to be sent."""

    @property
    def alert(self) -> Alert:
        alert: Alert = orjson.loads(self.body)
        return alert

    @property
    def is_resolution(self) -> bool:
        return self.alert["type"] in RESOLVING_TYPES


def enqueue_alerts(connection: Connection, new: Mapping[AlertKey, Alert | None], now: datetime) -> None:
    """Supersede the earlier alerts of every key of `new`, then add each new alert that is not None."""
    if not new:
        return
    _update_by_key(connection, _IS_WAITING, new, status="overtaken")
    _update_by_key(connection, _IS_PARTLY_SENT, new, delivered_targets=None)
    close_alerts(connection, new, now)
    last_number = connection.scalar(select(func.max(alerts.c.number))) or 0
    names = dict(connection.execute(select(receivers.c.key, receivers.c.name)).all())
    rows = [
        key._asdict()
        | {"number": number, "id": generate_alert_id(), "body": orjson.dumps(alert).decode()}
        | {"receiver": names.get(key.destination, ""), "closed_at": None if _is_in_force(alert) else now}
        for number, (key, alert) in enumerate(new.items(), last_number + 1)
        if alert
    ]
    if rows:
        connection.execute(insert(alerts).values(status="waiting", attempts=0, created_at=now), rows)


def _is_in_force(alert: Alert) -> bool:
    """Return whether `alert` stays in force. A `risk.unknown` does if it is a grouped notice."""
    is_notice = alert["type"] == "risk.unknown" and not alert["data"]["icao"]
    return is_notice or alert["type"] in ("risk.raised", "service.late")


def close_alerts(connection: Connection, keys: Collection[AlertKey], now: datetime) -> None:
    _update_by_key(connection, _IS_OPEN, keys, closed_at=now)


def reopen_alerts(connection: Connection, keys: Collection[AlertKey]) -> None:
    """Put the latest alert of each of `keys` in force again, if it is of a risk that has not been cleared."""
    if keys:
        query = select(func.max(alerts.c.number), alerts.c.destination, alerts.c.subject)
        rows = connection.execute(query.group_by(alerts.c.destination, alerts.c.subject))
        numbers = [number for number, *key in rows if tuple(key) in keys]
        is_raised = alerts.c.body.startswith('{"type":"risk.raised"') & (alerts.c.status == "sent")
        connection.execute(
            update(alerts).where(alerts.c.number.in_(numbers), is_raised).values(closed_at=None)
        )


def read_open_keys(connection: Connection) -> set[AlertKey]:
    """Return the keys of the alerts in force, except those about the store, which the watchdog closes."""
    query = select(alerts.c.destination, alerts.c.subject).where(_IS_OPEN, alerts.c.subject != STORE_SUBJECT)
    return {AlertKey(*row) for row in connection.execute(query)}


def _update_by_key(
    connection: Connection, condition: ColumnElement[bool], keys: Collection[AlertKey], **values: object
) -> None:
    """Set `values` on the alerts of `keys` that meet `condition`, which must be an indexed one."""
    rows = connection.execute(
        select(alerts.c.number, alerts.c.destination, alerts.c.subject).where(condition)
    )
    if numbers := [{"old": number} for number, *key in rows if tuple(key) in keys]:
        connection.execute(update(alerts).where(alerts.c.number == bindparam("old")).values(values), numbers)


def generate_alert_id() -> str:
    return f"msg_{secrets.token_hex(12)}"


def read_pending_alerts(connection: Connection) -> dict[AlertKey, StoredAlert]:
    """Return each key's latest alert that is waiting, or that some of its URL's targets still lack."""
    rows = sorted(connection.execute(select(alerts).where(_IS_PENDING)), key=lambda row: row.number)
    return {AlertKey(row.destination, row.subject): StoredAlert(*row) for row in rows}


def read_pending_keys(connection: Connection) -> set[tuple[AlertKey, Status]]:
    """Return the key and the status of each pending alert, without reading its body."""
    rows = connection.execute(select(*alerts.c["destination", "subject", "status"]).where(_IS_PENDING))
    return {(AlertKey(destination, subject), status) for destination, subject, status in rows}


def read_next_alert(
    connection: Connection, destination: str, blocked_subjects: Collection[str], *, partly_sent: bool = False
) -> StoredAlert | None:
    """Return the waiting or partly sent alert with the fewest attempts, so that none blocks another."""
    query = select(alerts).where(
        _IS_PARTLY_SENT if partly_sent else _IS_WAITING,
        alerts.c.destination == destination,
        alerts.c.subject.not_in(blocked_subjects),
    )
    row = connection.execute(query.order_by(alerts.c.attempts, alerts.c.number).limit(1)).first()
    return StoredAlert(*row) if row else None


def read_unresolved_ids(connection: Connection, alert: StoredAlert) -> list[str]:
    """Return the ids of the alerts of `alert`'s key that were attempted since its previous all-clear."""
    query = select(alerts).where(_has_earlier_number(alert), alerts.c.attempts > 0)
    earlier = [StoredAlert(*row) for row in connection.execute(query.order_by(alerts.c.number.desc()))]
    unresolved = takewhile(lambda item: not (item.sent_at and item.is_resolution), earlier)
    return [item.id for item in unresolved if not item.is_resolution]


def _has_earlier_number(alert: StoredAlert) -> ColumnElement[bool]:
    """Return the SQL condition for the earlier alerts with the destination and subject of `alert`."""
    has_same_key = (alerts.c.destination == alert.destination) & (alerts.c.subject == alert.subject)
    return has_same_key & (alerts.c.number < alert.number)


def record_attempt(
    connection: Connection,
    alert: StoredAlert,
    problem: str | None,
    sent_at: datetime | None,
    delivered_targets: Collection[str] = (),
) -> None:
    """Record a delivery attempt of `alert` and its outcome.

    With `delivered_targets`, the alert stays pending for the URL's other targets.
    """
    outcome = {"status": "sent", "sent_at": sent_at} if sent_at else {}
    statement = update(alerts).where(alerts.c.number == alert.number).values(outcome)
    targets = " ".join(sorted(delivered_targets)) or None
    connection.execute(
        statement.values(attempts=alerts.c.attempts + 1, problem=problem, delivered_targets=targets)
    )
    # An earlier alert may have been overtaken while it was being sent.
    statement = update(alerts).where(_IS_PARTLY_SENT, _has_earlier_number(alert))
    connection.execute(statement.values(delivered_targets=None))


def record_sent_alert(
    connection: Connection, key: AlertKey, alert: Alert, alert_id: str, sent_at: datetime
) -> bool:
    """Add an `alert` that was sent without the outbox, and return False if it has been added before."""
    if connection.scalar(select(alerts.c.id).where(alerts.c.created_at == sent_at, alerts.c.id == alert_id)):
        return False
    enqueue_alerts(connection, {key: alert}, sent_at)
    _update_by_key(connection, _IS_WAITING, [key], id=alert_id, status="sent", attempts=1, sent_at=sent_at)
    return True


class OutboxStatus(NamedTuple):
    waiting_count: int
    oldest_created_at: datetime | None
    problem: str | None
    """The latest delivery error of one of the waiting alerts."""


def read_outbox_status(connection: Connection) -> OutboxStatus:
    """Return the count of waiting alerts, the time of the oldest, and one of their problems."""
    return OutboxStatus(*connection.execute(_SELECT_STATUS).one())


def delete_old_alerts(connection: Connection, before: datetime) -> int:
    """Delete old and surplus alerts, except those waiting (one per key at most), and return the count."""
    last_number = connection.scalar(select(func.max(alerts.c.number))) or 0
    is_old = or_(alerts.c.created_at < before, alerts.c.number <= last_number - MAX_STORED_ALERTS)
    connection.execute(delete(risk_changes).where(risk_changes.c.time < before))
    return connection.execute(delete(alerts).where(~_IS_WAITING, is_old)).rowcount
