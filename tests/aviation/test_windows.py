import numpy as np
import pytest

from windvane.aviation.windows import (
    Covariates,
    compute_outlook_probabilities,
    compute_report_cadence,
    compute_window_probabilities,
    compute_window_probability,
)
from windvane.compat.risk_v2 import RELEASED_OUTLOOK_WEIGHTS, RELEASED_WINDOW_WEIGHTS
from windvane.inference.registry import load_shipped_models

HOURLY, HALF_HOURLY = Covariates(0, 0, 0), Covariates(1, 0, 0)


@pytest.fixture(params=["released", "shipped"])
def window_weights(request):
    shipped = load_shipped_models().get_risk().card.window_weights
    return shipped if request.param == "shipped" else RELEASED_WINDOW_WEIGHTS


@pytest.fixture(params=["released", "shipped"])
def outlook_weights(request):
    shipped = load_shipped_models().get_risk().card.outlook_weights
    return shipped if request.param == "shipped" else RELEASED_OUTLOOK_WEIGHTS


def sample_probabilities(rng, count):
    return rng.choice([0, 0.001, 0.999, 1, *rng.random(20) ** 2], count).tolist()


def test_window_probability_is_monotonic_and_at_least_worst_hour(window_weights):
    rng = np.random.default_rng(1)
    for _ in range(300):
        p = sample_probabilities(rng, rng.choice([1, 2, 3, 4, 48]))
        covariates, hour, higher = Covariates(*rng.random(3)), rng.integers(len(p)), p.copy()
        higher[hour] += (1 - p[hour]) * rng.random() ** 3
        p_any, p_higher = (compute_window_probability(x, covariates, window_weights) for x in (p, higher))
        assert max(p) <= p_any <= p_higher + 1e-12 <= 1 + 1e-12
        by_array = compute_window_probabilities(np.array([p, higher]), covariates, window_weights)
        assert by_array == pytest.approx([p_any, p_higher])


def test_window_probability_grows_with_report_count(window_weights):
    def compute_probability(p_hourly, covariates):
        return compute_window_probability(p_hourly, covariates, window_weights)

    assert compute_probability([0.2], HALF_HOURLY) == pytest.approx(0.2)
    assert compute_probability([0, 0, 0], HALF_HOURLY) == 0
    assert 0.1 < compute_probability([0.1] * 3, HOURLY) < 1 - 0.9**3
    assert (
        compute_probability([0.1] * 3, HOURLY)
        < compute_probability([0.1] * 3, HALF_HOURLY)
        < compute_probability([0.1] * 4, HALF_HOURLY)
    )


def test_report_cadence_is_robust_to_outage():
    assert compute_report_cadence(range(0, 100_000, 3600)) == pytest.approx((0, 0), abs=0.1)
    assert compute_report_cadence(range(3120, 100_000, 3600)) == pytest.approx((0, 1), abs=0.1)
    assert compute_report_cadence(range(0, 36_001, 1800)) == compute_report_cadence([]) == (1, 0)
    assert compute_report_cadence([*range(0, 36_001, 1800), 108_000]) == pytest.approx((1, 0), abs=0.05)


def test_outlook_is_monotonic_in_time_and_exceedance(outlook_weights):
    rng = np.random.default_rng(2)
    for _ in range(300):
        p, arguments = (
            sample_probabilities(rng, 3),
            (rng.random(), Covariates(*rng.random(3)), outlook_weights),
        )
        within_1h, within_2h = compute_outlook_probabilities(p, *arguments)
        worse = compute_outlook_probabilities([p_hour**0.5 for p_hour in p], *arguments)
        assert 0 < worse[0] <= within_1h <= within_2h < 1
        assert worse[1] <= within_2h


def test_outlook_covers_one_hour_from_now(outlook_weights):
    early, late = (
        compute_outlook_probabilities([0.9, 0.1, 0.1], hour_fraction, HALF_HOURLY, outlook_weights)[0]
        for hour_fraction in (0, 0.95)
    )
    assert early < 0.4 < 0.8 < late


def test_outlook_is_higher_with_half_hourly_reports(outlook_weights):
    hourly, half_hourly = (
        compute_outlook_probabilities([0.6] * 3, 0, covariates, outlook_weights)[0]
        for covariates in (HOURLY, HALF_HOURLY)
    )
    assert hourly < half_hourly
