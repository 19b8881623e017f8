"""How the shipped networks behave. The weather is simulated, so none of this is a measure of skill."""

from dataclasses import replace

import numpy as np
import pytest

from tests.forecast.factories import LPMA, START, make_gfs_cycles, make_reports
from windvane.domain.records import MEDIAN, SPEED_LEVELS, ReportSeries
from windvane.domain.times import DAY, HOUR, to_epoch_h
from windvane.domain.wind import (
    MS_PER_KT,
    compute_angle_diff,
    compute_direction,
    compute_speed,
    compute_vector,
    round_direction,
)
from windvane.forecast.pipeline import ForecastInputs, issue_forecasts
from windvane.inference.registry import load_shipped_models

DAYS = 12
NOW = START + 11 * DAY + 10 * HOUR
GFS = make_gfs_cycles(DAYS)[make_gfs_cycles(DAYS).cycle_epoch_h <= to_epoch_h(NOW) - 4]
REPORTS = make_reports(DAYS)[make_reports(DAYS).epoch_s <= NOW.timestamp()]
NO_REPORTS = ReportSeries.from_rows([])


def issue_forecast(gfs=GFS, series=REPORTS, now=NOW):
    return issue_forecasts(load_shipped_models(), [ForecastInputs(LPMA, gfs, series)], now)[0]


def get_band_ms(forecast):
    low, high = forecast.distribution.speed_ms[:, np.searchsorted(SPEED_LEVELS, [0.1, 0.9])].T
    return high - low


@pytest.mark.parametrize("series", [REPORTS, NO_REPORTS])
@pytest.mark.parametrize("scale", [0, 1, 6])
def test_distribution_is_valid_from_calm_to_hurricane(series, scale):
    series = replace(series, speed_ms=series.speed_ms * scale, gust_ms=series.gust_ms * scale)
    forecast = issue_forecast(replace(GFS, uv_ms=GFS.uv_ms * scale), series)
    distribution = forecast.distribution
    assert forecast.valid_epoch_h.tolist() == list(to_epoch_h(NOW) + np.arange(1, 50))
    assert distribution.p_direction.sum(axis=1) == pytest.approx(1, abs=1e-4)
    assert (np.diff(distribution.speed_ms, prepend=0) >= 0).all()
    assert (distribution.gust_p90_ms >= distribution.gust_ms).all()
    assert distribution.speed_ms[:, MEDIAN].mean() == pytest.approx(
        compute_speed(forecast.gfs_uv_ms).mean(), rel=0.35, abs=1.6
    )


def test_forecast_without_reports_follows_gfs_with_wider_band():
    local, generic = issue_forecast(), issue_forecast(series=NO_REPORTS)
    assert (local.basis, generic.basis, generic.last_report_at) == ("local", "generic", None)
    assert (
        np.abs(
            compute_angle_diff(generic.distribution.direction_deg_true, compute_direction(generic.gfs_uv_ms))
        ).mean()
        < 15
    )
    assert get_band_ms(generic).mean() > 1.1 * get_band_ms(local).mean()


def test_forecast_is_equivariant_under_rotation():
    """The rotation is a whole number of the climatology's sectors."""
    gfs = replace(
        GFS,
        uv_ms=compute_vector(compute_speed(GFS.uv_ms), compute_direction(GFS.uv_ms) + 80).astype(np.float32),
    )
    rotated = issue_forecast(
        gfs, replace(REPORTS, direction_deg_true=round_direction(REPORTS.direction_deg_true + 80))
    )
    original = issue_forecast().distribution
    assert rotated.distribution.speed_ms == pytest.approx(original.speed_ms, abs=0.05)
    assert rotated.distribution.p_direction[:, :36] == pytest.approx(
        np.roll(original.p_direction[:, :36], 8, 1), abs=0.01
    )


def test_forecast_follows_best_correlated_grid_point():
    """The others, which hold most of the bilinear weight, lie in a wake."""
    uv_ms = GFS.uv_ms.copy()
    wake = np.sin(GFS.valid_epoch_h[:, None] / [7, 11]).astype(np.float32)
    uv_ms[:, :3] = 1.5 * wake[:, None]
    forecast, open_sea = issue_forecast(replace(GFS, uv_ms=uv_ms)), issue_forecast()
    assert compute_speed(forecast.gfs_uv_ms).mean() < 0.5 * compute_speed(open_sea.gfs_uv_ms).mean()
    speeds = (item.distribution.speed_ms[:, MEDIAN] for item in (forecast, open_sea))
    assert np.abs(np.subtract(*speeds)).mean() < 0.5


def test_mistyped_report_does_not_affect_forecast():
    mistyped = replace(REPORTS, speed_ms=np.append(REPORTS.speed_ms[:-1], 112 * MS_PER_KT))
    assert np.array_equal(
        issue_forecast(series=mistyped).distribution.speed_ms,
        issue_forecast(series=REPORTS[:-1]).distribution.speed_ms,
    )


def test_forecast_ends_with_gfs():
    last_h = GFS.valid_epoch_h.max()
    assert issue_forecast(now=NOW + 30 * HOUR).valid_epoch_h[-1] == last_h
    assert issue_forecast(now=NOW + 62 * HOUR) is None


@pytest.mark.parametrize(("grid_ms", "expected_last_report_at"), [(2, NOW), (11, NOW - 6 * HOUR)])
def test_half_day_calm_is_accepted_only_under_light_grid_wind(grid_ms, expected_last_report_at):
    frozen = REPORTS.epoch_s > (NOW - 12 * HOUR).timestamp()
    calm = {"speed_ms": 0, "direction_deg_true": np.nan, "gust_ms": np.nan}
    series = replace(REPORTS, **{k: np.where(frozen, v, getattr(REPORTS, k)) for k, v in calm.items()})
    steady = replace(GFS, uv_ms=np.zeros_like(GFS.uv_ms) + np.float32([grid_ms, 0]))
    assert issue_forecast(steady, series).last_report_at == expected_last_report_at
