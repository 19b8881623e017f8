"""GFS with further models. The weather is simulated, so none of this is a measure of skill."""

from dataclasses import replace

import numpy as np
import pytest

from tests.forecast.factories import LPMA, START, make_gfs_cycles, make_ifs_cycles, make_reports
from windvane.domain import weather_models
from windvane.domain.records import MEDIAN, SPEED_LEVELS, GridWinds, ReportSeries
from windvane.domain.times import DAY, HOUR, to_epoch_h
from windvane.domain.weather_models import find_cell
from windvane.domain.wind import compute_angle_diff, compute_direction, compute_speed, compute_vector
from windvane.forecast.blending import blend_models
from windvane.forecast.hourly_series import build_hourly_series, merge_cycles
from windvane.forecast.pipeline import ForecastInputs, issue_forecasts
from windvane.inference.registry import load_shipped_models
from windvane.inference.stft import interpolate_hourly_winds
from windvane.verification.hindcast import run_hindcast

DAYS = 12
NOW = START + 11 * DAY + 10 * HOUR
NOW_H = to_epoch_h(NOW)
GFS = make_gfs_cycles(DAYS)[make_gfs_cycles(DAYS).cycle_epoch_h <= NOW_H - 4]
IFS = make_ifs_cycles(DAYS)[make_ifs_cycles(DAYS).cycle_epoch_h <= NOW_H - 8]


def issue_forecast(ifs):
    return issue_forecasts(
        load_shipped_models(),
        [
            ForecastInputs(
                LPMA,
                GFS,
                make_reports(DAYS),
                further_models={weather_models.IFS: ifs} if ifs is not None else {},
            )
        ],
        NOW,
    )[0]


def transform_future_ifs(speed_factor=1, rotation_deg=0):
    changed = compute_vector(
        compute_speed(IFS.uv_ms) * speed_factor, compute_direction(IFS.uv_ms) + rotation_deg
    ).astype(np.float32)
    return replace(IFS, uv_ms=np.where(IFS.valid_epoch_h[:, None, None] > NOW_H, changed, IFS.uv_ms))


@pytest.mark.parametrize(
    "ifs",
    [
        IFS[:0],
        IFS[IFS.cycle_epoch_h < NOW_H - 20],
        IFS[IFS.cycle_epoch_h < NOW_H - 3 * 24],
        IFS[IFS.valid_epoch_h <= NOW_H + 12],
        IFS[::2],
    ],
    ids=["absent", "two cycles missed", "days late", "short", "no two steps in a row"],
)
def test_forecast_equals_gfs_only_without_enough_ifs(ifs):
    forecast, gfs_only = issue_forecast(ifs), issue_forecast(None)
    assert not forecast.further_models
    np.testing.assert_equal(forecast.distribution.speed_ms, gfs_only.distribution.speed_ms)
    np.testing.assert_equal(forecast.distribution.p_direction, gfs_only.distribution.p_direction)


def test_ifs_is_used_up_to_its_last_hour():
    forecast = issue_forecast(IFS[IFS.valid_epoch_h <= NOW_H + 29])
    assert forecast.further_models["ifs"].cycle == NOW - 10 * HOUR
    assert (
        np.isfinite(forecast.further_models["ifs"].uv_ms).all(axis=1).tolist() == [True] * 29 + [False] * 20
    )
    beyond = (item.distribution.speed_ms[36:, MEDIAN] for item in (forecast, issue_forecast(None)))
    assert np.abs(np.subtract(*beyond)).mean() < 0.3


def test_ifs_is_used_after_one_missed_cycle_and_without_cycle_times():
    assert issue_forecast(IFS[IFS.cycle_epoch_h < NOW_H - 12]).further_models["ifs"].cycle == NOW - 16 * HOUR
    steps = merge_cycles(IFS)
    assert issue_forecast(replace(steps, cycle_epoch_h=np.full(len(steps), to_epoch_h(START)))).further_models


