from dataclasses import replace

import numpy as np
import pytest

from tests.forecast.factories import LPMA, make_gfs_cycles, make_reports
from windvane.domain.records import GridWinds, ReportSeries
from windvane.domain.wind import MS_PER_KT, compute_direction, compute_speed
from windvane.forecast.hourly_series import merge_cycles
from windvane.inference.stft import interpolate_hourly_winds
from windvane_training.datasets.augmentation import recode_gusts
from windvane_training.datasets.station_cases import (
    AugmentationRates,
    StationRecord,
    unpack_rows,
    write_shard,
)
from windvane_training.datasets.station_shards import simulate_model_steps


def test_shard_is_finite_for_speeds_of_a_tenth_of_a_knot(tmp_path):
    series = make_reports(8)
    speed_ms = np.where(np.arange(len(series)) % 3, series.speed_ms, 0.1 * MS_PER_KT)
    buoy = replace(series, speed_ms=speed_ms, gust_ms=1.2 * speed_ms)
    record = StationRecord(LPMA, [merge_cycles(interpolate_hourly_winds(make_gfs_cycles(8)))], buoy)
    (shard,) = write_shard(tmp_path / "buoy.npy", record, 25, AugmentationRates(augmented=1, recoded=0.5))
    assert np.isfinite(rows := np.load(shard)).all()
    assert 0 < (unpack_rows(rows, record.inputs)["true_gust_excess_ms"] > 0).mean() < 1


def test_recoding_with_the_station_rule_preserves_its_gusts():
    series = make_reports(8)
    gust_ms = np.where(np.arange(len(series)) % 9, np.nan, series.speed_ms + 11 * MS_PER_KT)
    real = replace(series, gust_ms=gust_ms)
    _, recoded = recode_gusts(np.random.default_rng(0), LPMA, real, real, has_gusts=True, vary=False)
    assert recoded.gust_ms == pytest.approx(gust_ms, nan_ok=True)


def test_simulated_steps_fill_only_missing_days_with_the_real_error_size():
    rng, hours = np.random.default_rng(0), np.arange(80 * 24)
    uv_ms = np.column_stack([np.interp(hours, hours[::12], rng.normal(0, 4, 160)) for _ in "uv"])
    series = ReportSeries(
        hours * 3600, compute_speed(uv_ms), compute_direction(uv_ms), np.full(len(hours), np.nan)
    )
    steps_h = hours[: 40 * 24 : 3]
    real_ms = uv_ms[steps_h] + rng.normal(0, 1.5, (len(steps_h), 2))
    simulated = simulate_model_steps(
        GridWinds(0 * steps_h, steps_h, real_ms[:, None].repeat(4, axis=1)), series, rng
    )
    assert simulated.valid_epoch_h[0] == 40 * 24
    assert (simulated.uv_ms[:, 0] - uv_ms[simulated.valid_epoch_h]).std() == pytest.approx(1.5, rel=0.15)
