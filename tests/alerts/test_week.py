"""A week in which a long wind passes a hub, and every source, the store, the clock and a receiver fail."""

from contextlib import ExitStack
from datetime import timedelta
from itertools import pairwise
from types import SimpleNamespace

import pytest

from tests.alerts.full_disk import fill_disk, mount_small_disk
from tests.alerts.harness import OVER_LIMIT_WIND, run_receiver
from tests.alerts.week import format_row, open_week, to_time
from tests.sources.stub_server import Response
from windvane.demo.server import Response as SourceResponse

WEEK_H = 168
# Between faults, to keep the test quick. With 1, every hour is checked.
QUIET_STEP_H = 6
WIND_START_H, WIND_END_H = 24, 36
HUB_FLIGHTS = {f"HB{number}": WIND_START_H + number * 0.08 for number in range(150)}
PORTO_FLIGHTS = {f"PT{hours}": hours + 0.5 for hours in range(WEEK_H + 12)}
# The first and the last hour of each fault. Porto's reports are over the limit in the last two.
FAULTS = {
    "gfs": (50, 68),
    "reports": (80, 84),
    "tafs": (96, 98),
    "schedule": (110, 112),
    "store": (124, 126),
    "clock": (138, 140),
    "receivers": (152, 154),
}
SOURCE_PATHS = {"gfs": "/gfs", "reports": "/feed/metar", "tafs": "/feed/taf"}
# Porto's reports are also over the limit at this hour, when GFS is failing but its last cycle is not late.
FRESH_CYCLE_H = 54
EXCEEDANCE_HOURS = {
    FRESH_CYCLE_H,
    *(last_h + offset for _, last_h in FAULTS.values() for offset in (-1, 0, 1)),
}


def start_fault(week, name, stack):
    service = week.service
    if name in SOURCE_PATHS:
        week.fault = lambda request: (
            SourceResponse(503) if request.target.startswith(SOURCE_PATHS[name]) else None
        )
        stack.callback(setattr, week, "fault", None)
    elif name == "schedule":
        stack.callback(
            week.schedule_path.rename(week.schedule_path.with_suffix(".old")).rename, week.schedule_path
        )
    elif name == "store":
        stack.enter_context(fill_disk(service.settings.data_dir, service.store.engine))
    elif name == "clock":
        stack.enter_context(week.shift_clock(timedelta(days=365)))
    else:
        for receiver in week.chat, week.webhook:
            stack.callback(setattr, receiver, "respond", receiver.respond)
            receiver.respond = lambda request: Response(status=503)


def is_joining(hours):
    """Return whether the hub's flights are entering the chat's horizon."""
    return WIND_START_H - 12 < hours <= WIND_END_H - 12


def is_eventful(hours):
    is_fault_edge = any(hours == first_h or abs(hours - last_h) <= 1 for first_h, last_h in FAULTS.values())
    return is_fault_edge or is_joining(hours)


def run_hours(week, previous_h, hours):
    """Run the service until `hours`. While flights join the hub's episode, alerts run every half hour."""
    step_count = 2 * (hours - previous_h) if is_joining(hours) else 1
    for _ in range(step_count - 1):
        week.step(0.5, only=["alerts"])
        yield
    week.step((hours - previous_h) / step_count - 1 / 60, prune=True)
    week.step(1 / 60, only=["clock", "schedule", "alerts", "watchdog"])
    yield


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    """Run the week, and return what arrived and what was open in each hour, with the service."""
    rows = [format_row(name, "LIS", eta_h) for name, eta_h in HUB_FLIGHTS.items()]
    rows += [format_row(name, "OPO", eta_h) for name, eta_h in PORTO_FLIGHTS.items()]
    with (
        mount_small_disk(tmp_path_factory.mktemp("week"), 32) as directory,
        run_receiver() as heartbeat,
        open_week(directory, *rows, airports=["LPPT"], heartbeat_url=heartbeat.url) as week,
        ExitStack() as stack,
    ):
        week.set_receivers(
            week.build_chat_settings(name="desk", horizon_hours=12),
            week.webhook.build_settings(name="ops", flights=["PT*"]),
        )
        week.set_wind("LPPT", WIND_START_H, WIND_END_H, 25)
        for _, last_h in FAULTS.values():
            week.set_reports("LPPR", last_h - 1.5, last_h + 1, OVER_LIMIT_WIND)
        week.set_reports("LPPR", FRESH_CYCLE_H - 0.5, FRESH_CYCLE_H, OVER_LIMIT_WIND)
        week.step()
        chat, webhooks, hourly = [], [], {}
        steps_h = [hours for hours in range(WEEK_H + 1) if hours % QUIET_STEP_H == 0 or is_eventful(hours)]
        for previous_h, hours in pairwise(steps_h):
            fault = next(
                (name for name, (first_h, last_h) in FAULTS.items() if first_h <= hours <= last_h), None
            )
            if not fault:
                stack.close()
                if previous_h == FAULTS["clock"][1]:  # a running service notices it within seconds
                    week.step(only=["reports", "clock"])
            elif hours == FAULTS[fault][0]:
                start_fault(week, fault, stack)
            for _ in run_hours(week, previous_h, hours):
                messages, alerts = week.pop_chat_messages(), week.pop_webhooks()
                if fault != "receivers":
                    chat += [SimpleNamespace(**vars(message), hours=week.hours) for message in messages]
                    webhooks += alerts
            heartbeat.requests.clear()
            week.step(only=["watchdog", "heartbeat"])
            hourly[hours] = SimpleNamespace(
                fault=fault,
                statuses={item["icao"]: item["status"] for item in week.get("/airports")["airports"]}
                if fault in ("gfs", "clock")
                else {},
                chat=chat[:],
                webhooks=webhooks[:],
                has_heartbeat=bool(heartbeat.requests),
                open_ids=[alert["id"] for alert in week.get("/alerts", open="true")["alerts"]],
            )
        yield SimpleNamespace(week=week, hourly=hourly, chat=chat, webhooks=webhooks)


