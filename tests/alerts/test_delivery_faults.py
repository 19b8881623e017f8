"""The real jobs, database and API, with receivers that fail and a disk that is full."""

import json
import shutil
import time
from contextlib import contextmanager
from datetime import timedelta
from itertools import repeat
from types import SimpleNamespace

import pytest
import requests
from pydantic import SecretStr
from sqlalchemy import event, func, select

from tests.alerts.full_disk import fill_disk, mount_small_disk
from tests.alerts.harness import AIRPORTS, inject_exceedance, run_jobs, run_receiver
from tests.alerts.mail_server import run_mail_server
from tests.service.harness import START, open_harness
from tests.sources.stub_server import Response
from windvane.cli.backup import run_backup, run_restore
from windvane.cli.check import run_checks
from windvane.demo.server import Response as SourceResponse
from windvane.domain.times import DAY
from windvane.storage import tables

OVER_AT = START + timedelta(minutes=30)
# Lisbon is over its limit at `OVER_AT` only, and Amsterdam always.
LIMITS = {
    icao: {"limits": [{"name": "local", "max_wind_kt": kt}]} for icao, kt in (("LPPT", 30), ("EHAM", 1))
}


@pytest.fixture
def open_service(initial_data, tmp_path, monkeypatch):
    monkeypatch.setattr("windvane.storage.reader.WRITE_PROBE_INTERVAL_S", 0)
    monkeypatch.setattr("apprise.URLBase.throttle", lambda *_, **__: None)

    @contextmanager
    def open_with(receivers, airports=("LPPT",), directory=tmp_path, **settings):
        shutil.copytree(initial_data, directory, dirs_exist_ok=True)
        alerts = [{"airports": airports, **receiver} for receiver in receivers]
        settings |= {"airports": airports, "airport": LIMITS, "alerts": alerts, "poll_seconds": 1e-6}
        with open_harness(directory, AIRPORTS, **settings) as harness:
            inject_exceedance(harness.sources, OVER_AT)
            yield harness

    return open_with


@pytest.fixture
def small_disk(tmp_path):
    with mount_small_disk(tmp_path / "disk") as directory:
        yield directory


@pytest.fixture
def heartbeat():
    with run_receiver() as running:
        yield running


@pytest.fixture
def mail_server():
    with run_mail_server() as running:
        yield running


@pytest.fixture
def cloud(monkeypatch):
    """Return a loopback server that stands in for the hosts that Apprise hard-codes."""
    from apprise.plugins import jira, opsgenie, pagerduty, splunk, telegram

    def send_on_loopback(session, request, **options):
        assert request.url.startswith("http://127.0.0.1:")
        return send(session, request, **options)

    send = requests.Session.send
    monkeypatch.setattr(requests.Session, "send", send_on_loopback)
    with run_receiver() as server:
        server.respond = lambda request: Response({"requestId": "1"})
        monkeypatch.setitem(opsgenie.OPSGENIE_API_LOOKUP, "us", f"{server.url}/opsgenie")
        monkeypatch.setitem(jira.JIRA_API_LOOKUP, "us", f"{server.url}/jira")
        monkeypatch.setitem(pagerduty.PAGERDUTY_API_LOOKUP, "us", f"{server.url}/pagerduty")
        monkeypatch.setattr(splunk.NotifySplunk, "notify_url", f"{server.url}/splunk")
        monkeypatch.setattr(telegram.NotifyTelegram, "notify_url", f"{server.url}/bot")
        yield server


def run_delivery(harness, count=3):
    for _ in range(count):
        run_jobs(harness, names=("alerts", "watchdog"))


def count_heartbeats(harness, heartbeat):
    """Return how many heartbeats one more poll sends."""
    heartbeat.requests.clear()
    run_jobs(harness, names=("alerts", "watchdog", "heartbeat"))
    return len(heartbeat.requests)


def list_alerts(harness):
    return harness.web.get("/alerts", params={"since": "2026-01-01T00:00Z"}).json()["alerts"]


def list_bodies(server, path):
    return [json.loads(request.body) for request in server.requests if request.path.startswith(path)]


