"""The alerts job: saves each change of a watched risk, and enqueues its alerts in the same transaction."""

import gc
import logging
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TypeVar

import httpx

from windvane.alerts import outbox, states
from windvane.alerts.changes import RiskUpdates, update_risk_states
from windvane.alerts.debounce import NotificationState
from windvane.alerts.delivery import Delivery
from windvane.alerts.faults import (
    Fault,
    FaultTimer,
    iter_airport_faults,
    iter_flight_faults,
    iter_schedule_faults,
    select_job_problems,
)
from windvane.alerts.gaps import Gap, find_gap, has_fresh_forecast
from windvane.alerts.messages import Alert, MessageContext
from windvane.alerts.monitor import FLIGHT_GRACE_PERIOD, RiskMonitor
from windvane.alerts.outbox import STORE_SUBJECT, AlertKey
from windvane.alerts.planner import ReceiverPlanner
from windvane.alerts.receivers import Receiver
from windvane.alerts.routing import has_moved, read_identities, resolve_receivers, save_identities
from windvane.alerts.scope import Evaluation
from windvane.briefing.flights import list_airport_codes
from windvane.briefing.status import RequestTime
from windvane.briefing.watched_schedule import WatchedFlight
from windvane.domain.airports import Airport
from windvane.domain.times import Clock, floor_time
from windvane.settings.loading import LiveSettings
from windvane.settings.schema import Settings
from windvane.storage.health import get_clock_problem, get_confirmed_time
from windvane.storage.reader import StorageReader
from windvane.storage.schedule import ServedAirports, StoredSchedule
from windvane.storage.transactions import Transactions

logger = logging.getLogger(__name__)

MINUTE = timedelta(minutes=1)
MAX_REISSUE_WAIT_S = 5

Key = TypeVar("Key")
Value = TypeVar("Value")


