"""Reports are drawn from one distribution while another is forecast, day after day."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest

from tests.aviation.factories import make_distribution
from tests.aviation.test_exceedance import make_uniform_ceilings, sample_reports
from windvane.aviation.exceedance import Exceedance
from windvane.domain.records import MEDIAN, P10, P90, ConvectiveGusts, ReportSeries
from windvane.domain.times import FORECAST_HOURS
from windvane.domain.wind import MS_PER_KT
from windvane.forecast.calibration import (
    apply_calibration,
    compute_calibration_sums,
    fit_correction,
    scale_speed_spread,
)
from windvane.forecast.matching import Cases
from windvane.inference.station import StationOutput, build_distribution, compute_hit_probability

HORIZON_H = np.tile(np.arange(1, FORECAST_HOURS + 1), 24)
EVERY_CASE = np.zeros_like(HORIZON_H)
FIRST_DAY = date(2026, 3, 1)


def make_hour(p_gust=0.2, lift_kt=11, width_deg=12, spread=0.1):
    gaussian = np.exp(-0.5 * ((np.arange(10, 361, 10) - 180) / width_deg) ** 2)
    p_direction = np.append(gaussian / gaussian.sum(), 0)[None]
    base = make_distribution((180, 16, 16 + lift_kt), spread=spread)
    return replace(
        base,
        p_direction=p_direction,
        p_direction_within_20deg=compute_hit_probability(p_direction, base.direction_deg_true),
        p_gust_by_direction=np.full((1, 37), p_gust),
        coded_excess_ms=base.gust_lift_ms,
    )


def calibrate_for_a_month(forecast, truths, has_gusts=True):
    """Return the calibrated distribution by horizon. `truths` has one item, or one for each day ahead."""
    rng, days, unused = np.random.default_rng(0), {}, np.zeros(len(HORIZON_H))
    output = StationOutput.from_distribution(forecast[EVERY_CASE])
    for today in (FIRST_DAY + timedelta(n) for n in range(30)):
        issued = apply_calibration(output, fit_correction(days, today)[HORIZON_H - 1])
        first, last = (
            np.array(sample_reports(truth, rng, len(HORIZON_H))) for truth in (truths[0], truths[-1])
        )
        mean_kt, direction_deg, peak_kt = np.where(HORIZON_H <= 24, first, last)
        gust_kt = np.where((peak_kt > mean_kt) & has_gusts, peak_kt.round(), np.nan)
        truth = ReportSeries(EVERY_CASE, mean_kt.round() * MS_PER_KT, direction_deg, gust_kt * MS_PER_KT)
        cases = Cases(
            issued_epoch_s=EVERY_CASE,
            valid_epoch_h=HORIZON_H,
            distribution=issued,
            gfs_uv_ms=unused,
            persistence_speed_ms=unused,
            persistence_direction_deg_true=unused,
            truth=truth,
        )
        days[today] = compute_calibration_sums(cases)
    return issued[:FORECAST_HOURS]


@pytest.mark.parametrize(
    ("true_p", "low", "high"), [(0.02, 0.01, 0.05), (0.1, 0.08, 0.12), (0.25, 0.18, 0.3)]
)
def test_convective_probability_follows_the_airports_record(true_p, low, high):
    rng, days, count = np.random.default_rng(0), {}, len(HORIZON_H)
    output = StationOutput.from_distribution(make_hour(p_gust=0)[EVERY_CASE])
    convective = ConvectiveGusts(np.full((count, 37), 0.1), np.full(count, 18.0), np.full((count, 2), 0.1))
    for today in (FIRST_DAY + timedelta(n) for n in range(30)):
        issued = apply_calibration(output, fit_correction(days, today)[HORIZON_H - 1], convective)
        gust_ms = np.where(rng.random(count) < true_p, rng.logistic(18, 2, count), np.nan)
        truth = ReportSeries(EVERY_CASE, np.full(count, 8.0), np.full(count, 180.0), gust_ms)
        days[today] = compute_calibration_sums(
            Cases(EVERY_CASE, HORIZON_H, issued, *[EVERY_CASE] * 3, truth=truth)
        )
    assert low < issued.p_convective.mean() < high


def compute_probabilities(distribution):
    return np.array(
        [
            Exceedance(distribution).compute_probability(make_uniform_ceilings(np.inf, kt)).mean()
            for kt in (20, 25, 30)
        ]
    )


@pytest.mark.parametrize(
    "truth", [make_hour(), make_hour(p_gust=0.5), make_hour(p_gust=0.07), make_hour(lift_kt=15)]
)
def test_limit_probability_converges_and_median_is_unchanged(truth):
    issued = calibrate_for_a_month(make_hour(), [truth])
    assert (
        np.abs(compute_probabilities(issued) - compute_probabilities(truth))
        < 0.015 + np.abs(compute_probabilities(make_hour()) - compute_probabilities(truth)) / 2
    ).all()
    assert issued.p_gust == pytest.approx(truth.p_gust_by_direction[0, 0], abs=0.06)
    assert issued.speed_ms[:, MEDIAN] == pytest.approx(16 * MS_PER_KT)


def test_band_widens_only_at_underdispersed_horizons():
    narrow = make_hour(p_gust=0)
    wide = scale_speed_spread(StationOutput.from_distribution(narrow), np.array([1.6]))
    issued = calibrate_for_a_month(narrow, [narrow, build_distribution(wide, narrow.corrections)])
    width = (issued.speed_ms[:, P90] - issued.speed_ms[:, P10]) / np.ptp(make_hour().speed_ms[0, [P10, P90]])
    assert width[2] == pytest.approx(1, abs=0.05)
    assert width[-1] > 1.2


def test_unexpected_misses_lower_direction_confidence():
    issued, truth = calibrate_for_a_month(make_hour(), [make_hour(width_deg=25)]), make_hour(width_deg=25)
    assert (
        issued.p_direction_within_20deg.mean()
        < (make_hour().p_direction_within_20deg + truth.p_direction_within_20deg) / 2
    )


def test_history_without_gusts_does_not_lower_gust_probability():
    assert calibrate_for_a_month(make_hour(), [make_hour()], has_gusts=False).p_gust == pytest.approx(
        0.2, abs=1e-4
    )