def test_full_disk_is_late_everywhere_and_alerts_once(
    open_service, small_disk, receiver, mail_server, heartbeat
):
    receivers = [receiver.build_settings(), {"notify": f"{mail_server.url}&to=ops@air.example"}]
    with open_service(receivers, directory=small_disk, heartbeat_url=f"{heartbeat.url}/ping") as harness:
        run_jobs(harness)
        assert harness.get_forecast("LPPT")["risk"]["level"] == "low"
        assert [(request.method, request.path) for request in heartbeat.requests] == [("GET", "/ping")]
        receiver.respond = lambda request: Response(status=503)
        with fill_disk(small_disk, harness.store.engine):
            run_jobs(harness, 0.5)
            assert count_heartbeats(harness, heartbeat) == 0  # one receiver has not been told
            receiver.respond, receiver.requests[:] = (lambda request: Response()), []
            run_delivery(harness)
            assert count_heartbeats(harness, heartbeat) == 1
            assert (len(receiver.requests), receiver.types) == (1, ["service.late"])
            assert "the disk is full" in receiver.alerts[0]["data"]["text"]
            assert [mail["Subject"] for mail in mail_server.mailboxes["ops@air.example"]] == [
                "Windvane is late"
            ]

            forecast = harness.get_forecast("LPPT")
            assert (forecast["status"], forecast["risk"]["level"]) == ("late", "unknown")
            assert harness.web.get("/airports").json()["airports"][0]["status"] == "late"
            assert harness.web.get("/readyz").status_code == 503
            for path in ("/readyz", "/", "/airport/LPPT", "/forecast/LPPT/grid", "/forecast/LPPT?eta=1200Z"):
                assert "the disk is full" in harness.web.get(path).text, path
            metrics = harness.web.get("/metrics").text
            assert 'windvane_airports{status="late"} 1.0' in metrics
            assert "windvane_store_unwritable 1.0" in metrics
            store = next(run_checks(harness.settings, harness.clock()))
            assert (store.status, "the disk is full" in store.detail) == ("FAILED", True)
        harness.start()  # the notice is recorded, and the recovery sent, after a restart too
        run_jobs(harness)
        run_delivery(harness, 1)
        assert [(alert["type"], alert["data"].get("cause")) for alert in receiver.alerts] == [
            ("service.late", "store"),
            ("service.recovered", "gap"),
            ("risk.raised", None),
            ("service.recovered", "store"),
        ]
        assert (harness.get_forecast("LPPT")["status"], harness.web.get("/readyz").status_code) == ("ok", 200)
        assert count_heartbeats(harness, heartbeat) == 1
        recorded = sorted((alert["type"], alert["status"]) for alert in list_alerts(harness))
        assert recorded == sorted(2 * [(alert_type, "sent") for alert_type in receiver.types])
        notice = receiver.alerts[0] | {"id": receiver.requests[0].headers["webhook-id"]}
        assert [alert.items() >= notice.items() for alert in list_alerts(harness)].count(True) == 1


def test_waiting_alerts_are_sent_once_on_full_disk(open_service, small_disk, receiver, heartbeat):
    receiver.respond = lambda request: Response(status=503)
    with open_service(
        [receiver.build_settings()], ("LPPT", "EHAM"), small_disk, heartbeat_url=heartbeat.url
    ) as harness:
        run_jobs(harness, 0.5)
        assert [alert["status"] for alert in list_alerts(harness)] == ["waiting"] * 2
        assert count_heartbeats(harness, heartbeat) == 0
        receiver.respond, receiver.requests[:] = (lambda request: Response()), []
        with fill_disk(small_disk, harness.store.engine):
            run_delivery(harness)
            assert sorted(receiver.types) == ["risk.raised", "risk.raised", "service.late"]
        run_delivery(harness, 2)
        assert [alert["status"] for alert in list_alerts(harness)] == ["sent"] * 4
        assert len(receiver.requests) == 4
        assert count_heartbeats(harness, heartbeat) == 1


def test_heartbeat_stops_while_one_receiver_lacks_its_alert(open_service, receiver, heartbeat):
    receiver.respond = lambda request: Response(status=503 if request.path == "/down" else 200)
    receivers = [receiver.build_settings(), receiver.build_settings(webhook=f"{receiver.url}/down")]
    with open_service(receivers, ("EHAM",), heartbeat_url=heartbeat.url) as harness:
        run_jobs(harness)
        assert [alert["status"] for alert in list_alerts(harness)] == ["sent", "waiting"]
        assert count_heartbeats(harness, heartbeat) == 0
        receiver.respond = lambda request: Response()
        assert count_heartbeats(harness, heartbeat) == 1


