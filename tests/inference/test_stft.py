from dataclasses import replace

import numpy as np
import pytest

from tests.forecast.factories import make_gfs_cycles
from windvane.domain.airport_directory import find_airport
from windvane.domain.wind import compute_speed, to_knots
from windvane.forecast.hourly_series import drop_superseded_windows, merge_cycles
from windvane.inference.registry import load_shipped_models
from windvane.inference.stft import (
    build_windows,
    interpolate_hourly_winds,
    predict_from_windows,
    predict_hourly_winds,
)
from windvane.readers.grib import read_model_winds


def predict_hours(*series):
    return predict_hourly_winds(load_shipped_models().stft, series)


def test_windows_never_span_two_cycles_or_missing_step():
    steps = make_gfs_cycles(1)
    first = steps.cycle_epoch_h == steps.cycle_epoch_h[0]
    combined, single = predict_hours(steps, steps[first])
    assert combined.uv_ms[: len(single)] == pytest.approx(single.uv_ms, abs=1e-5)
    (gapped,) = predict_hours(steps[first & (steps.valid_epoch_h - steps.cycle_epoch_h != 12)])
    assert (gapped.valid_epoch_h - gapped.cycle_epoch_h).tolist() == [*range(3, 10), *range(15, 67)]


def test_constant_wind_stays_constant():
    (hours,) = predict_hours(replace(make_gfs_cycles(1), uv_ms=np.full_like(make_gfs_cycles(1).uv_ms, 7)))
    assert hours.uv_ms == pytest.approx(7, abs=0.05)


def test_past_hour_comes_from_newest_cycle_with_lead_of_at_least_4():
    steps = make_gfs_cycles(3)
    windows = build_windows(steps)
    complete, pruned = map(
        merge_cycles,
        predict_from_windows(load_shipped_models().stft, [windows, drop_superseded_windows(windows)]),
    )
    leads = (complete.valid_epoch_h - complete.cycle_epoch_h).tolist()
    assert leads == [3, *[4, 5, 6, 7, 8, 9] * 11, *range(4, 67)]
    assert pruned.uv_ms == pytest.approx(complete.uv_ms, abs=1e-5)


def test_correction_is_small_on_real_madeira_grid(real_data):
    paths = sorted((real_data / "gfs/regional").glob("*.madeira-iberia.grib2"))
    steps = read_model_winds(paths, [find_airport("LPMA")])["gfs"]["LPMA"]
    correction_kt = to_knots(
        compute_speed(predict_hours(steps)[0].uv_ms - interpolate_hourly_winds(steps).uv_ms)
    )
    assert len(np.unique(steps.cycle_epoch_h)) == 2
    assert 0.05 < correction_kt.mean() < 0.5
    assert correction_kt.max() < 4
