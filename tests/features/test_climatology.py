"""What a year of history adds to the last 30 days. Simulated weather measures no skill."""

import numpy as np
import pytest

from tests.forecast.factories import LPMA, START
from windvane.domain.records import MEDIAN, GridWinds, ReportSeries
from windvane.domain.times import to_epoch_h
from windvane.domain.wind import (
    MS_PER_KT,
    compute_angle_diff,
    compute_direction,
    compute_speed,
    compute_vector,
    to_whole_knots,
)
from windvane.features.climatology_sums import DECAY_TIME_H, DirectionColumn, GridWindColumn, SpeedColumn
from windvane.features.timeline import get_history_start_h
from windvane.forecast.climatology import update_climatology
from windvane.forecast.hourly_series import merge_cycles
from windvane.forecast.pipeline import ForecastInputs, issue_forecasts
from windvane.inference.registry import load_shipped_models
from windvane.inference.stft import interpolate_hourly_winds

NOW_H = to_epoch_h(START)
HOURS = NOW_H + np.arange(-200 * 24, 61)
IS_OLD, IS_PAST = HOURS < NOW_H - 40 * 24, HOURS <= NOW_H


def make_model_wind(seed=0):
    """Return winds from all directions in older months, westerly in the last 40 days, then easterly."""
    rng, nodes_h = np.random.default_rng(seed), HOURS[::12]
    uv_ms = np.column_stack([np.interp(HOURS, nodes_h, rng.normal(0, 6, len(nodes_h))) for _ in "uv"])
    uv_ms[~IS_OLD] = uv_ms[~IS_OLD] / 3 + compute_vector(6, 270)
    uv_ms[HOURS > NOW_H + 3] = compute_vector(9, 90)
    return uv_ms


def to_steps(uv_ms):
    return GridWinds(np.full(len(HOURS), HOURS[0]), HOURS, uv_ms[:, None].repeat(4, axis=1))[::3]


def simulate_reports(uv_ms, factor=1, turn_deg=0):
    noisy = uv_ms + np.random.default_rng(1).normal(0, 0.7, uv_ms.shape)
    speed_ms = to_whole_knots(compute_speed(noisy) * factor) * MS_PER_KT
    direction_deg = ((compute_direction(noisy) + turn_deg).round(-1) - 10) % 360 + 10
    return ReportSeries(HOURS * 3600, speed_ms, direction_deg, np.full(len(HOURS), np.nan))[IS_PAST]


def issue_distribution(uv_ms, reports):
    (forecast,) = issue_forecasts(
        load_shipped_models(), [ForecastInputs(LPMA, to_steps(uv_ms), reports)], START
    )
    return forecast.distribution[12:36]


@pytest.mark.parametrize("seed", range(3))
def test_incremental_update_counts_each_report_once(seed):
    uv_ms = make_model_wind(seed)
    series, reports = merge_cycles(interpolate_hourly_winds(to_steps(uv_ms))), simulate_reports(uv_ms)
    incremental = None
    for days_ago in sorted({0, *np.random.default_rng(seed).integers(0, 200, 12).tolist()}, reverse=True):
        incremental = update_climatology(incremental, LPMA, NOW_H - 24 * days_ago, series, reports)
    single_pass = update_climatology(None, LPMA, NOW_H, series, reports)

    assert NOW_H - 37 * 24 < single_pass.until_epoch_h == incremental.until_epoch_h <= NOW_H - 30 * 24
    count = np.exp(
        (HOURS[single_pass.until_epoch_h > HOURS] - single_pass.until_epoch_h) / DECAY_TIME_H
    ).sum()
    for climatology in incremental, single_pass:
        assert climatology.by_direction[..., DirectionColumn.REPORTS].sum() == pytest.approx(count, rel=1e-4)
        assert climatology.by_grid_wind[:, GridWindColumn.REPORTS].sum() == pytest.approx(count, rel=1e-3)
        assert not climatology.by_speed[:, SpeedColumn.GUSTS].any()


def test_reports_count_without_model_wind():
    uv_ms = make_model_wind()
    climatology = update_climatology(None, LPMA, NOW_H, to_steps(uv_ms)[:0], simulate_reports(uv_ms))
    assert climatology.by_direction[..., DirectionColumn.REPORTS].sum() > 2000
    assert not climatology.by_grid_wind.any()


def test_forecast_uses_direction_last_seen_months_ago():
    uv_ms = make_model_wind()
    is_easterly = np.abs(compute_angle_diff(compute_direction(uv_ms), 90)) < 60
    reports = simulate_reports(uv_ms, 1 + 0.5 * is_easterly, 40 * is_easterly)
    with_year, with_month = (
        issue_distribution(uv_ms, series) for series in (reports, reports[~IS_OLD[IS_PAST]])
    )
    assert np.abs(compute_angle_diff(with_year.direction_deg_true, 130)).mean() <= 15
    assert np.abs(compute_angle_diff(with_month.direction_deg_true, 130)).mean() > 25
    assert with_year.speed_ms[:, MEDIAN].mean() > with_month.speed_ms[:, MEDIAN].mean() + 2


@pytest.mark.parametrize("factor_before", [0.6, 1.6])
def test_last_month_dominates_after_anemometer_change(factor_before):
    uv_ms = make_model_wind()
    uv_ms[~IS_PAST] = compute_vector(7, 270)
    reports = simulate_reports(uv_ms, np.where(IS_OLD, factor_before, 1))
    assert issue_distribution(uv_ms, reports).speed_ms[:, MEDIAN].mean() == pytest.approx(7, rel=0.1)


@pytest.mark.parametrize(
    ("factor_before", "turn_before_deg", "is_discarded"),
    [(0.5, 0, True), (1, 30, True), (1, -30, True), (1, 180, True), (1, 0, False), (1.6, 0, False)],
)
def test_weaker_or_rotated_climatology_is_discarded(factor_before, turn_before_deg, is_discarded):
    uv_ms = make_model_wind()
    reports = simulate_reports(uv_ms, np.where(IS_OLD, factor_before, 1), IS_OLD * turn_before_deg)
    month = reports[reports.epoch_s >= get_history_start_h(NOW_H // 24 * 24) * 3600]
    with_year, with_month = (issue_distribution(uv_ms, series).p_direction for series in (reports, month))
    assert np.allclose(with_year, with_month, atol=1e-4) == is_discarded


def test_temporary_vane_fault_keeps_climatology():
    uv_ms = make_model_wind()
    is_easterly = np.abs(compute_angle_diff(compute_direction(uv_ms), 90)) < 60
    is_faulty = np.abs(HOURS - NOW_H + 50 * 24) < 7 * 24
    healthy, repaired = (
        issue_distribution(uv_ms, simulate_reports(uv_ms, 1 + 0.5 * is_easterly, turn_deg))
        .speed_ms[:, MEDIAN]
        .mean()
        for turn_deg in (0, 90 * is_faulty)
    )
    assert repaired == pytest.approx(healthy, rel=0.05)
    assert repaired > 10.5  # the model has 9
