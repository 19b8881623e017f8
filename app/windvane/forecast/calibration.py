"""Calibrates a forecast's probabilities by horizon, from the airport's last 30 days of forecasts and reports.

Each correction is one Newton step of a likelihood, shrunk toward 0, which needs only daily sums. Corrections
change the distribution itself, so they hold for any limit. The median and the direction are unchanged.

| Correction | Changes | Is fitted to |
|---|---|---|
| the 20° probability | the shift and slope of its log odds | hits and misses |
| band | every spread, by a factor | the reports outside p10 to p90 |
| gust_odds | the log odds of a coded gust | whether each report has a gust |
| strong_mean | the strong mean speeds that probabilities come from, by a factor | the reports with no gust |
| gust_size | the lift of a coded gust, by a factor | the reports with a gust |
| convective_odds | the log odds of a convective gust | whether each report is above that gust's median |
"""

from collections.abc import Mapping, Sequence
from datetime import date
from itertools import pairwise

import numpy as np

from windvane.aviation.exceedance import PeakDistribution
from windvane.aviation.wind_coding import has_direction, is_hit
from windvane.domain import records
from windvane.domain.records import (
    CORRECTIONS,
    MEDIAN,
    P10,
    P90,
    ConvectiveGusts,
    DailySums,
    Distribution,
    Floats,
)
from windvane.domain.times import FORECAST_HOURS, ISSUED_HOURS
from windvane.domain.wind import MS_PER_KT, round_direction
from windvane.features.bulletins import Bulletins
from windvane.features.gusts import MIN_EXCESS_MS
from windvane.forecast.matching import Cases, ForecastHours, sum_days
from windvane.inference import station
from windvane.inference.registry import ModelPair
from windvane.inference.risk import run_risk_model
from windvane.inference.station import StationOutput

Correction = Floats
"""(horizon, kind): the shift and the added slope of the 20° log odds, and then `CORRECTIONS`."""
NO_CORRECTION = np.zeros((ISSUED_HOURS, 2 + len(CORRECTIONS)), np.float32)

CALIBRATION_DAYS, DECAY_TIME_DAYS = 30, 20
# Prior precision of each correction, in units of Fisher information. A larger value shrinks it toward 0.
HIT_PRECISION = np.array([[60, 30], [30, 90]])
PRECISIONS = {"band": 200, "gust_odds": 15, "strong_mean": 2500, "gust_size": 300, "convective_odds": 3}
# A larger correction more probably indicates a faulty anemometer or feed than a faulty forecast.
MAX_CORRECTIONS = {"band": 0.5, "gust_odds": 2, "strong_mean": 0.2, "gust_size": 0.4, "convective_odds": 1.5}
STRONG_MS = 6
# The rate at which the share outside p10 to p90 falls as a logistic band widens: 2 ln(9) x 0.1 x 0.9.
_COVERAGE_SLOPE = 0.395

_LOG_HORIZON = np.log(np.arange(1, ISSUED_HOURS + 1))
# Adjacent horizons are scored on the same reports, so their sums are averaged and not added.
_HORIZON_KERNEL = np.exp(-0.5 * ((_LOG_HORIZON[:, None] - _LOG_HORIZON[:FORECAST_HOURS]) / 0.7) ** 2)
_HORIZON_KERNEL *= np.exp(-_LOG_HORIZON[:FORECAST_HOURS])
_HORIZON_KERNEL /= _HORIZON_KERNEL.sum(axis=1, keepdims=True)
# The stored names of the sums: a 2 x 2 Hessian and a gradient, then each correction's gradient and Hessian.
_SUM_NAMES = ["variance", "variance_x", "variance_x", "variance_xx", "surprise", "surprise_x"]
_SUM_NAMES += [f"{name}_{suffix}" for suffix in ("pull", "information") for name in CORRECTIONS]


def compute_calibration_sums(cases: Cases) -> DailySums:
    """Return the gradients and information by horizon, relative to the corrections that `cases` had."""
    terms = _compute_hit_terms(cases)
    for name, (score, information) in _compute_scores(cases).items():
        applied = cases.distribution.corrections[:, CORRECTIONS.index(name)]
        terms |= {f"{name}_pull": information * applied + score, f"{name}_information": information}
    return cases.sum_by_horizon(terms | {"gusts": np.isfinite(cases.truth.gust_ms)})


def compute_bundle_sums(station_model: str, cases: Cases) -> DailySums:
    """Return the calibration sums, prefixed with the name of the bundle that made the forecasts."""
    return {f"{station_model}/{name}": sums for name, sums in compute_calibration_sums(cases).items()}


def fit_bundle_correction(station_model: str, days: Mapping[date, DailySums], today: date) -> Correction:
    """Fit the correction to the sums of `station_model` alone, since each bundle has different biases."""
    stored_names = {name: f"{station_model}/{name}" for name in (*_SUM_NAMES, "gusts")}
    bundle_days = {
        day: {name: sums[stored] for name, stored in stored_names.items() if stored in sums}
        for day, sums in days.items()
    }
    return fit_correction(bundle_days, today)