@dataclass
class Notifier:
    http: httpx.Client
    store: Transactions
    live: LiveSettings
    served: ServedAirports
    clock: Clock

    def __post_init__(self) -> None:
        self._poll_s, self._reader = self.live.current.poll_seconds, StorageReader(self.store.engine)
        self.delivery = Delivery(self.http, self.store, self.clock, self._poll_s)
        self.has_unreported_fault = False
        """Whether the service has a lasting fault, and no receiver that is notified of it."""
        self._start = self.clock(), time.monotonic()
        self._timer = FaultTimer(self._poll_s)
        self._is_loaded = False
        self._airports: dict[str, Airport] = {}
        self._flights: list[WatchedFlight] = []
        self._receivers: dict[str, Receiver] = {}
        self._blocked: set[AlertKey] = set()
        self._gap: Gap | None = None

    def run(self) -> bool:
        """Evaluate the risks, then start delivery, so that no overtaken alert is sent."""
        if not self._is_loaded:
            self._load_states()
        self._is_loaded = False  # after an error, only the database knows what was written
        with _pause_garbage_collection():
            has_changed = self._evaluate(self.live.current, self.served.get_schedule(), self.clock())
        self._is_loaded = True
        self.delivery.start(self._receivers, self._blocked)
        return has_changed

    def _load_states(self) -> None:
        """Read the stored states into memory, where they stay valid: only this job writes them."""
        self._monitor = RiskMonitor(self._reader, min(MAX_REISSUE_WAIT_S, max(2, self._poll_s / 4)))
        self._inputs: object = None
        self._conditions: object = None
        self._settings: Settings | None = None
        with self.store.begin_write() as connection:
            if count := states.delete_corrupt_rows(connection):
                logger.error("Deleted %d corrupt rows from the alert tables", count)
            self._risk_states = states.read_risk_states(connection)
            self._notifications = states.read_notification_states(connection)
            self._open_keys = outbox.read_open_keys(connection)
            self._evaluated_at = states.read_evaluation_time(connection)
        self._gap = find_gap(self._evaluated_at, self._start[0])

    def _evaluate(self, settings: Settings, schedule: StoredSchedule, now: datetime) -> bool:
        """Update and save the states and the outbox, and return whether they changed.

        While no input changes, this costs a few small queries, and one pass over the flights each minute.
        """
        statuses, served = self._reader.read_job_statuses(), self.served.get_airports()
        if settings is not self._settings:
            self._update_receivers(settings)
        if (inputs := (settings, schedule.digest, served, floor_time(now, MINUTE))) != self._inputs:
            self._update_subjects(settings, schedule, served, now)
        request_time = RequestTime(now, get_clock_problem(statuses, now))
        problems = select_job_problems(settings, statuses)
        has_new_states = self._monitor.refresh_states(self._airports, now)
        has_current_inputs = bool(
            self._gap and self._gap.has_current_inputs(settings, statuses, self._monitor)
        )
        gap_stage = self._gap and (has_current_inputs, self._timer.has_elapsed(self._start, now))
        conditions = request_time.clock_problem, problems, gap_stage
        if (inputs, conditions) == (self._inputs, self._conditions) and not (
            has_new_states or self._timer.has_expired(now)
        ):
            return False
        self._inputs, self._conditions = inputs, conditions
        if request_time.clock_problem:
            # The flights and the timers would be misjudged, so the risks stay as they were.
            faults, updates = [Fault("clock", "", request_time.clock_problem)], RiskUpdates({}, {})
        else:
            updates = self._update_risk_states(settings, schedule, request_time)
            faults = [
                *iter_airport_faults(self._monitor, problems, self._poll_s, now),
                *iter_schedule_faults(schedule, problems, now),
                *iter_flight_faults(self._monitor, schedule.watched.list_problems(now), now),
            ]
        lasting = self._timer.update(faults, now)
        self.has_unreported_fault = any(not self._has_receiver(fault) for fault in lasting)
        confirmed_time = get_confirmed_time(statuses, now)
        # The notice of a wrong clock is dated from the last confirmed time, where a review will look for it.
        notice_time = confirmed_time + timedelta(seconds=self._timer.min_timeout_s)
        context = MessageContext(settings.public_url, notice_time if request_time.clock_problem else now)
        evaluation = Evaluation(
            self._monitor,
            self._risk_states,
            faults,
            lasting,
            self._timer.flapping.values(),
            settings.map_type_names(),
            context,
            confirmed_time,
        )
        planners = self._plan(evaluation, has_current_inputs)
        return self._save(planners, updates, evaluation)

    def _update_receivers(self, settings: Settings) -> None:
        """Resolve the receivers in `settings` to their stored identities.

        One that may be a new chat gets the current risks and faults again.
        """
        with self.store.begin_write() as connection:
            stored = read_identities(connection)
            self._receivers, identities = resolve_receivers(settings.alerts, stored)
            moved = {
                old.key for old in stored if old.key in identities and has_moved(old, identities[old.key])
            }
            reset = {
                key: state.reset_levels()
                for key, state in self._notifications.items()
                if key.destination in moved
            }
            save_identities(connection, identities)
            states.save_notification_states(connection, reset)
        self._notifications |= reset
        self._settings = settings

    def _update_subjects(
        self, settings: Settings, schedule: StoredSchedule, served: list[Airport], now: datetime
    ) -> None:
        """Select the flights to brief, and the airports that they, the receivers and the open alerts need."""
        self._listed = schedule.watched.list_flights(now)
        cutoff = now - FLIGHT_GRACE_PERIOD
        self._flights = [
            entry for entry in self._listed if entry.flight.is_active and entry.flight.eta > cutoff
        ]
        codes = {
            *list_airport_codes(entry.flight for entry in self._flights),
            *_get_watched_airports(settings),
        }
        codes |= {state.icao for key, state in self._notifications.items() if key.subject == state.icao}
        with self.store.begin_read() as connection:
            codes |= {key.subject for key, _ in outbox.read_pending_keys(connection)}
        # Without a receiver, only the heartbeat reports a fault.
        watches_all = settings.heartbeat_url.get_secret_value() and not settings.alerts
        self._airports = {airport.icao: airport for airport in served if watches_all or airport.icao in codes}

    def _update_risk_states(
        self, settings: Settings, schedule: StoredSchedule, request_time: RequestTime
    ) -> RiskUpdates:
        """Brief the subjects whose inputs have changed, and return what must be saved."""
        risk_states, monitor, now = self._risk_states, self._monitor, request_time.now
        monitor.update_warnings(request_time)
        icaos = _get_watched_airports(settings)
        has_new_rows = bool(
            risk_states.keys() - icaos
            and schedule.changed_at
            and self._evaluated_at
            and schedule.changed_at >= floor_time(self._evaluated_at, MINUTE)
        )
        keys = monitor.update_risks(self._flights, icaos, settings.aircraft, request_time)
        subjects = {key: monitor.risks[key] for key in keys}
        ended = risk_states.keys() - monitor.risks.keys()
        removed = ended and ended - {entry.id for entry in self._listed}
        return update_risk_states(risk_states, subjects, removed, now, has_new_rows=has_new_rows)

    def _has_receiver(self, fault: Fault) -> bool:
        """Return whether any receiver subscribes to the kind of subject that `fault` concerns."""
        needs_flights = fault.cause in ("schedule", "no_flights", "flights")
        return any(receiver.settings.flights or not needs_flights for receiver in self._receivers.values())

    def _plan(self, evaluation: Evaluation, has_current_inputs: bool) -> dict[str, ReceiverPlanner]:
        """Return each receiver's plan. After a gap, the risks are stated again once they are current."""
        notifications: dict[str, dict[str, NotificationState]] = defaultdict(dict)
        for key, state in self._notifications.items():
            notifications[key.destination][key.subject] = state
        pending: dict[tuple[str, outbox.Status], dict[str, Alert]] = defaultdict(dict)
        self._orphans = []
        with self.store.begin_read() as connection:
            for key, stored in outbox.read_pending_alerts(connection).items():
                if key.destination not in self._receivers:
                    self._orphans.append(key)
                elif key.subject != STORE_SUBJECT:  # the watchdog's
                    pending[key.destination, stored.status][key.subject] = stored.alert
        planners = {
            key: ReceiverPlanner(
                item.settings, notifications[key], pending[key, "waiting"], pending[key, "sent"], evaluation
            )
            for key, item in self._receivers.items()
        }
        if evaluation.is_clock_wrong:
            for planner in planners.values():
                planner.plan_clock_fault()
            return planners
        if gap := self._gap:
            gap.is_over = has_current_inputs and has_fresh_forecast(self._monitor)
            if not gap.is_restated and (
                gap.is_over or self._timer.has_elapsed(self._start, evaluation.context.now)
            ):
                gap.is_restated = True
                for planner in planners.values():
                    planner.reset_levels(before=gap.started_at)
            self._gap = None if gap.is_over else gap
        for planner in planners.values():
            planner.plan_alerts(gap)
        return planners

    def _save(
        self, planners: Mapping[str, ReceiverPlanner], updates: RiskUpdates, evaluation: Evaluation
    ) -> bool:
        """Write the plans and the changed states in one transaction, and return whether there were any."""
        now, is_clock_wrong = evaluation.context.now, evaluation.is_clock_wrong
        notifications: dict[AlertKey, NotificationState] = {}
        alerts: dict[AlertKey, Alert | None] = dict.fromkeys(self._orphans)
        open_keys, member_keys, self._blocked = set[AlertKey](), set[AlertKey](), set()
        for key, planner in planners.items():
            notifications |= {AlertKey(key, subject): state for subject, state in planner.states.items()}
            alerts |= {AlertKey(key, subject): alert for subject, alert in planner.alerts.items()}
            open_keys |= {AlertKey(key, subject) for subject in planner.list_open_subjects()}
            member_keys |= {
                AlertKey(key, subject) for state in planner.states.values() for subject in state.members
            }
            self._blocked |= {AlertKey(key, subject) for subject in planner.blocked}
        # An alert that release 0.2.0 sent a chat for one flight stays open with that flight's episode.
        open_keys |= self._open_keys if is_clock_wrong else self._open_keys & member_keys
        changed_notifications = _find_changes(self._notifications, notifications)
        has_changed = bool(updates.states or changed_notifications or alerts or open_keys != self._open_keys)
        minute = self._evaluated_at if self._gap or is_clock_wrong else floor_time(now, MINUTE)
        is_time_due = minute != self._evaluated_at
        if has_changed or is_time_due:
            with self.store.begin_write() as connection:
                states.save_risk_states(connection, updates.states)
                states.save_risk_changes(connection, updates.changes)
                states.save_notification_states(connection, changed_notifications)
                outbox.enqueue_alerts(connection, alerts, now)
                outbox.close_alerts(connection, self._open_keys - open_keys, now)
                outbox.reopen_alerts(connection, open_keys - self._open_keys - alerts.keys())
                if minute and is_time_due:
                    states.save_evaluation_time(connection, minute)
        self._notifications, self._open_keys, self._evaluated_at = notifications, open_keys, minute
        return has_changed


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Pause the cycle collector, whose scans of the new briefings would take a fifth of an evaluation."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _find_changes(old: Mapping[Key, Value], new: Mapping[Key, Value]) -> dict[Key, Value | None]:
    """Return the added and modified items, and None for each deleted key."""
    modified = {
        key: value for key, value in new.items() if old.get(key) is not value and old.get(key) != value
    }
    return {**dict.fromkeys(old.keys() - new.keys()), **modified}


def _get_watched_airports(settings: Settings) -> set[str]:
    return {icao for receiver in settings.alerts for icao in receiver.airports}
