"""The current code on the data directories that earlier releases wrote from simulated weather."""

import json
import re
import time
from datetime import datetime

import pytest

from tests.alerts.harness import inject_exceedance, write_settled_file
from tests.sources.stub_server import Response, run_stub_server
from tests.upgrade.releases import read_tables, restore_b7f7a10, restore_fa88417, serve_release
from windvane.settings.schema import Settings
from windvane.storage.database import open_database

RENAMED = {"tallies": "daily_sums", "tallied_until": "summed_until"}
# These tables and columns may change shape, so their content is checked through HTTP and the receivers.
UNCOMPARED = {"ifs_cycle", "schedule", "risks", "told", "alerts", "prepared"}
FA88417_FORECAST_KEYS = ("issued_at", "gfs_cycle", "basis", "models", "latest_report")
FA88417_HOUR_KEYS = (
    *("valid_time", "wind", "speed_kt", "speed_p10_kt", "speed_p90_kt", "gust_kt", "gust_p90_kt"),
    *("direction_deg_true", "p_direction_within_20deg", "stft", "gfs", "runways"),
)
ALERTS_PATH = "/alerts?since=2026-03-01T00:00Z"


def get_json(harness, path):
    return harness.web.get(path).raise_for_status().json()


def find_differences(actual, expected, key="", *, get_tolerance=lambda key, value: 0):
    """List the values of `expected` that `actual` lacks. It may have more keys, and reworded messages."""
    if isinstance(expected, dict):
        children = [(actual[key], expected[key], key) for key in expected if key not in ("message", "detail")]
    elif isinstance(expected, list):
        children = [(*pair, key) for pair in zip(actual, expected, strict=True)]
    else:
        tolerance = get_tolerance(key, expected)
        is_equal = actual == (pytest.approx(expected, abs=tolerance) if tolerance else expected)
        return [] if is_equal else [(key, actual, expected)]
    return [item for child in children for item in find_differences(*child, get_tolerance=get_tolerance)]


def get_fa88417_tolerance(key, value):
    """Allow for that release's double rounding of components and of halves, such as 13.48 kt."""
    return 0.11 if key.endswith("wind_kt") or (key.endswith("_kt") and value and value % 1 == 0.5) else 0


def select_fa88417_fields(path, response):
    """Return the part of a response of fa88417 whose meaning has not changed since."""
    if "verification" in path:
        return {key: response[key] for key in ("bands", "horizons")}
    if "grid" in path:
        return {"points": response["points"]}
    if "aloft" in path:
        return {"hours": response["hours"]}
    hours = [{key: hour[key] for key in FA88417_HOUR_KEYS} for hour in response["hours"]]
    for hour in hours:
        if hour["speed_kt"] % 1 == 0.5:
            del hour["wind"]
    fields = {key: response[key] for key in FA88417_FORECAST_KEYS}
    return fields | {"taf": {"raw": response["taf"]["raw"]}, "hours": hours}


def assert_service_continues(harness, release):
    """Assert that the service issues from the site's bundles, fetches new cycles and adds to the scores."""
    harness.run(1)
    forecast = get_json(harness, "/forecast/LPMA")
    assert (forecast["status"], forecast["basis"]) == ("ok", "local")
    assert datetime.fromisoformat(forecast["issued_at"]) == harness.clock()
    assert forecast["models"] == release.responses["/forecast/LPMA"]["models"]
    assert "LPMA" in forecast["models"]["station"]

    harness.run(6)
    assert len(get_json(harness, "/forecast/LPMA?hours=48")["hours"]) == 48
    metrics = harness.web.get("/metrics").text
    assert set(re.findall(r"windvane_source_failures_total\S+ (\S+)", metrics)) == {"0.0"}, metrics
    scores = get_json(harness, "/verification/LPMA"), release.responses["/verification/LPMA"]
    case_count, previous_case_count = (score["bands"][0]["windvane"]["cases"] for score in scores)
    assert case_count > previous_case_count


@pytest.mark.parametrize("restore", [restore_fa88417, restore_b7f7a10])
def test_migration_keeps_every_row(restore, database_url, tmp_path):
    release = restore(tmp_path, database_url)
    tables_before = read_tables(database_url)
    open_database(Settings(database_url=database_url, data_dir=release.directory)).dispose()
    tables_after = {table.name: rows for table, rows in read_tables(database_url).items()}
    for model in ("gfs", "ifs"):
        tables_after[model] = [row for row in tables_after["cycles"] if row["model"] == model]
    assert bool(tables_after["ifs"]) == (restore is restore_b7f7a10)
    for table, rows in tables_before.items():
        if table.name not in UNCOMPARED:
            columns = [column.name for column in table.columns if column.name not in UNCOMPARED]
            migrated_rows = tables_after[RENAMED.get(table.name, table.name)]
            actual = [[row[RENAMED.get(column, column)] for column in columns] for row in migrated_rows]
            assert actual == [[row[column] for column in columns] for row in rows], table.name