def fit_correction(days: Mapping[date, DailySums], today: date) -> Correction:
    """Fit the probabilities' correction for each horizon to the complete days before `today`."""
    ages = {day: age for day in days if 0 < (age := (today - day).days) <= CALIBRATION_DAYS}
    sums = sum_days([days[day] for day in ages], [np.exp(-age / DECAY_TIME_DAYS) for age in ages.values()])
    pooled = _HORIZON_KERNEL @ np.transpose([sums[name] for name in _SUM_NAMES])
    hit_hessian, hit_gradient, gradient, information = np.hsplit(pooled, np.cumsum([4, 2, len(CORRECTIONS)]))
    precision, bound = np.transpose([(PRECISIONS[name], MAX_CORRECTIONS[name]) for name in CORRECTIONS])
    steps = (gradient / (information + precision)).clip(-bound, bound)
    # A history with no gust at all may come from a file that omits them.
    steps[:, [CORRECTIONS.index(name) for name in ("gust_odds", "convective_odds")]] *= sums["gusts"].any()
    hit_steps = np.linalg.solve(hit_hessian.reshape(-1, 2, 2) + HIT_PRECISION, hit_gradient[..., None])
    return np.hstack([hit_steps.squeeze(-1), steps]).astype(np.float32)


def calibrate_hours(
    models: ModelPair, batches: Sequence[tuple[ForecastHours[StationOutput], Correction, Bulletins | None]]
) -> list[Distribution]:
    """Return each batch's final distribution, after the risk model and its correction.

    The batches are concatenated, since one forecast is too small to amortize the cost of NumPy's calls.
    """
    features = {}
    for index, (hours, _, bulletins) in enumerate(batches):
        if bulletins:
            rows, values = bulletins.compute_features(hours.issued_epoch_s, hours.valid_epoch_h)
            if len(rows):
                features[index] = rows, values
    distributions: dict[int, Distribution] = {}
    for indices in filter(None, (list(features), [i for i in range(len(batches)) if i not in features])):
        group = [batches[index] for index in indices]
        starts = np.cumsum([0, *(len(hours.valid_epoch_h) for hours, _, _ in group)])
        outputs = (hours.distribution for hours, _, _ in group)
        output, convective = StationOutput(*map(np.concatenate, zip(*outputs, strict=True))), None
        if indices[0] in features:
            all_rows, all_values = zip(*features.values(), strict=True)
            rows = np.concatenate(list(map(np.add, all_rows, starts)))
            output, convective = run_risk_model(models.get_risk(), output, rows, np.concatenate(all_values))
        corrections = np.concatenate([correction[hours.horizon_h - 1] for hours, correction, _ in group])
        final = apply_calibration(output, corrections, convective)
        distributions |= {i: final[slice(*span)] for i, span in zip(indices, pairwise(starts), strict=True)}
    return [distributions[index] for index in range(len(batches))]


def apply_calibration(
    output: StationOutput, row_corrections: Floats, convective: ConvectiveGusts | None = None
) -> Distribution:
    """Apply `row_corrections` to `output`, and return the final distribution.

    `row_corrections` has the row of a `Correction` for each of `output`.
    """
    hit_steps, steps = np.hsplit(row_corrections, [2])
    (shift, slope), step = hit_steps.T, dict(zip(CORRECTIONS, steps.T, strict=True))
    p_hit = 1 / (1 + np.exp(-shift - (1 + slope) * _to_log_odds(output.p_direction_within_20deg)))
    median_ms = output.speed_by_direction_ms
    calibrated = scale_speed_spread(output, np.exp(step["band"]))._replace(
        p_direction_within_20deg=np.minimum(p_hit, station.MAX_HIT_PROBABILITY),
        p_gust_by_direction=_shift_log_odds(output.p_gust_by_direction, step["gust_odds"]),
        speed_by_direction_ms=median_ms * (1 + step["strong_mean"][:, None] * _compute_strength(median_ms)),
        gust_lift_ms=output.gust_lift_ms * np.exp(step["gust_size"]),
    )
    if convective:
        p_convective = _shift_log_odds(convective.p_convective_by_direction, step["convective_odds"])
        convective = convective._replace(p_convective_by_direction=p_convective)
    return station.build_distribution(calibrated, steps, convective)


def _shift_log_odds(p_by_direction: Floats, shift: Floats) -> Floats:
    """Return the probabilities with each row's `shift` added to their log odds."""
    odds: Floats = p_by_direction * np.exp(shift)[:, None]
    return odds / (odds + (1 - p_by_direction))


def scale_speed_spread(output: StationOutput, factor: Floats) -> StationOutput:
    """Multiply every spread of the speed by each row's `factor`."""
    median_ms = output.speed_ms[:, [MEDIAN]]
    speed_ms = np.maximum(median_ms + (output.speed_ms - median_ms) * factor[:, None], 0)
    return output._replace(speed_ms=speed_ms, spread=output.spread * factor[:, None])