def test_stronger_ifs_raises_median_and_widens_band():
    baseline, stronger = (
        issue_forecast(ifs).distribution.speed_ms[6:] for ifs in (IFS, transform_future_ifs(speed_factor=2))
    )
    low, high = np.searchsorted(SPEED_LEVELS, [0.1, 0.9])
    assert stronger[:, MEDIAN].mean() > 1.1 * baseline[:, MEDIAN].mean()
    assert (stronger[:, high] - stronger[:, low]).mean() > 1.2 * (baseline[:, high] - baseline[:, low]).mean()


def test_opposed_directions_lower_confidence_but_not_speed():
    baseline, opposed = (
        issue_forecast(ifs).distribution[6:] for ifs in (IFS, transform_future_ifs(rotation_deg=150))
    )
    assert opposed.p_direction_within_20deg.mean() < baseline.p_direction_within_20deg.mean() - 0.1
    assert opposed.speed_ms[:, MEDIAN].mean() > 0.85 * baseline.speed_ms[:, MEDIAN].mean()
    assert opposed.p_direction.sum(axis=1) == pytest.approx(1, abs=1e-4)


def test_late_model_fades_out_without_a_jump():
    ifs, times = transform_future_ifs(speed_factor=1.3), [NOW + hours * HOUR for hours in range(5, 11)]
    inputs = ForecastInputs(
        LPMA, GFS, make_reports(DAYS)[: 11 * 48], further_models={weather_models.IFS: ifs}
    )
    forecasts = [issue_forecasts(load_shipped_models(), [inputs], time)[0] for time in times]
    gfs_weights = [forecast.weather_models["gfs"].weight for forecast in forecasts]
    assert gfs_weights[0] < 0.9
    assert gfs_weights[-1] == 1
    assert 0 < np.diff(gfs_weights).min() <= np.diff(gfs_weights).max() < (1 - gfs_weights[0]) / 2


def test_hourly_model_bypasses_stft():
    hours = merge_cycles(interpolate_hourly_winds(IFS))
    ((series, _),) = build_hourly_series(None, [hours], weather_models.describe_point_model("icon"))
    np.testing.assert_equal(series.stft.uv_ms[-24:], hours.uv_ms[-24:])


def test_site_stft_serves_gfs_alone():
    shipped = load_shipped_models()
    site = replace(
        shipped, stft=replace(shipped.stft, card=shipped.stft.card.model_copy(update={"icao": "LPMA"}))
    )
    assert site.get_stft(weather_models.GFS) is site.stft
    assert site.get_stft(weather_models.IFS) is shipped.stft


HOURS = np.arange(-14 * 24, 48)
TRUE_MS = compute_vector(6 + 3 * np.sin(HOURS / 17), HOURS * 3.0)


