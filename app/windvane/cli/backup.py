"""`windvane backup` and `restore`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from windvane.domain.atomic_file import open_atomic
from windvane.domain.errors import StorageError, WindvaneError
from windvane.domain.times import utc_now

STANDARD_STREAM = "-"


def run_backup(
    file: Annotated[str, typer.Argument(metavar="FILE", help="The file to write, or - for standard output.")],
) -> None:
    """Save the store and the installed models in one file. The service can keep running."""
    from windvane.settings.loading import load_settings
    from windvane.storage.backup import is_backup_file, write_backup

    settings, path, is_stream = load_settings(), Path(file), file == STANDARD_STREAM
    if is_stream and sys.stdout.isatty():
        raise WindvaneError("Standard output is a terminal: redirect it, and give `docker compose exec` -T.")
    if not is_stream and path.exists() and not is_backup_file(path):
        raise WindvaneError(f"{file} exists and is not a backup: give another FILE.")
    with _translate_database_errors("backup"):
        if is_stream:
            write_backup(settings, sys.stdout.buffer)
        else:
            with open_atomic(path) as output:
                write_backup(settings, output)
            typer.echo(f"The backup is in {file}: {path.stat().st_size / 1e6:.1f} MB.")


def run_restore(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A backup, or - for standard input.")],
) -> None:
    """Check a backup, and replace the store and the installed models with it. The old ones are saved."""
    from windvane.alerts.states import mark_restored
    from windvane.settings.loading import load_settings
    from windvane.storage.backup import restore_backup

    settings, is_stream = load_settings(), file == STANDARD_STREAM
    if is_stream and sys.stdin.isatty():
        raise WindvaneError("Standard input is a terminal: redirect it, and give `docker compose exec` -T.")
    if not is_stream and (wal_path := Path(f"{file}-wal")).exists() and wal_path.stat().st_size:
        raise WindvaneError(
            f"{file} lacks the latest changes, which are in {wal_path.name}: "
            "run `windvane backup` with WINDVANE_DATA_DIR set to its directory, and restore that."
        )
    with (
        _translate_database_errors("restore"),
        open(sys.stdin.fileno() if is_stream else file, "rb", closefd=not is_stream) as source,
    ):
        result = restore_backup(settings, source, utc_now(), mark_restored)
    typer.echo("The backup is restored.")
    if previous_data_path := result.previous_data_path:
        typer.echo(f"What it replaced is in {previous_data_path}: delete that when you no longer need it.")
    if result.is_new_file:
        typer.echo("The store is a new file: if the service is running, restart it.")


@contextmanager
def _translate_database_errors(command: str) -> Iterator[None]:
    """Re-raise a database error in the block as a `StorageError` that names `command`."""
    import sqlite3

    from sqlalchemy.exc import DBAPIError

    from windvane.storage.database import describe_database_error

    try:
        yield
    except DBAPIError as error:
        raise StorageError(f"The {command} failed: {describe_database_error(error)}.") from None
    except sqlite3.Error as error:
        raise StorageError(f"The {command} failed: {error}.") from None
