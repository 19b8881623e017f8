"""Tests for open connections that stall, while new ones work."""

import pytest
from sqlalchemy import event
from sqlalchemy.exc import OperationalError

from tests.storage.postgres import Firewall
from windvane.domain.errors import StorageError
from windvane.settings.schema import Settings
from windvane.storage import transactions
from windvane.storage.database import connect, open_database
from windvane.storage.health import record_job_problem
from windvane.storage.reader import StorageReader
from windvane.storage.transactions import Transactions, acquire_leadership

TIMEOUT_S = 1


@pytest.fixture
def firewall(create_postgres_database):
    with Firewall(create_postgres_database()) as firewall:
        yield firewall


@pytest.fixture
def settings(firewall, tmp_path):
    open_database(settings := Settings(database_url=firewall.url, data_dir=tmp_path)).dispose()
    return settings


def write_problem(store, problem):
    with store.begin_write() as connection:
        record_job_problem(connection, "job", problem, failed=True)


def test_stalled_query_times_out_and_the_next_succeeds(firewall, settings):
    engine = connect(settings, TIMEOUT_S)
    with engine.connect() as busy:
        engine.connect().close()  # leaves an idle one in the pool
        firewall.stall_open_connections()
        assert StorageReader(engine).read_job_statuses() == {}
        with pytest.raises(OperationalError, match="did not answer in 1 s"):
            busy.exec_driver_sql("SELECT 1")
    assert StorageReader(engine).read_job_statuses() == {}


def test_standby_replaces_a_stalled_leader_whose_writes_are_rejected(firewall, settings, monkeypatch):
    monkeypatch.setattr(transactions, "IDLE_TIMEOUT_S", 2)
    old_engine, new_engine = connect(settings), connect(settings)
    with acquire_leadership(connect(settings, TIMEOUT_S)) as old_lock:
        old_lock.check()
        uncommitted = old_engine.connect()
        uncommitted.detach()
        old_lock.check_write(uncommitted)
        record_job_problem(uncommitted, "job", "never committed", failed=True)
        firewall.stall_open_connections()
        monkeypatch.undo()
        with acquire_leadership(new_engine) as new_lock:
            write_problem(Transactions(new_engine, new_lock.check_write), "new")
            with pytest.raises(StorageError, match="lost the lock"):
                write_problem(Transactions(old_engine, old_lock.check_write), "old")
            with pytest.raises(OperationalError):
                old_lock.check()
        uncommitted.invalidate()
    state = StorageReader(new_engine).read_job_statuses()["job"]
    assert (state.problem, state.failures) == ("new", 1)


def test_leader_steps_down_when_its_session_lacks_the_lock(settings):
    """As behind a pooler in transaction mode."""
    engine, sessions = connect(settings), []
    event.listen(engine, "engine_connect", sessions.append)
    with acquire_leadership(engine) as lock:
        sessions[0].exec_driver_sql("SELECT pg_advisory_unlock_all()")
        with pytest.raises(StorageError, match="pooler in transaction mode"):
            lock.check()
