"""Opens the SQLite or PostgreSQL database, and migrates its schema."""

import sqlite3
from pathlib import Path
from typing import Any

from pydantic_core import from_json
from sqlalchemy import URL, Engine, NullPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from windvane.domain.errors import StorageError
from windvane.settings.schema import Settings

SQLITE_FILE = "windvane.sqlite3"
MIN_SQLITE_VERSION = (3, 35)  # the first with RETURNING
# PostgreSQL's statement timeouts.
JOB_TIMEOUT_S, REQUEST_TIMEOUT_S = 60, 5
CONNECT_TIMEOUT_S = 5
# Replicas may start together. Each of these waits until no other transaction is migrating.
_MIGRATION_LOCK_SQL = {"sqlite": "BEGIN IMMEDIATE", "postgresql": "SELECT pg_advisory_xact_lock(1)"}


class NewerSchemaError(StorageError):
    """The database has a schema revision that this version does not know."""


def get_database_url(settings: Settings) -> URL:
    """Return the validated `database_url`, or that of the SQLite file in `data_dir` if it is empty."""
    if not (configured_url := settings.database_url.get_secret_value()):
        return URL.create("sqlite", database=str(settings.data_dir / SQLITE_FILE))
    try:
        url = make_url(configured_url)
    except (ArgumentError, ValueError):
        url = URL.create("unreadable")
    if "@" in (url.host or ""):  # the rest of the password would be printed as the host
        raise StorageError("WINDVANE_DATABASE_URL: write an @ in the password as %40.")
    if url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url
    raise StorageError(
        "WINDVANE_DATABASE_URL must be like sqlite:///windvane.sqlite3 or postgresql://user:password@host/name."
    )


def connect(settings: Settings, timeout_s: float = JOB_TIMEOUT_S) -> Engine:
    """Return an engine for an existing database, without migrating it."""
    url = get_database_url(settings)
    return _connect_to_sqlite(url) if url.drivername == "sqlite" else _connect_to_postgresql(url, timeout_s)


def open_database(settings: Settings, timeout_s: float = JOB_TIMEOUT_S, *, revision: str = "head") -> Engine:
    """Create or migrate the tables in one transaction, and return an engine."""
    from alembic.util import CommandError  # the jobs' process never migrates, and starts a tenth sooner

    url = get_database_url(settings)
    redacted_url = url.set(query={})  # prints without its password
    try:
        settings.data_dir.mkdir(parents=True, exist_ok=True)
        if url.drivername == "sqlite":
            create_engine(url, poolclass=NullPool).connect().close()  # creates the file
        _migrate(connect(settings), revision)
    except OSError as error:
        raise StorageError(f"WINDVANE_DATA_DIR: cannot use {settings.data_dir}: {error.strerror}.") from None
    except DBAPIError as error:
        raise StorageError(
            f"Cannot open the store at {redacted_url}: {describe_database_error(error)}."
        ) from None
    except CommandError:
        raise NewerSchemaError(
            f"The store at {redacted_url} is from a newer Windvane: run that version."
        ) from None
    return connect(settings, timeout_s)


def describe_database_error(error: DBAPIError) -> str:
    """Return the driver's message, without the statement and its parameters."""
    return str(error.orig).partition("\n")[0].rstrip(".")


def _connect_to_postgresql(url: URL, timeout_s: float) -> Engine:
    """Return an engine whose statements time out on the client as well as on the server.

    A firewall or a proxy can drop an open connection's traffic without closing it. Neither TCP nor the
    server then notices, and libpq has no read timeout.
    """
    try:
        import psycopg
    except ImportError:
        message = 'PostgreSQL needs an extra: `make install-all`, or pip install ".[postgres]".'
        raise StorageError(message) from None

    class Connection(psycopg.Connection[Any]):
        def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
            """Wait for the server, but close the connection and raise if it does not respond in time."""
            try:
                # A little longer than the server's timeout, so that its error message arrives first.
                return super().wait(gen, interval, timeout or timeout_s * 1.2)
            except psycopg.errors._WaitTimeout:
                self.pgconn.finish()
                raise psycopg.OperationalError(f"PostgreSQL did not answer in {timeout_s:g} s") from None

    def open_connection(_dialect: object, _record: object, args: Any, options: Any) -> Connection:
        connection = Connection.connect(*args, **options)
        connection.execute(f"SET statement_timeout = {int(timeout_s * 1000)}")
        connection.commit()
        return connection

    # A failed ping invalidates all older connections in the pool.
    options = {"connect_timeout": CONNECT_TIMEOUT_S}
    engine = create_engine(url, pool_pre_ping=True, pool_timeout=timeout_s, connect_args=options)
    event.listen(engine, "do_connect", open_connection)
    return engine


def _connect_to_sqlite(url: URL) -> Engine:
    """Return an SQLite engine that raises if its file has been deleted or replaced."""
    if sqlite3.sqlite_version_info < MIN_SQLITE_VERSION:
        raise StorageError(
            f"This Python has SQLite {sqlite3.sqlite_version}, and Windvane needs 3.35 or later: "
            "use a newer Python, the Docker image, or PostgreSQL."
        )
    path = Path(url.database or "")
    inode = _get_inode(path)

    def raise_if_replaced(*_: object) -> None:
        """Raise if the file is gone: SQLite would keep writing to it, and lose those writes."""
        if inode is None or _get_inode(path) != inode:
            raise sqlite3.OperationalError(
                f"{path.name} has been deleted or replaced, so restart the service"
            )

    engine = create_engine(url, connect_args={"timeout": 30}, json_deserializer=from_json)
    if inode is not None:
        # An open connection prevents reuse of the inode, and shows `windvane check` that the file is in use.
        idle_connection = sqlite3.connect(path, check_same_thread=False)
        event.listen(engine, "engine_disposed", lambda _: idle_connection.close())
    event.listen(engine, "do_connect", raise_if_replaced)
    event.listen(engine, "checkout", raise_if_replaced)
    event.listen(engine, "connect", _configure_sqlite)
    return engine


def _get_inode(path: Path) -> int | None:
    try:
        return path.stat().st_ino
    except OSError:
        return None


def _migrate(engine: Engine, revision: str) -> None:
    """Upgrade the schema to `revision` in one transaction, under the migration lock."""
    from alembic import command
    from alembic.config import Config

    config = Config()
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    with engine.begin() as connection:
        connection.exec_driver_sql(_MIGRATION_LOCK_SQL[engine.name])
        config.attributes["connection"] = connection
        command.upgrade(config, revision)
    engine.dispose()


def _configure_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    """Enable the write-ahead log, so that reads never block and a power cut cannot corrupt the file."""
    connection.executescript(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 67108864"
    )