def is_late(titles):
    """Return whether a notice of blindness has not been followed by its recovery."""
    return sum("is late" in title for title in titles) > sum("has recovered" in title for title in titles)


def iter_silent_hours(hourly, dropped_text=None):
    """Yield each hour in which a receiver lacks a warning, ignoring the messages with `dropped_text`."""
    for hours, hour in hourly.items():
        # While GFS fails, the flights are judged as long as the forecast is not late.
        is_blind = hour.fault not in (None, "receivers") and hour.statuses.get("LPPR") != "ok"
        chat_titles = [message.title for message in hour.chat]
        webhook_titles = [alert["data"]["title"] for alert in hour.webhooks]
        checks = [(chat_titles, "LPPR"), (webhook_titles, f"PT{hours} ")] * (
            is_blind or hours in EXCEEDANCE_HOURS
        )
        checks += [(chat_titles, "LPPT")] * (WIND_START_H <= hours <= WIND_END_H)
        for all_titles, subject in checks if hour.has_heartbeat else ():
            titles = [title for title in all_titles if not (dropped_text and dropped_text in title)]
            last_title = next((title for title in reversed(titles) if subject in title), "")
            if not (is_late(titles) if is_blind else last_title.startswith("HIGH")):
                yield hours


def test_no_hour_is_silent_while_a_flight_is_over_its_limit_or_unwatched(record):
    assert list(iter_silent_hours(record.hourly)) == []
    assert record.hourly.keys() >= EXCEEDANCE_HOURS
    for hours, hour in record.hourly.items():
        assert hour.has_heartbeat == (hour.fault != "receivers") or hours == FAULTS["receivers"][0], hours
        assert hour.fault or not is_late([message.title for message in hour.chat]), hours


def test_silence_is_detected_without_the_notices_or_without_the_alerts(record):
    faults = {record.hourly[hours].fault for hours in iter_silent_hours(record.hourly, "is late")}
    assert faults == FAULTS.keys() - {"receivers"}
    expected = {FRESH_CYCLE_H, WIND_START_H, WIND_END_H, *(last_h + 1 for _, last_h in FAULTS.values())}
    assert set(iter_silent_hours(record.hourly, "HIGH")) >= expected


def test_clock_jump_expires_no_airport_of_the_schedule(record):
    assert record.hourly[FAULTS["clock"][1]].statuses.keys() == {"LPPT", "LPPR"}


def test_each_fault_is_reported_once_and_recovers_once(record):
    events = [
        (alert["type"], alert["data"]["cause"]) for alert in record.webhooks if "cause" in alert["data"]
    ]
    causes = ["forecast", "reports", "tafs", "schedule", "store", "clock"]
    assert events == [(event, cause) for cause in causes for event in ("service.late", "service.recovered")]


def test_long_wind_at_a_hub_is_one_episode(record):
    *raised, cleared = [message for message in record.chat if "LPPT" in message.title]
    assert cleared.title.startswith("All clear")
    assert WIND_END_H < cleared.hours <= WIND_END_H + 12
    assert all(" wind risk: " in message.title for message in raised)
    for earlier, later in pairwise(raised):
        has_risen = (earlier.title[:4], later.title[:4]) == ("WATC", "HIGH")
        assert has_risen or later.hours - earlier.hours >= 1 - 1e-6, (earlier, later)
    named = {word.strip(",.") for message in raised for word in f"{message.title} {message.text}".split()}
    assert named >= HUB_FLIGHTS.keys()


def test_record_returns_what_was_said_after_the_schedule_and_settings_change(record):
    week = record.week
    week.write_schedule(format_row("ZZ1", "AMS", WEEK_H + 5))
    week.set_receivers(week.build_chat_settings("other", name="other"))
    week.step(1)

    def list_sent(receiver, hours):
        alerts = week.get("/alerts", receiver=receiver, since=to_time(0), until=to_time(hours))["alerts"]
        return [alert for alert in alerts if alert["status"] == "sent"]

    bodies = [
        {key: alert[key] for key in ("type", "timestamp", "data")} for alert in list_sent("ops", WEEK_H)
    ]
    assert sorted(bodies, key=str) == sorted(record.webhooks, key=str)
    titles = [message.title.removeprefix("Delayed: ") for message in record.chat]
    assert sorted(alert["data"]["title"] for alert in list_sent("desk", WEEK_H)) == sorted(titles)
    for hours, hour in record.hourly.items():
        if hour.fault != "store":  # its notice is recorded once that is possible
            open_alerts = week.get("/alerts", open="true", until=to_time(hours))["alerts"]
            assert [alert["id"] for alert in open_alerts] == hour.open_ids, hours
