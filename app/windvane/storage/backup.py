"""Backs up and restores the database and the installed bundles.

A backup is a gzipped tar file: the files under `models/`, and last an SQLite file, also for PostgreSQL.
"""

import gzip
import os
import shutil
import sqlite3
import tarfile
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from io import BufferedReader
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import BinaryIO, NamedTuple

import sqlalchemy as sa
from pydantic import SecretStr
from sqlalchemy.exc import DatabaseError, DBAPIError, OperationalError

from windvane.domain.atomic_file import open_atomic
from windvane.domain.errors import StorageError
from windvane.inference.registry import MODELS_DIRECTORY
from windvane.settings.schema import Settings
from windvane.storage import tables
from windvane.storage.database import SQLITE_FILE, NewerSchemaError, connect, get_database_url, open_database
from windvane.storage.health import find_corruption
from windvane.storage.transactions import pause_jobs

STATEMENT_TIMEOUT_S = 3600
BATCH_ROW_COUNT = 2000
_REVISION_TABLE = "alembic_version"
_SQLITE_MAGIC = b"SQLite format 3"
_ARCHIVE_ERRORS = (tarfile.TarError, gzip.BadGzipFile, zlib.error, EOFError)


class UnusableStoreError(StorageError):
    """There is no database, or it is corrupt."""


class RestoreResult(NamedTuple):
    previous_data_path: Path | None
    """A backup of what was replaced, or a directory with its files if the database was unusable."""
    is_new_file: bool
    """Whether the SQLite file has a new inode, so that a running service must be restarted."""


def write_backup(settings: Settings, output: BinaryIO) -> None:
    """Write a consistent backup to `output`. The database is neither migrated nor locked."""
    with TemporaryDirectory(prefix="windvane-") as directory:
        _save_snapshot(settings, Path(directory))
        with (
            gzip.GzipFile("", "wb", compresslevel=1, fileobj=output) as compressed,
            tarfile.open(fileobj=compressed, mode="w|", dereference=True) as archive,
        ):
            if (models_directory := settings.data_dir / MODELS_DIRECTORY).is_dir():
                archive.add(models_directory, MODELS_DIRECTORY)
            archive.add(Path(directory, SQLITE_FILE), SQLITE_FILE)


def is_backup_file(path: Path) -> bool:
    """Return whether `path` is a regular file that is empty or has a backup's first member."""
    if not path.is_file():
        return False
    try:
        with tarfile.open(path, "r:gz") as archive:
            member = archive.next()
    except _ARCHIVE_ERRORS:
        return not path.stat().st_size
    return member is not None and member.name in (MODELS_DIRECTORY, SQLITE_FILE)


def restore_backup(
    settings: Settings, source: BufferedReader, now: datetime, on_restore: Callable[[sa.Connection], None]
) -> RestoreResult:
    """Check the backup in `source`, keep the current data, and replace it while the jobs are paused.

    `on_restore` may change the backup's migrated database before the service sees it.
    """
    settings.data_dir.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".restore-", dir=settings.data_dir) as directory:
        staging_directory = Path(directory)
        _extract_backup(source, staging_directory)
        staged_settings = _prepare_snapshot(settings, staging_directory, on_restore)
        with _open_engine(settings) as engine, pause_jobs(engine, settings.data_dir):
            previous_data_path = settings.data_dir / f"before-restore-{now:%Y%m%dT%H%M%S.%f}Z"
            try:
                result = _back_up_current_data(settings, previous_data_path)
                _replace_database(staged_settings, settings)
                _replace_bundles(staging_directory, settings.data_dir)
            finally:
                _adopt_directory_owner(settings, previous_data_path.name)
    return result


@contextmanager
def _open_engine(settings: Settings) -> Iterator[sa.Engine]:
    """Yield an engine for the database of `settings`, and dispose of it afterwards."""
    engine = connect(settings, STATEMENT_TIMEOUT_S)
    try:
        yield engine
    finally:
        engine.dispose()


def _get_sqlite_path(settings: Settings) -> Path | None:
    url = get_database_url(settings)
    return Path(url.database or "") if url.drivername == "sqlite" else None


