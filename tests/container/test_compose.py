"""The Compose file, and the manual's commands for it, on simulated sources."""

import gzip
import json
import lzma
import sys
import tarfile
from datetime import UTC, datetime, timedelta

import pytest

from tests.container.deployment import (
    ENGINE,
    IMAGE,
    IS_PODMAN,
    NO_SOURCES,
    ROOT,
    get_response,
    inspect_object,
    is_healthy,
    open_deployment,
    read_log,
    run_command,
    wait_for_json,
    wait_until,
)
from windvane.settings.schema import Settings

TWO_AIRPORTS = 'airports = ["LPMA", "LPPS"]\n'
LEADER_LOCK_QUERY = (
    "SELECT client_addr FROM pg_locks JOIN pg_stat_activity USING (pid) "
    "WHERE locktype = 'advisory' AND granted"
)


def replace_file(path, text):
    """Save `text` as an editor does: in a new file, which is renamed to `path`."""
    new_path = path.with_suffix(".new")
    new_path.write_text(text)
    new_path.replace(path)


def list_airports(container_id):
    return [airport["icao"] for airport in wait_for_json(container_id, "/airports")["airports"]]


def wait_for_forecast(container_id, icao):
    """Wait for a forecast with the status `ok`, and return it."""
    path = f"/forecast/{icao}?hours=48"
    wait_until(lambda: wait_for_json(container_id, path)["status"] == "ok")
    return wait_for_json(container_id, path)


class TestRunningService:
    """The tests share one container, which the last of them stops."""

    @pytest.fixture(scope="class")
    @classmethod
    def deployment(cls, tmp_path_factory):
        with open_deployment(tmp_path_factory.mktemp("clone")) as deployment:
            deployment.start_sources()
            yield deployment

    @pytest.fixture(scope="class")
    @classmethod
    def container_id(cls, deployment):
        (container_id,) = deployment.start_service("windvane")
        wait_for_forecast(container_id, "LPMA")
        return container_id

    def test_forecast_comes_from_sources_signed_by_ca_pem(self, container_id):
        forecast = wait_for_forecast(container_id, "LPMA")
        assert datetime.now(UTC) - datetime.fromisoformat(forecast["issued_at"]) < timedelta(minutes=10)
        assert len(forecast["hours"]) == 48
        assert forecast["latest_report"]
        assert "LPMA" in get_response(container_id, "/").text

    def test_health_check_passes(self, container_id):
        wait_until(lambda: is_healthy(container_id))

    def test_check_passes_and_fails_without_ca(self, deployment, container_id):
        assert b"ok     GFS from sources" in deployment.run_in_service("windvane", "check").stdout
        result = deployment.run_in_service("env", "SSL_CERT_FILE=", "windvane", "check", check=False)
        assert (result.returncode, b"set SSL_CERT_FILE" in result.stderr) == (1, True)

    def test_restore_undoes_changes_after_backup_and_settings_reload(self, deployment, container_id):
        backup = deployment.run_in_service("windvane", "backup", "-").stdout
        gzip.decompress(backup)
        replace_file(deployment.settings_path, TWO_AIRPORTS)
        wait_for_forecast(container_id, "LPPS")
        assert read_log(container_id).count("Settings changed: airports") == 1
        past_path = (
            f"/forecast/LPPS?issued_before={datetime.now(UTC) + timedelta(seconds=1):%Y-%m-%dT%H:%M:%SZ}"
        )
        wait_for_json(container_id, past_path)

        result = deployment.run_in_service("windvane", "restore", "-", input=backup[:-100], check=False)
        assert result.returncode != 0
        assert get_response(container_id, past_path)

        result = deployment.run_in_service("windvane", "restore", "-", input=backup)
        assert b"/data/before-restore-" in result.stdout
        wait_for_forecast(container_id, "LPPS")  # the jobs write again
        assert get_response(container_id, past_path) is None
        assert deployment.run_in_service("find", "/data", "!", "-user", "10001").stdout == b""

    def test_stop_is_clean_and_prompt(self, deployment, container_id):
        # The engine kills the service after 5 s, half of its default, and the exit code is then 137.
        deployment.run_compose("stop", "--timeout=5", "windvane")
        assert inspect_object("container", container_id)["State"]["ExitCode"] == 0
        assert "Traceback" not in read_log(container_id)


