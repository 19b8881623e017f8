"""Drains the outbox with one thread per receiver, so that a slow receiver delays nothing else."""

import logging
import math
import time
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from functools import partial
from threading import Lock, Thread

import httpx
from sqlalchemy.exc import SQLAlchemyError

from windvane.alerts.outbox import (
    AlertKey,
    StoredAlert,
    read_next_alert,
    read_pending_alerts,
    read_pending_keys,
    read_unresolved_ids,
    record_attempt,
)
from windvane.alerts.receivers import Receiver
from windvane.alerts.transport import DeliveryError, Envelope, is_resolved_by_id, send_alert
from windvane.domain.errors import StorageError
from windvane.domain.times import Clock
from windvane.storage.transactions import Transactions

logger = logging.getLogger(__name__)

# The backoff after a failure doubles from the minimum to the maximum, in poll intervals.
MIN_BACKOFF_POLLS, MAX_BACKOFF_POLLS = 1 / 12, 5
# A target that failed, while others of its URL accepted an alert, is retried for this long,
# and beyond that while the alert is in force.
TARGET_RETRY_PERIOD = timedelta(hours=6)
DELAYED_AFTER = timedelta(minutes=10)


class Delivery:
    def __init__(self, http: httpx.Client, store: Transactions, clock: Clock, poll_s: float) -> None:
        self._create_sender = partial(_Sender, http=http, store=store, clock=clock, poll_s=poll_s)
        self._store = store
        self._senders: dict[str, _Sender] = {}
        self._waiting_destinations: Set[str] = set()
        self._lock = Lock()  # the alerts job and the watchdog both call `start`
        self.is_store_failing = False
        """While it is set, no all-clear is sent: newer reports may not have been stored."""

    def start(self, receivers: Mapping[str, Receiver], blocked: Set[AlertKey] = frozenset()) -> None:
        """Start sending the pending alerts in the background, except the `blocked` ones."""
        with self._store.begin_read() as connection:
            if self.is_store_failing:
                pending = read_pending_alerts(connection).items()
                blocked = blocked | {key for key, item in pending if item.is_resolution}
            keys = read_pending_keys(connection) if receivers else set()
        statuses = {(key.destination, status) for key, status in keys if key not in blocked}
        waiting = self._waiting_destinations = {key for key in receivers if (key, "waiting") in statuses}
        with self._lock:
            for key, receiver in receivers.items():
                sender = self._senders[key] = self._senders.get(key) or self._create_sender(receiver)
                is_retry_due = (key, "sent") in statuses and sender.target_backoff.is_due()
                if key in waiting or is_retry_due or sender.has_unrecorded_outcomes():
                    sender.start(receiver, [item.subject for item in blocked if item.destination == key])

    def has_failing_receiver(self) -> bool:
        """Return whether a receiver has a waiting alert, and failed at its latest attempt."""
        senders = map(self._senders.get, self._waiting_destinations)
        return any(sender and sender.backoff.failure_count for sender in senders)


@dataclass
class Backoff:
    """Exponential backoff that honours a receiver's Retry-After."""

    poll_s: float
    failure_count: int = 0
    next_attempt_s: float = 0

    def is_due(self) -> bool:
        """Return whether the delay before the next attempt has elapsed."""
        return time.monotonic() >= self.next_attempt_s

    def record_failure(self, error: DeliveryError) -> None:
        """Count the failure and delay the next attempt exponentially, or forever if `error.is_gone`."""
        poll_count = min(MAX_BACKOFF_POLLS, MIN_BACKOFF_POLLS * 2 ** min(self.failure_count, 16))
        delay_s = math.inf if error.is_gone else max(error.retry_after_s, poll_count * self.poll_s)
        self.failure_count, self.next_attempt_s = self.failure_count + 1, time.monotonic() + delay_s


@dataclass
class _Outcome:
    alert: StoredAlert
    envelope: Envelope
    sent_at: datetime | None
    """When the first target accepted the alert."""
    problem: str | None = None
    is_pending: bool = False
    """Whether a target that lacks the alert is to be retried."""


