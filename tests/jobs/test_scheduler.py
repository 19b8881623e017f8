"""The real APScheduler and database, with jobs that only record their runs."""

import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta
from threading import Event

import pytest

from tests.service.instance import wait_until
from windvane.domain.errors import StorageError
from windvane.domain.times import DAY, utc_now
from windvane.jobs.scheduler import Job, run_scheduler
from windvane.settings.schema import Settings
from windvane.storage.database import open_database
from windvane.storage.reader import StorageReader
from windvane.storage.transactions import Transactions

HOURLY_S, FAST_S = 3600, 0.01


class RecordedJob(Job):
    """Counts its runs, each of which blocks while `may_finish` is clear."""

    def __init__(self, name, interval_s):
        super().__init__(name, self._record_run, interval_s)
        self.starts, self.may_finish = [], Event()
        self.may_finish.set()

    def _record_run(self):
        self.starts.append(time.monotonic())
        self.may_finish.wait(30)
        return False

    def wait_for_runs(self, count):
        expected = len(self.starts) + count
        wait_until(lambda: len(self.starts) >= expected)


@pytest.fixture
def store(tmp_path):
    yield (store := Transactions(open_database(Settings(data_dir=tmp_path))))
    store.engine.dispose()


@pytest.fixture
def start_scheduler(store, monkeypatch):
    """Yield a function that schedules jobs. At teardown the lock is lost, which must stop the scheduler."""
    monkeypatch.setattr("windvane.jobs.scheduler.WATCHDOG_INTERVAL_S", FAST_S)
    is_lock_lost, futures = Event(), []

    def check_lock():
        if is_lock_lost.is_set():
            raise StorageError("The lock is lost.")

    with ThreadPoolExecutor(1) as pool:
        yield lambda *jobs: futures.append(pool.submit(run_scheduler, jobs, store, utc_now, check_lock))
        is_lock_lost.set()
        assert isinstance(futures[0].exception(30), StorageError)


@pytest.fixture
def set_clock_offset(monkeypatch):
    """Return a function that shifts the wall clock, for APScheduler and for the watchdog."""

    class ShiftedDatetime(datetime):
        offset = timedelta()

        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + cls.offset

    for module in "apscheduler.schedulers.base", "apscheduler.executors.base", "windvane.domain.times":
        monkeypatch.setattr(f"{module}.datetime", ShiftedDatetime)
    return lambda offset: setattr(ShiftedDatetime, "offset", offset)


def test_slow_job_neither_overlaps_itself_nor_blocks_others(start_scheduler):
    slow, fast = RecordedJob("slow", FAST_S), RecordedJob("fast", FAST_S)
    slow.may_finish.clear()
    start_scheduler(slow, fast)
    fast.wait_for_runs(5)
    slow.wake()
    fast.wait_for_runs(5)
    assert len(slow.starts) == 1
    slow.may_finish.set()
    slow.wait_for_runs(3)


@pytest.mark.parametrize("is_running", [False, True])
def test_wake_causes_exactly_one_immediate_run(start_scheduler, is_running):
    hourly, fast = RecordedJob("hourly", HOURLY_S), RecordedJob("fast", FAST_S)
    if is_running:
        hourly.may_finish.clear()
    start_scheduler(hourly, fast)
    fast.wait_for_runs(5)
    assert len(hourly.starts) == 1
    hourly.wake()
    fast.wait_for_runs(5)
    hourly.may_finish.set()
    wait_until(lambda: len(hourly.starts) >= 2)
    fast.wait_for_runs(5)
    assert len(hourly.starts) == 2


@pytest.mark.parametrize("jump", [-400 * DAY, -DAY / 4, DAY / 4, 400 * DAY, 20_000 * DAY], ids=str)
def test_intervals_survive_clock_jump(set_clock_offset, start_scheduler, jump):
    hourly, fast = RecordedJob("hourly", HOURLY_S), RecordedJob("fast", FAST_S)
    start_scheduler(hourly, fast)
    fast.wait_for_runs(3)
    for offset in jump, timedelta():
        set_clock_offset(offset)
        fast.wait_for_runs(5)
    # No missed run is replayed: each jump causes at most one extra run.
    assert 1 <= len(hourly.starts) <= 3
    assert len(fast.starts) <= 5 + (fast.starts[-1] - fast.starts[0]) / FAST_S * 2


def test_run_that_outlasts_its_interval_needs_rerun(store):
    for interval_s, needs_rerun in (0, True), (HOURLY_S, False):
        (job := RecordedJob("job", interval_s)).run(store, utc_now)
        assert job.needs_rerun == needs_rerun


def test_failing_job_is_retried_and_each_failure_is_recorded(start_scheduler, store, caplog):
    errors = [KeyError("secret"), KeyError("secret")]

    def fail_twice():
        if errors:
            raise errors.pop()
        return True

    def read_status():
        return StorageReader(store.engine).read_job_statuses().get("flaky")

    start_scheduler(Job("flaky", fail_twice, FAST_S))
    wait_until(lambda: (status := read_status()) and status.succeeded_at)
    assert (read_status().failures, read_status().problem) == (2, None)
    assert caplog.text.count("flaky: The job failed with KeyError") == 1
