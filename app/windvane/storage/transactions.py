"""Serializes the jobs' writes: only the instance that holds the leader lock, one transaction at a time.

The lock is released when its process exits, and a crash leaves no partial write.
"""

import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import Connection, Engine, Executable, Table, text
from sqlalchemy.dialects import postgresql, sqlite

from windvane.domain.errors import StorageError

logger = logging.getLogger(__name__)

# PostgreSQL ends a leader's session, or a write, that is idle for this long.
IDLE_TIMEOUT_S = 20
# Advisory locks. Number 1 is for migrations.
_LEADER_LOCK, _WRITER_LOCK = 2, 3
# PostgreSQL before 14 has only the keepalives, which notice a dead host but not a silent connection.
_SET_LEADER_TIMEOUTS = text(
    "SELECT set_config(name, value, false) FROM pg_settings JOIN (VALUES ('idle_session_timeout', :timeout), "
    "('tcp_keepalives_idle', '10'), ('tcp_keepalives_interval', '5'), ('tcp_keepalives_count', '3')"
    ") AS desired (name, value) USING (name)"
)
_COUNT_LEADER_LOCKS = (
    "SELECT count(*) FROM pg_locks "
    f"WHERE locktype = 'advisory' AND classid = 0 AND objid = {_LEADER_LOCK} AND pid = pg_backend_pid()"
)
# The leader notices a pause within a second, and PostgreSQL ends a silent one's session in `IDLE_TIMEOUT_S`.
PAUSE_TIMEOUT_S = 40
_PAUSE_LOCK_FILE = "restore.lock"
_LOCK_LOST_MESSAGE = (
    "This instance has lost the lock by which it runs the jobs. "
    "If that keeps happening, see that no pooler in transaction mode stands before PostgreSQL."
)


class Transactions:
    """Opens connections. `check_write` runs at the start of each write, and raises to reject it."""

    def __init__(self, engine: Engine, check_write: Callable[[Connection], object] = lambda _: None) -> None:
        self.engine = engine
        self._check_write = check_write
        self._write_lock = threading.Lock()

    def begin_read(self) -> AbstractContextManager[Connection]:
        """Open a connection for reading."""
        return self.engine.connect()

    @contextmanager
    def begin_write(self) -> Iterator[Connection]:
        """Open the only write transaction, so that its reads stay valid and jobs cannot deadlock."""
        with self._write_lock, self.engine.begin() as connection:
            self._check_write(connection)
            yield connection


def upsert(
    connection: Connection,
    table: Table,
    rows: Sequence[Mapping[str, Any]],
    *,
    overwrite: bool = True,
) -> None:
    """Insert `rows`. One whose key exists updates the stored row or, without `overwrite`, is skipped."""
    if rows:
        connection.execute(_build_upsert(connection.dialect.name, table, tuple(rows[0]), overwrite), rows)


@lru_cache(256)
def _build_upsert(
    dialect_name: str, table: Table, column_names: tuple[str, ...], overwrite: bool
) -> Executable:
    """Build the statement once, since that takes longer than running it for a few rows."""
    insert = sqlite.insert(table) if dialect_name == "sqlite" else postgresql.insert(table)
    if not overwrite:
        return insert.on_conflict_do_nothing()
    return insert.on_conflict_do_update(
        index_elements=list(table.primary_key),
        set_={name: insert.excluded[name] for name in column_names if name not in table.primary_key},
    )


@dataclass(frozen=True, slots=True)
class LeaderLock:
    """Two checks that raise if the lock has been lost."""

    check: Callable[[], object]
    """Call it about every second, which also keeps the session alive."""
    check_write: Callable[[Connection], object]


