"""Reports a store that cannot be written, and sends the heartbeat while silence can be trusted."""

import math
import time
from collections.abc import Sequence
from contextlib import suppress

import httpx
from sqlalchemy.exc import SQLAlchemyError

from windvane.alerts.notifier import Notifier
from windvane.alerts.routing import read_identities, resolve_receivers
from windvane.alerts.store_alarm import StoreAlarm
from windvane.domain.errors import StorageError
from windvane.domain.times import Clock
from windvane.jobs.scheduler import Job
from windvane.settings.loading import LiveSettings
from windvane.sources.http import download_required
from windvane.storage.health import WATCHDOG_JOB, probe_write
from windvane.storage.transactions import Transactions

INTERVAL_S = 1
# Writes must work for this long before `service.recovered`, so that a nearly full disk sends few messages.
RECOVERY_POLLS = 2
# The alerts job, or the watchdog, counts as hung if no run has ended for this long.
MAX_RUN_S = 120
MAX_HEARTBEAT_RESPONSE_BYTES = 1_000_000


class Watchdog:
    def __init__(
        self,
        notifier: Notifier,
        alerts_job: Job,
        other_jobs: Sequence[Job],
        http: httpx.Client,
        store: Transactions,
        live: LiveSettings,
        clock: Clock,
    ) -> None:
        self._notifier, self._alerts_job, self._watched_jobs = notifier, alerts_job, [alerts_job, *other_jobs]
        self._http, self._store, self._live = http, store, live
        self._alarm, self._poll_s = StoreAlarm(http, live, clock), live.current.poll_seconds
        self._problem: str | None = None
        self._failed_at_s = self._retried_at_s = self._reliable_until_s = -math.inf
        self._is_first_run = True
        self._heartbeat_job = Job("heartbeat", self._send_heartbeat, self._poll_s)
        self.jobs = [
            Job(WATCHDOG_JOB, self._check_and_notify, min(INTERVAL_S, self._poll_s)),
            self._heartbeat_job,
        ]

    def _check_and_notify(self) -> bool:
        """Notify the receivers, and raise the store's problem so that it is logged and saved.

        Return True on the first run only, so that `Job` records one success and writes nothing after it.
        """
        was_reliable, is_reliable = time.monotonic() < self._reliable_until_s, False
        try:
            problem = self._find_store_problem()
            self._notifier.delivery.is_store_failing = bool(problem)
            is_reliable = self._notify_receivers(problem)
        finally:
            self._reliable_until_s = time.monotonic() + MAX_RUN_S if is_reliable else -math.inf
        if is_reliable and not was_reliable:
            self._heartbeat_job.wake()
        if problem:
            raise StorageError(problem)
        is_first_run, self._is_first_run = self._is_first_run, False
        return is_first_run  # a success clears the problem that an earlier process saved

    def _find_store_problem(self) -> str | None:
        """Return why the store cannot be written. It counts until each job that it failed has run again."""
        if problem := probe_write(self._store.engine):
            return problem
        failed_jobs = [job for job in self._watched_jobs if job.write_problem]
        if failed_jobs and time.monotonic() >= self._retried_at_s + self._poll_s:
            self._retried_at_s = time.monotonic()
            for job in failed_jobs:
                job.wake()
        return next((job.write_problem for job in failed_jobs), None)

    def _notify_receivers(self, problem: str | None) -> bool:
        """Send the store's state, and return whether every fault that there is has reached the receivers."""
        notifier, receiver_settings = self._notifier, self._live.current.alerts
        if problem:
            self._problem, self._failed_at_s = problem, time.monotonic()
            is_delivered = self._alarm.notify_receivers(problem) and bool(receiver_settings)
            if self._alerts_job.last_problem:  # then it does not start the delivery of the waiting alerts
                with suppress(SQLAlchemyError), self._store.begin_read() as connection:
                    notifier.delivery.start(
                        resolve_receivers(receiver_settings, read_identities(connection))[0]
                    )
            return is_delivered and not notifier.delivery.has_failing_receiver()
        job, is_delivered = self._alerts_job, True
        is_evaluating = not job.last_problem and time.monotonic() < job.finished_at_s + MAX_RUN_S
        if self._problem and time.monotonic() < self._failed_at_s + RECOVERY_POLLS * self._poll_s:
            is_delivered = self._alarm.notify_receivers(self._problem)
        elif is_evaluating:
            self._alarm.record_recovery(self._store)
        has_fault = notifier.has_unreported_fault or notifier.delivery.has_failing_receiver()
        return is_delivered and is_evaluating and not has_fault

    def _send_heartbeat(self) -> bool:
        """Request `heartbeat_url` if alerting is known to work, and return whether it was requested."""
        url = self._live.current.heartbeat_url.get_secret_value()
        if is_sent := bool(url) and time.monotonic() < self._reliable_until_s:
            download_required(self._http, url, max_bytes=MAX_HEARTBEAT_RESPONSE_BYTES)
        return is_sent
