from dataclasses import fields, replace

import numpy as np
import pytest

from tests.forecast.factories import LPMA, START, make_gfs_cycles, make_reports
from windvane.aviation.taf import parse_taf
from windvane.domain.records import Distribution, Report
from windvane.domain.times import DAY, HOUR, SECOND, to_epoch_h
from windvane.features.bulletins import Bulletins
from windvane.forecast.hourly_series import merge_cycles
from windvane.forecast.quality_control import filter_reports
from windvane.inference.registry import load_shipped_models
from windvane.inference.station_inputs import build_station_inputs
from windvane.inference.stft import interpolate_hourly_winds
from windvane.verification.hindcast import run_hindcast
from windvane_training.datasets import station_cases

DAYS = 8
CUTOFF = START + 5 * DAY + 14 * HOUR


def replace_reports_after(series, cutoff):
    """Change the wind of every report after `cutoff`, and move the first to one minute after it."""
    later, rng = series.epoch_s > cutoff.timestamp(), np.random.default_rng(0)
    epoch_s = series.epoch_s.copy()
    epoch_s[later.argmax()] = cutoff.timestamp() + 60
    return replace(
        series,
        epoch_s=epoch_s,
        speed_ms=np.where(later, series.speed_ms + rng.uniform(2, 6, len(series)), series.speed_ms),
        direction_deg_true=np.where(later, 10 * rng.integers(1, 37, len(series)), series.direction_deg_true),
        gust_ms=np.where(later, series.speed_ms + 12, series.gust_ms),
    )


def are_equal(first, second):
    scalar_fields = [
        "basis",
        "last_report_at",
        "persistence_speed_ms",
        "persistence_direction_deg_true",
        "reporting_hours",
    ]
    return all(getattr(first, name) == getattr(second, name) for name in scalar_fields) and all(
        np.array_equal(getattr(first.distribution, field.name), getattr(second.distribution, field.name))
        for field in fields(Distribution)
    )


@pytest.mark.parametrize("cutoff", [CUTOFF, START + 5 * DAY])
def test_later_reports_do_not_affect_earlier_forecasts(cutoff):
    original, changed = (
        list(run_hindcast(load_shipped_models(), LPMA, make_gfs_cycles(DAYS), series, START + DAY))
        for series in (make_reports(DAYS), replace_reports_after(make_reports(DAYS), cutoff))
    )
    assert [are_equal(*pair) for pair in zip(original, changed, strict=True)] == [
        f.issued_at <= cutoff for f in original
    ]


@pytest.mark.parametrize("delay", [0 * SECOND, SECOND])
@pytest.mark.parametrize("kind", ["TAF", "METAR"])
def test_bulletin_affects_only_the_forecasts_from_its_time_on(kind, delay):
    """The TAF is an amendment that is valid from before its issue time."""
    time, quiet = CUTOFF + delay, parse_taf("KAAA", CUTOFF - 3 * HOUR, "TAF KAAA 0612/0712 02010KT 9999 SKC")
    amendment = parse_taf("KAAA", time, "TAF AMD KAAA 0613/0712 27035G55KT TSRA BKN020CB")
    report = Report("KAAA", time, 5, 20, None, "METAR KAAA 061400Z 02010KT 3SM TSRA BKN020CB 20/18 A2990")
    later = Bulletins("KAAA", [quiet, amendment]) if kind == "TAF" else Bulletins("KAAA", [quiet], [report])
    steps = make_gfs_cycles(DAYS)
    steps = steps[steps.valid_epoch_h <= to_epoch_h(CUTOFF) + 4]
    original, changed = (
        list(
            run_hindcast(
                load_shipped_models(), LPMA, steps, make_reports(DAYS), CUTOFF - 4 * HOUR, bulletins=item
            )
        )
        for item in (Bulletins("KAAA", [quiet]), later)
    )
    is_equal = [are_equal(*pair) for pair in zip(original, changed, strict=True)]
    assert is_equal == [forecast.issued_at < time for forecast in original]
    assert set(is_equal) == {True, False}


def test_cycle_does_not_affect_forecasts_before_its_arrival():
    steps, cycle = make_gfs_cycles(DAYS), START + 5 * DAY + 6 * HOUR
    stronger = replace(
        steps, uv_ms=steps.uv_ms * (1 + (steps.cycle_epoch_h >= to_epoch_h(cycle)))[:, None, None]
    )
    original, changed = (
        list(run_hindcast(load_shipped_models(), LPMA, gfs, make_reports(DAYS), START + 4 * DAY))
        for gfs in (steps, stronger)
    )
    is_equal = [are_equal(*pair) for pair in zip(original, changed, strict=True)]
    assert is_equal == [forecast.issued_at < cycle + 4 * HOUR for forecast in original]


def test_later_reports_do_not_affect_training_features(monkeypatch, tmp_path):
    def collect_features(series):
        recorded = []

        def record_inputs(tensors, timeline, issued_s, valid_h):
            inputs = station_inputs(tensors, timeline, issued_s, valid_h)
            rows = np.hstack([values.reshape(valid_h.size, -1) for values in inputs.values()])
            recorded.extend(zip(np.repeat(issued_s, valid_h.shape[1]), rows, strict=True))
            return inputs

        monkeypatch.setattr(station_cases, "build_station_inputs", record_inputs)
        record = station_cases.StationRecord(
            LPMA, [merge_cycles(interpolate_hourly_winds(make_gfs_cycles(DAYS)))], filter_reports(series)
        )
        station_cases.write_shard(tmp_path / "shard.npy", record, 20, station_cases.AugmentationRates(0, 0))
        return recorded

    station_inputs = build_station_inputs
    changed = replace(replace_reports_after(make_reports(DAYS), CUTOFF), epoch_s=make_reports(DAYS).epoch_s)
    pairs = list(zip(collect_features(make_reports(DAYS)), collect_features(changed), strict=True))
    before = [
        np.array_equal(original, changed)
        for (time, original), (_, changed) in pairs
        if time <= CUTOFF.timestamp()
    ]
    after = [
        np.array_equal(original, changed)
        for (time, original), (_, changed) in pairs
        if time > CUTOFF.timestamp()
    ]
    assert len(before) > 500
    assert all(before)
    assert np.mean(after) < 0.3
