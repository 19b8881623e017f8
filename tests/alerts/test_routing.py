"""Who is told, on the real service: names, filters, changed URLs, gaps and the record."""

import shutil

import pytest
from pydantic import ValidationError

from tests.alerts.harness import OVER_LIMIT_WIND
from tests.alerts.week import format_row, to_time
from windvane.alerts.routing import resolve_receivers
from windvane.alerts.states import mark_restored
from windvane.settings.schema import ReceiverSettings, Settings


def list_titles(week):
    return [(message.path, message.title) for message in week.pop_chat_messages()]


def resolve_identities(stored, *tables):
    return list(resolve_receivers([ReceiverSettings(**table) for table in tables], stored)[1].values())


def test_identity_survives_a_change_of_url_filters_name_or_order():
    first, second = {"notify": "ntfy://one"}, {"notify": "ntfy://two", "level": "high"}
    stored = resolve_identities([], first, second)
    for changed in ({"notify": "ntfy://new"}, first | {"airports": ["FNC"]}, first | {"name": "desk"}):
        assert [item.key for item in resolve_identities(stored, second, changed)] == [
            stored[1].key,
            stored[0].key,
        ]
    moved = resolve_identities(stored, {"notify": "ntfy://new"})
    assert moved[0].name == stored[0].name
    assert len({item.key for item in resolve_identities(moved, {"notify": "ntfy://new"}, first)}) == 2
    assert resolve_identities(stored, {"notify": "slack://other"})[0].key not in {item.key for item in stored}


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ([{"name": "a"}, {"name": "a"}], "two .* have the name 'a'"),
        ([{"name": "ntfy://secret"}], "letters, digits"),
        ([{"aircraft": ["JTE"]}], "aircraft 'JTE'"),
        ([{"flights": "false"}], "true or false"),
        ([{"horizon_hours": 0}], "greater than 0"),
    ],
)
def test_invalid_receiver_is_rejected(tables, expected):
    with pytest.raises(ValidationError, match=expected):
        Settings(alerts=[{"notify": "ntfy://topic", **table} for table in tables])


def test_filters_select_flights(week):
    filters = {
        "all": {},
        "pattern": {"flights": ["xy 1*"]},
        "none": {"flights": False},
        "porto": {"flight_airports": ["OPO"]},
        "prop": {"aircraft": ["prop"]},
        "near": {"horizon_hours": 1},
    }
    week.set_receivers(*(week.build_chat_settings(name, name=name, **keys) for name, keys in filters.items()))
    rows = format_row("XY1", "LIS", 1), format_row("XY2", "LIS", 2, "PROP"), format_row("XY13", "OPO", 2)
    week.write_schedule(*rows)
    for icao in "LPPT", "LPPR":
        week.set_reports(icao, 0.5, 1, OVER_LIMIT_WIND)

    def list_flights():
        alerts = week.get("/alerts", open="true")["alerts"]
        pairs = [
            (alert["receiver"], alert["data"].get("flights") or [alert["data"]["flight"]]) for alert in alerts
        ]
        return {
            name: sorted(flight for key, flights in pairs if key == name for flight in flights)
            for name in filters
        }

    week.step(0.5)
    assert list_flights() == {
        "all": ["XY1", "XY13", "XY2"],
        "pattern": ["XY1", "XY13"],
        "none": [],
        "porto": ["XY13"],
        "prop": ["XY2"],
        "near": ["XY1"],
    }
    week.step(0.5)
    assert list_flights()["near"] == ["XY1", "XY13"]  # XY2 joins an episode, so it waits for the hour


@pytest.mark.parametrize("identity", [{"name": "desk"}, {}])
def test_all_clear_follows_a_changed_token(week, identity):
    week.set_receivers(week.build_chat_settings("old", **identity))
    week.write_schedule(format_row("XY1", "LIS", 2))
    week.set_reports("LPPT", 0.5, 0.5, OVER_LIMIT_WIND)
    week.step(0.5)
    week.set_receivers(week.build_chat_settings("new", **identity))
    week.step()
    # Without a name, the new URL may be another chat, which must learn of the risk.
    assert [path for path, _ in list_titles(week)] == ["old"] + ["new"] * (not identity)
    week.write_schedule(format_row("XY1", "LIS", 12))
    week.step(3.5)
    assert list_titles(week) == [("new", "All clear: XY1 to LPPT, ETA 4 Mar 22:00Z")]
    assert len({alert["receiver"] for alert in week.get("/alerts")["alerts"]}) == 1


