"""The real jobs, database and API, from a report to a receiver."""

import logging
import shutil
import threading
import time
from datetime import timedelta
from types import SimpleNamespace

import pytest
from pydantic import SecretStr
from sqlalchemy import event, select, update

from tests.alerts.harness import (
    AIRCRAFT,
    AIRPORTS,
    FLIGHT,
    HEADER,
    LISBON_LIMITS,
    SECRET,
    inject_exceedance,
    run_jobs,
    run_receiver,
    write_settled_file,
)
from tests.service.harness import START, open_harness
from tests.service.instance import wait_until
from tests.sources.stub_server import Response
from windvane.demo.server import Response as SourceResponse
from windvane.domain.times import HOUR
from windvane.settings.schema import ReceiverSettings
from windvane.storage import tables

# Beyond every horizon. Without it, the schedule would run out of flights.
DISTANT_FLIGHT = "ZZ9,AMS,2026-03-09T11:30Z,JET,\n"
OVER_AT = START + timedelta(minutes=30)


@pytest.fixture
def harness(tmp_path, initial_data, receiver):
    shutil.copytree(initial_data, tmp_path, dirs_exist_ok=True)
    settings = {
        "airports": ["LPPT"],
        "flights_url": write_settled_file(tmp_path / "flights.csv", HEADER + FLIGHT),
        "aircraft": AIRCRAFT,
        "airport": LISBON_LIMITS,
        "alerts": [receiver.build_settings()],
        "public_url": "https://wind.example",
        "poll_seconds": 0.001,
    }
    with open_harness(tmp_path, AIRPORTS, **settings) as harness:
        harness.schedule = tmp_path / "flights.csv"
        inject_exceedance(harness.sources, OVER_AT)
        yield harness


def list_alerts(harness):
    return [(alert["type"], alert["status"]) for alert in harness.web.get("/alerts").json()["alerts"]]


def set_receivers(harness, *receivers):
    harness.start(alerts=tuple(ReceiverSettings(**settings) for settings in receivers))


def test_report_over_limit_sends_one_actionable_alert(harness, receiver):
    run_jobs(harness)
    assert not receiver.requests
    run_jobs(harness, 0.5)
    (alert,) = receiver.alerts
    run_jobs(harness)
    assert len(receiver.requests) == 1
    data = alert["data"]
    assert (alert["type"], data["flight"], data["icao"]) == ("risk.raised", "XY123", "LPPT")
    assert (data["risk"]["level"], data["previous_level"], data["causes"]) == ("high", "low", ["report"])
    assert data["title"] == "HIGH wind risk: XY123 to LPPT, ETA 4 Mar 11:30Z"
    for expected in (
        "Why: a new report.",
        "01022G35KT at 10:30Z",
        ", was <1%",
        "Best alternate: EHAM, risk low",
    ):
        assert expected in data["text"]
    assert data["link"] == "https://wind.example/schedule"

    (stored,) = harness.web.get("/alerts", params={"since": "2026-03-04T11:30+01:00"}).json()["alerts"]
    assert stored.items() >= (alert | {"id": receiver.requests[0].headers["webhook-id"]}).items()
    assert harness.web.get("/alerts?since=2026-03-04T10:31Z").json()["alerts"] == []
    for invalid_path in (
        "/alerts?since=soon",
        "/alerts?sinse=2026-03-04",
        "/flights?eta=1200",
        "/flights?x=1",
    ):
        assert harness.web.get(invalid_path).status_code == 422


def test_alert_waits_for_reissue_until_timeout(harness, receiver, monkeypatch):
    run_jobs(harness)
    harness.jobs = [job for job in harness.jobs if job.name != "issue"]
    run_jobs(harness, 0.5)
    assert not receiver.requests
    later = time.monotonic() + 5
    monkeypatch.setattr("windvane.alerts.monitor.time", SimpleNamespace(monotonic=lambda: later))
    run_jobs(harness)
    assert receiver.types == ["risk.raised"]


def test_airport_is_cleared_once_and_landed_flight_never(harness, receiver):
    write_settled_file(harness.schedule, HEADER + FLIGHT + DISTANT_FLIGHT)
    set_receivers(harness, receiver.build_settings(airports=["LIS"], level="high"))
    for hours in (0.5, 0.5, 2, 3, 3):
        run_jobs(harness, hours)
    events = [(alert["type"], alert["data"]["flight"]) for alert in receiver.alerts]
    assert events == [("risk.raised", None), ("risk.raised", "XY123"), ("risk.cleared", None)]
    assert receiver.alerts[-1]["data"]["previous_level"] == "high"
    with harness.store.begin_read() as connection:
        assert connection.scalars(
            select(tables.risks.c.subject).where(tables.risks.c.subject < "ZZ")
        ).all() == ["LPPT"]


