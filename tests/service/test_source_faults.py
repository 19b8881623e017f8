import re

import pytest

from tests.service.faults import (
    FEED_FAULTS,
    MIRROR_FAULTS,
    STUCK_ANEMOMETER,
    on_feed,
    replace_mirror_responses,
    serve_v17_layout,
)
from tests.service.harness import START, assert_grid_matches_simulation, open_harness
from windvane.demo.server import Response
from windvane.domain.times import DAY, HOUR, parse_time
from windvane.domain.weather_models import GFS
from windvane.storage.observations import read_report_series


@pytest.fixture(scope="module")
def shared_harness(tmp_path_factory):
    with open_harness(tmp_path_factory.mktemp("faults"), history_days=4) as harness:
        harness.run()
        yield harness


@pytest.fixture
def harness(shared_harness):
    """Return the shared service in a healthy state, just after a new cycle."""
    shared_harness.sources.fault = None
    shared_harness.run(hours_later=(4 - shared_harness.clock.now.hour) % 6)
    assert shared_harness.get_forecast()["status"] == "ok"
    return shared_harness


def assert_serves_newest_cycle(harness):
    forecast = harness.get_forecast()
    assert (harness.get_gfs_cycle(), forecast["status"], len(forecast["hours"])) == (
        GFS.list_due_cycles(harness.clock())[0],
        "ok",
        24,
    )
    assert_grid_matches_simulation(harness.web.get("/forecast/LPMA/grid").json(), harness.get_gfs_cycle())


@pytest.mark.parametrize("name", MIRROR_FAULTS)
def test_faulty_cycle_is_not_published_until_it_is_valid(shared_harness, name):
    harness, before = shared_harness, shared_harness.get_gfs_cycle()
    harness.sources.fault, cause = MIRROR_FAULTS[name]
    harness.clock.now = before + 12 * HOUR  # the next cycle has been due for over 2 h
    harness.run()
    assert cause in harness.get_job_problem("gfs")
    assert harness.get_gfs_cycle() == before
    assert_grid_matches_simulation(harness.web.get("/forecast/LPMA/grid").json(), before)
    assert (harness.get_forecast()["status"], len(harness.get_forecast()["hours"])) == ("late", 24)

    harness.sources.fault = None
    harness.run(hours_later=1)
    assert harness.get_job_problem("gfs") is None
    assert_serves_newest_cycle(harness)


def test_steps_may_be_published_in_any_order(harness):
    before, missing = harness.get_gfs_cycle(), ["003", "066", "012"]
    harness.sources.fault = lambda request: (
        Response(404) if re.search(r"\.f(\d+)|$", request.target)[1] in missing else None
    )
    harness.clock.now += GFS.cycle_interval
    while missing:
        harness.run()
        assert harness.get_gfs_cycle() == before
        missing.pop()
    harness.run()
    assert_serves_newest_cycle(harness)


def test_v17_layout_is_adopted_automatically(harness):
    harness.sources.fault = serve_v17_layout
    harness.run(hours_later=6)
    assert_serves_newest_cycle(harness)


def test_status_degrades_and_recovers_over_a_three_day_mirror_outage(harness):
    last, statuses = harness.get_gfs_cycle(), []
    harness.sources.fault = replace_mirror_responses(Response(503))
    for _ in range(12):
        harness.run(hours_later=6)
        response = harness.web.get("/forecast/LPMA")
        hours = response.json().get("hours", [])
        assert all(
            harness.clock() < parse_time(hour["valid_time"]) <= last + GFS.leads_h[-1] * HOUR
            for hour in hours
        )
        statuses.append((response.json()["status"], len(hours)))
    assert statuses == [
        ("ok", 24),
        *(("late", n) for n in (24, 24, 24, 24, 24, 20, 14, 8, 2)),
        *[(503, 0)] * 2,
    ]
    assert "out of service" in response.json()["detail"]
    assert "Retry-After" in response.headers
    assert harness.web.get("/readyz").status_code == 503

    harness.sources.fault = None
    harness.run()
    assert_serves_newest_cycle(harness)


@pytest.mark.parametrize("name", FEED_FAULTS)
def test_faulty_feed_degrades_the_status_and_loses_no_report(harness, name):
    last_report, started = harness.get_forecast()["latest_report"], harness.clock()
    harness.sources.fault = FEED_FAULTS[name]
    for _ in range(3):
        harness.run(hours_later=1)
    assert (harness.get_forecast()["status"], harness.get_forecast()["latest_report"]) == (
        "degraded",
        last_report,
    )

    harness.sources.fault = None
    harness.run(hours_later=2)
    assert harness.get_forecast()["status"] == "ok"
    with harness.store.begin_read() as connection:
        assert len(read_report_series(connection, "LPMA", started, harness.clock() + 2 * DAY)) == 11


def test_stuck_anemometer_is_ignored(harness):
    harness.sources.fault = STUCK_ANEMOMETER
    for _ in range(18):
        harness.run(hours_later=1)
    forecast = harness.get_forecast()
    assert forecast["status"] == "degraded"
    assert all(abs(hour["speed_kt"] - hour["gfs"]["speed_kt"]) < 7 for hour in forecast["hours"])
    harness.sources.fault = None
    harness.run(hours_later=1)
    assert harness.get_forecast()["status"] == "ok"


def test_stalled_archive_is_retried_but_not_at_every_poll(tmp_path):
    with open_harness(tmp_path, history_days=3, gfs_mirrors=()) as harness:
        harness.sources.fault = lambda request: (
            "asos" in request.target and Response(200, b"station,valid,metar\n")
        )
        for _ in range(3):
            harness.run()
        assert sum("asos" in request.target for request in harness.sources.requests) == 2
        harness.sources.fault = None
        harness.run(hours_later=24)
        assert len(harness.read_reports("LPMA", START - DAY, START)) == 49


def test_feed_that_blocks_the_client_counts_as_a_failure(harness):
    before = harness.reader.read_job_statuses()["reports"].failures
    harness.sources.fault = on_feed(lambda _: Response(403))
    harness.run(hours_later=1)
    assert harness.reader.read_job_statuses()["reports"].failures == before + 1
