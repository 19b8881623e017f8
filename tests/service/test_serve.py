"""The service as deployed: its processes, scheduler and signals."""

import json
import random
import re
import socket
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from threading import Event

import httpx
import psutil
import pytest

from tests.alerts.harness import run_receiver
from tests.service.faults import replace_mirror_responses
from tests.service.faulty_sources import FaultySources
from tests.service.harness import SIMULATED_AIRPORTS, START, assert_grid_matches_simulation
from tests.service.instance import FileClock, run_instance, wait_until
from tests.settings.test_reload import save_settings
from tests.storage.postgres import Firewall
from windvane.cli.http_protocol import RECEIVE_TIMEOUT_S
from windvane.cli.server import SETTINGS_POLL_S
from windvane.demo.server import Response
from windvane.domain.times import HOUR, format_time
from windvane.domain.weather_models import GFS

CYCLE = GFS.list_due_cycles(START)[0]
LEADER_MESSAGE = "This instance runs the jobs"


@pytest.fixture
def clock(tmp_path):
    (clock := FileClock(tmp_path / "now")).set(START)
    return clock


@pytest.fixture
def sources(clock):
    with FaultySources(SIMULATED_AIRPORTS, clock) as running:
        yield running


@contextmanager
def apply_load(instance):
    """Request forecasts continuously during the block, and assert that none fails."""
    stop = Event()

    def send_requests():
        with httpx.Client(base_url=instance.web.base_url, trust_env=False) as web:
            return [web.get("/forecast/LPMA").status_code for _ in iter(lambda: stop.wait(0.01), True)]

    with ThreadPoolExecutor() as pool:
        futures = [pool.submit(send_requests) for _ in range(2)]
        try:
            yield
        finally:
            stop.set()
    assert {status for future in futures for status in future.result()} == {200}


def test_service_starts_empty_follows_cycles_and_becomes_late_without_mirror(clock, sources):
    mirror = sources.settings["gfs_mirrors"][0].replace("//", "//operator:s3cret@")
    settings = sources.settings | {"gfs_mirrors": mirror, "log_format": "json"}
    with run_instance(clock, is_forked=False, **settings) as service:
        assert len(service.wait_for(status="ok", gfs_cycle=format_time(CYCLE))["hours"]) == 24
        with apply_load(service):
            clock.set(START + GFS.cycle_interval)
            service.wait_for(status="ok", gfs_cycle=format_time(CYCLE + GFS.cycle_interval))
        assert_grid_matches_simulation(
            service.web.get("/forecast/LPMA/grid").json(), CYCLE + GFS.cycle_interval
        )

        sources.fault = replace_mirror_responses(Response(503))
        clock.set(START + 60 * HOUR)
        late = service.wait_for(status="late", issued_at=format_time(clock()))
        assert [hour["valid_time"] for hour in late["hours"]] == [
            format_time(clock() + h * HOUR) for h in range(1, 9)
        ]
        clock.set(START + 68 * HOUR)
        problem = service.wait_for(status=503)

        children = psutil.Process(service.process.pid).children(recursive=True)
        assert not [
            m for m in psutil.Process(service.process.pid).memory_maps() if re.search("onnx|eccodes", m.path)
        ]
        assert service.stop(timeout_s=10) == 0
        wait_until(
            lambda: not [child for child in children if child.is_running() and child.status() != "zombie"]
        )
    messages = [json.loads(line)["message"] for line in service.log.read_text().splitlines()]
    assert any(re.search(r"GFS 2026-03-04T06.* MB from 127.0.0.1:\d+ in [\d.]+ s", line) for line in messages)
    assert "s3cret" not in str([messages, problem])

    clock.set(START + 61 * HOUR)
    with run_instance(clock) as without_network:
        assert len(without_network.wait_for(status="late")["hours"]) == 7


def test_sigkill_at_random_times_loses_and_corrupts_nothing(clock, sources, tmp_path):
    rng = random.Random(0)
    for attempt in range(4):
        clock.set(START + attempt * GFS.cycle_interval)
        kill_after_requests = len(sources.requests) + rng.randint(5, 80)
        with run_instance(clock, **sources.settings, history_days=4) as service:
            wait_until(lambda: len(sources.requests) > kill_after_requests, max_poll_s=0.02)  # noqa: B023
            time.sleep(rng.uniform(0, 0.05))
            if attempt == 3:  # only the jobs die, and the web starts them again
                (jobs_process,) = psutil.Process(service.process.pid).children()
                jobs_process.kill()
                service.wait_for(
                    status="ok", basis="local", gfs_cycle=format_time(GFS.list_due_cycles(clock())[0])
                )
                wait_until(lambda: service.web.get("/airports").text.count('_history_pct":100') == 2)
                assert_grid_matches_simulation(
                    service.web.get("/forecast/LPMA/grid").json(), GFS.list_due_cycles(clock())[0]
                )
    with closing(sqlite3.connect(tmp_path / "data/windvane.sqlite3")) as store:
        assert store.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        since = [(clock() - 96 * HOUR).timestamp()]
        assert store.execute("SELECT count(*) FROM reports WHERE time > ?", since).fetchone() == (192,)
        assert store.execute(
            "SELECT count(*) FROM cycles WHERE model = 'gfs' AND cycle > ?", since
        ).fetchone() == (16,)