def test_flight_keeps_identity_across_delay_or_absence(harness, receiver):
    run_jobs(harness, 0.5)
    for rows in (FLIGHT.replace("11:30", "11:45"), FLIGHT.replace("XY123,LIS", "XY9,AMS"), FLIGHT):
        write_settled_file(harness.schedule, HEADER + rows)
        run_jobs(harness)
        run_jobs(harness)
        assert harness.web.get("/flights").json()["flights"][0]["flight"] == rows.split(",")[0]
    assert receiver.types == ["risk.raised"]
    write_settled_file(harness.schedule, HEADER + FLIGHT.replace("11:30", "22:00"))
    run_jobs(harness)
    run_jobs(harness, 3)
    assert receiver.types == ["risk.raised", "risk.cleared"]
    assert receiver.alerts[1]["data"]["causes"] == ["schedule"]


def test_late_service_alerts_once_and_clears_nothing(harness, receiver, monkeypatch):
    set_receivers(harness, receiver.build_settings(airports=["LPPT"]))
    write_settled_file(harness.schedule, HEADER + "XY9,AMS,2026-03-05T11:30Z,JET,\n")
    run_jobs(harness)
    run_jobs(harness, 0.5)
    monkeypatch.setattr("windvane.alerts.faults.MIN_LATE_S", 0)
    jobs, harness.jobs = harness.jobs, [job for job in harness.jobs if job.name != "gfs"]
    for hours in (8, 0.1, 4, 0.1):
        run_jobs(harness, hours)
    assert receiver.types == ["risk.raised", "service.late"]
    assert "GFS is late" in receiver.alerts[1]["data"]["text"]
    harness.jobs = jobs
    run_jobs(harness)
    assert sorted(receiver.types[2:]) == ["risk.cleared", "service.recovered"]


def test_retry_reuses_alert_id_and_reveals_no_secret(harness, receiver, caplog):
    caplog.set_level(logging.INFO, "windvane")
    receiver.respond = lambda request: Response(status=500)
    run_jobs(harness, 0.5)
    assert list_alerts(harness) == [("risk.raised", "waiting")]
    assert "windvane_alerts_waiting 1.0" in harness.web.get("/metrics").text
    output = caplog.text + harness.web.get("/alerts").text
    assert output.count("does not take its alerts. It answered with HTTP 500.") == 2
    receiver.respond = lambda request: Response()
    harness.start()
    run_jobs(harness)
    assert (len(receiver.requests), receiver.types) == (2, ["risk.raised"])
    assert list_alerts(harness) == [("risk.raised", "sent")]
    output += "".join(path.read_text("latin-1") for path in harness.settings.data_dir.glob("*.sqlite3*"))
    assert "t0ken" not in output
    assert SECRET[6:] not in output


def test_overtaken_alert_is_dropped_and_returning_flight_is_alerted(harness, receiver):
    receiver.respond = lambda request: Response(status=503)
    run_jobs(harness, 0.5)
    write_settled_file(harness.schedule, HEADER + FLIGHT.replace("XY123,LIS", "XY9,AMS"))
    run_jobs(harness)
    run_jobs(harness)
    receiver.respond = lambda request: Response()
    receiver.requests.clear()
    harness.start()
    run_jobs(harness)
    assert (receiver.requests, list_alerts(harness)) == ([], [("risk.raised", "overtaken")])
    write_settled_file(harness.schedule, HEADER + FLIGHT)
    run_jobs(harness)
    run_jobs(harness)
    assert receiver.types == ["risk.raised"]


def test_waiting_alert_is_replaced_after_eta_change_on_postgresql(
    harness, receiver, create_postgres_database
):
    harness.start(database_url=SecretStr(create_postgres_database()))
    receiver.respond = lambda request: Response(status=503)
    run_jobs(harness, 0.5)
    receiver.respond = lambda request: Response()
    write_settled_file(harness.schedule, HEADER + FLIGHT.replace("11:30", "11:45"))
    harness.start()
    run_jobs(harness)
    assert list_alerts(harness) == [("risk.raised", "overtaken"), ("risk.raised", "sent")]
    assert receiver.alerts[-1]["data"]["time"] == "2026-03-04T11:45:00Z"


def test_waiting_all_clear_is_withdrawn_when_risk_returns(harness, receiver):
    write_settled_file(harness.schedule, HEADER + FLIGHT + DISTANT_FLIGHT)
    set_receivers(harness, receiver.build_settings(airports=["LPPT"]))
    run_jobs(harness, 0.5)
    receiver.respond = lambda request: Response(status=503, headers={"Retry-After": "3600"})
    run_jobs(harness, 3)
    run_jobs(harness, 3)
    inject_exceedance(harness.sources, harness.clock() + HOUR)
    run_jobs(harness, 1)
    assert list_alerts(harness)[2:] == [("risk.cleared", "overtaken"), ("risk.raised", "waiting")]
    assert len(receiver.requests) == 3  # Retry-After holds