@pytest.fixture
def save_database(week, tmp_path_factory):
    """Return a function that copies the database, and returns another that restores the copy."""

    def save_copy():
        directory, copy = week.service.settings.data_dir, tmp_path_factory.mktemp("backup")
        week.service.running.close()
        shutil.copy(directory / "windvane.sqlite3", copy)
        week.service.start()

        def restore_copy():
            week.service.running.close()
            shutil.copy(copy / "windvane.sqlite3", directory)
            week.service.start()
            week.pop_chat_messages(), week.pop_webhooks()

        return restore_copy

    return save_copy


def test_risk_is_stated_again_after_a_backup_hid_its_all_clear(week, save_database):
    week.write_schedule(format_row("XY1", "LIS", 2))
    week.set_reports("LPPT", 0.5, 0.5, OVER_LIMIT_WIND)
    week.step(0.5)
    restore_copy = save_database()
    week.write_schedule(format_row("XY1", "LIS", 12))
    week.step(3.5)
    assert list_titles(week)[-1][1].startswith("All clear")
    restore_copy()
    week.write_schedule(format_row("XY1", "LIS", 5))
    week.set_reports("LPPT", 4.5, 5, OVER_LIMIT_WIND)
    week.step(0.5)
    week.step(0.1)
    expected = ["Windvane is running again", "HIGH wind risk: XY1 to LPPT, ETA 4 Mar 15:00Z"]
    assert [title for _, title in list_titles(week)] == expected
    assert [alert["type"] for alert in week.pop_webhooks()] == ["service.recovered", "risk.raised"]


def test_all_clear_comes_for_an_alert_that_the_backup_lacks(week, save_database):
    restore_copy = save_database()
    week.write_schedule(format_row("XY1", "LIS", 2))
    week.set_reports("LPPT", 0.5, 0.5, OVER_LIMIT_WIND)
    week.step(0.5)
    assert list_titles(week)[-1][1].startswith("HIGH")
    restore_copy()
    with week.service.store.begin_write() as connection:
        mark_restored(connection)
    week.write_schedule(format_row("XY1", "LIS", 12))
    week.step(3.5)
    week.service.start()
    week.step(0.05)
    assert list_titles(week) == [("chat", "All clear: every watched flight and airport")]
    events = [(alert["type"], alert["data"]["flight"]) for alert in week.pop_webhooks()]
    assert events == [("service.recovered", None), ("risk.cleared", "XY1")]


@pytest.mark.parametrize("cause", ["cancelled TAF", "missing schedule"])
def test_gap_summary_is_no_all_clear_while_a_flight_cannot_be_judged(week, cause):
    week.write_schedule(format_row("XY0", "AMS", 40), format_row("XY1", "LIS", 2))
    week.step(0.5, only=["clock"])
    if cause == "cancelled TAF":
        week.set_taf("LPPT", "CNL")
    else:
        week.schedule_path.unlink()
    week.service.start()
    week.step()
    (message,) = week.pop_chat_messages()
    assert (message.title, "not an all-clear" in message.text) == ("Windvane is running again", True)


def test_record_is_filtered(week):
    week.write_schedule(
        format_row("XY1", "LIS", 1), format_row("XY_2", "LIS", 2), format_row("XY3", "OPO", 3)
    )
    week.set_reports("LPPT", 0.5, 0.5, OVER_LIMIT_WIND)
    week.set_reports("LPPR", 1.5, 1.5, OVER_LIMIT_WIND)
    week.step(0.5)
    week.step(1)

    def list_alerts(**parameters):
        alerts = week.get("/alerts", **parameters)["alerts"]
        return [(alert["receiver"], alert["data"]["flight"] or alert["data"]["icao"]) for alert in alerts]

    assert list_alerts(flight="xy_2") == [("desk", "LPPT"), ("ops", "XY_2")]
    assert list_alerts(flight="XY") == list_alerts(flight="XY%2") == list_alerts(receiver="nobody") == []
    assert list_alerts(icao="opo") == list_alerts(since=to_time(1)) == [("desk", "XY3"), ("ops", "XY3")]
    assert list_alerts(receiver="ops", open="true") == [("ops", "XY_2"), ("ops", "XY3")]
    assert list_alerts(receiver="ops", open="true", until=to_time(1)) == [("ops", "XY1"), ("ops", "XY_2")]
    for query in (
        "until=soon",
        "open=maybe",
        "flight=%00",
        "since=2026-03-05T00:00Z&until=2026-03-04T00:00Z",
    ):
        assert week.service.web.get(f"/alerts?{query}").status_code == 422
