"""Runs the jobs concurrently with APScheduler, and records the outcome of each run."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import NoReturn

from apscheduler.events import EVENT_JOB_EXECUTED, JobExecutionEvent
from apscheduler.triggers.base import BaseTrigger
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from windvane.domain.errors import StorageError, WindvaneError
from windvane.domain.times import Clock, utc_now
from windvane.sources.http import FailureKind, SourceError
from windvane.storage.database import describe_database_error
from windvane.storage.health import describe_write_error, record_job_problem, record_job_success
from windvane.storage.transactions import Transactions

logger = logging.getLogger(__name__)

WATCHDOG_INTERVAL_S = 1.0


@dataclass
class Job:
    name: str
    work: Callable[[], bool]
    """Returns whether there was anything to do."""
    interval_s: float
    last_problem: str | None = None
    needs_rerun: bool = False
    """Whether it was woken, or its interval elapsed, since its latest run started."""
    write_problem: str | None = None
    """Why the store rejected a write of the latest run."""
    finished_at_s: float = -math.inf
    on_wake: Callable[[], object] = lambda: None

    def wake(self) -> None:
        """Run the job at once or, if it is running, again as soon as that run ends."""
        self.needs_rerun = True
        self.on_wake()

    def run(self, store: Transactions, clock: Clock) -> None:
        """Call `work` once and record its outcome. Never raises: the next run is the retry."""
        self.needs_rerun, deadline_s = False, time.monotonic() + self.interval_s
        try:
            if self.work() or self.last_problem:
                with store.begin_write() as connection:
                    record_job_success(connection, self.name, clock())
            self.last_problem = self.write_problem = None
        except Exception as error:
            self._record_error(store, error)
        self.finished_at_s = time.monotonic()
        if self.finished_at_s >= deadline_s:
            self.needs_rerun = True

    def _record_error(self, store: Transactions, error: Exception) -> None:
        """Save `error` as the job's problem, and log it unless it repeats the previous one."""
        problem, level, is_unexpected = str(error), logging.ERROR, False
        self.write_problem = describe_write_error(error)
        if isinstance(error, SourceError):
            level = logging.INFO if error.kind is FailureKind.NOT_PUBLISHED else logging.WARNING
        elif isinstance(error, DBAPIError):
            problem = f"The store failed: {describe_database_error(error)}."
        elif not isinstance(error, WindvaneError):
            problem, is_unexpected = f"The job failed with {type(error).__name__}: see the log.", True
        if problem != self.last_problem:
            logger.log(level, "%s: %s", self.name, problem, exc_info=error if is_unexpected else None)
        self.last_problem = problem
        # The database may be what failed.
        with suppress(SQLAlchemyError, StorageError), store.begin_write() as connection:
            record_job_problem(connection, self.name, problem, failed=level > logging.INFO)


@dataclass
class _DelayTrigger(BaseTrigger):  # type: ignore[misc]
    """Fires `interval` after the latest run started.

    `IntervalTrigger` lists every missed run before it coalesces them: 31 million after a jump of a year.
    """

    interval: timedelta

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return now + self.interval if previous_fire_time else now


def run_scheduler(
    jobs: Sequence[Job], store: Transactions, clock: Clock, check_lock: Callable[[], object]
) -> NoReturn:
    """Run each job now and then at its interval, never overlapping itself, until `check_lock` raises."""
    # Slow to import, and the commands that run each job once do not need them.
    from apscheduler.executors.pool import ThreadPoolExecutor
    from apscheduler.schedulers.background import BackgroundScheduler

    def run_now(name: str) -> None:
        scheduler.modify_job(name, next_run_time=utc_now())

    def on_job_executed(event: JobExecutionEvent) -> None:
        """Run the finished job again if it needs a rerun, which APScheduler skips while it is running."""
        if jobs_by_name[event.job_id].needs_rerun:
            run_now(event.job_id)

    jobs_by_name = {job.name: job for job in jobs}
    scheduler = BackgroundScheduler(
        executors={"default": ThreadPoolExecutor(len(jobs))},
        job_defaults={"max_instances": 1, "misfire_grace_time": None},
        timezone=UTC,
    )
    scheduler.add_listener(on_job_executed, EVENT_JOB_EXECUTED)
    for job in jobs:
        scheduler.add_job(
            job.run, _DelayTrigger(timedelta(seconds=job.interval_s)), (store, clock), id=job.name
        )
        job.on_wake = partial(run_now, job.name)
    scheduler.start()
    try:
        while True:
            time.sleep(WATCHDOG_INTERVAL_S)
            check_lock()
            # Run times follow the wall clock: one over an interval away means that it was set back.
            for entry in scheduler.get_jobs():
                if entry.next_run_time > utc_now() + entry.trigger.interval:
                    run_now(entry.id)
            scheduler.wakeup()  # its current timeout may have been computed before a jump
    finally:
        scheduler.shutdown(wait=False)
