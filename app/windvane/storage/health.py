"""Checks the database for faults that a query may not hit, and records each job's status."""

import errno
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from tempfile import TemporaryFile
from threading import Lock, Thread

from sqlalchemy import Connection, Engine, false, select
from sqlalchemy.exc import DBAPIError, OperationalError

from windvane.domain.times import HOUR
from windvane.storage.database import describe_database_error
from windvane.storage.tables import sources
from windvane.storage.transactions import upsert

# A scan reads the whole file, so each is followed by a pause this many times as long.
_SCAN_PAUSE_FACTOR = 50
_SCAN_WAIT_S = 0.5
# SQLite 3.40 reports this for every row of that table, since it has no rowid and its last column is a key.
_FALSE_FAULT = "NULL value in replaced_reports."
CLOCK_TOLERANCE = timedelta(minutes=10)
WATCHDOG_JOB = "watchdog"
WRITE_PROBLEM_PREFIX = "The store cannot be written"
# More than the write that saves a job's problem needs: so either that write succeeds, or the probe fails.
_PROBE_BYTES = 64 * 1024
_SQLITE_WRITE_ERRORS = ("SQLITE_FULL", "SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_BUSY")
# Insufficient resources, I/O errors, a read-only server, and a missing privilege.
_POSTGRESQL_WRITE_ERRORS = ("53", "58", "25006", "42501")


@dataclass(frozen=True, slots=True)
class JobStatus:
    succeeded_at: datetime | None
    failures: int
    problem: str | None
    """The error message, if the last run did not succeed."""


class DatabaseHealth:
    def __init__(self, engine: Engine, data_dir: Path) -> None:
        self._engine, self._data_dir = engine, data_dir
        self._corruption: str | None = None
        self._scan_lock = Lock()
        self._next_scan_s = 0.0

    def get_problem(self) -> str | None:
        """Return what is wrong with the database, if anything. It names no path: /readyz needs no key.

        The scan of a large file continues in the background.
        """
        if not self._data_dir.is_dir():
            return "The data folder has been deleted: put it back from a backup, and restart the service."
        if self._engine.name != "sqlite":
            return None
        try:
            self._engine.connect().close()
        except DBAPIError as error:
            return f"The store cannot be opened: {describe_database_error(error)}."
        if time.monotonic() >= self._next_scan_s and self._scan_lock.acquire(blocking=False):
            (scan := Thread(target=self._scan, daemon=True)).start()
            scan.join(_SCAN_WAIT_S)
        return self._corruption

    def _scan(self) -> None:
        """Check the database for corruption, and schedule the next scan in proportion to the time taken."""
        started_s = time.monotonic()
        try:
            with suppress(OperationalError):  # busy or out of space, which does not imply corruption
                self._corruption = find_corruption(self._engine)
        finally:
            self._next_scan_s = started_s + (time.monotonic() - started_s) * (1 + _SCAN_PAUSE_FACTOR)
            self._scan_lock.release()


def find_corruption(engine: Engine) -> str | None:
    """Check every page of an SQLite file, and describe the first fault. PostgreSQL is not checked."""
    if engine.name != "sqlite":
        return None
    try:
        with engine.connect() as connection:
            connection.exec_driver_sql("PRAGMA shrink_memory")  # else it would check cached pages
            with connection.exec_driver_sql("PRAGMA quick_check(1000000)") as rows:
                result = next((text for text in rows.scalars() if not text.startswith(_FALSE_FAULT)), "ok")
    except OperationalError:
        raise
    except DBAPIError as error:
        result = describe_database_error(error)
    if result == "ok":
        return None
    return f"The store's file is damaged ({result.splitlines()[-1]}): stop the service and restore a backup."


def probe_write(engine: Engine) -> str | None:
    """Return why the database cannot be written, or None. It changes nothing, and waits for no writer."""
    try:
        with engine.connect() as connection:
            if engine.name != "sqlite":
                connection.execute(sources.update().where(false()).values(failures=0))
                return None
        with TemporaryFile(dir=Path(engine.url.database or "").parent) as file:
            file.write(bytes(_PROBE_BYTES))
    except DBAPIError as error:
        return f"{WRITE_PROBLEM_PREFIX}: {describe_database_error(error)}."
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EIO):
            cause = "the disk is full" if error.errno == errno.ENOSPC else error.strerror
            return f"{WRITE_PROBLEM_PREFIX}: {cause}."
    return None


def describe_write_error(error: Exception) -> str | None:
    """Describe `error` if it means that no write can succeed, as opposed to a fault of one statement."""
    if isinstance(error, DBAPIError) and (
        getattr(error.orig, "sqlite_errorname", "").startswith(_SQLITE_WRITE_ERRORS)
        or (getattr(error.orig, "sqlstate", None) or "").startswith(_POSTGRESQL_WRITE_ERRORS)
    ):
        return f"{WRITE_PROBLEM_PREFIX}: {describe_database_error(error)}."
    return None


def is_deleted_but_in_use(path: Path) -> bool:
    """Return whether a process of this user still has the deleted `path` open. Always False off Linux."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # another user's process, or one that has exited
            for descriptor in (process / "fd").iterdir():
                with suppress(OSError):
                    if str(descriptor.readlink()) == f"{path.resolve()} (deleted)":
                        return True
    return False


def record_job_success(connection: Connection, job: str, now: datetime) -> None:
    _save_job_status(connection, job, 0, succeeded_at=now, problem=None)


def record_job_problem(connection: Connection, job: str, problem: str, *, failed: bool) -> None:
    """Record why a run did not succeed. Waiting for an unpublished cycle is a problem, but not a failure."""
    _save_job_status(connection, job, int(failed), problem=problem)


def _save_job_status(connection: Connection, job: str, new_failures: int, **columns: object) -> None:
    """Update the job's status row with `columns`, and add `new_failures` to its failure count."""
    failures = connection.scalar(select(sources.c.failures).where(sources.c.name == job)) or 0
    upsert(connection, sources, [{"name": job, "failures": failures + new_failures, **columns}])


def get_clock_problem(statuses: Mapping[str, JobStatus], now: datetime) -> str | None:
    """Return why `now` cannot be trusted, or None. It also works on a replica that runs no jobs."""
    if not (status := statuses.get("clock")):
        return None
    if not status.problem and status.succeeded_at and now < status.succeeded_at - CLOCK_TOLERANCE:
        return describe_clock_skew(now - status.succeeded_at, "the last time that the sources confirmed")
    return status.problem


def get_confirmed_time(statuses: Mapping[str, JobStatus], now: datetime) -> datetime:
    """Return `now`, or the last time that the sources confirmed if it is earlier, as after a jump ahead."""
    return min(now, (status.succeeded_at if (status := statuses.get("clock")) else None) or now)


def describe_clock_skew(skew: timedelta, reference: str) -> str:
    size = f"{abs(skew) / HOUR:.0f} h" if abs(skew) >= 2 * HOUR else f"{abs(skew) / HOUR * 60:.0f} minutes"
    side = "ahead of" if skew > timedelta() else "behind"
    return f"The service's clock is {size} {side} {reference}: set the clock of the machine that it runs on."
