"""Weather models that disagree on a front. The weather is simulated, so none of this measures skill."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from tests.forecast.factories import LPMA, START
from windvane.aviation.exceedance import MIN_P_HIGH, MIN_P_WATCH, Exceedance
from windvane.aviation.limits import apply_limit
from windvane.aviation.windows import compute_window_probabilities
from windvane.briefing.state import AirportState
from windvane.domain.airports import Limit, Runway
from windvane.domain.records import GridWinds, ReportSeries, concatenate_records
from windvane.domain.times import to_epoch_h
from windvane.domain.weather_models import GFS
from windvane.domain.wind import MS_PER_KT, compute_direction, compute_speed, compute_vector
from windvane.forecast.pipeline import ForecastInputs, issue_forecasts
from windvane.inference.registry import load_shipped_models

START_H, LEADS_H = to_epoch_h(START), np.arange(3, 67, 3)
RUNWAYS = Runway("08", 80), Runway("26", 260)
NO_REPORTS = ReportSeries.from_rows([])


def make_front(before, after, passage_h):
    """Return one cycle whose (direction, knots) wind changes in the step before `passage_h` after `START`."""
    is_after = (passage_h <= LEADS_H - 6)[:, None]
    winds = [compute_vector(speed_kt * MS_PER_KT, direction) for direction, speed_kt in (before, after)]
    uv_ms = np.where(is_after, winds[1], winds[0])[:, None].repeat(4, axis=1).astype(np.float32)
    return GridWinds(np.full(len(LEADS_H), START_H - 6), START_H - 6 + LEADS_H, uv_ms)


def make_history():
    """Return two weeks of steps before the cycle of `make_front`, and reports that follow them closely."""
    hours, rng = np.arange(START_H - 14 * 24, START_H - 3), np.random.default_rng(0)
    uv_ms = compute_vector(8 + 5 * np.sin(hours / 13), hours * 5.0)
    steps = GridWinds(0 * hours + hours[0], hours, uv_ms[:, None].repeat(4, axis=1).astype(np.float32))[::3]
    uv_ms += rng.normal(0, 1, uv_ms.shape)
    return steps, ReportSeries(hours * 3600, compute_speed(uv_ms), compute_direction(uv_ms), hours * np.nan)


def issue_alone_and_blended(cycles, reports=NO_REPORTS):
    """Return the forecast of each of `cycles` alone, and that of their blend."""
    further = {replace(GFS, name=f"model{index}"): steps for index, steps in enumerate(cycles[1:])}
    inputs = [ForecastInputs(LPMA, steps, reports) for steps in cycles]
    *alone, blend = issue_forecasts(
        load_shipped_models(), [*inputs, replace(inputs[0], further_models=further)], START
    )
    return alone, blend


def compute_probabilities(forecast, limit):
    """Return the probability of exceeding `limit` in each hour, and then in each window of three hours."""
    hourly = Exceedance(forecast.distribution).compute_by_runway(apply_limit(limit, RUNWAYS, 0))[0]
    model = AirportState(LPMA, (), RUNWAYS, forecast, None, NO_REPORTS).window_model
    weights = model.compute_covariates(range(3)), model.window_weights
    return np.append(hourly, compute_window_probabilities(sliding_window_view(hourly, 3), *weights))


def test_crosswinds_from_opposite_sides_do_not_cancel():
    limit, southerly, northerly = Limit(name="crosswind", crosswind_kt=20), (190, 25), (330, 25)
    history, reports = make_history()
    cycles = [concatenate_records([history, make_front(southerly, northerly, hour)]) for hour in (30, 6)]
    alone, blend = issue_alone_and_blended(cycles, reports)
    p_alone = [compute_probabilities(forecast, limit)[17] for forecast in alone]
    assert min(p_alone) >= MIN_P_HIGH
    assert compute_probabilities(blend, limit)[17] == pytest.approx(np.mean(p_alone), abs=0.03)
    distribution = blend.distribution[17]
    assert min(abs(distribution.direction_deg_true - direction) for direction in (190, 330)) <= 20
    assert distribution.p_direction_within_20deg < 0.5 < alone[0].distribution.p_direction_within_20deg[17]
    assert blend.is_mixed[[0, 17, 40]].tolist() == [False, True, False]


@pytest.mark.parametrize(("direction", "speed_kt"), [(80, 6.5), (80, 7.5), (130, 7.5)])
def test_light_tailwind_of_one_model_is_not_cancelled(direction, speed_kt):
    limit, (history, reports) = Limit(name="wet", tailwind_kt=5, runway="08"), make_history()
    winds = (direction, speed_kt + 0.3), (260, speed_kt)
    cycles = [concatenate_records([history, make_front(wind, wind, 0)]) for wind in winds]
    (_, tailwind), blend = issue_alone_and_blended(cycles, reports)
    assert compute_probabilities(tailwind, limit)[17] >= MIN_P_HIGH
    assert compute_probabilities(blend, limit)[17] >= 2 * MIN_P_WATCH


def iter_random_cases(seed, speed_range_kt):
    """Yield, for several limits, the probabilities of two to six models alone and blended."""
    rng = np.random.default_rng(seed)
    before, after = ((rng.uniform(0, 360), rng.uniform(*speed_range_kt)) for _ in range(2))

    def perturb_wind(direction, speed_kt):
        return direction + rng.normal(0, 10), speed_kt * rng.uniform(0.85, 1.15)

    cycles = [
        make_front(perturb_wind(*before), perturb_wind(*after), rng.uniform(0, 45))
        for _ in range(2 + seed % 5)
    ]
    alone, blend = issue_alone_and_blended(cycles)
    weights = np.array([model.weight for model in blend.weather_models.values()])
    for thresholds in (
        *({"crosswind_kt": kt} for kt in (5, 10, 15, 20, 25, 33)),
        *({"max_wind_kt": kt} for kt in (10, 20, 30, 45)),
        *({"tailwind_kt": kt, "runway": "08"} for kt in (5, 10)),
    ):
        limit = Limit(name="limit", **thresholds)
        p_alone = np.array([compute_probabilities(forecast, limit) for forecast in alone])
        yield p_alone, compute_probabilities(blend, limit), weights


@pytest.mark.parametrize("speed_range_kt", [(4, 14), (5, 45)])
def test_blend_keeps_the_danger_of_each_model_for_any_front(speed_range_kt):
    cases = [case for seed in range(20) for case in iter_random_cases(seed, speed_range_kt)]
    p_min = np.concatenate([p_alone.min(axis=0) for p_alone, _, _ in cases])
    high_weight = np.concatenate([weights @ (p_alone >= MIN_P_HIGH) for p_alone, _, weights in cases])
    p_blend = np.concatenate([p_blend for _, p_blend, _ in cases])
    is_unanimous, has_a_third = p_min >= MIN_P_HIGH, high_weight > 0.33
    assert min(is_unanimous.sum(), (has_a_third & ~is_unanimous).sum()) > 1000
    assert p_blend[has_a_third].min() >= MIN_P_WATCH
    assert p_blend[is_unanimous].min() >= MIN_P_HIGH