def test_slow_or_gone_receiver_blocks_no_other(harness, receiver):
    with run_receiver() as slow, run_receiver() as gone:
        may_respond = threading.Event()
        slow.respond = lambda request: may_respond.wait(30) and Response()
        gone.respond = lambda request: Response(status=410)
        set_receivers(harness, slow.build_settings(), gone.build_settings(), receiver.build_settings())
        harness.run(0.5)
        wait_until(lambda: receiver.alerts and slow.alerts and "HTTP 410" in harness.web.get("/alerts").text)
        harness.run(0.5)
        assert harness.get_forecast("LPPT")["issued_at"] == "2026-03-04T11:00:00Z"
        may_respond.set()
        run_jobs(harness)
        assert len(gone.requests) == 1


def test_risk_change_and_alert_are_saved_atomically(harness, receiver):
    def fail(_connection, _cursor, statement, *_):
        if statement.startswith("INSERT INTO alerts"):
            raise OSError

    event.listen(harness.store.engine, "before_cursor_execute", fail)
    run_jobs(harness, 0.5)
    assert harness.web.get("/flights").json()["flights"][0]["last_change"] is None
    event.remove(harness.store.engine, "before_cursor_execute", fail)
    run_jobs(harness)
    assert receiver.types == ["risk.raised"]


def test_last_change_is_tracked_without_receivers(harness):
    set_receivers(harness)
    run_jobs(harness, 0.5)
    assert harness.web.get("/flights").json()["flights"][0]["last_change"] == {
        "time": "2026-03-04T10:30:00Z",
        "previous_level": "low",
        "causes": ["report"],
        "message": "It was low until 4 Mar 10:30Z. Why: a new report.",
    }
    assert "Why: a new report." in harness.web.get("/flights?format=csv").text


def test_no_forecast_is_late_without_subjects(harness, receiver, monkeypatch):
    monkeypatch.setattr("windvane.alerts.faults.MIN_LATE_S", 0)
    run_jobs(harness, 0.5)
    harness.jobs = [job for job in harness.jobs if job.name == "alerts"]
    for days in (89, 2):
        run_jobs(harness, days * 24)
    assert [alert["data"].get("cause") for alert in receiver.alerts] == [None, "no_flights"]


def test_flight_held_at_origin_gets_no_all_clear(harness, receiver):
    write_settled_file(
        harness.schedule, "flight,destination,eta,aircraft,origin,etd\nXY123,AMS,1900Z,JET,LIS,1100Z\n"
    )
    run_jobs(harness)
    for hours in (0.5, 1.5, 4):
        run_jobs(harness, hours)
    assert harness.web.get("/flights").json()["flights"][0]["risk"]["level"] == "low"
    assert [alert["data"]["title"] for alert in receiver.alerts] == [
        "HIGH wind risk: XY123 from LPPT, ETD 4 Mar 11:00Z"
    ]


@pytest.mark.parametrize(("downtime_h", "uptime_h"), [(0, 5), (0.5, 0)])
def test_waiting_all_clear_is_blocked_until_inputs_are_current(harness, receiver, downtime_h, uptime_h):
    write_settled_file(harness.schedule, HEADER + FLIGHT + DISTANT_FLIGHT)
    set_receivers(harness, receiver.build_settings(airports=["LPPT"]))
    run_jobs(harness, 0.5)
    receiver.respond = lambda request: Response(status=503)
    run_jobs(harness, 3)
    run_jobs(harness, 3)
    receiver.respond, rejected_count = (lambda request: Response()), len(receiver.requests)
    harness.clock.now += downtime_h * HOUR
    harness.start()
    run_jobs(harness, uptime_h, ["alerts"])
    assert len(receiver.requests) == rejected_count
    run_jobs(harness)
    gap_summaries = [("service.recovered", "sent")] * bool(downtime_h)
    assert list_alerts(harness)[2:] == [("risk.cleared", "sent"), *gap_summaries]


def test_airport_without_forecast_makes_service_late(harness, receiver, monkeypatch):
    monkeypatch.setattr("windvane.alerts.faults.MIN_LATE_S", 0)
    harness.sources.fault = lambda request: SourceResponse(503) if request.target.startswith("/gfs") else None
    set_receivers(harness, receiver.build_settings(airports=["LPMA"]))
    for hours, types in ((0, []), (0.4, []), (0.2, ["service.late"])):
        run_jobs(harness, hours)
        run_jobs(harness)
        assert receiver.types == types
    harness.start()
    run_jobs(harness)
    assert receiver.types == ["service.late"]


def test_corrupt_rows_are_deleted_and_alert_is_sent(harness, receiver, caplog):
    receiver.respond = lambda request: Response(status=503)
    run_jobs(harness, 0.5)
    with harness.store.begin_write() as connection:
        for column in (
            tables.risks.c.content,
            tables.told.c.content,
            tables.alerts.c.body,
            tables.schedule.c.flights,
        ):
            connection.execute(update(column.table).values({column: "{"}))
    receiver.respond = lambda request: Response()
    harness.start()
    assert (harness.web.get("/flights").json()["flights"], list_alerts(harness)) == ([], [])
    run_jobs(harness)
    assert list_alerts(harness) == [("risk.raised", "sent")]
    assert "3 corrupt rows" in caplog.text