def test_failed_write_is_late_though_the_probe_succeeds(open_service, receiver):
    def reject_reports(connection, _cursor, statement, *_):
        is_rejected = statement.startswith("INSERT INTO reports")
        connection.connection.execute(f"PRAGMA query_only = {is_rejected}")

    with open_service([receiver.build_settings()]) as harness:
        event.listen(harness.store.engine, "before_cursor_execute", reject_reports)
        run_jobs(harness, 0.5)
        assert (harness.get_forecast("LPPT")["status"], receiver.types) == ("late", ["service.late"])
        event.remove(harness.store.engine, "before_cursor_execute", reject_reports)
        harness.store.engine.dispose()
        run_jobs(harness)
        run_delivery(harness, 1)
        assert harness.get_forecast("LPPT")["status"] == "ok"
        assert sorted(receiver.types[1:]) == ["risk.raised", "service.recovered"]


def test_read_only_postgresql_is_reported(open_service, receiver, create_postgres_database):
    with open_service(
        [receiver.build_settings()], database_url=SecretStr(create_postgres_database())
    ) as harness:
        with (engine := harness.store.engine).begin() as connection:
            name = engine.url.database
            connection.exec_driver_sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        engine.dispose()
        run_delivery(harness)
        assert receiver.types == ["service.late"]
        assert "read-only" in harness.web.get("/readyz").json()["detail"]


def test_redirect_to_login_page_is_a_failure(open_service, receiver):
    login = Response(status=302, headers={"Location": "/login"})
    receiver.respond = lambda request: Response("Sign in") if request.path == "/login" else login
    with open_service([{"notify": receiver.url.replace("http", "json") + "/t0ken"}], ("EHAM",)) as harness:
        run_jobs(harness)
        (alert,) = list_alerts(harness)
        assert (alert["status"], "HTTP 302" in alert["problem"]) == ("waiting", True)
        settings = harness.settings.model_copy(update={"gfs_mirrors": ()})
        *_, result, _ = run_checks(settings, harness.clock(), send_test_alert=True)
        assert (result.status, "HTTP 302" in result.detail) == ("FAILED", True)


def test_each_target_gets_each_alert_once(open_service, cloud, mail_server, caplog):
    def respond(request):
        body = json.loads(request.body)
        return Response(
            {}, status=403 if body.get("chat_id") == 222 or body.get("topic") == "s3cret" else 200
        )

    cloud.respond = respond
    mail_server.statuses = {"gone@air.example": repeat(550), "busy@air.example": repeat(450)}
    urls = [
        f"{mail_server.url}&to=ops@air.example,gone@air.example",
        f"{mail_server.url}&to=desk@air.example&cc=gone@air.example",
        f"{mail_server.url}&to=busy@air.example,crew@air.example",
        "tgram://123456789:t0ken/111/222",
        cloud.url.replace("http", "ntfy") + "/zulu/s3cret?mode=private",
    ]
    with open_service([{"notify": url} for url in urls], ("LPPT", "EHAM")) as harness:
        run_jobs(harness, 0.5)
        run_delivery(harness, 1)
        assert "busy@air.example" not in mail_server.mailboxes
        harness.start()
        del mail_server.statuses["busy@air.example"]
        run_delivery(harness, 2)
        alerts = list_alerts(harness)
        stored = "".join(path.read_text("latin-1") for path in harness.settings.data_dir.glob("*.sqlite3*"))
    counts = {address.split("@")[0]: len(mails) for address, mails in mail_server.mailboxes.items()}
    assert counts == {"ops": 2, "desk": 2, "crew": 2, "busy": 2}
    assert sorted(body["chat_id"] for body in list_bodies(cloud, "/bot")) == [111, 111, 222, 222]
    assert [body.get("topic") for body in list_bodies(cloud, "/")].count("zulu") == 2
    assert [alert["status"] for alert in alerts] == ["sent"] * 10
    targets = {
        alert["problem"].split("Target ")[1].split(" failed")[0] for alert in alerts if alert["problem"]
    }
    assert targets == {"gone@air.example", "222", "number 2"}
    output = (
        stored + str(alerts) + str([item.getMessage() for item in caplog.records if "windvane" in item.name])
    )
    assert ("t0ken" in output, "s3cret" in output) == (False, False)


def test_retried_all_clear_is_blocked_while_reports_fail(open_service, mail_server):
    with open_service([{"notify": f"{mail_server.url}&to=ops@air.example,busy@air.example"}]) as harness:
        run_jobs(harness, 0.5)
        mail_server.statuses = {"busy@air.example": repeat(450)}
        for hours in (3, 3):
            run_jobs(harness, hours)
        mail_server.statuses, mailboxes = {}, mail_server.mailboxes
        harness.sources.fault = lambda request: SourceResponse(503)
        run_jobs(harness, names=("reports", "alerts"))
        assert [len(mailboxes[f"{name}@air.example"]) for name in ("ops", "busy")] == [2, 1]
        harness.sources.fault = None
        run_jobs(harness, names=("reports", "alerts"))
    last_subjects = [mail["Subject"] for mail in mailboxes["busy@air.example"][1:]]
    assert (len(mailboxes["ops@air.example"]), last_subjects) == (2, ["Delayed: All clear: LPPT, next 6 h"])


