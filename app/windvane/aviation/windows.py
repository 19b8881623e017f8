"""Probabilities over several hours, from the hourly ones: any report over a limit, and a return inside it.

The weights are fitted in training, and come with each forecast. A request needs a few numbers, for which
plain Python is faster than NumPy, so the formulas take either floats or arrays.
"""

from collections.abc import Sequence
from itertools import pairwise
from math import e, log, log1p, prod
from typing import Any, NamedTuple

import numpy as np

from windvane.domain.records import Floats, Integers

# The probability of a convective gust at which an hour counts as half convective.
HALF_CONVECTIVE_P = 0.03
_MAX_HALF_HOURLY_GAP_S = 40 * 60
_MAX_PROBABILITY = 0.995


class Covariates(NamedTuple):
    """What a probability depends on beside the hourly ones. Each is from 0 to 1: a float, or one per case."""

    half_hourly: Any
    off_hour: Any
    """Reports on the hour fall on both ends of a window, which therefore has one more of them."""
    convective: Any
    """Convective gusts are brief and cause special reports, so the hourly reports miss most of them."""


def compute_report_cadence(report_epoch_s: Sequence[int] | Integers) -> tuple[float, float]:
    """Return `half_hourly` and `off_hour` of `Covariates`. No reports give the cadence with the most risk."""
    half_hourly, off_hour = compute_report_cadences(np.asarray(report_epoch_s), 0, len(report_epoch_s))
    return float(half_hourly), float(off_hour)


def compute_report_cadences(epoch_s: Integers, first: Any, end: Any) -> tuple[Any, Any]:
    """Return `compute_report_cadence` of `epoch_s[first:end]`, for indices or for arrays of them."""
    counts = np.zeros((3, len(epoch_s) + 1), np.int64)
    epoch_h, seconds = np.divmod(epoch_s, 3600)
    counts[0, 2:] = epoch_s[1:] - epoch_s[:-1] <= _MAX_HALF_HOURLY_GAP_S
    counts[1, 2:], counts[2, 1:] = epoch_h[1:] != epoch_h[:-1], seconds == 0
    short_gaps, new_hours, on_hour = counts.cumsum(axis=1)
    has_reports = end > first
    second = first + has_reports
    hour_count = has_reports + new_hours[end] - new_hours[second]
    half_hourly = (1 + short_gaps[end] - short_gaps[second]) / (1 + end - second)
    return half_hourly, 1 - (1 + on_hour[end] - on_hour[first]) / (1 + hour_count)


def compute_convective_share(p_convective: Any) -> Any:
    """Return `Covariates.convective` from the mean hourly probability of a convective gust."""
    return p_convective / (p_convective + HALF_CONVECTIVE_P)


def compute_window_probability(
    p_hourly: Sequence[float], covariates: Covariates, weights: Sequence[float]
) -> float:
    """Return the probability that any report from the first to the last hour of `p_hourly` exceeds the limit.

    Independent hours would give 1 - exp(-H), with H the sum of -log(1 - p). This is 1 - exp(-a H^b), where
    the worst hour has the largest weight in H. Reports between the hours raise the probability, and
    correlation between hours lowers it. `weights` has those of log a, those of log b, and that of the sum.
    """
    p_max = max(p_hourly)
    if not 0 < p_max < 1:
        return p_max
    hazards = -log(prod([1 - p for p in p_hourly])), -log1p(-p_max)
    return max(p_max, float(_combine_hazards(*hazards, len(p_hourly), covariates, weights)))


def compute_window_probabilities(
    p_hourly: Floats, covariates: Covariates, weights: Sequence[Any], hour_counts: Integers | None = None
) -> Floats:
    """Return `compute_window_probability` for many windows. The hour is the last axis.

    Windows of unequal length need `hour_counts`, and are padded with zeros.
    """
    hour_count = p_hourly.shape[-1] if hour_counts is None else hour_counts
    hazards = -np.log1p(-np.minimum(p_hourly, 1 - 1e-12, dtype=float))
    p_any = _combine_hazards(hazards.sum(-1), hazards.max(-1), hour_count, covariates, weights)
    probabilities: Floats = np.maximum(p_hourly.max(-1), p_any)
    return probabilities


def _combine_hazards(
    total: Any, largest: Any, hour_count: Any, covariates: Covariates, weights: Sequence[float]
) -> Any:
    """Return a window's probability of exceedance from the sum and the largest of its hourly hazards."""
    length, sum_weight = 1 - 1 / hour_count, weights[-1]
    a = e ** (length * _apply_weights(weights[:4], covariates))
    b = e ** (length * _apply_weights(weights[4:-1], covariates))
    return 1 - e ** (-a * (sum_weight * total + (1 - sum_weight) * largest) ** b)


def compute_outlook_probabilities(
    p_next_hours: Sequence[Any], hour_fraction: float, covariates: Covariates, weights: Sequence[float]
) -> tuple[Any, Any]:
    """Return the probabilities that a report is back inside an exceeded limit within 1 h, and within 2 h.

    `p_next_hours` has the next three whole hours, and `hour_fraction` is the elapsed part of this one. Each
    hour's log odds are linear in those of an exceedance at its end; the second is conditional on no recovery
    in the first. The size and duration of the exceedance add no skill: the forecast already reflects them.
    `weights` has, for each of the two hours, those of the intercept and then the slope.
    """
    p_recovery = []
    for (p, p_next), (*intercept, slope) in zip(
        pairwise(p_next_hours), (weights[:5], weights[5:]), strict=True
    ):
        p_end = np.clip(p + hour_fraction * (p_next - p), 1 - _MAX_PROBABILITY, _MAX_PROBABILITY)
        log_odds = _apply_weights(intercept, covariates) + slope * np.log(p_end / (1 - p_end))
        p_recovery.append(1 / (1 + np.exp(-log_odds)))
    first, second = p_recovery
    return first, first + (1 - first) * second


def _apply_weights(weights: Sequence[float], covariates: Covariates) -> Any:
    """Return the first weight plus each of the others times its covariate."""
    constant, per_half_hourly, per_off_hour, per_convective = weights
    half_hourly, off_hour, convective = covariates
    return constant + per_half_hourly * half_hourly + per_off_hour * off_hour + per_convective * convective


class WindowModel(NamedTuple):
    """One forecast's weights and covariates, which hold for all of its limits."""

    window_weights: Sequence[float]
    outlook_weights: Sequence[float]
    cadence: tuple[float, float]
    p_convective: Sequence[float]
    """By forecast row."""

    def compute_covariates(self, rows: range) -> Covariates:
        """Return the report cadence and the convective share of the window of hours `rows`."""
        p_mean = sum(self.p_convective[rows.start : rows.stop]) / len(rows)
        return Covariates(*self.cadence, compute_convective_share(p_mean))
