import gzip
import io
import os
import sqlite3
import subprocess
import tarfile
from contextlib import closing

import pytest
from pydantic import SecretStr
from sqlalchemy import select
from typer.testing import CliRunner

from tests.cli.test_check import WINDVANE
from tests.service.faulty_sources import FaultySources
from tests.service.harness import SIMULATED_AIRPORTS, START, open_harness
from tests.service.instance import FileClock, build_environment, run_instance, wait_until
from windvane.alerts.states import mark_restored
from windvane.cli import app
from windvane.domain.errors import StorageError, WindvaneError
from windvane.settings.schema import Settings
from windvane.storage import tables
from windvane.storage.backup import restore_backup, write_backup
from windvane.storage.database import SQLITE_FILE, connect, open_database


def create_backup(settings):
    write_backup(settings, output := io.BytesIO())
    return output.getvalue()


def restore(settings, content):
    return restore_backup(settings, io.BufferedReader(io.BytesIO(content)), START, mark_restored)


def install_file(data_dir, scope):
    (directory := data_dir / "models" / scope / "0001-rolled-back").mkdir(parents=True)
    (directory / "card.json").write_text(scope)


def list_model_files(data_dir):
    return [path.read_text() for path in (data_dir / "models").rglob("*.json")]


def read_history(settings):
    with (engine := connect(settings)).connect() as connection:
        names = ("forecasts", "cycles", "reports", "tafs", "daily_sums", "versions")
        queries = {
            name: select(table := tables.metadata.tables[name]).order_by(*table.primary_key) for name in names
        }
        history = {name: connection.execute(query).all() for name, query in queries.items()}
    engine.dispose()
    return history


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """Return the settings, a backup and a forecast of a service that has run for an hour."""
    with open_harness(directory := tmp_path_factory.mktemp("original")) as harness:
        install_file(directory, "LPMA")
        for hours in (0, 1):
            harness.run(hours)
        yield harness.settings, create_backup(harness.settings), harness.get_forecast()


def test_restore_replaces_everything_and_can_be_undone(original, database_url, tmp_path):
    original_settings, content, forecast = original
    with open_harness(tmp_path, database_url=database_url) as harness:
        install_file(tmp_path, "LPPS")
        harness.run(hours_later=0.5)
        settings, replaced = harness.settings, read_history(harness.settings)
        harness.clock.now = START.replace(hour=11)
        assert harness.get_forecast() != forecast

        result = restore(settings, content)
        harness.clock.now = START.replace(hour=11)
        assert harness.get_forecast() == forecast  # from the same web process, which had cached the other
        assert (read_history(settings), list_model_files(tmp_path)) == (
            read_history(original_settings),
            ["LPMA"],
        )

        restore(settings, result.previous_data_path.read_bytes())
        assert (read_history(settings), list_model_files(tmp_path)) == (replaced, ["LPPS"])


