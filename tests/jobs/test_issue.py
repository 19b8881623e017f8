from dataclasses import replace

import numpy as np
import pytest
from sqlalchemy import select, update

from tests.forecast.factories import LPMA, START, make_gfs_cycles, make_ifs_cycles, make_reports
from tests.jobs.harness import AIRPORTS, IssueHarness, assert_forecasts_close
from windvane.aviation.taf import parse_taf
from windvane.domain.airports import Limit, Runway
from windvane.domain.errors import WindvaneError
from windvane.domain.records import Report
from windvane.domain.times import DAY, HOUR, from_epoch_h, to_epoch_h
from windvane.domain.weather_models import GFS, IFS
from windvane.features.bulletins import FEATURE_NAMES
from windvane.forecast.calibration import fit_bundle_correction
from windvane.forecast.pipeline import ForecastInputs, forecast_batches, issue_forecasts
from windvane.inference.bundle import Bundle
from windvane.inference.registry import load_shipped_models
from windvane.storage import tables
from windvane.storage.airports import save_runways
from windvane.storage.cycles import find_missing_cycles
from windvane.storage.forecasts import delete_forecasts_before
from windvane.storage.observations import save_reports, save_tafs
from windvane.verification.report import build_verification

DAYS = 8
STEPS = {GFS: make_gfs_cycles(DAYS), IFS: make_ifs_cycles(DAYS)}


@pytest.fixture
def harness(tmp_path):
    harness = IssueHarness(tmp_path, STEPS, make_reports(DAYS))
    harness.run(hours_later=3 * 24 + 10)
    yield harness
    harness.store.engine.dispose()


def test_input_cache_changes_no_forecast(harness):
    for hours in (0.5, 2.5, 3, 3, 3, 3, 1, 3):
        harness.run(hours)
        arrived = {
            model: steps[
                [model.get_arrival_time(from_epoch_h(h)) <= harness.now for h in steps.cycle_epoch_h]
            ]
            for model, steps in STEPS.items()
        }
        inputs = ForecastInputs(
            LPMA, arrived[GFS], make_reports(DAYS)[1:], harness.read_sums(), {IFS: arrived[IFS]}
        )
        assert_forecasts_close(
            harness.read_newest_forecast(), issue_forecasts(load_shipped_models(), [inputs], harness.now)[0]
        )
        assert "ifs" in harness.read_newest_forecast().further_models


@pytest.mark.parametrize("late", ["reports", "cycle"])
def test_late_history_invalidates_input_cache(harness, late):
    before = harness.read_newest_forecast()
    if late == "reports":
        harness.save_reports(replace(make_reports(DAYS), speed_ms=make_reports(DAYS).speed_ms * 1.5)[10:100])
    else:
        harness.save_cycle(GFS, replace(make_gfs_cycles(DAYS), uv_ms=make_gfs_cycles(DAYS).uv_ms * 3)[44:48])
    harness.run()
    from_cache = harness.read_newest_forecast()
    harness.clear_input_cache()
    harness.save_reports(make_reports(DAYS)[150:151])
    harness.run()
    assert_forecasts_close(from_cache, harness.read_newest_forecast())
    assert not np.allclose(from_cache.distribution.speed_ms, before.distribution.speed_ms, atol=0.02)


def test_history_saved_during_issue_is_used_by_next_issue(harness, monkeypatch):
    def save_reports_then_forecast(*arguments):
        monkeypatch.undo()
        harness.save_reports(replace(make_reports(DAYS), speed_ms=make_reports(DAYS).speed_ms * 1.5)[10:100])
        return forecast_batches(*arguments)

    harness.clear_input_cache()
    monkeypatch.setattr("windvane.jobs.issue.forecast_batches", save_reports_then_forecast)
    harness.run(hours_later=1)
    before = harness.read_newest_forecast()
    assert harness.run()
    assert not np.allclose(
        harness.read_newest_forecast().distribution.speed_ms, before.distribution.speed_ms, atol=0.02
    )


