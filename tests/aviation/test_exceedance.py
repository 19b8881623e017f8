from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.aviation.factories import make_distribution
from windvane.aviation.exceedance import Exceedance
from windvane.aviation.limits import DEFAULT_LIMITS, Ceilings, ReportedWinds, apply_limit, compute_ceilings
from windvane.domain.airports import Limit, build_runways
from windvane.domain.records import DIRECTIONS_DEG, SPREAD_OFFSET_MS
from windvane.domain.wind import MS_PER_KT
from windvane.inference.station import StationOutput, build_distribution

ENDS = build_runways({"05": 44.7})
LANDING_05 = DEFAULT_LIMITS["LPMA"][0]


def compute_limit_probability(limit, distribution, variation_deg=0):
    return Exceedance(distribution).compute_probability(compute_ceilings(limit, ENDS, variation_deg))


def make_uniform_ceilings(mean_kt, gust_kt):
    return Ceilings(np.arange(37), np.ones(37), np.full(37, mean_kt), np.full(37, gust_kt))


def make_random_hour(rng):
    return replace(
        make_distribution((10, 12, 24)),
        p_direction=rng.dirichlet(np.full(37, 0.5))[None],
        p_gust_by_direction=rng.uniform(0, 0.8, (1, 37)),
        speed_by_direction_ms=rng.uniform(5, 10, (1, 37)),
        spread=rng.uniform(0.05, 0.12, (1, 4)),
    )


def test_batched_probability_matches_single_limit():
    limits = [
        *DEFAULT_LIMITS["LPMA"],
        Limit(name="wind", max_wind_kt=20),
        Limit(name="cross", crosswind_kt=9),
    ]
    runways = build_runways({"05": 44.7, "23": 224.7, "14": 140})
    applied = [apply_limit(limit, runways, -3.4) for limit in limits]
    exceedance = Exceedance(make_random_hour(np.random.default_rng(0)))
    for applied_limit, together in zip(applied, exceedance.compute_for_limits(applied), strict=True):
        assert together == pytest.approx(exceedance.compute_by_runway(applied_limit), abs=1e-7)
        assert together.min() > 0


def sample_reports(hour, rng, count):
    classes = rng.choice(37, count, p=hour.p_direction[0])
    is_gusty = rng.random(count) < hour.p_gust_by_direction[0, classes]
    median_ms, z = (
        hour.speed_by_direction_ms[0, classes] + is_gusty * hour.gust_lift_ms,
        rng.logistic(size=count),
    )
    peak_ms = median_ms + z * hour.spread[0, 2 * is_gusty + (z > 0)] * (median_ms + SPREAD_OFFSET_MS)
    mean_ms = peak_ms - is_gusty * hour.coded_excess_ms * rng.normal(1, 0.15, count)
    return mean_ms / MS_PER_KT, np.append(DIRECTIONS_DEG, np.nan)[classes], peak_ms / MS_PER_KT


@given(
    st.sampled_from([LANDING_05, Limit(name="", runway="05", crosswind_kt=15, tailwind_kt=5)]),
    st.sampled_from([None, *DIRECTIONS_DEG.tolist()]),
    st.integers(0, 45),
    st.integers(0, 20),
)
def test_certain_forecast_matches_report_exceedance(limit, direction, speed_kt, excess_kt):
    report = np.array([[speed_kt], [direction], [speed_kt + excess_kt]], dtype=float)
    expected = float(apply_limit(limit, ENDS, 0).is_exceeded(ReportedWinds.from_arrays(*report)).item())
    distribution = make_distribution((direction, speed_kt, speed_kt + excess_kt))
    assert compute_limit_probability(limit, distribution) == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("variation_deg", [0, -3.4, -4.9, -5.1])
def test_one_degree_of_variation_shifts_probability_by_a_tenth(variation_deg):
    assert compute_limit_probability(LANDING_05, make_distribution((10, 18)), variation_deg) == pytest.approx(
        1 + variation_deg / 10
    )


def test_probability_and_peak_match_sampled_reports():
    rng = np.random.default_rng(0)
    hour = make_random_hour(rng)
    mean_kt, direction_deg, peak_kt = sample_reports(hour, rng, 100_000)
    reports = ReportedWinds.from_arrays(mean_kt.round(), direction_deg, peak_kt.round())
    for limit in LANDING_05, Limit(name="", crosswind_kt=15):
        over = apply_limit(limit, ENDS, 0).is_exceeded(reports)
        assert 0.1 < over.mean() < 0.9
        assert compute_limit_probability(limit, hour) == pytest.approx(over.mean(), abs=0.012)
    quoted = build_distribution(StationOutput.from_distribution(hour), hour.corrections)
    assert quoted.p_gust == pytest.approx((peak_kt > mean_kt).mean(), abs=0.01)
    assert quoted.gust_p90_ms / MS_PER_KT == pytest.approx(np.quantile(peak_kt, 0.9), abs=0.6)


@pytest.mark.parametrize("seed", range(3))
def test_lower_ceiling_never_lowers_probability(seed):
    exceedance, knots = Exceedance(make_random_hour(np.random.default_rng(seed))), [*range(0, 50, 3), np.inf]
    table = np.array(
        [
            [exceedance.compute_probability(make_uniform_ceilings(mean, gust))[0] for gust in knots]
            for mean in knots
        ]
    )
    assert table[0, 0] > 0.99
    assert table[-1, -1] == 0
    assert max(np.diff(table, axis=0).max(), np.diff(table, axis=1).max()) <= 1e-7


def test_convective_gust_counts_against_each_kind_of_ceiling():
    """A fifth of the reports are convective, with a median gust of 40.5 kt. The others are 5 kt."""
    hour = replace(
        make_distribution((10, 5)),
        p_convective_by_direction=np.full((1, 37), 0.2),
        convective_gust_ms=np.array([40.5 * MS_PER_KT]),
        convective_spread=np.full((1, 2), 0.02),
    )
    ceilings_kt = [(np.inf, 20), (np.inf, 40), (np.inf, 60), (15, np.inf), (35, np.inf), (3, 60)]
    actual = [Exceedance(hour).compute_probability(make_uniform_ceilings(*kt))[0] for kt in ceilings_kt]
    assert actual == pytest.approx([0.2, 0.1, 0, 0.2, 0, 1], abs=1e-3)
