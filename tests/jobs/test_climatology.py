from dataclasses import astuple, replace

import numpy as np
import pytest
from sqlalchemy import update

from tests.forecast.factories import LPMA, START, make_gfs_cycles, make_reports
from tests.jobs.harness import AIRPORTS, CELLS, IssueHarness, assert_forecasts_close
from windvane.domain.times import DAY
from windvane.domain.weather_models import GFS
from windvane.forecast.pipeline import predict_batches
from windvane.inference.registry import load_shipped_models
from windvane.jobs.climatology import ClimatologyJob
from windvane.jobs.issue_inputs import InputReader
from windvane.storage import tables
from windvane.storage.input_cache import CLIMATOLOGY_PART
from windvane.verification.hindcast import run_hindcast

DAYS = 52
STEPS = make_gfs_cycles(DAYS, leads=GFS.leads_h[:8])


@pytest.fixture
def climatologies(monkeypatch):
    """Collect the climatology of each LPMA batch, live or in a hindcast."""
    records = []

    def record_climatologies(models, batches, *hours):
        records.extend(batch.climatology for batch in batches if batch.airport == LPMA)
        return predict_batches(models, batches, *hours)

    for module in "forecast.pipeline", "verification.hindcast":
        monkeypatch.setattr(f"windvane.{module}.predict_batches", record_climatologies)
    # The last record is then that of the day which the hindcast has reached.
    monkeypatch.setattr("windvane.verification.hindcast.DAYS_PER_CHUNK", 1)
    return records


@pytest.fixture
def harness(tmp_path, climatologies):
    harness = IssueHarness(tmp_path, {GFS: STEPS}, make_reports(DAYS))
    harness.run(hours_later=42 * 24 + 10)
    yield harness
    harness.store.engine.dispose()


def flatten_sums(climatology):
    return np.concatenate(astuple(climatology)[1:], axis=None)


def assert_climatologies_close(actual, expected):
    assert actual.until_epoch_h == expected.until_epoch_h
    np.testing.assert_allclose(flatten_sums(actual), flatten_sums(expected), rtol=1e-3, atol=1e-3)


def test_first_issue_has_no_climatology_and_later_ones_match_hindcast(harness, climatologies):
    assert climatologies == [None]
    harness.run(hours_later=1)
    first, live = harness.now, harness.read_newest_forecast()
    harness.run(hours_later=7 * 24)
    harness.run(hours_later=1)
    _, initial, lagging, a_week_later = climatologies

    replayed = run_hindcast(load_shipped_models(), LPMA, STEPS, make_reports(DAYS)[1:], first, hours=49)
    assert_forecasts_close(live, next(replayed))
    assert_climatologies_close(initial, climatologies[-1])
    assert_climatologies_close(lagging, initial)
    next(forecast for forecast in replayed if forecast.issued_at == harness.now)
    assert_climatologies_close(a_week_later, climatologies[-1])
    assert a_week_later.until_epoch_h == initial.until_epoch_h + 7 * 24


@pytest.mark.parametrize("older", ["reports", "cycle"])
def test_older_history_rebuilds_climatology(harness, climatologies, older):
    harness.run(hours_later=1)
    before = climatologies[-1]
    if older == "reports":
        harness.save_reports(make_reports(2, start=START - 2 * DAY))
    else:
        harness.save_cycle(GFS, replace(STEPS, uv_ms=3 * STEPS.uv_ms)[40:48])
    for _ in range(2):
        harness.run(hours_later=1)
    assert not np.array_equal(flatten_sums(climatologies[-1]), flatten_sums(before))


def test_new_release_rebuilds_every_stored_year_and_reissues_at_once(harness, climatologies, monkeypatch):
    """The stored climatology has grown for over a year, which is more than one update reads."""
    old_start, now = START - 420 * DAY, harness.now
    harness.save_reports(make_reports(7, start=old_start))
    harness.clear_input_cache()
    job = ClimatologyJob(harness.job.registry, harness.store, {"LPMA": LPMA})
    with monkeypatch.context() as patch:  # as if each day had added to the last one's climatology
        patch.setattr("windvane.jobs.climatology.find_oldest_report_time", lambda *_: None)
        for time in old_start + 56 * DAY, now - 364 * DAY, now:
            job.run(time, is_idle=True)
    harness.run(hours_later=1)
    accumulated = climatologies[-1]

    monkeypatch.setattr("windvane.storage.input_cache._CODE_DIGEST", "of the next release")
    harness.restart()
    assert [harness.run(hours_later=1), harness.run(), harness.run()] == [True, True, False]
    assert climatologies[-2] is None
    assert_climatologies_close(climatologies[-1], accumulated)

    harness.clear_input_cache()
    monkeypatch.setattr("windvane.jobs.climatology.find_oldest_report_time", lambda *_: None)
    harness.run(hours_later=1)
    harness.run()
    assert climatologies[-1].by_speed.sum() < 0.95 * accumulated.by_speed.sum()  # the last year alone


def test_idle_run_rebuilds_many_airports(harness, monkeypatch):
    monkeypatch.setattr("windvane.jobs.climatology.MIN_AIRPORTS_PER_RUN", 0)
    monkeypatch.setattr("windvane.jobs.climatology.IDLE_RUN_S", 60)
    harness.run()
    harness.clear_input_cache()
    assert [harness.run(hours_later=1), harness.run(), harness.run(), harness.run()] == [
        True,
        False,
        True,
        False,
    ]


def test_empty_climatology_is_not_recomputed_within_a_week(tmp_path, monkeypatch):
    harness = IssueHarness(tmp_path, {GFS: STEPS}, make_reports(DAYS))
    harness.run(hours_later=10)
    monkeypatch.setattr(
        ClimatologyJob, "_update_airport", lambda *_: pytest.fail("The climatology was recomputed.")
    )
    harness.restart()
    assert harness.run(hours_later=24)


def test_corrupt_old_cycle_is_excluded(harness, climatologies):
    with harness.store.begin_write() as connection:
        connection.execute(update(tables.cycles).filter_by(cycle=START + DAY).values(steps=b"\x02 cut short"))
    harness.clear_input_cache()
    for _ in range(3):
        harness.run(hours_later=1)
    assert flatten_sums(climatologies[-1]).any()


def test_corrupt_climatology_is_rebuilt(harness, climatologies):
    harness.run(hours_later=1)
    expected = climatologies[-1]
    with harness.store.begin_write() as connection:
        connection.execute(
            update(tables.prepared).filter_by(part=CLIMATOLOGY_PART).values(arrays=b"\x02 cut")
        )
    for _ in range(2):
        harness.run(hours_later=1)
    assert_climatologies_close(climatologies[-1], expected)


def test_airport_moved_within_its_cell_gets_new_climatology(harness, monkeypatch):
    def compute_climatology():
        for _ in range(2):
            harness.run(hours_later=1)
        with harness.store.begin_read() as connection:
            return InputReader(connection, load_shipped_models(), [moved], harness.now).get_climatology(moved)

    north_deg, west_deg = CELLS["LPMA"].points[0]
    moved = replace(LPMA, latitude=north_deg - 0.01, longitude=west_deg + 0.01)
    monkeypatch.setitem(AIRPORTS, "LPMA", moved)
    harness.restart()
    after_the_move = compute_climatology()
    harness.clear_input_cache()
    assert_climatologies_close(after_the_move, compute_climatology())