@pytest.mark.parametrize(
    "change", [{"made_by": "another"}, {"north_deg": 0}, {"day": START + 9 * DAY}, {"arrays": b"\x02 cut"}]
)
def test_mismatched_or_corrupt_cache_entry_is_rebuilt(harness, change):
    with harness.store.begin_write() as connection:
        expected = connection.execute(select(tables.prepared).order_by("icao", "part")).all()
        connection.execute(update(tables.prepared).values(change))
    harness.run(hours_later=1)
    harness.run()
    with harness.store.begin_read() as connection:
        assert connection.execute(select(tables.prepared).order_by("icao", "part")).all() == expected != []


def test_stft_runs_only_on_new_cycles(harness, monkeypatch):
    windows, run = [], Bundle.run

    def count_windows(bundle, **inputs):
        windows.append(len(inputs.get("steps_uv_ms", ())))
        return run(bundle, **inputs)

    monkeypatch.setattr(Bundle, "run", count_windows)
    harness.restart()
    assert harness.run(hours_later=1)
    assert sum(windows) == 0
    assert harness.run(hours_later=2)
    assert sum(windows) == len(AIRPORTS) * (len(IFS.leads_h) - 1)


def test_stored_ifs_is_ignored_when_disabled(harness):
    assert "ifs" in harness.read_newest_forecast().further_models
    harness.restart(further_models=[])
    harness.run(hours_later=1)
    assert not harness.read_newest_forecast().further_models


def test_new_taf_reissues_from_its_issue_time_and_reaches_the_pipeline(harness, monkeypatch):
    def record_features(models, batches):
        issued_s, valid_h = batches[0].issued_epoch_s, np.array([to_epoch_h(harness.now) + 2])
        _, (values,) = batches[0].bulletins.compute_features(issued_s, valid_h)
        features.append(dict(zip(FEATURE_NAMES, values, strict=True)))
        return forecast_batches(models, batches)

    def poll_taf(taf_time, wind):
        text = f"TAF LPMA {taf_time:%d%H%M}Z {harness.now:%d%H}/{harness.now + 30 * HOUR:%d%H} {wind}"
        with harness.store.begin_write() as connection:
            save_tafs(connection, [parse_taf("LPMA", taf_time, text)], harness.now)
        return harness.job.run()

    features, first_time = [], harness.now
    monkeypatch.setattr("windvane.jobs.issue.forecast_batches", record_features)
    with harness.store.begin_write() as connection:
        save_reports(
            connection, [Report("LPMA", first_time, 5, 10, None, "LPMA 01010KT TSRA", corrected=True)]
        )
    assert [poll_taf(first_time, "36010MPS") for _ in range(2)] == [True, False]
    poll_taf(first_time + HOUR / 6, "36020MPS")
    harness.now += HOUR / 4
    assert [poll_taf(first_time + HOUR / 6, "36020MPS") for _ in range(2)] == [True, False]
    assert [values["taf_speed_ms"] for values in features] == [10, 10, 20]
    assert all(values["report_storm"] > 0 for values in features)


def test_cycle_ending_at_f042_counts_as_complete(harness):
    steps = make_gfs_cycles(DAYS)[make_gfs_cycles(DAYS).cycle_epoch_h == to_epoch_h(harness.now + 2 * HOUR)]
    harness.now += 6 * HOUR
    harness.save_cycle(GFS, steps[:14])
    harness.run()
    assert harness.read_newest_forecast().cycle == harness.now - 4 * HOUR
    assert len(harness.read_newest_forecast().valid_epoch_h) == 49


def test_forecast_covers_48_hours_after_one_missed_cycle(harness):
    harness.now += 11.6 * HOUR
    harness.run()
    assert harness.now - harness.read_newest_forecast().cycle == 15.6 * HOUR
    assert len(harness.read_newest_forecast().valid_epoch_h) == 49