@contextmanager
def acquire_leadership(engine: Engine, *, for_restore: bool = False) -> Iterator[LeaderLock]:
    """Block until this instance holds the lock by which it runs the jobs.

    With `for_restore`, the wait has a timeout, the database may be unusable, and `check` need not be called.
    """
    timeout_s = PAUSE_TIMEOUT_S if for_restore else math.inf
    if engine.name == "sqlite":
        lock = LeaderLock(lambda: engine.connect().close(), lambda _: None)
        if not for_restore:
            lock.check()  # else the lock file would recreate a deleted directory
        file_lock = FileLock(f"{engine.url.database}.jobs.lock")
        _wait_for_lock(lambda: _try_file_lock(file_lock), timeout_s)
        try:
            yield lock
        finally:
            file_lock.release()
        return
    with engine.connect().execution_options(isolation_level="AUTOCOMMIT") as session:
        session.detach()  # closing it must end the session, not return it to the pool
        yield _acquire_postgresql_lock(session, timeout_s, 0 if for_restore else IDLE_TIMEOUT_S)


@contextmanager
def pause_jobs(engine: Engine, data_dir: Path) -> Iterator[None]:
    """Make the jobs' process of a running service exit, and hold the leader lock during the block."""
    pause_lock = FileLock(data_dir / _PAUSE_LOCK_FILE, mode=0o666)  # root may create it
    _wait_for_lock(lambda: _try_file_lock(pause_lock), PAUSE_TIMEOUT_S)
    try:
        with acquire_leadership(engine, for_restore=True):
            yield
    finally:
        pause_lock.release()


def raise_if_paused(data_dir: Path) -> None:
    """Raise `StorageError` if a restore holds the pause lock in `data_dir`."""
    if (path := data_dir / _PAUSE_LOCK_FILE).exists():
        if not _try_file_lock(pause_lock := FileLock(path)):
            raise StorageError("A backup is being restored. They start again when that is done.")
        pause_lock.release()


def _try_file_lock(lock: FileLock) -> bool:
    """Acquire `lock` without blocking, and return whether that succeeded."""
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    return True


def _wait_for_lock(try_lock: Callable[[], object], timeout_s: float) -> None:
    """Poll `try_lock` until it succeeds, or raise `StorageError` after `timeout_s`."""
    if try_lock():
        return
    logger.info("Waiting until no other instance runs the jobs")
    deadline_s = time.monotonic() + timeout_s
    while not try_lock():
        if time.monotonic() > deadline_s:
            raise StorageError(
                f"Another process has kept the store for {timeout_s:g} s: stop the service first."
            )
        time.sleep(0.5)


def _acquire_postgresql_lock(session: Connection, timeout_s: float, idle_timeout_s: float) -> LeaderLock:
    """Wait for the leader's advisory lock, and return the checks that it is still held."""
    idle_timeout = f"{int(idle_timeout_s * 1000)}ms"
    session.execute(_SET_LEADER_TIMEOUTS, {"timeout": idle_timeout})
    try_lock_sql = f"SELECT pg_try_advisory_lock({_LEADER_LOCK})"
    _wait_for_lock(lambda: session.exec_driver_sql(try_lock_sql).scalar(), timeout_s)
    # A second lock that only this session holds: if another can acquire it, this session has ended.
    session_lock = 2**62 + secrets.randbits(62)
    session.exec_driver_sql(f"SELECT pg_advisory_lock({session_lock})")

    def check_session() -> None:
        """Raise `StorageError` if the session has lost the leader lock."""
        if not session.exec_driver_sql(_COUNT_LEADER_LOCKS).scalar():
            raise StorageError(_LOCK_LOST_MESSAGE)

    def check_write(connection: Connection) -> None:
        """Take the writer lock, so that a write that passes commits before a new leader's first one."""
        connection.exec_driver_sql(
            f"SET LOCAL idle_in_transaction_session_timeout = '{idle_timeout}'; "
            f"SELECT pg_advisory_xact_lock({_WRITER_LOCK})"
        )
        if connection.exec_driver_sql(f"SELECT pg_try_advisory_xact_lock_shared({session_lock})").scalar():
            raise StorageError(_LOCK_LOST_MESSAGE)

    return LeaderLock(check_session, check_write)