def _build_snapshot_settings(settings: Settings, directory: Path) -> Settings:
    """Return `settings` changed to use the SQLite database in `directory`."""
    return settings.model_copy(update={"data_dir": directory, "database_url": SecretStr("")})


def _read_schema_revision(connection: sa.Connection) -> str | None:
    has_table = sa.inspect(connection).has_table(_REVISION_TABLE)
    return connection.scalar(sa.text(f"SELECT version_num FROM {_REVISION_TABLE}")) if has_table else None


def _save_snapshot(settings: Settings, directory: Path) -> None:
    """Copy the database as it is at one instant to an SQLite file in `directory`."""
    missing_error = UnusableStoreError(f"There is no store at {get_database_url(settings).set(query={})}.")
    if (path := _get_sqlite_path(settings)) and not path.exists():
        raise missing_error
    snapshot_settings = _build_snapshot_settings(settings, directory)
    try:
        with _open_engine(settings) as engine, engine.connect() as connection:
            if not path:
                connection.execution_options(isolation_level="REPEATABLE READ")
            # VACUUM copies some corrupt pages without an error, and `restore_backup` would reject the copy.
            if corruption := find_corruption(engine):
                raise UnusableStoreError(corruption)
            if not (revision := _read_schema_revision(connection)):
                raise missing_error
            if path:
                connection.exec_driver_sql("VACUUM INTO ?", (str(directory / SQLITE_FILE),))
            else:
                open_database(snapshot_settings, revision=revision).dispose()
                with _open_engine(snapshot_settings) as snapshot, snapshot.begin() as target:
                    _copy_tables(connection, target)
    except NewerSchemaError:
        raise StorageError(
            "The store is from a newer Windvane: run that version, or restore into an empty database."
        ) from None
    except DBAPIError as error:
        if not path or isinstance(error, OperationalError):
            raise
        raise UnusableStoreError(f"The store's file is damaged ({error.orig}): restore a backup.") from None


def _copy_tables(source: sa.Connection, target: sa.Connection) -> None:
    """Replace the rows of `target`'s tables with those in `source`, which has the same schema revision."""
    metadata = sa.MetaData()
    metadata.reflect(target if target.dialect.name == "sqlite" else source)  # PostgreSQL may have others' too
    for table in metadata.tables.values():
        for column in table.columns:
            is_json = isinstance(column.type, sa.JSON)
            column.type = sa.JSON(none_as_null=True) if is_json else column.type.as_generic()
        target.execute(table.delete())
        with source.execute(table.select().execution_options(yield_per=BATCH_ROW_COUNT)) as rows:
            for batch in rows.mappings().partitions():
                target.execute(table.insert(), list(map(dict, batch)))


def _extract_backup(source: BufferedReader, directory: Path) -> None:
    """Extract `source`, and verify its checksum. A bare SQLite file is a backup without bundles."""
    if source.peek(len(_SQLITE_MAGIC)).startswith(_SQLITE_MAGIC):
        with (directory / SQLITE_FILE).open("wb") as file:
            shutil.copyfileobj(source, file)
        return
    (directory / MODELS_DIRECTORY).mkdir()
    try:
        with gzip.GzipFile(fileobj=source) as content, tarfile.open(fileobj=content, mode="r|") as archive:
            for member in archive:
                parts = PurePosixPath(member.name).parts
                if parts[:1] not in ((MODELS_DIRECTORY,), (SQLITE_FILE,)) or ".." in parts:
                    raise tarfile.ReadError(f"it holds {member.name[:80]!r}")
                if member.isfile() and (member_file := archive.extractfile(member)):
                    (path := directory.joinpath(*parts)).parent.mkdir(parents=True, exist_ok=True)
                    with path.open("wb") as file:
                        shutil.copyfileobj(member_file, file)
            while content.read(1 << 20):  # the checksum is at the end
                pass
    except _ARCHIVE_ERRORS as error:
        raise _build_bad_backup_error(str(error)) from None


def _build_bad_backup_error(cause: str) -> StorageError:
    return StorageError(f"This is not a whole backup of Windvane ({cause}). Nothing was changed.")