@pytest.mark.parametrize(
    ("table", "model", "column", "corrupt_value"),
    [
        (tables.cycles, GFS, "steps", b"\x01 cut short"),
        (tables.cycles, IFS, "steps", b""),
        (tables.forecasts, None, "hours", b"\x02" * 900),
        (tables.daily_sums, None, "sums", b"\x02 cut short"),
    ],
    ids=["gfs", "ifs", "forecast", "sums"],
)
def test_corrupt_row_is_repaired_without_affecting_other_airports(
    harness, table, model, column, corrupt_value
):
    harness.run(hours_later=15)
    key, row = list(table.primary_key)[-1], {"icao": "LPMA"} | ({"model": model.name} if model else {})
    with harness.store.begin_write() as connection:
        oldest = connection.scalar(select(key).filter_by(**row).order_by(key))
        connection.execute(
            update(table).filter_by(**row).where(key == oldest).values({column: corrupt_value})
        )
    harness.clear_input_cache()
    harness.run(hours_later=1)
    assert (
        harness.read_newest_forecast("LPMA").issued_at
        == harness.read_newest_forecast("LPPS").issued_at
        == harness.now
    )
    with harness.store.begin_read() as connection:
        assert corrupt_value not in connection.scalars(select(table.c[column])).all()
        if model:
            assert find_missing_cycles(
                connection, START, {"LPMA": harness.read_newest_forecast().cycle}, model
            )[oldest] == ["LPMA"]
    if column == "sums":
        harness.run()
        assert (
            harness.read_sums()[oldest]["cases"].sum() == harness.read_sums("LPPS")[oldest]["cases"].sum() > 0
        )


def test_failed_airport_is_reported_and_retried(harness):
    harness.job.airports = AIRPORTS | {"LPMA": replace(LPMA, latitude=float("nan"))}
    with pytest.raises(WindvaneError, match="issued for LPMA"):
        harness.run(hours_later=1)
    assert (
        harness.read_newest_forecast("LPPS").issued_at
        == harness.now
        > harness.read_newest_forecast().issued_at
    )
    harness.job.airports = AIRPORTS
    harness.run(hours_later=0.1)
    assert harness.read_newest_forecast().issued_at == harness.now


def test_scores_survive_late_history_after_pruning(harness):
    for _ in range(12):
        harness.run(hours_later=8)
        with harness.store.begin_write() as connection:
            delete_forecasts_before(connection, "LPMA", harness.now - DAY)
    before = harness.count_cases()
    assert before == {day: sums["cases"].sum() for day, sums in harness.read_sums("LPPS").items()}
    assert len(harness.read_forecast_rows()) < len(harness.read_forecast_rows("LPPS"))
    harness.save_reports(make_reports(DAYS)[:1])
    harness.run()
    assert harness.count_cases() == before


def test_usable_limits_are_scored_and_tafs_outlive_pruning(harness, monkeypatch):
    airport = replace(LPMA, limits=tuple(Limit(name=end, runway=end, crosswind_kt=9) for end in ("05", "23")))
    monkeypatch.setitem(AIRPORTS, "LPMA", airport)
    harness.run(hours_later=13)
    text = f"TAF LPMA {harness.now:%d%H}/{harness.now + 30 * HOUR:%d%H} 36010KT"
    with harness.store.begin_write() as connection:
        save_tafs(connection, [parse_taf("LPMA", harness.now, text)], harness.now)
        save_runways(connection, {"LPMA": (Runway("05", 45),)}, harness.now)
    for _ in range(3):
        harness.run(hours_later=1)
        with harness.store.begin_write() as connection:
            delete_forecasts_before(connection, "LPMA", harness.now)
    band = build_verification(airport, harness.read_sums())["bands"][0]
    assert (band["windvane"]["cases"], band["taf"]["cases"]) == (3 + 6, 6)
    assert [limit["cases"] for limit in band["limits"]] == [9, 0, 9, 9, 9, 9]  # runway 23 is not known