def test_fa88417_data_gives_same_responses_and_service_continues(database_url, tmp_path):
    release = restore_fa88417(tmp_path, database_url)
    with serve_release(release, with_ifs=False) as harness:
        for path, response in release.responses.items():
            actual, expected = get_json(harness, path), select_fa88417_fields(path, response)
            if "horizons" in expected:  # that release scored 24 hours ahead, not 48
                actual |= {key: actual[key][: len(expected[key])] for key in expected}
            assert find_differences(actual, expected, get_tolerance=get_fa88417_tolerance) == [], path
        assert_service_continues(harness, release)


def test_b7f7a10_data_gives_same_responses_and_service_continues(database_url, tmp_path, receiver_requests):
    release = restore_b7f7a10(tmp_path, database_url)
    (tmp_path / "flights.csv").rename(tmp_path / "unavailable.csv")  # `/flights` must come from the database
    with serve_release(release, with_ifs=True) as harness:
        for path, expected in release.responses.items():
            # That release took a runway as dry, whatever the weather.
            is_default_condition = "aircraft=" in path and "condition=" not in path
            actual = get_json(harness, path + "&condition=dry" * is_default_condition)
            if path == "/flights":
                assert {item["destination"]["condition"] for item in actual["flights"]} == {"wet"}
                actual = get_json(harness, "/flights?condition=dry")
            if "outlook" in expected:  # each limit had its own best window, and now all have one of those
                starts = [outlook.pop("best_window")["start"] for outlook in expected["outlook"]]
                assert not starts or actual["best_window"]["start"] in starts, path
            assert find_differences(actual, expected) == [], path
        (tmp_path / "unavailable.csv").rename(tmp_path / "flights.csv")

        # This also replaces the report of 22:00 with the simulated one, as a correction would.
        harness.run()
        targets = [request.target for request in harness.sources.requests]
        assert [target for target in targets if target.startswith(("/gfs/", "/ifs/", "/asos"))] == []
        assert_service_continues(harness, release)
        assert get_json(harness, "/forecast/LPMA")["ifs_cycle"] == "2026-03-06T18:00:00Z"


@pytest.fixture
def receiver_requests(monkeypatch):
    """Answer for the receivers in the settings of b7f7a10, as their proxy, and yield the requests."""
    with run_stub_server(lambda request: Response()) as (proxy_url, requests):
        monkeypatch.setenv("http_proxy", proxy_url)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield requests


def deliver_alerts(harness, requests, hours_later=0):
    """Run the jobs until the outbox is empty, and return and clear the requests that the receivers got."""
    harness.run(hours_later)
    deadline = time.monotonic() + 20
    harness.run()
    while any(alert["status"] == "waiting" for alert in get_json(harness, ALERTS_PATH)["alerts"]):
        assert time.monotonic() < deadline, "The outbox was not empty after 20 s."
        time.sleep(0.02)
    delivered, requests[:] = requests[:], []
    return delivered


def get_titles(requests):
    """Return the sorted (receiver path, title) pairs of webhook and chat requests."""
    bodies = [(request.path, json.loads(request.body)) for request in requests]
    return sorted((path, body.get("data", body)["title"]) for path, body in bodies)


def test_upgrade_neither_repeats_nor_loses_an_alert(database_url, tmp_path, receiver_requests):
    """Two receivers have had the alerts of a high risk at LPPT, and two were unavailable."""
    release = restore_b7f7a10(tmp_path, database_url)
    airport, flight = "LPPT, next 6 h", "XY2 to LPPT, ETA 6 Mar 23:45Z"
    stored_alerts = release.responses[ALERTS_PATH]["alerts"]
    with serve_release(release, with_ifs=True) as harness:
        inject_exceedance(harness.sources, release.now)
        requests = deliver_alerts(harness, receiver_requests, hours_later=1 / 60)
        assert get_titles(requests) == [
            ("/chat-down", f"HIGH wind risk: {flight}"),
            ("/webhook-down", f"HIGH wind risk: {airport}"),
            ("/webhook-down", f"HIGH wind risk: {flight}"),
        ]
        webhooks = {request.headers["webhook-id"]: json.loads(request.body) for request in requests}
        for alert in stored_alerts:
            if (alert["status"], alert["destination"]) == ("waiting", 2):
                assert webhooks[alert["id"]] == {key: alert[key] for key in ("type", "timestamp", "data")}
        assert len(get_json(harness, ALERTS_PATH)["alerts"]) == len(stored_alerts)

        # A delayed flight stays the same flight, and its window no longer has the report over the limit.
        schedule_path = tmp_path / "flights.csv"
        write_settled_file(schedule_path, schedule_path.read_text().replace("06T23:45Z", "07T03:00Z"))
        flight = "XY2 to LPPT, ETA 7 Mar 03:00Z"
        titles = get_titles(deliver_alerts(harness, receiver_requests, hours_later=1.5))
        # The release told nobody of the row that it could not read.
        notices = [pair for pair in titles if pair[1] == "Wind risk unknown: XY4"]
        assert len(notices) == len(set(notices)) == 4
        assert [pair for pair in titles if pair not in notices] == [
            ("/chat-down", f"All clear: {flight}"),
            ("/chat-up", f"All clear: {flight}"),
            ("/webhook-down", f"All clear: {airport}"),
            ("/webhook-down", f"All clear: {flight}"),
            ("/webhook-up", f"All clear: {airport}"),
            ("/webhook-up", f"All clear: {flight}"),
        ]
