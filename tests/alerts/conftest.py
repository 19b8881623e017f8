import shutil

import pytest

from tests.alerts.harness import (
    AIRCRAFT,
    AIRPORTS,
    FLIGHT,
    HEADER,
    LISBON_LIMITS,
    run_jobs,
    run_receiver,
    write_settled_file,
)
from tests.alerts.week import format_row, open_week
from tests.service.harness import open_harness

INITIAL_ROW = format_row("XY0", "AMS", 40)


@pytest.fixture
def receiver():
    with run_receiver() as running:
        yield running


@pytest.fixture(scope="session")
def initial_data(tmp_path_factory):
    """Return a data directory with the initial weather and the low risk of `FLIGHT`."""
    directory = tmp_path_factory.mktemp("initial")
    schedule = write_settled_file(directory / "flights.csv", HEADER + FLIGHT)
    settings = {"airports": ["LPPT"], "flights_url": schedule, "aircraft": AIRCRAFT, "airport": LISBON_LIMITS}
    with open_harness(directory, AIRPORTS, poll_seconds=0.001, **settings) as harness:
        run_jobs(harness)
    return directory


@pytest.fixture(scope="session")
def week_data(tmp_path_factory):
    """Return a data directory with the initial weather and one flight, so that no test downloads it."""
    with open_week(directory := tmp_path_factory.mktemp("week"), INITIAL_ROW) as week:
        week.step()
    return directory


@pytest.fixture
def week(tmp_path, week_data):
    shutil.copytree(week_data, tmp_path, dirs_exist_ok=True)
    with open_week(tmp_path, INITIAL_ROW) as week:
        yield week