def test_each_weather_model_is_scored_with_its_weight(harness):
    for _ in range(3):
        harness.run(hours_later=1)
    verification = build_verification(LPMA, harness.read_sums())
    (gfs, ifs), raw_gfs = verification["weather_models"], verification["bands"][0]["gfs"]
    assert gfs == {"name": "gfs", "weight": pytest.approx(1 - ifs["weight"], abs=0.002), **raw_gfs}
    assert (ifs["name"], ifs["cases"]) == ("ifs", 6)
    assert ifs["speed_mae_ms"] != gfs["speed_mae_ms"]
    assert ifs["weight"] == pytest.approx(
        harness.read_newest_forecast().further_models["ifs"].weight, abs=0.03
    )


def test_scoring_quota_rotates_airports_and_completes_the_day(harness, monkeypatch):
    def count_scored_cases():
        return [sum(day["cases"].sum() for day in harness.read_sums(icao).values()) for icao in AIRPORTS]

    monkeypatch.setattr("windvane.jobs.score.MAX_AIRPORTS_PER_HOUR", 1)
    harness.run(hours_later=1)
    harness.run()
    assert count_scored_cases() == [1, 0]
    harness.run(hours_later=1)
    assert count_scored_cases() == [1, 3]
    harness.run(hours_later=11.7)
    assert count_scored_cases() == [36, 36]


def test_risk_level_is_scored_when_the_day_ends(harness):
    def count_windows():
        scores = build_verification(LPMA, harness.read_sums())["risk_levels"]
        return [item["windows"] for item in scores[:3]]

    harness.run(hours_later=1)
    harness.run(hours_later=11)
    assert count_windows() == [0, 0, 0]
    harness.run(hours_later=1.7)
    assert count_windows() == [2, 2, 1]  # from the issues at 10Z and 11Z, up to the ETA 22Z


def test_midnight_issue_does_not_wait_for_scoring(harness, monkeypatch):
    for hours in (12, 1, 0.7):
        harness.run(hours)
    case_counts = harness.count_cases()
    assert sum(case_counts.values()) > 0
    monkeypatch.setattr(
        "windvane.jobs.score.read_hourly_forecasts", lambda *_: pytest.fail("Scoring ran during the issue.")
    )
    assert harness.run(hours_later=0.3)
    assert harness.read_newest_forecast().issued_at.hour == 0


def test_new_bundle_does_not_inherit_calibration(harness):
    harness.run(hours_later=15)
    name, today = harness.read_newest_forecast().models["station"], harness.now.date()
    correction, other_correction = (
        fit_bundle_correction(model, harness.read_sums(), today) for model in (name, "another")
    )
    np.testing.assert_equal(other_correction, fit_bundle_correction(name, {}, today))
    assert not np.allclose(correction, other_correction)


def test_clock_set_back_issues_nothing(harness):
    harness.run(hours_later=2)
    expected_rows, true_time = harness.read_forecast_rows(), harness.now
    for back_h in (20, 2, 0.1):
        harness.now = true_time - back_h * HOUR
        harness.save_reports(make_reports(DAYS)[:1])
        assert not harness.job.run()
    assert harness.read_forecast_rows() == expected_rows
    harness.now = true_time
    assert harness.run(hours_later=0.1)


def test_misdated_forecasts_are_deleted_once_clock_is_confirmed(harness):
    true_time = harness.now
    harness.now += 20 * HOUR
    harness.job.run()
    harness.now = true_time + HOUR
    assert not harness.job.run()
    harness.is_confirmed = True
    assert harness.job.run()
    assert [row["issued_at"] for row in harness.read_forecast_rows()] == [true_time, true_time + HOUR]


def test_small_clock_skew_deletes_nothing(harness):
    expected_rows, harness.is_confirmed = harness.read_forecast_rows(), True
    harness.now -= HOUR / 60
    assert not harness.job.run()
    assert harness.read_forecast_rows() == expected_rows