def build_archive(name):
    with tarfile.open(fileobj=(output := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo(name))
    return output.getvalue()


@pytest.mark.parametrize(
    "corrupt",
    [
        lambda content: b"",
        lambda content: content[:-4],
        lambda content: content[:5000] + bytes([content[5000] ^ 1]) + content[5001:],
        lambda content: gzip.compress(b"flight,destination,eta\n"),
        lambda content: b"SQLite format 3\0" + bytes(5000),
        lambda content: build_archive("models/card.json"),
        lambda content: build_archive(SQLITE_FILE),
        lambda content: build_archive("models/../../outside"),
    ],
)
def test_bad_backup_changes_nothing(original, corrupt):
    settings, content, _ = original
    before = read_history(settings), sorted(settings.data_dir.iterdir())
    with pytest.raises(StorageError, match=r"not a whole backup.*Nothing was changed"):
        restore(settings, corrupt(content))
    assert (read_history(settings), sorted(settings.data_dir.iterdir())) == before


def test_corrupt_store_is_not_backed_up_but_is_kept_by_restore(original, tmp_path):
    (tmp_path / SQLITE_FILE).write_bytes(b"damaged" * 1000)
    settings = Settings(data_dir=tmp_path)
    with pytest.raises(StorageError, match="damaged"):
        create_backup(settings)
    result = restore(settings, original[1])
    assert (result.previous_data_path / SQLITE_FILE).read_bytes() == b"damaged" * 1000
    assert (result.is_new_file, read_history(settings)) == (True, read_history(original[0]))


def invoke_command(data_dir, *arguments):
    environment = {"WINDVANE_DATA_DIR": str(data_dir)}
    return CliRunner().invoke(app, list(map(str, arguments)), env=environment, catch_exceptions=False).stdout


def test_corruption_that_vacuum_copies_does_not_replace_the_last_backup(original, tmp_path):
    restore(settings := Settings(data_dir=tmp_path), original[1])
    path = tmp_path / "windvane.tar.gz"
    assert "The backup is in" in invoke_command(tmp_path, "backup", path)
    with closing(sqlite3.connect(tmp_path / SQLITE_FILE)) as connection:
        query = "SELECT (rootpage - 1) * page_size FROM sqlite_master, pragma_page_size WHERE name = 'tafs'"
        (page_offset,) = connection.execute(query).fetchone()
    with (tmp_path / SQLITE_FILE).open("r+b") as file:  # swap the page's first two cell pointers
        file.seek(page_offset + 8)
        pointers = file.read(4)
        file.seek(page_offset + 8)
        file.write(pointers[2:] + pointers[:2])
    with pytest.raises(StorageError, match="damaged"):
        invoke_command(tmp_path, "backup", path)
    assert "restart it" in invoke_command(tmp_path, "restore", path)
    assert read_history(settings) == read_history(original[0])


@pytest.mark.parametrize(
    "name", [SQLITE_FILE, f"{SQLITE_FILE}-wal", "models", "models/LPMA/0001-rolled-back/card.json"]
)
def test_backup_overwrites_only_a_backup(original, name):
    data_dir = original[0].data_dir
    with pytest.raises(WindvaneError, match="exists and is not a backup"):
        invoke_command(data_dir, "backup", data_dir / name)


@pytest.mark.parametrize("name", ["reports.csv.gz", "settings.tar.gz"])
def test_backup_does_not_overwrite_other_gzip_files(original, tmp_path, name):
    (tmp_path / "reports.csv.gz").write_bytes(gzip.compress(b"time,speed_kt\n" * 100))
    with tarfile.open(tmp_path / "settings.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("windvane.toml"))
    with pytest.raises(WindvaneError, match="exists and is not a backup"):
        invoke_command(original[0].data_dir, "backup", tmp_path / name)


def test_backup_replaces_an_empty_file_and_an_earlier_backup(original, tmp_path):
    (path := tmp_path / "windvane.tar.gz").touch()
    for _ in range(2):
        invoke_command(original[0].data_dir, "backup", path)
        with tarfile.open(path) as archive:
            assert archive.getnames()[-1] == SQLITE_FILE


def test_sqlite_file_with_changes_in_its_wal_is_not_restored(original, tmp_path):
    with pytest.raises(WindvaneError, match=f"lacks the latest changes, which are in {SQLITE_FILE}-wal"):
        invoke_command(tmp_path, "restore", original[0].data_dir / SQLITE_FILE)
    assert not list(tmp_path.iterdir())


def test_backup_of_a_newer_release_is_rejected(original, tmp_path):
    restore(newer := Settings(data_dir=tmp_path), original[1])
    with closing(sqlite3.connect(tmp_path / SQLITE_FILE)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(StorageError, match=r"^The backup is from a newer Windvane.*Nothing was changed"):
        restore(original[0], create_backup(newer))
    restore(newer, original[1])
    assert read_history(newer) == read_history(original[0])


def test_backup_does_not_migrate_and_restore_does(database_url, tmp_path):
    settings = Settings(data_dir=tmp_path, database_url=SecretStr(database_url))
    with pytest.raises(StorageError, match="There is no store"):
        create_backup(settings)
    engine = open_database(settings, revision="0002")
    content = create_backup(settings)
    with engine.connect() as connection:
        assert connection.exec_driver_sql("SELECT * FROM alembic_version").all() == [("0002",)]
    engine.dispose()
    restore(new_settings := Settings(data_dir=tmp_path / "new"), content)
    assert not any(read_history(new_settings).values())


@pytest.mark.skipif(not hasattr(os, "geteuid") or os.geteuid(), reason="needs root")
def test_restore_by_root_leaves_files_of_the_directory_owner(original, tmp_path):
    os.chown(tmp_path, 10001, 10001)
    restore(Settings(data_dir=tmp_path), original[1])
    assert [path.name for path in tmp_path.rglob("*") if path.stat().st_uid != 10001] == ["restore.lock"]
    assert (tmp_path / "restore.lock").stat().st_mode & 0o666 == 0o666


def test_bare_sqlite_copy_is_restored_and_bundles_stay(original, tmp_path):
    with closing(sqlite3.connect(original[0].data_dir / SQLITE_FILE)) as connection:
        connection.execute("VACUUM INTO ?", [str(copy := tmp_path / "old.backup")])
    install_file(tmp_path, "LPPS")
    restore(settings := Settings(data_dir=tmp_path), copy.read_bytes())
    assert (read_history(settings), list_model_files(tmp_path)) == (read_history(original[0]), ["LPPS"])


def test_commands_work_through_pipes_on_a_running_service(original, tmp_path):
    def run_command(command, data_dir, content=None):
        environment = build_environment(data_dir=data_dir)
        return subprocess.check_output([WINDVANE, command, "-"], input=content, env=environment, timeout=60)

    (clock := FileClock(tmp_path / "now")).set(START.replace(hour=11))
    with (
        FaultySources(SIMULATED_AIRPORTS, clock) as sources,
        run_instance(clock, metar_url=sources.settings["metar_url"]) as service,
    ):
        wait_until(lambda: "This instance runs the jobs" in service.log.read_text())
        assert service.web.get("/forecast/LPMA").status_code == 503
        output = run_command("restore", tmp_path / "data", run_command("backup", original[0].data_dir))
        assert (b"is restored" in output, b"restart" in output) == (True, False)
        clock.set(START.replace(hour=12))
        service.wait_for(issued_at="2026-03-04T12:00:00Z", status="ok")
        assert "A backup is being restored" in service.log.read_text()
