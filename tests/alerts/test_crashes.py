"""`windvane serve` itself, killed at each step from a report to its all-clear."""

import shutil
import sqlite3
from contextlib import ExitStack, closing
from datetime import timedelta
from threading import Event

import pytest

from tests.alerts.harness import AIRPORTS, SECRET, inject_exceedance
from tests.service.faulty_sources import FaultySources
from tests.service.harness import START
from tests.service.instance import FileClock, run_instance, wait_until
from tests.sources.stub_server import Response
from windvane.domain.times import HOUR, format_time

OVER_AT = START + timedelta(minutes=30)


class CrashHarness:
    def __init__(self, directory, receiver, stack):
        self.receiver, self._stack = receiver, stack
        self.clock, self._config = FileClock(directory / "now"), directory / "windvane.toml"
        self.clock.set(START)
        self.sources = stack.enter_context(FaultySources(AIRPORTS, self.clock))
        inject_exceedance(self.sources, OVER_AT)
        self._config.write_text(f"""
            airport.LPPT.limits = [{{ name = "local", max_wind_kt = 30 }}]
            [[alerts]]
            webhook = "{receiver.url}"
            secret = "{SECRET}"
            airports = ["LPPT"]
            level = "high"
        """)

    def start(self, **settings):
        values = self.sources.settings | {"config": self._config, "airports": "LPPT"} | settings
        return self._stack.enter_context(run_instance(self.clock, **values))

    def kill_while_delivering(self, service, trigger):
        """Call `trigger`, and kill `service` once the receiver has the alert but before it responds."""
        received, killed = Event(), Event()

        def respond(request):
            if request.body.startswith(b'{"type":"risk.'):
                received.set()
                killed.wait(60)
            return Response()

        self.receiver.respond = respond
        trigger()
        wait_until(received.is_set, service.log.read_text)
        service.kill()
        killed.set()


@pytest.fixture
def harness(tmp_path, receiver):
    with ExitStack() as stack:
        yield CrashHarness(tmp_path, receiver, stack)


def filter_risk_alerts(alerts):
    """Drop `service.*` alerts: on a busy machine, the service may be late after a clock jump."""
    return [alert for alert in alerts if alert["type"].startswith("risk.")]


def wait_for_alerts(service, *statuses):
    def list_statuses():
        return [alert["status"] for alert in filter_risk_alerts(service.web.get("/alerts").json()["alerts"])]

    wait_until(lambda: list_statuses() == list(statuses), service.log.read_text)


def test_sigkill_at_each_step_loses_and_repeats_no_alert(harness, receiver, initial_data, tmp_path):
    shutil.copytree(initial_data, tmp_path / "data")

    # The report is stored, and the transaction that would save its risk cannot commit.
    with closing(
        sqlite3.connect(tmp_path / "data/windvane.sqlite3", timeout=30, isolation_level=None)
    ) as store:
        store.execute(
            "CREATE TRIGGER stop BEFORE INSERT ON alerts BEGIN SELECT RAISE(ABORT, 'injected fault'); END"
        )
        harness.clock.set(OVER_AT)
        service = harness.start()
        wait_until(lambda: "injected fault" in service.log.read_text(), service.log.read_text)
        service.kill()
        store.execute("DROP TRIGGER stop")

    # The alert is in the outbox and the receiver refuses it, and then it is being delivered.
    receiver.respond = lambda request: Response(status=503)
    service = harness.start()
    wait_until(lambda: "HTTP 503" in service.web.get("/alerts").text, service.log.read_text)
    harness.kill_while_delivering(service, lambda: None)

    # It has been delivered, and then its all-clear is being delivered.
    service = harness.start()
    wait_for_alerts(service, "sent")
    harness.kill_while_delivering(service, lambda: harness.clock.set(OVER_AT + 6 * HOUR))
    wait_for_alerts(harness.start(), "sent", "sent")
    assert [alert["type"] for alert in filter_risk_alerts(receiver.alerts)] == ["risk.raised", "risk.cleared"]


def test_two_postgresql_replicas_send_one_alert_and_one_all_clear(
    harness, receiver, create_postgres_database
):
    url = create_postgres_database()
    first = harness.start(database_url=url)
    first.wait_for("/forecast/LPPT", status="ok")
    second = harness.start(database_url=url)
    wait_until(lambda: "Waiting until no other" in second.log.read_text())
    harness.kill_while_delivering(first, lambda: harness.clock.set(OVER_AT))
    wait_for_alerts(second, "sent")
    harness.clock.set(OVER_AT + 6 * HOUR)
    wait_for_alerts(second, "sent", "sent")
    assert [alert["type"] for alert in filter_risk_alerts(receiver.alerts)] == ["risk.raised", "risk.cleared"]
    assert receiver.alerts[0]["timestamp"] == format_time(OVER_AT)
    assert sum(b"risk.raised" in request.body for request in receiver.requests) == 2