def _to_log_odds(p: Floats) -> Floats:
    return np.log(p / (1 - p))


def _compute_strength(speed_ms: Floats) -> Floats:
    """Return a weight that rises from 0 in a calm to 1 in a gale."""
    square = speed_ms * speed_ms
    return square / (square + STRONG_MS**2)


def _compute_hit_terms(cases: Cases) -> dict[str, Floats]:
    """Return hit - p and p (1 - p), times powers of x: p is the uncalibrated probability, x its log odds."""
    direction_deg, truth = cases.distribution.direction_deg_true, cases.truth
    is_directed = has_direction(truth.speed_ms, truth.direction_deg_true)
    p = station.compute_hit_probability(cases.distribution.p_direction, direction_deg)
    x, variance = _to_log_odds(p), is_directed * p * (1 - p)
    residual = is_directed * (is_hit(direction_deg, truth.direction_deg_true) - p)
    hessian = {"variance": variance, "variance_x": variance * x, "variance_xx": variance * x * x}
    return {"surprise": residual, "surprise_x": residual * x} | hessian


def _compute_scores(cases: Cases) -> dict[str, tuple[Floats, Floats]]:
    """Return each correction's score and Fisher information by case, given the reported direction."""
    forecast, truth = cases.distribution, cases.truth
    is_directed = has_direction(truth.speed_ms, truth.direction_deg_true)
    classes = np.where(is_directed, round_direction(truth.direction_deg_true) / 10 - 1, records.VARIABLE)
    index = np.arange(len(classes)), classes.astype(int)
    mean_ms, p_gust = forecast.speed_by_direction_ms[index], forecast.p_gust_by_direction[index]
    is_gusty = truth.gust_ms - truth.speed_ms >= MIN_EXCESS_MS
    p_convective = forecast.p_convective_by_direction[index]
    p_coded = p_convective + (1 - p_convective) * p_gust
    convective_share = p_convective / (p_coded + 1e-9)  # of the coded gusts
    gust_slope = (1 - convective_share) / (1 - p_convective + 1e-9)

    median_ms = mean_ms + is_gusty * forecast.gust_lift_ms
    error_ms = np.where(is_gusty, truth.gust_ms, truth.speed_ms) - median_ms
    mean_spread, gust_spread = np.vsplit(forecast.spread.T, 2)
    below, above = (
        np.where(is_gusty, gust_spread, mean_spread) * (median_ms + records.SPREAD_OFFSET_MS) + 0.05
    )
    residual = np.tanh(error_ms / np.where(error_ms > 0, above, below) / 2)  # bounded, to limit outliers
    mean_slope = ~is_gusty * mean_ms * _compute_strength(mean_ms) * 2 / (below + above)
    lift_slope = is_gusty * (1 - convective_share) * forecast.gust_lift_ms * 2 / (below + above)

    # A report in whole knots represents any speed within half a knot, and a calm any below half a knot.
    lower_ms, upper_ms = np.maximum(truth.speed_ms - MS_PER_KT / 2, 0), truth.speed_ms + MS_PER_KT / 2
    below_p10, below_p90 = ((forecast.speed_ms[:, [P10, P90]].T - lower_ms) / (upper_ms - lower_ms)).clip(
        0, 1
    )
    return {
        "band": ((0.8 - (below_p90 - below_p10)) / _COVERAGE_SLOPE, np.ones(len(classes))),
        "gust_odds": ((is_gusty - p_coded) * gust_slope, p_coded * (1 - p_coded) * gust_slope**2),
        "strong_mean": (residual * mean_slope, mean_slope**2 / 3),
        "gust_size": (residual * lift_slope, lift_slope**2 / 3),
        "convective_odds": _compute_convective_score(cases, mean_ms, p_gust, p_convective),
    }


def _compute_convective_score(
    cases: Cases, mean_ms: Floats, p_gust: Floats, p_convective: Floats
) -> tuple[Floats, Floats]:
    """Return the score and Fisher information of the event that the peak is above the convective median."""
    if not p_convective.any():
        return p_convective, p_convective
    forecast, threshold_ms = cases.distribution, cases.distribution.convective_gust_ms
    p_by_mean, p_by_gust = (
        PeakDistribution(median_ms[:, None], spread).compute_probability_above(threshold_ms[:, None]).ravel()
        for median_ms, spread in zip(
            (mean_ms, mean_ms + forecast.gust_lift_ms), np.hsplit(forecast.spread, 2), strict=True
        )
    )
    p_ordinary = p_by_mean + p_gust * (p_by_gust - p_by_mean)
    p_above = p_ordinary + p_convective * (0.5 - p_ordinary)
    slope, variance = p_convective * (1 - p_convective) * (0.5 - p_ordinary), p_above * (1 - p_above) + 1e-6
    is_above = np.fmax(cases.truth.speed_ms, cases.truth.gust_ms) > threshold_ms
    return (is_above - p_above) * slope / variance, slope**2 / variance