def test_standby_takes_over_from_killed_leader(clock, sources, tmp_path):
    save_settings(config := tmp_path / "windvane.toml", 'airports = ["LPMA"]\n')
    settings = {"gfs_mirrors": sources.settings["gfs_mirrors"], "config": config, "airports": None}
    with run_instance(clock, **settings) as first:
        first.wait_for()
        with run_instance(clock, **settings) as second:
            assert second.wait_for()["hours"] == first.wait_for()["hours"]
            wait_until(lambda: "Waiting until no other" in second.log.read_text())
            # The standby must take over with the last good settings, and not with those of its start.
            for text, expected in ('airports = ["LPMA", "LPPS"]\n', "Settings changed"), ("[", "was refused"):
                save_settings(config, text)
                wait_until(
                    lambda expected=expected: second.log.read_text().count(expected) == 1,
                    second.log.read_text,
                )
                time.sleep(3 * SETTINGS_POLL_S)  # the jobs' process polls too, and logs nothing
            with apply_load(second):
                time.sleep(1)
                assert LEADER_MESSAGE not in second.log.read_text()
                first.kill()
                wait_until(lambda: "Forecasts issued" in second.log.read_text(), second.log.read_text)
                clock.set(START + GFS.cycle_interval)
                second.wait_for("/forecast/LPPS", gfs_cycle=format_time(CYCLE + GFS.cycle_interval))
    next_cycle = [r.target for r in sources.requests if f"{CYCLE + GFS.cycle_interval:%Y%m%d/%H}" in r.target]
    assert len(next_cycle) == len(set(next_cycle)) == 2 * len(GFS.leads_h)


def test_postgresql_replicas_survive_dropped_connections_and_dead_leader(
    clock, sources, create_postgres_database, monkeypatch
):
    monkeypatch.setenv("TEST_IDLE_TIMEOUT_S", "6")
    url, mirrors = create_postgres_database(), sources.settings["gfs_mirrors"]
    with (
        Firewall(url) as firewall,
        run_instance(clock, gfs_mirrors=mirrors, database_url=firewall.url) as first,
    ):
        first.wait_for()
        with run_instance(clock, gfs_mirrors=mirrors, database_url=url) as second:
            wait_until(lambda: "Waiting until no other" in second.log.read_text())
            firewall.stall_open_connections()
            clock.set(START + HOUR)
            assert first.web.get("/forecast/LPMA", timeout=30).status_code in (200, 503)
            wait_until(lambda: LEADER_MESSAGE in second.log.read_text(), second.log.read_text)
            first.wait_for(issued_at=format_time(clock()))
            second.kill()
        clock.set(START + 2 * HOUR)
        first.wait_for(issued_at=format_time(clock()))

        firewall.stall_open_connections()
        with suppress(httpx.TimeoutException):
            first.web.get("/readyz", timeout=0.2)
        assert first.stop(timeout_s=8) == 0


def test_settings_reload_without_restart_and_invalid_file_is_ignored(clock, sources, tmp_path):
    def get_limits():
        return {limit["name"]: limit["max_wind_kt"] for limit in service.wait_for("/forecast/LPPS")["limits"]}

    text = 'airports = ["LPMA", "PXO"]\n[[airport.LPPS.limits]]\nname = "own"\nmax_wind_kt = 33\n'
    save_settings(config := tmp_path / "windvane.toml", 'airports = ["LPMA"]\n')
    with run_instance(clock, **sources.settings, config=config, airports=None) as service:
        service.wait_for(status="ok")
        save_settings(config, text)
        assert get_limits() == {"own": 33}
        save_settings(config, "")
        wait_until(lambda: service.log.read_text().count("was refused") == 1, service.log.read_text)
        assert get_limits() == {"own": 33}
        save_settings(config, text.replace("33", "25"))
        wait_until(lambda: get_limits() == {"own": 25})
        log = service.log.read_text()
        assert (log.count(LEADER_MESSAGE), log.count("Waiting until"), log.count("was refused")) == (1, 0, 1)
        assert log.count("Settings changed") == 2


def test_demo_starts_with_history_and_is_marked_simulated(clock, tmp_path):
    with run_instance(clock, "demo", airports="EGLL") as demo:
        forecast = demo.wait_for(basis="local", status="ok", simulated=True)
        assert len(forecast["hours"]) == 24
        assert re.search(r'"cases":[1-9]\d', demo.web.get("/verification/LPPS").text)
        assert demo.stop(timeout_s=10) == 0
    assert not (tmp_path / "data").exists()


def test_disconnect_is_no_error_and_stalled_request_does_not_delay_stop(clock):
    head = b"POST /briefing HTTP/1.1\r\nContent-Length: 999\r\n\r\nflight,"
    with run_instance(clock) as service:
        service.wait_for("/healthz")
        address = service.web.base_url.host, service.web.base_url.port
        with socket.create_connection(address) as stalled:
            stalled.sendall(head)
            with socket.create_connection(address) as client:
                client.sendall(head)
            wait_until(lambda: 'route="/briefing"' in service.web.get("/metrics").text)
            assert 'code="500"' not in service.web.get("/metrics").text
            assert service.stop(timeout_s=RECEIVE_TIMEOUT_S / 2) == 0
    assert "Traceback" not in service.log.read_text()


def test_jobs_that_cannot_start_send_one_alert(clock, tmp_path):
    with run_receiver() as receiver:
        table = "".join(f'{name} = "{value}"\n' for name, value in receiver.build_settings().items())
        save_settings(config := tmp_path / "windvane.toml", f"[[alerts]]\n{table}")
        with run_instance(clock, config=config) as service:
            service.wait_for("/healthz")
            (tmp_path / "data/windvane.sqlite3").unlink()
            wait_until(lambda: receiver.requests, service.log.read_text)
    assert receiver.types == ["service.late"]
    assert "has been deleted" in receiver.alerts[0]["data"]["text"]