def make_error_ms(seed, size_ms):
    """Return an error with the standard deviation `size_ms` in each component, which lasts six hours."""
    return np.random.default_rng(seed).normal(0, size_ms, (len(HOURS) // 6, 2)).repeat(6, axis=0)


def blend_winds(*winds_ms):
    """Blend (hour, component) winds after two weeks of reports. NaN marks an hour that a model lacks."""
    reported_ms = TRUE_MS + make_error_ms(99, 0.7)
    reports = ReportSeries(
        HOURS * 3600, compute_speed(reported_ms), compute_direction(reported_ms), np.full(len(HOURS), np.nan)
    )
    series = [
        GridWinds(0 * HOURS, HOURS, wind[:, None].repeat(4, axis=1).astype("f4"))[np.isfinite(wind[:, 0])]
        for wind in winds_ms
    ]
    return blend_models(find_cell(0, 0), 0, series, np.ones(len(series)), reports)


@pytest.mark.parametrize(
    ("errors_ms", "min_weight", "max_weight"), [((2, 0.3), 0.8, 1), ((1, 1), 0.4, 0.6), ((0.3, 2), 0, 0.2)]
)
def test_more_accurate_model_gets_more_weight_regardless_of_bias(errors_ms, min_weight, max_weight):
    gfs, other = (TRUE_MS + make_error_ms(seed, size_ms) for seed, size_ms in enumerate(errors_ms))
    gfs[-1], other[-1] = compute_vector(6, 100), compute_vector(12, 120)
    blend = blend_winds(gfs, compute_vector(0.6 * compute_speed(other), compute_direction(other) + 25))
    last = blend.winds.uv_ms[-1, 0]
    assert min_weight < blend.weights[1] < max_weight
    assert min_weight < (compute_speed(last) - 6) / 6 < max_weight + 0.1
    assert min_weight < compute_angle_diff(100, compute_direction(last)) / 20 < max_weight + 0.15


@pytest.mark.parametrize("copied", [0, 1])
def test_copy_of_a_model_adds_no_weight(copied):
    winds = [TRUE_MS + make_error_ms(seed, size_ms) for seed, size_ms in enumerate((1, 1.5, 1))]
    expected, actual = blend_winds(*winds), blend_winds(*winds, 1.2 * winds[copied].round(1))
    assert actual.weights[copied] + actual.weights[-1] == pytest.approx(expected.weights[copied], abs=0.01)
    assert actual.winds.uv_ms == pytest.approx(expected.winds.uv_ms, abs=0.05)


@pytest.mark.parametrize("model_count", [1, 2, 5])
@pytest.mark.parametrize("seed", range(10, 50, 10))
def test_noise_costs_under_one_percent_after_two_weeks(model_count, seed):
    winds = [TRUE_MS + make_error_ms(seed + index, 1.2) for index in range(model_count)]
    without, with_noise = blend_winds(*winds), blend_winds(*winds, make_error_ms(seed + 9, 4))
    errors_ms = [compute_speed(blend.winds.uv_ms[:, 0] - TRUE_MS).mean() for blend in (without, with_noise)]
    assert errors_ms[1] < 1.01 * errors_ms[0]
    mixture_weights, _ = with_noise.compute_mixture_weights(find_cell(0, 0), np.arange(len(HOURS)), 1)
    assert not mixture_weights[-1].any()


def test_model_that_ends_early_fades_out_without_a_jump():
    short = TRUE_MS + np.where(HOURS < 0, 0, np.where(HOURS < 20, 2, np.nan))[:, None]
    shift_ms = (blend_winds(TRUE_MS, short).winds.uv_ms[:, 0] - TRUE_MS)[HOURS >= 0, 0]
    assert shift_ms[10] == pytest.approx(1, abs=0.2)
    assert shift_ms[20:] == pytest.approx(0, abs=0.01)
    assert np.abs(np.diff(shift_ms)).max() < 0.5


@pytest.mark.parametrize(("cycle_hour", "known_after_h"), [(0, 8), (6, 7)])
def test_ifs_cycle_does_not_affect_forecasts_before_its_arrival(cycle_hour, known_after_h):
    ifs, cycle = make_ifs_cycles(3), START + 2 * DAY + cycle_hour * HOUR
    stronger = replace(ifs, uv_ms=ifs.uv_ms * (1 + (ifs.cycle_epoch_h >= to_epoch_h(cycle)))[:, None, None])
    original, changed = (
        list(
            run_hindcast(
                load_shipped_models(),
                LPMA,
                make_gfs_cycles(3)[: -2 * 22],
                make_reports(3),
                cycle,
                further_models={weather_models.IFS: steps},
                hours=6,
            )
        )
        for steps in (ifs, stronger)
    )
    is_equal = [
        np.array_equal(item.distribution.speed_ms, other.distribution.speed_ms)
        for item, other in zip(original, changed, strict=True)
    ]
    assert is_equal[:12] == [True] * known_after_h + [False] * (12 - known_after_h)