@dataclass
class _Sender:
    """Sends one receiver's alerts in order. It remembers an outcome until the store can record it."""

    receiver: Receiver
    http: httpx.Client
    store: Transactions
    clock: Clock
    poll_s: float

    def __post_init__(self) -> None:
        self.backoff = Backoff(self.poll_s)
        self.target_backoff = Backoff(self.poll_s)
        """For the retries of partly sent alerts, which delay no new alert."""
        self._thread: Thread | None = None
        self._logged_problem: str | None = None
        self._blocked_subjects: list[str] = []
        self._unrecorded: dict[str, _Outcome] = {}  # by subject

    def has_unrecorded_outcomes(self) -> bool:
        return bool(self._unrecorded)

    def start(self, receiver: Receiver, blocked_subjects: list[str]) -> None:
        """Start a thread that sends the receiver's alerts, unless one is running or backing off."""
        self._blocked_subjects = blocked_subjects
        if self._thread and self._thread.is_alive():
            return
        if receiver.settings != self.receiver.settings:
            self.backoff.next_attempt_s = 0
        self.receiver = receiver
        if self.backoff.is_due():
            self._thread = Thread(target=self._send_all, name="delivery", daemon=True)
            self._thread.start()

    def _send_all(self) -> None:
        """Send until nothing is due or the receiver fails. A crash repeats one alert, with the same id."""
        with suppress(SQLAlchemyError, StorageError):  # the jobs report a failing store
            self._record_outcomes()
            while alert := self._read_next():
                outcome = self._unrecorded[alert.subject] = self._send(alert)
                self._record_outcomes()
                if outcome.problem and outcome.sent_at == alert.sent_at:
                    return

    def _read_next(self) -> StoredAlert | None:
        """Return the next waiting alert, then one whose failure is unrecorded, then a partly sent one."""
        sent = [subject for subject, outcome in self._unrecorded.items() if outcome.sent_at]
        # In a write transaction, which fails once the leader lock is lost.
        with self.store.begin_write() as connection:
            read = partial(read_next_alert, connection, self.receiver.key)
            alert = read([*self._blocked_subjects, *self._unrecorded])
            if not alert and len(sent) < len(self._unrecorded):
                self._unrecorded = {subject: self._unrecorded[subject] for subject in sent}
                alert = read([*self._blocked_subjects, *sent])
            if not alert and self.target_backoff.is_due():
                alert = read([*self._blocked_subjects, *sent], partly_sent=True)
        return alert

    def _build_envelope(self, alert: StoredAlert) -> Envelope:
        """Wrap `alert` for sending, with the targets that have it and the ids that it resolves."""
        envelope = Envelope(
            alert.id, alert.subject, alert.body.encode(), set((alert.delivered_targets or "").split())
        )
        if is_resolved_by_id(self.receiver.settings) and alert.is_resolution:
            with self.store.begin_read() as connection:
                envelope.resolved_ids = read_unresolved_ids(connection, alert)
        return envelope

    def _send(self, alert: StoredAlert) -> _Outcome:
        """Send `alert` to the targets that lack it. A failing target delays none of the URL's others."""
        outcome, name, is_accepted = (
            _Outcome(alert, self._build_envelope(alert), alert.sent_at),
            self.receiver.name,
            True,
        )
        try:
            is_delayed = self.clock() - alert.created_at >= DELAYED_AFTER
            send_alert(self.http, self.receiver.settings, outcome.envelope, is_delayed=is_delayed)
        except DeliveryError as error:
            is_accepted = error.is_partial or bool(alert.sent_at)
            outcome.problem = f"{name}{':' if is_accepted else ' does not take its alerts.'} {error}"
            (self.target_backoff if is_accepted else self.backoff).record_failure(error)
            is_expired = (
                alert.closed_at and alert.sent_at and self.clock() > alert.sent_at + TARGET_RETRY_PERIOD
            )
            outcome.is_pending = not (is_accepted and (error.is_permanent or is_expired))
            if outcome.problem != self._logged_problem:
                logger.error("%s", outcome.problem)
        else:
            self.target_backoff = Backoff(self.poll_s)
        if is_accepted and not alert.sent_at:
            outcome.sent_at, self.backoff = self.clock(), Backoff(self.poll_s)
            logger.info("%s accepted the alert %r", name, alert.alert["data"]["title"])
        self._logged_problem = outcome.problem
        return outcome

    def _record_outcomes(self) -> None:
        """Save the unrecorded delivery attempts, and keep them in memory if the write fails."""
        if not self._unrecorded:
            return
        with suppress(SQLAlchemyError):
            with self.store.begin_write() as connection:
                for outcome in self._unrecorded.values():
                    targets = outcome.envelope.delivered if outcome.is_pending else ()
                    record_attempt(connection, outcome.alert, outcome.problem, outcome.sent_at, targets)
            self._unrecorded = {}
