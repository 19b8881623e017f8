"""What is said, on the real service: episodes, further hazards, and the notices of blindness."""

from datetime import timedelta

from tests.alerts.harness import OVER_LIMIT_WIND
from tests.alerts.week import format_row, to_time
from windvane.domain.airports import AirportDescription

MINUTE_H = 1 / 60


def list_titles(week):
    return [message.title for message in week.pop_chat_messages()]


def list_events(week):
    return [
        (alert["type"], alert["data"].get("cause") or alert["data"]["flight"])
        for alert in week.pop_webhooks()
    ]


def run_past_timeout(week, hours=0):
    """Run all the jobs, and the alerts job again once a new fault has lasted long enough."""
    week.step(hours)
    week.step(MINUTE_H, only=["alerts"])


def test_second_limit_and_gale_alert_while_the_first_is_over(week):
    limits = [{"name": "loader", "max_wind_kt": 25}, {"name": "jet bridge", "max_wind_kt": 35}]
    week.service.settings = week.service.settings.model_copy(
        update={"airport": {"LPPT": AirportDescription(limits=limits)}}
    )
    keys = {"airports": ["LPPT"], "flights": False}
    week.set_receivers(week.build_chat_settings(**keys), week.webhook.build_settings(**keys))
    for hours, wind in enumerate(["01018G28KT", "01018G28KT", "01022G37KT", "01022G37KT", "01036G52KT"], 1):
        week.set_reports("LPPT", hours / 2, hours / 2, wind)
        week.step(0.5)
    first, second, third = (message.text for message in week.pop_chat_messages())
    assert "At risk around 4 Mar 10:30Z." in first
    assert 'New: the limit "jet bridge" is passed.' in second
    assert "New: a gale." in third
    assert list_events(week) == [("risk.raised", None)] * 3


def test_message_for_an_airport_says_from_when_to_when(week):
    week.set_receivers(week.build_chat_settings(airports=["LPPT"]))
    week.write_schedule(
        format_row("XY1", "LIS", 4), format_row("XY2", "LIS", 6), format_row("XY3", "LIS", 20)
    )
    week.set_taf("LPPT", "01005KT 9999 FEW020 FM041300 01036G50KT 9999 FEW020 FM041900 01005KT 9999 FEW020")
    week.step(0.5)
    (message,) = week.pop_chat_messages()
    assert message.title == "HIGH wind risk: LPPT, 2 flights"
    assert "At risk from 4 Mar 13:00Z to 4 Mar 19:00Z." in message.text
    assert "High: XY1 (ETA 4 Mar 14:00Z), XY2 (ETA 4 Mar 16:00Z)." in message.text


def test_losing_the_last_good_alternate_alerts_once(week):
    week.write_schedule(format_row("XY1", "LIS", 2.25, alternates="OPO AMS"))
    for start_h, icao in (0.5, "LPPT"), (1, "LPPR"), (1.5, "EHAM"):
        week.set_reports(icao, start_h, 3, OVER_LIMIT_WIND)
    for expected_count in 1, 0, 1, 0:
        week.step(0.5)
        texts = [message.text for message in week.pop_chat_messages()]
        texts += [alert["data"]["text"] for alert in week.pop_webhooks()]
        assert ["no good alternate is left" in text for text in texts] == [
            week.hours > 1
        ] * 2 * expected_count


def test_thunderstorm_alone_is_sent_only_near_a_flight(week):
    week.set_receivers(
        week.build_chat_settings(airports=["LPPT"]), week.webhook.build_settings(airports=["LPPT"])
    )
    week.write_schedule(format_row("XY1", "LIS", 4))
    week.set_taf("LPPT", "01005KT 9999 TSRA FEW020CB")
    week.step(0.5)
    assert week.get("/flights")["flights"][0]["risk"]["level"] == "watch"
    assert list_titles(week) == list_events(week) == []
    week.step(0.5)
    assert list_titles(week) == ["WATCH wind risk: XY1 to LPPT, ETA 4 Mar 14:00Z"]
    assert list_events(week) == [("risk.raised", "XY1")]


def test_episode_is_not_cleared_by_its_last_flight_landing_in_the_wind(week):
    week.write_schedule(format_row("XY1", "LIS", 1), format_row("XY9", "AMS", 20))
    week.set_reports("LPPT", 0.5, 5, OVER_LIMIT_WIND)
    for hours in 0.5, 1.5, 3:
        week.step(hours)
    assert len(list_titles(week)) == 1
    for hours in 3, 3:
        week.step(hours)
    assert list_titles(week) == ["All clear: LPPT"]
    assert week.get("/alerts", open="true")["alerts"] == []