def test_incident_services_get_every_alert_with_one_incident_per_subject(open_service, cloud, small_disk):
    urls = ["opsgenie://key", "jira://key", "splunk://route@key", "pagerduty://integration@key"]
    with open_service([{"notify": url} for url in urls], ("LPPT", "EHAM"), small_disk) as harness:
        for hours in (0.5, 3, 3):
            run_jobs(harness, hours)
        with fill_disk(small_disk, harness.store.engine):
            run_delivery(harness, 1)
        run_delivery(harness, 2)
        sent_count = len(list_alerts(harness)) // len(urls)
        settings = harness.settings.model_copy(update={"gfs_mirrors": ()})
        list(run_checks(settings, harness.clock(), send_test_alert=True))
    for path in ("/opsgenie", "/jira"):
        open_alerts, notes = {}, []
        for request in [request for request in cloud.requests if request.path.startswith(path)]:
            assert request.headers["Authorization"] == "GenieKey key"
            if "note" in (body := json.loads(request.body)):
                alias = request.path.split("/")[2]
                assert request.path == f"{path}/{alias}/close"
                notes.append((open_alerts.pop(alias), body["note"].splitlines()[0]))
            else:
                open_alerts[body["alias"]] = body["message"]
        assert notes == [
            ("HIGH wind risk: LPPT, next 6 h", "All clear: LPPT, next 6 h"),
            ("Windvane is late", "Windvane has recovered"),
        ]
        assert list(open_alerts.values()) == ["HIGH wind risk: EHAM, next 6 h", "Test from Windvane"]
        assert len(list_bodies(cloud, path)) == sent_count + 1
    for path, key, action, resolve in (
        ("/splunk", "entity_id", "message_type", "RECOVERY"),
        ("/pagerduty", "dedup_key", "event_action", "resolve"),
    ):
        open_incidents = {}
        for body in list_bodies(cloud, path)[:-1]:
            if body[action] == resolve:
                del open_incidents[body[key]]
            else:
                open_incidents[body[key]] = body
        (incident,) = open_incidents.values()
        assert "EHAM" in str(incident)


@pytest.mark.parametrize(("description", "delay_s"), [("Too Many Requests: retry after 300", 300), ("", 60)])
def test_chat_is_not_retried_before_retry_after(open_service, cloud, monkeypatch, description, delay_s):
    cloud.respond = lambda request: Response({"description": description}, status=429)
    with open_service([{"notify": "tgram://123456789:t0ken/111"}], ("EHAM",)) as harness:
        run_jobs(harness)
        for elapsed_s, request_count in ((delay_s - 20, 1), (delay_s, 2)):
            later = SimpleNamespace(monotonic=lambda elapsed_s=elapsed_s: time.monotonic() + elapsed_s)
            monkeypatch.setattr("windvane.alerts.delivery.time", later)
            run_delivery(harness)
            assert len(cloud.requests) == request_count


def test_alerts_are_pruned_by_the_newest_cycle_and_not_by_the_clock(open_service, receiver):
    def count_first_alerts():
        with harness.store.begin_read() as connection:
            return connection.scalar(select(func.count()).where(tables.alerts.c.created_at == START))

    with open_service([receiver.build_settings()], ("EHAM",), keep_days=1) as harness:
        run_jobs(harness)
        harness.sources._clock, harness.clock.now = (lambda: START), START + 365 * DAY
        run_jobs(harness, prune=True)
        assert count_first_alerts() == 1
        harness.sources._clock, harness.clock.now = harness.clock, START + 2 * DAY
        harness.start()
        run_jobs(harness, names=("gfs", "alerts_pruning"))
        assert count_first_alerts() == 0


def test_risks_are_restated_after_restoring_a_new_backup(open_service, receiver, tmp_path, monkeypatch):
    monkeypatch.setenv("WINDVANE_DATA_DIR", str(tmp_path))
    with open_service([receiver.build_settings()], ("EHAM",)) as harness:
        run_jobs(harness)
        run_backup(file := str(tmp_path / "backup.tar.gz"))
        run_restore(file)
        harness.clock.now += timedelta(minutes=1)
        harness.start()
        run_jobs(harness)
        run_delivery(harness)
    assert receiver.types == ["risk.raised", "service.recovered", "risk.raised"]