def _prepare_snapshot(
    settings: Settings, directory: Path, on_restore: Callable[[sa.Connection], None]
) -> Settings:
    """Check and migrate the database in `directory`, and return the settings that open it."""
    staged_settings = _build_snapshot_settings(settings, directory)
    try:
        if not (directory / SQLITE_FILE).exists():
            raise _build_bad_backup_error("it holds no store")
        with _open_engine(staged_settings) as engine, engine.connect() as connection:
            if find_corruption(engine) or not _read_schema_revision(connection):
                raise _build_bad_backup_error("its store is damaged, or has no tables")
        open_database(staged_settings).dispose()
    except NewerSchemaError:
        raise StorageError(
            "The backup is from a newer Windvane: run that version. Nothing was changed."
        ) from None
    except OperationalError:
        raise
    except DatabaseError as error:
        raise _build_bad_backup_error(str(error.orig)) from None
    with _open_engine(staged_settings) as engine, engine.begin() as connection:
        # A running web process caches by revision, so none that it has seen may come again.
        connection.execute(tables.airports.update().values(revision=time.time_ns() // 1000))
        on_restore(connection)
    return staged_settings


def _back_up_current_data(settings: Settings, previous_data_path: Path) -> RestoreResult:
    """Back up the current data before a restore or, if the store is unusable, move its files aside."""
    try:
        with open_atomic(
            backup_path := previous_data_path.with_name(f"{previous_data_path.name}.tar.gz")
        ) as file:
            write_backup(settings, file)
    except UnusableStoreError:
        path, models_directory = _get_sqlite_path(settings), settings.data_dir / MODELS_DIRECTORY
        if models_directory.is_dir():
            shutil.copytree(models_directory, previous_data_path / MODELS_DIRECTORY)
        for suffix in ("", "-wal", "-shm"):
            if path and (old_path := Path(f"{path}{suffix}")).exists():
                previous_data_path.mkdir(exist_ok=True)
                shutil.move(old_path, previous_data_path)
        return RestoreResult(
            previous_data_path if previous_data_path.exists() else None, is_new_file=bool(path)
        )
    return RestoreResult(backup_path, is_new_file=False)


def _replace_database(staged_settings: Settings, settings: Settings) -> None:
    """Replace the content in one transaction. An SQLite file keeps its inode, so its readers go on."""
    if path := _get_sqlite_path(settings):
        with (
            closing(sqlite3.connect(staged_settings.data_dir / SQLITE_FILE)) as source_file,
            closing(sqlite3.connect(path, timeout=30)) as target_file,
        ):
            source_file.backup(target_file)
        return
    open_database(settings).dispose()
    with (
        _open_engine(staged_settings) as staged,
        _open_engine(settings) as engine,
        staged.connect() as source,
        engine.begin() as target,
    ):
        _copy_tables(source, target)


def _replace_bundles(staging_directory: Path, data_dir: Path) -> None:
    """Swap the scopes one by one, since the directory itself may be a mount point."""
    if not (staged := staging_directory / MODELS_DIRECTORY).exists():
        return
    (models_directory := data_dir / MODELS_DIRECTORY).mkdir(exist_ok=True)
    for scope in models_directory.iterdir():
        shutil.move(scope, staging_directory / f"replaced-{scope.name}")
    for scope in staged.iterdir():
        shutil.move(scope, models_directory)


def _adopt_directory_owner(settings: Settings, backup_name: str) -> None:
    """Give what root has created to the data directory's owner, as whom the service runs."""
    if not hasattr(os, "geteuid") or os.geteuid():
        return
    data_dir, owner = settings.data_dir, settings.data_dir.stat()
    paths = [*data_dir.glob(f"{backup_name}*"), *data_dir.glob(MODELS_DIRECTORY)]
    if path := _get_sqlite_path(settings):
        paths += path.parent.glob(f"{path.name}*")
    for path in [*paths, *(child for parent in paths for child in parent.rglob("*"))]:
        if not path.lstat().st_uid:
            os.chown(path, owner.st_uid, owner.st_gid, follow_symlinks=False)