def test_new_row_and_reroute_are_changes_and_closed_flights_raise_nothing(week):
    header = "flight,destination,eta,aircraft,alternates,status"
    week.set_reports("LPPT", 0.5, 1, OVER_LIMIT_WIND)
    closed_rows = format_row("XY2", "LIS", 1) + ",cancelled", format_row("XY3", "LIS", 0.4) + ",landed"
    for destination, previous_level in ("LIS", "unknown"), ("AMS", "high"), ("LIS", "low"):
        week.write_schedule(
            format_row("XY1", destination, 2) + ",",
            *closed_rows,
            format_row("XY0", "AMS", 40) + ",",
            header=header,
        )
        week.step(0.5 if previous_level == "unknown" else 0.1)
        (flight,) = (flight for flight in week.get("/flights")["flights"] if flight["flight"] == "XY1")
        assert (flight["last_change"]["previous_level"], flight["last_change"]["causes"]) == (
            previous_level,
            ["schedule"],
        )
    assert list_events(week) == [("risk.raised", "XY1"), ("risk.cleared", "XY1"), ("risk.raised", "XY1")]


def test_flights_that_cannot_be_judged_get_one_notice(week):
    week.write_schedule(
        *(format_row(f"XY{number}", "LIS", 5 + number) for number in range(3)), "XY9,LIS,soon,JET,"
    )
    week.set_taf("LPPT", "CNL")
    run_past_timeout(week, 0.5)
    run_past_timeout(week, 1.5)
    (message,) = week.pop_chat_messages()
    assert message.title == "Wind risk unknown: 4 flights"
    assert "XY0, XY1, XY2, XY9" in message.text
    assert list_events(week) == [("risk.unknown", None)]


def test_one_fault_masks_no_other(week):
    week.write_schedule(format_row("XY1", "LIS", 20), format_row("XY2", "OPO", 20))
    week.step()
    week.set_reports("LPPT", 0.5, 5.5, None)
    week.set_reports("LPPR", 2, 5.5, None)
    run_past_timeout(week, 2.5)
    assert [alert["data"]["flights"] for alert in week.pop_webhooks()] == [["XY1"]]
    week.schedule_path.rename(moved := week.schedule_path.with_suffix(".old"))
    run_past_timeout(week, 1.5)
    week.service.start()
    run_past_timeout(week)
    assert list_events(week) == [("service.late", "reports"), ("service.late", "schedule")]
    moved.rename(week.schedule_path)
    run_past_timeout(week, 1)
    run_past_timeout(week, 1)
    assert list_events(week) == [("service.recovered", "schedule"), ("service.recovered", "reports")]


def test_feed_with_only_old_reports_is_late_within_an_hour_of_the_first_missing_one(week):
    week.write_schedule(format_row("XY1", "LIS", 5))
    week.set_reports("LPPT", 0.5, 1.5, None)
    run_past_timeout(week, 1.1)
    assert list_events(week) == []
    run_past_timeout(week, 0.2)
    assert list_events(week) == [("service.late", "reports")]
    week.step(0.7)
    assert list_events(week) == [("service.recovered", "reports")]


def test_flapping_fault_recovers_only_after_an_hour(week):
    week.step()
    moved = week.schedule_path.with_suffix(".old")
    for source, target in [(week.schedule_path, moved), (moved, week.schedule_path)] * 3:
        source.rename(target)
        for _ in range(2):
            week.step(MINUTE_H, only=["schedule", "alerts"])
    assert [event for event, _ in list_events(week)] == ["service.late", "service.recovered", "service.late"]
    week.step(1)
    assert list_events(week) == [("service.recovered", "schedule")]


def test_schedule_without_flights_is_reported_to_those_that_take_flights(week):
    week.set_receivers(week.webhook.build_settings(), week.build_chat_settings(flights=False))
    week.write_schedule(format_row("XY0", "AMS", 0.5))
    week.step()
    run_past_timeout(week, 1)
    week.write_schedule(format_row("XY1", "AMS", 9))
    week.step()
    assert list_events(week) == [("service.late", "no_flights"), ("service.recovered", "no_flights")]
    assert list_titles(week) == []


def test_wrong_clock_is_reported_and_loses_no_all_clear(week):
    week.write_schedule(format_row("XY1", "LIS", 2))
    week.set_reports("LPPT", 0.5, 0.5, OVER_LIMIT_WIND)
    week.step(0.5)
    with week.shift_clock(timedelta(days=365)):
        run_past_timeout(week)
    week.step()
    week.write_schedule(format_row("XY1", "LIS", 12))
    run_past_timeout(week, 3.5)
    expected = [("service.late", "clock"), ("service.recovered", "clock"), ("risk.cleared", "XY1")]
    assert list_events(week) == [("risk.raised", "XY1"), *expected]
    assert len(week.get("/alerts", receiver="ops", until=to_time(5))["alerts"]) == 4