def test_b7f7a10_volume_is_upgraded_and_its_backup_restores_into_new_volume(deployment):
    archive_path = ROOT / "tests/upgrade/b7f7a10.tar.xz"
    with tarfile.open(archive_path) as archive:
        responses = json.load(archive.extractfile("manifest.json"))["responses"]["sqlite"]
    past_path = "/forecast/LPMA?issued_before=2026-03-04T10:30Z&hours=6"
    expected = responses[past_path]

    def assert_serves_release_data():
        (container_id,) = deployment.start_service("windvane")
        actual = wait_for_json(container_id, past_path)
        assert actual["issued_at"] == expected["issued_at"]
        assert [hour["speed_kt"] for hour in actual["hours"]] == [
            hour["speed_kt"] for hour in expected["hours"]
        ]
        assert wait_for_forecast(container_id, "LPMA")["models"] == responses["/forecast/LPMA"]["models"]

    deployment.write_env_file(WINDVANE_KEEP_DAYS=36500)
    tar_content = lzma.decompress(archive_path.read_bytes())
    deployment.run_in_new_container("-x", "models", "windvane.sqlite3", entrypoint="tar", input=tar_content)
    backup = deployment.run_in_new_container("backup", "-").stdout
    deployment.start_sources()
    assert_serves_release_data()

    deployment.run_compose("down", "--volumes", "--timeout=1")
    deployment.run_in_new_container("restore", "-", input=backup)
    deployment.start_sources()
    assert_serves_release_data()


@pytest.mark.skipif(sys.platform != "linux", reason="Docker Desktop lets any user read a mounted file")
def test_settings_file_with_mode_600_names_its_reader_and_works_after_chown(deployment):
    deployment.write_env_file(**NO_SOURCES)
    deployment.settings_path.chmod(0o600)
    (container_id,) = deployment.start_service("windvane")
    wait_until(lambda: "Windvane runs as windvane (user id 10001)" in read_log(container_id))
    assert get_response(container_id, "/healthz") is None

    # In a container, so that the test needs no root on the host.
    options = "--rm", "--network=none", "--user=0", f"--volume={deployment.settings_path.parent}:/settings"
    run_command(ENGINE, "run", *options, "--entrypoint=chown", IMAGE, "10001", "/settings/windvane.toml")
    (container_id,) = deployment.start_service("windvane")
    assert list_airports(container_id) == ["LPMA"]


@pytest.mark.parametrize("location", ["absolute", "relative", "settings_folder"])
def test_settings_file_elsewhere_is_read_and_reloaded(deployment, tmp_path, location):
    path = (deployment.directory if location == "relative" else tmp_path) / "site/operations.toml"
    path.parent.mkdir()
    path.write_text('airports = ["LPPT"]\n')
    variables = {
        # podman does not normalise the mount's source, so it needs the directory too.
        "absolute": {"WINDVANE_CONFIG": path, "WINDVANE_SETTINGS_FOLDER": path.parent if IS_PODMAN else ""},
        "relative": {"WINDVANE_CONFIG": "site/operations.toml"},
        "settings_folder": {"WINDVANE_CONFIG": path.name, "WINDVANE_SETTINGS_FOLDER": path.parent},
    }[location]
    deployment.write_env_file(**variables, **NO_SOURCES, SSL_CERT_FILE="")
    (container_id,) = deployment.start_service("windvane")
    assert list_airports(container_id) == ["LPPT"]
    replace_file(path, TWO_AIRPORTS)
    wait_until(lambda: list_airports(container_id) == ["LPMA", "LPPS"])


def test_every_variable_reaches_the_container(deployment):
    names = Settings.model_fields.keys() - {"airport", "aircraft", "alerts", "data_dir"}
    variables = {f"WINDVANE_{name.upper()}": f"value of {name}" for name in names}
    variables |= {
        name: f"value of {name}" for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "NO_PROXY")
    }
    deployment.write_env_file(**variables)
    lines = deployment.run_in_new_container(entrypoint="env").stdout.decode().splitlines()
    assert variables.items() <= dict(line.split("=", 1) for line in lines).items()


def test_two_replicas_share_postgresql_and_one_takes_over(deployment):
    deployment.write_env_file(POSTGRES_PASSWORD="p@ss/word")
    deployment.start_sources()
    if IS_PODMAN:  # Compose would wait for a health check that podman may never run
        (postgres_id,) = deployment.start_service("postgres")
        wait_until(lambda: is_healthy(postgres_id))
    replica_ids = deployment.start_service("replica", *["--no-deps"] * IS_PODMAN)
    assert len(replica_ids) == 2
    wait_until(
        lambda: len({wait_for_forecast(replica_id, "LPMA")["issued_at"] for replica_id in replica_ids}) == 1
    )

    backup = deployment.run_compose("exec", "-T", "replica", "windvane", "backup", "-").stdout
    deployment.run_compose("exec", "-T", "replica", "windvane", "restore", "-", input=backup)

    query = "exec", "-T", "postgres", "psql", "--username=windvane", "-Atc", LEADER_LOCK_QUERY
    (leader_address,) = wait_until(lambda: set(deployment.run_compose(*query).stdout.decode().split()))
    by_address = {
        network["IPAddress"]: replica_id
        for replica_id in replica_ids
        for network in inspect_object("container", replica_id)["NetworkSettings"]["Networks"].values()
    }
    run_command(ENGINE, "stop", "-t", "0", by_address.pop(leader_address))
    (standby_id,) = by_address.values()
    replace_file(deployment.settings_path, TWO_AIRPORTS)
    assert len(wait_for_forecast(standby_id, "LPPS")["hours"]) == 48
