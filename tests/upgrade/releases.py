"""Restores the data directories that earlier releases wrote, and serves them with the current code."""

import json
import subprocess
import tarfile
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from io import BytesIO
from pathlib import Path

import psycopg
import pytest
from alembic import command
from alembic.config import Config
from pydantic import SecretStr
from sqlalchemy import MetaData, NullPool, create_engine, make_url, select

from tests.service.harness import open_harness
from windvane.domain.airport_directory import find_airport
from windvane.inference.bundle import load_bundle
from windvane.inference.registry import GLOBAL_SCOPE, install_bundles
from windvane.storage import database

ARCHIVE_DIRECTORY = Path(__file__).parent


@dataclass
class Release:
    """A restored data directory that the current code has not opened yet."""

    directory: Path
    database_url: str
    now: datetime
    settings: dict
    responses: dict
    """What the release served at `now`, by path."""


def connect(database_url):
    url = make_url(database_url.replace("postgresql:", "postgresql+psycopg:"))
    return create_engine(url, poolclass=NullPool)


def read_tables(database_url):
    """Return each table's rows as dictionaries, in the order of its primary key."""
    metadata = MetaData()
    with connect(database_url).connect() as connection:
        metadata.reflect(connection, only=lambda name, _: name != "alembic_version")
        return {
            table: connection.execute(select(table).order_by(*table.primary_key)).mappings().all()
            for table in metadata.sorted_tables
        }


def extract_archive(name, directory, database_url):
    """Extract the archive `name`, and move its SQLite file to `database_url` if that is a SQLite URL."""
    with tarfile.open(ARCHIVE_DIRECTORY / name) as archive:
        archive.extractall(directory, filter="data")
    if database_url.startswith("sqlite"):
        (directory / "windvane.sqlite3").rename(make_url(database_url).database)


def install_released_bundles(commit, data_dir):
    """Install the bundles that the release `commit` shipped, from the clone's history."""
    arguments = ["git", "archive", commit, "model"]
    archive = subprocess.run(arguments, cwd=ARCHIVE_DIRECTORY.parents[1], capture_output=True, check=False)
    if archive.returncode:
        pytest.skip(f"needs a clone whose history has the release {commit}")
    with tarfile.open(fileobj=BytesIO(archive.stdout)) as tar:
        tar.extractall(data_dir, filter="data")
    bundles = [load_bundle(data_dir / "model/windvane_models" / kind) for kind in ("stft", "station")]
    install_bundles(data_dir, GLOBAL_SCOPE, bundles)


def restore_fa88417(directory, database_url):
    """Restore the first release's data. It wrote SQLite only, so PostgreSQL gets a copy of the rows."""
    extract_archive("fa88417.tar.xz", directory, database_url)
    if database_url.startswith("postgresql"):
        config = Config()
        config.set_main_option("script_location", str(Path(database.__file__).with_name("migrations")))
        with connect(database_url).begin() as connection:
            config.attributes["connection"] = connection
            command.upgrade(config, "0001")
            for table, rows in read_tables(f"sqlite:///{directory}/windvane.sqlite3").items():
                connection.execute(table.insert(), [dict(row) for row in rows])
    manifest = json.loads((directory / "replies.json").read_text())
    settings = {"airports": ["LPMA"], "history_days": 4, "aloft": True}
    now = datetime.fromisoformat(manifest["now"])
    return Release(directory, database_url, now, settings, manifest["replies"])


def restore_b7f7a10(directory, database_url):
    extract_archive("b7f7a10.tar.xz", directory, database_url)
    backend = make_url(database_url).get_backend_name()
    if backend == "postgresql":
        with psycopg.connect(database_url) as connection:
            connection.execute((directory / "postgresql.sql").read_bytes())
    manifest = json.loads((directory / "manifest.json").read_text())
    settings = manifest["settings"] | {"flights_url": str(directory / "flights.csv")}
    now = datetime.fromisoformat(manifest["now"])
    return Release(directory, database_url, now, settings, manifest["responses"][backend])


@contextmanager
def serve_release(release, *, with_ifs, **overrides):
    """Start the current service on `release` at the time when it stopped. No job has run yet."""
    settings = release.settings | overrides
    airports = [find_airport(icao) for icao in settings["airports"]]
    # The harness opens with a fixed clock, so it must not see the release's data until that is set.
    with open_harness(release.directory / "empty", airports, **settings) as harness:
        harness.clock.now = release.now
        harness.start(
            data_dir=release.directory,
            database_url=SecretStr(release.database_url),
            ifs_mirrors=harness.sources.ifs_mirrors if with_ifs else (),
        )
        yield harness
