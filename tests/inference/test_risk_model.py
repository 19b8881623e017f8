"""The shipped risk model, through the whole pipeline."""

import shutil
from dataclasses import fields, replace
from functools import cache

import numpy as np
import pytest

from tests.forecast.factories import LPMA, START, make_gfs_cycles, make_reports
from windvane.aviation.exceedance import Exceedance
from windvane.aviation.limits import Ceilings
from windvane.aviation.taf import parse_taf
from windvane.briefing.state import AirportState
from windvane.compat.risk_v2 import RELEASED_WINDOW_WEIGHTS
from windvane.domain.records import MEDIAN, P10, P90, Report
from windvane.domain.times import DAY, HOUR, SECOND, to_epoch_h
from windvane.domain.wind import MS_PER_KT
from windvane.features.bulletins import Bulletins
from windvane.forecast.pipeline import ForecastInputs, issue_forecasts
from windvane.inference.registry import RISK_DIRECTORY, SHIPPED_DIRECTORY, load_models, load_shipped_models
from windvane.storage.serialization import pack_forecast, unpack_forecast

NOW = START + 4 * DAY + 12 * HOUR
STORM = "TEMPO 0514/0522 27035G55KT TSRA BKN020CB"
IN_STORM, BEYOND_TAF = slice(2, 9), slice(25, None)
# TAFs in North America and in the rest of the world.
parametrize_taf_region = pytest.mark.parametrize("icao", ["KAAA", "LPMA"])


@cache
def issue(change=None, icao="LPMA", metar="", models=None, now=NOW):
    """Issue a forecast of light wind, with a TAF that has the `change` group, unless that is None."""
    text = f"TAF {icao} 051100Z 0512/0612 02007KT 9999 FEW030 {change}"
    tafs = [] if change is None else [parse_taf(icao, NOW - HOUR, text)]
    bulletins = Bulletins(icao, tafs, [Report(icao, NOW, 3, 20, None, metar)])
    steps, reports = make_gfs_cycles(5), make_reports(5)
    steps, reports = steps[steps.cycle_epoch_h < to_epoch_h(NOW)], reports[reports.epoch_s <= NOW.timestamp()]
    steps = replace(steps, uv_ms=steps.uv_ms / 2)
    reports = replace(reports, speed_ms=reports.speed_ms / 2, gust_ms=reports.gust_ms * np.nan)
    inputs = ForecastInputs(LPMA, steps, reports, bulletins=bulletins)
    return issue_forecasts(models or load_shipped_models(), [inputs], now)[0]


def compute_p_over(distribution, limit_kt, directions_deg=None):
    classes = np.arange(37) if directions_deg is None else np.array(directions_deg) // 10 - 1
    ceiling_kt = np.full(len(classes), limit_kt)
    return Exceedance(distribution).compute_probability(
        Ceilings(classes, np.ones(len(classes)), ceiling_kt, ceiling_kt)
    )


@parametrize_taf_region
def test_strong_tempo_gives_a_probability_far_above_that_of_a_quiet_taf(icao):
    quiet, stormy = (compute_p_over(issue(change, icao).distribution, 35)[IN_STORM] for change in ("", STORM))
    assert quiet.max() < 0.01
    assert stormy.min() > 0.02


@parametrize_taf_region
@pytest.mark.parametrize("group", ["TEMPO 0514/0522 27020G{}KT TSRA", "FM051400 27020G{}KT 9999"])
def test_probability_grows_with_the_gust_in_the_taf(icao, group):
    forecasts = [issue(group.format(gust_kt), icao) for gust_kt in (30, 45, 60, 90)]
    for limit_kt in (25, 35, 50):
        p_over = [compute_p_over(item.distribution, limit_kt)[IN_STORM] for item in forecasts]
        assert (np.diff(p_over, axis=0) > 0).all()


def test_convective_gusts_come_from_any_direction_and_most_from_the_tafs():
    def compute_sectors(forecast):
        sectors = [range(start, start + 90, 10) for start in (50, 140, 230)]
        return np.array(
            [compute_p_over(forecast.distribution, 30, sector)[IN_STORM].mean() for sector in sectors]
        )

    quiet, stormy = compute_sectors(issue("")), compute_sectors(issue(STORM))
    assert (stormy > 5 * quiet).all()
    assert stormy.argmax() == 2


def test_reported_thunderstorm_raises_only_the_next_hours():
    clear, stormy = (
        compute_p_over(issue(metar=f"METAR LPMA 051200Z 02006KT {weather} 20/18 Q1010").distribution, 30)
        for weather in ("9999 FEW030", "3000 TSRA BKN020CB")
    )
    assert stormy[0] > 2 * clear[0]
    assert stormy[6:] == pytest.approx(clear[6:])


def test_hours_without_a_taf_are_unchanged():
    unadjusted, adjusted = issue().distribution, issue(STORM, "KAAA").distribution
    for field in fields(unadjusted):
        np.testing.assert_allclose(
            *(getattr(item, field.name)[BEYOND_TAF] for item in (unadjusted, adjusted)), atol=1e-4
        )


def test_taf_outside_north_america_leaves_the_mean_speed():
    np.testing.assert_array_equal(issue(STORM).distribution.speed_ms, issue().distribution.speed_ms)


@parametrize_taf_region
@pytest.mark.parametrize("change", [STORM, "FM051400 27040G60KT 9999"])
def test_quoted_gusts_agree_with_the_probabilities(icao, change):
    distribution = issue(change, icao).distribution
    assert (distribution.p_gust >= distribution.p_convective - 1e-6).all()
    for row in range(IN_STORM.start, IN_STORM.stop):
        hour = distribution[row : row + 1]
        p90_kt = hour.gust_p90_ms[0] / MS_PER_KT
        assert compute_p_over(hour, p90_kt - 0.5)[0] == pytest.approx(0.1, abs=0.03)


def test_stored_forecast_keeps_its_probabilities_and_weights():
    forecast = issue(STORM)
    restored = unpack_forecast(pack_forecast(forecast))
    expected = compute_p_over(forecast.distribution, 35)
    assert compute_p_over(restored.distribution, 35) == pytest.approx(expected, abs=0.003)
    model = AirportState(LPMA, (), (), restored, None, make_reports(1)).window_model
    card = load_shipped_models().get_risk().card
    assert model.window_weights == pytest.approx(card.window_weights)
    assert model.outlook_weights == pytest.approx(card.outlook_weights)


def test_bundle_without_a_risk_model_keeps_the_released_weights_and_still_reads_the_taf(tmp_path):
    shutil.copytree(
        SHIPPED_DIRECTORY, tmp_path / "models", ignore=shutil.ignore_patterns(RISK_DIRECTORY, "aloft")
    )
    forecast = issue(STORM, models=load_models(tmp_path / "models"))
    state = AirportState(LPMA, (), (), forecast, None, make_reports(1))
    assert state.window_model.window_weights == RELEASED_WINDOW_WEIGHTS
    np.testing.assert_array_equal(forecast.distribution.p_convective, issue(STORM).distribution.p_convective)


def test_forecast_one_second_later_is_the_same():
    on_time, later = issue().distribution.speed_ms, issue(now=NOW + SECOND).distribution.speed_ms
    assert later[:, [P10, MEDIAN, P90]] == pytest.approx(on_time[:, [P10, MEDIAN, P90]], abs=0.005)
