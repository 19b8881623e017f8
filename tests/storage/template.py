"""New SQLite databases as copies of one that was migrated once, which is quicker than migrating each."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from windvane.settings.schema import Settings
from windvane.storage.database import SQLITE_FILE, connect, open_database


@cache
def build_template():
    with TemporaryDirectory() as directory:
        open_database(Settings(data_dir=directory, database_url="")).dispose()
        return Path(directory, SQLITE_FILE).read_bytes()


def open_test_database(settings):
    """Return an engine, like `open_database`, which still opens an existing or a configured database."""
    path = settings.data_dir / SQLITE_FILE
    if settings.database_url.get_secret_value() or path.exists():
        return open_database(settings)
    settings.data_dir.mkdir(parents=True, exist_ok=True)
    path.write_bytes(build_template())
    return connect(settings)
